/* Turns a draft's source into layers and a record. It runs confined, with the draft as its root. */
#pragma once

#include "images/layer.h"

struct unpacking {
	const char *name;
	bool reads_archive; /* from standard input, into the source */
	bool keeps_owners;
	struct allowance allowance;
};

int unpack_run(struct unpacking *unpacking, struct error *err);
