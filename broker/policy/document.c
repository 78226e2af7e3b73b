#include "broker/policy/document.h"

#include <yaml.h>

#define DEPTH_MAX 8
#define CHILDREN_MAX 4096

struct parser {
	yaml_parser_t yaml;
	yaml_event_t event; /* none after a failure */
	struct node here;   /* its line, for errors */
	struct slice source;
	struct reader *reader;
};

static void report_problem(struct parser *parser)
{
	const yaml_parser_t *yaml = &parser->yaml;
	struct error *cause = &parser->reader->cause;

	parser->here.line = yaml->problem_mark.line + 1;
	if (yaml->error == YAML_READER_ERROR) {
		/* The reader gives an offset, not a line. */
		for (size_t i = 0; i < MIN(yaml->problem_offset, parser->source.size); i++)
			parser->here.line += parser->source.bytes[i] == '\n';
		reader_fail(parser->reader, &parser->here, "%s; save the file as UTF-8",
			    yaml->problem);
		return;
	}
	error_set(cause, ERR_INVALID, "not valid YAML: %s", yaml->problem ?: "out of memory");
	if (yaml->problem_mark.index < parser->source.size &&
	    memchr(parser->source.bytes, '\t', parser->source.size))
		error_append(cause, "; the file has tabs, which YAML does not take as indentation");
	if (yaml->context && strstr(yaml->context, "alias"))
		error_append(cause, "; put quotes around a value that starts with *");
	reader_blame(parser->reader, &parser->here);
}

static yaml_event_type_t advance(struct parser *parser)
{
	yaml_event_delete(&parser->event);
	if (reader_is_sound(parser->reader) && !yaml_parser_parse(&parser->yaml, &parser->event))
		report_problem(parser);
	parser->here.line = parser->event.start_mark.line + 1;
	return parser->event.type;
}

static const char *scalar_text(struct parser *parser)
{
	const char *value = (const char *)parser->event.data.scalar.value;
	size_t length = parser->event.data.scalar.length;

	if (memchr(value, '\0', length))
		reader_fail(parser->reader, &parser->here, "a value holds a NUL byte");
	return arena_text(parser->reader->arena, value, length) ?: "";
}

static bool has_tag(const yaml_event_t *event)
{
	return (event->type == YAML_SCALAR_EVENT && event->data.scalar.tag) ||
	       (event->type == YAML_SEQUENCE_START_EVENT && event->data.sequence_start.tag) ||
	       (event->type == YAML_MAPPING_START_EVENT && event->data.mapping_start.tag);
}

static void parse_key(struct parser *parser, struct node *child)
{
	if (parser->event.type != YAML_SCALAR_EVENT)
		reader_fail(parser->reader, &parser->here, "a key must be plain text");
	else
		child->key = scalar_text(parser);
	advance(parser);
}

static void parse_node(struct parser *parser, struct node *node, int depth);

static void parse_children(struct parser *parser, struct node *node, int depth,
			   yaml_event_type_t last)
{
	for (struct node **end = &node->first; advance(parser) != last; end = &(*end)->next) {
		struct node *child = arena_alloc(parser->reader->arena, 1, sizeof(*child));

		if (depth == DEPTH_MAX || ++node->count > CHILDREN_MAX)
			reader_fail(parser->reader, &parser->here,
				    "over the limit of %d levels or %d entries", DEPTH_MAX,
				    CHILDREN_MAX);
		if (!reader_is_sound(parser->reader))
			return;
		*child = (struct node){ .line = parser->here.line, .key = node->key };
		if (node->kind == NODE_MAP)
			parse_key(parser, child);
		parse_node(parser, child, depth + 1);
		*end = child;
	}
}

static void parse_node(struct parser *parser, struct node *node, int depth)
{
	const yaml_event_t *event = &parser->event;

	node->text = event->type == YAML_SCALAR_EVENT ? scalar_text(parser) : "";
	if (event->type == YAML_ALIAS_EVENT || has_tag(event)) {
		reader_fail(
			parser->reader, &parser->here,
			"aliases (*name) and tags (!name) are not allowed; write the value out");
	} else if (event->type == YAML_MAPPING_START_EVENT) {
		node->kind = NODE_MAP;
		parse_children(parser, node, depth, YAML_MAPPING_END_EVENT);
	} else if (event->type == YAML_SEQUENCE_START_EVENT) {
		node->kind = NODE_LIST;
		parse_children(parser, node, depth, YAML_SEQUENCE_END_EVENT);
	} else if (event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE ||
		   (*node->text && !streq(node->text, "~") && !streq(node->text, "null"))) {
		node->kind = NODE_TEXT;
	}
}

const struct node *document_parse(struct reader *reader, struct slice yaml)
{
	struct parser parser = { .source = yaml, .reader = reader };
	struct node *root = arena_alloc(reader->arena, 1, sizeof(*root));

	if (!root || !yaml_parser_initialize(&parser.yaml)) {
		reader_fail(reader, &parser.here, "out of memory");
		return NULL;
	}
	yaml_parser_set_input_string(&parser.yaml, yaml.bytes, yaml.size);
	advance(&parser); /* to the stream's start */
	if (advance(&parser) != YAML_DOCUMENT_START_EVENT)
		reader_fail(reader, &parser.here, "the policy is empty");
	advance(&parser);
	root->line = parser.here.line;
	parse_node(&parser, root, 0);
	advance(&parser); /* to the document's end */
	if (advance(&parser) != YAML_STREAM_END_EVENT)
		reader_fail(reader, &parser.here, "a policy is one document; remove this ---");
	yaml_event_delete(&parser.event);
	yaml_parser_delete(&parser.yaml);
	return reader_is_sound(reader) ? root : NULL;
}
