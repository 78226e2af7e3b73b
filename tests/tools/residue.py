"""Runs in a sandbox. `leave KIND` leaves something behind, and `look` prints all that is there."""

import ctypes
import fcntl
import json
import os
import signal
import socket
import struct
import sys
import time
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)
SCRATCH = ["/workspace", "/tmp", "/var/tmp", "/home/cordon", "/dev/shm"]
IPC_CREAT = 0o1000
PORT = ("127.0.0.1", 8123)
GET_FLAGS, SET_FLAGS, NO_DUMP = 0x80086601, 0x40086602, 0x40


def linger():
    if os.fork() == 0:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(1000)


def process():
    linger()
    linger()


def files():
    for root in SCRATCH:
        os.makedirs(f"{root}/a/b/c")
        Path(f"{root}/a/b/c/secret").write_text("secret")
        Path(f"{root}/.{'n' * 254}").touch()
        os.mkfifo(f"{root}/fifo")
        os.symlink("/tmp", f"{root}/link")
        for directory in ["a/b/c", "a/b", "a"]:
            os.chmod(f"{root}/{directory}", 0)
    for number in range(3000):
        Path(f"/workspace/{number}").touch()


def modes():
    for root in SCRATCH:
        os.utime(root, (1, 1))
        os.chmod(root, 0)


def attributes():
    everyone = [(tag, 7, 0xFFFFFFFF) for tag in (0x01, 0x04, 0x20)]
    acl = struct.pack("I", 2) + b"".join(struct.pack("HHI", *entry) for entry in everyone)
    for root in SCRATCH:
        os.setxattr(root, "system.posix_acl_default", acl)
        os.setxattr(root, "user.secret", b"secret")


def system_v():
    assert libc.shmget(1, 4096, IPC_CREAT) >= 0
    assert libc.semget(1, 1, IPC_CREAT) >= 0
    assert libc.msgget(1, IPC_CREAT) >= 0


def posix_queue():
    assert libc.mq_open(b"/secret", os.O_CREAT | os.O_RDWR, 0o600, None) >= 0


def listeners():
    held = [socket.create_server(PORT), socket.socket(socket.AF_UNIX)]
    held[1].bind("\0abstract")
    linger()


def null_lock():
    fcntl.flock(0, fcntl.LOCK_SH)
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_APPEND)


def closing_connection():
    server = socket.create_server(PORT)
    client = socket.create_connection(PORT)
    server.accept()[0].close()
    client.close()


def deep_tree():
    for _ in range(1000):
        os.mkdir("d")
        os.chdir("d")


def inode_flag():
    fcntl.ioctl(os.open("/workspace", os.O_RDONLY), SET_FLAGS, struct.pack("l", NO_DUMP))


def in_flight():
    """A listener and a file with no name, which only a socket that holds itself refers to."""
    one, other = socket.socketpair()
    server, file = socket.create_server(PORT), os.open("/tmp", os.O_TMPFILE | os.O_RDWR)
    os.write(file, b"secret")
    socket.send_fds(one, [b"x"], [other.fileno(), server.fileno(), file])


def flow_label():
    manager, get, shared_by_any, create, linger_s = 32, 0, 255, 1, 60
    request = struct.pack("16sIBBHHHI", b" secret", 0, get, shared_by_any, create, 0, linger_s, 0)
    socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).setsockopt(
        socket.IPPROTO_IPV6, manager, request
    )


def can_bind(family, address):
    try:
        socket.socket(family).bind(address)
    except OSError:
        return False
    return True


def describe(path):
    status = os.lstat(path)
    flags = bytearray(8)
    try:
        fcntl.ioctl(os.open(path, os.O_RDONLY | os.O_NONBLOCK), GET_FLAGS, flags)
        names = os.listxattr(path)
    except OSError:
        names = []
    return [path, status.st_mode, status.st_mtime > 1000, names, flags.hex()]


def look():
    paths = [*SCRATCH]
    for root in SCRATCH:
        for parent, directories, names in os.walk(root):
            paths += [f"{parent}/{name}" for name in directories + names]
    return {
        "files": [describe(path) for path in sorted(paths)],
        "room": [(os.statvfs(root).f_bfree, os.statvfs(root).f_ffree) for root in SCRATCH],
        "processes": sum(name.isdigit() for name in os.listdir("/proc")),
        "ipc": [Path(f"/proc/sysvipc/{kind}").read_text() for kind in ("shm", "sem", "msg")],
        "queue": libc.mq_open(b"/secret", os.O_RDONLY) >= 0,
        "ports": [can_bind(socket.AF_INET, PORT), can_bind(socket.AF_UNIX, "\0abstract")],
        "labels": [path.read_text() for path in Path("/proc/net").glob("ip6_flowlabel")],
        "input": fcntl.fcntl(0, fcntl.F_GETFL),
        "place": [os.getcwd(), os.environ.get("SECRET")],
    }


if sys.argv[1] == "look":
    print(json.dumps(look()))
else:
    globals()[sys.argv[2]]()
