/* Finds out what the sandbox really has. The runner only reports; the core verifies. */
#pragma once

#include "common/wire/message.h"

/* The report's texts are static. */
void attest_observe(struct attestation *found);

/* After a reset: updates a report in what the engine's owner can change from outside. */
int attest_again(struct attestation *found, struct error *err);
