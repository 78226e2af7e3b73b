/* QEMU's command line, and the sandbox that it runs in. */
#pragma once

#include "broker/launch/local/layout.h"

/* What it is given. It can open none of these by a name on the host. */
enum {
	QEMU_FD_STREAM = 3,
	QEMU_FD_INITRD,
	QEMU_FD_OWN,
	QEMU_FD_PRELOAD,
	QEMU_FDS
};

struct qemu {
	struct arena arena;
	struct launch sandbox;
	struct payload payload;
	const char *argv[64];
	size_t argc;
	bool failed;
};

/* What it allocates lasts as long as the launcher. */
int qemu_plan(struct qemu *qemu, const struct launch *launch, struct error *err);
