/* A tar archive, compressed or not, whose plain bytes are counted and hashed as they are read. */
#pragma once

#include "images/layer.h"

/* Unpacks it into `top`, unless that is -1, and gives the digest of all its plain bytes. */
int stream_unpack(int fd, int top, const struct lower *lower, bool keeps_owners,
		  struct allowance *allowance, struct digest *digest, struct error *err);
