/* The control plane's routes that only describe. */
#include <inttypes.h>

#include "common/wire/scratch.h"
#include "supervisor/api/show.h"
#include "supervisor/e2b/state.h"
#include "supervisor/e2b/wire.h"

#define PAGE_MAX 100

static json_int_t cpu_count(const struct sandbox_info *info)
{
	return (json_int_t)(info->limits.millicpus + 999) / 1000;
}

static json_t *metadata_of(const struct sandbox_info *info)
{
	json_t *metadata = labels_to_json(info->attributes.labels);

	json_object_del(metadata, TEMPLATE_LABEL);
	json_object_del(metadata, ON_TIMEOUT_LABEL);
	return metadata;
}

static json_t *detail_of(const struct sandbox_info *info)
{
	const char *on_timeout = e2b_label(info, ON_TIMEOUT_LABEL, "");
	const struct attributes *attributes = &info->attributes;

	/* clang-format off */
	return json_pack("{ss ss ss ss ss so so so sn ss sI sI sI ss so so s{ss sb}}",
		"sandboxID", info->id,
		"templateID", e2b_template(info),
		"alias", e2b_template(info),
		"clientID", "cordon",
		"envdVersion", ENVD_VERSION,
		"startedAt", wire_time_to_json(info->created_unix_ms),
		"endAt", wire_time_to_json(info->stopped ? info->used_unix_ms : info->expires_unix_ms),
		"expiresAt", info->stopped ? time_to_json(info->expires_unix_ms) : json_null(),
		"pausedRetentionSeconds",
		"pauseMode", "filesystem",
		"cpuCount", cpu_count(info),
		"memoryMB", (json_int_t)(info->limits.memory / MIB),
		"diskSizeMB", (json_int_t)(scratch_size(&info->limits, SPACE_DISK) / MIB),
		"state", info->stopped ? "paused" : "running",
		"metadata", metadata_of(info),
		"allowInternetAccess", attributes->has_egress && !attributes->egress.count ? json_false() : json_null(),
		"lifecycle",
			"onTimeout", *on_timeout ? "pause" : "kill",
			"autoResume", streq(on_timeout, "resume"));
	/* clang-format on */
}

static void describe_found(struct exchange *exchange)
{
	reply_json(exchange, MHD_HTTP_OK, detail_of(&e2b_of(exchange)->info));
}

void e2b_describe(struct exchange *exchange)
{
	e2b_look_up(exchange, describe_found);
}

static uint64_t number_or(const struct exchange *exchange, const char *name, uint64_t fallback)
{
	const char *text = request_parameter(exchange, name);

	return text ? strtoull(text, NULL, 10) : fallback;
}

/* Only the latest measurement is kept. */
static void measure_found(struct exchange *exchange)
{
	const struct sandbox_info *info = &e2b_of(exchange)->info;
	const struct footprint *used = &info->footprint;
	uint64_t seconds = used->unix_ms / SECOND_MS;
	bool is_wanted = seconds && seconds >= number_or(exchange, "start", 0) &&
			 seconds <= number_or(exchange, "end", UNLIMITED);

	/* clang-format off */
	reply_json(exchange, MHD_HTTP_OK, !is_wanted ? json_array() : json_pack("[{so sI sI sf sI sI si sI sI}]",
		"timestamp", wire_time_to_json(used->unix_ms),
		"timestampUnix", (json_int_t)seconds,
		"cpuCount", cpu_count(info),
		"cpuUsedPct", 100 * (double)used->millicpus / (double)MAX(info->limits.millicpus, 1),
		"memUsed", (json_int_t)used->memory,
		"memTotal", (json_int_t)info->limits.memory,
		"memCache", 0,
		"diskUsed", (json_int_t)used->disk,
		"diskTotal", (json_int_t)scratch_size(&info->limits, SPACE_DISK)));
	/* clang-format on */
}

void e2b_metrics(struct exchange *exchange)
{
	e2b_look_up(exchange, measure_found);
}

static uint64_t page_size(const struct exchange *exchange)
{
	uint64_t asked = number_or(exchange, "limit", PAGE_MAX);

	return MAX(MIN(asked, PAGE_MAX), 1);
}

/*
 * `collected` has pairs of a place and an item, in order, and one more than a page at most. A
 * page's token is its last place, so what is made or removed meanwhile shifts nothing. It takes the
 * item.
 */
static void add_item(struct exchange *exchange, uint64_t unix_ms, const char *id, json_t *item)
{
	bool is_rising = streq(request_parameter(exchange, "order") ?: "", "asc");
	const char *place = FORMAT("%016" PRIx64 "%s", is_rising ? unix_ms : ~unix_ms, id);
	AUTO_JSON json_t *pair = json_pack("[so]", place, item);
	json_t *page = exchange->collected;
	size_t at = json_array_size(page);

	if (strcmp(place, request_parameter(exchange, "nextToken") ?: "") <= 0)
		return;
	while (at && strcmp(place,
			    json_string_value(json_array_get(json_array_get(page, at - 1), 0))) < 0)
		at--;
	if (json_array_insert(page, at, pair) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	json_array_remove(page, page_size(exchange) + 1);
}

static void reply_with_page(struct exchange *exchange)
{
	const json_t *page = exchange->collected;
	size_t count = MIN(json_array_size(page), page_size(exchange));
	AUTO_JSON json_t *items = json_array();

	for (size_t i = 0; i < count; i++)
		json_array_append(items, json_array_get(json_array_get(page, i), 1));

	char *text = json_array_size(items) == count ? json_dumps(items, JSON_COMPACT) : NULL;

	if (!text) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
		return;
	}
	exchange_reply(exchange, MHD_HTTP_OK, "application/json", text, strlen(text));
	if (count < json_array_size(page))
		exchange_add_header(
			exchange, "X-Next-Token",
			json_string_value(json_array_get(json_array_get(page, count - 1), 0)));
}

static bool matches(const struct exchange *exchange, const struct sandbox_info *info)
{
	const char *state = request_parameter(exchange, "state"),
		   *template = request_parameter(exchange, "template"), *key;
	AUTO_JSON json_t *metadata = metadata_of(info);
	json_t *value;

	json_object_foreach(exchange->parsed, key, value)
		if (!json_equal(value, json_object_get(metadata, key)))
			return false;
	return (info->ready || info->stopped) &&
	       info->created_unix_ms >= e2b_of(exchange)->info.created_unix_ms &&
	       (!state || strstr(state, info->stopped ? "paused" : "running")) &&
	       (!template || streq(template, e2b_template(info)));
}

static void on_sandbox(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_DONE)
		reply_with_page(exchange);
	else if (matches(exchange, &msg->info))
		add_item(exchange, msg->info.created_unix_ms, msg->info.id, detail_of(&msg->info));
}

void e2b_list(struct exchange *exchange)
{
	const char *after = request_parameter(exchange, "startedAfter");

	exchange->collected = json_array();
	if (!(exchange->parsed = wire_read_metadata(request_parameter(exchange, "metadata") ?: "")))
		reply_failure(exchange, ERR_INVALID,
			      "metadata: expected KEY=VALUE pairs, in UTF-8");
	else if (after && wire_read_time(after, &e2b_of(exchange)->info.created_unix_ms) < 0)
		reply_failure(exchange, ERR_INVALID,
			      "startedAfter: expected a time, as in RFC 3339");
	else
		request_ask(exchange, (struct msg){ .type = MSG_LIST }, on_sandbox);
}

json_t *e2b_snapshot_to_json(const struct snapshot_info *info)
{
	return json_pack("{ss s[s*]}", "snapshotID", info->id, "names",
			 *info->record.name ? info->record.name : NULL);
}

static void on_snapshot(struct exchange *exchange, const struct msg *msg)
{
	const char *sandbox = request_parameter(exchange, "sandboxID"),
		   *name = request_parameter(exchange, "name");
	const struct snapshot_info *info = &msg->snapshot;

	if (msg->type == MSG_DONE)
		reply_with_page(exchange);
	else if ((!sandbox || streq(sandbox, info->sandbox)) &&
		 (!name || streq(name, info->record.name) || streq(name, info->id)))
		add_item(exchange, info->record.created_unix_ms, info->id,
			 e2b_snapshot_to_json(info));
}

void e2b_list_snapshots(struct exchange *exchange)
{
	exchange->collected = json_array();
	request_ask(exchange, (struct msg){ .type = MSG_LIST_SNAPSHOTS }, on_snapshot);
}
