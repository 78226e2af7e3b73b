/* A kept workspace's directory, which the store has made, and one launcher at a time may use. */
#pragma once

#include "common/wire/message.h"

/* Waits for the launcher before. Returns the directory, locked until kept_release(); or -1. */
int kept_open(const struct launch *launch, struct error *err);

/* Waits until it is mounted nowhere. Returns the image, locked, sound and of this size; or -1. */
int kept_open_image(int directory, uint64_t bytes, struct error *err);

/* Waits until no VM has it. Returns the disk, locked and of no more than this size; or -1. */
int kept_open_vm_disk(int directory, uint64_t bytes, struct error *err);

/* Whether its parts have yet to be made. */
bool kept_is_unused(int directory);

/* Fails if `parent` lacks that part of a workspace that has been used. */
int kept_require(int directory, int parent, const char *name, struct error *err);

/* Every part is there, and from now on none is made anew. `root` is the image's, or -1. */
int kept_note_made(int directory, int root, struct error *err);

/* Notes the time as that of its last use, and erases it if it has been removed meanwhile. */
void kept_release(const struct launch *launch);

/* Erases those that the store has marked as removed, unless a launcher has them. */
int kept_sweep(const struct launch *spec, struct error *err);
