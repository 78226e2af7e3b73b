#include "runner/tools/pattern.h"

#include "common/base/text.h"

/* PCRE2_UCP would do for \d and \s. But its \w has no marks before 10.43, and so splits a word of
 * Hindi or a decomposed "é", and it widens [[:print:]] and the like, which people use to mean
 * ASCII. */
#define IN_WORDS "0-9A-Z_a-z\\x{200c}\\x{200d}\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}"
#define WORD "[" IN_WORDS "]"
#define AT_BOUNDARY "(?<!" WORD ")" WORD "|(?<=" WORD ")(?!" WORD ")"

static const struct {
	char letter;
	const char *alone, *in_class;
} escapes[] = {
	{ 'd', "\\p{Nd}", "\\p{Nd}" },
	{ 'D', "\\P{Nd}", "\\P{Nd}" },
	{ 's', "\\p{Xsp}", "\\p{Xsp}" },
	{ 'S', "\\P{Xsp}", "\\P{Xsp}" },
	{ 'w', WORD, "\\w" IN_WORDS },
	{ 'W', "[^" IN_WORDS "]", "\\P{Xwd}" },
	{ 'b', "(?=" AT_BOUNDARY ")", "\\b" },
	{ 'B', "(?!" AT_BOUNDARY ")", "\\B" },
	{ '<', "(?<!" WORD ")(?=" WORD ")", "\\<" },
	{ '>', "(?<=" WORD ")(?!" WORD ")", "\\>" },
	{ 'v', "\\x0b", "\\x0b" },
};

/* Appends an escape as PCRE2 spells it. Returns how much of the text that was, or 0. */
static size_t respell_escape(const char *at, bool is_in_class, struct buffer *out)
{
	size_t digits = at[1] == 'u' ? 4 : at[1] == 'U' ? 8 : 0, size = at[1] ? 2 : 1;

	for (size_t i = 0; i < COUNT(escapes); i++) {
		const char *spelling = is_in_class ? escapes[i].in_class : escapes[i].alone;

		if (at[1] == escapes[i].letter)
			return buffer_printf(out, "%s", spelling) < 0 ? 0 : size;
	}
	/* PCRE2_ALT_BSUX has these, but then takes \x{e9} for plain text. */
	if (digits && at[2] == '{')
		return buffer_printf(out, "\\x") < 0 ? 0 : size;
	if (digits && strspn(at + 2, CHARS_HEX "ABCDEF") >= digits)
		return buffer_printf(out, "\\x{%.*s}", (int)digits, at + 2) < 0 ? 0 : size + digits;
	if (at[1] == 'Q')
		size = (size_t)((strstr(at, "\\E") ?: strchr(at, '\0')) - at);
	return buffer_append(out, at, size) < 0 ? 0 : size;
}

/* How much of the text, which starts with [, cannot end a class. */
static size_t opening_size(const char *at, bool is_in_class)
{
	size_t size = 1;

	if (!is_in_class) {
		size += at[size] == '^';
		return size + (at[size] == ']');
	}
	if (at[1] == ':')
		size = 2 + strspn(at + 2, "^" CHARS_LOWER);
	return size > 2 && after_prefix(at + size, ":]") ? size + 2 : 1;
}

/* Whether ripgrep would take this [ within a class for another class: both must then close. */
static bool opens_inner_class(const char *at)
{
	size_t depth = 1;

	if (opening_size(at, true) > 1)
		return false;
	while (*at && depth) {
		size_t named = *at == '[' ? opening_size(at, true) : 1;

		depth += *at == '[' && named == 1;
		depth -= *at == ']';
		if (*at == '[')
			at += named > 1 ? named : opening_size(at, false);
		else
			at += 1 + (*at == '\\' && at[1]);
	}
	return !depth;
}

/* PCRE2 would take these for plain characters, and find the wrong lines. */
static int check_in_class(const char *at, struct error *err)
{
	if (strchr("&-~", *at) && at[1] == *at)
		return error_set(err, ERR_INVALID,
				 "invalid regex: a class cannot have %.2s; use a look-ahead, as in "
				 "(?![aeiou])[a-z], or escape it",
				 at);
	if (*at == '[' && opens_inner_class(at))
		return error_set(err, ERR_INVALID,
				 "invalid regex: a class cannot hold another; join them, as in "
				 "[a-cx-z], or write \\[");
	return 0;
}

int pattern_respell(const char *text, struct buffer *out, bool *spans_lines, struct error *err)
{
	bool is_in_class = false;

	for (size_t size; *text; text += size) {
		if (is_in_class && check_in_class(text, err) < 0)
			return -1;
		size = *text == '[' ? opening_size(text, is_in_class) : 1;
		if (!is_in_class && (*text == '\n' || after_prefix(text, "\\n"))) {
			*spans_lines = true;
			size += *text == '\\';
			if (buffer_printf(out, "(?:\\r?\\n)") < 0)
				return error_no_memory(err);
		} else if (*text == '\\' ? !(size = respell_escape(text, is_in_class, out))
					 : buffer_append(out, text, size) < 0) {
			return error_no_memory(err);
		}
		is_in_class = *text == '[' || (is_in_class && *text != ']');
	}
	return 0;
}

int pattern_quote(const char *text, struct buffer *out)
{
	int failed = 0;

	for (; *text; text++)
		failed |= buffer_printf(out, "%s%c", strchr("\\^$.[|()?*+{", *text) ? "\\" : "",
					*text);
	return failed | buffer_append(out, "", 1);
}

int pattern_from_basic(const char *text, struct buffer *out)
{
	int failed = 0;

	for (; *text; text++) {
		bool is_escaped = *text == '\\' && text[1];

		text += is_escaped;
		is_escaped ^= strchr("|(){}+?", *text) != NULL;
		failed |= buffer_printf(out, "%s%c", is_escaped ? "\\" : "", *text);
	}
	return failed | buffer_append(out, "", 1);
}

bool pattern_looks_basic(const char *text)
{
	const char *bar = strstr(text, "\\|");

	for (const char *at = bar; at; at = strstr(at + 2, "\\|"))
		if (at == text || !at[2] || after_prefix(at + 2, "\\|") ||
		    (at[-1] == ' ' && at[2] == ' '))
			return false;
	return bar;
}
