/* A running container as the host sees it, from the engine's description of it. */
#pragma once

#include "common/base/cgroup_limits.h"
#include "common/base/json.h"

static inline void inspected_process(const json_t *container, char path[static PATH_MAX])
{
	path_format(
		path, "/proc/%" JSON_INTEGER_FORMAT,
		json_integer_value(json_object_get(json_object_get(container, "State"), "Pid")));
}

/* -1 unless it is the container's own: the engine may see other pids than we do. */
static inline int inspected_open_cgroup(const json_t *container, const char *controller)
{
	char process[PATH_MAX], path[PATH_MAX];

	inspected_process(container, process);
	if (cgroup_of(process, cgroup_is_v2() ? "" : controller, path) < 0 ||
	    !strstr(path, json_text_or(container, "Id", "?")))
		return -1;
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}
