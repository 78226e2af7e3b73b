/*
 * A channel's byte stream. The mutator makes its seed messages from the schema table, so a new type
 * or field needs nothing here.
 */
#include <endian.h>
#include <msgpack.h>

#include "common/wire/channel.h"
#include "common/wire/schema.h"
#include "tests/fuzz/fuzz.h"

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);

static int append_packed(void *buffer, const char *bytes, size_t size)
{
	must(buffer_append(buffer, bytes, size) == 0);
	return 0;
}

/* `measure` is what the field's bound applies to. msg_encode() would refuse one that is over. */
static void pack_sample_field(msgpack_packer *packer, enum field_kind kind, uint64_t measure)
{
	const char *filler = "a";

	switch (kind) {
	case FIELD_NUMBER:
		msgpack_pack_uint64(packer, measure);
		return;
	case FIELD_BOOL:
		(measure ? msgpack_pack_true : msgpack_pack_false)(packer);
		return;
	case FIELD_TEXT:
		msgpack_pack_str(packer, measure);
		break;
	case FIELD_BYTES:
		msgpack_pack_bin(packer, measure);
		break;
	case FIELD_STRINGS:
		msgpack_pack_array(packer, measure);
		filler = "\241a"; /* the text "a", packed */
		break;
	}
	while (measure--)
		append_packed(packer->data, filler, strlen(filler));
}

/* A message of any type with small fields, of which one may be at its bound or just over it. */
static void pack_sample(struct buffer *out, size_t capacity, unsigned *seed)
{
	size_t type = (size_t)rand_r(seed) % MSG_COUNT;
	const struct schema *schema = &schemas[type];
	size_t stretched = (size_t)rand_r(seed) % (schema->field_count + 1);
	msgpack_packer packer;

	msgpack_packer_init(&packer, out, append_packed);
	msgpack_pack_array(&packer, 3 + schema->field_count);
	msgpack_pack_uint64(&packer, type);
	msgpack_pack_uint64(&packer, (uint64_t)rand_r(seed) % 2);
	for (size_t i = 0; i < schema->field_count; i++) {
		const struct field *field = &schema->fields[i];
		bool has_room = field->kind == FIELD_NUMBER || field->max < capacity;
		uint64_t least = i == stretched && has_room ? field->max : 0;

		pack_sample_field(&packer, field->kind, least + (uint64_t)rand_r(seed) % 2);
	}
	msgpack_pack_nil(&packer);
}

static void set_length(uint8_t *frame, size_t size)
{
	uint32_t length = htobe32((uint32_t)(size - sizeof(length)));

	if (size >= sizeof(length))
		memcpy(frame, &length, sizeof(length));
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed)
{
	if (rand_r(&seed) % 8 == 0) {
		AUTO_BUFFER struct buffer frame = { 0 };
		size_t kept = rand_r(&seed) % 2 ? MIN(size, capacity) : 0;

		must(buffer_append(&frame, &(uint32_t){ 0 }, sizeof(uint32_t)) == 0);
		pack_sample(&frame, capacity, &seed);
		size = MIN(buffer_size(&frame), capacity - kept);
		memcpy(bytes + kept, buffer_bytes(&frame), size);
		set_length(bytes + kept, size);
		return kept + size;
	}
	size = LLVMFuzzerMutate(bytes, size, capacity);
	/* A field cannot grow unless the frame's length follows it. */
	if (rand_r(&seed) % 2)
		set_length(bytes, size);
	return size;
}

static bool same_strings(const struct strings *a, const struct strings *b)
{
	for (size_t i = 0; i < MIN(a->count, b->count); i++)
		if (!streq(a->items[i], b->items[i]))
			return false;
	return a->count == b->count;
}

static bool same_member(enum field_kind kind, const void *a, const void *b)
{
	switch (kind) {
	case FIELD_NUMBER:
		return *(const uint64_t *)a == *(const uint64_t *)b;
	case FIELD_BOOL:
		return *(const bool *)a == *(const bool *)b;
	case FIELD_TEXT:
		return streq(*(const char *const *)a, *(const char *const *)b);
	case FIELD_BYTES:
		return same_bytes(*(const struct slice *)a, *(const struct slice *)b);
	case FIELD_STRINGS:
		return same_strings(a, b);
	}
	return false;
}

static void check_same(const struct msg *a, const struct msg *b)
{
	const struct schema *schema = &schemas[a->type];

	must(a->type == b->type && a->id == b->id);
	for (size_t i = 0; i < schema->field_count; i++) {
		const struct field *field = &schema->fields[i];

		must(same_member(field->kind, (const char *)a + field->offset,
				 (const char *)b + field->offset));
	}
}

/* Encoding checks each field's bound, so this also shows that decoding did. */
static void check_round_trip(const struct msg *msg, struct arena *arena)
{
	AUTO_BUFFER struct buffer frame = { 0 };
	struct error err;
	struct msg again;

	must(msg_encode(msg, &frame, &err) == 0);
	must(msg_decode(slice_from(buffer_slice(&frame), sizeof(uint32_t)), arena, &again, &err) ==
	     0);
	check_same(msg, &again);
}

/* Reads the next piece only when it must, as a loop does. */
static int receive_in_pieces(struct channel *channel, struct slice *left, struct msg *msg)
{
	struct error err;
	int got;

	while ((got = channel_receive(channel, msg, &err)) == 0 && left->size) {
		struct slice piece = take_piece(left);

		must(write_all(channel->out_fd, piece.bytes, piece.size) == 0);
		must(channel_fill(channel, &err) == 0);
	}
	return got;
}

void fuzz(struct slice input, struct arena *arena)
{
	struct channel whole, split;
	struct msg msg, twin;
	struct error err;
	int ends[2], got;

	/* In a channel's buffer, a read past the frame would go unseen. */
	if (msg_decode(slice_from(input, MIN(input.size, sizeof(uint32_t))), arena, &msg, &err) ==
	    0)
		check_round_trip(&msg, arena);

	must(pipe2(ends, O_CLOEXEC) == 0);
	channel_init(&split, ends[0], ends[1], 0);
	channel_init(&whole, -1, -1, 0);
	must(buffer_append(&whole.in, input.bytes, input.size) == 0);
	while ((got = channel_receive(&whole, &msg, &err)) > 0) {
		must(receive_in_pieces(&split, &input, &twin) > 0);
		check_same(&msg, &twin);
		check_round_trip(&msg, arena);
	}
	must(receive_in_pieces(&split, &input, &twin) == got);
	channel_done(&whole);
	channel_done(&split);
	close(ends[0]);
	close(ends[1]);
}
