"""Whose a snapshot is, what may start from it, and what it counts against."""

import json
import subprocess
from pathlib import Path

import pytest

from rig.host import MIB, ROOT, wait_until
from rig.origin import Echo, ask_proxy, serving
from rig.server import Sandbox, hashed, tenants
from rig.snapshots import await_on_disk, delete, on_disk, start
from rig.workspaces import restart, with_own_mount


def take(sandbox, name=None):
    return sandbox.request("POST", "/snapshots", {"name": name})


def test_another_tenants_does_not_exist(local, serve):
    server = serve(local.policy() | tenants(ann={}, bob={}, ops={"admin": True}))
    ann, bob, ops = map(server.with_key, ["ann", "bob", "ops"])
    source = ann.create()
    source.out("echo ann > f")
    taken = source.snapshot("base")
    assert set(taken) >= {"id", "name", "size_bytes", "created_at"}
    for wanted in taken["id"], "base":
        for reply in [
            start(bob, wanted),
            start(ops, wanted),
            bob.run("true", snapshot=wanted),
            bob.request("GET", f"/v1/snapshots/{wanted}"),
            delete(bob, wanted),
        ]:
            reply.refused(404, f'there is no snapshot "{wanted}"')
        assert ann.request("GET", f"/v1/snapshots/{wanted}").ok() == taken
    take(Sandbox(bob, source.id)).refused(404)
    Sandbox(bob, source.id).request("POST", "/fork").refused(404)
    assert bob.snapshots() == ops.snapshots() == []
    bob.request("GET", "/v1/snapshots?all=true").refused(403)
    # Neither a name nor an id that is another's is taken.
    bob.create().snapshot("base")
    assert bob.create(snapshot="base").out("ls") == ""
    assert ann.create(snapshot="base").out("cat f") == "ann\n"
    everyones = ops.request("GET", "/v1/snapshots?all=true").ok()["snapshots"]
    assert [each["tenant"] for each in everyones] == ["ann", "bob"]
    delete(ops, "base").refused(404)
    delete(ops, taken["id"]).ok()
    assert ann.snapshots() == []


def test_a_token_can_neither_take_nor_use_one(local, serve):
    server = serve(local.policy() | tenants(ann={}))
    sandbox = server.with_key("ann").create()
    sandbox.snapshot("base")
    holder = server.with_key(sandbox.request("POST", "/tokens").ok()["token"])
    own = Sandbox(holder, sandbox.id)
    own.out("true")
    for reply in [take(own), own.request("POST", "/fork"), start(holder, "base")]:
        reply.refused(403, "token")
    delete(holder, "base").refused(403, "token")
    holder.request("GET", "/v1/snapshots").refused(403, "token")


def test_a_new_tenant_with_an_old_name_does_not_get_them(local, serve):
    server = serve(local.policy() | tenants(ann={}))
    server.with_key("ann").create().snapshot("base")
    server.reload(local.policy() | {"tenants": {"ann": {"keys": [hashed("other")]}}})
    assert server.with_key("other").snapshots() == []
    start(server.with_key("other"), "base").refused(404)
    server.reload(local.policy() | tenants(ann={}))
    start(server.with_key("ann"), "base").ok()


def test_a_start_is_judged_by_the_present_policy(local, serve):
    with serving("127.0.0.2", Echo) as echo:
        wide = local.profile(memory="1g", egress=[echo.address], env={"OLD": "1"})
        server = serve({"profiles": {"default": local.profile(), "wide": wide}})
        source = server.create(profile="wide", env={"TOKEN": "x"})
        source.out("echo kept > f")
        source.snapshot("base")
        assert "200" in ask_proxy(server.create(snapshot="base"), echo.address)
        tight = local.profile(memory="256m", egress=["example.com"])
        server.reload({"profiles": {"default": local.profile(), "wide": tight}})
        later = server.create(snapshot="base")
        assert later.request("GET").ok()["limits"]["memory"] == 256 * MIB
        assert later.out("cat f; echo $OLD$TOKEN") == "kept\n\n"
        assert "403" in ask_proxy(later, echo.address)
    start(server, "base", limits={"memory": "1g"}).refused(403, "memory")
    server.reload(local.policy())
    start(server, "base").refused(403, "wide")
    assert server.create(snapshot="base", profile="default").out("cat f") == "kept\n"
    server.reload(local.policy(tools=["read_file"]))
    start(server, "base", profile="default").refused(403, "exec_shell_command")
    take(server.create()).refused(403, "exec_shell_command")


@pytest.mark.root
def test_an_image_or_a_root_that_is_no_longer_allowed_is_refused(local_writable, serve, folder):
    local_writable.furnish(folder)
    server = serve(local_writable.policy(), directory=folder)
    server.create().snapshot("base")
    server.reload(local_writable.policy(root="read-only"))
    start(server, "base").refused(403, "root: writable")
    server.reload(local_writable.policy(images=["cordon-test/another"]))
    start(server, "base").refused(403, "image")
    server.reload(local_writable.policy())
    start(server, "base").ok()


def test_bad_requests_name_their_cause(local, serve):
    server = serve(local.policy())
    sandbox = server.create()
    sandbox.snapshot("base")
    take(sandbox, "base").refused(409, 'already a snapshot "base"')
    take(sandbox, "a b").refused(400, "name")
    start(server, "").refused(400, "snapshot")
    for count in 0, -1, 1.5, "2":
        sandbox.request("POST", "/fork", {"count": count}).refused(400, "count")
    assert sandbox.request("POST", "/fork", {"count": 2**53}).status == 400
    take(serve(flags=["--port=0"]).create()).refused(403, "--policy")


def test_the_count_is_limited(local, serve):
    ann = serve(local.policy() | tenants(ann={"max_snapshots": 2})).with_key("ann")
    sandbox = ann.create()
    first = sandbox.snapshot()
    [fork] = sandbox.fork()
    take(sandbox).refused(429, "max_snapshots")
    fork.remove()
    sandbox.snapshot()
    sandbox.request("POST", "/fork").refused(429, "max_snapshots")
    delete(ann, first["id"]).ok()
    sandbox.snapshot()


@pytest.mark.parametrize("name", ["local", "docker"])
def test_the_bytes_are_limited(name, request, serve):
    limited = tenants(ann={"max_snapshot_bytes": "5m"}, bob={"max_snapshot_bytes": "5m"})
    server = serve(request.getfixturevalue(name).policy() | limited)
    ann = server.with_key("ann")
    sandbox = ann.create()
    sandbox.out("head -c 3m /dev/urandom > f; truncate -s 1g hole")
    first = sandbox.snapshot()
    assert 3 * MIB < first["size_bytes"] == ann.quota("snapshot_bytes")["used"] < 3.1 * MIB
    take(sandbox).refused(429, "max_snapshot_bytes", "5 MiB")
    sandbox.request("POST", "/fork").refused(429, "max_snapshot_bytes")
    await_on_disk(server, first)
    other = server.with_key("bob").create()
    other.out("head -c 3m /dev/urandom > f")
    other.snapshot()
    other.out("rm f; seq 30000 | xargs touch")
    take(other).refused(429, "max_snapshot_bytes")
    delete(ann, first["id"]).ok()
    sandbox.snapshot()


def test_snapshots_taken_at_once_share_the_quota(local, serve):
    server = serve(local.policy() | tenants(ann={"max_snapshot_bytes": "5m"}))
    sandboxes = [server.with_key("ann").create() for _ in range(6)]
    for sandbox in sandboxes:
        sandbox.out("head -c 2m /dev/urandom > f")
    asked = [each.client.send("POST", each.path + "/snapshots") for each in sandboxes]
    assert sorted(each.getresponse().status for each in asked) == [201] * 2 + [429] * 4


@pytest.mark.parametrize(
    ("quota", "word"),
    [({"max_sandboxes": 3}, "max_sandboxes"), ({"max_memory": "768m"}, "max_memory")],
)
def test_forks_are_all_made_or_none_is(local, serve, quota, word):
    server = serve(local.policy(memory="256m") | tenants(ann=quota))
    sandbox = server.with_key("ann").create()
    sandbox.request("POST", "/fork", {"count": 3}).refused(429, word)
    assert [each["id"] for each in sandbox.client.sandboxes()] == [sandbox.id]
    await_on_disk(server)
    assert len(sandbox.fork(count=2)) == 2


@pytest.mark.root
@pytest.mark.parametrize("name", ["local", "docker"])
def test_a_full_disk_leaves_no_part_of_one(name, request, serve, folder):
    (folder / "state").mkdir(0o700)
    (place := folder / "state/snapshots").mkdir(0o700)
    small = with_own_mount(b"tmpfs", place, b"tmpfs", 0, b"size=80m,mode=700")
    server = serve(request.getfixturevalue(name).policy(), directory=folder, **small)
    server.state_dir = Path(f"/proc/{server.process.pid}/root{folder}/state")
    sandbox = server.create()
    sandbox.out("head -c 4m /dev/urandom > f")
    first = sandbox.snapshot()
    sandbox.out("head -c 100m /dev/urandom > big")
    take(sandbox).refused(503, "no room")
    assert server.snapshots() == [first]
    await_on_disk(server, first)
    assert server.create(snapshot=first["id"]).out("ls") == "f\n"
    sandbox.out("rm big")
    sandbox.snapshot()


def test_each_step_is_audited(local, serve):
    server = serve(local.policy() | tenants(ann={"max_snapshots": 2}))
    ann = server.with_key("ann")
    sandbox = ann.create()
    taken = sandbox.snapshot("base")
    started = ann.create(snapshot="base")
    [fork] = sandbox.fork()
    take(sandbox).refused(429)
    delete(ann, "base").ok()
    made, forked, failed, deleted = server.audit(
        "snapshot", "fork", "snapshot_failed", "snapshot_deleted"
    )
    assert (made["tenant"], made["sandbox"], made["name"]) == ("ann", sandbox.id, "base")
    assert made["snapshot"] == deleted["snapshot"] == taken["id"]
    assert made["size_bytes"] == taken["size_bytes"]
    assert (failed["sandbox"], failed["code"]) == (sandbox.id, "over_quota")
    assert {each["sandbox"]: each.get("snapshot") for each in server.audit("create")} == {
        sandbox.id: None,
        started.id: taken["id"],
        fork.id: forked["snapshot"],
    }


def unpack_version_1(folder):
    (folder / "state").mkdir(0o700)
    stored = ROOT / "tests/stored/snapshots-1.tar.gz"
    flags = ["--xattrs", "--xattrs-include=*", "--numeric-owner"]
    subprocess.run(["tar", "-xf", stored, *flags, "-C", folder / "state"], check=True)


@pytest.mark.root
def test_snapshots_of_version_1_open(local, serve, folder):
    """`layers` lies on one that was deleted, and `archive` was taken on an engine."""
    unpack_version_1(folder)
    ann = serve(local.policy() | tenants(ann={}), directory=folder).with_key("ann")
    assert [each["name"] for each in ann.snapshots()] == ["layers", "archive"]
    for name in "layers", "archive":
        sandbox = ann.create(snapshot=name, profile="default")
        assert sandbox.out("find . | sort; cat link ~/h; stat -c %a d/f") == (
            ".\n./d\n./d/f\n./link\n./remade\n./remade/new\nversion 1\nhome\n600\n"
        )


def test_a_later_version_is_listed_and_left_untouched(local, serve):
    server = serve(policy := local.policy())
    taken = server.create().snapshot("base")
    server.stop()
    record = server.state_dir / "snapshots" / taken["id"] / "record.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 2}))
    server = restart(serve, server, policy)
    assert [each["name"] for each in server.snapshots()] == ["base"]
    for reply in start(server, "base"), delete(server, "base"):
        reply.refused(503, "format 2")
    server.request("POST", "/v1/gc").ok()
    wait_until(server.is_at_rest)
    assert on_disk(server) == [taken["id"]] and record.exists()
