#include "runner/confine/processes.h"

#include <dirent.h>
#include <poll.h>

#include "common/base/io.h"

static DIR *proc;

int processes_init(void)
{
	return (proc = opendir("/proc")) ? dirfd(proc) : -1;
}

pid_t processes_first(void)
{
	rewinddir(proc);
	return processes_next();
}

pid_t processes_next(void)
{
	const struct dirent *entry;

	for (errno = 0; (entry = readdir(proc));)
		if (*entry->d_name >= '1' && *entry->d_name <= '9')
			return (pid_t)strtol(entry->d_name, NULL, 10);
	return errno ? -1 : 0;
}

void process_read(pid_t pid, const char *name, struct process_file *file)
{
	if (file_read_text(dirfd(proc), FORMAT("%d/%s", pid, name), file->text,
			   sizeof(file->text)) < 0)
		*file->text = '\0';
}

bool process_has_input_left(pid_t pid)
{
	AUTO_FD int fd = openat(dirfd(proc), FORMAT("%d/fd/0", pid),
				O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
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
