#include "supervisor/api/show.h"

#include "common/base/image.h"
#include "common/wire/scratch.h"
#include "supervisor/http/reply.h"
#include "supervisor/jobs/background.h"

json_t *time_to_json(uint64_t unix_ms)
{
	time_t seconds = (time_t)(unix_ms / SECOND_MS);
	struct tm parts;
	char text[64];

	if (unix_ms >= UNLIMITED || !gmtime_r(&seconds, &parts))
		return json_null();
	strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%SZ", &parts);
	return json_string(text);
}

json_t *number_if(bool is_known, uint64_t value)
{
	return is_known ? json_integer((json_int_t)value) : json_null();
}

json_t *cpus_to_json(uint64_t millicpus)
{
	return millicpus % 1000 ? json_real((double)millicpus / 1000)
				: json_integer((json_int_t)millicpus / 1000);
}

/* Null for one that nothing holds. Where the kernel does not hold memory, the runner does. */
static json_t *limits_to_json(const struct limits *limits, uint64_t unenforced)
{
	if (!limits->memory)
		return json_null();
	/* clang-format off */
	return json_pack("{sI so so so}",
		"memory", (json_int_t)limits->memory,
		"cpus", unenforced >> LIMIT_CPUS & 1 ? json_null() : cpus_to_json(limits->millicpus),
		"pids", number_if(!(unenforced >> LIMIT_PIDS & 1), limits->pids),
		"disk", number_if(!(unenforced >> LIMIT_DISK & 1), scratch_size(limits, SPACE_DISK)));
	/* clang-format on */
}

static json_t *unenforced_to_json(uint64_t unenforced)
{
	json_t *names = json_array();

	for (size_t limit = 0; limit < LIMIT_COUNT; limit++)
		if (unenforced >> limit & 1)
			json_array_append_new(names, json_string(limit_names[limit]));
	return names;
}

json_t *labels_to_json(struct strings labels)
{
	AUTO_JSON json_t *object = json_object();

	for (size_t i = 0; i < labels.count; i++) {
		const char *label = labels.items[i], *equals = strchrnul(label, '=');

		if (json_object_setn_new(object, label, (size_t)(equals - label),
					 json_string(equals + (*equals == '='))) < 0)
			return NULL;
	}
	return json_incref(object);
}

static json_t *usage_to_json(const struct footprint *used)
{
	return !used->unix_ms
		       ? json_null()
		       : json_pack("{sI sI so so}", "memory", (json_int_t)used->memory, "disk",
				   (json_int_t)used->disk, "cpus", cpus_to_json(used->millicpus),
				   "measured_at", time_to_json(used->unix_ms));
}

static json_t *sandbox_to_json(const struct sandbox_info *info)
{
	/* clang-format off */
	return json_pack("{ss ss? ss ss ss? ss sb so so so so so so so}",
		"id", info->id,
		"name", *info->name ? info->name : NULL,
		"tenant", info->tenant,
		"profile", info->profile,
		"image", *info->image ? info->image : NULL,
		"state", info->ready ? "ready" : info->queued ? "queued" :
			info->stopped ? "stopped" : "starting",
		"kept", info->kept,
		"created_at", time_to_json(info->created_unix_ms),
		"expires_at", time_to_json(info->expires_unix_ms),
		"labels", labels_to_json(info->attributes.labels),
		"egress", info->attributes.has_egress ? json_of_strings(info->attributes.egress) : json_null(),
		"limits", limits_to_json(&info->limits, info->unenforced),
		"usage", usage_to_json(&info->footprint),
		"unenforced", unenforced_to_json(info->unenforced));
	/* clang-format on */
}

static json_t *snapshot_to_json(const struct snapshot_info *info)
{
	const struct record *record = &info->record;

	/* clang-format off */
	return json_pack("{ss ss? ss? ss ss? ss? sI so}",
		"id", info->id,
		"sandbox", *info->sandbox ? info->sandbox : NULL,
		"name", *record->name ? record->name : NULL,
		"tenant", record->tenant,
		"profile", *record->profile ? record->profile : NULL,
		"image", *record->image ? image_familiar(record->image) : NULL,
		"size_bytes", (json_int_t)info->size,
		"created_at", time_to_json(record->created_unix_ms));
	/* clang-format on */
}

json_t *answer_to_json(const struct msg *msg)
{
	if (msg->type == MSG_SNAPSHOT)
		return snapshot_to_json(&msg->snapshot);
	if (msg->type == MSG_SANDBOX)
		return sandbox_to_json(&msg->info);
	if (msg->type == MSG_TOKEN)
		return json_pack("{ss ss so}", "token", msg->key, "sandbox", msg->info.id,
				 "expires_at", time_to_json(msg->info.expires_unix_ms));
	if (msg->type == MSG_PORT)
		return json_pack("{sI ss ss sI}", "port", (json_int_t)msg->port.port, "protocol",
				 msg->port.is_udp ? "udp" : "tcp", "host", msg->port.host,
				 "host_port", (json_int_t)msg->port.host_port);
	return msg->type == MSG_PROGRESS ? json_lossy_text(msg->text) : NULL;
}

static json_t *message_of(const struct job_result *result, bool uses_shell)
{
	if (result->status == JOB_START_FAILED && uses_shell && result->exit_code == 127)
		return json_string(
			"sh is missing from the sandbox, and `command` needs it; use `argv`");
	return *result->message ? json_lossy_text(result->message) : NULL;
}

json_t *result_to_json(const struct job_result *result, bool uses_shell)
{
	bool has_exit_code = result->signal == 0 && result->status != JOB_SANDBOX_LOST;

	/* clang-format off */
	return json_pack("{ss so so ss ss sI sI sb sI sI sI so* so*}",
		"status", job_status_names[result->status],
		"exit_code", number_if(has_exit_code, result->exit_code),
		"signal", number_if(result->signal, result->signal),
		"stdout", "",
		"stderr", "",
		"stdout_bytes", (json_int_t)result->written[0],
		"stderr_bytes", (json_int_t)result->written[1],
		"truncated", result->truncated,
		"wall_ms", (json_int_t)result->wall_ms,
		"cpu_ms", (json_int_t)result->cpu_ms,
		"max_rss_bytes", (json_int_t)result->max_rss_bytes,
		"output_left_open", result->output_left_open ? json_true() : NULL,
		"message", message_of(result, uses_shell));
	/* clang-format on */
}

json_t *handle_to_json(struct handle *handle)
{
	const struct background *job = background_of(handle);
	/* clang-format off */
	json_t *state = json_pack("{ss ss ss so so sb}",
		"id", handle->id,
		"sandbox", handle->sandbox_id,
		"status", "running",
		"command", json_lossy_text(handle->command),
		"started_at", time_to_json(handle->started_unix_ms),
		"background", handle->is_background);
	/* clang-format on */

	if (handle->pid)
		json_object_set_new(state, "pid", json_integer((json_int_t)handle->pid));
	if (job && job->notice)
		json_object_set_new(state, "notice", json_copy(job->notice));
	if (job && job->ended_ms) {
		json_object_update_new(state, result_to_json(&job->result, job->uses_shell));
		json_object_del(state, "stdout");
		json_object_del(state, "stderr");
	}
	return state;
}
