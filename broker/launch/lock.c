#include "broker/launch/lock.h"

#include <stdio.h>

static struct flock lock_of(const char *id)
{
	return (struct flock){ .l_type = F_WRLCK,
			       .l_whence = SEEK_SET,
			       .l_start = (off_t)(strtoull(id, NULL, 16) >> 2),
			       .l_len = 1 };
}

int lock_sandbox(const char *id, struct error *err)
{
	struct flock lock = lock_of(id);

	return fcntl(LAUNCHER_FD_CLAIMS, F_SETLK, &lock) < 0 ? error_sys(err, "lock in state_dir")
							     : 0;
}

bool lock_is_free(const char *id)
{
	struct flock lock = lock_of(id);

	return strlen(id) == ID_LENGTH && text_is_made_of(id, CHARS_HEX) &&
	       fcntl(LAUNCHER_FD_CLAIMS, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

bool lock_is_free_for_name(const char *name, const char *server_id)
{
	const char *id = after_prefix(name, FORMAT("cordon-%s-", server_id));

	return id && lock_is_free(FORMAT("%.*s", (int)strcspn(id, "."), id));
}
