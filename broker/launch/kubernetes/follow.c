#include "broker/launch/kubernetes/follow.h"

#include "broker/launch/kubectl.h"
#include "broker/launch/kubernetes/manifest.h"
#include "common/base/units.h"

/* A pod that began to run under a silent watch must be found while its runner still waits. */
#define WATCH_MS (POD_TIMEOUT_MS / 2)
#define OUTAGE_TIMEOUT_MS (5 * SECOND_MS)
#define LOOK_INTERVAL_MS 400
#define WAITING_REPORT_MS (30 * SECOND_MS)

/* The kubelet looks at its containers once a second. */
#define EXIT_CAUSE_TIMEOUT_MS (10 * SECOND_MS)

#define POD_WAS_DELETED "the sandbox's pod was deleted"

enum pod_stage {
	POD_UNSCHEDULED,
	POD_STARTING,
	POD_RUNNING,
	POD_FAILED
};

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

bool pod_is_ready(const json_t *pod)
{
	return holds(pod, "Ready") && !json_at(pod, "metadata", "deletionTimestamp");
}

const char *pod_image_id(const json_t *pod)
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

/* Before it runs, `note` says what it is waiting for, or why it never will. */
static enum pod_stage status_of_start(const json_t *pod, struct error *note)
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

/* False if the status does not show an end yet. */
static bool status_of_end(const json_t *pod, const struct launch *launch, struct error *cause)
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

/* Takes each whole line of a watch, and leaves the latest pod that they describe. */
static enum pod_stage read_events(struct buffer *lines, json_t **pod, struct error *note)
{
	bool is_deleted = false;

	for (const uint8_t *end; (end = memchr(buffer_bytes(lines), '\n', buffer_size(lines)));) {
		size_t size = (size_t)(end - buffer_bytes(lines)) + 1;
		AUTO_JSON json_t *event =
			json_loadb((const char *)buffer_bytes(lines), size, 0, NULL);

		buffer_consume(lines, size);
		is_deleted |= streq(text_at(event, "type"), "DELETED");
		if (streq(text_at(event, "object", "kind"), "Pod")) {
			json_decref(*pod);
			*pod = json_incref(json_object_get(event, "object"));
		}
	}
	if (!is_deleted)
		return status_of_start(*pod, note);
	error_set(note, ERR_UNAVAILABLE, POD_WAS_DELETED);
	return POD_FAILED;
}

static void explain_delay(const struct pod_settings *settings, enum pod_stage stage,
			  struct error *note)
{
	if (stage == POD_UNSCHEDULED && settings->schedule_timeout_ms <= settings->start_timeout_ms)
		error_prefix(note, "no node can take the sandbox's pod (schedule_timeout: %s)",
			     QUANTITY(UNIT_MS, settings->schedule_timeout_ms));
	else
		error_prefix(note, "the sandbox's pod did not start in time (start_timeout: %s)",
			     QUANTITY(UNIT_MS, settings->start_timeout_ms));
}

static json_t *look_up(const struct launch *launch, uint64_t timeout_ms, struct error *err)
{
	const char *path = FORMAT("pods/%s", LAUNCH_NAME(launch));
	json_t *pod = kubectl_ask(&launch->pod.cluster, path, NULL, timeout_ms, err);

	if (!pod && err->code == REFUSED_AS_MISSING)
		error_set(err, REFUSED_AS_MISSING, POD_WAS_DELETED);
	return pod;
}

struct pod_start {
	const struct launch *launch;
	uint64_t began_ms;
	json_t *pod;
	enum pod_stage stage;
};

static uint64_t deadline_of(const struct pod_start *start)
{
	const struct pod_settings *settings = &start->launch->pod;
	uint64_t schedule_ms =
		start->stage == POD_UNSCHEDULED ? settings->schedule_timeout_ms : UNLIMITED;

	return start->began_ms + MIN(schedule_ms, settings->start_timeout_ms);
}

/* Runs one watch. It can end early or fall silent, as under a load balancer. */
static void watch(struct pod_start *start, struct error *note)
{
	const struct cluster *cluster = &start->launch->pod.cluster;
	AUTO_PROGRAM struct program run = { .heeds_stop = true };
	uint64_t end_ms = now_ms() + WATCH_MS;
	const char *path = FORMAT("pods?watch=1&fieldSelector=metadata.name%%3D%s",
				  LAUNCH_NAME(start->launch));
	const char *const args[] = { "get", "--raw", KUBECTL_PATH(cluster, path), NULL };

	if (kubectl_start(&run, cluster, args, PROGRAM_SOCKET, note) < 0)
		return;
	while (start->stage < POD_RUNNING &&
	       program_wait(&run, MIN(end_ms, deadline_of(start))) == WAIT_READY)
		start->stage = read_events(&run.output, &start->pod, note);
}

/* Whatever has cut a watch may cut the next calls too. */
static json_t *look_up_after_watch(const struct launch *launch, struct error *err)
{
	uint64_t deadline_ms = now_ms() + OUTAGE_TIMEOUT_MS;

	while (!launcher_is_told_to_stop(LOOK_INTERVAL_MS)) {
		json_t *pod = look_up(launch, KUBECTL_TIMEOUT_MS, err);

		if (pod || err->code == REFUSED_AS_MISSING || now_ms() >= deadline_ms)
			return pod;
	}
	launcher_stopped(err);
	return NULL;
}

/* Between two watches. Returns whether to go on. */
static bool poll_pod(struct pod_start *start, struct error *note)
{
	json_decref(start->pod);
	if (!(start->pod = look_up_after_watch(start->launch, note)) ||
	    (start->stage = status_of_start(start->pod, note)) >= POD_RUNNING)
		return false;
	if (now_ms() < deadline_of(start))
		return true;
	explain_delay(&start->launch->pod, start->stage, note);
	return false;
}

json_t *follow_start(const struct launch *launch, struct error *err)
{
	struct pod_start start = { launch, now_ms(), NULL, POD_UNSCHEDULED };
	uint64_t report_ms = start.began_ms + WATCH_MS;

	for (watch(&start, err); start.stage < POD_RUNNING && poll_pod(&start, err);
	     watch(&start, err))
		if (now_ms() >= report_ms) {
			launcher_progress(
				FORMAT("waiting for the sandbox's pod: %.800s", err->message));
			report_ms = now_ms() + WAITING_REPORT_MS;
		}
	if (start.stage == POD_RUNNING)
		return start.pod;
	json_decref(start.pod);
	return NULL;
}

/*
 * Before the runner's message there may be a warning of kubectl's or of its plugins. The relay's
 * exit status, after it, is that of a race with its container's end, and says nothing.
 */
static const char *without_noise(struct stderr_tail *tail)
{
	char *status = strstr(tail->text, "command terminated with exit code");

	if (status)
		*status = '\0';

	const char *ours = strstr(tail->text, "cordon: runner: ");

	if (ours)
		memmove(tail->text, ours, strlen(ours) + 1);
	return stderr_tail_text(tail);
}

void follow_end(const struct launch *launch, struct stderr_tail *tail, struct error *cause)
{
	const char *text = without_noise(tail);
	/* With a complaint from kubectl, the pod has most likely not ended at all. */
	uint64_t deadline_ms =
		now_ms() + EXIT_CAUSE_TIMEOUT_MS / (strcasestr(text, "error") ? 4 : 1);
	struct error trouble;

	if (after_prefix(text, "runner: ")) {
		launcher_explain_end(launch, -1, false, tail, cause);
		return;
	}
	error_set(cause, ERR_UNAVAILABLE, "the connection to the sandbox's pod ended%s%s",
		  *text ? ": " : "", text);
	do {
		AUTO_JSON json_t *pod = look_up(launch, EXIT_CAUSE_TIMEOUT_MS, &trouble);

		if (!pod)
			error_set(cause, ERR_UNAVAILABLE, "%s%.800s",
				  trouble.code == REFUSED_AS_MISSING
					  ? ""
					  : "the sandbox was lost, and the API server cannot be "
					    "asked why: ",
				  trouble.message);
		if (!pod || status_of_end(pod, launch, cause))
			return;
	} while (now_ms() < deadline_ms && !launcher_is_told_to_stop(LOOK_INTERVAL_MS));
}
