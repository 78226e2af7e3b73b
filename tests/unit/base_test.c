#include "common/base/base64.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "tests/unit/unit.h"

#include <sodium.h>

START_TEST(quantities_read_as_people_write_them)
{
	static const struct {
		enum unit unit;
		const char *text;
		uint64_t value;
	} cases[] = {
		{ UNIT_BYTES, "512m", 512 * MIB },  { UNIT_BYTES, "512M", 512 * MIB },
		{ UNIT_BYTES, "512MB", 512 * MIB }, { UNIT_BYTES, "512Mi", 512 * MIB },
		{ UNIT_BYTES, "1.5g", 1536 * MIB }, { UNIT_BYTES, "4 GiB", 4 * GIB },
		{ UNIT_BYTES, "100", 100 },         { UNIT_MS, "500ms", 500 },
		{ UNIT_MS, "1h30m", 5400000 },      { UNIT_MS, "1d 2h05min 1s", 93901000 },
		{ UNIT_MS, "0.5s", 500 },           { UNIT_MS, "5m", 300000 },
		{ UNIT_MS, "none", UNLIMITED },     { UNIT_MILLICPUS, "0.25", 250 },
		{ UNIT_MILLICPUS, "2", 2000 },      { UNIT_COUNT, "0", 0 },
	};
	struct error err;
	uint64_t value;

	for (size_t i = 0; i < COUNT(cases); i++) {
		ck_assert_int_eq(quantity_parse(cases[i].unit, cases[i].text, &value, &err), 0);
		ck_assert_uint_eq(value, cases[i].value);
	}
}
END_TEST

START_TEST(doubtful_quantities_are_refused)
{
	static const char *const sizes[] = { "",
					     "m",
					     "-1",
					     "010",
					     "1e3",
					     "0x10",
					     "1,5g",
					     "1.5",
					     "512x",
					     " 1",
					     "none",
					     "1.g",
					     "99999999999999999999",
					     "16777216t" };
	struct error err;
	uint64_t value;

	for (size_t i = 0; i < COUNT(sizes); i++)
		ck_assert_msg(quantity_parse(UNIT_BYTES, sizes[i], &value, &err) < 0, "%s",
			      sizes[i]);
	for (const char *const *text = (const char *[]){ "10", "1h30", "30m1h", "1m1m", NULL };
	     *text; text++)
		ck_assert_int_lt(quantity_parse(UNIT_MS, *text, &value, &err), 0);
	assert_says(err, "10s");
}
END_TEST

START_TEST(quantities_read_back_as_printed)
{
	struct error err;
	uint64_t back;

	for (int i = 0; i < 4000; i++) {
		enum unit unit = (enum unit)random_below(4);
		uint64_t value = random_below(5000) << random_below(49);

		ck_assert_int_eq(quantity_parse(unit, QUANTITY(unit, value), &back, &err), 0);
		ck_assert_uint_eq(back, value);
	}
	ck_assert_str_eq(QUANTITY(UNIT_MILLICPUS, 115001500150000), "115001500150");
	ck_assert_str_eq(QUANTITY(UNIT_MILLICPUS, 10050), "10.05");
	ck_assert_str_eq(QUANTITY(UNIT_MILLICPUS, 0), "0");
}
END_TEST

START_TEST(the_largest_quantity_is_the_same_with_any_suffix)
{
	static const struct {
		enum unit unit;
		const char *largest, *next;
		uint64_t value;
	} cases[] = {
		{ UNIT_COUNT, "4611686018427387903", "4611686018427387904", UNLIMITED - 1 },
		{ UNIT_MILLICPUS, "4611686018427387903m", "4611686018427387904m", UNLIMITED - 1 },
		{ UNIT_MILLICPUS, "4611686018427387.903", "4611686018427387.904", UNLIMITED - 1 },
		{ UNIT_MS, "4611686018427387s", "4611686018427388s", UNLIMITED - 904 },
		{ UNIT_BYTES, "4194303t", "4194304t", UNLIMITED - 1024 * GIB },
	};
	struct error err;
	uint64_t value;

	for (size_t i = 0; i < COUNT(cases); i++) {
		ck_assert_int_eq(quantity_parse(cases[i].unit, cases[i].largest, &value, &err), 0);
		ck_assert_uint_eq(value, cases[i].value);
		ck_assert_int_lt(quantity_parse(cases[i].unit, cases[i].next, &value, &err), 0);
		assert_says(err, "too large");
	}
}
END_TEST

START_TEST(utf8_is_strict)
{
	static const char *const invalid[] = { "\x80",         "\xc0\x80",         "\xe0\x80\x80",
					       "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe2\x98" };

	for (size_t i = 0; i < COUNT(invalid); i++)
		ck_assert_uint_eq(utf8_char_length(slice_of(invalid[i]).bytes, strlen(invalid[i])),
				  0);
	ck_assert_uint_eq(utf8_char_length(slice_of("😀").bytes, 4), 4);
	for (size_t size = 0; size <= 4; size++)
		ck_assert_uint_eq(utf8_unfinished(slice_of("😀").bytes, size), size % 4);
	ck_assert_uint_eq(utf8_unfinished(slice_of("\xed\xa0").bytes, 2), 0);
}
END_TEST

START_TEST(escaped_text_cannot_steer_a_terminal)
{
	char out[64], small[8];

	text_escape(out, sizeof(out), "é\n\x1b[\xc2\x9b\xff");
	ck_assert_str_eq(out, "é\\x0a\\x1b[\\xc2\\x9b\\xff");
	text_escape(small, sizeof(small), "\n\n\n\n");
	ck_assert_str_eq(small, "\\x0a");
}
END_TEST

START_TEST(paths_are_compared_by_whole_parts)
{
	static const char *const unclean[] = {
		"", "/", "a", "/a/", "//a", "/a/./b", "/a/..", "/.."
	};

	for (size_t i = 0; i < COUNT(unclean); i++)
		ck_assert_msg(!path_is_clean(unclean[i]), "%s", unclean[i]);
	ck_assert(path_is_clean("/a/.../.b"));
	ck_assert(path_is_within("/a/b", "/a") && path_is_within("/a", "/a"));
	ck_assert(!path_is_within("/ab", "/a"));
}
END_TEST

START_TEST(only_an_absolute_path_names_a_home)
{
	char path[PATH_MAX];

	setenv("HOME", "/home/a", 1);
	setenv("XDG_STATE_HOME", "/state", 1);
	setenv("XDG_CACHE_HOME", "relative", 1);
	ck_assert_int_eq(path_of_state_home(path), 0);
	ck_assert_str_eq(path, "/state");
	ck_assert_int_eq(path_of_cache_home(path), 0);
	ck_assert_str_eq(path, "/home/a/.cache");
	unsetenv("HOME");
	ck_assert_int_lt(path_of_cache_home(path), 0);
}
END_TEST

START_TEST(a_buffer_is_a_queue_that_stays_small)
{
	AUTO_BUFFER struct buffer buffer = { 0 };
	uint8_t next_in = 0, next_out = 0, piece[300];

	for (int i = 0; i < 20000; i++) {
		size_t added = buffer_size(&buffer) < 1000 ? random_below(sizeof(piece)) : 0;

		for (size_t j = 0; j < added; j++)
			piece[j] = next_in++;
		if (buffer_append(&buffer, piece, added) < 0 ||
		    (buffer_size(&buffer) && *buffer_bytes(&buffer) != next_out))
			ck_abort_msg("wrong at step %d", i);

		size_t taken = random_below(MIN(buffer_size(&buffer), 250) + 1);

		buffer_consume(&buffer, taken);
		next_out = (uint8_t)(next_out + taken);
	}
	ck_assert_uint_lt(buffer.capacity, 8000);
}
END_TEST

START_TEST(base64_agrees_with_libsodium)
{
	static const char *const bad[] = { "Y", "YQ", "YQ=", "Y===", "YQ==YQ==", "Y Q==", "Y-_=" };
	uint8_t bytes[100];
	char expected[200];

	for (size_t size = 0; size < sizeof(bytes); size++) {
		AUTO_BUFFER struct buffer text = { 0 }, back = { 0 };

		for (size_t i = 0; i < size; i++)
			bytes[i] = (uint8_t)random_below(256);
		sodium_bin2base64(expected, sizeof(expected), bytes, size,
				  sodium_base64_VARIANT_ORIGINAL);
		ck_assert_int_eq(base64_encode((struct slice){ bytes, size }, &text), 0);
		ck_assert_uint_eq(buffer_size(&text), strlen(expected));
		ck_assert_mem_eq(buffer_bytes(&text), expected, strlen(expected));
		ck_assert_int_eq(base64_decode(buffer_slice(&text), &back), 0);
		ck_assert_uint_eq(buffer_size(&back), size);
		ck_assert_mem_eq(buffer_bytes(&back), bytes, size);
	}
	for (size_t i = 0; i < COUNT(bad); i++) {
		AUTO_BUFFER struct buffer out = { 0 };

		ck_assert_msg(base64_decode(slice_of(bad[i]), &out) < 0, "%s", bad[i]);
	}
}
END_TEST

SUITE(quantities_read_as_people_write_them, doubtful_quantities_are_refused,
      quantities_read_back_as_printed, the_largest_quantity_is_the_same_with_any_suffix,
      utf8_is_strict, escaped_text_cannot_steer_a_terminal, paths_are_compared_by_whole_parts,
      only_an_absolute_path_names_a_home, a_buffer_is_a_queue_that_stays_small,
      base64_agrees_with_libsodium)
