#include "broker/launch/mounts/git_settings.h"

#include <ctype.h>

#include "common/base/util.h"

#define BLANKS " \t\r"

static char *unquote(char *value)
{
	char *to = value, *end = value;
	bool is_quoted = false;

	for (const char *from = value + strspn(value, BLANKS);
	     *from && (is_quoted || !strchr("#;", *from)); from++) {
		if (*from == '"') {
			is_quoted = !is_quoted;
			continue;
		}
		from += *from == '\\' && from[1];
		*to++ = *from;
		if (is_quoted || !strchr(BLANKS, *from))
			end = to;
	}
	*end = '\0';
	return value;
}

bool git_setting_next(char **text, struct git_setting *setting)
{
	for (char *key; (key = strsep(text, "\n"));) {
		while (*(key += strspn(key, BLANKS)) == '[' && strchr(key, ']'))
			key = strchr(key, ']') + 1;

		char *end = key;

		for (; isalnum((unsigned char)*end) || *end == '-'; end++)
			*end = (char)tolower((unsigned char)*end);

		char *equals = end + strspn(end, BLANKS);

		if (*equals != '=')
			continue;
		*end = '\0';
		*setting = (struct git_setting){ key, unquote(equals + 1) };
		return true;
	}
	return false;
}

/* Aliases are left out: they run only when asked for, and name files that they merely edit. */
bool git_setting_is_command(struct git_setting setting)
{
	static const char *keys[] = { "askpass",    "clean",    "cmd",    "command",
				      "difffilter", "driver",   "editor", "external",
				      "fsmonitor",  "gitproxy", "helper", "pager",
				      "process",    "program",  "smudge", "sshcommand",
				      "textconv" };

	return strings_contain((struct strings){ keys, COUNT(keys) }, setting.key);
}
