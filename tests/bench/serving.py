"""A server for one profile, and what its metrics say."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from bench.calls import TRIVIAL_JOB
from rig.host import wait_until
from rig.server import Server, tenants

# So that no case meets one.
QUOTAS = {"max_sandboxes": 1024, "max_rate": "none", "max_audit": "64g", "admin": True}


@contextlib.contextmanager
def serving(run, profile):
    """Its callers have a key."""
    policy = {"profiles": {"default": profile}} | tenants(bench=QUOTAS)
    server = Server(run.new_directory(), policy, bin_dir=run.bin_dir)
    server.key = "bench"
    try:
        yield server
    finally:
        try:
            # Hundreds of containers take longer to remove than a server is given to stop.
            if server.process.poll() is None:
                remove_sandboxes(server)
        finally:
            server.stop()


def remove_sandboxes(server):
    paths = [f"/v1/sandboxes/{each['id']}" for each in server.sandboxes()]
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda path: server.request("DELETE", path), paths))


def used_sandboxes(server, count):
    """Each has run a job, so that nothing is left to be set up on first use."""

    def make(_):
        sandbox = server.create()
        sandbox.out(**TRIVIAL_JOB)
        return sandbox

    with ThreadPoolExecutor(4) as callers:
        return list(callers.map(make, range(count)))


def metrics(server):
    reply = server.request("GET", "/metrics")
    assert reply.status == 200, reply.body
    lines = reply.body.decode().splitlines()
    samples = (line.rsplit(" ", 1) for line in lines if line.startswith("cordon_"))
    return {name: float(value) for name, value in samples}


def settle(server, pool=0):
    """Waits until no sandbox is being removed, and the pool is full.

    Cordon removes and refills after it has answered. Whoever was timed next would pay for that.
    """

    def is_settled():
        now = metrics(server)
        return now["cordon_sandboxes_ending"] == 0 and now["cordon_pool_ready"] == pool

    wait_until(is_settled, 120)
