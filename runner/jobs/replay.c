#include "runner/jobs/replay.h"

#include "runner/uplink.h"

/* One for each DATA among the frames. The call's ending has none, and so is never dropped. */
struct piece {
	uint32_t frame_size, size;
};

static struct replay {
	bool is_on;
	uint64_t offset; /* of the first piece, among all of the job's output */
	struct buffer frames, pieces;
} replays[RUNNER_CALLS_MAX];

void replay_reset(uint64_t id, bool is_wanted)
{
	buffer_done(&replays[id].pieces);
	buffer_done(&replays[id].frames);
	replays[id] = (struct replay){ .is_on = is_wanted };
}

bool replay_is_on(uint64_t id)
{
	return replays[id].is_on;
}

static void hold(struct buffer *buffer, const void *bytes, size_t size)
{
	if (buffer_append(buffer, bytes, size) < 0)
		fatal("out of memory");
}

void replay_send(const struct msg *msg)
{
	struct replay *replay = &replays[msg->id];
	size_t queued = buffer_size(&uplink.out);

	uplink_send(msg);
	if (!replay->is_on)
		return;

	struct slice frame = slice_after(buffer_slice(&uplink.out), queued);

	hold(&replay->frames, frame.bytes, frame.size);
	if (msg->type == MSG_DATA)
		hold(&replay->pieces,
		     &(struct piece){ (uint32_t)frame.size, (uint32_t)msg->data.bytes.size },
		     sizeof(struct piece));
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

	buffer_consume(&replay->pieces, sizeof(piece));
	buffer_consume(&replay->frames, piece.frame_size);
	replay->offset += piece.size;
	return piece.size + DATA_OVERHEAD;
}

void replay_credit(uint64_t id, uint64_t credit)
{
	for (uint64_t cost = 0; cost < credit && buffer_size(&replays[id].pieces);)
		cost += drop_first(&replays[id]);
}

void replay_from(uint64_t id, uint64_t offset, struct window *window)
{
	struct replay *replay = &replays[id];

	while (replay->offset < offset && buffer_size(&replay->pieces))
		drop_first(replay);
	*window = (struct window){ 0 };
	for (size_t at = 0; at < buffer_size(&replay->pieces); at += sizeof(struct piece))
		window_spend(window, piece_at(replay, at).size);
	hold(&uplink.out, buffer_bytes(&replay->frames), buffer_size(&replay->frames));
}
