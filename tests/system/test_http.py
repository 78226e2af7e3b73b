"""The API's manners: keys, tenants, bad input, web pages, and its own description."""

import json
import re
import socket
import stat

import jsonschema
import pytest

from rig.host import HANG_S, MIB, ROOT, children, cordon, descendants, memory_of, wait_until
from rig.server import hashed


@pytest.fixture
def api(local, serve):
    return serve(local.policy() | {"origins": ["https://app.example.com"]})


@pytest.fixture
def keyed(local, serve):
    profiles = {"default": local.profile(), "large": local.profile(memory="1g")}
    tenants = {
        "a": {"keys": [hashed("key-a"), hashed("key-a2")], "profiles": ["default", "large"]},
        "b": {"keys": [hashed("key-b")], "max_sandboxes": 1},
    }
    return serve({"profiles": profiles, "tenants": tenants})


def raw(server, request):
    host, port = server.url.removeprefix("http://").split(":")
    with socket.create_connection((host, int(port)), timeout=HANG_S) as connection:
        connection.sendall(request.encode())
        return connection.recv(65536).decode()


def test_every_route_but_the_public_ones_needs_a_key(keyed):
    description = keyed.request("GET", "/openapi.json").ok()
    assert keyed.request("GET", "/health").ok() == {"status": "ok"}
    for path, item in description["paths"].items():
        for method in (
            item.keys() - {"parameters"}
            if path.startswith(("/v1/run", "/v1/s", "/v1/gc", "/metrics"))
            else ()
        ):
            for key in [None, "wrong", hashed("key-a"), "k" * 300]:
                reply = keyed.with_key(key).request(method.upper(), re.sub(r"{\w+}", "x", path))
                reply.refused(401)
                assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert keyed.with_key("key-a2").run("echo in").ok()["stdout"] == "in\n"


def test_the_key_is_checked_before_the_body_is_read(keyed):
    assert " 401 " in raw(keyed, "POST /v1/run HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n")


def test_a_key_does_not_stick_to_its_connection(keyed):
    connection = keyed.connect()
    for key, status in [("key-a", 200), ("", 401), ("key-a", 200), ("key-", 401)]:
        connection.request("GET", "/v1/sandboxes", headers={"Authorization": f"Bearer {key}"})
        response = connection.getresponse()
        response.read()
        assert response.status == status


def test_a_tenant_cannot_reach_anothers_sandbox(keyed):
    a, b = keyed.with_key("key-a"), keyed.with_key("key-b")
    sandbox = a.create(name="work", files={"file": "mine"})
    stream = sandbox.stream("cat", stdin_open=True)
    job = "/jobs/" + stream.until("start")["id"]
    attempts = [
        ("GET", "", None),
        ("POST", "/exec", {"command": "true"}),
        ("GET", "/files?path=file", None),
        ("PUT", "/files?path=file", "theirs"),
        ("GET", "/archive?path=.", None),
        ("GET", job, None),
        ("POST", job + "/stdin", "x"),
        ("POST", job + "/signal", {"signal": 18}),
        ("DELETE", job, None),
        ("DELETE", "", None),
    ]
    assert b.sandboxes() == []
    for method, below, body in attempts:
        for name in [sandbox.id, "work"]:
            b.request(method, f"/v1/sandboxes/{name}{below}", body).refused(404)
    assert b.create(name="work").out("ls") == ""
    for method, below, body in attempts:
        assert sandbox.request(method, below, body).status < 300


def test_profiles_and_quotas_belong_to_tenants(keyed):
    a, b = keyed.with_key("key-a"), keyed.with_key("key-b")
    b.run("true", profile="large").refused(403, "large", "default")
    assert a.create(profile="large").request("GET").json["limits"]["memory"] == 1024 * MIB

    only = b.create()
    refusal = b.run("true")
    refusal.refused(429, "max_sandboxes", "1")
    assert refusal.headers["Retry-After"]
    only.request("DELETE").ok()
    for _ in range(3):
        b.run("true").ok()


BAD_REQUESTS = [
    ({"comand": "x"}, 400, ["comand", '"command"']),
    ({"privileged": True}, 400, ["privileged", "unknown field"]),
    ({"mounts": ["/"]}, 400, ["mounts", "unknown field"]),
    ({"argv": ["true"]}, 400, ["argv", "command"]),
    ({"command": None}, 400, ["argv", "command"]),
    ({"command": None, "argv": []}, 400, ["argv", "[]"]),
    ({"command": None, "argv": [""]}, 400, ["argv"]),
    ({"command": None, "argv": ["a", 1]}, 400, ["argv", "1"]),
    ({"command": None, "argv": ["x"] * 20000}, 400, ["argv", "20000", "16384"]),
    ({"command": "a\0b"}, 400, ["command", "NUL"]),
    ({"command": "x" * 2 * MIB}, 413, ["argv"]),
    ({"env": {"A=B": "c"}}, 400, ["env", "A=B"]),
    ({"env": {"A": 1}}, 400, ["env", "A"]),
    ({"timeout_ms": "10s"}, 400, ["timeout_ms", "10s"]),
    ({"timeout_ms": -5}, 400, ["timeout_ms", "-5"]),
    ({"timeout_ms": 0}, 400, ["timeout_ms", "0"]),
    ({"timeout_ms": 7_200_000}, 403, ["timeout_ms", "2h", "1h"]),
    ({"max_output_bytes": 2 * MIB}, 403, ["max_output_bytes", "2 MiB", "1 MiB"]),
    ({"keep": "middle"}, 400, ["keep", "middle", "tail"]),
    ({"stdin_base64": "!!"}, 400, ["stdin_base64"]),
    ({"stdin": "a", "stdin_base64": "YQ=="}, 400, ["stdin"]),
    ({"stdin_open": True}, 400, ["stdin_open", "stream"]),
    ({"background": True, "stream": True}, 400, ["background"]),
    ({"terminal": {"rows": 1, "columns": 1}}, 400, ["terminal", "stream"]),
    ({"terminal": {"rows": 1}, "stream": True}, 400, ["terminal", "columns"]),
    ({"limits": {"memory": "4g"}}, 403, ["memory", "4 GiB", "512 MiB"]),
    ({"limits": {"memory": 1000}}, 400, ["memory", "1000 bytes", "32 MiB"]),
    ({"limits": {"memory": "lots"}}, 400, ["memory", "lots"]),
    ({"limits": {"cpus": 1.5}}, 403, ["cpus", "1.5", "1"]),
    ({"limits": {"pids": 129}}, 403, ["pids", "129", "128"]),
    ({"limits": {"disk": "300m"}}, 403, ["disk", "300 MiB", "256 MiB"]),
    ({"limits": {"memory": "64m", "disk": "200m"}}, 400, ["200 MiB", "64 MiB"]),
    ({"limits": {"ram": 1}}, 400, ["ram", "unknown field"]),
    ({"ttl_ms": 10**9}, 403, ["ttl_ms", "1d"]),
    ({"image": "python"}, 403, ["image", "local"]),
    ({"name": "../x"}, 400, ["name", "../x"]),
    ({"files": {"a": 1}}, 400, ["files"]),
]


def test_a_bad_request_is_named_and_nothing_is_run(local, serve, folder):
    folder.chmod(0o777)
    server = serve(local.policy(mounts=[{"host": str(folder), "path": "/out", "writable": True}]))
    for fields, status, words in BAD_REQUESTS:
        server.run(**{"command": "touch /out/ran"} | fields).refused(status, *words)
    assert (list(folder.iterdir()), server.sandboxes()) == ([], [])
    server.run("touch /out/ran").ok()
    assert (folder / "ran").exists()


def test_a_body_is_bounded_before_it_is_parsed(api):
    for body, status, word in [
        ("{", 400, "line 1"),
        ("[]", 400, "object"),
        ('{"command":"a","command":"b"}', 400, "duplicate"),
        (b'{"command":"\xff"}', 400, "JSON"),
        ("[" * 33, 413, "32"),
        ("[" + "{}," * 4_000_000, 413, "50000"),
        (iter([b" " * MIB] * 49), 413, "48 MiB"),
    ]:
        api.request("POST", "/v1/run", body).refused(status, word)
    head = "POST /v1/run HTTP/1.1\r\nHost: localhost\r\n"
    assert " 413 " in raw(api, f"{head}Content-Length: {49 * MIB}\r\n\r\n")
    api.request("GET", "/health", headers={"X-Long": "x" * 17000}).refused(413, "16 KiB")
    assert api.run("wc -c", stdin='[{"\\' * 100_000).ok()["stdout"] == "400000\n"


@pytest.mark.heavy
def test_buffered_bytes_are_capped_for_each_tenant(keyed):
    a, b = keyed.with_key("key-a"), keyed.with_key("key-b")
    sandbox, padding = a.create(), " " * 45 * MIB
    held = [
        a.send("POST", sandbox.path + "/exec", padding + '{"command":"sleep 500"}') for _ in "12345"
    ]
    wait_until(lambda: sandbox.commands().count("sleep") == 5, 100)

    body = padding + '{"command":"true"}'
    sandbox.request("POST", "/exec", body).refused(429, "256 MiB")
    b.request("POST", "/v1/run", body).ok()
    held.pop().close()
    wait_until(lambda: sandbox.request("POST", "/exec", body).status == 200)


@pytest.mark.heavy
def test_a_job_that_has_run_is_not_refused_for_its_output(local, serve, clock):
    """While the clock stands, no reply is given up for waiting its turn to be read."""
    clock.govern("supervisor")
    sandbox = serve(local.policy(max_output="16m")).create()
    body = {"command": f"yes {'y' * 99} | head -c 16000000; echo >> wrote"}
    body["command"] += "; until [ -e go ]; do sleep .1; done"
    sandbox.out("touch wrote")
    body["command"] = "until [ -e start ]; do sleep .1; done; " + body["command"]
    held = [sandbox.client.send("POST", sandbox.path + "/exec", body) for _ in range(18)]
    wait_until(lambda: sandbox.commands().count("sh") >= 18)
    sandbox.out("touch start; until [ $(wc -l < wrote) = 18 ]; do sleep .1; done; touch go")
    results = [json.load(connection.getresponse()) for connection in held]
    assert {result["status"] for result in results} == {"exited"}
    assert any(result["truncated"] and "dropped" in result["message"] for result in results)


@pytest.mark.heavy
def test_unread_streams_count_at_their_real_size(local, serve):
    server = serve(local.policy())
    sandboxes = [server.create() for _ in range(3)]
    body = {"argv": ["cat", "/dev/zero"], "stream": True}
    held = [server.send("POST", sandboxes[n % 3].path + "/exec", body) for n in range(150)]
    # Each would hold 3 MiB. Those that do not fit are cancelled.
    wait_until(lambda: memory_of(server.supervisor) > 200 * MIB, 60)
    wait_until(lambda: sum(len(descendants(p)) for p in children(server.process.pid)) < 120, 60)
    for connection in held:
        connection.close()
    wait_until(lambda: server.run("true").status == 200)


def test_an_endless_upload_hears_of_its_refusal(local, serve):
    server = serve(local.policy(max_stream="8m"))
    with open("/dev/zero", "rb") as zeros:
        done = server.cordon("cp", "-", f"{server.create().id}:file", stdin=zeros)
    assert done.returncode == 125 and "max_stream of 8 MiB" in done.stderr


def test_a_foreign_page_is_refused_and_not_run(api):
    sandbox = api.create()

    def post(**headers):
        headers["Content-Type"] = "text/plain"
        return api.request("POST", sandbox.path + "/exec", {"command": "echo >> ran"}, headers)

    for origin in ["https://evil.example", "null", "https://app.example.com.evil.example"]:
        refusal = post(Origin=origin)
        refusal.refused(403, "Origin")
        assert "Access-Control-Allow-Origin" not in refusal.headers
    for host in ["evil.example", "127.0.0.1.evil.example", "localhost.evil.example:80"]:
        post(Host=host, Origin=f"http://{host}").refused(403, "Host")
    assert sandbox.out("ls") == ""

    allowed = "https://app.example.com"
    assert post(Origin=allowed).headers["Access-Control-Allow-Origin"] == allowed
    assert sandbox.out("ls") == "ran\n"
    preflight = api.request("OPTIONS", "/v1/run", headers={"Origin": allowed})
    assert "Authorization" in preflight.headers["Access-Control-Allow-Headers"]


def test_names_routes_and_parameters(api):
    api.create(name="work")
    api.request("POST", "/v1/sandboxes", {"name": "work"}).refused(409, "work")
    api.request("GET", "/v1/sandboxes/other").refused(404, "other")
    api.request("GET", "/v1/sandboxes/").refused(404)
    api.request("GET", "/v1/run").refused(400, "POST")
    api.request("GET", "/v1/sandboxes?all=1").refused(400, "all")
    api.request("GET", "/v1/sandboxes/work/files?path=a&path=b").refused(400, "twice")
    assert api.request("POST", "/v1/sandboxes").status == 201


def test_replies_and_routes_are_as_the_description_says(api):
    description = api.request("GET", "/openapi.json").ok()

    def check(value, name):
        schema = description["components"]["schemas"][name] | {"additionalProperties": False}
        jsonschema.validate(value, schema | {"components": description["components"]})

    sandbox = api.create(limits={"disk": "64m"})
    check(sandbox.request("GET").json, "Sandbox")
    check(api.request("GET", "/v1/sandboxes").json, "SandboxList")
    check(api.request("GET", "/nowhere").json, "Error")
    check(sandbox.exec("echo four; kill $$", keep="both", max_output_bytes=2), "Result")
    check(sandbox.stream("true").until("result"), "Result")
    check(sandbox.request("GET", "/files/stat?path=/bin").json, "Entry")
    check(sandbox.snapshot(), "Snapshot")
    api.run("true", profile="other").refused(403)
    check(api.request("GET", "/v1/activity").json, "Activity")

    source = (ROOT / "supervisor/router.c").read_text()
    served = set(re.findall(r'\{ "([A-Z]+)", +"(/[^"]*)"', source))
    described = {
        (method.upper(), re.sub(r"{\w+}", "*", path))
        for path, item in description["paths"].items()
        for method in item.keys() - {"parameters"}
    }
    assert served == described
    fields = re.findall(
        r'\{ "(\w+)", FIELDS_(?:SAND|JOB)', (ROOT / "supervisor/api/fields.c").read_text()
    )
    assert set(fields) == set(description["components"]["schemas"]["RunRequest"]["properties"])


def test_a_keyless_server_stays_on_this_machine(local, serve, folder):
    refused = cordon("serve", "--host", "0.0.0.0", "--port", "0")
    assert refused.returncode == 125 and "not loopback" in refused.stderr

    serve(local.policy() | {"listen": [f"unix:{folder}/socket"]}).run("true").ok()
    assert stat.S_IMODE((folder / "socket").stat().st_mode) == 0o600


def test_a_state_directory_has_one_server(local, serve, folder):
    serve(local.policy(), directory=folder)
    second = cordon("serve", "--policy", folder / "policy.yaml")
    assert second.returncode == 125 and "another server" in second.stderr


def test_a_new_key_opens_the_door_that_its_hash_guards(local, serve):
    key, digest = re.fullmatch(r"key: +(\S+)\nhash: (\S+)\n", cordon("key", "new").stdout).groups()
    server = serve(local.policy() | {"tenants": {"new": {"keys": [digest]}}})
    assert json.loads(server.with_key(key).cordon("ls", "--json").stdout) == {"sandboxes": []}
    assert "CORDON_KEY" in server.cordon("ls").stderr
    assert key not in cordon("key", "new").stdout
