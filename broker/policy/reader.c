#include "broker/policy/reader.h"

#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

#include "common/base/io.h"
#include "common/base/text.h"

#define KEYS_MAX 64

int reader_blame(struct reader *reader, const struct node *node)
{
	reader->line = node->line;
	reader->err->code = ERR_INVALID;
	return node->key ? error_prefix(reader->err, "%.64s", node->key) : -1;
}

int reader_fail(struct reader *reader, const struct node *node, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(reader->err->message, sizeof(reader->err->message), format, args);
	va_end(args);
	return reader_blame(reader, node);
}

int reader_expect(struct reader *reader, const struct node *node, enum node_kind kind)
{
	static const char *const kinds[] = { [NODE_EMPTY] = "nothing",
					     [NODE_TEXT] = "one value",
					     [NODE_LIST] = "a list, such as [a, b]",
					     [NODE_MAP] = "keys with values" };

	if (node->kind == kind || (node->kind == NODE_EMPTY && kind != NODE_TEXT))
		return 0;
	if (node->kind == NODE_TEXT)
		return reader_fail(reader, node, "expected %s, found \"%.64s\"", kinds[kind],
				   node->text);
	return reader_fail(reader, node, "expected %s, found %s", kinds[kind], kinds[node->kind]);
}

void *reader_expect_items(struct reader *reader, const struct node *node, enum node_kind kind,
			  size_t size)
{
	void *items = arena_alloc(reader->arena, node->count, size);

	if (!items)
		error_no_memory(reader->err);
	return reader_expect(reader, node, kind) < 0 ? NULL : items;
}

static int check_names(struct reader *reader, const struct node *node, size_t max)
{
	if (node->count == 0 || node->count > max)
		return reader_fail(reader, node, "has %zu entries, and needs 1 to %zu", node->count,
				   max);
	for (const struct node *child = node->first; child; child = child->next)
		if (!text_is_name(child->key))
			return reader_fail(reader, child, "a name is " NAME_RULE);
	return 0;
}

void *reader_expect_names(struct reader *reader, const struct node *node, size_t max, size_t size)
{
	void *items = reader_expect_items(reader, node, NODE_MAP, size);

	return items && check_names(reader, node, max) == 0 ? items : NULL;
}

static int unknown_key(struct reader *reader, const struct node *node, const struct key *keys)
{
	const char *names[KEYS_MAX];
	size_t count = 0;

	for (; keys[count].name && count < KEYS_MAX; count++)
		names[count] = keys[count].name;
	return reader_fail(reader, node, "unknown key; the nearest valid one is \"%s\"",
			   text_nearest(node->key, (struct strings){ names, count }));
}

const struct key *key_find(const struct key *keys, const char *name)
{
	while (keys->name && !streq(keys->name, name))
		keys++;
	return keys;
}

int read_map(struct reader *reader, const struct node *map, const struct key *keys, void *object)
{
	if (reader_expect(reader, map, NODE_MAP) < 0)
		return -1;
	for (const struct node *node = map->first; node; node = node->next) {
		const struct key *key = reader->key = key_find(keys, node->key);

		if (!key->name)
			return unknown_key(reader, node, keys);
		if (key->max_items && node->count > key->max_items)
			return reader_fail(reader, node, "%zu is over the limit of %zu",
					   node->count, key->max_items);
		if (key->read(reader, node, (char *)object + key->offset) < 0)
			return -1;
	}
	return 0;
}

int read_quantity(struct reader *reader, const struct node *node, void *target)
{
	const struct key *key = reader->key;
	uint64_t value;

	if (reader_expect(reader, node, NODE_TEXT) < 0)
		return -1;
	if (quantity_parse(key->unit, node->text, &value, reader->err) < 0)
		return reader_blame(reader, node);
	if (value < key->min)
		return reader_fail(reader, node, "%s is under the least allowed, %s",
				   QUANTITY(key->unit, value), QUANTITY(key->unit, key->min));
	if (value > key->max)
		return reader_fail(reader, node, "%s is over the most allowed, %s",
				   QUANTITY(key->unit, value), QUANTITY(key->unit, key->max));
	*(uint64_t *)target = value;
	return 0;
}

int read_bool(struct reader *reader, const struct node *node, void *target)
{
	if (reader_expect(reader, node, NODE_TEXT) < 0)
		return -1;
	*(bool *)target = strcasecmp(node->text, "true") == 0;
	if (*(bool *)target || strcasecmp(node->text, "false") == 0)
		return 0;
	return reader_fail(reader, node, "\"%.64s\" is not true or false", node->text);
}

int read_path(struct reader *reader, const struct node *node, void *target)
{
	if (reader_expect(reader, node, NODE_TEXT) < 0)
		return -1;

	size_t length = strlen(node->text);
	const char *path = arena_text(reader->arena, node->text,
				      length - (length > 1 && node->text[length - 1] == '/'));

	if (!path)
		return error_no_memory(reader->err);
	if (length >= PATH_MAX / 2 || !(path_is_clean(path) || streq(path, "/")))
		return reader_fail(reader, node,
				   "\"%.200s\" is not an absolute path free of . and ..",
				   node->text);
	*(const char **)target = path;
	return 0;
}

int read_choice(struct reader *reader, const struct node *node, void *target)
{
	const char *const *choices = reader->key->choices;
	uint64_t *index = target;

	if (reader_expect(reader, node, NODE_TEXT) < 0)
		return -1;
	for (*index = 0; choices[*index]; ++*index)
		if (streq(choices[*index], node->text))
			return 0;
	reader_fail(reader, node, "\"%.64s\" is not one of: %s", node->text, choices[0]);
	while (*++choices)
		error_append(reader->err, ", %s", *choices);
	return -1;
}

/* An item has no key of its own, so its errors name the list's. */
static struct node item_of(const struct node *list, const struct node *item)
{
	struct node named = *item;

	named.key = list->key;
	return named;
}

int read_flags(struct reader *reader, const struct node *node, void *target)
{
	if (reader_expect(reader, node, NODE_LIST) < 0)
		return -1;
	for (const struct node *child = node->first; child; child = child->next) {
		struct node item = item_of(node, child);
		uint64_t index = 0;

		if (read_choice(reader, &item, &index) < 0)
			return -1;
		*(uint64_t *)target |= UINT64_C(1) << index;
	}
	return 0;
}

int read_text(struct reader *reader, const struct node *node, void *target)
{
	const char **text = target;

	if (reader_expect(reader, node, NODE_TEXT) < 0)
		return -1;
	*text = node->text;
	if (reader->key->check && reader->key->check(text, reader->arena, reader->err) < 0)
		return reader_blame(reader, node);
	return 0;
}

int read_texts(struct reader *reader, const struct node *node, void *target)
{
	struct strings *list = target;

	*list = (struct strings){ reader_expect_items(reader, node, NODE_LIST, sizeof(char *)) };
	for (const struct node *child = node->first; list->items && child; child = child->next) {
		struct node item = item_of(node, child);

		if (read_text(reader, &item, &list->items[list->count++]) < 0)
			return -1;
	}
	return list->items ? 0 : -1;
}

int read_pairs(struct reader *reader, const struct node *node, void *target)
{
	struct strings *list = target;

	if (!(list->items = reader_expect_items(reader, node, NODE_MAP, sizeof(char *))))
		return -1;
	for (const struct node *child = node->first; child; child = child->next) {
		if (reader_expect(reader, child, NODE_TEXT) < 0)
			return -1;
		if (!(list->items[list->count++] =
			      arena_printf(reader->arena, "%s=%s", child->key, child->text)))
			return error_no_memory(reader->err);
	}
	return 0;
}
