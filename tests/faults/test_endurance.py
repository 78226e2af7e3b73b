"""Work leaves no descriptor behind. `./dev bench endurance` also follows memory, for far longer."""

import pytest

from rig.host import children, descriptor_count, wait_until
from rig.mortal import runner_of

# The runner and the supervisor hide their descriptors from their own user.
pytestmark = pytest.mark.root


@pytest.fixture(params=["local", "docker"])
def backend(request):
    return request.getfixturevalue(request.param)


def work_of_every_ending(server, sandbox):
    for _ in range(10):
        assert sandbox.out("cat", stdin="on") == "on"
    assert sandbox.exec(argv=["/missing"])["status"] == "start_failed"
    assert sandbox.exec("sleep 500", timeout_ms=5)["status"] == "timed_out"
    assert sandbox.exec("yes | head -c 99999", max_output_bytes=9, keep="tail")["truncated"]
    sandbox.out("sleep 0.01 &")
    stream = sandbox.stream("yes", stdin_open=True)
    stream.until("stdout")
    stream.close()
    sandbox.put("file", "on").ok()
    assert sandbox.get("file").body == b"on"
    sandbox.get("missing").refused(404)
    sandbox.request("POST", "/exec", {"unknown": 1}).refused(400)
    server.run("true", profile="absent").refused(403)


def test_jobs_and_sandboxes_leave_no_descriptor(backend, serve):
    server = serve(backend.policy())
    sandbox = server.create()
    [launcher] = children(server.process.pid, "cordon-launch")
    pids = [*server.services.values(), launcher, runner_of(sandbox, backend.engine)]
    server.request("POST", "/v1/gc").ok()
    before = [descriptor_count(pid) for pid in pids]
    for _ in range(30):
        work_of_every_ending(server, sandbox)
    for _ in range(5):
        server.create().request("DELETE").ok()
        server.run("true").ok()
        server.send("POST", "/v1/run", {"command": "sleep 500"}).close()
    # The first count may have included the connection that asked for the sweep.
    wait_until(lambda: all(descriptor_count(p) <= n for p, n in zip(pids, before, strict=True)), 30)
