/* Finds the sandbox that a request names, or makes one if there may be another. */
#pragma once

#include "broker/core/sandbox/sandbox.h"
#include "broker/core/workspace/workspace.h"
#include "broker/policy/decide.h"

/* Among the caller's own, by id or name. It counts as use. */
struct sandbox *sandbox_find(const struct caller *caller, const char *wanted, struct error *err);

/* It is ready later, unless `was_ready` is set already. */
struct sandbox *sandbox_create(const struct caller *caller, const struct sandbox_request *request,
			       struct error *err);
/* The same from a snapshot that has been found already. */
struct sandbox *sandbox_create_from(const struct caller *caller,
				    const struct sandbox_request *request,
				    struct snapshot *snapshot, struct error *err);

struct sandbox *sandbox_create_for_tools(const struct caller *caller, const struct target *target,
					 struct error *err);

/* Starts a stopped one again. */
struct sandbox *sandbox_wake(const struct caller *caller, const struct workspace *workspace,
			     struct error *err);
