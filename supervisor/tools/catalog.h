/* The one table of tools, from which /tools and MCP both list them and read their parameters. */
#pragma once

#include "common/base/json.h"
#include "common/wire/message.h"

enum parameter_type {
	PARAMETER_STRING,
	PARAMETER_CONTENT, /* a string for standard input, so it may be large or hold NUL */
	PARAMETER_COMMAND, /* a string for a shell */
	PARAMETER_GLOBS,   /* a string, with a line for each */
	PARAMETER_INTEGER,
	PARAMETER_SECONDS,
	PARAMETER_BOOLEAN,
	PARAMETER_EDITS,
	PARAMETER_WORDS, /* an array, or a text to split at spaces and quotes */
	PARAMETER_LIST,  /* an array, or a text to split at commas */
	PARAMETER_PAIRS  /* a JSON object, as text */
};

struct parameter {
	const char *name;
	enum parameter_type type;
	const char *fallback; /* as the runner would read it; NULL if the parameter is required */
	const char *description; /* NULL for one of other tools', which is taken but not listed */
};

struct tool_entry {
	const char *title, *description;
	bool writes;
	const struct parameter *parameters; /* ends with a NULL name */
};

extern const struct tool_entry catalog[TOOL_COUNT];

/* TOOL_NONE unless there is such a tool and the offer has it. */
enum tool catalog_find(const struct offer *offer, const char *name);
bool catalog_offers(const struct offer *offer, enum tool tool);

/* The JSON Schema of its parameters. */
json_t *catalog_schema(const struct offer *offer, enum tool tool);
