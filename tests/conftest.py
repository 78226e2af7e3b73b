"""Fixtures for the tests that run the real executables."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from rig import images
from rig.engine import NoEngine, some_engine
from rig.host import BIN, IS_ROOT, PROBE, cordon
from rig.server import Server
from rig.skipping import unavailable

LIMITS = ["memory", "swap", "cpus", "pids"]


def pytest_configure(config):
    config.addinivalue_line("markers", "root: needs the tests to run as root")
    config.addinivalue_line("markers", "limits: needs a backend that can apply cgroup limits")
    # Sandboxes read the tests' files as other users.
    os.umask(0o022)


@pytest.fixture(autouse=True)
def _honour_markers(request):
    if request.node.get_closest_marker("root") and not IS_ROOT:
        pytest.skip("needs root")
    if request.node.get_closest_marker("limits") and not request.getfixturevalue("backend").limits:
        unavailable("this user gets no cgroup limits on this backend")


class Backend:
    def __init__(self, name, settings, flags=(), env=None, engine=None):
        self.name, self.flags, self.env, self.engine = name, list(flags), env or {}, engine
        self.settings = {"backend": name, **settings}
        self.limits = self.run("--memory=64m", "--cpus=1", "--pids=32", "true").returncode == 0

    def profile(self, **settings):
        return self.settings | ({} if self.limits else {"allow_unenforced": LIMITS}) | settings

    def policy(self, **settings):
        return {"profiles": {"default": self.profile(**settings)}}

    def run(self, *args, env=None, **options):
        """`cordon run` with no server, less the warning that a host with no limits gives."""
        done = cordon("run", *self.flags, *args, env=self.env | (env or {}), **options)
        if not getattr(self, "limits", True):
            lines = done.stderr.splitlines(keepends=True)
            kept = [line for line in lines if "cannot limit" not in str(line)]
            done.stderr = done.stderr[:0].join(kept)
        return done


@pytest.fixture(scope="session")
def engine():
    with contextlib.ExitStack() as stack:
        try:
            found = stack.enter_context(some_engine())
        except NoEngine as reason:
            unavailable(f"the docker backend is not tested: {reason}")
        yield found


@pytest.fixture(scope="session")
def docker(engine):
    with images.imported(engine, images.debian) as image:
        settings = {"socket": engine.socket, "images": [image, "cordon-test/*"], "pull": "never"}
        env = {"DOCKER_HOST": f"unix://{engine.socket}"}
        yield Backend("docker", settings, ["--image", image], env, engine)


@pytest.fixture(scope="session")
def local():
    trial = cordon("run", "true")
    assert trial.returncode == 0, trial.stderr
    return Backend("local", {})


@pytest.fixture(scope="session", params=["local", "docker"])
def backend(request):
    return request.getfixturevalue(request.param)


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
