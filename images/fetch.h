/* Has skopeo copy an image from its registry into a draft's source. */
#pragma once

#include "images/layer.h"

/* `logins` is a file as `docker login` writes it, or empty. */
int fetch_run(const char *draft, const char *name, const char *logins,
	      const struct allowance *allowance, struct error *err);
