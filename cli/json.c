#include "cli/json.h"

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

void json_set_text(json_t *object, const char *key, const char *text)
{
	if (text)
		json_object_set_new_nocheck(object, key, json_string_nocheck(text));
}

json_t *json_list(struct strings texts)
{
	json_t *list = json_array();

	for (size_t i = 0; i < texts.count; i++)
		json_array_append_new(list, json_string_nocheck(texts.items[i]));
	return list;
}

static int check_text(const char *name, const char *text, struct error *err)
{
	AUTO_JSON json_t *checked = json_string(text);

	return checked ? 0 : error_set(err, ERR_INVALID, "%s: \"%.100s\" is not UTF-8", name, text);
}

int json_check_utf8(const char *name, json_t *value, struct error *err)
{
	const char *key;
	json_t *member;
	size_t index;

	json_array_foreach(value, index, member)
		if (json_check_utf8(name, member, err) < 0)
			return -1;
	json_object_foreach(value, key, member)
		if (check_text(name, key, err) < 0 || json_check_utf8(key, member, err) < 0)
			return -1;
	return json_is_string(value) ? check_text(name, json_string_value(value), err) : 0;
}

int json_print(const json_t *value)
{
	/* Only ASCII, so that what a job printed cannot steer the terminal. */
	json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
	printf("\n");
	return 0;
}
