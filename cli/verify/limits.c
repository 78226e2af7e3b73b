/*
 * The checks that run into a limit. Filling a large one would be slow, and dangerous if it were not
 * there, so a sandbox is asked for with a small one. The same code applies both.
 */
#include <inttypes.h>

#include "cli/verify/verify.h"
#include "common/base/units.h"

#define MEMORY_LOWEST (64 * MIB)

/*
 * `asked` holds `limit`. Asking even for the profile's own voids a waiver, so that no check passes
 * because the runner's polling was lucky.
 */
static void go_past(struct verification *run, const char *name, enum unit unit, uint64_t own,
		    uint64_t limit, struct limits asked)
{
	probing_try(run, asked, (const char *[]){ name, xasprintf("%" PRIu64, limit), NULL });
	if (limit < own)
		report_add(NOTED, "%s was lowered by request from %s to %s", name,
			   QUANTITY(unit, own), QUANTITY(unit, limit));
}

void check_memory(struct verification *run)
{
	uint64_t own = run->limits.memory;
	struct limits lowered = { .memory = MEMORY_LOWEST, .disk = MIN(run->limits.disk, MIB) };
	struct error err;

	/* No request can lower a profile's `tmp`, and memory has to leave room for that. */
	while (lowered.memory < own && lowered.memory <= PROBE_MEMORY_MAX &&
	       probing_enter(run, lowered, &err) < 0 && err.code == ERR_INVALID)
		lowered.memory *= 2;

	uint64_t limit = MIN(lowered.memory, own);

	if (limit <= PROBE_MEMORY_MAX)
		go_past(run, "memory", UNIT_BYTES, own, limit,
			limit < own ? lowered : (struct limits){ .memory = own });
	else
		report_add(UNTRIED,
			   "the profile's tmp needs over %s of memory, which is the most that is "
			   "ever touched",
			   QUANTITY(UNIT_BYTES, PROBE_MEMORY_MAX));
}

void check_pids(struct verification *run)
{
	uint64_t limit = MIN(run->limits.pids, PROBE_PIDS_MAX);

	go_past(run, "pids", UNIT_COUNT, run->limits.pids, limit, (struct limits){ .pids = limit });
}

void check_disk(struct verification *run)
{
	uint64_t limit = MIN(run->limits.disk, PROBE_DISK_MAX);

	go_past(run, "disk", UNIT_BYTES, run->limits.disk, limit, (struct limits){ .disk = limit });
}

void check_timeout(struct verification *run)
{
	const char *args[] = { "overstay", NULL };
	struct error err;
	bool is_in = probing_enter(run, AS_IT_IS, &err) == 0;
	uint64_t started_ms = now_ms();
	AUTO_JSON json_t *result = is_in ? probing_exec(run, args, PROBE_TIMEOUT_MS, &err) : NULL;

	/* The profile's own timeout is shorter still. */
	if (is_in && !result && after_prefix(err.message, "timeout_ms:"))
		result = probing_exec(run, args, 0, &err);

	uint64_t elapsed_ms = now_ms() - started_ms;
	const char *status = json_text_or(result, "status", "no status");

	if (!result) {
		report_add(BROKEN, "%s", err.message);
		return;
	}
	probing_take_evidence(result);
	if (!*json_text_or(result, "stdout", ""))
		report_add(BROKEN, "the job ended before it had got going");
	report_add(streq(status, "timed_out") && elapsed_ms < PROBE_OVERSTAY_MS ? HELD : BROKEN,
		   "it ended after %" PRIu64 " ms by this command's clock: %s", elapsed_ms,
		   json_text_or(result, "message", status));
	probing_try(run, AS_IT_IS, (const char *[]){ "survivors", NULL });
}
