/* A sandbox's life, from the request for it to its launcher's exit. */
#pragma once

#include "broker/core/sandbox/sandbox.h"

/*
 * Called when one has become ready, with no cause; and when it has ended, or has been taken from
 * its tenant to be reset.
 */
extern void (*lifecycle_observer)(struct sandbox *sandbox, const struct error *cause);

/* It is counted as queued. */
struct sandbox *lifecycle_begin(struct account *account, const struct sandbox_config *config,
				struct error *err);
int lifecycle_launch(struct sandbox *sandbox, struct error *err);

/* Gives the maker a ready spare. To its new owner, and in the log, it has just been made. */
int lifecycle_hand_over(struct sandbox *spare, const struct caller *maker,
			const struct sandbox_config *config, struct error *err);

/* For one that an earlier core had. It takes the sockets that came with its LAUNCHER. */
int lifecycle_resume(struct sandbox *sandbox, const struct launcher_state *given,
		     struct error *err);

/* Tells whoever waits for it that it is ready. */
void sandbox_announce(struct sandbox *sandbox);

/* Fails its calls with the cause and has it removed. It is freed later, from the loop. */
void sandbox_end(struct sandbox *sandbox, const struct error *cause);

/* A one-shot sandbox's job has ended so. It is removed, or reset and kept. */
void sandbox_finish(struct sandbox *sandbox, enum job_status status);
