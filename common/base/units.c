#include "common/base/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "common/base/text.h"

struct scale {
	uint64_t factor;
	const char *printed;
	const char *spellings[4];
};

/* Largest first, ending with the factor 1. */
static const struct scale byte_scales[] = {
	{ 1024 * GIB, " TiB", { "t", "tb", "ti", "tib" } },
	{ GIB, " GiB", { "g", "gb", "gi", "gib" } },
	{ MIB, " MiB", { "m", "mb", "mi", "mib" } },
	{ KIB, " KiB", { "k", "kb", "ki", "kib" } },
	{ 1, " bytes", { "", "b", "bytes" } },
};
static const struct scale time_scales[] = {
	{ 24 * HOUR_MS, "d", { "d" } },
	{ HOUR_MS, "h", { "h" } },
	{ MINUTE_MS, "m", { "m", "min" } },
	{ SECOND_MS, "s", { "s" } },
	{ 1, "ms", { "ms" } },
};
static const struct scale cpu_scales[] = { { 1000, "", { "" } }, { 1, "m", { "m" } } };
static const struct scale count_scales[] = { { 1, "", { "" } } };

static const struct {
	const struct scale *scales;
	const char *expected;
} units[] = {
	[UNIT_COUNT] = { count_scales, "a whole number" },
	[UNIT_BYTES] = { byte_scales, "a size such as 512m or 4g" },
	[UNIT_MS] = { time_scales, "a time with its unit, such as 500ms, 10s or 1h30m" },
	[UNIT_MILLICPUS] = { cpu_scales, "a number of CPUs such as 2 or 0.5" },
};

/* 0 if the unit has no such suffix. */
static uint64_t suffix_factor(enum unit unit, const char *suffix, size_t length)
{
	for (const struct scale *scale = units[unit].scales;; scale++) {
		for (size_t i = 0; i < COUNT(scale->spellings) && scale->spellings[i]; i++)
			if (strlen(scale->spellings[i]) == length &&
			    strncasecmp(suffix, scale->spellings[i], length) == 0)
				return scale->factor;
		if (scale->factor == 1)
			return 0;
	}
}

/* Takes a number and its suffix, and returns that one's factor, or 0. Too much is UNLIMITED. */
static uint64_t take_term(enum unit unit, const char **text, uint64_t *value)
{
	size_t whole_digits = strspn(*text, CHARS_DIGIT);
	const char *at = *text + whole_digits;
	uint64_t whole = strtoull(*text, NULL, 10), fraction = 0, divisor = 1;

	if (*at == '.' && at[1] >= '0' && at[1] <= '9')
		for (at++; *at >= '0' && *at <= '9' && divisor < 1000000; at++) {
			fraction = fraction * 10 + (uint64_t)(*at - '0');
			divisor *= 10;
		}
	at += *at == ' ';

	size_t length = strcspn(at, unit == UNIT_MS ? CHARS_DIGIT " " : "");
	uint64_t factor = suffix_factor(unit, at, length), part = fraction * factor / divisor;

	if (!whole_digits || !factor || (fraction && factor == 1))
		return 0;
	*text = at + length + (at[length] == ' ' && at[length + 1]);
	*value = whole > (UNLIMITED - 1 - part) / factor ? UNLIMITED : whole * factor + part;
	return factor;
}

int quantity_parse(enum unit unit, const char *text, uint64_t *value, struct error *err)
{
	uint64_t sum = 0, last_factor = UNLIMITED, term = 0;
	/* 010 is eight to some readers of YAML and ten to others. */
	bool ambiguous = text[0] == '0' && strspn(text, CHARS_DIGIT) > 1;
	const char *rest = text;

	if (unit == UNIT_MS && streq(text, "none")) {
		*value = UNLIMITED;
		return 0;
	}
	/* Only a time has several terms, each of a smaller unit than the last. */
	do {
		uint64_t factor = take_term(unit, &rest, &term);

		if (ambiguous || !factor || factor >= last_factor)
			return error_set(err, ERR_INVALID, "\"%.64s\" is not %s", text,
					 units[unit].expected);
		if ((sum += term) >= UNLIMITED)
			return error_set(err, ERR_INVALID, "%.64s is too large", text);
		last_factor = factor;
	} while (*rest);
	*value = sum;
	return 0;
}

bool count_pair_parse(const char *text, const char *separator, uint64_t *first, uint64_t *second)
{
	size_t length = strcspn(text, separator);
	struct error unused;
	char head[32];

	snprintf(head, sizeof(head), "%.*s", (int)length, text);
	return quantity_parse(UNIT_COUNT, head, first, &unused) == 0 &&
	       quantity_parse(UNIT_COUNT, text[length] ? text + length + 1 : text, second,
			      &unused) == 0;
}

struct quantity_text quantity_format(enum unit unit, uint64_t value)
{
	struct quantity_text out = { "none" };
	const struct scale *scale = units[unit].scales;

	if (value >= UNLIMITED)
		return out;
	if (unit == UNIT_MILLICPUS) {
		int length = snprintf(out.text, sizeof(out.text), "%" PRIu64 ".%03" PRIu64,
				      value / 1000, value % 1000);

		while (out.text[length - 1] == '0')
			length--;
		out.text[length - (out.text[length - 1] == '.')] = '\0';
		return out;
	}
	while (scale->factor > 1 && (value == 0 || value % scale->factor))
		scale++;
	snprintf(out.text, sizeof(out.text), "%" PRIu64 "%s", value / scale->factor,
		 scale->printed);
	return out;
}

struct quantity_text time_format_now(void)
{
	uint64_t unix_ms = clock_ms(CLOCK_REALTIME);
	struct quantity_text out;
	struct tm parts = { 0 };

	gmtime_r(&(time_t){ (time_t)(unix_ms / SECOND_MS) }, &parts);

	size_t size = strftime(out.text, sizeof(out.text), "%Y-%m-%dT%H:%M:%S", &parts);

	snprintf(out.text + size, sizeof(out.text) - size, ".%03" PRIu64 "Z", unix_ms % SECOND_MS);
	return out;
}
