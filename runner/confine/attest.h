/* Finds out what the sandbox really has. The runner only reports; the core verifies. */
#pragma once

#include "common/wire/message.h"

/* The report's texts are static. */
int attest_observe(const struct setup *setup, struct attestation *found, struct error *err);

/* After a reset: updates a report in what the engine's owner can change from outside. */
int attest_again(struct attestation *found, struct error *err);
