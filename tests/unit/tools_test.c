#include <fnmatch.h>

#include "common/base/text.h"
#include "runner/tools/call.h"
#include "runner/tools/glob.h"
#include "runner/tools/splice.h"
#include "tests/unit/unit.h"

START_TEST(globs_follow_the_contract_with_its_quirk_mended)
{
	static const struct {
		const char *pattern, *path;
		bool matches;
	} cases[] = {
		{ "*.c", "x/y/a.c", true },
		{ "*.c", "a.cc", false },
		{ "**", "x/a", true },
		{ "x", "x/a", false },
		{ "**/*.c", "a.c", true },
		{ "src/*.c", "src/a.c", true },
		{ "src/*.c", "x/src/a.c", true },
		{ "src/*.c", "xsrc/a.c", false },
		{ "src/*.c", "src/x/a.c", false },
		{ "/src/*", "x/src/a", false },
		{ "./src/*", "src/a", true },
		{ "a/**/b", "a/b", true },
		{ "a/**/b", "a/x/y/b", true },
		{ "a/**/b", "a/xb", false },
		{ "a/**", "a/x/y", true },
		{ "x/a?b", "x/a/b", false },
		{ "*[sS][rR]*", "mySr", true },
		{ "[*][?][[][]]", "*?[]", true },
		{ "[!a-c]", "b", false },
		{ "[!]]", "x", true },
		{ "[-a]", "-", true },
		{ "[a-]", "-", true },
		{ "[ab", "[ab", true },
		{ "{a,b}", "a", true },
		{ "a{,.{c,h}}", "a.h", true },
		{ "a{,.{c,h}}", "a", true },
		{ "{a,b", "{a,b", true },
		{ "{a[,}]b,c}", "a}b", true },
		{ "{**/a,b}/c", "a/c", true },
		{ "{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}"
		  "{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}{,a}b",
		  "aaaaaaaaaaaaaaaaaaaa", false },
		{ "\\*", "*", true },
		{ "\\*", "\\x", false },
		{ "a\\", "a\\", true },
		{ "?", "\u00e9", true },
		{ "??", "\xff\xc3", true },
		{ "[\u00e0-\u00fc]", "\u00e9", true },
		{ "*[\u3042\u3044]*", "\u3067\u3059", false },
		{ "a/", "a", false },
		{ "A", "a", false },
		{ "*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*b",
		  "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", false },
	};

	for (size_t i = 0; i < COUNT(cases); i++)
		ck_assert_msg(glob_matches(cases[i].pattern, cases[i].path, false) ==
				      cases[i].matches,
			      "%s on %s", cases[i].pattern, cases[i].path);
}
END_TEST

static struct slice random_text(char *text, size_t max, const char *const *pieces, size_t count)
{
	char *end = text;

	*end = '\0';
	for (size_t left = 1 + random_below(max); left; left--)
		end = stpcpy(end, pieces[random_below(count)]);
	return slice_of(text);
}

START_TEST(a_glob_about_one_name_agrees_with_fnmatch)
{
	static const char *const in_patterns[] = { "a", "b", "*", "?", "[ab]", "[!a]", "[b-c]" };
	static const char *const in_names[] = { "a", "b", "c" };
	char pattern[64], name[16];

	for (int round = 0; round < 20000; round++) {
		random_text(pattern, 5, in_patterns, COUNT(in_patterns));
		random_text(name, 6, in_names, COUNT(in_names));
		if (glob_matches(pattern, name, false) != (fnmatch(pattern, name, 0) == 0))
			ck_abort_msg("%s on %s", pattern, name);
	}
}
END_TEST

START_TEST(paths_are_resolved_as_text)
{
	static const char *const cases[][3] = {
		{ "a/./b//", "/w", "/w/a/b" }, { "../../..", "/w", "/" },
		{ "/x/../y", "/w", "/y" },     { "", "/w/", "/w" },
		{ "~", "/w", "/home/me" },     { "~/../x", "", "/home/x" },
		{ "~x", "/w", "/w/~x" },       { "..a/...", "~", "/home/me/..a/..." },
	};
	char path[PATH_MAX];

	setenv("HOME", "/home/me", 1);
	for (size_t i = 0; i < COUNT(cases); i++) {
		ck_assert_int_eq(path_resolve(cases[i][0], cases[i][1], path), 0);
		ck_assert_str_eq(path, cases[i][2]);
	}
}
END_TEST

static bool try_edit(struct slice text, struct edit *edit, struct buffer *out, struct error *err)
{
	return splice_locate(text, edit, 1, "f", err) == 0 &&
	       splice_apply(text, edit, 1, out) == 0 && buffer_append(out, "", 1) == 0;
}

START_TEST(a_loose_match_changes_its_own_place_only)
{
	static const char *const cases[][4] = {
		{ "a \nb  \nc\t\n", "a\nb", "X", "X  \nc\t\n" },
		{ "\u2018a\u2019 \u2014 \u201cb\u201d", "- \"b", "X", "\u2018a\u2019 X\u201d" },
		{ "a\r\nb\r\nc", "\nb", "\nX\nY", "a\r\nX\r\nY\r\nc" },
		{ "a\r\nb\r\nc", "b\n", "", "a\r\nc" },
		{ "a\r\nb", "b", "X\nY", "a\r\nX\r\nY" },
		{ "a\r\nb\r\n", "a\r\n", "a\n", "a\nb\r\n" },
		{ "a\r\nb\nc\n", "c", "X\nY", "a\r\nb\nX\nY\n" },
		{ "a\xff\u00a0\xe2\x80z \n", " \xe2\x80z\n", "!", "a\xff!" },
		{ "a\tb", "\t", " ", "a b" },
		{ "a\r\n    b\r\n", "a\n    ", "c\n    ", "c\r\n    b\r\n" },
		{ "say \u201chi\u201d\r\n", "say \"hi\"\r", "bye\r", "bye\r\n" },
		{ "n = 1\t\r\n", "n = 1  ", "n = 2", "n = 2\r\n" },
		{ "n = 100\n", "n = 1 ", "n = 2 ", NULL },
		{ "one line\n", "   \n", "X", NULL },
	};
	struct error err;

	for (size_t i = 0; i < COUNT(cases); i++) {
		AUTO_BUFFER struct buffer out = { 0 };
		struct edit edit = { slice_of(cases[i][1]), slice_of(cases[i][2]) };

		bool was_made = try_edit(slice_of(cases[i][0]), &edit, &out, &err);

		ck_assert_pstr_eq(was_made ? (const char *)buffer_bytes(&out) : NULL, cases[i][3]);
	}
}
END_TEST

START_TEST(an_edit_never_mixes_line_endings_or_cuts_a_character)
{
	static const char *const in_files[] = { "a", "b", " ", "\r\n", "\u2019", "\u00e9" };
	static const char *const in_edits[] = { "a", "b", " ", "\n", "'", "\u00e9" };
	char text[128] = "z\r\n", old[32], new[32];
	struct error err;
	int made = 0;

	for (int round = 0; round < 20000; round++) {
		AUTO_BUFFER struct buffer out = { 0 };
		struct edit edit = { random_text(old, 3, in_edits, COUNT(in_edits)),
				     random_text(new, 3, in_edits, COUNT(in_edits)) };

		random_text(text + 3, 12, in_files, COUNT(in_files));
		if (!try_edit(slice_of(text), &edit, &out, &err))
			continue;
		made++;
		for (const uint8_t *at = buffer_bytes(&out); *at;) {
			size_t length = *at == '\r' && at[1] == '\n' ? 2
					: *at == '\r' || *at == '\n'
						? 0
						: utf8_char_length(at, strlen((const char *)at));

			if (length == 0)
				ck_abort_msg("[%s] with [%s] for [%s]", text, new, old);
			at += length;
		}
	}
	ck_assert_int_gt(made, 1000);
}
END_TEST

SUITE(globs_follow_the_contract_with_its_quirk_mended, a_glob_about_one_name_agrees_with_fnmatch,
      paths_are_resolved_as_text, a_loose_match_changes_its_own_place_only,
      an_edit_never_mixes_line_endings_or_cuts_a_character)
