"""Random SIGKILLs under load leave nothing, and no caller hears of a success that did not happen.

    CHAOS_KILLS=200 CHAOS_SEED=7 ./dev test --all chaos -s

The seed fixes the kinds of victim, the pauses and each caller's requests, but not the scheduler.
"""

import collections
import contextlib
import http.client
import itertools
import os
import random
import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rig.host import (
    all_pids,
    cgroups_named,
    cgroups_of,
    children,
    descriptor_count,
    kill_if_there,
    link_of,
    proc_text,
    status_of,
    wait_until,
)
from rig.mortal import mortal_engine, policy_for, server_id_of
from rig.server import Client, Sandbox, Stream, UnixConnection

KILLS = int(os.environ.get("CHAOS_KILLS", 20))
SEED = int(os.environ.get("CHAOS_SEED", 1))
KILLS_PER_ROUND = 10
MONITOR_KILLS = int(os.environ.get("CHAOS_MONITOR_KILLS", 5))
VICTIMS = ["supervisor", "core", "runner", "launcher", "engine", "monitor"]
PROFILES = ["default", "local"]
CONTENT = random.Random(0).randbytes(2 << 20)


class Caller:
    """Each action returns whether it was told of success, and then checks that on the host."""

    def __init__(self, arena, profile, longest_job_s, seed):
        self.longest_job_s, self.losses = longest_job_s, 0
        self.arena, self.profile, self.random = arena, profile, random.Random(seed)
        self.client, self.sandbox = Client(arena.url), None
        self.outcomes, self.proven = collections.Counter(), []

    def script(self, nonce):
        """The proof comes last, so a job that is cut short has printed all and proved nothing."""
        pause = self.random.random() * self.longest_job_s
        return f"echo {nonce}; sleep {pause:.3f} && : > /proof/{nonce}"

    def prove(self, nonce, output):
        assert output == f"{nonce}\n" and (self.arena.proof / nonce).exists()
        (self.arena.proof / nonce).unlink()
        self.proven.append(nonce)
        return True

    def judge(self, nonce, result, output):
        if result["status"] == "exited" and result["exit_code"] == 0:
            return self.prove(nonce, output)
        self.losses += result["status"] == "sandbox_lost"
        assert result["status"] != "sandbox_lost" or result["message"], result
        return False

    def accepted(self, reply):
        assert reply.status in (200, 201, 204, 404, 409, 503), reply.body
        if reply.status == 404:
            self.sandbox = None
        return reply.status < 300

    def run(self, nonce):
        reply = self.client.run(self.script(nonce), profile=self.profile)
        return self.accepted(reply) and self.judge(nonce, reply.json, reply.json["stdout"])

    def create(self, _):
        reply = self.client.request("POST", "/v1/sandboxes", {"profile": self.profile})
        if self.accepted(reply):
            self.sandbox = Sandbox(self.client, reply.json["id"])
            self.proven.append(self.sandbox.id)
        return bool(self.sandbox)

    def exec(self, nonce):
        reply = self.sandbox.request("POST", "/exec", {"command": self.script(nonce)})
        return self.accepted(reply) and self.judge(nonce, reply.json, reply.json["stdout"])

    def stream(self, nonce):
        body = {"command": self.script(nonce), "stream": True}
        connection = self.client.send("POST", self.sandbox.path + "/exec", body)
        try:
            events = list(Stream(connection))
        except (AssertionError, ValueError):  # refused, or cut within an event
            return False
        output = "".join(data["data"] for name, data in events if name == "stdout")
        return any(name == "result" and self.judge(nonce, data, output) for name, data in events)

    def command(self, nonce):
        done = self.client.cordon("exec", self.sandbox.id, "--", "sh", "-c", self.script(nonce))
        return done.returncode == 0 and self.prove(nonce, done.stdout)

    def upload(self, nonce):
        path = self.arena.proof / nonce
        try:
            is_told = self.accepted(self.sandbox.put(f"/proof/{nonce}", CONTENT))
            assert path.read_bytes() == CONTENT if path.exists() else not is_told
            return is_told
        finally:
            path.unlink(missing_ok=True)

    def download(self, _):
        reply = self.sandbox.get("/proof/content")
        assert reply.status != 200 or reply.body == CONTENT
        return self.accepted(reply)

    def remove(self, _):
        sandbox, self.sandbox = self.sandbox, None
        if not self.accepted(sandbox.request("DELETE")):
            return False
        assert not cgroups_of(sandbox.id) and not self.arena.engine_has(sandbox.id)
        return True

    def work(self, resting):
        actions = [self.run, self.exec, self.stream, self.command]
        actions += [self.upload, self.download, self.remove]
        while not resting.is_set():
            action = self.random.choice(actions) if self.sandbox else self.create
            succeeded = False
            # A new server removes the old one's socket before it makes its own.
            with contextlib.suppress(ConnectionError, FileNotFoundError, http.client.HTTPException):
                succeeded = action(secrets.token_hex(8))
            self.outcomes[action.__name__, succeeded] += 1
            if not succeeded:
                time.sleep(0.05)


class Arena:
    def __init__(self, engine, serve, folder, bin_dir):
        self.engine, self.serve, self.folder, self.bin_dir = engine, serve, folder, bin_dir
        self.proof = folder / "proof"
        self.proof.mkdir()
        self.proof.chmod(0o1777)
        (self.proof / "content").write_bytes(CONTENT)
        self.url = f"unix:{folder}/socket"
        mounts = [{"host": str(self.proof), "path": "/proof", "writable": True}]
        self.policy = policy_for(engine, mounts=mounts) | {"listen": [self.url]}
        self.policy["keyless"] = {"max_sandboxes": 256}
        self.stillborn = 0
        self.start_server()
        self.server_id = server_id_of(self.server)
        self.engine_is_up = threading.Event()
        self.engine_is_up.set()
        self.baseline = wait_until(self.resting_descriptors, 30)

    def start_server(self):
        self.server = self.serve(self.policy, directory=self.folder, bin_dir=self.bin_dir)
        self.server.may_restart = True

    def restart_engine(self):
        self.engine.start()
        self.engine_is_up.set()

    def engine_has(self, sandbox_id):
        """False too if it cannot say."""
        with (
            contextlib.closing(UnixConnection(self.engine.socket, timeout=1)) as connection,
            contextlib.suppress(OSError, http.client.HTTPException),
        ):
            connection.request("GET", f"/containers/cordon-{sandbox_id}/json")
            return connection.getresponse().status == 200
        return False

    def sandboxed(self):
        local = [pid for pid in all_pids() if self.server_id in proc_text(pid, "cgroup")]
        return local + self.engine.processes()

    def targets(self, kind):
        if kind == "runner":
            return [p for p in self.sandboxed() if status_of(p).get("NSpid", "").endswith("\t1")]
        return children(self.server.process.pid, f"cordon-{kind[:5]}")

    def kill(self, kind, choose, pool):
        if kind == "monitor":
            self.server.process.kill()
            self.server.process.wait()
            self.start_server()
        elif kind == "engine":
            assert self.engine_is_up.wait(180)
            time.sleep(0.5 + choose.random())
            self.engine_is_up.clear()
            self.engine.kill()
            pool.submit(self.restart_engine)
        else:
            luck, wants_busy = choose.random(), choose.random() < 0.7

            def strike():
                pids = self.targets(kind)
                if kind == "runner" and wants_busy:
                    pids = [pid for pid in pids if children(pid)]
                return pids and kill_if_there(pids[int(luck * len(pids))])

            wait_until(strike, 60)

    def resting_descriptors(self):
        """Those of each service, or None if there is a launcher or a sweep."""
        counts = []
        for _ in range(2):
            time.sleep(0.1)
            if not self.server.is_at_rest():
                return None
            counts.append([descriptor_count(pid) for pid in self.server.services.values()])
        return counts[0] == counts[1] and counts[0]

    def leftovers(self, spared=()):
        ours = [p for p in all_pids() if Path(link_of(p, "exe")).parent == self.bin_dir]
        pids = {*ours, *self.sandboxed()} - {*spared}
        found = {
            "processes": [(pid, proc_text(pid, "cmdline")) for pid in pids],
            "containers": self.engine.containers(),
            "volumes": self.engine.docker("volume", "ls", "-q"),
            "cgroups": cgroups_named(f"cordon-{self.server_id}") + self.engine.cgroups(),
            "directories": list(self.server.state_dir.glob("cordon-*")),
        }
        return {kind: things for kind, things in found.items() if things}

    def remains(self):
        found = self.leftovers(self.server.services.values())
        if (now := self.resting_descriptors()) != self.baseline:
            found["descriptors"] = now, self.baseline
        return found

    def settle(self):
        """Nobody calls `gc`: the server must tidy up by itself."""
        assert self.engine_is_up.wait(180)
        for profile in PROFILES:
            assert self.server.run("echo on", profile=profile).ok()["stdout"] == "on\n"
        for sandbox in self.server.sandboxes():
            Sandbox(self.server, sandbox["id"]).request("DELETE")
        deadline = time.monotonic() + 60
        while remains := self.remains():
            if "containers" not in remains:
                self.stillborn += self.engine.clear_stillborn()
            assert time.monotonic() < deadline, f"{remains}\n{self.server.log[-3000:]}"
            time.sleep(0.2)
        assert [self.server.quota(name)["used"] for name in ["sandboxes", "jobs"]] == [0, 0]


def plan_round(number, choose):
    """Every other round spares the monitor, whose death would hide a descriptor that it leaked."""
    kinds = VICTIMS[:-1] if number % 2 else VICTIMS
    plan = kinds + choose.choices(kinds, k=KILLS_PER_ROUND - len(kinds))
    choose.shuffle(plan)
    return plan


@pytest.fixture
def mortal():
    with mortal_engine() as engine:
        yield engine


@pytest.mark.root
@pytest.mark.chaos
def test_a_killed_monitor_leaves_nothing_running(mortal, bin_copy, serve, folder):
    """It looks before the next server starts, whose sweep would hide what was left."""
    choose, arena = random.Random(SEED), Arena(mortal, serve, folder, bin_copy)
    callers = [Caller(arena, profile, 1, f"{SEED}/{i}") for i, profile in enumerate(PROFILES * 2)]
    for _ in range(MONITOR_KILLS):
        resting = threading.Event()
        for profile in PROFILES:
            arena.server.create(profile=profile).exec("sleep 500", background=True)
        with ThreadPoolExecutor(len(callers)) as pool:
            working = [pool.submit(caller.work, resting) for caller in callers]
            time.sleep(choose.random() / 2)
            resting.set()
            assert arena.sandboxed() and mortal.containers()
            arena.server.process.kill()
        for each in working:
            each.result()
        arena.server.process.wait()
        deadline = time.monotonic() + 60
        while left := arena.leftovers():
            assert time.monotonic() < deadline, left
            time.sleep(0.1)
        arena.start_server()


@pytest.mark.root
@pytest.mark.chaos
def test_random_kills_leave_nothing_and_mislead_nobody(mortal, bin_copy, serve, folder):
    choose, kills = random.Random(SEED), collections.Counter()
    arena = Arena(mortal, serve, folder, bin_copy)
    # Quick jobs keep sandboxes coming and going, and slow ones are there when a kill lands.
    kinds = itertools.product(PROFILES, [0.05, 0.05, 1, 2])
    callers = [Caller(arena, *kind, f"{SEED}/{i}") for i, kind in enumerate(kinds)]
    for number in range(-(-KILLS // KILLS_PER_ROUND)):
        resting = threading.Event()
        with ThreadPoolExecutor(len(callers) + 1) as pool:
            working = [pool.submit(caller.work, resting) for caller in callers]
            try:
                for kind in plan_round(number, choose):
                    time.sleep(0.2 + choose.random())
                    arena.kill(kind, choose, pool)
                    kills[kind] += 1
            finally:
                resting.set()
        for each in working:
            each.result()
        arena.settle()

    log = arena.server.audit_path.read_text()
    assert [each for caller in callers for each in caller.proven if each not in log] == []
    losses = sum(caller.losses for caller in callers)
    print(f"\nseed {SEED}, kills: {dict(kills)}, jobs told of sandbox_lost: {losses}")
    assert losses
    print(f"the killed engine lost track of {arena.stillborn} containers that it was starting")
    for profile in PROFILES:
        sum_ = sum((c.outcomes for c in callers if c.profile == profile), collections.Counter())
        names = sorted({name for name, _ in sum_})
        print(profile, "(true successes/failures):", end=" ")
        print(", ".join(f"{name} {sum_[name, True]}/{sum_[name, False]}" for name in names))
        assert {succeeded for _, succeeded in sum_} == {True, False}
