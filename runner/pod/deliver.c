/* Fills a pod's volumes, before its sandbox starts: the image there may have nothing at all. */
#include <sys/stat.h>

#include "common/wire/directories.h"
#include "common/wire/identity.h"
#include "common/wire/schema.h"
#include "common/wire/state_dir.h"
#include "runner/files/file.h"
#include "runner/pod/roles.h"

static int copy_self(void)
{
	AUTO_FD int from = open(POD_PROGRAM, O_RDONLY | O_CLOEXEC);
	AUTO_FD int to =
		from < 0 ? -1
			 : open(SANDBOX_RUNNER, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0755);

	return to < 0 || file_copy(from, to, UNLIMITED) < 0 ? -1 : 0;
}

static int seal_last_message(void)
{
	const char *sealed = POD_DELIVERY POD_SEALED;

	if (mkdir(sealed, 0700) < 0 ||
	    file_create_text(AT_FDCWD, POD_DELIVERY POD_LAST_MESSAGE, O_TRUNC, 0, "") < 0)
		return -1;
	return chmod(sealed, 0);
}

/*
 * glibc ranks a name's addresses by trying each with a datagram socket. The socket filter refuses
 * those, so it would put IPv6 first, and a server that binds only the first address would fail.
 */
static int put_ipv4_first(void)
{
	return file_create_text(AT_FDCWD, POD_DELIVERY "/" POD_ADDRESS_ORDER, O_TRUNC, 0644,
				"precedence ::ffff:0:0/96 100\n");
}

/* A job can change the directory's mode, which must not lock its tenant out. */
static int make_directory(const char *path, mode_t mode, struct error *err)
{
	if ((mkdir(path, mode) < 0 && errno != EEXIST) || chmod(path, mode) < 0)
		return error_sys(err, "make %s", path);
	return 0;
}

/* A volume's root is not the user's. Each volume gets them all, and the manifest picks. */
static int make_directories(enum space space, struct error *err)
{
	const struct directories all = directories_of_setup(&(struct setup){ 0 });

	for (const struct directory *each = all.items; each < all.items + all.count; each++)
		if (make_directory(FORMAT("%s/%s", POD_SPACE(space), each->name), each->mode, err) <
		    0)
			return -1;
	return 0;
}

int deliver_run(char **args, struct error *err)
{
	const char *fingerprint = args[0];
	char hostname[HOST_NAME_MAX + 1] = "";

	if (!streq(fingerprint, LASTING_FINGERPRINT))
		return error_set(err, ERR_UNAVAILABLE,
				 "runner_image is of build %s, and the server of %.64s",
				 LASTING_FINGERPRINT, fingerprint);
	if (streq(args[1], "used") && access(SANDBOX_WORKSPACE "/" WORKSPACE_FILES, F_OK) < 0)
		return error_sys(err,
				 "the workspace's volume has lost its \"" WORKSPACE_FILES "\"");
	umask(0);
	if (copy_self() < 0 || seal_last_message() < 0 || put_ipv4_first() < 0 ||
	    gethostname(hostname, sizeof(hostname) - 1) < 0)
		return error_sys(err, "fill " POD_DELIVERY);

	const struct identity_facts facts = { geteuid(), getegid(), strtoull(args[2], NULL, 10),
					      args[3], hostname };

	if (identity_write(POD_DELIVERY, &facts, err) < 0 || make_directories(SPACE_DISK, err) < 0)
		return -1;
	return make_directories(SPACE_TMP, err);
}
