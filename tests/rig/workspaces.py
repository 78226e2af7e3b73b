"""What the tests of kept workspaces and of their disks share."""

import contextlib
import ctypes
import fcntl
from pathlib import Path

from rig.host import ROOT, children, wait_until
from rig.server import Sandbox

VERSION_1 = ROOT / "tests/stored/workspaces-1.tar.gz"
ORDINARY = 32001
KEPT = {"teardown": "stop", "disk": "16m"}
FILL = "mkdir -m 700 d; echo secret > d/f; chmod 600 d/f; ln -s d/f link; cp /bin/sh d/sh"
SURVEY = "stat -c '%N %a %s %y' * d/* && cat link && cksum d/sh"


def named(client, name="work", **fields):
    client.create(name=name, **fields)
    return Sandbox(client, name)


def states(client):
    return {each["name"]: each["state"] for each in client.sandboxes()}


def stop(sandbox):
    """By the end of its lifetime."""
    sandbox.request("POST", "/renew", {"ttl_ms": 1}).ok()
    wait_until(lambda: sandbox.request("GET").ok()["state"] == "stopped")


def release(sandbox):
    sandbox.request("POST", "/stop").ok()


@contextlib.contextmanager
def locked(image):
    """Fails if anyone has it."""
    with image.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def launchers(server):
    return children(server.process.pid, "cordon-launch")


def stored(server, pattern="*"):
    return sorted(path.name for path in server.state_dir.glob(f"workspaces/{pattern}"))


def workspace_count(server):
    """Those that are removed but not yet erased too."""
    return sum(not name.endswith(".disk") for name in stored(server))


def image_of(server):
    [image] = server.state_dir.glob("workspaces/*/image")
    return image


def held_by(server):
    """The host's mounts and the loop devices that lead into its state_dir."""
    lines = Path("/proc/mounts").read_text().splitlines()
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        with contextlib.suppress(OSError):
            lines.append(path.read_text())
    return [line for line in lines if f"{server.state_dir}/workspaces" in line]


def restart(serve, server, policy, **options):
    server.stop()
    return serve(policy, directory=server.directory, **options)


def with_own_mount(source, target, kind=b"", flags=0, options=None):
    """For preexec_fn: a mount that only the server sees."""

    def enter():
        libc = ctypes.CDLL(None)
        new_namespace, private_below = 0x20000, 0x44000
        assert libc.unshare(new_namespace) == libc.mount(b"", b"/", b"", private_below, None) == 0
        assert libc.mount(bytes(source), bytes(target), kind, flags, options) == 0

    return {"preexec_fn": enter}
