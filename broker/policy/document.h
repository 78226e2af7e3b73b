/* A YAML file as a tree of untyped text. Aliases, tags and repeated keys are refused here. */
#pragma once

#include "common/base/arena.h"
#include "common/base/error.h"

enum node_kind {
	NODE_EMPTY,
	NODE_TEXT,
	NODE_LIST,
	NODE_MAP
};

struct node {
	enum node_kind kind;
	size_t line;
	const char *key;    /* if its parent is a map */
	const char *text;   /* "" unless NODE_TEXT */
	struct node *first; /* a list's or a map's children */
	struct node *next;
	size_t count;
};

/* On failure, *line says where. */
const struct node *document_parse(struct slice yaml, struct arena *arena, size_t *line,
				  struct error *err);

const struct node *document_child(const struct node *map, const char *key);
