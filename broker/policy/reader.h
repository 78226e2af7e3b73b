/* Gives a document's nodes their types, by tables of keys. Nothing is guessed or ignored. */
#pragma once

#include "common/base/arena.h"
#include "common/base/buffer.h"
#include "common/base/units.h"

enum node_kind {
	NODE_EMPTY,
	NODE_TEXT,
	NODE_LIST,
	NODE_MAP
};

struct node {
	enum node_kind kind;
	size_t line;
	const char *key;    /* a list's item has the list's, for errors to name */
	const char *text;   /* "" unless NODE_TEXT */
	struct node *first; /* a list's or a map's children */
	struct node *next;
	size_t count;
};

const struct node *node_child(const struct node *map, const char *key);

/*
 * Only the first failure is kept, and no further key or item is read after it. So a function may go
 * on past one, but must ask reader_is_sound() before it follows a pointer that it has had read.
 */
struct reader {
	struct arena *arena;
	const char *source; /* errors start with "source:line: ", if there is one */
	struct error *err;
	bool has_failed;
	struct error cause;          /* for other modules to fill in: see reader_blame() */
	const struct key *key;       /* the row that is being read */
	const struct key *lacks_key; /* the table, if the failure is an unknown key */
	/* If it is set, it hears of each failure, first or not, and may add to `cause`. */
	void (*on_fault)(struct reader *reader, const struct node *node);
	struct error *missing_name; /* see read_ids() */
	struct slice *known_ids;    /* what is left of them; NULL if names are to be looked up */
	struct buffer found_ids;    /* by doing that */
};

/* `target` is the member at the key's offset, or an item's place in its array. */
typedef void key_reader(struct reader *reader, const struct node *node, void *target);

struct key {
	const char *name;
	key_reader *read;
	size_t offset;
	/* For read_quantity. */
	enum unit unit;
	uint64_t min, max;
	/* For read_choice and read_flags; ends with NULL. */
	const char *const *choices;
	/* For read_texts, unless any text will do. */
	key_reader *item;
	size_t max_items;  /* of a list or a map; 0 for the document's own bound */
	uint64_t backends; /* a bit for each that can apply a profile's key; 0 for all */
};

/* `keys` ends with a NULL name, which is the row found for a key that is not there. */
const struct key *key_find(const struct key *keys, const char *name);
void read_map(struct reader *reader, const struct node *map, const struct key *keys, void *object);

/* Both return an array with an item of this size for each of the node's children. */
void *read_list(struct reader *reader, const struct node *node, size_t size, key_reader *item);
/* Of a map of 1 to `max` things by name. */
void *read_named(struct reader *reader, const struct node *node, size_t max, size_t size,
		 key_reader *item);

key_reader read_quantity; /* uint64_t */
key_reader read_bool;     /* bool */
key_reader read_path;     /* const char *, absolute and tidied */
key_reader read_choice;   /* uint64_t, the choice's index */
key_reader read_flags;    /* uint64_t, a bit for each choice listed */
key_reader read_text;     /* const char * */
key_reader read_pairs;    /* struct strings, each NAME=VALUE */
key_reader read_texts;    /* struct strings */

/* Returns the text of a node that must be one value, and otherwise "is not `expected`". */
const char *reader_require(struct reader *reader, const struct node *node, bool is_valid,
			   const char *expected);

/* Both put the node's key before the message, which for the second is that of `cause`. */
void reader_fail(struct reader *reader, const struct node *node, const char *format, ...)
	PRINTF(3, 4);
void reader_blame(struct reader *reader, const struct node *node);

/* Gives `cause` its place. */
void reader_describe(const struct reader *reader, const struct node *node, struct error *err);

static inline bool reader_is_sound(const struct reader *reader)
{
	return !reader->has_failed && !reader->arena->has_failed;
}
