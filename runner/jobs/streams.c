#include "runner/jobs/streams.h"

#include <sys/ioctl.h>

#include "runner/jobs/replay.h"
#include "runner/jobs/terminal.h"
#include "runner/poller.h"
#include "runner/uplink.h"

#define TERMINAL_HOLDS_MAX (128 * KIB)
#define TERMINAL_END_INTERVAL_MS 100

static uint8_t scratch[DATA_MAX];
static int lingering[LINGERING_MAX];
static size_t lingering_count;

void streams_init(struct streams *streams, const struct msg *request, struct child *child)
{
	bool is_job = request->type == MSG_RUN_JOB;

	*streams = (struct streams){ .call_id = request->id, .child = child };
	for (size_t i = 0; i < COUNT(streams->outputs); i++) {
		streams->outputs[i].streams = streams;
		streams->outputs[i].stream = i == 0 ? STREAM_STDOUT : STREAM_STDERR;
		clip_init(&streams->outputs[i].clip,
			  is_job ? request->job.max_output : request->file.max_bytes,
			  is_job ? (enum keep)request->job.keep : KEEP_HEAD);
	}
}

void streams_receive(struct streams *streams, const struct msg *msg)
{
	if (msg->type == MSG_CREDIT && window_refill(&streams->sent, msg->credit))
		replay_credit(streams->call_id, msg->credit);
	else if (msg->type != MSG_DATA || !window_spend(&streams->received, msg->data.bytes.size) ||
		 buffer_append(&streams->input, msg->data.bytes.bytes, msg->data.bytes.size) < 0)
		fatal("%s does not fit", msg_name(msg->type));
}

/*
 * A terminal cannot be half closed, and one Ctrl-D is lost if a line editor starts after it. So it
 * is typed again and again, as a closed pipe gives its end to every read.
 */
static void end_terminal_input(struct streams *streams, int fd)
{
	if (now_ms() >= streams->next_end_ms) {
		streams->next_end_ms = now_ms() + TERMINAL_END_INTERVAL_MS;
		terminal_type_end(fd, streams->child->terminal);
	}
	poller_wake_by(streams->next_end_ms);
}

void streams_feed(struct streams *streams)
{
	struct buffer *input = &streams->input;
	int *fd = &streams->child->fds[STREAM_STDIN];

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

/* Into `scratch`. It closes the pipe at its end. */
static size_t read_pipe(int *fd, size_t max)
{
	ssize_t size = read(*fd, scratch, max);

	if (size == 0 || (size < 0 && errno != EAGAIN))
		fd_close(fd);
	return (size_t)MAX(size, 0);
}

static size_t read_output(struct output *output, size_t max)
{
	size_t size = read_pipe(fd_of(output), max);

	last_output_add(&output->streams->last, (struct slice){ scratch, size });
	send_output(output, (struct slice){ scratch, clip_feed(&output->clip, scratch, size) });
	return size;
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
	fd_close(&streams->child->terminal);
	for (size_t i = 0; i < COUNT(streams->outputs); i++) {
		struct output *output = &streams->outputs[i];
		int held;

		/* A terminal does not say how much is coming, but a read waits for all of it. */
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
		if (*fd_of(output) >= 0 && lingering_count < LINGERING_MAX)
			lingering[lingering_count++] = fd_take(fd_of(output));
		fd_close(fd_of(output));
	}
	while (!clip_is_empty(&output->clip) && window_room(window))
		send_output(output, clip_take(&output->clip, window_room(window)));
	return clip_is_empty(&output->clip);
}

bool streams_drain(struct streams *streams)
{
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

static void on_lingering(void *context)
{
	read_pipe(context, 16 * KIB);
}

void streams_watch_lingering(void)
{
	for (size_t i = 0; i < lingering_count;) {
		int *fd = &lingering[i];

		if (*fd < 0)
			*fd = lingering[--lingering_count];
		else
			poller_watch(*fd, POLLIN, on_lingering, &lingering[i++]);
	}
}

void streams_close_lingering(void)
{
	while (lingering_count)
		fd_close(&lingering[--lingering_count]);
}
