"""A real Docker engine: the one that is running, or under root a private one."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from rig.host import IS_ROOT, ROOT, wait_until

# Where ./dev unpacks the programs that the machine lacks.
os.environ["PATH"] += f":/usr/sbin:/sbin:{ROOT}/build/tools/usr/bin:{ROOT}/build/tools/usr/sbin"


class NoEngine(Exception):
    pass


class Engine:
    def __init__(self, socket, pid=None):
        self.socket = str(socket)
        # What to put before a command that must share the engine's loopback.
        self.beside = ["nsenter", f"--net=/proc/{pid}/ns/net"] if pid else []
        self.command = ["docker", "--host", f"unix://{socket}"]

    def docker(self, *args, check=True, **options):
        done = subprocess.run([*self.command, *args], capture_output=True, text=True, **options)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout.strip() if done.returncode == 0 else None

    @contextlib.contextmanager
    def container(self, *args):
        """A running container that Cordon did not make. Gives its id."""
        container_id = self.docker("run", "--detach", "--network=none", "--stop-timeout=0", *args)
        try:
            yield container_id
        finally:
            self.docker("rm", "--force", container_id)

    def answers(self):
        return self.docker("version", check=False) is not None

    def containers_of(self, sandbox_id):
        return self.docker("ps", "-aq", "--filter", f"label=cordon.sandbox={sandbox_id}").split()


@contextlib.contextmanager
def private_engine():
    directory = Path(tempfile.mkdtemp(prefix="cordon-engine-"))
    (directory / "config").write_text("{}")
    # Its own /run keeps it away from the host's containerd.
    script = 'ip link set lo up && mount -t tmpfs tmpfs /run && exec dockerd "$@"'
    flags = [
        f"--config-file={directory}/config",
        f"--data-root={directory}/data",
        f"--exec-root={directory}/exec",
        f"--pidfile={directory}/pid",
        f"--host=unix://{directory}/socket",
        "--exec-opt=native.cgroupdriver=cgroupfs",
        "--bridge=none",
        "--iptables=false",
    ]
    with (directory / "log").open("w") as log:
        daemon = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", script, "sh", *flags],
            stdout=log,
            stderr=log,
        )
    try:
        engine = Engine(directory / "socket", daemon.pid)
        wait_until(lambda: engine.answers() or daemon.poll() is not None, 60)
        if daemon.poll() is not None:
            raise NoEngine("a private dockerd failed: " + (directory / "log").read_text()[-400:])
        yield engine
    finally:
        daemon.terminate()
        daemon.wait(60)
        shutil.rmtree(directory)


@contextlib.contextmanager
def some_engine():
    if not shutil.which("docker"):
        raise NoEngine("there is no docker command")
    running = Engine(os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://"))
    if running.answers():
        yield running
    elif IS_ROOT and shutil.which("dockerd"):
        with private_engine() as engine:
            yield engine
    else:
        raise NoEngine("no Docker engine answers, and only root can start a private one")
