/* Small tools for the `cordon` command. Those that allocate end it if memory runs out. */
#pragma once

#include <pthread.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

/* What the command exits with when it fails. It starts as EXIT_REFUSED. */
extern int failure_status;

/* Only while there is nothing to undo. Once a sandbox has to be removed, errors are returned. */
_Noreturn void fatal(const char *format, ...) PRINTF(1, 2);

/* Passes on what an allocation returned. */
void *allocated(void *memory);

/* What is needed until the command ends is never freed. */
char *xasprintf(const char *format, ...) PRINTF(1, 2);
void xappend(struct buffer *buffer, const void *bytes, size_t size);
void strings_add(struct strings *list, const char *item);

/* Adds each item of a text that has commas or spaces between them. */
void strings_add_list(struct strings *list, const char *text);

/* NULL if the variable is unset or empty. */
const char *env_text(const char *name);

/* Found once, so only the first call can be fatal. */
const char *working_directory(void);

/* Whether this real path is the user's home directory, or lies above it. */
bool contains_home(const char *directory);

/* Of a sandbox; NULL passes. `source` is the flag or the variable that gave it. */
int check_name(const char *source, const char *name, struct error *err);

/*
 * Runs a program to its end, and returns the wait status. `text` gets its output and a NUL, and is
 * the caller's to free. `log` is its standard error, which joins the text if it is STDOUT_FILENO,
 * and `input` its descriptor 3. Either may be -1.
 */
int program_output(const char *const *argv, char *const *envp, int log, int input, char **text,
		   struct error *err);

/* With a NULL `thread`, it is detached. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *context, struct error *err);

/* A non-blocking TCP listener on 127.0.0.1. A `port` of 0 is replaced by the one that it got. */
int listen_on_loopback(uint16_t *port);
