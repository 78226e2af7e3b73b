"""What is particular to the vm backend. The rest of the suite runs on it too."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from rig.host import (
    BIN,
    MIB,
    ROOT,
    children,
    cordon,
    descendants,
    environment,
    proc_text,
    status_of,
    wait_until,
)
from rig.server import Sandbox


def qemu_of(server):
    [pid] = [
        pid for pid in descendants(server.process.pid) if proc_text(pid, "comm").startswith("qemu")
    ]
    return pid


def is_gone(pid):
    return not proc_text(pid, "cmdline")


def test_qemu_has_no_privilege_no_network_and_the_hosts_limits(vm, serve, folder):
    (folder / "secret").touch()
    server = serve(vm.policy(memory="128m", cpus=1))
    sandbox, pid = server.create(), qemu_of(server)
    assert (
        sandbox.out("cat /proc/sys/kernel/random/boot_id")
        != Path("/proc/sys/kernel/random/boot_id").read_text()
    )
    status, own = status_of(pid), status_of("self")
    assert status["Uid"].split()[0] == sandbox.out("id -u").strip() != "0"
    assert (int(status["CapEff"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink("/proc/self/ns/net")
    root = Path(f"/proc/{pid}/root")
    assert (root / "usr").exists() and not (root / str(folder)[1:]).exists()
    assert sorted(os.listdir(root / "var")) == ["lock", "tmp"]
    assert not (root / "var/tmp").samefile("/var/tmp")
    assert int(status["Seccomp_filters"]) == int(own["Seccomp_filters"]) + 3
    assert all(
        os.statvfs(path).f_flag & os.ST_RDONLY
        for path in [root / "image/root", root / "image/kernel"]
    )
    if vm.limits:
        limits = [
            *root.glob("sys/fs/cgroup/memory.max"),
            *root.glob("sys/fs/cgroup/memory/memory.limit_in_bytes"),
        ]
        assert (
            int(limits[0].read_text())
            == server.quota("memory")["used"]
            == (128 + 4 + 128 + 1 + 256) * MIB
        )
        assert sandbox.id in proc_text(pid, "cgroup")


@pytest.mark.parametrize("victim", ["broker", "launcher"])
def test_no_qemu_outlives_a_kill(vm, serve, victim):
    server = serve(vm.policy())
    server.create()
    pid = qemu_of(server)
    [launcher] = children(server.process.pid, "cordon-launcher")
    os.kill(server.process.pid if victim == "broker" else launcher, signal.SIGKILL)
    wait_until(lambda: is_gone(pid))
    if victim == "broker":
        server.process.wait()


def test_the_disk_is_limited_and_a_removal_answers_once_qemu_is_gone(vm, serve):
    server = serve(vm.policy(memory="64m", disk="200m"))
    sandbox, pid = server.create(), qemu_of(server)
    result = sandbox.exec("cat /dev/zero >big; stat -c %s big; rm big && echo x >small")
    assert "No space" in result["stderr"] and result["exit_code"] == 0
    assert 180 * MIB < int(result["stdout"]) < 200 * MIB
    assert f" {200 * MIB} " in next(
        line for line in proc_text(pid, "limits").splitlines() if "Max file size" in line
    )
    sandbox.request("DELETE").ok()
    assert is_gone(pid)


def test_the_brokers_deadline_holds_against_a_frozen_guest(vm, serve, clock):
    server = serve(vm.policy())
    stream, pid = server.create().stream("echo up; sleep 500", timeout_ms=15000), qemu_of(server)
    stream.until("stdout")
    os.kill(pid, signal.SIGSTOP)
    # Past the timeout and the grace, and short of when an unanswered ping would end it.
    clock.skip(29)
    assert "missed a deadline" in stream.until("result")["message"]
    wait_until(lambda: is_gone(pid))


@pytest.mark.parametrize(
    ("damaged", "words"), [("root", "mount /image"), ("initrd", "no disk"), ("kernel", "qemu")]
)
def test_a_guest_that_does_not_boot_says_why_and_leaves_nothing(
    vm, vm_image, serve, folder, damaged, words
):
    for path in Path(vm_image).iterdir():
        (folder / path.name).symlink_to(path)
    (folder / damaged).unlink()
    (folder / damaged).write_bytes(bytes(MIB))
    server = serve(vm.policy(vm_image=str(folder)))
    server.run("true").refused(503, "the VM did not start", words)
    wait_until(server.is_at_rest)
    assert not list((server.state_dir / "workspaces").iterdir())


def test_a_kept_disk_grows_but_is_never_shrunk_or_mounted_by_the_host(vm, local, serve, folder):
    def policy(backend=vm, **settings):
        return backend.policy(teardown="stop", **settings) | {"state_dir": str(folder)}

    server = serve(policy(disk="32m"))
    server.create(name="work").out("echo kept >note; ln -s note link")
    pid = qemu_of(server)
    server.process.kill()
    server.process.wait()
    wait_until(lambda: is_gone(pid), 60)

    server = serve(policy(disk="16m"))
    sandbox = Sandbox(server, "work")
    sandbox.get("note").refused(503, "cannot shrink")
    server.reload(policy(disk="1000t"))
    sandbox.get("note").refused(503, "too full")
    server.reload(policy(local))
    sandbox.get("note").refused(503, "a vm profile")
    server.reload(policy(disk="200m"))
    assert (
        sandbox.out("head -c 100M /dev/zero >big; cat link; stat -c %U note") == "kept\nsandbox\n"
    )


def test_a_disk_of_version_1_opens(vm, serve, folder):
    stored = ROOT / "tests/stored/vm-disk-1.tar.gz"
    subprocess.run(["tar", "--no-same-owner", "-C", folder, "-xzf", stored], check=True)
    server = serve(vm.policy(teardown="stop", disk="16m") | {"state_dir": str(folder)})
    said = Sandbox(server, "work").out("cat link; stat -c %a d d/f; touch d/new")
    assert said == "version 1\n700\n600\n"


@pytest.mark.root
def test_emulation_must_be_allowed():
    hide = '! test -e /dev/kvm || mount --bind /dev/null /dev/kvm; exec "$@"'
    command = [
        "unshare",
        "-m",
        "sh",
        "-c",
        hide,
        "sh",
        BIN / "cordon",
        "run",
        "--backend=vm",
        "true",
    ]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert done.returncode == 125 and "/dev/kvm" in done.stderr and "--emulation" in done.stderr


def test_verify_and_doctor_know_a_vm(vm, folder):
    assert "13 passed" in cordon("verify", *vm.flags).stdout
    (folder / "policy").write_text(json.dumps({"version": 1} | vm.policy()))
    assert "it started\n" in cordon("doctor", f"--policy={folder}/policy").stdout


def test_a_missing_image_names_the_command_that_makes_it(vm, folder):
    assert f"vm-image build --output {folder}" in vm.run(f"--vm-image={folder}", "true").stderr


def test_an_image_that_is_there_is_kept(vm_image, folder):
    for name in ["recipe", "root"]:
        (folder / name).symlink_to(f"{vm_image}/{name}")
    included = "".join(re.findall(r"guest_packages\+?=(.*)", (ROOT / "dev").read_text()))
    done = cordon("vm-image", "build", f"--include={included}", f"--output={folder}")
    assert done.stdout == f"{folder}\n" and "already" in done.stderr
    assert "names of packages" in cordon("vm-image", "build", "--include=a;b").stderr


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("backend: local, docker: true", "no use for this key"),
        ("backend: vm, scratch: disk", "no use for this key"),
        ("backend: vm, user: 0", "cannot be root"),
        ("backend: vm, mounts: [{host: /usr}, {host: /usr/bin}]", "within another"),
        ("backend: vm, reuse: tenant", "VM's disk"),
        ("backend: vm, preload: [a]", "docker: true"),
        ("backend: vm, docker: true, preload: ['a:*']", "no star"),
        ("backend: vm, docker: true, memory: 512m", "1g or more"),
    ],
)
def test_what_cannot_work_is_a_policy_error(folder, settings, words):
    (folder / "policy").write_text(f"version: 1\nprofiles: {{default: {{{settings}}}}}")
    assert words in cordon("policy", "check", folder / "policy").stderr
