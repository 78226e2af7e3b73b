#include "runner/jobs/streams.h"

#include <sys/ioctl.h>

#include "runner/jobs/linger.h"
#include "runner/jobs/replay.h"
#include "runner/jobs/terminal.h"
#include "runner/poller.h"
#include "runner/uplink.h"

#define TERMINAL_HOLDS_MAX (128 * KIB)
#define TERMINAL_END_INTERVAL_MS 100

void streams_init(struct streams *streams, uint64_t call_id, struct child *child,
		  uint64_t max_output, enum keep keep)
{
	*streams = (struct streams){ .call_id = call_id, .child = child, .terminal_peer = -1 };
	for (size_t i = 0; i < COUNT(streams->outputs); i++) {
		streams->outputs[i].streams = streams;
		streams->outputs[i].stream = i == 0 ? STREAM_STDOUT : STREAM_STDERR;
		clip_init(&streams->outputs[i].clip, max_output, keep);
	}
}

int streams_receive(struct streams *streams, const struct msg *msg, struct error *err)
{
	bool ok = true;

	if (msg->type == MSG_CREDIT) {
		ok = window_refill(&streams->sent, msg->credit);
		replay_credit(streams->call_id, msg->credit);
	} else if (msg->type == MSG_END_INPUT) {
		streams->input_ended = true;
	} else {
		ok = window_spend(&streams->received, msg->data.bytes.size) &&
		     buffer_append(&streams->input, msg->data.bytes.bytes, msg->data.bytes.size) ==
			     0;
	}
	return ok ? 0 : error_set(err, ERR_INVALID, "%s does not fit", msg_name(msg->type));
}

/*
 * A terminal cannot be half closed, and one Ctrl-D is lost if a line editor starts after it. So it
 * is typed again and again, as a closed pipe gives its end to every read.
 */
static void end_terminal_input(struct streams *streams, int fd)
{
	if (now_ms() >= streams->next_end_ms) {
		streams->next_end_ms = now_ms() + TERMINAL_END_INTERVAL_MS;
		terminal_type_end(fd, streams->terminal_peer);
	}
	poller_wake_by(streams->next_end_ms);
}

void streams_feed(struct streams *streams)
{
	struct buffer *input = &streams->input;
	int *fd = &streams->child->fds[STREAM_STDIN];

	if (*fd >= 0 && streams->child->has_terminal && streams->terminal_peer < 0)
		streams->terminal_peer = terminal_open_peer(*fd);
	if (*fd >= 0 && buffer_size(input)) {
		ssize_t written = write(*fd, buffer_bytes(input), buffer_size(input));

		if (written >= 0)
			buffer_consume(input, (size_t)written);
		else if (errno != EAGAIN)
			fd_close(fd);
	}
	/* A job need not read its input, and its caller must not be left waiting to send it. */
	if (*fd < 0)
		buffer_done(input);
	if (buffer_size(input)) {
		poller_watch(*fd, POLLOUT, NULL, NULL);
		return;
	}

	uint64_t credit = window_collect(&streams->received);

	if (credit)
		uplink_send(&(struct msg){
			.type = MSG_CREDIT, .id = streams->call_id, .credit = credit });
	if (streams->input_ended) {
		streams->child->report->input_is_whole = true;
		if (streams->child->has_terminal && *fd >= 0)
			end_terminal_input(streams, *fd);
		else
			fd_close(fd);
	}
}

static int *fd_of(const struct output *output)
{
	return &output->streams->child->fds[output->stream];
}

static void send_output(struct output *output, struct slice bytes)
{
	if (window_spend(&output->streams->sent, bytes.size))
		replay_send(&(struct msg){ .type = MSG_DATA,
					   .id = output->streams->call_id,
					   .data = { output->stream, bytes } });
}

/* Past the head nothing is sent, so reading needs no credit and the job never blocks. */
static size_t readable_size(const struct output *output)
{
	return clip_passable(&output->clip) ? window_room(&output->streams->sent) : DATA_MAX;
}

static size_t read_output(struct output *output, size_t max)
{
	static uint8_t bytes[DATA_MAX];
	ssize_t size = read(*fd_of(output), bytes, max);

	if (size == 0 || (size < 0 && errno != EAGAIN))
		fd_close(fd_of(output));
	if (size <= 0)
		return 0;
	send_output(output, (struct slice){ bytes, clip_feed(&output->clip, bytes, (size_t)size) });
	return (size_t)size;
}

static void on_output(void *context)
{
	struct output *output = context;

	/* The other output may have spent the window since this one was watched. */
	if (readable_size(output))
		read_output(output, readable_size(output));
}

void streams_watch(struct streams *streams)
{
	for (size_t i = 0; i < COUNT(streams->outputs); i++) {
		struct output *output = &streams->outputs[i];

		if (*fd_of(output) >= 0 && readable_size(output))
			poller_watch(*fd_of(output), POLLIN, on_output, output);
	}
}

uint64_t streams_written(const struct streams *streams)
{
	return streams->outputs[0].clip.written + streams->outputs[1].clip.written;
}

bool streams_wait_for_reader(const struct streams *streams)
{
	return !readable_size(&streams->outputs[0]) || !readable_size(&streams->outputs[1]);
}

bool streams_have_writer(const struct streams *streams)
{
	struct pollfd pipes[] = { { .fd = *fd_of(&streams->outputs[0]) },
				  { .fd = *fd_of(&streams->outputs[1]) } };

	/* A terminal is hung up when its session's leader ends. */
	return !streams->child->has_terminal &&
	       poll(pipes, COUNT(pipes), 0) < (pipes[0].fd >= 0) + (pipes[1].fd >= 0);
}

void streams_end(struct streams *streams)
{
	fd_close(&streams->child->fds[STREAM_STDIN]);
	fd_close(&streams->terminal_peer);
	for (size_t i = 0; i < COUNT(streams->outputs); i++) {
		struct output *output = &streams->outputs[i];
		int held;

		/*
		 * A terminal does not say how much is on its way, but a read waits for all of it.
		 */
		if (*fd_of(output) >= 0 && streams->child->has_terminal)
			output->unread = TERMINAL_HOLDS_MAX;
		else if (*fd_of(output) >= 0 && ioctl(*fd_of(output), FIONREAD, &held) == 0)
			output->unread = (size_t)held;
	}
}

static bool drain_output(struct output *output)
{
	const struct window *window = &output->streams->sent;

	while (output->unread && readable_size(output)) {
		size_t got = read_output(output, MIN(output->unread, readable_size(output)));

		output->unread = got ? output->unread - got : 0;
	}
	if (output->unread)
		return false;
	if (!output->finished) {
		output->finished = true;
		output->head_size = clip_finish(&output->clip);
		if (*fd_of(output) >= 0)
			linger_adopt(fd_take(fd_of(output)));
	}
	while (!clip_is_empty(&output->clip) && window_room(window))
		send_output(output, clip_take(&output->clip, window_room(window)));
	return clip_is_empty(&output->clip);
}

bool streams_drain(struct streams *streams)
{
	/* Callers who send all their input before they read must not wait on a job that is over. */
	streams_feed(streams);
	return drain_output(&streams->outputs[0]) && drain_output(&streams->outputs[1]);
}

void streams_done(struct streams *streams, struct job_result *result)
{
	for (size_t i = 0; i < COUNT(streams->outputs); i++) {
		struct output *output = &streams->outputs[i];

		result->written[i] = output->clip.written;
		result->head_size[i] = output->head_size;
		result->truncated |= clip_truncated(&output->clip);
		clip_done(&output->clip);
	}
	buffer_done(&streams->input);
}
