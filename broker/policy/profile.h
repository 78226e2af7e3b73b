#pragma once

#include "broker/policy/policy.h"
#include "broker/policy/reader.h"

/* One entry under `profiles`. */
int profile_read(struct reader *reader, const struct node *node, struct profile *profile);
