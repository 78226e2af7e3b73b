"""`reuse: tenant`: what a job leaves is gone from the next, or else the sandbox is."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rig import images
from rig.host import BIN, children, wait_until
from rig.server import Client, Sandbox, Stream, tenants

RESIDUE = (Path(__file__).parents[1] / "tools/residue.py").read_text()
HOSTNAME = "cat /proc/sys/kernel/hostname"

# A reset undoes the first, and can only notice the second.
UNDONE = ["process", "files", "modes", "attributes", "system_v", "posix_queue", "listeners"]
UNDONE += ["null_lock"]
NOTICED = ["closing_connection", "deep_tree", "inode_flag", "flow_label"]

# These need a recent kernel's tmpfs, or IPv6.
NOT_EVERYWHERE = ["attributes", "inode_flag", "flow_label"]


def residue(*words):
    return {"argv": ["python3", "-c", RESIDUE, *words]}


def look(client):
    result = client.run(**residue("look")).ok()
    assert result["exit_code"] == 0, result
    return json.loads(result["stdout"])


def settled(server):
    """Waits until every sandbox that is not being removed is ready to be used again."""
    wait_until(lambda: server.metric("reuse_ready") == server.metric("sandboxes"), 30)
    return server.metric("reuse_ready")


def place_of(client, **fields):
    return client.run(HOSTNAME, **fields).ok()["stdout"]


@pytest.mark.parametrize("kind", [*UNDONE, *NOTICED, "in_flight"])
@pytest.mark.heavy
def test_nothing_reaches_the_next_job(own, serve, kind):
    server = serve(own.policy(reuse="tenant"))
    fresh = look(server)
    settled(server)
    left = server.run(**residue("leave", kind), env={"SECRET": "secret"}).ok()
    if kind in NOT_EVERYWHERE and left["exit_code"] and "Errno" in left["stderr"]:
        pytest.skip(f"a job cannot do that here: {left['stderr'].splitlines()[-1]}")
    assert left["exit_code"] == 0 and server.metric("reuses_total") == 1, left
    # The kernel collects sockets in flight when it pleases, so either outcome is right for those.
    assert settled(server) == (kind in UNDONE) or kind == "in_flight", server.log
    assert look(server) == fresh

    if kind != "in_flight":
        control = server.create()
        before = control.exec(**residue("look"))["stdout"]
        control.out(**residue("leave", kind))
        assert control.exec(**residue("look"))["stdout"] != before


def test_it_is_off_unless_asked_for(local, serve):
    server = serve(local.policy())
    assert place_of(server) != place_of(server)


def test_only_the_same_tenants_one_shot_jobs_get_it(local, serve):
    server = serve(local.policy(reuse="tenant", pool=1) | tenants(ann={"admin": True}, bob={}))
    ann, bob = server.with_key("ann"), server.with_key("bob")
    place = place_of(ann)
    ann.wait_for("reuse_ready", 1)
    assert place not in [place_of(bob), ann.create().out(HOSTNAME)]
    assert place != place_of(ann, limits={"disk": "8m"})
    assert place == place_of(ann)


@pytest.mark.root
def test_the_users_of_one_tenant_do_not_share(local, serve, folder, clock):
    """While the clock stands, a job waits for its caller's sandbox to be reset."""
    users = {"users": {"uids": [5001, 5002], "per_user": True}}
    listen = {"listen": [f"unix:{folder}/api"], "tenants": users}
    server = serve(local.policy(reuse="tenant") | listen)

    def place_as(uid):
        done = server.cordon("run", "sh", "-c", HOSTNAME, user=uid, bin_dir=folder)
        assert done.returncode == 0, done.stderr
        return done.stdout

    shutil.copy(BIN / "cordon", folder)
    first = place_as(5001)
    assert first != place_as(5002) and first == place_as(5001)


@pytest.mark.parametrize(
    "fields",
    [
        {"command": "sleep 100", "timeout_ms": 100},
        {"argv": ["absent"]},
        pytest.param({"command": "tail /dev/zero"}, marks=pytest.mark.root),
        pytest.param({"command": "tail /dev/zero; true"}, marks=pytest.mark.root),
    ],
    ids=["timeout", "start_failed", "out_of_memory", "child_out_of_memory"],
)
def test_a_bad_end_destroys_it(local, serve, fields):
    server = serve(local.policy(reuse="tenant", memory="64m"))
    assert server.run("exit 3").ok()["exit_code"] == 3 and settled(server) == 1
    server.run(**fields).ok()
    assert (server.metric("reuses_total"), settled(server)) == (1, 0)


def test_max_uses_destroys_it(local, serve):
    server = serve(local.policy(reuse="tenant", max_uses=3))
    places = []
    for _ in range(7):
        places.append(place_of(server))
        settled(server)
    assert [places.count(place) for place in dict.fromkeys(places)] == [3, 3, 1]


def test_each_use_is_a_new_sandbox_to_its_tenant(local, serve):
    server = serve(local.policy(reuse="tenant") | tenants(ann={"admin": True}))
    ann = server.with_key("ann")

    def start():
        body = {"command": "cat", "stream": True, "stdin_open": True}
        stream = Stream(ann.send("POST", "/v1/run", body))
        begun = stream.until("start")
        return stream, Sandbox(ann, begun["sandbox"]), begun["id"]

    stream, first, job = start()
    token = Client(server.url, first.request("POST", "/tokens", {}).ok()["token"])
    assert Sandbox(token, first.id).request("GET").status == 200
    first.request("POST", f"/jobs/{job}/stdin?eof=true", b"").ok()
    stream.until("result")
    assert settled(ann) == 1 and not ann.sandboxes() and ann.quota("sandboxes")["used"] == 0

    stream, second, job = start()
    assert second.id != first.id and ann.metric("reuses_total") == 1
    for old in [first, Sandbox(token, first.id), Sandbox(token, second.id)]:
        old.request("POST", "/exec", {"command": "true"}).refused(404)
    second.request("POST", "/exec", {"command": "true"}).refused(403, "one call at a time")
    stream.close()
    wait_until(lambda: len(server.audit("end")) == 2)
    lines = server.audit("create", "ready", "job", "result", "end")
    assert [line["sandbox"] for line in lines] == [first.id] * 5 + [second.id] * 5
    assert lines[5]["reuses"] == first.id and "reuses" not in lines[0]


def test_a_policys_mounts_are_left_as_they_are(own, serve, folder):
    (folder / "project").mkdir(mode=0o777)
    (folder / "project").chmod(0o777)
    mount = {"host": str(folder / "project"), "path": "/workspace/in/project", "writable": True}
    server = serve(own.policy(reuse="tenant", mounts=[mount]))
    server.run("echo kept > in/project/file; ln -s in/project link; touch scratch").ok()
    assert settled(server) == 1, server.log
    assert server.run("ls; cat in/project/file").ok()["stdout"] == "in\nkept\n"

    # Where a job can move the mount's parent, a careless reset would empty the mount.
    moved = server.run("mv in out").ok()["exit_code"] == 0
    assert settled(server) == (not moved)
    assert (folder / "project/file").read_text() == "kept\n"


def test_an_images_volume_is_emptied(docker, serve):
    with images.imported(docker.engine, images.busybox, "VOLUME /data") as image:
        server = serve(docker.policy(reuse="tenant", images=[image]))
        assert server.run("touch /data/secret").ok()["exit_code"] == 0 and settled(server) == 1
        assert server.run("ls -A /data").ok()["stdout"] == ""
        assert server.metric("reuses_total") == 1
        server.stop()


@pytest.mark.root
def test_it_is_attested_again(docker, serve):
    server = serve(docker.policy(reuse="tenant"))
    container = place_of(server).strip()
    assert settled(server) == 1
    docker.engine.docker("update", "--pids-limit=9999", container)
    server.run("true").ok()
    assert settled(server) == 0 and "cannot limit pids" in server.log


def test_a_tenant_keeps_no_more_than_its_quota(local, serve):
    server = serve(local.policy(reuse="tenant") | tenants(ann={"admin": True, "max_sandboxes": 2}))
    ann = server.with_key("ann")
    for megabytes in range(8, 13):
        ann.run("true", limits={"disk": f"{megabytes}m"}).ok()
    assert settled(ann) == 2


def test_idleness_and_a_reload_each_end_it(local, serve, clock):
    server = serve(local.policy(reuse="tenant"))
    place = place_of(server)
    assert settled(server) == 1
    server.reload(local.policy(reuse="tenant", idle="1s"))
    assert place_of(server) != place and settled(server) == 1
    clock.skip(1)
    wait_until(lambda: not children(server.process.pid, "cordon-launch"))


@pytest.mark.heavy
def test_many_callers_each_find_it_empty(local, serve, clock):
    """While the clock stands, no caller tires of waiting for a reset."""
    server = serve(local.policy(reuse="tenant", max_uses=50))

    def job(number):
        reply = server.run("ls -A; cat given; touch left", files={"given": str(number)})
        return reply.ok()["stdout"] == f"given\n{number}"

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(job, range(400)))
    assert server.metric("reuses_total") > 300


def test_mounts_that_a_job_has_swapped_are_noticed(own, serve, folder):
    for name in "ab":
        (folder / name).mkdir()
    mounts = [{"host": str(folder / name), "path": f"/workspace/{name}/m"} for name in "ab"]
    server = serve(own.policy(reuse="tenant", mounts=mounts))
    assert server.run("true").ok()["exit_code"] == 0 and settled(server) == 1
    assert server.run("mv a t && mv b a && mv t b").ok()["exit_code"] == 0
    assert settled(server) == 0


@pytest.mark.root
def test_a_hosts_tmpfs_behind_a_link_is_not_taken_for_scratch(docker, serve, folder):
    def with_link(tar):
        images.busybox(tar)
        tar.add(folder / "small", "mnt")
        images.add_link(tar, "data", "mnt")

    (folder / "small").mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m,nr_inodes=100", "x", folder / "small"], check=True
    )
    try:
        with images.imported(docker.engine, with_link) as image:
            mounts = [{"host": str(folder / "small"), "path": "/data", "writable": True}]
            server = serve(docker.policy(reuse="tenant", images=[image], mounts=mounts))
            assert server.run("touch /data/made").ok()["exit_code"] == 0 and settled(server) == 1
            assert (folder / "small/made").exists()
            server.stop()
    finally:
        subprocess.run(["umount", folder / "small"], check=True)


def test_it_goes_on_while_requests_queue(local, serve, clock):
    server = serve(local.policy(reuse="tenant") | {"host": {"max_sandboxes": 2}})
    with ThreadPoolExecutor(6) as threads:
        outputs = list(threads.map(lambda n: server.run(f"ls; touch x; echo {n}").ok(), range(200)))
    assert [each["stdout"] for each in outputs] == [f"{n}\n" for n in range(200)]
    assert server.metric("reuses_total") > 150 and settled(server) <= 2
    assert len(server.audit("create")) == len(server.audit("end")) > 200
