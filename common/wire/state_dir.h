/* The names under state_dir, which docs/workspaces.md promises to every later release. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>
#include <unistd.h>

#define WORKSPACES_DIR "workspaces"

/* In a workspace's directory, which is named by its id. It has the image or else the files. */
#define WORKSPACE_RECORD "record.json"
#define WORKSPACE_IMAGE "image"
#define WORKSPACE_VM_DISK "vm-disk"    /* in place of either, and only ever read by a guest */
#define WORKSPACE_FILES "files"        /* also the directory in an image that a sandbox gets */
#define WORKSPACE_HOME "home"          /* beside any `files` */
#define WORKSPACE_VOLUME "volume.json" /* in place of any: which cluster has the files */

/* With a writable root: beside the record, that of its image; and in the image, the overlay's own.
 */
#define WORKSPACE_ROOT_RECORD "root-image.json"
#define WORKSPACE_ROOT "root"
#define WORK_SUFFIX "-work"

/* An empty directory beside the record, until those have first been made. */
#define WORKSPACE_UNUSED "unused"

/* Ends the name of a file that is not whole yet. */
#define DRAFT_SUFFIX ".new"
#define RECORD_DRAFT WORKSPACE_RECORD DRAFT_SUFFIX

/* Ends the name of a workspace's directory that is only waiting to be erased. */
#define REMOVED_SUFFIX ".removed"

/* The uid and gid of the files in a kept image, whoever wrote them. */
#define WORKSPACE_OWNER 65532

/* In a snapshot's directory, which is named by its id; docs/snapshots.md promises these. */
#define SNAPSHOTS_DIR "snapshots"
#define SNAPSHOT_VERSION 1
#define SNAPSHOT_RECORD "record.json"
#define SNAPSHOT_DELETED_RECORD "deleted.json" /* in its place, while something lies on it */
#define SNAPSHOT_ARCHIVE "archive.tar"
/* In place of that. It has `files`, `home` and `root`, each with the changes to its parent's. */
#define SNAPSHOT_LAYER "layer"
#define WHOLE_SUFFIX "-whole" /* ends the name of one that has more than changes */
#define SNAPSHOT_LAYERS_MAX 64

#define AUDIT_FILE_NAME "audit.jsonl"
#define AUDIT_VERSION 1
#define OWNERS_FILE "owners.json"
#define RECORD_VERSION 2 /* one that needs nothing of it is written as 1 */

#define STATE_DIR_RULE "state_dir must be a directory of this user's that nobody else can write"

/* This user's, and one that nobody else can write. */
static inline bool is_our_directory(const struct stat *status)
{
	return S_ISDIR(status->st_mode) && status->st_uid == geteuid() &&
	       !(status->st_mode & (S_IWGRP | S_IWOTH));
}
