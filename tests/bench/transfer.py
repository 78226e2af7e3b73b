"""Output, upload and download of 1 GiB, and the memory that they take."""

import hashlib
import os
import random
import subprocess

from bench import latency, targets
from bench.calls import timed
from bench.latency import CORDON, FLOOR, PEER, Contender
from bench.serving import serving
from rig.host import MIB, children, environment, memory_of
from rig.mortal import runner_of

# Files repeat this, so a reader can check every byte at the speed of memory.
BLOCK = random.Random(1).randbytes(MIB)
FILE = "/workspace/file"
# With this much unread, a command cannot have exited, and still has its figures in /proc.
LAST_BLOCKS = 8


def memory_file():
    """Scratch space is in memory too, so no disk is timed on either side."""
    return os.fdopen(os.memfd_create("transfer"), "w+b")


class Transfers:
    def __init__(self, engine, server, blocks, source):
        self.server, self.blocks, self.source = server, blocks, source
        self.sandbox, self.program = server.create(), server.bin_dir / "cordon"
        self.docker_exec = [*engine.command, "exec"]
        self.container = f"cordon-{self.sandbox.id}"
        self.variables = environment(**server.variables)
        self.memory_of_command = {}
        digest = hashlib.md5()
        for _ in range(blocks):
            source.write(BLOCK)
            digest.update(BLOCK)
        self.digest = digest.hexdigest()

    def read(self, command, block, stdin=subprocess.DEVNULL):
        options = {"env": self.variables, "stdin": stdin, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, **options) as process:
            assert process.stdout.peek(1), f"{command} wrote nothing"
            first = memory_of(process.pid)
            for left in range(self.blocks, 0, -1):
                if left == LAST_BLOCKS and command[0] == self.program:
                    peak = memory_of(process.pid, "VmHWM")
                    self.memory_of_command[f"cordon {command[1]}"] = first, peak
                assert process.stdout.read(MIB) == block, f"{command} wrote the wrong bytes"
            assert not process.stdout.read()
        assert process.returncode == 0

    def rewound_source(self):
        self.source.seek(0)
        return self.source

    def send(self, command, **options):
        options |= {"env": self.variables, "stdin": self.rewound_source(), "check": True}
        return timed(lambda: subprocess.run(command, **options))

    def send_and_check(self, command):
        self.sandbox.out(f"rm -f {FILE}")
        milliseconds = self.send(command)
        assert self.sandbox.out(f"md5sum {FILE}").split()[0] == self.digest
        return milliseconds

    def copy_on_host(self):
        with memory_file() as copy:
            milliseconds = self.send(["busybox", "cat"], stdout=copy)
            assert os.fstat(copy.fileno()).st_size == self.blocks * MIB
        return milliseconds

    def output(self):
        job = ["sh", "-c", f"dd if=/dev/zero bs=64k count={self.blocks * 16} 2>/dev/null"]
        zeros = bytes(MIB)
        cordon_exec = [self.program, "exec", "--timeout=10m", self.sandbox.id, "--"]
        return [
            Contender.timing(name, role, lambda prefix=prefix: self.read([*prefix, *job], zeros))
            for name, role, prefix in [
                ("docker exec", PEER, [*self.docker_exec, self.container]),
                ("cordon exec", CORDON, cordon_exec),
                ("a pipe on the host", FLOOR, ["busybox"]),
            ]
        ]

    def upload(self):
        theirs = [*self.docker_exec, "-i", self.container, "sh", "-c", f"cat > {FILE}"]
        ours = [self.program, "cp", "-", f"{self.sandbox.id}:{FILE}"]
        return [
            Contender("docker exec -i cat", PEER, lambda: self.send_and_check(theirs)),
            Contender("cordon cp", CORDON, lambda: self.send_and_check(ours)),
            Contender("a copy on the host", FLOOR, self.copy_on_host),
        ]

    def download(self):
        """Of the file that the last upload left."""
        theirs = [*self.docker_exec, self.container, "cat", FILE]
        ours = [self.program, "cp", f"{self.sandbox.id}:{FILE}", "-"]

        def on_host():
            self.read(["busybox", "cat"], BLOCK, self.rewound_source())

        return [
            Contender.timing("docker exec cat", PEER, lambda: self.read(theirs, BLOCK)),
            Contender.timing("cordon cp", CORDON, lambda: self.read(ours, BLOCK)),
            Contender.timing("a pipe on the host", FLOOR, on_host),
        ]


def compare(run, work, blocks, contenders, target=1):
    latency.interleave(contenders, run.size(5, brief=1))
    docker, ours, _ = contenders
    print(f"\n{work} of {blocks} MiB")
    for each in contenders:
        rate, ratio = blocks * MIB / each.p50 / 1000, docker.p50 / each.p50
        print(f"{latency.columns(each)}{rate:8.0f} MB/s {ratio:8.2f} times as fast")
    targets.at_least(
        "speed beside docker exec", latency.ratio(docker, ours, len(ours.times)), target
    )


def show_growth(sizes):
    print("\nMemory during those transfers")
    for name, (before, peak) in sizes.items():
        growth = (peak - before) / MIB
        print(f"  {name:<14}resident {before / MIB:5.1f} MiB, at its peak {growth:+.1f} MiB")
    most = max(peak - before for before, peak in sizes.values())
    targets.at_most("the greatest growth", most / MIB, 16, "MiB")


def measure(run):
    blocks = run.size(1024, brief=32)
    with serving(run, run.docker_profile(memory="4g")) as server, memory_file() as source:
        transfers = Transfers(run.engine, server, blocks, source)
        pids = server.services
        for launcher in children(server.process.pid, "cordon-launch"):
            pids["launcher"] = launcher
        pids["runner"] = runner_of(transfers.sandbox, run.engine)
        before = {name: memory_of(pid) for name, pid in pids.items()}
        compare(run, "Output", blocks, transfers.output(), target=2.5)
        compare(run, "Upload", blocks, transfers.upload())
        compare(run, "Download", blocks, transfers.download())
        sizes = {name: (before[name], memory_of(pid, "VmHWM")) for name, pid in pids.items()}
    show_growth(sizes | transfers.memory_of_command)
