/* The store is the current directory. It reads no image: only records, and the names of layers. */
#pragma once

#include "common/base/error.h"
#include "common/wire/image_store.h"

/* Makes it in the state_dir if need be, and enters it. */
int store_open(const char *state_dir, struct error *err);

/* Waits until nobody else works on this name, or frees layers. Gives an empty draft. */
int store_begin(const char *name, char draft[static PATH_MAX], struct error *err);

bool store_has(const char *name);

/* Takes the draft's layers, and then gives the name to its record. Returns that, or NULL. */
json_t *store_commit(const char *draft, const char *name, struct error *err);

/* Takes the name away. The record stays until it is collected. */
int store_forget(const char *name, struct error *err);

/* The records that have names, each with `in_use`; or NULL. */
json_t *store_list(struct error *err);

/*
 * Removes all drafts, and what has neither a name nor a sandbox. Unless it `waits`, it leaves that
 * to whoever else is at work. Adds to `freed`, in bytes.
 */
int store_collect(bool waits, uint64_t *freed, struct error *err);
