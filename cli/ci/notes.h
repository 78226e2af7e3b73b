/* Files that tell later steps what a step has done in a shared sandbox. A job can forge one. */
#pragma once

#include "common/base/error.h"

int note_write(const char *sandbox, const char *kind, const char *subject, struct error *err);
bool note_is_there(const char *sandbox, const char *kind, const char *subject);
