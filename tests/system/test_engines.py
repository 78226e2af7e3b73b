"""Engines as they are set up elsewhere: the newest, rootless, remapped and confined."""

import contextlib
import json
import os
import shutil
import subprocess
import threading

import pytest

from rig import images
from rig.engine import needed
from rig.host import BIN, children, cordon, link_of, public_directory, wait_until
from rig.podman import NEWEST, private_podman
from rig.proxy import engine_proxy
from rig.rootless import AS_OWNER, FIRST_SUBORDINATE, OWNER, remapped_docker, rootless_docker

LIMITS = ["memory", "swap", "cpus", "pids"]
# A launcher's descriptor.
STREAM = 4

SETUPS = {
    "podman-crun": lambda: private_podman(NEWEST, "crun"),
    "podman-runc": lambda: private_podman(NEWEST, "runc"),
    "podman-rootless": lambda: private_podman(NEWEST, "runc", is_rootless=True),
    "docker-rootless": rootless_docker,
    "docker-remapped": remapped_docker,
}


def on(*names):
    def case(name):
        backend = getattr(pytest.mark, name.partition("-")[0])
        return pytest.param(name, marks=[backend, pytest.mark.root, pytest.mark.heavy])

    return pytest.mark.parametrize("setup", list(map(case, names)), indirect=True, scope="module")


def busybox(tar):
    """Some storage drivers close a directory that the archive only implies."""
    tar.add("/usr/bin", "bin", recursive=False)
    images.busybox(tar)


class Setup:
    def __init__(self, name, engine, image, bin_dir):
        self.kind, self.engine, self.image = name.partition("-")[0], engine, image
        self.is_rootless = name.endswith("rootless")
        self.options = {"bin_dir": bin_dir, "cwd": "/"} | (AS_OWNER if self.is_rootless else {})
        self.env = dict.fromkeys(["DOCKER_HOST", "CONTAINER_HOST"], f"unix://{engine.socket}")
        self.env["HOME"] = str(engine.directory)

    def run(self, *args):
        return cordon(
            "run", f"--backend={self.kind}:{self.image}", *args, env=self.env, **self.options
        )

    def policy(self, **settings):
        profile = {"backend": self.kind, "socket": self.engine.socket, "images": [self.image]}
        profile |= {"allow_unenforced": LIMITS} if self.is_rootless else {}
        return {"profiles": {"default": profile | settings}}

    def serve(self, serve, **settings):
        return serve(self.policy(**settings), env=self.env, **self.options)


@pytest.fixture(scope="module")
def setup(request):
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(needed(SETUPS[request.param](), "this engine is not tested"))
        image = stack.enter_context(images.imported(engine, busybox))
        bin_dir = stack.enter_context(public_directory())
        shutil.copytree(BIN, bin_dir, dirs_exist_ok=True)
        yield Setup(request.param, engine, image, bin_dir)


@on("podman-crun")
def test_crun_works_or_its_writable_directory_of_cgroups_is_named(setup):
    done = setup.run("echo", "ran")
    if os.path.exists("/sys/fs/cgroup/cgroup.controllers"):
        assert done.stdout == "ran\n"
    else:
        assert done.returncode == 125 and "crun allows that on cgroup v1" in done.stderr


@on("podman-runc", "podman-rootless", "docker-rootless", "docker-remapped")
def test_a_sandbox_is_confined_and_its_jobs_can_be_ended(setup, serve):
    sandbox = setup.serve(serve).create()
    status = sandbox.out("cat /proc/self/status")
    assert "NoNewPrivs:\t1" in status and f"CapBnd:\t{0:016}" in status
    result = sandbox.exec("setsid sleep 500 & sleep 500", timeout_ms=200)
    assert result["status"] == "timed_out" and "sleep" not in sandbox.out("ps -o comm")
    table = [line.split() for line in sandbox.out("cat /proc/self/mounts").splitlines()]
    topmost = {path: (kind, options[:2]) for _, path, kind, options, *_ in table}
    assert topmost["/proc/sys"] == ("proc", "ro")
    assert {mode for kind, mode in topmost.values() if kind.startswith("cgroup")} == {"ro"}


@on("podman-runc", "docker-remapped")
def test_cordon_verify_passes(setup, folder):
    (folder / "policy").write_text(json.dumps({"version": 1} | setup.policy()))
    done = cordon("verify", "--policy", folder / "policy", **setup.options)
    assert done.returncode == 0 and " 0 failed" in done.stdout, done.stdout + done.stderr


@on("podman-rootless", "docker-rootless")
def test_a_rootless_engines_owner_can_write_their_own_folder(setup, folder):
    os.chown(folder, OWNER, OWNER)
    folder.chmod(0o700)
    done = setup.run(f"--mount={folder}:/work:rw", "touch", "/work/made")
    assert done.returncode == 0, done.stderr
    assert ((folder / "made").stat().st_uid, (folder / "made").stat().st_gid) == (OWNER, OWNER)


@on("podman-rootless", "docker-rootless")
@pytest.mark.parametrize("user", [{"user": f"{OWNER}:{OWNER}"}, {}], ids=["own", "subordinate"])
def test_a_rootless_engines_runner_gets_the_stream_itself(setup, serve, user):
    """The launcher then has /dev/null where it had the stream, which it would otherwise relay."""
    server = setup.serve(serve, **user)
    assert server.create().out("echo ran") == "ran\n"
    launchers = children(server.process.pid, "cordon-launcher")
    wait_until(lambda: [link_of(pid, f"fd/{STREAM}") for pid in launchers] == ["/dev/null"])


@on("docker-rootless", "docker-remapped")
def test_a_mount_that_a_mapped_user_cannot_write_names_that_user(setup, serve, folder):
    mapped = FIRST_SUBORDINATE + 1000 - setup.is_rootless
    mount = {"host": str(folder), "path": "/work", "writable": True}
    server = setup.serve(serve, user="1000:1000", mounts=[mount])
    server.run("touch /work/made").refused(503, f"maps the jobs' user to {mapped}")
    os.chown(folder, mapped, mapped)
    assert server.run("touch /work/made").ok()["exit_code"] == 0


@on("podman-rootless")
def test_podmans_own_mounts_stay_out(setup, folder):
    (folder / "key").write_text("entitled\n")
    settings = setup.engine.directory / ".config/containers/mounts.conf"
    settings.write_text(f"{folder}:/run/secrets\n{folder}:/opt/more\n{folder}/key:/etc/key\n")
    script = "cat /run/secrets/key /opt/more/key /etc/key 2>/dev/null; echo end"
    try:
        plainly = setup.engine.docker(
            "run", "--rm", "--network=none", setup.image, "sh", "-c", script
        )
        assert plainly.split() == ["entitled"] * 3 + ["end"]
        assert setup.run("sh", "-c", script).stdout == "end\n"
        assert (
            setup.run(f"--mount={folder}:/run/secrets", "sh", "-c", script).stdout
            == "entitled\nend\n"
        )
    finally:
        settings.unlink()


@on("podman-rootless")
def test_podman_may_take_long_to_prepare_an_image(setup, folder):
    """It is held until the launcher has reported that it waits, which is when others give up."""
    has_reported = threading.Event()
    with engine_proxy(folder / "engine", setup.engine) as proxy:
        os.chmod(proxy.server_address, 0o666)
        proxy.on_request = lambda head: "libpod/containers/create" in head and has_reported.wait(
            120
        )
        command = [setup.options["bin_dir"] / "cordon", "run", f"--backend=podman:{setup.image}"]
        env = {"CONTAINER_HOST": f"unix://{proxy.server_address}"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [*command, "echo", "ran"], env=env, cwd="/", **pipes, **AS_OWNER
        ) as run:
            said = [run.stderr.readline() for _ in range(2)]
            has_reported.set()
            assert all("still preparing the image" in line for line in said), said
            assert run.communicate()[0] == "ran\n"


@pytest.fixture
def proxy(docker, folder):
    with engine_proxy(folder / "engine", docker.engine) as proxy:
        yield proxy


@pytest.fixture
def through(proxy, docker, serve):
    return serve(docker.policy(socket=proxy.server_address))


def test_a_runner_that_may_not_kill_is_refused(proxy, through):
    """A filter of the engine's gives the error that AppArmor would."""
    rule = {"names": ["kill"], "action": "SCMP_ACT_ERRNO"}
    profile = {"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}
    proxy.edit = lambda _, host: host["SecurityOpt"].append(f"seccomp={json.dumps(profile)}")
    through.run("echo ran").refused(503, "cannot kill a job", "AppArmor")
    rule["names"] = ["acct"]
    assert through.run("echo ran").ok()["stdout"] == "ran\n"


def test_a_cpu_limit_survives_rounding_up_to_a_whole_percent(proxy, through):
    """As runc rounds it under systemd."""
    proxy.edit = lambda _, host: host.update(CpuQuota=-(-host["CpuQuota"] // 1000) * 1000)
    script = "cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us"
    assert through.run(script, limits={"cpus": 0.125}).ok()["stdout"].split()[0] == "12000"


def test_a_refused_attach_gives_dockers_reason(proxy, through, docker):
    def remove_first(head):
        if "/attach" in head:
            docker.engine.docker("rm", "--volumes", head.split("/")[3])

    proxy.on_request = remove_first
    through.run("true").refused(503, "the engine said: No such container")


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}, "install docker.io"),
        ({"SecurityOptions": ["name=selinux"]}, "chcon -Rt container_file_t"),
    ],
    ids=["snap", "selinux"],
)
def test_an_engines_own_confinement_is_named(proxy, through, info, words):
    proxy.edit = lambda _, host: host["Mounts"][0].update(Source="/cordon-test/unseen")
    assert words.encode() not in through.run("true").body
    proxy.info = info
    through.run("true").refused(503, words)
    proxy.edit = lambda settings, _: settings.update(Entrypoint=["/etc/passwd"])
    through.run("true").refused(503, words)
    done = cordon("doctor", env={"DOCKER_HOST": f"unix://{proxy.server_address}"})
    assert words in done.stdout.partition("warn  docker_confinement")[2]


def test_vm_image_names_all_that_is_missing_at_once(folder):
    hide = 'for p in mke2fs xz; do mount --bind /dev/null "$(command -v $p)"; done; exec "$@"'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", hide, "sh", BIN / "cordon"]
    command += ["vm-image", "build", f"--output={folder}", f"--mirror=file://{folder}/none"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 125
    assert {"e2fsprogs", "xz-utils"} <= set(done.stderr.partition("apt install")[2].split())
