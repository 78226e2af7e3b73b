/* What every transfer needs: copying, replacing a file all at once, and errors fit for a client. */
#pragma once

#include <dirent.h>

#include "common/base/error.h"
#include "common/base/io.h"

/* By a draft's name, a watcher can tell a file that is new from one that is replaced. */
#define DRAFT_PREFIX ".cordon-"
#define DRAFT_OF_NEW ".new"

/* A file's next content. Nobody sees it until it is committed. */
struct draft {
	int fd, dir;
	const char *name;   /* borrowed from the path */
	char temporary[48]; /* its name meanwhile */
	bool has_name;
	size_t new_parents;
};

/*
 * These set errno. The first two make the parents. To begin opens no file: the caller makes
 * `temporary`, and sets `has_name`. A draft starts with both descriptors at -1.
 */
int draft_begin(struct draft *draft, const char *path);
int draft_open(struct draft *draft, const char *path);
int draft_commit(struct draft *draft);
void draft_done(struct draft *draft);

#define AUTO_DRAFT __attribute__((cleanup(draft_done)))

/* By its spelling alone, as "out/" and "out/." do. */
bool file_names_directory(const char *path);

/* A filter for scandirat(). */
int file_is_not_dots(const struct dirent *entry);

/* As a shell would, for "~" and a path that starts with "~/". Sets errno. */
int file_expand_home(const char *path, char out[static PATH_MAX]);

/* From the root, with every link resolved but one that is the last name. Sets errno. */
int file_locate(const char *path, char out[static PATH_MAX]);

/*
 * Gives a file the content that `fill` writes, all or nothing. It follows links and keeps the mode.
 * On success the file is on the disk. ENXIO if what is there is neither a regular file nor a
 * directory.
 */
typedef int file_filler(int fd, const void *context);
int file_replace(const char *path, file_filler *fill, const void *context);

/* In a child. The runner sets the flag before standard input ends, unless that was cut short. */
extern const volatile uint8_t *file_input_is_whole;
file_filler file_fill_from_input;

/* Copies `max` bytes, or fewer at the end of the input. Returns how many. */
int64_t file_copy(int from, int to, uint64_t max);

/* Sets its code by its errnum. */
void file_classify_error(struct error *err);

/* From errno. */
int file_error(struct error *err, const char *path);
int file_write_error(struct error *err, const char *path);
