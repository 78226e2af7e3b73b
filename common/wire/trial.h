/* How `cordon verify` has the supervisor's executable try what its confinement must forbid. */
#pragma once

#define TRIAL_FLAG "--try"

/* Printed just before the attempt, so that a death on the way there is not taken for a refusal. */
#define TRIAL_READY "confined\n"
