"""Servers on the loopback for sandboxes to reach, which count who connects."""

import contextlib
import functools
import http.server
import os
import select
import socket
import socketserver
import ssl
import threading


class Counting(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 512
    connections, tls = 0, None

    def get_request(self):
        connection, peer = super().get_request()
        self.connections += 1
        if self.tls:
            connection = self.tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        return connection, peer

    def handle_error(self, *_):
        """Clients here hang up on purpose."""

    @property
    def port(self):
        return self.server_address[1]

    @property
    def address(self):
        return f"{self.server_address[0]}:{self.port}"

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://{self.address}"


@contextlib.contextmanager
def serving(host, handler, certificate=None):
    with Counting((host, 0), handler) as server:
        if certificate:
            server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server.tls.load_cert_chain(certificate)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()


class Files(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass


def files_in(directory):
    return functools.partial(Files, directory=directory)


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while piece := self.request.recv(65536):
            self.request.sendall(piece)


class Resetting(socketserver.BaseRequestHandler):
    """Closing on unread bytes is a reset."""

    def handle(self):
        self.request.recv(1)
        self.request.sendall(b"part")
        self.request.recv(1 << 15, socket.MSG_PEEK | socket.MSG_WAITALL)
        self.request.close()


class Upstream(socketserver.StreamRequestHandler):
    """A company's proxy that connects to nothing: it answers a request with what it was asked."""

    def handle(self):
        asked = b"".join(iter(self.rfile.readline, b"\r\n"))
        if b"forbidden" in asked:
            self.wfile.write(b"HTTP/1.1 407 Who are you\r\n\r\n")
            return
        self.wfile.write(b"HTTP/1.0 200 Fine\r\nVia: test\r\n\r\nHTTP/1.0 200 OK\r\n\r\n" + asked)
        self.request.shutdown(socket.SHUT_WR)
        self.rfile.read()


class Tunnelling(socketserver.StreamRequestHandler):
    """A company's proxy that does connect, to the loopback alone."""

    rbufsize = 0

    def handle(self):
        first, *_ = iter(self.rfile.readline, b"\r\n")
        host, port = first.split()[1].decode().split(":")
        assert host.startswith("127.")
        with socket.create_connection((host, port)) as far:
            self.wfile.write(b"HTTP/1.1 200 Fine\r\n\r\n")
            other = {far: self.request, self.request: far}
            while piece := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(piece)


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def free_ports(count):
    """A range that is free now, below the kernel's own and apart from other workers'."""
    start = 20000 + 200 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    for first in range(start, start + 200, count):
        with contextlib.ExitStack() as held, contextlib.suppress(OSError):
            for port in range(first, first + count):
                held.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return range(first, first + count)
    raise AssertionError("no ports are free")


def span(ports):
    return f"{ports[0]}-{ports[-1]}"


ASK = """
import os, socket, sys
for destination in sys.argv[1:]:
    with socket.create_connection(("127.0.0.1", os.environ["https_proxy"].split(":")[2])) as proxy:
        proxy.sendall(f"CONNECT {destination} HTTP/1.1\\r\\n\\r\\n".encode())
        print(proxy.recv(12).decode()[-3:])
"""


def ask_proxy(sandbox, *destinations):
    """The status with which its proxy answers each."""
    return sandbox.out(argv=["python3", "-c", ASK, *destinations]).split()
