"""The memory of Cordon's own processes, with few idle Docker sandboxes and with many.

RSS counts a shared page in full for each process. PSS divides it among them, so a sum of PSS is
what the host really spends. Neither has the kernel's own memory, such as page tables and sockets.
"""

from bench import latency, targets
from bench.serving import serving, used_sandboxes
from rig.host import MIB, descendants, proc_text
from rig.mortal import runner_of

FIELDS = ["Rss", "Pss"]


def bytes_of(pid, field):
    lines = proc_text(pid, "smaps_rollup").splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


def survey(server, runners):
    """Prints and returns the sums for each kind of process, and for all."""
    latency.rest()
    services = list(server.services.values())
    groups = {
        "broker and supervisor": services,
        "launchers": [pid for pid in descendants(server.process.pid) if pid not in services],
        "runners": runners,
    }
    sums = {
        name: {field: sum(bytes_of(pid, field) for pid in pids) / MIB for field in FIELDS}
        for name, pids in groups.items()
    }
    sums["all"] = {field: sum(each[field] for each in sums.values()) for field in FIELDS}
    show(f"with {len(runners)} sandboxes", sums)
    return sums


def show(heading, sums):
    print(f"  {heading}")
    for name, each in sums.items():
        print(f"    {name:<24}RSS {each['Rss']:7.2f} MiB   PSS {each['Pss']:7.2f} MiB")


def measure(run):
    few, many = run.size(5, brief=2), run.size(50, brief=6)
    print("\nMemory, with idle Docker sandboxes that have each run a job")
    with serving(run, run.docker_profile()) as server:

        def new_runners(count):
            return [runner_of(sandbox, run.engine) for sandbox in used_sandboxes(server, count)]

        runners = new_runners(few)
        before = survey(server, runners)
        runners += new_runners(many - few)
        after = survey(server, runners)
        largest_runner = max(bytes_of(pid, "Rss") for pid in runners) / MIB

    added = {
        name: {field: (after[name][field] - before[name][field]) / (many - few) for field in FIELDS}
        for name in after
    }
    show("added by each sandbox", added)
    print("  The broker is the monitor, the core and the store. The engine's processes")
    print("  and the kernel's own memory are not counted.")
    targets.at_most("the largest runner's RSS", largest_runner, 1.5, "MiB")
    service = after["broker and supervisor"]["Rss"]
    targets.at_most(f"the broker's and supervisor's RSS with {many}", service, 20, "MiB")
    targets.at_most("the PSS of all, added by each sandbox", added["all"]["Pss"], 1, "MiB")
