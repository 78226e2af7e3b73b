#include "broker/policy/reader.h"

#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "common/base/io.h"
#include "common/base/text.h"

const struct node *node_child(const struct node *map, const char *key)
{
	for (const struct node *child = map->first; child; child = child->next)
		if (child->key && streq(child->key, key))
			return child;
	return NULL;
}

void reader_describe(const struct reader *reader, const struct node *node, struct error *err)
{
	error_set(err, ERR_INVALID, "%s", reader->cause.message);
	if (node->key)
		error_prefix(err, "%.64s", node->key);
	if (reader->source && *reader->source)
		error_prefix(err, "%s:%zu", reader->source, node->line);
}

void reader_blame(struct reader *reader, const struct node *node)
{
	if (reader->on_fault)
		reader->on_fault(reader, node);
	if (reader_is_sound(reader))
		reader_describe(reader, node, reader->err);
	reader->has_failed = true;
}

void reader_fail(struct reader *reader, const struct node *node, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(reader->cause.message, sizeof(reader->cause.message), format, args);
	va_end(args);
	reader_blame(reader, node);
}

/* An empty value passes for an empty list or map. */
static void expect(struct reader *reader, const struct node *node, enum node_kind kind)
{
	static const char *const kinds[] = { [NODE_EMPTY] = "nothing",
					     [NODE_TEXT] = "one value",
					     [NODE_LIST] = "a list, such as [a, b]",
					     [NODE_MAP] = "keys with values" };

	if (node->kind != kind && (node->kind != NODE_EMPTY || kind == NODE_TEXT))
		reader_fail(reader, node, "expected %s, found %s", kinds[kind],
			    node->kind == NODE_TEXT ? FORMAT("\"%.64s\"", node->text)
						    : kinds[node->kind]);
}

const char *reader_require(struct reader *reader, const struct node *node, bool is_valid,
			   const char *expected)
{
	expect(reader, node, NODE_TEXT);
	if (!is_valid)
		reader_fail(reader, node, "\"%.200s\" is not %s", node->text, expected);
	return node->text;
}

static void *read_items(struct reader *reader, const struct node *node, size_t size,
			key_reader *item)
{
	char *items = arena_alloc(reader->arena, node->count, size);
	size_t at = 0;

	for (node = node->first; node && reader_is_sound(reader); node = node->next)
		item(reader, node, items + size * at++);
	return items;
}

void *read_list(struct reader *reader, const struct node *node, size_t size, key_reader *item)
{
	expect(reader, node, NODE_LIST);
	return read_items(reader, node, size, item);
}

void *read_named(struct reader *reader, const struct node *node, size_t max, size_t size,
		 key_reader *item)
{
	expect(reader, node, NODE_MAP);
	if (node->count == 0 || node->count > max)
		reader_fail(reader, node, "has %zu entries, and needs 1 to %zu", node->count, max);
	for (const struct node *child = node->first; child; child = child->next)
		if (!text_is_name(child->key))
			reader_fail(reader, child, "a name is " NAME_RULE);
	return read_items(reader, node, size, item);
}

const struct key *key_find(const struct key *keys, const char *name)
{
	while (keys->name && !streq(keys->name, name))
		keys++;
	return keys;
}

void read_map(struct reader *reader, const struct node *map, const struct key *keys, void *object)
{
	expect(reader, map, NODE_MAP);
	for (const struct node *node = map->first; node && reader_is_sound(reader);
	     node = node->next) {
		const struct key *key = reader->key = key_find(keys, node->key);

		if ((reader->lacks_key = key->name ? NULL : keys))
			reader_fail(reader, node, "unknown key");
		else if (key->max_items && node->count > key->max_items)
			reader_fail(reader, node, "%zu is over the limit of %zu", node->count,
				    key->max_items);
		else
			key->read(reader, node, (char *)object + key->offset);
	}
}

void read_quantity(struct reader *reader, const struct node *node, void *target)
{
	const struct key *key = reader->key;
	uint64_t *value = target;

	expect(reader, node, NODE_TEXT);
	if (quantity_parse(key->unit, node->text, value, &reader->cause) < 0)
		reader_blame(reader, node);
	if (*value < key->min)
		reader_fail(reader, node, "%s is under the least allowed, %s",
			    QUANTITY(key->unit, *value), QUANTITY(key->unit, key->min));
	if (*value > key->max)
		reader_fail(reader, node, "%s is over the most allowed, %s",
			    QUANTITY(key->unit, *value), QUANTITY(key->unit, key->max));
}

void read_bool(struct reader *reader, const struct node *node, void *target)
{
	bool *value = target;

	*value = strcasecmp(node->text, "true") == 0;
	reader_require(reader, node, *value || strcasecmp(node->text, "false") == 0,
		       "true or false");
}

void read_path(struct reader *reader, const struct node *node, void *target)
{
	size_t length = strlen(node->text);
	bool has_slash = length > 1 && node->text[length - 1] == '/';
	const char *path = arena_text(reader->arena, node->text, length - has_slash) ?: "";

	reader_require(reader, node,
		       length < PATH_MAX / 2 && (path_is_clean(path) || streq(path, "/")),
		       "an absolute path free of . and ..");
	*(const char **)target = path;
}

void read_choice(struct reader *reader, const struct node *node, void *target)
{
	const char *const *choices = reader->key->choices;

	expect(reader, node, NODE_TEXT);
	error_set(&reader->cause, ERR_INVALID, "\"%.64s\" is not one of", node->text);
	for (uint64_t i = 0; choices[i]; i++) {
		if (streq(choices[i], node->text)) {
			*(uint64_t *)target = i;
			return;
		}
		error_append(&reader->cause, "%s %s", i ? "," : ":", choices[i]);
	}
	reader_blame(reader, node);
}

void read_flags(struct reader *reader, const struct node *node, void *target)
{
	const uint64_t *indexes = read_list(reader, node, sizeof(*indexes), read_choice);
	uint64_t *flags = target;

	*flags = 0;
	for (size_t i = 0; indexes && i < node->count; i++)
		*flags |= UINT64_C(1) << indexes[i];
}

void read_text(struct reader *reader, const struct node *node, void *target)
{
	expect(reader, node, NODE_TEXT);
	*(const char **)target = node->text;
}

void read_texts(struct reader *reader, const struct node *node, void *target)
{
	struct strings *list = target;

	list->items = read_list(reader, node, sizeof(char *), reader->key->item ?: read_text);
	list->count = node->count;
}

static void read_pair(struct reader *reader, const struct node *node, void *target)
{
	expect(reader, node, NODE_TEXT);
	*(const char **)target = arena_printf(reader->arena, "%s=%s", node->key, node->text);
}

void read_pairs(struct reader *reader, const struct node *node, void *target)
{
	struct strings *list = target;

	expect(reader, node, NODE_MAP);
	list->items = read_items(reader, node, sizeof(char *), read_pair);
	list->count = node->count;
}
