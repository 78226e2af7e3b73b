/* Takes a guest from its initramfs to a system that a launcher can work in. */
#pragma once

#include "common/wire/message.h"

/* Afterwards. */
#define GUEST_DISK "/run/disk"
#define GUEST_SPACE "/run/space"
#define GUEST_SHARE "/run/share"
#define GUEST_CGROUPS "/sys/fs/cgroup"

int boot(const struct launch *launch, struct error *err);

/* Each returns a descriptor, or -1. */
int boot_open_disk(const char *serial, struct error *err);
int boot_open_stream(struct error *err);

/* Makes the mount point first, as a directory or a file like the source. */
int boot_bind(const char *source, const char *point, struct error *err);
