"""A server's whole life, again and again, with other allocations failing each time.

The suite tries a seeded sample. ALLOCATION_SAMPLE=all tries every allocation, and a list such as
core:120:1,launcher:7:40 (whose, the first to fail, how many in a row) tries those.
"""

import contextlib
import http.client
import os
import pwd
import random
import re
import shutil
import signal
import socket
import struct
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rig.host import BUILD, IS_SANITIZED, cgroups_of, children, cordon, is_alive, wait_until
from rig.origin import Echo, free_ports, serving, span
from rig.server import Client, Server, hashed

SAMPLE = os.environ.get("ALLOCATION_SAMPLE", "")
SAMPLE_SIZE = 24 if IS_SANITIZED else 60
PROGRAMS = {name: f"cordon-{name}" for name in ["setup", "broker", "core", "store"]}
PROGRAMS["launcher"] = "cordon-launch-local"
BURST = 40
USER = pwd.getpwuid(os.geteuid()).pw_name

# Each failure spoils one try at most.
TRIES = BURST + 2


class Exited(Exception):
    """The server gave up, which it may."""


class Refused(Exception):
    """Worth another try."""


class Impatient(Client):
    def connect(self):
        connection = super().connect()
        connection.timeout = 30
        try:
            connection.connect()
        except FileNotFoundError:
            raise Refused from None
        return connection


class StarvedServer(Server):
    def __init__(self, *args, **options):
        try:
            super().__init__(*args, **options)
        except AssertionError:
            if self.process.poll() is None:
                self.process.kill()
                raise


def write_rations(bin_dir, whose=None, first=1, count=0):
    for each, program in PROGRAMS.items():
        failing = (first, first + count - 1) if each == whose else (1, 0)
        (bin_dir / f"{program}.ration").write_bytes(struct.pack("3Q", 0, *failing))


def allocations(bin_dir, whose):
    return struct.unpack_from("Q", (bin_dir / f"{PROGRAMS[whose]}.ration").read_bytes())[0]


class Life:
    """Each step is tried until it succeeds, and what it then claims is checked."""

    def __init__(self, directory, local, bin_dir, origin, ports, *failure):
        self.marks, self.bin_dir = directory / "marks", directory / "bin"
        self.marks.mkdir()
        self.marks.chmod(0o777)
        shutil.copytree(bin_dir, self.bin_dir, copy_function=os.link)
        write_rations(self.bin_dir, *failure)
        mounts = [{"host": str(self.marks), "path": "/marks", "writable": True}]
        self.origin, self.starves_store = origin, "store" in failure
        self.base = local.policy(mounts=mounts, egress=[origin.address], ports=span(ports))
        self.base |= {"host": {"max_sandboxes": 1}}
        self.base |= {"listen": [f"unix:{directory}/api"]}
        self.serial, self.refusals, self.children = 0, 0, set()
        self.server = StarvedServer(directory, self.policy("old"), bin_dir=self.bin_dir)

    def policy(self, key):
        users = {"uids": [os.geteuid()], "per_user": True, "admin": True}
        return self.base | {"tenants": {"users": users, "keyed": {"keys": [hashed(key)]}}}

    def check_running(self):
        if self.server.process.poll() is not None:
            raise Exited

    def persist(self, step):
        for _ in range(TRIES):
            self.check_running()
            try:
                return step()
            except (Refused, ConnectionError, http.client.HTTPException):
                self.refusals += 1
        with contextlib.suppress(AssertionError):
            wait_until(self.check_running)
        raise AssertionError(f"{step.__name__} never works again")

    def ask(self, method, path, body=None, key=None, expected=(200, 201, 204)):
        reply = Impatient(self.server.url, key).request(method, path, body)
        if reply.status in expected:
            return reply
        assert reply.status == 503 or (reply.status == 404 and "/sandboxes/" in path), reply
        raise Refused

    def clear(self):
        for sandbox in self.ask("GET", "/v1/sandboxes").json["sandboxes"]:
            self.ask("DELETE", f"/v1/sandboxes/{sandbox['id']}")
            assert not cgroups_of(sandbox["id"])

    def create(self):
        found = self.ask("GET", "/v1/sandboxes").json["sandboxes"]
        sandbox = found[0] if found else self.ask("POST", "/v1/sandboxes", {}).json
        if sandbox["state"] != "ready":
            raise Refused
        self.children.update(children(self.server.process.pid) if self.refusals else [])
        return f"/v1/sandboxes/{sandbox['id']}"

    def new_mark(self):
        self.serial += 1
        return f"mark-{self.serial}."

    def job(self, key=None, path=None):
        mark = self.new_mark()
        body = {"argv": ["tee", f"/marks/{mark}"], "stdin": mark}
        result = self.ask("POST", (path or self.create()) + "/exec", body, key).json
        if result["status"] == "sandbox_lost":
            raise Refused
        assert (result["status"], result["exit_code"], result["stdout"]) == ("exited", 0, mark)
        assert (self.marks / mark).read_text() == mark

    def file(self):
        mark = self.new_mark()
        path = f"{self.create()}/files?path=/marks/{mark}"
        self.ask("PUT", path, mark)
        assert (self.marks / mark).read_text() == mark
        assert self.ask("GET", path).body == mark.encode()

    def tunnels(self):
        """In by a published port that leads to the sandbox's proxy, and out again to the origin."""
        path, mark = self.create(), self.new_mark().encode()
        result = self.ask("POST", path + "/exec", {"argv": ["printenv", "https_proxy"]}).json
        if result["status"] == "sandbox_lost":
            raise Refused
        proxy = int(result["stdout"].rpartition(":")[2])
        port = self.ask("POST", path + "/ports", {"port": proxy}).json["host_port"]
        assert self.audit("publish")
        with socket.create_connection(("127.0.0.1", port), timeout=30) as visitor:
            visitor.sendall(f"CONNECT {self.origin.address} HTTP/1.1\r\n\r\n".encode())
            with visitor.makefile("rb") as reply:
                status = reply.readline()
                if b" 200 " not in status:
                    assert re.match(rb"$|HTTP/1.1 50[23] ", status), status + reply.read()
                    raise Refused
                assert reply.readline() == b"\r\n" and self.audit("egress")
            visitor.sendall(mark)
            echo = visitor.recv(len(mark), socket.MSG_WAITALL)
            assert mark.startswith(echo)
            if echo != mark:
                raise Refused

    def token(self):
        path = self.create()
        token = self.ask("POST", path + "/tokens", {}).json["token"]
        assert self.audit("token")
        self.job(token, path)

    def queue(self):
        first = self.create()
        waiter = Impatient(self.server.url).send("POST", "/v1/sandboxes", {"stream": True})
        with contextlib.closing(waiter):
            response = waiter.getresponse()
            assert response.status in (200, 503)
            if response.readline() != b"event: progress\n":
                raise Refused
            self.ask("DELETE", first)
            if b"event: sandbox\n" not in response.read():
                raise Refused

    def reload(self):
        before = len(self.server.log)
        self.server.write_policy(self.policy("new"))
        self.server.process.send_signal(signal.SIGHUP)
        said = wait_until(
            lambda: self.check_running()
            or re.search("reloaded|old one stays|restarting the core", self.server.log[before:])
        )
        if said[0] == "restarting the core":
            raise Refused
        good, bad = ("new", "old") if said[0] == "reloaded" else ("old", "new")
        self.persist(lambda: self.ask("GET", "/v1/sandboxes", key=good))
        self.persist(lambda: self.ask("GET", "/v1/sandboxes", key=bad, expected=[401]))
        if good == "old":
            raise Refused

    def gc(self):
        self.ask("POST", "/v1/gc")

    def status(self):
        status = self.ask("GET", "/v1/status").json
        for quotas in status["host"]["quotas"], status["tenants"][0]["quotas"]:
            for name in "sandboxes", "memory", "cpus", "jobs", "queued":
                assert quotas[name]["used"] == 0, quotas

    def audit(self, *events):
        return self.server.audit(*events) if self.server.audit_path.exists() else []

    def live(self):
        process = self.server.process
        try:
            with contextlib.suppress(Exited):
                steps = [self.job, self.file, self.tunnels, self.token, self.queue, self.reload]
                for step in [*steps, self.clear, self.gc, self.status, self.create]:
                    self.persist(step)
                self.children.update(children(process.pid))
                process.send_signal(signal.SIGTERM)
            process.wait(30)
        finally:
            process.kill()
        self.check_remains()
        return self

    def check_remains(self):
        log, status = self.server.log, self.server.process.returncode
        assert "Sanitizer" not in log and "runtime error" not in log
        assert not re.search("is malformed|has a bad", log), "a peer is blamed"
        # The second is what pthread_create() makes of it.
        is_explained = re.search("memory|thread.*: Resource temporarily unavailable", log)
        assert status == 0 or (status in (1, 125) and is_explained), f"exit status {status}"
        wait_until(lambda: not any(map(is_alive, self.children)))
        made = {line["sandbox"] for line in self.audit("create")}
        wait_until(lambda: not cgroups_of(tuple(made)))
        assert {line["tenant"] for line in self.audit("create")} <= {f"users/{USER}"}
        assert "no longer allows" not in str(self.audit("end"))
        begun = str(self.audit("job", "file"))
        assert all(mark.name in begun for mark in self.marks.glob("mark-*"))
        # A store that ends takes unwritten lines with it, and the next must say so.
        has_gap = self.starves_store and any("cause" in line for line in self.audit("lost"))
        if status == 0 and "audit log cannot be written" not in log and not has_gap:
            assert {line["sandbox"] for line in self.audit("end")} == made
            assert len(self.audit("result")) == len(self.audit("job", "file"))


@pytest.fixture
def bin_copy(bin_copy):
    for whose, program in PROGRAMS.items():
        shutil.copy(BUILD / f"tests/{whose}-starved", bin_copy / program)
    return bin_copy


@pytest.fixture
def live(local, bin_copy, folder):
    ports = free_ports(8)

    def run(*failure):
        with tempfile.TemporaryDirectory(dir=folder) as name:
            directory = Path(name)
            directory.chmod(0o755)
            try:
                life = Life(directory, local, bin_copy, origin, ports, *failure).live()
            except Exception as error:
                error.add_note((directory / "log").read_text())
                raise
            is_harmed = life.refusals > 0 or life.server.process.returncode != 0
            return {whose: allocations(life.bin_dir, whose) for whose in PROGRAMS}, is_harmed

    with serving("127.0.0.1", Echo) as origin:
        yield run


def failures_to_try(whose, count, total):
    if ":" in SAMPLE:
        named = [each.split(":") for each in SAMPLE.split(",")]
        return [int(first) for who, first, many in named if (who, int(many)) == (whose, count)]
    every = range(1, total + 1)
    size = SAMPLE_SIZE if (whose, count) == ("core", 1) else SAMPLE_SIZE // 3
    # After the last sandbox's start, little is left that could make up for a failure.
    last = every[-85:-65] if (whose, count) == ("core", BURST) else []
    return every if SAMPLE == "all" else [*random.Random(count).sample(every, size), *last]


@pytest.mark.parametrize("count", [1, BURST])
@pytest.mark.parametrize("whose", PROGRAMS)
def test_a_failed_allocation_ends_in_a_refusal_or_a_clean_exit(live, whose, count):
    totals, is_harmed = live()
    assert not is_harmed

    def attempt(first):
        try:
            return live(whose, first, count)[1]
        except Exception as error:
            print(f"{whose}:{first}:{count}", repr(error), *error.__notes__, sep="\n", flush=True)
            return f"{whose}:{first}:{count}"

    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(attempt, failures_to_try(whose, count, totals[whose])))
    print(f"{len(outcomes)} of {totals[whose]} tried, and {outcomes.count(True)} were noticed")
    assert not ",".join(each for each in outcomes if isinstance(each, str))
    # Most of the launchers' are a sweeper's, on its way through cgroups that are not ours.
    assert SAMPLE or True in outcomes or (whose, count) == ("launcher", 1)


def test_no_failed_allocation_lets_in_a_uid_range_that_is_in_use(bin_copy, folder):
    policy = folder / "policy.yaml"
    nobody = pwd.getpwnam("nobody").pw_uid
    policy.write_text(
        f"{{version: 1, uid_range: {nobody - 1}-{nobody}, profiles: {{default: {{images: [a]}}}}}}"
    )

    def check(*failure):
        write_rations(bin_copy, *failure)
        return cordon("policy", "check", policy, bin_dir=bin_copy)

    assert "user nobody has the number" in check().stderr
    for first in range(1, allocations(bin_copy, "setup") + 1):
        for count in 1, BURST:
            assert check("setup", first, count).returncode in (1, 125), (first, count)
