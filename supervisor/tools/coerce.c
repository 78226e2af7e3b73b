#include "supervisor/tools/coerce.h"

#include <strings.h>

#include "common/base/text.h"
#include "common/base/units.h"
#include "supervisor/http/reply.h"

#define BLANKS " \t\r\n"
#define SCALAR_MAX 32

json_t *coerce_unwrapped(const json_t *value, struct allowance *allowance)
{
	const char *text = json_string_value(value) ?: "";
	size_t size = json_string_length(value), values = 0;
	char first = text[strspn(text, BLANKS)];
	json_t *parsed = NULL;

	if ((first != '[' && first != '{') || size > allowance->bytes)
		return json_incref(unconst(value));
	for (const char *at = text; (at = strpbrk(at, ",[{")); at++)
		values++;
	allowance->bytes -= size;
	if (values <= allowance->values) {
		allowance->values -= values;
		parsed = json_loadb(text, size, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
	}
	return parsed ?: json_incref(unconst(value));
}

/* A short string without the blanks around it; or else "". */
static const char *trim(const json_t *value, char room[static SCALAR_MAX])
{
	const char *text = json_is_plain_text(value) && json_string_length(value) < SCALAR_MAX
				   ? json_string_value(value)
				   : "";
	size_t size = strlen(text += strspn(text, BLANKS));

	while (size && strchr(BLANKS, text[size - 1]))
		size--;
	memcpy(room, text, size);
	room[size] = '\0';
	return room;
}

json_t *coerce_number(const json_t *value)
{
	char room[SCALAR_MAX], *end;
	const char *text = trim(value, room);
	double number = strtod(text, &end);

	if (json_is_number(value))
		return json_incref(unconst(value));
	return text_is_made_of(text, CHARS_DIGIT "+-.eE") && !*end ? json_real(number) : NULL;
}

json_t *coerce_seconds(const json_t *value)
{
	AUTO_JSON json_t *number = coerce_number(value);
	double seconds = json_number_value(number);
	char room[SCALAR_MAX];
	struct error unused;
	uint64_t ms;

	if (number)
		return seconds > 0 && seconds < 1 ? json_integer(1) : json_incref(number);
	if (quantity_parse(UNIT_MS, trim(value, room), &ms, &unused) < 0)
		return NULL;
	return json_integer((json_int_t)((ms + SECOND_MS - 1) / SECOND_MS));
}

json_t *coerce_boolean(const json_t *value)
{
	static const char *const words[] = { "false", "true", "no", "yes", "off", "on", "0", "1" };
	double number = json_number_value(value);
	char room[SCALAR_MAX];

	if (json_is_boolean(value))
		return json_incref(unconst(value));
	if (json_is_number(value) && (number == 0 || number == 1))
		return json_boolean(number == 1);
	for (size_t i = 0; i < COUNT(words); i++)
		if (strcasecmp(trim(value, room), words[i]) == 0)
			return json_boolean(i % 2);
	return NULL;
}

json_t *coerce_text(const json_t *value)
{
	if (json_is_integer(value))
		return json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
	if (json_is_boolean(value))
		return json_string(json_is_true(value) ? "true" : "false");
	return json_is_string(value) ? json_incref(unconst(value)) : NULL;
}

/* With the fewest digits that change no number. */
json_t *coerce_document(const json_t *value)
{
	for (size_t digits = 15; digits <= 17 && json_weigh(value) <= MIB; digits++) {
		AUTO_FREE char *text =
			json_dumps(value, JSON_INDENT(2) | JSON_REAL_PRECISION(digits));
		AUTO_JSON json_t *again = text ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;

		if (json_equal(value, again))
			return json_sprintf("%s\n", text);
	}
	return NULL;
}

static int append_quoted(struct buffer *out, const char *word)
{
	if (text_is_made_of(word, CHARS_ALNUM "+,-./:@_"))
		return buffer_printf(out, "%s", word);

	int failed = buffer_append(out, "'", 1);

	for (; *word; word++)
		failed |= *word == '\'' ? buffer_append(out, "'\\''", 4)
					: buffer_append(out, word, 1);
	return failed | buffer_append(out, "'", 1);
}

static json_t *join(const json_t *array, const char *separator, bool quotes)
{
	AUTO_BUFFER struct buffer text = { 0 };
	const json_t *item;
	size_t index;

	if (!json_is_array(array) || json_weigh(array) > MIB)
		return NULL;
	json_array_foreach(array, index, item) {
		AUTO_JSON json_t *word = coerce_text(item);

		if (!json_is_plain_text(word) || buffer_append(&text, separator, index > 0) < 0 ||
		    (quotes ? append_quoted(&text, json_string_value(word))
			    : buffer_printf(&text, "%s", json_string_value(word))) < 0)
			return NULL;
	}
	return json_lossy(buffer_slice(&text));
}

json_t *coerce_lines(const json_t *array)
{
	return join(array, "\n", false);
}

/* One word alone is a whole command line. */
json_t *coerce_command(const json_t *array)
{
	return json_array_size(array) ? join(array, " ", json_array_size(array) > 1) : NULL;
}
