/* What the launchers and the rest of the server must agree on, beside the messages. */
#pragma once

#include <signal.h>
#include <sodium.h>

#include "common/base/cgroup_limits.h"
#include "common/wire/message.h"

/* Of a sandbox's id and a server's, in hexadecimal digits. */
#define ID_LENGTH 16

static inline bool text_is_id(const char *text)
{
	return strlen(text) == ID_LENGTH && text_is_made_of(text, CHARS_HEX);
}

static inline void random_id(char id[static ID_LENGTH + 1])
{
	uint8_t bytes[ID_LENGTH / 2];

	randombytes_buf(bytes, sizeof(bytes));
	sodium_bin2hex(id, ID_LENGTH + 1, bytes, sizeof(bytes));
}

/* What a launcher is started with, beside a journal with its LAUNCH as standard input. */
enum {
	LAUNCHER_FD_CONTROL = 3, /* its first byte means start, and whatever follows means stop */
	LAUNCHER_FD_STREAM = 4,  /* for the runner */
	LAUNCHER_FD_CLAIMS = 5,  /* the file in which it locks its sandbox's id */
	LAUNCHER_FD_PARTS = 6    /* see launch/local/parts.h */
};

/* Root's servers and launchers lock a byte of it for each uid that a sandbox has. */
#define ROOTS_UIDS_FILE "/run/cordon-uids"

#define LAUNCHER_GO ((struct slice){ (const uint8_t *)"", 1 })

/* What the other processes are started with. The store and a proxy have only the first. */
enum {
	FD_CHANNEL = 3, /* to the core; the core's own leads to the monitor */
	FD_JOURNAL,
	CORE_FD_STORE,
	SUPERVISOR_FD_PEERS = CORE_FD_STORE,
	SUPERVISOR_FD_FIRST_LISTENER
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
