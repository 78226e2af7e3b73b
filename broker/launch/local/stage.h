#pragma once

#include "broker/launch/local/layout.h"

/* In the child that is about to become bubblewrap: builds the stage, then takes the jobs' user. */
int stage_enter(const struct layout *layout, const struct launch *launch, struct error *err);
