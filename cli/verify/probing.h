/* Puts cordon-probe into a sandbox, runs it, and takes what it prints as evidence. */
#pragma once

#include "cli/options.h"
#include "cli/verify/report.h"

/* One run of `cordon verify`. */
struct verification {
	struct options *options;
	pid_t broker;              /* 0 on a server that we did not start */
	const char *engine_socket; /* the profile's; NULL if it has none, or we cannot know */
	struct limits limits;      /* the profile's, as the flags have tightened them */
	json_t *sandbox;           /* the one that is open now, with the probe in it */
	struct limits lowered;     /* what was asked for that one; 0 where nothing was */
};

/*
 * Makes run->sandbox one with these limits lowered and the probe in it. There is never more than
 * one, so any quota will do.
 */
int probing_enter(struct verification *run, struct limits lowered, struct error *err);

/* Takes over `args`, an array. A `timeout_ms` of 0 is the profile's. The job's result; or NULL. */
json_t *probing_exec(struct verification *run, json_t *args, uint64_t timeout_ms,
		     struct error *err);

void probing_take_evidence(const json_t *result);

/* All three, for an attempt that should end by itself. Whatever goes wrong is a failure. */
void probing_try(struct verification *run, struct limits lowered, json_t *args);

#define AS_IT_IS ((struct limits){ 0 })
