#include "broker/policy/faults.h"

#include "broker/policy/document.h"
#include "broker/policy/load.h"
#include "broker/policy/profile.h"
#include "broker/policy/tenant.h"

#define KEYS_MAX 128
#define REMOVALS_MAX ((size_t)4 * FAULTS_MAX)

/* Of a profile or a tenant, below the root. */
#define STANZA_DEPTH 2

struct search {
	struct reader reader; /* first, so that the one can stand for the other */
	struct faults *faults;
	struct slice yaml;
	struct node *root;
	const struct node *blamed;

	/* What has been left out. A fault that only follows from that is not the writer's. */
	struct removal {
		const char *key; /* or the one that it was a slip for */
		const struct node *parent, *stanza;
	} removals[REMOVALS_MAX];
	size_t removal_count;
	const char *meant; /* by the key that is blamed */
};

static const struct place {
	const struct key *keys;
	const char *name;
} places[] = {
	{ profile_keys, "in a profile, under `profiles`" },
	{ tenant_keys, "in a tenant, under `tenants`" },
	{ policy_keys, "at the top, with no indentation" },
	{ host_keys, "under `host`" },
};

/* The node that is so many steps from `tree` towards `wanted`, or its parent if that is nearer. */
static struct node *ancestor(struct node *tree, const struct node *wanted, size_t steps)
{
	for (struct node *child = tree->first; child; child = child->next) {
		struct node *found =
			child == wanted ? tree : ancestor(child, wanted, steps - !!steps);

		if (found)
			return steps ? found : tree;
	}
	return NULL;
}

static bool contains(const struct node *tree, const struct node *wanted)
{
	return tree == wanted || ancestor(unconst(tree), wanted, 0);
}

/* NULL unless the name could be a slip for it. */
static const char *near_key(const struct key *keys, const char *name)
{
	const char *names[KEYS_MAX];
	size_t count = 0;

	for (; keys[count].name && count < KEYS_MAX; count++)
		names[count] = keys[count].name;

	const char *nearest = text_nearest(name, (struct strings){ names, count });

	return text_is_near(name, nearest) ? nearest : NULL;
}

static bool say_where(struct error *cause, const char *name, const struct key *here)
{
	size_t count = 0;

	for (const struct place *place = places; place < places + COUNT(places); place++)
		if (place->keys != here && key_find(place->keys, name)->name)
			error_append(cause, "%s %s", count++ ? ", or" : "; it belongs",
				     place->name);
	return count;
}

/* Returns the key that was meant. */
static const char *explain_unknown(struct error *cause, const char *name, const struct key *here)
{
	const char *near = near_key(here, name);

	if (say_where(cause, name, here))
		return name;
	for (size_t i = 0; !near && i < COUNT(places); i++)
		near = near_key(places[i].keys, name);
	if (!near) {
		error_append(cause, "; `man cordon-policy` lists them");
		return name;
	}
	error_append(cause, "; the nearest valid one is \"%s\"", near);
	if (!key_find(here, near)->name)
		say_where(cause, near, here);
	return near;
}

static void add(struct search *search, const struct node *node)
{
	struct faults *faults = search->faults;
	struct error fault;

	reader_describe(&search->reader, node, &fault);
	if (faults->count < FAULTS_MAX)
		faults->items[faults->count++] =
			(struct fault){ node->line,
					arena_printf(&faults->arena, "%s", fault.message)
						?: "out of memory" };
}

/* libyaml stops where it can go no further, which may be far from what was pasted in. */
static void explain_syntax(struct error *cause, struct slice yaml)
{
	static const struct {
		const char *bytes, *hint;
	} strays[] = {
		{ "```", "a Markdown fence (```); remove it" },
		{ "\xc2\xa0", "a no-break space (U+00A0); type a plain one" },
	};

	for (size_t i = 0; i < COUNT(strays); i++) {
		const uint8_t *found =
			memmem(yaml.bytes, yaml.size, strays[i].bytes, strlen(strays[i].bytes));
		size_t line = 1;

		for (const uint8_t *at = yaml.bytes; found && at < found; at++)
			line += *at == '\n';
		if (found)
			error_append(cause, "; line %zu has %s", line, strays[i].hint);
	}
}

static void on_syntax_fault(struct reader *reader, const struct node *node)
{
	struct search *search = (struct search *)reader;

	if (!reader_is_sound(reader))
		return;
	if (search->yaml.size)
		explain_syntax(&reader->cause, search->yaml);
	add(search, node);
}

static void on_key_fault(struct reader *reader, const struct node *node)
{
	struct search *search = (struct search *)reader;
	const struct node *parent = ancestor(search->root, node, SIZE_MAX);

	if (!reader_is_sound(reader))
		return;
	search->blamed = node;
	search->meant = node->key;
	for (size_t i = 0; i < search->removal_count; i++)
		if (search->removals[i].parent == node)
			return;
	if (reader->lacks_key)
		search->meant = explain_unknown(&reader->cause, node->key, reader->lacks_key);
	/* It has lost its indentation, and so passes for a profile's or a tenant's name. */
	else if (node->kind != NODE_MAP && parent &&
		 (parent == node_child(search->root, "profiles") ||
		  parent == node_child(search->root, "tenants")))
		say_where(&reader->cause, node->key, NULL);
	add(search, node);
}

/* A fault that comes of a key's absence names the key. Without its backend, anything could. */
static void on_check_fault(struct reader *reader, const struct node *node)
{
	struct search *search = (struct search *)reader;

	for (size_t i = 0; i < search->removal_count; i++) {
		const struct removal *removal = &search->removals[i];
		bool is_in_stanza = ancestor(search->root, removal->stanza, 1) != search->root &&
				    removal->stanza != search->root;

		if (!is_in_stanza ? strstr(reader->cause.message, removal->key) != NULL
				  : contains(removal->stanza, node) &&
					    (strstr(reader->cause.message, removal->key) ||
					     streq(removal->key, "backend")))
			return;
	}
	add(search, node);
}

static bool remove_blamed(struct search *search)
{
	const struct node *node = search->blamed;
	struct node *parent = ancestor(search->root, node, SIZE_MAX);

	if (!parent || search->removal_count == REMOVALS_MAX)
		return false;
	search->removals[search->removal_count++] =
		(struct removal){ search->meant, parent,
				  ancestor(search->root, node, STANZA_DEPTH) };
	for (struct node **at = &parent->first; *at; at = &(*at)->next)
		if (*at == node) {
			*at = node->next;
			break;
		}
	parent->count--;
	return true;
}

/* Returns whether it is worth reading again. */
static bool read_once(struct search *search, const char *source, policy_checker *check)
{
	struct policy policy;
	struct error first;

	search->blamed = NULL;
	search->reader = (struct reader){ &policy.arena, source, &first, .on_fault = on_key_fault };
	policy_init(&policy);
	policy_fill(&policy, &search->reader, search->root);
	if (reader_is_sound(&search->reader)) {
		search->reader.on_fault = on_check_fault;
		check(&search->reader, &policy);
	}
	buffer_done(&search->reader.found_ids);
	arena_done(&policy.arena);
	search->reader = (struct reader){ 0 };
	return search->faults->count < FAULTS_MAX && remove_blamed(search);
}

void faults_find(struct faults *faults, struct slice yaml, const char *source,
		 policy_checker *check)
{
	AUTO_ARENA struct arena nodes = { 0 };
	struct error first;
	struct search search = { { &nodes, source, &first, .on_fault = on_syntax_fault },
				 faults,
				 yaml };

	search.root = unconst(document_parse(&search.reader, yaml));
	for (bool goes_on = search.root; goes_on;)
		goes_on = read_once(&search, source, check);
}
