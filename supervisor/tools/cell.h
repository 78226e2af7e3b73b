/* What a model is told of a cell. */
#pragma once

#include "supervisor/tools/spec.h"

/* As answer_of() does. */
json_t *cell_answer(const struct tool_spec *spec, const struct job_result *result,
		    struct slice records);
