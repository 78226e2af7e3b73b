#include "runner/jobs/marker.h"
#include "tests/unit/unit.h"

START_TEST(a_revocation_before_the_set_up_finds_no_job)
{
	marker_revoke(0);
	ck_assert(!marker_kill_revoked());
}
END_TEST

SUITE(a_revocation_before_the_set_up_finds_no_job)
