#include "supervisor/jobs/saved.h"

#include <fcntl.h>

#include "common/wire/journal.h"
#include "common/wire/limits.h"

/* More than can be running and shelved together. */
#define SLOTS 16384
#define SLOT_SIZE (JOURNAL_PAGE + BACKLOG_ROOM)

static bool is_used[SLOTS];

struct found {
	uint64_t slot;
	struct msg job;
};

static uint64_t backlog_base(uint64_t slot)
{
	return slot * SLOT_SIZE + JOURNAL_PAGE;
}

/* Its writer read what anyone may send. */
static bool is_sound(const struct saved_job *job)
{
	return text_is_id(job->id) && job->output_start <= job->output_end &&
	       job->output_end - job->output_start <= KEPT_OUTPUT_MAX &&
	       job->read_to <= job->output_end;
}

static int by_start(const void *a, const void *b)
{
	uint64_t first = ((const struct found *)a)->job.saved_job.started_unix_ms;
	uint64_t second = ((const struct found *)b)->job.saved_job.started_unix_ms;

	return (first > second) - (first < second);
}

int saved_open(saved_reader *reader, struct error *err)
{
	AUTO_ARENA struct arena arena = { 0 };
	size_t count = 0;

	if (fcntl(FD_JOURNAL, F_SETLKW, &(struct flock){ .l_type = F_WRLCK }) < 0)
		return error_sys(err, "lock the background jobs' journal");

	uint64_t size = (uint64_t)MAX(lseek(FD_JOURNAL, 0, SEEK_END), 0);
	uint64_t slot_count = MIN(size / SLOT_SIZE + 1, SLOTS);
	struct found *found = arena_alloc(&arena, slot_count, sizeof(*found));

	if (!found)
		return error_no_memory(err);
	for (uint64_t slot = 0; slot < slot_count; slot++) {
		struct msg *job = &found[count].job;
		int result = journal_expect(FD_JOURNAL, &(uint64_t){ slot * SLOT_SIZE },
					    MSG_SAVED_JOB, &arena, job, err);

		/* Another supervisor may have the memory that this one lacks. */
		if (result < 0 && err->code == ERR_UNAVAILABLE)
			return -1;
		if ((is_used[slot] = result == 0 && is_sound(&job->saved_job)))
			found[count++].slot = slot;
		else
			journal_erase(FD_JOURNAL, slot * SLOT_SIZE, SLOT_SIZE);
	}
	qsort(found, count, sizeof(*found), by_start);
	for (size_t i = 0; i < count; i++)
		if (reader(&found[i].job, backlog_base(found[i].slot), err) < 0)
			return -1;
	return 0;
}

void saved_close(void)
{
	close(FD_JOURNAL);
}

int saved_begin(struct backlog *backlog, struct error *err)
{
	bool *slot = memchr(is_used, false, sizeof(is_used));

	if (!slot)
		return error_set(err, ERR_UNAVAILABLE, "the server has too many background jobs");
	*slot = true;
	*backlog = (struct backlog){ .base = backlog_base((uint64_t)(slot - is_used)) };
	return 0;
}

/* An outdated one would pass for whole, though the runner no longer has the output that it lacks.
 */
int saved_update(const struct backlog *backlog, const struct msg *job, struct error *err)
{
	if (journal_write(FD_JOURNAL, &(uint64_t){ backlog->base - JOURNAL_PAGE }, job, err) == 0)
		return 0;
	journal_erase(FD_JOURNAL, backlog->base - JOURNAL_PAGE, JOURNAL_PAGE);
	return -1;
}

void saved_end(struct backlog *backlog)
{
	if (!backlog->base)
		return;
	journal_erase(FD_JOURNAL, backlog->base - JOURNAL_PAGE, JOURNAL_PAGE);
	backlog_done(backlog);
	is_used[backlog->base / SLOT_SIZE] = false;
}
