"""Each test tries something forbidden, beside a control that shows that the attempt is sound."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from rig import images
from rig.host import IS_ROOT, PROBE, processes_with, status_of, wait_until

# A call, and how a sandbox refuses it. Outside, each works or fails for its harmless arguments.
FORBIDDEN = {
    "unshare 0x10000000": "EPERM",
    "clone 0x10000011": "EPERM",
    "clone3 0 0": "ENOSYS",
    "setns -1 0": "EPERM",
    "mount 0 0 0 0 0": "EPERM",
    "fsconfig -1": "EPERM",
    "chroot 0": "EPERM",
    "keyctl -1": "EPERM",
    "add_key 0": "EPERM",
    "bpf -1 0 0": "EPERM",
    "io_uring_setup 0 0": "EPERM",
    "userfaultfd 0x7f000001": "EPERM",
    "perf_event_open 0 0 0 0 -1": "EPERM",
    "ptrace 2 0x3fffff": "EPERM",
    "process_vm_readv self 0 0 0 0 0": "EPERM",
    "vmsplice -1": "ENOSYS",
    "ioctl -1 0x5412": "EPERM",
    "ioctl -1 0x100005412": "EPERM",
    "socket 17 2 0": "EAFNOSUPPORT",
    "socket 16 3 15": "EAFNOSUPPORT",
    "socket 0x100000010 3 15": "EAFNOSUPPORT",
    "setrlimit 10 @": "EPERM",
    "prlimit64 0 10 @ 0": "EPERM",
    "prlimit64 0 0x10000000a @ 0": "EPERM",
}

# {} is a process. Aimed at the job's own each works, and so it would on the runner.
AIMED = [
    "prlimit64 {} 4 @ 0",
    "setpriority 0 {} 19",
    "setpriority 1 {} 19",
    "ioprio_set 1 {} 0x6000",
    "ioprio_set 2 {} 0x6000",
    "sched_setscheduler {} 3 @",
    "sched_setparam {} @",
]


def test_forbidden_calls_fail_with_an_errno(sandbox, install_probe):
    install_probe(sandbox)
    for call, refusal in FORBIDDEN.items():
        assert sandbox.out(f"./probe call {call}").strip() == refusal, call
        outside = subprocess.check_output([PROBE, "call", *call.split()], text=True).strip()
        assert outside != refusal or not IS_ROOT, call
    for family in ["1 1 0", "2 1 0", "16 3 0"]:
        assert sandbox.out(f"./probe call socket {family}") == "ok\n"


def test_seccomp_debug_adds_ptrace_but_not_on_the_runner(backend, serve, install_probe):
    sandbox = install_probe(serve(backend.policy(seccomp="debug")).create())
    assert sandbox.out("sleep 500 & exec ./probe call ptrace 0x4206 $! 0 0") == "ok\n"
    assert sandbox.out("./probe call ptrace 0x4206 1 0 0") == "EPERM\n"
    assert sandbox.out("./probe call unshare 0x10000000") == "EPERM\n"


def test_a_job_cannot_lower_the_runners_priority_or_limits(sandbox, install_probe):
    install_probe(sandbox)
    for call in AIMED:
        assert sandbox.out(f"exec ./probe call {call.format('self')}") == "ok\n", call
        for runner in ["1", "0x100000001"]:
            assert sandbox.out(f"./probe call {call.format(runner)}") == "EPERM\n", call
    for by_user in ["setpriority 2 0 19", "ioprio_set 3 0 0x6000", "setpgid 0 1"]:
        assert sandbox.out(f"./probe call {by_user}") == "EPERM\n", by_user
    assert sandbox.exec("taskset -p 1 1")["exit_code"] != 0
    sandbox.out("taskset -p 1 $$")


def test_a_job_cannot_signal_or_read_the_runner(backend, sandbox):
    sandbox.out("for signal in $(seq 64); do kill -$signal 1; done")
    assert sandbox.out("echo alive") == "alive\n"
    assert sandbox.exec("kill -9 $$")["status"] == "signaled"
    # Root can list the numbers of any process's descriptors.
    look = "readlink /proc/{}/fd/0" if backend.has_writable_root else "ls /proc/{}/fd/"
    for attempt in [look, ": < /proc/{}/mem", "echo 1000 > /proc/{}/oom_score_adj"]:
        assert sandbox.exec(attempt.format(1))["exit_code"] != 0, attempt
        sandbox.out(attempt.format("$$"))


def test_a_job_has_no_privilege_and_cannot_gain_any(sandbox):
    lines = sandbox.out("cat /proc/self/status").splitlines()
    status = dict(line.split(":\t", 1) for line in lines if ":\t" in line)
    assert "0" not in status["Uid"].split() + status["Gid"].split()
    assert {int(status[name], 16) for name in ["CapPrm", "CapEff", "CapBnd", "CapAmb"]} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert int(status_of(os.getpid())["CapBnd"], 16) != 0


def test_a_setuid_program_in_an_image_gains_nothing(docker):
    def fill(tar):
        images.debian(tar)
        tar.add("/usr/bin/id", "id", filter=lambda info: setattr(info, "mode", 0o4755) or info)

    with images.imported(docker.engine, fill) as image:
        control = ["run", "--rm", "--network=none", "--user=4000", image, "/id", "-u"]
        assert docker.engine.docker(*control) == "0"
        assert docker.run("--image", image, "--user=4000", "/id", "-u").stdout == "4000\n"


def test_only_scratch_space_is_writable(backend, sandbox):
    ours, runners = (sandbox.out(f"ls -d /.cordon*{end}; true").split() for end in ["", "/runner"])
    # In our own namespaces it is started from a descriptor, and has no name.
    assert bool(runners) == (backend.name not in ["local", "vm"])
    for place in ["/", "/usr", "/etc", *ours, "/dev", "/sys/fs/cgroup"]:
        assert sandbox.exec(f"touch {place}/new")["exit_code"] != 0, place
    limit = sandbox.out("ls /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max; true").split()
    assert limit or not backend.limits
    for file in ["/etc/passwd", *runners, *limit]:
        assert sandbox.exec(f"echo max | tee -a {file}")["exit_code"] != 0, file
    sandbox.out("touch /workspace/new /tmp/new /dev/shm/new")


def test_the_hosts_network_is_out_of_reach(backend, sandbox):
    name = f"\\0cordon-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(name.replace("\\0", "\0"))
        unix.listen()
        for target in [f").connect({tcp.getsockname()})", f"socket.AF_UNIX).connect('{name}')"]:
            source = f"import socket; socket.socket({target}"
            assert "ConnectionRefusedError" in sandbox.python(source)["stderr"]
            subprocess.run([sys.executable, "-c", source], check=True)
    routes = sandbox.out("cat /proc/net/route").splitlines()
    # A pod has routes, and test_pods_network.py shows that a job cannot take them.
    assert routes[1:] == [] or backend.is_pod


def test_the_hosts_files_and_processes_are_out_of_sight(backend, sandbox, folder):
    (folder / "secret").write_text("secret")
    # A writable root has an empty /root of its own.
    home = Path.home() / (".[!.]*" if backend.has_writable_root else ".")
    for path in [folder / "secret", "/var/run/docker.sock", "/etc/shadow", home]:
        assert sandbox.exec(f"ls -d {path}")["exit_code"] != 0, path
    assert sandbox.commands() == []


def test_sandboxes_share_nothing(server):
    first, second = server.create(), server.create()
    made = first.out("touch /workspace/a /tmp/a /dev/shm/a; ipcmk -M 4096; sleep 500 &")
    script = f"ls /workspace/a /tmp/a /dev/shm/a | wc -l; ipcrm -m {made.split()[-1]}; echo $?"
    assert (second.out(script), first.out(script)) == ("0\n1\n", "3\n0\n")
    assert second.commands() == []


@pytest.mark.root
def test_each_sandbox_has_its_own_host_uid(backend, server):
    marks = [f"502.{os.getpid()}", f"503.{os.getpid()}"]
    for mark in marks:
        server.create().out(f"sleep {mark} &")
    pids = [wait_until(lambda mark=mark: processes_with(mark))[0] for mark in marks]
    uids = {int(status_of(pid)["Uid"].split()[0]) for pid in pids}
    usual = range(10**9 + 1, 2 * 10**9) if backend.is_pod else range(40001, 60000)
    if backend.has_writable_root:
        usual = range(0x78010000, 0x80000000, 65536)
    assert len(uids) == 2 and all(uid in usual for uid in uids)


def test_only_allowed_variables_get_in(backend, serve):
    planted = {"ALLOWED": "yes", "SECRET": "no", "DOCKER_THING": "no"}
    policy = backend.policy(env_allow=["ALLOWED", "UNSET"], env={"FIXED": "set"})
    sandbox = serve(policy, env=planted).create()
    variables = dict(line.split("=", 1) for line in sandbox.out(argv=["env"]).splitlines())
    assert (variables.pop("ALLOWED"), variables.pop("FIXED")) == ("yes", "set")
    assert not {"SECRET", "DOCKER_THING"} & set(variables)
    if not backend.limits:
        variables.pop("JAVA_TOOL_OPTIONS", None)
    assert backend.is_attached or set(variables) <= {
        "PATH",
        "HOME",
        "USER",
        "LOGNAME",
        "LANG",
        "HOSTNAME",
        "PYTHONUNBUFFERED",
    }


def test_mounts_are_read_only_unless_writable(backend, serve, folder):
    for name in ["ro", "rw"]:
        (folder / name).mkdir()
        (folder / name).chmod(0o777)
    (folder / "ro" / "file").write_text("seen")
    mounts = [
        {"host": f"{folder}/ro", "path": "/data"},
        {"host": f"{folder}/rw", "path": "/workspace", "writable": True},
    ]
    sandbox = serve(backend.policy(mounts=mounts)).create()
    assert "Read-only" in sandbox.exec("touch /data/new")["stderr"]
    sandbox.out("cp /data/file copy")
    sandbox.put("upload", "sent").ok()
    assert [(folder / "rw" / name).read_text() for name in ["copy", "upload"]] == ["seen", "sent"]


def test_a_mount_that_has_become_a_link_is_refused(backend, serve, folder):
    (folder / "data").mkdir()
    server = serve(backend.policy(mounts=[{"host": f"{folder}/data", "path": "/data"}]))
    assert server.run("ls /data").ok()["exit_code"] == 0
    (folder / "data").rmdir()
    server.run("ls /data").refused(503, "No such file")
    (folder / "data").symlink_to("/etc")
    server.run("ls /data").refused(503, "symbolic link")


@pytest.mark.root
def test_root_must_be_asked_for_and_keeps_the_other_restrictions(backend, folder):
    mount = f"--mount={folder}:/work:rw"
    refused = backend.run(mount, "touch", "/work/new")
    assert (
        refused.returncode == 125
        and "cannot write" in refused.stderr
        and "--user" in refused.stderr
    )

    shutil.copy(PROBE, folder)
    script = """id -u; touch /work/new; grep CapEff /proc/self/status; /work/probe call chroot 0
        touch /usr/new || echo read-only
        test -w /proc/sys/kernel/core_pattern || echo read-only
        test -w /proc/sysrq-trigger || echo read-only"""
    done = backend.run(mount, "--user=0", "sh", "-c", script)
    assert done.stdout.split() == ["0", "CapEff:", "0" * 16, "EPERM", *["read-only"] * 3], done
    assert (folder / "new").stat().st_uid == 0


@pytest.mark.root
def test_root_in_a_local_sandbox_cannot_change_the_hosts_devices(local):
    # The mode is the one that it has, so the host is the same either way.
    done = local.run("--user=0", "sh", "-c", "echo > /dev/null && chmod 666 /dev/null")
    assert "Read-only" in done.stderr
    subprocess.run(["chmod", "666", "/dev/null"], check=True)
