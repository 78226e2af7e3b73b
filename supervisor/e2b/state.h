/* What the adapter's parts share. */
#pragma once

#include "supervisor/api/code.h"
#include "supervisor/api/fields.h"
#include "supervisor/api/request.h"
#include "supervisor/http/reply.h"

/* What the SDK turns its features on by. */
#define ENVD_VERSION "0.6.4"

/* What E2B has and Cordon has no field for is in these labels, which its metadata leaves out. */
#define OWN_LABELS "cordon.e2b."
#define TEMPLATE_LABEL OWN_LABELS "template"
#define ON_TIMEOUT_LABEL OWN_LABELS "on_timeout" /* "pause", or "resume" for on demand too */

/* The exchange's state. */
struct e2b {
	struct cell cell; /* first, for code.c and provision.c */
	enum {
		CONTROL,
		ENVD,
		CONNECT /* envd's RPC */
	} protocol;
	struct sandbox_info info; /* for a route that concerns one */
	exchange_action *then;
	const char *user;
	bool user_is_optional;
	bool is_new;       /* the sandbox was made or resumed for this request */
	bool has_error;    /* the cell has reported one */
	size_t done;       /* how many of `collected` have had their token */
	uint64_t quiet_ms; /* when a stream last had a frame */
};

static inline struct e2b *e2b_of(const struct exchange *exchange)
{
	return exchange->state;
}

static inline json_t *e2b_member(const json_t *object, const char *name)
{
	json_t *value = json_object_get(object, name);

	return json_is_null(value) ? NULL : value;
}

/* `fallback` if it has none of that name. */
const char *e2b_label(const struct sandbox_info *info, const char *name, const char *fallback);

/* What the SDK asked for, or else the image or the profile. */
const char *e2b_template(const struct sandbox_info *info);

/* Sets `info`, for the exchange's sandbox. */
void e2b_look_up(struct exchange *exchange, exchange_action *then);

/* From the user's home, unless it is absolute. It lasts as the exchange does. */
const char *e2b_path(struct exchange *exchange, const char *path);

/* That path, for the request's user. */
struct file_request e2b_file(struct exchange *exchange, enum file_op op, const char *path);

#define E2B_IS_PAUSED "it is paused, and its processes have ended; connect to it first"

/* A failure's errnum may be one of these. */
#define E2B_IS_GONE ESRCH
#define E2B_NOT_OFFERED ENOSYS
#define E2B_EXISTS EEXIST
#define E2B_TIMED_OUT ETIMEDOUT

void e2b_fail(struct exchange *exchange, int errnum, const char *message);
exchange_refuser e2b_refuse;

/* Each takes the value. The first opens the stream. */
void e2b_send_frame(struct exchange *exchange, json_t *value);
void e2b_end_stream(struct exchange *exchange, json_t *value);

/* From on_wake: whether the stream has been quiet for too long. If not, it will be woken then. */
bool e2b_needs_keepalive(struct exchange *exchange);

/* sandboxes.c */
exchange_action e2b_create, e2b_connect, e2b_fork, e2b_kill, e2b_set_timeout, e2b_pause,
	e2b_take_snapshot, e2b_delete_snapshot;

/* listing.c */
exchange_action e2b_describe, e2b_list, e2b_list_snapshots, e2b_metrics;
json_t *e2b_snapshot_to_json(const struct snapshot_info *info);

/* processes.c */
exchange_action e2b_start, e2b_follow, e2b_list_processes, e2b_send_input, e2b_stream_input,
	e2b_close_stdin, e2b_signal, e2b_resize;

/* files.c */
exchange_action e2b_download, e2b_upload, e2b_stat, e2b_list_folder, e2b_make_folder, e2b_move,
	e2b_remove, e2b_watch, e2b_create_watcher, e2b_poll_watcher, e2b_remove_watcher;

/* interpreter.c */
exchange_action e2b_execute, e2b_create_context, e2b_list_contexts, e2b_restart_context,
	e2b_remove_context;
