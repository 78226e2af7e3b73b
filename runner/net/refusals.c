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

uint64_t refusals_count(void)
{
	return latest[NAMED_MAX].number;
}

void refusals_note(const char *destination)
{
	struct refusal refusal = { .number = refusals_count() + 1 };
	size_t replaced = NAMED_MAX;

	text_escape(refusal.destination, sizeof(refusal.destination), destination);
	while (replaced && !streq(latest[replaced].destination, refusal.destination))
		replaced--;
	memmove(latest + replaced, latest + replaced + 1, (NAMED_MAX - replaced) * sizeof(*latest));
	latest[NAMED_MAX] = refusal;
}

void refusals_name(uint64_t count, struct error *note)
{
	if (refusals_count() == count)
		return;
	error_append(note, "%sthe sandbox's `egress` does not allow ", *note->message ? "; " : "");
	for (size_t i = 1; i <= NAMED_MAX; i++)
		if (latest[i].number > count)
			error_append(note, "%s%s", latest[i].destination,
				     i < NAMED_MAX ? ", " : "");
	if (latest[0].number > count)
		error_append(note, " and others");
}
