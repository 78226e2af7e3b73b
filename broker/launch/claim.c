#include "broker/launch/claim.h"

#include <stdio.h>

#include "common/wire/limits.h"

static char own_name[sizeof("cordon--") + ID_LENGTH + ID_LENGTH];

static struct flock lock_of(const char *id)
{
	return (struct flock){ .l_type = F_WRLCK,
			       .l_whence = SEEK_SET,
			       .l_start = (off_t)(strtoull(id, NULL, 16) >> 2),
			       .l_len = 1 };
}

int claim_take(const char *server_id, const char *id, struct error *err)
{
	struct flock lock = lock_of(id);

	snprintf(own_name, sizeof(own_name), "cordon-%s-%s", server_id, id);
	return fcntl(LAUNCHER_FD_CLAIMS, F_SETLK, &lock) < 0 ? error_sys(err, "lock in state_dir")
							     : 0;
}

const char *claim_name(void)
{
	return own_name;
}

bool claim_has_lapsed(const char *id)
{
	struct flock lock = lock_of(id);

	return strlen(id) == ID_LENGTH && text_is_made_of(id, CHARS_HEX) &&
	       fcntl(LAUNCHER_FD_CLAIMS, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

bool claim_has_lapsed_on(const char *name, const char *server_id)
{
	const char *rest = after_prefix(after_prefix(name, "cordon-") ?: "", server_id);
	char id[ID_LENGTH + 2];

	if (!rest || *rest++ != '-')
		return false;
	snprintf(id, sizeof(id), "%.*s", (int)strcspn(rest, "."), rest);
	return claim_has_lapsed(id);
}
