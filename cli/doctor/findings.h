/* What `cordon doctor` has found, and how it is printed. */
#pragma once

#include "common/base/json.h"
#include "common/base/util.h"

enum health {
	HEALTH_OK,
	HEALTH_WARN, /* sandboxes work, with less than they might have */
	HEALTH_FAIL
};

/* `findings` is an array. `remedy` is a line for a shell, or NULL if there is none to give. */
void findings_add(json_t *findings, const char *name, enum health health, const char *remedy,
		  const char *format, ...) PRINTF(5, 6);

/* Returns the command's exit status. */
int findings_print(json_t *findings, bool as_json);
