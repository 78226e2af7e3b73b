"""A VM with its own Docker, as a machine on which a test is root. It has cgroup v2."""

import contextlib
import io
import tarfile

from rig import images
from rig.host import public_directory
from rig.server import Server

# Where the VM's own system has the sandbox's /workspace.
WORKSPACE = "/run/space/files"


class Guest:
    def __init__(self, sandbox, image):
        self.sandbox, self.image = sandbox, image

    def receive(self, fill):
        """Unpacks into the workspace what `fill` adds to a tar file."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            fill(tar)
        self.sandbox.put(".", archive.getvalue(), "archive").ok()

    def as_root(self, script, minutes=10):
        """Runs it beside the VM's first process, and gives its exit status and its output."""
        way_out = ["docker", "run", "--rm", "--privileged", "--pid=host", "--cgroupns=host"]
        way_out += ["--network=host", self.image, "nsenter", "-t1", "-m", "-u", "-i", "-r", "-w"]
        shell = ["/usr/bin/env", "-i", "PATH=/usr/sbin:/usr/bin", "HOME=/root", "LANG=C.UTF-8"]
        start = f"exec 2>&1; echo $$ >/sys/fs/cgroup/cgroup.procs; cd {WORKSPACE}\n"
        argv = [*way_out, *shell, "bash", "-ec", start + script]
        stream = self.sandbox.stream(argv=argv, timeout_ms=minutes * 60_000)
        stream.socket.settimeout(None)
        said = ""
        for name, data in stream:
            if name == "result":
                return data["exit_code"], said + data.get("message", "")
            said += data.get("data", "")
            print(data.get("data", ""), end="", flush=True)
        raise AssertionError(said)


@contextlib.contextmanager
def guest(vm_image, engine, preload=(), mounts=()):
    with public_directory() as directory, images.imported(engine, images.busybox) as small:
        profile = {"backend": "vm", "docker": True, "emulation": "always", "vm_image": vm_image}
        profile |= {"memory": "3g", "disk": "5g", "idle": "1h", "mounts": list(mounts)}
        profile |= {"socket": engine.socket, "preload": [small, *preload]}
        server = Server(directory, {"profiles": {"default": profile}})
        server.patience = 600
        try:
            yield Guest(server.create(), small)
        finally:
            server.stop()
