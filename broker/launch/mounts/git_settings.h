/* Git's configuration as keys and values. Sections are ignored, which can only guard more. */
#pragma once

#include <stdbool.h>

struct git_setting {
	const char *key; /* in lower case */
	char *value;     /* without its quotes or comment */
};

/* Changes the text, and moves it on. False at its end. */
bool git_setting_next(char **text, struct git_setting *setting);

/* Whether git has a shell run its value. */
bool git_setting_is_command(struct git_setting setting);
