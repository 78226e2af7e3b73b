/* The control plane's routes that change something. */
#include <inttypes.h>
#include <sodium.h>

#include "supervisor/client/settings.h"
#include "supervisor/e2b/signature.h"
#include "supervisor/e2b/state.h"

#define DEFAULT_TIMEOUT_S 300
#define NEEDS_KEEPING "a pause needs a profile with `teardown: stop`, which keeps the files"
#define EVERYWHERE "0.0.0.0/0"

/* 0 if it has answered. */
static json_int_t read_timeout_ms(struct exchange *exchange)
{
	const json_t *given = e2b_member(exchange->parsed, "timeout");
	double seconds = given ? json_number_value(given) : DEFAULT_TIMEOUT_S;

	if ((!given || json_is_number(given)) && seconds >= 0 && seconds <= INT32_MAX)
		return MAX((json_int_t)(seconds * SECOND_MS), 1);
	reply_failure(exchange, ERR_INVALID, "timeout: expected a number of seconds");
	return 0;
}

/* A name lets its profile keep it, and so pause it. */
static json_t *new_name(const char *idempotency_key)
{
	uint8_t bytes[crypto_generichash_BYTES_MIN];
	char hex[2 * sizeof(bytes) + 1];

	randombytes_buf(bytes, sizeof(bytes));
	if (idempotency_key)
		crypto_generichash(bytes, sizeof(bytes), (const uint8_t *)idempotency_key,
				   strlen(idempotency_key), NULL, 0);
	return json_sprintf("e2b-%s", sodium_bin2hex(hex, sizeof(hex), bytes, sizeof(bytes)));
}

static void add_sandbox(struct exchange *exchange, const char *id, const char *template)
{
	const char *host = exchange_header(exchange, "Host") ?: "";
	const char *port = strchrnul(strchr(host, ']') ?: host, ':');

	json_array_append_new(exchange->collected,
			      json_pack("{ss ss ss ss so}", "sandboxID", id, "templateID", template,
					"clientID", "cordon", "envdVersion", ENVD_VERSION, "domain",
					json_sprintf("%s%.*s", settings.preview_domain,
						     (int)strspn(port, ":" CHARS_DIGIT), port)));
}

static void begin_sandboxes(struct exchange *exchange)
{
	json_decref(exchange->collected);
	exchange->collected = json_array();
}

static void mint_next(struct exchange *exchange);

static void on_minted(struct exchange *exchange, const struct msg *msg)
{
	json_t *sandbox = json_array_get(exchange->collected, e2b_of(exchange)->done++);

	signature_note_token(exchange, msg->key);
	if (json_object_update_new(sandbox, json_pack("{ss ss}", "envdAccessToken", msg->key,
						      "trafficAccessToken", msg->key)) < 0)
		reply_failure(exchange, ERR_UNAVAILABLE, "out of memory");
	else
		mint_next(exchange);
}

/* The SDK never asks for another, so each of `collected` gets one that lasts as its sandbox does.
 */
static void mint_next(struct exchange *exchange)
{
	const json_t *sandbox = json_array_get(exchange->collected, e2b_of(exchange)->done);

	if (!sandbox) {
		exchange->owns_sandbox = false;
		e2b_of(exchange)->then(exchange);
		return;
	}
	snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s",
		 json_text_or(sandbox, "sandboxID", ""));
	request_ask(exchange, (struct msg){ MSG_MINT, .ttl_ms = UNLIMITED }, on_minted);
}

static void reply_with_one(struct exchange *exchange)
{
	bool is_new = e2b_of(exchange)->is_new;

	reply_json(exchange, is_new ? MHD_HTTP_CREATED : MHD_HTTP_OK,
		   json_incref(json_array_get(exchange->collected, 0)));
}

static void hand_over(struct exchange *exchange)
{
	struct e2b *it = e2b_of(exchange);

	begin_sandboxes(exchange);
	add_sandbox(exchange, exchange->sandbox, e2b_template(&it->info));
	it->then = reply_with_one;
	mint_next(exchange);
}

static void on_created(struct exchange *exchange)
{
	e2b_of(exchange)->info.attributes = exchange->fields->sandbox.attributes;
	hand_over(exchange);
}

/* NULL if all that it asks for can be done. */
static const char *find_unoffered(const json_t *body)
{
	const json_t *network = json_object_get(body, "network"),
		     *denied = e2b_member(network, "denyOut");
	const char *key;
	json_t *value;

	if (json_array_size(json_object_get(body, "volumeMounts")))
		return "volumeMounts: Cordon has no volumes; use a profile's `mounts`, or a "
		       "snapshot";
	if (e2b_member(body, "mcp"))
		return "mcp: Cordon has no MCP gateway, and serves its own tools at /mcp";
	if (e2b_member(body, "iam") || json_object_size(json_object_get(network, "rules")))
		return "Cordon adds secrets to requests by its policy's `credentials`";
	if (e2b_member(body, "pausedRetentionSeconds"))
		return "a paused sandbox is kept for its profile's `retention`";
	if (json_array_size(denied) &&
	    !streq(json_string_value(json_array_get(denied, 0)) ?: "", EVERYWHERE))
		return "denyOut: Cordon's `egress` lists what is allowed, so deny " EVERYWHERE
		       " and give allowOut";
	json_object_foreach(unconst(network), key, value)
		if (!strings_contain(
			    (struct strings){ (const char *[]){ "allowOut", "denyOut",
								"allowPublicTraffic", "rules" },
					      4 },
			    key))
			return "network: it takes only allowOut and denyOut; the rest is in the "
			       "profile's `egress`";
	return NULL;
}

/* NULL leaves it to the profile. */
static json_t *read_egress(const json_t *body)
{
	const json_t *network = json_object_get(body, "network");

	if (!json_array_size(json_object_get(network, "denyOut")) &&
	    !json_is_false(json_object_get(body, "allow_internet_access")))
		return NULL;
	return json_incref(e2b_member(network, "allowOut")) ?: json_array();
}

static json_t *read_labels(struct exchange *exchange, const char *template)
{
	const json_t *body = exchange->parsed;
	AUTO_JSON json_t *labels = json_copy(e2b_member(body, "metadata")) ?: json_object();
	bool resumes =
		json_is_true(json_object_get(json_object_get(body, "autoResume"), "enabled"));
	const char *key;
	json_t *value;

	json_object_foreach(labels, key, value)
		if (after_prefix(key, OWN_LABELS))
			reply_failure(exchange, ERR_INVALID,
				      "metadata: no key may start with " OWN_LABELS);
	json_object_set_new(labels, TEMPLATE_LABEL, json_string(template));
	if (json_is_true(json_object_get(body, "autoPause")))
		json_object_set_new(labels, ON_TIMEOUT_LABEL,
				    json_string(resumes ? "resume" : "pause"));
	return json_incref(labels);
}

static void on_made(struct exchange *exchange)
{
	const char *on_timeout = json_text_or(json_object_get(exchange->collected, "labels"),
					      ON_TIMEOUT_LABEL, NULL);

	if (on_timeout && !json_is_true(json_object_get(exchange->collected, "kept")))
		reply_failure(exchange, ERR_INVALID, "autoPause: " NEEDS_KEEPING);
	else
		on_created(exchange);
}

static void connect_to_found(struct exchange *exchange);

/* A repeated request gets the first one's sandbox. */
static void on_earlier(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_SANDBOX && streq(msg->info.name, exchange->fields->sandbox.name))
		e2b_of(exchange)->info.id = arena_printf(&exchange->arena, "%s", msg->info.id);
	if (msg->type != MSG_DONE)
		return;
	snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s",
		 e2b_of(exchange)->info.id ?: "");
	if (*exchange->sandbox)
		e2b_look_up(exchange, connect_to_found);
	else
		provision_start(exchange, on_made);
}

void e2b_create(struct exchange *exchange)
{
	const json_t *body = exchange->parsed;
	const char *template = json_text_or(body, "templateID", "base"),
		   *unoffered = find_unoffered(body);
	const char *repeat = exchange_setting(exchange, "Idempotency-Key");
	const json_t *megabytes = e2b_member(body, "memoryMB");
	json_int_t ttl_ms = read_timeout_ms(exchange);

	if (unoffered)
		e2b_fail(exchange, E2B_NOT_OFFERED, unoffered);
	/* clang-format off */
	if (!request_translate(exchange, FIELDS_SANDBOX, json_pack("{ss so sI sb so sO? so? s{sO? so?}}",
		"template", template,
		"name", new_name(repeat),
		"ttl_ms", ttl_ms,
		"remove_at_expiry", !json_is_true(json_object_get(body, "autoPause")),
		"labels", read_labels(exchange, template),
		"env", e2b_member(body, "envVars"),
		"egress", read_egress(body),
		"limits",
			"cpus", e2b_member(body, "cpuCount"),
			"memory", megabytes ? json_real(json_number_value(megabytes) * MIB) : NULL)))
		return;
	/* clang-format on */
	/* The SDKs' defaults are the default profile, unless the tenant has something by that name.
	 */
	if (streq(template, "base") || streq(template, "code-interpreter-v1"))
		exchange->fields->sandbox.image = NULL;
	e2b_of(exchange)->is_new = true;
	if (repeat)
		request_ask(exchange, (struct msg){ .type = MSG_LIST }, on_earlier);
	else
		provision_start(exchange, on_made);
}

static void on_renewed(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_DONE)
		hand_over(exchange);
}

static void connect_to_found(struct exchange *exchange)
{
	struct e2b *it = e2b_of(exchange);
	json_int_t ttl_ms = read_timeout_ms(exchange);

	if (!ttl_ms)
		return;
	if (it->info.stopped) {
		it->is_new = true;
		if (request_translate(
			    exchange, FIELDS_SANDBOX,
			    json_pack("{ss sI sb}", "name", it->info.name, "ttl_ms", ttl_ms,
				      "remove_at_expiry",
				      e2b_label(&it->info, TEMPLATE_LABEL, NULL) &&
					      !e2b_label(&it->info, ON_TIMEOUT_LABEL, NULL))))
			provision_start(exchange, hand_over);
	} else if (clock_ms(CLOCK_REALTIME) + (uint64_t)ttl_ms >
		   it->info.expires_unix_ms + SECOND_MS) {
		request_ask(exchange, (struct msg){ MSG_RENEW, .ttl_ms = (uint64_t)ttl_ms },
			    on_renewed);
	} else {
		hand_over(exchange);
	}
}

/* An admin can see another tenant's sandbox, and must not make one of its name for itself. */
static void on_owned(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_SANDBOX && streq(msg->info.id, exchange->job))
		snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%s", exchange->job);
	else if (msg->type == MSG_DONE && *exchange->sandbox)
		connect_to_found(exchange);
	else if (msg->type == MSG_DONE)
		reply_failure(exchange, ERR_NOT_FOUND, "there is no sandbox \"%s\" of yours",
			      exchange->job);
}

static void connect_if_own(struct exchange *exchange)
{
	if (!e2b_of(exchange)->info.stopped) {
		connect_to_found(exchange);
		return;
	}
	memcpy(exchange->job, exchange->sandbox, sizeof(exchange->job));
	*exchange->sandbox = '\0';
	request_ask(exchange, (struct msg){ .type = MSG_LIST }, on_owned);
}

void e2b_connect(struct exchange *exchange)
{
	if (e2b_member(exchange->parsed, "cpuCount") || e2b_member(exchange->parsed, "memoryMB"))
		e2b_fail(exchange, E2B_NOT_OFFERED,
			 "a sandbox keeps its size; take a snapshot, and start another from that");
	else
		e2b_look_up(exchange, connect_if_own);
}

static void reply_with_forks(struct exchange *exchange)
{
	json_t *forks = json_array(), *sandbox;
	size_t index;

	json_array_foreach(exchange->collected, index, sandbox)
		json_array_append_new(forks, json_pack("{sO}", "sandbox", sandbox));
	reply_json(exchange, MHD_HTTP_CREATED, forks);
}

static void on_forked(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_SANDBOX)
		add_sandbox(exchange, msg->info.id, e2b_template(&msg->info));
	else
		mint_next(exchange);
}

void e2b_fork(struct exchange *exchange)
{
	json_int_t ttl_ms = read_timeout_ms(exchange);

	if (!request_translate(exchange, FIELDS_FORK,
			       json_pack("{so sI sO?}", "name", new_name(NULL), "ttl_ms", ttl_ms,
					 "count", e2b_member(exchange->parsed, "count"))))
		return;
	begin_sandboxes(exchange);
	e2b_of(exchange)->then = reply_with_forks;
	request_ask(exchange, (struct msg){ MSG_FORK, .create = exchange->fields->sandbox },
		    on_forked);
}

static void on_done(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_DONE)
		reply_empty(exchange);
}

static void on_killed(struct exchange *exchange, const struct msg *msg)
{
	signature_forget_tokens(exchange);
	on_done(exchange, msg);
}

void e2b_kill(struct exchange *exchange)
{
	request_ask(exchange, (struct msg){ MSG_REMOVE, .removal.is_prompt = true }, on_killed);
}

void e2b_set_timeout(struct exchange *exchange)
{
	json_int_t ttl_ms = read_timeout_ms(exchange);

	if (ttl_ms)
		request_ask(exchange, (struct msg){ MSG_RENEW, .ttl_ms = (uint64_t)ttl_ms },
			    on_done);
}

/* The SDK takes any 409 for "already paused". */
static void pause_found(struct exchange *exchange)
{
	const struct sandbox_info *info = &e2b_of(exchange)->info;

	if (info->stopped)
		reply_failure(exchange, ERR_CONFLICT, "it is paused already");
	else if (!info->kept)
		reply_failure(exchange, ERR_INVALID, NEEDS_KEEPING);
	else
		request_ask(exchange, (struct msg){ MSG_REMOVE, .removal.only_stops = true },
			    on_done);
}

void e2b_pause(struct exchange *exchange)
{
	e2b_look_up(exchange, pause_found);
}

static void on_taken(struct exchange *exchange, const struct msg *msg)
{
	if (msg->type == MSG_SNAPSHOT)
		exchange->collected = e2b_snapshot_to_json(&msg->snapshot);
	else
		reply_json(exchange, MHD_HTTP_CREATED, json_incref(exchange->collected));
}

void e2b_take_snapshot(struct exchange *exchange)
{
	if (json_is_true(json_object_get(exchange->parsed, "memory")))
		e2b_fail(exchange, E2B_NOT_OFFERED,
			 "memory: a snapshot of Cordon's has files, and no processes");
	else if (request_translate(
			 exchange, FIELDS_SNAPSHOT,
			 json_pack("{sO?}", "name", e2b_member(exchange->parsed, "name"))))
		request_ask(exchange,
			    (struct msg){ MSG_TAKE_SNAPSHOT, .create = exchange->fields->sandbox },
			    on_taken);
}

void e2b_delete_snapshot(struct exchange *exchange)
{
	request_ask(exchange, (struct msg){ .type = MSG_DELETE_SNAPSHOT }, on_done);
}
