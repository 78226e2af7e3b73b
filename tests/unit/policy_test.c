#include <stdio.h>

#include "broker/policy/check.h"
#include "broker/policy/decide.h"
#include "broker/policy/load.h"
#include "common/wire/scratch.h"
#include "tests/unit/unit.h"

#define HASH "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define LOCAL "version: 1\nprofiles:\n  default:\n    backend: local\n"

#define POD "version: 1\nprofiles:\n  a:\n    backend: kubernetes\n    images: [y]\n"
#define WHOLE_POD POD "    runner_image: r\n"

static const char every_default[] =
	"version: 1\nlisten: [\"127.0.0.1:7420\"]\nstate_dir: /var/lib/cordon\n"
	"uid_range: 40000-59999\norigins: []\n"
	"profiles:\n  default:\n    backend: docker\n    socket: /var/run/docker.sock\n"
	"    images: [\"python:3.12-slim\", \"ghcr.io/acme/*\"]\n    pull: missing\n"
	"    memory: 512m\n    cpus: 1\n    pids: 128\n"
	"    timeout: 60s\n    max_timeout: 1h\n    max_lifetime: 24h\n    max_output: 1m\n"
	"    max_stream: 4g\n    idle: 15m\n    env_allow: []\n    mounts: []\n    egress: []\n"
	"    pool: 0\n    reuse: never\n"
	"tenants:\n  alice:\n    keys: [\"sha256:" HASH "\"]\n    uids: []\n    groups: []\n"
	"    per_user: false\n    profiles: [default]\n    max_sandboxes: 16\n";

static struct sandbox_config default_config(const struct policy *policy)
{
	const struct sandbox_request nothing = {
		.profile = "", .image = "", .name = "", .language = ""
	};
	struct sandbox_config config;
	struct error err;

	ck_assert_ptr_nonnull(policy);
	ck_assert_int_eq(decide_sandbox(policy, policy->tenants, &nothing, &config, &err), 0);
	return config;
}

START_TEST(a_key_that_is_left_out_has_its_documented_default)
{
	struct error err;
	struct policy *spelt = policy_parse(slice_of(every_default), "p", &err);
	struct policy *flow = policy_parse(
		slice_of("{version: 1, profiles: {default: {images: [python:3.12-slim]}}}"), "p",
		&err);
	struct sandbox_config a = default_config(spelt), b = default_config(flow);

	ck_assert_mem_eq(&a.limits, &b.limits, sizeof(a.limits));
	ck_assert(b.limits.is_shared && b.limits.disk == 256 * MIB && b.limits.tmp == 64 * MIB);
	ck_assert_str_eq(a.image, b.image);
	ck_assert(a.lifetime_ms == b.lifetime_ms && a.profile->idle_ms == b.profile->idle_ms);
	ck_assert(a.profile->timeout_ms == b.profile->timeout_ms &&
		  a.profile->max_timeout_ms == b.profile->max_timeout_ms);
	ck_assert(a.profile->max_output == b.profile->max_output &&
		  a.profile->max_stream == b.profile->max_stream);
	ck_assert(!spelt->is_keyless && flow->is_keyless);
	policy_release(spelt);
	policy_release(flow);
}
END_TEST

START_TEST(mistakes_are_named_with_their_line)
{
	static const char *const cases[][2] = {
		{ "", "p:1: the policy is empty" },
		{ "version: 2\n", "p:1: version: 2 is over the most allowed, 1" },
		{ "profiles: {a: {backend: local}}", "`version: 1` is missing" },
		{ LOCAL "    memory: 1g\n    memory: 2g\n",
		  "p:6: memory: repeated key, first set on line 5" },
		{ LOCAL "    mem: 1g\n", "p:5: mem: unknown key" },
		{ LOCAL "    memory: 512\n",
		  "p:5: memory: 512 bytes is under the least allowed, 32 MiB" },
		{ LOCAL "    memory:\n", "p:5: memory: expected one value, found nothing" },
		{ LOCAL "    pids: -1\n", "p:5: pids: \"-1\" is not a whole number" },
		{ LOCAL "    timeout: 2h\n", "p:5: timeout: 2h is over max_timeout, 1h" },
		{ LOCAL "    disk: 512m\n",
		  "p:3: default: disk (512 MiB) and tmp (64 MiB) count as memory" },
		{ LOCAL "    runtime: runc\n", "p:5: runtime: the local backend has no use" },
		{ LOCAL "    env_allow: [A,\n      DOCKER_HOST]\n", "p:6: env_allow: DOCKER_HOST" },
		{ LOCAL "    env_allow: A\n", "expected a list, such as [a, b], found \"A\"" },
		{ LOCAL "    mounts: [{host: /a, writable: flase}]\n",
		  "writable: \"flase\" is not true" },
		{ LOCAL "    mounts: [{host: /a/../b}]\n",
		  "host: \"/a/../b\" is not an absolute path" },
		{ LOCAL "    mounts: [{host: /a}, {host: /b, path: /a}]\n", "/a is mounted twice" },
		{ LOCAL "    mounts: [{host: /a, path: /.cordon/runner}]\n", "the sandbox's own" },
		{ LOCAL "    allow_unenforced: [network]\n",
		  "\"network\" is only for the kubernetes backend" },
		{ LOCAL "    allow_unenforced: [seccomp]\n",
		  "\"seccomp\" is not one of: memory, swap" },
		{ LOCAL "    egress: [\"https://a.example\"]\n",
		  "p:5: egress: \"https://a.example\" is not a rule" },
		{ LOCAL "    ports: 80-90\n", "p:5: ports: expected none, or a range" },
		{ LOCAL "    cpus: &a 1\n    pids: *a\n", "p:6: aliases" },
		{ LOCAL "    cpus: !!int 1\n", "p:5: aliases (*name) and tags" },
		{ LOCAL "\tcpus: 1\n", "tabs" },
		{ LOCAL "# caf\xe9 au lait\n",
		  "p:5: invalid trailing UTF-8 octet; save the file as UTF-8" },
		{ LOCAL "---\n" LOCAL, "p:5: a policy is one document" },
		{ LOCAL "listen: [\"0.0.0.0:1\"]\n", "p:5: listen: 0.0.0.0:1 is not loopback" },
		{ LOCAL "origins: [\"https://a.example/\"]\n", "with no path" },
		{ LOCAL "uid_range: 0-100\n", "p:5: uid_range" },
		{ LOCAL "tenants:\n", "p:5: tenants: has 0 entries" },
		{ LOCAL "tenants: {a: {uids: [0]}, b: {uids: [root]}}", "b: shares a uid with a" },
		{ LOCAL "tenants: {a: {groups: [7]}, b: {groups: [7]}}",
		  "b: shares a group with a" },
		{ LOCAL "tenants: {a: {keys: [\"sha256:" HASH "\"], retired_keys: [\"sha256:" HASH
			"\"]}}",
		  "still in `keys`" },
		{ LOCAL "tenants: {a: {uids: [4294967295]}}", "there is no user" },
		{ LOCAL "tenants: {a: {per_user: true, keys: [\"sha256:" HASH "\"]}}",
		  "a key names no user" },
		{ LOCAL "tenants: {a: {max_rate: 5/d}}", "max_rate: \"5/d\" is not a rate" },
		{ LOCAL "tenants: {a: {max_rate: 0}}", "is not a rate" },
		{ LOCAL "tenants: {a: {max_jobs: 641}}", "over the most allowed, 640" },
		{ LOCAL "keyless: {admin: true}", "admin: unknown key" },
		{ LOCAL "    user: {user}\n", "write \"{user}\" in quotes" },
		{ LOCAL "    user: '{user}'\ntenants: {a: {}}", "a needs `per_user: true`" },
		{ LOCAL "    mounts: [{host: '/home/{user}/work'}]\n",
		  "only be a path's last part" },
		{ LOCAL "    mounts: [{host: '/{user}'}]\n", "only be a path's last part" },
		{ LOCAL "tls: {key: /k}", "needs both `certificate` and `key`" },
		{ LOCAL "host: {max_queue: 513}", "over the most allowed, 512" },
		{ LOCAL "tenants: {a: {profiles: [big]}}\n", "there is no profile \"big\"" },
		{ LOCAL "tenants: {a: {keys: [\"sha256:" HASH "\"]}, b: {keys: [\"sha256:" HASH
			"\"]}}",
		  "b: shares a key with a" },
		{ "version: 1\nprofiles: {default: {}}", "the docker backend needs `images`" },
		{ "a: [[[[[[[[[[1]]]]]]]]]]", "levels" },
		{ LOCAL "    tools: [read_fil]\n",
		  "p:5: tools: \"read_fil\" is not one of: all, read_file" },
		{ LOCAL "    languages: {c: {image: gcc, command: [cc]}}\n", "takes no image" },
		{ LOCAL "    languages: {c: {}}\n", "c: a language needs `command`" },
		{ LOCAL "    seccomp: none\n", "p:5: seccomp: none is only for" },
		{ LOCAL "keyless: {runtimes: [\"docker:*\"]}\n",
		  "p:5: runtimes: \"docker:*\" is not" },
		{ LOCAL "keyless: {}\ntenants: {a: {}}", "for a policy with no tenants" },
		{ "version: 1\nprofiles: {a: {backend: ssh}}", "needs `target`" },
		{ "version: 1\nprofiles: {a: {backend: ssh, target: -x}}",
		  "target: invalid ssh target" },
		{ "version: 1\nprofiles: {a: {backend: 'ssh:x', pids: 99}}",
		  "pids: the ssh backend has no use" },
		{ "version: 1\nprofiles: {a: {images: [y], backend: 'docker:x'}}",
		  "has named one already" },
		{ POD, "needs `runner_image`" },
		{ POD "    runner_image: 'r:*'", "with no star" },
		{ WHOLE_POD "    mounts: [{host: /a}]", "cannot see the server's files" },
		{ WHOLE_POD "    user: 0", "cannot run as root" },
		{ WHOLE_POD "    reuse: tenant", "no sandbox can be used again" },
		{ WHOLE_POD "    socket: /s", "socket: the kubernetes backend has no use" },
		{ WHOLE_POD "    registry_auth: /a",
		  "registry_auth: the kubernetes backend has no use" },
		{ WHOLE_POD "    namespace: a/../b", "namespace: \"a/../b\" is not a name" },
		{ WHOLE_POD "    context: --as=root", "is not the name of a context" },
		{ WHOLE_POD "    scratch: disk", "needs `allow_unenforced: [disk]`" },
		{ WHOLE_POD "    node_selector: {a=b: c}", "is not a node's label" },
		{ LOCAL "    namespace: a", "namespace: the local backend has no use" },
	};
	struct error err;

	for (size_t i = 0; i < COUNT(cases); i++) {
		ck_assert_msg(!policy_parse(slice_of(cases[i][0]), "p", &err), "%s", cases[i][0]);
		assert_says(err, cases[i][1]);
	}
}
END_TEST

START_TEST(a_key_pasted_in_place_of_its_hash_is_not_repeated)
{
	struct error err;

	ck_assert(!policy_parse(slice_of(LOCAL "tenants: {a: {keys: [hunter2]}}"), "p", &err));
	assert_says(err, "cordon key new");
	ck_assert_ptr_null(strstr(err.message, "hunter2"));
}
END_TEST

START_TEST(a_damaged_policy_is_read_or_refused_with_a_place)
{
	static const char marks[] = ":-[]{},\"'#\n 0&*!|\t\xc3";

	for (int i = 0; i < 5000; i++) {
		char text[sizeof(every_default)];
		struct error err;

		memcpy(text, every_default, sizeof(text));
		text[random_below(sizeof(text) - 1)] = marks[random_below(sizeof(marks))];

		struct policy *policy = policy_parse(slice_of(text), "p", &err);

		if (policy)
			policy_release(policy);
		else if (!after_prefix(err.message, "p:") || after_prefix(err.message, "p:0"))
			ck_abort_msg("%s", err.message);
	}
}
END_TEST

static bool allows(const char *pattern, const char *name)
{
	char normal_pattern[IMAGE_NAME_MAX], normal_name[IMAGE_NAME_MAX], again[IMAGE_NAME_MAX];
	struct error err;

	ck_assert_int_eq(image_normalize_pattern(pattern, normal_pattern, &err), 0);
	ck_assert_int_eq(image_normalize(name, normal_name, &err), 0);
	ck_assert_int_eq(image_normalize(image_familiar(normal_name), again, &err), 0);
	ck_assert_str_eq(again, normal_name);
	return image_matches(normal_pattern, normal_name);
}

START_TEST(images_are_compared_as_docker_compares_them)
{
	ck_assert(allows("python", "library/python:latest"));
	ck_assert(allows("python", "docker.io/library/python"));
	ck_assert(allows("python", "index.docker.io/python"));
	ck_assert(!allows("python", "python:3"));
	ck_assert(!allows("python", "evil.example/python"));
	ck_assert(allows("python:*", "python:3") && !allows("python:*", "python-evil:3"));
	ck_assert(allows("ghcr.io/acme/*", "ghcr.io/acme/a/b:1"));
	ck_assert(!allows("ghcr.io/acme/*", "ghcr.io/acme-evil/x"));
	ck_assert(!allows("ghcr.io/acme/*", "docker.io/ghcr.io/acme/x"));
	ck_assert(allows("acme/*", "docker.io/acme/x") && !allows("acme/*", "acme"));
	ck_assert(allows("localhost:5000/*", "localhost:5000/x"));
	ck_assert(!allows("localhost/*", "docker.io/localhost/x"));
	ck_assert(allows("gcc@sha256:" HASH, "gcc:any@sha256:" HASH));
	ck_assert(!allows("gcc@sha256:" HASH, "gcc") && !allows("gcc:14", "gcc:14@sha256:" HASH));
	ck_assert(allows("*", "any.example/thing"));
}
END_TEST

/* A profile's first image is normalized when it is read, and again when it is used. */
START_TEST(the_longest_image_name_can_be_normalized_twice)
{
	const int longest = IMAGE_NAME_MAX - (int)sizeof("docker.io/library/:latest");
	char name[PATH_MAX], out[IMAGE_NAME_MAX], again[IMAGE_NAME_MAX];
	struct error err;

	path_format(name, "%0*d", longest, 0);
	ck_assert_int_eq(image_normalize(name, out, &err), 0);
	ck_assert_int_eq(image_normalize(out, again, &err), 0);
	ck_assert_str_eq(again, out);
	path_format(name, "%0*d", longest + 1, 0);
	ck_assert_int_lt(image_normalize(name, out, &err), 0);
	/* The sample that stands for this pattern would be a name if it were cut to fit. */
	path_format(name, "a.b/%0*d:1/*", IMAGE_NAME_MAX - (int)sizeof("a.b/:1"), 0);
	ck_assert_int_lt(image_normalize_pattern(name, out, &err), 0);
}
END_TEST

START_TEST(an_image_name_cannot_carry_anything_else)
{
	static const char *const names[] = { "",   "A",     "a b",   "a/../b", "a//b",
					     "a/", "a?x=1", "a:b&c", "a\r\nb", "-a",
					     "a:", "a@b",   "a:.b",  "../a",   "a.b:x/c" };
	static const char *const patterns[] = { "py*", "*/a", "a/*/b", "a:1*", "a@sha256:*" };
	char out[IMAGE_NAME_MAX];
	struct error err;

	for (size_t i = 0; i < COUNT(names); i++)
		ck_assert_msg(image_normalize(names[i], out, &err) < 0, "%s", names[i]);
	for (size_t i = 0; i < COUNT(patterns); i++)
		ck_assert_msg(image_normalize_pattern(patterns[i], out, &err) < 0, "%s",
			      patterns[i]);
}
END_TEST

START_TEST(sizes_that_follow_memory_always_leave_headroom)
{
	struct error err;

	for (uint64_t memory = MEMORY_MIN; memory < 1024 * GIB; memory += memory / 7) {
		struct limits limits = { .memory = memory };

		ck_assert_int_eq(scratch_fit(&limits, &err), 0);
		ck_assert_uint_lt(scratch_total_bytes(&limits), memory * 3 / 4);
	}
}
END_TEST

/* As a stricter build does, before it takes over from one that accepted the policy. */
START_TEST(a_restored_policy_can_be_checked)
{
	struct error err;
	struct policy *lax = policy_read(slice_of(LOCAL "    seccomp: none\n"), "p", NULL, &err);
	AUTO_FD int journal = policy_save(lax, &err);
	struct policy *restored = policy_restore(journal, &err);

	ck_assert_int_eq(policy_check(restored, &err), -1);
	ck_assert_ptr_nonnull(after_prefix(err.message, "p:5: seccomp: none is only for"));
	policy_release(lax);
	policy_release(restored);
}
END_TEST

SUITE(a_restored_policy_can_be_checked, a_key_that_is_left_out_has_its_documented_default,
      mistakes_are_named_with_their_line, a_key_pasted_in_place_of_its_hash_is_not_repeated,
      a_damaged_policy_is_read_or_refused_with_a_place, images_are_compared_as_docker_compares_them,
      the_longest_image_name_can_be_normalized_twice, an_image_name_cannot_carry_anything_else,
      sizes_that_follow_memory_always_leave_headroom)
