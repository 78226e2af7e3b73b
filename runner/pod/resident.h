/* What the runner does, as the first process of a pod's sandbox, that an engine does elsewhere. */
#pragma once

#include "common/wire/message.h"

/* Waits for the one stream, and makes it our standard input, output and error. */
int resident_start(struct error *err);

/* Starts the socket filter, and sets the limits that no manifest can. The report then says how. */
int resident_confine(const struct setup *setup, struct error *err);
void resident_report(struct attestation *found);

void resident_watch(void);
