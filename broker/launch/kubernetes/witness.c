#include "broker/launch/kubernetes/witness.h"

#include <stdio.h>

#include "broker/launch/kubernetes/kubectl.h"
#include "broker/launch/kubernetes/status.h"

/* The runner is already waiting for its stream. */
#define LIST_TIMEOUT_MS (POD_TIMEOUT_MS / 4)
#define CALL_TIMEOUT_MS (POD_TIMEOUT_MS / 2)

static const char *address_of(const json_t *pod)
{
	return text_at(pod, "status", "podIP");
}

static const char *name_of(const json_t *pod)
{
	return text_at(pod, "metadata", "name");
}

/* The first that is ready, other than `taken`. Its name and address will be kubectl's arguments. */
static const json_t *choose(const json_t *list, const json_t *taken)
{
	const json_t *pod;
	size_t index;

	json_array_foreach(json_at(list, "items"), index, pod)
		if (pod != taken && status_is_ready(pod) && *name_of(pod) != '-' &&
		    text_is_made_of(address_of(pod), CHARS_HEX ".:"))
			return pod;
	return NULL;
}

/*
 * A ready witness is only one that its node can reach, which no NetworkPolicy forbids. Were it shut
 * off from pods, it would be silent to a sandbox that could reach everything else.
 */
static int try_witness(const struct cluster *cluster, const json_t *witness, const json_t *caller,
		       struct error *err)
{
	const char *const args[] = { "exec",   name_of(caller),     "--", POD_PROGRAM,
				     "--call", address_of(witness), NULL };
	AUTO_KUBECTL struct kubectl call = KUBECTL_IDLE;

	if (kubectl_call(&call, cluster, args, CALL_TIMEOUT_MS, err) < 0)
		return error_prefix(err, "%.253s cannot be asked to call the other witness",
				    name_of(caller));
	if (buffer_size(&call.output) != 1 || *buffer_bytes(&call.output) != CANARY_ANSWER)
		return error_set(err, ERR_UNAVAILABLE,
				 "%.253s cannot reach %.253s, so that one's silence proves nothing",
				 name_of(caller), name_of(witness));
	return 0;
}

int witness_find(const struct cluster *cluster, char address[static CANARY_ADDRESS_MAX],
		 struct error *err)
{
	AUTO_JSON json_t *list = kubectl_ask(cluster, "pods?labelSelector=cordon.role%3Dwitness",
					     NULL, LIST_TIMEOUT_MS, err);
	const json_t *witness = choose(list, NULL), *caller = choose(list, witness);

	if (!list)
		return error_prefix(err, "the witnesses cannot be listed");
	if (!caller)
		return error_set(err, ERR_UNAVAILABLE,
				 "namespace %s needs the two witnesses of network.yaml to be ready",
				 cluster->namespace);
	if (try_witness(cluster, witness, caller, err) < 0)
		return -1;
	snprintf(address, CANARY_ADDRESS_MAX, "%s", address_of(witness));
	return 0;
}
