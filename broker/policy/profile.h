#pragma once

#include "broker/policy/policy.h"
#include "broker/policy/reader.h"

extern const struct key profile_keys[];

key_reader read_profiles; /* struct policy */
