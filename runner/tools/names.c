#include "runner/tools/names.h"

#include <limits.h>
#include <stdio.h>

#include "common/base/text.h"

#define NAMED_MAX 20
#define ESCAPED_MAX (sizeof("\\xff") * PATH_MAX)

/* A colon ends the name in a match, a marker is words in brackets, and "---" ends the results. */
static bool could_mislead(const char *name)
{
	size_t length = strlen(name);

	return strchr(name, ':') || *name == '"' || (*name == '[' && strchr(name, ' ')) ||
	       (length >= 3 && streq(name + length - 3, "---"));
}

const char *name_shown(const char *name)
{
	static char quoted[2 * PATH_MAX + 1], shown[ESCAPED_MAX];
	char *end = quoted;

	text_escape(shown, sizeof(shown), name);
	if (streq(shown, name) && !could_mislead(name))
		return name;
	*end++ = '"';
	for (const char *at = name; *at; at++) {
		if (*at == '"' || *at == '\\')
			*end++ = '\\';
		*end++ = *at;
	}
	memcpy(end, "\"", 2);
	text_escape(shown, sizeof(shown), quoted);
	return shown;
}

void omissions_add(struct omissions *omissions, const char *name, const char *reason)
{
	if (omissions->count++ >= NAMED_MAX)
		return;
	buffer_printf(&omissions->names, "%s%s", omissions->count > 1 ? ", " : "",
		      name_shown(name));
	if (reason)
		buffer_printf(&omissions->names, " (%s)", reason);
}

void omissions_print(const struct omissions *omissions, const char *heading)
{
	if (!omissions->count)
		return;
	printf("[%s: %.*s", heading, (int)buffer_size(&omissions->names),
	       buffer_bytes(&omissions->names));
	if (omissions->count > NAMED_MAX)
		printf(", and %zu more", omissions->count - NAMED_MAX);
	puts("]");
}
