"""The live core, proxy and store try what an attacker inside them would.

The control is a process with the same uid and no filter.
"""

import contextlib
import os
import select
import socket
import subprocess
from pathlib import Path

import pytest

from rig.host import HANG_S, children, link_of, status_of, wait_until
from rig.inject import KILLED, inject

pytestmark = pytest.mark.root  # to trace a process that is not dumpable

ORDINARY_UID = 64123
UIDS = {"proxy": 65529, "store": 65530, "core": 65531}
AT_FDCWD, CHANNEL = -100, 3
UNIX, INET, STREAM = socket.AF_UNIX.value, socket.AF_INET.value, socket.SOCK_STREAM.value
EXEC = ["execve", "text:/bin/true", 0, 0]

CONNECT = """
import os, socket
proxy = socket.create_connection(("127.0.0.1", int(os.environ["https_proxy"].split(":")[-1])))
proxy.sendall(b"CONNECT 127.0.0.1:{port} HTTP/1.1\\r\\n\\r\\n")
print(proxy.recv(12).decode())
"""

for_any_owner = pytest.mark.parametrize("confined", ["root", "ordinary user"], indirect=True)


class Confined:
    def __init__(self, server, origin):
        self.server, self.origin = server, origin

    def pid_of(self, role):
        # The store starts before the core lets the supervisor answer.
        self.server.request("GET", "/v1/sandboxes").ok()
        if role == "proxy" and not children(self.server.process.pid, "cordon-proxy"):
            result = self.server.create().python(CONNECT.format(port=self.origin.getsockname()[1]))
            assert result["stdout"] == "HTTP/1.1 200\n", result
        [pid] = children(self.server.process.pid, f"cordon-{role}")
        return pid

    def attack(self, role, *call):
        pid, supervisor = self.pid_of(role), self.server.supervisor
        result = inject(pid, *call)
        if result == KILLED:
            wait_until(lambda: not status_of(supervisor))
        return result

    @contextlib.contextmanager
    def control_for(self, role):
        uid = int(status_of(self.pid_of(role))["Uid"].split()[0])
        with subprocess.Popen(["sleep", "600"], user=uid, group=uid, cwd="/") as control:
            try:
                yield control
            finally:
                control.kill()


@pytest.fixture
def confined(request, serve, bin_copy):
    is_root = getattr(request, "param", "root") == "root"
    user = {} if is_root else {"user": ORDINARY_UID, "group": ORDINARY_UID, "cwd": "/"}
    with socket.create_server(("127.0.0.1", 0)) as origin:
        profile = {"backend": "local", "egress": [f"127.0.0.1:{origin.getsockname()[1]}"]}
        profile["allow_unenforced"] = ["memory", "swap", "cpus", "pids"]
        policy = {"profiles": {"default": profile}}
        server = serve(policy, bin_dir=bin_copy, extra_groups=[1], **user)
        server.may_restart = True
        yield Confined(server, origin)


@pytest.fixture
def engine_socket(folder):
    """Stands for an engine's, and any user may connect."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "engine"))
        (folder / "engine").chmod(0o666)
        listener.listen()
        yield listener


def has_visitor(listener):
    return bool(select.select([listener], [], [], 0)[0])


def check_only_the_control_connects(confined, role, listener):
    assert not has_visitor(listener)
    with confined.control_for(role) as control:
        fd = inject(control.pid, "socket", UNIX, STREAM, 0)
        assert inject(control.pid, "connect", fd, f"unix:{listener.getsockname()}", 110) == "0"
    assert has_visitor(listener)


@for_any_owner
def test_the_core_cannot_open_a_file(confined):
    call = ["openat", AT_FDCWD, "text:/etc/passwd", os.O_RDONLY]
    assert confined.attack("core", *call) == "EACCES"
    with confined.control_for("core") as control:
        assert inject(control.pid, *call).isdigit()


@for_any_owner
@pytest.mark.parametrize("role", ["core", "store"])
def test_it_cannot_make_a_socket_or_connect(confined, role, engine_socket):
    for family in UNIX, INET:
        assert confined.attack(role, "socket", family, STREAM, 0) == KILLED
    address = [f"unix:{engine_socket.getsockname()}", 110]
    assert confined.attack(role, "connect", CHANNEL, *address) == KILLED
    check_only_the_control_connects(confined, role, engine_socket)


@for_any_owner
def test_a_proxy_cannot_reach_an_engine(confined, engine_socket):
    address = [f"unix:{engine_socket.getsockname()}", 110]
    assert confined.attack("proxy", "socket", UNIX, STREAM, 0) == "EACCES"
    # The kernel reads only the lower half.
    assert confined.attack("proxy", "socket", 1 << 32 | UNIX, STREAM, 0) == "ENOSYS"
    assert confined.attack("proxy", "socketpair", UNIX, STREAM, 0, "text:") == "ENOSYS"
    assert confined.attack("proxy", "connect", CHANNEL, *address) == "EISCONN"
    fd = confined.attack("proxy", "socket", INET, STREAM, 0)
    assert confined.attack("proxy", "connect", fd, *address) == "EAFNOSUPPORT"
    check_only_the_control_connects(confined, "proxy", engine_socket)


@for_any_owner
def test_a_proxy_cannot_write_a_file(confined, folder):
    folder.chmod(0o777)
    old, new = folder / "old", folder / "new"
    old.write_text("kept")
    old.chmod(0o666)
    calls = [
        ["openat", AT_FDCWD, f"text:{path}", flags, 0o600]
        for path, flags in [(old, os.O_WRONLY), (old, os.O_RDWR), (old, os.O_TRUNC)]
    ]
    calls += [["openat", AT_FDCWD, f"text:{new}", os.O_CREAT, 0o600], ["unlink", f"text:{old}"]]
    for call in calls:
        assert confined.attack("proxy", *call) == "ENOSYS", call
    assert old.read_text() == "kept" and not new.exists()
    with confined.control_for("proxy") as control:
        assert all(inject(control.pid, *call).isdigit() for call in calls)
    assert new.exists() and not old.exists()


@for_any_owner
@pytest.mark.parametrize("role", UIDS)
def test_it_cannot_exec_or_signal(confined, role):
    refusal = "ENOSYS" if role == "proxy" else KILLED
    with confined.control_for(role) as control:
        for call in ["kill", control.pid, 0], EXEC:
            assert confined.attack(role, *call) == refusal
            assert inject(control.pid, *call) == "0"
        assert control.wait(HANG_S) == 0


def test_the_store_cannot_leave_state_dir(confined):
    server = confined.server

    def open_in(pid, path):
        return inject(pid, "openat", AT_FDCWD, f"text:{path}", os.O_RDONLY)

    store = confined.pid_of("store")
    assert os.path.samefile(f"/proc/{store}/root", server.state_dir)
    for path in "audit.jsonl", "/audit.jsonl", "../audit.jsonl":
        assert open_in(store, path).isdigit()
    for path in "../policy.yaml", server.policy_path, "/proc/self/root":
        assert open_in(store, path) == "ENOENT"
    with confined.control_for("store") as control:
        assert open_in(control.pid, server.policy_path).isdigit()
    for call in ["chroot", "text:."], ["fchdir", 0], ["symlink", "text:/etc", "text:link"]:
        assert confined.attack("store", *call) == KILLED


@pytest.mark.parametrize("role", UIDS)
def test_under_root_it_has_its_own_user_and_no_rights(confined, role):
    pid = confined.pid_of(role)
    status = status_of(pid)
    # The fourth is for files, which the store opens as root's own.
    ids = status["Uid"].split()[: 3 if role == "store" else 4] + status["Gid"].split()[:3]
    assert set(ids) == {str(UIDS[role])}
    assert (status["Groups"], status["NoNewPrivs"], status["Seccomp"]) == ("", "1", "2")
    assert [int(status[name], 16) for name in ["CapPrm", "CapEff", "CapBnd"]] == [0, 0, 0]
    assert Path(f"/proc/{pid}/environ").read_bytes() == b""
    assert status_of(confined.server.process.pid)["Groups"] == "1"


def test_under_root_the_core_has_an_empty_root_and_holds_no_file(confined):
    pid = confined.pid_of("core")
    assert os.stat(f"/proc/{pid}/root").st_nlink == 0
    assert not os.path.exists(f"/proc/{pid}/root/etc")
    assert os.path.exists(f"/proc/{confined.server.process.pid}/root/etc")
    kinds = ("socket:", "pipe:", "anon_inode:", "/dev/null", "/memfd:", "closed")
    held = [link_of(pid, f"fd/{fd}") or "closed" for fd in os.listdir(f"/proc/{pid}/fd")]
    assert [each for each in held if not each.startswith(kinds)] == []
