/*
 * Models mix up the tools that they were trained on, and their parsers lose types. This puts what a
 * model sent into the catalog's names and types, wherever it can mean only one thing.
 */
#pragma once

#include "supervisor/tools/catalog.h"

struct arguments {
	json_t *values; /* by the catalog's names; a required one may be absent or mistyped */
	struct buffer ignored; /* the first few names that mean nothing here, with commas between */
};

/* Fails with ERR_CONFLICT and what to send instead. Always call arguments_done(). */
int arguments_read(struct arguments *arguments, enum tool tool, const json_t *given,
		   struct error *err);
void arguments_done(struct arguments *arguments);
