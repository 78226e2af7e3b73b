/* port. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/client.h"
#include "cli/commands.h"
#include "cli/forward.h"
#include "cli/table.h"
#include "common/base/units.h"

struct wanted {
	uint64_t port, host_port;
	const char *protocol;
};

static bool parse_number(const char *text, uint64_t *port)
{
	struct error unused;

	return quantity_parse(UNIT_COUNT, text, port, &unused) == 0 && *port && *port <= UINT16_MAX;
}

static int parse_wanted(const char *word, struct wanted *wanted, struct error *err)
{
	const char *slash = strchr(word, '/');
	char numbers[32], *inside = numbers;

	*wanted = (struct wanted){ .protocol = slash ? slash + 1 : "tcp" };
	snprintf(numbers, sizeof(numbers), "%.*s", (int)strcspn(word, "/"), word);
	if ((!strchr(numbers, ':') || parse_number(strsep(&inside, ":"), &wanted->host_port)) &&
	    parse_number(inside, &wanted->port) &&
	    (streq(wanted->protocol, "tcp") || streq(wanted->protocol, "udp")))
		return 0;
	return error_set(err, ERR_INVALID,
			 "\"%.100s\" is not a port such as 8000, 9000:8000 or 53/udp", word);
}

static int list(const struct options *options, struct error *err)
{
	static const struct column columns[] = { { "inside", "PORT" },
						 { "outside", "PUBLISHED AT" } };
	AUTO_JSON json_t *answer =
		client_ask("GET", options->operands.items[0], "/ports", NULL, err);
	json_t *port;
	size_t index;

	if (!answer)
		return -1;
	if (options->json)
		return json_print(answer);
	json_array_foreach(json_object_get(answer, "ports"), index, port) {
		json_object_set_new(port, "inside",
				    json_sprintf("%lld/%s", json_int(port, "port"),
						 json_text_or(port, "protocol", "")));
		json_object_set_new(port, "outside",
				    json_sprintf("127.0.0.1:%lld", json_int(port, "host_port")));
	}
	table_print(json_object_get(answer, "ports"), columns, COUNT(columns));
	return 0;
}

static int publish(const struct options *options, const struct wanted *wanted, struct error *err)
{
	AUTO_JSON json_t *body = json_pack("{ss}", "protocol", wanted->protocol);
	AUTO_JSON json_t *answer = NULL;

	json_set_number(body, "port", wanted->port);
	json_set_number(body, "host_port", wanted->host_port);
	if (!(answer = client_ask("POST", options->operands.items[0], "/ports", body, err)))
		return -1;
	if (options->json)
		return json_print(answer);
	printf("127.0.0.1:%lld\n", json_int(answer, "host_port"));
	return 0;
}

static int withdraw(const char *sandbox, const struct wanted *wanted, struct error *err)
{
	AUTO_FREE char *path =
		xasprintf("/ports/%" PRIu64 "?protocol=%s", wanted->port, wanted->protocol);

	return client_tell("DELETE", sandbox, path, NULL, err);
}

int command_port(struct options *options, struct error *err)
{
	const char *sandbox = options->operands.items[0];
	struct wanted wanted;

	if (options->forward && options->remove)
		return error_set(err, ERR_INVALID, "give only one of --forward and --remove");
	if (options->operands.count == 1)
		return options->forward || options->remove
			       ? error_set(err, ERR_INVALID, "the port is missing")
			       : list(options, err);
	if (parse_wanted(options->operands.items[1], &wanted, err) < 0)
		return -1;
	if (options->remove)
		return withdraw(sandbox, &wanted, err);
	if (!options->forward)
		return publish(options, &wanted, err);
	if (streq(wanted.protocol, "udp"))
		return error_set(err, ERR_INVALID,
				 "--forward carries only TCP; a UDP port can be published");
	return forward_port(sandbox, (uint16_t)wanted.port,
			    (uint16_t)(wanted.host_port ?: wanted.port), err);
}
