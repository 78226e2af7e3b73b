#include "broker/launch/disk/claim.h"

#include <inttypes.h>

#include "broker/launch/kubectl.h"
#include "common/wire/state_dir.h"

#define NOTE_VERSION 1
#define NOTE_DRAFT WORKSPACE_VOLUME DRAFT_SUFFIX
#define CLAIMS "persistentvolumeclaims"

static int write_note(int directory, const struct cluster *cluster, struct error *err)
{
	AUTO_JSON json_t *note =
		json_pack("{si ss ss ss ss}", "version", NOTE_VERSION, "kubectl", cluster->kubectl,
			  "kubeconfig", cluster->kubeconfig, "context", cluster->context,
			  "namespace", cluster->namespace);
	AUTO_FD int fd =
		openat(directory, NOTE_DRAFT, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd < 0 || json_dumpfd(note, fd, 0) < 0 || fsync(fd) < 0 ||
	    renameat(directory, NOTE_DRAFT, directory, WORKSPACE_VOLUME) < 0 ||
	    fsync(directory) < 0)
		return error_sys(err, "write the workspace's " WORKSPACE_VOLUME);
	return 0;
}

/* The cluster borrows from the result. */
static json_t *read_note(int directory, struct cluster *cluster, struct error *err)
{
	AUTO_FD int fd = openat(directory, WORKSPACE_VOLUME, O_RDONLY | O_CLOEXEC);
	AUTO_JSON json_t *note = fd < 0 ? NULL : json_loadfd(fd, 0, NULL);

	*cluster = (struct cluster){ text_at(note, "kubectl"), text_at(note, "kubeconfig"),
				     text_at(note, "context"), text_at(note, "namespace") };
	if (json_integer_value(json_at(note, "version")) == NOTE_VERSION && *cluster->kubectl &&
	    *cluster->namespace)
		return json_incref(note);
	error_set(err, ERR_UNAVAILABLE,
		  "the workspace's " WORKSPACE_VOLUME " is damaged, or of a later release");
	return NULL;
}

/* The note comes first, so that no claim is ever without one. */
static int make_claim(const struct launch *launch, int directory, struct error *err)
{
	const char *id = launch->workspace_id, *size = FORMAT("%" PRIu64, launch->limits.disk);
	/* clang-format off */
	AUTO_JSON json_t *claim = json_pack("{ss ss s{ss s{ss ss}} s{s[s] ss* s{s{ss}}}}",
		"apiVersion", "v1",
		"kind", "PersistentVolumeClaim",
		"metadata",
			"name", CLAIM_NAME(id),
			"labels", "cordon.server", launch->server_id, "cordon.sandbox", id,
		"spec",
			"accessModes", "ReadWriteOnce",
			"storageClassName", unless_empty(launch->pod.storage_class),
			"resources", "requests", "storage", size);
	/* clang-format on */

	if (!claim)
		return error_no_memory(err);
	if (write_note(directory, &launch->pod.cluster, err) < 0)
		return -1;

	AUTO_JSON json_t *made =
		kubectl_ask(&launch->pod.cluster, CLAIMS, claim, KUBECTL_TIMEOUT_MS, err);

	return made || err->code == REFUSED_AS_EXISTING ? 0 : -1;
}

/* The note is rewritten with the settings that found it, since credentials and paths change. */
static int find_claim(const struct launch *launch, int directory, struct error *err)
{
	const char *name = CLAIM_NAME(launch->workspace_id);
	struct cluster last;
	AUTO_JSON json_t *note = read_note(directory, &last, err);

	if (!note)
		return -1;

	AUTO_JSON json_t *claim = kubectl_ask(&launch->pod.cluster, FORMAT(CLAIMS "/%s", name),
					      NULL, KUBECTL_TIMEOUT_MS, err);

	if (claim)
		return write_note(directory, &launch->pod.cluster, err);
	if (err->code != REFUSED_AS_MISSING)
		return -1;
	return error_set(
		err, ERR_UNAVAILABLE,
		"the workspace's claim %s, last seen in namespace %.253s, is missing from "
		"%s; an administrator can restore it, or remove the sandbox to start afresh",
		name, last.namespace, launch->pod.cluster.namespace);
}

int claim_provide(const struct launch *launch, int directory, bool is_new, struct error *err)
{
	return (is_new ? make_claim : find_claim)(launch, directory, err);
}

int claim_erase(int directory, const char *workspace_id, struct error *err)
{
	if (faccessat(directory, WORKSPACE_VOLUME, F_OK, 0) < 0 && errno == ENOENT)
		return 0;

	const char *name = CLAIM_NAME(workspace_id);
	struct cluster cluster;
	AUTO_JSON json_t *note = read_note(directory, &cluster, err);

	if (!note || kubectl_delete(&cluster, CLAIMS, name, false, err) < 0)
		return error_prefix(
			err,
			"claim %s, by the settings in its removed workspace's " WORKSPACE_VOLUME,
			name);
	return 0;
}
