#include "broker/audit/line.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/audit/file.h"
#include "broker/audit/state.h"
#include "broker/audit/sync.h"
#include "broker/tenant/quota.h"
#include "common/base/log.h"

#define FORMAT_VERSION 1
#define LINE_BYTES_MAX 4096

/* The rest is enough for every field that we word ourselves. */
#define TEXT_BYTES_MAX 3072

/* Enough of a key's hash to tell a tenant's keys apart. */
#define KEY_HINT_LENGTH 8

#define RETRY_AFTER_S 10

/* What the next `lost` line is to say. */
static struct {
	uint64_t lines;
	const char *cause; /* of a gap whose size is not known */
} gap;

static void set_in(struct line *line, json_t *object, const char *key, json_t *value)
{
	line->has_failed |= json_object_set_new(object, key, value) < 0;
}

void line_set(struct line *line, const char *key, json_t *value)
{
	set_in(line, line->object, key, value);
}

void line_set_number(struct line *line, const char *key, uint64_t value)
{
	line_set(line, key, json_integer((json_int_t)MIN(value, JSON_INTEGER_MAX)));
}

static json_t *last_line(const struct line *line)
{
	size_t count = json_array_size(line->continued);

	return count ? json_array_get(line->continued, count - 1) : line->object;
}

/* It repeats what someone would search the file for. */
static bool add_line(struct line *line)
{
	static const char *const repeated[] = { "v", "time", "event", "tenant", "sandbox", "call" };
	json_t *next = json_object();

	for (size_t i = 0; i < COUNT(repeated); i++) {
		json_t *value = json_object_get(line->object, repeated[i]);

		if (value)
			set_in(line, next, repeated[i], json_incref(value));
	}
	set_in(line, next, "event", json_string("continued"));
	set_in(line, next, "part", json_integer((json_int_t)json_array_size(line->continued) + 2));
	line->continued = line->continued ?: json_array();
	line->has_failed |= json_array_append_new(line->continued, next) < 0;
	line->room = TEXT_BYTES_MAX;
	return !line->has_failed;
}

/* At least what the character takes once escaped. */
static size_t cost_of(uint8_t first_byte)
{
	if (first_byte >= 0xf0)
		return 12;
	if (first_byte < ' ' || first_byte >= 0x7f)
		return 6;
	return first_byte == '"' || first_byte == '\\' ? 2 : 1;
}

/* Takes from the text as much as the last line has room for. */
static json_t *take_text(struct line *line, struct slice *text)
{
	char kept[TEXT_BYTES_MAX];
	size_t used = 0;

	while (text->size && cost_of(*text->bytes) <= line->room) {
		size_t length = utf8_char_length(text->bytes, text->size);

		line->room -= cost_of(*text->bytes);
		memcpy(kept + used, text->bytes, length);
		used += length ?: (size_t)sprintf(kept + used, "\\x%02x", *text->bytes);
		text->bytes += length ?: 1;
		text->size -= length ?: 1;
	}
	return json_stringn_nocheck(kept, used);
}

void line_set_text(struct line *line, const char *key, const char *text)
{
	struct slice left = { (const uint8_t *)text, strlen(text) };

	while (left.size) {
		set_in(line, last_line(line), key, take_text(line, &left));
		if (left.size && !add_line(line))
			return;
	}
}

/* A list's first item on a further line is always the rest of the last, and so may be empty. */
void line_set_texts(struct line *line, const char *key, struct strings texts, const char *stops)
{
	const size_t quotes_and_comma = 3;

	for (size_t i = 0; i < texts.count; i++) {
		struct slice left = { (const uint8_t *)texts.items[i],
				      strcspn(texts.items[i], stops) };

		do {
			json_t *last = last_line(line);

			if (!json_object_get(last, key))
				set_in(line, last, key, json_array());
			line->room -= MIN(line->room, quotes_and_comma);
			line->has_failed |= json_array_append_new(json_object_get(last, key),
								  take_text(line, &left)) < 0;
		} while ((left.size || (!line->room && i + 1 < texts.count)) && add_line(line));
	}
}

static json_t *time_now(void)
{
	uint64_t unix_ms = clock_ms(CLOCK_REALTIME);
	time_t seconds = (time_t)(unix_ms / SECOND_MS);
	struct tm parts = { 0 };
	char text[32];

	gmtime_r(&seconds, &parts);
	strftime(text, sizeof(text), "%Y-%m-%dT%H:%M:%S", &parts);
	return json_sprintf("%s.%03" PRIu64 "Z", text, unix_ms % SECOND_MS);
}

void line_format_via(const struct credential *credential, char via[static VIA_SIZE])
{
	const struct identity *identity = &credential->identity;

	*via = '\0';
	if (identity->is_local)
		snprintf(via, VIA_SIZE, "uid:%" PRIu32, identity->uid);
	else if (*identity->key_hash)
		snprintf(via, VIA_SIZE, "key:%.*s", KEY_HINT_LENGTH, identity->key_hash);
}

void line_set_via(struct line *line, const struct credential *credential)
{
	char via[VIA_SIZE];

	line_format_via(credential, via);
	line_set_text(line, "via", via);
	if (*credential->sandbox)
		line_set(line, "token", json_true());
}

void line_begin(struct line *line, const char *event, struct account *account,
		const struct credential *credential)
{
	*line = (struct line){ .object = json_object(),
			       .room = TEXT_BYTES_MAX,
			       .account = account,
			       .share = credential ? credential->sandbox : "" };
	line_set_number(line, "v", FORMAT_VERSION);
	line_set(line, "time", time_now());
	line_set(line, "event", json_string(event));
	line_set_text(line, "tenant", account->name);
	if (credential)
		line_set_via(line, credential);
}

/* DEL is the one control character that Jansson leaves as it is. */
static int append_json(const char *text, size_t size, void *out)
{
	for (const char *del; (del = memchr(text, '\x7f', size)); text = del + 1) {
		if (buffer_append(out, text, (size_t)(del - text)) < 0 ||
		    buffer_printf(out, "\\u007F") < 0)
			return -1;
		size -= (size_t)(del - text) + 1;
	}
	return buffer_append(out, text, size);
}

static void dump(struct line *line, const json_t *object, struct buffer *out)
{
	size_t start = buffer_size(out);

	line->has_failed |=
		json_dump_callback(object, append_json, out,
				   JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15)) <
			0 ||
		buffer_append(out, "\n", 1) < 0 || buffer_size(out) - start > LINE_BYTES_MAX;
}

/* Frees the objects. Returns how much of the text is the first line. */
static size_t finish(struct line *line, struct buffer *text)
{
	size_t count = json_array_size(line->continued);

	if (count) {
		line_set(line, "cut", json_true());
		line_set_number(line, "parts", count + 1);
	}
	dump(line, line->object, text);

	size_t first_size = buffer_size(text);

	for (size_t i = 0; i < count; i++)
		dump(line, json_array_get(line->continued, i), text);
	json_decref(line->object);
	json_decref(line->continued);
	return first_size;
}

static int append(const struct line *line, const struct buffer *text, struct error *err)
{
	if (line->has_failed)
		return error_set(err, ERR_UNAVAILABLE,
				 "the audit log cannot be written: out of memory");
	if (audit_file_append(buffer_slice(text), err) < 0)
		return -1;
	quota_charge_audit(line->account, line->share, buffer_size(text));
	return 0;
}

static void save_gap(bool has_stopped)
{
	audit_state_save((struct audit_state){ gap.lines, has_stopped && !gap.cause });
}

static int mark_gap(struct error *err)
{
	AUTO_BUFFER struct buffer text = { 0 };
	int errnum = audit_sync_take_failure();
	struct line line;

	if (errnum) {
		log_line("the audit log could not be synced: %s", strerror(errnum));
		gap.cause = gap.cause ?: "the disk failed to take earlier lines";
	}
	if (!gap.lines && !gap.cause)
		return 0;
	line_begin(&line, "lost", &host_account, NULL);
	line_set_number(&line, "lines", gap.lines);
	line_set_text(&line, "cause", gap.cause ?: "");
	finish(&line, &text);
	if (append(&line, &text, err) < 0)
		return -1;
	gap.lines = 0;
	gap.cause = NULL;
	save_gap(false);
	return 0;
}

static int write_text(const struct line *line, const struct buffer *text, struct error *err)
{
	uint64_t *is_failing = &host_account.counters[COUNTER_AUDIT_FAILING];
	bool has_failed =
		audit_file_is_kept() && (mark_gap(err) < 0 || append(line, text, err) < 0);

	if (has_failed) {
		error_append(err, "; no new work is taken until it can");
		err->retry_after_s = RETRY_AFTER_S;
	}
	if (has_failed != *is_failing)
		log_line("%s", has_failed ? err->message : "the audit log can be written again");
	*is_failing = has_failed;
	return has_failed ? -1 : 0;
}

/* Whoever has any room left may write one line. Further ones must fit. */
static int check_quota(const struct line *line, const struct buffer *text, size_t first_size,
		       struct error *err)
{
	return quota_check_audit_share(line->account, line->share, buffer_size(text) - first_size,
				       err);
}

int line_write_ahead(struct line *line, struct error *err)
{
	AUTO_BUFFER struct buffer text = { 0 };
	size_t first_size = finish(line, &text);

	return check_quota(line, &text, first_size, err) < 0 ? -1 : write_text(line, &text, err);
}

int line_write_step(struct line *line, struct error *err)
{
	AUTO_BUFFER struct buffer text = { 0 };

	finish(line, &text);
	return write_text(line, &text, err);
}

static void count_lost_line(void)
{
	gap.lines++;
	save_gap(false);
}

void line_write(struct line *line)
{
	struct error already_logged;

	if (line_write_step(line, &already_logged) < 0)
		count_lost_line();
}

void line_write_within_quota(struct line *line)
{
	AUTO_BUFFER struct buffer text = { 0 };
	size_t first_size = finish(line, &text);
	struct error unused;

	if (check_quota(line, &text, first_size, &unused) < 0)
		buffer_truncate(&text, first_size);
	if (write_text(line, &text, &unused) < 0)
		count_lost_line();
}

void lines_open(uint64_t lost_lines, const char *gap_cause)
{
	gap.lines = lost_lines;
	gap.cause = gap_cause;
	save_gap(false);
}

/* The state must not reach the disk ahead of the lines that it vouches for. */
void lines_close(void)
{
	audit_sync_now();
	lines_mark_gap();
	save_gap(true);
	audit_sync_now();
}

void lines_mark_gap(void)
{
	struct error tried_again_later;

	mark_gap(&tried_again_later);
}
