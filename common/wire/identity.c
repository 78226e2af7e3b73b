#include "common/wire/identity.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/random.h>

const char *const identity_paths[IDENTITY_FILES] = {
	[IDENTITY_USERS] = "/etc/passwd",         [IDENTITY_GROUPS] = "/etc/group",
	[IDENTITY_HOSTS] = "/etc/hosts",          [IDENTITY_HOSTNAME] = "/etc/hostname",
	[IDENTITY_RESOLVER] = "/etc/resolv.conf", [IDENTITY_CPUS] = CPUS_ONLINE,
	[IDENTITY_GIT] = "/etc/cordon.gitconfig",
};

/* The image's accounts, and then those of the two usual ones that it lacks. */
static int add_accounts(struct buffer *text, const struct buffer *images, const char *root,
			const char *nobody)
{
	const char *const usual[] = { root, nobody };
	int failed = 0;

	if (images && buffer_size(images)) {
		failed |= buffer_append(text, buffer_bytes(images), buffer_size(images));
		if (buffer_bytes(images)[buffer_size(images) - 1] != '\n')
			failed |= buffer_printf(text, "\n");
	}
	for (size_t i = 0; i < COUNT(usual); i++) {
		const char *start = FORMAT("\n%.*s:", (int)strcspn(usual[i], ":"), usual[i]);

		if (!memmem(buffer_bytes(text), buffer_size(text), start, strlen(start)))
			failed |= buffer_printf(text, "%s\n", usual[i]);
	}
	return failed;
}

/*
 * As many as the limit amounts to; see runner/confine/cpus.h. They start at random, so that
 * programs that tie themselves to them do not all meet on the first.
 */
static int add_cpus(struct buffer *text, uint64_t millicpus)
{
	size_t usable[CPU_SETSIZE], count = 0, first = 0;
	cpu_set_t ours;
	int failed = 0;

	if (sched_getaffinity(0, sizeof(ours), &ours) < 0)
		memset(&ours, 0xff, sizeof(ours));
	for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &ours))
			usable[count++] = cpu;

	size_t shown = MIN(count, (millicpus + 999) / 1000);

	if (getrandom(&first, sizeof(first), GRND_NONBLOCK) > 0)
		first %= count - shown + 1;
	for (size_t from = first, to; from < first + shown; from = to + 1) {
		for (to = from; to + 1 < first + shown && usable[to + 1] == usable[to] + 1;)
			to++;
		failed |= buffer_printf(text, "%s%zu", from > first ? "," : "", usable[from]);
		if (to > from)
			failed |= buffer_printf(text, "-%zu", usable[to]);
	}
	return failed | buffer_printf(text, "\n");
}

static int compose(struct buffer *text, enum identity_file file, const struct identity_facts *facts)
{
	const struct buffer *images =
		facts->accounts && file < ACCOUNT_LISTS ? &facts->accounts[file] : NULL;

	switch (file) {
	case IDENTITY_USERS:
		/* Ours comes first, so that it is the name found even for uid 0. */
		return buffer_printf(text,
				     SANDBOX_USER ":x:%" PRIu64 ":%" PRIu64 ":" SANDBOX_USER
						  ":%s:/bin/sh\n",
				     facts->uid, facts->gid, facts->home)
			       ?: add_accounts(
					  text, images, "root:x:0:0:root:/root:/bin/sh",
					  "nobody:x:65534:65534:nobody:/nonexistent:/bin/false");
	case IDENTITY_GROUPS:
		return buffer_printf(text, SANDBOX_USER ":x:%" PRIu64 ":\n", facts->gid)
			       ?: add_accounts(text, images, "root:x:0:", "nogroup:x:65534:");
	case IDENTITY_HOSTS:
		/* On a line of its own, the host's name is also its full name. */
		return buffer_printf(text,
				     "127.0.0.1 localhost\n127.0.0.1 %s\n"
				     "::1 localhost ip6-localhost ip6-loopback\n",
				     facts->hostname);
	case IDENTITY_HOSTNAME:
		return buffer_printf(text, "%s\n", facts->hostname);
	case IDENTITY_RESOLVER:
		/* With egress the runner listens there. Otherwise nothing does, and lookups fail at
		 * once. */
		return buffer_printf(text, "nameserver 127.0.0.1\n");
	case IDENTITY_GIT:
		/* A mount may be another user's, which git refuses as unsafe. In a sandbox it is
		 * safe. */
		return buffer_printf(text, "[include]\n\tpath = /etc/gitconfig\n"
					   "[safe]\n\tdirectory = *\n");
	case IDENTITY_CPUS:
		return add_cpus(text, facts->millicpus);
	case IDENTITY_FILES:
		break;
	}
	return -1;
}

int identity_write_one(const char *directory, enum identity_file file,
		       const struct identity_facts *facts, struct error *err)
{
	const char *path = FORMAT("%s/%s", directory, identity_name(file));
	AUTO_FD int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	AUTO_BUFFER struct buffer text = { 0 };

	if (fd < 0 || compose(&text, file, facts) < 0 ||
	    write_all(fd, buffer_bytes(&text), buffer_size(&text)) < 0)
		return error_sys(err, "write %s", path);
	return 0;
}

int identity_write(const char *directory, const struct identity_facts *facts, struct error *err)
{
	for (enum identity_file file = 0; file < IDENTITY_FILES; file++)
		if (identity_write_one(directory, file, facts, err) < 0)
			return -1;
	return 0;
}
