/*
 * The search tools' patterns. fnmatch() has no ** or braces, and takes exponential time over some
 * stars.
 */
#pragma once

#include <stdbool.h>

/*
 * `path` is relative, and shorter than PATH_MAX. A pattern with no slash is about the last name,
 * one that starts with a slash about the whole path, and any other about the path's last parts.
 * One that ends with a slash matches only a directory.
 */
bool glob_matches(const char *pattern, const char *path, bool is_directory);
