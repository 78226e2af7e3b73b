/* A CI system leaves its credentials in the checkout's .git, in many forms. */
#pragma once

#include "common/base/error.h"

/*
 * Copies the current folder to the workspace, and returns an exit status. Of a repository, wherever
 * that lies, it passes what is known to be history, and harmless settings.
 */
int checkout_upload(const char *sandbox, struct error *err);
