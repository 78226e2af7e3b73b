"""The executables are hardened, and each links only what its role needs."""

import re
import subprocess

import pytest

from rig.host import BIN, IS_SANITIZED

# What each needs beyond the others.
LAUNCHERS = {
    "local": [],
    "docker": ["sodium"],
    "vm": [],
    "kubernetes": [],
    "container": [],
    "ssh": [],
}
LIBRARIES = {
    "cordon-runner": set(),
    "cordon-probe": set(),
    **{
        f"cordon-launch-{name}": {"c", "cap", "jansson", "msgpack", *more}
        if IS_SANITIZED
        else set()
        for name, more in LAUNCHERS.items()
    },
    "cordon-broker": {"c", "cap", "event_core", "jansson", "msgpack", "sodium", "yaml"},
    "cordon-supervisor": {
        "c",
        "cap",
        "event_core",
        "gnutls",
        "jansson",
        "microhttpd",
        "msgpack",
        "seccomp",
        "sodium",
        "z",
    },
    "cordon": {"c", "archive", "cap", "curl", "jansson", "sodium"},
}


@pytest.mark.parametrize("name", LIBRARIES)
def test_hardening(name):
    elf = subprocess.check_output(["readelf", "-W", "-lds", BIN / name], text=True)
    assert re.search(r"FLAGS_1.*NOW PIE", elf) and "GNU_RELRO" in elf
    assert re.search(r"GNU_STACK.* RW ", elf)
    assert "__stack_chk_fail" in elf
    assert IS_SANITIZED or "printf_chk" in elf

    needed = set(re.findall(r"NEEDED.*\[lib(msgpack|[a-z_]+)", elf)) - {"asan", "ubsan"}
    assert needed == LIBRARIES[name]
    assert ("INTERP" in elf) == bool(needed)
