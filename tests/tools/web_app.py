"""A web app for a sandbox, on the port that is named. It notes each request in `seen`."""

import base64
import hashlib
import http.server
import json
import os
import sys
import time

PAGE = b"""<!doctype html><p id="said"></p><script>
const socket = new WebSocket(location.origin.replace("http", "ws") + "/socket");
socket.onmessage = (event) => { said.textContent = event.data; };
</script>"""
GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class App(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, body, status=200, *headers):
        self.send_response(status)
        # As dev servers do.
        self.send_header("Access-Control-Allow-Origin", self.headers["Origin"] or "*")
        self.send_header("Access-Control-Allow-Credentials", "true")
        for header in headers or [("Content-Length", len(body))]:
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def talk(self):
        key = hashlib.sha1(f"{self.headers['Sec-WebSocket-Key']}{GUID}".encode()).digest()
        accept = "Sec-WebSocket-Accept", base64.b64encode(key).decode()
        self.answer(
            b"\x81\x06reload", 101, ("Connection", "Upgrade"), ("Upgrade", "websocket"), accept
        )
        while piece := self.rfile.read1(65536):
            self.wfile.write(piece)

    def do_GET(self):
        request = json.dumps({"target": self.path, "headers": dict(self.headers)})
        with open("seen", "a") as seen:
            print(request, file=seen)
        if self.path == "/socket":
            self.talk()
        elif self.path == "/events":
            self.answer(b"first\n", 200, ("Connection", "close"))
            while not os.path.exists("go"):
                time.sleep(0.01)
            self.wfile.write(b"second\n")
        elif self.path == "/cookies":
            cookies = ["a=1; Domain=localhost; Path=/", "cordon-preview-1=x", "b=2"]
            self.answer(b"", 204, *(("Set-Cookie", each) for each in cookies))
        elif self.path == "/unchanged":
            self.answer(b"", 304, ("ETag", "1"))
        elif self.path == "/slow":
            time.sleep(0.1)
            self.answer(b"slow")
        elif self.path == "/broken":
            self.wfile.write(b"no HTTP\r\n\r\n")
        elif self.path == "/secret.js":
            self.answer(b"window.stolen = 'private'")
        else:
            self.answer(request.encode() if "echo" in self.path else PAGE)

    do_HEAD = do_GET

    def do_PUT(self):
        """Answers before it has read the body: with a refusal, or with each piece."""
        if self.path == "/refuse":
            self.answer(b"too large", 413)
            return
        left = int(self.headers["Content-Length"])
        self.answer(b"", 200, ("Content-Length", left))
        while left and (piece := self.rfile.read1(left)):
            left -= self.wfile.write(piece)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Transfer-Encoding" in self.headers and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.answer(body, 201)


http.server.ThreadingHTTPServer.request_queue_size = 128
http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), App).serve_forever()
