"""The installed tree, the package and its units."""

import os
import re
import shutil
import socket
import subprocess

import pytest

from rig.debian import README_BLOCKS, bootstrap, clone, run
from rig.guest import guest
from rig.host import BIN, ROOT, cordon, environment, public_directory, wait_until
from rig.server import Client, tenants

# A job's user must be able to make namespaces, which chroot forbids and pivot_root does not.
ENTER = """
mount --rbind {root} {root} && cd {root} && mount -t proc proc proc
mount --rbind /dev dev && mount --rbind /sys sys && mount -t tmpfs tmpfs run
pivot_root . mnt
exec env -i PATH=/usr/sbin:/usr/bin sh -ec "$0"
"""


@pytest.fixture(scope="module")
def minimal_root():
    """With the package, by the README's commands. Beside it, `root` also has systemd and Docker."""
    make, install = README_BLOCKS[1].split("\n", 1)
    package = run("sh", "-c", make, cwd=ROOT).strip()
    with public_directory() as folder:
        start = 'sudo() { "$@"; }; useradd ada; USER=ada\n'
        (folder / "install").write_text(start + install)
        hooks = ['mkdir "$1/build"', f"copy-in {package} /build", f"copy-in {folder}/install /"]
        hooks += ['chroot "$1" sh -e /install', 'cp -ax "$1" "$1-minimal"']
        hooks += ['chroot "$1" apt-get install systemd docker.io busybox-static']
        flags = [f"--customize-hook={hook}" for hook in hooks]
        bootstrap(folder / "root", "--variant=apt", '--aptopt=APT::Get::Assume-Yes "1"', *flags)
        yield folder / "root-minimal"


def inside(root, script):
    return run(
        "unshare",
        "--mount",
        "--pid",
        "--net",
        "--fork",
        "sh",
        "-ec",
        ENTER.format(root=root),
        script,
    )


@pytest.mark.root
@pytest.mark.packages
def test_the_package_runs_a_job_in_a_minimal_debian(minimal_root):
    script = """
        test ! -e /usr/bin/gcc; test ! -e /usr/bin/python3; test ! -e /usr/bin/systemctl
        cordon --version; cordon run -- sh -c 'echo $((6*7))'
        cordon policy check /etc/cordon/policy.yaml | grep listen; id -nG ada
        echo '# mine' >>/etc/cordon/policy.yaml; dpkg --install /build/*.deb >/dev/null
        tail -1 /etc/cordon/policy.yaml"""
    listen = "listen: unix:/run/cordon/cordon.sock"
    version = cordon("--version").stdout.strip()
    assert inside(minimal_root, script).splitlines() == [
        version,
        "42",
        listen,
        "ada cordon",
        "# mine",
    ]
    notices = {path.name for path in (minimal_root / "usr/share/doc/cordon/notices").iterdir()}
    assert notices >= {"glibc", "jansson", "libcap", "libsodium", "msgpack-c", "pcre2", "LGPL-2.1"}
    assert notices >= {"libarchive", "zlib", "bzip2", "xz", "zstd"}
    tried = subprocess.run(
        ["logrotate", "--debug", minimal_root / "etc/logrotate.d/cordon"], capture_output=True
    )
    assert b"audit.jsonl" in tried.stderr and b"error:" not in tried.stderr


# systemd becomes the first process of namespaces of its own, with its own Docker.
BOOT = """
modprobe -a loop overlay; mkdir lower changes work root disk
mount -o ro,loop /image/root.ext4 lower
mount -t overlay overlay -o lowerdir=lower,upperdir=changes,workdir=work root
for name in docker cordon; do
    mkdir -p disk/$name root/var/lib/$name; mount --bind disk/$name root/var/lib/$name
done
echo '{"bridge": "none", "iptables": false}' >root/etc/docker/daemon.json; cp script root/
mkdir /sys/fs/cgroup/machine
join='echo 0 >/sys/fs/cgroup/machine/cgroup.procs; exec unshare --cgroup sh -ec "$0"'
unshare --mount --pid --net --ipc --uts --fork sh -ec "$join" '
    mount --rbind root root; cd root; mount -t proc proc proc; mount -t sysfs -o ro sysfs sys
    mount -t cgroup2 cgroup2 sys/fs/cgroup; mount --rbind /dev dev; pivot_root . mnt; umount -l /mnt
    exec env container=test /lib/systemd/systemd --unit=basic.target' >/dev/null 2>&1 &
until test -S /proc/$(pgrep -xo systemd)/root/run/cordon/cordon.sock; do sleep 1; done
nsenter --all --target $(pgrep -xo systemd) bash -ex /script
"""

AS_AN_ADMINISTRATOR = """
trap 'test $? = 0 || journalctl --no-pager --unit cordon' EXIT
echo 0 >/sys/fs/cgroup/init.scope/cgroup.procs
as() { setpriv --reuid=$1 --regid=$1 --init-groups "${@:2}"; }
systemctl is-enabled cordon.socket cordon.service
useradd eve; systemctl start docker
mkdir -p /image/bin; cp /bin/busybox /image/bin/sh; tar -cC /image . | docker import - alpine:test
as ada docker ps && exit 1
as eve cordon run --profile docker --image alpine:test -- sh -c true && exit 1
test "$(as ada cordon run --profile docker --image alpine:test -- sh -c 'echo $((6*7))')" = 42
test "$(as ada cordon run -- cat /sys/fs/cgroup/memory.max)" = $((1 << 30))
as ada cordon run -t -- tty
as ada cordon verify
grep NoNewPrivs.*1 /proc/$(systemctl show -P MainPID cordon)/status

sed -i 's/^    backend: .*/&\\n    teardown: stop\\n    disk: 32m/' /etc/cordon/policy.yaml
systemctl reload cordon; until grep -q '"reload"' /var/lib/cordon/audit.jsonl; do sleep 1; done
as ada cordon create --name one
as ada cordon create --name two --profile docker --image alpine:test
for name in one two; do as ada cordon exec $name -- sh -c 'echo kept >note'; done
for name in one two; do as ada cordon exec $name -- sh -c 'echo live >/tmp/note'; done
main=$(systemctl show -P MainPID cordon)
/var/lib/dpkg/info/cordon.prerm upgrade; /var/lib/dpkg/info/cordon.postinst configure
grep '"action":"restart"' /var/lib/cordon/audit.jsonl
test $(systemctl show -P MainPID cordon) = $main
for name in one two; do test "$(as ada cordon cp $name:/tmp/note -)" = live; done
systemctl restart cordon
for name in one two; do test "$(as ada cordon cp $name:note -)" = kept; done
test $(systemctl show -P NRestarts cordon) = 0
systemd-analyze security cordon | tail -1

dpkg --purge cordon
systemctl is-active cordon && exit 1
grep -c '"tenant":"users/ada"' /var/lib/cordon/audit.jsonl
echo all is well
"""


@pytest.mark.root
@pytest.mark.packages
def test_systemd_serves_a_user_who_has_no_docker(vm_image, engine, minimal_root, folder):
    run(
        "mke2fs",
        "-q",
        "-t",
        "ext4",
        "-d",
        minimal_root.with_name("root"),
        folder / "root.ext4",
        "1500m",
    )
    with guest(vm_image, engine, mounts=[{"host": str(folder), "path": "/image"}]) as machine:
        machine.sandbox.put("script", AS_AN_ADMINISTRATOR).ok()
        status, said = machine.as_root(BOOT)
    assert status == 0 and "\nall is well\n" in said, said


@pytest.mark.root
@pytest.mark.packages
def test_a_build_from_a_clone_works_wherever_it_is_moved(minimal_root, folder):
    source = clone(folder / "source")
    run("cmake", "-B", "build", "-DBUILD_TESTING=OFF", "-DCMAKE_BUILD_TYPE=Debug", cwd=source)
    run("cmake", "--build", "build", "--parallel", "2", cwd=source)
    run("cmake", "--install", "build", "--prefix", folder / "first", cwd=source)
    shutil.rmtree(source)
    shutil.move(folder / "first", minimal_root / "opt/moved")
    script = "/opt/moved/bin/cordon run -- echo ran; /opt/moved/bin/cordon verify | tail -1"
    assert re.fullmatch(r"ran\n.* 0 failed.*\n", inside(minimal_root, script))


@pytest.mark.packages
def test_cordon_builds_and_tests_itself_in_a_ci_step(docker, folder):
    source = clone(folder / "source")
    script = """cmake -B build -DCMAKE_BUILD_TYPE=Debug && make -C build -j2 unit cordon &&
        ctest --test-dir build --label-regex unit --no-tests=error --output-on-failure"""
    flags = [
        *docker.flags,
        "--mount=/usr",
        "--mount=/etc/alternatives",
        "--artifact=build/bin/cordon",
    ]
    step = [BIN / "cordon", "ci", "run", *flags, "sh", "-c", script]
    assert "100% tests passed" in run(*step, cwd=source, env=environment(**docker.env))
    assert os.listdir(source / "build") == ["bin"]
    assert run(source / "build/bin/cordon", "--version") == cordon("--version").stdout


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_socket_from_systemd_is_used_if_the_policy_lists_it(local, folder, is_listed):
    path = folder / "socket"
    listen = [f"unix:{path if is_listed else folder / 'other'}"]
    policy = {"version": 1, "listen": listen, "state_dir": str(folder / "state")}
    (folder / "policy").write_text(repr(policy | local.policy() | tenants(web={})))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        start = 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve --policy "$1" 3<&0 </dev/null'
        command = ["sh", "-c", start, BIN / "cordon", folder / "policy"]
        for _ in range(2):
            with subprocess.Popen(command, stdin=listener, stderr=subprocess.PIPE) as server:
                if is_listed:
                    result = Client(f"unix:{path}", "web").run("echo ran").ok()
                    server.terminate()
                    assert result["stdout"] == "ran\n"
                else:
                    assert b"the path of cordon.socket" in server.stderr.read()
                wait_until(lambda server=server: server.poll() is not None)


def commands():
    return re.findall(r"^  (\S+(?: \S+)?)  ", cordon("--help").stdout, re.MULTILINE)


def test_the_manual_pages_name_every_command_flag_and_key():
    page = (ROOT / "packaging/manual/cordon.1").read_text()
    assert len(commands()) > 25
    for command in commands():
        assert f".It Cm {command}" in page
        flags = re.findall(
            r"^  --([a-z-]+)", cordon(*command.split(), "--help").stdout, re.MULTILINE
        )
        missing = set(flags) - set(re.findall(r"Fl -([a-z-]+)", page))
        assert not missing or command == "vm-image"
    documented = re.findall(r"^\| `([a-z_]+)`", (ROOT / "docs/policy.md").read_text(), re.MULTILINE)
    words = set(re.findall(r"\w+", (ROOT / "packaging/manual/cordon-policy.5").read_text()))
    assert len(documented) > 60 and set(documented) <= words


BASH = """source {}/cordon.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
    _cordon; printf '%s\\n' "${{COMPREPLY[@]}}" """


@pytest.mark.packages
@pytest.mark.parametrize(
    ("typed", "offered"),
    [("veri", "verify"), ("ci git", "gitlab"), ("ci run --sec", "--secret"), ("rm wo", "work")],
)
def test_completion(local, serve, folder, typed, offered):
    server, scripts = serve(local.policy()), ROOT / "packaging/completion"
    server.create(name="work")
    variables = environment(**server.variables, PATH=f"{BIN}:{os.environ['PATH']}", TERM="xterm")
    words = ["cordon", *typed.split()]
    assert offered in run("bash", "-c", BASH.format(scripts), "", *words, env=variables).split()

    setup = f"fpath=({scripts} $fpath); autoload compinit; compinit -u -D; print ready$?\n"
    tmux = ["tmux", "-S", folder / "tmux"]
    run(*tmux, "new-session", "-d", "zsh", "-f", env=variables)
    try:
        run(*tmux, "send-keys", setup, f"cordon {typed}\t\t")
        wait_until(lambda: offered in run(*tmux, "capture-pane", "-p"))
    finally:
        run(*tmux, "kill-server")
