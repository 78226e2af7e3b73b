/*
 * The Docker tools' part outside the VM. It asks the core only what the HTTP API could: to list
 * and remove sandboxes, and to list, publish and withdraw ports.
 */
#pragma once

#include "supervisor/http/exchange.h"

/* It answers, or calls invocation_start_job(). */
void deploy_begin(struct exchange *exchange);
