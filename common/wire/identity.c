#include "common/wire/identity.h"

#include <inttypes.h>

const char *const identity_files[IDENTITY_FILES] = { "passwd", "group", "hosts" };

static int write_file(const char *directory, const char *name, const char *text, struct error *err)
{
	const char *path = FORMAT("%s/%s", directory, name);

	return file_create_text(AT_FDCWD, path, O_TRUNC, 0644, text) < 0
		       ? error_sys(err, "write %s", path)
		       : 0;
}

int identity_write_hosts(const char *directory, const char *hostname, struct error *err)
{
	return write_file(directory, "hosts",
			  FORMAT("127.0.0.1 localhost %s\n::1 localhost\n", hostname), err);
}

int identity_write(const char *directory, uint64_t uid, uint64_t gid, const char *hostname,
		   struct error *err)
{
	/* Ours comes first, so that it is the name found even for uid 0. */
	const char *users =
		FORMAT(SANDBOX_USER ":x:%" PRIu64 ":%" PRIu64 ":" SANDBOX_USER ":" SANDBOX_HOME
				    ":/bin/sh\n"
				    "root:x:0:0:root:/root:/bin/sh\n"
				    "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
		       uid, gid);
	const char *groups =
		FORMAT(SANDBOX_USER ":x:%" PRIu64 ":\nroot:x:0:\nnogroup:x:65534:\n", gid);

	if (write_file(directory, "passwd", users, err) < 0 ||
	    write_file(directory, "group", groups, err) < 0)
		return -1;
	return identity_write_hosts(directory, hostname, err);
}
