/* Which sandboxes there are, and whose. lifecycle.h moves them from state to state. */
#pragma once

#include "broker/core/accounts/caller.h"
#include "broker/core/base/store.h"
#include "broker/core/workspace/snapshot.h"
#include "common/wire/window.h"

enum sandbox_state {
	SANDBOX_QUEUED, /* the host is full */
	SANDBOX_LAUNCHING,
	SANDBOX_ATTESTING,
	SANDBOX_RESTORING, /* a snapshot's archive */
	SANDBOX_READY,
	SANDBOX_LOST,  /* the stream has closed; the launcher is about to say why */
	SANDBOX_ENDING /* nobody can see it; the launcher is removing it */
};

/* A job or a transfer. */
struct call {
	struct sandbox *sandbox;
	uint64_t slot; /* in the sandbox's array, and its id on the runner's channel */
	struct waiters client;
	bool is_job, is_connection, takes_input, takes_notice, is_cancelled;
	bool pauses;  /* the sandbox's jobs, for a snapshot */
	bool is_over; /* only output remains */
	struct window input, output;
	uint64_t input_bytes, max_input, output_bytes[2], max_output;
	uint64_t starter, started_ms, deadline_ms;
	uint64_t due_ms; /* when the runner should end it; the deadline adds its grace */

	/* Until its line is in the log, what is for the runner waits here. */
	struct store_wait wait;
	struct buffer held;

	bool is_background;
	bool is_detached; /* it waits for a supervisor to adopt or release it */
	bool was_adopted; /* and so has had its STARTED */
	bool has_ended;   /* with this status, which the runner holds until the release */
	enum job_status status;
	uint64_t
		pending_adoptions; /* until their ADOPTED, the runner speaks to an earlier reader */

	/* For the audit log. */
	uint64_t number;                /* counted in each sandbox */
	char id[ID_LENGTH + 1];         /* empty unless other requests can reach the job */
	enum cancel_cause cancel_cause; /* the first that there was */
	struct credential killer;       /* with CANCEL_KILL */
	uint64_t unlisted_signals, earlier_output;
};

struct sandbox {
	TAILQ_ENTRY(sandbox) entry;
	enum sandbox_state state;
	char id[ID_LENGTH + 1], name[NAME_MAX_LENGTH + 1];
	char launcher_id[ID_LENGTH + 1]; /* which its container and its cgroup are named by */
	struct account *account;
	struct policy *policy; /* that its config points into */
	struct sandbox_config config;
	uint64_t uid, gid;
	struct workspace *workspace; /* if it has a kept one, until it ends */

	/* That its files lie on; or an archive, until it is restored. */
	struct snapshot *snapshot;
	char snapshot_id[ID_LENGTH + 1]; /* of the one that it started from, if any */
	struct copier *copier;           /* while it is restoring */
	struct error *failure;           /* if that has failed */

	struct attributes attributes;
	struct egress egress; /* theirs, parsed */
	struct arena attribute_texts;

	bool is_one_shot, is_resumed, has_writable_root;
	bool is_provisional; /* a fork whose siblings are not all ready */
	bool was_ready;      /* and was its tenant's to use; never so of a spare */
	bool was_logged;     /* it has its `create` line */
	bool has_failed;     /* its end is one that nobody asked for */
	bool holds_up_start; /* the server takes clients once this one has settled */
	bool is_for_tools;   /* whose caller is told if the name was an earlier sandbox's */
	uint64_t unenforced; /* the limits that it was attested to lack */
	char *notice;        /* for the next job: how the sandbox before it ended */
	struct waiters creator, remover; /* who waits for it to be ready, and to be gone */
	struct waiters sharers;          /* others who wait for either */
	struct store_wait wait;

	/* For spare.c. */
	struct account *kept_for; /* whose jobs it has run, if it has been reset */
	uint64_t resets;
	bool is_outdated;

	bool awaits_monitor, awaits_pong;
	bool is_cleared; /* the launcher has left nothing behind */
	struct link *launcher, *runner;
	int stream; /* the runner's, unread until the launcher has reported; then -1 */
	char image_id[80];
	char *limit_hint;        /* from the launcher: why a limit may be missing */
	struct network *network; /* NULL until it has had a connection or a port */
	struct event *timer;
	uint64_t created_ms, created_unix_ms;
	uint64_t deadline_ms; /* for leaving the present state */
	uint64_t asked_ms, used_ms, pinged_ms;
	struct footprint footprint; /* at the last ping */
	uint64_t journal_slot;      /* from 1; 0 if it would not outlast this core */

	struct credential maker;   /* blank if the server made it unasked */
	struct identity *starters; /* see starters.h */
	size_t starter_count;
	uint64_t call_count;
	struct call *calls[RUNNER_CALLS_MAX];
};

extern TAILQ_HEAD(sandboxes, sandbox) sandboxes;

/* Holds the spares; see spare.h. */
extern struct account spare_account;

static inline bool sandbox_is_spare(const struct sandbox *sandbox)
{
	return sandbox->account == &spare_account;
}

static inline bool sandbox_is_pooled(const struct sandbox *sandbox)
{
	return sandbox_is_spare(sandbox) && !sandbox->kept_for;
}

static inline uint64_t sandbox_need(const struct sandbox *sandbox, size_t counter)
{
	return config_need(sandbox->config.backend, &sandbox->config.limits, counter);
}

/* Why a sandbox or a request ends. It lives to the end of the enclosing block. */
#define CAUSE(code, ...) cause_into(&(struct error){ code }, __VA_ARGS__)
const struct error *cause_into(struct error *cause, const char *format, ...) PRINTF(2, 3);

/* It is counted as queued. */
struct sandbox *sandbox_new(struct account *account, const struct sandbox_config *config,
			    event_callback_fn on_timer, struct error *err);
void sandbox_free(struct sandbox *sandbox);

/* These keep the accounts in step. The config must be under the present policy. */
void sandbox_set_state(struct sandbox *sandbox, enum sandbox_state state);
void sandbox_set_account(struct sandbox *sandbox, struct account *account);
void sandbox_set_config(struct sandbox *sandbox, const struct sandbox_config *config);

/* Copies them. After a failure it has those that it had. */
int sandbox_set_attributes(struct sandbox *sandbox, const struct attributes *attributes,
			   struct error *err);

void sandbox_start_clock(struct sandbox *sandbox);

/* Has its timer look at its deadlines. Unlike setting the timer, this cannot fail. */
void sandbox_look_again(struct sandbox *sandbox);

bool sandbox_is_visible(const struct sandbox *sandbox, const struct caller *caller);

/* Among the caller's own, by id or name. */
struct sandbox *sandbox_look_up(const struct caller *caller, const char *wanted);

/* Whoever's it is. Of a workspace's sandboxes, the earliest that remains. */
struct sandbox *sandbox_with_id(const char *id);

/* NULL if that one has ended. */
struct sandbox *sandbox_of_launcher(const char *launcher_id);

/* Its profile as the policy now has it, which is what its jobs are held to. NULL only if ending. */
const struct profile *sandbox_rules(const struct sandbox *sandbox);

/* A SANDBOX message, which borrows from it. */
struct msg sandbox_describe(const struct sandbox *sandbox);

/* Of its credentials: those for the host, or with NULL all. */
struct strings sandbox_secret_names(const struct sandbox *sandbox, const struct destination *host,
				    const char *room[static SECRETS_IN_FORCE_MAX]);
