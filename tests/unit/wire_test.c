#include <assert.h>
#include <sys/socket.h>

#include "broker/launch/relay.h"
#include "common/wire/channel.h"
#include "common/wire/schema.h"
#include "common/wire/window.h"
#include "tests/unit/unit.h"

static struct msg sample(enum msg_type type)
{
	static const char *items[] = { "one", "", "three" };
	struct msg msg = { .type = type, .id = 7 };

	for (size_t i = 0; i < schemas[type].field_count; i++) {
		const struct field *field = &schemas[type].fields[i];
		void *member = (char *)&msg + field->offset;

		if (field->kind == FIELD_NUMBER)
			*(uint64_t *)member = field->max - random_below(MIN(field->max, 1000));
		else if (field->kind == FIELD_BOOL)
			*(bool *)member = true;
		else if (field->kind == FIELD_TEXT)
			*(const char **)member = field->name;
		else if (field->kind == FIELD_BYTES)
			*(struct slice *)member = (struct slice){ (const uint8_t *)"a\0b", 3 };
		else
			*(struct strings *)member = (struct strings){ items, COUNT(items) };
	}
	return msg;
}

static struct slice body_of(const struct buffer *frame)
{
	return (struct slice){ buffer_bytes(frame) + 4, buffer_size(frame) - 4 };
}

static int decode(const char *bytes, size_t size)
{
	AUTO_ARENA struct arena arena = { 0 };
	struct error err;
	struct msg msg;

	return msg_decode((struct slice){ (const uint8_t *)bytes, size }, &arena, &msg, &err);
}

START_TEST(every_message_survives_the_trip)
{
	for (enum msg_type type = 0; type < MSG_COUNT; type++) {
		AUTO_BUFFER struct buffer first = { 0 }, second = { 0 };
		AUTO_ARENA struct arena arena = { 0 };
		struct msg sent = sample(type), received;
		struct error err;

		ck_assert_ptr_nonnull(msg_name(type));
		ck_assert_int_eq(msg_encode(&sent, &first, &err), 0);
		ck_assert_int_eq(msg_decode(body_of(&first), &arena, &received, &err), 0);
		ck_assert(received.type == type && received.id == 7);
		ck_assert_int_eq(msg_encode(&received, &second, &err), 0);
		ck_assert_uint_eq(buffer_size(&first), buffer_size(&second));
		ck_assert_mem_eq(buffer_bytes(&first), buffer_bytes(&second), buffer_size(&first));
	}
}
END_TEST

START_TEST(a_runner_is_never_sent_the_key)
{
	AUTO_BUFFER struct buffer exec = { 0 }, run = { 0 };
	struct msg msg = sample(MSG_EXEC);
	struct error err;

	msg.key = "secret";
	ck_assert_int_eq(msg_encode(&msg, &exec, &err), 0);
	msg.type = MSG_RUN_JOB;
	ck_assert_int_eq(msg_encode(&msg, &run, &err), 0);
	ck_assert_ptr_nonnull(memmem(buffer_bytes(&exec), buffer_size(&exec), "secret", 6));
	ck_assert_ptr_null(memmem(buffer_bytes(&run), buffer_size(&run), "secret", 6));
}
END_TEST

#define DECODE(literal) decode(literal, sizeof(literal) - 1)

/* Each is one change to a good AUTH: a type, an id, a key, and then these fields. */
#define AUTH "\x9b\x28"
#define REST "\xa0\xc2\xc2\xc2\xc2\xc2\x00\xc0"
static_assert(MSG_AUTH == 0x28, "the frames below name it by its number");

START_TEST(malformed_frames_are_refused)
{
	ck_assert_int_eq(DECODE(AUTH "\x00\xa1k" REST), 0);
	ck_assert_int_lt(DECODE(""), 0);
	ck_assert_int_lt(DECODE(AUTH "\x00\xa1k\xa0\xc2\xc2\xc2\xc2\xc2\x00"), 0); /* no nil */
	ck_assert_int_lt(DECODE(AUTH "\x00\xa1k" REST "\x00"), 0); /* trailing byte */
	ck_assert_int_lt(DECODE(AUTH "\x00\xa9k" REST), 0);        /* short text */
	ck_assert_int_lt(DECODE(AUTH "\x00\xa1\x00" REST), 0);     /* NUL in text */
	ck_assert_int_lt(DECODE(AUTH "\x00\x01" REST), 0);         /* wrong kind */
	ck_assert_int_lt(DECODE("\x9b\x7f\x00\xa1k" REST), 0);     /* unknown type */
	ck_assert_int_lt(DECODE(AUTH "\xff\xa1k" REST), 0);        /* negative id */
	ck_assert_int_lt(DECODE("\xdd\xff\xff\xff\xff"), 0);       /* would allocate 96 GiB */
	ck_assert_int_lt(DECODE("\xdf\xff\xff\xff\xff"), 0);
	ck_assert_int_lt(DECODE("\x01"), 0);
}
END_TEST

/* Whatever a damaged frame decodes to must be within the bounds that encoding checks. */
START_TEST(damaged_frames_are_refused_or_valid)
{
	size_t refused = 0, accepted = 0;

	for (int i = 0; i < 50000; i++) {
		AUTO_BUFFER struct buffer frame = { 0 }, again = { 0 };
		AUTO_ARENA struct arena arena = { 0 };
		struct msg msg = sample((enum msg_type)random_below(MSG_COUNT));
		struct error err;

		msg_encode(&msg, &frame, &err);
		for (size_t hits = 1 + random_below(2); hits; hits--)
			frame.memory[4 + random_below(buffer_size(&frame) - 4)] =
				(uint8_t)random_below(256);
		if (msg_decode(body_of(&frame), &arena, &msg, &err) < 0)
			refused++;
		else if (msg_encode(&msg, &again, &err) == 0)
			accepted++;
		else
			ck_abort_msg("%s", err.message);
	}
	ck_assert(refused > 1000 && accepted > 1000);
}
END_TEST

START_TEST(an_oversized_field_is_named_and_queues_nothing)
{
	AUTO_BUFFER struct buffer out = { 0 };
	char key[KEY_MAX + 2] = "";
	struct error err;

	memset(key, 'k', KEY_MAX + 1);
	ck_assert_int_lt(msg_encode(&(struct msg){ .type = MSG_AUTH, .key = key }, &out, &err), 0);
	assert_says(err, "key: 257 bytes is over the limit of 256");
	ck_assert_uint_eq(buffer_size(&out), 0);
}
END_TEST

START_TEST(a_channel_takes_frames_split_anywhere)
{
	AUTO_BUFFER struct buffer frames = { 0 };
	struct msg msg = sample(MSG_EXEC);
	struct channel channel;
	struct error err;
	int ends[2], count = 0;

	ck_assert_int_eq(pipe(ends), 0);
	channel_init(&channel, ends[0], -1, 0);
	ck_assert(msg_encode(&msg, &frames, &err) == 0 && msg_encode(&msg, &frames, &err) == 0);
	for (size_t i = 0; i < buffer_size(&frames); i++) {
		ck_assert(write(ends[1], buffer_bytes(&frames) + i, 1) == 1);
		ck_assert_int_eq(channel_fill(&channel, &err), 0);
		count += channel_receive(&channel, &msg, &err);
	}
	ck_assert_int_eq(count, 2);
	ck_assert_str_eq(msg.job.argv.items[2], "three");

	ck_assert(write(ends[1], "\x7f\0\0\0", 4) == 4 && channel_fill(&channel, &err) == 0);
	ck_assert_int_lt(channel_receive(&channel, &msg, &err), 0);
	close(ends[1]);
	ck_assert(channel_fill(&channel, &err) < 0 && err.errnum == EPIPE);
	channel_done(&channel);
}
END_TEST

START_TEST(a_window_bounds_small_messages_and_forged_credit)
{
	struct window window = { 0 };
	size_t count = 0;

	ck_assert(!window_spend(&window, 0) && !window_spend(&window, DATA_MAX + 1));
	ck_assert(!window_refill(&window, CREDIT_MIN));
	while (window_spend(&window, 1))
		count++;
	ck_assert_uint_eq(count, WINDOW_SIZE / (DATA_OVERHEAD + 1));
	ck_assert(!window_refill(&window, 1) && !window_refill(&window, WINDOW_SIZE + 1));
	ck_assert(window_refill(&window, CREDIT_MIN));
	ck_assert_uint_eq(window_room(&window), DATA_MAX);
}
END_TEST

START_TEST(dockers_frames_are_taken_apart_wherever_they_split)
{
	static const char input[] = "\1\0\0\0\0\0\0\4!abc"
				    "\2\0\0\0\0\0\0\5oops\n"
				    "\1\0\0\0\0\0\0\0"
				    "\1\0\0\0\0\0\0\2de";

	for (size_t step = 1; step < sizeof(input); step++) {
		struct demuxer demuxer = { 0 };
		uint8_t out[sizeof(input) * 2];
		size_t size = 0;

		for (size_t at = 0; at < sizeof(input) - 1; at += step) {
			size_t piece = MIN(step, sizeof(input) - 1 - at);

			memcpy(out + size, input + at, piece);
			size += demuxer_feed(&demuxer, out + size, piece);
		}
		ck_assert(size == 5 && memcmp(out, "abcde", 5) == 0 && demuxer.was_greeted);
		ck_assert_str_eq(demuxer.tail.text, "oops ");
	}
}
END_TEST

SUITE(every_message_survives_the_trip, a_runner_is_never_sent_the_key, malformed_frames_are_refused,
      damaged_frames_are_refused_or_valid, an_oversized_field_is_named_and_queues_nothing,
      a_channel_takes_frames_split_anywhere, a_window_bounds_small_messages_and_forged_credit,
      dockers_frames_are_taken_apart_wherever_they_split)
