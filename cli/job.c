/*
 * Output, input and signals each have a thread and a blocking request, so that none waits for
 * another: Ctrl-C gets through while a pager holds up the output.
 */
#include "cli/job.h"

#include <sys/stat.h>

#include "cli/ci/mask.h"
#include "cli/client.h"
#include "cli/flags_policy.h"
#include "cli/terminal.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/units.h"

#define EXIT_TIMED_OUT 124
#define REPEAT_WINDOW_MS (2 * SECOND_MS)

/* Static, since the threads outlive job_follow(). */
static struct {
	const struct options *options;
	bool has_input, merges_stderr, keeps_signals, reported_missing_file,
		reported_missing_repository;
	struct buffer collected[2]; /* for --json */
	struct mask masks[2];
	json_t *result;
	sigset_t signals;
	atomic_bool has_started; /* after which these two are set */
	char sandbox[NAME_MAX_LENGTH + 1], id[NAME_MAX_LENGTH + 1];
} job;

static bool input_is_null(void)
{
	struct stat input, null;

	return fstat(STDIN_FILENO, &input) == 0 && stat("/dev/null", &null) == 0 &&
	       S_ISCHR(input.st_mode) && input.st_rdev == null.st_rdev;
}

/* Through two pipes, the order in which a job wrote would be lost. */
static bool outputs_are_one(void)
{
	struct stat output, errors;

	return fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
	       output.st_dev == errors.st_dev && output.st_ino == errors.st_ino;
}

json_t *job_describe(const struct options *options, struct strings argv)
{
	json_t *body = options->background ? json_pack("{s{} sb}", "env", "background", true)
					   : json_pack("{s{} sb sb ss}", "env", "stream", true,
						       "stdin_open", !input_is_null(), "encoding",
						       options->json ? "utf8" : "raw");
	json_t *env = json_object_get(body, "env");

	json_set_list(body, "argv", argv);
	if (!options->background && !options->json && outputs_are_one())
		json_object_set_new(body, "merge_stderr", json_true());
	if (options->tty) {
		json_object_set_new(body, "terminal", terminal_size());
		json_set_text(env, "TERM", getenv("TERM"));
	}
	for (size_t i = 0; i < options->env.count; i++)
		flags_set_env(env, options->env.items[i]);
	json_set_number(body, "timeout_ms", options->timeout_ms);
	json_set_number(body, "max_output_bytes", options->max_output ?: options->json ? MIB : 0);
	json_set_text(body, "cwd", options->cwd);
	json_set_text(body, "user", options->job_user);
	json_set_text(body, "keep", options->keep);
	return body;
}

/* A failure here means that the job is over, which the output's request reports. */
static int tell_job(const char *path, const json_t *body, const int *upload_fd)
{
	const struct request request = { "POST", job.sandbox,  job.id,
					 path,   .json = body, .fd = upload_fd };
	struct error ignored;

	return client_send(&request, &ignored);
}

static void *pass_input(void *context UNUSED)
{
	AUTO_FD int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

	/* Input that cannot be read, such as nohup's, still has to end. */
	if (tell_job("/stdin?eof=true", NULL, &(int){ STDIN_FILENO }) < 0)
		tell_job("/stdin?eof=true", NULL, &nothing);
	return NULL;
}

static void *pass_signals(void *context UNUSED)
{
	uint64_t last_ms = 0;
	int number = 0, in_a_row = 0;

	while (sigwait(&job.signals, &number) == 0) {
		if (number == SIGWINCH) {
			AUTO_JSON json_t *size = terminal_size();

			if (job.has_started)
				tell_job("/resize", size, NULL);
			continue;
		}

		AUTO_JSON json_t *body = json_pack("{si}", "signal", number);

		in_a_row = now_ms() < last_ms + REPEAT_WINDOW_MS ? in_a_row + 1 : 1;
		last_ms = now_ms();
		/* On a terminal Ctrl-C is a key like any other, so a signal is meant for us. */
		if (!job.has_started || job.options->tty || in_a_row == 3 ||
		    tell_job("/signal", body, NULL) < 0)
			break;
	}
	/* Exiting closes the connection, which cancels the job. */
	terminal_restore(true);
	_exit(128 + number);
}

void job_ending_signals(sigset_t *signals)
{
	static const int passed[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };

	sigemptyset(signals);
	for (size_t i = 0; i < COUNT(passed); i++) {
		struct sigaction inherited;

		/* One that we were told to ignore, as by nohup, stays ignored. */
		if (sigaction(passed[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
			sigaddset(signals, passed[i]);
	}
}

static int watch_signals(struct error *err)
{
	job_ending_signals(&job.signals);
	if (job.options->tty)
		sigaddset(&job.signals, SIGWINCH);
	pthread_sigmask(SIG_BLOCK, &job.signals, NULL);
	return thread_start(NULL, pass_signals, NULL, err);
}

static bool has_phrase(struct slice text, const char *const *phrases)
{
	for (; *phrases; phrases++)
		if (memmem(text.bytes, text.size, *phrases, strlen(*phrases)))
			return true;
	return false;
}

static void look_for_missing_file(struct slice text)
{
	static const char *const of_files[] = { "No such file",         "not found",
						"annot find",           "annot open",
						"not a git repository", NULL };
	static const char *const of_git[] = { "not a git repository", "alternate object",
					      "info/alternates", ".lock': Read-only", NULL };

	job.reported_missing_file = job.reported_missing_file || has_phrase(text, of_files);
	job.reported_missing_repository =
		job.reported_missing_repository || has_phrase(text, of_git);
}

static int show(bool is_stderr, struct slice bytes, struct error *err)
{
	if ((is_stderr || job.merges_stderr) && !job.options->json)
		look_for_missing_file(bytes);
	if (job.options->json)
		xappend(&job.collected[is_stderr], bytes.bytes, bytes.size);
	else if (write_all(is_stderr ? STDERR_FILENO : STDOUT_FILENO, bytes.bytes, bytes.size) < 0)
		return error_sys(err, "write the output");
	return 0;
}

static int on_bytes(void *context UNUSED, const char *name, struct slice bytes, struct error *err)
{
	bool is_stderr = streq(name, "stderr");

	return show(is_stderr, mask_feed(&job.masks[is_stderr], bytes), err);
}

static int on_event(void *context UNUSED, const char *name, json_t *data, struct error *err)
{
	const json_t *text = json_object_get(data, "data");

	if (streq(name, "stdout") || streq(name, "stderr"))
		return on_bytes(NULL, name,
				(struct slice){ (const uint8_t *)(json_string_value(text) ?: ""),
						json_string_length(text) },
				err);
	if (streq(name, "dropped"))
		log_line("%s of the output is no longer kept",
			 QUANTITY(UNIT_BYTES, (uint64_t)json_int(data, "bytes")));
	if ((streq(name, "result") || streq(name, "running")) && !job.result)
		job.result = json_incref(data);
	if (!streq(name, "start") || job.has_started)
		return 0;

	snprintf(job.sandbox, sizeof(job.sandbox), "%s", json_text_or(data, "sandbox", ""));
	snprintf(job.id, sizeof(job.id), "%s", json_text_or(data, "id", ""));
	job.has_started = true;
	if (job.options->tty) {
		terminal_make_raw();
		/* The size may have changed while the sandbox started. */
		kill(getpid(), SIGWINCH);
	}
	return job.has_input ? thread_start(NULL, pass_input, NULL, err) : 0;
}

static uint64_t result_number(const char *field)
{
	return (uint64_t)json_int(job.result, field);
}

static int exit_status(const char *status)
{
	if (streq(status, "timed_out"))
		return EXIT_TIMED_OUT;
	if (result_number("signal"))
		return (int)(128 + result_number("signal")) & 0xff;
	if (json_is_integer(json_object_get(job.result, "exit_code")))
		return (int)result_number("exit_code") & 0xff;
	return EXIT_REFUSED;
}

void job_report_notice(const json_t *description)
{
	const char *notice = json_text_or(description, "notice", NULL);

	if (notice)
		log_line("%s", notice);
}

static void report(const char *status)
{
	const struct options *options = job.options;
	const char *message = json_text_or(job.result, "message", NULL);
	const char *limit = options->keep && !streq(options->keep, "head")
				    ? "the profile's max_output"
				    : "the profile's max_stream";
	uint64_t signal = result_number("signal");

	if (options->json) {
		/* It can quote the command, and so a secret. */
		if (message)
			json_set_text(job.result, "message",
				      mask_text(job.masks->secrets, message));
		for (size_t i = 0; i < COUNT(job.collected); i++)
			json_object_set_new(
				job.result, i ? "stderr" : "stdout",
				json_stringn((const char *)buffer_bytes(&job.collected[i]),
					     buffer_size(&job.collected[i])));
		json_print(job.result);
		return;
	}
	job_report_notice(job.result);
	if (json_flag(job.result, "truncated") && job.merges_stderr)
		log_line("the output was cut at %s; the job wrote %s",
			 options->max_output ? "--max-output" : limit,
			 QUANTITY(UNIT_BYTES, result_number("stdout_bytes")));
	else if (json_flag(job.result, "truncated"))
		log_line("the output was cut at %s; the job wrote %s to stdout and %s to stderr",
			 options->max_output ? "--max-output" : limit,
			 QUANTITY(UNIT_BYTES, result_number("stdout_bytes")),
			 QUANTITY(UNIT_BYTES, result_number("stderr_bytes")));
	/* A shell says nothing of these two either. */
	if (message && !(streq(status, "signaled") && (signal == SIGINT || signal == SIGPIPE)))
		log_line("%s", message);
}

static int follow(struct request request, struct job_outcome *outcome, struct error *err)
{
	request.on_event = on_event;
	request.on_bytes = on_bytes;

	int result = client_send(&request, err);
	const char *status = json_text_or(job.result, "status", "");
	bool was_cut = !streq(status, "exited") || json_flag(job.result, "truncated");

	terminal_restore(!streq(status, "exited"));
	if (result < 0)
		return err->errnum == EPIPE ? 128 + SIGPIPE : -1;
	if (!job.result)
		return error_set(err, ERR_UNAVAILABLE, "the server's reply has no result");
	for (size_t i = 0; i < COUNT(job.masks); i++)
		if (show(i, mask_end(&job.masks[i], was_cut), err) < 0)
			return -1;
	report(status);
	result = exit_status(status);
	outcome->was_lost = streq(status, "sandbox_lost");
	outcome->missed_a_repository = result && job.reported_missing_repository;
	outcome->missed_a_file =
		result && (job.reported_missing_file || streq(status, "start_failed"));
	return result;
}

int job_follow(const struct options *options, const char *sandbox, const json_t *body,
	       struct job_outcome *outcome, struct error *err)
{
	const struct request request = { "POST", sandbox, .path = sandbox ? "/exec" : "/v1/run",
					 .json = body };
	/* Nobody asked for a part, and a script would not notice one. */
	bool needs_whole_output = !options->json && !options->max_output && !options->keep;

	job.options = options;
	job.has_input = json_flag(body, "stdin_open");
	job.merges_stderr = json_flag(body, "merge_stderr");
	/* In the background, reading the terminal then fails instead of stopping us. */
	signal(SIGTTIN, SIG_IGN);
	if ((options->tty && terminal_prepare(err) < 0) ||
	    (!job.keeps_signals && watch_signals(err) < 0))
		return -1;
	return follow(request, outcome, err)
		       ?: needs_whole_output && json_flag(job.result, "truncated") ? EXIT_REFUSED
										   : 0;
}

/* Our own messages quote a job's words, such as the names of its files. */
static void censor(char *text, size_t capacity)
{
	AUTO_FREE char *masked = mask_text(job.masks->secrets, text);

	snprintf(text, capacity, "%s", masked);
}

void job_set_step(struct strings secrets)
{
	job.keeps_signals = true;
	job.masks[0].secrets = job.masks[1].secrets = secrets;
	log_censor = censor;
}

int job_follow_output(const struct options *options, const char *sandbox, const char *id,
		      struct error *err)
{
	const char *path =
		FORMAT("/output?encoding=raw&%s=true", options->follow ? "follow" : "stream");
	struct job_outcome outcome;

	job.options = options;

	int status = follow((struct request){ "GET", sandbox, id, path }, &outcome, err);

	return options->follow || status < 0 ? status : 0;
}
