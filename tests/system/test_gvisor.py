"""A profile's `runtime`, and what is particular to gVisor. Most of the suite runs under it too."""

import ctypes
import os

import pytest

from rig.host import cordon, proc_text
from rig.server import Sandbox


def inspect(gvisor, sandbox, field):
    return gvisor.engine.docker("inspect", f"--format={{{{{field}}}}}", f"cordon-{sandbox.id}")


def test_jobs_have_gvisors_kernel_and_no_privilege(gvisor, serve, install_probe):
    server = serve(gvisor.policy())
    sandbox = install_probe(server.create())
    assert proc_text(inspect(gvisor, sandbox, ".State.Pid"), "cmdline").startswith("runsc-sandbox")
    assert sandbox.out("uname -r").strip() != os.uname().release
    assert server.audit("create")[0]["runtime"] == "runsc"
    assert "unenforced" not in server.audit("ready")[0]
    assert {int(held, 16) for held in sandbox.out("grep Cap /proc/self/status").split()[1::2]} == {
        0
    }
    assert sandbox.exec(": </proc/1/mem")["exit_code"] != 0
    sandbox.out(": </proc/$$/mem")
    # RLIMIT_RSS is the job's marker there. RLIMIT_CORE is the control.
    assert sandbox.out("./probe call setrlimit 5 @; ./probe call setrlimit 4 @") == "EPERM\nok\n"


def test_another_runtime_is_attested_as_usual(gvisor, serve):
    sandbox = serve(gvisor.policy(runtime="plain")).create()
    assert inspect(gvisor, sandbox, ".HostConfig.Runtime") == "plain"
    assert sandbox.out("uname -r").strip() == os.uname().release


@pytest.mark.parametrize(
    ("name", "words"),
    [("false-runsc", "is not gVisor"), ("absent", "absent"), ("other", "needs runsc")],
)
def test_a_runtime_that_is_not_what_it_is_called_runs_nothing(gvisor, name, words):
    done = gvisor.run(f"--runtime={name}", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, "") and words in done.stderr


def test_a_mount_whose_writes_would_be_lost_is_refused(gvisor, folder):
    os.chown(folder, 4321, 4321)
    job = [f"--mount={folder}:/work:rw", "touch", "/work/new"]
    assert "--overlay2" in gvisor.run("--runtime=runsc-lossy", *job).stderr
    assert gvisor.run(*job).returncode == 0 and (folder / "new").exists()


def test_processes_are_limited_and_a_fork_bomb_times_out(gvisor, serve, install_probe):
    server = serve(gvisor.policy())
    script = "for i in $(seq 40); do sleep 500 & done"
    server.create().out(script)
    assert "fork" in server.create(limits={"pids": 20}).exec(script)["stderr"]
    sandbox = install_probe(server.create(limits={"pids": 20}))
    assert sandbox.exec("./probe bomb", timeout_ms=1000)["status"] == "timed_out"
    assert sandbox.commands() == []


def test_want_of_memory_or_harm_to_the_runner_costs_that_sandbox_alone(gvisor, serve):
    server = serve(gvisor.policy())
    hog, neighbour = "x = b'x' * (200 << 20)", server.create()
    result = server.create(limits={"memory": "128m"}).python(hog)
    assert result["status"] in ["sandbox_lost", "signaled"], result
    assert result["status"] == "signaled" or "out of memory (memory: 128 MiB)" in result["message"]
    for harm in ["kill -9 1", "echo junk >/proc/1/fd/1"]:
        assert server.create().exec(f"{harm}; sleep 500")["status"] == "sandbox_lost"
    assert neighbour.python(hog)["exit_code"] == 0


@pytest.mark.root
def test_a_workspace_is_kept_and_limited(gvisor, serve, loop_devices):
    def join_the_engines_mounts():
        with open(f"/proc/{gvisor.engine.holder}/ns/mnt") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

    server = serve(gvisor.policy(teardown="stop", disk="32m"), preexec_fn=join_the_engines_mounts)
    server.create(name="work").out("echo kept >note")
    work = Sandbox(server, "work")
    work.request("POST", "/stop").ok()
    result = work.exec("cat note; head -c 40M /dev/zero >big")
    assert result["stdout"] == "kept\n" and "No space" in result["stderr"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("backend: local, runtime: runsc", "no use for this key"),
        ("backend: 'podman:a', runtime: runsc", "no use for this key"),
        ("images: [a], runtime: 'a b'", "letters, digits"),
        ("images: [a], runtime: runsc, reuse: tenant", "gVisor"),
        ("images: [a], runtime: runsc, user: 0", "gVisor"),
    ],
)
def test_what_cannot_work_is_a_policy_error(folder, settings, words):
    (folder / "policy").write_text(f"version: 1\nprofiles: {{default: {{{settings}}}}}")
    assert words in cordon("policy", "check", folder / "policy").stderr
