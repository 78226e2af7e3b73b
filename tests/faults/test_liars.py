"""The core, beside a supervisor or a runner that has been taken over."""

import json
import re

import pytest

from rig.host import wait_until
from rig.puppets import SCHEMA, SCRIPT, TYPES, WIRE, play, values_of
from rig.server import tenants

FIELDS = {
    kind: {name: value for (name, _, _), value in zip(fields, values_of(kind), strict=True)}
    for kind, fields in SCHEMA.items()
}

PREAMBLE = f"""{SCRIPT.replace(" -IS", "")}
import os, socket, struct, sys, time
import msgpack

TYPES = {TYPES}
FIELDS = {FIELDS}
FINGERPRINT = {WIRE["LASTING_FINGERPRINT"]!r}

def send(name, id, *fields):
    frame = msgpack.packb([TYPES.index(name), id, *fields, None])
    channel.sendall(struct.pack(">I", len(frame)) + frame)

def say(kind, id, /, **given):
    send(kind, id, *(FIELDS[kind] | given).values())

def receive():
    size, = struct.unpack(">I", channel.recv(4, socket.MSG_WAITALL) or os._exit(0))
    kind, *rest, _ = msgpack.unpackb(channel.recv(size, socket.MSG_WAITALL))
    return TYPES[kind], *rest
"""

RUNNER = """
channel = socket.socket(fileno=0)
receive()
walls = dict.fromkeys(["no_new_privs", "seccomp", "root_read_only"], True)
say("ATTEST", 0, fingerprint=FINGERPRINT, pid=1, uid=os.getuid(), gid=os.getgid(), **walls)
while True:
    name, id, *fields = receive()
    if name == "PING":
        say("PONG", 0)
    elif name == "RUN_JOB":
        exec(fields[1][-1])
"""

HONEST = "send('DATA', id, 1, b'hi'); say('RESULT', id, signal=0)"


def replace(bin_copy, name, source):
    play(bin_copy, name, PREAMBLE + source)


@pytest.fixture
def lying_runner(local, serve, bin_copy):
    """A server whose runners take each command for Python to run on their channel."""
    replace(bin_copy, "cordon-runner", RUNNER)
    return serve(local.policy(), bin_dir=bin_copy)


@pytest.mark.parametrize(
    "lie",
    [
        "channel.sendall(b'\\xff' * 4)",
        "channel.sendall(b'\\0\\0\\0\\5\\xdd\\xff\\xff\\xff\\xff')",
        "send('DATA', id + 1, 1, b'x')",
        "send('DATA', id, 0, b'x')",
        "send('DATA', id, 1, b'x' * 1001)",
        "send('CREDIT', id, 1 << 20)",
        "send('ERROR', id, 1, 'log in again', 0)",
        "say('PONG', 0)",
        "send('ADOPTED', id, True)",
        "send('LIST', 0, '', '', False)",
    ],
)
def test_a_runner_that_breaks_the_protocol_loses_its_own_sandbox_only(lying_runner, lie):
    liar, bystander = lying_runner.create(), lying_runner.create()
    assert liar.out(HONEST) == "hi"
    result = liar.exec(lie, max_output_bytes=1000)
    assert result["status"] == "sandbox_lost" and "broke the protocol" in result["message"]
    assert bystander.out(HONEST) == "hi"


def test_a_runner_cannot_send_beyond_its_credit(lying_runner):
    stream = lying_runner.create().stream("for _ in range(2000): send('DATA', id, 1, bytes(65536))")
    wait_until(lambda: "broke the protocol" in lying_runner.log)
    assert stream.until("result")["stdout_bytes"] < 16 << 20


@pytest.mark.parametrize("keep", ["head", "both"])
def test_a_result_with_any_field_at_its_bound_reaches_the_caller(lying_runner, keep):
    sandbox = lying_runner.create()
    for name, form, most in SCHEMA["RESULT"]:
        value = {"bool": True, "text": "\x01" * min(most, 4096)}.get(form, most)
        result = values_of("RESULT", **{"truncated": True, name: value})
        lie = f"send('DATA', id, 1, b'hi'); send('RESULT', id, *{result})"
        assert sandbox.exec(lie, keep=keep)["stdout"] == "hi", name
        assert "status" in sandbox.stream(lie, keep=keep).until("result"), name


def test_a_runner_that_ignores_a_timeout_is_destroyed(lying_runner, clock):
    """It has 10 to 15 seconds of grace, and the core looks every 5."""
    sandbox = lying_runner.create()
    stream = sandbox.stream("pass", timeout_ms=100)
    clock.skip(10)
    assert sandbox.out(HONEST) == "hi"
    clock.skip(10)
    result = stream.until("result")
    assert result["status"] == "sandbox_lost" and "missed a deadline" in result["message"]


def test_a_runners_words_stay_text_in_the_log(lying_runner):
    lying_runner.create().exec(r"os.write(2, b'a\ncordon: forged\x1b[2J\xc2\x9b'); os._exit(1)")
    wait_until(lambda: "forged" in lying_runner.log)
    [line] = [line for line in lying_runner.log.splitlines() if "forged" in line]
    assert (
        line.split(" ", 1)[1].startswith("cordon: sandbox ")
        and line.isascii()
        and line.isprintable()
    )


@pytest.fixture
def lying_supervisor(local, serve, bin_copy):
    def start(source):
        replace(
            bin_copy, "cordon-supervisor", f"channel = socket.socket(fileno=3)\nreceive()\n{source}"
        )
        server = serve(local.policy() | tenants(unknown={}), bin_dir=bin_copy)
        server.may_restart = True
        return server

    return start


def test_a_supervisor_gets_nothing_without_a_key(lying_supervisor):
    server = lying_supervisor(
        """
import json
say("CREATE", 0)
say("LIST", 1, key="a")
say("REMOVE", 2, key="0" * 64, sandbox="x")
print("answers", json.dumps([receive()[:3] for _ in range(3)]), file=sys.stderr, flush=True)
receive()
"""
    )
    answers = wait_until(lambda: re.search(r"answers\W+?(\[.*\]\])", server.log, re.DOTALL))[1]
    assert json.loads(answers) == [["ERROR", call, 1] for call in range(3)]


def test_a_supervisor_cannot_run_what_the_profile_does_not_list(local, serve, bin_copy):
    source = """
import json
channel = socket.socket(fileno=3)
receive()
def ask(kind, **fields):
    say(kind, 0, key="a", **fields)
    return receive()[0]
def tool(number, argv, env=[]):
    return ask("EXEC", sandbox="default", tool=number, argv=argv, env=env)
seen = [ask("OPEN", runtime="ssh:box"), ask("OPEN")]
seen += [tool(number, ["sh"]) for number in (0, 4, 5, 6, 9, 10)]
seen += [tool(3, ["grep_search"], ["LD_PRELOAD=x"]), tool(1, ["touch", "path=none"])]
print("answers", *seen, "end", file=sys.stderr, flush=True)
while True:
    receive()
"""
    replace(bin_copy, "cordon-supervisor", source)
    policy = local.policy(tools=["read_file", "grep_search", "run_code"]) | tenants(a={})
    server = serve(policy, bin_dir=bin_copy)
    wait_until(lambda: "end" in server.log)
    assert re.findall("ERROR|DONE|RESULT", server.log) == [
        "ERROR",
        "DONE",
        *["ERROR"] * 7,
        "RESULT",
    ]


@pytest.mark.parametrize(
    ("lie", "words"),
    [
        (
            "say('LAUNCH', 0, mount_hosts=['/'], mount_paths=['/host'], writable_mounts=1)",
            "LAUNCH out of turn",
        ),
        ("say('RUN_JOB', 0)", "RUN_JOB out of turn"),
        ("say('AUTH', 5000)", "bad type or id"),
        ("say('AUTH', 0, key='k' * 257)", "bad key"),
        ("say('AUTH', 0, extra='')", "wrong number of fields"),
    ],
)
def test_a_supervisor_that_breaks_the_protocol_is_replaced(lying_supervisor, lie, words):
    server = lying_supervisor(f"{lie}\ntime.sleep(60)")
    wait_until(lambda: "restarting the supervisor" in server.log)
    assert words in server.log and server.process.poll() is None
