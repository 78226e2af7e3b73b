/* A background job's kept output, beside a plain record of all of it. */
#include <sys/stat.h>

#include "common/wire/journal.h"
#include "common/wire/limits.h"
#include "supervisor/jobs/backlog.h"
#include "tests/unit/unit.h"

/* That number is one of Check's own until then. */
static void open_journal(void)
{
	ck_assert_int_eq(dup2(journal_new(NULL, 0, &(struct error){ 0 }), FD_JOURNAL), FD_JOURNAL);
}

START_TEST(it_keeps_the_end_within_its_bound_and_knows_whose_each_byte_is)
{
	static uint8_t all[200000], is_error[sizeof(all)];

	open_journal();

	for (int round = 0; round < 50; round++) {
		size_t max = 1 + random_below(600), size = 0;
		/* Each round passes the ring's end. */
		uint64_t first = BACKLOG_RING - random_below(1000);
		struct backlog backlog = { JOURNAL_PAGE, first, first };

		for (int i = 0; i < 200; i++) {
			size_t piece = 1 + random_below(random_below(8) ? 4 : 900);
			bool is_stderr = random_below(2);

			for (size_t at = size; at < size + piece; at++) {
				all[at] = (uint8_t)random_below(128);
				is_error[at] = is_stderr;
			}
			backlog_add(&backlog, is_stderr, (struct slice){ all + size, piece }, max);
			size += piece;
			backlog_free_dropped(&backlog);
			ck_assert(backlog.end == first + size &&
				  backlog_size(&backlog) == MIN(size, max));
			for (uint64_t at = backlog.start - first; at < size;) {
				struct slice held = backlog_at(&backlog, first + at, &is_stderr);

				ck_assert(held.size &&
					  memcmp(held.bytes, all + at, held.size) == 0 &&
					  !memchr(is_error + at, !is_stderr, held.size));
				at += held.size;
			}
		}
		backlog_done(&backlog);
	}
}
END_TEST

START_TEST(a_long_output_takes_no_more_memory_and_leaves_no_marks)
{
	static uint8_t piece[DATA_MAX - 3];
	struct backlog backlog = { 0 };
	struct stat status;
	bool is_stderr;

	open_journal();
	while (backlog.end < BACKLOG_RING + MIB) {
		backlog_add(&backlog, backlog.end < MIB, (struct slice){ piece, sizeof(piece) },
			    MIB);
		backlog_free_dropped(&backlog);
	}
	ck_assert(fstat(FD_JOURNAL, &status) == 0 &&
		  (uint64_t)status.st_blocks * 512 < MIB + 64 * KIB);
	ck_assert(backlog_at(&backlog, backlog.start, &is_stderr).size > DATA_MAX && !is_stderr);
	backlog_done(&backlog);
	ck_assert(fstat(FD_JOURNAL, &status) == 0 && status.st_blocks == 0);
}
END_TEST

SUITE(it_keeps_the_end_within_its_bound_and_knows_whose_each_byte_is,
      a_long_output_takes_no_more_memory_and_leaves_no_marks)
