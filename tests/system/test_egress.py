"""`egress`. Every server here is the test's own, on the loopback or in a namespace of its own."""

import base64
import contextlib
import io
import json
import os
import shutil
import socket
import subprocess
import tarfile
import zipfile

import pytest

from rig.host import BUILD, HANG_S, cordon, descriptor_count, status_of, wait_until
from rig.network import ip, new_network
from rig.origin import Echo, Resetting, Upstream, files_in, serving

ALLOWED, FORBIDDEN = "127.0.0.2", "127.0.0.3"

# Each prints "fetched" if it got that from $URL.
CLIENTS = {
    "curl": "curl -fsS $URL/word",
    "git": "git clone -q $URL/repository.git got && cat got/word",
    "pip": "python3 -m pip install -q --no-cache-dir --disable-pip-version-check --retries 0 "
    "--trusted-host $PLAIN -i $URL/simple -t got word && cat got/word.py",
    "npm": "npm install --no-audit --no-update-notifier --fetch-retries 0 --cache cache "
    "--prefix got --registry $URL/npm-${URL%%:*}/ word >&2 && cat got/node_modules/word/word",
}
UNSET = "unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY no_proxy NO_PROXY"

# Gives a program in a sandbox `connect(host, port)`, which returns the socket and the status line.
CONNECT = """
import os, socket
def connect(host, port):
    proxy = socket.create_connection(("127.0.0.1", os.environ["https_proxy"].split(":")[2]))
    proxy.sendall(f"CONNECT {host}:{port} HTTP/1.1\\r\\n\\r\\n".encode())
    head = b""
    while not head.endswith(b"\\r\\n\\r\\n"):
        head += proxy.recv(1) or exit("the proxy hung up")
    return proxy, head.decode().splitlines()[0]
"""


def write_wheel(root):
    (root / "simple/word").mkdir(parents=True)
    with zipfile.ZipFile(root / "simple/word/word-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("word.py", "fetched")
        wheel.writestr("word-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: word\nVersion: 1")
        wheel.writestr("word-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("word-1.dist-info/RECORD", "")


def write_npm_package(root, url):
    manifest = {"name": "word", "version": "1.0.0"}
    with tarfile.open(root / "word.tgz", "w:gz") as tar:
        for name, text in [("package.json", json.dumps(manifest)), ("word", "fetched")]:
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            tar.addfile(entry, io.BytesIO(text.encode()))
    versions = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/word.tgz"}}}
    registry = root / f"npm-{url.split(':')[0]}"
    registry.mkdir()
    listing = {"name": "word", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    (registry / "word").write_text(json.dumps(listing))


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    """By host and scheme, and under "pem" their certificate. All serve the same files."""
    root = tmp_path_factory.mktemp("origin")
    (root / "word").write_text("fetched")
    write_wheel(root)
    script = f"""
        git init -q && git add word && git -c user.name=t -c user.email=t@t commit -qm word
        git clone -q --bare . repository.git && git -C repository.git update-server-info
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
            -addext subjectAltName=IP:{ALLOWED},IP:{FORBIDDEN} -keyout key -out pem 2>/dev/null
        cat key pem > both"""
    subprocess.run(["sh", "-ec", script], cwd=root, check=True)
    with contextlib.ExitStack() as stack:
        found = {
            (host, scheme): stack.enter_context(serving(host, files_in(root), certificate))
            for host in [ALLOWED, FORBIDDEN]
            for scheme, certificate in [("http", None), ("https", root / "both")]
        }
        for scheme in ["http", "https"]:
            write_npm_package(root, found[ALLOWED, scheme].url)
        yield found | {"pem": (root / "pem").read_text()}


@pytest.fixture
def echo():
    with serving(ALLOWED, Echo) as server:
        yield server


@pytest.fixture
def resolving(local, serve, bin_copy):
    """Starts a server whose resolver is tools/resolving.c."""
    shutil.copy(BUILD / "tests/proxy-resolving", bin_copy / "cordon-proxy")
    return lambda *rules, **top: serve(local.policy(egress=list(rules)) | top, bin_dir=bin_copy)


@pytest.fixture
def let_through(bin_copy):
    """Lets so many lookups end, of names with that label."""
    gates = {}
    for label in ["slow", "slower"]:
        os.mkfifo(bin_copy / label)
        gates[label] = os.open(bin_copy / label, os.O_RDWR)
    yield lambda count, label="slow": os.write(gates[label], bytes(count))
    for gate in gates.values():
        os.close(gate)


def python(sandbox, source):
    return sandbox.out(argv=["python3", "-c", CONNECT + source]).strip()


def status_for(sandbox, host, port):
    return python(sandbox, f"print(connect({host!r}, {port})[1])")


def ask_at_once(sandbox, destination, count):
    """Gives a function that waits for so many more answers, and gives their status codes."""
    source = f"""
import select
proxy = "127.0.0.1", os.environ["https_proxy"].split(":")[2]
asking = [socket.create_connection(proxy) for _ in range({count})]
for each in asking:
    each.sendall(b"CONNECT {destination} HTTP/1.1\\r\\n\\r\\n")
while asking:
    with select.select(asking, [], [])[0][0] as answered:
        os.write(1, answered.recv(12)[-3:] + b" ")
        asking.remove(answered)"""
    stream = sandbox.stream(argv=["python3", "-c", CONNECT + source])
    codes = (code for name, data in stream if name == "stdout" for code in data["data"].split())
    return lambda more: [next(codes) for _ in range(more)]


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.heavy
def test_real_clients_reach_the_allowed_server_and_no_other(equipped, serve, origins, client):
    rules = [origins[ALLOWED, scheme].address for scheme in ["http", "https"]]
    sandbox = serve(equipped(egress=rules)).create(files={"/tmp/pem": origins["pem"]})
    trusting = ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS"]

    def fetch(host, scheme, before=":"):
        env = {"URL": origins[host, scheme].url, "PLAIN": origins[host, "http"].address}
        command = f"cd $(mktemp -d); {before}; {CLIENTS[client]}"
        return sandbox.exec(command, env=env | dict.fromkeys(trusting, "/tmp/pem"))

    for scheme in ["http", "https"]:
        result = fetch(ALLOWED, scheme)
        assert (result["stdout"], result["exit_code"]) == ("fetched", 0), result
        before = origins[ALLOWED, scheme].connections
        for result in [
            fetch(FORBIDDEN, scheme),
            fetch(FORBIDDEN, scheme, UNSET),
            fetch(ALLOWED, scheme, UNSET),
        ]:
            assert result["status"] == "exited" and result["exit_code"] and not result["stdout"]
        assert origins[FORBIDDEN, scheme].connections == 0 < before
        assert origins[ALLOWED, scheme].connections == before
    verdicts = {(line["host"], line["allowed"]) for line in sandbox.client.audit("egress")}
    assert verdicts == {(ALLOWED, True), (FORBIDDEN, False)}


def test_bytes_pass_whole_on_every_backend(backend, serve, echo):
    sandbox = serve(backend.policy(egress=[echo.address])).create()
    source = f"""
import random, threading
sent = random.Random(1).randbytes(8 << 20)
link, _ = connect("{ALLOWED}", {echo.port})
threading.Thread(target=lambda: (link.sendall(sent), link.shutdown(socket.SHUT_WR))).start()
print(b"".join(iter(lambda: link.recv(1 << 20), b"")) == sent)"""
    assert python(sandbox, source) == "True"
    sandbox.client.wait_for("connections", 0)


@pytest.mark.parametrize("flags", ["", "--http2", "-H 'Expect: 100-continue' -d x -X GET"])
def test_plain_http_takes_a_new_connection_for_each_request(local, serve, origins, flags):
    allowed, forbidden = origins[ALLOWED, "http"], origins[FORBIDDEN, "http"]
    server = serve(local.policy(egress=[allowed.address]))
    urls = " ".join(f"{origin.url}/word" for origin in [allowed, forbidden, allowed])
    said = server.run(f"curl -si {flags} {urls}").ok()["stdout"]
    assert said.count("Connection: close\r\n") == 3 and said.count("\r\n\r\nfetched") == 2
    assert [line["allowed"] for line in server.audit("egress")] == [True, False, True]


def test_a_reset_during_an_upload_is_no_clean_end(local, serve):
    with serving(ALLOWED, Resetting) as origin:
        source = f"""
from concurrent.futures import ThreadPoolExecutor
def is_reset():
    link, _ = connect("{ALLOWED}", {origin.port})
    both = [lambda: link.sendall(bytes(64 << 20)), link.makefile("rb").read]
    # The kernel tells only one of them, and neither if a clean end came first.
    ends = [ThreadPoolExecutor().submit(action) for action in both]
    return any([isinstance(end.exception(), ConnectionResetError) for end in ends])
print(sum(is_reset() for _ in range(5)))"""
        assert python(serve(local.policy(egress=[origin.address])).create(), source) == "5"


def workers(server):
    """The proxy has a thread for each lookup, and keeps one that has finished."""
    return int(status_of(server.child("proxy"))["Threads"]) - 1


def test_lookups_past_a_burst_wait_their_turn(clock, resolving, echo):
    """A burst is 100, and then there are 50 a second."""
    server = resolving("*.test:*")
    answers = ask_at_once(server.create(), f"127_0_0_2.test:{echo.port}", 200)
    for admitted, waiting in [(100, 100), (50, 50), (50, 0)]:
        assert answers(admitted) == ["403"] * admitted
        server.wait_for("connections", waiting)
        wait_until(lambda: workers(server) == 1)
        clock.skip(1)


def test_a_sandbox_still_has_only_its_loopback(local, serve):
    server = serve(local.policy(egress=["public"]))
    script = (
        "env | grep -i _proxy | cut -d= -f1 | sort | xargs; ip -br link show up | cut -d' ' -f1"
    )
    names = "HTTPS_PROXY HTTP_PROXY NODE_USE_ENV_PROXY NO_PROXY http_proxy https_proxy no_proxy"
    result = server.run(f"{script}; cat /etc/resolv.conf", env={"LC_ALL": "C"}).ok()
    assert result["stdout"].split("\n")[0] == names and result["stdout"].split("\n")[1] == "lo"
    assert result["stdout"].split("\n")[2:] == ["nameserver 127.0.0.1", ""]
    assert serve(local.policy()).run("env | grep -ci _proxy").ok()["stdout"] == "0\n"


def test_a_refusal_names_the_host_and_the_key(local, serve, echo):
    server = serve(local.policy(egress=[f"{ALLOWED}:1"]))
    page = server.run(f"curl -si http://{echo.address}/").ok()["stdout"]
    assert page.startswith("HTTP/1.1 403 ") and not echo.connections
    assert page.endswith(f"cordon: {echo.address} is not in `egress` of profile default\n")
    [line] = server.audit("egress")
    assert (line["host"], line["port"], line["allowed"]) == (ALLOWED, echo.port, False)
    assert "502" in status_for(server.create(), ALLOWED, 1)


@pytest.mark.parametrize(
    "request_text",
    [
        "GET / HTTP/1.1\r\n\r\n",
        "CONNECT a HTTP/1.1\r\n\r\n",
        "\x16\x03",
        "CONNECT 0x7f.1:80 HTTP/1.1\r\n\r\n",
        "G" * 40000,
    ],
    ids=["origin_form", "no_port", "tls", "odd_address", "endless"],
)
def test_a_bad_request_gets_an_answer(resolving, request_text):
    source = f"""
proxy = socket.create_connection(("127.0.0.1", os.environ["http_proxy"].split(":")[2]))
proxy.sendall({request_text.encode()!r})
print(proxy.recv(1000).decode())"""
    assert python(resolving("public").create(), source).startswith("HTTP/1.1 4")


def test_a_name_is_judged_by_what_it_resolves_to(resolving, echo):
    with serving(FORBIDDEN, Echo) as other:
        server = resolving("*.test:*", echo.address)
        sandbox = server.create()
        for name in ["127_0_0_2.test", "127_0_0_3.127_0_0_2.test", "x--ffff-7f00-2.test"]:
            assert "200" in status_for(sandbox, name, echo.port)
        refusal = status_for(sandbox, "127_0_0_3.test", other.port)
        assert "403" in refusal and "private, special" in refusal and FORBIDDEN not in refusal
        assert "403" in status_for(sandbox, "127_0_0_2.unlisted", echo.port)
        assert "502" in status_for(sandbox, "unknown.test", echo.port)
        assert (echo.connections, other.connections) == (3, 0)
    lines = server.audit("egress")
    assert lines[1]["addresses"] == [ALLOWED] and len(lines) == 6
    assert (lines[-1]["host"], lines[-1]["resolved"]) == ("unknown.test", False)
    assert "unknown" not in cordon("audit", "--egress", server.audit_path).stdout


def test_the_systems_resolver_is_the_one_used(local, serve):
    with serving("127.0.0.1", Echo) as server:
        sandbox = serve(local.policy(egress=["localhost:*", server.address])).create()
        assert "200" in status_for(sandbox, "localhost", server.port)
        assert "403" in status_for(sandbox, "localhost", server.port + 1)


def test_slow_lookups_hold_up_nothing_else(clock, resolving, echo, let_through):
    server = resolving("*.test:*", echo.address)
    sandbox, other = server.create(), server.create()
    answers = ask_at_once(sandbox, f"slow.127_0_0_2.test:{echo.port}", 12)
    server.wait_for("connections", 12)
    wait_until(lambda: workers(server) == 12)
    assert "200" in status_for(other, ALLOWED, echo.port) and echo.connections <= 1
    let_through(12)
    assert answers(12) == ["200"] * 12
    wait_until(lambda: workers(server) == 1)


def test_a_lookup_is_given_up_after_twenty_seconds(clock, resolving, echo, let_through):
    server = resolving("*.test:*", echo.address)
    sandbox = server.create()
    early = ask_at_once(sandbox, f"slow.127_0_0_2.test:{echo.port}", 8)
    wait_until(lambda: workers(server) == 8)
    clock.skip(10)
    late = ask_at_once(sandbox, f"slower.127_0_0_2.test:{echo.port}", 8)
    wait_until(lambda: workers(server) == 16)
    clock.skip(10)
    assert early(8) == ["502"] * 8
    let_through(8, "slower")
    assert late(8) == ["200"] * 8
    let_through(8)
    wait_until(lambda: workers(server) == 1 and echo.connections >= 8)
    assert echo.connections == 8


@pytest.mark.root
def test_public_reaches_a_public_address_but_not_this_hosts_own(local, serve):
    far, near = "11.0.0.2", "11.0.0.1"

    def status_under(rule, host, port):
        return status_for(serve(local.policy(egress=[rule])).create(), host, port)

    with new_network(), contextlib.ExitStack() as servers:
        with new_network() as hosts_network:
            ip(f"link add far type veth peer name near netns {hosts_network}")
            ip(f"address add {far}/24 dev far", "link set far up")
            stranger = servers.enter_context(serving(far, Echo))
        # The second of two in a subnet is not the source that the kernel would choose for it.
        ip(
            "address add 11.0.0.9/24 dev near",
            f"address add {near}/24 dev near",
            "link set near up",
        )
        ours = servers.enter_context(serving(near, Echo))
        for rule in ["public", "11.0.0.0/8:*"]:
            assert "200" in status_under(rule, far, stranger.port)
            assert "403" in status_under(rule, near, ours.port)
        assert "this host's" in status_under("public", f"[::ffff:{near}]", ours.port)
        assert "403" in status_under("public", f"[64:ff9b::{near}]", ours.port)
        # Allowed, but this network has no translator.
        assert "502" in status_under("public", f"[64:ff9b::{far}]", stranger.port)
        assert (stranger.connections, ours.connections) == (2, 0)
        assert "200" in status_under(ours.address, near, ours.port)


def test_everything_goes_through_an_upstream_proxy_after_the_same_checks(resolving):
    with serving(ALLOWED, Upstream) as upstream:

        def asked_for(host, *rules, **settings):
            proxy = {"address": f"127_0_0_2.test:{upstream.port}", **settings}
            server = resolving(*rules, egress_proxy=proxy)
            return server.run(f"curl -sg --noproxy '' http://{host}/").ok()["stdout"]

        assert asked_for("8_8_8_8.test", "public").startswith("CONNECT 8.8.8.8:80 HTTP/1.1\r\n")
        login = base64.b64encode(b"me:secret").decode()
        assert f"Basic {login}\r\n" in asked_for("8.8.8.8", "public", login="me:secret")
        assert "CONNECT any.test:80 " in asked_for("any.test", "*.test", resolves=True)
        assert "answered 407" in asked_for("forbidden.test", "*.test", resolves=True)
        for host in ["10_0_0_1.test", "x--ffff-a00-1.test", "fd00--1.test", "[::ffff:10.0.0.1]"]:
            assert "private, special" in asked_for(host, "public", resolves=True)
        assert upstream.connections == 4


def test_an_upstream_proxy_gains_no_time_by_answering_slowly(local, serve, echo, clock):
    with socket.create_server((ALLOWED, 0)) as upstream:
        upstream.settimeout(HANG_S)
        proxy = {"egress_proxy": {"address": f"{ALLOWED}:{upstream.getsockname()[1]}"}}
        server = serve(local.policy(egress=[echo.address]) | proxy)
        stream = server.create().stream(f"curl -s http://{echo.address}/")
        with upstream.accept()[0] as asking:
            assert asking.recv(1000).startswith(b"CONNECT ")
            for piece in [b"HTTP/1.0 200 ", b"z", b"z", b"z"]:
                asking.sendall(piece)
                server.sandboxes()
                clock.skip(5)
            assert "egress_proxy: no answer came in time" in stream.until("stdout")["data"]


@pytest.mark.root  # to count the core's descriptors
def test_connections_are_capped_and_end_with_their_sandbox(local, serve, echo):
    server = serve(local.policy(egress=[echo.address], max_connections=5))
    server.create().request("DELETE").ok()
    # With one more, for the channel to the proxy.
    descriptors, sandbox = descriptor_count(server.core) + 1, server.create()
    source = f"""
held = [connect("{ALLOWED}", {echo.port}) for _ in range(6)]
print(*(status for _, status in held[4:]), sep="\\n", flush=True)
if os.fork() == 0:
    held[0][0].recv(1)"""
    fifth, sixth = python(sandbox, source).splitlines()
    assert "200" in fifth and "429" in sixth and "max_connections" in sixth
    server.wait_for("connections", 5)
    sandbox.request("DELETE").ok()
    assert server.metric("connections") == 0
    wait_until(lambda: descriptor_count(server.core) <= descriptors)


def test_a_reload_cuts_what_it_no_longer_allows(local, serve, echo):
    with serving(FORBIDDEN, Echo) as doomed:
        server = serve(local.policy(egress=[echo.address, doomed.address]))
        source = f"""
kept, cut = connect("{ALLOWED}", {echo.port})[0], connect("{FORBIDDEN}", {doomed.port})[0]
print(flush=True)
try:
    cut.recv(1)
except ConnectionResetError:
    kept.send(b"!")
    print(kept.recv(1), connect("{FORBIDDEN}", {doomed.port})[1])"""
        stream = server.create().stream(argv=["python3", "-c", CONNECT + source])
        stream.until("stdout")
        server.reload(local.policy(egress=[echo.address]))
        said = "".join(data["data"] for name, data in stream if name == "stdout")
        assert said.startswith("b'!' HTTP/1.1 403")


def test_refusals_cannot_flood_the_audit_log(resolving):
    server = resolving("a.test")
    python(server.create(), "for n in range(300): connect(f'n{n}.test', 80)[0].close()")
    server.stop()
    assert len(server.audit("egress")) == 100 and server.audit("repeated")[0]["denied"] == 200


def test_audit_prints_rules_that_can_be_pasted(resolving, echo, folder):
    server = resolving(echo.address)
    sandbox = server.create()
    for host in [ALLOWED, ALLOWED, "wanted.test", "public", "[fd00::1]"]:
        status_for(sandbox, host, echo.port)
    printed = cordon("audit", "--egress", "--profile=default", server.audit_path).stdout
    assert printed.splitlines()[1:] == [
        "    egress:",
        f'      - "{echo.address}"  # allowed 2',
        f'      - "[fd00::1]:{echo.port}"  # REFUSED 1',
        f'      - "wanted.test:{echo.port}"  # REFUSED 1',
    ]
    (folder / "policy").write_text(
        f"version: 1\nprofiles:\n  default:\n    backend: local\n{printed}"
    )
    assert f"wanted.test:{echo.port}" in cordon("policy", "check", folder / "policy").stdout
    assert not cordon("audit", "--egress", "--profile=other", server.audit_path).stdout


def test_the_flag_needs_no_policy_and_a_server_refuses_it(local, serve, origins):
    origin = origins[ALLOWED, "http"]
    done = local.run(f"--egress=a.test,{origin.address}", "curl", "-s", f"{origin.url}/word")
    assert done.stdout == "fetched"
    done = serve(local.policy()).cordon("run", "--egress=public", "true")
    assert done.returncode == 125 and "--egress" in done.stderr


def test_a_sandbox_is_used_again_only_if_it_made_no_connection(local, serve, echo):
    server = serve(local.policy(egress=[echo.address], reuse="tenant"))
    server.run("true").ok()
    server.wait_for("reuse_ready", 1)
    source = f"{CONNECT}print(connect('{ALLOWED}', {echo.port})[1])"
    assert "200" in server.run(argv=["python3", "-c", source]).ok()["stdout"]
    assert (server.metric("reuses_total"), server.metric("sandboxes")) == (1, 0)
