/*
 * Flow control. Each direction of a call starts with WINDOW_SIZE of credit. DATA spends it, and the
 * final reader returns it with CREDIT once the bytes have moved on. The core keeps the same
 * account as they pass, so no queue on the way can hold more than a window for each call.
 */
#pragma once

#include "common/wire/message.h"

#define WINDOW_SIZE (512 * KIB)

/* Charged for each DATA, so that a window of one-byte messages takes no more memory. */
#define DATA_OVERHEAD 64

/* Credit goes back in pieces at least this large; a short job needs no CREDIT at all. */
#define CREDIT_MIN (WINDOW_SIZE / 4)

/* Zero is a fresh window. */
struct window {
	uint64_t spent;
	bool is_narrow; /* a tunnel's, of which a sandbox can have far more than calls */
};

#define NARROWING 4

static inline uint64_t window_scale(const struct window *window, uint64_t size)
{
	return window->is_narrow ? size / NARROWING : size;
}

/* The most that the next DATA may hold. */
static inline size_t window_room(const struct window *window)
{
	uint64_t left = window_scale(window, WINDOW_SIZE) - window->spent;

	return left > DATA_OVERHEAD ? MIN(left - DATA_OVERHEAD, DATA_MAX) : 0;
}

/* False if the sender had no right to send that much. */
static inline bool window_spend(struct window *window, size_t size)
{
	if (size == 0 || size > window_room(window))
		return false;
	window->spent += size + DATA_OVERHEAD;
	return true;
}

/* False if the reader returned what was never spent, or too little at once. */
static inline bool window_refill(struct window *window, uint64_t credit)
{
	if (credit < window_scale(window, CREDIT_MIN) || credit > window->spent)
		return false;
	window->spent -= credit;
	return true;
}

/* For the final reader, when it has caught up: the credit to return now, or 0. */
static inline uint64_t window_collect(struct window *window)
{
	uint64_t credit = window->spent >= window_scale(window, CREDIT_MIN) ? window->spent : 0;

	window->spent -= credit;
	return credit;
}
