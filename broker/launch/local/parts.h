/*
 * The directories of a local sandbox that a snapshot has. An overlay's upper layer is mounted
 * nowhere, so the builder sends them all to the launcher, which holds them and lists them in its
 * LAUNCHER_FD_PARTS. A copier has the launcher's directory in /proc there, and opens them by that.
 */
#pragma once

#include "broker/launch/launcher.h"

enum {
	PART_FILES,
	PART_HOME,
	PART_ROOT,
	PART_COUNT
};

extern const char *const part_names[PART_COUNT];

/* Each descriptor is -1 where there is none. */
struct parts {
	struct part {
		int changes; /* with no overlay, that is all of it */
		int whole;
		int index; /* the overlay's, of the lower files with several names that have changed
			    */
	} items[PART_COUNT];
	int image_record;
	uint64_t uid, gid;
};

struct parts parts_none(void);

/* In the builder. Sets errno. */
int parts_send(int socket, const struct parts *parts);

/* In the launcher. It is no failure if the builder ends instead, since that says why. */
int parts_hold(int socket, const struct launch *launch, int image_record, struct error *err);
void parts_release(void);

/* In a copier. */
int parts_open(struct parts *parts, struct error *err);
