"""Stubs for a server's processes. Each hands its descriptors to the test, which plays its part."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
import time

import msgpack

from rig.host import BUILD, proc_text, wait_until
from rig.server import tenants

WIRE = json.loads(subprocess.check_output(BUILD / "tests/schema"))
SCHEMA = WIRE["messages"]
TYPES = list(SCHEMA)
REQUESTS = TYPES[TYPES.index("AUTH") : TYPES.index("RESTART") + 1]
# Neither a supervisor nor a runner ever sends or receives these, so one state is enough for them.
INTERNAL = TYPES[TYPES.index("SERVER") : TYPES.index("AUTH")] + TYPES[TYPES.index("START") :]
EXTERNAL = [kind for kind in TYPES if kind not in INTERNAL]
ENDINGS = ["TENANT", "OFFER", "TOKEN", "DONE", "RESULT", "ERROR"]
BLANKS = {"number": 0, "bool": False, "text": "", "bytes": b"", "strings": []}
HELD = ["SANDBOXES", "MEMORY", "MILLICPUS", "JOBS", "QUEUED", "CONNECTIONS"]
PATIENCE_S = 30

# Ids that the rig keeps for itself.
OWN_CALL, MARKER = WIRE["BROKER_CALLS_MAX"] - 2, WIRE["BROKER_CALLS_MAX"] - 1

# Python refuses to start with a directory as its input, which a service's empty root is.
SCRIPT = """#!/bin/sh
''''test -d /proc/self/fd/0 && exec </dev/null; exec /usr/bin/python3 -IS "$0" "$@" #'''
"""

STUB = (
    SCRIPT
    + """\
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
)

# With which a message makes sense wherever it is in turn.
SENSIBLE = {
    "argv": ["true"],
    "path": "file",
    "bytes": b"x",
    "signal": 15,
    "credit": WIRE["CREDIT_MIN"],
}


def play(bin_dir, name, source):
    """Puts Python in the place of one of the programs."""
    head = (BUILD / "tests/scripted").read_bytes() + b"\0" if name == "cordon-runner" else b""
    (bin_dir / name).write_bytes(head + source.encode())


def framed(items):
    body = msgpack.packb([*items, None])
    return struct.pack(">I", len(body)) + body


def short(name):
    """`start.image` may be called `image`."""
    return name.rpartition(".")[2]


def values_of(kind, /, **given):
    """Takes from `given` the fields that this type has."""
    known = SENSIBLE | given
    return [known.get(name, known.get(short(name), BLANKS[form])) for name, form, _ in SCHEMA[kind]]


def frame(kind, call, /, **given):
    return framed([TYPES.index(kind), call, *values_of(kind, **given)])


def malformed(kind, call, **given):
    """Yields each way to break one field of the message, with what the core must call it."""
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
        *values, end = values
        assert end is None
        self.kind, self.call = TYPES[number], call
        self.fields = dict(zip([name for name, _, _ in SCHEMA[self.kind]], values, strict=True))

    def __getitem__(self, name):
        if name not in self.fields:
            [name] = [each for each in self.fields if short(each) == name]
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
    """The other end has closed the channel."""


class Channel:
    def __init__(self, channel):
        self.channel, self.fds = channel, []
        self.channel.settimeout(PATIENCE_S)

    def close(self):
        self.channel.close()
        self.drop_fds()

    def drop_fds(self):
        while self.fds:
            os.close(self.fds.pop())

    def take_socket(self):
        """The next of those that came with the messages."""
        return socket.socket(fileno=self.fds.pop(0))

    def write(self, *frames):
        """In one piece, so the other end takes them all before anything else can happen."""
        with contextlib.suppress(ConnectionError):
            self.channel.sendall(b"".join(frames))

    def send(self, kind, call, /, **fields):
        self.write(frame(kind, call, **fields))

    def read(self, size):
        data = b""
        while len(data) < size:
            try:
                piece, fds, _, _ = socket.recv_fds(self.channel, size - len(data), 64)
            except ConnectionError:
                raise Closed from None
            if not piece:
                raise Closed
            data += piece
            self.fds += fds
        return data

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


class Puppet(Channel):
    def __init__(self, listener):
        self.line, _ = listener.accept()
        self.line.settimeout(PATIENCE_S)
        _, fds, _, _ = socket.recv_fds(self.line, 1, 8)
        self.sockets = [socket.socket(fileno=fd) for fd in fds]
        super().__init__(self.sockets[0])
        self.greeting = self.receive()

    def close(self):
        super().close()
        for each in *self.sockets, self.line:
            each.close()

    def await_kill(self):
        self.until_closed()
        assert self.line.recv(1) == b""
        self.close()


class Supervisor(Puppet):
    def __init__(self, listener, server):
        super().__init__(listener)
        self.server = server

    def tell(self, *frames):
        """Returns all that the core said before it had dealt with them."""
        marker = frame("AUTH", MARKER, key="admin", free=True)
        self.write(*frames, marker)
        seen = self.until(MARKER)[:-1]
        # Work waits for the store to write its line.
        self.server.await_store()
        self.write(marker)
        return seen + self.until(MARKER)[:-1]

    def ask(self, kind, /, **fields):
        self.send(kind, OWN_CALL, **fields)
        return [each for each in self.until(OWN_CALL) if each.call == OWN_CALL]

    def show(self, *fds):
        """Returns the peer token that the monitor gives for these descriptors."""
        peers = self.sockets[1]
        peers.settimeout(PATIENCE_S)
        socket.send_fds(peers, [b"."], fds) if fds else peers.send(b".")
        return peers.recv(1024).decode().removesuffix("\0")


class Runner(Puppet):
    def attestation(self):
        honest = {"fingerprint": self.greeting["fingerprint"], "pid": 1}
        honest |= {"uid": self.uid, "gid": self.gid}
        return honest | {"no_new_privs": True, "seccomp": True, "root_read_only": True}


def listen_at(path):
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o666)
    listener.listen()
    listener.settimeout(PATIENCE_S)
    return listener


def launchers_of(server):
    """Sweepers too, and any child that has yet to exec or to be reaped."""
    pid = server.process.pid
    found = proc_text(pid, f"task/{pid}/children").split()
    others = re.compile("cordon-(core|store|supervisor|proxy)|/usr/bin/python3")
    return [int(each) for each in found if not others.match(proc_text(each, "cmdline"))]


class Rig:
    """The host has room for two sandboxes. One is a bystander's, and the other is for `liar`."""

    def __init__(self, local, serve, bin_dir, folder, **liar):
        self.listeners = {role: listen_at(folder / role) for role in ["supervisor", "runner"]}
        stubs = {
            "supervisor": STUB.format(fds=[3, 5, 6, 7], path=str(folder / "supervisor")),
            "runner": STUB.format(fds=[0], path="/stubs/runner"),
        }
        for role, source in stubs.items():
            play(bin_dir, f"cordon-{role}", source)
        shutil.copy(BUILD / "tests/broker-hasty", bin_dir / "cordon-broker")
        self.socket_path = str(folder / "api")
        policy = local.policy(mounts=[{"host": str(folder / "runner"), "path": "/stubs/runner"}])
        policy |= tenants(liar=liar, bystander={}, admin={"admin": True})
        policy |= {"host": {"max_sandboxes": 2}, "drain": "10m"}
        policy |= {"listen": ["127.0.0.1:0", f"unix:{self.socket_path}"]}
        self.policy = policy
        self.server = serve(policy, bin_dir=bin_dir)
        self.server.may_restart = True
        self.runners, self.log_seen = [], 0
        self.supervisor = Supervisor(self.listeners["supervisor"], self.server)
        self.bystander = self.create("bystander")

    def close(self):
        self.server.process.send_signal(signal.SIGINT)
        wait_until(lambda: not launchers_of(self.server), PATIENCE_S)
        for each in self.supervisor, *self.runners, *self.listeners.values():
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
        """Returns why the core closed its channel."""
        self.supervisor.await_kill()
        self.supervisor = Supervisor(self.listeners["supervisor"], self.server)
        [why] = wait_until(lambda: re.findall("restarting the supervisor: (.*)", self.news()))
        return why

    def meet_runner(self):
        """That of the sandbox just asked for. It has its SETUP, and has said nothing."""
        runner = Runner(self.listeners["runner"])
        credentials = runner.line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        _, runner.uid, runner.gid = struct.unpack("3I", credentials)
        self.runners.append(runner)
        return runner

    def create(self, key="liar", call=OWN_CALL, name="box"):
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
        self.supervisor.send("EXEC", OWN_CALL, key=key, sandbox=runner.id, argv=["honest"])
        order = runner.receive()
        assert (order.kind, order.fields.get("argv")) == ("RUN_JOB", ["honest"]), order
        runner.write(frame("DATA", order.call, stream=1), frame("RESULT", order.call))
        assert summary(self.supervisor.until(OWN_CALL), OWN_CALL) == f"{first}DATA exited"

    def clear(self):
        """Removes what the liar has. Nothing may then be counted but the bystander's sandbox."""
        for sandbox in reversed(self.supervisor.ask("LIST", key="liar")[:-1]):
            self.supervisor.ask("REMOVE", key="liar", sandbox=sandbox["id"])
        wait_until(lambda: self.held("liar") == [0] * len(HELD))
        wait_until(lambda: self.held("") == self.held("bystander"))
        assert self.held("")[0] == 1
        # A runner that was launched and never met must not be taken for the next.
        wait_until(lambda: len(launchers_of(self.server)) == 1)
        self.listeners["runner"].settimeout(0)
        with contextlib.suppress(BlockingIOError):
            while True:
                self.listeners["runner"].accept()[0].close()
        self.listeners["runner"].settimeout(PATIENCE_S)
        while self.runners[1:]:
            self.runners.pop().close()

    def check_unharmed(self):
        self.clear()
        self.check_works(self.bystander, "bystander")
