/* Each *_test.c lists its tests with SUITE(). Check runs every test in a process of its own. */
#pragma once

#include <check.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

void add_tests(TCase *tests);

#define SUITE(...)                                                                                 \
	void add_tests(TCase *tests)                                                               \
	{                                                                                          \
		const TTest *all[] = { __VA_ARGS__ };                                              \
                                                                                                   \
		for (size_t i = 0; i < COUNT(all); i++)                                            \
			tcase_add_test(tests, all[i]);                                             \
	}

#define assert_says(err, words)                                                                    \
	ck_assert_msg(strstr((err).message, (words)), "\"%s\" lacks \"%s\"", (err).message, (words))

static inline struct slice slice_of(const char *text)
{
	return (struct slice){ (const uint8_t *)text, strlen(text) };
}

/* Seeded: the same numbers on every run. */
size_t random_below(size_t limit);

/* Makes a directory, enters it, and has it removed when the test ends. */
void enter_scratch_directory(void);
