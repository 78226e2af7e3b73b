/* Each returns an exit status, or -1 with the error set. */
#pragma once

#include "cli/options.h"

typedef int command_function(struct options *options, struct error *err);

/* Each in a file or a folder of its own name. */
command_function command_audit, command_doctor, command_mcp, command_port, command_status,
	command_verify;

/* run.c */
command_function command_run, command_exec, command_shell;

/* background.c */
command_function command_jobs, command_logs, command_kill;

/* admin.c */
command_function command_serve, command_policy, command_key;

/* manage.c */
command_function command_create, command_fork, command_ls, command_stop, command_rm, command_renew,
	command_token, command_gc, command_reload, command_restart;

/* snapshot.c */
command_function command_snapshot_create, command_snapshot_ls, command_snapshot_rm;

/* image.c */
command_function command_image_pull, command_image_import, command_image_ls, command_image_rm,
	command_image_prune;

/* copy.c */
command_function command_cp;

/* ci/step.c and ci/gitlab.c */
command_function command_ci_run, command_ci_end, command_ci_gitlab;
