/* Gathers each check's evidence, derives its verdict from that alone, and prints both. */
#pragma once

#include "cli/probe/contract.h"
#include "common/base/json.h"

/* It starts with two empty arrays. */
struct report {
	json_t *checks;
	json_t *evidence;   /* of the check that is under way */
	enum outcome worst; /* in that evidence */
	size_t totals[OUTCOME_COUNT];
};

/* The text may come from a sandbox. */
void report_add(struct report *report, enum outcome outcome, const char *format, ...) PRINTF(3, 4);

/* A check passes only if something held, and nothing broke or went untried. */
void report_conclude(struct report *report, const char *name, bool prints);

/* The totals; or with `as_json`, everything. `subject` says what was verified. */
void report_print_end(const struct report *report, const json_t *subject, bool as_json);
