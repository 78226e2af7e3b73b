#include "broker/policy/pod.h"

#include "common/base/image.h"

#define LABEL_VALUE_MAX 63

static bool is_word(const char *text, const char *allowed, size_t most)
{
	return text_is_made_of(text, allowed) && strchr(CHARS_ALNUM, *text) && strlen(text) <= most;
}

int pod_check_name(const char **text, struct arena *arena UNUSED, struct error *err)
{
	if (is_word(*text, CHARS_LOWER CHARS_DIGIT ".-", OBJECT_NAME_MAX))
		return 0;
	return error_set(err, ERR_INVALID,
			 "\"%.100s\" is not a name of lower-case letters, digits, '.' and '-'",
			 *text);
}

int pod_check_context(const char **text, struct arena *arena UNUSED, struct error *err)
{
	if (is_word(*text, CHARS_ALNUM "._-:/@", OBJECT_NAME_MAX))
		return 0;
	return error_set(err, ERR_INVALID, "\"%.100s\" is not the name of a context", *text);
}

int pod_read_labels(struct reader *reader, const struct node *node, const struct key *key UNUSED,
		    void *target)
{
	struct strings *labels = target;

	if (reader_expect(reader, node, NODE_MAP) < 0)
		return -1;
	if (node->count > NODE_LABELS_MAX)
		return reader_fail(reader, node, "%zu is over the limit of %d", node->count,
				   NODE_LABELS_MAX);
	if (!(labels->items = arena_alloc(reader->arena, node->count, sizeof(*labels->items))))
		return error_no_memory(reader->err);
	for (const struct node *child = node->first; child; child = child->next) {
		if (reader_expect(reader, child, NODE_TEXT) < 0)
			return -1;
		if (!is_word(child->key, CHARS_ALNUM "._-/", OBJECT_NAME_MAX) ||
		    (*child->text && !is_word(child->text, CHARS_ALNUM "._-", LABEL_VALUE_MAX)))
			return reader_fail(reader, node, "\"%.100s: %.100s\" is not a node's label",
					   child->key, child->text);
		if (!(labels->items[labels->count++] =
			      arena_printf(reader->arena, "%s=%s", child->key, child->text)))
			return error_no_memory(reader->err);
	}
	return 0;
}

int pod_settle(struct reader *reader, const struct node *node, struct profile *profile)
{
	struct pod_settings *pod = &profile->pod;

	if (profile->backend != BACKEND_KUBERNETES &&
	    profile->allow_unenforced >> LIMIT_NETWORK & 1)
		return reader_fail(reader, document_child(node, "allow_unenforced"),
				   "\"network\" is only for the kubernetes backend");
	if (profile->backend != BACKEND_KUBERNETES)
		return 0;
	if (!pod->runner_image || image_is_pattern(pod->runner_image))
		return reader_fail(reader, document_child(node, "runner_image") ?: node,
				   "the kubernetes backend needs `runner_image`, with no star: the "
				   "name under which the nodes can get cordon-runner.tar");
	if (profile->mounts.count)
		return reader_fail(reader, document_child(node, "mounts"),
				   "a pod cannot see the server's files; upload them instead");
	if (user_is_root(&profile->user))
		return reader_fail(reader, document_child(node, "user"),
				   "a restricted pod cannot run as root");
	if (profile->scratch == SCRATCH_DISK && !(profile->allow_unenforced >> LIMIT_DISK & 1))
		return reader_fail(reader, document_child(node, "scratch"),
				   "nothing stops a pod's write to its node's disk, so this needs "
				   "`allow_unenforced: [disk]`");
	pod->cluster.kubectl = pod->cluster.kubectl ?: "kubectl";
	pod->cluster.kubeconfig = pod->cluster.kubeconfig ?: "";
	pod->cluster.context = pod->cluster.context ?: "";
	pod->cluster.namespace = pod->cluster.namespace ?: "cordon-sandboxes";
	pod->needs_canary = profile->loopback == LOOPBACK_ANY;
	pod->reserved_millicpus = pod->reserved_millicpus ?: 50;
	pod->schedule_timeout_ms = pod->schedule_timeout_ms ?: 30 * SECOND_MS;
	pod->start_timeout_ms = pod->start_timeout_ms ?: pod->schedule_timeout_ms + 5 * MINUTE_MS;
	return 0;
}
