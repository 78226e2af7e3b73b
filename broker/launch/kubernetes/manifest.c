#include "broker/launch/kubernetes/manifest.h"

#include <inttypes.h>

#include "broker/launch/disk/claim.h"
#include "common/wire/identity.h"
#include "common/wire/schema.h"
#include "common/wire/scratch.h"

/* For our own two containers. Most of it is for the container runtime, as it starts a process. */
#define HELPER_MEMORY (32 * MIB)
#define HELPER_MILLICPUS 500
#define HELPER_RESERVED_MILLICPUS 1
#define DELIVERY_BYTES (32 * MIB)

static json_t *decimal(uint64_t count)
{
	return json_sprintf("%" PRIu64, count);
}

static json_t *amounts(uint64_t memory, uint64_t millicpus)
{
	return json_pack("{so so}", "memory", decimal(memory), "cpu",
			 json_sprintf("%" PRIu64 "m", millicpus));
}

/* clang-format off */

/* Memory is reserved in full, so that no node runs out of it and evicts. */
static json_t *container(const struct launch *launch, const char *name, json_t *command,
			 const char *last_message, json_t *mounts)
{
	bool is_sandbox = streq(name, CONTAINER_SANDBOX);
	uint64_t memory = is_sandbox ? launch->limits.memory : HELPER_MEMORY;
	uint64_t millicpus = is_sandbox ? launch->limits.millicpus : HELPER_MILLICPUS;
	uint64_t reserved = is_sandbox ? launch->pod.reserved_millicpus : HELPER_RESERVED_MILLICPUS;

	return json_pack("{ss ss ss so ss ss s{so so} s{sb sb s{s[s]}} ss* so}",
		"name", name,
		"image", is_sandbox ? launch->image : launch->pod.runner_image,
		"imagePullPolicy", launch->may_pull ? "IfNotPresent" : "Never",
		"command", command,
		"workingDir", "/",
		"terminationMessagePolicy", "FallbackToLogsOnError",
		"resources",
			"limits", amounts(memory, millicpus),
			"requests", amounts(memory, MIN(reserved, millicpus)),
		"securityContext",
			"allowPrivilegeEscalation", false,
			"readOnlyRootFilesystem", true,
			"capabilities", "drop", "ALL",
		"terminationMessagePath", last_message,
		"volumeMounts", mounts);
}

static json_t *mount(const char *volume, const char *path, const char *part, bool is_read_only)
{
	return json_pack("{ss ss ss* sb}",
		"name", volume, "mountPath", path, "subPath", part, "readOnly", is_read_only);
}

static json_t *deliverer(const struct launch *launch, bool is_workspace_used)
{
	json_t *command = json_pack("[ssssos]", POD_PROGRAM, "--deliver", LASTING_FINGERPRINT,
		is_workspace_used ? "used" : "new", decimal(launch->limits.millicpus),
		directories_of_launch(launch).home);

	return container(launch, "deliver", command, NULL, json_pack("[ooo]",
		mount("delivery", POD_DELIVERY, NULL, false),
		mount("workspace", POD_SPACE(SPACE_DISK), NULL, false),
		mount("tmp", POD_SPACE(SPACE_TMP), NULL, false)));
}

static json_t *sandbox(const struct launch *launch)
{
	const struct directories all = directories_of_launch(launch);
	char directory[PATH_MAX], runner[PATH_MAX];
	int failed = 0;

	if (launcher_choose_runner_mount(directory, runner) < 0)
		return NULL;

	AUTO_JSON json_t *mounts = json_pack("[ooooooo]",
		mount("delivery", directory, NULL, true),
		mount("delivery", CPUS_ONLINE, identity_name(IDENTITY_CPUS), true),
		mount("delivery", "/etc/passwd", "passwd", true),
		mount("delivery", "/etc/group", "group", true),
		mount("delivery", "/etc/hosts", "hosts", true),
		mount("delivery", "/etc/gai.conf", POD_ADDRESS_ORDER, true),
		mount("shm", SANDBOX_SHM, NULL, false));

	for (const struct directory *each = all.items; each < all.items + all.count; each++)
		failed |= json_array_append_new(mounts, mount(
			each->space == SPACE_DISK ? "workspace" : "tmp", each->path, each->name, false));
	return failed ? NULL : container(launch, CONTAINER_SANDBOX,
		json_pack("[ss]", runner, "--pod"), FORMAT("%s" POD_LAST_MESSAGE, directory),
		json_incref(mounts));
}

static json_t *relay(const struct launch *launch)
{
	json_t *command = json_pack("[sso]", POD_PROGRAM, "--sidecar",
		decimal(launch->pod.start_timeout_ms));

	return container(launch, CONTAINER_RELAY, command, NULL,
		json_pack("[o]", mount("delivery", POD_DELIVERY, NULL, false)));
}

static json_t *scratch(const char *name, uint64_t size, bool is_on_disk)
{
	return json_pack("{ss s{ss so}}",
		"name", name,
		"emptyDir", "medium", is_on_disk ? "" : "Memory", "sizeLimit", decimal(size));
}

static json_t *volumes(const struct launch *launch)
{
	const struct limits *limits = &launch->limits;
	json_t *workspace = !*launch->workspace_id
		? scratch("workspace", scratch_size(limits, SPACE_DISK), limits->on_disk & SPACE_DISK)
		: json_pack("{ss s{ss}}", "name", "workspace", "persistentVolumeClaim",
			"claimName", CLAIM_NAME(launch->workspace_id));

	return json_pack("[oooo]",
		scratch("delivery", DELIVERY_BYTES, true),
		workspace,
		scratch("tmp", limits->tmp, limits->on_disk & SPACE_TMP),
		scratch("shm", limits->shm, false));
}

/* A claim's volume starts as root's, and the group lets the first container write in it. */
static json_t *security(const struct launch *launch)
{
	bool has_claim = *launch->workspace_id;

	return json_pack("{sb sI sI s{ss} s[{ss ss}] so* ss*}",
		"runAsNonRoot", true,
		"runAsUser", (json_int_t)launch->uid,
		"runAsGroup", (json_int_t)launch->gid,
		"seccompProfile", "type", "RuntimeDefault",
		"sysctls", "name", "net.ipv4.ip_unprivileged_port_start", "value", "0",
		"fsGroup", has_claim ? json_integer((json_int_t)launch->gid) : NULL,
		"fsGroupChangePolicy", has_claim ? "OnRootMismatch" : NULL);
}

static json_t *node_selector(struct strings labels)
{
	AUTO_JSON json_t *selector = json_object();

	for (size_t i = 0; i < labels.count; i++) {
		size_t length = strcspn(labels.items[i], "=");
		json_t *label = json_pack("{s%s}", labels.items[i], length,
			labels.items[i] + length + 1);

		if (json_object_update_new(selector, label) < 0)
			return NULL;
	}
	return json_incref(selector);
}

static json_t *pull_secrets(const char *name)
{
	return unless_empty(name) ? json_pack("[{ss}]", "name", name) : json_array();
}

/* The sandbox comes first, so that it is the one that kubectl and our checks take. */
json_t *manifest_for_pod(const struct launch *launch, bool is_workspace_used)
{
	return json_pack("{ss ss s{ss s{ss ss}}"
			 " s{ss ss si sb sb ss s{s[s] s[{ss}]} ss* so so so so s[o] s[oo]}}",
		"apiVersion", "v1",
		"kind", "Pod",
		"metadata",
			"name", LAUNCH_NAME(launch),
			"labels", "cordon.server", launch->server_id, "cordon.sandbox", launch->id,
		"spec",
			"hostname", launch->id,
			"restartPolicy", "Never",
			"terminationGracePeriodSeconds", 1,
			"automountServiceAccountToken", false,
			"enableServiceLinks", false,
			"dnsPolicy", "None",
			/* By TCP, since jobs may have no UDP. */
			"dnsConfig", "nameservers", "127.0.0.1", "options", "name", "use-vc",
			"runtimeClassName", unless_empty(launch->runtime),
			"nodeSelector", node_selector(launch->pod.node_selector),
			"imagePullSecrets", pull_secrets(launch->pod.pull_secret),
			"securityContext", security(launch),
			"volumes", volumes(launch),
			"initContainers", deliverer(launch, is_workspace_used),
			"containers", sandbox(launch), relay(launch));
}

/* clang-format on */

static bool is_as_long(const json_t *asked, const json_t *admitted, const char *list)
{
	return json_array_size(json_at(asked, list)) == json_array_size(json_at(admitted, list));
}

/* The name of the first member that differs, or NULL. */
static const char *find_change(const json_t *asked, const json_t *admitted)
{
	static const char *const lists[] = { "containers", "initContainers", "volumes" };
	static const char *const of_sandbox[] = { "env", "envFrom", "volumeMounts" };
	static const char *const switches[] = { "hostNetwork", "hostPID", "hostIPC",
						"shareProcessNamespace" };

	for (size_t i = 0; i < COUNT(lists); i++)
		if (!is_as_long(asked, admitted, lists[i]))
			return lists[i];
	for (size_t i = 0; i < COUNT(of_sandbox); i++)
		if (!is_as_long(json_array_get(json_at(asked, "containers"), 0),
				json_array_get(json_at(admitted, "containers"), 0), of_sandbox[i]))
			return of_sandbox[i];
	for (size_t i = 0; i < COUNT(switches); i++)
		if (json_is_true(json_at(admitted, switches[i])))
			return switches[i];
	if (*text_at(asked, "runtimeClassName") &&
	    !streq(text_at(asked, "runtimeClassName"), text_at(admitted, "runtimeClassName")))
		return "runtimeClassName";
	return NULL;
}

int manifest_check_admitted(const json_t *asked, const json_t *admitted, struct error *err)
{
	const char *change = find_change(json_at(asked, "spec"), json_at(admitted, "spec"));

	if (!change)
		return 0;
	return error_set(err, ERR_UNAVAILABLE,
			 "the sandbox failed attestation: the cluster changed its pod's %s; exempt "
			 "the namespace from whatever injects that",
			 change);
}
