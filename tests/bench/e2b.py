"""A sandbox, a command and a kill through E2B's SDK, beside the same SDK with no sandbox at all."""

import contextlib
import http.server
import json
import struct
import subprocess
import threading

from bench import latency, targets
from bench.latency import CORDON, FLOOR, Contender
from rig import clients, images
from rig.network import new_network
from rig.server import Server

# It times itself. A line names the server.
DRIVER = """
import sys, time
from e2b import Sandbox
for url in map(str.strip, sys.stdin):
    start = time.perf_counter()
    sandbox = Sandbox.create(api_url=url, sandbox_url=url)
    assert sandbox.commands.run("echo word").stdout == "word\\n" and sandbox.kill()
    print((time.perf_counter() - start) * 1000, flush=True)
"""
MADE = {"templateID": "base", "sandboxID": "a", "clientID": "a", "envdVersion": "0.6.4"}
EVENTS = {"start": {"pid": 2}, "data": {"stdout": "d29yZAo="}, "end": {"exited": True}}
FRAMES = [(0, json.dumps({"event": {name: event}})) for name, event in EVENTS.items()] + [(2, "{}")]
STREAM = b"".join(struct.pack(">BI", flags, len(text)) + text.encode() for flags, text in FRAMES)


class Canned(http.server.BaseHTTPRequestHandler):
    protocol_version, wbufsize, disable_nagle_algorithm = "HTTP/1.1", -1, True

    def answer(self, status, kind, body):
        self.send_response_only(status)
        self.send_header("Content-Type", f"application/{kind}")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        if size := self.headers["Content-Length"]:
            self.rfile.read(int(size))
        while not size and self.rfile.read(int(self.rfile.readline(), 16) + 2) != b"\r\n":
            pass
        if "Start" in self.path:
            subprocess.run(
                ["/bin/bash", "--noprofile", "-lc", "echo word"],
                check=True,
                stdout=subprocess.DEVNULL,
                env={},
            )
            self.answer(200, "connect+json", STREAM)
        else:
            self.answer(201, "json", json.dumps(MADE).encode())

    def do_DELETE(self):
        self.answer(204, "json", b"")


@contextlib.contextmanager
def canned():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Canned) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def debian_with_user(tar):
    images.debian(tar)
    clients.add_user(tar)


def start_server(run, profile):
    directory = run.new_directory()
    (directory / "state").mkdir(0o700)
    (directory / "state/images").symlink_to("/var/lib/cordon/images")
    policy = {"profiles": {"default": profile | {"mounts": []}}, "tenants": clients.TENANTS}
    return Server(directory, policy, bin_dir=run.bin_dir)


def measure(run):
    with contextlib.ExitStack() as stack:
        image = stack.enter_context(images.stored(debian_with_user, {}))
        stack.enter_context(new_network())
        in_memory = dict.fromkeys(["teardown", "retention", "scratch"])
        profiles = {
            "Cordon, with pauses": clients.ready_profile(image),
            "Cordon, in memory": clients.ready_profile(image, **in_memory),
            "Cordon, in memory, from a pool": clients.ready_profile(image, **in_memory, pool=2),
        }
        urls = {"the SDK and the command alone": stack.enter_context(canned())}
        for name, profile in profiles.items():
            stack.callback((server := start_server(run, profile)).stop)
            urls[name] = server.url
        command = [clients.place_of("e2b-2.68") / "bin/python", "-c", DRIVER]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        driver = stack.enter_context(
            subprocess.Popen(command, env=clients.e2b_variables(server), **pipes)
        )

        def sample(url):
            print(url, file=driver.stdin, flush=True)
            return float(driver.stdout.readline())

        contenders = [
            Contender(name, CORDON if "Cordon" in name else FLOOR, lambda url=url: sample(url))
            for name, url in urls.items()
        ]
        latency.interleave(contenders, run.size(40, brief=5))

    latency.show("Sandbox.create(), a command and kill()", contenders)
    shares = {each.name: 1 - latency.ratio(contenders[0], each) for each in contenders[1:]}
    for name, share in shares.items():
        print(f"  the server's share, {name.removeprefix('Cordon, ')}: {share:.2f}")
    targets.at_most("the server's share, from a pool", shares[contenders[-1].name], 0.5)
