/* Moves one child's input and output between its pipes and the channel, within the windows. */
#pragma once

#include "common/wire/window.h"
#include "runner/jobs/child.h"
#include "runner/jobs/clip.h"
#include "runner/jobs/hints.h"

struct output {
	struct streams *streams;
	enum stream stream;
	struct clip clip;
	size_t unread;      /* what the pipe held when the job ended */
	bool finished;      /* the clip has seen its last byte */
	uint64_t head_size; /* known once finished */
};

struct streams {
	uint64_t call_id;
	struct child *child; /* borrowed; its descriptors are closed here */
	struct window sent, received;
	struct buffer input;
	bool input_ended;
	uint64_t next_end_ms;
	struct output outputs[2];
	struct last_output last;
};

void streams_init(struct streams *streams, const struct msg *request, struct child *child);

/* Takes DATA and CREDIT. */
void streams_receive(struct streams *streams, const struct msg *msg);

/* Once a turn while the job runs: for its input, and for its output. */
void streams_feed(struct streams *streams);
void streams_watch(struct streams *streams);

uint64_t streams_written(const struct streams *streams);
bool streams_wait_for_reader(const struct streams *streams);

/* Whether any process still has one of its pipes open for writing. */
bool streams_have_writer(const struct streams *streams);

/* The job is over. What its pipes hold now is its output; anything later is not. */
void streams_end(struct streams *streams);

/* After streams_end(): sends what credit allows. Returns true when all has been sent. */
bool streams_drain(struct streams *streams);

/* Fills in the result's counts. */
void streams_done(struct streams *streams, struct job_result *result);

/* Reads and drops what background processes write after their job, so that writing stays safe. */
void streams_watch_lingering(void);

/* For when no writer is left. */
void streams_close_lingering(void);
