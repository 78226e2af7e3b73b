/*
 * The kept workspaces: which there are, whose, and for how long. The broker only ever names a
 * directory or writes a record; whatever is slow is left to a launcher or a sweep.
 */
#pragma once

#include <sys/queue.h>

#include "broker/tenant/credential.h"
#include "broker/workspace/record.h"

struct workspace {
	TAILQ_ENTRY(workspace) entry;
	char id[ID_LENGTH + 1]; /* its sandbox's too, at every start */
	struct record record;
	struct sandbox *sandbox; /* NULL while it is stopped */
	bool is_stored;          /* it has its directory */
	bool was_used;           /* a sandbox has been ready on it */
	bool is_withheld;        /* from whoever has its tenant's name; see owners.h */
	uint64_t used_unix_ms, retention_ms;
	uint64_t spared_until_ms; /* whatever its retention; by the monotonic clock */
};

extern TAILQ_HEAD(workspaces, workspace) workspaces;

/* For a server that has claimed its state_dir. */
int workspaces_load(struct error *err);
void workspaces_done(void);

/* After a reload. */
void workspaces_follow_policy(void);

/* Among the caller's own, by id or name. */
struct workspace *workspace_find(const struct caller *caller, const char *wanted);
bool workspace_is_visible(const struct workspace *workspace, const struct caller *caller);

/* If the account may have another. It is only in memory until it is saved. */
struct workspace *workspace_add(const struct account *account, const char *id, const char *name,
				struct error *err);

/* The two steps of saving it with this record; see record.h. */
int workspace_draft(struct workspace *workspace, const struct record *record, struct error *err);
int workspace_commit(struct workspace *workspace, const struct record *record, struct error *err);

/* Its retention time starts again. */
void workspace_note_use(struct workspace *workspace);

/* Fails for one that a later release has stored. */
int workspace_check_version(const struct workspace *workspace, struct error *err);

/* Frees it, unless it fails. Its files are erased later. */
int workspace_remove(struct workspace *workspace, struct error *err);

/* The same for a stopped one, whose tenant's next tool call is to be told. `caller` may be NULL. */
int workspace_remove_stopped(struct workspace *workspace, const struct caller *caller,
			     struct error *err);

/* A SANDBOX message for a stopped one, which borrows from it. */
struct msg workspace_describe(const struct workspace *workspace);
