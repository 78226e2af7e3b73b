#include "broker/launch/kubernetes/witness.h"

#include <stdio.h>

#include "broker/launch/kubernetes/kubectl.h"
#include "broker/launch/kubernetes/status.h"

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
int witness_find(const struct cluster *cluster, char address[static WITNESS_ADDRESS_MAX],
		 struct error *err)
{
	AUTO_JSON json_t *list = kubectl_ask(cluster, "pods?labelSelector=cordon.role%3Dwitness",
					     NULL, KUBECTL_PATIENCE_MS, err);
	const json_t *witness = choose(list, NULL), *caller = choose(list, witness);
	AUTO_KUBECTL struct kubectl call = KUBECTL_IDLE;

	if (!caller)
		return list ? 0 : -1;
	if (kubectl_call(&call, cluster,
			 (const char *[]){ "exec", name_of(caller), "--", POD_PROGRAM, "--call",
					   address_of(witness), NULL },
			 err) < 0)
		return error_prefix(err, "have one witness call another");
	if (buffer_size(&call.output) == 1 && *buffer_bytes(&call.output) == WITNESS_ANSWER)
		snprintf(address, WITNESS_ADDRESS_MAX, "%s", address_of(witness));
	return 0;
}
