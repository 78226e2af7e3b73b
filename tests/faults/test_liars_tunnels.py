"""Lies about tunnels, ports and stopped sandboxes. Each stands beside the honest way to ask."""

import contextlib
import os
import re
import select
import socket

import pytest

from rig.host import wait_until
from rig.origin import free_ports, span
from rig.puppets import PATIENCE_S, TYPES, WIRE, Closed, frame, malformed, summary
from rig.skipping import unavailable

CALL = 7
OWN = {"key": "liar", "sandbox": "box"}
OUTWARD, INWARD = WIRE["FIRST_OUTWARD_ID"], WIRE["FIRST_INWARD_ID"]
BEYOND = INWARD + WIRE["TUNNELS_MAX"]
WINDOW, CREDIT_MIN = (WIRE[name] // WIRE["NARROWING"] for name in ["WINDOW_SIZE", "CREDIT_MIN"])
OVERHEAD = WIRE["DATA_OVERHEAD"]
LOST = "the sandbox's runner broke the protocol: "
SURVIVED = "a frame is malformed"
CAP = 3


class Scene:
    """A stage whose profile has `ports`, and `egress` to the listener `origin`."""

    def __init__(self, stage, stack):
        self.stage, self.keep = stage, stack.enter_context
        self.origin, self.forbidden = (
            self.keep(socket.create_server(("127.0.0.1", 0))) for _ in range(2)
        )
        self.origin.settimeout(PATIENCE_S)
        self.ports = free_ports(2)
        self.settings = {
            "egress": [f"127.0.0.1:{self.origin.getsockname()[1]}"],
            "ports": span(self.ports),
            "max_connections": CAP,
        }
        stage.set_profile(**self.settings)

    def fields(self, listener=None):
        host, port = (listener or self.origin).getsockname()
        return {"host": host, "port": port}

    def connect(self, tunnel=OUTWARD, **fields):
        return frame("CONNECT", tunnel, **self.fields() | fields)

    def accept(self):
        connection = self.keep(self.origin.accept()[0])
        connection.settimeout(PATIENCE_S)
        return connection

    def dial(self, runner, tunnel=OUTWARD):
        """Returns the origin's side."""
        runner.write(self.connect(tunnel))
        answer = runner.receive()
        assert (answer.kind, answer.call) == ("CONNECTED", tunnel), answer
        return self.accept()

    def ask_ports(self, op, **fields):
        return self.stage.supervisor.ask("PORTS", op=WIRE[f"PORTS_{op}"], **OWN | fields)

    def visit(self, runner, udp=False, **owner):
        """Publishes a port, and returns a visitor whose first bytes the runner has had."""
        port, _ = self.ask_ports("PUBLISH", port=80, udp=udp, **owner)
        visitor = self.keep(socket.socket(type=socket.SOCK_DGRAM if udp else socket.SOCK_STREAM))
        visitor.settimeout(PATIENCE_S)
        visitor.connect(("127.0.0.1", port["host_port"]))
        visitor.send(b"hello")
        order, data = runner.receive(), runner.receive()
        assert (order.kind, order.call, order["port"], order["udp"]) == ("CONNECT", INWARD, 80, udp)
        assert data["bytes"] == b"\0" * udp + b"hello"
        return visitor

    def fate(self, runner, *frames):
        """Why its sandbox ended. The last frame is a sure end."""
        runner.write(*frames, bytes(4))
        runner.until_closed()
        self.stage.supervisor.tell()
        cause = self.stage.server.audit("end")[-1]["cause"]
        self.stage.check_unharmed()
        return cause.removeprefix(LOST)


@pytest.fixture
def scene(stage):
    with contextlib.ExitStack() as stack:
        yield Scene(stage, stack)


def refusal_to(runner, tunnel=OUTWARD):
    close = runner.receive()
    assert (close.kind, close.call) == ("CLOSE", tunnel), close
    return f"{WIRE['errors'][close['code']]}: {close['message']}"


def has_visitor(listener):
    return bool(select.select([listener], [], [], 0)[0])


def out_of_turn(kind):
    return f"it sent {kind} out of turn"


def misfit(kind):
    return f"its {kind} does not fit the tunnel"


# Each of these brings a tunnel to a state. One that cannot be held returns the frames that lead to
# it, which are sent in one piece with the lie.


def unused(scene, runner):
    pass


def beside_another(scene, runner):
    scene.dial(runner, OUTWARD + 1)


def dialling(scene, runner):
    return [scene.connect()]


def refused(scene, runner):
    runner.write(scene.connect(**scene.fields(scene.forbidden)))
    refusal_to(runner)


def connected(scene, runner):
    scene.dial(runner)


def half_closed(scene, runner):
    origin = scene.dial(runner)
    runner.send("END_INPUT", OUTWARD)
    assert origin.recv(1) == b""


def closed(scene, runner):
    scene.dial(runner)
    return [frame("CLOSE", OUTWARD)]


def visited(scene, runner):
    scene.visit(runner)


def visited_by_udp(scene, runner):
    scene.visit(runner, udp=True)


OPEN = ["DATA", "END_INPUT", "CLOSE"]

# The tunnel's id, the messages that it takes, and what the broker calls any other. No state has
# credit owing.
STATES = {
    "unused": (unused, OUTWARD, ["CONNECT"], out_of_turn),
    "unused-inward": (beside_another, INWARD, [], out_of_turn),
    "dialling": (dialling, OUTWARD, ["CLOSE"], out_of_turn),
    "refused": (refused, OUTWARD, OPEN, misfit),
    "connected": (connected, OUTWARD, OPEN, misfit),
    "half-closed": (half_closed, OUTWARD, ["CLOSE"], misfit),
    "closed": (closed, OUTWARD, ["CONNECT"], out_of_turn),
    "visited": (visited, INWARD, OPEN, misfit),
    "visited-udp": (visited_by_udp, INWARD, ["DATA", "CLOSE"], misfit),
}


@pytest.mark.parametrize("state", STATES)
def test_every_message_in_every_state(scene, state):
    enter, tunnel, accepted, blame = STATES[state]
    for kind in TYPES:
        runner = scene.stage.create()
        lead = enter(scene, runner) or []
        cause = scene.fate(runner, *lead, frame(kind, tunnel, **scene.fields()))
        assert cause == (SURVIVED if kind in accepted else blame(kind)), kind
        while has_visitor(scene.origin):
            scene.origin.accept()[0].close()


def test_a_runner_reaches_only_what_egress_lists(scene):
    runner = scene.stage.create()
    for fields, words in [
        (scene.fields(scene.forbidden), "denied: .* not in `egress`"),
        ({"host": ""}, "invalid_request"),
        ({"host": "127.0.0.1\r\nVia: x"}, "invalid_request"),
        ({"port": 0}, "invalid_request"),
    ]:
        runner.write(scene.connect(**fields))
        assert re.match(words, refusal_to(runner)), fields
        runner.send("CLOSE", OUTWARD)
    assert not has_visitor(scene.origin) and not has_visitor(scene.forbidden)
    origin = scene.dial(runner)
    runner.send("DATA", OUTWARD, bytes=b"there")
    assert origin.recv(9) == b"there"
    origin.send(b"back")
    assert runner.receive()["bytes"] == b"back"
    assert [line["allowed"] for line in scene.stage.server.audit("egress")] == [False, True]
    scene.stage.check_unharmed()


def test_a_runner_reaches_nothing_without_egress(scene):
    scene.stage.set_profile()
    runner = scene.stage.create()
    assert not runner.greeting["proxy"]
    runner.write(scene.connect())
    assert re.match("denied: .* not in `egress`", refusal_to(runner))
    assert not has_visitor(scene.origin)
    scene.stage.set_profile(**scene.settings)
    scene.dial(runner, OUTWARD + 1)
    scene.stage.check_unharmed()


def test_a_runner_opens_only_tcp_tunnels_with_outward_ids(scene):
    for tunnel, udp, cause in [
        (OUTWARD - 1, False, out_of_turn("CONNECT") + " or over a limit"),
        (OUTWARD, True, out_of_turn("CONNECT")),
        (INWARD, False, out_of_turn("CONNECT")),
        (BEYOND - 1, False, out_of_turn("CONNECT")),
        (BEYOND, False, out_of_turn("CONNECT")),
        (WIRE["BROKER_CALLS_MAX"], False, "a message has a bad type or id"),
    ]:
        runner = scene.stage.create()
        scene.dial(runner, INWARD - 1)
        assert scene.fate(runner, scene.connect(tunnel, udp=udp)) == cause, tunnel
        assert not has_visitor(scene.origin)


def test_a_runner_reaches_nothing_before_it_attests(scene):
    scene.stage.supervisor.send("CREATE", CALL, key="liar", name="box")
    assert scene.fate(scene.stage.meet_runner(), scene.connect()) == out_of_turn("CONNECT")
    assert not has_visitor(scene.origin) and not scene.stage.server.audit("egress")
    scene.dial(scene.stage.create())


def test_a_runner_that_uses_every_id_is_held_to_max_connections(scene):
    runner = scene.stage.create()
    origins = [scene.dial(runner, tunnel) for tunnel in range(OUTWARD, OUTWARD + CAP)]
    excess = range(OUTWARD + CAP, INWARD)
    runner.write(*map(scene.connect, excess))
    for tunnel in excess:
        assert refusal_to(runner, tunnel).startswith("over_quota: max_connections")
    assert not has_visitor(scene.origin)
    scene.dial(scene.stage.bystander)
    runner.write(*[frame("CLOSE", tunnel) for tunnel in [*excess, OUTWARD]])
    assert summary(runner.until(OUTWARD, ["CLOSE"])) == "CLOSE"
    with pytest.raises(ConnectionResetError):
        origins[0].recv(1)
    scene.dial(runner)


def test_refused_tunnels_that_are_never_closed_leave_room_for_others(scene):
    stage = scene.stage
    stage.policy["host"] = {"max_sandboxes": 5}
    stage.set_profile(**scene.settings, memory="64m", cpus=0.1)
    for number in range(4):
        runner = stage.create(name=f"box-{number}")
        runner.write(*[scene.connect(tunnel, port=0) for tunnel in range(OUTWARD, INWARD)])
        with contextlib.suppress(Closed):
            runner.until(INWARD - 1, ["CLOSE"])
    scene.dial(stage.bystander)


def test_a_forged_id_reaches_nobodys_tunnel(scene):
    bystander = scene.stage.bystander
    ends = {OUTWARD: scene.dial(bystander), INWARD: scene.visit(bystander, key="bystander")}
    for kind in *OPEN, "CREDIT":
        for tunnel in *ends, BEYOND - 1, BEYOND, WIRE["BROKER_CALLS_MAX"] - 1:
            runner = scene.stage.create()
            beside_another(scene, runner)
            assert scene.fate(runner, frame(kind, tunnel)) == out_of_turn(kind), (kind, tunnel)
    for tunnel, end in ends.items():
        bystander.send("DATA", tunnel, bytes=b"honest")
        assert end.recv(9) == b"honest"


@pytest.mark.parametrize("kind", ["CONNECT", "CLOSE"])
def test_every_field_beyond_its_bound_ends_the_sandbox(scene, kind):
    for lie, why in malformed(kind, OUTWARD, **scene.fields()):
        assert scene.fate(scene.stage.create(), lie) == why
    assert not has_visitor(scene.origin)


@pytest.mark.parametrize("size", [1, WINDOW // 2 - OVERHEAD])
def test_a_tunnels_data_is_held_to_its_window(scene, size):
    """A refused tunnel takes what was on its way, and returns no credit."""
    allowed = WINDOW // (size + OVERHEAD)
    for count, cause in (allowed, SURVIVED), (allowed + 1, misfit("DATA")):
        runner = scene.stage.create()
        refused(scene, runner)
        assert scene.fate(runner, frame("DATA", OUTWARD, bytes=bytes(size)) * count) == cause


def test_a_runner_cannot_fill_the_broker_for_an_origin_that_does_not_read(scene):
    runner = scene.stage.create()
    scene.dial(runner)
    piece = frame("DATA", OUTWARD, bytes=bytes(WIRE["DATA_MAX"]))
    assert scene.fate(runner, piece * 512) == misfit("DATA")


def test_nothing_follows_a_close_whose_bytes_are_still_unwritten(scene):
    for kind in *OPEN, "CREDIT", "CONNECT", None:
        runner = scene.stage.create()
        scene.dial(runner)
        # Until the origin's socket is full. The refusal marks where any credit would have come.
        for _ in range(512):
            runner.send("DATA", OUTWARD, bytes=bytes(WIRE["DATA_MAX"]))
            runner.write(scene.connect(OUTWARD + 1, port=0), frame("CLOSE", OUTWARD + 1))
            if "CREDIT" not in summary(runner.until(OUTWARD + 1, ["CLOSE"])):
                break
        lie = [frame(kind, OUTWARD, **scene.fields())] if kind else []
        cause = scene.fate(runner, frame("CLOSE", OUTWARD), *lie)
        assert cause == (misfit(kind) if kind else SURVIVED)


def test_a_tunnels_credit_is_what_was_spent(scene):
    for credits_for, cause in [
        (lambda owed: [owed], SURVIVED),
        (lambda owed: [CREDIT_MIN, owed - CREDIT_MIN], SURVIVED),
        (lambda owed: [owed + 1], misfit("CREDIT")),
        (lambda owed: [owed, CREDIT_MIN], misfit("CREDIT")),
        (lambda owed: [CREDIT_MIN - 1], misfit("CREDIT")),
        (lambda owed: [1 << 62], misfit("CREDIT")),
    ]:
        runner = scene.stage.create()
        origin = scene.dial(runner)
        origin.sendall(bytes(2 * CREDIT_MIN))
        origin.shutdown(socket.SHUT_WR)
        pieces = runner.until(OUTWARD, ["END_INPUT"])[:-1]
        credits = credits_for(sum(len(each["bytes"]) + OVERHEAD for each in pieces))
        frames = [frame("CREDIT", OUTWARD, credit=credit) for credit in credits]
        assert scene.fate(runner, *frames) == cause, credits


@pytest.mark.parametrize("udp", [False, True])
def test_data_is_never_empty(scene, udp):
    """An empty datagram still has its leading byte."""
    runner = scene.stage.create()
    visitor = scene.visit(runner, udp)
    runner.send("DATA", INWARD, bytes=b"\0")
    assert visitor.recv(9) == (b"" if udp else b"\0")
    assert scene.fate(runner, frame("DATA", INWARD, bytes=b"")) == misfit("DATA")


def test_a_supervisor_publishes_only_within_ports(scene):
    runner, ports = scene.stage.create(), scene.ports
    for udp in False, True:
        for outside in ports[0] - 1, ports[-1] + 1:
            [answer] = scene.ask_ports("PUBLISH", port=80, host_port=outside, udp=udp)
            assert str(answer) == "denied" and span(ports) in answer["message"]
    assert summary(scene.ask_ports("PUBLISH", port=0, host_port=ports[0])) == "invalid_request"
    scene.stage.set_profile()
    assert summary(scene.ask_ports("PUBLISH", port=80, host_port=ports[0])) == "denied"
    assert not scene.stage.server.audit("publish")
    scene.stage.set_profile(**scene.settings)
    # With no host_port, the sandbox's own number is only a wish.
    assert scene.ask_ports("PUBLISH", port=ports[-1] + 1)[0]["host_port"] in ports
    scene.visit(runner)
    scene.stage.check_unharmed()


def test_a_supervisor_touches_only_its_callers_ports(scene):
    stage = scene.stage
    stage.create()
    [token] = stage.supervisor.ask("MINT", key="bystander", sandbox="box")
    visitor = scene.visit(stage.bystander, key="bystander")
    refusals = {"liar": "not_found", "admin": "not_found", token["key"]: "denied"}
    for key, refusal in (refusals | {"": "unauthenticated"}).items():
        for op, port in ("LIST", 0), ("PUBLISH", 81), ("WITHDRAW", 80):
            answer = scene.ask_ports(op, key=key, sandbox=stage.bystander.id, port=port)
            wanted = "PORT DONE" if (key, op) == ("admin", "LIST") else refusal
            assert summary(answer) == wanted, (key, op)
    # Its own sandbox has the same name.
    assert summary(scene.ask_ports("WITHDRAW", port=80)) == "not_found"
    taken = visitor.getpeername()[1]
    assert scene.ask_ports("PUBLISH", port=80, host_port=taken)[0]["host_port"] != taken
    assert [each["port"] for each in scene.ask_ports("LIST", key="bystander")[:-1]] == [80]
    stage.bystander.send("DATA", INWARD, bytes=b"honest")
    assert visitor.recv(9) == b"honest"
    stage.check_unharmed()


def test_a_supervisor_has_no_say_in_a_tunnel(scene):
    stage = scene.stage
    runner = stage.create()
    ends = {OUTWARD: scene.dial(runner), INWARD: scene.visit(runner)}
    for tunnel in *ends, OUTWARD + 1:
        # On its channel these are the ids of calls, which have ended for all that the broker knows.
        lies = [frame(kind, tunnel) for kind in ["DATA", "CREDIT", "END_INPUT", "CANCEL"]]
        assert stage.supervisor.tell(*lies) == []
        for kind in "CONNECT", "CONNECTED", "CLOSE":
            stage.supervisor.send(kind, tunnel, **scene.fields())
            assert stage.replace_supervisor() == out_of_turn(kind)
    assert not has_visitor(scene.origin)
    stage.check_works(runner, "liar")
    for tunnel, end in ends.items():
        runner.send("DATA", tunnel, bytes=b"honest")
        assert end.recv(9) == b"honest"
    stage.check_unharmed()


@pytest.mark.parametrize("manner", [{"background": True}, {"rows": 24}, {"port": 80}], ids=str)
def test_a_supervisor_gets_no_lasting_job_from_tools_that_only_read(stage, manner):
    job = OWN | {"stream": True} | manner
    stage.set_profile(tools=["read_file"])
    runner = stage.create()
    for tool, refusal in [
        (0, "denied"),
        (WIRE["TOOL_START_PROCESS"], "denied"),
        (WIRE["TOOL_READ_FILE"], "invalid_request"),
    ]:
        assert summary(stage.supervisor.ask("EXEC", **job, tool=tool)) == refusal, tool
    assert not stage.server.audit("job")
    stage.set_profile()
    stage.supervisor.send("EXEC", CALL, **job, argv=["honest"])
    assert (manner | {"argv": ["honest"]}).items() <= runner.receive().fields.items()
    stage.check_unharmed()


def test_a_supervisor_gets_no_terminal_or_port_from_start_process(stage):
    job = OWN | {"stream": True, "background": True, "tool": WIRE["TOOL_START_PROCESS"]}
    stage.set_profile(tools=["start_process", "read_process", "stop_process"])
    runner = stage.create()
    for manner in {"rows": 24}, {"port": 80}, {"tool": 0}:
        assert summary(stage.supervisor.ask("EXEC", **job | manner)) == "denied", manner
    stage.supervisor.send("EXEC", CALL, **job, argv=["honest"])
    assert runner.receive()["argv"] == ["honest"]
    stage.set_profile()
    stage.check_unharmed()


@pytest.mark.root
def test_a_supervisor_wakes_only_its_callers_sandbox(stage):
    if not os.access("/dev/loop-control", os.W_OK):
        unavailable("waking is not tested: there are no loop devices")
    supervisor = stage.supervisor
    stage.set_profile(teardown="stop", disk="16m")
    sleeper = stage.create(name="kept")
    supervisor.ask("RENEW", key="liar", sandbox="kept", ttl_ms=1)
    wait_until(lambda: supervisor.ask("LIST", key="liar")[0]["stopped"])
    stage.create()
    [token] = supervisor.ask("MINT", **OWN)
    for name in "kept", sleeper.id:
        for key in "bystander", "admin", token["key"]:
            assert not supervisor.ask("AUTH", key=key, sandbox=name, enters=True)[0]["stopped"]
            assert summary(supervisor.ask("WAKE", key=key, sandbox=name)) == "not_found", key
        assert summary(supervisor.ask("WAKE", key="", sandbox=name)) == "unauthenticated"
    supervisor.ask("REMOVE", **OWN)
    assert supervisor.ask("AUTH", key="liar", sandbox=sleeper.id, enters=True)[0]["stopped"]
    assert supervisor.ask("LIST", key="liar")[0]["stopped"]
    supervisor.send("WAKE", CALL, key="liar", sandbox=sleeper.id)
    runner = stage.meet_runner()
    runner.send("ATTEST", 0, **runner.attestation())
    assert summary(supervisor.until(CALL), CALL) == "DONE"
    runner.id = sleeper.id
    stage.check_works(runner, "liar", first="NOTICE ")
    stage.check_unharmed()
