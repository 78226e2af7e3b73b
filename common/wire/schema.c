#include "common/wire/schema.h"

#include <inttypes.h>
#include <netinet/in.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>

#include "common/base/text.h"
#include "common/wire/entries.h"
#include "common/wire/state_dir.h"

/* The member's type picks the kind, so the table cannot disagree with the struct. */
/* clang-format off */
#define KIND_OF(member) _Generic(((struct msg *)0)->member, \
	uint64_t: FIELD_NUMBER, \
	bool: FIELD_BOOL, \
	const char *: FIELD_TEXT, \
	struct slice: FIELD_BYTES, \
	struct strings: FIELD_STRINGS)
#define F(name, member, max) { name, KIND_OF(member), offsetof(struct msg, member), max }
#define FIELDS(...) (const struct field[]){ __VA_ARGS__ }, \
	COUNT(((const struct field[]){ __VA_ARGS__ }))

#define ANY UNLIMITED
#define ID_MAX (UINT32_MAX - 1)
#define IMAGE_MAX 512
#define ENV_MAX 1024
#define HEADER_MAX (16 * KIB)

#define KEY F("key", key, KEY_MAX)
#define SANDBOX F("sandbox", sandbox, NAME_MAX_LENGTH)
#define TARGET KEY, SANDBOX

/* For messages that no client's request becomes, a field goes by its member's name. */
#define NUMBER(member) F(#member, member, ANY)
#define FLAG(member) F(#member, member, 1)
#define NAME(member) F(#member, member, NAME_MAX_LENGTH)
#define PATH(member) F(#member, member, PATH_MAX - 1)
#define TEXT(member) F(#member, member, UINT64_C(2) * ERROR_MESSAGE_MAX)
#define ID(member) F(#member, member, ID_MAX)
#define UP_TO(member, max) F(#member, member, max)

#define IDENTITY UP_TO(identity, sizeof(struct identity))
#define PERSON \
	ID(person.uid), ID(person.gid), UP_TO(person.group, NO_ID), NAME(person.name), \
	NAME(person.name_hash), NAME(person.proof), FLAG(person.is_known)
#define FOUR_LIMITS(limits) \
	F("memory", limits.memory, ANY), \
	F("cpus", limits.millicpus, ANY), \
	F("pids", limits.pids, ANY), \
	F("disk", limits.disk, ANY)
#define ASKED_LIMITS(in) FOUR_LIMITS(in.limits)
#define LIMITS(in) ASKED_LIMITS(in), \
	F("open_files", in.limits.open_files, ANY), \
	F("tmp", in.limits.tmp, ANY), \
	F("shm", in.limits.shm, ANY), \
	F("shared", in.limits.is_shared, 1), \
	F("on_disk", in.limits.on_disk, SPACE_DISK | SPACE_TMP)
#define SHOWN_ATTRIBUTES(in) \
	F("labels", in.labels, ATTRIBUTE_ITEMS_MAX), \
	F("egress", in.egress, ATTRIBUTE_ITEMS_MAX), \
	F("has_egress", in.has_egress, 1)
#define ATTRIBUTES(in) SHOWN_ATTRIBUTES(in), F("env", in.env, ATTRIBUTE_ITEMS_MAX)
#define JOB \
	F("tool", job.tool, TOOL_COUNT - 1), \
	F("argv", job.argv, STRINGS_MAX), \
	F("env", job.env, ENV_MAX), \
	F("cwd", job.cwd, PATH_MAX - 1), \
	F("user", job.user, NAME_MAX_LENGTH), \
	FLAG(job.user_is_optional), \
	UP_TO(job.watch, WATCH_TREE), \
	F("timeout_ms", job.timeout_ms, ANY), \
	F("max_output_bytes", job.max_output, ANY), \
	F("keep", job.keep, KEEP_COUNT - 1), \
	F("stream", job.streamed, 1), \
	F("stdin", job.has_input, 1), \
	F("merge_stderr", job.merges_stderr, 1), \
	F("background", job.is_background, 1), \
	F("rows", job.terminal.rows, UINT16_MAX), \
	F("columns", job.terminal.columns, UINT16_MAX), \
	F("port", job.port, UINT16_MAX)
#define AUTHORITY(in) UP_TO(in.certificate, AUTHORITY_PEM_MAX), UP_TO(in.key, AUTHORITY_PEM_MAX)
#define STARTER F("starter", job.starter, STARTERS_MAX - 1)
#define PORT \
	F("port", port.port, UINT16_MAX), \
	F("host_port", port.host_port, UINT16_MAX), \
	F("udp", port.is_udp, 1)
#define OFFER \
	F("sandbox", offer.sandbox, NAME_MAX_LENGTH), \
	F("profile", offer.profile, NAME_MAX_LENGTH), \
	F("tools", offer.tools, TOOL_BIT(TOOL_COUNT) - 1), \
	F("teardown", offer.teardown, NAME_MAX_LENGTH), \
	F("forwarded", offer.forwarded, ERROR_MESSAGE_MAX), \
	F("boot_id", offer.host_boot_id, NAME_MAX_LENGTH), \
	F("languages", offer.languages, LANGUAGES_MAX), \
	F("max_timeout", offer.max_timeout_ms, ANY), \
	F("max_output", offer.max_output, ANY), \
	F("attached", offer.is_attached, 1), \
	F("network", offer.has_network, 1)
#define RESULT(in) \
	F("status", in.status, JOB_STATUS_COUNT - 1), \
	F("exit_code", in.exit_code, 255), \
	F("signal", in.signal, NSIG - 1), \
	F("stdout_bytes", in.written[0], ANY), \
	F("stderr_bytes", in.written[1], ANY), \
	F("stdout_gap_at", in.head_size[0], ANY), \
	F("stderr_gap_at", in.head_size[1], ANY), \
	F("truncated", in.truncated, 1), \
	F("left_open", in.output_left_open, 1), \
	F("limits_met", in.limits_met, (1 << MET_COUNT) - 1), \
	F("wall_ms", in.wall_ms, ANY), \
	F("cpu_ms", in.cpu_ms, ANY), \
	F("max_rss_bytes", in.max_rss_bytes, ANY), \
	F("message", in.message, ERROR_MESSAGE_MAX)
#define COPY(in) UP_TO(in.copy.op, COPY_OP_COUNT - 1), NAME(in.copy.snapshot_id), \
	NUMBER(in.copy.max_bytes), FLAG(in.copy.flattens)
#define SNAPSHOT \
	NAME(snapshot.id), NAME(snapshot.record.name), UP_TO(snapshot.record.tenant, TENANT_NAME_MAX), \
	NAME(snapshot.record.profile), UP_TO(snapshot.record.image, IMAGE_MAX - 1), \
	NAME(snapshot.sandbox), \
	NUMBER(snapshot.record.created_unix_ms), UP_TO(snapshot.size, UINT64_C(1) << 46)
#define FILE_AT(last_op) \
	F("op", file.op, last_op), \
	F("path", file.path, PATH_MAX - 1), \
	F("to", file.to, PATH_MAX - 1), \
	F("depth", file.depth, ENTRIES_DEPTH_MAX), \
	F("owner", file.owner, NAME_MAX_LENGTH), \
	FLAG(file.owner_is_optional), \
	F("metadata", file.metadata, ATTRIBUTE_ITEMS_MAX)

const struct schema schemas[MSG_COUNT] = {
	[MSG_AUTH] = { "AUTH", FIELDS(TARGET,
		F("free", auth.is_free, 1),
		F("enters", auth.enters, 1),
		F("offer", auth.wants_offer, 1),
		F("metrics", auth.is_for_metrics, 1),
		F("reload", auth.is_for_reload, 1), UP_TO(preview_port, UINT16_MAX)) },
	[MSG_CREATE] = { "CREATE", FIELDS(KEY,
		F("profile", create.profile, NAME_MAX_LENGTH),
		F("image", create.image, IMAGE_MAX),
		F("name", create.name, NAME_MAX_LENGTH),
		F("language", create.language, NAME_MAX_LENGTH),
		F("snapshot", create.snapshot, NAME_MAX_LENGTH),
		F("template", create.template, IMAGE_MAX),
		FLAG(create.is_removed_at_expiry),
		ASKED_LIMITS(create), ATTRIBUTES(create.attributes),
		F("ttl_ms", create.ttl_ms, ANY),
		F("one_shot", create.one_shot, 1),
		F("may_wait", create.may_wait, 1)) },
	[MSG_LIST] = { "LIST", FIELDS(TARGET, F("all", wants_all, 1)) },
	[MSG_REMOVE] = { "REMOVE", FIELDS(TARGET, F("only_stop", removal.only_stops, 1), F("if_stopped", removal.only_if_stopped, 1), FLAG(removal.is_prompt)) },
	[MSG_EXEC] = { "EXEC", FIELDS(TARGET, JOB) },
	[MSG_FILE] = { "FILE", FIELDS(TARGET, FILE_AT(FILE_PAUSE - 1)) },
	[MSG_TOOLS] = { "TOOLS", FIELDS(TARGET, F("runtime", runtime, HEADER_MAX)) },
	[MSG_OPEN] = { "OPEN", FIELDS(TARGET, F("runtime", runtime, HEADER_MAX)) },
	[MSG_WAKE] = { "WAKE", FIELDS(TARGET) },
	[MSG_RENEW] = { "RENEW", FIELDS(TARGET, F("ttl_ms", ttl_ms, ANY)) },
	[MSG_MINT] = { "MINT", FIELDS(TARGET, F("ttl_ms", ttl_ms, ANY), UP_TO(preview_port, UINT16_MAX)) },
	[MSG_STATUS] = { "STATUS", FIELDS(KEY, F("all", wants_all, 1)) },
	[MSG_FORK] = { "FORK", FIELDS(TARGET, F("count", create.count, FORKS_MAX),
		F("name", create.name, NAME_MAX_LENGTH),
		F("ttl_ms", create.ttl_ms, ANY), ATTRIBUTES(create.attributes)) },
	[MSG_TAKE_SNAPSHOT] = { "TAKE_SNAPSHOT", FIELDS(TARGET, F("name", create.name, NAME_MAX_LENGTH)) },
	[MSG_LIST_SNAPSHOTS] = { "LIST_SNAPSHOTS", FIELDS(TARGET, F("all", wants_all, 1)) },
	[MSG_DELETE_SNAPSHOT] = { "DELETE_SNAPSHOT", FIELDS(TARGET) },
	[MSG_SWEEP] = { "SWEEP", FIELDS(KEY) },
	[MSG_PORTS] = { "PORTS", FIELDS(TARGET, F("op", port.op, PORT_OP_COUNT - 1), PORT) },

	[MSG_RUN_JOB] = { "RUN_JOB", FIELDS(JOB, STARTER, FLAG(job.is_last),
		UP_TO(job.sandbox_env, ATTRIBUTE_ITEMS_MAX), UP_TO(job.secret_names, SECRETS_IN_FORCE_MAX),
		UP_TO(job.authority, AUTHORITY_PEM_MAX)) },
	[MSG_RUN_FILE] = { "RUN_FILE", FIELDS(FILE_AT(FILE_OP_COUNT - 1),
		F("max_bytes", file.max_bytes, ANY),
		F("timeout_ms", file.timeout_ms, ANY)) },

	[MSG_DATA] = { "DATA", FIELDS(
		F("stream", data.stream, STREAM_COUNT - 1),
		F("bytes", data.bytes, DATA_MAX)) },
	[MSG_CREDIT] = { "CREDIT", FIELDS(F("credit", credit, ANY)) },
	[MSG_END_INPUT] = { "END_INPUT", NULL, 0 },
	[MSG_SIGNAL] = { "SIGNAL", FIELDS(KEY, F("signal", signal, NSIG - 1)) },
	[MSG_RESIZE] = { "RESIZE", FIELDS(
		F("rows", size.rows, UINT16_MAX),
		F("columns", size.columns, UINT16_MAX)) },
	[MSG_CANCEL] = { "CANCEL", FIELDS(KEY, F("cause", cancel_cause, CANCEL_ERROR)) },
	[MSG_DRAINING] = { "DRAINING", NULL, 0 },

	[MSG_CONNECT] = { "CONNECT", FIELDS(
		F("host", connect.host, HOST_NAME_LENGTH_MAX),
		F("port", connect.port, UINT16_MAX),
		F("udp", connect.is_udp, 1)) },
	[MSG_ASK_NAME] = { "ASK_NAME", FIELDS(UP_TO(connect.host, HOST_NAME_LENGTH_MAX),
		UP_TO(connect.port, UINT16_MAX)) },
	[MSG_ALLOWED] = { "ALLOWED", FIELDS(UP_TO(allowed.host, HOST_NAME_LENGTH_MAX),
		UP_TO(allowed.ports, PORT_RANGES_MAX * sizeof(uint32_t))) },
	[MSG_CONNECTED] = { "CONNECTED", NULL, 0 },
	[MSG_CLOSE] = { "CLOSE", FIELDS(
		F("code", error.code, ERR_COUNT - 1),
		F("message", error.message, ERROR_MESSAGE_MAX)) },

	[MSG_TENANT] = { "TENANT", FIELDS(
		F("tenant", tenant, ANY),
		F("token_for", sandbox, NAME_MAX_LENGTH),
		F("stopped", has_stopped, 1),
		F("may_repeat", may_repeat, 1), NUMBER(valid_ms),
		OFFER) },
	[MSG_OFFER] = { "OFFER", FIELDS(OFFER) },
	[MSG_TOKEN] = { "TOKEN", FIELDS(KEY,
		F("sandbox", info.id, NAME_MAX_LENGTH),
		F("expires_at", info.expires_unix_ms, ANY)) },
	[MSG_COUNTER] = { "COUNTER", FIELDS(
		F("tenant", counter.tenant, TENANT_NAME_MAX),
		F("which", counter.which, COUNTER_COUNT - 1),
		F("value", counter.value, ANY),
		F("limit", counter.limit, ANY)) },
	[MSG_NOTICE] = { "NOTICE", FIELDS(
		F("text", text, ERROR_MESSAGE_MAX),
		F("stopped", has_stopped, 1)) },
	[MSG_PROGRESS] = { "PROGRESS", FIELDS(F("text", text, ERROR_MESSAGE_MAX)) },
	[MSG_SANDBOX] = { "SANDBOX", FIELDS(
		F("id", info.id, NAME_MAX_LENGTH),
		F("name", info.name, NAME_MAX_LENGTH),
		F("tenant", info.tenant, TENANT_NAME_MAX),
		F("account", tenant, ANY),
		F("profile", info.profile, NAME_MAX_LENGTH),
		F("image", info.image, IMAGE_MAX),
		F("queued", info.queued, 1),
		F("ready", info.ready, 1),
		F("stopped", info.stopped, 1),
		F("kept", info.kept, 1),
		F("resumed", info.resumed, 1),
		F("created_at", info.created_unix_ms, ANY),
		F("expires_at", info.expires_unix_ms, ANY),
		F("used_at", info.used_unix_ms, ANY),
		F("memory_used", info.footprint.memory, ANY),
		F("disk_used", info.footprint.disk, ANY),
		F("cpus_used", info.footprint.millicpus, ANY),
		F("measured_at", info.footprint.unix_ms, ANY),
		F("unenforced", info.unenforced, (1 << LIMIT_COUNT) - 1),
		LIMITS(info), SHOWN_ATTRIBUTES(info.attributes)) },
	[MSG_SNAPSHOT] = { "SNAPSHOT", FIELDS(SNAPSHOT) },
	[MSG_PORT] = { "PORT", FIELDS(PORT, F("host", port.host, NAME_MAX_LENGTH)) },
	[MSG_STARTED] = { "STARTED", FIELDS(
		F("id", started.sandbox_id, NAME_MAX_LENGTH),
		F("name", started.sandbox_name, NAME_MAX_LENGTH),
		F("job", started.job_id, NAME_MAX_LENGTH),
		F("max_kept", started.max_kept, ANY),
		F("max_input", started.max_input, ANY),
		ID(started.pid)) },
	[MSG_DONE] = { "DONE", NULL, 0 },
	[MSG_RESULT] = { "RESULT", FIELDS(RESULT(result)) },
	[MSG_ERROR] = { "ERROR", FIELDS(
		F("code", error.code, ERR_COUNT - 1),
		F("message", error.message, ERROR_MESSAGE_MAX),
		F("retry_after", error.retry_after_s, RETRY_AFTER_MAX_S)) },

	[MSG_CONFIGURE] = { "CONFIGURE", FIELDS(
		F("origins", configuration.origins, ORIGINS_MAX),
		F("sandbox_ports", configuration.sandbox_ports, PORT_BITMAP_SIZE),
		F("api_prefix", configuration.api_prefix, PATH_MAX - 1),
		F("preview_domain", configuration.preview_domain, HOST_NAME_LENGTH_MAX),
		F("tools_route", configuration.has_tools_route, 1),
		F("draining", configuration.is_draining, 1),
		F("certificate", configuration.certificate, PEM_MAX),
		F("key", configuration.private_key, PEM_MAX)) },

	[MSG_SETUP] = { "SETUP", FIELDS(
		F("fingerprint", setup.fingerprint, NAME_MAX_LENGTH),
		F("env", setup.env, ENV_MAX),
		F("cwd", setup.cwd, PATH_MAX - 1),
		F("seccomp", setup.seccomp, SECCOMP_NONE),
		F("writable_mounts", setup.writable_mounts, MOUNTS_MAX),
		F("read_only_mounts", setup.read_only_mounts, MOUNTS_MAX),
		F("home", setup.home, PATH_MAX - 1),
		F("reset", setup.may_be_reset, 1),
		F("proxy", setup.has_proxy, 1),
		F("vm", setup.is_in_vm, 1),
		F("gvisor", setup.is_in_gvisor, 1),
		F("docker", setup.has_docker, 1),
		F("has_time", setup.has_time, 1),
		F("pod", setup.is_in_pod, 1),
		F("loopback", setup.has_any_socket, 1),
		F("network", setup.may_have_network, 1),
		F("user_namespace", setup.has_user_namespace, 1),
		F("writable_root", setup.has_writable_root, 1),
		FLAG(setup.has_snapshot), FLAG(setup.has_layers),
		LIMITS(setup)) },
	[MSG_RESET] = { "RESET", NULL, 0 },
	[MSG_ATTEST] = { "ATTEST", FIELDS(
		F("fingerprint", attest.fingerprint, NAME_MAX_LENGTH),
		F("pid", attest.pid, ID_MAX),
		F("uid", attest.uid, ID_MAX),
		F("gid", attest.gid, ID_MAX),
		F("host_uid", attest.host_uid, ID_MAX),
		F("capabilities", attest.capabilities, ANY),
		F("no_new_privs", attest.no_new_privs, 1),
		F("seccomp", attest.seccomp, 1),
		F("root_read_only", attest.root_read_only, 1),
		LIMITS(attest),
		F("overlay", attest.has_overlay, 1),
		F("socket_filter", attest.has_socket_filter, 1),
		F("probe_result", attest.probe_result, PROBE_COUNT - 1),
		F("swap", attest.swap, ANY),
		F("scratch_bytes", attest.scratch_bytes, ANY),
		F("scratch_inodes", attest.scratch_inodes, ANY),
		F("disk_inodes", attest.disk_inodes, ANY),
		F("interface", attest.interface, NAME_MAX_LENGTH),
		F("unusable_path", attest.unusable_path, PATH_MAX - 1),
		F("writable_stray", attest.writable_stray, PATH_MAX - 1)) },
	[MSG_REVOKE] = { "REVOKE", FIELDS(STARTER) },
	[MSG_PING] = { "PING", NULL, 0 },
	[MSG_PONG] = { "PONG", FIELDS(NUMBER(footprint.memory), NUMBER(footprint.disk),
		NUMBER(footprint.millicpus)) },

	[MSG_LAUNCH] = { "LAUNCH", FIELDS(
		F("backend", launch.backend, BACKEND_COUNT - 1),
		F("id", launch.id, NAME_MAX_LENGTH),
		F("server_id", launch.server_id, NAME_MAX_LENGTH),
		F("runner_path", launch.runner_path, PATH_MAX - 1),
		F("temporary_dir", launch.temporary_dir, PATH_MAX - 1),
		F("cgroup_parent", launch.cgroup_parent, PATH_MAX - 1),
		F("socket", launch.socket, PATH_MAX - 1),
		F("image", launch.image, IMAGE_MAX),
		F("registry_auth", launch.registry_auth, PATH_MAX - 1),
		F("runtime", launch.runtime, NAME_MAX_LENGTH),
		F("target", launch.target, TARGET_MAX),
		F("ssh_config", launch.ssh_config, PATH_MAX - 1),
		F("state_dir", launch.state_dir, PATH_MAX - 1),
		F("workspaces_dir", launch.workspaces_dir, PATH_MAX - 1),
		F("writable_root", launch.has_writable_root, 1),
		F("workspace", launch.workspace_id, NAME_MAX_LENGTH),
		F("home", launch.home, PATH_MAX - 1),
		F("pull", launch.may_pull, 1),
		F("spare", launch.may_be_spare, 1),
		F("user", launch.has_user, 1),
		F("uid", launch.uid, ID_MAX),
		F("gid", launch.gid, ID_MAX),
		LIMITS(launch),
		F("mount_hosts", launch.mount_hosts, MOUNTS_MAX),
		F("mount_paths", launch.mount_paths, MOUNTS_MAX),
		F("writable_mounts", launch.writable_mounts, ANY),
		UP_TO(launch.layers, SNAPSHOT_LAYERS_MAX), COPY(launch),
		F("vm_image", launch.vm.image, PATH_MAX - 1),
		F("emulation", launch.vm.emulation, EMULATION_ALWAYS),
		F("waived", launch.vm.waived, ANY),
		F("docker", launch.vm.has_docker, 1),
		F("preload", launch.vm.preload, PRELOADS_MAX),
		F("kubectl", launch.pod.cluster.kubectl, PATH_MAX - 1),
		F("kubeconfig", launch.pod.cluster.kubeconfig, PATH_MAX - 1),
		F("context", launch.pod.cluster.context, OBJECT_NAME_MAX),
		F("namespace", launch.pod.cluster.namespace, OBJECT_NAME_MAX),
		F("runner_image", launch.pod.runner_image, IMAGE_MAX),
		F("pull_secret", launch.pod.pull_secret, OBJECT_NAME_MAX),
		F("storage_class", launch.pod.storage_class, OBJECT_NAME_MAX),
		F("node_selector", launch.pod.node_selector, NODE_LABELS_MAX),
		F("reserved_cpus", launch.pod.reserved_millicpus, ANY),
		F("schedule_timeout", launch.pod.schedule_timeout_ms, ANY),
		F("start_timeout", launch.pod.start_timeout_ms, ANY),
		F("needs_canary", launch.pod.needs_canary, 1)) },
	[MSG_LAUNCHED] = { "LAUNCHED", FIELDS(
		F("limit_hint", launched.limit_hint, ERROR_MESSAGE_MAX),
		F("image_id", launched.image_id, IMAGE_MAX),
		F("unenforced", launched.unenforced, ANY)) },
	[MSG_OUTDATED] = { "OUTDATED", NULL, 0 },
	[MSG_REREAD] = { "REREAD", FIELDS(KEY) },
	[MSG_RESTART] = { "RESTART", FIELDS(KEY) },
	[MSG_HEALTH] = { "HEALTH", NULL, 0 },
	[MSG_ADOPT] = { "ADOPT", FIELDS(SANDBOX, NAME(adoption.job_id), NUMBER(adoption.offset),
		NUMBER(adoption.inputs)) },
	[MSG_ADOPTED] = { "ADOPTED", FIELDS(FLAG(adoption.is_found), ID(adoption.pid)) },
	[MSG_RELEASE] = { "RELEASE", FIELDS(SANDBOX, NAME(adoption.job_id)) },

	[MSG_SERVER] = { "SERVER", FIELDS(
		UP_TO(server.mode, MODE_COUNT - 1), FLAG(server.keeps_state),
		FLAG(server.tries_first), UP_TO(server.failure_status, 255), NAME(server.id),
		PATH(server.runner_path), PATH(server.temporary_dir), PATH(server.workspaces_dir),
		PATH(server.state_dir), PATH(server.store_dir), PATH(server.address), PATH(server.cgroup_parent),
		TEXT(server.cgroup_problem), NAME(server.boot_id),
		UP_TO(server.announcement, STRINGS_MAX),
		UP_TO(server.token_secret, SECRET_SIZE), UP_TO(server.proof_secret, SECRET_SIZE),
		AUTHORITY(server.authority), ID(server.policy_fd), ID(server.claims_fd), ID(server.uids_fd),
		ID(server.lifeline_fd), ID(server.sandboxes_fd), ID(server.jobs_fd),
		FLAG(server.has_served), FLAG(server.has_crashed), FLAG(server.reload_failed),
		FLAG(server.restart_failed), ID(server.empty_root_fd),
		NUMBER(server.supervisor_restarts), NUMBER(server.core_restarts)) },
	[MSG_LISTENER] = { "LISTENER", FIELDS(ID(listener.fd), FLAG(listener.has_our_file)) },
	[MSG_LAUNCHER] = { "LAUNCHER", FIELDS(SANDBOX,
		NAME(launcher.profile), ID(launcher.pid), ID(launcher.uid), ID(launcher.gid),
		ID(launcher.control_fd), ID(launcher.far_control_fd), ID(launcher.stream_fd),
		NUMBER(launcher.memory), NUMBER(launcher.millicpus), FLAG(launcher.is_stopping)) },
	[MSG_PUBLISHED] = { "PUBLISHED", FIELDS(SANDBOX, PORT, ID(port.fd), IDENTITY) },
	[MSG_POLICY] = { "POLICY", FIELDS(PERSON,
		PATH(policy.source), UP_TO(policy.found_ids, MIB / 2),
		UP_TO(policy.tenant_ids, TENANTS_MAX * sizeof(uint64_t)),
		NUMBER(policy.generation), NUMBER(policy.last_tenant_id), ID(policy.server_uid),
		ID(policy.starter_uid), FLAG(policy.is_private), UP_TO(policy.certificate, PEM_MAX),
		UP_TO(policy.private_key, PEM_MAX)) },
	[MSG_POLICY_TEXT] = { "POLICY_TEXT", FIELDS(UP_TO(bytes, POLICY_BYTES_MAX)) },

	[MSG_SAVED_SANDBOX] = { "SAVED_SANDBOX", FIELDS(SANDBOX, IDENTITY, PERSON,
		NAME(saved_sandbox.launcher_id), NAME(saved_sandbox.name),
		UP_TO(saved_sandbox.account, TENANT_NAME_MAX),
		UP_TO(saved_sandbox.image, IMAGE_MAX), UP_TO(saved_sandbox.target, TARGET_MAX),
		NAME(saved_sandbox.snapshot), TEXT(saved_sandbox.notice), NUMBER(saved_sandbox.tenant_id),
		UP_TO(saved_sandbox.backend, BACKEND_COUNT - 1),
		LIMITS(saved_sandbox), FOUR_LIMITS(saved_sandbox.asked),
		NUMBER(saved_sandbox.lifetime_ms), NUMBER(saved_sandbox.max_lifetime_ms),
		NUMBER(saved_sandbox.idle_ms), NUMBER(saved_sandbox.ttl_ms),
		NUMBER(saved_sandbox.waived), NUMBER(saved_sandbox.unenforced),
		NUMBER(saved_sandbox.created_ms), NUMBER(saved_sandbox.created_unix_ms),
		UP_TO(saved_sandbox.starter_count, STARTERS_MAX),
		FLAG(saved_sandbox.is_one_shot), FLAG(saved_sandbox.is_clients_runtime),
		FLAG(saved_sandbox.keeps_workspace), FLAG(saved_sandbox.is_resumed),
		FLAG(saved_sandbox.has_udp), FLAG(saved_sandbox.has_attributes),
		FLAG(saved_sandbox.has_writable_root), FLAG(saved_sandbox.is_removed_at_expiry)) },
	[MSG_SAVED_ATTRIBUTES] = { "SAVED_ATTRIBUTES", FIELDS(ATTRIBUTES(attributes)) },
	[MSG_SAVED_CALL] = { "SAVED_CALL", FIELDS(
		NAME(saved_call.job_id), NUMBER(saved_call.number),
		UP_TO(saved_call.starter, STARTERS_MAX - 1), NUMBER(saved_call.started_ms),
		NUMBER(saved_call.due_ms), NUMBER(saved_call.max_input),
		NUMBER(saved_call.max_output), FLAG(saved_call.is_job),
		FLAG(saved_call.is_background), FLAG(saved_call.has_ended), FLAG(saved_call.is_open)) },
	[MSG_SAVED_STARTER] = { "SAVED_STARTER", FIELDS(IDENTITY) },
	[MSG_SAVED_JOB] = { "SAVED_JOB", FIELDS(SANDBOX, NUMBER(tenant), RESULT(saved_job.result),
		NAME(saved_job.id), NAME(saved_job.sandbox_name),
		UP_TO(saved_job.command, JOB_SUMMARY_MAX), TEXT(saved_job.notice),
		NUMBER(saved_job.started_unix_ms), NUMBER(saved_job.ended_ms),
		UP_TO(saved_job.max_kept, KEPT_OUTPUT_MAX), NUMBER(saved_job.read_to),
		NUMBER(saved_job.inputs), FLAG(saved_job.has_terminal), FLAG(saved_job.uses_shell),
		FLAG(saved_job.input_stays_open), FLAG(saved_job.is_cancelled),
		NUMBER(saved_job.output_start), NUMBER(saved_job.output_end), ID(saved_job.pid)) },

	[MSG_START] = { "START", FIELDS(PERSON,
		NAME(start.id), NAME(start.workspace_id), NAME(start.tenant), NAME(start.profile),
		UP_TO(start.image, IMAGE_MAX), UP_TO(start.runtime, UINT64_C(2) * TARGET_MAX),
		FOUR_LIMITS(start.asked), FLAG(start.may_be_spare), ID(start.uid), ID(start.gid),
		NUMBER(start.generation), FLAG(start.has_snapshot),
		UP_TO(start.layers, SNAPSHOT_LAYERS_MAX)) },
	[MSG_START_COPIER] = { "START_COPIER", FIELDS(SANDBOX, NAME(start.id), COPY(start)) },
	[MSG_START_SWEEPER] = { "START_SWEEPER", FIELDS(NAME(start.id), NAME(start.profile)) },
	[MSG_STOP] = { "STOP", FIELDS(SANDBOX) },
	[MSG_LEND_CPU] = { "LEND_CPU", FIELDS(SANDBOX) },
	[MSG_PUBLISH] = { "PUBLISH", FIELDS(SANDBOX, PORT, IDENTITY) },
	[MSG_WITHDRAW] = { "WITHDRAW", FIELDS(SANDBOX, PORT) },
	[MSG_LOOK_UP_USER] = { "LOOK_UP_USER", FIELDS(PERSON) },
	[MSG_START_PROXY] = { "START_PROXY", FIELDS(NAME(start.tenant), NAME(start.profile)) },
	[MSG_KILL_SUPERVISOR] = { "KILL_SUPERVISOR", FIELDS(NUMBER(supervisor.number), TEXT(supervisor.fault)) },
	[MSG_READY] = { "READY", NULL, 0 },
	[MSG_PERSON] = { "PERSON", FIELDS(PERSON) },
	[MSG_SUPERVISOR] = { "SUPERVISOR", FIELDS(NUMBER(supervisor.number), NUMBER(supervisor.restarts)) },
	[MSG_RELOAD] = { "RELOAD", FIELDS(TEXT(reload.refusal), FLAG(reload.has_more)) },
	[MSG_SHUT_DOWN] = { "SHUT_DOWN", FIELDS(FLAG(drains)) },
	[MSG_RULES] = { "RULES", FIELDS(
		UP_TO(rules.texts, EGRESS_RULES_MAX), UP_TO(rules.closed_ports, PORT_BITMAP_SIZE),
		UP_TO(rules.upstream.host, HOST_NAME_LENGTH_MAX),
		UP_TO(rules.upstream.port, UINT16_MAX),
		UP_TO(rules.upstream.login, ERROR_MESSAGE_MAX), FLAG(rules.upstream.resolves),
		PATH(rules.roots), AUTHORITY(rules.authority)) },
	[MSG_SECRET] = { "SECRET", FIELDS(NAME(secret.name), UP_TO(secret.hosts, SECRET_HOSTS_MAX),
		PATH(secret.file), NAME(secret.variable), TEXT(secret.header), TEXT(secret.user),
		FLAG(secret.is_basic), UP_TO(secret.value, 2 * SECRET_VALUE_MAX)) },

	[MSG_AUDIT] = { "AUDIT", FIELDS(SANDBOX,
		UP_TO(audit.lines, MIB), UP_TO(audit.op, AUDIT_OP_COUNT - 1),
		UP_TO(audit.tenant, TENANT_NAME_MAX), FLAG(audit.has_more),
		NUMBER(audit.dropped)) },
	[MSG_WORKSPACE] = { "WORKSPACE", FIELDS(SANDBOX,
		UP_TO(workspace.op, WORKSPACE_OP_COUNT - 1), NUMBER(workspace.used_unix_ms),
		NUMBER(workspace.record.version), UP_TO(workspace.record.tenant, TENANT_NAME_MAX),
		NAME(workspace.record.name), NAME(workspace.record.user),
		NAME(workspace.record.profile), UP_TO(workspace.record.image, IMAGE_MAX - 1),
		FOUR_LIMITS(workspace.record.asked), UP_TO(workspace.record.uid, INT32_MAX),
		UP_TO(workspace.record.gid, INT32_MAX), NUMBER(workspace.record.created_unix_ms),
		ATTRIBUTES(workspace.record.attributes), NAME(workspace.record.snapshot)) },
	[MSG_SNAPSHOT_RECORD] = { "SNAPSHOT_RECORD", FIELDS(SNAPSHOT,
		UP_TO(snapshot.op, SNAPSHOT_OP_COUNT - 1), NUMBER(snapshot.record.version),
		NAME(snapshot.record.user), NAME(snapshot.record.snapshot), FLAG(snapshot.is_layer),
		FLAG(snapshot.has_root), FLAG(snapshot.is_deleted)) },
	[MSG_OWNERS] = { "OWNERS", FIELDS(UP_TO(bytes, MIB)) },
	[MSG_NAME] = { "NAME", FIELDS(UP_TO(bytes, NAME_HASH_SIZE)) },
	[MSG_STORED] = { "STORED", FIELDS(TEXT(stored.failure), NUMBER(stored.room),
		FLAG(stored.is_log_failing), FLAG(stored.was_named)) },

	[MSG_RESOLVE] = { "RESOLVE", FIELDS(UP_TO(connect.host, HOST_NAME_LENGTH_MAX),
		UP_TO(connect.port, UINT16_MAX)) },
	[MSG_RESOLVED] = { "RESOLVED", FIELDS(
		UP_TO(resolved.addresses, ADDRESSES_MAX * sizeof(struct in6_addr)),
		NUMBER(resolved.ours), FLAG(resolved.is_allowed)) },
	[MSG_DIAL] = { "DIAL", NULL, 0 },
};
/* clang-format on */

const char *const limit_names[] = { "memory", "swap", "cpus", "pids", "disk", "network", NULL };

const char *msg_name(enum msg_type type)
{
	return schemas[type].name;
}

struct msg msg_of_error(uint64_t id, const struct error *err)
{
	return (struct msg){ .type = MSG_ERROR,
			     .id = id,
			     .error = { err->code, err->message, err->retry_after_s } };
}

struct error error_of_msg(const struct msg *msg)
{
	struct error err;

	error_set(&err, (enum error_code)msg->error.code, "%s", msg->error.message);
	err.retry_after_s = msg->error.retry_after_s;
	return err;
}

/* FNV-1a: it guards against a mistake, and not against an attack. */
static uint64_t stir(uint64_t hash, const char *name, uint64_t number)
{
	const uint64_t prime = UINT64_C(0x100000001b3);

	for (; *name; name++)
		hash = (hash ^ (uint8_t)*name) * prime;
	return (hash ^ number) * prime;
}

struct fingerprint schema_fingerprint(size_t type_count)
{
	static struct fingerprint known[MSG_COUNT + 1];
	uint64_t hash = 0;

	/* Each sandbox's start asks several times. */
	if (*known[type_count].text)
		return known[type_count];

	for (const struct schema *schema = schemas; schema < schemas + type_count; schema++) {
		hash = stir(hash, schema->name, schema->field_count);
		for (size_t i = 0; i < schema->field_count; i++)
			hash = stir(hash, schema->fields[i].name,
				    schema->fields[i].max << 3 ^ schema->fields[i].kind);
	}
	snprintf(known[type_count].text, sizeof(known->text), "%016" PRIx64, hash);
	return known[type_count];
}

int schema_check(const char *theirs, size_t type_count, const char *who, struct error *err)
{
	if (streq(theirs, schema_fingerprint(type_count).text))
		return 0;
	return error_set(
		err, ERR_UNAVAILABLE,
		"%s is of another build; install all of one, then stop and start the server", who);
}
