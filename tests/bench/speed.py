"""Cordon beside the Docker CLI, in one run."""

import json
import random
import re
import statistics
import subprocess
import time

from bench.calls import http_call, http_job, percentiles, timed
from rig import images
from rig.host import BIN, MIB, children, descendants, environment, memory_of, status_of
from rig.server import Server

ROUNDS = 40
JOBS_PER_ROUND = 25
STREAM_BYTES = 1024 * MIB


def compare(title, peer_name, peer, ours, target, repeats=JOBS_PER_ROUND):
    samples = {name: [] for name in [peer_name, *ours]}
    for _ in range(ROUNDS):
        samples[peer_name].append(timed(peer))
        for name, action in ours.items():
            samples[name] += [timed(action) for _ in range(repeats)]

    print(f"\n{title}")
    for name, times in samples.items():
        median, p99 = percentiles(times)
        ratio = statistics.median(samples[peer_name]) / median
        print(f"  {name:<22}p50 {median:6.2f} ms   p99 {p99:6.2f} ms   {ratio:6.2f} times as fast")
    print(f"  (target: {target})")


def compare_read(engine, server, sandbox):
    """llama-server asks for a file's size, then for its content."""
    content = ("x" * 63 + "\n") * 64
    sandbox.put("small", content).ok()
    request = {"tool": "read_file", "params": {"path": "small"}}
    ours = http_call(server, "/tools", request, json.dumps(content).encode())

    def peer():
        inside = ["exec", f"cordon-{sandbox.id}"]
        assert engine.docker(*inside, "sh", "-c", "wc -c < /workspace/small") == "4096"
        assert engine.docker(*inside, "cat", "/workspace/small") == content.strip()

    title = "read_file of 4 KiB, through /tools"
    compare(title, "two docker execs", peer, {"Cordon": ours}, "150 times")


def write_tree(tree):
    words = re.findall(r"\w+", "static int return struct const char size error buffer if for while")
    choose = random.Random(1).choices
    for number in range(10_000):
        lines = [" ".join(choose(words, k=7)) for _ in range(100)]
        if number % 1000 == 0:
            lines[50] = f"needle_{number}(x);"
        path = tree / f"d{number // 100}" / f"f{number}.c"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n")


def compare_grep(server, tree):
    """The peer runs on the host, so no sandbox and no request is counted against it."""
    write_tree(tree)
    for pattern in ["needle", r"\bneedle_[0-9]+\("]:

        def peer(pattern=pattern):
            found = subprocess.check_output(["grep", "-rE", pattern, tree], env={"LC_ALL": "C"})
            assert found.count(b"\n") == 10

        request = {"tool": "grep_search", "params": {"path": "/tree", "pattern": pattern}}
        ours = {"Cordon": http_call(server, "/tools", request, b"Total matches: 10\\n")}
        title = f"grep_search for {pattern} in 10,000 files of 100 lines"
        compare(title, "GNU grep -r", peer, ours, "0.33 times", repeats=1)


def compare_latency(engine, server, sandbox):
    peer = [*engine.command, "exec", f"cordon-{sandbox.id}", "sh", "-c", "true"]
    jobs = {
        "Cordon, command": http_job(server, sandbox, {"command": "true"}),
        "Cordon, argv on PATH": http_job(server, sandbox, {"argv": ["sh", "-c", "true"]}),
    }
    title = "`sh -c true` in a live Docker sandbox, through HTTP"
    compare(title, "docker exec", lambda: subprocess.run(peer, check=True), jobs, "30 times")


def read_output(command, env=None):
    """Returns the command's resident size after its first byte, and its peak near the end."""
    options = {"env": env, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **options) as process:
        size = len(process.stdout.read(1))
        first = memory_of(process.pid)
        size += sum(len(process.stdout.read(MIB)) for _ in range(STREAM_BYTES // MIB - 1))
        peak = memory_of(process.pid, "VmHWM")
        size += len(process.stdout.read())
    assert (size, process.returncode) == (STREAM_BYTES, 0)
    return first, peak


def compare_streaming(engine, server, sandbox):
    job = ["sh", "-c", f"dd if=/dev/zero bs=64k count={STREAM_BYTES >> 16} 2>/dev/null"]
    command = [BIN / "cordon", "exec", "--timeout=10m", sandbox.id, "--", *job]
    runner = int(engine.docker("inspect", "--format={{.State.Pid}}", f"cordon-{sandbox.id}"))
    processes = {
        "supervisor": server.supervisor,
        "broker": server.process.pid,
        "launcher": children(server.process.pid, "cordon-launch")[0],
        "runner": runner,
    }
    assert status_of(runner)["Name"] == "runner" and not descendants(runner)
    before = {name: memory_of(pid) for name, pid in processes.items()}
    start = time.perf_counter()
    before["command"], command_peak = read_output(command, environment(**server.variables))
    ours = (time.perf_counter() - start) * 1000
    peak = {name: memory_of(pid, "VmHWM") for name, pid in processes.items()}
    peak["command"] = command_peak
    theirs = timed(lambda: read_output([*engine.command, "exec", f"cordon-{sandbox.id}", *job]))

    print("\n1 GiB of streamed output")
    for name, milliseconds in [("docker exec", theirs), ("cordon exec", ours)]:
        print(f"  {name:<22}{STREAM_BYTES / milliseconds / 1000:6.0f} MB/s")
    print(f"  ratio of rates: {theirs / ours:.2f}")
    for name in peak:
        growth = (peak[name] - before[name]) / MIB
        print(f"  {name:<12}resident {before[name] / MIB:5.1f} MiB, at its peak {growth:+.1f} MiB")
    print("  (target: no process grows by more than 16 MiB)")


def measure(engine, directory):
    with images.imported(engine, images.busybox) as image:
        profile = {"socket": engine.socket, "images": [image], "pull": "never"}
        tree = directory / "tree"
        tree.mkdir()
        profile["mounts"] = [{"host": str(tree), "path": "/tree"}]
        server = Server(directory, {"profiles": {"default": profile}})
        try:
            sandbox = server.create(name="default")
            compare_latency(engine, server, sandbox)
            compare_streaming(engine, server, sandbox)
            compare_read(engine, server, sandbox)
            compare_grep(server, tree)
        finally:
            server.stop()
