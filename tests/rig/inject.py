"""System calls that a live process of the test's own is made to try; see tools/inject.c."""

import subprocess

import pytest

from rig.host import INJECT, status_of, wait_until

KILLED = "killed by SIGSYS"


def inject(pid, *call):
    wait_until(lambda: status_of(pid)["State"].startswith("S"))
    result = subprocess.check_output([INJECT, str(pid), *map(str, call)], text=True).strip()
    if result == "unsupported":
        pytest.skip("system calls can be injected on x86-64 only")
    return result
