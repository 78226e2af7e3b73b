#include "supervisor/client/activity.h"

#include <stdio.h>

/* Past this, the tenant that has been quiet longest is forgotten. */
#define TENANTS_KEPT 128

static struct activity *table[TENANTS_KEPT];

const struct activity *activity_of(uint64_t tenant)
{
	for (size_t i = 0; i < COUNT(table) && table[i]; i++)
		if (table[i]->tenant == tenant)
			return table[i];
	return NULL;
}

/* Nothing is ever freed, so a mark stays safe to follow. NULL if memory ran out. */
static struct activity *find_or_make(uint64_t tenant)
{
	struct activity *found = unconst(activity_of(tenant)), **place = table;

	for (size_t i = 0; !found && i < COUNT(table) && *place; i++)
		if (!table[i] || table[i]->used_ms < (*place)->used_ms)
			place = &table[i];
	if (!found && (found = *place = *place ?: malloc(sizeof(**place))))
		*found = (struct activity){ .tenant = tenant };
	if (found)
		found->used_ms = now_ms();
	return found;
}

static void cut_at_a_character(char *text)
{
	text[strlen(text) - utf8_unfinished((const uint8_t *)text, strlen(text))] = '\0';
}

void activity_summarize(struct strings argv, char summary[static JOB_SUMMARY_MAX])
{
	bool is_shells =
		argv.count > 2 && streq(argv.items[0], "/bin/sh") && streq(argv.items[1], "-c");
	size_t used = 0;

	*summary = '\0';
	for (size_t i = is_shells ? argv.count - 1 : 0; i < argv.count && used < JOB_SUMMARY_MAX;
	     i++)
		used += (size_t)snprintf(summary + used, JOB_SUMMARY_MAX - used, "%s%.*s",
					 used ? " " : "", JOB_SUMMARY_MAX, argv.items[i]);
	if (used < JOB_SUMMARY_MAX)
		return;
	summary[JOB_SUMMARY_MAX - sizeof("...")] = '\0';
	cut_at_a_character(summary);
	memcpy(summary + strlen(summary), "...", sizeof("..."));
}

struct activity_mark activity_note_job(uint64_t tenant, const char *sandbox,
				       const struct job_request *job)
{
	static uint64_t serial;
	struct activity *activity = find_or_make(tenant);

	if (!activity)
		return (struct activity_mark){ 0 };

	struct past_job *past = &activity->jobs[activity->job_count++ % ACTIVITY_KEPT];

	*past = (struct past_job){ .serial = ++serial,
				   .started_unix_ms = clock_ms(CLOCK_REALTIME),
				   .tool = job->tool };
	snprintf(past->sandbox, sizeof(past->sandbox), "%s", sandbox);
	activity_summarize(job->argv, past->command);
	return (struct activity_mark){ past, serial };
}

void activity_note_end(struct activity_mark mark, const struct msg *ending)
{
	struct past_job *past = mark.job;

	if (!past || past->serial != mark.serial)
		return;
	past->state = ending->type == MSG_RESULT ? PAST_ENDED : PAST_REFUSED;
	if (past->state == PAST_REFUSED)
		return;
	past->status = ending->result.status;
	past->exit_code = ending->result.exit_code;
	past->signal = ending->result.signal;
	past->wall_ms = ending->result.wall_ms;
}

void activity_note_refusal(uint64_t tenant, const char *method, const char *path,
			   const struct error *err)
{
	/* Clients meet these two whenever they look before they act. */
	struct activity *activity = err->code == ERR_NOT_FOUND || err->code == ERR_CONFLICT
					    ? NULL
					    : find_or_make(tenant);

	if (!activity)
		return;

	struct past_refusal *past = &activity->refusals[activity->refusal_count++ % ACTIVITY_KEPT];

	*past = (struct past_refusal){ .unix_ms = clock_ms(CLOCK_REALTIME), .code = err->code };
	snprintf(past->request, sizeof(past->request), "%s %s", method, path);
	snprintf(past->message, sizeof(past->message), "%s", err->message);
	cut_at_a_character(past->message);
}
