"""A real sshd on loopback. Its account has namespaces of its own, so no test can reach the host."""

import contextlib
import os
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rig.host import IS_ROOT, wait_until

USER = 64124 if IS_ROOT else os.getuid()

SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey /keys/host
AuthorizedKeysFile /keys/user.pub
PidFile none
StrictModes no
UsePAM no
MaxStartups 100
"""

CLIENT = """
Host stranger
    UserKnownHostsFile /dev/null
Host *
    HostName 127.0.0.1
    Port {port}
    User guest
    IdentityFile {directory}/identity
    IdentitiesOnly yes
    UserKnownHostsFile {directory}/known_hosts
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class Sshd:
    """Any target leads to it. For the target `stranger`, its host key is unknown."""

    config: Path
    process: subprocess.Popen

    @property
    def env(self):
        """For a server with no policy, which has only the user's own ssh."""
        wrapper = self.config.with_name("programs") / "ssh"
        wrapper.parent.mkdir(exist_ok=True)
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self.config} "$@"\n')
        wrapper.chmod(0o755)
        return {"TEST_PROGRAMS": str(wrapper.parent)}

    def run(self, script):
        command = ["ssh", "-F", self.config, "box", script]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def write_keys(directory, port):
    keys = directory / "keys"
    keys.mkdir()
    for name in ["host", "user"]:
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", keys / name], check=True)
    (keys / "user").rename(directory / "identity")
    (directory / "known_hosts").write_text(f"[127.0.0.1]:{port} {(keys / 'host.pub').read_text()}")
    (directory / "config").write_text(CLIENT.format(port=port, directory=directory))
    (keys / "config").write_text(SERVER.format(port=port))
    (keys / "passwd").write_text(f"guest:x:{USER}:{USER}::/workspace:/bin/sh\n")
    (keys / "group").write_text(f"guest:x:{USER}:\n")
    # The account may have no way to where ./dev has unpacked it.
    shutil.copy(shutil.which("sshd"), keys)
    for helper in Path(shutil.which("sshd")).parents[1].glob("lib/openssh/sshd-*"):
        shutil.copy(helper, keys)
        option = {"sshd-session": "SshdSessionPath", "sshd-auth": "SshdAuthPath"}[helper.name]
        with (keys / "config").open("a") as config:
            config.write(f"{option} /keys/{helper.name}\n")
    for file in keys.iterdir():
        os.chown(file, USER, -1)
    return keys


@contextlib.contextmanager
def private_sshd(directory, scratch=("/tmp", "/workspace", "/dev/shm"), extra=()):
    """`scratch` is all that the account can write. `extra` is for bubblewrap."""
    port = free_port()
    keys = write_keys(directory, port)
    command = ["bwrap", "--unshare-user", "--unshare-pid", "--unshare-ipc", "--die-with-parent"]
    command += ["--uid", str(USER), "--gid", str(USER), "--proc", "/proc", "--dev", "/dev"]
    for path in ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"]:
        command += ["--ro-bind-try", path, path]
    for name in ["passwd", "group"]:
        command += ["--ro-bind", keys / name, f"/etc/{name}"]
    command += ["--ro-bind", keys, "/keys", "--dir", "/workspace"]
    for path in scratch:
        command += ["--tmpfs", path]
    command += [*extra, "--remount-ro", "/dev", "--remount-ro", "/"]
    command += ["/keys/sshd", "-De", "-f", "/keys/config"]
    as_user = {"user": USER, "group": USER, "extra_groups": []} if IS_ROOT else {}
    with (directory / "log").open("w") as log:
        process = subprocess.Popen(
            command, cwd="/", stdin=subprocess.DEVNULL, stderr=log, **as_user
        )
    try:
        wait_until(lambda: accepts(port) or process.poll() is not None)
        assert process.poll() is None, (directory / "log").read_text()
        yield Sshd(directory / "config", process)
    finally:
        process.kill()
        process.wait()
