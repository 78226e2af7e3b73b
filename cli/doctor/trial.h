/* Starts real sandboxes, each under its own broker, so that the broker explains any failure. */
#pragma once

#include "cli/options.h"
#include "common/base/json.h"

/* What to do with the sandbox while it is running. `options` can open more beside it. */
typedef int trial_action(const struct options *options, const json_t *sandbox, void *context,
			 struct error *err);

/* Of the profile that the options name. `action` may be NULL. */
int trial_of_options(const struct options *options, trial_action *action, void *context,
		     struct error *err);

/* Of a small profile with these settings. Unless `needs_limits`, it runs without any that it cannot
 * get. */
int trial_of_settings(const json_t *settings, bool needs_limits, trial_action *action,
		      void *context, struct error *err);

/* Splits off the command with which some of the broker's messages end. NULL if there is none. */
const char *trial_take_remedy(struct error *err);

/* The same, for the advice to do without a limit. Returns whether a limit is what was lacking. */
bool trial_lacked_limits(struct error *err);
