#include "broker/core/workspace/record.h"

#include <inttypes.h>
#include <stdio.h>

void record_name_user(const struct account *account, char user[static NAME_MAX_LENGTH + 1])
{
	*user = '\0';
	if (account->person.name)
		snprintf(user, NAME_MAX_LENGTH + 1, "%" PRIu64 ":%s", account->person.uid,
			 account->person.name_hash);
}

bool record_belongs_to(const struct record *record, const struct account *account)
{
	char user[NAME_MAX_LENGTH + 1];

	if (!streq(record->tenant, account->name))
		return false;
	record_name_user(account, user);
	return streq(record->user, user);
}
