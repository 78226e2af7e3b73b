"""A real Docker engine: the one that is running, or under root a private one."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from rig.host import (
    IS_ROOT,
    ROOT,
    all_pids,
    cgroups_named,
    children,
    is_alive,
    kill_if_there,
    link_of,
    proc_text,
    wait_until,
)
from rig.skipping import unavailable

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

    def commit(self, container, image):
        self.docker("commit", container, image)

    def answers(self):
        return self.docker("version", check=False) is not None

    def image_id(self, name):
        return self.docker("image", "inspect", "--format={{.Id}}", name)

    def made_by(self, server):
        return self.docker("ps", "-aq", "--filter", f"label=cordon.server={server.id}").split()

    def containers_of(self, sandbox_id):
        return self.docker("ps", "-aq", "--filter", f"label=cordon.sandbox={sandbox_id}").split()


class PrivateEngine(Engine):
    """A dockerd that a test may kill. Its namespaces outlast it, as a host's would."""

    def __init__(self, directory, holder, before=()):
        super().__init__(directory / "socket", holder)
        self.directory, self.holder, self.daemon, self.before = directory, holder, None, before
        self.cgroup = directory.name

    def start(self):
        flags = [
            f"--config-file={self.directory}/config",
            f"--data-root={self.directory}/data",
            f"--exec-root={self.directory}/exec",
            f"--pidfile={self.directory}/pid",
            f"--host=unix://{self.socket}",
            f"--cgroup-parent=/{self.cgroup}",
            "--exec-opt=native.cgroupdriver=cgroupfs",
            "--bridge=none",
            "--iptables=false",
        ]
        with (self.directory / "log").open("a") as log:
            enter = ["nsenter", f"--target={self.holder}", "--net", "--mount"]
            self.daemon = subprocess.Popen(
                [*enter, *self.before, "dockerd", *flags], stdout=log, stderr=log
            )
        wait_until(lambda: self.answers() or self.daemon.poll() is not None, 120)
        if self.daemon.poll() is not None:
            log = (self.directory / "log").read_text()
            raise NoEngine("a private dockerd failed: " + log[-400:])

    def stop(self):
        self.daemon.terminate()
        self.daemon.wait(60)

    def kill(self):
        helpers = children(self.daemon.pid, "containerd")
        self.daemon.kill()
        self.daemon.wait()
        # Its containerd dies with it. The next dockerd would take a zombie for a live one.
        wait_until(lambda: not any(map(is_alive, helpers)))
        (self.directory / "exec/containerd/containerd.pid").unlink(missing_ok=True)

    @contextlib.contextmanager
    def hung(self):
        self.daemon.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.daemon.send_signal(signal.SIGCONT)

    def cgroups(self):
        """Its containers'."""
        return [path for top in cgroups_named(self.cgroup) for path in top.glob("*/")]

    def processes(self):
        """Its containers'."""
        return [pid for pid in all_pids() if f"/{self.cgroup}/" in proc_text(pid, "cgroup")]

    def helpers(self):
        """Whatever else it has started, such as shims and storage daemons."""
        ours = link_of(self.holder, "ns/mnt")
        assert ours and ours != link_of("self", "ns/mnt")
        return [pid for pid in all_pids() if pid != self.holder and link_of(pid, "ns/mnt") == ours]

    def containers(self):
        """After a kill, dockerd can list one that it denies having when asked for it by id."""
        listed = self.docker("ps", "-aq", "--no-trunc").split()
        return [each for each in listed if self.docker("inspect", each, check=False)]

    def clear_stillborn(self):
        """Removes and counts what a killed dockerd has lost track of, and no request can reach.

        If it dies while it starts a container, it later forgets the container but leaves its
        cgroup, and may leave runc waiting there for the word to run the entry point.
        """
        lost = {path.name for path in self.cgroups()} - set(self.containers())
        count = 0
        for name in lost:
            members = [pid for pid in self.processes() if name in proc_text(pid, "cgroup")]
            if all(proc_text(pid, "cmdline") == "runc\0init\0" for pid in members):
                for pid in members:
                    kill_if_there(pid)
                wait_until(lambda members=members: not any(map(is_alive, members)))
                for path in self.cgroups():
                    with contextlib.suppress(OSError):
                        if path.name == name:
                            path.rmdir()
                count += 1
        return count

    def dismantle(self):
        if self.daemon:
            self.stop()
        for pid in self.processes() + self.helpers():
            kill_if_there(pid)
        wait_until(lambda: not self.processes() + self.helpers())
        for path in self.cgroups() + cgroups_named(self.cgroup):
            path.rmdir()


@contextlib.contextmanager
def private_engine(before=lambda _directory: (), **config):
    """`before` gives the words to put before dockerd."""
    if not IS_ROOT or not shutil.which("dockerd"):
        raise NoEngine("a private one needs root and dockerd")
    # Its own /run keeps it away from the host's containerd.
    script = "ip link set lo up && mount -t tmpfs tmpfs /run && echo ready && exec cat"
    command = ["unshare", "--net", "--mount", "sh", "-c", script]
    with (
        tempfile.TemporaryDirectory(prefix="cordon-engine-") as directory,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder,
    ):
        if not holder.stdout.readline():
            raise NoEngine("a private one needs namespaces of its own")
        Path(directory, "config").write_text(json.dumps(config))
        engine = PrivateEngine(Path(directory), holder.pid, before(Path(directory)))
        try:
            engine.start()
            yield engine
        finally:
            engine.dismantle()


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


@contextlib.contextmanager
def needed(engine_context, otherwise):
    """Skips the test, or in CI fails it, if that engine cannot be had."""
    with contextlib.ExitStack() as stack:
        try:
            engine = stack.enter_context(engine_context)
        except NoEngine as reason:
            unavailable(f"{otherwise}: {reason}")
        yield engine
