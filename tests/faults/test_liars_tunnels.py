"""Lies about tunnels, ports and stopped sandboxes. Each stands beside the honest way to ask."""

import contextlib
import os
import re
import select
import socket

import pytest

from rig.host import wait_until
from rig.origin import free_ports, span
from rig.puppets import EXTERNAL, PATIENCE_S, TYPES, WIRE, Closed, frame, malformed, summary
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


class Network:
    """A server whose profile has `ports`, and `egress` to the listener `origin`."""

    def __init__(self, rig, stack):
        self.rig, self.keep = rig, stack.enter_context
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
        rig.set_profile(**self.settings)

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
        return self.rig.supervisor.ask("PORTS", op=WIRE[f"PORTS_{op}"], **OWN | fields)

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
        self.rig.supervisor.tell()
        cause = self.rig.server.audit("end")[-1]["cause"]
        self.rig.check_unharmed()
        return cause.removeprefix(LOST)


@pytest.fixture
def net(rig):
    with contextlib.ExitStack() as stack:
        yield Network(rig, stack)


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


def unused(net, runner):
    pass


def beside_another(net, runner):
    net.dial(runner, OUTWARD + 1)


def dialling(net, runner):
    return [net.connect()]


def refused(net, runner):
    runner.write(net.connect(**net.fields(net.forbidden)))
    refusal_to(runner)


def connected(net, runner):
    net.dial(runner)


def half_closed(net, runner):
    origin = net.dial(runner)
    runner.send("END_INPUT", OUTWARD)
    assert origin.recv(1) == b""


def closed(net, runner):
    net.dial(runner)
    return [frame("CLOSE", OUTWARD)]


def visited(net, runner):
    net.visit(runner)


def visited_by_udp(net, runner):
    net.visit(runner, udp=True)


OPEN = ["DATA", "END_INPUT", "CLOSE"]

# The tunnel's id, the messages that it takes, and what the core calls any other. No state has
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
def test_every_message_in_every_state(net, state):
    enter, tunnel, accepted, blame = STATES[state]
    for kind in TYPES if state == "connected" else EXTERNAL:
        runner = net.rig.create()
        lead = enter(net, runner) or []
        cause = net.fate(runner, *lead, frame(kind, tunnel, **net.fields()))
        # A question about a name belongs to no tunnel.
        assert cause == (SURVIVED if kind in [*accepted, "ASK_NAME"] else blame(kind)), kind
        while has_visitor(net.origin):
            net.origin.accept()[0].close()


def test_a_runner_reaches_only_what_egress_lists(net):
    runner = net.rig.create()
    for fields, words in [
        (net.fields(net.forbidden), "denied: .* not in `egress`"),
        ({"host": ""}, "invalid_request"),
        ({"host": "127.0.0.1\r\nVia: x"}, "invalid_request"),
        ({"port": 0}, "invalid_request"),
    ]:
        runner.write(net.connect(**fields))
        assert re.match(words, refusal_to(runner)), fields
        runner.send("CLOSE", OUTWARD)
    assert not has_visitor(net.origin) and not has_visitor(net.forbidden)
    origin = net.dial(runner)
    runner.send("DATA", OUTWARD, bytes=b"there")
    assert origin.recv(9) == b"there"
    origin.send(b"back")
    assert runner.receive()["bytes"] == b"back"
    assert [line["allowed"] for line in net.rig.server.audit("egress")] == [False, True]
    net.rig.check_unharmed()


def test_a_runner_reaches_nothing_without_egress(net):
    net.rig.set_profile()
    runner = net.rig.create()
    assert not runner.greeting["proxy"]
    runner.write(net.connect())
    assert re.match("denied: .* not in `egress`", refusal_to(runner))
    assert not has_visitor(net.origin)
    net.rig.set_profile(**net.settings)
    net.dial(runner, OUTWARD + 1)
    net.rig.check_unharmed()


def test_a_runner_opens_only_tcp_tunnels_with_outward_ids(net):
    for tunnel, udp, cause in [
        (OUTWARD - 1, False, out_of_turn("CONNECT") + " or over a limit"),
        (OUTWARD, True, out_of_turn("CONNECT")),
        (INWARD, False, out_of_turn("CONNECT")),
        (BEYOND - 1, False, out_of_turn("CONNECT")),
        (BEYOND, False, out_of_turn("CONNECT")),
        (WIRE["BROKER_CALLS_MAX"], False, "a message has a bad type or id"),
    ]:
        runner = net.rig.create()
        net.dial(runner, INWARD - 1)
        assert net.fate(runner, net.connect(tunnel, udp=udp)) == cause, tunnel
        assert not has_visitor(net.origin)


def test_a_runner_reaches_nothing_before_it_attests(net):
    net.rig.supervisor.send("CREATE", CALL, key="liar", name="box")
    assert net.fate(net.rig.meet_runner(), net.connect()) == out_of_turn("CONNECT")
    assert not has_visitor(net.origin) and not net.rig.server.audit("egress")
    net.dial(net.rig.create())


def test_a_runner_that_uses_every_id_is_held_to_max_connections(net):
    runner = net.rig.create()
    origins = [net.dial(runner, tunnel) for tunnel in range(OUTWARD, OUTWARD + CAP)]
    excess = range(OUTWARD + CAP, INWARD)
    runner.write(*map(net.connect, excess))
    for tunnel in excess:
        assert refusal_to(runner, tunnel).startswith("over_quota: max_connections")
    assert not has_visitor(net.origin)
    net.dial(net.rig.bystander)
    runner.write(*[frame("CLOSE", tunnel) for tunnel in [*excess, OUTWARD]])
    assert summary(runner.until(OUTWARD, ["CLOSE"])) == "CLOSE"
    with pytest.raises(ConnectionResetError):
        origins[0].recv(1)
    net.dial(runner)


def test_refused_tunnels_that_are_never_closed_leave_room_for_others(net):
    rig = net.rig
    rig.policy["host"] = {"max_sandboxes": 5}
    rig.set_profile(**net.settings, memory="64m", cpus=0.1)
    for number in range(4):
        runner = rig.create(name=f"box-{number}")
        runner.write(*[net.connect(tunnel, port=0) for tunnel in range(OUTWARD, INWARD)])
        with contextlib.suppress(Closed):
            runner.until(INWARD - 1, ["CLOSE"])
    net.dial(rig.bystander)


def test_a_forged_id_reaches_nobodys_tunnel(net):
    bystander = net.rig.bystander
    ends = {OUTWARD: net.dial(bystander), INWARD: net.visit(bystander, key="bystander")}
    for kind in *OPEN, "CREDIT":
        for tunnel in *ends, BEYOND - 1, BEYOND, WIRE["BROKER_CALLS_MAX"] - 1:
            runner = net.rig.create()
            beside_another(net, runner)
            assert net.fate(runner, frame(kind, tunnel)) == out_of_turn(kind), (kind, tunnel)
    for tunnel, end in ends.items():
        bystander.send("DATA", tunnel, bytes=b"honest")
        assert end.recv(9) == b"honest"


@pytest.mark.parametrize("kind", ["CONNECT", "CLOSE"])
def test_every_field_beyond_its_bound_ends_the_sandbox(net, kind):
    for lie, why in malformed(kind, OUTWARD, **net.fields()):
        assert net.fate(net.rig.create(), lie) == why
    assert not has_visitor(net.origin)


@pytest.mark.parametrize("size", [1, WINDOW // 2 - OVERHEAD])
def test_a_tunnels_data_is_held_to_its_window(net, size):
    """A refused tunnel takes what was on its way, and returns no credit."""
    allowed = WINDOW // (size + OVERHEAD)
    for count, cause in (allowed, SURVIVED), (allowed + 1, misfit("DATA")):
        runner = net.rig.create()
        refused(net, runner)
        assert net.fate(runner, frame("DATA", OUTWARD, bytes=bytes(size)) * count) == cause


def test_a_runner_cannot_fill_the_core_for_an_origin_that_does_not_read(net):
    runner = net.rig.create()
    net.dial(runner)
    piece = frame("DATA", OUTWARD, bytes=bytes(WIRE["DATA_MAX"]))
    assert net.fate(runner, piece * 512) == misfit("DATA")


def test_nothing_follows_a_close_whose_bytes_are_still_unwritten(net):
    for kind in *OPEN, "CREDIT", "CONNECT", None:
        runner = net.rig.create()
        net.dial(runner)
        # Until the origin's socket is full. The refusal marks where any credit would have come.
        for _ in range(512):
            runner.send("DATA", OUTWARD, bytes=bytes(WIRE["DATA_MAX"]))
            runner.write(net.connect(OUTWARD + 1, port=0), frame("CLOSE", OUTWARD + 1))
            if "CREDIT" not in summary(runner.until(OUTWARD + 1, ["CLOSE"])):
                break
        lie = [frame(kind, OUTWARD, **net.fields())] if kind else []
        cause = net.fate(runner, frame("CLOSE", OUTWARD), *lie)
        assert cause == (misfit(kind) if kind else SURVIVED)


def test_a_tunnels_credit_is_what_was_spent(net):
    for credits_for, cause in [
        (lambda owed: [owed], SURVIVED),
        (lambda owed: [CREDIT_MIN, owed - CREDIT_MIN], SURVIVED),
        (lambda owed: [owed + 1], misfit("CREDIT")),
        (lambda owed: [owed, CREDIT_MIN], misfit("CREDIT")),
        (lambda owed: [CREDIT_MIN - 1], misfit("CREDIT")),
        (lambda owed: [1 << 62], misfit("CREDIT")),
    ]:
        runner = net.rig.create()
        origin = net.dial(runner)
        origin.sendall(bytes(2 * CREDIT_MIN))
        origin.shutdown(socket.SHUT_WR)
        pieces = runner.until(OUTWARD, ["END_INPUT"])[:-1]
        credits = credits_for(sum(len(each["bytes"]) + OVERHEAD for each in pieces))
        frames = [frame("CREDIT", OUTWARD, credit=credit) for credit in credits]
        assert net.fate(runner, *frames) == cause, credits


@pytest.mark.parametrize("udp", [False, True])
def test_data_is_never_empty(net, udp):
    """An empty datagram still has its leading byte."""
    runner = net.rig.create()
    visitor = net.visit(runner, udp)
    runner.send("DATA", INWARD, bytes=b"\0")
    assert visitor.recv(9) == (b"" if udp else b"\0")
    assert net.fate(runner, frame("DATA", INWARD, bytes=b"")) == misfit("DATA")


def test_a_supervisor_publishes_only_within_ports(net):
    runner, ports = net.rig.create(), net.ports
    for udp in False, True:
        for outside in ports[0] - 1, ports[-1] + 1:
            [answer] = net.ask_ports("PUBLISH", port=80, host_port=outside, udp=udp)
            assert str(answer) == "denied" and span(ports) in answer["message"]
    assert summary(net.ask_ports("PUBLISH", port=0, host_port=ports[0])) == "invalid_request"
    net.rig.set_profile()
    assert summary(net.ask_ports("PUBLISH", port=80, host_port=ports[0])) == "denied"
    assert not net.rig.server.audit("publish")
    net.rig.set_profile(**net.settings)
    # With no host_port, the sandbox's own number is only a wish.
    assert net.ask_ports("PUBLISH", port=ports[-1] + 1)[0]["host_port"] in ports
    net.visit(runner)
    net.rig.check_unharmed()


def test_a_supervisor_touches_only_its_callers_ports(net):
    rig = net.rig
    rig.create()
    [token] = rig.supervisor.ask("MINT", key="bystander", sandbox="box")
    visitor = net.visit(rig.bystander, key="bystander")
    refusals = {"liar": "not_found", "admin": "not_found", token["key"]: "denied"}
    for key, refusal in (refusals | {"": "unauthenticated"}).items():
        for op, port in ("LIST", 0), ("PUBLISH", 81), ("WITHDRAW", 80):
            answer = net.ask_ports(op, key=key, sandbox=rig.bystander.id, port=port)
            wanted = "PORT DONE" if (key, op) == ("admin", "LIST") else refusal
            assert summary(answer) == wanted, (key, op)
    # Its own sandbox has the same name.
    assert summary(net.ask_ports("WITHDRAW", port=80)) == "not_found"
    taken = visitor.getpeername()[1]
    assert net.ask_ports("PUBLISH", port=80, host_port=taken)[0]["host_port"] != taken
    assert [each["port"] for each in net.ask_ports("LIST", key="bystander")[:-1]] == [80]
    rig.bystander.send("DATA", INWARD, bytes=b"honest")
    assert visitor.recv(9) == b"honest"
    rig.check_unharmed()


def test_a_supervisor_has_no_say_in_a_tunnel(net):
    rig = net.rig
    runner = rig.create()
    ends = {OUTWARD: net.dial(runner), INWARD: net.visit(runner)}
    for tunnel in *ends, OUTWARD + 1:
        # On its channel these are the ids of calls, which have ended for all that the core knows.
        lies = [frame(kind, tunnel) for kind in ["DATA", "CREDIT", "END_INPUT", "CANCEL"]]
        assert rig.supervisor.tell(*lies) == []
        for kind in "CONNECT", "CONNECTED", "CLOSE":
            rig.supervisor.send(kind, tunnel, **net.fields())
            assert rig.replace_supervisor() == out_of_turn(kind)
    assert not has_visitor(net.origin)
    rig.check_works(runner, "liar")
    for tunnel, end in ends.items():
        runner.send("DATA", tunnel, bytes=b"honest")
        assert end.recv(9) == b"honest"
    rig.check_unharmed()


@pytest.mark.parametrize("manner", [{"background": True}, {"rows": 24}, {"port": 80}], ids=str)
def test_a_supervisor_gets_no_lasting_job_from_tools_that_only_read(rig, manner):
    job = OWN | {"stream": True} | manner
    rig.set_profile(tools=["read_file"])
    runner = rig.create()
    for tool, refusal in [
        (0, "denied"),
        (WIRE["TOOL_START_PROCESS"], "denied"),
        (WIRE["TOOL_READ_FILE"], "invalid_request"),
    ]:
        assert summary(rig.supervisor.ask("EXEC", **job, tool=tool)) == refusal, tool
    assert not rig.server.audit("job")
    rig.set_profile()
    rig.supervisor.send("EXEC", CALL, **job, argv=["honest"])
    assert (manner | {"argv": ["honest"]}).items() <= runner.receive().fields.items()
    rig.check_unharmed()


def test_a_supervisor_gets_no_terminal_or_port_from_start_process(rig):
    job = OWN | {"stream": True, "background": True, "tool": WIRE["TOOL_START_PROCESS"]}
    rig.set_profile(tools=["start_process", "read_process", "stop_process"])
    runner = rig.create()
    for manner in {"rows": 24}, {"port": 80}, {"tool": 0}:
        assert summary(rig.supervisor.ask("EXEC", **job | manner)) == "denied", manner
    rig.supervisor.send("EXEC", CALL, **job, argv=["honest"])
    assert runner.receive()["argv"] == ["honest"]
    rig.set_profile()
    rig.check_unharmed()


@pytest.mark.root
def test_a_supervisor_wakes_only_its_callers_sandbox(rig):
    if not os.access("/dev/loop-control", os.W_OK):
        unavailable("waking is not tested: there are no loop devices")
    supervisor = rig.supervisor
    rig.set_profile(teardown="stop", disk="16m")
    sleeper = rig.create(name="kept")
    supervisor.ask("RENEW", key="liar", sandbox="kept", ttl_ms=1)
    wait_until(lambda: supervisor.ask("LIST", key="liar")[0]["stopped"])
    rig.create()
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
    runner = rig.meet_runner()
    runner.send("ATTEST", 0, **runner.attestation())
    assert summary(supervisor.until(CALL), CALL) == "DONE"
    runner.id = sleeper.id
    rig.check_works(runner, "liar", first="NOTICE ")
    rig.check_unharmed()
