/* What the launchers and the rest of the server must agree on, beside the messages. */
#pragma once

#include <signal.h>

#include "common/base/cgroup_limits.h"
#include "common/wire/message.h"

/* Of a sandbox's id and a server's, in hexadecimal digits. */
#define ID_LENGTH 16

/* What a launcher is started with. */
enum {
	LAUNCHER_FD_CONTROL = 3, /* after LAUNCH, anything that makes it readable means stop */
	LAUNCHER_FD_STREAM = 4,  /* for the runner */
	LAUNCHER_FD_CLAIMS = 5   /* the file in which it locks its sandbox's id */
};

/* Asks a launcher to raise its sandbox's CPU limit for a moment. */
#define SIGNAL_RUNNER_IS_LATE SIGUSR1

/* A bit for each limit that the cgroup lacks. With none on memory, swap is not counted as well. */
static inline uint64_t unenforced_in_cgroup(const struct limits *wanted, struct cgroup_limits found)
{
	bool lacks_memory = found.memory > wanted->memory;

	return (uint64_t)lacks_memory << LIMIT_MEMORY |
	       (uint64_t)(!lacks_memory && found.swap > 0) << LIMIT_SWAP |
	       (uint64_t)(found.millicpus > wanted->millicpus) << LIMIT_CPUS |
	       (uint64_t)(found.pids > wanted->pids) << LIMIT_PIDS;
}

/* The guest's RAM: its kernel needs room beside the jobs. */
static inline uint64_t vm_guest_memory(const struct limits *limits)
{
	return (limits->memory + limits->memory / 32 + 128 * MIB) / MIB * MIB;
}

/* And QEMU needs room beside that. */
static inline uint64_t vm_host_memory(const struct limits *limits)
{
	return vm_guest_memory(limits) + limits->memory / 128 / MIB * MIB + 256 * MIB;
}
