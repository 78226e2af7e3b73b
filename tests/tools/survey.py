"""Prints, as JSON, what a program finds around itself. What it lacks or may not do is null.

Its argument maps the names of system calls to their numbers. Each value is such that two ordinary
systems with the same limits agree on it.
"""

import ctypes
import errno
import fcntl
import getpass
import grp
import json
import locale
import mmap
import os
import pwd
import re
import resource
import socket
import stat
import sys
import tempfile
import time
from pathlib import Path

READ = {
    "/etc": "passwd group hosts hostname resolv.conf mtab nsswitch.conf machine-id localtime"
    " os-release",
    "/proc": "cpuinfo meminfo stat uptime loadavg version filesystems mounts cgroups vmstat"
    " diskstats swaps net/dev net/tcp net/unix net/route sysvipc/shm",
    "/proc/self": "auxv cgroup cmdline comm environ exe fd fdinfo io limits maps mountinfo ns"
    " oom_score_adj smaps stat statm status task",
    "/proc/sys": "kernel/hostname kernel/osrelease kernel/pid_max kernel/threads-max"
    " kernel/random/boot_id kernel/random/uuid kernel/cap_last_cap vm/overcommit_memory"
    " vm/max_map_count fs/file-max fs/pipe-max-size fs/inotify/max_user_watches"
    " net/core/somaxconn net/ipv4/ip_local_port_range",
    "/sys/devices/system": "cpu/online cpu/possible cpu/present cpu/kernel_max"
    " cpu/cpu0/topology/core_id cpu/cpu0/topology/thread_siblings_list cpu/cpu0/cache/index0/size"
    " node/online node/node0/meminfo clocksource/clocksource0/current_clocksource",
    "/sys/kernel/mm": "transparent_hugepage/enabled transparent_hugepage/hpage_pmd_size hugepages",
    "/sys": "class/net/lo/address class/net/lo/mtu block bus module",
}
WRITTEN = ["/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue", "~", "."]

# A controller, and its file in each version.
LIMITS = {
    "memory": ["memory.limit_in_bytes", "memory.max"],
    "cpu": ["cpu.cfs_quota_us", "cpu.max"],
    "pids": ["pids.max", "pids.max"],
}

# These heed no argument, or none is bad.
NOT_TRIED = ["exit", "exit_group", "fork", "vfork", "clone", "pause", "rt_sigreturn", "sync"]
NOT_TRIED += ["restart_syscall", "vhangup", "alarm", "umask", "setsid", "set_tid_address"]
NOT_TRIED += ["uretprobe", "uprobe"]

libc = ctypes.CDLL(None, use_errno=True)
facts = {}


def note(name, find, *args):
    try:
        facts[name] = find(*args) or None
    except (OSError, KeyError, ValueError, StopIteration, locale.Error):
        facts[name] = None


def can_read(path):
    if os.path.isdir(path):
        return os.listdir(path) is not None
    with open(path, "rb") as file:
        return file.read(1) is not None


def can_write(directory):
    with tempfile.NamedTemporaryFile(dir=os.path.expanduser(directory)):
        return True


def device(path):
    status = os.stat(path)
    return status.st_rdev if stat.S_ISCHR(status.st_mode) else True


def cgroup_of(controller):
    """As Java, Go, .NET and Rust find it, from the mounts. Returns it and its version."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    paths = {name: line.split(":")[2] for line in lines for name in line.split(":")[1].split(",")}
    wanted = ("cgroup", controller) if controller in paths else ("cgroup2", "")
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        _, _, _, root, point, *_, kind, _, options = line.split()
        if kind == wanted[0] and wanted[1] in ["", *options.split(",")]:
            return Path(point, os.path.relpath(paths[wanted[1]], root)), 1 if wanted[1] else 2
    raise KeyError(controller)


def limit_by_mounts(controller):
    directory, version = cgroup_of(controller)
    return (directory / LIMITS[controller][version - 1]).read_text().split()[0]


def limit_by_path(controller):
    """As libuv and many scripts find it."""
    old, new = (Path("/sys/fs/cgroup", part) for part in [controller, ""])
    files = [old / LIMITS[controller][0], new / LIMITS[controller][1]]
    return next(file for file in files if file.exists()).read_text().split()[0]


def is_allowed(number, *args):
    args = [ctypes.c_long(each) for each in args or [-1] * 6]
    failed = libc.syscall(number, *args) == -1
    return not failed or ctypes.get_errno() not in [errno.ENOSYS, errno.EPERM]


def can_listen(family, address):
    with socket.socket(family) as server, socket.socket(family) as client:
        server.bind(address)
        server.listen()
        return client.connect(server.getsockname()) is None


def can_lock():
    with tempfile.TemporaryFile() as file:
        return fcntl.flock(file, fcntl.LOCK_EX) is fcntl.lockf(file, fcntl.LOCK_EX) is None


def full_name():
    return socket.getaddrinfo(socket.gethostname(), None, flags=socket.AI_CANONNAME)[0][3]


def survey_files():
    for directory, names in READ.items():
        for name in names.split():
            note(f"read {directory}/{name}", can_read, f"{directory}/{name}")
    for name in os.listdir("/dev"):
        note(f"device {name}", os.path.exists if name[:3] == "std" else device, f"/dev/{name}")
    for directory in WRITTEN:
        note(f"write {directory}", can_write, directory)
    note("lock a file", can_lock)
    note("open a terminal", lambda: os.ttyname(os.openpty()[1]).startswith("/dev/pts/"))
    note("map code", lambda: bool(mmap.mmap(-1, 1, prot=mmap.PROT_WRITE | mmap.PROT_EXEC)))
    note("umask", os.umask, 0o022)


def survey_names():
    name = socket.gethostname()
    note("name in /etc/hostname", lambda: Path("/etc/hostname").read_text() == name + "\n")
    note("name resolves", lambda: bool(socket.gethostbyname(name)))
    note("name is full", lambda: full_name() == name)
    note("name of the loopback", lambda: socket.gethostbyaddr("127.0.0.1")[0])
    note("name server", lambda: "nameserver" in Path("/etc/resolv.conf").read_text())
    note("name of the user", lambda: pwd.getpwuid(os.getuid()).pw_name == getpass.getuser())
    note("name of the group", lambda: bool(grp.getgrgid(os.getgid())))
    note("name of the home", lambda: pwd.getpwuid(os.getuid()).pw_dir == os.environ["HOME"])
    note("time zone", lambda: time.tzname[0])
    # Python changes its own locale from C, so this goes by what it was started with.
    given = Path("/proc/self/environ").read_text()
    note("locale is UTF-8", lambda: bool(re.search(r"(^|\0)LANG=[^\0]*UTF-8", given)))


def survey_limits():
    for controller in LIMITS:
        note(f"limit on {controller} by mounts", limit_by_mounts, controller)
        note(f"limit on {controller} by path", limit_by_path, controller)
    for controller in ["cpuacct", "cpuset"]:
        note(f"cgroup {controller}", lambda name: cgroup_of(name)[0].is_dir(), controller)
    for name in ["AS", "CORE", "CPU", "DATA", "FSIZE", "STACK"]:
        note(
            f"rlimit {name}",
            lambda one: resource.getrlimit(one)[1],
            vars(resource)[f"RLIMIT_{name}"],
        )
    note("rlimit NOFILE", lambda: resource.getrlimit(resource.RLIMIT_NOFILE)[0] >= 1024)
    note("cpus online", os.cpu_count)
    note("cpus usable", lambda: len(os.sched_getaffinity(0)))


def survey_calls(numbers):
    note("listen on IPv4", can_listen, socket.AF_INET, ("127.0.0.1", 0))
    note("listen on IPv6", can_listen, socket.AF_INET6, ("::1", 0))
    note("listen on a name", can_listen, socket.AF_UNIX, "")
    note("list interfaces", lambda: "lo" in dict(socket.if_nameindex()).values())
    for persona in [0x20008, 0x20000, 8, 0]:
        note(f"personality {persona:#x}", is_allowed, numbers["personality"], persona)
    for name, number in numbers.items():
        if name not in NOT_TRIED:
            note(f"call {name}", is_allowed, number)


survey_files()
survey_names()
survey_limits()
survey_calls(json.loads(sys.argv[1]))
print(json.dumps(facts))
