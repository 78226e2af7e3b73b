#include "runner/jobs/account.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/stat.h>

#include "common/base/capabilities.h"
#include "common/base/io.h"
#include "common/base/units.h"
#include "common/wire/directories.h"
#include "common/wire/image_store.h"
#include "runner/uplink.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define GROUPS_MAX 256
#define LIST_BYTES_MAX (4 * MIB)

static const char *images_path, *jobs_home;
static bool is_home_mounted = true;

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
	const struct directories directories = directories_of_setup(&uplink_setup);
	bool is_root = uplink_setup.has_writable_root;

	jobs_home = directories.home;
	is_home_mounted =
		directories.count && directories.items[directories.count - 1].path == jobs_home;
	umask(022);
	images_path = getenv("PATH") ?: DEFAULT_PATH;
	return unsetenv("PWD") | set_identity(is_root ? "root" : SANDBOX_USER, jobs_home);
}

void account_make_home(void)
{
	if (!is_home_mounted)
		path_make_directories(jobs_home, 0755);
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

/*
 * The file itself, since the C library's own lookups would load the image's modules; and a copy,
 * since jobs can make it a FIFO or endless. One that is missing is empty. It lasts until the exec.
 */
static FILE *open_list(const char *path, struct error *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct buffer text = { 0 };
	struct stat status;
	FILE *file = NULL;

	if (fd >= 0 && (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
			(uint64_t)status.st_size > LIST_BYTES_MAX))
		error_set(err, ERR_INVALID,
			  "user: the sandbox's %s is not a regular file of at most %s", path,
			  QUANTITY(UNIT_BYTES, LIST_BYTES_MAX));
	else if ((fd < 0 ? errno != ENOENT : read_all(fd, &text, LIST_BYTES_MAX) < 0) ||
		 buffer_append(&text, "\n", 1) < 0 ||
		 !(file = fmemopen(unconst(buffer_bytes(&text)), buffer_size(&text), "r")))
		error_sys(err, "user: read the sandbox's %s", path);
	return file;
}

/* A number needs no entry. */
static int find_user(char *wanted, struct passwd *account, struct error *err)
{
	FILE *file = open_list("/etc/passwd", err);
	uid_t uid = 0;
	bool by_number = is_number(wanted, &uid);

	if (!file)
		return -1;
	for (const struct passwd *user; (user = fgetpwent(file));)
		/* A line for NIS, such as "+", has no home and reads as root's. */
		if (!strchr("+-", *user->pw_name) &&
		    (by_number ? user->pw_uid == uid : streq(user->pw_name, wanted))) {
			*account = *user;
			return 0;
		}
	*account = (struct passwd){ wanted, .pw_uid = uid, .pw_gid = uid };
	return by_number ? 0
			 : error_set(err, ERR_INVALID,
				     "user: the sandbox's /etc/passwd has no \"%s\"", wanted);
}

/* Only the one that is wanted, or else all of the account's, its own first. Returns how many. */
static int find_groups(const struct passwd *account, const char *wanted,
		       gid_t groups[static GROUPS_MAX], struct error *err)
{
	*groups = account->pw_gid;
	if (wanted && is_number(wanted, groups))
		return 1;

	FILE *file = open_list("/etc/group", err);
	int count = 1;

	if (!file)
		return -1;
	for (const struct group *group; (group = fgetgrent(file));) {
		if (wanted && streq(group->gr_name, wanted)) {
			*groups = group->gr_gid;
			return 1;
		}
		for (char **name = group->gr_mem; *name && count < GROUPS_MAX; name++)
			if (streq(*name, account->pw_name))
				groups[count++] = group->gr_gid;
	}
	return wanted ? error_set(err, ERR_INVALID, "user: the sandbox's /etc/group has no \"%s\"",
				  wanted)
		      : count;
}

/* Sets the account's variables, and returns how many groups it has. */
static int choose(const char *user, uid_t *uid, gid_t groups[static GROUPS_MAX], struct error *err)
{
	char *group = FORMAT("%s", user), *name = strsep(&group, ":");
	struct passwd account = { 0 };
	int count =
		find_user(name, &account, err) < 0 ? -1 : find_groups(&account, group, groups, err);

	if (count < 0)
		return -1;

	/* To the kernel the highest id means no change, which would leave the job root. */
	unsigned highest = *uid = account.pw_uid;

	for (int i = 0; i < count; i++)
		highest = MAX(highest, groups[i]);
	if (highest >= ID_BLOCK_SIZE)
		return error_set(err, ERR_INVALID,
				 "user: %s needs the id %u, and a sandbox's ids end at %d", user,
				 highest, ID_BLOCK_SIZE - 1);
	return set_identity(account.pw_name, *(account.pw_dir ?: "") ? account.pw_dir : "/") < 0
		       ? error_sys(err, "user: become %s", user)
		       : count;
}

bool account_applies(const char *user, bool is_optional)
{
	struct error absent;

	return *user &&
	       (!is_optional || find_user(FORMAT("%s", user), &(struct passwd){ 0 }, &absent) == 0);
}

int account_own_files(const char *user, struct error *err)
{
	gid_t groups[GROUPS_MAX] = { 0 };
	uid_t uid = 0;

	if (choose(user, &uid, groups, err) < 0)
		return -1;
	setfsgid(*groups);
	setfsuid(uid);
	/* Neither reports a failure, and the second has turned our capabilities off. */
	return (gid_t)setfsgid(*groups) != *groups || (uid_t)setfsuid(uid) != uid ||
			       capabilities_keep(JOBS_CAPABILITIES) < 0
		       ? error_sys(err, "user: act for %s", user)
		       : 0;
}

static const char *find_name(FILE *file, unsigned id, bool is_group)
{
	rewind(file);
	for (const struct group *group; is_group && (group = fgetgrent(file));)
		if (group->gr_gid == id)
			return group->gr_name;
	for (const struct passwd *user; !is_group && (user = fgetpwent(file));)
		if (user->pw_uid == id)
			return user->pw_name;
	return NULL;
}

void account_name(unsigned id, bool is_group, char name[static NAME_MAX_LENGTH + 1])
{
	static struct list {
		FILE *file;
		unsigned id;
		char name[NAME_MAX_LENGTH + 1]; /* the last one's, since most files have the same */
	} lists[2];
	struct list *list = &lists[is_group];
	struct error unreadable;

	if (!*list->name)
		list->file = open_list(is_group ? "/etc/group" : "/etc/passwd", &unreadable);
	if (!*list->name || list->id != id) {
		const char *found = list->file ? find_name(list->file, id, is_group) : NULL;

		snprintf(list->name, sizeof(list->name), "%.*s", NAME_MAX_LENGTH,
			 found && *found ? found : FORMAT("%u", id));
	}
	list->id = id;
	memcpy(name, list->name, sizeof(list->name));
}

int account_enter(const char *user, struct error *err)
{
	gid_t groups[GROUPS_MAX] = { 0 };
	uid_t uid = 0;
	int count = choose(user, &uid, groups, err);

	if (count < 0)
		return -1;
	/* So that it can open /dev/stdout and the like. This fails for /dev/null, which anyone can.
	 */
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fchown(fd, uid, (gid_t)-1) < 0)
			continue;
	if (setgroups((size_t)count, groups) < 0 || setresgid(*groups, *groups, *groups) < 0 ||
	    setresuid(uid, uid, uid) < 0)
		return error_sys(err, "user: become %s", user);
	return 0;
}
