/* A local launcher that leaves out of a writable root whatever its image's name says. */
#include "broker/launch/local/layout.h"
#include "common/base/capabilities.h"
#include "common/base/userns.h"

__typeof__(layout_build) __real_layout_build, __wrap_layout_build;
__typeof__(capabilities_hand_on) __real_capabilities_hand_on, __wrap_capabilities_hand_on;
__typeof__(scratch_options) __real_scratch_options, __wrap_scratch_options;
__typeof__(userns_map) __real_userns_map, __wrap_userns_map;

static const char *image_name = "";

static bool has_flaw(const char *flaw)
{
	return strstr(image_name, flaw);
}

int __wrap_layout_build(struct layout *layout, const struct launch *launch, const json_t *image,
			const struct cgroup *cgroup, const struct payload *payload,
			struct error *err)
{
	struct launch *changed = unconst(launch);

	image_name = launch->image;
	if (has_flaw("low-ids"))
		changed->uid = changed->gid = UINT32_C(0x70000000);

	int result = __real_layout_build(layout, launch, image, cgroup, payload, err);

	for (size_t i = 0; has_flaw("open-runner") && i < layout->piece_count; i++)
		if (streq(layout->pieces[i].path, "/proc/1"))
			layout->pieces[i].flags = 0;
	return result;
}

int __wrap_capabilities_hand_on(uint64_t bounding, uint64_t own)
{
	return __real_capabilities_hand_on(bounding | (has_flaw("capable") ? CAPABILITY(MKNOD) : 0),
					   own);
}

/* Only the root's space has this mode. */
struct tmpfs_options __wrap_scratch_options(uint64_t bytes, uint64_t uid, uint64_t gid,
					    unsigned mode)
{
	return __real_scratch_options(has_flaw("roomy") && mode == 0700 ? bytes + MIB : bytes, uid,
				      gid, mode);
}

int __wrap_userns_map(pid_t pid, const char *uid_map, const char *gid_map)
{
	return __real_userns_map(pid, uid_map,
				 has_flaw("more-groups") ? FORMAT("%s\n65536 1879048192 1", gid_map)
							 : gid_map);
}
