"""A broker whose supervisor and runners hand their descriptors to the test, which plays them."""

import contextlib
import json
import re
import shutil
import signal
import socket
import struct
import subprocess
import time

import msgpack

from rig.host import BUILD, children, wait_until
from rig.server import tenants

WIRE = json.loads(subprocess.check_output(BUILD / "tests/schema"))
SCHEMA = WIRE["messages"]
TYPES = list(SCHEMA)
REQUESTS = TYPES[TYPES.index("AUTH") : TYPES.index("RESTART")]
ENDINGS = ["TENANT", "OFFER", "TOKEN", "DONE", "RESULT", "ERROR"]
BLANKS = {"number": 0, "bool": False, "text": "", "bytes": b"", "strings": []}
HELD = ["SANDBOXES", "MEMORY", "MILLICPUS", "JOBS", "QUEUED", "CONNECTIONS"]
PATIENCE_S = 30

# Ids that the rig keeps for itself.
ERRAND, MARKER = WIRE["BROKER_CALLS_MAX"] - 2, WIRE["BROKER_CALLS_MAX"] - 1

STUB = """#!/usr/bin/python3 -IS
import _socket, os
fds = {fds}
line = _socket.socket(_socket.AF_UNIX)
line.connect({path!r})
packed = b"".join(fd.to_bytes(4, "little") for fd in fds)
line.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])
for fd in {{0, 1, *fds}}:
    os.close(fd)
line.recv(1)
"""

# With which a message makes sense wherever it is in turn.
SENSIBLE = {
    "argv": ["true"],
    "path": "file",
    "bytes": b"x",
    "signal": 15,
    "credit": WIRE["CREDIT_MIN"],
}


def framed(items):
    body = msgpack.packb(items)
    return struct.pack(">I", len(body)) + body


def values_of(kind, /, **given):
    """Takes from `given` the fields that this type has."""
    known = SENSIBLE | given
    return [known.get(name, BLANKS[form]) for name, form, _ in SCHEMA[kind]]


def frame(kind, call, /, **given):
    return framed([TYPES.index(kind), call, *values_of(kind, **given)])


def malformed(kind, call, **given):
    """Yields each way to break one field of the message, with what the broker must call it."""
    head, good = [TYPES.index(kind), call], values_of(kind, **given)
    yield framed([*head, *good, 0]), f"{kind} has the wrong number of fields"
    if good:
        yield framed([*head, *good[:-1]]), f"{kind} has the wrong number of fields"
    for at, (name, form, most) in enumerate(SCHEMA[kind]):
        unit = {"text": "x", "bytes": b"x", "strings": [""]}.get(form)
        too_much = unit * (most + 1) if unit else most + 1
        yield framed([*head, *good[:at], too_much, *good[at + 1 :]]), f"{kind} has a bad {name}"


class Message:
    def __init__(self, number, call, *values):
        self.kind, self.call = TYPES[number], call
        self.fields = dict(zip([name for name, _, _ in SCHEMA[self.kind]], values, strict=True))

    def __getitem__(self, name):
        return self.fields[name]

    def __str__(self):
        """Its type, or for an error or a result, which one."""
        if self.kind == "ERROR":
            return WIRE["errors"][self["code"]]
        return WIRE["statuses"][self["status"]] if self.kind == "RESULT" else self.kind

    def __repr__(self):
        return f"{self.kind}({self.call}, {self.fields})"


def summary(messages, call=None):
    """In a word each, and a run of the same word once."""
    words = [str(each) for each in messages if call in (None, each.call)]
    return " ".join(word for at, word in enumerate(words) if words[at - 1 : at] != [word])


class Closed(Exception):
    """The broker has closed the channel."""


class Puppet:
    def __init__(self, door):
        self.line, _ = door.accept()
        _, fds, _, _ = socket.recv_fds(self.line, 1, 8)
        self.sockets = [socket.socket(fileno=fd) for fd in fds]
        self.channel = self.sockets[0]
        self.channel.settimeout(PATIENCE_S)
        self.reader = self.channel.makefile("rb")
        self.greeting = self.receive()

    def close(self):
        for each in self.reader, *self.sockets, self.line:
            each.close()

    def write(self, *frames):
        """In one piece, so the broker takes them all before anything else can happen."""
        with contextlib.suppress(ConnectionError):
            self.channel.sendall(b"".join(frames))

    def send(self, kind, call, /, **fields):
        self.write(frame(kind, call, **fields))

    def read(self, size):
        with contextlib.suppress(ConnectionError):
            if len(data := self.reader.read(size)) == size:
                return data
        raise Closed

    def receive(self):
        deadline = time.monotonic() + PATIENCE_S
        while True:
            assert time.monotonic() < deadline, "nothing comes but pings"
            message = Message(*msgpack.unpackb(self.read(*struct.unpack(">I", self.read(4)))))
            if message.kind != "PING":
                return message
            self.send("PONG", 0)

    def until(self, call, kinds=ENDINGS):
        seen = [self.receive()]
        while seen[-1].call != call or seen[-1].kind not in kinds:
            seen.append(self.receive())
        return seen

    def until_closed(self):
        seen = []
        with contextlib.suppress(Closed):
            while True:
                seen.append(self.receive())
        return seen


class Supervisor(Puppet):
    def tell(self, *frames):
        """Returns all that the broker said before it had dealt with them."""
        self.write(*frames, frame("AUTH", MARKER, key="admin", free=True))
        return self.until(MARKER)[:-1]

    def ask(self, kind, /, **fields):
        self.send(kind, ERRAND, **fields)
        return [each for each in self.until(ERRAND) if each.call == ERRAND]

    def show(self, *fds):
        """Returns the pass that the broker gives for these descriptors."""
        desk = self.sockets[1]
        desk.settimeout(PATIENCE_S)
        socket.send_fds(desk, [b"."], fds) if fds else desk.send(b".")
        return desk.recv(1024).decode().removesuffix("\0")


class Runner(Puppet):
    def attestation(self):
        honest = {"version": 1, "pid": 1, "uid": self.uid, "gid": self.gid}
        return honest | {"no_new_privs": True, "seccomp": True, "root_read_only": True}


def open_door(path):
    door = socket.socket(socket.AF_UNIX)
    door.bind(str(path))
    path.chmod(0o666)
    door.listen()
    door.settimeout(PATIENCE_S)
    return door


class Stage:
    """The host has room for two sandboxes. One is a bystander's, and the other is for `liar`."""

    def __init__(self, local, serve, bin_dir, folder, **liar):
        self.doors = {role: open_door(folder / role) for role in ["supervisor", "runner"]}
        stubs = {
            "supervisor": STUB.format(fds=[3, 4, 5, 6], path=str(folder / "supervisor")),
            "runner": STUB.format(fds=[0], path="/doors/runner"),
        }
        for role, source in stubs.items():
            (bin_dir / f"cordon-{role}").write_text(source)
        shutil.copy(BUILD / "tests/broker-hasty", bin_dir / "cordon-broker")
        self.socket_path = str(folder / "api")
        policy = local.policy(mounts=[{"host": str(folder), "path": "/doors"}])
        policy |= tenants(liar=liar, bystander={}, admin={"admin": True})
        policy |= {"host": {"max_sandboxes": 2}, "drain": "10m"}
        policy |= {"listen": ["127.0.0.1:0", f"unix:{self.socket_path}"]}
        self.policy = policy
        self.server = serve(policy, bin_dir=bin_dir)
        self.server.may_restart_supervisor = True
        self.runners, self.log_seen = [], 0
        self.supervisor = Supervisor(self.doors["supervisor"])
        self.bystander = self.create("bystander")

    def close(self):
        self.server.process.send_signal(signal.SIGINT)
        wait_until(lambda: not children(self.server.process.pid, "cordon-launcher"), PATIENCE_S)
        for each in self.supervisor, *self.runners, *self.doors.values():
            each.close()
        self.server.process.wait(PATIENCE_S)

    def set_profile(self, **settings):
        """Over those that it started with."""
        profiles = {"default": self.policy["profiles"]["default"] | settings}
        said = self.server.reload(self.policy | {"profiles": profiles})
        assert said.startswith("reloaded"), said

    def news(self):
        """What the log has gained."""
        log = self.server.log
        news, self.log_seen = log[self.log_seen :], len(log)
        return news

    def replace_supervisor(self):
        """Returns why the broker closed its channel."""
        self.supervisor.until_closed()
        self.supervisor.close()
        self.supervisor = Supervisor(self.doors["supervisor"])
        [why] = re.findall("restarting the supervisor: (.*)", self.news())
        return why

    def meet_runner(self):
        """That of the sandbox just asked for. It has its SETUP, and has said nothing."""
        runner = Runner(self.doors["runner"])
        credentials = runner.line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        _, runner.uid, runner.gid = struct.unpack("3I", credentials)
        self.runners.append(runner)
        return runner

    def create(self, key="liar", call=ERRAND, name="box"):
        self.supervisor.send("CREATE", call, key=key, name=name)
        runner = self.meet_runner()
        runner.send("ATTEST", 0, **runner.attestation())
        *_, sandbox, done = self.supervisor.until(call)
        assert done.kind == "DONE", done
        runner.id = sandbox["id"]
        return runner

    def held(self, tenant):
        figures = self.supervisor.ask("STATUS", key="admin", all=True)[:-1]
        values = {each["which"]: each["value"] for each in figures if each["tenant"] == tenant}
        return [values.get(WIRE[f"COUNTER_{name}"], 0) for name in HELD]

    def check_works(self, runner, key, first=""):
        """The runner has been sent nothing, and a job goes there and back."""
        self.supervisor.send("EXEC", ERRAND, key=key, sandbox=runner.id, argv=["honest"])
        order = runner.receive()
        assert (order.kind, order.fields.get("argv")) == ("RUN_JOB", ["honest"]), order
        runner.write(frame("DATA", order.call, stream=1), frame("RESULT", order.call))
        assert summary(self.supervisor.until(ERRAND), ERRAND) == f"{first}DATA exited"

    def clear(self):
        """Removes what the liar has. Nothing may then be counted but the bystander's sandbox."""
        for sandbox in reversed(self.supervisor.ask("LIST", key="liar")[:-1]):
            self.supervisor.ask("REMOVE", key="liar", sandbox=sandbox["id"])
        wait_until(lambda: self.held("liar") == [0] * len(HELD))
        wait_until(lambda: self.held("") == self.held("bystander"))
        assert self.held("")[0] == 1
        # A runner that was launched and never met must not be taken for the next.
        wait_until(lambda: len(self.broker_children()) == 2)
        self.doors["runner"].settimeout(0)
        with contextlib.suppress(BlockingIOError):
            while True:
                self.doors["runner"].accept()[0].close()
        self.doors["runner"].settimeout(PATIENCE_S)
        while self.runners[1:]:
            self.runners.pop().close()

    def broker_children(self):
        pid = self.server.process.pid
        with open(f"/proc/{pid}/task/{pid}/children") as listing:
            return listing.read().split()

    def check_unharmed(self):
        self.clear()
        self.check_works(self.bystander, "bystander")
