"""Fixtures for the tests that run the real executables."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import pytest

from rig import images, tiers
from rig.browser import chromium
from rig.clock import Clock
from rig.engine import needed, private_engine, some_engine
from rig.host import BIN, BRIEF_S, IS_ROOT, IS_SANITIZED, PROBE, ROOT, cordon, public_directory
from rig.kubernetes.cluster import IMAGE, Cluster
from rig.podman import private_podman
from rig.server import Server
from rig.skipping import summary_of, unavailable
from rig.sshd import private_sshd
from rig.tiers import ATTACHED, OUR_OWN
from rig.tools import Tools

LIMITS = ["memory", "swap", "cpus", "pids"]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="every backend and every suite")
    parser.addoption("--guest-share", metavar="I/N", help="one part of what runs inside a VM")


def pytest_configure(config):
    markers = tiers.SUITES | {name: f"needs the {name} backend" for name in tiers.BACKENDS}
    markers |= {
        "root": "needs the tests to run as root",
        "limits": "needs a backend that can apply cgroup limits",
        "heavy": "takes seconds of CPU, so the quick tests have it once: on local, unsanitized",
        "alone": "needs a host that other tests are not loading",
        "xdist_group": "as in pytest-xdist, which a VM lacks",
    }
    for name, meaning in markers.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    # Sandboxes read the tests' files as other users.
    os.umask(0o022)
    # Under nohup or a script's `&`, the commands that tests signal would inherit the ignoring.
    for number in [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT]:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        for name in tiers.markers_of(item):
            item.add_marker(name)
        backend = tiers.backend_of(item)
        # A worker gets a whole engine or a whole file, so that what those share is made once.
        group = item.path.stem if backend in ["local", "vm"] else backend
        if backend != "kubernetes" and not tiers.is_in(item, "guest"):
            item.add_marker(pytest.mark.xdist_group(group))

    chosen = filter(tiers.applies, items)
    if IS_SANITIZED:
        chosen = filter(tiers.gains_from_sanitizers, chosen)
    if share := config.getoption("guest_share"):
        index, count = map(int, share.split("/"))
        chosen = list(filter(tiers.runs_in_guest, chosen))[index::count]
    elif not config.getoption("all"):
        chosen = filter(tiers.is_quick, chosen)
    # An engine's tests cannot be spread over the workers, so they start first.
    items[:] = sorted(chosen, key=lambda item: tiers.backend_of(item) == "local")


def pytest_terminal_summary(terminalreporter):
    if skipped := terminalreporter.stats.get("skipped"):
        terminalreporter.write_line(summary_of(skipped))


@pytest.fixture(autouse=True)
def _honour_markers(request):
    if request.node.get_closest_marker("root") and not IS_ROOT:
        pytest.skip("needs root")
    if request.node.get_closest_marker("limits") and not request.getfixturevalue("backend").limits:
        unavailable("this user gets no cgroup limits on this backend")


class Backend:
    def __init__(self, name, settings, flags=(), env=None, engine=None, top=None, store=None):
        self.name, self.flags, self.env, self.engine = name, list(flags), env or {}, engine
        self.settings, self.top = {"backend": name, **settings}, top or {}
        self.is_attached = "target" in settings
        self.has_writable_root = settings.get("root") == "writable"
        self.store = store
        self.is_pod = name == "kubernetes"
        # A pod may take longer to go than any other wait does.
        self.clearing_s = 30 if self.is_pod else None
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

    def furnish(self, directory):
        """Gives a server that starts there our images, without a copy for each test."""
        if self.store and not (directory / "state/images").exists():
            (directory / "state").mkdir(0o700, exist_ok=True)
            (directory / "state/images").symlink_to(self.store)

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
    ready = os.environ.get("TEST_IMAGE")
    with (
        contextlib.nullcontext(ready) if ready else images.imported(engine, images.debian) as image
    ):
        settings = {"socket": engine.socket, "images": [image, "cordon-test/*"], "pull": "never"}
        env = {"DOCKER_HOST": f"unix://{engine.socket}"}
        yield Backend("docker", settings, ["--image", image], env, engine).probe_limits()


@pytest.fixture(scope="session")
def local():
    trial = cordon("run", "true")
    assert trial.returncode == 0, trial.stderr
    return Backend("local", {}).probe_limits()


@pytest.fixture(scope="session")
def local_image():
    with public_directory() as home:
        env = {"XDG_STATE_HOME": str(home)}
        store = Path("/var/lib" if IS_ROOT else home, "cordon/images")
        with images.stored(images.debian_with_root, env) as image:
            settings = {"images": [image], "pull": "never"}
            flags = [f"--backend=local:{image}"]
            yield Backend("local", settings, flags, env, store=store).probe_limits()


@pytest.fixture(scope="session")
def local_writable(request):
    if not IS_ROOT:
        pytest.skip("needs root")
    base = request.getfixturevalue("local_image")
    settings, flags = base.settings | {"root": "writable"}, [*base.flags, "--root=writable"]
    return Backend("local", settings, flags, base.env, store=base.store).probe_limits()


@pytest.fixture(scope="session")
def podman():
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(needed(private_podman(), "Podman is not tested"))
        image = stack.enter_context(images.imported(engine, images.debian))
        settings = {"socket": engine.socket, "images": [image, "cordon-test/*"], "pull": "never"}
        env = {"CONTAINER_HOST": f"unix://{engine.socket}"}
        yield Backend("podman", settings, [f"--backend=podman:{image}"], env, engine)


@pytest.fixture(scope="session")
def gvisor():
    """The docker backend, under runsc. Its engine has other runtimes too, for test_gvisor.py."""
    if not shutil.which("runsc"):
        unavailable("gVisor is not tested: there is no runsc")
    runtimes = {name: {"path": shutil.which("runc")} for name in ["plain", "false-runsc"]}
    for name, more in {"runsc": [], "other": [], "runsc-lossy": ["--overlay2=all:memory"]}.items():
        runtimes[name] = {"path": shutil.which("runsc"), "runtimeArgs": ["--network=none", *more]}
    with contextlib.ExitStack() as stack:
        private = private_engine(runtimes=runtimes)
        engine = stack.enter_context(needed(private, "gVisor is not tested"))
        image = stack.enter_context(images.imported(engine, images.debian))
        settings = {"socket": engine.socket, "images": [image, "cordon-test/*"], "pull": "never"}
        env = {"DOCKER_HOST": f"unix://{engine.socket}"}
        flags = ["--image", image, "--runtime=runsc"]
        yield Backend("docker", settings | {"runtime": "runsc"}, flags, env, engine)


@pytest.fixture(scope="session")
def vm_image():
    path = (ROOT / "build/tools/vm-image").resolve()
    if not (path / "recipe").exists() or not (BIN / "cordon-init").exists():
        unavailable("the vm backend is not tested: `./dev test --all` makes what it needs")
    return str(path)


@pytest.fixture(scope="session")
def vm(vm_image):
    flags = ["--backend=vm", "--emulation=always", f"--vm-image={vm_image}"]
    return Backend("vm", {"emulation": "always", "vm_image": vm_image}, flags).probe_limits()


@pytest.fixture(scope="session")
def cluster():
    found = Cluster(Path(os.environ.get("TEST_CLUSTER", ROOT / "build/cluster")).resolve())
    if not found.holder:
        unavailable("the kubernetes backend is not tested: `./dev test --all` starts a cluster")
    return found


@pytest.fixture(scope="session")
def kubernetes(cluster):
    flags = ["--backend=kubernetes", f"--image={IMAGE}", f"--runner-image={cluster.runner_image}"]
    return Backend("kubernetes", cluster.settings, flags, cluster.env, cluster)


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


@pytest.fixture(scope="session", params=OUR_OWN)
def own(request):
    """A backend whose sandboxes Cordon makes."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=["docker", "podman"])
def on_engine(request):
    """A backend whose sandboxes an engine makes."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=["local", "docker"])
def equipped(request):
    """Makes a policy whose sandboxes have all of this machine's programs."""
    backend = request.getfixturevalue(request.param)
    usr = [{"host": "/usr"}] if backend.engine else []
    return lambda mounts=(), **settings: backend.policy(mounts=[*usr, *mounts], **settings)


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


@pytest.fixture
def loop_devices(_honour_markers):
    if not os.access("/dev/loop-control", os.W_OK):
        unavailable("space on disk is not tested: there are no loop devices")


@pytest.fixture(scope="module")
def browser():
    with chromium() as page:
        yield page


@pytest.fixture
def folder():
    with public_directory() as path:
        yield path


@pytest.fixture
def brief_s(backend):
    """BRIEF_S, or more where the CPU is emulated."""
    return 10 if backend.name == "vm" else BRIEF_S


@pytest.fixture
def clock(bin_copy):
    """Every server of a test that asks for this follows it."""
    return Clock(bin_copy)


@pytest.fixture
def serve(request, folder):
    """Starts servers of the test's own. They stop before `folder` is removed."""
    clock = request.getfixturevalue("clock") if "clock" in request.fixturenames else None
    with contextlib.ExitStack() as stack:

        def start(policy=None, **options):
            directory = options.pop("directory", None) or stack.enter_context(public_directory())
            if "user" in options:
                os.chown(directory, options["user"], options["user"])
            if clock:
                options["bin_dir"] = clock.bin_dir
            for name in {"backend", "own"} & set(request.fixturenames):
                request.getfixturevalue(name).furnish(directory)
            server = Server(directory, policy, **options)
            stack.callback(lambda: clock.run_during(server.stop) if clock else server.stop())
            return server

        yield start


@pytest.fixture(scope="session")
def shared_server(backend):
    with public_directory() as directory:
        backend.furnish(directory)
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
