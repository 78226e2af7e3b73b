"""Random kills of the supervisor, the core and the proxy, and restarts, under load, lose nothing.

CRASH_KILLS=1000 CRASH_RESTARTS=50 ./dev test --all chaos -k crashes -s
"""

import collections
import contextlib
import http.client
import os
import random
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.host import children, kill_if_there, wait_until
from rig.jobs import Job
from rig.origin import Echo, serving
from rig.server import Sandbox, tenants

KILLS = int(os.environ.get("CRASH_KILLS", 100))
RESTARTS = int(os.environ.get("CRASH_RESTARTS", 5))
SEED = int(os.environ.get("CHAOS_SEED", 1))
TRAFFIC = """
import contextlib, os, socket, sys, time
proxy = "127.0.0.1", os.environ["https_proxy"].split(":")[2]
for number in range(10**9):
    with contextlib.suppress(OSError), socket.create_connection(proxy) as link:
        link.sendall(f"CONNECT {sys.argv[1]} HTTP/1.1\\r\\n\\r\\n".encode())
        link.recv(100)
    print(number, file=[sys.stdout, sys.stderr][number % 2], flush=True)
    time.sleep(0.02)
"""


def attempt(request):
    """The reply, or None if the request was cut off by a crash."""
    with contextlib.suppress(ConnectionError, http.client.HTTPException):
        if (reply := request()).status != 503:
            assert reply.status < 300, reply.body
            return reply
    time.sleep(0.01)
    return None


def insist(request):
    return wait_until(lambda: attempt(request), 60)


class Tenant:
    """It holds a kept sandbox by a token, and checks all that it is told was done."""

    def __init__(self, server, name, address):
        self.random, self.counts = random.Random(f"{SEED}{name}"), collections.Counter()
        self.made = server.create(name=name)
        token = self.made.request("POST", "/tokens", {"ttl_ms": 3_600_000}).ok()["token"]
        self.sandbox = Sandbox(server.with_key(token), self.made.id)
        self.sandbox.out("touch /tmp/never-restarted")
        self.steady = Job(self.sandbox, argv=["python3", "-c", TRAFFIC, address])
        self.files = {}

    def write(self):
        name, content = secrets.token_hex(4), self.random.randbytes(self.random.randrange(100_000))
        if len(self.files) > 50:
            name = self.random.choice(list(self.files))
            assert insist(lambda: self.sandbox.get(name)).body == self.files.pop(name)
        if reply := attempt(lambda: self.sandbox.put(name, content)):
            self.files[name] = content
        return reply

    def run(self):
        nonce = secrets.token_hex(4)
        body = {"command": f"echo {nonce}"}
        reply = attempt(lambda: self.sandbox.request("POST", "/exec", body))
        assert not reply or (reply.json["stdout"], reply.json["exit_code"]) == (nonce + "\n", 0)
        return reply

    def run_in_background(self):
        count = self.random.randrange(1, 150_000)
        body = {"command": f"seq {count}; sleep 0.1; echo last >&2; exit 5", "background": True}
        if not (reply := attempt(lambda: self.sandbox.request("POST", "/exec", body))):
            return None

        def read():
            return insist(lambda: self.sandbox.request("GET", f"/jobs/{reply.json['id']}")).json

        result = wait_until(lambda: (now := read())["status"] != "running" and now, 60)
        assert (result["status"], result["exit_code"], result["stderr"]) == ("exited", 5, "last\n")
        is_whole = result["stdout"] == "".join(f"{n}\n" for n in range(1, count + 1))
        assert is_whole
        return reply

    def work(self, resting):
        while not resting.is_set():
            action = self.random.choice([self.write, self.run, self.run_in_background])
            self.counts[action.__name__, bool(action())] += 1

    def check(self):
        self.sandbox.out("test -e /tmp/never-restarted")
        self.steady.request("DELETE").ok()
        result = self.steady.result()
        numbers = sorted(map(int, (result["stdout"] + result["stderr"]).split()))
        assert (result["status"], result["truncated"]) == ("cancelled", False)
        assert numbers and numbers == list(range(len(numbers)))
        assert all(int(line) % 2 for line in result["stderr"].split())
        self.made.request("POST", "/stop").ok()
        assert all(self.made.get(name).body == content for name, content in self.files.items())


@pytest.mark.root
@pytest.mark.chaos
@pytest.mark.parametrize("backend", ["local", "docker"], indirect=True)
def test_crashes_and_restarts_lose_nothing(backend, serve):
    choose = random.Random(SEED)
    events = ["restart"] * RESTARTS + choose.choices(["super", "core", "proxy"], k=KILLS)
    choose.shuffle(events)
    with serving("127.0.0.2", Echo) as echo, ThreadPoolExecutor() as pool:
        policy = backend.policy(
            egress=[echo.address], teardown="stop", timeout="1h", max_output="4m"
        )
        server = serve(
            policy | tenants(ops={"admin": True, "max_rate": "none", "max_audit": "16g"})
        )
        server.key, server.may_restart, resting = "ops", True, threading.Event()
        users = [Tenant(server, name, echo.address) for name in "abc"]
        working = [pool.submit(user.work, resting) for user in users]

        def strike(role):
            return any(
                [kill_if_there(pid) for pid in children(server.process.pid, f"cordon-{role}")]
            )

        try:
            for event in events:
                time.sleep(choose.random() * 0.3)
                if event == "restart":
                    insist(lambda: server.request("POST", "/v1/restart"))
                else:
                    wait_until(lambda event=event: strike(event), 60)
                if any(each.done() for each in working):
                    break
        finally:
            resting.set()
        for each in working:
            each.result()
        insist(lambda: server.request("GET", "/v1/status"))
        assert not server.audit("end")
        for user in users:
            user.check()
    counts = sum((user.counts for user in users), collections.Counter())
    print(f"\nseed {SEED}: {dict(collections.Counter(events))}; (action, was done): {dict(counts)}")
    assert {was_done for _, was_done in counts} == {True, False}
