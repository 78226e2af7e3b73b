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
	TOOL_RUN_CELL,
	TOOL_START_PROCESS,
	TOOL_READ_PROCESS,
	TOOL_STOP_PROCESS,

	/* For a VM that has its own Docker. */
	TOOL_DOCKER_STATUS,
	TOOL_DOCKER_VERIFY,
	TOOL_DOCKER_IMAGES,
	TOOL_DOCKER_PS,
	TOOL_DOCKER_PULL,
	TOOL_DOCKER_RUN,
	TOOL_DOCKER_LOGS,
	TOOL_DOCKER_EXEC,
	TOOL_DOCKER_BUILD,
	TOOL_DOCKER_INIT,
	TOOL_DOCKER_COMPOSE,
	TOOL_DOCKER_STOP,
	TOOL_DOCKER_START,
	TOOL_DOCKER_RM,
	TOOL_DOCKER_CURL,
	TOOL_DOCKER_RESOURCES,
	TOOL_DOCKER_PRUNE,
	TOOL_DOCKER_GC,
	TOOL_DOCKER_SANDBOX_RM,
	TOOL_COUNT
};

/* A set has a bit for each tool that was named. The bit of TOOL_NONE is for the name "all". */
#define TOOL_BIT(tool) (UINT64_C(1) << (tool))
#define TOOLS_ALL TOOL_BIT(TOOL_NONE)

#define TOOLS_FOR_DOCKER (TOOL_BIT(TOOL_COUNT) - TOOL_BIT(TOOL_DOCKER_STATUS))

/* Ends with NULL. */
extern const char *const tool_names[TOOL_COUNT + 1];

static inline bool tool_is_for_processes(uint64_t tool)
{
	return tool == TOOL_START_PROCESS || tool == TOOL_READ_PROCESS || tool == TOOL_STOP_PROCESS;
}

static inline bool tool_is_for_docker(uint64_t tool)
{
	return TOOL_BIT(tool) & TOOLS_FOR_DOCKER;
}

static inline bool tools_include(uint64_t set, uint64_t tool)
{
	return (set & TOOL_BIT(tool)) ||
	       ((set & TOOLS_ALL) && tool != TOOL_GET_DATETIME && !tool_is_for_processes(tool) &&
		!tool_is_for_docker(tool));
}

/*
 * The runner has the code of these, and starts no program for them. Their job's argv is the tool's
 * name, then NAME=VALUE for each parameter, as run_cell's is. What may be large comes on standard
 * input.
 */
static inline bool tool_is_built_in(uint64_t tool)
{
	return tool != TOOL_NONE && tool != TOOL_EXEC_SHELL_COMMAND && tool != TOOL_RUN_CODE &&
	       tool != TOOL_RUN_CELL && tool != TOOL_START_PROCESS;
}

/* Where tools run if their caller names no sandbox. */
#define DEFAULT_SANDBOX "default"

#define TOOL_TEXT_MAX (16 * KIB)
#define TOOL_FILE_MAX (32 * MIB)
#define TOOL_MATCHES_MAX 100

/*
 * A Docker tool answers in fields that each end with NUL, and start with one of these. A port is
 * NUMBER/tcp or NUMBER/udp, in the VM. The text or the failure comes last.
 */
enum {
	DEPLOY_PUBLISH = '+', /* a port, a space, and what listens there */
	DEPLOY_WITHDRAW = '-',
	DEPLOY_TEXT = '=',
	DEPLOY_FAILURE = '!'
};

/* The server gives itself these, for docker_verify to miss. */
#define PLANTED_DOCKER_VARIABLE "DOCKER_PLANTED_BY_CORDON"
#define PLANTED_OTHER_VARIABLE "PLANTED_BY_CORDON"
