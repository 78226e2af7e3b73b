"""`./dev bench`: Cordon beside the Docker CLI, in one run. It reports, and fails nothing."""

import json
import os
import platform
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rig import images
from rig.engine import NoEngine, some_engine
from rig.host import BIN, MIB, children, descendants, environment, memory_of, status_of
from rig.server import Server

ROUNDS = 40
JOBS_PER_ROUND = 25
STREAM_BYTES = 1024 * MIB


def timed(action):
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def http_job(server, sandbox, fields):
    """One kept-alive connection, and so little Python that the client is not what is measured."""
    host, port = server.url.removeprefix("http://").split(":")
    connection = socket.create_connection((host, int(port)))
    body = json.dumps(fields)
    head = f"POST {sandbox.path}/exec HTTP/1.1\r\nHost: {host}\r\nContent-Length: {len(body)}"
    request = f"{head}\r\n\r\n{body}".encode()

    def job():
        connection.sendall(request)
        reply = b""
        while not reply.endswith(b"}\n"):
            reply += connection.recv(65536) or sys.exit("the server hung up")
        assert b'"status":"exited","exit_code":0' in reply, reply

    return job


def compare_latency(engine, server, sandbox):
    peer = [*engine.command, "exec", f"cordon-{sandbox.id}", "sh", "-c", "true"]
    jobs = {
        "Cordon, command": http_job(server, sandbox, {"command": "true"}),
        "Cordon, argv on PATH": http_job(server, sandbox, {"argv": ["sh", "-c", "true"]}),
    }
    samples = {name: [] for name in ["docker exec", *jobs]}
    for _ in range(ROUNDS):
        samples["docker exec"].append(timed(lambda: subprocess.run(peer, check=True)))
        for name, job in jobs.items():
            samples[name] += [timed(job) for _ in range(JOBS_PER_ROUND)]

    print("\n`sh -c true` in a live Docker sandbox, through HTTP, interleaved with the peer")
    for name, times in samples.items():
        median, p99 = statistics.median(times), statistics.quantiles(times, n=100)[98]
        ratio = statistics.median(samples["docker exec"]) / median
        print(f"  {name:<22}p50 {median:6.2f} ms   p99 {p99:6.2f} ms   {ratio:4.1f} times as fast")
    print("  (target: 30 times)")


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


def main():
    with (
        some_engine() as engine,
        images.imported(engine, images.busybox) as image,
        tempfile.TemporaryDirectory() as directory,
    ):
        version = engine.docker("version", "--format={{.Server.Version}}")
        print(f"{os.cpu_count()} CPUs, Linux {platform.release()}, Docker {version}, BusyBox")
        profile = {"socket": engine.socket, "images": [image], "pull": "never"}
        server = Server(Path(directory), {"profiles": {"default": profile}})
        try:
            sandbox = server.create()
            compare_latency(engine, server, sandbox)
            compare_streaming(engine, server, sandbox)
        finally:
            server.stop()


try:
    main()
except NoEngine as reason:
    sys.exit(f"the benchmark needs Docker: {reason}")
