/*
 * A frame is a big-endian 32-bit length and one msgpack array: [type, id, fields..., nil]. The nil
 * keeps a frame that was cut short from passing for a whole one; see channel.h.
 * Decoding runs in every process and distrusts all of it.
 */
#include "common/wire/codec.h"

#include <endian.h>
#include <inttypes.h>
#include <msgpack.h>

#define FIXED_ITEMS 3

struct writer {
	struct buffer *out;
	bool failed;
};

static int writer_append(void *context, const char *bytes, size_t size)
{
	struct writer *writer = context;

	writer->failed |= buffer_append(writer->out, bytes, size) < 0;
	return 0;
}

static void pack_text(msgpack_packer *packer, const char *text, size_t length)
{
	msgpack_pack_str(packer, length);
	msgpack_pack_str_body(packer, text, length);
}

/* Returns what the field's bound applies to. */
static uint64_t pack_field(msgpack_packer *packer, enum field_kind kind, const void *member)
{
	switch (kind) {
	case FIELD_NUMBER:
		msgpack_pack_uint64(packer, *(const uint64_t *)member);
		return *(const uint64_t *)member;
	case FIELD_BOOL:
		(*(const bool *)member ? msgpack_pack_true : msgpack_pack_false)(packer);
		return 0;
	case FIELD_TEXT: {
		const char *text = *(const char *const *)member;
		size_t length = text ? strlen(text) : 0;

		pack_text(packer, text, length);
		return length;
	}
	case FIELD_BYTES: {
		const struct slice *slice = member;

		msgpack_pack_bin(packer, slice->size);
		msgpack_pack_bin_body(packer, slice->bytes, slice->size);
		return slice->size;
	}
	case FIELD_STRINGS: {
		const struct strings *list = member;

		msgpack_pack_array(packer, list->count);
		for (size_t i = 0; i < list->count; i++)
			pack_text(packer, list->items[i], strlen(list->items[i]));
		return list->count;
	}
	}
	abort();
}

static int over_bound(const struct field *field, uint64_t measure, struct error *err)
{
	const char *unit = field->kind == FIELD_NUMBER    ? ""
			   : field->kind == FIELD_STRINGS ? " items"
							  : " bytes";

	return error_set(err, ERR_INVALID, "%s: %" PRIu64 "%s is over the limit of %" PRIu64,
			 field->name, measure, unit, field->max);
}

static int pack_message(const struct msg *msg, struct writer *writer, struct error *err)
{
	const struct schema *schema = &schemas[msg->type];
	msgpack_packer packer;

	msgpack_packer_init(&packer, writer, writer_append);
	msgpack_pack_array(&packer, FIXED_ITEMS + schema->field_count);
	msgpack_pack_uint64(&packer, msg->type);
	msgpack_pack_uint64(&packer, msg->id);
	for (size_t i = 0; i < schema->field_count; i++) {
		const struct field *field = &schema->fields[i];
		uint64_t measure =
			pack_field(&packer, field->kind, (const char *)msg + field->offset);

		if (measure > field->max)
			return over_bound(field, measure, err);
	}
	msgpack_pack_nil(&packer);
	return writer->failed ? error_no_memory(err) : 0;
}

int msg_encode(const struct msg *msg, struct buffer *out, struct error *err)
{
	struct writer writer = { .out = out };
	size_t before = buffer_size(out);
	uint32_t prefix = 0;

	writer_append(&writer, (const char *)&prefix, sizeof(prefix));
	if (pack_message(msg, &writer, err) == 0) {
		size_t size = buffer_size(out) - before - sizeof(prefix);

		if (size <= FRAME_MAX) {
			prefix = htobe32((uint32_t)size);
			memcpy(out->memory + out->start + before, &prefix, sizeof(prefix));
			return 0;
		}
		error_set(err, ERR_TOO_LARGE,
			  "argv and env: %zu bytes together is over the limit of %" PRIu64, size,
			  FRAME_MAX);
	}
	buffer_truncate(out, before);
	return -1;
}

/*
 * msgpack-c's reader allocates for whatever count an array declares, so five bytes can ask it for
 * 96 GiB. This one takes each item in the form that the schema expects, within its bound.
 */
struct form {
	uint8_t first_short, short_count; /* the tags that hold the number themselves */
	uint8_t first_long, last_long;    /* those that it follows, each with twice the bytes */
	uint8_t least_width;
};

static const struct form number_form = { 0x00, 128, 0xcc, 0xcf, 1 };
static const struct form bool_form = { 0xc2, 2, 1, 0 };
static const struct form text_form = { 0xa0, 32, 0xd9, 0xdb, 1 };
static const struct form bytes_form = { 0x00, 0, 0xc4, 0xc6, 1 };
static const struct form array_form = { 0x90, 16, 0xdc, 0xdc, 2 };
static const struct form nil_form = { 0xc0, 1, 1, 0 };

static const uint8_t *take(struct slice *left, uint64_t size)
{
	if (size > left->size)
		return NULL;
	left->bytes += size;
	left->size -= size;
	return left->bytes - size;
}

/* An item's value, length or count. */
static bool take_head(struct slice *left, const struct form *form, uint64_t max, uint64_t *number)
{
	const uint8_t *tag = take(left, 1), *digits;

	if (!tag)
		return false;
	*number = (uint8_t)(*tag - form->first_short);
	if (*number < form->short_count)
		return *number <= max;
	if (*tag < form->first_long || *tag > form->last_long ||
	    !(digits = take(left, (size_t)form->least_width << (*tag - form->first_long))))
		return false;
	for (*number = 0; digits < left->bytes; digits++)
		*number = *number << 8 | *digits;
	return *number <= max;
}

static bool take_slice(struct slice *left, const struct form *form, uint64_t max,
		       struct slice *slice)
{
	return take_head(left, form, max, &slice->size) && (slice->bytes = take(left, slice->size));
}

static bool take_text(struct slice *left, uint64_t max, struct arena *arena, const char **text)
{
	struct slice found;

	if (!take_slice(left, &text_form, max, &found) || memchr(found.bytes, '\0', found.size))
		return false;
	*text = found.size ? arena_text(arena, (const char *)found.bytes, found.size) : "";
	return *text;
}

static bool take_strings(struct slice *left, uint64_t max, struct arena *arena,
			 struct strings *list)
{
	if (!take_head(left, &array_form, max, &list->count))
		return false;
	/* One more, left NULL, so that exec can take the list as it is. */
	list->items = arena_alloc(arena, list->count + 1, sizeof(*list->items));
	for (size_t i = 0; list->items && i < list->count; i++)
		if (!take_text(left, FRAME_MAX, arena, &list->items[i]))
			return false;
	return list->items;
}

static bool take_field(struct slice *left, const struct field *field, struct arena *arena,
		       void *member)
{
	uint64_t truth;

	switch (field->kind) {
	case FIELD_NUMBER:
		return take_head(left, &number_form, field->max, member);
	case FIELD_BOOL:
		if (!take_head(left, &bool_form, 1, &truth))
			return false;
		*(bool *)member = truth;
		return true;
	case FIELD_TEXT:
		return take_text(left, field->max, arena, member);
	case FIELD_BYTES:
		return take_slice(left, &bytes_form, field->max, member);
	case FIELD_STRINGS:
		return take_strings(left, field->max, arena, member);
	}
	return false;
}

int msg_decode(struct slice frame, struct arena *arena, struct msg *msg, struct error *err)
{
	uint64_t count, type;

	memset(msg, 0, sizeof(*msg));
	if (!take_head(&frame, &array_form, UINT16_MAX, &count))
		return error_set(err, ERR_INVALID, "a frame is malformed");
	if (!take_head(&frame, &number_form, MSG_COUNT - 1, &type) ||
	    !take_head(&frame, &number_form, BROKER_CALLS_MAX - 1, &msg->id))
		return error_set(err, ERR_INVALID, "a message has a bad type or id");

	const struct schema *schema = &schemas[msg->type = (enum msg_type)type];

	if (count != FIXED_ITEMS + schema->field_count)
		return error_set(err, ERR_INVALID, "%s has the wrong number of fields",
				 schema->name);
	errno = 0;
	for (const struct field *field = schema->fields; count > FIXED_ITEMS; count--, field++)
		if (!take_field(&frame, field, arena, (char *)msg + field->offset))
			return errno == ENOMEM ? error_no_memory(err)
					       : error_set(err, ERR_INVALID, "%s has a bad %s",
							   schema->name, field->name);
	if (!take_head(&frame, &nil_form, 0, &count) || frame.size)
		return error_set(err, ERR_INVALID, "a frame is malformed");
	return 0;
}

int msg_copy(const struct msg *msg, struct arena *arena, struct msg *copy, struct error *err)
{
	AUTO_BUFFER struct buffer frame = { 0 };

	if (msg_encode(msg, &frame, err) < 0)
		return -1;
	buffer_consume(&frame, sizeof(uint32_t));

	const char *kept =
		arena_text(arena, (const char *)buffer_bytes(&frame), buffer_size(&frame));

	if (!kept)
		return error_no_memory(err);
	return msg_decode((struct slice){ (const uint8_t *)kept, buffer_size(&frame) }, arena, copy,
			  err);
}
