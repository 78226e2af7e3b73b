"""Snapshots on the local backend, of 10,000 files and 200 MB, and of ten times that."""

import contextlib
import os
import random
import subprocess
import tarfile
import threading

from bench import latency, memory, targets
from bench.calls import SUCCESS, TRIVIAL_JOB, http_call, timed
from bench.latency import CORDON, FLOOR, PEER, Contender
from bench.serving import serving, settle
from rig.host import MIB, descendants, wait_until
from rig.images import add_bytes
from rig.snapshots import delete, on_disk

FILE_SIZE = 20_000
ROOMY = {"backend": "local", "idle": "none", "memory": "4g", "disk": "2400m", "timeout": "10m"}


def write_files(path, count):
    content = random.Random(0)
    with tarfile.open(path, "w") as tar:
        for number in range(count):
            add_bytes(tar, f"data/{number // 100}/{number}", content.randbytes(FILE_SIZE))


def filled(server, archive, copies):
    sandbox = server.create()
    for copy in range(copies):
        sandbox.put(f"{copy}", archive.read_bytes(), "archive").ok()
    return sandbox


def taking(server, sandbox):
    def sample():
        taken = []
        took = timed(lambda: taken.append(sandbox.snapshot()))
        delete(server, taken[0]["id"]).ok()
        wait_until(lambda: not on_disk(server), 300)
        os.sync()
        return took

    return sample


@contextlib.contextmanager
def committing(run, archive):
    docker = run.engine.docker
    container = docker("run", "--detach", "--network=none", run.busybox_image, "sleep", "9999")

    def sample():
        made = []
        took = timed(lambda: made.append(docker("commit", container)))
        docker("rmi", made[0])
        os.sync()
        return took

    try:
        with archive.open("rb") as file:
            docker("cp", "-", f"{container}:/", stdin=file)
        yield sample
    finally:
        docker("rm", "--force", container)


def peak_memory(server, action):
    """Of all our processes, less the sandboxes' files, which are the data itself."""
    seen, done = [], threading.Event()

    def watch():
        while not done.wait(0.02) or not seen:
            with contextlib.suppress(OSError, KeyError, StopIteration):
                pids = [server.process.pid, *descendants(server.process.pid)]
                seen.append(sum(memory.bytes_of(pid, "Pss_Anon") for pid in pids))

    (watcher := threading.Thread(target=watch)).start()
    try:
        action()
    finally:
        done.set()
        watcher.join()
    return max(seen)


def starting(server, name, snapshot=None):
    fields = TRIVIAL_JOB | {"snapshot": snapshot}
    return Contender.timing(
        name, CORDON if snapshot else FLOOR, http_call(server, "/v1/run", fields, SUCCESS)
    )


def disk_use(server):
    return int(subprocess.check_output(["du", "-sxB1", server.state_dir]).split()[0])


def measure_forks(run, archive):
    with serving(run, ROOMY) as server:
        source = filled(server, archive, 1)
        small = {"memory": "64m", "cpus": 0.1, "disk": "32m"}
        base = server.create(snapshot=source.snapshot()["id"], limits=small)
        source.remove()
        before = disk_use(server)
        forks = base.fork(count=run.size(100, brief=3))
        assert {each.out("wc -c < 0/data/0/0") for each in forks} == {f"{FILE_SIZE}\n"}
        added = disk_use(server) - before
    print(f"\n{len(forks)} forks of a snapshot that takes {before / MIB:.0f} MiB add {added} bytes")
    targets.at_most("what they add to its disk use", 100 * added / before, 5, "%")


def measure(run):
    count, archive = run.size(10_000, brief=100), run.new_directory() / "files.tar"
    write_files(archive, count)
    with serving(run, ROOMY) as server, committing(run, archive) as commit:
        small, large = filled(server, archive, 1), filled(server, archive, 10)
        peer = Contender("docker commit", PEER, commit)
        ours = Contender("Cordon", CORDON, taking(server, small))
        tenfold = Contender("Cordon, ten times as much", CORDON, taking(server, large))
        latency.interleave([peer, ours, tenfold], run.size(3, brief=1))
        peaks = [peak_memory(server, each.sample) for each in (ours, tenfold)]
        starts = [
            starting(server, "empty"),
            starting(server, "from the snapshot", small.snapshot()["id"]),
            starting(server, "from ten times as much", large.snapshot()["id"]),
        ]
        latency.interleave(starts, run.size(60, brief=5), lambda: settle(server) or latency.rest())

    latency.show(
        f"Taking a snapshot of {count} files, {count * FILE_SIZE / 1e6:.0f} MB",
        [peer, ours, tenfold],
    )
    targets.at_least("speed beside docker commit", peer.p50 / ours.p50, 3)
    targets.at_most("time for ten times as much", tenfold.p50 / ours.p50, 10)
    print(f"  Our processes held at most {peaks[0] / MIB:.1f} and {peaks[1] / MIB:.1f} MiB.")
    targets.at_most("memory for ten times as much", peaks[1] / peaks[0], 10)
    latency.show("A one-shot job in a fresh sandbox", starts)
    for each in starts[1:]:
        targets.at_most(f"time {each.name}", latency.ratio(each, starts[0]), 2)
    measure_forks(run, archive)
