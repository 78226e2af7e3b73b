#include "broker/store/audit.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/store/file.h"
#include "broker/store/state.h"
#include "broker/store/sync.h"
#include "common/base/log.h"
#include "common/base/units.h"
#include "common/wire/service.h"
#include "common/wire/state_dir.h"

/* The longest command, with every byte escaped. */
#define ENTRY_MAX (16 * MIB)

bool audit_is_failing;

/* What the next `lost` line is to say. */
static struct {
	uint64_t lines;
	const char *cause; /* if more may be missing */
} lost;

static void save_state(bool is_closed)
{
	audit_state_save((struct audit_state){ lost.lines, is_closed && !lost.cause });
}

int audit_open(const char *directory, struct error *err)
{
	struct audit_state last;
	int log_fd = audit_file_keep(directory, err);
	int state_fd = log_fd < 0 ? -1 : audit_state_open(directory, &last, err);

	if (state_fd < 0 || audit_sync_start(log_fd, state_fd, err) < 0)
		return -1;
	lost.lines = last.lost_lines;
	lost.cause = last.is_closed ? NULL : AUDIT_NO_STOP;
	save_state(false);
	return 0;
}

static int write_lost_line(struct error *err)
{
	int errnum = audit_sync_take_failure();
	char line[256], cause[128] = "";

	if (errnum) {
		log_line("the audit log could not be synced: %s", strerror(errnum));
		lost.cause = lost.cause ?: "the disk failed to take earlier lines";
	}
	if (!lost.lines && !lost.cause)
		return 0;
	if (lost.cause)
		snprintf(cause, sizeof(cause), ",\"cause\":\"%s\"", lost.cause);
	snprintf(line, sizeof(line),
		 "{\"v\":%d,\"time\":\"%s\",\"event\":\"lost\",\"lines\":%" PRIu64 "%s}\n",
		 AUDIT_VERSION, time_format_now().text, lost.lines, cause);
	if (audit_file_append((struct slice){ (const uint8_t *)line, strlen(line) }, err) < 0)
		return -1;
	lost.lines = 0;
	lost.cause = NULL;
	save_state(false);
	return 0;
}

static int write_lines(struct slice lines, struct error *err)
{
	bool has_failed = write_lost_line(err) < 0 || audit_file_append(lines, err) < 0;

	if (has_failed)
		error_append(err, "; no new work is taken until it can");
	if (has_failed != audit_is_failing)
		log_line("%s", has_failed ? err->message : "the audit log can be written again");
	audit_is_failing = has_failed;
	return has_failed ? -1 : 0;
}

int audit_take(const struct msg *msg, struct error *err)
{
	static struct buffer lines;
	const struct audit_entry *entry = &msg->audit;
	int result = 0;

	if (buffer_size(&lines) > ENTRY_MAX ||
	    buffer_append(&lines, entry->lines.bytes, entry->lines.size) < 0)
		service_exit(error_no_memory(err), err);
	lost.lines += entry->dropped;
	if (entry->has_more)
		return 0;
	/* The state must not reach the disk ahead of the lines that it says are there. */
	if (entry->op == AUDIT_CLOSES)
		audit_sync_now();
	if (!buffer_size(&lines) && audit_is_failing)
		write_lines(buffer_slice(&lines), err);
	else if (!buffer_size(&lines))
		write_lost_line(err);
	else if ((result = write_lines(buffer_slice(&lines), err)) < 0)
		lost.lines++;
	buffer_done(&lines);
	if (lost.lines || entry->op == AUDIT_CLOSES)
		save_state(entry->op == AUDIT_CLOSES);
	if (entry->op == AUDIT_BEGINS && result == 0)
		audit_state_add_sandbox(msg->sandbox, entry->tenant);
	else if (entry->op == AUDIT_ENDS)
		audit_state_remove_sandbox(msg->sandbox);
	return result;
}
