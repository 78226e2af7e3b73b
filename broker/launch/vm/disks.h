/* The files behind a VM's disks. Once a guest has had one, the host never reads it. */
#pragma once

#include "common/wire/message.h"

/* The one that the guest writes, with its whole size reserved; or -1. */
int disks_open_own(const struct launch *launch, struct error *err);

/* An archive of the images to preload, from the host's engine; or -1. */
int disks_open_preload(const struct launch *launch, struct error *err);
