#pragma once

#include "common/base/error.h"

/*
 * After this the process can use the descriptors that it has, accept connections, and nothing else.
 * Under root it also takes `uid`, with no groups or capabilities, in an empty root directory.
 */
int confine_supervisor(const char *uid, struct error *err);
