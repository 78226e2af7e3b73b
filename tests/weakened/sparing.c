/* A runner whose timeout ends a job's process group, and spares what has left it. */
#include "runner/jobs/marker.h"

__typeof__(marker_kill) __wrap_marker_kill;

bool __wrap_marker_kill(uint64_t marker UNUSED)
{
	return false;
}
