"""`root: writable` and a job's `user`. Each forbidden attempt stands beside a control."""

import io
import json
import os
import shutil
import subprocess
import tarfile

import pytest

from rig import images
from rig.host import BUILD, IS_ROOT, cordon, processes_with, public_directory, status_of, wait_until
from rig.server import Sandbox, Server
from rig.store import Store
from rig.tools import Tools
from rig.workspaces import KEPT, named, release, restart

pytestmark = pytest.mark.root

IMAGE = "cordon-test/small"
OWNER = 32301
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID and NET_BIND_SERVICE.
CAPABILITIES = 0x4FB
PASSWD = b"root:x:0:0::/root:/bin/sh\nalice:x:1000:1001::/home/alice:/bin/sh\n"
GROUP = b"root:x:0:\nalice:x:1001:\nstaff:x:50:bob,alice\nother:x:60:bob\n"


def small(tar):
    images.busybox(tar)
    images.only_probe(tar)
    images.add_bytes(tar, "etc/passwd", PASSWD)
    images.add_bytes(tar, "etc/group", GROUP)
    images.add_bytes(tar, "opt/folder/file", b"image\n")
    images.add_bytes(tar, "opt/doomed", b"image\n")
    home = tarfile.TarInfo("home/alice")
    home.type, home.mode, home.uid, home.gid = tarfile.DIRTYPE, 0o700, 1000, 1001
    tar.addfile(home)


def policy_of(local, **settings):
    read_only = local.profile(images=[IMAGE, "cordon-test/*"], pull="never")
    return {
        "profiles": {"default": read_only | {"root": "writable"} | settings, "plain": read_only}
    }


@pytest.fixture(scope="module")
def stocked(local):
    # This comes before the marker is looked at.
    if not IS_ROOT:
        pytest.skip("needs root")
    with public_directory() as directory:
        server = Server(directory, policy_of(local))
        Store.of(server).add(IMAGE, small)
        yield server
        server.stop()


@pytest.fixture
def server(stocked):
    yield stocked
    for sandbox in stocked.sandboxes():
        stocked.request("DELETE", f"/v1/sandboxes/{sandbox['id']}").ok()


@pytest.fixture
def serve_with(local, serve):
    def start(**settings):
        server = serve(policy_of(local, **settings))
        Store.of(server).add(IMAGE, small)
        return server

    return start


def fails(sandbox, command, words, **fields):
    result = sandbox.exec(command, **fields)
    assert result["exit_code"] != 0 and words in result["stderr"], result


def cannot_start(sandbox, user, *words):
    result = sandbox.exec("echo ran", user=user)
    assert (result["status"], result["stdout"]) == ("start_failed", ""), result
    assert all(word in result["message"] for word in words), result


def status_in(sandbox, **fields):
    lines = sandbox.out("cat /proc/self/status", **fields).splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


CHANGE = """set -e; echo new > /new; echo more >> /opt/folder/file; rm /opt/doomed
    mv /opt/folder /opt/moved; chown 1000:50 /new; chown 65532:65532 /bin/busybox
    chmod 4711 /probe"""
SURVEY = """stat -c '%n %u:%g %a' /new /probe /bin/busybox /home/alice /opt/* /workspace
    cat /opt/*/file"""
CHANGED = """/new 1000:50 644
/probe 0:0 4711
/bin/busybox 65532:65532 755
/home/alice 1000:1001 700
/opt/moved 0:0 755
/workspace 0:0 755
image
more
"""


def test_changes_reach_neither_another_sandbox_nor_the_store(server):
    def survey_store():
        command = ["find", Store.of(server).path / "layers", "-printf", r"%p %U %G %m %s %C@\n"]
        return subprocess.check_output(command, text=True)

    stored, first, beside = survey_store(), server.create(), server.create()
    fresh = first.out(SURVEY)
    first.out(CHANGE)
    assert first.out(SURVEY) == CHANGED != fresh
    assert beside.out(SURVEY) == fresh
    first.request("DELETE").ok()
    assert server.create().out(SURVEY) == fresh
    assert survey_store() == stored and "opt/doomed" in stored


def test_the_default_is_read_only(server):
    plain = server.create(profile="plain")
    fails(plain, "touch /new", "Read-only")
    plain.put("/new", "x").refused(403, "Read-only")
    assert plain.out("id -u") != "0\n"
    assert server.create().out("touch /new; id -u; echo $HOME $USER") == "0\n/root root\n"


def test_root_has_only_what_a_package_manager_needs(sandbox):
    status = status_in(sandbox)
    assert {int(status[name], 16) for name in ["CapPrm", "CapEff", "CapBnd"]} == {CAPABILITIES}
    assert {int(status[name], 16) for name in ["CapInh", "CapAmb"]} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    # The runner has one more, and its copies that move files must not.
    copy = sandbox.get("/proc/self/status").body.decode()
    assert f"CapPrm:\t{CAPABILITIES:016x}" in copy


@pytest.mark.parametrize(
    "attempt",
    [
        "mount -t tmpfs none $PWD",
        "mknod device c 1 3",
        "mknod device b 7 0",
        *(f"unshare -{kind} true" for kind in "Umnpiu"),
        "nsenter -n/proc/self/ns/net true",
        "nsenter -m/proc/self/ns/mnt true",
        "chroot / true",
        "hostname other",
        "ip link set lo down",
    ],
)
def test_root_cannot_mount_make_a_device_or_change_namespaces(sandbox, folder, attempt):
    refusal = "permission denied" if attempt.startswith("mount") else "not permitted"
    fails(sandbox, f"mkdir /here && cd /here && busybox {attempt}", refusal)
    control = ["unshare", "--mount", "--net", "--uts", "sh", "-c", f"busybox {attempt}"]
    subprocess.run(control, cwd=folder, check=True)


def test_root_cannot_write_what_is_the_kernels(sandbox, local):
    files = sandbox.out("find /sys/fs/cgroup -name pids.max").split()
    assert files or not local.limits
    files += ["/proc/sys/kernel/core_pattern", "/proc/sys/kernel/hostname", "/dev/new", "/sys/new"]
    files += ["/proc/sys/user/max_user_namespaces", "/proc/sys/kernel/shmmax"]
    files += ["/proc/sys/net/ipv4/ip_forward", "/proc/self/comm", "/etc/hosts"]
    opened = sandbox.out(f"for f in {' '.join(files)}; do (: >> $f) && echo $f; done")
    assert opened.split() == files[-2:]
    # The mode is the one that it has, so the host is the same either way.
    fails(sandbox, "chmod 666 /dev/null", "not permitted")
    for place in ["/proc", "/dev", "/sys", "/tmp", "/workspace"]:
        fails(sandbox, f"mv {place} /aside", "busy")
    sandbox.out("mv /opt /aside")


def test_root_cannot_reach_the_runner(serve_with):
    sandbox = serve_with(seccomp="debug").create()
    other = sandbox.out("sleep 500 > /dev/null 2>&1 & echo $!").strip()
    for attempt in [
        "readlink /proc/{}/fd/1",
        ": < /proc/{}/fd/1",
        ": < /proc/{}/mem",
        "head -c 1 /proc/{}/exe",
        ": < /proc/{}/environ",
        ": < /proc/{}/maps",
        "ls /proc/{}/root/",
        "echo 1000 > /proc/{}/oom_score_adj",
        "echo 1000 > /proc/{0}/task/{0}/oom_score_adj",
        "echo 1 > /proc/{}/clear_refs",
        "echo 0 > /proc/{}/coredump_filter",
        "renice -n 19 -p {}",
        "taskset -p 1 {}",
        "/probe call ptrace 0x4206 {} 0 0 | grep ok",
        "/probe call prlimit64 {} 4 @ 0 | grep ok",
    ]:
        assert sandbox.exec(attempt.format(1))["exit_code"] != 0, attempt
        sandbox.out(attempt.format(other))
    for path in ["/proc/1/environ", "/proc/1/exe"]:
        sandbox.get(path).refused(403)
    sandbox.out("for signal in $(seq 64); do kill -$signal 1; done")
    assert sandbox.out("echo alive") == "alive\n"
    assert sandbox.exec("kill -9 $$")["status"] == "signaled"


@pytest.mark.parametrize("scratch", ["memory", "disk"])
def test_the_root_and_the_workspace_share_disk(request, serve_with, scratch):
    if scratch == "disk":
        request.getfixturevalue("loop_devices")
    sandbox = serve_with(scratch=scratch, disk="16m").create()
    write = "dd if=/dev/zero bs=1M count=9 of="
    for first, second in [("/big", "big"), ("big", "/big")]:
        sandbox.out(write + first)
        full = sandbox.exec(write + second)
        assert "No space" in full["stderr"], full
        sandbox.put("/etc/more", bytes(1 << 20)).refused(413, "`disk`", "writable root")
        sandbox.out("rm big /big")
    fails(sandbox, "mkdir /many; cd /many; seq 5000 | xargs touch", "No space")
    fails(sandbox, "touch one-more", "No space")
    sandbox.out("rm -r /many; touch one-more")


def test_disk_holds_the_root_when_the_workspace_is_a_mount(serve_with, folder):
    os.chown(folder, OWNER, OWNER)
    mounts = [{"host": str(folder), "path": "/workspace", "writable": True}]
    sandbox = serve_with(mounts=mounts, user=OWNER, disk="4m").create()
    sandbox.out("dd if=/dev/zero bs=1M count=5 of=big; dd if=/dev/zero bs=1M count=3 of=/big")
    fails(sandbox, "cp big /big", "No space")


def test_its_ids_are_no_other_sandboxs_and_no_accounts(server, serve_with):
    sandboxes = [server.create(), server.create(), serve_with().create()]
    maps = [each.out("cat /proc/self/uid_map /proc/self/gid_map").split() for each in sandboxes]
    firsts = [int(each[1]) for each in maps]
    assert maps == [["0", str(first), "65536"] * 2 for first in firsts]
    assert len(set(firsts)) == 3
    assert all(first in range(0x78010000, 0x7FFE0000, 65536) for first in firsts)

    mark = f"504.{os.getpid()}"
    sandboxes[0].out(f"sleep {mark} > /dev/null 2>&1 &", user="alice")
    [pid] = wait_until(lambda: processes_with(mark))
    assert status_of(pid)["Uid"].split() == [str(firsts[0] + 1000)] * 4

    # Which block it gets is by chance, so this is what keeps another server from the same one.
    with open("/proc/locks") as locks:
        held = [line.split()[-2:] for line in locks if "WRITE" in line]
    assert all([str(first), str(first + 65535)] in held for first in firsts)


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ("alice", "1000 1001 50 /home/alice alice"),
        ("1000", "1000 1001 50 /home/alice alice"),
        ("alice:other", "1000 60 /home/alice alice"),
        ("alice:7", "1000 7 /home/alice alice"),
        ("4321", "4321 4321 / 4321"),
        ("root", "0 0 /root root"),
    ],
)
def test_a_job_can_be_any_of_the_images_users(sandbox, user, expected):
    script = "echo $(id -u) $(id -G) $HOME $USER > /dev/stdout"
    assert sandbox.out(script, user=user) == expected + "\n"
    assert sandbox.out(script) == "0 0 /root root\n"


def test_a_users_job_has_no_privilege(server, sandbox):
    status = status_in(sandbox, user="alice")
    assert {int(status[name], 16) for name in ["CapPrm", "CapEff", "CapInh", "CapAmb"]} == {0}
    assert status["Uid"].split() == ["1000"] * 4 and status["Gid"].split() == ["1001"] * 4
    sandbox.out("chmod 4755 /probe")
    assert sandbox.out("/probe call setuid 0", user="alice") == "EPERM\n"
    assert sandbox.out("/probe call setuid 1000") == "ok\n"
    fails(sandbox, "touch /etc/new", "Permission denied", user="alice")
    assert sandbox.out("touch mine; pwd", user="alice", cwd="~") == "/home/alice\n"
    assert sandbox.out("echo $HOME", user="alice", env={"HOME": "/given"}) == "/given\n"
    assert server.audit("job")[-1]["user"] == "alice"
    assert server.cordon("exec", "--user=alice", sandbox.id, "id", "-un").stdout == "alice\n"


def test_a_user_has_its_terminal(server, sandbox):
    done = server.cordon("exec", "-t", "--user=alice", sandbox.id, "sh", "-c", "id -un > $(tty)")
    assert done.stdout.split() == ["alice"], done


def test_a_cancelled_job_ends_whatever_users_its_processes_have(sandbox):
    mark = f"505.{os.getpid()}"
    stream = sandbox.stream(f"setsid su alice -c 'exec sleep {mark}' & sleep 500")
    job = stream.until("start")["id"]
    [pid] = wait_until(lambda: processes_with(mark))
    assert int(status_of(pid)["Uid"].split()[0]) % 65536 == 1000
    sandbox.request("DELETE", f"/jobs/{job}").ok()
    assert stream.until("result")["status"] == "cancelled"
    assert processes_with(mark) == []


def test_a_user_that_cannot_be_had_is_refused(server, sandbox):
    cannot_start(sandbox, "bob", "/etc/passwd", '"bob"')
    cannot_start(sandbox, "alice:none", "/etc/group", '"none"')
    sandbox.out("printf 'all:x:4294967295:5::/:\\n+\\n' >> /etc/passwd")
    for user in ["65536", "alice:65536", "all"]:
        cannot_start(sandbox, user, "65535")
    cannot_start(sandbox, "+", "/etc/passwd")
    assert sandbox.out("id -u", user="65535") == "65535\n"
    job = {"command": "true", "user": "alice"}
    server.create(profile="plain").request("POST", "/exec", job).refused(403, "root: writable")


@pytest.mark.parametrize("file", ["/etc/passwd", "/etc/group"])
def test_a_hostile_list_of_accounts_fails_only_the_job(sandbox, file):
    for make in ["mkfifo", "ln -s /dev/zero", "truncate -s 1000G", "mkdir"]:
        sandbox.out(f"rm {file}; {make} {file}")
        cannot_start(sandbox, "alice", file, "regular file")
    sandbox.out(f"rmdir {file}")
    assert sandbox.out("id -u", user="1000") == "1000\n"


def test_the_file_routes_reach_the_whole_root(server):
    sandbox = server.create(name="default")
    sandbox.out("echo old > ~/own; chmod 600 ~/own", user="alice")
    assert sandbox.get("/home/alice/own").body == b"old\n"
    paths = ["/home/alice/own", "/opt/folder/file", "/usr/new/file", "~/file"]
    for path in paths:
        sandbox.put(path, "new").ok()
    assert sandbox.out(f"cat {' '.join(paths)}") == "new" * 4
    modes = sandbox.out(f"stat -c '%u:%g %a' {' '.join(paths)}; ls -A /opt/folder")
    assert modes == "1000:1001 600\n" + "0:0 644\n" * 3 + "file\n"

    packed = sandbox.get("/opt", "archive").body
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        assert {"doomed", "file"} <= {os.path.basename(name) for name in tar.getnames()}
    sandbox.put("/srv", packed, "archive").ok()
    sandbox.out("cmp /opt/doomed /srv/opt/doomed && cmp /opt/folder/file /srv/opt/folder/file")
    Tools(server).write({"/etc/by-tool": "text\n"})
    assert Tools(server).text("read_file", path="/etc/by-tool") == "text\n"
    sandbox.put("/dev/new", "x").refused(403, "Read-only")


def test_a_mounts_user_is_the_jobs_root(serve_with, folder):
    for name in ["ro", "rw"]:
        (folder / name).mkdir()
        for file, owner in [("mine", OWNER), ("others", OWNER + 1), ("roots", 0)]:
            (folder / name / file).write_text(file)
            (folder / name / file).chmod(0o600)
            os.chown(folder / name / file, owner, 0)
        # As with most files that root has given away, the group is not the user's.
        os.chown(folder / name, OWNER, 0)
    mounts = [
        {"host": f"{folder}/ro", "path": "/opt/folder/ro"},
        {"host": f"{folder}/rw", "path": "/rw", "writable": True},
    ]
    sandbox = serve_with(mounts=mounts, user=OWNER).create()
    assert sandbox.out("cat /opt/folder/ro/* /rw/*; echo more >> /rw/mine") == "minemine"
    fails(sandbox, "touch /opt/folder/ro/mine", "Read-only")
    fails(sandbox, "chmod 666 /rw/roots", "not permitted")
    fails(sandbox, "chown 0:0 /rw/others", "not permitted")
    sandbox.out("cp /probe /rw/new; chmod 6755 /rw/new")
    assert sandbox.exec("chown 1000 /rw/new")["exit_code"] != 0
    made = (folder / "rw/new").stat()
    assert (made.st_uid, made.st_gid, made.st_mode & 0o7777) == (OWNER, OWNER, 0o755)


def test_with_no_user_root_is_nobody_in_a_mount(serve_with, folder):
    for name, mode in [("open", 0o644), ("shut", 0o600)]:
        (folder / name).write_text(name)
        (folder / name).chmod(mode)
    sandbox = serve_with(mounts=[{"host": str(folder), "path": "/data"}]).create()
    assert sandbox.out("cat /data/*; true") == "open"


@pytest.mark.usefixtures("loop_devices")
def test_a_kept_root_outlives_the_server_and_holds_its_image(local, serve, serve_with):
    server = serve_with(**KEPT)
    work, store = named(server), Store.of(server)
    work.out(CHANGE)
    release(work)
    assert work.out(SURVEY) == CHANGED

    server = restart(serve, server, policy_of(local, **KEPT))
    store.add(IMAGE, images.only_probe)
    store.ask("prune", "--all")
    work = Sandbox(server, "work")
    assert work.out(SURVEY) == CHANGED

    # The control: with the workspace gone, nothing holds the layer.
    assert list(store.path.glob("layers/*/opt"))
    work.request("DELETE").ok()
    wait_until(server.is_at_rest)
    store.ask("prune", "--all")
    assert not list(store.path.glob("layers/*"))


@pytest.mark.usefixtures("loop_devices")
@pytest.mark.parametrize(
    "fill",
    [
        "cat /dev/zero > /fill/0; for n in $(seq 99); do echo > /fill/$n; done",
        "cd /fill; seq 5000 | xargs touch",
    ],
)
def test_a_kept_root_that_is_full_starts_and_can_be_cleared(serve_with, fill):
    work = named(serve_with(**KEPT))
    work.out("mkdir /fill")
    for _ in range(2):
        fails(work, fill, "No space")
        release(work)
    work.out("rm -r /fill; mv /opt/folder /opt/moved; echo room > /new")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        *[({"backend": name}, "root") for name in ["docker", "podman", "kubernetes"]],
        *[({"backend": name, "images": None}, "root") for name in ["vm", "local"]],
        ({"backend": "ssh", "target": "box", "images": None}, "root"),
        ({"reuse": "tenant"}, "reset"),
    ],
)
def test_only_a_fresh_local_sandbox_of_an_image_takes_the_key(folder, settings, words):
    def check(**more):
        profile = {"backend": "local", "images": [IMAGE]} | settings | more
        if profile["backend"] == "kubernetes":
            profile |= {"runner_image": "runner", "namespace": "jobs"}
        profile = {key: value for key, value in profile.items() if value}
        (folder / "policy").write_text(json.dumps({"version": 1, "profiles": {"p": profile}}))
        return cordon("policy", "check", folder / "policy")

    refused, control = check(root="writable"), check()
    assert refused.returncode != 0 and words in refused.stderr, refused
    assert control.returncode == 0, control


def test_attestation_refuses_a_weakened_sandbox(local, serve, bin_copy):
    shutil.copyfile(BUILD / "tests/weakened/launcher-careless", bin_copy / "cordon-launch-local")
    server = serve(policy_of(local), bin_dir=bin_copy)

    def run(flaw):
        Store.of(server).add(f"cordon-test/{flaw}", images.only_probe)
        return server.run(argv=["/probe", "call", "getpid"], image=f"cordon-test/{flaw}")

    assert run("sound").ok()["stdout"] == "ok\n"
    for flaw, words in {
        "capable": "capabilities",
        "low-ids": "wrong user",
        "more-groups": "wrong user",
        "open-runner": "can write /proc/1",
        "roomy": "over the limit",
    }.items():
        run(flaw).refused(503, "failed attestation", words)
