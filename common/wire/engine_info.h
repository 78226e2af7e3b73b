/* What an engine's answer to GET /info means for Cordon, for a launcher and for `doctor`. */
#pragma once

#include "common/base/json.h"
#include "common/base/util.h"

#define SELINUX_OBSTACLE                                                                           \
	"SELinux keeps containers from files that lack their label, and Cordon relabels none of "  \
	"yours; run `chcon -Rt container_file_t` on cordon-runner and on each mount, or use the "  \
	"local backend"

#define SNAP_OBSTACLE                                                                              \
	"Docker from a snap can neither see Cordon's files nor start a container with "            \
	"no-new-privileges; install docker.io instead, or use the local backend"

/* Such as "name=rootless". */
static inline bool engine_info_has_option(const json_t *info, const char *option)
{
	const json_t *options = json_object_get(info, "SecurityOptions");

	for (size_t i = 0; i < json_array_size(options); i++)
		if (streq(json_string_value(json_array_get(options, i)) ?: "", option))
			return true;
	return false;
}

/* What about this engine can keep a sandbox from starting, with the remedy; or NULL. */
static inline const char *engine_info_obstacle(const json_t *info)
{
	if (after_prefix(json_text_or(info, "DockerRootDir", ""), "/var/snap/"))
		return SNAP_OBSTACLE;
	return engine_info_has_option(info, "name=selinux") ? SELINUX_OBSTACLE : NULL;
}
