/* The kubernetes backend: one pod for each sandbox. Runs in a launcher. */
#include "broker/launch/claim.h"
#include "broker/launch/disk/erase.h"
#include "broker/launch/disk/kept.h"
#include "broker/launch/kubernetes/follow.h"
#include "broker/launch/kubernetes/kubectl.h"
#include "broker/launch/kubernetes/manifest.h"
#include "broker/launch/kubernetes/status.h"
#include "broker/launch/kubernetes/volume.h"
#include "broker/launch/kubernetes/witness.h"

#define QUOTA_RETRY_S 5
#define CREATE_TRIES 5

struct pod {
	const struct launch *launch;
	const struct cluster *cluster;
	char witness[CANARY_ADDRESS_MAX]; /* empty if there is none, or no need of one */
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

/* A want of a witness is no failure yet: the broker decides whether the pod may do without. */
static void announce(struct pod *pod, const json_t *running)
{
	bool is_gvisor = runtime_is_gvisor(pod->launch->runtime);
	struct error hint = { .message = "" };

	/* Only now, since a witness can go in the time that a pull takes. */
	if (pod->launch->pod.needs_canary)
		witness_find(pod->cluster, pod->witness, &hint);
	/* Its cgroups are imitations, and the real ones are on a node that we cannot see. */
	if (is_gvisor)
		error_append(&hint, "%sgVisor does not show a pod its limits",
			     *hint.message ? "; " : "");
	launcher_launched(hint.message, status_image_id(running),
			  is_gvisor ? 1 << LIMIT_MEMORY | 1 << LIMIT_CPUS : 0);
}

static int start(struct pod *pod, struct error *err)
{
	const struct launch *launch = pod->launch;
	AUTO_JSON json_t *running = NULL;

	if (try_cluster(pod->cluster, err) < 0)
		return -1;
	if (*launch->workspace_id && ((pod->kept_directory = kept_open(launch, err)) < 0 ||
				      volume_provide(launch, pod->kept_directory, err) < 0))
		return error_prefix(err, SANDBOX_WORKSPACE);
	if (create(pod, err) < 0 || !(running = follow_start(launch, err)) ||
	    (*launch->workspace_id && kept_note_made(pod->kept_directory, -1, err) < 0))
		return -1;
	announce(pod, running);
	return 0;
}

/* The cluster's reasons are not the tenant's: its quota is not theirs, and they named no pod. */
static void explain_refusal(const struct pod *pod, struct error *cause)
{
	if (cause->code == REFUSED_BY_QUOTA) {
		error_prefix(cause, "namespace %s is at its quota", pod->cluster->namespace);
		cause->retry_after_s = QUOTA_RETRY_S;
	}
	cause->code = ERR_UNAVAILABLE;
}

/* kubectl has the broker's stream itself, so a job's bytes do not pass through us. */
static void attend(const struct pod *pod, struct error *cause)
{
	const struct pod_name name = manifest_pod_name(pod->launch);
	const char *const args[] = { "exec", name.text,   "--stdin", "--container", CONTAINER_RELAY,
				     "--",   POD_PROGRAM, "--relay", pod->witness,  NULL };
	AUTO_KUBECTL struct kubectl exec = KUBECTL_IDLE;

	exec.heeds_stop = true;
	if (kubectl_start(&exec, pod->cluster, args, LAUNCHER_FD_STREAM, cause) < 0)
		return;
	if (kubectl_wait(&exec, UNLIMITED) == KUBECTL_ENDED)
		follow_end(pod->launch, &exec.words, cause);
	else
		kubectl_explain(&exec, KUBECTL_STOPPED, cause);
}

/* Until it has gone, it holds its share of the quota, and its claim. */
static int remove_pod(const struct cluster *cluster, const char *name, bool waits,
		      struct error *err)
{
	AUTO_KUBECTL struct kubectl run = KUBECTL_IDLE;

	return kubectl_call(&run, cluster,
			    (const char *[]){ "delete", "pod", name, "--ignore-not-found",
					      waits ? "--wait" : "--wait=false", NULL },
			    KUBECTL_TIMEOUT_MS, err);
}

static void run(struct launch *launch, struct error *cause)
{
	struct pod pod = { launch, &launch->pod.cluster, .kept_directory = -1 };
	const struct pod_name name = manifest_pod_name(launch);
	struct error trouble = { .message = "the cluster may still be making it" };
	char what[PATH_MAX];

	if (start(&pod, cause) == 0)
		attend(&pod, cause);
	else
		explain_refusal(&pod, cause);
	launcher_ended(cause);
	path_format(what, "pod %s", name.text);
	if ((pod.may_exist && remove_pod(pod.cluster, name.text, true, &trouble) < 0) ||
	    pod.may_come_late)
		launcher_left_behind(what, trouble.message);
	kept_close(&pod.kept_directory);
}

static json_t *describe(struct launch *launch)
{
	return json_pack("{ss so}", "namespace", launch->pod.cluster.namespace, "pod",
			 manifest_for_pod(launch, false));
}

/* A pod whose node is away never goes, so this waits for none, and skips those that are going. */
static int sweep(const struct launch *place, struct error *err)
{
	static const char columns[] =
		"--output=custom-columns=:metadata.deletionTimestamp,:metadata.name";
	AUTO_KUBECTL struct kubectl list = KUBECTL_IDLE;
	char text[PATH_MAX];
	int result = 0;

	path_format(text, "cordon.server=%s", place->server_id);
	if (kubectl_call(&list, &place->pod.cluster,
			 (const char *[]){ "get", "pods", "--selector", text, columns, NULL },
			 KUBECTL_TIMEOUT_MS, err) < 0)
		return -1;
	if (buffer_append(&list.output, "", 1) < 0)
		return error_no_memory(err);
	for (char *rest = unconst(buffer_bytes(&list.output)), *line;
	     (line = strsep(&rest, "\n"));) {
		const char *name = after_prefix(line, "<none>") ?: "";

		name += strspn(name, " ");
		if (!claim_has_lapsed_on(name, place->server_id))
			continue;
		path_format(text, "pod %s", name);
		if (remove_pod(&place->pod.cluster, name, false, err) < 0)
			result = error_prefix(err, "%s", text);
		else
			launcher_progress(text);
	}
	return result;
}

const struct backend_driver kubernetes_driver = { run, erase_own_workspace, describe, sweep };
