#include "supervisor/tools/cell.h"

#include "common/base/base64.h"
#include "supervisor/cells/records.h"
#include "supervisor/http/reply.h"

#define IMAGES_MAX 16

struct telling {
	struct buffer text;
	json_t *images; /* NULL for a caller who takes none */
	int failed;
};

static void add_line(struct telling *telling, const char *before, struct slice text,
		     const char *after)
{
	struct slice so_far = buffer_slice(&telling->text);
	bool is_in_line = so_far.size && so_far.bytes[so_far.size - 1] != '\n';

	telling->failed |= buffer_printf(&telling->text, "%s%s", is_in_line ? "\n" : "", before);
	telling->failed |= buffer_append(&telling->text, text.bytes, text.size);
	telling->failed |= buffer_printf(&telling->text, "%s\n", after);
}

static void add_note(struct telling *telling, const char *note)
{
	add_line(telling, "[", slice_of_text(note), "]");
}

/* The first of the types, which end with NULL, that the result has. */
static const char *find_form(struct cell_record result, const char *const *types,
			     struct slice *data)
{
	for (; *types; types++)
		for (struct cell_record forms = result; forms.fields.size;) {
			struct slice type = cell_take_field(&forms);

			*data = cell_take_field(&forms);
			if (cell_field_is(type, *types))
				return *types;
		}
	return NULL;
}

/* A client may refuse the whole answer for one image that is not base64. */
static bool add_image(struct telling *telling, const char *type, struct slice data)
{
	AUTO_BUFFER struct buffer decoded = { 0 };

	return telling->images && json_array_size(telling->images) < IMAGES_MAX &&
	       base64_decode(data, &decoded) == 0 &&
	       json_array_append_new(telling->images, json_pack("{so ss}", "image",
								json_lossy(data), "type", type)) ==
		       0;
}

/* Where there is Markdown or JSON, the plain text only names a class. */
static void add_result(struct telling *telling, struct cell_record result)
{
	static const char *const images[] = { "image/png", "image/jpeg", "image/gif", "image/webp",
					      NULL };
	static const char *const texts[] = { "text/markdown", "application/json", "text/plain",
					     "text/html", NULL };
	struct slice data;
	const char *image = find_form(result, images, &data);

	if (image && !add_image(telling, image, data))
		add_note(telling, "an image is left out");
	if (find_form(result, texts, &data))
		add_line(telling, "", data, "");
}

static void add_record(struct telling *telling, struct cell_record record)
{
	struct cell_record rest = record;
	struct slice first = cell_take_field(&rest), second = cell_take_field(&rest),
		     third = cell_take_field(&rest);

	if (record.kind == CELL_STDOUT || record.kind == CELL_STDERR)
		telling->failed |= buffer_append(&telling->text, first.bytes, first.size);
	else if (record.kind == CELL_DISPLAY || record.kind == CELL_VALUE)
		add_result(telling, record);
	else if (record.kind == CELL_NOTICE)
		add_line(telling, "[", first, "]");
	else if (record.kind == CELL_ERROR && third.size)
		add_line(telling, "", third, "");
	else if (record.kind == CELL_ERROR)
		add_line(telling,
			 FORMAT("%.*s: ", (int)MIN(first.size, 200), (const char *)first.bytes),
			 second, "");
	else if (record.kind == CELL_LEFT_OUT && !first.size)
		add_note(telling,
			 "some text or an image is left out here, by this profile's max_output");
}

/* Both ends, since an error comes last. */
static json_t *shortened(struct slice text)
{
	AUTO_BUFFER struct buffer kept = { 0 };
	size_t head = utf8_fitting(text, TOOL_TEXT_MAX / 2);

	if (text.size <= TOOL_TEXT_MAX)
		return json_lossy(text);

	size_t tail = utf8_fitting(text, text.size - TOOL_TEXT_MAX / 2);

	if (buffer_append(&kept, text.bytes, head) < 0 ||
	    buffer_printf(&kept, "\n[output truncated] [%zu bytes are left out here]\n",
			  tail - head) < 0 ||
	    buffer_append(&kept, text.bytes + tail, text.size - tail) < 0)
		return NULL;
	return json_lossy(buffer_slice(&kept));
}

json_t *cell_answer(const struct tool_spec *spec, const struct job_result *result,
		    struct slice records)
{
	AUTO_JSON json_t *images = spec->takes_images ? json_array() : NULL;
	struct telling telling = { .images = images };
	bool has_failed = result->status != JOB_EXITED || result->exit_code;
	struct cell_record record;

	while (cell_take_record(&records, &record) > 0)
		add_record(&telling, record);
	if (*result->message)
		add_note(&telling, result->message);
	if (result->status == JOB_TIMED_OUT)
		add_note(
			&telling,
			"the cell was interrupted, and variables are kept if it stops; for longer, "
			"set the parameter \"timeout\"");
	if (!buffer_size(&telling.text))
		add_note(&telling, "the cell ran, and showed no text");

	json_t *text = telling.failed ? NULL : shortened(buffer_slice(&telling.text));

	buffer_done(&telling.text);
	return json_pack("{so sO*}", has_failed ? "error" : "plain_text_response", text, "images",
			 images);
}
