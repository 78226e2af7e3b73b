"""The local backend, in an image that has the same `sh` as its peers run."""

import contextlib
import json
import shutil
import tarfile

from bench import latency, memory, peers, rates, targets
from bench.calls import TRIVIAL_JOB, http_job, http_one_shot
from bench.latency import CORDON, FLOOR, PEER, Contender
from bench.rates import Load
from bench.serving import metrics, serving, settle, used_sandboxes
from bench.sustained import cordon_load
from rig import images
from rig.host import MIB, descendants
from rig.store import Store

JOBS_PER_TURN = 25


@contextlib.contextmanager
def serving_image(run, **keys):
    """The profile allows no limit to go unenforced, so every sandbox has its cgroup."""
    profile = {"backend": "local", "images": ["shell"], "pull": "never"} | keys
    with serving(run, profile) as server:
        Store.of(server).add("shell", images.shell)
        yield server


def runtime(run, program):
    """With the runtime's own default settings, and no cgroup limit or filter."""
    if not shutil.which(program):
        return Contender(f"{program} run", PEER, None)
    bundle = run.new_directory()
    with tarfile.open(bundle / "root.tar", "w") as tar:
        images.shell(tar)
    shutil.unpack_archive(bundle / "root.tar", bundle / "rootfs")
    peers.spawning(program, "spec", f"--bundle={bundle}")()
    config = json.loads((bundle / "config.json").read_text())
    config["process"] |= {"args": peers.TRIVIAL, "terminal": False}
    (bundle / "config.json").write_text(json.dumps(config))
    command = [program, f"--root={bundle}/state", "run", f"--bundle={bundle}", bundle.name]
    return Contender.timing(f"{program} run", PEER, peers.with_one_cgroup_version(command))


def measure_fresh(run):
    """Each sample waits until the last sandbox has gone. A peer's time includes its clean-up."""
    with serving_image(run) as server, serving_image(run, root="writable") as other:

        def before_turn():
            settle(server)
            settle(other)
            latency.rest()

        bare = Contender.timing("bare bubblewrap", PEER, peers.bubblewrap())
        ours = Contender.timing("Cordon", CORDON, http_one_shot(server))
        writable = Contender.timing("Cordon, writable root", CORDON, http_one_shot(other))
        floor = Contender.timing("plain spawn", FLOOR, peers.plain_shell())
        contenders = [bare, runtime(run, "crun"), runtime(run, "runc"), ours, writable, floor]
        latency.interleave(contenders, run.size(60, brief=5), before_turn)

    title = "A fresh sandbox of an image"
    latency.show(title, contenders)
    targets.at_least("speed beside bare bubblewrap, aiming for 2", latency.ratio(bare, ours), 1.1)
    run.charted[title] = contenders


def measure_sustained(run):
    with serving_image(run) as server:
        bare, ours = Load("bare bubblewrap", peers.bubblewrap), cordon_load(server)
        loads = [bare, ours, Load("plain spawn", peers.plain_shell)]
        rates.interleave(loads, run.size(5, brief=1), seconds=run.size(3, brief=1))
        started = metrics(server)["cordon_sandboxes_started_total"]

    assert started == len(ours.times), f"{started:.0f} sandboxes for {len(ours.times)} jobs"
    rates.show("Fresh sandboxes of an image, sustained", loads)
    targets.at_least("rate beside bare bubblewrap", rates.ratio(ours, bare), 1.2)


def measure_live(run):
    with serving_image(run) as server:
        job = http_job(server, server.create(), TRIVIAL_JOB)
        floor = Contender.timing("plain spawn", FLOOR, peers.plain_shell(), JOBS_PER_TURN)
        ours = Contender.timing("Cordon", CORDON, job, JOBS_PER_TURN)
        latency.interleave([floor, ours], run.size(60, brief=5))

    latency.show("A job in a live local sandbox", [floor, ours])
    targets.at_most("time beside a plain spawn", latency.ratio(ours, floor), 1.6)


def measure_idle(run):
    count = run.size(1000, brief=10)
    with serving_image(run, idle="none", memory="32m", cpus=0.1) as server:
        store = Store.of(server)
        before = store.bytes_on_disk()
        used_sandboxes(server, count)
        latency.rest()
        pids = [server.process.pid, *descendants(server.process.pid)]
        pss = sum(memory.bytes_of(pid, "Pss") for pid in pids) / MIB
        added = store.bytes_on_disk() - before

    print(f"\n{count} idle sandboxes of one image, which have each run a job")
    print(f"  The store holds {before / MIB:.1f} MiB, and they added {added} bytes to it.")
    targets.at_most("the PSS of our processes, for each", pss / count, 1, "MiB")
