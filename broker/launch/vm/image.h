/* The guest's image, as `cordon vm-image build` leaves it. */
#pragma once

#include <limits.h>

#include "common/wire/message.h"

/* The first word of its file `recipe`. */
#define IMAGE_FORMAT "1"

/* The real path of `kernel`, `initrd` or `root`. */
int image_find(const struct launch *launch, const char *name, char real[static PATH_MAX],
	       struct error *err);

/* The image's initramfs with this build's init and runner and this spec, in memory; or -1. */
int image_make_initrd(const struct launch *launch, struct error *err);
