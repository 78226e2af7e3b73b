#include "broker/core/sandbox/sandbox.h"

#include <stdarg.h>
#include <stdio.h>

#include "broker/policy/secrets.h"
#include "common/wire/codec.h"

struct sandboxes sandboxes = TAILQ_HEAD_INITIALIZER(sandboxes);
struct account spare_account;

const struct error *cause_into(struct error *cause, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(cause->message, sizeof(cause->message), format, args);
	va_end(args);
	return cause;
}

bool sandbox_is_visible(const struct sandbox *sandbox, const struct caller *caller)
{
	return sandbox->account == caller->account && sandbox->state != SANDBOX_ENDING &&
	       (!caller_has_token(caller) || streq(caller->credential.sandbox, sandbox->id));
}

struct sandbox *sandbox_look_up(const struct caller *caller, const char *wanted)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox_is_visible(sandbox, caller) && *wanted &&
		    (streq(sandbox->id, wanted) || streq(sandbox->name, wanted)))
			break;
	return sandbox;
}

const struct profile *sandbox_rules(const struct sandbox *sandbox)
{
	const struct profile *own = sandbox->config.profile;

	return sandbox->policy == core.policy ? own : policy_profile(core.policy, own->name);
}

/* `sign` is 1 or -1. The host is not held to what is ending, which has nearly gone. */
static void tally(const struct sandbox *sandbox, int sign)
{
	struct account *account = sandbox->account;

	if (sandbox->state == SANDBOX_ENDING) {
		account_count(sandbox->kept_for ?: account, COUNTER_ENDING, sign);
		return;
	}
	if (sandbox->state == SANDBOX_READY && sandbox_is_spare(sandbox))
		account_count(account, sandbox->kept_for ? COUNTER_REUSE_READY : COUNTER_POOL_READY,
			      sign);
	if (sandbox->state == SANDBOX_QUEUED)
		account_count(account, COUNTER_QUEUED, sign);
	for (size_t i = 0; i < HELD_COUNTERS; i++) {
		uint64_t change = (uint64_t)sign * sandbox_need(sandbox, i);

		account->counters[i] += change;
		if (sandbox->state != SANDBOX_QUEUED) {
			account->running[i] += change;
			host_account.counters[i] += change;
		}
	}
}

void sandbox_set_state(struct sandbox *sandbox, enum sandbox_state state)
{
	tally(sandbox, -1);
	sandbox->state = state;
	tally(sandbox, 1);
}

void sandbox_set_account(struct sandbox *sandbox, struct account *account)
{
	tally(sandbox, -1);
	account_hold(&sandbox->account, account);
	tally(sandbox, 1);
}

void sandbox_set_config(struct sandbox *sandbox, const struct sandbox_config *config)
{
	tally(sandbox, -1);
	sandbox->config = *config;
	tally(sandbox, 1);
	policy_release(sandbox->policy);
	sandbox->policy = policy_hold(core.policy);
}

int sandbox_set_attributes(struct sandbox *sandbox, const struct attributes *attributes,
			   struct error *err)
{
	AUTO_ARENA struct arena texts = { 0 };
	const struct arena earlier = sandbox->attribute_texts;
	struct msg copy = { MSG_SAVED_ATTRIBUTES, .attributes = *attributes };
	struct egress egress = { .count = attributes->egress.count };

	if (!attributes_are_empty(attributes) && msg_copy(&copy, &texts, &copy, err) < 0)
		return -1;
	if (egress.count &&
	    !(egress.rules = arena_alloc(&texts, egress.count, sizeof(*egress.rules))))
		return error_no_memory(err);
	for (size_t i = 0; i < egress.count; i++)
		if (egress_parse_rule(copy.attributes.egress.items[i], &egress.rules[i], &texts,
				      err) < 0)
			return -1;
	sandbox->attributes = copy.attributes;
	sandbox->egress = egress;
	sandbox->attribute_texts = texts;
	texts = earlier;
	return 0;
}

void sandbox_start_clock(struct sandbox *sandbox)
{
	sandbox->created_ms = sandbox->used_ms = now_ms();
	sandbox->created_unix_ms = clock_ms(CLOCK_REALTIME);
}

void sandbox_look_again(struct sandbox *sandbox)
{
	event_active(sandbox->timer, EV_TIMEOUT, 0);
}

struct sandbox *sandbox_new(struct account *account, const struct sandbox_config *config,
			    event_callback_fn on_timer, struct error *err)
{
	struct sandbox *sandbox = calloc(1, sizeof(*sandbox));

	if (!sandbox || !(sandbox->timer = evtimer_new(loop, on_timer, sandbox))) {
		error_no_memory(err);
		free(sandbox);
		return NULL;
	}
	sandbox->stream = -1;
	sandbox->asked_ms = now_ms();
	account_hold(&sandbox->account, account);
	sandbox->config = *config;
	sandbox->policy = policy_hold(core.policy);
	tally(sandbox, 1);
	sandbox_start_clock(sandbox);
	random_id(sandbox->id);
	memcpy(sandbox->launcher_id, sandbox->id, sizeof(sandbox->launcher_id));
	TAILQ_INSERT_TAIL(&sandboxes, sandbox, entry);
	return sandbox;
}

void sandbox_free(struct sandbox *sandbox)
{
	tally(sandbox, -1);
	TAILQ_REMOVE(&sandboxes, sandbox, entry);
	account_hold(&sandbox->account, NULL);
	account_hold(&sandbox->kept_for, NULL);
	policy_release(sandbox->policy);
	store_cancel(&sandbox->wait);
	link_free(sandbox->runner);
	link_free(sandbox->launcher);
	event_release(sandbox->timer);
	fd_close(&sandbox->stream);
	snapshot_hold(&sandbox->snapshot, NULL);
	arena_done(&sandbox->attribute_texts);
	free(sandbox->failure);
	free(sandbox->limit_hint);
	free(sandbox->notice);
	free(sandbox->starters);
	free(sandbox);
}

struct sandbox *sandbox_with_id(const char *id)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (streq(sandbox->id, id))
			break;
	return sandbox;
}

struct sandbox *sandbox_of_launcher(const char *launcher_id)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &sandboxes, entry)
		if (sandbox->state != SANDBOX_ENDING && streq(sandbox->launcher_id, launcher_id))
			break;
	return sandbox;
}

struct msg sandbox_describe(const struct sandbox *sandbox)
{
	const struct sandbox_config *config = &sandbox->config;

	return (struct msg){
		.type = MSG_SANDBOX,
		.tenant = sandbox->account->id,
		.info = { .id = sandbox->id,
			  .name = sandbox->name,
			  .tenant = sandbox->account->name,
			  .profile = config->profile->name,
			  .image = *config->target ? config->target : image_familiar(config->image),
			  .queued = sandbox->state == SANDBOX_QUEUED,
			  .ready = sandbox->was_ready,
			  .kept = config->keeps_workspace,
			  .unenforced = sandbox->unenforced,
			  .resumed = sandbox->is_resumed,
			  .footprint = sandbox->footprint,
			  .attributes = sandbox->attributes,
			  .created_unix_ms = sandbox->created_unix_ms,
			  .expires_unix_ms =
				  MIN(sandbox->created_unix_ms + config->lifetime_ms, UNLIMITED),
			  .limits = backend_is_attached(config->backend) ? (struct limits){ 0 }
									 : config->limits },
	};
}

struct strings sandbox_secret_names(const struct sandbox *sandbox, const struct destination *host,
				    const char *room[static SECRETS_IN_FORCE_MAX])
{
	const struct secret *all[SECRETS_IN_FORCE_MAX];
	size_t count = secrets_in_force(sandbox->account->tenant, sandbox_rules(sandbox), all);
	struct strings names = { room };

	for (size_t i = 0; i < count; i++)
		if (!host ||
		    strings_contain(all[i]->hosts, destination_format(host->host, host->port).text))
			names.items[names.count++] = all[i]->name;
	return names;
}
