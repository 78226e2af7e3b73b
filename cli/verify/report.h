/* Gathers each check's evidence, derives its verdict from that alone, and prints both. */
#pragma once

#include "cli/probe/contract.h"
#include "common/base/json.h"

/* The text may come from a sandbox. */
void report_add(enum outcome outcome, const char *format, ...) PRINTF(2, 3);

/* A check passes only if something held, and nothing broke or went untried. */
void report_conclude(const char *name, bool prints);

/* The totals, or as JSON everything. `subject` is what was verified. Returns the exit status. */
int report_print_end(const json_t *subject, bool as_json);
