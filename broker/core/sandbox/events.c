#include "broker/core/sandbox/events.h"

#include "broker/core/accounts/quota.h"
#include "broker/core/audit/line.h"
#include "common/wire/scratch.h"

static void begin_for(struct line *line, const char *event, const struct caller *caller,
		      const struct sandbox *sandbox)
{
	line_begin(line, event, caller ? caller->account : sandbox->account,
		   caller ? &caller->credential : NULL);
	line_set_text(line, "sandbox", sandbox->id);
}

static void set_duration(struct line *line, const char *key, uint64_t duration_ms)
{
	if (duration_ms < UNLIMITED / 2)
		line_set_number(line, key, duration_ms);
}

static void set_flags(struct line *line, const char *key, uint64_t flags, const char *const *names,
		      size_t count)
{
	const char *chosen[64];
	struct strings list = { chosen, 0 };

	for (size_t bit = 0; bit < count; bit++)
		if (flags >> bit & 1)
			chosen[list.count++] = names[bit];
	line_set_texts(line, key, list, "");
}

static void set_call(struct line *line, const struct call *call)
{
	line_set_number(line, "call", call->number);
	line_set_text(line, "job", call->id);
}

int audit_create(struct sandbox *sandbox, bool is_pooled, struct store_wait *wait,
		 struct error *err)
{
	const struct sandbox_config *config = &sandbox->config;
	const struct limits *limits = &config->limits;
	const struct caller maker = { sandbox->maker, sandbox->account };
	struct line line;

	begin_for(&line, "create", &maker, sandbox);
	line_mark(&line, AUDIT_BEGINS, sandbox->id, sandbox->account->name);
	line_set_text(&line, "name", sandbox->name);
	line_set_text(&line, "profile", config->profile->name);
	line_set_text(&line, "backend", backend_names[config->backend]);
	line_set_text(&line, "runtime", config_runtime(config));
	line_set_text(&line, "image", config->image);
	line_set_text(&line, "target", config->target);
	if (!backend_is_attached(config->backend)) {
		/* A writable root has a block of ids instead, which its launcher has yet to choose.
		 */
		if (sandbox->launcher && config->profile->root == ROOT_READ_ONLY)
			line_set_number(&line, "uid", sandbox->uid);
		line_set(&line, "limits",
			 json_pack("{sI sf sI sI}", "memory", (json_int_t)limits->memory, "cpus",
				   (double)limits->millicpus / 1000, "pids",
				   (json_int_t)limits->pids, "disk",
				   (json_int_t)scratch_size(limits, SPACE_DISK)));
	}
	set_duration(&line, "ttl_ms", config->lifetime_ms);
	line_set_text(&line, "snapshot", sandbox->snapshot_id);
	line_set_texts(&line, "env", sandbox->attributes.env, "=");
	line_set_texts(&line, "labels", sandbox->attributes.labels, "");
	if (sandbox->attributes.has_egress)
		line_set(&line, "egress", json_array());
	line_set_texts(&line, "egress", sandbox->attributes.egress, "");
	if (is_pooled)
		line_set(&line, "pooled", json_true());
	if (config->keeps_workspace)
		line_set_text(&line, "workspace", sandbox->is_resumed ? "resumed" : "new");
	if (sandbox->is_resumed)
		line_set_text(&line, "instance", sandbox->launcher_id);
	if (sandbox->resets)
		line_set_text(&line, "reuses", sandbox->launcher_id);
	if (!wait)
		line_write(&line);
	else if (line_write_ahead(&line, wait, err) < 0)
		return -1;
	sandbox->was_logged = true;
	return 0;
}

void audit_ready(const struct sandbox *sandbox)
{
	struct line line;

	begin_for(&line, "ready", NULL, sandbox);
	line_set_text(&line, "image_id", sandbox->image_id);
	set_flags(&line, "unenforced", sandbox->unenforced, limit_names, LIMIT_COUNT);
	line_write(&line);
}

void audit_end(struct sandbox *sandbox, const struct error *cause)
{
	struct line line;

	/* One that was never launched gets both of its lines now. */
	if (!sandbox->was_logged && !sandbox->launcher)
		audit_create(sandbox, false, NULL, NULL);
	if (!sandbox->was_logged)
		return;
	sandbox->was_logged = false;
	begin_for(&line, "end", NULL, sandbox);
	line_mark(&line, AUDIT_ENDS, sandbox->id, "");
	line_set(&line, "was_ready", json_boolean(sandbox->was_ready));
	line_set_number(&line, "age_ms", now_ms() - sandbox->created_ms);
	if (sandbox->workspace && sandbox->workspace->was_used)
		line_set_text(&line, "workspace", "kept");
	line_set_text(&line, "cause", cause->message);
	line_write(&line);
}

void audit_end_late(const char *id, const char *tenant, const char *cause)
{
	struct line line;

	line_begin(&line, "end", &host_account, NULL);
	line_mark(&line, AUDIT_ENDS, id, "");
	line_set_text(&line, "tenant", tenant);
	line_set_text(&line, "sandbox", id);
	line_set_text(&line, "cause", cause);
	line_write(&line);
}

int audit_call(const struct caller *caller, struct call *call, const struct msg *run,
	       struct error *err)
{
	static const char *const operations[FILE_OP_COUNT] = {
		[FILE_READ] = "read",      [FILE_WRITE] = "write",   [FILE_PACK] = "pack",
		[FILE_UNPACK] = "unpack",  [FILE_COPY] = "unpack",   [FILE_LIST] = "list",
		[FILE_STAT] = "stat",      [FILE_DELETE] = "delete", [FILE_MOVE] = "move",
		[FILE_MKDIR] = "mkdir",    [FILE_PAUSE] = "pause",   [FILE_SAVE] = "save",
		[FILE_RESTORE] = "restore"
	};
	const struct job_request *job = &run->job;
	struct line line;

	if (!core.server.keeps_state)
		return 0;
	begin_for(&line, run->type == MSG_RUN_JOB ? "job" : "file", caller, call->sandbox);
	set_call(&line, call);
	if (run->type == MSG_RUN_FILE) {
		line_set_text(&line, "operation", operations[run->file.op]);
		line_set_text(&line, "path", run->file.path);
		line_set_text(&line, "to", run->file.to ?: "");
		line_set_text(&line, "user", run->file.owner ?: "");
		return line_write_ahead(&line, &call->wait, err);
	}
	if (job->tool != TOOL_NONE)
		line_set_text(&line, "tool", tool_names[job->tool]);
	if (job->is_background)
		line_set(&line, "background", json_true());
	if (job->terminal.rows)
		line_set(&line, "terminal", json_true());
	if (job->port)
		line_set_number(&line, "port", job->port);
	set_duration(&line, "timeout_ms", job->timeout_ms);
	line_set_texts(&line, "argv", job->argv, "");
	line_set_text(&line, "cwd", job->cwd);
	line_set_text(&line, "user", job->user);
	line_set_texts(&line, "env", job->env, "=");
	return line_write_ahead(&line, &call->wait, err);
}

void audit_signal(const struct credential *sender, struct call *call, uint64_t signal)
{
	const struct sandbox *sandbox = call->sandbox;
	struct error spent;
	struct line line;

	if (quota_check_audit_share(sandbox->account, sender->sandbox, 0, &spent) < 0) {
		call->unlisted_signals++;
		return;
	}
	line_begin(&line, "signal", sandbox->account, sender);
	line_set_text(&line, "sandbox", sandbox->id);
	set_call(&line, call);
	line_set_number(&line, "signal", signal);
	line_write(&line);
}

/* A job that had already ended by itself was not ended by a cancellation. */
static void set_cause(struct line *line, const struct call *call, const struct msg *ending)
{
	static const char *const causes[CANCEL_CAUSE_COUNT] = {
		[CANCEL_DISCONNECT] = "disconnect", [CANCEL_KILL] = "kill",
		[CANCEL_ERROR] = "error",           [CANCEL_REVOCATION] = "revocation",
		[CANCEL_MAX_STREAM] = "max_stream", [CANCEL_SUPERVISOR_EXIT] = "supervisor_exit",
		[CANCEL_RESTART] = "restart",
	};

	if (!call->is_cancelled ||
	    (ending->type == MSG_RESULT && ending->result.status != JOB_CANCELLED &&
	     ending->result.status != JOB_SANDBOX_LOST))
		return;
	line_set_text(line, "cause", causes[call->cancel_cause]);
	line_set_via(line, &call->killer);
}

/* The runner's message is left out, since it may quote a file. */
void audit_result(const struct call *call, const struct msg *ending)
{
	static const char *const limits[MET_COUNT] = { [MET_MEMORY] = "memory",
						       [MET_PIDS] = "pids",
						       [MET_DISK] = "disk",
						       [MET_TMP] = "tmp",
						       [MET_SHM] = "shm" };
	const struct job_result *result = &ending->result;
	struct line line;

	if (!core.server.keeps_state)
		return;
	begin_for(&line, "result", NULL, call->sandbox);
	set_call(&line, call);
	if (ending->type == MSG_ERROR) {
		line_set_text(&line, "status", "failed");
		line_set_text(&line, "code", error_code_names[ending->error.code]);
	} else {
		line_set_text(&line, "status", job_status_names[result->status]);
		if (result->status != JOB_SANDBOX_LOST)
			line_set_number(&line, result->signal ? "signal" : "exit_code",
					result->signal ?: result->exit_code);
		line_set_number(&line, "cpu_ms", result->cpu_ms);
		line_set_number(&line, "max_rss_bytes", result->max_rss_bytes);
		set_flags(&line, "limits_met", result->limits_met, limits, MET_COUNT);
	}
	set_cause(&line, call, ending);
	if (call->unlisted_signals)
		line_set_number(&line, "unlisted_signals", call->unlisted_signals);
	line_set_number(&line, "wall_ms", now_ms() - call->started_ms);
	line_set_number(&line, "bytes_in", call->input_bytes);
	line_set_number(&line, "bytes_out",
			call->earlier_output + call->output_bytes[0] + call->output_bytes[1]);
	line_write(&line);
}

int audit_ttl(const char *event, const struct caller *caller, const struct sandbox *sandbox,
	      uint64_t ttl_ms, struct store_wait *wait, struct error *err)
{
	struct line line;

	begin_for(&line, event, caller, sandbox);
	set_duration(&line, "ttl_ms", ttl_ms);
	return line_write_ahead(&line, wait, err);
}

int audit_token(const struct caller *caller, const struct sandbox *sandbox, const struct msg *mint,
		struct store_wait *wait, struct error *err)
{
	struct line line;

	begin_for(&line, mint->preview_port ? "preview" : "token", caller, sandbox);
	set_duration(&line, "ttl_ms", mint->ttl_ms);
	if (mint->preview_port)
		line_set_number(&line, "port", mint->preview_port);
	return line_write_ahead(&line, wait, err);
}

void audit_remove(const struct caller *caller, const struct sandbox *sandbox, bool only_stops)
{
	struct line line;

	begin_for(&line, only_stops ? "stop" : "remove", caller, sandbox);
	line_set_text(&line, "owner", sandbox->account->name);
	if (sandbox->config.keeps_workspace && !only_stops)
		line_set_text(&line, "workspace", "removed");
	line_write(&line);
}

void audit_workspace_removed(const struct caller *caller, const struct workspace *workspace)
{
	struct line line;

	line_begin(&line, caller ? "remove" : "expire", caller ? caller->account : &host_account,
		   caller ? &caller->credential : NULL);
	line_set_text(&line, "sandbox", workspace->id);
	line_set_text(&line, "name", workspace->record.name);
	line_set_text(&line, "owner", workspace->record.tenant);
	line_set_text(&line, "workspace", "removed");
	line_write(&line);
}

int audit_snapshot(const struct caller *caller, const char *sandbox,
		   const struct snapshot_info *info, struct store_wait *wait, struct error *err)
{
	struct line line;

	line_begin(&line, info->is_deleted ? "fork" : "snapshot", caller->account,
		   &caller->credential);
	line_set_text(&line, "sandbox", sandbox);
	line_set_text(&line, "snapshot", info->id);
	line_set_text(&line, "name", info->record.name);
	line_set_text(&line, "parent", info->record.snapshot);
	line_set_number(&line, "size_bytes", info->size);
	return line_write_step(&line, wait, err);
}

/* The message is left out, since it may name a file. */
void audit_snapshot_failed(const struct caller *caller, const char *sandbox, const char *id,
			   const struct error *cause)
{
	struct line line;

	account_count(caller->account, COUNTER_REFUSED + cause->code, 1);
	line_begin(&line, "snapshot_failed", caller->account, &caller->credential);
	line_set_text(&line, "sandbox", sandbox);
	line_set_text(&line, "snapshot", id);
	line_set_text(&line, "code", error_code_names[cause->code]);
	line_write(&line);
}

void audit_snapshot_deleted(const struct caller *caller, const struct snapshot_info *info)
{
	struct line line;

	line_begin(&line, "snapshot_deleted", caller->account, &caller->credential);
	line_set_text(&line, "snapshot", info->id);
	line_set_text(&line, "name", info->record.name);
	line_set_text(&line, "owner", info->record.tenant);
	line_write(&line);
}

void audit_by_admin(const char *event, const struct caller *caller)
{
	struct line line;

	line_begin(&line, event, caller->account, &caller->credential);
	line_write(&line);
}
