#include "broker/launch/docker/gvisor.h"

#include "broker/launch/docker/inspected.h"
#include "common/wire/limits.h"

int gvisor_attest(const struct launch *launch, const json_t *container, uint64_t *unenforced,
		  struct error *err)
{
	char process[PATH_MAX], path[PATH_MAX], program[32];

	inspected_process(container, process);

	bool is_seen = path_format(path, "%s/cmdline", process) == 0 &&
		       file_read_text(AT_FDCWD, path, program, sizeof(program)) == 0;
	bool is_gvisor = is_seen && streq(program, "runsc-sandbox");

	if (!runtime_is_gvisor(launch->runtime))
		return !is_gvisor ? 0
				  : error_set(err, ERR_UNAVAILABLE,
					      "runtime: \"%s\" is gVisor, so its name needs runsc "
					      "or gvisor in it",
					      launch->runtime);
	if (!is_seen)
		return error_sys(err,
				 "the sandbox failed attestation: its gVisor cannot be seen in %s",
				 process);
	if (!is_gvisor)
		return error_set(
			err, ERR_UNAVAILABLE,
			"the sandbox failed attestation: the engine's runtime \"%s\" is not gVisor",
			launch->runtime);

	bool is_v2 = cgroup_is_v2();
	AUTO_FD int memory = inspected_open_cgroup(container, "memory");
	AUTO_FD int cpu = inspected_open_cgroup(container, "cpu");
	AUTO_FD int pids = inspected_open_cgroup(container, "pids");
	struct limits wanted = launch->limits;

	wanted.pids = gvisor_host_pids(wanted.pids);
	*unenforced = unenforced_in_cgroup(
		&wanted, cgroup_read_limits((struct cgroup_dirs){ memory, cpu, pids, is_v2 }));
	return 0;
}
