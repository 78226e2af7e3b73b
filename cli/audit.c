/* audit: reads the log's files itself, so it needs no server, and only their permissions. */
#include <signal.h>

#include "cli/commands.h"
#include "cli/json.h"
#include "cli/misc.h"
#include "cli/server.h"
#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/units.h"

#define FORMAT_VERSION 1

/* Enough for what --json prints. A longer line is read in pieces, none of which is whole. */
#define LINE_BYTES_MAX (8 * MIB)

static const char *events[] = { "server",  "create",   "ready",    "end",     "job",
				"file",    "result",   "renew",    "token",   "remove",
				"refused", "repeated", "gc",       "swept",   "lost",
				"egress",  "publish",  "withdraw", "expire",  "stop",
				"signal",  "lookup",   "reload",   "restart", "unknown" };

static struct {
	const struct options *options;
	char since[32]; /* times are UTC in one format, so they compare as text */
	size_t shown;
	json_t *hosts;     /* for --egress */
	json_t *running;   /* for --status: each call's first line, until its result comes */
	json_t *named_ids; /* the sandboxes that have had the name that was asked for */
} filter;

static void read_since(const char *text)
{
	struct tm parts = { 0 };
	const char *rest = strptime(text, "%Y-%m-%d", &parts);
	struct error err;
	uint64_t ago_ms;

	if (rest && *rest == 'T')
		rest = strptime(rest, "T%H:%M:%S", &parts) ?: strptime(rest, "T%H:%M", &parts);
	if (!rest || (*rest && !streq(rest, "Z"))) {
		if (quantity_parse(UNIT_MS, text, &ago_ms, &err) < 0)
			fatal("--since: \"%.64s\" is not a time such as 2h, 2030-01-31 or "
			      "2030-01-31T09:00",
			      text);

		uint64_t now = clock_ms(CLOCK_REALTIME);

		gmtime_r(&(time_t){ (time_t)((now - MIN(ago_ms, now)) / SECOND_MS) }, &parts);
	}
	strftime(filter.since, sizeof(filter.since), "%Y-%m-%dT%H:%M:%S", &parts);
}

static void check_choice(const char *flag, const char *word, struct strings choices)
{
	const char *known = choices.items[0];

	if (strings_contain(choices, word))
		return;
	for (size_t i = 1; i < choices.count; i++)
		known = xasprintf("%s, %s", known, choices.items[i]);
	fatal("--%s: \"%.64s\" is not one of: %s", flag, word, known);
}

static void check_status(const char *status)
{
	struct strings known = { 0 };

	for (size_t i = 0; i < JOB_STATUS_COUNT; i++)
		strings_add(&known, job_status_names[i]);
	strings_add(&known, "failed");
	if (!text_is_made_of(status, CHARS_DIGIT))
		check_choice("status", status, known);
}

/* A per_user tenant's name stands for all of its users. */
static bool is_tenant(const json_t *line, const char *field, const char *wanted)
{
	const char *rest = after_prefix(json_text_or(line, field, ""), wanted);

	return rest && (!*rest || *rest == '/');
}

static bool passes(const json_t *line)
{
	const struct options *options = filter.options;
	const char *sandbox = json_text_or(line, "sandbox", "");

	return strcmp(json_text_or(line, "time", ""), filter.since) >= 0 &&
	       (!options->profile || json_text_is(line, "profile", options->profile)) &&
	       (!options->event || json_text_is(line, "event", options->event)) &&
	       (!options->job || json_text_is(line, "job", options->job)) &&
	       (!options->tenant || is_tenant(line, "tenant", options->tenant) ||
		is_tenant(line, "owner", options->tenant)) &&
	       (!options->name || streq(sandbox, options->name) ||
		json_object_get(filter.named_ids, sandbox));
}

/* Whatever a tenant wrote stays quoted, and in ASCII. */
static void print_value(const json_t *value)
{
	AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII |
							 JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));

	for (const char *at = text ?: ""; *at; at++)
		if (*at == '\x7f')
			fputs("\\u007F", stdout);
		else
			putchar(*at);
}

static void print_for_people(json_t *line)
{
	static const struct {
		const char *field;
		int width;
	} leading[] = { { "time", 0 }, { "tenant", 12 }, { "event", 8 }, { "sandbox", 0 } };
	char text[256];
	const char *key;
	json_t *value;

	for (size_t i = 0; i < COUNT(leading); i++) {
		text_escape(text, sizeof(text), json_text_or(line, leading[i].field, "-"));
		/*
		 * A refusal names its sandbox as the caller did, and a space there would forge a
		 * field.
		 */
		if (strchr(text, ' '))
			strcpy(text, "-");
		else
			json_object_del(line, leading[i].field);
		printf("%s%-*s", i ? " " : "", leading[i].width, text);
	}
	json_object_del(line, "v");
	json_object_foreach(line, key, value) {
		text_escape(text, sizeof(text), key);
		printf(" %s=", text);
		print_value(value);
	}
}

static json_t *child_of(json_t *object, const char *key)
{
	if (!json_object_get(object, key))
		json_object_set_new(object, key, json_object());
	return json_object_get(object, key);
}

/* For --egress. Counts an `egress` line under its profile and its host. */
static void count_host(json_t *hosts, const json_t *line)
{
	const char *profile = json_text_or(line, "profile", ""),
		   *host = json_text_or(line, "host", "");
	const char *address =
		json_string_value(json_array_get(json_object_get(line, "addresses"), 0));
	const char *verdict = json_flag(line, "allowed") ? "allowed" : "refused";

	/* A job chose the host, and as a rule this name would allow every other. */
	if (!text_is_name(profile) || !text_is_made_of(host, CHARS_ALNUM ".-_:") ||
	    streq(host, "public"))
		return;
	if (json_is_false(json_object_get(line, "resolved")))
		return;
	/* A lookup that was refused has no port. */
	const char *rule = !json_int(line, "port")
				   ? host
				   : FORMAT(strchr(host, ':') ? "[%s]:%lld" : "%s:%lld", host,
					    json_int(line, "port"));
	json_t *tally = child_of(child_of(hosts, profile), rule);

	json_object_set_new(tally, verdict, json_integer(json_int(tally, verdict) + 1));
	if (streq(verdict, "refused") && address && text_is_made_of(address, CHARS_HEX ".:"))
		json_object_set_new(tally, "special", json_string(address));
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

/* As lines to paste into a policy. */
static void print_hosts(json_t *hosts)
{
	const char *profile, *rule;
	json_t *rules, *tally;

	json_object_foreach(hosts, profile, rules) {
		/* jansson sorts only as it writes, and keeps the order that it reads. */
		AUTO_FREE char *text = json_dumps(rules, JSON_SORT_KEYS);
		AUTO_JSON json_t *sorted = json_loads(text, 0, NULL);

		printf("    # For profile %s. Its jobs chose these, so keep only those that you "
		       "trust.\n    egress:\n",
		       profile);
		json_object_foreach(sorted, rule, tally)
			print_rule(rule, tally);
	}
}

static void show_if_it_passes(json_t *line)
{
	if (!line || !passes(line))
		return;
	filter.shown++;
	if (filter.options->lists_egress) {
		count_host(filter.hosts, line);
		return;
	}
	if (filter.options->json)
		print_value(line);
	else
		print_for_people(line);
	if (putchar('\n') == EOF)
		fatal("write the output: %m");
}

static bool has_status(const json_t *result, const char *status)
{
	const json_t *code = json_object_get(result, "exit_code");

	return json_text_is(result, "status", status) ||
	       (code && streq(FORMAT("%lld", json_integer_value(code)), status));
}

/* A result does not say what was run, so the line that does is shown before it. */
static void show_by_status(json_t *line)
{
	const char *call =
		FORMAT("%.64s %lld", json_text_or(line, "sandbox", ""), json_int(line, "call"));

	if (json_text_is(line, "event", "job") || json_text_is(line, "event", "file"))
		json_object_set(filter.running, call, line);
	if (!json_text_is(line, "event", "result"))
		return;
	if (has_status(line, filter.options->status)) {
		show_if_it_passes(json_object_get(filter.running, call));
		show_if_it_passes(line);
	}
	json_object_del(filter.running, call);
}

/* Takes the entry, if there is one, and leaves NULL. */
static void show(json_t **entry)
{
	AUTO_JSON json_t *line = *entry;
	const char *name = filter.options->name;

	*entry = NULL;
	if (name && json_text_is(line, "name", name))
		json_object_set_new(filter.named_ids, json_text_or(line, "sandbox", ""),
				    json_true());
	(filter.options->status ? show_by_status : show_if_it_passes)(line);
}

static int append_text(json_t *text, const json_t *more)
{
	if (!json_is_string(text) || !json_is_string(more))
		return -1;

	AUTO_JSON json_t *both =
		json_sprintf("%s%s", json_string_value(text), json_string_value(more));

	return json_string_set(text, json_string_value(both));
}

/* Continues a text, or the last item of a list, from where it was cut. */
static int append_field(json_t *entry, const char *key, json_t *more)
{
	json_t *begun = json_object_get(entry, key);

	if (!begun)
		return json_object_set(entry, key, more);
	if (!json_is_array(begun))
		return append_text(begun, more);
	if (append_text(json_array_get(begun, json_array_size(begun) - 1),
			json_array_get(more, 0)) < 0)
		return -1;
	json_array_remove(more, 0);
	return json_array_extend(begun, more);
}

/* Adds the line to the entry, if it is that part of it. With its last, an entry is not `cut`. */
static bool join(json_t *entry, json_t *line, json_int_t part)
{
	static const char *repeated[] = {
		"v", "time", "event", "tenant", "sandbox", "call", "part"
	};
	const char *key;
	json_t *value;

	if (!json_text_is(line, "event", "continued") || json_int(line, "part") != part ||
	    part > json_int(entry, "parts") ||
	    !json_equal(json_object_get(entry, "time"), json_object_get(line, "time")))
		return false;
	json_object_foreach(line, key, value)
		if (!strings_contain((struct strings){ repeated, COUNT(repeated) }, key) &&
		    append_field(entry, key, value) < 0)
			return false;
	if (part == json_int(entry, "parts")) {
		json_object_del(entry, "cut");
		json_object_del(entry, "parts");
	}
	return true;
}

static void filter_stream(FILE *in, const char *path)
{
	static char text[LINE_BYTES_MAX];
	json_t *entry = NULL; /* while parts of it are still to come */
	json_int_t parts_read = 0;
	size_t damaged = 0;

	while (fgets(text, sizeof(text), in)) {
		AUTO_JSON json_t *line = json_loads(text, 0, NULL);
		json_int_t version = json_int(line, "v");

		if (!damaged && after_prefix(text, "\x1f\x8b"))
			fatal("%s is compressed; run: zcat FILE | cordon audit -", path);
		if (version > FORMAT_VERSION)
			fatal("%s has lines of version %lld, from a later Cordon", path, version);
		damaged += version < 1 && *text != '\n';
		if (version < 1)
			continue;
		if (!join(entry, line, ++parts_read)) {
			show(&entry);
			entry = json_incref(line);
			parts_read = 1;
		}
		if (!json_int(entry, "parts"))
			show(&entry);
	}
	if (ferror(in))
		fatal("read %s: %m", path);
	if (damaged)
		log_line("warning: %s: lines that are torn or not Cordon's were skipped: %zu", path,
			 damaged);
	show(&entry);
}

static void filter_file(const char *path)
{
	FILE *in = streq(path, "-") ? stdin : fopen(path, "re");

	if (!in && errno == EACCES)
		fatal("open %s: %m; only the server's user can read it", path);
	if (!in)
		fatal("open %s: %m; a server that has --policy keeps one in its state_dir, which "
		      "is "
		      "different for each user",
		      path);
	filter_stream(in, path);
	if (in != stdin)
		fclose(in);
}

/* Rotation has left the day before under the next name, and perhaps no current file yet. */
static int filter_latest(const char *policy, struct error *err)
{
	AUTO_FREE char *path = server_ask(&(struct options){ .policy = policy },
					  (const char *[]){ "--audit-path", NULL }, err);

	if (!path)
		return -1;

	const char *rotated = FORMAT("%s.1", path);
	bool has_rotated = access(rotated, F_OK) == 0;

	if (access(FORMAT("%s.2.gz", path), F_OK) == 0)
		log_line("older lines are not searched; for those, run: zcat %s.*.gz | cordon "
			 "audit -",
			 path);
	if (has_rotated)
		filter_file(rotated);
	if (!has_rotated || access(path, F_OK) == 0)
		filter_file(path);
	return 0;
}

static void hint_at_filters(const struct options *options)
{
	if (options->lists_egress)
		log_line("no job asked for a host; only a profile that has `egress` gives jobs a "
			 "way to ask");
	else if (options->job)
		log_line("no line matches; only a streamed or background job has an id");
	else if (options->tenant && !strchr(options->tenant, '/'))
		log_line("no line matches; one user of a per_user tenant is TENANT/USER");
	else if (options->name)
		log_line("no line matches; a name is known only from the sandbox's create line, so "
			 "try its id");
}

int command_audit(struct options *options, struct error *err)
{
	if (options->lists_egress &&
	    (options->event || options->json || options->status || options->job))
		fatal("--egress: for the lines themselves, use --event egress");
	if (options->profile && !options->lists_egress)
		fatal("--profile: it is only for --egress");
	if (options->policy && options->operands.count)
		fatal("give either --policy or files");
	if (options->lists_egress)
		options->event = "egress";
	if (options->event)
		check_choice("event", options->event, (struct strings){ events, COUNT(events) });
	if (options->status)
		check_status(options->status);
	if (options->since)
		read_since(options->since);
	filter.options = options;
	filter.hosts = json_object();
	filter.running = json_object();
	filter.named_ids = json_object();
	/* As with any filter, a reader such as `head` may leave early. */
	signal(SIGPIPE, SIG_DFL);
	for (size_t i = 0; i < options->operands.count; i++)
		filter_file(options->operands.items[i]);
	if (!options->operands.count && filter_latest(options->policy, err) < 0)
		return -1;
	print_hosts(filter.hosts);
	if (!filter.shown)
		hint_at_filters(options);
	return 0;
}
