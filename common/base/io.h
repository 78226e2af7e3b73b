/* Blocking reads and writes, and paths. */
#pragma once

#include <fcntl.h>
#include <limits.h>

#include "common/base/buffer.h"

/* These return -1 with errno set. */
int write_all(int fd, const void *bytes, size_t size);

/* Fewer than `size` only at the end of the input. */
ssize_t read_full(int fd, void *bytes, size_t size);

/* Appends the rest of the input. EFBIG if that is over `limit` bytes. */
int read_all(int fd, struct buffer *into, size_t limit);

/* For the kernel's small files. The text is terminated, and cut if it does not fit. */
int file_read_text(int dir_fd, const char *name, char *text, size_t capacity);
int file_write_text(int dir_fd, const char *name, const char *text);

/* Makes the file if need be. `flags` is O_EXCL or O_TRUNC. */
int file_create_text(int dir_fd, const char *name, int flags, mode_t mode, const char *text);

int fd_set_nonblocking(int fd);

/* Lets it pass through exec, and returns it. */
uint64_t fd_inherit(int fd);

/* Over a Unix socket, with one byte. */
int fd_send(int socket, int fd);
int fd_receive(int socket);

/* Up to 64 descriptors, with all of the bytes. */
int fds_send(int socket, const void *fds, size_t count, struct slice bytes);

/* snprintf() into PATH_MAX bytes. ENAMETOOLONG rather than a cut path. */
int path_format(char out[static PATH_MAX], const char *format, ...) PRINTF(2, 3);

/*
 * Formatted text that lives to the end of the enclosing block. If it has to be cut, it is still one
 * byte too long for a path, so the kernel and path_format() refuse it with ENAMETOOLONG.
 */
#define FORMAT(...) format_into((char[PATH_MAX + 1]){ "" }, __VA_ARGS__)
char *format_into(char out[static PATH_MAX + 1], const char *format, ...) PRINTF(2, 3);

/* This user's directories, as XDG places them. ENOENT if the environment does not say. */
int path_of_state_home(char out[static PATH_MAX]);
int path_of_cache_home(char out[static PATH_MAX]);

/* Absolute, with no ".", ".." or empty part and no final slash. "/" is not. */
bool path_is_clean(const char *path);

/* Whether one clean path is the other, or lies below it. */
bool path_is_within(const char *path, const char *directory);

/* As mkdir -p. */
int path_make_directories(const char *path, mode_t mode);

/* So that the peer cannot take a part, or nothing, for the whole. */
void socket_reset_on_close(int fd);
