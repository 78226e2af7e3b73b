/* Starting programs with nothing inherited by accident. */
#pragma once

#include "common/base/error.h"
#include "common/base/io.h"

#define SPAWN_FDS_MAX 32

/* Opens /dev/null on whichever of 0 to 2 is closed, and ignores SIGPIPE. */
int process_init(void);

/* The path of one of Cordon's executables, which stand together in one directory. */
int process_sibling(const char *name, char path[static PATH_MAX], struct error *err);

/*
 * For the time between fork and exec: descriptor i becomes fds[i] (/dev/null for -1), all others
 * are closed, and signals get their default actions and are unblocked.
 */
int process_prepare_child(const int *fds, size_t count);

/* The same in fewer calls, for a parent that has called this and then only process_init(). */
void process_default_signals(void);
int process_prepare_plain_child(const int *fds, size_t count);

/* Both the soft and the hard RLIMIT_ of that name. One that is lower already stays. */
int process_lower_limit(unsigned resource, uint64_t wanted);

/* Returns the first, and leaves the second in `other`; or -1. Both close on exec. */
int process_socket_pair(int type, int *other, struct error *err);

/* The child gets a session of its own, so that the terminal's signals do not reach it. */
pid_t process_spawn(const char *path, const char *const *argv, const char *const *envp,
		    const int *fds, size_t count, struct error *err);

/* Leaves root for good: no groups, and no capability in any set. */
int process_become(uid_t uid, gid_t gid, struct error *err);

/* The same, but it may stay the owner of root's files, which only a chroot makes safe. */
int process_become_with_files(uid_t uid, gid_t gid, bool keeps_root_files, struct error *err);

int process_drop_capabilities(struct error *err);
