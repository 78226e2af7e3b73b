/* The kubernetes backend: one pod for each sandbox. Runs in a launcher. */
#include <stdio.h>

#include "broker/launch/disk/claim.h"
#include "broker/launch/disk/kept.h"
#include "broker/launch/kubectl.h"
#include "broker/launch/kubernetes/follow.h"
#include "broker/launch/kubernetes/manifest.h"

#define QUOTA_RETRY_S 5
#define CREATE_TRIES 5
#define CANARY_ADDRESS_MAX 46

/* For finding a canary, while the runner is already waiting for its stream. */
#define LIST_TIMEOUT_MS (POD_TIMEOUT_MS / 4)
#define CALL_TIMEOUT_MS (POD_TIMEOUT_MS / 2)

struct pod {
	const struct launch *launch;
	const struct cluster *cluster;
	char canary[CANARY_ADDRESS_MAX]; /* empty if there is none, or no need of one */
	int kept_directory;
	bool may_exist;
	bool may_come_late; /* the cluster may still be making it when we ask for its removal */
};

/* A cluster that cannot be asked is found out before anything is made, or thought left behind. */
static int try_cluster(const struct cluster *cluster, struct error *err)
{
	AUTO_JSON json_t *list =
		kubectl_ask(cluster, "pods?limit=1", NULL, KUBECTL_TIMEOUT_MS, err);

	return list ? 0 : -1;
}

/* After any other failure, such as a timeout within the API server, there may be a pod. */
static bool is_plain_refusal(const struct error *err)
{
	static const char *const marks[] = { "(Forbidden)",  "(Conflict)",  "(NotFound)",
					     "(BadRequest)", " is invalid", "denied the request" };

	for (size_t i = 0; i < COUNT(marks); i++)
		if (strstr(err->message, marks[i]))
			return true;
	return false;
}

static int create(struct pod *pod, struct error *err)
{
	bool is_workspace_used = pod->kept_directory >= 0 && !kept_is_unused(pod->kept_directory);
	AUTO_JSON json_t *asked = manifest_for_pod(pod->launch, is_workspace_used);

	if (!asked)
		return error_no_memory(err);

	AUTO_JSON json_t *admitted = NULL;

	/* In a burst of starts, each races the others to count itself in the quota. */
	for (int tries = 0; tries < CREATE_TRIES; tries++) {
		admitted = kubectl_ask(pod->cluster, "pods", asked, KUBECTL_TIMEOUT_MS, err);
		if (admitted || !strstr(err->message, "(Conflict)"))
			break;
	}

	pod->may_come_late = !admitted && !is_plain_refusal(err);
	pod->may_exist = admitted || pod->may_come_late;
	return admitted ? manifest_check_admitted(asked, admitted, err) : -1;
}

static const char *address_of(const json_t *pod)
{
	return text_at(pod, "status", "podIP");
}

static const char *name_of(const json_t *pod)
{
	return text_at(pod, "metadata", "name");
}

/* The first that is ready, other than `taken`. Its name and address will be kubectl's arguments. */
static const json_t *choose_canary(const json_t *list, const json_t *taken)
{
	const json_t *pod;
	size_t index;

	json_array_foreach(json_at(list, "items"), index, pod)
		if (pod != taken && pod_is_ready(pod) && *name_of(pod) != '-' &&
		    text_is_made_of(address_of(pod), CHARS_HEX ".:"))
			return pod;
	return NULL;
}

/*
 * A canary pod is one of network.yaml's `witness` pods. Being ready shows only that its node can
 * reach it. If no pod could, a sandbox with an open network would seem to be cut off.
 */
static int try_canary(const struct cluster *cluster, const json_t *canary, const json_t *caller,
		      struct error *err)
{
	const char *const args[] = { "exec",   name_of(caller),    "--", POD_PROGRAM,
				     "--call", address_of(canary), NULL };
	AUTO_PROGRAM struct program call = { 0 };

	if (kubectl_call(&call, cluster, args, NULL, CALL_TIMEOUT_MS, err) < 0)
		return error_prefix(err, "%.253s cannot be asked to call the other canary pod",
				    name_of(caller));
	if (buffer_size(&call.output) != 1 || *buffer_bytes(&call.output) != CANARY_ANSWER)
		return error_set(err, ERR_UNAVAILABLE,
				 "%.253s cannot reach %.253s, so that one's silence proves nothing",
				 name_of(caller), name_of(canary));
	return 0;
}

/* Finds a listener of ours that a sandbox's pod must fail to reach, to show that it is cut off. */
static int find_canary(const struct cluster *cluster, char address[static CANARY_ADDRESS_MAX],
		       struct error *err)
{
	AUTO_JSON json_t *list = kubectl_ask(cluster, "pods?labelSelector=cordon.role%3Dwitness",
					     NULL, LIST_TIMEOUT_MS, err);
	const json_t *canary = choose_canary(list, NULL), *caller = choose_canary(list, canary);

	if (!list)
		return error_prefix(err, "the canary pods cannot be listed");
	if (!caller)
		return error_set(
			err, ERR_UNAVAILABLE,
			"namespace %s needs the two canary pods of network.yaml to be ready",
			cluster->namespace);
	if (try_canary(cluster, canary, caller, err) < 0)
		return -1;
	snprintf(address, CANARY_ADDRESS_MAX, "%s", address_of(canary));
	return 0;
}

/* A missing canary is no failure yet: the core decides whether the pod may do without. */
static void report_launched(struct pod *pod, const json_t *running)
{
	bool is_gvisor = runtime_is_gvisor(pod->launch->runtime);
	struct error hint = { .message = "" };

	/* Only now, since a canary can go in the time that a pull takes. */
	if (pod->launch->pod.needs_canary)
		find_canary(pod->cluster, pod->canary, &hint);
	/* Its cgroups are imitations, and the real ones are on a node that we cannot see. */
	if (is_gvisor)
		error_append(&hint, "%sgVisor does not show a pod its limits",
			     *hint.message ? "; " : "");
	launcher_launched(hint.message, pod_image_id(running),
			  is_gvisor ? 1 << LIMIT_MEMORY | 1 << LIMIT_CPUS : 0);
}

static int start(struct pod *pod, struct error *err)
{
	const struct launch *launch = pod->launch;
	AUTO_JSON json_t *running = NULL;

	if (launcher_keep_capabilities(0, err) < 0 || try_cluster(pod->cluster, err) < 0)
		return -1;
	if (*launch->workspace_id && ((pod->kept_directory = kept_open(launch, err)) < 0 ||
				      claim_provide(launch, pod->kept_directory,
						    kept_is_unused(pod->kept_directory), err) < 0))
		return error_prefix(err, SANDBOX_WORKSPACE);
	if (create(pod, err) < 0 || !(running = follow_start(launch, err)) ||
	    (*launch->workspace_id && kept_note_made(pod->kept_directory, -1, err) < 0))
		return -1;
	report_launched(pod, running);
	return 0;
}

/* To a tenant each is "unavailable": the quota is the cluster's, and they named no pod. */
static void explain_refusal(const struct pod *pod, struct error *cause)
{
	if (cause->code == REFUSED_BY_QUOTA) {
		error_prefix(cause, "namespace %s is at its quota", pod->cluster->namespace);
		cause->retry_after_s = QUOTA_RETRY_S;
	}
	cause->code = ERR_UNAVAILABLE;
}

/* kubectl has the core's stream itself, so a job's bytes do not pass through us. */
static void relay_to_pod(const struct pod *pod, struct error *cause)
{
	const char *name = LAUNCH_NAME(pod->launch);
	const char *const args[] = { "exec", name,        "--stdin", "--container", CONTAINER_RELAY,
				     "--",   POD_PROGRAM, "--relay", pod->canary,   NULL };
	AUTO_PROGRAM struct program exec = { .heeds_stop = true };

	if (kubectl_start(&exec, pod->cluster, args, LAUNCHER_FD_STREAM, cause) < 0)
		return;
	if (program_wait(&exec, UNLIMITED) == WAIT_ENDED)
		follow_end(pod->launch, &exec.tail, cause);
	else
		launcher_stopped(cause);
}

static void run(struct launch *launch, struct error *cause)
{
	struct pod pod = { launch, &launch->pod.cluster, .kept_directory = -1 };
	const char *name = LAUNCH_NAME(launch);
	struct error trouble = { .message = "the cluster may still be making it" };

	if (start(&pod, cause) == 0)
		relay_to_pod(&pod, cause);
	else
		explain_refusal(&pod, cause);
	launcher_ended(cause);
	/* Until it has gone, it holds its share of the quota, and its claim. */
	if ((pod.may_exist && kubectl_delete(pod.cluster, "pod", name, true, &trouble) < 0) ||
	    pod.may_come_late)
		launcher_left_behind(FORMAT("pod %s", name), trouble.message);
}

static json_t *describe(struct launch *launch)
{
	return json_pack("{ss so}", "namespace", launch->pod.cluster.namespace, "pod",
			 manifest_for_pod(launch, false));
}

/* A pod whose node is away never goes, so this waits for none, and skips those that are going. */
static int sweep(const struct launch *spec, struct error *err)
{
	static const char columns[] =
		"--output=custom-columns=:metadata.deletionTimestamp,:metadata.name";
	AUTO_PROGRAM struct program list = { 0 };
	const char *ours = FORMAT("cordon.server=%s", spec->server_id);
	const char *const args[] = { "get", "pods", "--selector", ours, columns, NULL };
	int result = 0;

	if (launcher_keep_capabilities(0, err) < 0 ||
	    kubectl_call(&list, &spec->pod.cluster, args, NULL, KUBECTL_TIMEOUT_MS, err) < 0)
		return -1;
	if (buffer_append(&list.output, "", 1) < 0)
		return error_no_memory(err);
	for (char *rest = unconst(buffer_bytes(&list.output)), *line;
	     (line = strsep(&rest, "\n"));) {
		const char *name = after_prefix(line, "<none>") ?: "";

		name += strspn(name, " ");
		if (!lock_is_free_for_name(name, spec->server_id))
			continue;
		if (kubectl_delete(&spec->pod.cluster, "pod", name, false, err) < 0)
			result = error_prefix(err, "pod %s", name);
		else
			launcher_progress(FORMAT("pod %s", name));
	}
	return result;
}

const struct backend_driver kubernetes_driver = { run, kept_release, describe, sweep };
