#include "runner/jobs/account.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/units.h"
#include "runner/uplink.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define GROUPS_MAX 256

static const char *images_path;

static int set_identity(const char *name, const char *home)
{
	char path[PATH_MAX];

	if (path_format(path, "%s/.local/bin:%s", home, images_path) < 0)
		return -1;
	return setenv("PATH", path, 1) | setenv("HOME", home, 1) | setenv("USER", name, 1) |
	       setenv("LOGNAME", name, 1);
}

int account_init(void)
{
	bool is_root = uplink_setup.has_writable_root;

	umask(022);
	images_path = getenv("PATH") ?: DEFAULT_PATH;
	return unsetenv("PWD") |
	       set_identity(is_root ? "root" : SANDBOX_USER, is_root ? ROOTS_HOME : SANDBOX_HOME);
}

static bool is_number(const char *text, unsigned *id)
{
	struct error no;
	uint64_t number;

	if (quantity_parse(UNIT_COUNT, text, &number, &no) < 0 || number >= UINT32_MAX)
		return false;
	*id = (unsigned)number;
	return true;
}

/* From the file itself: the C library's own lookups would load the image's modules. */
static const struct passwd *find_user(const char *wanted)
{
	FILE *file = fopen("/etc/passwd", "re");
	const struct passwd *user = NULL;
	uid_t uid;
	bool by_number = is_number(wanted, &uid);

	while (file && (user = fgetpwent(file)) &&
	       (by_number ? user->pw_uid != uid : !streq(user->pw_name, wanted)))
		;
	if (file)
		fclose(file);
	return user;
}

/* The first is the group that was named, if one was. Returns how many, or 0 if there is no such
 * group. */
static size_t find_groups(const char *member, const char *wanted, gid_t groups[static GROUPS_MAX])
{
	FILE *file = fopen("/etc/group", "re");
	size_t count = !wanted || is_number(wanted, groups);

	for (const struct group *group; file && count < GROUPS_MAX && (group = fgetgrent(file));) {
		if (!count && streq(group->gr_name, wanted))
			groups[count++] = group->gr_gid;
		for (char **name = group->gr_mem; !wanted && *name && count < GROUPS_MAX; name++)
			if (streq(*name, member))
				groups[count++] = group->gr_gid;
	}
	if (file)
		fclose(file);
	return count;
}

int account_enter(const char *user, struct error *err)
{
	char *group = FORMAT("%s", user), *name = strsep(&group, ":");
	const struct passwd *found = find_user(name);
	struct passwd account = found ? *found : (struct passwd){ name, .pw_dir = unconst("/") };
	gid_t groups[GROUPS_MAX];

	if (!found && !is_number(name, &account.pw_uid))
		return error_set(err, ERR_INVALID, "user: the sandbox's /etc/passwd has no \"%s\"",
				 name);
	*groups = found ? found->pw_gid : account.pw_uid;

	size_t count = find_groups(account.pw_name, group, groups);

	if (!count)
		return error_set(err, ERR_INVALID, "user: the sandbox's /etc/group has no \"%s\"",
				 group);
	/* So that it can open /dev/stdout and the like. This fails for /dev/null, which anyone can.
	 */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fchown(fd, account.pw_uid, (gid_t)-1) < 0)
			continue;
	if (set_identity(account.pw_name, account.pw_dir) < 0 || setgroups(count, groups) < 0 ||
	    setresgid(*groups, *groups, *groups) < 0 ||
	    setresuid(account.pw_uid, account.pw_uid, account.pw_uid) < 0)
		return error_sys(err, "user: become %s", user);
	return 0;
}
