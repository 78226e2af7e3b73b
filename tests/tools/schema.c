/* Prints the channel's schema as JSON, so that the tests of liars follow it without a copy. */
#include <jansson.h>

#include "common/wire/schema.h"
#include "common/wire/window.h"

static json_t *describe(const struct schema *schema)
{
	static const char *const kinds[] = { [FIELD_NUMBER] = "number",
					     [FIELD_BOOL] = "bool",
					     [FIELD_TEXT] = "text",
					     [FIELD_BYTES] = "bytes",
					     [FIELD_STRINGS] = "strings" };
	json_t *fields = json_array();

	for (size_t i = 0; i < schema->field_count; i++) {
		const struct field *field = &schema->fields[i];

		json_array_append_new(fields, json_pack("[ssI]", field->name, kinds[field->kind],
							(json_int_t)field->max));
	}
	return fields;
}

#define NUMBER(name) json_object_set_new(all, #name, json_integer((json_int_t)(name)))

int main(void)
{
	json_t *messages = json_object(), *errors = json_array(), *statuses = json_array();
	json_t *kinds = json_array();
	json_t *all = json_pack("{so so so}", "messages", messages, "errors", errors, "statuses",
				statuses);

	for (size_t type = 0; type < MSG_COUNT; type++)
		json_object_set_new(messages, schemas[type].name, describe(&schemas[type]));
	for (size_t code = 0; code < ERR_COUNT; code++)
		json_array_append_new(errors, json_string(error_code_names[code]));
	for (size_t status = 0; status < JOB_STATUS_COUNT; status++)
		json_array_append_new(statuses, json_string(job_status_names[status]));
	json_object_set_new(all, "BUILD_FINGERPRINT", json_string(BUILD_FINGERPRINT));
	json_object_set_new(all, "LASTING_FINGERPRINT", json_string(LASTING_FINGERPRINT));
	for (size_t backend = 0; backend < BACKEND_COUNT; backend++)
		json_array_append_new(kinds, json_string(backend_names[backend]));
	json_object_set_new(all, "backends", kinds);
	NUMBER(FRAME_MAX);
	NUMBER(DATA_MAX);
	NUMBER(DATA_OVERHEAD);
	NUMBER(WINDOW_SIZE);
	NUMBER(CREDIT_MIN);
	NUMBER(NARROWING);
	NUMBER(BROKER_CALLS_MAX);
	NUMBER(RUNNER_CALLS_MAX);
	NUMBER(FIRST_OUTWARD_ID);
	NUMBER(FIRST_INWARD_ID);
	NUMBER(TUNNELS_MAX);
	NUMBER(PORTS_LIST);
	NUMBER(PORTS_PUBLISH);
	NUMBER(PORTS_WITHDRAW);
	NUMBER(WORKSPACE_MAKE);
	NUMBER(WORKSPACE_OP_COUNT);
	NUMBER(TOOL_READ_FILE);
	NUMBER(TOOL_START_PROCESS);
	NUMBER(COUNTER_SANDBOXES);
	NUMBER(COUNTER_MEMORY);
	NUMBER(COUNTER_MILLICPUS);
	NUMBER(COUNTER_JOBS);
	NUMBER(COUNTER_QUEUED);
	NUMBER(COUNTER_CONNECTIONS);

	int result = json_dumpf(all, stdout, 0);

	json_decref(all);
	return result < 0;
}
