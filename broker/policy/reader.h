/* Gives a document's nodes their types, by tables of keys. Nothing is guessed or ignored. */
#pragma once

#include "broker/policy/document.h"
#include "common/base/buffer.h"
#include "common/base/units.h"

struct reader {
	struct arena *arena;
	const struct key *key; /* the row that is being read */
	size_t line;           /* of the failure */
	struct error *err;
	struct error *missing_name; /* see read_ids() */
	struct buffer *found_ids;   /* added to if it looks names up, and otherwise taken from */
	bool looks_up;
};

/* `target` is the member at the key's offset. */
typedef int key_reader(struct reader *reader, const struct node *node, void *target);

struct key {
	const char *name;
	key_reader *read;
	size_t offset;
	/* For read_quantity. */
	enum unit unit;
	uint64_t min, max;
	/* For read_choice and read_flags; ends with NULL. */
	const char *const *choices;
	/* For read_text and read_texts: checks one text, and may replace it. */
	int (*check)(const char **text, struct arena *arena, struct error *err);
	size_t max_items;  /* of a list or a map; 0 for the document's own bound */
	uint64_t backends; /* a bit for each that can apply a profile's key; 0 for all */
};

/* `keys` ends with a NULL name, which is the row found for a key that is not there. */
const struct key *key_find(const struct key *keys, const char *name);
int read_map(struct reader *reader, const struct node *map, const struct key *keys, void *object);

key_reader read_quantity; /* uint64_t */
key_reader read_bool;     /* bool */
key_reader read_path;     /* const char *, absolute and tidied */
key_reader read_choice;   /* uint64_t, the choice's index */
key_reader read_flags;    /* uint64_t, a bit for each choice listed */
key_reader read_text;     /* const char * */
key_reader read_pairs;    /* struct strings, each NAME=VALUE */
key_reader read_texts;    /* struct strings */

/* An empty value passes for an empty list or map. */
int reader_expect(struct reader *reader, const struct node *node, enum node_kind kind);

/* Both return room for an item of this size for each of the node's children, or NULL. */
void *reader_expect_items(struct reader *reader, const struct node *node, enum node_kind kind,
			  size_t size);
/* A map of 1 to `max` things by name. */
void *reader_expect_names(struct reader *reader, const struct node *node, size_t max, size_t size);

/* Both put the node's key before the message, and return -1. */
int reader_fail(struct reader *reader, const struct node *node, const char *format, ...)
	PRINTF(3, 4);
int reader_blame(struct reader *reader, const struct node *node);
