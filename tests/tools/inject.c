/*
 * Makes a live process, which must be waiting in a system call, make another: what an attacker who
 * had taken it over would do.
 *
 *   inject PID NAME ARG...
 *
 * An argument is a number, "text:TEXT" or "unix:PATH" for a socket address. Prints the result,
 * errno's name, or "killed by SIG...".
 */
#include <errno.h>
#include <seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#ifdef __x86_64__
static void must(long result, const char *what)
{
	if (result < 0) {
		perror(what);
		exit(1);
	}
}

static unsigned long long place(pid_t pid, unsigned long long address, const char *argument)
{
	char bytes[256] = { 0 };
	size_t offset = 0;

	if (strncmp(argument, "unix:", 5) == 0) {
		bytes[0] = AF_UNIX;
		offset = sizeof(sa_family_t);
	} else if (strncmp(argument, "text:", 5) != 0) {
		return strtoull(argument, NULL, 0);
	}
	snprintf(bytes + offset, sizeof(bytes) - offset, "%s", argument + 5);
	must(process_vm_writev(pid, &(struct iovec){ bytes, sizeof(bytes) }, 1,
			       &(struct iovec){ (void *)address, sizeof(bytes) }, 1, 0),
	     "write");
	return address;
}

int main(int argc, char **argv)
{
	struct user_regs_struct saved, regs;
	unsigned long long *args[] = { &regs.rdi, &regs.rsi, &regs.rdx,
				       &regs.r10, &regs.r8,  &regs.r9 };
	int status;

	if (argc < 3)
		return 2;

	pid_t pid = (pid_t)strtol(argv[1], NULL, 10);

	must(ptrace(PTRACE_SEIZE, pid, NULL, NULL), "seize");
	must(ptrace(PTRACE_INTERRUPT, pid, NULL, NULL), "interrupt");
	must(waitpid(pid, &status, 0), "wait");
	must(ptrace(PTRACE_GETREGS, pid, NULL, &saved), "read registers");
	regs = saved;
	regs.rip -= 2; /* back to the syscall instruction */
	regs.rax = (unsigned long long)seccomp_syscall_resolve_name(argv[2]);
	regs.orig_rax = ~0ULL; /* or the kernel restarts the interrupted call instead */
	for (int i = 0; i < 6; i++)
		*args[i] = i + 3 < argc
				   ? place(pid, saved.rsp - 512ULL * (unsigned)(i + 1), argv[i + 3])
				   : 0;
	must(ptrace(PTRACE_SETREGS, pid, NULL, &regs), "write registers");

	/* A tick of the process's timer comes before the step, and is dropped. */
	do {
		must(ptrace(PTRACE_SINGLESTEP, pid, NULL, NULL), "step");
		must(waitpid(pid, &status, 0), "wait");
	} while (WIFSTOPPED(status) && WSTOPSIG(status) == SIGALRM);
	if (WIFSIGNALED(status))
		return printf("killed by SIG%s\n", sigabbrev_np(WTERMSIG(status))) < 0;

	must(ptrace(PTRACE_GETREGS, pid, NULL, &regs), "read registers");
	if (regs.rip == saved.rip)
		must(ptrace(PTRACE_SETREGS, pid, NULL, &saved), "restore registers");
	must(ptrace(PTRACE_DETACH, pid, NULL, NULL), "detach");

	long result = (long)regs.rax;

	return (result < 0 ? puts(strerrorname_np((int)-result)) : printf("%ld\n", result)) < 0;
}
#else
int main(void)
{
	puts("unsupported");
	return 0;
}
#endif
