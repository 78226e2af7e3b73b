"""A runner that sends the core every message in every state."""

import socket

import pytest

from rig.puppets import EXTERNAL, TYPES, WIRE, frame, malformed, summary

CALL = 7
OWN = {"key": "liar", "sandbox": "box"}
CHUNK = bytes(WIRE["DATA_MAX"])
LOST = "the sandbox's runner broke the protocol: "


def attesting(rig):
    rig.supervisor.send("CREATE", CALL, key="liar", name="box")
    return rig.meet_runner()


def idle(rig):
    return rig.create()


def in_call(kind, *steps, **fields):
    def enter(rig):
        runner = rig.create()
        rig.supervisor.tell(frame(kind, CALL, **OWN, **fields))
        assert runner.receive().call == 0
        for step in steps:
            step(rig, runner)
        return runner

    return enter


def fed(rig, runner):
    for _ in range(2):
        rig.supervisor.send("DATA", CALL, bytes=CHUNK)
        runner.receive()


def cancelled(rig, runner):
    rig.supervisor.send("CANCEL", CALL)
    runner.receive()


def abandoned(rig, runner):
    rig.supervisor.send("PING", 0)
    rig.replace_supervisor()
    runner.receive()


def draining(rig, runner):
    runner.write(frame("DRAINING", 0), frame("DATA", 0, stream=1))
    rig.supervisor.until(CALL, ["DATA"])


def ended(rig, runner):
    runner.send("RESULT", 0)
    rig.supervisor.until(CALL)


def started(rig, runner):
    runner.send("ADOPTED", 0, is_found=True)
    rig.supervisor.until(CALL, ["STARTED"])


BACKGROUND = {"stream": True, "background": True}
JOB = {"DATA": "DATA", "DRAINING": "", "RESULT": "exited"}
TRANSFER = JOB | {"ERROR": "invalid_request"}

# What the supervisor hears of each message, and then of the sandbox's end. Any other ends it.
STATES = {
    "attesting": (attesting, {"ATTEST": "SANDBOX DONE"}, "unavailable"),
    "idle": (idle, {}, ""),
    "job": (in_call("EXEC"), JOB, "sandbox_lost"),
    "input": (in_call("EXEC", fed, stdin=True), JOB | {"CREDIT": "CREDIT"}, "sandbox_lost"),
    "cancelled": (in_call("EXEC", cancelled), JOB, "sandbox_lost"),
    "abandoned": (in_call("EXEC", abandoned), dict.fromkeys(JOB, ""), ""),
    "draining": (in_call("EXEC", draining), {"DATA": "DATA", "RESULT": "exited"}, "sandbox_lost"),
    "background": (in_call("EXEC", started, **BACKGROUND), JOB, "sandbox_lost"),
    "ended": (in_call("EXEC", ended), {}, ""),
    "read": (in_call("FILE", op=0), TRANSFER, "unavailable"),
    "write": (in_call("FILE", fed, op=1), TRANSFER | {"CREDIT": "CREDIT"}, "unavailable"),
    "pack": (in_call("FILE", op=2), TRANSFER, "unavailable"),
    "unpack": (in_call("FILE", op=3), TRANSFER, "unavailable"),
}


def fate(rig, runner, *frames):
    """Why its sandbox ended, and what the supervisor heard. The last frame is a sure end."""
    runner.write(*frames, bytes(4))
    runner.until_closed()
    heard = rig.supervisor.tell()
    assert {each.call for each in heard} <= {CALL}
    cause = rig.server.audit("end")[-1]["cause"]
    rig.clear()
    return cause.removeprefix(LOST), summary(heard)


SURVIVED = "a frame is malformed"


def out_of_turn(kind):
    return f"it sent {kind} out of turn" + ("" if kind == "ASK_NAME" else " or over a limit")


@pytest.mark.parametrize("state", STATES)
def test_every_message_in_every_state(rig, state):
    enter, accepted, loss = STATES[state]
    # Once it is ready, a runner may ask about a name at any time.
    accepted = accepted | ({} if state == "attesting" else {"ASK_NAME": ""})
    for kind in TYPES if state == "job" else EXTERNAL:
        runner = enter(rig)
        fields = runner.attestation() if kind == "ATTEST" else {}
        fields |= {"stream": 1} if kind == "DATA" else {}
        fields |= {"host": "name.test"} if kind == "ASK_NAME" else {}
        lie = frame(kind, 0, key="bystander", sandbox=rig.bystander.id, **fields)
        # One may be owed, should this machine be slow.
        cause, heard = fate(rig, runner, lie * (2 if kind == "PONG" else 1))
        if kind not in accepted:
            assert (cause, heard) == (out_of_turn(kind), loss), kind
        elif kind in ("ATTEST", "RESULT", "ERROR"):
            assert (cause, heard) == (SURVIVED, accepted[kind]), kind
        else:
            assert (cause, heard) == (SURVIVED, f"{accepted[kind]} {loss}".strip()), kind
        rig.check_works(rig.bystander, "bystander")


def test_nothing_is_heard_of_a_background_job_before_its_runner_has_it(rig):
    runner = in_call("EXEC", **BACKGROUND)(rig)
    runner.write(*[frame(kind, 0, stream=1) for kind in EXTERNAL if kind in JOB])
    runner.write(frame("ADOPTED", 0, is_found=True), frame("RESULT", 0, exit_code=42))
    begun, result = rig.supervisor.until(CALL)
    assert (begun.kind, result["exit_code"]) == ("STARTED", 42)
    rig.check_unharmed()


def test_a_runner_that_denies_having_a_job_fails_only_that_job(rig):
    runner = in_call("EXEC", **BACKGROUND)(rig)
    runner.send("ADOPTED", 0, is_found=False)
    assert summary(rig.supervisor.until(CALL)) == "unavailable"
    assert runner.receive().kind == "RELEASE"
    rig.check_works(runner, "liar")
    rig.check_unharmed()


def test_a_runner_of_another_build_is_refused(rig):
    runner = attesting(rig)
    runner.send("ATTEST", 0, **runner.attestation() | {"fingerprint": "0" * 16})
    assert "another build" in rig.supervisor.until(CALL)[-1]["message"]
    rig.check_unharmed()


def test_a_forged_id_reaches_nobodys_call(rig):
    rig.supervisor.tell(frame("EXEC", 1, key="bystander", sandbox="box"))
    order = rig.bystander.receive()
    for kind in "DATA", "CREDIT", "DRAINING", "ADOPTED", "RESULT", "ERROR":
        most = WIRE["RUNNER_CALLS_MAX"]
        for call in 1, CALL, most - 1, most, WIRE["FIRST_OUTWARD_ID"] - 1:
            runner = in_call("FILE", fed, op=1)(rig)
            lie = frame(kind, call, stream=1)
            assert fate(rig, runner, lie) == (out_of_turn(kind), "unavailable")
    rig.bystander.send("RESULT", order.call, exit_code=42)
    [result] = rig.supervisor.until(1)
    assert result["exit_code"] == 42


@pytest.mark.parametrize(
    "kind", ["ATTEST", "DATA", "CREDIT", "DRAINING", "ADOPTED", "RESULT", "ERROR"]
)
def test_every_field_beyond_its_bound_ends_the_sandbox(rig, kind):
    enter = attesting if kind == "ATTEST" else in_call("FILE", op=1)
    for lie, why in malformed(kind, 0):
        assert fate(rig, enter(rig), lie) == (why, "unavailable")
        rig.check_unharmed()


FULL = WIRE["WINDOW_SIZE"] // (WIRE["DATA_MAX"] + WIRE["DATA_OVERHEAD"])
CRUMBS = WIRE["WINDOW_SIZE"] // (1 + WIRE["DATA_OVERHEAD"])
OWED = 2 * (WIRE["DATA_MAX"] + WIRE["DATA_OVERHEAD"])


@pytest.mark.parametrize(
    ("kind", "fields", "allowed"),
    [
        ("DATA", {"stream": 1, "bytes": CHUNK}, FULL),
        ("DATA", {"stream": 2, "bytes": b"x"}, CRUMBS),
        ("DATA", {"stream": 1, "bytes": b""}, 0),
        ("DATA", {"stream": 0}, 0),
        ("CREDIT", {"credit": OWED}, 1),
        ("CREDIT", {"credit": OWED + 1}, 0),
        ("CREDIT", {"credit": 1 << 62}, 0),
        ("CREDIT", {"credit": 1}, 0),
    ],
)
def test_a_runner_is_held_to_its_credit(rig, kind, fields, allowed):
    runner = in_call("EXEC", fed, stdin=True)(rig)
    runner.write(frame(kind, 0, **fields) * (allowed + 1))
    *passed, result = rig.supervisor.until(CALL)
    assert [each.kind for each in passed] == [kind] * allowed
    assert (str(result), result["message"]) == ("sandbox_lost", LOST + out_of_turn(kind))
    rig.check_unharmed()


def test_draining_excuses_only_a_runner_that_lacks_credit(rig, clock):
    """The bystander's runner waits for its reader as long as the liar's waits for nothing."""
    rig.supervisor.tell(frame("EXEC", 1, key="bystander", sandbox="box", timeout_ms=1))
    rig.bystander.receive()
    rig.bystander.write(frame("DATA", 0, stream=1, bytes=CHUNK) * FULL, frame("DRAINING", 0))
    runner = in_call("EXEC", draining, timeout_ms=1)(rig)
    clock.skip(20)
    assert runner.until_closed() == []
    assert "missed a deadline" in rig.supervisor.until(CALL)[-1]["message"]
    rig.supervisor.send("CREDIT", 1)
    assert rig.bystander.receive().kind == "CREDIT"
    rig.bystander.send("RESULT", 0)
    assert summary(rig.supervisor.until(1)) == "exited"
    rig.check_unharmed()


def test_a_sandbox_that_is_lost_before_attestation_is_never_listed_as_ready(rig):
    runner = attesting(rig)
    runner.channel.shutdown(socket.SHUT_RDWR)
    # The stub lives on, so the launcher has nothing to report yet.
    for _ in range(20):
        [listed, _] = rig.supervisor.ask("LIST", key="liar")
        assert not listed["ready"]
    runner.close()
    assert summary(rig.supervisor.until(CALL), CALL) == "unavailable"
    rig.create()
    assert rig.supervisor.ask("LIST", key="liar")[0]["ready"]
    rig.check_unharmed()
