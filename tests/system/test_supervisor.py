"""The live supervisor tries what an attacker inside it would. The monitor is the control."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from rig.host import HANG_S, status_of
from rig.inject import KILLED, inject

pytestmark = pytest.mark.root  # to trace a process that is not dumpable

ORDINARY_UID = 64123
FIRST_LISTENER = 6


@pytest.fixture(params=["root", "ordinary user"])
def confined(request, serve, bin_copy, engine):
    """The ordinary user is in the group that may use the engine."""
    groups = [os.stat(engine.socket).st_gid]
    user = {"user": ORDINARY_UID, "group": ORDINARY_UID, "extra_groups": groups}
    policy = {"profiles": {"default": {"backend": "local"}}}
    server = serve(policy, bin_dir=bin_copy, **(user if request.param != "root" else {}))
    server.may_restart = True
    server.request("GET", "/health").ok()
    return server


def attack(server, *call):
    server.request("GET", "/health").ok()
    return inject(server.supervisor, *call)


def test_it_cannot_open_a_file(confined):
    call = ["openat", -100, "text:/etc/passwd", 0]
    assert attack(confined, *call) == "EACCES"
    assert inject(confined.process.pid, *call).isdigit()


def test_it_cannot_connect_to_the_engine(confined, engine):
    address = [f"unix:{engine.socket}", 110]
    assert attack(confined, "socket", socket.AF_UNIX.value, 1, 0) == KILLED
    assert attack(confined, "connect", FIRST_LISTENER, *address) == KILLED

    fd = inject(confined.process.pid, "socket", socket.AF_UNIX.value, 1, 0)
    assert inject(confined.process.pid, "connect", fd, *address) == "0"


def test_it_cannot_connect_by_sending(confined):
    assert (
        attack(confined, "sendto", FIRST_LISTENER, 0, 0, socket.MSG_FASTOPEN.value, 0, 0) == KILLED
    )
    assert (
        attack(confined, "sendto", FIRST_LISTENER, 0, 0, socket.MSG_NOSIGNAL.value, 0, 0) == "EPIPE"
    )


def test_it_cannot_exec_or_map_code_or_signal(confined):
    assert attack(confined, "execve", "text:/bin/true", 0, 0) == KILLED
    with subprocess.Popen(["sleep", "60"]) as control:
        assert inject(control.pid, "execve", "text:/bin/true", 0, 0) == "0"
        assert control.wait(HANG_S) == 0

    for call in [["mmap", 0, 4096, 7, 0x22, -1, 0], ["kill", confined.process.pid, 0]]:
        assert attack(confined, *call) == KILLED
        assert inject(confined.process.pid, *call).isdigit()


def test_it_holds_nothing_but_sockets_and_its_own_loop(confined):
    pid = confined.supervisor
    targets = [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()]
    assert all(
        each.startswith(("socket:", "pipe:", "anon_inode:", "/dev/null", "/memfd:cordon-journal"))
        for each in targets
    )
    assert Path(f"/proc/{pid}/environ").read_bytes() == b""
    status = status_of(pid)
    assert (int(status["CapPrm"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")


def test_under_root_it_has_its_own_user_and_an_empty_root(serve):
    server = serve({"profiles": {"default": {"backend": "local"}}}, extra_groups=[1])
    server.request("GET", "/health").ok()
    status = status_of(server.supervisor)
    assert set(status["Uid"].split() + status["Gid"].split()) == {"40000"}
    assert (status["Groups"], int(status["CapBnd"], 16)) == ("", 0)
    assert os.stat(f"/proc/{server.supervisor}/root").st_nlink == 0
    assert not os.path.exists(f"/proc/{server.supervisor}/root/etc")
    assert os.path.exists(f"/proc/{server.process.pid}/root/etc")
