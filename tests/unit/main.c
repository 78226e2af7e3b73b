#include <ftw.h>
#include <stdio.h>

#include "tests/unit/unit.h"

static char scratch[] = "/tmp/cordon-unit-XXXXXX";

size_t random_below(size_t limit)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005U + 1442695040888963407U;
	return (state >> 33) % limit;
}

void enter_scratch_directory(void)
{
	char own[] = "test-XXXXXX";

	ck_assert(chdir(scratch) == 0 && mkdtemp(own) && chdir(own) == 0);
}

static int remove_one(const char *path, const struct stat *status UNUSED, int type UNUSED,
		      struct FTW *walk UNUSED)
{
	return remove(path);
}

int main(void)
{
	Suite *suite = suite_create(program_invocation_short_name);
	TCase *tests = tcase_create("all");

	if (!mkdtemp(scratch))
		return 1;
	add_tests(tests);
	tcase_set_timeout(tests, 60);
	suite_add_tcase(suite, tests);

	SRunner *runner = srunner_create(suite);

	srunner_run_all(runner, CK_NORMAL);

	int failed = srunner_ntests_failed(runner);

	srunner_free(runner);
	return nftw(scratch, remove_one, 16, FTW_DEPTH | FTW_PHYS) != 0 || failed;
}
