"""What a program finds under plain `docker run`, it finds in a sandbox."""

import ctypes
import json
import re

import pytest

from rig.host import ROOT
from rig.tiers import OUR_OWN

pytestmark = pytest.mark.contract

SURVEY = (ROOT / "tests/tools/survey.py").read_text()
LOCAL = ["local", "local_image", "local_writable", "vm"]

# The facts that may differ, where, and why.
JUSTIFIED = [
    ("call (ptrace|process_vm_.*)", OUR_OWN, "jobs share a uid; `seccomp: debug` allows them"),
    (
        "call (vmsplice|io_(setup|destroy|submit|cancel|p?getevents)|memfd_secret|cachestat"
        "|fanotify_mark|modify_ldt|[gs]et_thread_area)",
        OUR_OWN,
        "sandbox-allow.def has the reason for each",
    ),
    ("call (chroot|io_uring_.*)", OUR_OWN, "sandbox-deny.def; a current Docker has no io_uring"),
    ("call seccomp", OUR_OWN, "a bad call has the flag for a listener, and the runner has the one"),
    ("call futex_waitv", ["podman"], "the filter of Podman 4.3 is older"),
    ("rlimit CORE", OUR_OWN, "the host's handler would take a job's memory out of the sandbox"),
    ("device core", LOCAL, "it leads to the kernel's memory, which Docker masks"),
    ("read /sys/(block|bus|module)", LOCAL, "these list the host's devices"),
    (
        "(call|read /proc|read /sys|device mqueue|write /dev/mq).*",
        ["gvisor", "vm"],
        "another kernel",
    ),
    (
        "(limit on|cgroup).*",
        ["gvisor", "vm"],
        "the limits lie outside that kernel, or differ in it",
    ),
    ("read /etc/mtab", ["kubernetes"], "containerd makes no such link, and a mount cannot be one"),
    ("limit on pids.*|listen on IPv6", ["kubernetes"], "RLIMIT_NPROC; the socket filter"),
]

# A sandbox has these even where Docker's default does not.
BETTER = {"cpus online": 1, "cpus usable": 1, "locale is UTF-8": True, "write ~": True}
BETTER |= {f"name {what}": True for what in ["resolves", "is full", "server", "in /etc/hostname"]}
BETTER |= {f"name of the {what}": True for what in ["user", "group", "home"]}


def numbers_of_calls():
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_syscall_resolve_num_arch.restype = ctypes.c_char_p
    names = {number: library.seccomp_syscall_resolve_num_arch(0, number) for number in range(512)}
    return json.dumps({name.decode(): number for number, name in names.items() if name})


@pytest.fixture(scope="session")
def under_docker(request):
    docker = request.getfixturevalue("docker")
    flags = ["--rm", "--network=none", "--user=4000:4000", "--workdir=/tmp", "--tmpfs=/tmp"]
    flags += ["--memory=256m", "--cpus=1", "--pids-limit=128", docker.settings["images"][0]]
    found = docker.engine.docker("run", *flags, "python3", "-c", SURVEY, numbers_of_calls())
    return {name: value for name, value in json.loads(found).items() if value}


@pytest.mark.limits
@pytest.mark.parametrize(
    "backend", [pytest.param("local", marks=pytest.mark.docker), *OUR_OWN[1:]], indirect=True
)
def test_a_sandbox_differs_from_docker_only_with_a_reason(request, backend, serve, under_docker):
    assert under_docker["limit on memory by mounts"] == str(256 << 20) and under_docker["call read"]
    sandbox = serve(backend.policy(memory="256m", cpus=1, pids=128)).create()
    found = json.loads(sandbox.out(argv=["python3", "-c", SURVEY, numbers_of_calls()]))
    name = request.node.callspec.params["backend"]
    excused = "|".join(facts for facts, where, _ in JUSTIFIED if name in where)
    differences = [
        f"{fact}: {found.get(fact)}, not {value}"
        for fact, value in (under_docker | BETTER).items()
        if found.get(fact) != value and not re.fullmatch(excused, fact)
    ]
    assert not differences, "\n".join(differences)
