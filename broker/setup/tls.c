#include "broker/setup/tls.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/base/log.h"
#include "common/base/process.h"

#define CHECK_TIMEOUT_MS 5000

static int read_pem(const char *path, bool is_secret, struct arena *arena, const char **text,
		    struct error *err)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO_BUFFER struct buffer bytes = { 0 };
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0 || read_all(fd, &bytes, PEM_MAX) < 0)
		return error_sys(err, "tls: read %s", path);
	if (is_secret && (status.st_mode & S_IROTH))
		return error_set(err, ERR_INVALID, "tls: any user can read %s; run chmod o= on it",
				 path);
	*text = arena_text(arena, (const char *)buffer_bytes(&bytes), buffer_size(&bytes));
	return *text ? 0 : error_no_memory(err);
}

/* The child reads both from its standard input, each ending in a NUL. */
static int check_pair(const struct policy *policy, struct error *err)
{
	const struct tls *tls = &policy->tls;
	const char *certificate = policy->saved.certificate, *key = policy->saved.private_key;
	const char *const argv[] = { "cordon-supervisor", "--check-tls", NULL };
	AUTO_FD int input = memfd_create("tls", MFD_CLOEXEC);
	char path[PATH_MAX], said[400] = "";
	int ends[2], status = -1;

	if (process_sibling(argv[0], path, err) < 0)
		return -1;
	if (input < 0 || write_all(input, certificate, strlen(certificate) + 1) < 0 ||
	    write_all(input, key, strlen(key) + 1) < 0 || lseek(input, 0, SEEK_SET) < 0 ||
	    pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return error_sys(err, "tls: check the certificate");

	AUTO_FD int errors = ends[0];
	pid_t pid = process_spawn(path, argv, (const char *[]){ NULL },
				  (const int[]){ input, -1, ends[1] }, 3, err);

	close(ends[1]);
	if (pid < 0)
		return -1;
	/* With no event asked for, this waits for the hang-up. */
	if (poll(&(struct pollfd){ .fd = errors }, 1, CHECK_TIMEOUT_MS) <= 0)
		kill(pid, SIGKILL);
	waitpid(pid, &status, 0);
	if (read(errors, said, sizeof(said) - 1) > 0)
		said[strcspn(said, "\n")] = '\0';
	if (status == 0 && *said)
		log_line("warning: %s: %s", tls->certificate_path,
			 after_prefix(said, "cordon: ") ?: said);
	if (status == 0)
		return 0;
	return error_set(err, ERR_INVALID, "tls: %s and %s cannot be used: %s",
			 tls->certificate_path, tls->key_path,
			 after_prefix(said, "cordon: ") ?: "the check did not finish");
}

int tls_load(struct policy *policy, struct error *err)
{
	struct tls *tls = &policy->tls;

	if (!tls->key_path)
		return 0;
	if (read_pem(tls->certificate_path, false, &policy->arena, &policy->saved.certificate,
		     err) < 0 ||
	    read_pem(tls->key_path, true, &policy->arena, &policy->saved.private_key, err) < 0)
		return -1;
	return check_pair(policy, err);
}
