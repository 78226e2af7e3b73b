"""What one sandbox or tenant does in the supervisor, as the others see it."""

import contextlib
import resource
import select

import pytest

from rig.host import MIB, wait_until
from rig.server import Sandbox, tenants
from rig.tools import Tools


def finish(sandbox, command):
    """Runs a background job to its end, and gives the path of its result."""
    path = "/jobs/" + sandbox.exec(command, background=True)["id"]
    followed = sandbox.request("GET", path + "/output?follow=true&encoding=raw")
    assert followed.status == 200
    return path


def lent(server, sandbox):
    token = sandbox.request("POST", "/tokens", {}).ok()["token"]
    return Sandbox(server.with_key(token), sandbox.id)


@pytest.fixture
def shared(local, serve):
    """A tenant's sandbox, and another of its own as a token's holder has it."""

    def start(profile=None, **options):
        policy = local.policy(**profile or {}) | tenants(ann={"max_rate": "none"})
        server = serve(policy, **options)
        ann = server.with_key("ann")
        return ann.create(), lent(server, ann.create())

    return start


def test_an_admin_sees_every_job_of_a_tenants_sandbox(backend, serve):
    policy = backend.policy() | tenants(ann={}, bob={}, boss={"admin": True})
    ann, bob, boss = map(serve(policy | {"tools_route": True}).with_key, ["ann", "bob", "boss"])
    sandbox = ann.create(name="work")
    left = sandbox.exec("sleep 501", background=True)["id"]
    held = [
        sandbox.stream("sleep 502"),
        ann.send("POST", "/v1/sandboxes/work/exec", {"command": "sleep 503"}),
        Tools(ann, x_cordon_sandbox="work").start("sleep 504", timeout=60),
    ]

    def listed(client, name=sandbox.id):
        jobs = Sandbox(client, name).request("GET", "/jobs").ok()["jobs"]
        return {job["command"]: job["id"] for job in jobs}

    wait_until(lambda: len(listed(boss)) == 4, 20)
    assert listed(boss) == listed(ann, "work")
    table = boss.cordon("jobs", sandbox.id).stdout
    assert all(f"sleep {number}" in table for number in range(501, 505))
    assert listed(boss, boss.create(name="work").id) == {}

    for method, below in [("GET", ""), ("GET", "/output"), ("DELETE", "")]:
        path = f"{sandbox.path}/jobs/{left}{below}"
        boss.request(method, path).refused(403, "admin")
        bob.request(method, path).refused(404, "no running job")
    for below in ["/jobs", "/ports"]:
        bob.request("GET", sandbox.path + below).refused(404)

    sandbox.request("DELETE", "/jobs/" + listed(ann)["sleep 503"]).ok()
    assert b'"cancelled"' in held[1].getresponse().read()
    for each in held:
        each.close()
    wait_until(lambda: list(listed(boss)) == ["sleep 501"])


def test_an_admin_sees_a_tenants_ports(local, serve):
    server = serve(local.policy(ports="20000-29999") | tenants(ann={}, boss={"admin": True}))
    sandbox = server.with_key("ann").create()
    port = sandbox.request("POST", "/ports", {"port": 80}).ok()
    assert server.with_key("boss").request("GET", sandbox.path + "/ports").ok()["ports"] == [port]


@pytest.mark.heavy
def test_a_sandboxs_results_make_way_only_for_its_own(shared):
    own, visitor = shared({"max_output": "8m"})
    kept = finish(own, "echo kept")
    many = [finish(visitor, "true") for _ in range(260)]
    assert own.request("GET", kept).ok()["stdout"] == "kept\n"
    assert [visitor.request("GET", path).status for path in many[3:5]] == [404, 200]
    for _ in range(5):
        finish(visitor, f"head -c {8 * MIB} /dev/zero")
    assert own.request("GET", kept).ok()["stdout"] == "kept\n"


@pytest.mark.heavy
def test_past_a_tenants_bound_the_sandbox_that_keeps_the_most_gives_way(shared):
    own, _ = shared({"max_output": "16m"})
    kept, large = finish(own, "echo kept"), [own.client.create() for _ in range(4)]
    for sandbox in large:
        for _ in range(2):
            finish(sandbox, f"head -c {15 * MIB} /dev/zero")
    assert sum(len(each.request("GET", "/jobs").ok()["jobs"]) for each in large) == 6
    assert own.request("GET", kept).ok()["stdout"] == "kept\n"


@pytest.mark.heavy
def test_a_tokens_bodies_leave_its_tenant_memory(shared):
    own, visitor = shared()
    size = 42 * MIB
    held = [
        visitor.client.send(
            "POST", visitor.path + "/exec", b" " * size, {"Content-Length": size + 1}
        )
        for _ in range(6)
    ]
    assert own.out("wc -c", stdin="x" * 8 * MIB) == f"{8 * MIB}\n"
    for connection in held:
        connection.send(b" ")
    assert {connection.getresponse().status for connection in held} == {400, 429}


def test_a_tokens_connections_make_way_before_its_tenants(shared):
    own, visitor = shared(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200)))
    idle = own.client.send("GET", own.path)
    assert idle.getresponse().read()
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            connection = stack.enter_context(
                contextlib.closing(visitor.client.send("GET", visitor.path))
            )
            assert connection.getresponse().read()
        assert not select.select([idle.sock], [], [], 0)[0]


def test_a_reader_of_kept_output_goes_on_after_waiting_for_its_share_of_time(local, serve):
    quotas = {"max_rate": "none"}
    server = serve(local.policy(max_output="16m") | tenants(ann=quotas, bob=quotas))
    sandbox = server.with_key("ann").create()
    path = finish(sandbox, f"head -c {8 * MIB} /dev/zero") + "/output?stream=true"
    # Together these take more than the first 0.1 s.
    for _ in range(8):
        server.with_key("bob").request("GET", "/v1/status").ok()
        assert b"event: result\n" in sandbox.request("GET", path).body
