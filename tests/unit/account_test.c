#include "broker/core/accounts/account.h"
#include "broker/core/base/core.h"
#include "broker/policy/check.h"
#include "broker/policy/load.h"
#include "tests/unit/unit.h"

static size_t account_total(void)
{
	const struct account *account;
	size_t total = 0;

	LIST_FOREACH(account, &accounts, entry)
		total++;
	return total;
}

START_TEST(a_withdrawn_account_is_freed_once_nothing_holds_it)
{
	struct account *held = NULL;
	struct error err;

	core.policy =
		policy_parse(slice_of("{version: 1, profiles: {a: {backend: local}}}"), "p", &err);
	policy_follow(core.policy, &(struct policy){ 0 });

	uint64_t present = core.policy->tenants->id;

	ck_assert_ptr_nonnull(account_open(present, "present", NULL, &err));
	account_hold(&held, account_open(present + 1, "held", NULL, &err));
	ck_assert_ptr_nonnull(account_open(present + 2, "gone", NULL, &err));
	accounts_collect();
	ck_assert_uint_eq(account_total(), 2);
	account_hold(&held, NULL);
	accounts_collect();
	ck_assert_uint_eq(account_total(), 1);
	ck_assert_str_eq(LIST_FIRST(&accounts)->name, "present");
}
END_TEST

SUITE(a_withdrawn_account_is_freed_once_nothing_holds_it)
