"""The executables are hardened, and each links only what its role needs."""

import re
import subprocess
from pathlib import Path

import pytest

from rig.host import BIN, IS_SANITIZED, ROOT
from tools import includes

LAUNCHERS = ["local", "docker", "vm", "kubernetes", "container", "ssh"]
LIBRARIES = {
    "cordon-runner": set(),
    "cordon-probe": set(),
    **{
        f"cordon-launch-{name}": {
            "c",
            "cap",
            "jansson",
            *["sodium"] * (name in ["docker", "local"]),
            *["nettle"] * (name == "local"),
        }
        if IS_SANITIZED
        else set()
        for name in LAUNCHERS
    },
    "cordon-setup": {"c", "cap", "jansson", "sodium", "yaml"},
    "cordon-broker": {"c", "event_core", "sodium", "yaml"},
    "cordon-core": {"c", "cap", "event_core", "jansson", "sodium", "yaml"},
    "cordon-store": {"c", "cap", "jansson"},
    "cordon-proxy": {"c", "cap", "gnutls"},
    "cordon-image": {"c", "archive", "cap", "gnutls", "jansson", "sodium"},
    "cordon-supervisor": {
        "c",
        "cap",
        "event_core",
        "gnutls",
        "jansson",
        "microhttpd",
        "sodium",
        "z",
    },
    "cordon": {"c", "archive", "curl", "jansson", "sodium"},
}


@pytest.mark.parametrize("name", LIBRARIES)
def test_hardening(name):
    elf = subprocess.check_output(["readelf", "-W", "-lds", BIN / name], text=True)
    assert re.search(r"FLAGS_1.*NOW PIE", elf) and "GNU_RELRO" in elf
    assert re.search(r"GNU_STACK.* RW ", elf)
    assert "__stack_chk_fail" in elf
    assert IS_SANITIZED or "printf_chk" in elf

    needed = set(re.findall(r"NEEDED.*\[lib([a-z_]+)", elf)) - {"asan", "ubsan"}
    assert needed == LIBRARIES[name]
    assert ("INTERP" in elf) == bool(needed)


def lines_linked_into(name):
    """Of each .c file that its debugging information names, so that no list can fall behind."""
    units = ["readelf", "--debug-dump=info", "--dwarf-depth=1", BIN / name]
    paths = set(
        re.findall(r"DW_AT_name .*: (/\S+\.c)$", subprocess.check_output(units, text=True), re.M)
    )
    return {
        path: Path(path).read_text().count("\n") for path in paths if path.startswith(str(ROOT))
    }


def test_the_monitor_is_small():
    lines = lines_linked_into("cordon-broker")
    assert str(ROOT / "broker/monitor/requests.c") in lines
    assert sum(lines.values()) < 7000, lines


def test_includes_run_one_way():
    found = includes.read_includes()
    assert list(includes.faults(found)) == []
    wrong = {"broker/monitor/new.c": ["broker/core/base/core.h"]}
    wrong |= {"cli/a.c": ["cli/b.h"], "cli/b.c": ["cli/a.h"]}
    direction, circle = includes.faults(found | wrong)
    assert "new.c may not include" in direction and "cli/a <- cli/b" in circle
