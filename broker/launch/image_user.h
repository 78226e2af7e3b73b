/* The account that an image names in USER. Jobs never run as it, but need its files. */
#pragma once

#include "common/wire/identity.h"

struct image_user {
	uint64_t uid, gid;
};

/* Root, if `user` is empty or not in the image's lists. All three are hostile. */
struct image_user image_user_find(const char *user,
				  const struct buffer lists[static ACCOUNT_LISTS]);
