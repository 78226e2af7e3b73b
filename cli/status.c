/* status: use against quota. */
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/table.h"
#include "common/base/log.h"

#define WARN_ABOVE_PERCENT 85

static json_t *show_amount(const char *quota, const json_t *amount)
{
	double value = json_number_value(amount);

	if (!json_is_number(amount))
		return json_string("none");
	if (!streq(quota, "memory") && !streq(quota, "audit") && !streq(quota, "snapshot_bytes"))
		return json_sprintf("%.10g", value);
	if (value >= (double)GIB)
		return json_sprintf("%.4g GiB", value / (double)GIB);
	return value >= (double)MIB ? json_sprintf("%.4g MiB", value / (double)MIB)
				    : json_sprintf("%.0f KiB", value / (double)KIB);
}

static void add_rows(json_t *rows, json_t *warnings, const char *owner, const json_t *holder)
{
	const char *name;
	json_t *quota;

	json_object_foreach(json_object_get(holder, "quotas"), name, quota) {
		const json_t *used = json_object_get(quota, "used"),
			     *limit = json_object_get(quota, "limit");
		bool has_limit = json_number_value(limit) > 0;
		double percent =
			has_limit ? 100 * json_number_value(used) / json_number_value(limit) : 0;

		json_array_append_new(
			rows,
			json_pack("{ss ss so so so*}", "owner", owner, "quota", name, "used",
				  show_amount(name, used), "limit", show_amount(name, limit),
				  "share", has_limit ? json_sprintf("%.0f%%", percent) : NULL));
		if (percent > WARN_ABOVE_PERCENT)
			json_array_append_new(warnings,
					      json_sprintf("%s is at %.0f%% of its quota of %s",
							   owner, percent, name));
	}
}

static void warn_of_failures(const json_t *host)
{
	static const char *const failures[][2] = {
		{ "restart_failed", "the last restart failed, so an older build may be running" },
		{ "reload_failed", "the last reload was refused, so an older policy is in force" },
		{ "audit_failing", "the audit log cannot be written, so new work is refused" },
		{ "sweep_failing", "the last sweep for leftovers failed; an engine may be down" },
		{ "pool_failing", "a pool is not filling, so requests get cold starts" },
	};

	for (size_t i = 0; i < COUNT(failures); i++)
		if (json_flag(host, failures[i][0]))
			log_line("warning: %s; see the server's log", failures[i][1]);
}

/* Spare sandboxes count against the host's quotas, and against no tenant's. */
static void show_spares(const json_t *spares)
{
	json_int_t pooled = json_int(spares, "pool");
	json_int_t kept = json_int(spares, "reuse");

	if (pooled || kept)
		printf("\nOf the host's sandboxes, %lld wait in pools and %lld are kept for "
		       "reuse.\n",
		       pooled, kept);
}

int command_status(struct options *options, struct error *err)
{
	static const struct column columns[] = {
		{ "owner", "TENANT" }, { "quota", "QUOTA" }, { "used", "USED" },
		{ "limit", "LIMIT" },  { "share", "SHARE" },
	};
	const char *path = options->all ? "/v1/status?all=true" : "/v1/status";
	AUTO_JSON json_t *answer = client_ask("GET", NULL, path, NULL, err);
	const json_t *host = json_object_get(answer, "host");
	AUTO_JSON json_t *rows = json_array();
	AUTO_JSON json_t *warnings = json_array();
	json_t *item;
	size_t index;

	if (!answer)
		return -1;
	json_array_foreach(json_object_get(answer, "tenants"), index, item)
		add_rows(rows, warnings, json_text_or(item, "name", "-"), item);
	add_rows(rows, warnings, "(host)", host);
	if (options->json) {
		json_print(answer);
	} else {
		table_print(rows, columns, COUNT(columns));
		show_spares(json_object_get(host, "spares"));
	}
	fflush(stdout);
	json_array_foreach(warnings, index, item)
		log_line("warning: %s", json_string_value(item));
	warn_of_failures(host);
	return 0;
}
