/*
 * Each is called once the caller's key is known. If its route lists fields, the body has been
 * read into the exchange's `fields`. Otherwise the body is still unread.
 */
#pragma once

#include "supervisor/api/request.h"

/* sandboxes.c */
exchange_action sandboxes_create, sandboxes_list, sandboxes_stop, sandboxes_remove, sandboxes_sweep,
	sandboxes_renew, sandboxes_mint, sandboxes_reload, sandboxes_restart, ports_publish,
	ports_list, ports_withdraw, sandboxes_fork, snapshots_take, snapshots_list,
	snapshots_delete;

/* status.c */
exchange_action status_report, status_metrics;

/* health.c */
exchange_action health_report;

/* activity.c */
exchange_action activity_report;

/* assets.c */
exchange_action assets_serve;

/* jobs.c */
exchange_action jobs_start, jobs_connect;

/* code.c */
exchange_action code_run, code_list_contexts, code_restart_context, code_remove_context;

/* watch.c */
exchange_action watch_stream;

/* control.c */
exchange_action control_cancel, control_signal, control_resize, control_input;

/* output.c */
exchange_action output_list_jobs, output_inspect, output_read;

/* files.c */
exchange_action files_read, files_write, files_pack, files_unpack;

/* entries.c */
exchange_action entries_list, entries_stat, entries_delete, entries_move, entries_mkdir;

/* tools/llama.c */
exchange_action llama_list, llama_call;
exchange_refuser llama_refuse;

/* mcp/mcp.c */
exchange_action mcp_post;
exchange_refuser mcp_refuse;
