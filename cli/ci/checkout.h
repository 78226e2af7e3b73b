/* A CI system leaves its credentials in the checkout's .git, in many forms. */
#pragma once

#include "cli/archive.h"

/* For archive_pack(). Of a .git it passes what is known to be history, and harmless settings. */
enum pack_choice checkout_choose(const char *path, const char *below, struct buffer *content);
