"""The build under test, and this machine's processes."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CORDON_BUILD", ROOT / "build"))
BIN = BUILD / "bin"
PROBE = BUILD / "tests" / "probe"
INJECT = BUILD / "tests" / "inject"
IS_ROOT = os.geteuid() == 0
IS_SANITIZED = "CORDON_SANITIZE:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text()
MIB = 1 << 20
# How many times longer to wait for anything, as on an emulated CPU.
SLOWNESS = int(os.environ.get("TEST_SLOWNESS", "1"))
# A wait that lasts this long has hung. After 30 seconds, the product's own timeouts would end it.
HANG_S = 25 * SLOWNESS
# The timeout of a job that must get under way first, however busy the machine is.
BRIEF_S = min(2 * SLOWNESS, 6)


def environment(**extra):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("CORDON_")}
    return inherited | extra


def installing(env):
    """What to put before a command, so that it finds the programs of env["TEST_PROGRAMS"].

    Cordon never looks in PATH. So that directory is mounted on the first in which it does look, in
    a namespace of the command's own.
    """
    if not (directory := (env or {}).get("TEST_PROGRAMS")):
        return []
    script = 'mount --bind "$0" /usr/local/sbin && exec "$@"'
    if IS_ROOT:
        return ["unshare", "--mount", "sh", "-c", script, directory]
    enter = ["unshare", "--mount", "--map-current-user", "--keep-caps", "sh", "-c", script]
    return [*enter, directory, "setpriv", "--inh-caps=-all", "--ambient-caps=-all"]


def cordon(*args, env=None, bin_dir=BIN, text=True, **options):
    """Runs the command to its end."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(
        [*installing(env), bin_dir / "cordon", *args],
        env=environment(**(env or {})),
        capture_output=True,
        text=text,
        timeout=120 * SLOWNESS,
        **options,
    )
    assert "Sanitizer" not in str(done.stderr) and "runtime error" not in str(done.stderr), done
    return done


def wait_until(condition, seconds=None):
    """Returns the condition's first true value. `seconds` is for what may outlast HANG_S."""
    seconds = seconds * SLOWNESS if seconds else HANG_S
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.01 * SLOWNESS)
    return value


def proc_text(pid, name):
    """Empty if the process is gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def link_of(pid, name):
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


def descriptor_count(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def kill_if_there(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
        return True
    return False


def status_of(pid):
    """/proc/PID/status as a dict; empty if the process is gone."""
    lines = proc_text(pid, "status").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def is_alive(pid):
    return status_of(pid).get("State", "Z")[0] not in "ZX"


def all_pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def children(pid, name=None):
    """Live children, optionally by the start of their name."""
    return [
        child
        for child in all_pids()
        if (status := status_of(child)).get("PPid") == str(pid)
        and status["Name"].startswith(name or "")
        and status["State"][0] != "Z"
    ]


def descendants(pid):
    """From one look at each process, since there may be thousands."""
    by_parent = {}
    for child in all_pids():
        if (status := status_of(child)) and status["State"][0] != "Z":
            by_parent.setdefault(int(status["PPid"]), []).append(child)

    def below(parent):
        return [each for child in by_parent.get(parent, []) for each in (child, *below(child))]

    return below(pid)


def kernel_version():
    return tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])


def processes_with(word):
    """Processes anywhere on the host with this word among their arguments."""

    def arguments(pid):
        try:
            return Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        except OSError:
            return []

    return [pid for pid in all_pids() if word.encode() in arguments(pid)]


def memory_of(pid, field="VmRSS"):
    return int(status_of(pid)[field].split()[0]) * 1024


def cgroups_named(start, end=""):
    return [
        Path(parent, name)
        for parent, names, _ in os.walk("/sys/fs/cgroup")
        for name in names
        if name.startswith(start) and name.endswith(end)
    ]


def cgroups_of(sandbox_id):
    return cgroups_named("cordon-", sandbox_id)


def unless_gone(_function, _path, failure):
    """A process that is ending may remove its own files at the same time."""
    if failure[0] is not FileNotFoundError:
        raise failure[1]


@contextlib.contextmanager
def public_directory():
    """Unlike pytest's own, other users can enter it, and its path is short enough for a socket."""
    path = Path(tempfile.mkdtemp(prefix="cordon-test-")).resolve()
    path.chmod(0o755)
    try:
        yield path
    finally:
        shutil.rmtree(path, onerror=unless_gone)
