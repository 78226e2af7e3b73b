#include "broker/audit/audit.h"
#include "broker/audit/line.h"
#include "broker/net/ports.h"
#include "broker/tenant/quota.h"

/* Of those that sent nothing anywhere, and so cost a job nothing. */
#define REFUSALS_IN_A_MINUTE_MAX 100

static void begin(struct line *line, const char *event, const struct sandbox *sandbox)
{
	line_begin(line, event, sandbox->account, NULL);
	line_set_text(line, "sandbox", sandbox->plan.id);
	line->share = sandbox->plan.id;
}

static void describe(struct line *line, const struct sandbox *sandbox,
		     const struct destination *destination, const struct ip *addresses,
		     size_t count)
{
	json_t *list = json_array();

	begin(line, "egress", sandbox);
	line_set_text(line, "profile", sandbox->plan.config.profile->name);
	line_set_text(line, "host", destination->host);
	line_set_number(line, "port", destination->port);
	for (size_t i = 0; i < count; i++)
		line->has_failed |=
			json_array_append_new(list, json_string(ip_format(&addresses[i]).text)) < 0;
	line_set(line, "addresses", list);
}

int audit_check_egress(const struct sandbox *sandbox, struct error *err)
{
	return quota_check_audit_share(sandbox->account, sandbox->plan.id, 0, err);
}

void audit_egress_over_quota(const struct sandbox *sandbox)
{
	account_count(sandbox->account, COUNTER_REFUSED + ERR_OVER_QUOTA, 1);
	sandbox->account->unlisted[ERR_OVER_QUOTA]++;
}

int audit_lookup(const struct sandbox *sandbox, const struct destination *destination,
		 struct error *err)
{
	struct line line;

	begin(&line, "lookup", sandbox);
	line_set_text(&line, "host", destination->host);
	return line_write_step(&line, err);
}

int audit_egress(const struct sandbox *sandbox, const struct destination *destination,
		 const struct ip *addresses, size_t count, struct error *err)
{
	struct line line;

	describe(&line, sandbox, destination, addresses, count);
	line_set(&line, "allowed", json_true());
	return line_write_step(&line, err);
}

void audit_egress_unresolved(const struct sandbox *sandbox, const struct destination *destination)
{
	struct line line;

	describe(&line, sandbox, destination, NULL, 0);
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

void audit_egress_refused(const struct sandbox *sandbox, const struct destination *destination,
			  const struct ip *special)
{
	bool was_looked_up = special && !destination->is_literal;
	struct line line;

	account_count(sandbox->account, COUNTER_REFUSED + ERR_DENIED, 1);
	if (!was_looked_up && !may_list_refusal(sandbox)) {
		sandbox->account->unlisted[ERR_DENIED]++;
		return;
	}
	describe(&line, sandbox, destination, special, special != NULL);
	line_set(&line, "allowed", json_false());
	line_write(&line);
}

int audit_port(const char *event, const struct caller *caller, const struct port *port,
	       struct error *err)
{
	struct line line;

	line_begin(&line, event, port->sandbox->account, caller ? &caller->credential : NULL);
	line_set_text(&line, "sandbox", port->sandbox->plan.id);
	line_set_number(&line, "port", port->inside);
	line_set_number(&line, "host_port", port->outside);
	line_set_text(&line, "protocol", port->is_udp ? "udp" : "tcp");
	if (streq(event, "publish"))
		return line_write_ahead(&line, err);
	line_write(&line);
	return 0;
}
