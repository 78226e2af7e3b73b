#include "broker/audit/line.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/audit/file.h"
#include "broker/tenant/quota.h"
#include "common/base/log.h"

#define FORMAT_VERSION 1
#define LINE_BYTES_MAX 4096

/* The rest is enough for every field that we word ourselves. */
#define TEXT_BYTES_MAX 3072

/* Enough of a key's hash to tell a tenant's keys apart. */
#define KEY_HINT_LENGTH 8

#define RETRY_AFTER_S 10

static uint64_t lost_lines;

void line_set(struct line *line, const char *key, json_t *value)
{
	line->has_failed |= json_object_set_new(line->object, key, value) < 0;
}

void line_set_number(struct line *line, const char *key, uint64_t value)
{
	line_set(line, key, json_integer((json_int_t)MIN(value, JSON_INTEGER_MAX)));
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

static json_t *fit_text(struct line *line, const char *text, size_t size)
{
	const uint8_t *bytes = (const uint8_t *)text;
	char kept[TEXT_BYTES_MAX];
	size_t at = 0;

	while (at < size && cost_of(bytes[at]) <= line->room) {
		size_t length = utf8_char_length(bytes + at, size - at);

		line->room -= cost_of(bytes[at]);
		memcpy(kept + at, length ? text + at : "?", length ?: 1);
		at += length ?: 1;
	}
	line->is_cut |= at < size;
	return json_stringn_nocheck(kept, at);
}

void line_set_text(struct line *line, const char *key, const char *text)
{
	if (*text)
		line_set(line, key, fit_text(line, text, strlen(text)));
}

void line_set_texts(struct line *line, const char *key, struct strings texts, const char *stops)
{
	const size_t quotes_and_comma = 3;
	json_t *list = texts.count ? json_array() : NULL;
	size_t i = 0;

	for (; i < texts.count && line->room > quotes_and_comma; i++) {
		const char *text = texts.items[i];

		line->room -= quotes_and_comma;
		line->has_failed |=
			json_array_append_new(list, fit_text(line, text, strcspn(text, stops))) < 0;
	}
	line->is_cut |= i < texts.count;
	if (texts.count)
		line_set(line, key, list);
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

void line_begin(struct line *line, const char *event, struct account *account,
		const struct credential *credential)
{
	*line = (struct line){ .object = json_object(),
			       .account = account,
			       .room = TEXT_BYTES_MAX };
	line_set_number(line, "v", FORMAT_VERSION);
	line_set(line, "time", time_now());
	line_set(line, "event", json_string(event));
	line_set_text(line, "tenant", account->name);
	if (!credential)
		return;

	const struct identity *identity = &credential->identity;

	if (identity->is_local)
		line_set(line, "via", json_sprintf("uid:%" PRIu32, identity->uid));
	/* An unknown key may be a slip for a real one, or a password. */
	else if (*identity->key_hash && account != &host_account)
		line_set(line, "via",
			 json_sprintf("key:%.*s", KEY_HINT_LENGTH, identity->key_hash));
	if (*credential->sandbox)
		line_set(line, "token", json_true());
}

static int append(struct line *line, struct error *err)
{
	char text[LINE_BYTES_MAX - 1];

	if (line->is_cut)
		line_set(line, "cut", json_true());

	size_t size = json_dumpb(line->object, text, sizeof(text),
				 JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));

	if (line->has_failed || size == 0 || size > sizeof(text))
		return error_set(err, ERR_UNAVAILABLE,
				 "the audit log cannot be written: out of memory");
	if (audit_file_append((struct slice){ (const uint8_t *)text, size }, err) < 0)
		return -1;
	quota_charge_audit(line->account, size + 1);
	return 0;
}

static int own_up_to_losses(struct error *err)
{
	struct line line;

	if (!lost_lines)
		return 0;
	line_begin(&line, "lost", &host_account, NULL);
	line_set_number(&line, "lines", lost_lines);
	if (append(&line, err) == 0)
		lost_lines = 0;
	json_decref(line.object);
	return lost_lines ? -1 : 0;
}

int line_write_ahead(struct line *line, struct error *err)
{
	uint64_t *is_failing = &host_account.figures[FIGURE_AUDIT_FAILING];
	bool has_failed =
		audit_file_is_kept() && (own_up_to_losses(err) < 0 || append(line, err) < 0);

	json_decref(line->object);
	if (has_failed) {
		error_append(err, "; no new work is taken until it can");
		err->retry_after_s = RETRY_AFTER_S;
	}
	if (has_failed != *is_failing)
		log_line("%s", has_failed ? err->message : "the audit log can be written again");
	*is_failing = has_failed;
	return has_failed ? -1 : 0;
}

void line_write(struct line *line)
{
	struct error already_logged;

	lost_lines += line_write_ahead(line, &already_logged) < 0;
}
