#include "runner/confine/cpus.h"

#include "common/wire/identity.h"

static size_t first_shown, shown_count = CPU_SETSIZE;

/* Of a list such as "0-3,8". */
static size_t count_listed(char *list)
{
	size_t count = 0;

	for (char *range, *end; (range = strsep(&list, ","));) {
		size_t from = strtoul(range, &end, 10);

		count += *end == '-' ? strtoul(end + 1, NULL, 10) - from + 1 : end > range;
	}
	return count;
}

void cpus_init(uint64_t millicpus)
{
	char list[4 * KIB];

	file_read_text(AT_FDCWD, CPUS_ONLINE, list, sizeof(list));
	first_shown = strtoul(list, NULL, 10);
	shown_count = count_listed(list) ?: CPU_SETSIZE;
	shown_count = MIN(shown_count, (millicpus + 999) / 1000);
}

bool cpus_narrow(cpu_set_t *set)
{
	size_t kept = 0;

	if ((size_t)CPU_COUNT(set) <= shown_count)
		return false;
	for (size_t i = 0; i < CPU_SETSIZE; i++) {
		size_t cpu = (first_shown + i) % CPU_SETSIZE;

		if (CPU_ISSET(cpu, set) && ++kept > shown_count)
			CPU_CLR(cpu, set);
	}
	return true;
}

bool cpus_are_hidden(void)
{
	cpu_set_t set;

	return sched_getaffinity(0, sizeof(set), &set) == 0 && cpus_narrow(&set);
}

void cpus_bind(pid_t thread)
{
	cpu_set_t set;

	if (sched_getaffinity(thread, sizeof(set), &set) == 0 && cpus_narrow(&set))
		sched_setaffinity(thread, sizeof(set), &set);
}
