#include "common/wire/channel.h"

#include <endian.h>

void channel_init(struct channel *channel, int in_fd, int out_fd, size_t queue_max)
{
	*channel = (struct channel){ .in_fd = in_fd, .out_fd = out_fd, .queue_max = queue_max };
}

void channel_done(struct channel *channel)
{
	buffer_done(&channel->in);
	buffer_done(&channel->out);
	arena_done(&channel->arena);
}

static void forget_last_message(struct channel *channel)
{
	buffer_consume(&channel->in, channel->last_size);
	channel->last_size = 0;
	arena_done(&channel->arena);
}

uint8_t *channel_reserve(struct channel *channel)
{
	forget_last_message(channel);
	return buffer_reserve(&channel->in, CHANNEL_READ_SIZE);
}

int channel_commit(struct channel *channel, ssize_t got, struct error *err)
{
	if (got > 0) {
		buffer_commit(&channel->in, (size_t)got);
		return 0;
	}
	if (got == 0 || errno == ECONNRESET)
		errno = EPIPE;
	return errno == EAGAIN || errno == EINTR ? 0 : error_sys(err, "read the channel");
}

int channel_fill(struct channel *channel, struct error *err)
{
	uint8_t *room = channel_reserve(channel);

	return room ? channel_commit(channel, read(channel->in_fd, room, CHANNEL_READ_SIZE), err)
		    : error_no_memory(err);
}

int channel_receive(struct channel *channel, struct msg *msg, struct error *err)
{
	uint32_t size;

	forget_last_message(channel);
	if (buffer_size(&channel->in) < sizeof(size))
		return 0;
	memcpy(&size, buffer_bytes(&channel->in), sizeof(size));
	size = be32toh(size);
	if (size > FRAME_MAX)
		return error_set(err, ERR_INVALID, "a frame declares %u bytes", size);
	if (buffer_size(&channel->in) - sizeof(size) < size)
		return 0;

	struct slice frame = { buffer_bytes(&channel->in) + sizeof(size), size };

	if (msg_decode(frame, &channel->arena, msg, err) < 0)
		return -1;
	channel->last_size = sizeof(size) + size;
	return 1;
}

/* Worked out, so that the executables, which a job may be sent, do not hold it. */
struct sync_mark sync_mark_of(const char nonce[static SYNC_NONCE_SIZE])
{
	struct sync_mark mark;

	for (volatile size_t i = 0; i < sizeof(mark.fixed); i++)
		mark.fixed[i] = (uint8_t)(0xff - i * i % 61);
	memcpy(mark.nonce, nonce, sizeof(mark.nonce));
	return mark;
}

bool channel_answer_mark(struct channel *channel)
{
	struct slice in = buffer_slice(&channel->in);

	if (in.size < sizeof(struct sync_mark))
		return false;

	const struct sync_mark mark =
		sync_mark_of((const char *)in.bytes + in.size - SYNC_NONCE_SIZE);

	if (memcmp(in.bytes + in.size - sizeof(mark), &mark, sizeof(mark)) != 0 ||
	    buffer_append(&channel->out, &mark, sizeof(mark)) < 0)
		return false;
	buffer_consume(&channel->in, in.size);
	return true;
}

void channel_keep_texts(struct channel *channel, struct arena *arena)
{
	*arena = channel->arena;
	channel->arena = (struct arena){ 0 };
}

int channel_send(struct channel *channel, const struct msg *msg, struct error *err)
{
	if (buffer_size(&channel->out) > channel->queue_max)
		return error_set(err, ERR_UNAVAILABLE, "the peer has stopped reading");
	return msg_encode(msg, &channel->out, err);
}

int channel_flush(struct channel *channel, struct error *err)
{
	while (channel_has_output(channel)) {
		ssize_t written = write(channel->out_fd, buffer_bytes(&channel->out),
					buffer_size(&channel->out));

		if (written >= 0)
			buffer_consume(&channel->out, (size_t)written);
		else if (errno == EAGAIN)
			break;
		else if (errno != EINTR)
			return error_sys(err, "write to the channel");
	}
	return 0;
}
