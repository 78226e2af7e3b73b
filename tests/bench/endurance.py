"""Memory and descriptors over 100,000 jobs and 3,200 sandboxes, with the audit log on."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from bench.calls import http_job
from rig import images
from rig.host import children, descriptor_count, memory_of, wait_until
from rig.mortal import runner_of
from rig.server import Server, tenants

CALLERS = 4
KINDS = [
    {"command": "true"},
    {"argv": ["cat"], "stdin": "x" * 1000},
    {"command": "echo $A; echo b >&2", "env": {"A": "a"}, "cwd": "/tmp"},
    {"command": "seq 1000", "max_output_bytes": 100, "keep": "both"},
]


def follow(title, total, steps, work, server, pids):
    """Each caller calls `work` with a count."""

    def show(label):
        time.sleep(0.1)
        wait_until(lambda: len(children(server.process.pid, "cordon-launch")) == 1)
        cells = (f"{memory_of(p) >> 10:>9} KiB {descriptor_count(p):>3} fds" for p in pids.values())
        print(f"  {label:>7}", *cells)

    print(f"\n{title}\n  {'after':>7}", *(f"{name:>21}" for name in pids))
    show(0)
    with ThreadPoolExecutor(CALLERS) as pool:
        for step in range(1, steps + 1):
            list(pool.map(work, [total // steps // CALLERS] * CALLERS))
            show(step * total // steps)


def follow_all(run, server):
    jobs, steps = run.size(100_000, brief=800), run.size(10, brief=2)
    cycles = {"local": run.size(3000, brief=16), "default": run.size(200, brief=8)}
    client = server.with_key("tenant")
    sandbox = client.create()
    pids = server.services | {"runner": runner_of(sandbox, run.engine)}

    def run_jobs(count):
        job = None
        for number in range(count):
            if number % 100:
                job()
            else:
                assert sandbox.stream("echo on").until("result")["exit_code"] == 0
                job = http_job(client, sandbox, KINDS[number // 100 % len(KINDS)])

    follow("Jobs in one Docker sandbox", jobs, steps, run_jobs, server, pids)
    for profile, count in cycles.items():

        def cycle(count, profile=profile):
            for _ in range(count):
                made = client.create(profile=profile, name=secrets.token_hex(8))
                made.out("true")
                made.request("DELETE").ok()

        backend = "local" if profile == "local" else "Docker"
        follow(f"Create, run a job, remove: {backend}", count, steps, cycle, server, pids)
    with server.audit_path.open("rb") as log:
        print(f"  The audit log has {sum(1 for _ in log)} lines, of {log.tell() >> 20} MiB.")


def measure(run):
    engine = run.engine
    with images.imported(engine, images.busybox) as image:
        docker = {"socket": engine.socket, "images": [image], "pull": "never", "idle": "none"}
        profiles = {"default": docker, "local": {"backend": "local"}}
        tenant = {"profiles": list(profiles), "max_rate": "none"}
        server = Server(run.new_directory(), {"profiles": profiles} | tenants(tenant=tenant))
        try:
            follow_all(run, server)
        finally:
            server.stop()
