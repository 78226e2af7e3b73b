/* The part of process.h that gives up privilege. */
#include <grp.h>
#include <linux/securebits.h>
#include <sys/capability.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include "common/base/process.h"

int process_become(uid_t uid, gid_t gid, struct error *err)
{
	return process_become_with_files(uid, gid, false, err);
}

int process_become_with_files(uid_t uid, gid_t gid, bool keeps_root_files, struct error *err)
{
	for (cap_value_t cap = 0; cap < (cap_value_t)cap_max_bits(); cap++)
		if (cap_drop_bound(cap) < 0)
			return error_sys(err, "drop the bounding set");
	/* The capabilities stay until they are cleared below, since setfsuid() needs them. */
	if ((keeps_root_files && cap_set_secbits(SECBIT_NO_SETUID_FIXUP) < 0) ||
	    setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
		return error_sys(err, "become user %u:%u", uid, gid);
	if (keeps_root_files) {
		setfsuid(0);
		setfsgid(0);
	}
	if (process_drop_capabilities(err) < 0)
		return -1;
	if (setresuid(0, 0, 0) == 0 || (gid != 0 && setresgid(0, 0, 0) == 0))
		return error_set(err, ERR_UNAVAILABLE, "user %u:%u can regain root", uid, gid);
	return 0;
}

int process_drop_capabilities(struct error *err)
{
	cap_t none = cap_init();
	int result = none && cap_set_proc(none) == 0 ? 0 : error_sys(err, "clear capabilities");

	cap_free(none);
	return result;
}
