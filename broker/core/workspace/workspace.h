/* The kept workspaces: which there are, whose, and for how long. The store keeps their records. */
#pragma once

#include <sys/queue.h>

#include "broker/core/accounts/caller.h"
#include "broker/core/base/store.h"
#include "broker/core/workspace/snapshot.h"

struct workspace {
	TAILQ_ENTRY(workspace) entry;
	char id[ID_LENGTH + 1]; /* its sandbox's too, at every start */
	struct record record;
	struct arena texts;
	struct snapshot *snapshot; /* its record's, unless that is missing */
	struct sandbox *sandbox;   /* NULL while it is stopped */
	bool is_stored;            /* it has its directory */
	bool was_used;             /* a sandbox has been ready on it */

	bool is_withheld; /* from whoever has its tenant's name; see owners.h */
	uint64_t used_unix_ms, retention_ms;
	struct store_wait wait; /* for its removal */
	struct waiters removers;
	uint64_t spared_until_ms; /* whatever its retention; by the monotonic clock */
};

extern TAILQ_HEAD(workspaces, workspace) workspaces;

/* `expired` is for one whose directory is gone, and must free it. */
int workspaces_init(void (*expired)(struct workspace *workspace), struct error *err);

/* Takes a WORKSPACE from the store. */
int workspace_load(const struct msg *msg, struct error *err);

/* After a reload. */
void workspaces_follow_policy(void);

/* Among the caller's own, by id or name. */
struct workspace *workspace_find(const struct caller *caller, const char *wanted);
struct workspace *workspace_with_id(const char *id);
bool workspace_belongs_to(const struct workspace *workspace, const struct account *account);
bool workspace_is_visible(const struct workspace *workspace, const struct caller *caller);

/* If the account may have another. It is only in memory until it is saved. */
struct workspace *workspace_add(const struct account *account, const char *id, const char *name,
				struct error *err);

/* The two steps of saving it with this record. A launcher must come between them to replace one. */
void workspace_draft(struct workspace *workspace, const struct record *record,
		     struct store_wait *wait);
int workspace_commit(struct workspace *workspace, const struct record *record,
		     struct store_wait *wait, struct error *err);

/* Its retention time starts again. */
void workspace_note_use(struct workspace *workspace);

/* Fails for one that a later release has stored. */
int workspace_check_version(const struct workspace *workspace, struct error *err);

/* Has the store mark its directory, for a launcher or a sweep to erase. */
int workspace_mark_removed(const struct workspace *workspace, struct store_wait *wait,
			   struct error *err);
void workspace_free(struct workspace *workspace);

/* A SANDBOX message for a stopped one, which borrows from it. */
struct msg workspace_describe(const struct workspace *workspace);
