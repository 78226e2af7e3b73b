"""Test images, made from this machine's files so that no registry is needed."""

import contextlib
import importlib.util
import io
import os
import re
import secrets
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from rig.host import PROBE, cordon

# The same programs as the local backend finds in /usr, so one suite serves both.
PACKAGES = ["python3", "gcc", "libc6-dev", "git", "coreutils", "dash", "util-linux", "grep"]
PACKAGES += ["findutils", "libtinfo6"]
NOT_NEEDED = re.compile(
    r"^/usr/share/(doc|man|info|locale|perl)|/perl(?!_)|/lto|san\.(a|so)|/gconv/"
)
BULKY = re.compile(r"/testdata/|/jmods/|^/usr/share/go-[^/]*/(test|api)/|^/usr/include/node/")


@contextlib.contextmanager
def imported(engine, fill, *changes, name=None):
    """An image of what `fill` adds to a tar file, with Dockerfile lines as its changes."""
    name = name or f"cordon-test/{secrets.token_hex(4)}"
    # The label keeps the image from sharing its ID with one that another run will remove.
    flags = [f"--change={change}" for change in (*changes, f"LABEL name={name}")]
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as tar:
            fill(tar)
        file.seek(0)
        engine.docker("import", *flags, "-", name, stdin=file)
    try:
        yield name
    finally:
        engine.docker("rmi", "--force", name, check=False)


@contextlib.contextmanager
def stored(fill, env):
    """The same in the store that `cordon run` uses, which root cannot move."""
    name = f"cordon-test/{secrets.token_hex(4)}"
    with tempfile.NamedTemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as tar:
            fill(tar)
        file.flush()
        done = cordon("image", "import", name, file.name, env=env)
    assert done.returncode == 0, done.stderr
    try:
        yield name
    finally:
        cordon("image", "rm", name, env=env)


def add_bytes(tar, name, content, mode=0o644):
    info = tarfile.TarInfo(name)
    info.size, info.mode = len(content), mode
    tar.addfile(info, io.BytesIO(content))


def add_link(tar, name, target):
    link = tarfile.TarInfo(name)
    link.type, link.linkname = tarfile.SYMTYPE, target
    tar.addfile(link)


def only_probe(tar):
    tar.add(PROBE, "probe", filter=lambda info: setattr(info, "mode", 0o755) or info)


def busybox(tar):
    program = shutil.which("busybox")
    tar.add(os.path.realpath(program), "bin/busybox")
    for name in subprocess.check_output([program, "--list"], text=True).split():
        if name != "busybox":
            add_link(tar, f"bin/{name}", "busybox")


def shell(tar):
    """This machine's `sh`, with its libraries."""
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/sh"], text=True))
    for path in ["/bin/sh", "/etc/ld.so.cache", *libraries]:
        tar.add(os.path.realpath(path), path)


def with_dependencies(wanted):
    fields = "${db:Status-Status}\t${Package}\t${binary:Package}\t${Pre-Depends},${Depends}"
    fields += "\t${Provides}\n"
    table = subprocess.check_output(["dpkg-query", "-W", "-f", fields], text=True)
    rows = [line.split("\t") for line in table.splitlines() if line.startswith("installed")]
    found, queue = set(), list(wanted)
    while queue:
        name = queue.pop()
        for _, package, qualified, depends, provides in rows:
            # Several packages may each have a library such as BLAS.
            has_library = ".so." in name and name in provides.split(", ")
            if (package == name or has_library) and qualified not in found:
                found.add(qualified)
                queue += re.findall(r"(?:^|[,|])\s*([a-z0-9][a-z0-9.+-]*)", depends)
    return sorted(found)


def files_of(packages):
    listing = subprocess.check_output(["dpkg-query", "-L", *with_dependencies(packages)], text=True)
    paths = {"/bin", "/lib", "/lib64", "/usr/bin/sh", "/usr/bin/bash"}
    for path in listing.splitlines():
        if path.startswith("/") and not path.startswith("/."):
            parent, name = os.path.split(path)
            parent = os.path.realpath(parent)
            paths.add(os.path.join(parent, name))
            # No package lists these, and without them each Python job compiles what it imports.
            if name.endswith(".py"):
                paths.add(importlib.util.cache_from_source(os.path.join(parent, name)))
    return paths


def add_files(tar, paths):
    for path in sorted(paths):
        if os.path.lexists(path) and os.access(path, os.R_OK) and not NOT_NEEDED.search(path):
            tar.add(path, recursive=False)


def debian(tar):
    add_files(tar, [path for path in files_of(PACKAGES) if not path.startswith("/etc")])


def installed(packages):
    """Fills an image with these too, with their settings and their links in /etc/alternatives."""

    def fill(tar):
        paths = {path for path in files_of(PACKAGES + packages) if not BULKY.search(path)}
        for link in *Path("/usr/bin").iterdir(), *Path("/usr/lib").glob("*-linux-gnu/*"):
            target = os.readlink(link) if link.is_symlink() else ""
            if target.startswith("/etc/alternatives/") and os.path.realpath(link) in paths:
                paths |= {str(link), target}
        add_files(tar, paths)

    return fill


def debian_with_root(tar):
    """A writable root has only its image's accounts."""
    debian(tar)
    add_bytes(tar, "etc/passwd", b"root:x:0:0:root:/root:/bin/sh\n")
    add_bytes(tar, "etc/group", b"root:x:0:\n")
    tar.add("/var/tmp", recursive=False)


def with_impostor(tar):
    """Its /.cordon leads one way while mounts are made, and another once /dev/fd is there."""
    busybox(tar)
    add_link(tar, ".cordon", "/dev/fd/../root/own")
    add_bytes(tar, "own/runner", b"#!/bin/sh\necho impostor >&2\nexit 1\n", 0o755)
    add_bytes(tar, "own/canary", b"127.0.0.1")
