/* The one login, of those in a Docker config file, that a pull may send. Every backend asks here.
 */
#pragma once

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/system.h"

/* What an ordinary user's credential helper needs to find a keyring, a store or a cloud's account.
 */
#define HELPER_VARIABLES                                                                           \
	"HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "GNUPGHOME",     \
		"PASSWORD_STORE_DIR", "AWS_PROFILE", "CLOUDSDK_CONFIG"

struct login {
	/* As an engine takes it: `username` and `password`, or `identitytoken`. NULL for none. */
	json_t *secret;
	/* A helper's failure does not stop a pull, since the image may be public. */
	struct error trouble;
};

void login_done(struct login *login);
#define AUTO_LOGIN __attribute__((cleanup(login_done)))

/*
 * `file` may be empty, and `image` is normalized. Under root, running a helper takes the
 * capabilities to change user.
 */
int login_find(struct login *login, const char *file, const char *image, struct error *err);

/* A Docker config file with only that login, and only for the image's repository. */
json_t *login_as_config(const struct login *login, const char *image);

/* For a pull that the registry has refused. Returns -1. */
int login_advise(const struct login *login, struct error *err);
