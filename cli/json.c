#include "cli/json.h"

#include "cli/misc.h"

json_int_t json_int(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

bool json_flag(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

bool json_text_is(const json_t *object, const char *key, const char *text)
{
	return streq(json_text_or(object, key, ""), text);
}

void json_set_number(json_t *object, const char *key, uint64_t value)
{
	if (value)
		json_object_set_new(object, key,
				    json_integer((json_int_t)MIN(value, JSON_INTEGER_MAX)));
}

const char *require_utf8(const char *name, const char *text)
{
	AUTO_JSON json_t *checked = json_string(text);

	if (!checked)
		fatal("%s: \"%.100s\" is not UTF-8", name, text);
	return text;
}

void json_set_text(json_t *object, const char *key, const char *text)
{
	if (text)
		json_object_set_new(object, key, json_string(require_utf8(key, text)));
}

void json_set_list(json_t *object, const char *key, struct strings texts)
{
	json_t *list = json_array();

	for (size_t i = 0; i < texts.count; i++)
		json_array_append_new(list, json_string(require_utf8(key, texts.items[i])));
	json_object_set_new(object, key, list);
}

int json_print(const json_t *value)
{
	/* Only ASCII, so that what a job printed cannot steer the terminal. */
	json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
	printf("\n");
	return 0;
}
