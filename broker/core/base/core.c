#include "broker/core/base/core.h"

struct core core;

int core_refuse_as_stopping(struct error *err)
{
	error_set(err, ERR_UNAVAILABLE, "the server is stopping");
	err->retry_after_s = 1;
	return -1;
}

void waiters_add(struct waiters *waiters, struct waiter *waiter)
{
	if (waiter->is_listed)
		LIST_REMOVE(waiter, entry);
	if ((waiter->is_listed = waiters))
		LIST_INSERT_HEAD(waiters, waiter, entry);
}

void waiters_answer(struct waiters *waiters, struct msg msg)
{
	for (struct waiter *waiter = LIST_FIRST(waiters), *next; waiter; waiter = next) {
		next = LIST_NEXT(waiter, entry);
		if (msg_ends_call(msg.type))
			waiters_add(NULL, waiter);
		waiter->answer(waiter, msg);
	}
}

struct slice identity_to_bytes(const struct identity *identity)
{
	return (struct slice){ (const uint8_t *)identity, sizeof(*identity) };
}

struct identity identity_from_bytes(struct slice bytes)
{
	struct identity identity = { 0 };

	memcpy(&identity, bytes.bytes, MIN(bytes.size, sizeof(identity)));
	identity.is_local = bytes.size && *bytes.bytes;
	identity.key_hash[KEY_HASH_SIZE - 1] = '\0';
	return identity;
}
