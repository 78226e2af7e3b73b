/* `cordon audit --egress`: the hosts in the audit log, as lines to paste into a policy. */
#pragma once

#include "common/base/json.h"

/* `hosts` starts as an empty object. Takes an `egress` line. */
void hosts_note(json_t *hosts, const json_t *line);

void hosts_print(json_t *hosts);
