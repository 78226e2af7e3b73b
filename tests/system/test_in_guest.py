"""Inside a VM, on cgroup v2: the local and docker suites again, and engines under systemd."""

import os
import re
import subprocess

import pytest

from rig.guest import guest
from rig.host import BIN, BUILD, ROOT
from rig.podman import NEWEST
from rig.skipping import unavailable
from rig.store import base

SHARES = 2

# The copies of the host's libraries are for the names that the VM lacks. Its own /tmp is in memory.
SCRIPT = """
cp --update=none libraries/* /usr/lib/x86_64-linux-gnu/
mkdir -m 1777 tmp && mount --bind tmp /tmp
mkdir /src && mount --bind project /src && cd /src && chown -R 0:0 . && chmod -R a+rX .
modprobe loop; ln -s /proc/self/fd /dev/fd; ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout
test -e /sys/fs/cgroup/cgroup.controllers
export CI=true TEST_SLOWNESS=10 TEST_IMAGE={image}
python3 -m pytest tests/system -o addopts= -q --tb=short --durations=10 --guest-share={share}
"""


# systemd becomes the first process of namespaces of its own.
UNDER_SYSTEMD = """
cp --update=none libraries/* /usr/lib/x86_64-linux-gnu/
chown -R 0:0 . && chmod -R a+rX .; mkdir /src /sys/fs/cgroup/machine; mount --bind . /src
join='echo 0 >/sys/fs/cgroup/machine/cgroup.procs; exec unshare --cgroup sh -ec "$0"'
unshare --mount --pid --net --ipc --uts --fork sh -ec "$join" '
    cd /; mount -t proc proc /proc; mount -t tmpfs -o mode=755 tmpfs /run
    umount -l /sys/fs/cgroup; mount -o remount,bind,ro /sys; mount -t cgroup2 cgroup2 /sys/fs/cgroup
    exec env container=test /lib/systemd/systemd --unit=basic.target' >/dev/null 2>&1 &
until test -S /proc/$(pgrep -xo systemd)/root/run/dbus/system_bus_socket; do sleep 1; done
nsenter --all --target $(pgrep -xo systemd) bash /src/project/tests/system/under_systemd.sh
"""


def libraries_of(*programs):
    return set(re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", *programs], text=True)))


def add_project(tar):
    built = [BIN, BUILD / "CMakeCache.txt"]
    built += [BUILD / "tests" / name for name in ["probe", "proxy-resolving"]]
    built += BUILD.glob("tests/*-clocked")
    for path in built:
        tar.add(path, f"project/build/{path.relative_to(BUILD)}")
    for name in ["tests", "policy", "packaging", "README.md", "pytest.ini"]:
        tar.add(ROOT / name, f"project/{name}")
    for path in libraries_of(*[BIN / f"cordon{end}" for end in ["", "-core", "-supervisor"]]):
        tar.add(path, f"libraries/{os.path.basename(path)}")


@pytest.mark.guest
def test_engines_and_delegation_under_systemd(vm_image, engine):
    if not (runc := NEWEST / "bin/runc").exists():
        unavailable("the newest runc is not tested: `./dev test --all` installs it")
    with guest(vm_image, engine) as machine:
        machine.receive(add_project)
        machine.receive(lambda tar: tar.add(runc, "newest/bin/runc"))
        machine.sandbox.put("image.tar", base()).ok()
        status, said = machine.as_root(UNDER_SYSTEMD, minutes=20)
    assert status == 0 and "\nall is well\n" in said, said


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
