#include "runner/confine/processes.h"

#include <dirent.h>
#include <poll.h>
#include <stdalign.h>
#include <stdio.h>

#include "common/base/io.h"

static int proc_dir = -1;

void processes_init(int proc)
{
	proc_dir = proc;
}

int processes_visit(void (*visit)(pid_t pid, void *context), void *context)
{
	static alignas(struct dirent64) char entries[16 * KIB];
	ssize_t size;

	lseek(proc_dir, 0, SEEK_SET);
	while ((size = getdents64(proc_dir, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; at < size;) {
			const struct dirent64 *entry = (const void *)(entries + at);
			pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

			if (pid > 0)
				visit(pid, context);
			at += entry->d_reclen;
		}
	}
	return size < 0 ? -1 : 0;
}

void process_read(pid_t pid, const char *name, struct process_file *file)
{
	char path[64];

	snprintf(path, sizeof(path), "%d/%s", pid, name);
	if (file_read_text(proc_dir, path, file->text, sizeof(file->text)) < 0)
		*file->text = '\0';
}

bool process_has_input_left(pid_t pid)
{
	char path[64];

	snprintf(path, sizeof(path), "%d/fd/0", pid);

	AUTO_FD int fd = openat(proc_dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	struct pollfd input = { .fd = fd, .events = POLLIN };

	return poll(&input, 1, 0) == 1 && input.revents == (POLLIN | POLLHUP);
}

/* The kernel escapes a line break in a process's name, so no process can forge a line. */
const char *process_field(const struct process_file *file, const char *label)
{
	for (const char *line = file->text; (line = strchr(line, '\n'));) {
		const char *rest = after_prefix(++line, label);

		if (rest && *rest++ == ':')
			return rest + strspn(rest, " \t");
	}
	return "";
}
