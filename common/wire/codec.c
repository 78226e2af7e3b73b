/*
 * A frame is a big-endian 32-bit length and one msgpack array: [type, id, fields...].
 * Decoding runs in every process and distrusts all of it.
 */
#include <endian.h>
#include <inttypes.h>
#include <msgpack.h>

#include "common/wire/schema.h"

#define HEADER_ITEMS 2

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
	msgpack_pack_array(&packer, HEADER_ITEMS + schema->field_count);
	msgpack_pack_uint64(&packer, msg->type);
	msgpack_pack_uint64(&packer, msg->id);
	for (size_t i = 0; i < schema->field_count; i++) {
		const struct field *field = &schema->fields[i];
		uint64_t measure =
			pack_field(&packer, field->kind, (const char *)msg + field->offset);

		if (measure > field->max)
			return over_bound(field, measure, err);
	}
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

static bool skip(struct slice *left, uint64_t size)
{
	if (size > left->size)
		return false;
	left->bytes += size;
	left->size -= size;
	return true;
}

static bool take_number(struct slice *left, size_t width, uint64_t *number)
{
	const uint8_t *bytes = left->bytes;

	if (!skip(left, width))
		return false;
	for (*number = 0; width; width--)
		*number = *number << 8 | *bytes++;
	return true;
}

/*
 * msgpack-c allocates for whatever count an array declares, so five bytes can ask it for 96 GiB.
 * This walk allocates nothing, and passes only the forms that messages use, wholly present.
 */
static bool is_bounded(struct slice frame)
{
	uint64_t pending = 1, declared = 0;

	for (; pending; pending--) {
		uint64_t tag, size, items = 0;
		bool ok;

		if (!take_number(&frame, 1, &tag))
			return false;
		if (tag < 0x80 || tag == 0xc2 || tag == 0xc3) /* small number, boolean */
			ok = true;
		else if (tag >= 0xcc && tag <= 0xcf) /* number */
			ok = skip(&frame, 1U << (tag - 0xcc));
		else if (tag >= 0xa0 && tag <= 0xbf) /* short text */
			ok = skip(&frame, tag - 0xa0);
		else if (tag >= 0xd9 && tag <= 0xdb) /* text */
			ok = take_number(&frame, 1U << (tag - 0xd9), &size) && skip(&frame, size);
		else if (tag >= 0xc4 && tag <= 0xc6) /* bytes */
			ok = take_number(&frame, 1U << (tag - 0xc4), &size) && skip(&frame, size);
		else if (tag == 0xdc) /* array */
			ok = take_number(&frame, 2, &items);
		else { /* short array, or nothing that we use */
			ok = tag >= 0x90 && tag <= 0x9f;
			items = tag & 0x0f;
		}
		declared += items;
		pending += items;
		if (!ok || declared > 2 * (uint64_t)STRINGS_MAX)
			return false;
	}
	return frame.size == 0;
}

static bool take_text(const msgpack_object *object, uint64_t max, struct arena *arena,
		      const char **text)
{
	const msgpack_object_str *str = &object->via.str;

	if (object->type != MSGPACK_OBJECT_STR || str->size > max)
		return false;
	if (str->size == 0)
		*text = "";
	else
		*text = memchr(str->ptr, '\0', str->size) ? NULL
							  : arena_text(arena, str->ptr, str->size);
	return *text;
}

static bool take_strings(const msgpack_object *object, uint64_t max, struct arena *arena,
			 struct strings *list)
{
	if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size > max)
		return false;
	list->count = object->via.array.size;
	/* One more, left NULL, so that exec can take the list as it is. */
	list->items = arena_alloc(arena, list->count + 1, sizeof(*list->items));
	for (size_t i = 0; list->items && i < list->count; i++)
		if (!take_text(&object->via.array.ptr[i], FRAME_MAX, arena, &list->items[i]))
			return false;
	return list->items;
}

static bool is_number(const msgpack_object *object, uint64_t max)
{
	return object->type == MSGPACK_OBJECT_POSITIVE_INTEGER && object->via.u64 <= max;
}

static bool take_field(const msgpack_object *object, const struct field *field, struct arena *arena,
		       void *member)
{
	switch (field->kind) {
	case FIELD_NUMBER:
		if (!is_number(object, field->max))
			return false;
		*(uint64_t *)member = object->via.u64;
		return true;
	case FIELD_BOOL:
		if (object->type != MSGPACK_OBJECT_BOOLEAN)
			return false;
		*(bool *)member = object->via.boolean;
		return true;
	case FIELD_TEXT:
		return take_text(object, field->max, arena, member);
	case FIELD_BYTES:
		if (object->type != MSGPACK_OBJECT_BIN || object->via.bin.size > field->max)
			return false;
		*(struct slice *)member = (struct slice){ (const uint8_t *)object->via.bin.ptr,
							  object->via.bin.size };
		return true;
	case FIELD_STRINGS:
		return take_strings(object, field->max, arena, member);
	}
	return false;
}

static int take_message(const msgpack_object *object, struct arena *arena, struct msg *msg,
			struct error *err)
{
	const msgpack_object *items = object->via.array.ptr;

	if (object->type != MSGPACK_OBJECT_ARRAY || object->via.array.size < HEADER_ITEMS ||
	    !is_number(&items[0], MSG_COUNT - 1) || !is_number(&items[1], BROKER_CALLS_MAX - 1))
		return error_set(err, ERR_INVALID, "a message has a bad type or id");

	memset(msg, 0, sizeof(*msg));
	msg->type = (enum msg_type)items[0].via.u64;
	msg->id = items[1].via.u64;

	const struct schema *schema = &schemas[msg->type];

	if (object->via.array.size != HEADER_ITEMS + schema->field_count)
		return error_set(err, ERR_INVALID, "%s has the wrong number of fields",
				 schema->name);
	for (size_t i = 0; i < schema->field_count; i++) {
		const struct field *field = &schema->fields[i];

		if (!take_field(&items[HEADER_ITEMS + i], field, arena,
				(char *)msg + field->offset))
			return error_set(err, ERR_INVALID, "%s has a bad %s", schema->name,
					 field->name);
	}
	return 0;
}

int msg_decode(struct slice frame, struct arena *arena, struct msg *msg, struct error *err)
{
	msgpack_unpacked unpacked;
	int result;

	errno = 0;
	msgpack_unpacked_init(&unpacked);
	if (is_bounded(frame) && msgpack_unpack_next(&unpacked, (const char *)frame.bytes,
						     frame.size, NULL) == MSGPACK_UNPACK_SUCCESS)
		result = take_message(&unpacked.data, arena, msg, err);
	else
		result = error_set(err, ERR_INVALID, "a frame is malformed");
	if (result < 0 && errno == ENOMEM)
		error_no_memory(err);
	msgpack_unpacked_destroy(&unpacked);
	return result;
}
