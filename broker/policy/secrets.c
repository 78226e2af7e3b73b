#include "broker/policy/secrets.h"

#include <stddef.h>
#include <strings.h>

#define HTTPS_PORT 443
#define DEFAULT_HEADER "Authorization: Bearer " SECRET_MARK

static void read_host(struct reader *reader, const struct node *node, void *target)
{
	struct egress_rule rule = { 0 };

	reader_require(reader, node,
		       egress_parse_rule(node->text, &rule, reader->arena, &reader->cause) == 0 &&
			       rule.ports.first == rule.ports.last &&
			       (rule.kind == RULE_NAME ||
				(rule.kind == RULE_RANGE && rule.range.bits == 128)),
		       "one host, such as api.example.com or git.example.com:8443, with no "
		       "https:// and no star");
	*(const char **)target =
		arena_printf(reader->arena, "%s",
			     destination_format(rule.name ?: ip_format(&rule.range.first).text,
						rule.ports.first ?: HTTPS_PORT)
				     .text);
}

static bool is_variable(const char *text)
{
	return text_is_name(text) && text_is_made_of(text, CHARS_ALNUM "_") &&
	       !strchr(CHARS_DIGIT, *text);
}

static bool is_one_line(const char *text)
{
	for (const char *at = text; *at; at++)
		if ((uint8_t)*at < ' ')
			return false;
	return strlen(text) <= ERROR_MESSAGE_MAX;
}

/* The proxy writes these itself, or they say where a request ends. */
static bool is_structural(const char *header)
{
	static const char *const names[] = { "Host:",       "Content-Length:", "Transfer-Encoding:",
					     "Connection:", "Upgrade:",        "Accept-Encoding:" };

	for (size_t i = 0; i < COUNT(names); i++)
		if (strncasecmp(header, names[i], strlen(names[i])) == 0)
			return true;
	return false;
}

/* No message quotes a text, where a value may have been put by mistake. */
static void read_secret(struct reader *reader, const struct node *node, void *target)
{
	static const struct key keys[] = {
		{ "from_file", read_path, offsetof(struct secret, file) },
		{ "from_env", read_text, offsetof(struct secret, variable) },
		{ "hosts", read_texts, offsetof(struct secret, hosts), .item = read_host,
		  .max_items = SECRET_HOSTS_MAX },
		{ "header", read_text, offsetof(struct secret, header) },
		{ "basic", read_text, offsetof(struct secret, user) },
		{ 0 },
	};
	struct secret *secret = target;

	*secret = (struct secret){ node->key, .file = "", .variable = "", .header = DEFAULT_HEADER,
				   .user = "" };
	read_map(reader, node, keys, secret);
	if (!reader_is_sound(reader))
		return;
	if (node_child(node, "basic"))
		secret->header = "Authorization: Basic " SECRET_MARK;
	secret->is_basic = node_child(node, "basic");

	const char *after_name = secret->header + strspn(secret->header, CHARS_ALNUM "-_");

	if (!is_variable(secret->name) || streq(secret->name, "PATH") ||
	    streq(secret->name, "HOME"))
		reader_fail(reader, node,
			    "a credential is named for the variable that gets its dummy, such as "
			    "API_KEY");
	if (is_structural(secret->header))
		reader_fail(reader, node, "`header` cannot be one that HTTP itself needs");
	if (!*secret->file == !*secret->variable ||
	    (*secret->variable && !is_variable(secret->variable)))
		reader_fail(reader, node,
			    "it needs either `from_file`, or `from_env` with a variable's name");
	if (!secret->hosts.count)
		reader_fail(reader, node, "it needs `hosts`");
	if (secret->is_basic &&
	    (node_child(node, "header") || strchr(secret->user, ':') || !is_one_line(secret->user)))
		reader_fail(reader, node,
			    "`basic` is a user's name with no colon, in place of `header`");
	if (after_name == secret->header || *after_name != ':' ||
	    !strstr(after_name, SECRET_MARK) || !is_one_line(secret->header))
		reader_fail(reader, node,
			    "`header` is one line such as \"X-Api-Key: {}\", where {} stands for "
			    "the value");
}

void read_secrets(struct reader *reader, const struct node *node, void *target)
{
	struct secrets *secrets = target;

	secrets->items = read_named(reader, node, SECRETS_MAX, sizeof(struct secret), read_secret);
	secrets->count = reader_is_sound(reader) ? node->count : 0;
}

size_t secrets_in_force(const struct tenant *tenant, const struct profile *profile,
			const struct secret *found[static SECRETS_IN_FORCE_MAX])
{
	const struct secrets own = tenant ? tenant->secrets : (struct secrets){ 0 };
	size_t count = 0;

	for (size_t i = 0; profile->egress.count && i < own.count + profile->secrets.count; i++) {
		size_t same = 0;

		found[count] =
			i < own.count ? &own.items[i] : &profile->secrets.items[i - own.count];
		while (!streq(found[same]->name, found[count]->name))
			same++;
		count += same == count;
	}
	return count;
}

const struct secrets *policy_secrets_at(const struct policy *policy, size_t index)
{
	if (index < policy->profile_count)
		return &policy->profiles[index].secrets;
	index -= policy->profile_count;
	return index < policy->tenant_count ? &policy->tenants[index].secrets : NULL;
}

bool policy_has_secret_in(const struct policy *policy, const char *variable)
{
	const char *name = FORMAT("%.*s", (int)strcspn(variable, "="), variable);
	const struct secrets *secrets;

	for (size_t at = 0; (secrets = policy_secrets_at(policy, at)); at++)
		for (size_t i = 0; i < secrets->count; i++)
			if (streq(secrets->items[i].variable, name))
				return true;
	return false;
}
