"""`./dev bench`: Cordon beside the Docker CLI, in one run. It reports, and fails nothing."""

import base64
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
from rig.host import MIB, children, descendants, memory_of, status_of
from rig.server import Server

ROUNDS = 40
JOBS_PER_ROUND = 25
STREAM_BYTES = 1024 * MIB


def timed(action):
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def http_job(server, sandbox):
    """One kept-alive connection, and so little Python that the client is not what is measured."""
    host, port = server.url.removeprefix("http://").split(":")
    connection = socket.create_connection((host, int(port)))
    body = json.dumps({"argv": ["sh", "-c", "true"]})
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
    job = http_job(server, sandbox)
    ours, theirs = [], []
    for _ in range(ROUNDS):
        theirs.append(timed(lambda: subprocess.run(peer, check=True)))
        ours += [timed(job) for _ in range(JOBS_PER_ROUND)]

    print("\n`sh -c true` in a live Docker sandbox, interleaved")
    for name, samples in [("docker exec", theirs), ("Cordon, through HTTP", ours)]:
        median, p99 = statistics.median(samples), statistics.quantiles(samples, n=100)[98]
        print(f"  {name:<22}p50 {median:7.2f} ms   p99 {p99:7.2f} ms   n = {len(samples)}")
    ratio = statistics.median(theirs) / statistics.median(ours)
    print(f"  ratio of medians: {ratio:.1f} (target: at least 30)")


def stream_through_cordon(sandbox, command):
    size, stream = 0, sandbox.stream(command, encoding="base64", timeout_ms=600_000)
    for name, data in stream:
        if name == "stdout":
            size += len(base64.b64decode(data["data"]))
    assert (size, data["status"], data["truncated"]) == (STREAM_BYTES, "exited", False), data


def stream_through_docker(engine, sandbox, command):
    peer = [*engine.command, "exec", f"cordon-{sandbox.id}", "sh", "-c", command]
    with subprocess.Popen(peer, stdout=subprocess.PIPE) as process:
        size = sum(map(len, iter(lambda: process.stdout.read(MIB), b"")))
    assert size == STREAM_BYTES


def compare_streaming(engine, server, sandbox):
    command = f"dd if=/dev/zero bs=64k count={STREAM_BYTES >> 16} 2>/dev/null"
    runner = int(engine.docker("inspect", "--format={{.State.Pid}}", f"cordon-{sandbox.id}"))
    processes = {
        "supervisor": server.supervisor,
        "broker": server.process.pid,
        "launcher": children(server.process.pid, "cordon-launch")[0],
        "runner": runner,
    }
    assert status_of(runner)["Name"] == "runner" and not descendants(runner)
    before = {name: memory_of(pid) for name, pid in processes.items()}
    ours = timed(lambda: stream_through_cordon(sandbox, command))
    peak = {name: memory_of(pid, "VmHWM") for name, pid in processes.items()}
    theirs = timed(lambda: stream_through_docker(engine, sandbox, command))

    print("\n1 GiB of streamed output")
    for name, milliseconds in [("docker exec", theirs), ("Cordon, base64 events", ours)]:
        print(f"  {name:<22}{STREAM_BYTES / milliseconds / 1000:6.0f} MB/s")
    print(f"  ratio of rates: {theirs / ours:.2f}")
    for name in processes:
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
