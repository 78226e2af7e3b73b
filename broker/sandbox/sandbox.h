/* A sandbox's life in the broker, from its launcher's start to its launcher's exit. */
#pragma once

#include <sys/queue.h>

#include "broker/policy/tools.h"
#include "broker/sandbox/plan.h"
#include "common/base/text.h"
#include "common/wire/window.h"

enum sandbox_state {
	SANDBOX_LAUNCHING,
	SANDBOX_ATTESTING,
	SANDBOX_READY,
	SANDBOX_LOST,  /* the stream has closed; the launcher is about to say why */
	SANDBOX_ENDING /* nobody can see it; the launcher is removing it */
};

/* A job or a transfer. Its place in the sandbox's array is its id on the runner's channel. */
struct call {
	bool is_open, is_job, takes_input, is_cancelled;
	bool is_over; /* only output remains */
	int client;
	struct window input, output;
	uint64_t input_bytes, output_bytes[2], max_output;
	uint64_t started_ms, deadline_ms;
};

struct sandbox {
	TAILQ_ENTRY(sandbox) entry;
	enum sandbox_state state;
	const struct tenant *tenant;
	char name[NAME_MAX_LENGTH + 1];
	struct plan plan;
	bool is_one_shot, was_ready;
	bool holds_up_start;  /* the server opens its doors once this one has settled */
	char *notice;         /* for the next tool call: how the sandbox before it ended */
	int creator, remover; /* the calls that wait for it to be ready, and to be gone */

	pid_t launcher_pid;
	struct link *launcher, *runner;
	char *limit_hint; /* from the launcher: why a limit may be missing */

	struct event *timer;
	uint64_t created_ms, created_unix_ms;
	uint64_t deadline_ms; /* for leaving the present state */
	uint64_t used_ms, pinged_ms;
	bool awaits_pong;

	struct call calls[RUNNER_CALLS_MAX];
};

extern TAILQ_HEAD(sandboxes, sandbox) sandboxes;

/* Answers `creator` once the sandbox is attested, or has failed. */
struct sandbox *sandbox_create(const struct tenant *tenant, const struct sandbox_request *request,
			       int creator, struct error *err);

/* For tools. It belongs to no one call, so nobody's hang-up cancels it. */
struct sandbox *sandbox_create_for_tools(const struct tenant *tenant, const struct place *place,
					 struct error *err);

/* Fails its calls with the cause and has it removed. It is freed later, from the loop. */
void sandbox_end(struct sandbox *sandbox, const struct error *cause);

bool sandbox_is_visible(const struct sandbox *sandbox, const struct tenant *tenant);

/* By id or name. Counts as use. */
struct sandbox *sandbox_find(const struct tenant *tenant, const char *wanted, struct error *err);

/* A SANDBOX message, which borrows from it. */
struct msg sandbox_describe(const struct sandbox *sandbox);

/* Between table.c and lifecycle.c. Launching starts the launcher and the timer. */
int sandbox_launch(struct sandbox *sandbox, struct error *err);
void sandbox_free(struct sandbox *sandbox);
