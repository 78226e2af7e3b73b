"""A sandbox is an ordinary system: its CPUs, limits, settings, accounts, locale and terminal."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from rig import images
from rig.host import BIN, MIB, cordon, environment
from rig.skipping import unavailable

CPUS = """import multiprocessing, os, re
print(os.cpu_count(), len(os.sched_getaffinity(0)), len(multiprocessing.Pool()._pool))
print(re.search(r"Cpus_allowed_list:.*", open("/proc/self/status").read())[0])"""


def need(*programs):
    for program in programs:
        if not shutil.which(program, path="/usr/local/bin:/usr/bin"):
            unavailable(f"this host has no {program}")


@pytest.fixture
def several_cpus():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs")


@pytest.mark.contract
def test_programs_count_the_cpus_of_the_limit(own, serve, several_cpus):
    server = serve(own.policy(cpus=2))
    sandbox = server.create(limits={"cpus": 1})
    assert sandbox.out("nproc") == "1\n"
    assert sandbox.python(CPUS)["stdout"].startswith("1 1 1\n")
    # An emulated VM has one.
    assert server.run("nproc").ok()["stdout"] == "2\n" or own.name == "vm"


def test_a_job_still_runs_on_any_cpu_and_can_choose_one(equipped, serve, several_cpus):
    sandbox = serve(equipped(cpus=0.5)).create()
    counts, allowed = sandbox.python(CPUS)["stdout"].splitlines()
    assert counts == "1 1 1" and set(allowed.split()[1]) & set("-,")
    for cpu in sorted(os.sched_getaffinity(0))[:2]:
        assert sandbox.out(f"taskset -c {cpu} sh -c 'taskset -cp $$'").split()[-1] == str(cpu)


def test_sandboxes_are_not_all_shown_the_same_cpu(local, serve, several_cpus):
    server, shown = serve(local.policy()), set()
    for _ in range(60):
        script = "cat /sys/devices/system/cpu/online; taskset -cp $$"
        words = server.run(script).ok()["stdout"].split()
        assert words[0] == words[-1]
        shown.add(words[0])
        if len(shown) > 1:
            return
    pytest.fail(f"all had CPU {shown}")


@pytest.mark.heavy
@pytest.mark.parametrize("user", [None, pytest.param(4321, marks=pytest.mark.root)])
def test_java_sizes_itself_from_the_limits(local, serve, bin_copy, user):
    """The other user has no cgroup, and no directory in /run."""
    need("java")
    policy = local.policy(memory="512m", allow_unenforced=["memory", "swap", "cpus", "pids"])
    account = {"user": user, "group": user, "cwd": "/"} if user else {}
    server = serve(policy, bin_dir=bin_copy, **account)
    flags = server.run("test -e /etc/profile && java -XX:+PrintFlagsFinal -version").ok()
    [heap] = [line.split()[3] for line in flags["stdout"].splitlines() if " MaxHeapSize " in line]
    assert int(heap) == 128 * MIB


@pytest.mark.toolchains
@pytest.mark.parametrize(("command", "word"), [("mvn -v", "Apache Maven"), ("man ls", "SYNOPSIS")])
def test_the_hosts_programs_find_their_settings(local, command, word):
    need(command.split()[0])
    done = local.run(*command.split())
    assert word in done.stdout and done.returncode == 0 and "/etc" not in done.stderr, done


@pytest.mark.root
def test_of_the_hosts_etc_a_sandbox_gets_only_what_packages_shipped(local, folder):
    if not Path("/var/lib/dpkg/status").exists():
        pytest.skip("needs dpkg")
    for name in ["etc/site", "etc/closed", "work", "cache"]:
        (folder / name).mkdir(parents=True)
    for name in ["pip.conf", "npmrc", "gitconfig", "environment", "site/token", "debian_version"]:
        (folder / "etc" / name).write_text("password")
    for name in ["site/shipped", "site/private", "closed/shipped"]:
        shutil.copy("/usr/share/base-files/profile", folder / "etc" / name)
    (folder / "etc/site/private").chmod(0o600)
    (folder / "etc/closed").chmod(0o700)
    (folder / "etc/site/alice").touch()
    for name, target in {"to-shipped": "shipped", "to-token": "token", "to-home": "/root"}.items():
        (folder / "etc/site" / name).symlink_to(target)

    script = f"""cd {folder}; mount -t overlay -o lowerdir=/etc,upperdir=etc,workdir=work etc /etc
        mkdir -pm 700 /run/cordon-cache; mount --bind {folder}/cache /run/cordon-cache
        grep -q password /etc/pip.conf; exec "$@" """
    job = """cd /etc; ls -d site/* closed pip.conf npmrc gitconfig environment debian_version
        wc -l site/to-shipped"""
    command = ["unshare", "--mount", "sh", "-ec", script, "sh", BIN / "cordon", "run", "sh", "-c"]
    done = subprocess.run([*command, job], env=environment(), capture_output=True, text=True)
    lines = Path("/usr/share/base-files/profile").read_text().count("\n")
    assert done.stdout == f"site/shipped\nsite/to-shipped\n{lines} site/to-shipped\n", done


def test_the_host_is_not_told_by_its_name_id_or_accounts(local):
    script = "cat /etc/machine-id /etc/hostname /etc/passwd /etc/resolv.conf; date +%Z"
    first, second = (local.run("sh", "-c", script).stdout.splitlines() for _ in range(2))
    assert len(first[0]) == 32 and first[0] != second[0] and first[1] != platform.node()
    assert first[-2:] == ["nameserver 127.0.0.1", "UTC"]
    assert not [line for line in first[3:-2] if 1000 <= int(line.split(":")[2]) < 65534]


def with_accounts(tar):
    images.busybox(tar)
    images.add_bytes(
        tar, "etc/passwd", b"root:x:0:0::/root:/bin/ash\npostgres:x:70:70::/db:/bin/sh"
    )
    images.add_bytes(tar, "etc/group", b"postgres:x:70:\n")


def check_accounts(run):
    script = "id -un; id postgres; id -u nobody; grep ^root: /etc/passwd /etc/group"
    lines = ["sandbox", "uid=70(postgres) gid=70(postgres) groups=70(postgres)", "65534"]
    lines += ["/etc/passwd:root:x:0:0::/root:/bin/ash", "/etc/group:root:x:0:"]
    # The second time, an engine's image is not asked again.
    for _ in range(2):
        done = run("sh", "-c", script)
        assert done.stdout.splitlines() == lines, done


def test_an_engines_image_keeps_its_accounts_and_its_locale(on_engine):
    with images.imported(on_engine.engine, with_accounts, "ENV LANG=pl_PL", "VOLUME /db") as image:
        flag = f"--backend={on_engine.name}:{image}"
        run = lambda *args: cordon("run", flag, *args, env=on_engine.env)  # noqa: E731
        check_accounts(run)
        assert run("sh", "-c", "echo $LANG").stdout == "pl_PL\n"


def test_a_stored_image_keeps_its_accounts(folder):
    env = {"XDG_STATE_HOME": str(folder)}
    with images.stored(with_accounts, env) as image:
        check_accounts(lambda *args: cordon("run", f"--backend=local:{image}", *args, env=env))


@pytest.mark.contract
def test_the_locale_is_utf8(sandbox):
    assert sandbox.out("echo $LANG") == "C.UTF-8\n"
    assert sandbox.out("echo $LANG", env={"LANG": "C"}) == "C\n"


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ({"TERM": "xterm-of-tomorrow"}, "xterm-256color"),
        ({}, "xterm-256color"),
        ({"TERM": "vt100"}, "vt100"),
        ({"TERM": "dumb"}, "dumb"),
    ],
)
def test_a_terminal_gets_a_name_that_the_sandbox_knows(equipped, serve, given, seen):
    sandbox = serve(equipped()).create()
    size = {"rows": 24, "columns": 91}
    events = list(sandbox.stream("echo $TERM; tput cols", env=given, terminal=size))
    assert "".join(data["data"] for name, data in events if name == "stdout").split() == [
        seen,
        "91",
    ]
    assert sandbox.out("echo $TERM", env=given).strip() == given.get("TERM", "")


def test_harmless_personalities_and_robust_lists_are_allowed(equipped, serve, install_probe):
    sandbox = install_probe(serve(equipped()).create())
    for call in ["get_robust_list 0 @ @", "personality 0xffffffff", "personality 0x20008"]:
        assert sandbox.out(f"./probe call {call}") == "ok\n", call
    assert sandbox.out("./probe call personality 0x40000") == "EPERM\n"
    assert sandbox.out("./probe call personality 0x400000") == "ENOSYS\n"
    assert sandbox.out("./probe call get_robust_list 1 @ @") != "ok\n"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it is written for x86")
def test_a_32_bit_programs_death_says_why(local, serve, folder):
    (folder / "old.s").write_text(".globl _start\n_start: mov $1, %eax; mov $7, %ebx; int $0x80\n")
    script = "as --32 -o old.o old.s && ld -m elf_i386 -o old old.o && ./old"
    if subprocess.run(script, shell=True, cwd=folder).returncode != 7:
        pytest.skip("this kernel runs no 32-bit program")
    sandbox = serve(local.policy()).create()
    sandbox.put("old", (folder / "old").read_bytes()).ok()
    for command in ["chmod +x old; exec ./old", "./old; exit"]:
        assert "32-bit" in sandbox.exec(command)["message"]


def test_the_usual_places_for_locks_can_be_used(local):
    assert local.run("flock", "/var/lock/a", "flock", "/run/lock/b", "true").returncode == 0
