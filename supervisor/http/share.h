/* How much of the supervisor's memory and of its one thread each tenant may take. */
#pragma once

#include "common/base/error.h"

int share_check_memory(uint64_t tenant, uint64_t size, struct error *err);
void share_hold_memory(uint64_t tenant, uint64_t size);
void share_release_memory(uint64_t tenant, uint64_t size);

/* A large body takes long to parse, and everyone else waits meanwhile. */
uint64_t share_start_work(void);
void share_end_work(uint64_t tenant, uint64_t start);

/* How long the tenant's next body must wait, so that the others have their turn. */
uint64_t share_delay_ms(uint64_t tenant);
