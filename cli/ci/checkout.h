/* A CI system leaves its credentials in the checkout's .git, in many forms. */
#pragma once

#include <stdbool.h>

/* For archive_pack(). Of a .git it passes what is known to be history, and harmless settings. */
bool checkout_choose(const char *path, const char *below, char **content);
