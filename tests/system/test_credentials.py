"""Credentials that the proxy adds. Every host here is the test's own, on the loopback."""

import base64
import json
import subprocess
import types
import zipfile

import pytest

from rig.host import IS_SANITIZED, MIB, cordon, descendants, proc_text, status_of, wait_until
from rig.origin import Tunnelling, serving
from rig.secured import certify, make_authority, telling, with_test_resolver
from rig.server import tenants

VALUE = "sk-live-Zq81vT0xKp55aa"
BEARER = f"Bearer {VALUE}"
UNSET = "unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY no_proxy NO_PROXY NODE_USE_ENV_PROXY"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    (root / "word").write_text("fetched")
    (root / "simple/word").mkdir(parents=True)
    with zipfile.ZipFile(root / "simple/word/word-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("word.py", "fetched")
        wheel.writestr("word-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: word\nVersion: 1")
        wheel.writestr("word-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("word-1.dist-info/RECORD", "")
    script = """git init -q && git add word && git -c user.name=t -c user.email=t@t commit -qm word
        git clone -q --bare . repository.git && git -C repository.git update-server-info"""
    subprocess.run(["sh", "-ec", script], cwd=root, check=True)
    return root


@pytest.fixture
def world(site, folder, bin_copy, local, serve):
    """`api` has the credential, and `other` is only allowed."""
    authority = make_authority(folder)
    good = certify(authority, "good", "DNS:api.host2.test,DNS:api.host3.test,IP:127.0.0.2")
    (key := folder / "key").write_text(VALUE + "\n")
    key.chmod(0o600)
    with telling("127.0.0.2", good, site) as api, telling("127.0.0.3", good, site) as other:

        def settings(host=api, **how):
            credentials = {"API_KEY": {"from_file": str(key), "hosts": [host.name]} | how}
            rules = ["*.test:*", "127.0.0.0/8:*"]
            return {"egress": rules, "egress_ca": str(authority), "credentials": credentials}

        def start(policy=None, **options):
            policy = policy or local.policy(**settings())
            return serve(policy, bin_dir=with_test_resolver(bin_copy), **options)

        names = "api", "other", "key", "authority", "settings", "start", "site"
        parts = api, other, key, authority, settings, start, site
        yield types.SimpleNamespace(**dict(zip(names, parts, strict=True)))


def given(host, name="Authorization"):
    """That header's values, in each request that reached the host."""
    return [headers.get_all(name) for _, _, headers in host.seen]


FETCH = "fetch(process.env.URL + '/word').then(it => it.text()).then(console.log)"
JAVA = """class A { public static void main(String[] a) throws Exception {
    new java.net.URL(System.getenv("URL") + "/word").openStream().transferTo(System.out); } }"""
CLIENTS = {
    "curl": "curl -fsS $URL/word",
    "git": "git clone -q $URL/repository.git got && cat got/word",
    "pip": "python3 -m pip install -q --disable-pip-version-check --retries 0 -i $URL/simple "
    "--no-cache-dir -t got word && cat got/word.py; rm -r got",
    "requests": "python3 -c \"import requests; print(requests.get('$URL/word').text)\"",
    "httpx": "python3 -c \"import httpx; print(httpx.get('$URL/word').text)\"",
    "node": f'node -e "{FETCH}"',
}
SLOW_CLIENTS = {"java": f"echo '{JAVA}' > A.java; java A.java"}


@pytest.mark.parametrize(
    "client", [*CLIENTS, *(pytest.param(it, marks=pytest.mark.toolchains) for it in SLOW_CLIENTS)]
)
def test_real_clients_authenticate_unchanged(world, client):
    sandbox = world.start().create(env={"URL": f"https://{world.api.name}"})
    command = (CLIENTS | SLOW_CLIENTS)[client]
    for before in "", f"rm -rf got; {UNSET}; ":
        assert sandbox.out(before + command).strip() == "fetched"
    assert len(world.api.seen) >= 2 and given(world.api) == [[BEARER]] * len(world.api.seen)


def test_a_credential_is_added_on_every_backend(backend, world):
    how = world.settings(hosts=[world.api.address])
    sandbox = world.start(backend.policy(**how)).create()
    script = f"""import os, urllib.request as it
os.environ["no_proxy"] = ""
print(it.urlopen("https://{world.api.address}/word").read().decode(), os.environ["API_KEY"])"""
    assert sandbox.out(argv=["python3", "-c", script]) == "fetched cordon-adds-the-real-value\n"
    assert given(world.api) == [[BEARER]]


def test_it_goes_in_one_header_to_one_host(world, local):
    server = world.start(local.policy(**world.settings(header="X-Api-Key: v1 {} end")))
    sandbox = server.create(files={"ca.pem": world.authority.read_text()})
    forged = "-H 'x-api-key: mine' -H 'X_Api_Key: mine' -H 'Authorization: mine' -A $API_KEY"
    forged += " -H 'Connection: X-Api-Key' -H \"Origin: $API_KEY\""
    assert sandbox.out(f"curl -fsS {forged} -d $API_KEY https://{world.api.name}/?$API_KEY") == "26"
    [(_, path, headers)] = world.api.seen
    assert [value for value in [path, *headers.values()] if VALUE in value] == [f"v1 {VALUE} end"]
    assert "mine" not in str(headers) and "Connection" not in headers

    # The other's TLS is never opened: only its own CA verifies it, and the job's header arrives.
    other = f'-H "Authorization: $API_KEY" https://{world.other.name}/word'
    assert "certificate" in sandbox.exec(f"curl -fsS {other}")["stderr"]
    assert sandbox.out(f"curl -fsS --cacert ca.pem {other}") == "fetched"
    assert given(world.other) == [["cordon-adds-the-real-value"]]
    assert [(each["host"], each.get("credentials")) for each in server.audit("egress")] == [
        ("api.host2.test", ["API_KEY"]),
        *[("api.host3.test", None)] * 2,
    ]


def test_a_redirect_carries_it_to_no_other_host(world, local):
    roots = {"CURL_CA_BUNDLE": "/workspace/ca.pem"}
    sandbox = world.start().create(files={"ca.pem": world.authority.read_text()}, env=roots)
    url = f"https://{world.api.name}/redirect?to=https://{world.other.name}/word"
    assert sandbox.out(f"curl -fsS --location-trusted '{url}'") == "fetched"
    assert (given(world.api), given(world.other)) == ([[BEARER]], [None])
    assert "Content-Length: 7" in sandbox.out(f"curl -fsSI https://{world.api.name}/word{{,}}")


TALK = """
import json, socket, ssl, sys
host, port = sys.argv[1].split(":")
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
context.check_hostname = sys.argv[2] == host
plain = socket.create_connection((host, port))
with context.wrap_socket(plain, server_hostname=sys.argv[2] or None) as it:
    it.sendall(sys.argv[3].encode())
    sys.stdout.buffer.write(b"".join(iter(lambda: it.recv(65536), b"")))
"""


def talk(sandbox, host, text, name="api.host2.test"):
    text = text.replace("HOST", host.name).replace("\n", "\r\n").replace("<LF>", "\n")
    return sandbox.out(argv=["python3", "-c", TALK, host.name, name, text])


GOOD = "GET /word HTTP/1.1\nHost: HOST\n\n"
LAST = "GET /word HTTP/1.1\nHost: HOST\nConnection: close\n\n"
FOREIGN = "GET /stolen HTTP/1.1\nHost: evil.test\n\n"
POST = "POST / HTTP/1.1\nHost: HOST\n"


def test_the_tunnel_the_tls_name_and_each_host_must_agree(world):
    sandbox, api = world.start().create(), world.api
    assert talk(sandbox, api, GOOD + LAST).count("fetched") == 2
    for name in "api.host3.test", "":
        assert "421" in talk(sandbox, api, LAST, name).split("\n")[0]
    for request in [
        FOREIGN,
        "GET / HTTP/1.1\n\n",
        "GET / HTTP/1.1\nHost: api.host2.test\n\n",
        "GET / HTTP/1.1\nHost: HOST@evil.test\n\n",
        "GET / HTTP/1.1\nHost: HOST\nHost: evil.test\n\n",
        "GET https://evil.test/ HTTP/1.1\nHost: HOST\n\n",
    ]:
        first, second = talk(sandbox, api, GOOD + request).split("fetched")
        assert " 200 " in first and second.startswith("HTTP/1.1 421 "), request
    assert {path for _, path, _ in api.seen} == {"/word"}
    refused = sandbox.exec(f"curl -sS http://{api.name}/word")["stdout"]
    assert "only over TLS" in refused


@pytest.mark.parametrize(
    "request_text",
    [
        f"{POST}Content-Length: 4\nTransfer-Encoding: chunked\n\n0\n\n",
        f"{POST}Content-Length: 0\nContent-Length: 40\n\n",
        f"{POST}Transfer-Encoding: xchunked\n\n0\n\n",
        f"{POST}Transfer-Encoding: gzip, chunked\n\n0\n\n",
        f"{POST}Transfer-Encoding : chunked\n\n0\n\n",
        f"{POST}Content-Length: +0\n\n",
        f"{POST}X: a\rContent-Length: 40\n\n",
        f"{POST}Transfer-Encoding: chunked\n\n0x0\n\n",
        "TRACE / HTTP/1.1\nHost: HOST\n\n",
        f"{POST}X: {'a' * 70_000}\n\n",
    ],
    ids=range(10),
)
def test_no_second_request_is_smuggled(world, request_text):
    said = talk(world.start().create(), world.api, request_text + FOREIGN)
    assert said.startswith("HTTP/1.1 400 ") and said.count("HTTP/1.1 ") == 1
    assert "/stolen" not in [path for _, path, _ in world.api.seen]


def test_a_body_that_the_host_ignores_cannot_swallow_the_next_request(world):
    sandbox = world.start().create()
    trap = "POST /stored HTTP/1.1\nContent-Length: 200\n\n"
    size = len(trap.replace("\n", "\r\n"))
    for start, answers in ("POST /", 2), ("POST /ignore", 1), ("GET /word", 1):
        first = f"{start} HTTP/1.1\nHost: HOST\nContent-Length: {size}\n\n{trap}"
        world.api.seen.clear()
        assert talk(sandbox, world.api, first + LAST).count("HTTP/1.1 ") == answers
        assert given(world.api).count([BEARER]) == answers


@pytest.mark.parametrize("fault", ["name", "issuer", "expired", "purpose"])
def test_a_bad_certificate_gets_nothing(world, local, folder, fault):
    authority = make_authority(folder, "stranger") if fault == "issuer" else world.authority
    options = {"expired": {"days": -1}, "purpose": {"purpose": "clientAuth"}}.get(fault, {})
    bad = certify(authority, "bad", f"DNS:api.host{9 if fault == 'name' else 4}.test", **options)
    with telling("127.0.0.4", bad, world.site) as host:
        sandbox = world.start(local.policy(**world.settings(host))).create()
        for before in "", f"{UNSET}; ":
            failed = sandbox.exec(f"{before}curl -ksS https://{host.name}/word")
            assert failed["exit_code"] and "certificate is NOT trusted" in failed["message"]
            assert ("`egress_ca`" in failed["message"]) == (fault == "issuer")
        assert host.seen == [] and host.connections == 2


@pytest.mark.parametrize("how", [{}, {"basic": "ann"}, {"basic": "{}"}])
def test_an_echo_does_not_carry_it_in(world, local, how):
    sandbox = world.start(local.policy(**world.settings(**how))).create()
    login = f"{VALUE}:" if how == {"basic": "{}"} else f"ann:{VALUE}"
    sent = base64.b64encode(login.encode()).decode() if how else VALUE
    for path in "echo", "close", "drip?size=1", "drip?size=7":
        said = sandbox.out(
            f"curl -fsS -D /dev/stderr --compressed 'https://{world.api.name}/{path}' 2>head"
        )
        assert dict(json.loads(said))["Authorization"].split()[1][3:] == "*" * (len(sent) - 3)
        assert sent not in sandbox.out("cat head")
    socket = "GET /socket HTTP/1.1\nHost: HOST\nConnection: Upgrade\nUpgrade: websocket\n\nping\n"
    said = talk(sandbox, world.api, socket)
    assert " 101 " in said and "ping\r\n" in said and "*" * len(sent) in said and sent not in said
    assert "it is compressed" in sandbox.out(f"curl -sS https://{world.api.name}/gzip")
    assert sandbox.out(f"curl -fsS https://{world.api.name}/gzip?empty=1") == ""
    assert given(world.api) == [[f"{'Basic' if how else 'Bearer'} {sent}"]] * 7


def test_streams_and_large_bodies_pass_with_bounded_memory(world):
    server = world.start()
    sandbox, url = server.create(), f"https://{world.api.name}"
    events = sandbox.stream(f"curl -NsS {url}/events")
    assert events.until("stdout")["data"] == "first s"
    world.api.gate.set()
    assert events.until("stdout")["data"] == "econd"
    assert sandbox.out(f"curl -sS {url}/zeros?mib=96 | (sleep 0.3; wc -c)") == f"{96 * MIB}\n"
    assert sandbox.out(f"head -c 96m /dev/zero | curl -sS -XPOST -T- {url}/") == str(96 * MIB)
    peak = int(status_of(server.child("proxy"))["VmHWM"].split()[0]) * 1024
    assert peak < 48 * MIB or IS_SANITIZED


SEARCH = f"""
import glob, os, sys
wanted = bytes.fromhex("{VALUE.encode().hex()}")
found = [name for name, value in os.environb.items() if wanted in value]
places = [os.path.join(at, name) for top in ["/etc", "/home", "/run", "/tmp", "/var", "/workspace"]
          for at, _, names in os.walk(top) for name in names]
for path in places + glob.glob("/proc/*/environ") + glob.glob("/proc/*/cmdline"):
    if os.path.isfile(path) and os.access(path, os.R_OK):
        try:
            found += [path] * (wanted in open(path, "rb").read())
        except OSError:
            pass
print(found)
"""


def holds(pid, wanted):
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in proc_text(pid, "maps").splitlines():
            start, end = (int(each, 16) for each in line.split()[0].split("-"))
            # Beyond that is a sanitizer's shadow.
            if line.split()[1].startswith("rw") and end - start < 256 * MIB:
                memory.seek(start)
                if wanted in memory.read(end - start):
                    return True
    return False


@pytest.mark.root
@pytest.mark.parametrize("source", ["from_file", "from_env"])
def test_it_is_in_no_sandbox_log_or_answer(world, local, source):
    how = world.settings()
    if source == "from_env":
        how["credentials"] = {"API_KEY": {"from_env": "REAL", "hosts": [world.api.name]}}
    server = world.start(
        local.policy(**how, env_allow=["*"]), env={"REAL": VALUE} if source == "from_env" else {}
    )
    sandbox = server.create()
    sandbox.out(f"curl -fsS https://{world.api.name}/echo > echoed; sleep 600 >/dev/null 2>&1 &")
    assert given(world.api) == [[BEARER]]
    assert sandbox.out(argv=["python3", "-c", SEARCH]) == "[]\n"
    names = {pid: proc_text(pid, "comm").strip() for pid in descendants(server.process.pid)}
    holders = {name for pid, name in names.items() if holds(pid, VALUE.encode())}
    assert {"runner", "sleep", "cordon-core", "cordon-supervis"} <= set(names.values())
    # A launcher has the server's variables, as its monitor does.
    assert {name for name in holders if "launch" not in name or source == "from_file"} == {
        "cordon-proxy"
    }
    assert {name for pid, name in names.items() if holds(pid, b"BEGIN PRIVATE KEY-----\nM")} <= {
        "cordon-proxy"
    }
    answers = [
        server.request("GET", f"/v1/{it}").body for it in ["sandboxes", "activity", "status"]
    ]
    assert VALUE not in f"{answers} {server.log} {server.audit_path.read_text()}"
    # The control.
    sandbox.put("planted", VALUE.encode()).ok()
    assert sandbox.out(argv=["python3", "-c", SEARCH]) == "['/workspace/planted']\n"


KEEP_ALIVE = """
import http.client, sys
connection = http.client.HTTPSConnection(sys.argv[1])
for _ in sys.stdin:
    try:
        connection.request("GET", "/word")
        print(connection.getresponse().read())
    except OSError:
        print("closed")
        connection.close()
"""


def test_a_reload_rotates_adds_and_removes_it(world, local):
    plain = local.policy(egress=["*.test:*", "127.0.0.0/8:*"])
    server = world.start(plain)
    sandbox = server.create()
    server.reload(policy := local.policy(**world.settings()))
    job = sandbox.stream(argv=["python3", "-c", KEEP_ALIVE, world.api.name], stdin_open=True)
    stdin = f"/jobs/{job.until('start')['id']}/stdin"

    def ask():
        sandbox.request("POST", stdin, b"\n").ok()
        return job.until("stdout")["data"].strip() or job.until("stdout")["data"].strip()

    assert ask() == "b'fetched'"
    world.key.write_bytes(b"\xef\xbb\xbfrotated-value\r\n")
    proxy = server.child("proxy")
    assert "reloaded" in server.reload(policy)
    wait_until(lambda: proxy not in descendants(server.process.pid))
    assert (ask(), ask()) == ("closed", "b'fetched'")
    world.key.write_text("two\nlines")
    assert "line break" in server.reload(policy)
    assert ask() == "b'fetched'"
    assert given(world.api) == [[BEARER], *[["Bearer rotated-value"]] * 2]
    world.key.write_text("rotated-value")
    server.replace("restart")
    assert sandbox.out(f"curl -fsS https://{world.api.name}/word") == "fetched"
    server.reload(plain)
    assert sandbox.out(f"curl -ksS https://{world.api.name}/word; echo $API_KEY") == "fetched\n"
    assert given(world.api)[-1] is None


def test_a_reload_lets_an_answer_finish_unless_its_credential_has_gone(clock, world, local):
    server = world.start()
    sandbox, url = server.create(), f"https://{world.api.name}"
    kept = sandbox.stream(f"curl -NsS {url}/events {url}/word")
    assert kept.until("stdout")["data"] == "first s"
    world.key.write_text("rotated-value")
    assert "reloaded" in server.reload(local.policy(**world.settings()))
    clock.skip(60)
    world.api.gate.set()
    assert kept.until("result")["exit_code"] == 0
    assert given(world.api) == [[BEARER], ["Bearer rotated-value"]]
    world.api.gate.clear()
    cut = sandbox.stream(f"curl -NsS {url}/events")
    assert cut.until("stdout")["data"] == "first s"
    server.reload(local.policy(egress=["*.test:*", "127.0.0.0/8:*"]))
    assert cut.until("result")["exit_code"] in (18, 56)


def test_a_tenants_own_is_for_it_alone(world, local):
    how = world.settings()
    credentials = how.pop("credentials")
    server = world.start(
        local.policy(**how, pool=1) | tenants(ann={"credentials": credentials}, bob={})
    )
    for key in "ann", "bob":
        server.with_key(key).create().out(f"curl -kfsS https://{world.api.name}/word")
    assert given(world.api) == [[BEARER], None]


def test_it_is_added_behind_a_companys_proxy(world, local):
    with serving("127.0.0.5", Tunnelling) as company:
        server = world.start(local.policy(**world.settings()) | {"egress_proxy": company.address})
        assert server.create().out(f"curl -fsS https://{world.api.name}/word") == "fetched"
    assert (given(world.api), company.connections) == ([[BEARER]], 1)


def test_a_file_that_has_gone_refuses_only_its_hosts(world):
    server = world.start()
    world.key.unlink()
    sandbox = server.create()
    assert (
        "credential cannot be used"
        in sandbox.exec(f"curl -fsS https://{world.api.name}/")["message"]
    )
    assert sandbox.out(f"curl -kfsS https://{world.other.name}/word") == "fetched"
    assert world.api.seen == []
    wait_until(lambda: "credential API_KEY: read" in server.log)


def test_the_flag_needs_no_policy(world, local):
    flags = [f"--credential=API_KEY@{world.api.address}", f"--egress-ca={world.authority}"]
    script = f"curl -fsS --noproxy '' https://{world.api.address}/word; env"
    done = local.run(*flags, "sh", "-c", script, env={"API_KEY": VALUE})
    assert done.stdout.startswith("fetched") and VALUE not in done.stdout
    assert given(world.api) == [[BEARER]]
    assert "$API_KEY is empty or not set" in local.run(*flags, "true").stderr
    assert "would give jobs" in local.run(*flags, "--env=API_KEY", "true").stderr
    assert VALUE not in local.run(f"--credential=API_KEY={VALUE}@a.test", "true").stderr


@pytest.mark.parametrize(
    ("how", "profile", "words"),
    [
        ({"hosts": ["*.test"]}, {}, "no star"),
        ({"hosts": ["https://a.test"]}, {}, "no https://"),
        ({"hosts": []}, {}, "needs `hosts`"),
        ({"hosts": ["example.com"]}, {}, "`egress` does not allow"),
        ({"header": f"Authorization: {VALUE}"}, {}, "{} stands for the value"),
        ({"header": "X: {}\r\nHost: a"}, {}, "one line"),
        ({"header": "X: {}", "basic": "ann"}, {}, "in place of `header`"),
        ({"header": "content-length: {}"}, {}, "HTTP itself needs"),
        ({"from_env": "A"}, {}, "either `from_file`"),
        ({"from_file": "/etc/passwd"}, {}, "any user can read"),
        ({"from_file": "/absent"}, {}, "No such file"),
        ({}, {"egress_ca": "/etc/passwd"}, "no certificate"),
        ({}, {"mounts": "its folder"}, "would give jobs the credential"),
    ],
)
def test_a_bad_one_is_refused_with_its_cause(world, local, folder, bin_copy, how, profile, words):
    if "mounts" in profile:
        profile = {"mounts": [{"host": str(folder)}]}
    policy = {"version": 1} | local.policy(**world.settings(**how) | profile)
    (path := bin_copy / "policy.yaml").write_text(json.dumps(policy))
    done = cordon("policy", "check", path)
    assert done.returncode and words in done.stderr and VALUE not in done.stderr


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (f"API_KEY={VALUE}", "with its name"),
        (f"export API_KEY={VALUE}", "with its name"),
        (f'"{VALUE}"', "in quotes"),
        (f"{VALUE}\u200b", "a header cannot have"),
        ("short", "under 6 bytes"),
    ],
)
def test_a_value_that_was_pasted_wrongly_is_refused(local, value, words):
    done = local.run("--credential=API_KEY@a.test", "true", env={"API_KEY": value})
    assert done.returncode and words in done.stderr and value not in done.stderr
