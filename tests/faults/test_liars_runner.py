"""A runner that sends the broker every message in every state."""

import pytest

from rig.puppets import TYPES, WIRE, frame, malformed, summary

CALL = 7
OWN = {"key": "liar", "sandbox": "box"}
CHUNK = bytes(WIRE["DATA_MAX"])
LOST = "the sandbox's runner broke the protocol: "


def attesting(stage):
    stage.supervisor.send("CREATE", CALL, key="liar", name="box")
    return stage.meet_runner()


def idle(stage):
    return stage.create()


def in_call(kind, *steps, **fields):
    def enter(stage):
        runner = stage.create()
        stage.supervisor.tell(frame(kind, CALL, **OWN, **fields))
        assert runner.receive().call == 0
        for step in steps:
            step(stage, runner)
        return runner

    return enter


def fed(stage, runner):
    for _ in range(2):
        stage.supervisor.send("DATA", CALL, bytes=CHUNK)
        runner.receive()


def cancelled(stage, runner):
    stage.supervisor.send("CANCEL", CALL)
    runner.receive()


def abandoned(stage, runner):
    stage.supervisor.send("PING", 0)
    stage.replace_supervisor()
    runner.receive()


def draining(stage, runner):
    runner.write(frame("DRAINING", 0), frame("DATA", 0, stream=1))
    stage.supervisor.until(CALL, ["DATA"])


def ended(stage, runner):
    runner.send("RESULT", 0)
    stage.supervisor.until(CALL)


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
    "ended": (in_call("EXEC", ended), {}, ""),
    "read": (in_call("FILE", op=0), TRANSFER, "unavailable"),
    "write": (in_call("FILE", fed, op=1), TRANSFER | {"CREDIT": "CREDIT"}, "unavailable"),
    "pack": (in_call("FILE", op=2), TRANSFER, "unavailable"),
    "unpack": (in_call("FILE", op=3), TRANSFER, "unavailable"),
}


def fate(stage, runner, *frames):
    """Why its sandbox ended, and what the supervisor heard. The last frame is a sure end."""
    runner.write(*frames, bytes(4))
    runner.until_closed()
    heard = stage.supervisor.tell()
    assert {each.call for each in heard} <= {CALL}
    cause = stage.server.audit("end")[-1]["cause"]
    stage.clear()
    return cause.removeprefix(LOST), summary(heard)


SURVIVED = "a frame is malformed"


def out_of_turn(kind):
    return f"it sent {kind} out of turn or over a limit"


@pytest.mark.parametrize("state", STATES)
def test_every_message_in_every_state(stage, state):
    enter, accepted, loss = STATES[state]
    for kind in TYPES:
        runner = enter(stage)
        fields = runner.attestation() if kind == "ATTEST" else {}
        fields |= {"stream": 1} if kind == "DATA" else {}
        lie = frame(kind, 0, key="bystander", sandbox=stage.bystander.id, **fields)
        # One may be owed, should this machine be slow.
        cause, heard = fate(stage, runner, lie * (2 if kind == "PONG" else 1))
        if kind not in accepted:
            assert (cause, heard) == (out_of_turn(kind), loss), kind
        elif kind in ("ATTEST", "RESULT", "ERROR"):
            assert (cause, heard) == (SURVIVED, accepted[kind]), kind
        else:
            assert (cause, heard) == (SURVIVED, f"{accepted[kind]} {loss}".strip()), kind
        stage.check_works(stage.bystander, "bystander")


def test_a_forged_id_reaches_nobodys_call(stage):
    stage.supervisor.tell(frame("EXEC", 1, key="bystander", sandbox="box"))
    order = stage.bystander.receive()
    for kind in "DATA", "CREDIT", "DRAINING", "RESULT", "ERROR":
        most = WIRE["RUNNER_CALLS_MAX"]
        for call in 1, CALL, most - 1, most, WIRE["FIRST_OUTWARD_ID"] - 1:
            runner = in_call("FILE", fed, op=1)(stage)
            lie = frame(kind, call, stream=1)
            assert fate(stage, runner, lie) == (out_of_turn(kind), "unavailable")
    stage.bystander.send("RESULT", order.call, exit_code=42)
    [result] = stage.supervisor.until(1)
    assert result["exit_code"] == 42


@pytest.mark.parametrize("kind", ["ATTEST", "DATA", "CREDIT", "DRAINING", "RESULT", "ERROR"])
def test_every_field_beyond_its_bound_ends_the_sandbox(stage, kind):
    enter = attesting if kind == "ATTEST" else in_call("FILE", op=1)
    for lie, why in malformed(kind, 0):
        assert fate(stage, enter(stage), lie) == (why, "unavailable")
    stage.check_unharmed()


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
def test_a_runner_is_held_to_its_credit(stage, kind, fields, allowed):
    runner = in_call("EXEC", fed, stdin=True)(stage)
    runner.write(frame(kind, 0, **fields) * (allowed + 1))
    *passed, result = stage.supervisor.until(CALL)
    assert [each.kind for each in passed] == [kind] * allowed
    assert (str(result), result["message"]) == ("sandbox_lost", LOST + out_of_turn(kind))
    stage.check_unharmed()


def test_draining_excuses_only_a_runner_that_lacks_credit(stage, clock):
    """The bystander's runner waits for its reader as long as the liar's waits for nothing."""
    stage.supervisor.tell(frame("EXEC", 1, key="bystander", sandbox="box", timeout_ms=1))
    stage.bystander.receive()
    stage.bystander.write(frame("DATA", 0, stream=1, bytes=CHUNK) * FULL, frame("DRAINING", 0))
    runner = in_call("EXEC", draining, timeout_ms=1)(stage)
    clock.skip(20)
    assert runner.until_closed() == []
    assert "missed a deadline" in stage.supervisor.until(CALL)[-1]["message"]
    stage.supervisor.send("CREDIT", 1)
    assert stage.bystander.receive().kind == "CREDIT"
    stage.bystander.send("RESULT", 0)
    assert summary(stage.supervisor.until(1)) == "exited"
    stage.check_unharmed()
