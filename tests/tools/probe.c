/*
 * A static program for tests to run in a sandbox, and outside one as their control.
 *
 *   probe call NAME ARG...   makes a system call; prints "ok" or errno's name. The argument "@"
 *                            is a page of zeros, and "self" is this process's id.
 *   probe cat FILE           for an image with no other program
 *   probe hop                forks and exits over and over, for a minute
 *   probe hurry PROGRAM...   runs it with the shortest slices that the scheduler gives
 *   probe bomb               forks without end
 */
#include <errno.h>
#include <seccomp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int call(int argc, char **argv)
{
	static char zeros[4096];
	long args[6] = { 0 };
	pid_t self = getpid();

	for (int i = 1; i < argc && i <= 6; i++)
		args[i - 1] = strcmp(argv[i], "@") == 0      ? (long)zeros
			      : strcmp(argv[i], "self") == 0 ? self
							     : strtol(argv[i], NULL, 0);

	long result = syscall(seccomp_syscall_resolve_name(argv[0]), args[0], args[1], args[2],
			      args[3], args[4], args[5]);

	if (getpid() == self)
		puts(result < 0 ? strerrorname_np(errno) : "ok");
	return 0;
}

static int cat(const char *path)
{
	FILE *file = fopen(path, "r");

	if (!file)
		return 1;
	for (int byte; (byte = getc(file)) != EOF;)
		putchar(byte);
	return fclose(file);
}

static int hop(void)
{
	time_t end = time(NULL) + 60;

	if (fork() > 0)
		return (int)sleep(60);
	while (time(NULL) < end)
		if (fork() > 0)
			_exit(0);
		else
			setsid();
	return 0;
}

static int hurry(char **command)
{
	/* The kernel's header for this clashes with libc's, which has it only lately. */
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice, priority;
		uint64_t slice_ns, deadline_ns, period_ns;
	} wish = { .size = sizeof(wish), .nice = getpriority(PRIO_PROCESS, 0), .slice_ns = 100000 };

	if (syscall(SYS_sched_setattr, 0, &wish, 0) == 0)
		execvp(command[0], command);
	perror("hurry");
	return 1;
}

int main(int argc, char **argv)
{
	if (argc > 2 && strcmp(argv[1], "call") == 0)
		return call(argc - 2, argv + 2);
	if (argc == 3 && strcmp(argv[1], "cat") == 0)
		return cat(argv[2]);
	if (argc == 2 && strcmp(argv[1], "hop") == 0)
		return hop();
	if (argc > 2 && strcmp(argv[1], "hurry") == 0)
		return hurry(argv + 2);
	while (argc == 2 && strcmp(argv[1], "bomb") == 0)
		if (fork() == 0)
			setsid();
	return 2;
}
