/* Runs a program or a command to its end, and collects what it prints. */
#pragma once

#include "cli/commands.h"
#include "common/base/json.h"

/* Returns the wait status. `text` gets both outputs, and lives in the arena. */
int capture_program(const char *const *argv, struct arena *arena, const char **text,
		    struct error *err);

/* Runs one of our commands in a child. Its output; or NULL, with its last error in `err`. */
char *capture_command(command_function *command, struct options *options, struct error *err);

/* What `cordon run --dry-run` prints for these options; or NULL. */
json_t *capture_settings(struct options *options, struct error *err);

/* Makes the last line of a log the error, less our name before it. Returns -1. */
int capture_last_error(int log, struct error *err);
