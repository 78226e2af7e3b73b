#include "broker/store/state.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "broker/store/sync.h"
#include "common/base/json.h"
#include "common/wire/limits.h"

#define NAME "audit.state"
#define FORMAT_VERSION 1

/* A record is a line of JSON, padded to a size that divides a sector, so that none is torn. */
#define RECORD_SIZE 256
#define SANDBOXES_LISTED_MAX 16384

static int state_fd = -1;

/* The id in each record after the first; empty in one that is free. */
static char ids[SANDBOXES_LISTED_MAX][ID_LENGTH + 1];
static size_t id_count;

/* Ids and tenants' names have nothing that JSON would escape. */
static PRINTF(2, 3) void write_record(size_t number, const char *format, ...)
{
	char text[RECORD_SIZE], record[RECORD_SIZE + 1];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	snprintf(record, sizeof(record), "%-*s\n", RECORD_SIZE - 1, text);
	if (pwrite(state_fd, record, RECORD_SIZE, (off_t)number * RECORD_SIZE) > 0)
		audit_sync_soon();
}

/* NULL past the last, and an empty object for one that is damaged. */
static json_t *read_record(size_t number)
{
	char record[RECORD_SIZE];

	if (pread(state_fd, record, RECORD_SIZE, (off_t)number * RECORD_SIZE) != RECORD_SIZE)
		return NULL;
	return json_loadb(record, RECORD_SIZE, 0, NULL) ?: json_object();
}

int audit_state_open(const char *state_dir, struct audit_state *last, struct error *err)
{
	bool is_first = (state_fd = open(NAME, O_RDWR | O_NOFOLLOW | O_CLOEXEC)) < 0;

	if (is_first && (state_fd = open(NAME, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
		return error_sys(err, "open %s/" NAME, state_dir);

	AUTO_JSON json_t *head = read_record(0);

	if (json_integer_value(json_object_get(head, "v")) > FORMAT_VERSION)
		return error_set(err, ERR_INVALID, "%s/" NAME " is from a later Cordon", state_dir);
	last->lost_lines = (uint64_t)json_integer_value(json_object_get(head, "lost"));
	last->is_closed = is_first || json_is_true(json_object_get(head, "closed"));
	return state_fd;
}

void audit_state_save(struct audit_state state)
{
	write_record(0, "{\"v\":%d,\"closed\":%s,\"lost\":%" PRIu64 "}", FORMAT_VERSION,
		     state.is_closed ? "true" : "false", state.lost_lines);
}

static size_t find(const char *id)
{
	size_t at = 0;

	while (at < id_count && !streq(ids[at], id))
		at++;
	return at;
}

void audit_state_list_sandboxes(void (*take)(const char *id, const char *tenant))
{
	for (json_t *record; id_count < COUNT(ids) && (record = read_record(1 + id_count));
	     json_decref(record)) {
		const char *id = json_text_or(record, "sandbox", "");

		snprintf(ids[id_count++], sizeof(*ids), "%s", id);
		if (*id)
			take(id, json_text_or(record, "tenant", ""));
	}
}

void audit_state_add_sandbox(const char *id, const char *tenant)
{
	size_t at = find("");

	if (at == COUNT(ids))
		return;
	id_count = MAX(id_count, at + 1);
	snprintf(ids[at], sizeof(*ids), "%s", id);
	write_record(1 + at, "{\"sandbox\":\"%s\",\"tenant\":\"%s\"}", id, tenant);
}

void audit_state_remove_sandbox(const char *id)
{
	size_t at = find(id);

	if (at == id_count)
		return;
	*ids[at] = '\0';
	write_record(1 + at, "{}");
}
