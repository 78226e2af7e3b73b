"""`cordon run` with no server."""

import json
import os
import pty
import random
import re
import signal
import subprocess
import tempfile

import pytest

from rig.host import BIN, HANG_S, IS_ROOT, ROOT, cordon, environment, installing, wait_until

ORDINARY = {"user": 64123, "group": 64123, "extra_groups": []}


def start(backend, *args, **options):
    command = [*installing(backend.env), BIN / "cordon", "run", *backend.flags, *args]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | options
    return subprocess.Popen(command, env=environment(**backend.env), **options)


def test_input_output_and_status_pass_through(backend):
    data = random.Random(2).randbytes(5_000_000)
    done = backend.run("sh", "-c", "cat; echo note >&2; exit 42", input=data, text=False)
    assert (done.stdout == data, done.stderr, done.returncode) == (True, b"note\n", 42)


@pytest.mark.parametrize(
    ("args", "status", "words"),
    [
        (["--timeout=200ms", "sleep", "500"], 124, "timeout: 200ms"),
        (["--memory=1k", "true"], 125, "memory: 1 KiB is under the least allowed, 32 MiB"),
        (["/dev/null"], 126, "Permission denied"),
        (["no-such-program"], 127, "no-such-program is missing"),
        (["sh", "-c", "kill -SEGV $$"], 139, "signal 11"),
        (["--max-output=2", "echo", "long"], 0, "cut"),
    ],
)
def test_exit_statuses(backend, args, status, words):
    done = backend.run(*args)
    assert done.returncode == status and words in done.stderr


def test_output_streams_and_idle_input_holds_nothing_up(backend):
    with start(backend, "sh", "-c", "echo first; read line; echo $line") as run:
        assert run.stdout.readline() == b"first\n"
        run.stdin.write(b"second\n")
        run.stdin.flush()
        assert run.stdout.readline() == b"second\n"
        assert run.wait(HANG_S) == 0


def test_idle_input_does_not_hold_up_the_commands_end(local, clock):
    clock.govern("supervisor")
    command = [clock.bin_dir / "cordon", "run", "head", "-1"]
    with subprocess.Popen(command, env=environment(), stdin=subprocess.PIPE, bufsize=0) as run:
        run.stdin.write(b"the only line\n")
        try:
            # Too slowly to reach the 5 seconds for which a stopping server lets replies be sent.
            wait_until(lambda: clock.skip(0.001) or run.poll() == 0)
        finally:
            clock.run_during(run.wait)


def test_ctrl_c_at_a_terminal_reaches_the_job(backend):
    script = "trap 'echo caught; exit 3' INT; echo ready; while :; do sleep 0.05; done"
    keyboard, terminal = pty.openpty()
    command = [
        "setsid",
        "--ctty",
        "--wait",
        *installing(backend.env),
        BIN / "cordon",
        "run",
        *backend.flags,
        "sh",
        "-c",
        script,
    ]
    env = environment(**backend.env)
    with subprocess.Popen(command, env=env, stdin=terminal, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"ready\n"
        os.write(keyboard, b"\x03")
        assert (run.stdout.read(), run.wait(HANG_S)) == (b"caught\n", 3)
    os.close(keyboard)
    os.close(terminal)


def test_a_third_interrupt_ends_a_job_that_ignores_them(local):
    with start(
        local, "sh", "-c", "trap 'echo no' INT; echo ready; while :; do sleep 0.05; done"
    ) as run:
        for reply in [b"ready\n", b"no\n", b"no\n"]:
            assert run.stdout.readline() == reply
            run.send_signal(signal.SIGINT)
        assert run.wait(HANG_S) == 130


def test_a_closed_pipe_ends_the_job_quietly(local):
    with start(local, "yes", stderr=subprocess.PIPE) as run:
        run.stdout.read(10)
        run.stdout.close()
        assert run.wait(HANG_S) == 141
        assert b"pipe" not in run.stderr.read()


def test_flags_set_variables_and_json(local):
    flags = ["--json", "--env=A=1", "--env", "B", "--cwd=/tmp"]
    done = local.run(*flags, "sh", "-c", 'echo "$A$B$C $PWD"; exit 3', env={"B": "2", "C": "3"})
    result = json.loads(done.stdout)
    assert (result["stdout"], result["exit_code"], done.returncode) == ("12 /tmp\n", 3, 3)


def test_a_mount_keeps_its_path_and_its_owner(backend, folder):
    owner = 64123 if IS_ROOT else os.getuid()
    (folder / "sub").mkdir()
    os.chown(folder, owner, -1)
    folder.chmod(0o700)
    done = backend.run("--mount", "..:rw", "sh", "-c", "pwd; touch ../new", cwd=folder / "sub")
    assert (done.stdout, done.returncode) == (f"{folder}/sub\n", 0), done.stderr
    assert (folder / "new").stat().st_uid == owner
    assert "Read-only" in backend.run("--mount", ".", "touch", "other", cwd=folder).stderr


def test_a_host_file_that_the_job_cannot_see_gets_a_hint(backend, folder):
    (folder / "script.py").write_text("print(42)")
    assert "add --mount ." in backend.run("python3", "script.py", cwd=folder).stderr
    assert "--mount" not in backend.run("python3", "missing.py", cwd=folder).stderr
    assert backend.run("--mount", ".", "python3", "script.py", cwd=folder).stdout == "42\n"


def test_a_dry_run_shows_the_settings_and_runs_nothing(backend):
    done = backend.run("--dry-run", "--memory=1g", "sh", "-c", "echo ran; exit 9")
    settings = json.loads(done.stdout)
    assert (settings["backend"], settings["limits"]["disk"]) == (backend.name, "512 MiB")
    words = {"local": "namespaces", "docker": "ReadonlyRootfs", "podman": "read_only_filesystem"}
    assert (words | {"vm": "microvm", "kubernetes": "runAsNonRoot"})[backend.name] in done.stdout


def test_with_no_policy_the_limits_are_the_laptops_and_there_is_no_timeout():
    def limits(*flags):
        return json.loads(cordon("run", "--dry-run", *flags).stdout)["limits"]

    laptop = limits("--policy", ROOT / "policy/laptop.yaml")
    waived = ["memory", "swap", "cpus", "pids"]
    assert limits() == laptop | {"timeout": "none", "allow_unenforced": waived}


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("run --memry 1g true", ["--memry", "--memory"]),
        ("run --memory lots true", ["--memory", "lots", "512m"]),
        ("run --timeout 10 true", ["--timeout", "10", "unit"]),
        ("run --pids", ["--pids", "needs a value"]),
        ("run --user nobody true", ["user", "nobody"]),
        ("run --mount /no/such true", ["--mount", "/no/such"]),
        ("run --mount /usr:relative true", ["--mount", "absolute"]),
        ("run --mount /usr:/proc true", ["/proc", "another path"]),
        ("run --image UPPER true", ["UPPER", "image name"]),
        ("run --egress a/b true", ["egress", "not a rule"]),
        ("run --profile x true", ["--profile", "--policy"]),
        ("run --policy /no/such true", ["/no/such"]),
        ("run", ["usage"]),
        ("serve --port 99999", ["99999"]),
        ("create --mount .", ["--mount", "policy"]),
        ("exce", ["exce", "exec"]),
        ("run --rm true", ["--rm", "see --help"]),
        ("run -ix true", ["-ix", "unknown flag"]),
        ("run -memory 1g true", ["nearest is --memory"]),
        ("run -t=1 true", ["--tty", "no value"]),
        ("create work", ["work", "too many"]),
    ],
)
def test_a_bad_command_line_is_named(args, words):
    done = cordon(*args.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert all(word in done.stderr for word in words), done.stderr


@pytest.mark.parametrize(
    "name", ["run", "serve", "create", "ls", "exec", "cp", "rm", "policy", "key", "mcp"]
)
def test_every_command_has_help(name):
    assert f"\n  {name} " in cordon("--help").stdout
    done = cordon(name, "--help")
    assert done.returncode == 0 and done.stdout.startswith(f"Usage: cordon {name} ")


def test_help_never_runs_the_command():
    assert cordon("help", "run", "true").stdout.startswith("Usage: cordon run ")


def test_a_missing_engine_gets_its_remedy(folder):
    for host, words in [(f"unix://{folder}/none", "start Docker"), ("ssh://box", 'scheme "ssh"')]:
        done = cordon("run", "--image=any", "true", env={"DOCKER_HOST": host})
        assert done.returncode == 125 and words in done.stderr


@pytest.mark.root
def test_an_engine_that_the_user_may_not_use_gets_its_remedy(bin_copy, engine):
    env = {"DOCKER_HOST": f"unix://{engine.socket}"}
    done = cordon("run", "--image=any", "true", env=env, bin_dir=bin_copy, **ORDINARY)
    assert done.returncode == 125 and "join the socket's group" in done.stderr


@pytest.mark.root
def test_an_ordinary_user_with_no_cgroup_is_warned_or_refused(bin_copy, folder):
    def run(*args):
        return cordon("run", *args, bin_dir=bin_copy, cwd="/", **ORDINARY)

    bare = run("sh", "-c", "id -u; touch file")
    assert (bare.stdout, bare.returncode) == ("64123\n", 0)
    [warning] = bare.stderr.splitlines()
    assert "warning: this host cannot limit memory, cpus (" in warning

    hog = "import time; held = b'x' * 200_000_000; time.sleep(500)"
    killed = run("--memory=64m", "python3", "-c", hog)
    assert killed.returncode == 137 and "memory: 64 MiB" in killed.stderr

    policy = folder / "policy.yaml"
    policy.write_text("version: 1\nprofiles: {default: {backend: local}}")
    for flags in [["--cpus=1"], ["--policy", policy]]:
        refused = run(*flags, "echo", "ran")
        assert (refused.stdout, refused.returncode) == ("", 125)
        assert re.search("cannot limit (memory, )?cpus", refused.stderr)
    policy.write_text(
        policy.read_text().replace("}}", ", allow_unenforced: [memory, cpus, pids]}}")
    )
    assert run("--policy", policy, "echo", "ran").stdout == "ran\n"
    assert "only root" in run("--user=0", "true").stderr


def test_a_mount_can_lie_in_etc(local, folder):
    (folder / "conf").write_text("set\n")
    mounts = [f"--mount={folder}/conf:/etc/app/conf", f"--mount={folder}/conf:/etc/hosts"]
    done = local.run(*mounts, "cat", "/etc/app/conf", "/etc/hosts")
    assert (done.stdout, done.returncode) == ("set\nset\n", 0), done.stderr


def test_a_mount_of_the_hosts_tmp_is_that_and_nothing_of_ours(local):
    """The local backend puts a sandbox's root together at /tmp, in a namespace of its own."""
    with tempfile.NamedTemporaryFile(dir="/tmp") as mark:
        done = local.run("--mount=/tmp:/data", "ls", "-A", "/data", env={"DOCKER_HOST": ""})
        assert os.path.basename(mark.name) in done.stdout.split("\n"), done.stderr


@pytest.mark.parametrize(
    "flags, field",
    [
        ([b"echo", b"\xff"], "argv"),
        ([b"--env=K=\xff", "true"], "K"),
        ([b"--env=\xff=v", "true"], "env"),
        ([b"--egress=\xff", "true"], "egress"),
        ([b"--user=\xff", "true"], "user"),
    ],
)
def test_text_that_is_not_utf8_is_refused_by_its_field(local, flags, field):
    done = local.run(*flags)
    assert (done.stdout, done.returncode) == ("", 125)
    assert re.match(f'cordon: {field}: ".*" is not UTF-8', done.stderr), done.stderr
