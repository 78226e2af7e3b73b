#include "supervisor/api/metrics.h"

#include <stdio.h>

enum scope {
	TENANTS = 1, /* cordon_tenant_NAME */
	HOST = 2     /* cordon_NAME */
};

/* clang-format off */
static const struct metric {
	const char *name, *help;
	size_t counter;
	unsigned scopes;
	bool is_counter, is_limit;
	double divisor;
	/* For a run of counters. */
	const char *label, *const *label_values;
	size_t label_count;
} metrics[] = {
	{ "sandboxes", "Sandboxes held.", COUNTER_SANDBOXES, TENANTS | HOST },
	{ "sandboxes_limit", "max_sandboxes.", COUNTER_SANDBOXES, TENANTS | HOST, .is_limit = true },
	{ "memory_bytes", "The sum of the sandboxes' memory limits.", COUNTER_MEMORY, TENANTS | HOST },
	{ "memory_limit_bytes", "max_memory.", COUNTER_MEMORY, TENANTS | HOST, .is_limit = true },
	{ "cpus", "The sum of the sandboxes' CPU limits.", COUNTER_MILLICPUS, TENANTS | HOST, .divisor = 1000 },
	{ "cpus_limit", "max_cpus.", COUNTER_MILLICPUS, TENANTS | HOST, .is_limit = true, .divisor = 1000 },
	{ "jobs", "Jobs and transfers running.", COUNTER_JOBS, TENANTS | HOST },
	{ "jobs_limit", "max_jobs.", COUNTER_JOBS, TENANTS | HOST, .is_limit = true },
	{ "connections", "Egress and published ports' connections.", COUNTER_CONNECTIONS, TENANTS | HOST },
	{ "queued", "Sandboxes waiting for room.", COUNTER_QUEUED, TENANTS | HOST },
	{ "queued_limit", "max_queue.", COUNTER_QUEUED, HOST, .is_limit = true },
	{ "audit_bytes", "What counts against max_audit.", COUNTER_AUDIT_BYTES, TENANTS },
	{ "audit_limit_bytes", "max_audit, or less on a full disk.", COUNTER_AUDIT_BYTES, TENANTS, .is_limit = true },
	{ "requests_total", "Requests from a known caller.", COUNTER_REQUESTS, TENANTS | HOST, true },
	{ "sandboxes_started_total", "Sandboxes that became ready.", COUNTER_CREATED, TENANTS | HOST, true },
	{ "job_cpu_seconds_total", "CPU time of ended jobs.", COUNTER_CPU_MS, TENANTS | HOST, true, .divisor = 1000 },
	{ "jobs_ended_total", "Jobs, by how they ended.", COUNTER_ENDED, TENANTS | HOST, true,
	  .label = "status", job_status_names, JOB_STATUS_COUNT },
	{ "refusals_total", "What the broker refused, by code.", COUNTER_REFUSED, TENANTS | HOST, true,
	  .label = "code", error_code_names, ERR_COUNT },
	{ "supervisor_restarts_total", "Supervisors that were replaced.", COUNTER_RESTARTS, HOST, true },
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
static int format_samples(const char *name, const struct metric *metric, const struct tally *tally,
			  struct buffer *out)
{
	for (size_t i = 0; i < MAX(metric->label_count, 1); i++) {
		uint64_t value =
			(metric->is_limit ? tally->limits : tally->values)[metric->counter + i];
		char owner[TENANT_NAME_MAX + 16] = "", kind[64] = "";
		bool has_labels = *tally->tenant || metric->label;

		if (value >= UNLIMITED)
			continue;
		if (*tally->tenant)
			snprintf(owner, sizeof(owner), "tenant=\"%s\"%s", tally->tenant,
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

static int format_family(const char *prefix, const struct metric *metric,
			 const struct tally *tallies, size_t count, struct buffer *out)
{
	char name[64];

	snprintf(name, sizeof(name), "%s%s", prefix, metric->name);
	if (buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, metric->help, name,
			  metric->is_counter ? "counter" : "gauge") < 0)
		return -1;
	for (size_t i = 0; i < count; i++)
		if (format_samples(name, metric, &tallies[i], out) < 0)
			return -1;
	return 0;
}

int metrics_format(const struct tally *tallies, size_t count, struct buffer *out)
{
	for (const struct metric *metric = metrics; metric < metrics + COUNT(metrics); metric++)
		if (((metric->scopes & HOST) &&
		     format_family("cordon_", metric, tallies, 1, out) < 0) ||
		    ((metric->scopes & TENANTS) &&
		     format_family("cordon_tenant_", metric, tallies + 1, count - 1, out) < 0))
			return -1;
	return 0;
}
