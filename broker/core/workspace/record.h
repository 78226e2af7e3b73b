/* Whose a stored thing is. */
#pragma once

#include "broker/core/accounts/account.h"

/* For a record's `user`. A user's name can pass to another uid, and a uid to another name. */
void record_name_user(const struct account *account, char user[static NAME_MAX_LENGTH + 1]);

/* By name alone; see owners.h. */
bool record_belongs_to(const struct record *record, const struct account *account);
