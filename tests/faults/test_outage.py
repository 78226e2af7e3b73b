"""A private engine that is stopped, killed or hung under a running server."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.host import children, is_alive, wait_until
from rig.mortal import mortal_engine, policy_for, runner_of

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def _engine():
    with mortal_engine() as engine:
        yield engine


@pytest.fixture
def mortal(_engine):
    yield _engine
    if _engine.daemon.poll() is not None:
        _engine.start()


def is_clear(engine):
    return not (engine.docker("ps", "-aq") or engine.processes() or engine.cgroups())


def says_hello(server, **fields):
    return server.run("echo hello", **fields).ok()["stdout"] == "hello\n"


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_an_engine_that_goes_away_costs_only_its_own_callers(mortal, serve, how):
    server = serve(policy_for(mortal))
    doomed, other = server.create(), server.create(profile="local")
    runner = runner_of(doomed, mortal)
    stream = doomed.stream("echo up; sleep 500")
    stream.until("stdout")

    with ThreadPoolExecutor() as pool:
        going = pool.submit(getattr(mortal, how))
        result = stream.until("result")
        going.result()
    assert (result["status"], result["exit_code"]) == ("sandbox_lost", None)
    assert "engine" in result["message"] or (how == "stop" and "signal 9" in result["message"])
    wait_until(lambda: not is_alive(runner))
    server.run("true").refused(503, "cannot reach Docker")
    server.request("POST", "/v1/gc").refused(503, "cannot reach Docker")
    assert says_hello(server, profile="local") and other.out("echo on") == "on\n"

    mortal.start()
    assert says_hello(server)
    wait_until(lambda: is_clear(mortal), 30)
    assert server.quota("sandboxes")["used"] == 1


def test_a_server_starts_and_stops_without_its_engine(mortal, serve):
    mortal.stop()
    early, late = serve(policy_for(mortal)), serve(policy_for(mortal))
    wait_until(lambda: "cannot look for leftovers" in early.log)
    assert says_hello(early, profile="local")
    late.stop()
    mortal.start()
    assert says_hello(early)


def test_a_hung_engine_holds_nobody_for_long(mortal, serve):
    server, stopping = serve(policy_for(mortal)), serve(policy_for(mortal))
    kept, removed, killed, abandoned = *(server.create() for _ in range(3)), stopping.create()
    runners = [runner_of(each, mortal) for each in (killed, removed, abandoned)]
    stream = killed.stream("echo up; sleep 500")
    stream.until("stdout")

    with mortal.hung(), ThreadPoolExecutor(16) as pool:
        stopping.process.terminate()
        runs = [pool.submit(server.run, "true") for _ in range(8)]
        sweep = pool.submit(server.request, "POST", "/v1/gc")
        removal = pool.submit(removed.request, "DELETE")
        wait_until(lambda: server.quota("sandboxes")["used"] > 3)
        # The engine is not on a live sandbox's path.
        assert says_hello(server, profile="local") and kept.out("echo on") == "on\n"
        assert not any(reply.done() for reply in [*runs, sweep, removal])
        os.kill(runners[0], signal.SIGKILL)
        assert stream.until("result")["status"] == "sandbox_lost"
        assert not removal.done()
        while not removal.done():
            assert says_hello(server, profile="local")
            assert kept.out("sleep 1; echo on") == "on\n"
        for reply in [*runs, sweep]:
            reply.result().refused(503, "did not answer")
        removal.result().refused(503, "not confirmed")
        assert not any(map(is_alive, runners))
        assert stopping.process.wait(120) == 0

    assert says_hello(server) and kept.out("echo on") == "on\n"
    kept.request("DELETE").ok()
    wait_until(lambda: is_clear(mortal), 30)
    wait_until(lambda: not children(server.process.pid, "cordon-launch"), 30)


@pytest.mark.parametrize("profile", ["default", "local"])
def test_every_call_in_a_dead_runner_hears_the_cause(mortal, serve, profile):
    server = serve(policy_for(mortal))
    sandbox, other = server.create(profile=profile), server.create(profile=profile)
    stream = sandbox.stream("echo up; sleep 500")
    stream.until("stdout")
    with ThreadPoolExecutor() as pool:
        collected = pool.submit(sandbox.exec, "touch begun; sleep 500")
        wait_until(lambda: sandbox.get("begun").status == 200)
        os.kill(runner_of(sandbox, mortal if profile == "default" else None), signal.SIGKILL)
        for result in [stream.until("result"), collected.result()]:
            assert (result["status"], result["exit_code"]) == ("sandbox_lost", None)
            assert "signal 9" in result["message"]
    sandbox.request("GET").refused(404)
    assert other.out("echo on") == "on\n"
    assert "signal 9" in server.log and "signal 9" in server.audit_path.read_text()
    assert server.quota("jobs")["used"] == 0
