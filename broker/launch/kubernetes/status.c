#include "broker/launch/kubernetes/status.h"

#include <signal.h>

#include "broker/launch/kubectl.h"
#include "broker/launch/kubernetes/manifest.h"
#include "common/base/units.h"

static const json_t *find(const json_t *list, const char *key, const char *wanted)
{
	const json_t *item;
	size_t index;

	json_array_foreach(list, index, item)
		if (streq(text_at(item, key), wanted))
			return item;
	return NULL;
}

static const json_t *condition(const json_t *pod, const char *type)
{
	return find(json_at(pod, "status", "conditions"), "type", type);
}

static bool holds(const json_t *pod, const char *type)
{
	return streq(text_at(condition(pod, type), "status"), "True");
}

static const json_t *container(const json_t *pod, const char *name)
{
	return find(json_at(pod, "status", "containerStatuses"), "name", name);
}

bool status_is_ready(const json_t *pod)
{
	return holds(pod, "Ready") && !json_at(pod, "metadata", "deletionTimestamp");
}

const char *status_image_id(const json_t *pod)
{
	const char *id = text_at(container(pod, CONTAINER_SANDBOX), "imageID");

	return strstr(id, "sha256:") ?: "";
}

/* By the cluster or by someone who manages it. */
static bool was_removed(const json_t *pod, struct error *cause)
{
	const char *reason = text_at(pod, "status", "reason");
	const char *message = text_at(pod, "status", "message");

	if (streq(reason, "Evicted"))
		error_set(cause, ERR_UNAVAILABLE, "the sandbox's pod was evicted: %.500s", message);
	else if (holds(pod, "DisruptionTarget"))
		error_set(cause, ERR_UNAVAILABLE, "the sandbox's pod was evicted: %.500s",
			  text_at(condition(pod, "DisruptionTarget"), "message"));
	else if (json_at(pod, "metadata", "deletionTimestamp"))
		error_set(cause, ERR_UNAVAILABLE, POD_WAS_DELETED);
	else if (*reason)
		error_set(cause, ERR_UNAVAILABLE,
			  "its node gave up the sandbox's pod: %.100s: %.500s", reason, message);
	else
		return false;
	return true;
}

/* The kubelet would try these again for ever. */
static bool is_stuck(const json_t *status, struct error *cause)
{
	const char *reason = text_at(status, "state", "waiting", "reason");
	const char *message = text_at(status, "state", "waiting", "message");

	if (!strstr(reason, "Err") && !strstr(reason, "Image") && !strstr(reason, "Registry"))
		return false;
	/* This is the kubelet's own rate limit, which passes. */
	if (strstr(message, "pull QPS exceeded"))
		return false;
	/* An older one does not say why it backs off, but its next failure will. */
	if (streq(reason, "ImagePullBackOff") && !strstr(message, "\": "))
		return false;
	if (strstr(reason, "Container") || strstr(reason, "Hook"))
		error_set(cause, ERR_UNAVAILABLE, "the sandbox's pod cannot start: %.700s",
			  message);
	else
		error_set(cause, ERR_UNAVAILABLE, "the node cannot pull %s %.200s: %.600s",
			  streq(text_at(status, "name"), CONTAINER_SANDBOX) ? "the image"
									    : "runner_image",
			  text_at(status, "image"), message);
	return true;
}

static bool has_failed(const json_t *status, struct error *cause)
{
	const json_t *end = json_at(status, "state", "terminated");
	const char *name = text_at(status, "name"), *message = text_at(end, "message");
	struct stderr_tail tail = { "" };

	if (!json_integer_value(json_at(end, "exitCode")))
		return is_stuck(status, cause);
	stderr_tail_add(&tail, slice_of_text(message));
	error_set(cause, ERR_UNAVAILABLE,
		  "the sandbox's pod failed in its container %.64s%s: %.500s", name,
		  streq(name, CONTAINER_SANDBOX) ? "" : ", which runs runner_image",
		  *message ? stderr_tail_text(&tail) : text_at(end, "reason"));
	return true;
}

/* The scheduler itself waits for a volume that is made for a node, and meanwhile says nothing. */
static enum pod_stage explain_unscheduled(const json_t *pod, struct error *note)
{
	const char *obstacle = text_at(condition(pod, "PodScheduled"), "message");
	const json_t *workspace = find(json_at(pod, "spec", "volumes"), "name", "workspace");
	const char *claim = text_at(workspace, "persistentVolumeClaim", "claimName");

	if (*claim && !*obstacle) {
		error_set(note, ERR_UNAVAILABLE,
			  "the claim %.253s is waiting for its volume, or else the scheduler is "
			  "not at work",
			  claim);
		return POD_STARTING;
	}
	error_set(note, ERR_UNAVAILABLE, "%.600s",
		  *obstacle ? obstacle : "the scheduler has not placed it");
	if (strstr(obstacle, "PersistentVolumeClaim"))
		error_append(note, " (its claim is %.253s; check `storage_class`)", claim);
	return POD_UNSCHEDULED;
}

enum pod_stage status_of_start(const json_t *pod, struct error *note)
{
	const json_t *first = json_array_get(json_at(pod, "status", "initContainerStatuses"), 0);
	const json_t *sandbox = container(pod, CONTAINER_SANDBOX);
	const json_t *relay = container(pod, CONTAINER_RELAY);

	if (was_removed(pod, note) || has_failed(first, note) || has_failed(sandbox, note) ||
	    has_failed(relay, note))
		return POD_FAILED;
	if (json_at(sandbox, "state", "running") && json_at(relay, "state", "running"))
		return POD_RUNNING;
	if (!*text_at(pod, "spec", "nodeName"))
		return explain_unscheduled(pod, note);
	error_set(note, ERR_UNAVAILABLE, "node %.253s is %s", text_at(pod, "spec", "nodeName"),
		  json_at(first, "state", "terminated")
			  ? "pulling its image"
			  : "preparing its network and volumes, or pulling runner_image");
	return POD_STARTING;
}

bool status_of_end(const json_t *pod, const struct launch *launch, struct error *cause)
{
	const json_t *end = json_at(container(pod, CONTAINER_SANDBOX), "state", "terminated");
	int status = (int)json_integer_value(json_at(end, "exitCode"));

	if (was_removed(pod, cause))
		return true;
	/* OOMKilled alone may mean that only a job was killed, and the runner ended later. */
	if (status == 128 + SIGKILL && streq(text_at(end, "reason"), "OOMKilled"))
		error_set(
			cause, ERR_UNAVAILABLE,
			"the sandbox ran out of memory (memory: %s), and its runner was killed; on "
			"cgroup v2, only the kubelet's singleProcessOOMKill spares it",
			QUANTITY(UNIT_BYTES, launch->limits.memory));
	else if (status == 128 + SIGKILL)
		error_set(
			cause, ERR_UNAVAILABLE,
			"the sandbox's runner was ended by signal 9; its node does not say that it "
			"ran out of memory (memory: %s), but can miss that",
			QUANTITY(UNIT_BYTES, launch->limits.memory));
	else if (status)
		launcher_explain_end(launch, status, false, &(struct stderr_tail){ "" }, cause);
	/* After a clean exit, the kubelet may have yet to say that it asked for one. */
	return status || streq(text_at(pod, "status", "phase"), "Succeeded") ||
	       streq(text_at(pod, "status", "phase"), "Failed");
}
