/* /v1/status and /metrics: use against quota. */
#include <stdio.h>

#include "supervisor/api/handlers.h"
#include "supervisor/api/show.h"

struct account_counters {
	struct account_counters *next;
	char tenant[TENANT_NAME_MAX + 1]; /* empty for the host */
	uint64_t values[COUNTER_COUNT], limits[COUNTER_COUNT];
};

typedef void reporter(struct exchange *exchange, const struct account_counters *first);

struct census {
	struct account_counters *first, *last;
	reporter *report;
};

static const char *const quota_names[LIMITED_COUNTERS] = {
	[COUNTER_SANDBOXES] = "sandboxes", [COUNTER_MEMORY] = "memory",
	[COUNTER_MILLICPUS] = "cpus",      [COUNTER_JOBS] = "jobs",
	[COUNTER_RATE] = "rate",           [COUNTER_AUDIT_BYTES] = "audit",
	[COUNTER_SNAPSHOTS] = "snapshots", [COUNTER_SNAPSHOT_BYTES] = "snapshot_bytes",
	[COUNTER_QUEUED] = "queued",
};

/* Each account's counters come together, in order. */
static void on_counter(struct exchange *exchange, const struct msg *msg)
{
	struct census *census = exchange->state;
	struct account_counters *account = census->last;

	if (msg->type != MSG_COUNTER) {
		census->report(exchange, census->first);
		return;
	}
	if (msg->counter.which == 0) {
		if (!(account = request_alloc(exchange, sizeof(*account))))
			return;
		snprintf(account->tenant, sizeof(account->tenant), "%s", msg->counter.tenant);
		*(census->last ? &census->last->next : &census->first) = account;
		census->last = account;
	}
	account->values[msg->counter.which] = msg->counter.value;
	account->limits[msg->counter.which] = msg->counter.limit;
}

static void take_census(struct exchange *exchange, bool wants_all, reporter *report)
{
	struct census *census = exchange->state = request_alloc(exchange, sizeof(*census));

	if (!census)
		return;
	census->report = report;
	request_ask(exchange, (struct msg){ MSG_STATUS, .wants_all = wants_all }, on_counter);
}

static json_t *amount_to_json(size_t counter, uint64_t amount)
{
	if (amount >= UNLIMITED)
		return json_null();
	return counter == COUNTER_MILLICPUS ? cpus_to_json(amount)
					    : json_integer((json_int_t)amount);
}

static json_t *quotas_to_json(const struct account_counters *account)
{
	json_t *quotas = json_object();

	for (size_t i = 0; i < LIMITED_COUNTERS; i++)
		if (*account->tenant || (i != COUNTER_RATE && i != COUNTER_AUDIT_BYTES))
			json_object_set_new(
				quotas, quota_names[i],
				json_pack("{so so}", "used", amount_to_json(i, account->values[i]),
					  "limit", amount_to_json(i, account->limits[i])));
	return quotas;
}

static json_t *host_to_json(const struct account_counters *host)
{
	/* clang-format off */
	return json_pack("{so s{sI sI} sb sb sb sb sb}",
		"quotas", quotas_to_json(host),
		"spares",
			"pool", (json_int_t)host->values[COUNTER_POOL_READY],
			"reuse", (json_int_t)host->values[COUNTER_REUSE_READY],
		"reload_failed", host->values[COUNTER_RELOAD_FAILED] != 0,
		"restart_failed", host->values[COUNTER_RESTART_FAILED] != 0,
		"audit_failing", host->values[COUNTER_AUDIT_FAILING] != 0,
		"sweep_failing", host->values[COUNTER_SWEEP_FAILING] != 0,
		"pool_failing", host->values[COUNTER_POOL_FAILING] != 0);
	/* clang-format on */
}

static void report_status(struct exchange *exchange, const struct account_counters *first)
{
	json_t *tenants = json_array(), *host = NULL;

	for (const struct account_counters *account = first; account; account = account->next) {
		if (*account->tenant)
			json_array_append_new(tenants,
					      json_pack("{ss so}", "name", account->tenant,
							"quotas", quotas_to_json(account)));
		else
			host = host_to_json(account);
	}
	reply_json(exchange, MHD_HTTP_OK, json_pack("{so so*}", "tenants", tenants, "host", host));
}

void status_report(struct exchange *exchange)
{
	take_census(exchange, request_switch(exchange, "all"), report_status);
}

enum scope {
	TENANTS = 1, /* cordon_tenant_NAME */
	HOST = 2     /* cordon_NAME */
};

/* clang-format off */
static const struct metric {
	const char *name, *help;
	size_t counter;
	unsigned scopes;
	bool is_counter, is_limit, is_histogram;
	double divisor;
	/* For a run of counters. */
	const char *label, *const *label_values;
	size_t label_count;
} metrics[] = {
	{ "sandboxes", "Sandboxes held.", COUNTER_SANDBOXES, TENANTS | HOST },
	{ "sandboxes_limit", "max_sandboxes.", COUNTER_SANDBOXES, TENANTS | HOST, .is_limit = true },
	{ "memory_bytes", "The sum of the sandboxes' memory limits.", COUNTER_MEMORY, TENANTS | HOST },
	{ "memory_limit_bytes", "max_memory.", COUNTER_MEMORY, TENANTS | HOST, .is_limit = true },
	{ "memory_used_bytes", "The memory that the sandboxes use.", COUNTER_MEMORY_USED, TENANTS | HOST },
	{ "disk_used_bytes", "The scratch space that running sandboxes use.", COUNTER_DISK_USED, TENANTS | HOST },
	{ "state_free_bytes", "Room on the disk of state_dir, at the audit log's last line.", COUNTER_STATE_ROOM, HOST },
	{ "cpus", "The sum of the sandboxes' CPU limits.", COUNTER_MILLICPUS, TENANTS | HOST, .divisor = 1000 },
	{ "cpus_limit", "max_cpus.", COUNTER_MILLICPUS, TENANTS | HOST, .is_limit = true, .divisor = 1000 },
	{ "jobs", "Jobs and transfers running.", COUNTER_JOBS, TENANTS | HOST },
	{ "jobs_limit", "max_jobs.", COUNTER_JOBS, TENANTS | HOST, .is_limit = true },
	{ "connections", "Egress and published ports' connections.", COUNTER_CONNECTIONS, TENANTS | HOST },
	{ "queued", "Sandboxes waiting for room.", COUNTER_QUEUED, TENANTS | HOST },
	{ "queued_limit", "max_queue.", COUNTER_QUEUED, HOST, .is_limit = true },
	{ "snapshots", "Snapshots stored, with those that forks lie on.", COUNTER_SNAPSHOTS, TENANTS | HOST },
	{ "snapshots_limit", "max_snapshots.", COUNTER_SNAPSHOTS, TENANTS | HOST, .is_limit = true },
	{ "snapshot_bytes", "What they take of the disk.", COUNTER_SNAPSHOT_BYTES, TENANTS | HOST },
	{ "snapshot_limit_bytes", "max_snapshot_bytes.", COUNTER_SNAPSHOT_BYTES, TENANTS, .is_limit = true },
	{ "audit_bytes", "What counts against max_audit.", COUNTER_AUDIT_BYTES, TENANTS },
	{ "audit_limit_bytes", "max_audit, or less on a full disk.", COUNTER_AUDIT_BYTES, TENANTS, .is_limit = true },
	{ "requests_total", "Requests from a known caller.", COUNTER_REQUESTS, TENANTS | HOST, true },
	{ "sandboxes_started_total", "Sandboxes that became ready.", COUNTER_CREATED, TENANTS | HOST, true },
	{ "job_cpu_seconds_total", "CPU time of ended jobs.", COUNTER_CPU_MS, TENANTS | HOST, true, .divisor = 1000 },
	{ "jobs_ended_total", "Jobs, by how they ended.", COUNTER_ENDED, TENANTS | HOST, true,
	  .label = "status", job_status_names, JOB_STATUS_COUNT },
	{ "refusals_total", "What the broker refused, by code.", COUNTER_REFUSED, TENANTS | HOST, true,
	  .label = "code", error_code_names, ERR_COUNT },
	{ "egress_refused_total", "Connections that `egress` did not allow.", COUNTER_EGRESS_REFUSED, TENANTS | HOST, true },
	{ "sandbox_start_seconds", "From a request until its sandbox is ready.", COUNTER_START_MS, HOST, .is_histogram = true },
	{ "job_seconds", "From a request until its foreground job's result.", COUNTER_JOB_MS, HOST, .is_histogram = true },
	{ "supervisor_restarts_total", "Supervisors that were replaced.", COUNTER_RESTARTS, HOST, true },
	{ "core_restarts_total", "Cores that were replaced after a crash.", COUNTER_CORE_RESTARTS, HOST, true },
	{ "leftovers_removed_total", "What sweeps removed.", COUNTER_SWEPT, HOST, true },
	{ "sandboxes_ending", "Sandboxes that are being removed.", COUNTER_ENDING, HOST },
	{ "pool_ready", "Sandboxes waiting in pools.", COUNTER_POOL_READY, HOST },
	{ "pool_failing", "Pools whose last sandbox failed.", COUNTER_POOL_FAILING, HOST },
	{ "pool_hits_total", "Sandboxes that were taken from a pool.", COUNTER_POOL_HITS, HOST, true },
	{ "reuse_ready", "Sandboxes that have been reset, and are kept for their tenants.", COUNTER_REUSE_READY, HOST },
	{ "reuses_total", "Sandboxes that were used again.", COUNTER_REUSES, HOST, true },
	{ "reload_failed", "1 if the last reload was refused.", COUNTER_RELOAD_FAILED, HOST },
	{ "audit_failing", "1 if the last line could not be written.", COUNTER_AUDIT_FAILING, HOST },
	{ "sweep_failing", "1 if the last sweep failed, as when an engine is down.", COUNTER_SWEEP_FAILING, HOST },
};
/* clang-format on */

/* A tenant's name has no character that a label would need escaped. */
static int format_samples(const char *name, const struct metric *metric,
			  const struct account_counters *account, struct buffer *out)
{
	for (size_t i = 0; i < MAX(metric->label_count, 1); i++) {
		uint64_t value =
			(metric->is_limit ? account->limits : account->values)[metric->counter + i];
		char owner[TENANT_NAME_MAX + 16] = "", kind[64] = "";
		bool has_labels = *account->tenant || metric->label;

		if (value >= UNLIMITED)
			continue;
		if (*account->tenant)
			snprintf(owner, sizeof(owner), "tenant=\"%s\"%s", account->tenant,
				 metric->label ? "," : "");
		if (metric->label)
			snprintf(kind, sizeof(kind), "%s=\"%s\"", metric->label,
				 metric->label_values[i]);
		if (buffer_printf(out, has_labels ? "%s{%s%s} %.15g\n" : "%s%s%s %.15g\n", name,
				  owner, kind, (double)value / MAX(metric->divisor, 1)) < 0)
			return -1;
	}
	return 0;
}

static int format_histogram(const char *name, const uint64_t *counters, struct buffer *out)
{
	static const int bounds_ms[] = { HISTOGRAM_BOUNDS_MS };
	uint64_t sum_ms = counters[HISTOGRAM_SUM];
	double count = 0;
	int failed = 0;

	for (size_t i = 0; i <= HISTOGRAM_BEYOND; i++) {
		count += (double)counters[i];
		failed |= buffer_printf(
			out, "%s_bucket{le=\"%s\"} %.15g\n", name,
			i < HISTOGRAM_BEYOND ? FORMAT("%g", bounds_ms[i] / 1000.0) : "+Inf", count);
	}
	return failed | buffer_printf(out, "%s_sum %.15g\n%s_count %.15g\n", name,
				      (double)sum_ms / SECOND_MS, name, count);
}

static int format_family(const struct metric *metric, enum scope scope,
			 const struct account_counters *first, struct buffer *out)
{
	const char *name = FORMAT("cordon_%s%s", scope == TENANTS ? "tenant_" : "", metric->name);

	if (!(metric->scopes & scope))
		return 0;

	int failed = buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, metric->help, name,
				   metric->is_histogram ? "histogram"
				   : metric->is_counter ? "counter"
							: "gauge");

	for (const struct account_counters *account = first; account; account = account->next)
		if (scope == (*account->tenant ? TENANTS : HOST))
			failed |= metric->is_histogram
					  ? format_histogram(name,
							     account->values + metric->counter, out)
					  : format_samples(name, metric, account, out);
	return failed;
}

/* In Prometheus's text format. */
static void report_metrics(struct exchange *exchange, const struct account_counters *first)
{
	struct buffer text = { 0 };
	int failed = 0;

	for (const struct metric *metric = metrics; metric < metrics + COUNT(metrics); metric++) {
		failed |= format_family(metric, HOST, first, &text);
		failed |= format_family(metric, TENANTS, first, &text);
	}
	if (!failed) {
		exchange_reply(exchange, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
			       (char *)text.memory, buffer_size(&text));
	} else {
		buffer_done(&text);
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	}
}

void status_metrics(struct exchange *exchange)
{
	take_census(exchange, true, report_metrics);
}
