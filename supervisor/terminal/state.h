/* What the adapter's parts share. */
#pragma once

#include "supervisor/api/fields.h"
#include "supervisor/api/request.h"
#include "supervisor/http/reply.h"
#include "supervisor/http/websocket.h"
#include "supervisor/jobs/background.h"
#include "supervisor/tools/invocation.h"

/* What a listing of jobs shows for a shell of the page's. */
#define TERMINAL_SHELL_SUMMARY "(terminal)"

/* The exchange's state. */
struct terminal {
	struct invocation invocation; /* first, for the tools */
	uint64_t until_ms;            /* of a wait */
	enum tool tool;
	const char *served; /* the path of a file, if it is in the URL's own */
	struct websocket socket;
	bool has_sent_key; /* on that */
};

/* From the query or the body. `fallback` if it is absent, empty or not plain text. */
const char *terminal_text(const struct exchange *exchange, const char *name, const char *fallback);
bool terminal_switch(const struct exchange *exchange, const char *name, bool fallback);
double terminal_number(const struct exchange *exchange, const char *name, double fallback);

/* Empty outside a chat. */
const char *terminal_chat(const struct exchange *exchange);

/* From the chat's folder, unless it is absolute. NULL for NULL. */
const char *terminal_path(struct exchange *exchange, const char *path);
int terminal_set_folder(const struct exchange *exchange, const char *path);

/* Sets the exchange's sandbox. */
void terminal_choose_sandbox(struct exchange *exchange);

/* Answers {"status": ...}. */
void terminal_reply_status(struct exchange *exchange, const char *status);

/* The exchange's job, if it is of that kind. If NULL, it has answered. */
struct background *terminal_find_job(struct exchange *exchange, bool is_shell);

/* processes.c */
exchange_action terminal_run, terminal_read_process, terminal_list_processes, terminal_send_input,
	terminal_kill, terminal_open_shell, terminal_list_shells, terminal_describe_shell,
	terminal_close_shell;

/* socket.c */
exchange_action terminal_upgrade;

/* files.c */
exchange_action terminal_get_folder, terminal_change_folder, terminal_list, terminal_read,
	terminal_view, terminal_display, terminal_write, terminal_upload, terminal_make_folder,
	terminal_move, terminal_delete, terminal_describe_file;

/* tools.c */
exchange_action terminal_replace, terminal_grep, terminal_glob;
