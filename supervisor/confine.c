#include "supervisor/confine.h"

#include "common/filters/programs.h"
#include "common/wire/service.h"
#include "supervisor/http/workers.h"

int confine_supervisor(const char *uid, struct error *err)
{
	const struct confinement confinement = { .uid = (uid_t)strtoul(uid, NULL, 10),
						 .root = "",
						 .filter = &supervisor_program,
						 .start_threads = workers_start };

	return service_confine(&confinement, err);
}
