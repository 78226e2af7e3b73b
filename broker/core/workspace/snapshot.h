/*
 * The snapshots: which there are, and whose. One that is deleted loses its name at once. Its files
 * stay, and count against its tenant, for as long as anything lies on them.
 */
#pragma once

#include "broker/core/accounts/account.h"
#include "broker/core/base/store.h"
#include "broker/policy/decide.h"

struct snapshot {
	TAILQ_ENTRY(snapshot) entry;
	struct snapshot_info info;
	struct arena texts;
	struct snapshot *parent; /* NULL if it has none, or that is missing */
	size_t holders;          /* its children, sandboxes and workspaces */
	bool is_withheld;        /* from whoever has its tenant's name; see owners.h */
};

extern TAILQ_HEAD(snapshots, snapshot) snapshots;

/* Takes one that the store has. */
struct snapshot *snapshot_add(const struct snapshot_info *info, struct error *err);

/* Once all that could hold one is loaded. `erased` is called when there are files to sweep. */
void snapshots_start(void (*erased)(void));

struct snapshot *snapshot_with_id(const char *id);
bool snapshot_is_visible(const struct snapshot *snapshot, const struct account *account);

/* Among the account's own, by id or name. */
struct snapshot *snapshot_find(const struct account *account, const char *wanted,
			       struct error *err);

/* Points `holder` at the snapshot, which may be NULL, and lets go of the one that it had. */
void snapshot_hold(struct snapshot **holder, struct snapshot *snapshot);

/* The ids of it and of all below it. It fails for a chain with a gap, or with a later format. */
int snapshot_list_layers(const struct snapshot *snapshot, struct strings *ids, struct error *err);

/* Whether such a sandbox can start from it, which may be NULL. A kept one can do without its root.
 */
int snapshot_check_use(const struct snapshot *snapshot, const struct sandbox_config *config,
		       bool is_resumed, struct error *err);

/* Sets the account's two counters. */
void snapshots_count(struct account *account);

/* How many more bytes it may store, in one snapshot beside those `coming`. It fails for none. */
int snapshots_find_room(struct account *account, uint64_t coming, uint64_t *bytes,
			struct error *err);
int snapshots_refuse_size(struct account *account, struct error *err);

int snapshot_delete(struct snapshot *snapshot, struct store_wait *wait, struct error *err);

void snapshot_tell_store(struct snapshot_info info, enum snapshot_op op, struct store_wait *wait);
