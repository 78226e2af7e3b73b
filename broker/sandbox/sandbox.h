/* A sandbox's life in the broker, from the request for it to its launcher's exit. */
#pragma once

#include <sys/queue.h>

#include "broker/policy/tools.h"
#include "broker/sandbox/plan.h"
#include "broker/tenant/credential.h"
#include "common/base/text.h"
#include "common/wire/window.h"

enum sandbox_state {
	SANDBOX_QUEUED, /* the host is full */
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
	uint64_t number; /* for the audit log; counted in each sandbox */
	struct window input, output;
	uint64_t input_bytes, max_input, output_bytes[2], max_output;
	uint64_t started_ms, deadline_ms;
	uint64_t due_ms; /* when the runner should end it; the deadline adds its grace */

	/* For the audit log. */
	char id[ID_LENGTH + 1];         /* empty unless other requests can reach the job */
	enum cancel_cause cancel_cause; /* the first that there was */
	struct credential killer;       /* with CANCEL_KILL */
	uint64_t unlisted_signals;
};

struct sandbox {
	TAILQ_ENTRY(sandbox) entry;
	enum sandbox_state state;
	struct account *account;
	struct policy *policy; /* that it was made under, and that its plan points into */
	uint64_t need[HELD_COUNTERS];
	char name[NAME_MAX_LENGTH + 1];
	struct plan plan;
	struct workspace *workspace; /* if it has a kept one, until it ends */
	bool is_one_shot;
	bool was_ready;       /* and was its tenant's to use; never so of a spare */
	bool holds_up_start;  /* the server opens its doors once this one has settled */
	uint64_t unenforced;  /* the limits that it was attested to lack */
	char *notice;         /* for the next job: how the sandbox before it ended */
	int creator, remover; /* the calls that wait for it to be ready, and to be gone */

	/* For spare.c. */
	struct account *kept_for; /* whose jobs it has run, if it has been reset */
	uint64_t resets;
	uint64_t awaited_until_ms;    /* 0 unless someone has waited for this reset */
	char first_id[ID_LENGTH + 1]; /* which its container and its cgroup are named by */
	bool is_outdated;

	pid_t launcher_pid; /* 0 while it has none */
	bool is_cleared;    /* the launcher has left nothing behind */
	bool awaits_pong;
	char image_id[80];
	struct link *launcher, *runner;
	struct network *network; /* NULL until it has had a connection or a port */
	char *limit_hint;        /* from the launcher: why a limit may be missing */

	struct event *timer;
	uint64_t created_ms, created_unix_ms;
	uint64_t deadline_ms; /* for leaving the present state */
	uint64_t used_ms, pinged_ms;

	struct identity maker;     /* blank if the server made it unasked */
	struct identity *starters; /* see starters.h */
	size_t starter_count;

	uint64_t call_count;
	struct call calls[RUNNER_CALLS_MAX];
};

extern TAILQ_HEAD(sandboxes, sandbox) sandboxes;

/* table.c */

/* Answers `creator` once the sandbox is attested, or has failed. */
struct sandbox *sandbox_create(const struct caller *caller, const struct sandbox_request *request,
			       int creator, struct error *err);

/* For tools. It belongs to no one call, so nobody's hang-up cancels it. */
struct sandbox *sandbox_create_for_tools(const struct caller *caller, const struct place *place,
					 struct error *err);

/* Starts one that is nobody's yet. */
int sandbox_create_spare(const struct sandbox_config *config, struct error *err);

bool sandbox_is_visible(const struct sandbox *sandbox, const struct caller *caller);

/* A queued one's request is given this spare instead. */
void sandbox_replace(struct sandbox *queued, struct sandbox *spare);

/* Among the caller's own, by id or name. Only the second counts as use. */
struct sandbox *sandbox_look_up(const struct caller *caller, const char *wanted);
struct sandbox *sandbox_find(const struct caller *caller, const char *wanted, struct error *err);

/* Its profile as the policy now has it, which is what its jobs are held to. NULL only if ending. */
const struct profile *sandbox_rules(const struct sandbox *sandbox);

/* A SANDBOX message, which borrows from it. */
struct msg sandbox_describe(const struct sandbox *sandbox);

/* For lifecycle.c. These keep the accounts in step. */
void sandbox_set_state(struct sandbox *sandbox, enum sandbox_state state);
void sandbox_set_account(struct sandbox *sandbox, struct account *account);
void sandbox_free(struct sandbox *sandbox);

/* lifecycle.c */

/* Fails its calls with the cause and has it removed. It is freed later, from the loop. */
void sandbox_end(struct sandbox *sandbox, const struct error *cause);

/* A one-shot sandbox's job has ended so. It is removed, or reset and kept. */
void sandbox_finish(struct sandbox *sandbox, enum job_status status);

/* Tells whoever waits for it that it is ready. */
void sandbox_announce(struct sandbox *sandbox);

/* To be called when its lifetime has changed. */
void sandbox_look_again(struct sandbox *sandbox);

/* For table.c and queue.c. */
int sandbox_start_timer(struct sandbox *sandbox, struct error *err);
int sandbox_launch(struct sandbox *sandbox, struct error *err);
/* It is attested, and from now on its tenant's to use. */
void sandbox_commission(struct sandbox *sandbox);
