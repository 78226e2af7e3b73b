/* What a launcher covers within a writable mount. */
#include "broker/launch/mounts/guard.h"
#include "broker/launch/mounts/sources.h"
#include "tests/unit/unit.h"

/* Through a whole launch, this would put placeholders in the host's own repositories. */
START_TEST(a_writable_mount_of_the_root_is_guarded)
{
	struct launch launch = { .mount_hosts = { (const char *[]){ "/" }, 1 },
				 .mount_paths = { (const char *[]){ "/host" }, 1 } };
	struct error err;
	const struct guard guard = { &launch, &err };
	char hooks[PATH_MAX], joined[PATH_MAX];

	enter_scratch_directory();
	ck_assert(mkdir("hooks", 0755) == 0 && realpath("hooks", hooks));
	ck_assert_int_eq(sources_add(SOURCE_MOUNT, "/", &err), 0);
	ck_assert_int_eq(protect_real(&guard, hooks, AS_DIRECTORY), 0);
	ck_assert_ptr_null(source_find(COVER_READ_ONLY, hooks));

	launch.writable_mounts = 1;
	ck_assert_int_eq(protect_real(&guard, hooks, AS_DIRECTORY), 0);
	ck_assert_ptr_nonnull(source_find(COVER_READ_ONLY, hooks));
	ck_assert_str_eq(source_path_in(source_find(COVER_READ_ONLY, hooks), &launch, 0), hooks);
	*strrchr(hooks, '/') = '\0';
	ck_assert_ptr_nonnull(source_find(COVER_PIN, hooks));

	/* A cover's path is cut where the mount's ends, so it must have no doubled slash. */
	ck_assert(S_ISDIR(type_of("/", "proc", joined)));
	ck_assert_str_eq(joined, "/proc");
}
END_TEST

SUITE(a_writable_mount_of_the_root_is_guarded)
