"""Which backend and which suites a test belongs to, and so which runs have it.

Each name becomes a marker, by which `./dev test --all NAME` selects.
"""

from rig import contract
from rig.exempt import (
    EXEMPT,
    EXEMPT_IN_GVISOR,
    EXEMPT_IN_PODS,
    EXEMPT_IN_VM,
    EXEMPT_IN_WRITABLE_ROOT,
    EXEMPT_WHEN_EMULATED,
)
from rig.host import IS_SANITIZED

# `local` over an image, read-only and writable. These have the contract's tests and no others.
OVER_IMAGES = ["local_image", "local_writable"]
OUR_OWN = ["local", *OVER_IMAGES, "docker", "podman", "gvisor", "vm", "kubernetes"]
ATTACHED = ["container", "podman_container", "ssh"]
# A test that needs several belongs to the last.
BACKENDS = ["local", *OVER_IMAGES, "docker", "container", "podman", "podman_container", "ssh"]
BACKENDS += ["gvisor", "vm", "kubernetes"]
PARTS_OF_BACKENDS = {"vm_image": "vm", "cluster": "kubernetes", "own_podman": "podman"}
PARTS_OF_BACKENDS |= dict.fromkeys(["engine", "mortal", "own_docker"], "docker")

SUITES = {
    "contract": "what every backend must pass",
    "faults": "is in tests/faults",
    "chaos": "kills at random",
    "browser": "needs Chromium",
    "packages": "is of a package, of another build, of the README's commands or of a Debian root",
    "toolchains": "builds a project with a real toolchain",
    "clients": "runs another project's client, of those that take long to install",
    "guest": "runs the tests of local and docker in a VM, on cgroup v2",
}

EXEMPTIONS = dict.fromkeys(ATTACHED, EXEMPT)
EXEMPTIONS |= {"vm": EXEMPT_IN_VM, "gvisor": EXEMPT_IN_GVISOR, "kubernetes": EXEMPT_IN_PODS}
EXEMPTIONS |= {"local_writable": EXEMPT_IN_WRITABLE_ROOT}

OF_LAUNCHERS = ["cleanup", "engine", "gvisor", "pods", "run", "runtimes"]


def parameters_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def backend_of(item):
    """A fixture, a parameter or a marker names it. With none, a test needs only `local`."""
    names = [*item.fixturenames, *map(str, parameters_of(item).values()), "local"]
    names += [marker.name for marker in item.own_markers]
    needed = {PARTS_OF_BACKENDS.get(name, name) for name in names}
    return next(name for name in reversed(BACKENDS) if name in needed)


def is_repeated(item):
    """Whether it is one of a test's cases, of which `local` and other backends have their own."""
    return bool({"backend", "own", "equipped"} & set(parameters_of(item)))


def markers_of(item):
    """Those that do not stand at the test itself."""
    yield backend_of(item)
    if item.path.parent.name == "faults":
        yield "faults"
    elif is_repeated(item) and (
        item.path.stem in contract.FILES or item.originalname in contract.TESTS
    ):
        yield "contract"


def is_in(item, *suites):
    return any(item.get_closest_marker(suite) for suite in suites)


def applies(item):
    if backend_of(item) in OVER_IMAGES and not is_in(item, "contract"):
        return False
    return item.originalname not in EXEMPTIONS.get(backend_of(item), [])


def is_quick(item):
    """`./dev test` has all of `local`, and what `docker` could get wrong by itself."""
    backend, is_heavy = backend_of(item), is_in(item, "heavy")
    if is_in(item, "faults", "browser", "packages", "toolchains", "clients"):
        return False
    if IS_SANITIZED or is_heavy:
        return backend == "local" and not (IS_SANITIZED and is_heavy)
    if backend == "docker":
        return is_in(item, "contract") or not is_repeated(item)
    return backend == "local"


def gains_from_sanitizers(item):
    """Only a launcher's code differs between backends, and a VM needs a static build."""
    if is_in(item, "browser", "packages", "toolchains") or backend_of(item) == "vm":
        return False
    is_of_launcher = item.path.stem.removeprefix("test_") in OF_LAUNCHERS
    return backend_of(item) in ["local", "docker"] or is_of_launcher or not is_repeated(item)


def runs_in_guest(item):
    """cgroup v2 and another Docker change what a backend does. The VM has few of our programs."""
    is_of_backend = {"backend", "own"} & set(parameters_of(item))
    is_of_backend = is_of_backend and backend_of(item) in ["local", "docker"]
    return is_of_backend and item.originalname not in EXEMPT_WHEN_EMULATED
