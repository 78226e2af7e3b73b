"""What becomes of a key's work, and of a tenant's files, when the policy drops them."""

import pytest

from rig.accounts import fetch_as
from rig.host import processes_with, wait_until
from rig.origin import free_ports, span
from rig.server import Sandbox, hashed, tenants
from rig.workspaces import KEPT, named, restart, states


def keyed(policy, *keys, **more):
    return policy | {"tenants": {"ann": {"keys": list(map(hashed, keys)), **more}}}


def leave_server(sandbox, port):
    """Gives the word that marks its process, and its port on the host."""
    mark = f"mark-{sandbox.id}-{port}"
    sandbox.out(f"echo {port} > secret; ln -s . {mark}")
    sandbox.out(f"setsid python3 -m http.server -b 127.0.0.1 {port} -d {mark} > /dev/null 2>&1 &")
    outside = sandbox.request("POST", "/ports", {"port": port}).ok()["host_port"]
    wait_until(lambda: fetch_as(0, outside))
    return mark, outside


@pytest.mark.root
def test_all_that_a_removed_key_started_ends(own, serve):
    policy = own.policy(ports=span(free_ports(4)))
    server = serve(keyed(policy, "old", "new"))
    old, new = server.with_key("old"), server.with_key("new")
    shared, its_own = new.create(), old.create()
    doomed = [leave_server(its_own, 8000), leave_server(Sandbox(old, shared.id), 8001)]
    mark, port = leave_server(shared, 8002)

    assert "reloaded" in server.reload(keyed(policy, "new", uids=["no-such-user"]))
    assert "no-such-user" in server.log
    wait_until(lambda: not any(processes_with(each) for each, _ in doomed))
    assert [each["id"] for each in new.sandboxes()] == [shared.id]
    assert [each["host_port"] for each in shared.request("GET", "/ports").ok()["ports"]] == [port]
    assert processes_with(mark) and fetch_as(0, port)


@pytest.mark.root
def test_a_retired_key_is_refused_and_its_work_goes_on(local, serve):
    policy = local.policy(ports=span(free_ports(2)))
    server = serve(keyed(policy, "old"))
    sandbox = server.with_key("old").create()
    mark, port = leave_server(sandbox, 8000)
    job = sandbox.exec("sleep 500", background=True)["id"]

    assert "reloaded" in server.reload(keyed(policy, "new", retired_keys=[hashed("old")]))
    sandbox.request("GET").refused(401)
    inherited = Sandbox(server.with_key("new"), sandbox.id)
    assert inherited.request("GET", f"/jobs/{job}").ok()["status"] == "running"
    assert fetch_as(0, port)

    server.reload(keyed(policy, "new"))
    wait_until(lambda: not processes_with(mark))


@pytest.mark.root
@pytest.mark.usefixtures("loop_devices")
@pytest.mark.parametrize("change", ["reload", "restart"])
def test_a_tenants_name_does_not_carry_its_workspaces(local, serve, change):
    def apply(policy):
        if change == "restart":
            return restart(serve, server, policy)
        assert "reloaded" in server.reload(policy)
        return server

    policy = local.policy(**KEPT)
    server = serve(keyed(policy, "first"))
    named(server.with_key("first"), files={"f": "first's"})
    [workspace] = server.with_key("first").sandboxes()

    server = apply(policy | tenants(bob={}))
    server = apply(keyed(policy, "second"))
    assert states(server.with_key("second")) == {} and "`adopt`" in server.log
    for name in ["work", workspace["id"]]:
        Sandbox(server.with_key("second"), name).get("f").refused(404)

    server = apply(keyed(policy, "first"))
    assert Sandbox(server.with_key("first"), "work").out("cat f") == "first's"
    server = apply(keyed(policy, "second", adopt=[workspace["id"]]))
    server = apply(keyed(policy, "second"))
    assert Sandbox(server.with_key("second"), "work").out("cat f") == "first's"
