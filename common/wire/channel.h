/* Messages over a byte stream, with no opinion on how its owner waits for the descriptors. */
#pragma once

#include "common/wire/codec.h"

#define CHANNEL_READ_SIZE (2 * DATA_MAX)

struct channel {
	int in_fd, out_fd; /* borrowed; they may be the same */
	size_t queue_max;  /* sending fails while more than this waits to be written */
	struct buffer in, out;
	struct arena arena; /* of the message last received */
	size_t last_size;   /* of its frame, which `in` still holds */
};

void channel_init(struct channel *channel, int in_fd, int out_fd, size_t queue_max);
void channel_done(struct channel *channel);

/* Reads once. The end of the stream is an error, with errnum EPIPE. */
int channel_fill(struct channel *channel, struct error *err);

/* The same in two steps, for an owner that reads by itself, up to CHANNEL_READ_SIZE. */
uint8_t *channel_reserve(struct channel *channel);
int channel_commit(struct channel *channel, ssize_t got, struct error *err);

/* 1 with a message, valid until the next fill or receive; 0 if none has wholly arrived. */
int channel_receive(struct channel *channel, struct msg *msg, struct error *err);

/* Makes the texts of the message last received outlive it, by moving them to an empty arena. */
void channel_keep_texts(struct channel *channel, struct arena *arena);

/* Only queues. */
int channel_send(struct channel *channel, const struct msg *msg, struct error *err);

/* Writes until the queue is empty or the descriptor would block. */
int channel_flush(struct channel *channel, struct error *err);

/*
 * A core that is killed can leave part of a frame on a runner's stream, each way. So the next one
 * sends a mark, and nothing more until the runner sends it back. The runner finds it at the very
 * end of its input, where it cannot complete a frame, since it has no nil. The core finds it by
 * its nonce, which no job's output can have guessed.
 */
#define SYNC_NONCE_SIZE 16

struct sync_mark {
	uint8_t fixed[16];
	char nonce[SYNC_NONCE_SIZE]; /* in hex */
};

struct sync_mark sync_mark_of(const char nonce[static SYNC_NONCE_SIZE]);

/* If what has come ends with a mark, drops all of it and queues the mark. */
bool channel_answer_mark(struct channel *channel);

static inline bool channel_has_output(const struct channel *channel)
{
	return buffer_size(&channel->out) > 0;
}
