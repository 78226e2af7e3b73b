/* The shortfalls that tests/faults cannot get a real engine to produce. */
#include "broker/core/sandbox/verify.h"
#include "common/wire/schema.h"
#include "tests/unit/unit.h"

static const struct profile profile;
static const struct sandbox wanted = {
	.config = { .profile = &profile, .limits = { 512 * MIB, 1000, 128, 4096, MIB, MIB, MIB } },
	.uid = 40001,
	.gid = 40001,
};

static struct attestation sound(void)
{
	static struct fingerprint ours;

	ours = schema_fingerprint(MSG_LASTING_COUNT);
	return (struct attestation){ .fingerprint = ours.text,
				     .pid = 1,
				     .uid = wanted.uid,
				     .gid = wanted.gid,
				     .no_new_privs = true,
				     .seccomp = true,
				     .root_read_only = true,
				     .limits = wanted.config.limits,
				     .interface = "",
				     .unusable_path = "",
				     .writable_stray = "" };
}

#define assert_refused(member, value, words)                                                       \
	do {                                                                                       \
		struct attestation weakened = sound();                                             \
		struct error why;                                                                  \
                                                                                                   \
		weakened.member = (value);                                                         \
		ck_assert_int_lt(verify_isolation(&wanted, &weakened, &why), 0);                   \
		assert_says(why, words);                                                           \
	} while (0)

START_TEST(each_shortfall_is_refused)
{
	struct attestation found = sound();
	struct error err;

	ck_assert_int_eq(verify_isolation(&wanted, &found, &err), 0);
	assert_refused(fingerprint, "0", "another build");
	assert_refused(pid, 2, "PID 1");
	assert_refused(gid, 0, "wrong user");
	assert_refused(no_new_privs, false, "gain privileges");
	assert_refused(seccomp, false, "seccomp");
	assert_refused(scratch_bytes, GIB, "over the limit");
}
END_TEST

START_TEST(root_inside_passes_only_as_the_planned_user_outside_an_engines_namespace)
{
	struct sandbox on_docker = wanted;
	struct attestation found = sound();
	struct error err;

	on_docker.config.backend = BACKEND_DOCKER;
	found.uid = found.gid = 0;
	ck_assert_int_lt(verify_isolation(&on_docker, &found, &err), 0);
	found.host_uid = wanted.uid + 1;
	ck_assert_int_lt(verify_isolation(&on_docker, &found, &err), 0);
	found.host_uid = wanted.uid;
	ck_assert_int_eq(verify_isolation(&on_docker, &found, &err), 0);
	on_docker.config.backend = BACKEND_LOCAL;
	ck_assert_int_lt(verify_isolation(&on_docker, &found, &err), 0);
}
END_TEST

START_TEST(swap_is_a_limit_of_its_own)
{
	struct attestation found = sound();

	ck_assert_uint_eq(verify_limits(&wanted, &found), 0);
	found.swap = 1;
	ck_assert_uint_eq(verify_limits(&wanted, &found), 1U << LIMIT_SWAP);
	found.limits.memory = UNLIMITED;
	ck_assert_uint_eq(verify_limits(&wanted, &found), 1U << LIMIT_MEMORY);
}
END_TEST

START_TEST(only_space_on_disk_may_lack_its_limit)
{
	struct attestation found = sound();
	struct sandbox on_disk = wanted;
	struct error err;

	on_disk.config.limits.on_disk = SPACE_DISK;
	ck_assert_uint_eq(verify_limits(&on_disk, &found), 0);
	found.disk_inodes = 1000000;
	ck_assert_uint_eq(verify_limits(&on_disk, &found), 1U << LIMIT_DISK);
	found = sound();
	found.limits.disk++;
	ck_assert_uint_eq(verify_limits(&on_disk, &found), 1U << LIMIT_DISK);
	ck_assert_int_eq(verify_isolation(&on_disk, &found, &err), 0);
	ck_assert_int_lt(verify_isolation(&wanted, &found, &err), 0);
	found.limits.tmp++;
	ck_assert_int_lt(verify_isolation(&on_disk, &found, &err), 0);
}
END_TEST

START_TEST(a_pod_needs_its_socket_filter_or_a_silent_canary)
{
	struct attestation found = sound();
	struct profile sockets = { 0 };
	struct sandbox pod = wanted;
	struct error err;

	pod.config.profile = &sockets;
	pod.config.backend = BACKEND_KUBERNETES;
	found.interface = "eth0";
	ck_assert_int_lt(verify_isolation(&wanted, &found, &err), 0);
	ck_assert_int_eq(verify_isolation(&pod, &found, &err), 0);
	for (found.probe_result = 0; found.probe_result < PROBE_COUNT; found.probe_result++) {
		uint64_t unproved = found.probe_result == PROBE_SILENT ? 0 : 1U << LIMIT_NETWORK;

		found.has_socket_filter = false;
		sockets.loopback = LOOPBACK_TCP;
		ck_assert_uint_eq(verify_limits(&pod, &found), unproved);
		found.has_socket_filter = true;
		ck_assert_uint_eq(verify_limits(&pod, &found), 0);
		sockets.loopback = LOOPBACK_ANY;
		ck_assert_uint_eq(verify_limits(&pod, &found), unproved);
	}
}
END_TEST

SUITE(a_pod_needs_its_socket_filter_or_a_silent_canary,
      root_inside_passes_only_as_the_planned_user_outside_an_engines_namespace,
      each_shortfall_is_refused, swap_is_a_limit_of_its_own, only_space_on_disk_may_lack_its_limit)
