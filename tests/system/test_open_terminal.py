"""Open Terminal's API, as Open WebUI's server and its page use it."""

import json
import struct

import pytest

from rig import clients
from rig.host import MIB
from rig.network import new_network
from rig.server import tenants

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
}
TEXT, BINARY, CLOSE, PING = 0x81, 0x82, 0x88, 0x89


@pytest.fixture
def server(local, serve):
    return serve(local.policy() | tenants(webui={}, other={}))


def user(server, name, chat="chat", key="webui"):
    def request(method, path, body=None, **headers):
        headers |= {"X-User-Id": name, "X-Session-Id": chat}
        return server.with_key(key).request(method, f"/open-terminal{path}", body, headers)

    return request


@pytest.mark.root
@pytest.mark.clients
def test_open_webuis_own_client(local, serve, folder):
    with new_network():
        server = serve(local.policy() | tenants(webui={}))
        env = clients.without_proxy(
            DATA_DIR=str(folder),
            STATIC_DIR=str(folder / "static"),
            WEBUI_SECRET_KEY="k" * 32,
            OFFLINE_MODE="true",
            FROM_INIT_PY="true",
            USE_SLIM_DOCKER="true",
        )
        said = clients.run_in(
            "open-webui", "open_webui_client.py", f"{server.url}/open-terminal", "webui", env=env
        )
        assert len(said.splitlines()[-1].split()) == 12
        assert sorted(each["name"] for each in server.with_key("webui").sandboxes()) == [
            "open-webui-ann",
            "open-webui-bob",
        ]


def test_setting_up_and_polling_start_no_sandbox(server):
    ann, stranger = user(server, "ann"), user(server, "ann", key="wrong")
    assert stranger("GET", "/api/config").ok()["features"]["terminal"]
    assert "/execute" in stranger("GET", "/openapi.json").ok()["paths"]
    assert stranger("GET", "/system").json == {"detail": "the key is not valid"}
    assert ann("GET", "/api/v1/policies").status == 404
    assert ann("GET", "/system").ok()["prompt"] and ann("GET", "/execute").ok() == []
    assert server.with_key("webui").sandboxes() == []


def test_no_two_users_or_tenants_share_anything(server):
    names = ["ann", "Ann", "ann@example.com", "a" * 300, "a" * 301, "../ann", ""]
    users = [*(user(server, name) for name in names), user(server, "ann", key="other")]
    job = users[0]("POST", "/execute", {"command": "sleep 600"}).ok()["id"]
    for each in users:
        assert each("GET", "/files/list").ok()["entries"] == []
        each("POST", "/files/write", {"path": "mine", "content": ""}).ok()
        assert each("GET", f"/execute/{job}/status").status == (200 if each is users[0] else 404)


def test_the_file_panel_and_a_chats_folder(server):
    ann, elsewhere = user(server, "ann"), user(server, "ann", chat="other")
    assert ann("POST", "/files/mkdir", {"path": "a b"}).ok()["path"] == "/workspace/a b"
    ann("POST", "/files/cwd", {"path": "a b"}).ok()
    assert ann("GET", "/files/cwd").ok() == {"cwd": "/workspace/a b", "home": "/workspace"}
    assert elsewhere("GET", "/files/cwd").ok()["cwd"] == "/workspace"
    page = b"<script>\0" * MIB
    head = b'--bb\r\nContent-Disposition: form-data; name="file"; filename="../x.html"\r\n\r\n'
    form = {"Content-Type": "multipart/form-data; boundary=bb"}
    sent = ann("POST", "/files/upload?directory=up", head + page + b"\r\n--bb--\r\n", **form).ok()
    assert sent == {"path": "/workspace/a b/up/x.html", "size": len(page)}
    for path in "/files/view?path=up/x.html", "/files/serve/workspace/a%20b/up/x.html":
        reply = ann("GET", path)
        assert (reply.body == page, reply.headers["Content-Type"]) == (
            True,
            "application/octet-stream",
        )
    assert ann("GET", "/files/read?path=up/x.html").status == 415
    ann("POST", "/files/move", {"source": "up/x.html", "destination": "x.png"}).ok()
    assert ann("GET", "/files/read?path=x.png").headers["Content-Type"] == "image/png"
    ann("POST", "/files/write", {"path": "note", "content": "a\nb a\nc"}).ok()
    assert ann("POST", "/files/move", {"source": "note", "destination": "x.png"}).status == 409
    change = {"path": "note", "replacements": [{"target": "a", "replacement": "z"}]}
    assert ann("POST", "/files/replace", change).status == 400
    change["replacements"][0]["allow_multiple"] = True
    ann("POST", "/files/replace", change).ok()
    lines = ann("GET", "/files/read?path=note&start_line=2&end_line=2").ok()
    assert (lines["content"], lines["total_lines"]) == ("b z\n", 3)
    ann("DELETE", "/files/delete?path=up").ok()
    assert [(each["name"], each["type"]) for each in ann("GET", "/files/list").ok()["entries"]] == [
        ("note", "file"),
        ("x.png", "file"),
    ]
    assert "preview" in ann("GET", "/proxy/8000/").json["detail"]
    done = ann("POST", "/execute?wait=60&tail=2", {"command": "seq 5; pwd; exit 3", "odd": 1}).ok()
    assert (done["output"][0]["data"], done["exit_code"]) == ("5\r\n/workspace/a b\r\n", 3)
    assert (
        ann("GET", f"/execute/{done['id']}/status?offset={done['next_offset']}").ok()["output"]
        == []
    )
    assert ann("POST", f"/execute/{done['id']}/input", {"input": "a"}).status == 400
    assert (len(ann("GET", "/execute").ok()), elsewhere("GET", "/execute").ok()) == (1, [])


def test_a_chat_outlives_its_folder_and_the_server_an_edit(server):
    ann = user(server, "ann")
    ann("POST", "/files/write", {"path": "d/note", "content": "0"}).ok()
    ann("POST", "/files/cwd", {"path": "d"}).ok()
    for number in range(20):
        change = {"target": str(number), "replacement": str(number + 1)}
        ann("POST", "/files/replace", {"path": "note", "replacements": [change]}).ok()
        assert ann("GET", "/execute").ok() == []
    ann("DELETE", "/files/delete?path=/workspace/d").ok()
    done = ann("POST", "/execute?wait=60", {"command": "pwd"}).ok()
    assert done["output"][0]["data"] == "/workspace\r\n"


class Socket:
    def __init__(self, server, shell, name="ann", key="webui"):
        path = f"/open-terminal/api/terminals/{shell}?user_id={name}"
        self.connection = server.send("GET", path, None, UPGRADE)
        self.file = self.connection.sock.makefile("rb")
        assert b"Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in b"".join(
            iter(self.file.readline, b"\r\n")
        )
        if key:
            self.send(TEXT, json.dumps({"type": "auth", "token": key}).encode())

    def send(self, first, payload, size=None):
        head = struct.pack(">BBQ4B", first, 0xFF, size or len(payload), *[1] * 4)
        self.connection.sock.sendall(head + bytes(each ^ 1 for each in payload))

    def rest(self):
        """All that comes before the close, and its code."""
        heard = b""
        while True:
            first, size = self.file.read(2)
            size = int.from_bytes(self.file.read({126: 2, 127: 8}[size])) if size > 125 else size
            if first == CLOSE:
                return heard, int.from_bytes(self.file.read(size)[:2])
            heard += self.file.read(size)


def test_a_shell_over_a_websocket(clock, server):
    ann = user(server, "ann")
    shell = ann("POST", "/api/terminals").ok()["id"]
    assert [each["id"] for each in ann("GET", "/api/terminals").ok()] == [shell]
    assert ann("GET", "/execute").ok() == []
    for name, key, code in ("ann", "wrong", 4001), ("bob", "webui", 4004), ("ann", "other", 4004):
        assert Socket(server, shell, name, key).rest() == (b"", code)
    silent, typing, large = (Socket(server, shell, key=key) for key in [None, None, "webui"])
    typing.send(BINARY, b"exit\n")
    large.send(BINARY, b"", size=2**63)
    assert (typing.rest(), large.rest()[1]) == ((b"", 4001), 1008)
    clock.skip(11)
    assert silent.rest() == (b"", 4001)
    socket = Socket(server, shell)
    socket.send(TEXT, b'{"type": "resize", "rows": 31, "cols": 99}')
    socket.send(TEXT, b'{"type": "ping"}')
    socket.send(BINARY - 0x80, b"stty size; ")
    socket.send(PING, b"pong!")
    socket.send(0x80, b"seq 300000; exit\n")
    heard, code = socket.rest()
    assert b"31 99\r\n" + b"".join(b"%d\r\n" % (i + 1) for i in range(300000)) in heard
    assert (b"pong!" in heard, code, ann("GET", f"/api/terminals/{shell}").status) == (
        True,
        1000,
        404,
    )
