/*
 * Where the runner is mounted in a container. An engine follows the image's links, and a link can
 * lead one way for the mount and another for the exec, to a program of the image's own. No image
 * has a link at a name that it could not guess.
 */
#pragma once

struct berth {
	char directory[sizeof("/.cordon.0123456789abcdef")];
	char runner[sizeof("/.cordon.0123456789abcdef/runner")];
};

/* New each time, and not the sandbox's id, which its tenant can see before the pull. */
int berth_choose(struct berth *berth);
