/* The user's own terminal, while a job has one. */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"

/* Its rows and columns, as the API has them. */
json_t *terminal_size(void);

/* Before any thread starts. Does nothing unless standard input is a terminal. */
int terminal_prepare(struct error *err);

/* From here on every key goes to the job, Ctrl-C too. */
void terminal_make_raw(void);

/* Safe to repeat. If the job `was_cut_off`, it had no chance to tidy the screen, so this does. */
void terminal_restore(bool was_cut_off);
