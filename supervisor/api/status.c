/* /v1/status and /metrics: use against quota. The exchange's `body` collects the tallies. */
#include <stdio.h>

#include "supervisor/api/handlers.h"
#include "supervisor/api/metrics.h"
#include "supervisor/api/provision.h"
#include "supervisor/http/reply.h"

static const char *const quota_names[LIMITED_COUNTERS] = {
	[COUNTER_SANDBOXES] = "sandboxes", [COUNTER_MEMORY] = "memory",
	[COUNTER_MILLICPUS] = "cpus",      [COUNTER_JOBS] = "jobs",
	[COUNTER_RATE] = "rate",           [COUNTER_AUDIT_BYTES] = "audit",
	[COUNTER_QUEUED] = "queued",
};

static struct tally *tallies_of(const struct exchange *exchange, size_t *count)
{
	*count = buffer_size(&exchange->body) / sizeof(struct tally);
	return unconst(buffer_bytes(&exchange->body));
}

/* Returns whether they have all come. Each account's counters come together, in order. */
static bool collect(struct exchange *exchange, const struct msg *msg)
{
	static const struct tally blank;
	size_t count;

	if (msg->type == MSG_ERROR)
		router_pass_error(exchange, msg);
	if (msg->type != MSG_COUNTER)
		return msg->type == MSG_DONE;
	if (msg->counter.which == 0 && buffer_append(&exchange->body, &blank, sizeof(blank)) < 0) {
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
		return false;
	}

	struct tally *tally = tallies_of(exchange, &count);

	tally += count - 1;
	snprintf(tally->tenant, sizeof(tally->tenant), "%s", msg->counter.tenant);
	tally->values[msg->counter.which] = msg->counter.value;
	tally->limits[msg->counter.which] = msg->counter.limit;
	return false;
}

static json_t *amount_to_json(size_t counter, uint64_t amount)
{
	if (amount >= UNLIMITED)
		return json_null();
	return counter == COUNTER_MILLICPUS ? cpus_to_json(amount)
					    : json_integer((json_int_t)amount);
}

static json_t *quotas_to_json(const struct tally *tally)
{
	json_t *quotas = json_object();

	for (size_t i = 0; i < LIMITED_COUNTERS; i++)
		if (*tally->tenant || (i != COUNTER_RATE && i != COUNTER_AUDIT_BYTES))
			json_object_set_new(quotas, quota_names[i],
					    json_pack("{so so}", "used",
						      amount_to_json(i, tally->values[i]), "limit",
						      amount_to_json(i, tally->limits[i])));
	return quotas;
}

static json_t *host_to_json(const struct tally *host)
{
	/* clang-format off */
	return json_pack("{so s{sI sI} sb sb sb sb}",
		"quotas", quotas_to_json(host),
		"spares",
			"pool", (json_int_t)host->values[COUNTER_POOL_READY],
			"reuse", (json_int_t)host->values[COUNTER_REUSE_READY],
		"reload_failed", host->values[COUNTER_RELOAD_FAILED] != 0,
		"audit_failing", host->values[COUNTER_AUDIT_FAILING] != 0,
		"sweep_failing", host->values[COUNTER_SWEEP_FAILING] != 0,
		"pool_failing", host->values[COUNTER_POOL_FAILING] != 0);
	/* clang-format on */
}

static void on_status_message(void *exchange, const struct msg *msg)
{
	if (!collect(exchange, msg))
		return;

	size_t count;
	const struct tally *tallies = tallies_of(exchange, &count);
	json_t *tenants = json_array(), *host = NULL;

	for (const struct tally *tally = tallies; tally < tallies + count; tally++) {
		if (*tally->tenant)
			json_array_append_new(tenants, json_pack("{ss so}", "name", tally->tenant,
								 "quotas", quotas_to_json(tally)));
		else
			host = host_to_json(tally);
	}
	reply_json(exchange, MHD_HTTP_OK, json_pack("{so so*}", "tenants", tenants, "host", host));
}

void status_report(struct exchange *exchange)
{
	struct msg request = { .type = MSG_STATUS };

	if (router_switch(exchange, "all", &request.wants_all) == 0)
		router_ask(exchange, request, on_status_message);
}

static void on_metrics_message(void *exchange, const struct msg *msg)
{
	if (!collect(exchange, msg))
		return;

	size_t count;
	const struct tally *tallies = tallies_of(exchange, &count);
	struct buffer text = { 0 };

	if (metrics_format(tallies, count, &text) == 0) {
		exchange_reply(exchange, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
			       (char *)text.memory, buffer_size(&text));
	} else {
		buffer_done(&text);
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	}
}

void status_metrics(struct exchange *exchange)
{
	router_ask(exchange, (struct msg){ .type = MSG_STATUS, .wants_all = true },
		   on_metrics_message);
}
