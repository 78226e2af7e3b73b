#include "supervisor/cells/result.h"

#include "supervisor/http/body.h"
#include "supervisor/http/reply.h"

#define FORMS_MAX 32
#define MEDIA_TYPE_MAX 255
/* What jansson spends on a small value, and how many bytes replace one that is not UTF-8. */
#define VALUE_WEIGHT 256
#define BYTE_WEIGHT 3

static bool is_json(struct slice type)
{
	return type.size >= strlen("json") &&
	       cell_field_is(slice_after(type, type.size - strlen("json")), "json");
}

uint64_t cell_result_weight(struct cell_record record)
{
	uint64_t weight = VALUE_WEIGHT + BYTE_WEIGHT * record.fields.size;

	for (size_t forms = 0; record.fields.size && forms < FORMS_MAX; forms++) {
		struct slice type = cell_take_field(&record), data = cell_take_field(&record);

		weight += VALUE_WEIGHT *
			  (1 + (is_json(type) ? MIN(data.size / 2, JSON_VALUES_MAX) : 0));
	}
	return weight;
}

/* JSON that is too large or too odd to be read stays text. */
static json_t *data_to_json(struct slice type, struct slice data)
{
	struct error too_large;
	json_t *value = is_json(type) && json_check_shape(data, &too_large) == 0
				? json_loadb((const char *)data.bytes, data.size,
					     JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL)
				: NULL;

	return value ?: json_lossy(data);
}

json_t *cell_result_to_json(struct cell_record record)
{
	AUTO_JSON json_t *result = json_object();

	for (size_t forms = 0; record.fields.size && forms < FORMS_MAX; forms++) {
		struct slice type = cell_take_field(&record), data = cell_take_field(&record);
		AUTO_JSON json_t *key =
			json_lossy((struct slice){ type.bytes, MIN(type.size, MEDIA_TYPE_MAX) });

		if (json_object_set_new(result, json_string_value(key), data_to_json(type, data)) <
		    0)
			return NULL;
	}
	return json_incref(result);
}

json_t *cell_error_to_json(struct cell_record record)
{
	struct slice name = cell_take_field(&record), value = cell_take_field(&record);

	return json_pack("{so so so}", "name", json_lossy(name), "value", json_lossy(value),
			 "traceback", json_lossy(cell_take_field(&record)));
}
