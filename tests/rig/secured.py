"""A host that wants a credential, with a private CA, which tells what it was sent."""

import contextlib
import functools
import gzip
import http.server
import json
import shutil
import subprocess
import threading
import time
from urllib.parse import parse_qs, urlsplit

from rig.host import BUILD
from rig.origin import Files, serving

EC = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"


def make_authority(folder, name="ca"):
    command = f"openssl req -x509 {EC} -subj /CN={name} -keyout {name}.key -out {name}.pem"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.pem"


def certify(authority, name, hosts, days=1, purpose="serverAuth"):
    """A file with the key and the certificate. `hosts` is as in DNS:a.test,IP:127.0.0.2."""
    script = f"""
        openssl req {EC} -subj /CN=host -keyout {name} -addext subjectAltName={hosts} \
            -addext extendedKeyUsage={purpose} |
        openssl x509 -req -CA {authority} -CAkey {authority.with_suffix(".key")} -days {days} \
            -copy_extensions copy >> {name}"""
    subprocess.run(["sh", "-ec", script], cwd=authority.parent, check=True, capture_output=True)
    return authority.parent / name


def with_test_resolver(bin_dir):
    """Its proxy takes api.host2.test for 127.0.0.2, and can reach only the loopback."""
    shutil.copy(BUILD / "tests/proxy-resolving", bin_dir / "cordon-proxy")
    return bin_dir


class Telling(Files):
    """The server's `seen` gets each request. Paths that it does not know are files."""

    def parse_request(self):
        is_good = super().parse_request()
        if is_good:
            self.server.seen.append((self.command, self.path, self.headers))
        return is_good

    def answer(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            if value is not None:
                self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def chunk(self, piece):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def pieces(self):
        if left := int(self.headers.get("Content-Length", 0)):
            while left and (piece := self.rfile.read(min(left, 1 << 16))):
                left -= len(piece)
                yield piece
        while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
            yield self.rfile.read(size + 2)[:-2]
        if "Transfer-Encoding" in self.headers:
            self.rfile.readline()

    def do_POST(self):
        if self.path != "/ignore":
            self.answer(str(sum(map(len, self.pieces()))).encode())
        else:
            self.answer(status=404)

    def do_GET(self):
        url = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        echo = json.dumps(self.headers.items()).encode()
        if url.path == "/echo":
            self.answer(echo, X_Echo=self.headers["Authorization"])
        elif url.path == "/drip":
            self.answer(Content_Length=None, Transfer_Encoding="chunked")
            for at in range(0, len(echo), size := int(query["size"])):
                self.chunk(echo[at : at + size])
                time.sleep(0.001)
            self.chunk(b"")
        elif url.path == "/close":
            self.answer(echo, Content_Length=None, Connection="close")
        elif url.path == "/gzip":
            self.answer(b"" if query else gzip.compress(echo), Content_Encoding="gzip")
        elif url.path == "/redirect":
            self.answer(status=302, Location=query["to"])
        elif url.path == "/events":
            self.answer(Content_Length=None, Transfer_Encoding="chunked")
            self.chunk(b"first s")
            self.server.gate.wait(60)
            self.chunk(b"econd")
            self.chunk(b"")
        elif url.path == "/zeros":
            self.answer(Content_Length=int(query["mib"]) << 20)
            for _ in range(int(query["mib"])):
                self.wfile.write(bytes(1 << 20))
        elif url.path == "/socket":
            self.answer(status=101, Content_Length=None, Connection="Upgrade", Upgrade="websocket")
            self.wfile.write(self.rfile.readline() + echo + b"\n")
            self.close_connection = True
        else:
            http.server.SimpleHTTPRequestHandler.do_GET(self)


@contextlib.contextmanager
def telling(address, certificate, directory):
    with serving(address, functools.partial(Telling, directory=directory), certificate) as server:
        server.seen, server.gate = [], threading.Event()
        server.name = f"api.host{address.split('.')[3]}.test:{server.port}"
        yield server
        server.gate.set()
