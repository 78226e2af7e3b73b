"""Seeded random trees of files, and what a faithful copy of one has to keep."""

import hashlib
import os
import random
import stat

PAGE = 4096
NAMES = [b"a", b"with space", "żółw".encode(), b"\xff\xfe", b"new\nline", b"-rf", b"n" * 99]
NAMES += [b"l" * 200, b"\xe9" * 120]


def write_sparse(path, choose):
    """With up to 60 extents, since a header has room for 4 and each further block for 21."""
    with open(path, "wb") as file:
        for _ in range(choose.choice([0, 1, 3, 4, 5, 24, 25, 60])):
            file.seek(choose.randrange(3) * 16 * PAGE + choose.randrange(9), os.SEEK_CUR)
            file.write(choose.randbytes(choose.randrange(1, 2 * PAGE)))
        file.truncate(file.tell() + choose.choice([0, 1, 300 * PAGE]))


def grow(top, seed, with_fifos=True, size=60):
    choose = random.Random(seed)
    top = bytes(top)
    os.mkdir(top)
    folders, leaves = [top], []
    kinds = ["file", "sparse", "folder", "symlink", "hard link"] + ["fifo"] * with_fifos
    for index in range(size):
        kind = kinds[index % len(kinds)]
        path = os.path.join(choose.choice(folders), choose.choice(NAMES) + b"%d" % index)
        if kind == "file":
            with open(path, "wb") as file:
                file.write(choose.randbytes(choose.choice([0, 1, 511, 512, 513, 70_000])))
        elif kind == "sparse":
            write_sparse(path, choose)
        elif kind == "folder":
            os.mkdir(path)
        elif kind == "symlink":
            os.symlink(choose.choice(NAMES), path)
        elif kind == "hard link":
            os.link(choose.choice(leaves), path, follow_symlinks=False)
        else:
            os.mkfifo(path)
        (folders if kind == "folder" else leaves).append(path)
    for path in leaves + folders[::-1]:
        modes = [0o755, 0o555, 0o700, 0o1777] if path in folders else [0o644, 0o400, 0o777, 0o660]
        if not os.path.islink(path) and path != top:
            os.chmod(path, choose.choice(modes))
        time_ns = choose.choice([0, -86400 * 10**9, 10**18, choose.randrange(2 * 10**18)])
        os.utime(path, ns=(0, time_ns), follow_symlinks=False)


def survey(top, umask=0):
    """By name: the mode, the time, the content and the first name of the same file."""
    top, found, first_names = bytes(top), {}, {}
    below = [os.path.join(at, name) for at, some, more in os.walk(top) for name in some + more]
    for path in sorted([top, *below]):
        status, name, content = os.lstat(path), path.removeprefix(top), None
        if stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                content = hashlib.sha256(file.read()).hexdigest()
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        mode = oct(status.st_mode & ~umask)
        found[name] = mode, status.st_mtime_ns, content, first_names.setdefault(status.st_ino, name)
    return found


def room(top):
    """The bytes of its files that are not holes, with each file counted once."""
    sizes = {}
    for path in (os.path.join(at, name) for at, _, names in os.walk(top) for name in names):
        if stat.S_ISREG((status := os.lstat(path)).st_mode):
            sizes[status.st_ino] = data_size(path)
    return sum(sizes.values())


def data_size(path):
    """Unlike st_blocks, this leaves out a file system's own bookkeeping."""
    size = end = 0
    with open(path, "rb") as file:
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:
                return size
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            size += end - start
