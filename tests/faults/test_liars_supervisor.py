"""A supervisor that sends the core every message in every state."""

import os
import re
import signal
import socket
import struct

import pytest

from rig.host import ROOT, wait_until
from rig.puppets import (
    ENDINGS,
    EXTERNAL,
    REQUESTS,
    SCHEMA,
    TYPES,
    WIRE,
    Closed,
    frame,
    framed,
    launchers_of,
    malformed,
    summary,
)

CALL = 7
OWN = {"key": "liar", "sandbox": "box"}
WITHIN_CALLS = ["DATA", "END_INPUT", "CREDIT", "SIGNAL", "RESIZE", "CANCEL"]


def request(kind, call=CALL, **fields):
    return frame(kind, call, **OWN | fields)


# Each of these brings CALL to a state. One that cannot be held returns the frames that lead to it,
# which are sent in one piece with the lie.


def unused(rig):
    pass


def refused(rig):
    rig.supervisor.tell(request("REMOVE"))


def created(rig):
    rig.create(call=CALL)


def creating_queued(rig):
    rig.create(name="filler")
    assert summary(rig.supervisor.tell(request("CREATE"))) == "PROGRESS"


def creating_launching(rig):
    return [request("CREATE")]


def creating_attesting(rig):
    rig.supervisor.write(request("CREATE"))
    rig.meet_runner()


def removing(rig):
    rig.create()
    return [request("REMOVE")]


def removing_queued(rig):
    rig.create(name="filler")
    rig.supervisor.tell(request("CREATE", CALL + 1, name="box"))
    return [request("REMOVE")]


def waiting_queued(rig):
    rig.create(name="filler")
    rig.supervisor.tell(request("OPEN"))


def waiting_attesting(rig):
    rig.supervisor.write(request("OPEN"))
    rig.meet_runner()


def waiting_for_sweep(rig):
    return [request("SWEEP", key="admin")]


def relaying(kind, then=None, owed=False, over=False, **fields):
    def enter(rig):
        runner = rig.runners[-1] if rig.runners[1:] else rig.create()
        rig.supervisor.tell(request(kind, **fields), *([frame(then, CALL)] if then else []))
        call = runner.receive().call
        assert not then or runner.receive().kind == then
        if over:
            runner.send("DRAINING", call)
        for _ in range(2 if owed else 0):
            runner.send("DATA", call, stream=1, bytes=bytes(WIRE["DATA_MAX"]))
            rig.supervisor.until(CALL, ["DATA"])

    return enter


IGNORED = dict.fromkeys(WITHIN_CALLS, "") | {"ADOPT": "not_found", "HEALTH": "DONE"}
DROPPED = {"CANCEL": "conflict"}
PASSED = "passed to the runner"
TO_JOBS = ["SIGNAL", "RESIZE"]


def passing(*kinds):
    return dict.fromkeys(["CANCEL", *kinds], PASSED)


# What becomes of each message. Any other closes the channel, but for a request on a free call.
STATES = {
    "FREE-unused": (unused, IGNORED),
    "FREE-refused": (refused, IGNORED),
    "FREE-created": (created, IGNORED),
    "CREATING-queued": (creating_queued, DROPPED),
    "CREATING-launching": (creating_launching, DROPPED),
    "CREATING-attesting": (creating_attesting, DROPPED),
    "PENDING-ready": (removing, DROPPED),
    "PENDING-queued": (removing_queued, DROPPED),
    "WAITING-queued": (waiting_queued, DROPPED),
    "WAITING-attesting": (waiting_attesting, DROPPED),
    "WAITING-sweep": (waiting_for_sweep, DROPPED),
    "RELAYING-job": (relaying("EXEC"), passing(*TO_JOBS)),
    "RELAYING-input": (relaying("EXEC", stdin=True), passing(*TO_JOBS, "DATA", "END_INPUT")),
    "RELAYING-input-ended": (relaying("EXEC", "END_INPUT", stdin=True), passing(*TO_JOBS)),
    "RELAYING-cancelled": (relaying("EXEC", "CANCEL"), passing(*TO_JOBS) | {"CANCEL": ""}),
    "RELAYING-draining": (relaying("EXEC", owed=True, over=True), passing(*TO_JOBS, "CREDIT")),
    "RELAYING-read": (relaying("FILE", op=0, owed=True), passing("CREDIT")),
    "RELAYING-write": (relaying("FILE", op=1), passing("DATA", "END_INPUT")),
}


def test_the_table_has_every_state():
    header = (ROOT / "broker/core/requests/request.h").read_text()
    assert {name.split("-")[0] for name in STATES} == set(re.findall(r"\tREQUEST_(\w+)", header))


def heard_by(runner, rig):
    """What it has been sent up to now. It answers the job that marks the end."""
    rig.supervisor.tell(request("EXEC", CALL + 2, argv=["last"]))
    seen = [runner.receive()]
    while seen[-1].fields.get("argv") != ["last"]:
        seen.append(runner.receive())
    runner.send("RESULT", seen[-1].call)
    rig.supervisor.until(CALL + 2)
    return summary(seen[:-1])


@pytest.mark.parametrize("state", STATES)
def test_every_message_in_every_state(rig, state):
    enter, outcomes = STATES[state]
    # It names its job, and has nothing to do with the call whose id it bears.
    outcomes = outcomes | {"RELEASE": ""}
    for kind in TYPES if state == "FREE-unused" else EXTERNAL:
        if state.startswith("FREE") and kind in REQUESTS:
            continue
        lead = enter(rig) or []
        try:
            answer = summary(rig.supervisor.tell(*lead, request(kind)), CALL)
        except Closed:
            assert kind not in outcomes
            misfit = state.startswith("RELAYING") and kind in WITHIN_CALLS
            why = f"its {kind} does not fit the call" if misfit else f"it sent {kind} out of turn"
            assert rig.replace_supervisor() == why
            if state.startswith("RELAYING"):
                assert heard_by(rig.runners[-1], rig) == "CANCEL" * ("cancelled" not in state) + (
                    " CREDIT" * ("CREDIT" in outcomes)
                )
        else:
            if state.startswith("RELAYING") and heard_by(rig.runners[-1], rig) == kind:
                answer += PASSED
            if kind == "RELEASE" and not state.startswith(("FREE", "RELAYING")):
                # The call goes on, and may have come to its own end.
                answer = answer.removesuffix("DONE")
            assert answer == outcomes.get(kind), kind
        if state == "FREE-created":
            is_kept = summary(rig.supervisor.ask("LIST", **OWN)) == "SANDBOX DONE"
            assert is_kept == (kind != "CANCEL")
        rig.check_unharmed()


# What each request gets, for its own sandbox when that is ready.
ANSWERS = {
    "AUTH": "TENANT",
    "CREATE": "conflict",
    "LIST": "SANDBOX DONE",
    "REMOVE": "DONE",
    "EXEC": "exited",
    "FILE": "STARTED exited",
    "TOOLS": "OFFER",
    "OPEN": "DONE",
    "WAKE": "DONE",
    "RENEW": "SANDBOX DONE",
    "MINT": "TOKEN",
    "STATUS": "COUNTER DONE",
    "SWEEP": "denied",
    "PORTS": "DONE",
    "REREAD": "denied",
    "RESTART": "denied",
}
NOT_READY = {"EXEC": "conflict", "FILE": "conflict", "OPEN": ""}
FOR_TOKENS = ["AUTH", "LIST", "EXEC", "FILE", "TOOLS", "OPEN", "WAKE"]
NAMING = [kind for kind in REQUESTS if "sandbox" in [name for name, _, _ in SCHEMA[kind]]]
# It asks only whether that sandbox must be woken, and any that the caller lacks need not be.
NAMING.remove("AUTH")


def answer_to(rig, kind, runner=None, **fields):
    """The runner, if there is one, ends any job or transfer."""
    seen = rig.supervisor.tell(request(kind, **{"name": "box"} | fields))
    if not any(each.call == CALL and each.kind in ENDINGS for each in seen):
        if runner and kind in ("EXEC", "FILE"):
            runner.send("RESULT", runner.receive().call)
        elif kind != "REMOVE":
            rig.supervisor.tell(frame("CANCEL", CALL))
            return summary(seen, CALL)
        seen += rig.supervisor.until(CALL)
    return summary(seen, CALL)


@pytest.mark.parametrize("state", ["queued", "attesting", "ready"])
def test_every_request_for_a_sandbox_in_every_state(rig, state):
    for kind in REQUESTS:
        runner = None
        if state != "attesting":
            runner = rig.create(name="box" if state == "ready" else "filler")
        if state != "ready":
            rig.supervisor.tell(request("CREATE", CALL + 1, name="box"))
        if state == "attesting":
            rig.meet_runner()
        answers = ANSWERS if state == "ready" else ANSWERS | NOT_READY
        answer = answer_to(rig, kind, runner)
        assert answer == answers.get(kind, answer), kind
        rig.check_unharmed()


def test_no_request_finds_a_sandbox_that_is_ending(rig):
    for kind in set(NAMING) - {"TOOLS", "OPEN"}:
        rig.create()
        seen = rig.supervisor.tell(request("REMOVE", CALL + 1), request(kind))
        assert summary(seen, CALL) == "not_found", kind
        assert summary(seen, CALL + 1) or rig.supervisor.until(CALL + 1)
        rig.check_unharmed()


def test_a_server_that_drains_takes_no_new_work(rig):
    runner = rig.create()
    rig.supervisor.tell(frame("EXEC", 1, key="bystander", sandbox="box"))
    order = rig.bystander.receive()
    rig.server.process.send_signal(signal.SIGTERM)
    assert rig.supervisor.receive()["draining"]
    new_work = dict.fromkeys(["CREATE", "EXEC", "FILE", "OPEN", "RENEW", "MINT"], "unavailable")
    new_work["WAKE"] = new_work["RESTART"] = "unavailable"
    for kind in sorted(REQUESTS, key=lambda kind: kind == "REMOVE"):
        answer = answer_to(rig, kind)
        assert answer == (ANSWERS | new_work).get(kind, answer), kind
    assert runner.until_closed() == []
    rig.bystander.send("RESULT", order.call)
    assert summary(rig.supervisor.until(1), 1) == "exited"


def test_no_request_reaches_another_tenants_sandbox(rig):
    for key in "liar", "admin":
        for kind in NAMING:
            # An admin may list a sandbox's ports, which is what this request asks by default.
            if key == "admin" and kind in ("LIST", "PORTS", "REMOVE"):
                continue
            answer = answer_to(rig, kind, key=key, sandbox=rig.bystander.id)
            # These two take it for the name of a sandbox of the caller's own.
            assert answer == {"TOOLS": "OFFER", "OPEN": ""}.get(kind, "not_found"), kind
            if key == "admin" and kind == "OPEN":
                own, _ = rig.supervisor.ask("LIST", key=key)
                rig.supervisor.ask("REMOVE", key=key, sandbox=own["id"])
            rig.check_unharmed()
    for kind in "LIST", "STATUS":
        assert answer_to(rig, kind, sandbox="", all=True) == "denied"


def test_a_token_is_good_for_jobs_and_files_in_its_own_sandbox(rig):
    runner = rig.create()
    rig.supervisor.tell(request("CREATE", CALL + 1, name="other"))
    [token] = rig.supervisor.ask("MINT", **OWN)
    for kind in REQUESTS:
        expected = ANSWERS[kind] if kind in FOR_TOKENS else "denied"
        assert answer_to(rig, kind, runner, key=token["key"]) == expected, kind
    for kind in NAMING:
        for other in "other", rig.bystander.id:
            answer = answer_to(rig, kind, key=token["key"], sandbox=other)
            assert answer == ("not_found" if kind in FOR_TOKENS else "denied"), kind
    listed = rig.supervisor.ask("LIST", key=token["key"])[:-1]
    assert [each["id"] for each in listed] == [runner.id]
    rig.clear()
    rig.create()
    for kind in set(NAMING) & set(FOR_TOKENS):
        assert answer_to(rig, kind, key=token["key"]) == "not_found", kind
    rig.check_unharmed()


def test_an_admins_token_is_no_admin(rig):
    runner = rig.create("admin")
    [token] = rig.supervisor.ask("MINT", key="admin", sandbox=runner.id)
    assert answer_to(rig, "LIST", key=token["key"], sandbox="", all=True) == "denied"
    assert answer_to(rig, "LIST", key=token["key"], sandbox=rig.bystander.id) == "not_found"
    for kind in "SWEEP", "REREAD", "RESTART":
        assert answer_to(rig, kind, key=token["key"]) == "denied"


def start_in_background(rig):
    """Returns its runner, and what names the job."""
    runner = rig.create()
    rig.supervisor.write(request("EXEC", stream=True, background=True))
    runner.send("ADOPTED", runner.receive().call, is_found=True)
    [started] = rig.supervisor.until(CALL, ["STARTED"])
    return runner, {"sandbox": runner.id, "job_id": started["job"]}


def lose_supervisor(rig):
    rig.supervisor.send("PING", 0)
    rig.replace_supervisor()


def test_only_a_job_that_has_lost_its_reader_is_adopted(rig):
    runner, job = start_in_background(rig)
    assert summary(rig.supervisor.ask("ADOPT", **job)) == "not_found"
    lose_supervisor(rig)
    for lie in {"job_id": ""}, {"job_id": "0" * 16}, {"sandbox": rig.bystander.id}:
        assert summary(rig.supervisor.ask("ADOPT", **job | lie)) == "not_found", lie
    rig.supervisor.send("ADOPT", CALL, **job, offset=5)
    order = runner.receive()
    assert (order.kind, order["offset"]) == ("ADOPT", 5)
    assert summary(rig.supervisor.ask("ADOPT", **job)) == "not_found"
    runner.write(frame("ADOPTED", order.call, is_found=True), frame("RESULT", order.call))
    assert summary(rig.supervisor.until(CALL)) == "exited"
    rig.supervisor.send("RELEASE", 0, **job)
    assert runner.receive().kind == "RELEASE"
    assert summary(rig.supervisor.ask("ADOPT", **job)) == "not_found"
    rig.check_unharmed()


@pytest.mark.parametrize("is_named", [True, False])
def test_only_a_job_that_has_lost_its_reader_is_released(rig, is_named):
    runner, job = start_in_background(rig)
    release = frame("RELEASE", 0, **job if is_named else {})
    rig.supervisor.tell(release)
    assert heard_by(runner, rig) == ""
    lose_supervisor(rig)
    rig.supervisor.tell(frame("RELEASE", 0, **job | {"sandbox": rig.bystander.id}))
    assert heard_by(runner, rig) == ""
    rig.supervisor.tell(release)
    assert heard_by(runner, rig) == "RELEASE ADOPT CANCEL"
    rig.check_unharmed()


def accepted(rig, family):
    """Both ends of a connection to one of the server's listeners."""
    [listener] = [each for each in rig.supervisor.sockets[2:] if each.family == family]
    client = socket.socket(family)
    client.connect(listener.getsockname())
    return listener.accept()[0], client


def peer_token(rig):
    ours, theirs = accepted(rig, socket.AF_UNIX)
    with ours, theirs:
        return rig.supervisor.show(ours.fileno())


def test_an_altered_token_of_either_kind_is_nobodys(rig):
    rig.create()
    [token] = rig.supervisor.ask("MINT", **OWN)
    prefix = "cordon-token-"
    for good in token["key"], peer_token(rig):
        assert answer_to(rig, "AUTH", key=good) == "TENANT"
        forgeries = [good[:at] + "AB"[good[at] == "A"] + good[at + 1 :] for at in range(len(good))]
        forgeries += [good[:size] for size in range(len(good))]
        forgeries += [good + tail for tail in ["A", "AAAA", "=", " ", "\n"]]
        forgeries += [prefix + "A" * (len(good) - len(prefix)), prefix + good[:-20]]
        for forgery in forgeries:
            assert answer_to(rig, "AUTH", key=forgery) == "unauthenticated", forgery
        for kind in REQUESTS:
            assert answer_to(rig, kind, key=forgeries[len(good) // 2]) == "unauthenticated"
    [brief] = rig.supervisor.ask("MINT", **OWN, ttl_ms=1)
    wait_until(lambda: answer_to(rig, "AUTH", key=brief["key"]) == "unauthenticated")
    rig.check_unharmed()


def test_only_a_connection_to_the_unix_socket_earns_a_peer_token(rig, folder):
    supervisor, runner = rig.supervisor, rig.create()
    descriptors = f"/proc/{rig.server.process.pid}/fd"
    wait_until(lambda: len(launchers_of(rig.server)) == 2)
    before = len(os.listdir(descriptors))
    real, client = accepted(rig, socket.AF_UNIX)
    others = [client, *accepted(rig, socket.AF_INET), *socket.socketpair()]
    others += [socket.socket(socket.AF_UNIX), (folder / "file").open("w")]
    others += [os.fdopen(fd, mode) for fd, mode in zip(os.pipe(), "rw", strict=True)]
    # The channel, the peer socket, both listeners, and a connection that another socket accepted.
    for each in *others, *supervisor.sockets, supervisor.line:
        assert supervisor.show(each.fileno()) == "", each
    for count in 0, 2, 253:
        assert supervisor.show(*[real.fileno()] * count) == ""
    granted = supervisor.show(real.fileno())
    assert len(os.listdir(descriptors)) == before
    rig.check_works(runner, granted)
    assert rig.server.audit("job")[-1]["via"] == f"uid:{os.geteuid()}"
    for each in real, *others:
        each.close()
    rig.check_unharmed()


def test_a_supervisor_that_never_collects_its_peer_tokens_stalls_nothing(rig):
    peers = rig.supervisor.sockets[1]
    peers.settimeout(30)
    with pytest.raises(ConnectionError):
        while True:
            peers.send(b".")
    rig.check_unharmed()


def test_every_field_beyond_its_bound_closes_the_channel(rig):
    lies = [lie for kind in TYPES for lie in malformed(kind, CALL, **OWN)]
    lies += [
        (frame(kind, WIRE["BROKER_CALLS_MAX"]), "a message has a bad type or id") for kind in TYPES
    ]
    lies += [
        (framed([len(TYPES), 0]), "a message has a bad type or id"),
        (framed([]), "a message has a bad type or id"),
        (request("AUTH", key="liar\0"), "AUTH has a bad key"),
        (request("AUTH", -1), "a message has a bad type or id"),
        (request("AUTH")[:-1] + b"\0", "a frame is malformed"),
        (bytes(4), "a frame is malformed"),
        (
            struct.pack(">I", WIRE["FRAME_MAX"] + 1),
            f"a frame declares {WIRE['FRAME_MAX'] + 1} bytes",
        ),
    ]
    for lie, why in lies:
        rig.supervisor.write(lie)
        assert rig.replace_supervisor() == why
        rig.check_works(rig.bystander, "bystander")
    rig.check_unharmed()


def test_every_field_of_a_request_at_its_bound_is_answered(rig):
    for kind in REQUESTS:
        for name, form, most in SCHEMA[kind]:
            unit = {"text": "\x01", "bytes": b"x", "strings": ["a=\x01" * 16]}.get(form)
            value = unit * most if unit else {"bool": True}.get(form, most)
            if not rig.supervisor.ask("LIST", key="liar")[:-1]:
                rig.clear()
                runner = rig.create()
            answer = answer_to(rig, kind, runner, **{name: value})
            assert "unavailable" not in answer, (kind, name)
    assert max(map(len, rig.server.audit_path.read_bytes().splitlines())) < 4096
    rig.check_unharmed()


FULL = WIRE["WINDOW_SIZE"] // (WIRE["DATA_MAX"] + WIRE["DATA_OVERHEAD"])
CRUMBS = WIRE["WINDOW_SIZE"] // (1 + WIRE["DATA_OVERHEAD"])
OWED = 2 * (WIRE["DATA_MAX"] + WIRE["DATA_OVERHEAD"])


@pytest.mark.parametrize(
    ("kind", "fields", "allowed"),
    [
        ("DATA", {"bytes": bytes(WIRE["DATA_MAX"])}, FULL),
        ("DATA", {"bytes": b"x"}, CRUMBS),
        ("DATA", {"bytes": b""}, 0),
        ("DATA", {"stream": 1}, 0),
        ("CREDIT", {"credit": OWED}, 1),
        ("CREDIT", {"credit": OWED + 1}, 0),
        ("CREDIT", {"credit": 1 << 62}, 0),
        ("CREDIT", {"credit": 1}, 0),
        ("SIGNAL", {"signal": 0}, 0),
    ],
)
def test_a_supervisor_is_held_to_its_credit(rig, kind, fields, allowed):
    relaying("EXEC", stdin=True, owed=True)(rig)
    lie = frame(kind, CALL, **fields)
    assert rig.supervisor.tell(lie * allowed) == []
    rig.supervisor.write(lie)
    assert rig.replace_supervisor() == f"its {kind} does not fit the call"
    runner = rig.runners[-1]
    *passed, cancel = runner.until(0, ["CANCEL"])
    assert [each.kind for each in passed] == [kind] * allowed
    runner.send("RESULT", cancel.call)
    wait_until(lambda: rig.server.audit("result"))
    rig.check_unharmed()


def test_a_supervisor_that_uses_every_id_is_held_to_the_quotas(rig):
    rig.create()
    calls = range(WIRE["BROKER_CALLS_MAX"] - 2)
    kinds = ["EXEC", "CREATE", "OPEN"]
    flood = [request(kinds[call % 3], call, sandbox=["box", "", "new"][call % 3]) for call in calls]
    refusals = [each for each in rig.supervisor.tell(*flood) if each.kind == "ERROR"]
    assert summary(refusals) == "over_quota"
    sandboxes, _, _, jobs, queued, _ = rig.held("liar")
    assert (sandboxes, jobs, queued) == (16, 128, 15)
    rig.check_works(rig.bystander, "bystander")
    rig.supervisor.send("PING", 0)
    rig.replace_supervisor()
    rig.check_unharmed()
