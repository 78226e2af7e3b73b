"""A tenant who takes all that it can, for a test and a benchmark of the tenant next to it."""

import collections
import contextlib
import json
import multiprocessing
import re
import select
import socket
import time

from rig.server import tenants

LONGEST_S = 600
CONNECTIONS = 16

# Each prints "hit" once the kernel has refused it, and then keeps what it has and asks for more.
PRELUDE = f"""
import ctypes, errno, fcntl, os, signal, time
libc, end = ctypes.CDLL(None, use_errno=True), time.time() + {LONGEST_S}
def press(take, refusals):
    told = False
    while time.time() < end:
        try:
            take()
        except OSError as error:
            assert error.errno in refusals, error
            told = told or os.write(1, b"hit")
"""

HOGS = {
    "pids": """
def take():
    if not os.fork():
        time.sleep(end - time.time())
        os._exit(0)
press(take, [errno.EAGAIN])
""",
    "memory": """
def take():
    if not os.fork():
        held = b"x" * (512 << 20)
        os._exit(0)
    if os.wait()[1] == signal.SIGKILL:
        raise OSError(errno.ENOMEM, "killed")
press(take, [errno.ENOMEM])
""",
    "disk": """
file = os.open("full", os.O_WRONLY | os.O_CREAT)
press(lambda: os.write(file, bytes(1 << 16)), [errno.ENOSPC])
""",
    "inotify": """
def take():
    if libc.inotify_init() < 0:
        number = ctypes.get_errno()
        os.close(os.dup(0))  # The same errno means a full table of descriptors.
        raise OSError(errno.EUSERS if number == errno.EMFILE else number, "inotify")
press(take, [errno.EUSERS])
""",
    "pipes": """
def take():
    ends = os.pipe()
    if fcntl.fcntl(ends[0], fcntl.F_GETPIPE_SZ) < 1 << 16:
        os.close(ends[0]), os.close(ends[1])
        raise OSError(errno.ENOBUFS, "a small pipe")
    try:
        fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, 1 << 20)
    except PermissionError:
        pass
press(take, [errno.ENOBUFS])
""",
}

# Prints whether it got 16 inotify instances, and the smallest of 16 pipes.
SHARE = """
import ctypes, fcntl, os
print(all(ctypes.CDLL(None).inotify_init() >= 0 for _ in range(16)),
      min(fcntl.fcntl(os.pipe()[0], fcntl.F_GETPIPE_SZ) for _ in range(16)))
"""
FULL_SHARE = "True 65536\n"


def policy_with(profile):
    """No limit is waived, so each hog is held by one that its sandbox has attested."""
    assert "allow_unenforced" not in profile
    small = profile | {"memory": "128m", "cpus": 0.1, "pids": 32, "max_stream": "1024g"}
    noisy = {"profiles": ["small"], "max_sandboxes": 10, "max_jobs": 16}
    victim = {"max_rate": "none"}
    return {"profiles": {"default": profile, "small": small}} | tenants(noisy=noisy, victim=victim)


def start_hog(client, name):
    stream = client.create().stream(
        argv=["python3", "-c", PRELUDE + HOGS[name]], timeout_ms=LONGEST_S * 1000
    )
    said = next(event for event in stream if event[0] != "start")
    assert said == ("stdout", {"data": "hit"}), (name, said)
    return stream


def raw_request(client, path, fields):
    body = json.dumps(fields)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {client.key}"
    return f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def flood(address, requests, parent):
    """Sends each request again as soon as it is answered. Runs in a process of its own."""
    tally, pending = collections.Counter(), {}

    def send(connection, request):
        connection.sendall(request)
        pending[connection] = request

    for request in requests:
        send(socket.create_connection(address), request)
    end = time.monotonic() + LONGEST_S
    while time.monotonic() < end:
        if parent.poll():
            if parent.recv() == "stop":
                break
            parent.send(tally)
        for connection in select.select(pending, [], [], 0.1)[0]:
            data = b""
            with contextlib.suppress(ConnectionError):
                data = connection.recv(1 << 20)
            tally["bytes"] += len(data)
            if data.startswith(b"HTTP/1.1 "):
                quota = re.search(rb'"message":"(max_\w+)', data)
                tally["requests"] += 1
                tally[quota[1].decode() if quota else data[9:12].decode()] += 1
            if not data or b"Connection: close" in data[:400]:
                send(socket.create_connection(address), pending.pop(connection))
                connection.close()
            elif data.endswith(b"}\n"):
                send(connection, pending[connection])
    parent.send(tally)


class Flood:
    def __init__(self, client, requests):
        host, port = client.url.removeprefix("http://").split(":")
        self.ours, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=flood, args=((host, int(port)), requests, theirs), daemon=True
        )
        self.process.start()
        theirs.close()

    def tally(self):
        self.ours.send("tally")
        return self.ours.recv()

    def stop(self):
        self.ours.send("stop")
        tally = self.ours.recv()
        self.process.join()
        return tally


@contextlib.contextmanager
def noise(server):
    """Every limit has been hit on entry. Gives a dict of the floods, with their counts on exit."""
    client, report = server.with_key("noisy"), {"floods": []}
    with contextlib.ExitStack() as stack:
        hogs = [stack.enter_context(contextlib.closing(start_hog(client, name))) for name in HOGS]
        loud, busy = client.create(), client.create()
        endless = {"argv": ["yes"], "timeout_ms": LONGEST_S * 1000}
        stack.callback(loud.stream(**endless).close)  # This one is never read.
        output = raw_request(client, f"{loud.path}/exec", endless | {"stream": True})
        jobs = raw_request(client, f"{busy.path}/exec", {"command": "true"})
        runs = raw_request(client, "/v1/run", {"command": "true"})
        started = time.monotonic()
        for name, requests in [("output", [output]), ("requests", [jobs, runs] * CONNECTIONS)]:
            running = Flood(client, requests)
            report["floods"].append(running)
            stack.callback(lambda name=name, it=running: report.update({name: it.stop()}))
        yield report
        report["seconds"] = time.monotonic() - started
        # A hog that had ended would have sent its result.
        assert not select.select([hog.socket for hog in hogs], [], [], 0)[0]
