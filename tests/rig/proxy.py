"""A proxy that makes a real engine drop restrictions, misstate its version or stall."""

import contextlib
import itertools
import json
import re
import socket
import socketserver
import threading


class Proxy(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, path, engine):
        super().__init__(str(path), Forwarder)
        self.engine, self.request_lines = engine, []
        self.edit = self.version = self.stalls_on = self.hides = self.on_request = self.info = None


class Forwarder(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        proxy = self.server
        head = b"".join(itertools.takewhile(bytes.strip, self.rfile)).decode()
        if not head:
            return
        length = re.search(r"Length: (\d+)", head)
        body = self.request.recv(int(length[1]), socket.MSG_WAITALL) if length else b""
        proxy.request_lines.append(head.splitlines()[0])
        if proxy.on_request:
            proxy.on_request(head)
        if proxy.stalls_on and proxy.stalls_on in head:
            self.request.recv(1)
            return
        if proxy.hides and proxy.hides in head:
            self.wfile.write(b'HTTP/1.0 404 Not Found\r\n\r\n{"message": "hidden"}')
            return
        if proxy.version and "/_ping" in head:
            self.wfile.write(f"HTTP/1.0 200 OK\r\napi-version: {proxy.version}\r\n\r\n".encode())
            return
        if proxy.info and "/info " in head:
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{json.dumps(proxy.info)}".encode())
            return
        if proxy.edit and "/containers/create" in head:
            settings = json.loads(body)
            proxy.edit(settings, settings["HostConfig"])
            body = json.dumps(settings).encode()
        if proxy.version:
            head = re.sub(r"/v1\.\d+", "", head, count=1)
        head = re.sub(r"Length: \d+", f"Length: {len(body)}", head)
        with socket.socket(socket.AF_UNIX) as engine:
            engine.connect(proxy.engine)
            engine.sendall(head.encode() + b"\r\n" + body)
            threading.Thread(target=pump, args=(self.request, engine), daemon=True).start()
            pump(engine, self.request)


def pump(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def engine_proxy(path, engine):
    with Proxy(path, engine.socket) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        yield proxy
        proxy.shutdown()
