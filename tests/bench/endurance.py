"""Memory and descriptors over 100,000 jobs and 3,200 sandboxes, with the audit log on."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from bench.calls import http_job
from rig import images
from rig.host import children, descriptor_count, memory_of, wait_until
from rig.mortal import runner_of
from rig.server import Server, tenants

JOBS = 100_000
CYCLES = {"local": 3000, "default": 200}
STEPS = 10
CALLERS = 4
KINDS = [
    {"command": "true"},
    {"argv": ["cat"], "stdin": "x" * 1000},
    {"command": "echo $A; echo b >&2", "env": {"A": "a"}, "cwd": "/tmp"},
    {"command": "seq 1000", "max_output_bytes": 100, "keep": "both"},
]


def follow(title, total, work, server, pids):
    """Each caller calls `work` with a count."""

    def show(label):
        time.sleep(0.1)
        wait_until(lambda: len(children(server.process.pid)) == 2)
        cells = (f"{memory_of(p) >> 10:>9} KiB {descriptor_count(p):>3} fds" for p in pids.values())
        print(f"  {label:>7}", *cells)

    print(f"\n{title}\n  {'after':>7}", *(f"{name:>21}" for name in pids))
    show(0)
    with ThreadPoolExecutor(CALLERS) as pool:
        for step in range(1, STEPS + 1):
            list(pool.map(work, [total // STEPS // CALLERS] * CALLERS))
            show(step * total // STEPS)


def follow_all(engine, server):
    client = server.with_key("tenant")
    sandbox = client.create()
    pids = {
        "broker": server.process.pid,
        "supervisor": server.supervisor,
        "runner": runner_of(sandbox, engine),
    }

    def run_jobs(count):
        job = None
        for number in range(count):
            if number % 100:
                job()
            else:
                assert sandbox.stream("echo on").until("result")["exit_code"] == 0
                job = http_job(client, sandbox, KINDS[number // 100 % len(KINDS)])

    follow("Jobs in one Docker sandbox", JOBS, run_jobs, server, pids)
    for profile, count in CYCLES.items():

        def cycle(count, profile=profile):
            for _ in range(count):
                made = client.create(profile=profile, name=secrets.token_hex(8))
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
