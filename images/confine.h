/*
 * Runs what reads an image's bytes, in a child that can write only the draft. Under root it has ids
 * that are no account's, and an id-mapped mount stores its files with the owners that the image
 * names.
 */
#pragma once

#include "common/base/error.h"

/* Where a child that keeps the host's files has the draft. skopeo puts large files there anyway. */
#define FETCHERS_DRAFT "/var/tmp"

struct confined {
	const char *draft; /* below the current directory, which is the store */
	/* If so, it has the network and sees the host read-only. If not, it has only the draft. */
	bool fetches;
	int input, file; /* its descriptors 0 and 3, or -1 */
	int (*run)(void *context, struct error *err);
	/* In the parent, now and then. A failure ends the child. May be NULL. */
	int (*watch)(void *context, struct error *err);
	void *context;
};

int confine_run(const struct confined *confined, struct error *err);

/* For the child, to say how far it is. */
void confine_report(const char *text);
