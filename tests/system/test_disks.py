"""What holds a workspace or scratch space on disk: its size, its locks and its stored format."""

import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from rig.host import MIB, children, cordon, is_alive, wait_until
from rig.server import Sandbox, tenants
from rig.workspaces import (
    FILL,
    KEPT,
    ORDINARY,
    SURVEY,
    VERSION_1,
    held_by,
    image_of,
    launchers,
    locked,
    named,
    release,
    restart,
    states,
    stop,
    stored,
    with_own_mount,
    workspace_count,
)

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("loop_devices")]


def test_the_limits_on_disk_are_real_and_larger_than_memory(own, serve):
    server = serve(own.policy(scratch="disk", memory="64m", disk="160m", tmp="8m"))
    sandbox = server.create()
    assert "unenforced" not in server.audit("ready")[0]
    assert len(held_by(server)) == 2
    full = sandbox.exec("head -c 200m /dev/zero > big")
    assert "No space left" in full["stderr"] and full["status"] == "exited"
    assert 128 * MIB < int(sandbox.out("stat -c %s big; rm big")) < 160 * MIB
    assert "No space left" in sandbox.exec("head -c 9m /dev/zero > /tmp/big")["stderr"]
    many = sandbox.exec("rm /tmp/big; cd /tmp; touch $(seq 2000)")
    assert "No space left" in many["stderr"] and "/tmp has its limit of 1024" in many["message"]
    for line in sandbox.out("grep -E ' /(workspace|tmp) ' /proc/mounts").splitlines():
        assert {"nosuid", "nodev"} <= set(line.split()[3].split(",")) and "ext4" in line
    assert sandbox.out("cp /bin/echo .; ./echo ran") == "ran\n"
    sandbox.request("DELETE").ok()
    assert stored(server) == []
    wait_until(lambda: not held_by(server))


def test_a_changed_disk_resizes_the_workspace_or_leaves_it_alone(local, serve):
    server = serve(local.policy(**KEPT))
    work = named(server)
    before = work.out("head -c 8m /dev/urandom > f; cksum f")
    assert "No space" in work.exec("head -c 20m /dev/zero > g")["stderr"]

    def change_to(size):
        server.reload(local.policy(**KEPT | {"disk": size}))
        return work.get("/etc/hosts")

    stop(work)
    assert change_to("300m").status == 200
    assert work.out("head -c 20m /dev/zero > g && touch $(seq 3000) && rm g [0-9]*") == ""
    stop(work)
    change_to("4m").refused(503, "disk", "300 MiB to 4 MiB", "left as it was")
    assert change_to("32m").status == 200
    assert work.out("cksum f") == before and image_of(server).stat().st_size == 32 * MIB


@pytest.mark.parametrize(("first", "then"), [("1088k", "1g"), ("1g", "130m")])
def test_a_resized_workspace_passes_attestation(local, serve, first, then):
    server = serve(local.policy(teardown="stop", scratch="disk", disk=first))
    work = named(server, files={"f": "kept"})
    stop(work)
    server.reload(local.policy(teardown="stop", scratch="disk", disk=then))
    assert work.out("cat f") == "kept"


def test_an_image_that_an_administrator_has_is_not_used(local, serve, folder):
    server = serve(local.policy(**KEPT))
    work = named(server, files={"f": "kept"})
    release(work)
    image, place = image_of(server), folder / "mnt"
    place.mkdir()
    subprocess.run(["mount", "-o", "loop,ro,nosuid,nodev", image, place], check=True)
    try:
        work.get("f").refused(503, "mounted on the host", "unmount")
    finally:
        subprocess.run(["umount", place], check=True)
    release(work)
    with locked(image):
        asking = server.send("GET", work.path + "/files?path=f")
        wait_until(lambda: "waiting for the workspace" in server.log)
        shutil.copy(image, folder / "copy").rename(image)
    assert b"replaced" in asking.getresponse().read()
    assert work.out("cat f") == "kept"


def test_a_resized_workspace_has_a_journal_for_its_size(local, serve):
    def policy(size):
        return local.policy(teardown="stop", scratch="disk", disk=size)

    def journal_at(size):
        server.reload(policy(size))
        assert work.out("cat f") == "kept"
        release(work)
        subprocess.run(["e2fsck", "-fn", image_of(server)], check=True)
        facts = subprocess.check_output(["dumpe2fs", "-h", image_of(server)], text=True)
        return re.findall(r"(?:Total journal|Journal) size: +(\w+)", facts)

    server = serve(policy("4m"))
    work = named(server, files={"f": "kept"})
    release(work)
    assert [journal_at(size) for size in ["6m", "1g", "24m", "4m"]] == [[], ["32M"], ["4096k"], []]

    journal_at("32m")
    work.out("head -c 12m /dev/urandom > big")
    release(work)
    for size in "8m", "16m":
        server.reload(policy(size))
        work.get("f").refused(503, "left as it was", "do not fit; raise disk")
    assert journal_at("24m") == ["4096k"]


def test_a_running_workspace_has_its_room_on_a_full_host(local, serve, folder):
    (folder / "state/workspaces").mkdir(parents=True)
    small = with_own_mount(
        b"tmpfs", folder / "state/workspaces", b"tmpfs", 0, b"size=120m,mode=700"
    )
    server = serve(local.policy(**KEPT | {"disk": "40m"}), directory=folder, **small)
    work = named(server)
    server.request("POST", "/v1/sandboxes", {"name": "second"}).refused(503, "disk is too full")
    assert states(server) == {"work": "ready"}
    before = work.out("head -c 25m /dev/zero > big; sync big; rm big; echo kept > f; cksum f")
    stop(work)
    wait_until(lambda: not launchers(server))
    second = named(server, "second")
    work.get("f").refused(503, "disk is too full")
    second.request("DELETE").ok()
    assert work.out("cksum f") == before


def test_a_start_waits_for_whoever_still_has_the_image(local, serve, folder):
    server = serve(local.policy(**KEPT))
    work = named(server, files={"f": "kept"})
    [launcher] = launchers(server)
    [runner] = children(launcher)
    # As a container would that outlives its launcher.
    lingering = os.open(f"/proc/{runner}/root/workspace/f", os.O_WRONLY | os.O_APPEND)
    try:
        os.kill(launcher, signal.SIGKILL)
        wait_until(lambda: states(server) == {"work": "stopped"})
        asking = server.send("GET", work.path + "/files?path=f")
        wait_until(lambda: "waiting for the workspace" in server.log)
        assert not select.select([asking.sock], [], [], 0)[0] and len(held_by(server)) == 1
    finally:
        os.close(lingering)
    assert asking.getresponse().read() == b"kept"
    wait_until(lambda: any("disk space" in line["removed"] for line in server.audit("swept")))


def test_a_sweep_releases_the_mounts_of_a_killed_launcher(docker, serve, folder):
    policy = docker.policy(**KEPT, scratch="disk")
    server = serve(policy)
    stop(named(server, files={"f": "kept"}))
    wait_until(lambda: not launchers(server))
    # The mounts are the host's until the engine has started the container, so hold it up.
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(folder / "silent"))
        silent.listen()
        server.reload(docker.policy(**KEPT, scratch="disk", socket=str(folder / "silent")))
        asking = server.send("GET", "/v1/sandboxes/work/files?path=f")
        wait_until(lambda: len(held_by(server)) == 4)
        [launcher] = launchers(server)
        server.process.send_signal(signal.SIGSTOP)
        os.kill(launcher, signal.SIGKILL)
        server.process.kill()
        server.process.wait()
        wait_until(lambda: not is_alive(launcher))
    asking.close()
    server.write_policy(policy)
    assert len(held_by(server)) == 4
    assert "removed disk space" in cordon("gc", "--policy", server.policy_path).stdout
    wait_until(lambda: not held_by(server))
    assert workspace_count(server) == 1
    assert Sandbox(restart(serve, server, policy), "work").out("cat f") == "kept"


@pytest.fixture
def ordinary(bin_copy):
    """How to serve without root, and a policy that such a server can meet."""

    def policy(*gaps):
        waived = ["memory", "swap", "cpus", "pids", *gaps]
        profile = {"backend": "local", "scratch": "disk", "allow_unenforced": waived} | KEPT
        return {"profiles": {"default": profile}}

    return policy, {"user": ORDINARY, "group": ORDINARY, "extra_groups": [], "bin_dir": bin_copy}


def test_without_root_the_profile_must_accept_that_disk_is_unenforced(serve, folder, ordinary):
    policy, options = ordinary
    server = serve(policy(), **options)
    server.request("POST", "/v1/sandboxes", {"name": "work"}).refused(503, "limit disk", "root")
    server.reload(policy("disk"))
    server.run("true", limits={"disk": "8m"}).refused(503, "limit disk")
    work = named(server)
    before = work.out(f"{FILL}; {SURVEY}")
    assert "disk" in server.audit("ready")[0]["unenforced"]

    server = restart(serve, server, policy("disk"), **options)
    work, outside = Sandbox(server, "work"), server.directory / "outside"
    assert work.out(SURVEY) == before
    outside.mkdir(0o500)
    os.chown(outside, ORDINARY, ORDINARY)
    work.out(f"for d in /tmp /workspace; do ln -s {outside} $d/out; mkdir -p $d/a/b; done")
    work.out("chmod 0 /tmp/a /workspace/a")
    work.request("DELETE").ok()
    assert stored(server) == [] and outside.stat().st_mode & 0o777 == 0o500


@pytest.mark.parametrize("part", ["image", "files"])
def test_a_missing_part_is_not_replaced_by_an_empty_one(local, serve, ordinary, part):
    policy, options = local.policy(**KEPT), {}
    if part == "files":
        policy, options = ordinary[0]("disk"), ordinary[1]
    server = serve(policy, **options)
    release(named(server, files={"f": "kept"}))
    [path] = server.state_dir.glob(f"workspaces/*/{part}")
    aside = path.rename(server.directory / "aside")
    server = restart(serve, server, policy, **options)
    work = Sandbox(server, "work")
    work.get("f").refused(503, f'"{part}" is missing', "restore")
    assert not path.exists()
    aside.rename(path)
    assert work.out("cat f") == "kept"
    if part == "image":
        release(work)
        subprocess.run(["debugfs", "-w", "-R", "unlink files", path], check=True)
        work.get("f").refused(503, "missing from its image")


def test_a_crash_in_the_first_start_leaves_a_workspace_that_works(local, serve, folder):
    (folder / "state/workspaces").mkdir(parents=True, mode=0o700)
    slow = folder / "slow"
    slow.write_text("#!/bin/sh\nexec sleep 60\n")
    slow.chmod(0o755)
    held_up = with_own_mount(slow, Path(shutil.which("mke2fs")).resolve(), b"", 4096)
    server = serve(local.policy(**KEPT), directory=folder, **held_up)
    asking = server.send("POST", "/v1/sandboxes", {"name": "work"})
    wait_until(lambda: stored(server, "*/image.new"))
    [launcher] = launchers(server)
    server.process.kill()
    server.process.wait()
    asking.close()
    wait_until(lambda: not is_alive(launcher))
    assert not stored(server, "*/image")
    assert Sandbox(restart(serve, server, local.policy(**KEPT)), "work").out("ls -A") == ""


def unpack_version_1(folder, owner=0):
    (folder / "state").mkdir()
    subprocess.run(["tar", "-xmf", VERSION_1, "-C", folder / "state"], check=True)
    subprocess.run(["chown", "-hR", f"{owner}:{owner}", folder / "state"], check=True)


@pytest.mark.parametrize("kind", ["image", "directory"])
def test_workspaces_of_version_1_open(local, serve, folder, ordinary, kind):
    policy, options = (local.policy(**KEPT), {})
    if kind == "directory":
        policy, options = ordinary[0]("disk"), ordinary[1]
    unpack_version_1(folder, options.get("user", 0))
    alice = serve(policy | tenants(alice={}), directory=folder, **options).with_key("alice")
    assert states(alice) == {"image": "stopped", "directory": "stopped"}
    work = Sandbox(alice, kind)
    assert work.out("cat link; stat -c %a d d/f; touch d/new") == "version 1\n700\n600\n"
    assert work.request("GET").ok()["limits"]["memory"] == (128 if kind == "image" else 512) * MIB
    Sandbox(alice, "image" if kind == "directory" else "directory").get("link").refused(503, "root")


def test_a_later_version_and_a_damaged_workspace_are_left_untouched(local, serve, folder):
    unpack_version_1(folder)
    [image] = folder.glob("state/workspaces/*/image")
    [files] = folder.glob("state/workspaces/*/files")
    record = image.with_name("record.json")
    first = record.read_text()
    record.write_text('{"version": 3, "tenant": "alice", "user": "", "name": "image"}')
    os.utime(record, (0, 0))
    files.with_name("record.json").write_text("{")

    def snapshot():
        paths = [path for path in folder.glob("state/workspaces/**/*") if path.is_file()]
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}

    before, policy = snapshot(), local.policy(**KEPT) | tenants(alice={"admin": True})
    server = serve(policy, directory=folder)
    alice = server.with_key("alice")
    for reply in [
        Sandbox(alice, "image").get("link"),
        Sandbox(alice, "image").request("DELETE"),
        alice.request("POST", "/v1/sandboxes", {"name": "image"}),
    ]:
        reply.refused(503, "format 3", "later release")
    alice.request("POST", "/v1/gc").ok()
    assert "is damaged" in server.log and snapshot() == before

    record.write_text(first)
    image.write_bytes(bytes(image.stat().st_size))
    alice = restart(serve, server, policy).with_key("alice")
    Sandbox(alice, "image").get("link").refused(503, "repair")
    assert states(alice) == {"image": "stopped"} and not any(image.read_bytes())


def test_with_no_state_dir_scratch_can_be_on_disk_but_nothing_is_kept(local, folder):
    path, temporary = folder / "policy.yaml", folder / "temporary"
    path.write_text(json.dumps({"version": 1} | local.policy(**KEPT, scratch="disk")))
    temporary.mkdir()
    script = "stat -f -c %T . /tmp"
    done = cordon("run", "--policy", path, "sh", "-c", script, env={"TMPDIR": str(temporary)})
    assert done.stdout.split() == ["ext2/ext3"] * 2 and not os.listdir(temporary), done.stderr
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get_info"}}
    assert "needs a state_dir" in cordon("mcp", "--policy", path, input=json.dumps(call)).stdout


def test_a_pool_can_have_its_scratch_on_disk(local, serve):
    server = serve(local.policy(scratch="disk", disk="1m", tmp="1m", pool=1))
    server.wait_for("pool_ready", 1)
    assert server.run("stat -f -c %T .").ok()["stdout"] == "ext2/ext3\n"
    assert server.metric("pool_hits_total") == 1
