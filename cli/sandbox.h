/* Sandboxes that a command makes on its server. */
#pragma once

#include "cli/options.h"
#include "common/base/json.h"

/* Adds the fields that the sandbox flags stand for. */
void sandbox_add_fields(json_t *body, const struct options *options);

/* The sandbox's description; or NULL. ERR_INVALID means that the request itself is at fault. */
json_t *sandbox_create(const struct options *options, struct error *err);

/* The same with more fields, which it takes. */
json_t *sandbox_create_with(const struct options *options, json_t *fields, struct error *err);

/* The same for one that is only to be examined, and so gets a short life. */
json_t *sandbox_open(const struct options *options, struct error *err);

/* By id or name. One that is gone already is no failure. */
int sandbox_remove(const char *sandbox, struct error *err);

/* A job's result; or NULL. */
json_t *sandbox_exec(const json_t *sandbox, const json_t *job, struct error *err);

/* Removes it and leaves NULL, which it also accepts. */
void sandbox_close(json_t **sandbox);

#define AUTO_SANDBOX __attribute__((cleanup(sandbox_close)))
