"""Previews: a sandbox's web app at a host name of its own."""

import json
import random
from urllib.parse import urlsplit

import pytest

from rig.host import MIB, ROOT, wait_until
from rig.secured import certify, make_authority
from rig.server import Client, Sandbox, hashed, tenants

APP = (ROOT / "tests/tools/web_app.py").read_text()
NAVIGATING = {"Upgrade-Insecure-Requests": "1"}
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Key": "a2V5"}


class Visitor:
    """It has only the link, and then the cookie."""

    def __init__(self, server, url):
        self.url, parts = url, urlsplit(url)
        self.client, self.host = Client(server.url, ca=server.ca), parts.netloc
        self.origin, self.query = f"{parts.scheme}://{parts.netloc}", parts.query
        self.token = parts.query.split("=")[1]
        self.first = self.request("GET", f"/?{self.query}", Cookie="", **NAVIGATING)
        self.cookie = self.first.headers["Set-Cookie"].split(";")[0]

    def headers(self, more):
        more = {name.replace("_", "-"): value for name, value in more.items()}
        return {"Host": self.host, "Cookie": getattr(self, "cookie", "")} | more

    def request(self, method, path, body=None, **headers):
        return self.client.request(method, path, body, self.headers(headers))

    def socket(self):
        connection = self.client.send("GET", "/socket", None, self.headers(UPGRADE))
        said = b""
        while not said.endswith(b"\r\n\r\n\x81\x06reload"):
            said += connection.sock.recv(4096) or pytest.fail(said.decode())
        assert said.startswith(b"HTTP/1.1 101 ") and b"Sec-WebSocket-Accept" in said
        return connection.sock


def start_app(sandbox, port=8000):
    sandbox.exec(argv=["python3", "-c", APP, str(port)], background=True)
    look = f"import socket; socket.create_connection(('127.0.0.1', {port}))"
    wait_until(lambda: sandbox.exec(argv=["python3", "-c", look])["exit_code"] == 0)
    return sandbox


def link(sandbox, port=8000, **fields):
    return sandbox.request("POST", "/previews", {"port": port, **fields}).ok()["url"]


def test_requests_streams_and_sockets_pass(own, serve):
    server = serve(own.policy())
    sandbox = start_app(server.create())
    visitor = Visitor(server, link(sandbox))
    assert visitor.host == f"8000-{sandbox.id}.localhost:{urlsplit(server.url).port}"
    assert (visitor.first.status, visitor.first.headers["Location"]) == (303, "/")
    target = "/echo/a%2Fb%20c?x=%26&y&z=+"
    seen = visitor.request("GET", target, Authorization="the app's").json
    assert (seen["target"], seen["headers"]["Host"]) == (target, visitor.host)
    assert seen["headers"]["Authorization"] == "the app's"
    body = random.Random(0).randbytes(3 * MIB)
    for sent in body, iter([body[:5], body[5:]]):
        connection = visitor.client.connect()
        connection.request("POST", "/", sent, visitor.headers({}))
        reply = connection.getresponse()
        assert (reply.status, reply.read() == body) == (201, True)
    head = visitor.request("HEAD", "/")
    assert (head.body, int(head.headers["Content-Length"]) > 100) == (b"", True)

    events = visitor.client.send("GET", "/events", None, visitor.headers({})).getresponse()
    assert events.readline() == b"first\n"
    sandbox.out("touch go")
    assert events.read() == b"second\n"
    check_socket(visitor.socket())
    wait_until(lambda: len(sandbox.request("GET", "/jobs").ok()["jobs"]) == 1)


def test_an_app_may_answer_early_or_with_no_body(local, serve):
    server = serve(local.policy())
    visitor = Visitor(server, link(start_app(server.create())))
    body = random.Random(0).randbytes(8 * MIB)
    assert visitor.request("PUT", "/", body).body == body
    assert visitor.request("PUT", "/refuse", b"x").body == b"too large"
    # With so much unread, the app's kernel may reset the connection before we read its answer.
    assert visitor.request("PUT", "/refuse", body).status in (413, 503)
    for method, path in ("GET", "/unchanged"), ("HEAD", "/events"):
        sock = visitor.client.send(
            method, path, None, visitor.headers({"Connection": "close"})
        ).sock
        assert sock.makefile("rb").read().partition(b"\r\n\r\n")[1:] == (b"\r\n\r\n", b"")


def test_more_requests_than_a_sandbox_has_jobs_wait_their_turn(local, serve):
    server = serve(local.policy())
    visitor = Visitor(server, link(start_app(server.create())))
    sockets = [visitor.socket() for _ in range(2)]
    asked = [visitor.client.send("GET", "/slow", None, visitor.headers({})) for _ in range(100)]
    assert [each.getresponse().read() for each in asked] == [b"slow"] * 100
    for socket in sockets:
        check_socket(socket)


def check_socket(socket):
    with socket:
        for size in 1, 40_000, 200_000, 3:
            socket.sendall(message := random.Random(size).randbytes(size))
            back = b""
            while len(back) < size:
                back += socket.recv(size) or pytest.fail("it hung up")
            assert back == message


def test_the_app_never_gets_the_token(local, serve):
    server = serve(local.policy())
    sandbox = start_app(server.create())
    visitor = Visitor(server, link(sandbox))
    assert "HttpOnly" in visitor.first.headers["Set-Cookie"]
    direct = visitor.request("GET", f"/echo?a=1&{visitor.query}&b=2", Cookie="", Accept="text/html")
    assert visitor.request("POST", f"/?{visitor.query}", b"form", **NAVIGATING).body == b"form"
    assert direct.json["target"] == "/echo?a=1&b=2" and "Set-Cookie" in direct.headers
    mixed = visitor.request(
        "GET", "/echo", Cookie=f"a=1; {visitor.cookie}; b=2", Referer=visitor.url
    )
    assert mixed.json["headers"]["Cookie"] == "a=1; b=2"
    assert visitor.request("GET", "/sw.js", Service_Worker="script").status == 403
    away = visitor.request("GET", f"//evil.test/?{visitor.query}", **NAVIGATING)
    assert away.headers["Location"] == "/.//evil.test/"
    assert visitor.token not in sandbox.out("cat seen") + server.log + json.dumps(server.audit())
    assert visitor.request("GET", "/cookies").headers.get_all("Set-Cookie") == [
        "a=1; Path=/",
        "b=2",
    ]
    assert [(each["port"], each["ttl_ms"]) for each in server.audit("preview")] == [
        (8000, 3_600_000)
    ]


def test_a_token_opens_one_port_and_nothing_else(local, serve):
    server = serve(local.policy() | tenants(ann={}, bob={}) | {"origins": ["*"]})
    ann = server.with_key("ann")
    sandbox, second = start_app(start_app(ann.create()), 8001), start_app(ann.create())
    visitor = Visitor(server, link(sandbox))
    usual = sandbox.request("POST", "/tokens").ok()["token"]
    assert visitor.request("GET", "/").status == 200
    for host, token in [
        (visitor.host.replace("8000-", "8001-"), visitor.token),
        (visitor.host.replace(sandbox.id, second.id), visitor.token),
        (visitor.host, visitor.token[:-2] + "xx"),
        (visitor.host, usual),
        (visitor.host, "ann"),
        (visitor.host, ""),
    ]:
        assert visitor.request("GET", f"/?cordon_token={token}", Host=host, Cookie="").status == 401
    holder = Sandbox(server.with_key(visitor.token), sandbox.id)
    holder.request("GET").refused(401, "preview")
    holder.request("POST", "/connect", {"port": 8000}).refused(401, "preview")
    Sandbox(server.with_key(usual), sandbox.id).request("POST", "/previews", {"port": 1}).refused(
        403
    )
    Sandbox(server.with_key("bob"), sandbox.id).request("POST", "/previews", {"port": 1}).refused(
        404
    )
    sandbox.request("POST", "/previews", {"port": 1, "ttl_ms": 10**9}).refused(403, "ttl_ms")

    # The API is not at a preview's host, and takes no preview's page, even with a key and a star.
    assert b"WebSocket" in visitor.request("GET", "/v1/sandboxes", Authorization="Bearer ann").body
    ann.request("GET", "/v1/sandboxes", None, {"Origin": visitor.origin}).refused(403, "preview")
    ann.request("GET", "/v1/sandboxes", None, {"Origin": "http://app.localhost"}).ok()
    for headers in {"Origin": "http://other.test"}, {"Sec_Fetch_Site": "same-site"}:
        assert visitor.request("GET", "/", **headers).status == 403
    assert visitor.request("GET", "/", Origin=visitor.origin).status == 200


def test_a_token_expires_and_dies_with_its_key(local, serve):
    server = serve(local.policy() | tenants(ann={}))
    sandbox = start_app(server.with_key("ann").create())
    lasting, brief = (Visitor(server, link(sandbox, ttl_ms=ms)) for ms in [600_000, 1500])
    with brief.socket() as socket:
        assert socket.recv(1) == b""
    assert b"has expired" in brief.request("GET", "/").body
    server.replace("core")
    with lasting.socket() as socket:
        server.reload(
            local.policy() | {"tenants": {"ann": {"keys": [hashed("ann"), hashed("new")]}}}
        )
        socket.sendall(b"x")
        assert socket.recv(1) == b"x"
        server.reload(local.policy() | {"tenants": {"ann": {"keys": [hashed("new")]}}})
        assert socket.recv(1) == b""
    assert b"revoked" in lasting.request("GET", "/").body


def test_a_visitor_is_told_what_is_wrong(local, serve):
    server = serve(local.policy())
    sandbox = start_app(server.create())
    for port, path, words in (8001, "/", b"nothing listens"), (8000, "/broken", b"not valid HTTP"):
        reply = Visitor(server, link(sandbox, port)).request("GET", path)
        assert (reply.status, reply.headers["Content-Type"][:10]) == (503, "text/plain")
        assert words in reply.body
    visitor = Visitor(
        server, server.cordon("port", "--preview", "--ttl=5m", sandbox.id, "8000").stdout.strip()
    )
    assert b"not a preview's token" in visitor.request("GET", "/?cordon_token=cut").body
    # A keyless server's connection serves a visitor and then the owner, each as themselves.
    connection = visitor.client.connect()
    for path, headers in [("/", visitor.headers({})), ("/v1/sandboxes", {})] * 2:
        connection.request("GET", path, None, headers)
        reply = connection.getresponse()
        assert (reply.status, bool(reply.read())) == (200, True)
    sandbox.remove()
    assert visitor.request("GET", "/").status == 404


def test_a_real_domain_with_tls(local, serve, folder):
    authority = make_authority(folder)
    both = certify(authority, "both", "DNS:*.preview.test,IP:127.0.0.1")
    both.chmod(0o600)
    top = {"tls": {"certificate": str(both), "key": str(both)}, "preview_domain": "Preview.test"}
    server = serve(local.policy() | tenants(ann={}) | top)
    server.ca = str(authority)
    sandbox = start_app(server.with_key("ann").create())
    visitor = Visitor(server, link(sandbox))
    assert visitor.url.startswith(f"https://8000-{sandbox.id}.preview.test:")
    [cookie] = visitor.first.headers.get_all("Set-Cookie")
    assert cookie.startswith("__Host-") and "Secure" in cookie
    assert visitor.request("GET", "/echo").json["headers"]["X-Forwarded-Proto"] == "https"
    assert visitor.request("GET", "/", Cookie=visitor.cookie.removeprefix("__Host-")).status == 401
    assert visitor.request("GET", "/", Host=f"8000-{sandbox.id}.localhost").status == 404
    check_socket(visitor.socket())


ATTEMPTS = """
const [api, other, done] = arguments;
const read = (url, options) => fetch(url, {credentials: "include", ...options})
  .then((reply) => reply.text(), () => "");
const include = (src) => new Promise((end) => document.head.append(Object.assign(
  document.createElement("script"),
  {src, onload: () => end(window.stolen), onerror: () => end("")})));
const listen = (url) => new Promise((end) => Object.assign(new WebSocket(url.replace("http", "ws")),
  {onmessage: (event) => end(event.data), onerror: () => end("")}));
const frame = (src) => new Promise((end) => {
  const it = Object.assign(document.createElement("iframe"), {src});
  it.onload = () => { try { end(it.contentWindow.document.body.innerHTML); } catch { end(""); } };
  document.body.append(it);
});
const run = {method: "POST", body: '{"command": "true"}'};
Promise.all([read(other + "/secret.js"), include(other + "/secret.js"), listen(other + "/socket"),
  frame(other + "/"), read(api + "/v1/sandboxes"), read(api + "/v1/run", run),
  read(api + "/v1/run", {...run, mode: "no-cors"})]).then(done);
"""


@pytest.mark.browser
def test_a_browser_gets_live_reload_and_its_scripts_get_nothing_else(browser, local, serve):
    """The server has no key, and allows localhost's pages."""
    server = serve(local.policy() | {"origins": ["localhost"], "preview_domain": "p.localhost"})
    urls = [link(start_app(server.create())) for _ in range(2)]
    victim, attacker = (url.split("/?")[0] for url in urls)
    for url in urls:
        browser.open(url)
        browser.wait_for("#said", "reload")
        assert "token" not in browser.driver.execute_script(
            "return document.URL + document.cookie + document.referrer"
        )
    assert browser.driver.execute_async_script(ATTEMPTS, server.url, victim) == [""] * 7
    assert not [each for each in server.audit("job") if each["argv"][-1] == "true"]
    # The control: the same attempts succeed on its own preview.
    assert all(browser.driver.execute_async_script(ATTEMPTS, server.url, attacker)[:4])
