"""Fixtures for the tests that run the real executables."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from rig import images
from rig.engine import needed, some_engine
from rig.exempt import EXEMPT
from rig.host import BIN, IS_ROOT, PROBE, cordon
from rig.podman import private_podman
from rig.server import Server
from rig.skipping import unavailable
from rig.sshd import private_sshd
from rig.tools import Tools

LIMITS = ["memory", "swap", "cpus", "pids"]


OUR_OWN = ["local", "docker", "podman"]
ATTACHED = ["container", "podman_container", "ssh"]


def pytest_configure(config):
    config.addinivalue_line("markers", "root: needs the tests to run as root")
    config.addinivalue_line("markers", "limits: needs a backend that can apply cgroup limits")
    # Sandboxes read the tests' files as other users.
    os.umask(0o022)


def pytest_collection_modifyitems(items):
    """Leaves out, on the attached backends, the cases that rig/exempt.py names."""

    def is_exempt(item):
        backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        return backend in ATTACHED and item.originalname in EXEMPT

    items[:] = [item for item in items if not is_exempt(item)]


@pytest.fixture(autouse=True)
def _honour_markers(request):
    if request.node.get_closest_marker("root") and not IS_ROOT:
        pytest.skip("needs root")
    if request.node.get_closest_marker("limits") and not request.getfixturevalue("backend").limits:
        unavailable("this user gets no cgroup limits on this backend")


class Backend:
    def __init__(self, name, settings, flags=(), env=None, engine=None, top=None):
        self.name, self.flags, self.env, self.engine = name, list(flags), env or {}, engine
        self.settings, self.top = {"backend": name, **settings}, top or {}
        self.is_attached = "target" in settings
        self.limits = True

    @property
    def runtime(self):
        """As llama-server names it; None for local."""
        if self.name == "docker":
            return f"docker:{self.settings['images'][0]}"
        return self.flags[0].removeprefix("--backend=") if self.flags else None

    def probe_limits(self):
        self.limits = self.run("--memory=64m", "--cpus=1", "--pids=32", "true").returncode == 0
        return self

    def profile(self, **settings):
        return self.settings | ({} if self.limits else {"allow_unenforced": LIMITS}) | settings

    def policy(self, **settings):
        return self.top | {"profiles": {"default": self.profile(**settings)}}

    def run(self, *args, env=None, **options):
        """`cordon run` with no server, less the warning that a host with no limits gives."""
        done = cordon("run", *self.flags, *args, env=self.env | (env or {}), **options)
        if not self.limits:
            lines = done.stderr.splitlines(keepends=True)
            kept = [line for line in lines if "cannot limit" not in str(line)]
            done.stderr = done.stderr[:0].join(kept)
        return done


@pytest.fixture(scope="session")
def engine():
    with needed(some_engine(), "the docker backend is not tested") as found:
        yield found


@pytest.fixture(scope="session")
def docker(engine):
    with images.imported(engine, images.debian) as image:
        settings = {"socket": engine.socket, "images": [image, "cordon-test/*"], "pull": "never"}
        env = {"DOCKER_HOST": f"unix://{engine.socket}"}
        yield Backend("docker", settings, ["--image", image], env, engine).probe_limits()


@pytest.fixture(scope="session")
def local():
    trial = cordon("run", "true")
    assert trial.returncode == 0, trial.stderr
    return Backend("local", {}).probe_limits()


@pytest.fixture(scope="session")
def podman():
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(needed(private_podman(), "Podman is not tested"))
        image = stack.enter_context(images.imported(engine, images.debian))
        settings = {"socket": engine.socket, "images": [image, "cordon-test/*"], "pull": "never"}
        env = {"CONTAINER_HOST": f"unix://{engine.socket}"}
        yield Backend("podman", settings, [f"--backend=podman:{image}"], env, engine)


@contextlib.contextmanager
def attached_to(host, name):
    """Someone else's container, whose own paths and user are as the suite expects a sandbox's."""
    flags = ["--user=4000:4000", "--workdir=/workspace", "--env=HOME=/tmp", "--read-only"]
    # Docker loses a tmpfs's mode where the directory exists, and Podman takes no owner.
    owner = "uid=4000" if host.name == "docker" else "mode=1777"
    flags += [f"--tmpfs={path}:exec,{owner}" for path in ["/tmp", "/workspace"]]
    flags += ["--pids-limit=512", "--memory=1g", "--env=GIT_CONFIG_COUNT=1"]
    flags += ["--env=GIT_CONFIG_KEY_0=safe.directory", "--env=GIT_CONFIG_VALUE_0=*"]
    with host.engine.container(
        *flags, host.settings["images"][0], "tail", "-f", "/dev/null"
    ) as id_:
        settings = {"socket": host.engine.socket, "target": id_}
        yield Backend(
            name, settings, [f"--backend={host.name}-container:{id_}"], host.env, host.engine
        )


@pytest.fixture(scope="session")
def container(docker):
    with attached_to(docker, "container") as backend:
        yield backend


@pytest.fixture(scope="session")
def podman_container(podman):
    with attached_to(podman, "podman-container") as backend:
        yield backend


@pytest.fixture(scope="session")
def ssh():
    if not shutil.which("sshd"):
        unavailable("the ssh backend is not tested: there is no sshd")
    with public_directory() as directory, private_sshd(directory) as sshd:
        top = {"ssh_config": str(sshd.config)}
        yield Backend("ssh", {"target": "box"}, ["--backend=ssh:box"], sshd.env, top=top)


@pytest.fixture(scope="session", params=OUR_OWN + ATTACHED)
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def _clear_attached_files(request):
    """Files in someone else's place outlast our sandboxes there."""
    yield
    backend = request.node.funcargs.get("backend")
    if backend and backend.is_attached:
        script = (
            'for f in ./* ./.[!.]* /tmp/* /tmp/.[!.]*; do chmod -R u+rwx "$f"; rm -rf "$f"; done'
        )
        assert backend.run("sh", "-c", script).returncode == 0


@contextlib.contextmanager
def public_directory():
    """Unlike pytest's own, other users can enter it, and its path is short enough for a socket."""
    path = Path(tempfile.mkdtemp(prefix="cordon-test-")).resolve()
    path.chmod(0o755)
    try:
        yield path
    finally:
        shutil.rmtree(path)


@pytest.fixture
def folder():
    with public_directory() as path:
        yield path


@pytest.fixture
def serve(folder):
    """Starts servers of the test's own. They stop before `folder` is removed."""
    with contextlib.ExitStack() as stack:

        def start(policy=None, **options):
            directory = options.pop("directory", None) or stack.enter_context(public_directory())
            if "user" in options:
                os.chown(directory, options["user"], options["user"])
            server = Server(directory, policy, **options)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture(scope="session")
def shared_server(backend):
    with public_directory() as directory:
        server = Server(directory, backend.policy())
        yield server
        server.stop()


@pytest.fixture
def server(shared_server):
    """A server with the default profile, and no sandbox in it."""
    yield shared_server
    for sandbox in shared_server.sandboxes():
        shared_server.request("DELETE", f"/v1/sandboxes/{sandbox['id']}")


@pytest.fixture
def sandbox(server):
    return server.create()


@pytest.fixture
def tools(server):
    """The first call takes the notice that the last test's sandbox is gone."""
    Tools(server).call("get_info")
    return Tools(server)


@pytest.fixture(scope="session")
def install_probe():
    def install(sandbox):
        sandbox.put("probe", PROBE.read_bytes()).ok()
        sandbox.out("chmod +x probe")
        return sandbox

    return install


@pytest.fixture
def bin_copy():
    """The executables where any user can run them, and a test can replace one."""
    with public_directory() as directory:
        for program in BIN.iterdir():
            shutil.copy(program, directory)
            (directory / program.name).chmod(0o755)
        yield directory
