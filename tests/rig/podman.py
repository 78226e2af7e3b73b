"""A real Podman, with its own storage and settings."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from rig.engine import Engine, NoEngine
from rig.host import IS_ROOT, ROOT, kill_if_there, wait_until
from rig.registry import ADDRESS as REGISTRY_ADDRESS
from rig.rootless import OWNER, as_owner

# The newest Podman, crun and runc that ./dev can install.
NEWEST = ROOT / "build/tools/engines"
SECOND_VERSION = "/sys/fs/cgroup/unified"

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
runtime = "{runtime}"
[engine.runtimes]
{runtime} = ["{runtime_path}"]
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
    def __init__(self, directory, program, runtime, is_rootless):
        super().__init__(directory / "socket")
        self.env = {
            "CONTAINERS_CONF": f"{directory}/containers.conf",
            "CONTAINERS_STORAGE_CONF": f"{directory}/storage.conf",
            "CONTAINERS_REGISTRIES_CONF": f"{directory}/registries.conf",
            "HOME": str(directory),
            "PODMAN_IGNORE_CGROUPSV1_WARNING": "1",
        }
        self.directory = directory
        self.command = ["env", *(f"{name}={value}" for name, value in self.env.items()), program]
        if is_rootless:
            self.command[:0] = as_owner(directory)
        # crun refuses a host that has both versions of cgroups, so its namespace has only one.
        if runtime == "crun" and os.path.ismount(SECOND_VERSION):
            hide = f'umount {SECOND_VERSION} && exec "$@"'
            self.command[:0] = ["unshare", "--mount", "sh", "-c", hide, "sh"]
        # For a server that is to start a service of its own.
        self.env["TEST_PROGRAMS"] = f"{directory}/programs"

    def docker(self, *args, **options):
        return super().docker(*args, **{"cwd": "/"} | options)

    def commit(self, container, image):
        """By way of `import`, since `podman commit` wants a signature policy in /etc."""
        labels = json.loads(self.docker("inspect", "--format={{json .Config.Labels}}", container))
        changes = [f"--change=LABEL {name}={value}" for name, value in labels.items()]
        with tempfile.NamedTemporaryFile() as archive:
            self.docker("export", f"--output={archive.name}", container)
            self.docker("import", *changes, archive.name, image)


def write_settings(directory, podman, conmon, runtime, is_rootless):
    places = {"directory": directory, "conmon": conmon, "runtime_path": runtime}
    places |= {"runtime": Path(runtime).name, "helpers": Path(podman).parents[1] / "lib/podman"}
    storage = STORAGE.format(**places)
    # The kernel's overlay cannot lie on another, as it would inside a container.
    if (program := shutil.which("fuse-overlayfs")) and not is_rootless:
        storage += f'[storage.options.overlay]\nmount_program = "{program}"\n'
    (directory / "containers.conf").write_text(SETTINGS.format(**places))
    (directory / "storage.conf").write_text(storage)
    # As Docker treats the whole loopback.
    (directory / "registries.conf").write_text(
        f'[[registry]]\nlocation = "{REGISTRY_ADDRESS}"\ninsecure = true\n'
    )
    (directory / "programs").mkdir()
    (directory / "programs/podman").symlink_to(podman)
    (directory / ".config/containers").mkdir(parents=True)
    trust = '{"default": [{"type": "insecureAcceptAnything"}]}'
    (directory / ".config/containers/policy.json").write_text(trust)


@contextlib.contextmanager
def private_podman(prefix=None, runtime="runc", is_rootless=False):
    """With no prefix, it is the one in PATH."""
    path = str(prefix.resolve() / "bin") if prefix else None
    programs = [shutil.which(name, path=path) for name in ["podman", "conmon", runtime]]
    if not IS_ROOT or not all(programs):
        raise NoEngine(f"it needs root, podman, conmon and {runtime}")
    directory = Path(tempfile.mkdtemp(prefix="cordon-podman-test-"))
    directory.chmod(0o755)
    write_settings(directory, *programs, is_rootless)
    podman = Podman(directory, programs[0], runtime, is_rootless)
    if is_rootless:
        subprocess.run(["chown", "-hR", f"{OWNER}:{OWNER}", directory], check=True)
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
        # That holds a rootless Podman's namespaces.
        for path in [*directory.glob("tmp/pause.pid"), *directory.glob("runtime/**/pause.pid")]:
            kill_if_there(int(path.read_text()))
        subprocess.run(["umount", directory / "data/overlay"], capture_output=True, check=False)
        shutil.rmtree(directory)
