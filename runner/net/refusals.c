#include "runner/net/refusals.h"

#include "common/base/text.h"
#include "common/wire/message.h"

#define NAMED_MAX 5

struct refusal {
	uint64_t number; /* of the last for this destination; 0 in an unused entry */
	char destination[HOST_NAME_LENGTH_MAX + sizeof("[]:65535")];
};

/* The latest is last. The one beyond those that are named shows that there were others. */
static struct refusal latest[1 + NAMED_MAX];

static uint64_t count, failure_number;
static char failure[ERROR_MESSAGE_MAX / 2];

uint64_t refusals_count(void)
{
	return count;
}

void refusals_note_failure(const char *why)
{
	failure_number = ++count;
	text_escape(failure, sizeof(failure), why);
}

void refusals_note(const char *destination)
{
	struct refusal refusal = { .number = ++count };
	size_t replaced = NAMED_MAX;

	text_escape(refusal.destination, sizeof(refusal.destination), destination);
	while (replaced && !streq(latest[replaced].destination, refusal.destination))
		replaced--;
	memmove(latest + replaced, latest + replaced + 1, (NAMED_MAX - replaced) * sizeof(*latest));
	latest[NAMED_MAX] = refusal;
}

void refusals_name(uint64_t since, bool has_failed, struct error *note)
{
	if (has_failed && failure_number > since)
		error_append(note, "%s%s", *note->message ? "; " : "", failure);
	if (latest[NAMED_MAX].number <= since)
		return;
	error_append(note, "%sthe sandbox's `egress` does not allow ", *note->message ? "; " : "");
	for (size_t i = 1; i <= NAMED_MAX; i++)
		if (latest[i].number > since)
			error_append(note, "%s%s", latest[i].destination,
				     i < NAMED_MAX ? ", " : "");
	if (latest[0].number > since)
		error_append(note, " and others");
}
