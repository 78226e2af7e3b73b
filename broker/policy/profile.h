#pragma once

#include "broker/policy/policy.h"
#include "broker/policy/reader.h"

key_reader read_profiles; /* struct policy */
