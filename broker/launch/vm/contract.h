/* What the host's launcher and the guest's cordon-init agree on. They are of one build. */
#pragma once

/* In the initramfs, beside /init and the image's /modules. */
#define GUEST_SPEC "/spec" /* a LAUNCH frame */
#define GUEST_RUNNER "/runner"

/* The serial numbers of the disks. */
#define DISK_ROOT "root"
#define DISK_OWN "own"
#define DISK_PRELOAD "preload"

/* The 9p share, in which each of the profile's mounts has its index for a name. */
#define SHARE_TAG "mounts"

/* On the console. The host trusts none of it further than a message and the start of SETUP. */
enum {
	CONSOLE_BOOTED = 2,
	CONSOLE_CAUSE = 3, /* why the sandbox has ended, up to CONSOLE_ENDED */
	CONSOLE_ENDED = 4
};
