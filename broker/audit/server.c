/* The server's own lines, and what one start tells the next. */
#include "broker/audit/audit.h"
#include "broker/audit/file.h"
#include "broker/audit/line.h"
#include "broker/audit/state.h"
#include "broker/audit/sync.h"

#define NO_STOP "the server was killed, crashed or lost power"

static bool is_open;

static void end_left_over(const char *id, const char *tenant)
{
	struct line line;

	line_begin(&line, "end", &host_account, NULL);
	line_set_text(&line, "tenant", tenant);
	line_set_text(&line, "sandbox", id);
	line_set_text(&line, "cause", NO_STOP "; this line is from its next start");
	line_write(&line);
}

int audit_open(const char *state_dir, struct error *err)
{
	struct audit_state last;
	int log_fd = audit_file_keep(state_dir, err);
	int state_fd = log_fd < 0 ? -1 : audit_state_open(state_dir, &last, err);

	if (state_fd < 0 || audit_sync_start(log_fd, state_fd, state_dir, err) < 0)
		return -1;
	is_open = true;
	lines_open(last.lost_lines, last.is_closed ? NULL : NO_STOP);
	audit_state_take_sandboxes(end_left_over);
	audit_server("start");
	return 0;
}

void audit_close(void)
{
	if (!is_open)
		return;
	audit_sum_up();
	audit_server("stop");
	lines_close();
}

void audit_server(const char *action)
{
	struct line line;

	line_begin(&line, "server", &host_account, NULL);
	line_set_text(&line, "action", action);
	line_set_text(&line, "policy_sha256", broker.policy->digest);
	line_write(&line);
}

void audit_swept(const char *thing)
{
	struct line line;

	line_begin(&line, "swept", &host_account, NULL);
	line_set_text(&line, "removed", thing);
	line_write(&line);
}
