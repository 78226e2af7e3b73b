#pragma once

#include "common/net/ip.h"

/* Whether it leads to this host, by way of NAT64 too. It sends no packet, and in doubt says yes. */
bool route_is_local(const struct ip *ip);
