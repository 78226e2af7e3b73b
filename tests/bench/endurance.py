"""Memory and descriptors over 100,000 jobs and 3,300 sandboxes, with the audit log on."""

import time

from bench.calls import http_job
from rig import images
from rig.host import children, descriptor_count, memory_of, wait_until
from rig.mortal import runner_of
from rig.server import Server, tenants

JOBS = 100_000
CYCLES = {"local": 3000, "default": 300}
STEPS = 10
KINDS = [
    {"command": "true"},
    {"argv": ["cat"], "stdin": "x" * 1000},
    {"command": "echo $A; echo b >&2", "env": {"A": "a"}, "cwd": "/tmp"},
    {"command": "seq 1000", "max_output_bytes": 100, "keep": "both"},
]


def follow(title, total, action, server, pids):
    def show(label):
        time.sleep(0.1)
        wait_until(lambda: len(children(server.process.pid)) == 2)
        cells = (f"{memory_of(p) >> 10:>9} KiB {descriptor_count(p):>3} fds" for p in pids.values())
        print(f"  {label:>7}", *cells)

    print(f"\n{title}\n  {'after':>7}", *(f"{name:>21}" for name in pids))
    show(0)
    for number in range(1, total + 1):
        action(number)
        if number % (total // STEPS) == 0:
            show(number)


def follow_all(engine, server):
    client = server.with_key("tenant")
    sandbox = client.create()
    pids = {
        "broker": server.process.pid,
        "supervisor": server.supervisor,
        "runner": runner_of(sandbox, engine),
    }
    jobs = [http_job(client, sandbox, fields) for fields in KINDS]

    def job(number):
        if number % 100:
            jobs[number % len(jobs)]()
        else:
            assert sandbox.stream("echo on").until("result")["exit_code"] == 0

    follow("Jobs in one Docker sandbox", JOBS, job, server, pids)
    jobs.clear()
    for profile, count in CYCLES.items():

        def cycle(number, profile=profile):
            made = client.create(profile=profile, name=f"n{number}")
            made.out("true")
            made.request("DELETE").ok()

        backend = "local" if profile == "local" else "Docker"
        follow(f"Create, run a job, remove: {backend}", count, cycle, server, pids)
    with server.audit_path.open("rb") as log:
        print(f"  The audit log has {sum(1 for _ in log)} lines, of {log.tell() >> 20} MiB.")


def measure(engine, directory):
    with images.imported(engine, images.busybox) as image:
        docker = {"socket": engine.socket, "images": [image], "pull": "never", "idle": "none"}
        profiles = {"default": docker, "local": {"backend": "local"}}
        tenant = {"profiles": list(profiles), "max_rate": "none"}
        server = Server(directory, {"profiles": profiles} | tenants(tenant=tenant))
        try:
            follow_all(engine, server)
        finally:
            server.stop()
