"""SIGTERM: running jobs finish, nothing new starts, and then nothing is left."""

import os
import signal
import time

import pytest

from rig.host import HANG_S, MIB, cgroups_of, descendants, is_alive, wait_until


def begin_drain(server):
    server.process.terminate()
    wait_until(lambda: server.request("GET", "/health").status == 503)


def test_a_running_job_finishes_and_its_caller_gets_all_of_it(local, serve):
    server = serve(local.policy(max_output="8m") | {"host": {"max_sandboxes": 1}})
    sandbox = server.create()
    gate = sandbox.stream("cat; touch go", stdin_open=True)
    body = {"command": "until [ -e go ]; do sleep 0.02; done; yes | head -c 8388608"}
    collected = server.send("POST", sandbox.path + "/exec", body)
    queued = server.send("POST", "/v1/run", {"command": "true"})
    wait_until(lambda: server.quota("jobs")["used"] == 2 and server.quota("queued")["used"])
    family = descendants(server.process.pid)

    # As a service manager may.
    os.kill(server.supervisor, signal.SIGTERM)
    begin_drain(server)
    assert queued.getresponse().status == 503
    server.run("true").refused(503, "stopping")
    server.request("POST", "/v1/gc").refused(503, "stopping")
    assert server.request("POST", "/tools", {"tool": "get_info"}).status == 503
    sandbox.request("POST", "/exec", {"command": "true"}).refused(503, "stopping")
    sandbox.request("POST", f"/jobs/{gate.until('start')['id']}/stdin?eof=true", b"").ok()
    assert gate.until("result")["exit_code"] == 0
    wait_until(lambda: not cgroups_of(sandbox.id))
    assert collected.getresponse().read().count(b"y\\n") == 4 * MIB
    assert server.process.wait(HANG_S) == 0
    assert not any(map(is_alive, family))
    assert server.audit()[-1]["action"] == "stop"


@pytest.mark.parametrize("ending", ["deadline", signal.SIGTERM, signal.SIGINT])
def test_a_drain_ends_at_its_deadline_or_a_second_signal(local, serve, clock, ending):
    server = serve(local.policy() | {"drain": "2s" if ending == "deadline" else "1h"})
    stream = server.create().stream("sleep 500")
    begin_drain(server)
    if ending == "deadline":
        clock.skip(2)
    else:
        server.process.send_signal(ending)
    result = stream.until("result")
    assert (result["status"], result["message"]) == ("sandbox_lost", "the server is stopping")
    assert server.process.wait(HANG_S) == 0


@pytest.mark.parametrize(
    ("header", "first", "rest"),
    [
        ({"Content-Length": "2"}, b"a", b"b"),
        ({"Transfer-Encoding": "chunked"}, b"1\r\na\r\n", b"1\r\nb\r\n0\r\n\r\n"),
    ],
    ids=["sized", "chunked"],
)
def test_an_upload_that_a_stop_cuts_short_is_told_why(local, serve, clock, header, first, rest):
    clock.govern("supervisor")
    server = serve(local.policy())
    sandbox = server.create()
    stream = sandbox.stream("sleep 500")
    upload = server.send("PUT", f"{sandbox.path}/files?path=file", first, header)
    wait_until(lambda: server.quota("jobs")["used"] == 2)
    server.process.send_signal(signal.SIGINT)
    assert stream.until("result")["message"] == "the server is stopping"
    wait_until(lambda: not cgroups_of(sandbox.id))
    upload.send(rest)
    reply = upload.getresponse()
    assert reply.status == 503 and b"stopping" in reply.read()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM] * 4)
def test_more_signals_do_not_turn_a_stop_into_a_failure(local, serve, number):
    """The last step is so brief that about every other run hits it."""
    server = serve(local.policy())
    server.create()
    server.process.send_signal(signal.SIGINT)
    deadline = time.monotonic() + HANG_S
    while server.process.poll() is None and time.monotonic() < deadline:
        server.process.send_signal(number)
        time.sleep(1e-6)  # Lets the server move on, but not by a whole step of its stop.
    assert server.process.returncode == 0


def test_an_idle_server_stops_at_once(local, serve):
    server = serve(local.policy() | {"drain": "1h"})
    server.create()
    server.process.terminate()
    assert server.process.wait(HANG_S) == 0
