"""Published ports, and `cordon port --forward`."""

import contextlib
import random
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.host import BIN, HANG_S, IS_SANITIZED, MIB, environment, memory_of, wait_until
from rig.origin import free_ports, read_all, span
from rig.server import Client, Sandbox, tenants

# A web server that answers a POST only once the client has closed its half, with the body reversed.
SERVER = """
import http.server, socket, sys, threading
class Handler(http.server.SimpleHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read()
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + body[::-1])
    def do_PUT(self):
        self.wfile.write(b"no more from me")
        self.connection.shutdown(socket.SHUT_WR)
        open("heard", "wb").write(self.rfile.read())
    def do_FLOOD(self):
        while True:
            self.wfile.write(bytes(65536))
class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 512
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
threading.stack_size(256 << 10)
server = Server((sys.argv[1], int(sys.argv[2])), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""

UDP_ECHO = """
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
while True:
    server.sendto(*server.recvfrom(70000))
"""


@pytest.fixture
def ports():
    return free_ports(3)


def start(sandbox, source, *arguments):
    """Starts a server as a background job, and returns its port."""
    job = sandbox.exec(argv=["python3", "-c", source, *arguments], background=True)["id"]
    return int(wait_until(lambda: sandbox.request("GET", f"/jobs/{job}/output").ok()["stdout"], 30))


def publish(sandbox, port, **fields):
    return sandbox.request("POST", "/ports", {"port": port, **fields})


def published_web(server):
    sandbox = server.create()
    return sandbox, publish(sandbox, start(sandbox, SERVER, "127.0.0.1", "0")).ok()["host_port"]


def connect(port, method=None):
    connection = socket.create_connection(("127.0.0.1", port), timeout=60)
    if method:
        connection.sendall(f"{method} / HTTP/1.0\r\n\r\n".encode())
    return connection


def is_reversed(connection, body):
    with connection:
        connection.sendall(body)
        connection.shutdown(socket.SHUT_WR)
        return read_all(connection) == b"HTTP/1.0 200 OK\r\n\r\n" + body[::-1]


def check_half_closes(sandbox, port):
    assert is_reversed(connect(port, "POST"), random.Random(1).randbytes(4 * MIB))
    with connect(port, "PUT") as connection:
        assert read_all(connection) == b"no more from me"
        connection.sendall(b"but more from me")
    wait_until(lambda: sandbox.get("heard").body == b"but more from me")


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_a_web_server_answers_200_connections_at_once(equipped, serve, ports):
    server = serve(equipped(ports=span(ports), pids=256))
    sandbox, port = published_web(server)
    held = [connect(port, "POST") for _ in range(200)]
    server.wait_for("connections", 200)
    bodies = [random.Random(n).randbytes(100_000) for n in range(200)]
    with ThreadPoolExecutor(200) as threads:
        assert all(threads.map(is_reversed, held, bodies))
    sandbox.put("page", "hello").ok()
    assert Client(f"http://127.0.0.1:{port}").request("GET", "/page").body == b"hello"
    server.wait_for("connections", 0)


def test_either_side_can_close_its_half_on_every_backend(backend, serve, ports):
    server = serve(backend.policy(ports=span(ports)))
    sandbox, port = published_web(server)
    check_half_closes(sandbox, port)
    server.wait_for("connections", 0)
    with connect(port, "POST") as held:
        server.wait_for("connections", 1)
        sandbox.request("DELETE").ok()
        assert is_closed(port)
        with pytest.raises(ConnectionResetError):
            held.recv(1)


def test_udp_keeps_datagrams_and_senders_apart(equipped, serve, ports):
    sandbox = serve(equipped(ports=span(ports))).create()
    port = publish(sandbox, start(sandbox, UDP_ECHO), protocol="udp").ok()["host_port"]
    senders = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(3)]
    for size in [0, 1, 1400, 65507] * 3:
        for number, sender in enumerate(senders):
            sender.settimeout(HANG_S)
            sender.sendto(bytes([number]) * size, ("127.0.0.1", port))
            assert sender.recv(70000) == bytes([number]) * size
    assert sandbox.client.metric("connections") == 3


def test_passing_udp_senders_leave_room_for_tcp(local, serve, ports):
    server = serve(local.policy(ports=span(ports), max_connections=8))
    sandbox, web = published_web(server)
    port = publish(sandbox, start(sandbox, UDP_ECHO), protocol="udp").ok()["host_port"]
    for _ in range(40):
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.settimeout(HANG_S)
            sender.sendto(b"query", ("127.0.0.1", port))
            assert sender.recv(100) == b"query"
    assert server.metric("connections") == 4 and is_reversed(connect(web, "POST"), b"abc")


def test_a_server_on_ipv6_alone_is_reached_and_none_gives_a_reset(local, serve, ports):
    sandbox = serve(local.policy(ports=span(ports))).create()
    port = publish(sandbox, 8000).ok()["host_port"]
    with pytest.raises(ConnectionResetError), connect(port) as connection:
        connection.recv(1)
    start(sandbox, SERVER, "::1", "8000")
    assert is_reversed(connect(port, "POST"), b"abc")


def test_which_port_is_chosen(local, serve, ports):
    publish(serve(local.policy()).create(), 80).refused(403, "ports", "--forward")
    server = serve(local.policy(ports=span(ports)))
    sandbox = server.create(name="web")
    publish(sandbox, 80, host_port=ports[-1] + 1).refused(403, span(ports))
    publish(sandbox, 0).refused(400, "port")
    assert publish(sandbox, ports[1]).ok()["host_port"] == ports[1]
    with socket.create_server(("127.0.0.1", ports[0])):
        for _ in range(2):
            assert (
                server.cordon("port", "web", f"{ports[0]}:80").stdout == f"127.0.0.1:{ports[2]}\n"
            )
        publish(sandbox, 81).refused(409, "none is free")
    assert f"80/tcp     127.0.0.1:{ports[2]}" in server.cordon("port", "web").stdout
    with socket.socket() as elsewhere:
        assert elsewhere.connect_ex(("127.0.0.2", ports[2])) != 0 and not is_closed(ports[2])
    assert server.cordon("port", "--remove", "web", "80").returncode == 0 and is_closed(ports[2])
    sandbox.request("DELETE", "/ports/80").refused(404, "not published")
    events = [(line["event"], line["port"]) for line in server.audit("publish", "withdraw")]
    assert events == [("publish", ports[1]), ("publish", 80), ("withdraw", 80)]
    server.reload(local.policy())
    assert is_closed(ports[1]) and sandbox.request("GET", "/ports").ok() == {"ports": []}
    assert server.audit("withdraw")[-1]["port"] == ports[1]


def test_only_the_owners_key_can_publish(local, serve, ports):
    server = serve(local.policy(ports=span(ports)) | tenants(ann={}, bob={}))
    sandbox = server.with_key("ann").create()
    token = sandbox.request("POST", "/tokens", {}).ok()["token"]
    publish(Sandbox(server.with_key(token), sandbox.id), 80).refused(403, "token")
    publish(Sandbox(server.with_key("bob"), sandbox.id), 80).refused(404)
    Sandbox(server.with_key("bob"), sandbox.id).request("POST", "/connect", {"port": 80}).refused(
        404
    )
    publish(sandbox, 80).ok()


def test_connections_over_the_cap_wait_their_turn(local, serve, ports, clock):
    server = serve(local.policy(ports=span(ports), max_connections=2))
    _, port = published_web(server)
    held = [connect(port, "POST") for _ in range(6)]
    server.wait_for("connections", 2)
    clock.skip(1)
    assert server.sandboxes() and server.metric("connections") == 2
    assert clock.run_during(lambda: all(is_reversed(connection, b"abc") for connection in held))


def test_readers_who_stall_hold_up_only_themselves(local, serve, ports):
    server = serve(local.policy(ports=span(ports)))
    sandbox, port = published_web(server)
    before = memory_of(server.core)
    stalled = [connect(port, "FLOOD") for _ in range(10)]
    # Nothing but their readers keeps them from getting as far as this one.
    with connect(port, "FLOOD") as flowing, flowing.makefile("rb") as reader:
        assert len(reader.read(32 * MIB)) == 32 * MIB
    assert is_reversed(connect(port, "POST"), b"abc") and sandbox.out("echo up") == "up\n"
    assert IS_SANITIZED or memory_of(server.core) < before + 8 * MIB
    for connection in stalled:
        connection.close()
    server.wait_for("connections", 0)


@contextlib.contextmanager
def forwarding(server, sandbox, port):
    command = [BIN / "cordon", "port", "--forward", sandbox.id, str(port)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(**server.variables), **pipes) as process:
        try:
            yield process, int(process.stdout.readline().removeprefix("127.0.0.1:"))
        finally:
            process.kill()


def test_forwarding_needs_no_ports_in_the_profile(equipped, serve):
    server = serve(equipped())
    sandbox = server.create()
    with forwarding(server, sandbox, start(sandbox, SERVER, "127.0.0.1", "0")) as (_, port):
        check_half_closes(sandbox, port)
        with ThreadPoolExecutor(50) as threads:
            assert all(
                threads.map(lambda n: is_reversed(connect(port, "POST"), b"%d!" % n), range(50))
            )
        connect(port, "FLOOD").close()
        server.wait_for("jobs", 1)


def test_forwarding_says_what_is_wrong(local, serve):
    server = serve(local.policy())
    sandbox = server.create()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        wanted = taken.getsockname()[1]
        with forwarding(server, sandbox, wanted) as (process, port):
            with pytest.raises(ConnectionResetError), connect(port) as connection:
                connection.recv(1)
            assert port != wanted and "nothing listens" in process.stderr.readline()
            sandbox.request("DELETE").ok()
            assert process.wait(30) == 125 and "removed" in process.stderr.read()
    reading_only = serve(local.policy(tools=["read_file"])).create()
    reading_only.request("POST", "/connect", {"port": 80}).refused(403, "exec_shell_command")
