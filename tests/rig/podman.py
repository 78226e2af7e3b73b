"""A real Podman, with its own storage and settings."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from rig.engine import Engine, NoEngine
from rig.host import IS_ROOT, wait_until

SETTINGS = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
events_logfile_path = "{directory}/events"
tmp_dir = "{directory}/tmp"
conmon_path = ["{conmon}"]
helper_binaries_dir = ["{helpers}"]
runtime = "runc"
[engine.runtimes]
runc = ["{runc}"]
[network]
network_config_dir = "{directory}/network"
"""

STORAGE = """
[storage]
driver = "overlay"
graphroot = "{directory}/data"
runroot = "{directory}/run"
"""


class Podman(Engine):
    def __init__(self, directory):
        super().__init__(directory / "socket")
        self.env = {
            "CONTAINERS_CONF": f"{directory}/containers.conf",
            "CONTAINERS_STORAGE_CONF": f"{directory}/storage.conf",
            "HOME": str(directory),
            "PODMAN_IGNORE_CGROUPSV1_WARNING": "1",
        }
        self.command = ["env", *(f"{name}={value}" for name, value in self.env.items()), "podman"]
        # For a server that is to start a service of its own.
        self.env["TEST_PROGRAMS"] = f"{directory}/programs"

    def commit(self, container, image):
        """By way of `import`, since `podman commit` wants a signature policy in /etc."""
        labels = json.loads(self.docker("inspect", "--format={{json .Config.Labels}}", container))
        changes = [f"--change=LABEL {name}={value}" for name, value in labels.items()]
        with tempfile.NamedTemporaryFile() as archive:
            self.docker("export", f"--output={archive.name}", container)
            self.docker("import", *changes, archive.name, image)


def write_settings(directory):
    places = {"directory": directory, **{name: shutil.which(name) for name in ["conmon", "runc"]}}
    places["helpers"] = Path(shutil.which("podman")).parents[1] / "lib/podman"
    storage = STORAGE.format(**places)
    # The kernel's overlay cannot lie on another, as it would inside a container.
    if program := shutil.which("fuse-overlayfs"):
        storage += f'[storage.options.overlay]\nmount_program = "{program}"\n'
    (directory / "containers.conf").write_text(SETTINGS.format(**places))
    (directory / "storage.conf").write_text(storage)
    (directory / "programs").mkdir()
    (directory / "programs/podman").symlink_to(shutil.which("podman"))
    (directory / ".config/containers").mkdir(parents=True)
    trust = '{"default": [{"type": "insecureAcceptAnything"}]}'
    (directory / ".config/containers/policy.json").write_text(trust)


@contextlib.contextmanager
def private_podman():
    if not IS_ROOT or not all(shutil.which(name) for name in ["podman", "conmon", "runc"]):
        raise NoEngine("it needs root, podman, conmon and runc")
    directory = Path(tempfile.mkdtemp(prefix="cordon-podman-test-"))
    directory.chmod(0o755)
    write_settings(directory)
    podman = Podman(directory)
    with (directory / "log").open("w") as log:
        serve = ["system", "service", "--time=0", f"unix://{podman.socket}"]
        service = subprocess.Popen([*podman.command, *serve], cwd=directory, stdout=log, stderr=log)
    try:
        wait_until(lambda: os.path.exists(podman.socket) or service.poll() is not None, 60)
        if service.poll() is not None:
            raise NoEngine("podman failed: " + (directory / "log").read_text()[-400:])
        yield podman
    finally:
        podman.docker("rm", "--all", "--force", "--time=0", check=False)
        service.terminate()
        service.wait(60)
        subprocess.run(["umount", directory / "data/overlay"], capture_output=True, check=False)
        shutil.rmtree(directory)
