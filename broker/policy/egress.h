/* Reads the policy's keys for the network. */
#pragma once

#include "broker/policy/reader.h"
#include "common/net/egress.h"

key_reader read_egress, read_egress_proxy, read_port_range;
