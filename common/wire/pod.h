/* What a pod's manifest and the runner within it agree on. */
#pragma once

/* In the runner's image, which the first container, the sidecar and the canary pod run. */
#define POD_PROGRAM "/cordon-runner"

/* The volume that the first container fills. The sandbox may only read it, at a random place. */
#define POD_DELIVERY "/.cordon"
#define POD_CANARY_FILE "/canary" /* the relay adds this one */
#define POD_ADDRESS_ORDER "gai.conf"

/*
 * Every container gets a file on the node's disk that anyone may write, for a last message. The
 * sandbox's lies in a directory of that volume that nobody may enter.
 */
#define POD_SEALED "/sealed"
#define POD_LAST_MESSAGE POD_SEALED "/message"

/* Where the first container has the volumes of the two spaces, to make their directories. */
#define POD_SPACE(space) ((space) == SPACE_DISK ? SANDBOX_WORKSPACE : SANDBOX_TMP)

/* How long a runner waits for its stream. */
#define POD_TIMEOUT_MS (20 * SECOND_MS)

/* The canary pod is a listener of our own in the cluster, which no sandbox should be able to reach.
 */
#define CANARY_PORT 7421
#define CANARY_QUESTION '?'
#define CANARY_ANSWER '!'

/* What came of calling it. */
enum probe_result {
	PROBE_UNTRIED,
	PROBE_REACHED,
	PROBE_REFUSED, /* by a policy, or by whatever has the address of a dead canary pod */
	PROBE_SILENT,
	PROBE_COUNT
};
