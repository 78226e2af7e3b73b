"""Connections that are slow, silent or unauthenticated, in numbers beyond what the server holds."""

import contextlib
import resource
import select
import socket

import pytest

from rig.host import HANG_S, wait_until
from rig.server import tenants

CONNECTIONS_MAX = 2048
FLOOD = CONNECTIONS_MAX + 500
KEYED = "Host: x\r\nAuthorization: Bearer hog\r\n"


@pytest.fixture(autouse=True)
def _many_descriptors():
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (usual[1], usual[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, usual)


def was_closed(connection):
    try:
        while connection.recv(65536, socket.MSG_DONTWAIT):
            pass
    except BlockingIOError:
        return False
    except ConnectionResetError:
        pass
    return True


@pytest.mark.parametrize("address", ["tcp", "unix"])
@pytest.mark.parametrize(
    "opening",
    [
        "",
        "GET /health HTTP/1.1\r\nHost",
        "GET /health HTTP/1.1\r\nHost: x\r\n\r\n",
        f"GET /v1/sandboxes HTTP/1.1\r\n{KEYED}\r\n",
        f"POST /v1/run HTTP/1.1\r\n{KEYED}Content-Length: 99\r\n\r\n{{",
    ],
    ids=["silent", "half a header", "idle stranger", "idle tenant", "half a body"],
)
@pytest.mark.heavy
def test_a_flood_of_connections_shuts_nobody_out(local, serve, folder, address, opening):
    listen = [f"unix:{folder}/socket" if address == "unix" else "127.0.0.1:0"]
    server = serve(local.policy() | tenants(hog={"max_rate": "none"}, b={}) | {"listen": listen})
    b = server.with_key("b")
    sandbox = b.create()
    running = sandbox.stream("until [ -e go ]; do sleep 0.05; done")
    idle = b.send("GET", "/v1/sandboxes")
    assert idle.getresponse().read()

    with contextlib.ExitStack() as stack:
        flood = []
        for _ in range(FLOOD):
            connection = server.connect()
            connection.timeout = None
            connection.connect()
            flood.append(stack.enter_context(connection.sock))
            connection.sock.sendall(opening.encode())
        # Within the 30 s after which the silent ones would go anyway.
        wait_until(lambda: sum(map(was_closed, flood)) >= FLOOD - CONNECTIONS_MAX)
        sandbox.out("touch go")
        assert running.until("result")["exit_code"] == 0
        idle.request("GET", "/v1/sandboxes", headers={"Authorization": "Bearer b"})
        assert idle.getresponse().status == 200
        assert sum(map(was_closed, flood)) < FLOOD - CONNECTIONS_MAX + 100


def test_a_low_descriptor_limit_is_shared_in_the_same_way(local, serve):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))

    server = serve(local.policy() | tenants(b={}), preexec_fn=limit)
    with contextlib.ExitStack() as stack:
        for _ in range(400):
            connection = server.connect()
            connection.connect()
            stack.enter_context(connection.sock)
        asking = server.with_key("b").send("GET", "/v1/sandboxes")
        asking.sock.settimeout(HANG_S)
        assert asking.getresponse().status == 200


def test_several_parties_that_keep_talking_shut_nobody_out(local, serve):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (248, 248))

    names = [f"hog{i}" for i in range(5)]
    stanzas = tenants(b={}, **{name: {"max_rate": "none"} for name in names})
    server = serve(local.policy() | stanzas, preexec_fn=limit)
    held = [server.with_key(name).send("GET", "/v1/status") for name in names for _ in range(40)]
    for connection in held:
        assert connection.getresponse().read()
        connection.sock.settimeout(None)
    asking = server.with_key("b").send("GET", "/v1/sandboxes")

    def is_answered_amid_chatter():
        for connection in held:
            with contextlib.suppress(OSError):
                connection.sock.sendall(b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n")
                was_closed(connection.sock)
        return select.select([asking.sock], [], [], 0.1)[0]

    wait_until(is_answered_amid_chatter)
    assert asking.getresponse().status == 200
    assert wait_until(lambda: sum(was_closed(connection.sock) for connection in held)) == 1
