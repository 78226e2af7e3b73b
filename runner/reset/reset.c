#include "runner/reset/reset.h"

#include <signal.h>
#include <stdio.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "runner/confine/usage.h"
#include "runner/jobs/streams.h"
#include "runner/reset/tree.h"

static bool is_prepared;
static struct error prepare_error = { .message = "no reset was prepared" };
static int net_dir = -1;

static int prepare_kernel(struct error *err)
{
	struct stat status;

	net_dir = open("/proc/self/net", O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (net_dir < 0 || fstatat(net_dir, "protocols", &status, 0) < 0)
		return error_sys(err, "look at /proc/self/net");
	/* The root of a user namespace could set limits and modes there that outlast a reset. */
	if (status.st_uid == geteuid() || access("/proc/sys/kernel/shmmax", W_OK) == 0)
		return error_set(err, ERR_UNAVAILABLE, "jobs own some of the kernel's settings");
	return 0;
}

void reset_prepare(void)
{
	is_prepared = getpid() == 1 && prepare_kernel(&prepare_error) == 0 &&
		      trees_note(&prepare_error) == 0;
}

/* The kernel signals them all under one lock, so no fork gets past it. */
static int end_processes(struct error *err)
{
	if (kill(-1, SIGKILL) < 0 && errno == ESRCH)
		return 0;
	while (waitpid(-1, NULL, __WALL) > 0)
		;
	/* Such as one that the engine's owner has put here. */
	if (kill(-1, 0) == 0 || errno != ESRCH)
		return error_set(err, ERR_UNAVAILABLE, "a process is left");
	return 0;
}

/*
 * Each of these removes what there is, and returns how many it found or -1. INFO gives the highest
 * index in use, and STAT_ANY an index's id whatever its mode. Its creator may always remove one.
 */

static int remove_segments(void)
{
	struct shm_info all = { 0 };
	struct shmid_ds one;
	int last = shmctl(0, SHM_INFO, (struct shmid_ds *)&all);

	for (int index = 0; all.used_ids && index <= last; index++)
		shmctl(shmctl(index, SHM_STAT_ANY, &one), IPC_RMID, NULL);
	return last < 0 ? -1 : all.used_ids;
}

static int remove_semaphores(void)
{
	struct seminfo all = { 0 };
	struct semid_ds one;
	int last = semctl(0, 0, SEM_INFO, &all);

	for (int index = 0; all.semusz && index <= last; index++)
		semctl(semctl(index, 0, SEM_STAT_ANY, &one), 0, IPC_RMID);
	return last < 0 ? -1 : all.semusz;
}

static int remove_queues(void)
{
	struct msginfo all = { 0 };
	struct msqid_ds one;
	int last = msgctl(0, MSG_INFO, (struct msqid_ds *)&all);

	for (int index = 0; all.msgpool && index <= last; index++)
		msgctl(msgctl(index, MSG_STAT_ANY, &one), IPC_RMID, NULL);
	return last < 0 ? -1 : all.msgpool;
}

static bool clear(int (*remove_all)(void))
{
	int found = remove_all();

	return found == 0 || (found > 0 && remove_all() == 0);
}

/*
 * A socket can outlive every process by being in flight to itself, with any other descriptor. Each
 * line of the table after the first is a protocol, a size, and a count for this namespace.
 */
static bool has_no_socket(void)
{
	char table[16 * KIB], count[2];
	size_t protocols = 0;

	if (file_read_text(net_dir, "protocols", table, sizeof(table)) < 0 ||
	    strlen(table) == sizeof(table) - 1)
		return false;
	for (const char *line = table; (line = strchr(line, '\n')) && *++line; protocols++)
		if (sscanf(line, "%*s %*s %1s", count) != 1 || *count != '0')
			return false;
	return protocols > 0;
}

/* A connection in TIME_WAIT would keep the next job from its port, and nothing can remove one. */
static bool has_no_closing_connection(void)
{
	char counts[KIB];

	return file_read_text(net_dir, "sockstat", counts, sizeof(counts)) == 0 &&
	       strstr(counts, " tw 0 ");
}

/* An IPv6 flow label can be told to linger, with 16 bytes of the job's choosing. */
static bool has_no_flow_label(void)
{
	char table[KIB];

	if (file_read_text(net_dir, "ip6_flowlabel", table, sizeof(table)) < 0)
		return errno == ENOENT;
	return strchr(table, '\n') == strrchr(table, '\n');
}

int reset_run(struct error *err)
{
	if (!is_prepared) {
		*err = prepare_error;
		return -1;
	}
	if (end_processes(err) < 0)
		return -1;
	if (usage_hits().oom_kills)
		return error_set(err, ERR_UNAVAILABLE, "a process was killed at the memory limit");
	streams_close_lingering();
	/* These outlive a process, and are in no file system. */
	if (!clear(remove_segments) || !clear(remove_semaphores) || !clear(remove_queues))
		return error_set(err, ERR_UNAVAILABLE, "System V IPC is left");
	if (!has_no_socket() || !has_no_closing_connection() || !has_no_flow_label())
		return error_set(err, ERR_UNAVAILABLE, "a socket is left");
	return trees_restore(err);
}
