/* The supervisor's one client of the core. Every protocol is an adapter over this. */
#pragma once

#include "common/wire/link.h"
#include "common/wire/window.h"
#include "supervisor/client/activity.h"

/* Gets each answer. After one that ends the call, the struct may be used for another. */
typedef void call_listener(void *owner, const struct msg *msg);

/* Zero is a closed call. */
struct call {
	struct slot *slot; /* NULL while closed */
	call_listener *listener;
	void *owner;
	struct slice input; /* what call_feed() has yet to send */
	bool ends_input;

	/* For a job that can outlast this process. Whatever is sent goes out after `on_sent`. */
	uint64_t inputs; /* how many DATA, END_INPUT and SIGNAL */
	bool is_cancelled;
	void (*on_sent)(void *owner);
};

/* For whatever was under way when the core went. */
extern const struct error call_interrupted;

/* What the core says outside any call. */
struct core_listener {
	int (*on_configure)(const struct configuration *configuration, struct error *err);
	void (*on_gone)(void);
};

int calls_init(const struct core_listener *listener, struct error *err);

/* After each job that is still wanted has had its ADOPT: gives up the rest. */
void calls_release_unadopted(void);

/* With a NULL `call`, nobody hears the answer. */
int call_open(struct call *call, struct msg request, call_listener *listener, void *owner,
	      struct error *err);

/* Has an open call's end noted there, even if it is abandoned first. */
void call_mark(struct call *call, struct activity_mark mark);

/* Gives an open call to another owner. `from` is then closed. */
void call_move(struct call *from, struct call *to, call_listener *listener, void *owner);

/* Sends what the window allows and returns how much. CREDIT tells the listener to try again. */
size_t call_write(struct call *call, struct slice bytes);

/* Sends all of the bytes as credit comes, then perhaps END_INPUT. They must outlive the call. */
void call_feed(struct call *call, struct slice bytes, bool then_end);

/* For END_INPUT, SIGNAL, RESIZE and CANCEL. Like the others, it does nothing on a closed call. */
void call_send(struct call *call, struct msg msg);

/* Says that the output received so far has moved on, so that more may come. Returns how much. */
uint64_t call_return_credit(struct call *call);

/* Cancels it, and stops listening. */
void call_abandon(struct call *call);
