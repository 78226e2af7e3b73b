/* Turns what a tool's job gave into llama-server's result objects. The output is untrusted. */
#pragma once

#include "supervisor/tools/spec.h"

json_t *answer_error(const char *message);
json_t *answer_datetime(void);

/*
 * For a command, `output` is what has not been streamed already. A caller who takes images may get
 * "images", each {"image": BASE64, "type": MEDIA_TYPE}.
 */
json_t *answer_of(const struct tool_spec *spec, const struct job_result *result,
		  const struct buffer *output);

/* Says, where a model will see it, what became of an earlier sandbox. */
void answer_add_notice(json_t *answer, const char *notice);

/* The text in it that a model reads; NULL if that is the whole object. */
json_t *answer_text(const json_t *answer);
