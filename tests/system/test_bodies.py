"""A body is decoded or refused, and a large one holds up nobody else."""

import base64
import gzip
import io
import json
import os
import select
import tarfile
import zlib

import pytest

from rig.host import MIB, wait_until
from rig.server import tenants
from rig.tools import rpc

GZIP = {"Content-Encoding": "gzip"}


def put(sandbox, body, headers, route="files", path="file"):
    return sandbox.client.request("PUT", f"{sandbox.path}/{route}?path={path}", body, headers)


def test_a_compressed_upload_is_decoded(sandbox):
    content = os.urandom(MIB) + bytes(3 * MIB)
    whole = gzip.compress(content, 1)
    for body, coding in [
        (whole, "gzip"),
        (iter([whole[:1], whole[1:-1], whole[-1:]]), "identity, X-GZIP"),
        (gzip.compress(content[:9]) + gzip.compress(content[9:], 1), "gzip"),
        (zlib.compress(content, 1), "deflate"),
        (content, "identity"),
    ]:
        sandbox.put("file", b"old").ok()
        put(sandbox, body, {"Content-Encoding": coding}).ok()
        assert sandbox.get("file").body == content
    put(sandbox, gzip.compress(b""), GZIP).ok()
    assert sandbox.get("file").body == b""


def test_what_is_not_the_file_is_never_stored(sandbox):
    whole = gzip.compress(os.urandom(200_000))
    chunked = b"3\r\nnew\r\n0\r\n\r\n"
    sandbox.put("file", b"old").ok()
    for body, headers, status, word in [
        (whole[:-1], GZIP, 400, "cut short"),
        (b"", GZIP, 400, "cut short"),
        (whole[:-8] + bytes(4) + whole[-4:], GZIP, 400, "corrupt"),
        (whole + b"more", GZIP, 400, "corrupt"),
        (b"new", GZIP, 400, "corrupt"),
        (whole, {"Content-Encoding": "br"}, 415, "br"),
        (gzip.compress(whole), {"Content-Encoding": "gzip, gzip"}, 415, "once"),
        (whole, {"Content-Encoding": "identity", "content-encoding": "zstd"}, 415, "zstd"),
        (chunked, {"Transfer-Encoding": "gzip, chunked"}, 415, "Transfer-Encoding"),
        (
            b"--a\r\n\r\nnew\r\n--a--",
            {"Content-Type": "multipart/form-data; boundary=a"},
            415,
            "-T",
        ),
        (b"new", {"Content-Range": "bytes 3-5/6"}, 400, "Content-Range"),
        (b"new", {"If-None-Match": "*"}, 400, "If-None-Match"),
    ]:
        put(sandbox, body, headers).refused(status, word)
        assert sandbox.get("file").body == b"old"


def test_every_route_decodes(local, serve):
    server = serve(local.policy() | {"tools_route": True})
    sandbox = server.create()

    def post(path, body):
        return server.request("POST", path, gzip.compress(json.dumps(body).encode()), GZIP).ok()

    assert post("/v1/run", {"command": "wc -c", "stdin": "x" * MIB})["stdout"] == f"{MIB}\n"
    assert post("/tools", {"tool": "get_info"})["cwd"]
    assert post("/mcp", rpc("tools/list"))["result"]["tools"]
    assert post(sandbox.path + "/renew", {})["id"] == sandbox.id

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("inside"))
    put(sandbox, archive.getvalue(), GZIP, "archive", "folder").ok()
    assert sandbox.out("ls folder") == "inside\n"


def test_compressed_input_arrives_while_its_request_is_open(local, serve):
    server = serve(local.policy())
    sandbox = server.create()
    job = sandbox.exec(f"head -c {2 * MIB} | wc -c; cat", background=True, stdin_open=True)["id"]
    packer = zlib.compressobj(wbits=31)

    def pieces():
        yield packer.compress(bytes(2 * MIB)) + packer.flush(zlib.Z_SYNC_FLUSH)
        wait_until(lambda: sandbox.request("GET", f"/jobs/{job}/output").ok()["stdout"])
        yield packer.flush()

    server.request("POST", f"{sandbox.path}/jobs/{job}/stdin", pieces(), GZIP).ok()
    assert sandbox.request("GET", f"/jobs/{job}/output").ok()["stdout"] == f"{2 * MIB}\n"


def test_limits_count_what_is_decoded(local, serve):
    server = serve(local.policy(max_stream="8m"))
    sandbox, bomb = server.create(), gzip.compress(b" " * MIB) * 1024
    sandbox.put("file", b"old").ok()
    put(sandbox, bomb, GZIP).refused(413, "max_stream")
    assert sandbox.get("file").body == b"old"
    server.request("POST", "/v1/run", bomb, GZIP).refused(413, "48 MiB")
    server.request("POST", sandbox.path + "/renew", bomb[:2000], GZIP).refused(413, "4 KiB")
    put(sandbox, gzip.compress(b"")[:10] + b"\0\0\0\xff\xff" * MIB, GZIP).refused(413, "padding")


def is_answered(connection):
    return bool(select.select([connection.sock], [], [], 0)[0])


def has_been_read(connection):
    """Whether the server has taken all that was sent on it."""
    ports = {
        f"{end[1]:04X}" for end in [connection.sock.getsockname(), connection.sock.getpeername()]
    }
    with open("/proc/net/tcp") as table:
        rows = [line.split() for line in table]
    ours = [row[4] for row in rows if {row[1][-4:], row[2][-4:]} == ports]
    return set(ours) == {"00000000:00000000"}


def overtake(client, connection):
    """Has five bodies answered, which are not small either, before the connection is."""
    for _ in range(5):
        client.request("POST", "/v1/run", {"stdin": "x" * 70_000}).refused(400)
    assert not is_answered(connection)


@pytest.fixture
def pair(local, serve):
    policy = local.policy(max_output="16m") | tenants(hog={}, other={}) | {"tools_route": True}
    return map(serve(policy).with_key, ["hog", "other"])


@pytest.mark.heavy
@pytest.mark.parametrize("route", ["/v1/run", "/v1/sandboxes", "/tools", "/mcp"])
def test_others_are_served_while_a_large_body_is_parsed(pair, route):
    hog, other = pair
    connection = hog.send("POST", route, b'{"a": "' + "é".encode() * (47 * MIB // 2) + b'"}')
    wait_until(lambda: has_been_read(connection))
    overtake(other, connection)
    assert connection.getresponse().status == 400


@pytest.mark.heavy
def test_others_are_served_while_a_large_reply_is_written(pair):
    hog, other = pair
    sandbox = hog.create()
    command = f"head -c {16 * MIB} /dev/zero; head -c {4 * MIB} /dev/zero | tr '\\0' '\\377' >&2"
    connection = hog.send("POST", sandbox.path + "/exec", {"command": command})
    wait_until(
        lambda: [
            job
            for job in hog.request("GET", "/v1/activity").ok()["jobs"]
            if job["status"] == "exited"
        ]
    )
    overtake(other, connection)
    result = json.load(connection.getresponse())
    assert (result["stdout"], result["stderr"]) == ("\0" * 16 * MIB, "\ufffd" * 4 * MIB)


def test_large_values_come_through_whole(local, serve):
    sandbox, content = serve(local.policy()).create(), os.urandom(900_000)
    encoded = base64.b64encode(content).decode()
    assert sandbox.out("cat", stdin_base64=encoded, encoding="base64") == encoded
    sandbox.request("POST", "/exec", {"command": "true", "cwd": [encoded]}).refused(400, "cwd")


def test_a_client_may_go_away_while_its_body_is_parsed(local, serve):
    server = serve(local.policy())
    body = json.dumps({"command": "true", "stdin": "x" * 2 * MIB})
    for connection in [server.send("POST", "/v1/run", body) for _ in range(6)]:
        wait_until(lambda: has_been_read(connection) or is_answered(connection))  # noqa: B023
        connection.close()
    server.request("POST", "/v1/run", body).ok()
    wait_until(lambda: not server.sandboxes())
