/* What the built-in tools share. */
#pragma once

#include <stdio.h>

#include "common/base/io.h"
#include "common/wire/message.h"

struct tool_call {
	uint64_t tool;
	struct strings arguments;
	const char *cwd;     /* as the caller gave it; or "" */
	const char *given;   /* the `path` parameter, likewise; every message has this spelling */
	char path[PATH_MAX]; /* the same, absolute and tidied */
	uint64_t give_up_ms; /* when a search or a command should stop and say what it has */
};

/* The supervisor has filled in the defaults. What is absent is "", or 0. */
const char *call_text(const struct tool_call *call, const char *name);

/* For a parameter with many values: the next, or NULL. `at` starts as 0. */
const char *call_next(const struct tool_call *call, const char *name, size_t *at);
int64_t call_number(const struct tool_call *call, const char *name);

/* "WHAT: PATH", and errno's text unless that is 0 or `implied`. */
int call_fail(const struct tool_call *call, const char *what, int implied, struct error *err);

/* Waits for other calls that are changing the file. Returns the lock to close, or -1. */
int call_lock(const struct tool_call *call);

/* Expands a leading ~, joins to `cwd` or the current directory, and removes . and .. as text. */
int path_resolve(const char *path, const char *cwd, char out[static PATH_MAX]);

/* chdir(), to a directory as a tool's caller spells it. */
int path_enter(const char *cwd);

typedef int tool_function(const struct tool_call *call, struct error *err);

/* read.c, edit.c, find.c, grep.c and runner/deploy/deploy.c */
tool_function tool_read_file, tool_edit_file, tool_file_glob_search, tool_grep_search, tool_docker;

/* For a small file in memory, as most are. If false, tool_read_file() must make the call. */
bool tool_read_file_at_once(const struct tool_call *call, FILE *out);
