#include "broker/core/audit/refusals.h"

#include "broker/core/accounts/quota.h"
#include "broker/core/audit/line.h"

#define UNKNOWN_IN_A_MINUTE_MAX 64

/* Those whom the log has named in the present minute. */
static char unknown[UNKNOWN_IN_A_MINUTE_MAX][VIA_SIZE];
static size_t unknown_count;

static bool is_newly_seen(const struct credential *credential)
{
	char via[VIA_SIZE];

	line_format_via(credential, via);
	for (size_t i = 0; i < unknown_count; i++)
		if (streq(unknown[i], via))
			return false;
	if (!*via || unknown_count == COUNT(unknown))
		return false;
	memcpy(unknown[unknown_count++], via, sizeof(via));
	return true;
}

static bool deserves_line(const struct caller *caller, enum error_code code)
{
	struct account *account = caller->account;
	struct error spent;

	if (account == &host_account)
		return !account->was_listed[code];
	return quota_check_audit_share(account, caller->credential.sandbox, 0, &spent) == 0 &&
	       (code != ERR_OVER_QUOTA || !account->was_listed[code]);
}

void audit_refusal(const struct caller *caller, const struct msg *request, const struct error *err)
{
	struct account *account = caller->account;
	bool is_new = account == &host_account && is_newly_seen(&caller->credential);
	struct line line;

	account_count(account, COUNTER_REFUSED + err->code, 1);
	if (!deserves_line(caller, err->code)) {
		account->unlisted[err->code]++;
		/* Or one client's 401s would hide the use of a revoked key. */
		if (is_new) {
			line_begin(&line, "unknown", account, &caller->credential);
			line_write(&line);
		}
		return;
	}
	account->was_listed[err->code] = true;
	line_begin(&line, "refused", account, &caller->credential);
	line_set_text(&line, "request",
		      request->type == MSG_REMOVE && request->removal.only_stops
			      ? "STOP"
			      : msg_name(request->type));
	line_set_text(&line, "sandbox", request->sandbox ?: "");
	line_set_text(&line, "code", error_code_names[err->code]);
	line_set_text(&line, "message", err->message);
	if (request->type == MSG_EXEC)
		line_set_texts(&line, "argv", request->job.argv, "");
	else if (request->type == MSG_FILE)
		line_set_text(&line, "path", request->file.path);
	line_write_within_quota(&line);
}

static void sum_up(struct account *account)
{
	struct line line = { 0 };
	bool has_any = false;

	for (size_t code = 0; code < ERR_COUNT; code++) {
		if (account->unlisted[code] && !has_any) {
			line_begin(&line, "repeated", account, NULL);
			has_any = true;
		}
		if (account->unlisted[code])
			line_set_number(&line, error_code_names[code], account->unlisted[code]);
		account->unlisted[code] = 0;
		account->was_listed[code] = false;
	}
	/* One a minute is no danger to the disk, yet more than a small max_audit. */
	line.account = &host_account;
	if (has_any)
		line_write(&line);
}

void audit_sum_up(void)
{
	struct account *account;

	lines_settle(AUDIT_PLAIN);
	unknown_count = 0;
	sum_up(&host_account);
	LIST_FOREACH(account, &accounts, entry)
		sum_up(account);
}
