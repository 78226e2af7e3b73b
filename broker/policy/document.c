#include "broker/policy/document.h"

#include <yaml.h>

#define DEPTH_MAX 8
#define CHILDREN_MAX 4096

struct parser {
	yaml_parser_t yaml;
	yaml_event_t event;
	struct slice source;
	struct arena *arena;
	size_t line;
	struct error *err;
};

static int advance(struct parser *parser)
{
	const yaml_parser_t *yaml = &parser->yaml;

	yaml_event_delete(&parser->event);
	if (yaml_parser_parse(&parser->yaml, &parser->event)) {
		parser->line = parser->event.start_mark.line + 1;
		return 0;
	}
	parser->line = yaml->problem_mark.line + 1;
	if (yaml->error == YAML_READER_ERROR) {
		/* The reader gives an offset, not a line. */
		for (size_t i = 0; i < MIN(yaml->problem_offset, parser->source.size); i++)
			parser->line += parser->source.bytes[i] == '\n';
		return error_set(parser->err, ERR_INVALID, "%s; save the file as UTF-8",
				 yaml->problem);
	}
	error_set(parser->err, ERR_INVALID, "not valid YAML: %s", yaml->problem ?: "out of memory");
	if (yaml->problem_mark.index < parser->source.size &&
	    memchr(parser->source.bytes, '\t', parser->source.size))
		error_append(parser->err,
			     "; the file has tabs, which YAML does not take as indentation");
	if (yaml->context && strstr(yaml->context, "alias"))
		error_append(parser->err, "; put quotes around a value that starts with *");
	return -1;
}

static const char *scalar_text(struct parser *parser)
{
	const char *value = (const char *)parser->event.data.scalar.value;
	size_t length = parser->event.data.scalar.length;
	const char *text = arena_text(parser->arena, value, length);

	if (text && strlen(text) == length)
		return text;
	error_set(parser->err, ERR_INVALID, text ? "a value holds a NUL byte" : "out of memory");
	return NULL;
}

static bool has_tag(const yaml_event_t *event)
{
	return (event->type == YAML_SCALAR_EVENT && event->data.scalar.tag) ||
	       (event->type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.tag) ||
	       (event->type == YAML_MAPPING_START_EVENT && event->data.mapping_start.tag);
}

static int parse_key(struct parser *parser, const struct node *map, struct node *child)
{
	if (parser->event.type != YAML_SCALAR_EVENT)
		return error_set(parser->err, ERR_INVALID, "a key must be plain text");
	if (!(child->key = scalar_text(parser)))
		return -1;

	const struct node *earlier = document_child(map, child->key);

	if (earlier)
		return error_set(parser->err, ERR_INVALID,
				 "%.64s: repeated key, first set on line %zu", child->key,
				 earlier->line);
	return advance(parser);
}

static int parse_node(struct parser *parser, struct node *node, int depth);

static int parse_children(struct parser *parser, struct node *node, int depth)
{
	for (struct node **end = &node->first; advance(parser) == 0; end = &(*end)->next) {
		if (parser->event.type == YAML_SEQUENCE_END_EVENT ||
		    parser->event.type == YAML_MAPPING_END_EVENT)
			return 0;
		if (depth == DEPTH_MAX || ++node->count > CHILDREN_MAX)
			return error_set(parser->err, ERR_INVALID,
					 "over the limit of %d levels or %d entries", DEPTH_MAX,
					 CHILDREN_MAX);

		struct node *child = arena_alloc(parser->arena, 1, sizeof(*child));

		if (!child)
			return error_no_memory(parser->err);
		child->line = parser->line;
		if ((node->kind == NODE_MAP && parse_key(parser, node, child) < 0) ||
		    parse_node(parser, child, depth + 1) < 0)
			return -1;
		*end = child;
	}
	return -1;
}

static int parse_node(struct parser *parser, struct node *node, int depth)
{
	const yaml_event_t *event = &parser->event;

	node->text = "";
	if (event->type == YAML_ALIAS_EVENT || has_tag(event))
		return error_set(
			parser->err, ERR_INVALID,
			"aliases (*name) and tags (!name) are not allowed; write the value out");
	if (event->type != YAML_SCALAR_EVENT) {
		node->kind = event->type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
		return parse_children(parser, node, depth);
	}
	if (!(node->text = scalar_text(parser)))
		return -1;

	bool is_null = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
		       (!*node->text || streq(node->text, "~") || streq(node->text, "null"));

	node->kind = is_null ? NODE_EMPTY : NODE_TEXT;
	return 0;
}

static int parse_stream(struct parser *parser, struct node *root)
{
	/* The stream's start, then the document's. */
	for (int i = 0; i < 2; i++)
		if (advance(parser) < 0)
			return -1;
	if (parser->event.type == YAML_STREAM_END_EVENT)
		return error_set(parser->err, ERR_INVALID, "the policy is empty");
	if (advance(parser) < 0)
		return -1;
	root->line = parser->line;
	if (parse_node(parser, root, 0) < 0)
		return -1;
	for (int i = 0; i < 2; i++)
		if (advance(parser) < 0)
			return -1;
	if (parser->event.type != YAML_STREAM_END_EVENT)
		return error_set(parser->err, ERR_INVALID,
				 "a policy is one document; remove this ---");
	return 0;
}

const struct node *document_parse(struct slice yaml, struct arena *arena, size_t *line,
				  struct error *err)
{
	struct parser parser = { .source = yaml, .arena = arena, .line = 1, .err = err };
	struct node *root = arena_alloc(arena, 1, sizeof(*root));

	if (!root || !yaml_parser_initialize(&parser.yaml)) {
		error_no_memory(err);
		return NULL;
	}
	yaml_parser_set_input_string(&parser.yaml, yaml.bytes, yaml.size);

	int result = parse_stream(&parser, root);

	yaml_event_delete(&parser.event);
	yaml_parser_delete(&parser.yaml);
	*line = parser.line;
	return result < 0 ? NULL : root;
}

const struct node *document_child(const struct node *map, const char *key)
{
	for (const struct node *child = map->first; child; child = child->next)
		if (child->key && streq(child->key, key))
			return child;
	return NULL;
}
