/*
 * One entry of the audit log: a JSON object in ASCII, on a line of bounded length. Text that does
 * not fit goes on in `continued` lines.
 */
#pragma once

#include "broker/core/accounts/caller.h"
#include "broker/core/base/store.h"
#include "common/base/json.h"

#define VIA_SIZE 16

/* Start it with line_begin(). A failure is remembered, and reported at the end. */
struct line {
	json_t *object;
	json_t *continued;       /* the further lines, if any */
	size_t room;             /* in the last line, for other people's text */
	struct account *account; /* whose max_audit it counts against */
	const char *share;       /* the sandbox that caused it with no key's help, or "" */
	bool has_failed;
	struct msg msg;
};

/* `credential` is NULL for what nobody asked for. It must outlive the line. */
void line_begin(struct line *line, const char *event, struct account *account,
		const struct credential *credential);

/* Who asked, as the log names them. Empty for someone who showed nothing. */
void line_format_via(const struct credential *credential, char via[static VIA_SIZE]);
void line_set_via(struct line *line, const struct credential *credential);

/* Takes the value. NULL is a failure. */
void line_set(struct line *line, const char *key, json_t *value);
void line_set_number(struct line *line, const char *key, uint64_t value);

/* Anyone's bytes. An empty text sets nothing. */
void line_set_text(struct line *line, const char *key, const char *text);

/* Likewise; of each item, only what comes before any of the characters in `stops`. */
void line_set_texts(struct line *line, const char *key, struct strings texts, const char *stops);

/* Says that a sandbox's lines begin or end here. The texts must outlive the line. */
void line_mark(struct line *line, enum audit_op op, const char *sandbox, const char *tenant);

/*
 * For work that has not begun, and must not until `wait` has a good outcome. It is refused at once
 * if the store has stalled, or if max_audit has no room.
 */
int line_write_ahead(struct line *line, struct store_wait *wait, struct error *err);

/* Likewise, for the next step of work that max_audit has already let in. */
int line_write_step(struct line *line, struct store_wait *wait, struct error *err);

/* For what has happened regardless. The log later says how many such lines it lost. */
void line_write(struct line *line);

/* Likewise, but with no `continued` lines if max_audit has no room for them. */
void line_write_within_quota(struct line *line);

void line_write_server(const char *action);

/* Has the store write the `lost` line, if one is owed. Any other line does so too. */
void lines_settle(enum audit_op op);
