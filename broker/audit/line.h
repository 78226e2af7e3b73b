/* One line of the audit log: a JSON object in ASCII, of bounded length. */
#pragma once

#include "broker/tenant/credential.h"
#include "common/base/json.h"

/* Start it with line_begin(). A failure is remembered, and reported at the end. */
struct line {
	json_t *object;
	struct account *account;
	size_t room; /* for other people's text */
	bool is_cut, has_failed;
};

/* `credential` is NULL for what nobody asked for. */
void line_begin(struct line *line, const char *event, struct account *account,
		const struct credential *credential);

/* Takes the value. NULL is a failure. */
void line_set(struct line *line, const char *key, json_t *value);
void line_set_number(struct line *line, const char *key, uint64_t value);

/* Anyone's bytes, cut to what the line has room for. An empty text sets nothing. */
void line_set_text(struct line *line, const char *key, const char *text);

/* Likewise; of each item, only what comes before any of the characters in `stops`. */
void line_set_texts(struct line *line, const char *key, struct strings texts, const char *stops);

/* For work that has not begun, and that a failure must stop. */
int line_write_ahead(struct line *line, struct error *err);

/* For what has happened regardless. The log later says how many such lines it lost. */
void line_write(struct line *line);
