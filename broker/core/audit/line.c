#include "broker/core/audit/line.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/core/accounts/quota.h"
#include "common/base/log.h"
#include "common/wire/state_dir.h"

#define LINE_BYTES_MAX 4096
#define NO_MEMORY "the audit log cannot be written: out of memory"

/* The rest is enough for every field that we word ourselves. */
#define TEXT_BYTES_MAX 3072

/* Enough of a key's hash to tell a tenant's keys apart. */
#define KEY_HINT_LENGTH 8

/* Lines that the store has yet to hear are lost. */
static uint64_t dropped;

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
	line_set_number(line, "v", AUDIT_VERSION);
	line_set(line, "time", json_string(time_format_now().text));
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

void line_mark(struct line *line, enum audit_op op, const char *sandbox, const char *tenant)
{
	line->msg = (struct msg){ .sandbox = sandbox, .audit = { .op = op, .tenant = tenant } };
}

static int send_text(const struct line *line, struct slice text, struct store_wait *wait)
{
	struct msg msg = line->msg;

	if (!core.server.keeps_state)
		return 0;
	/* A message that follows a dropped one would end the line that it began. */
	if (line->has_failed || (store_status.is_stalled && text.size > MIB))
		return -1;
	msg.type = MSG_AUDIT;
	if (!store_status.is_log_failing)
		quota_charge_audit(line->account, line->share, text.size);
	do {
		msg.audit.lines = (struct slice){ text.bytes, MIN(text.size, MIB) };
		text.bytes += msg.audit.lines.size;
		msg.audit.has_more = (text.size -= msg.audit.lines.size);
		msg.audit.dropped = dropped;
		if (!store_send(&msg, wait))
			return -1;
		dropped = 0;
	} while (text.size);
	return 0;
}

/* Whoever has any room left may write one line. Further ones must fit. */
static int check_quota(const struct line *line, const struct buffer *text, size_t first_size,
		       struct error *err)
{
	return quota_check_audit_share(line->account, line->share, buffer_size(text) - first_size,
				       err);
}

static int write_ahead(struct line *line, bool is_counted, struct store_wait *wait,
		       struct error *err)
{
	AUTO_BUFFER struct buffer text = { 0 };
	size_t first_size = finish(line, &text);

	if ((core.server.keeps_state && store_check(err) < 0) ||
	    (is_counted && check_quota(line, &text, first_size, err) < 0))
		return -1;
	if (send_text(line, buffer_slice(&text), wait) < 0)
		return error_set(err, ERR_UNAVAILABLE, NO_MEMORY);
	return 0;
}

int line_write_ahead(struct line *line, struct store_wait *wait, struct error *err)
{
	return write_ahead(line, true, wait, err);
}

int line_write_step(struct line *line, struct store_wait *wait, struct error *err)
{
	return write_ahead(line, false, wait, err);
}

static void write_after(struct line *line, bool is_counted)
{
	AUTO_BUFFER struct buffer text = { 0 };
	size_t first_size = finish(line, &text);
	struct error no_room;

	if (is_counted && check_quota(line, &text, first_size, &no_room) < 0)
		buffer_truncate(&text, first_size);
	if (line->has_failed)
		log_line(NO_MEMORY);
	dropped += send_text(line, buffer_slice(&text), NULL) < 0;
}

void line_write(struct line *line)
{
	write_after(line, false);
}

void line_write_within_quota(struct line *line)
{
	write_after(line, true);
}

void line_write_server(const char *action)
{
	struct line line;

	line_begin(&line, "server", &host_account, NULL);
	line_set_text(&line, "action", action);
	line_set_text(&line, "policy_sha256", core.policy->digest);
	line_write(&line);
}

void lines_settle(enum audit_op op)
{
	const struct line none = { .account = &host_account, .share = "", .msg.audit.op = op };

	send_text(&none, (struct slice){ (const uint8_t *)"", 0 }, NULL);
}
