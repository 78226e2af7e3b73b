#include "broker/core/net/events.h"

#include "broker/core/accounts/quota.h"
#include "broker/core/audit/line.h"

/* Of those that sent nothing anywhere, and so cost a job nothing. */
#define REFUSALS_IN_A_MINUTE_MAX 100

static void begin(struct line *line, const char *event, const struct sandbox *sandbox)
{
	line_begin(line, event, sandbox->account, NULL);
	line_set_text(line, "sandbox", sandbox->id);
	line->share = sandbox->id;
}

static void describe(struct line *line, const struct end *end, const struct ip *addresses,
		     size_t count)
{
	json_t *list = json_array();

	begin(line, "egress", end->sandbox);
	line_set_text(line, "profile", end->sandbox->config.profile->name);
	line_set_text(line, "host", end->destination.host);
	if (end->destination.port)
		line_set_number(line, "port", end->destination.port);
	for (size_t i = 0; i < count; i++)
		line->has_failed |=
			json_array_append_new(list, json_string(ip_format(&addresses[i]).text)) < 0;
	line_set(line, "addresses", list);
}

int audit_check_egress(const struct sandbox *sandbox, struct error *err)
{
	return quota_check_audit_share(sandbox->account, sandbox->id, 0, err);
}

void audit_egress_over_quota(const struct sandbox *sandbox)
{
	account_count(sandbox->account, COUNTER_REFUSED + ERR_OVER_QUOTA, 1);
	sandbox->account->unlisted[ERR_OVER_QUOTA]++;
}

int audit_lookup(const struct end *end, struct store_wait *wait, struct error *err)
{
	struct line line;

	begin(&line, "lookup", end->sandbox);
	line_set_text(&line, "host", end->destination.host);
	return line_write_step(&line, wait, err);
}

int audit_egress(const struct end *end, const struct ip *addresses, size_t count,
		 struct store_wait *wait, struct error *err)
{
	const char *room[SECRETS_IN_FORCE_MAX];
	struct strings names = sandbox_secret_names(end->sandbox, &end->destination, room);
	struct line line;

	describe(&line, end, addresses, count);
	if (names.count)
		line_set(&line, "credentials", json_of_strings(names));
	line_set(&line, "allowed", json_true());
	return line_write_step(&line, wait, err);
}

void audit_egress_unresolved(const struct end *end)
{
	struct line line;

	describe(&line, end, NULL, 0);
	line_set(&line, "allowed", json_true());
	line_set(&line, "resolved", json_false());
	line_write(&line);
}

static bool may_list_refusal(const struct sandbox *sandbox)
{
	struct network *network = sandbox->network;
	struct error spent;

	if (now_ms() >= network->minute_ms + MINUTE_MS) {
		network->minute_ms = now_ms();
		network->refusals = 0;
	}
	return ++network->refusals <= REFUSALS_IN_A_MINUTE_MAX &&
	       audit_check_egress(sandbox, &spent) == 0;
}

void audit_egress_refused(const struct end *end, const struct ip *special)
{
	const struct sandbox *sandbox = end->sandbox;
	bool was_looked_up = special && !end->destination.is_literal;
	struct line line;

	account_count(sandbox->account, COUNTER_REFUSED + ERR_DENIED, 1);
	account_count(sandbox->account, COUNTER_EGRESS_REFUSED, 1);
	if (!was_looked_up && !may_list_refusal(sandbox)) {
		sandbox->account->unlisted[ERR_DENIED]++;
		return;
	}
	describe(&line, end, special, special != NULL);
	line_set(&line, "allowed", json_false());
	line_write(&line);
}

int audit_port(const char *event, const struct port *port, const struct credential *asker,
	       struct store_wait *wait, struct error *err)
{
	struct line line;

	line_begin(&line, event, port->sandbox->account, asker);
	line_set_text(&line, "sandbox", port->sandbox->id);
	line_set_number(&line, "port", port->inside);
	line_set_number(&line, "host_port", port->outside);
	line_set_text(&line, "protocol", port->is_udp ? "udp" : "tcp");
	if (wait)
		return line_write_ahead(&line, wait, err);
	line_write(&line);
	return 0;
}
