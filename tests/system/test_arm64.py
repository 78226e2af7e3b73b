"""A build for arm64, under a real arm64 kernel in an emulator."""

import os
import re
import subprocess

import pytest

from rig.debian import bootstrap, run
from rig.host import ROOT

# A sandbox cannot pivot out of an initramfs, so this moves to a tmpfs first.
INIT = """#!/usr/bin/busybox sh
export PATH=/usr/bin; /usr/bin/busybox --install -s /usr/bin
if [ -z "$1" ]; then
    mkdir /new; mount -t tmpfs -o mode=755 tmpfs /new; cp -a /init /usr /etc /bin /lib /new
    exec switch_root /new /init again
fi
mkdir /proc /sys /dev /run; mkdir -m 1777 /tmp; mount -t proc proc /proc; mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev; mount -t cgroup2 cgroup2 /sys/fs/cgroup; ip link set lo up
/usr/cordon/cordon run -- sh -c 'echo job on $(uname -m); ls /usr | wc -l; unshare -U true'
/usr/cordon/cordon verify
poweroff -f
"""


def make_sysroot(path):
    packages = re.search(r"build_packages=\(([^)]*)", (ROOT / "dev").read_text())
    wanted = [name for name in packages[1].split() if name.endswith("-dev")]
    wanted += ["busybox-static", "linux-image-cloud-arm64"]
    bootstrap(path, "--variant=extract", "--arch=arm64", f"--include={','.join(wanted)}")
    for name in ["lib", "bin"]:
        if not (path / name).is_symlink():
            run(
                "sh", "-c", f"cp -a {name}/. usr/{name}; rm -r {name}; ln -s usr/{name} .", cwd=path
            )
    for link in path.glob("usr/lib/**/*.so*"):
        if link.is_symlink() and os.readlink(link).startswith("/"):
            target = path / os.readlink(link)[1:]
            link.unlink()
            link.symlink_to(os.path.relpath(target.parent.resolve() / target.name, link.parent))


@pytest.mark.root
@pytest.mark.packages
def test_every_protection_holds_on_arm64(folder):
    root, build = folder / "sysroot", folder / "build"
    make_sysroot(root)
    flags = [f"--toolchain={ROOT}/packaging/arm64.cmake", f"-DCMAKE_SYSROOT={root}"]
    run(
        "cmake", "-S", ROOT, "-B", build, *flags, "-DCORDON_WERROR=ON", "-DCMAKE_BUILD_TYPE=Release"
    )
    run("cmake", "--build", build, "--parallel", "2")

    (root / "init").write_text(INIT)
    pack = f"""chmod +x init; cp -r {build}/bin usr/cordon
        echo root:x:0:0::/root: >etc/passwd; echo root:x:0: >etc/group
        (ls -d init bin lib etc etc/passwd etc/group usr usr/bin usr/bin/busybox
        ls -d usr/lib usr/lib/ld-* usr/lib/aarch64-linux-gnu usr/lib/aarch64-linux-gnu/*.so.*
        find usr/cordon) | cpio --quiet --create --format=newc >../initrd"""
    run("sh", "-ec", pack, cwd=root)
    machine = ["-machine", "virt", "-cpu", "cortex-a72", "-m", "1g", "-nic", "none", "-nographic"]
    boot = ["-kernel", next(root.glob("boot/vmlinuz-*")), "-initrd", folder / "initrd"]
    boot += ["-append", "quiet panic=-1", "-no-reboot"]
    said = subprocess.check_output(
        ["qemu-system-aarch64", *machine, *boot], stdin=subprocess.DEVNULL, text=True, timeout=600
    )
    assert "job on aarch64" in said and "Operation not permitted" in said, said
    assert "13 passed, 0 failed" in said, said
