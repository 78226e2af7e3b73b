#include "cli/hosts.h"

#include <stdio.h>

#include "cli/json.h"
#include "common/base/text.h"

static json_t *child_of(json_t *object, const char *key)
{
	if (!json_object_get(object, key))
		json_object_set_new(object, key, json_object());
	return json_object_get(object, key);
}

void hosts_note(json_t *hosts, const json_t *line)
{
	const char *profile = json_text_or(line, "profile", ""),
		   *host = json_text_or(line, "host", "");
	const char *address =
		json_string_value(json_array_get(json_object_get(line, "addresses"), 0));
	const char *verdict = json_flag(line, "allowed") ? "allowed" : "refused";
	char rule[300];

	/* A job chose the host, and as a rule this name would allow every other. */
	if (!text_is_name(profile) || !text_is_made_of(host, CHARS_ALNUM ".-_:") ||
	    streq(host, "public"))
		return;
	if (json_is_false(json_object_get(line, "resolved")))
		return;
	snprintf(rule, sizeof(rule), strchr(host, ':') ? "[%s]:%lld" : "%s:%lld", host,
		 json_int(line, "port"));

	json_t *tally = child_of(child_of(hosts, profile), rule);

	json_object_set_new(tally, verdict, json_integer(json_int(tally, verdict) + 1));
	if (streq(verdict, "refused") && address && text_is_made_of(address, CHARS_HEX ".:"))
		json_object_set_new(tally, "special", json_string(address));
}

static int by_text(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void print_rule(const char *rule, const json_t *tally)
{
	const char *special = json_text_or(tally, "special", NULL);

	printf("      - \"%s\"  #", rule);
	if (json_int(tally, "allowed"))
		printf(" allowed %lld%s", json_int(tally, "allowed"),
		       json_int(tally, "refused") ? "," : "");
	if (json_int(tally, "refused"))
		printf(" REFUSED %lld", json_int(tally, "refused"));
	if (special)
		printf("; %s is a special address, and would need a rule of its own", special);
	printf("\n");
}

void hosts_print(json_t *hosts)
{
	const char *profile, *rule;
	json_t *rules, *tally;

	json_object_foreach(hosts, profile, rules) {
		AUTO_FREE const char **sorted = calloc(json_object_size(rules), sizeof(*sorted));
		size_t count = 0;

		if (!sorted)
			continue;
		json_object_foreach(rules, rule, tally)
			sorted[count++] = rule;
		qsort(sorted, count, sizeof(*sorted), by_text);
		printf("    # For profile %s. Its jobs chose these, so keep only those that you "
		       "trust.\n    egress:\n",
		       profile);
		for (size_t i = 0; i < count; i++)
			print_rule(sorted[i], json_object_get(rules, sorted[i]));
	}
}
