#include "broker/setup/secrets.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include "broker/policy/secrets.h"
#include "common/base/process.h"
#include "common/net/secret.h"

static int check_roots(const char *path, struct error *err)
{
	static const char begin[] = "-----BEGIN CERTIFICATE-----";
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO_BUFFER struct buffer text = { 0 };

	if (fd < 0 || read_all(fd, &text, 4 * MIB) < 0)
		return error_sys(err, "egress_ca: read %s", path);
	if (!memmem(buffer_bytes(&text), buffer_size(&text), begin, strlen(begin)))
		return error_set(err, ERR_INVALID, "egress_ca: %s has no certificate in PEM", path);
	return 0;
}

static int check_value(struct secret secret, struct error *err)
{
	AUTO_BUFFER struct buffer value = { 0 };

	secret.value = getenv(secret.variable);
	return secret_read(&secret, &value, err);
}

int secrets_check(const struct policy *policy, struct error *err)
{
	const struct secrets *secrets;

	for (size_t i = 0; i < policy->profile_count; i++)
		if (policy->profiles[i].egress_ca &&
		    check_roots(policy->profiles[i].egress_ca, err) < 0)
			return -1;
	for (size_t at = 0; (secrets = policy_secrets_at(policy, at)); at++)
		for (size_t i = 0; i < secrets->count; i++)
			if (check_value(secrets->items[i], err) < 0)
				return -1;
	return 0;
}

int secrets_make_authority(struct policy *policy, struct server *server, struct error *err)
{
	const char *const argv[] = { "cordon-proxy", MAKE_AUTHORITY_FLAG, NULL };
	const struct secrets *secrets;
	AUTO_BUFFER struct buffer texts = { 0 };
	bool is_needed = server->keeps_state;
	char path[PATH_MAX];
	int status = -1;

	for (size_t at = 0; (secrets = policy_secrets_at(policy, at)); at++)
		is_needed |= secrets->count > 0;
	if (!is_needed)
		return 0;

	AUTO_FD int output = memfd_create("authority", MFD_CLOEXEC);
	pid_t pid = process_sibling(argv[0], path, err) < 0
			    ? -1
			    : process_spawn(path, argv, (const char *[]){ NULL },
					    (const int[]){ -1, output, STDERR_FILENO }, 3, err);

	if (pid < 0)
		return -1;
	if (waitpid(pid, &status, 0) < 0 || status != 0 || lseek(output, 0, SEEK_SET) < 0 ||
	    read_all(output, &texts, 2 * AUTHORITY_PEM_MAX) < 0)
		return error_set(err, ERR_UNAVAILABLE, "%s could not make a certificate authority",
				 path);

	struct slice both = buffer_slice(&texts);

	server->authority.certificate = arena_printf(&policy->arena, "%s", slice_take_field(&both));
	server->authority.key = arena_printf(&policy->arena, "%s", slice_take_field(&both));
	return policy->arena.has_failed ? error_no_memory(err) : 0;
}
