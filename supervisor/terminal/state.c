#include "supervisor/terminal/state.h"

#include <sodium.h>
#include <strings.h>

#include "supervisor/http/memo.h"

#define SANDBOX_PREFIX "open-webui"

/* From a sandbox and a chat to its folder. */
static struct memos folders = TAILQ_HEAD_INITIALIZER(folders);

const char *terminal_text(const struct exchange *exchange, const char *name, const char *fallback)
{
	const json_t *member = json_object_get(exchange->parsed, name);
	const char *text = json_is_plain_text(member) ? json_string_value(member)
						      : request_parameter(exchange, name);

	return text && *text ? text : fallback;
}

bool terminal_switch(const struct exchange *exchange, const char *name, bool fallback)
{
	const char *text = terminal_text(exchange, name, NULL);

	return text ? strcasecmp(text, "true") == 0 || streq(text, "1") : fallback;
}

double terminal_number(const struct exchange *exchange, const char *name, double fallback)
{
	const char *text = terminal_text(exchange, name, NULL);
	double number = text ? strtod(text, NULL) : fallback;

	return number >= 0 ? MIN(number, (double)JSON_INTEGER_MAX) : fallback;
}

const char *terminal_chat(const struct exchange *exchange)
{
	return exchange_header(exchange, "X-Session-Id") ?: "";
}

#define FOLDER_KEY(exchange) FORMAT("%s %.128s", (exchange)->sandbox, terminal_chat(exchange))

const char *terminal_path(struct exchange *exchange, const char *path)
{
	const char *folder = memo_get(&folders, exchange->connection->tenant, FOLDER_KEY(exchange));

	return !path || !folder || !*folder || *path == '/' || path_is_within(path, "~")
		       ? path
		       : arena_printf(&exchange->arena, "%s/%s", folder, path);
}

int terminal_set_folder(const struct exchange *exchange, const char *path)
{
	return memo_put(&folders, exchange->connection->tenant, FOLDER_KEY(exchange), path);
}

/* An id that is no name is hashed, after another mark, so that no two share a sandbox. */
void terminal_choose_sandbox(struct exchange *exchange)
{
	const char *user = exchange_setting(exchange, "X-User-Id") ?: request_parameter(exchange, "user_id") ?: "";
	const char *name = FORMAT(SANDBOX_PREFIX "%s%.200s", *user ? "-" : "", user);
	uint8_t hash[crypto_generichash_BYTES_MIN];
	char hex[2 * sizeof(hash) + 1];

	crypto_generichash(hash, sizeof(hash), (const uint8_t *)user, strlen(user), NULL, 0);
	snprintf(exchange->sandbox, sizeof(exchange->sandbox), "%.64s",
		 text_is_name(name) ? name
				    : FORMAT(SANDBOX_PREFIX ".%s",
					     sodium_bin2hex(hex, sizeof(hex), hash, sizeof(hash))));
}

void terminal_reply_status(struct exchange *exchange, const char *status)
{
	reply_json(exchange, MHD_HTTP_OK, json_pack("{ss}", "status", status));
}

struct background *terminal_find_job(struct exchange *exchange, bool is_shell)
{
	struct background *job = background_of(handle_find(exchange, exchange->job));

	if (job && streq(job->handle.command, TERMINAL_SHELL_SUMMARY) == is_shell &&
	    !(is_shell && job->ended_ms))
		return job;
	reply_failure(exchange, ERR_NOT_FOUND, "there is no %s \"%s\"",
		      is_shell ? "terminal" : "process", exchange->job);
	return NULL;
}
