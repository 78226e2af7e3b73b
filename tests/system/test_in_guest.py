"""The local and docker suites again, inside a VM: on cgroup v2, and Debian 13's Docker."""

import os
import re
import subprocess

import pytest

from rig.guest import guest
from rig.host import BIN, BUILD, ROOT

SHARES = 2

# The copies of the host's libraries are for the names that the VM lacks. Its own /tmp is in memory.
SCRIPT = """
cp --update=none libraries/* /usr/lib/x86_64-linux-gnu/
mkdir -m 1777 tmp && mount --bind tmp /tmp
mkdir /src && mount --bind project /src && cd /src && chown -R 0:0 . && chmod -R a+rX .
modprobe loop
test -e /sys/fs/cgroup/cgroup.controllers
export CI=true TEST_SLOWNESS=10 TEST_IMAGE={image}
python3 -m pytest tests/system -o addopts= -q --tb=short --durations=10 --guest-share={share}
"""


def add_project(tar):
    built = [BIN, BUILD / "CMakeCache.txt"]
    built += [BUILD / "tests" / name for name in ["probe", "proxy-resolving"]]
    built += BUILD.glob("tests/*-clocked")
    for path in built:
        tar.add(path, f"project/build/{path.relative_to(BUILD)}")
    for name in ["tests", "policy", "packaging", "README.md", "pytest.ini"]:
        tar.add(ROOT / name, f"project/{name}")
    programs = [BIN / f"cordon{end}" for end in ["", "-core", "-supervisor"]]
    for path in set(
        re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", *programs], text=True))
    ):
        tar.add(path, f"libraries/{os.path.basename(path)}")


@pytest.mark.guest
@pytest.mark.parametrize("share", range(SHARES))
def test_the_suites_pass_on_cgroup_v2(vm_image, docker, share):
    image = docker.settings["images"][0]
    with guest(vm_image, docker.engine, preload=[image]) as machine:
        machine.receive(add_project)
        script = SCRIPT.format(image=image, share=f"{share}/{SHARES}")
        status, said = machine.as_root(script, minutes=60)
    assert status == 0, said
    assert int(re.search(r"(\d+) passed", said)[1]) > 150, said
