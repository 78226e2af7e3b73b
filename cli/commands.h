/* Each returns an exit status, or -1 with the error set. */
#pragma once

#include "cli/options.h"

typedef int command_function(struct options *options, struct error *err);

/* run.c */
command_function command_run, command_exec, command_shell;

/* background.c */
command_function command_jobs, command_logs, command_kill;

/* port.c */
command_function command_port;

/* admin.c */
command_function command_serve, command_policy, command_key;

/* manage.c */
command_function command_create, command_ls, command_stop, command_rm, command_renew, command_token,
	command_gc, command_restart;

/* status.c */
command_function command_status;

/* audit.c */
command_function command_audit;

/* mcp.c */
command_function command_mcp;
/* copy.c */
command_function command_cp;

/* ci/step.c and ci/gitlab.c */
command_function command_ci_run, command_ci_end, command_ci_gitlab;

/* verify/verify.c */
command_function command_verify;

/* doctor/doctor.c */
command_function command_doctor;
