/*
 * What a core leaves in its journal for the next. A change is saved before anyone is told of it. A
 * failure, for want of memory, costs the sandbox only if the core is then replaced.
 */
#pragma once

#include "broker/core/sandbox/sandbox.h"

#define JOURNAL_SLOTS SANDBOXES_MAX

/* From now on it is to outlast this core. */
void saved_begin(struct sandbox *sandbox);
void saved_end(struct sandbox *sandbox);

/* These do nothing before that. */
void saved_update(struct sandbox *sandbox);
void saved_update_starter(struct sandbox *sandbox, size_t number);
void saved_update_call(const struct call *call);
void saved_forget_call(const struct call *call);

/* One past the last slot that may be in use. */
uint64_t saved_slot_limit(void);

/* A SAVED_SANDBOX, or the SAVED_CALL or SAVED_STARTER with this index. False if there is none. */
bool saved_read(uint64_t slot, enum msg_type type, size_t index, struct arena *arena,
		struct msg *msg);

/* For a slot that has been read; and for all the rest, after the last. */
void saved_resume(uint64_t slot, struct sandbox *sandbox);
void saved_empty_unused(void);
