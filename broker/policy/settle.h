/* What a profile's keys mean together. */
#pragma once

#include "broker/policy/policy.h"
#include "broker/policy/reader.h"

/* Refuses what cannot work, and gives the defaults that depend on other keys. */
int profile_settle(struct reader *reader, const struct node *node, struct profile *profile);
