/* The tools that an agent can be offered, in the order in which they are listed. */
#pragma once

#include "common/base/util.h"

enum tool {
	TOOL_NONE, /* a job that came through /v1 */
	TOOL_READ_FILE,
	TOOL_FILE_GLOB_SEARCH,
	TOOL_GREP_SEARCH,
	TOOL_EXEC_SHELL_COMMAND,
	TOOL_WRITE_FILE,
	TOOL_EDIT_FILE,
	TOOL_GET_INFO,
	TOOL_GET_DATETIME,
	TOOL_RUN_CODE,
	TOOL_COUNT
};

/* A set has a bit for each tool that was named. The bit of TOOL_NONE is for the name "all". */
#define TOOL_BIT(tool) (UINT64_C(1) << (tool))
#define TOOLS_ALL TOOL_BIT(TOOL_NONE)

/* Ends with NULL. */
extern const char *const tool_names[TOOL_COUNT + 1];

static inline bool tools_include(uint64_t set, uint64_t tool)
{
	return (set & TOOL_BIT(tool)) || ((set & TOOLS_ALL) && tool != TOOL_GET_DATETIME);
}

/*
 * The runner has the code of these, and starts no program for them. Their job's argv is the tool's
 * name, then NAME=VALUE for each parameter. What may be large comes on standard input.
 */
static inline bool tool_is_built_in(uint64_t tool)
{
	return tool != TOOL_NONE && tool != TOOL_EXEC_SHELL_COMMAND && tool != TOOL_RUN_CODE;
}

#define TOOL_TEXT_MAX (16 * KIB)
#define TOOL_FILE_MAX (32 * MIB)
#define TOOL_MATCHES_MAX 100
