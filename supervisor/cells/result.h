/* A cell's results and error, as the API shows them. */
#pragma once

#include "common/base/json.h"
#include "supervisor/cells/records.h"

/* The most memory that its JSON can take. */
uint64_t cell_result_weight(struct cell_record record);

/* From each media type to its data. */
json_t *cell_result_to_json(struct cell_record record);

json_t *cell_error_to_json(struct cell_record record);
