#include "cli/ci/mask.h"

#include "tests/unit/unit.h"

#define TEXT_MAX 48

static void keep(struct buffer *out, struct slice shown)
{
	ck_assert_int_eq(buffer_append(out, shown.bytes, shown.size), 0);
}

/* The secrets have a comma between them. A piece of 0 is of a random size. */
static const char *masked(const char *list, const char *text, size_t piece, bool was_cut)
{
	static struct buffer out;
	AUTO_FREE char *copy = strdup(list);
	struct mask mask = { 0 };

	for (char *rest = copy; rest;)
		mask_add(&mask.secrets, strsep(&rest, ","));
	buffer_truncate(&out, 0);
	for (size_t size; *text; text += size) {
		size = strnlen(text, piece ?: 1 + (size_t)random() % 5);
		keep(&out, mask_feed(&mask, (struct slice){ (const uint8_t *)text, size }));
	}
	keep(&out, mask_end(&mask, was_cut));
	ck_assert_int_eq(buffer_append(&out, "", 1), 0);
	buffer_done(&mask.held);
	buffer_done(&mask.shown);
	while (mask.secrets.count)
		free(unconst(mask.secrets.items[--mask.secrets.count]));
	free(mask.secrets.items);
	return (const char *)buffer_bytes(&out);
}

START_TEST(secrets_are_hidden_whole)
{
	ck_assert_str_eq(masked("hunter2", "a hunter2, hunter", 1, false), "a ***, hunter");
	ck_assert_str_eq(masked("hunter2", "a hunt", 1, true), "a ***");
	ck_assert_str_eq(masked("abcd,cdef", "-abcdef-", 1, false), "-***-");
	ck_assert_str_eq(masked("ab,abcd", "abc abcd", 1, false), "***c ***");
	ck_assert_str_eq(masked("{\n  first\nsecond\n}", "{ first\r\nsecond }", 3, false),
			 "{ ***\r\n*** }");
	ck_assert_str_eq(masked("", "text", 1, false), "text");
}
END_TEST

START_TEST(only_what_may_be_a_secret_is_held_back)
{
	struct mask mask = { .secrets = { (const char *[]){ "secret" }, 1 } };
	const struct slice shown = mask_feed(&mask, slice_of_text("so sec"));

	ck_assert_uint_eq(shown.size, 3);
	buffer_done(&mask.held);
	buffer_done(&mask.shown);
}
END_TEST

static void fill(char *text, size_t length)
{
	for (size_t i = 0; i < length; i++)
		text[i] = "ab"[random() % 2];
}

START_TEST(any_cutting_gives_what_a_plain_search_does)
{
	srandom(1);
	for (int round = 0; round < 3000; round++) {
		char text[TEXT_MAX + 1] = "", list[] = "xxxx,xxxxxx", expected[4 * TEXT_MAX] = "",
				     *end = expected;
		bool is_hidden[TEXT_MAX] = { false };

		fill(text, TEXT_MAX);
		fill(list, 4);
		fill(list + 5, 6);
		for (size_t at = 0; at < TEXT_MAX; at++) {
			memset(is_hidden + at, true,
			       strncmp(text + at, list + 5, 6) == 0 ? 6
			       : strncmp(text + at, list, 4) == 0   ? 4
								    : 0);
			if (!is_hidden[at])
				*end++ = text[at];
			else if (at == 0 || !is_hidden[at - 1])
				end = stpcpy(end, "***");
		}
		ck_assert_str_eq(masked(list, text, 0, false), expected);
	}
}
END_TEST

SUITE(secrets_are_hidden_whole, only_what_may_be_a_secret_is_held_back,
      any_cutting_gives_what_a_plain_search_does)
