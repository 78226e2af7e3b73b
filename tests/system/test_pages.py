"""A page that a sandbox serves has a localhost origin, and must not reach the API by it."""

import contextlib
import subprocess

import pytest

from rig.host import BIN, environment, wait_until
from rig.server import tenants
from rig.sshd import free_port
from rig.tools import rpc

SPELLINGS = ["localhost", "LOCALHOST", "127.0.0.1", "127.1.2.3", "[::1]", "a.localhost", "0.0.0.0"]
CALLS = {
    "/tools": {"tool": "get_info"},
    "/mcp": rpc("tools/list"),
    "/v1/run": {"command": "true"},
}
LLAMA_UI = "http://localhost:8080"


def statuses(client, origin):
    return {
        client.request(method, route, body, {"Origin": origin}).status
        for route, body in CALLS.items()
        for method in ["OPTIONS", "POST"]
    }


def is_shut_out(client, port):
    return all(statuses(client, f"http://{host}:{port}") == {403} for host in SPELLINGS)


@contextlib.contextmanager
def forwarded(client, sandbox, wanted):
    """Gives the port once a page has been fetched through it."""
    sandbox.exec("python3 -m http.server 8000", background=True)
    command = [BIN / "cordon", "port", "--forward", sandbox.id, f"{wanted}:8000"]
    env = environment(**client.variables)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            fetch = ["curl", "-sf", "--noproxy", "*", "-o", "/dev/null", f"http://{address}/"]
            wait_until(lambda: subprocess.run(fetch, check=False).returncode == 0)
            yield int(address.split(":")[1])
        finally:
            process.terminate()


@pytest.mark.parametrize("keys", [[], ["--api-key=k"]], ids=["keyless", "keyed"])
def test_a_sandboxs_page_is_refused_even_after_its_port_has_closed(serve, keys):
    port = free_port()
    server = serve(flags=["--port=0", "--tools=all", f"--ports={port}-{port}", *keys])
    client = server.with_key("k" if keys else None)
    sandbox = client.create()
    assert sandbox.request("POST", "/ports", {"port": 8000}).ok()["host_port"] == port
    assert is_shut_out(client, port)
    sandbox.request("DELETE", "/ports/8000").ok()
    with forwarded(client, sandbox, free_port()) as other:
        assert is_shut_out(client, other)
    sandbox.request("DELETE").ok()
    assert is_shut_out(client, port) and is_shut_out(client, other)
    assert statuses(client, LLAMA_UI) == statuses(client, server.url) == {200}


def test_a_page_from_before_a_restart_is_refused(serve):
    server = serve(flags=["--port=0", "--tools=all", "--ports=8000-8099"])
    assert is_shut_out(server, 8000)
    assert statuses(server, "http://localhost:5173") == {200}


def test_the_uis_own_port_is_no_sandboxs(serve):
    server = serve(flags=["--port=0", "--tools=all", "--ports=8080-8099"])
    sandbox = server.create()
    assert sandbox.request("POST", "/ports", {"port": 8080}).ok()["host_port"] != 8080
    assert statuses(server, LLAMA_UI) == {200}
    sandbox.request("POST", "/connect", {"port": 1, "host_port": 8080})
    assert is_shut_out(server, 8080)


def test_a_sandboxs_page_can_be_named(local, serve):
    port = free_port()
    origins = {"origins": ["localhost", f"http://localhost:{port}"], "tools_route": True}
    ann = serve(local.policy(ports=f"{port}-{port}") | tenants(ann={}) | origins).with_key("ann")
    ann.create().request("POST", "/ports", {"port": 8000}).ok()
    assert statuses(ann, f"http://localhost:{port}") == {200}
    assert statuses(ann, f"http://127.0.0.1:{port}") == {403}


def test_a_pages_image_or_frame_is_refused_though_it_names_no_origin(local, serve):
    server = serve(local.policy())
    path = server.create(files={"a.png": "x"}).path + "/files?path=a.png"
    for site in ["same-site", "cross-site"]:
        server.request("GET", path, None, {"Sec-Fetch-Site": site}).refused(403, "page")
        assert server.request("GET", "/", None, {"Sec-Fetch-Site": site}).status == 200
    for site in ["same-origin", "none"]:
        assert server.request("GET", path, None, {"Sec-Fetch-Site": site}).body == b"x"
