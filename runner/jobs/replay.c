#include "runner/jobs/replay.h"

#include "common/wire/codec.h"
#include "runner/uplink.h"

/* It stands before each piece's bytes. */
struct piece {
	uint32_t stream, size;
};

static struct replay {
	bool is_on;
	uint64_t offset; /* of the first piece, among all of the job's output */
	struct buffer pieces, ending;
} replays[RUNNER_CALLS_MAX];

void replay_reset(uint64_t id, bool is_wanted)
{
	buffer_done(&replays[id].pieces);
	buffer_done(&replays[id].ending);
	replays[id] = (struct replay){ .is_on = is_wanted };
}

bool replay_is_on(uint64_t id)
{
	return replays[id].is_on;
}

static int hold(struct replay *replay, const struct msg *msg, struct error *err)
{
	if (msg->type != MSG_DATA)
		return msg_encode(msg, &replay->ending, err);

	const struct piece piece = { (uint32_t)msg->data.stream, (uint32_t)msg->data.bytes.size };

	if (buffer_append(&replay->pieces, &piece, sizeof(piece)) < 0 ||
	    buffer_append(&replay->pieces, msg->data.bytes.bytes, piece.size) < 0)
		return error_no_memory(err);
	return 0;
}

void replay_send(const struct msg *msg)
{
	struct error err;

	if (replay_is_on(msg->id) && hold(&replays[msg->id], msg, &err) < 0)
		uplink_abandon(&err);
	uplink_send(msg);
}

static struct piece piece_at(const struct replay *replay, size_t at)
{
	struct piece piece;

	memcpy(&piece, buffer_bytes(&replay->pieces) + at, sizeof(piece));
	return piece;
}

/* Returns what it had cost of the window. */
static uint64_t drop_first(struct replay *replay)
{
	struct piece piece = piece_at(replay, 0);

	buffer_consume(&replay->pieces, sizeof(piece) + piece.size);
	replay->offset += piece.size;
	return piece.size + DATA_OVERHEAD;
}

void replay_credit(uint64_t id, uint64_t credit)
{
	while (credit && buffer_size(&replays[id].pieces)) {
		uint64_t cost = drop_first(&replays[id]);

		credit -= MIN(credit, cost);
	}
}

void replay_from(uint64_t id, uint64_t offset, struct window *window)
{
	struct replay *replay = &replays[id];
	struct error err;

	while (replay->offset < offset && buffer_size(&replay->pieces))
		drop_first(replay);
	*window = (struct window){ 0 };
	for (size_t at = 0; at < buffer_size(&replay->pieces);) {
		struct piece piece = piece_at(replay, at);
		struct slice bytes = { buffer_bytes(&replay->pieces) + at + sizeof(piece),
				       piece.size };

		window_spend(window, piece.size);
		uplink_send(&(struct msg){ MSG_DATA, .id = id, .data = { piece.stream, bytes } });
		at += sizeof(piece) + piece.size;
	}
	if (buffer_append(&uplink.out, buffer_bytes(&replay->ending),
			  buffer_size(&replay->ending)) < 0) {
		error_no_memory(&err);
		uplink_abandon(&err);
	}
}
