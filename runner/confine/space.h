/* How full the sandbox's scratch space is. */
#pragma once

#include "common/wire/directories.h"

/* About the fastest that memory fills, which says how soon a limit could be reached. */
#define FILLED_BYTES_PER_MS (4 * MIB)

/* What tells one file system from another. Over a snapshot, a directory's own device does not. */
dev_t space_device(const char *path, dev_t own);

/* `attested` is what the runner found. */
void space_start(const struct limits *attested);

/* What its files hold of its memory. */
uint64_t space_in_memory(void);

/* What its files hold of `disk` and `tmp`, wherever those are. */
uint64_t space_used(void);

/* Adds each that is full to the note, and returns a bit for each enum limit_met. */
uint64_t space_name_full(struct error *note);

/*
 * An engine cannot put two directories on one tmpfs, so there each has the whole of the size that
 * they share. Killing a job frees no file, so together they could leave no memory to run `rm` in.
 * Short of that, the runner stops all files from growing until there is room again. If they
 * grow all the same, it kills the sandbox's processes to save its files.
 *
 * Call this once a turn, and before a job starts.
 */
void space_watch(bool may_have_processes);
