/* What a caller is told when the sandbox that runs its job is not the one that ran the last. */
#pragma once

#include "common/wire/message.h"

/* The words for a NOTICE. */
static inline const char *notice_text(const struct msg *notice, struct arena *arena)
{
	const char *news = notice->has_stopped
				   ? "the sandbox has started again; " SANDBOX_WORKSPACE
				     " is as it was, but its processes and " SANDBOX_TMP " are gone"
				   : "this is a new sandbox, and the last one's files are gone, "
				     "apart from mounted folders";

	return arena_printf(arena, "%s: %s", news, notice->text) ?: news;
}
