"""What the host's other accounts can reach, and what they can change."""

import contextlib
import json
import os
import socket
import subprocess

import pytest

from rig.accounts import OTHER, THIRD, ClientAs, fetch_as, socket_of
from rig.host import cordon, environment, wait_until
from rig.origin import free_ports, span
from rig.server import hashed, tenants
from rig.tools import rpc

pytestmark = pytest.mark.root

ECHO = """
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 8000))
open("up", "w")
while True:
    data, sender = server.recvfrom(100)
    open("heard", "ab").write(data)
    server.sendto(data, sender)
"""


def serve_secret(sandbox):
    sandbox.put("secret", "tenant's").ok()
    sandbox.exec("python3 -m http.server -b 127.0.0.1 8000", background=True)
    probe = "import socket; socket.create_connection(('127.0.0.1', 8000))"
    wait_until(lambda: sandbox.python(probe)["exit_code"] == 0)
    return sandbox


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_a_server_with_no_key_serves_only_its_owner(serve, folder, bin_copy, host):
    private = folder / "private"
    private.mkdir(0o700)
    (private / "secret").write_text("owner's")
    os.chown(private, THIRD, THIRD)
    flags = [f"--host={host}", "--port=0", "--tools=all", f"--mount={private}:rw"]
    server = serve(flags=flags, bin_dir=bin_copy, user=THIRD, group=THIRD, cwd="/")
    read = {"tool": "read_file", "params": {"path": f"{private}/secret"}}
    for route, body in [("/tools", read), ("/v1/run", {"command": "id"}), ("/mcp", rpc("ping"))]:
        for key in [None, "any"]:
            reply = ClientAs(server, OTHER, key).request("POST", route, body)
            assert reply.status == 403 and b"keyless: {uids" in reply.body
    for uid in [THIRD, 0]:
        assert b"owner's" in ClientAs(server, uid).request("POST", "/tools", read).body


@pytest.mark.parametrize("kind", ["tcp", "unix"])
def test_a_keyless_policy_can_name_more_accounts(local, serve, folder, kind):
    policy = local.policy() | ({"listen": [f"unix:{folder}/socket"]} if kind == "unix" else {})
    server = serve(policy | {"keyless": {"uids": [OTHER]}})
    assert ClientAs(server, OTHER).run("echo in").ok()["stdout"] == "in\n"
    ClientAs(server, THIRD).request("GET", "/v1/sandboxes").refused(403, str(THIRD))
    server.reload(policy | {"keyless": {"uids": [THIRD]}})
    ClientAs(server, OTHER).request("GET", "/v1/sandboxes").refused(403)
    ClientAs(server, THIRD).run("true").ok()


def test_no_egress_rule_lets_a_job_pass_for_the_owner(local, serve):
    policy = local.policy(egress=["127.0.0.1:*"])
    server, keyed = serve(policy), serve(policy | tenants(ann={}))
    ask = "curl -s --noproxy '' -o /dev/null -w %{{http_code}} {}/health".format
    assert server.run(ask(server.url)).ok()["stdout"] == "403"
    assert server.run(ask(keyed.url)).ok()["stdout"] == "200"


def test_a_caller_that_has_closed_its_socket_is_nobody(local, serve):
    """The kernel reports what is left of such a socket as root's."""
    server = serve(local.policy())
    body = json.dumps({"name": "planted"})
    request = f"POST /v1/sandboxes HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    for _ in range(20):
        with socket_of(OTHER) as connection:
            connection.connect(("127.0.0.1", int(server.url.rpartition(":")[2])))
            connection.sendall(request.encode())
    server.run("true").ok()
    assert [line["via"] for line in server.audit("create")] == ["uid:0"]


def test_a_published_port_is_for_its_owners(own, serve):
    def policy(uids=(), **settings):
        return own.policy(ports=ports, **settings) | tenants(ann={"uids": list(uids)})

    def visitors():
        return [uid for uid in [0, OTHER, THIRD] if fetch_as(uid, port) == b"tenant's"]

    ports = span(free_ports(3))
    server = serve(policy())
    sandbox = serve_secret(server.with_key("ann").create())
    port = sandbox.request("POST", "/ports", {"port": 8000}).ok()["host_port"]
    assert visitors() == [0] and "ports_open_to" in server.log
    for changed, expected in [
        (policy(uids=[OTHER]), [0, OTHER]),
        (policy(ports_open_to=[THIRD]), [0, THIRD]),
        (policy(ports_open_to="any"), [0, OTHER, THIRD]),
    ]:
        assert "reloaded" in server.reload(changed)
        assert visitors() == expected


def test_so_is_a_udp_port(local, serve):
    sandbox = serve(local.policy(ports=span(free_ports(3)))).create()
    sandbox.exec(argv=["python3", "-c", ECHO], background=True)
    wait_until(lambda: sandbox.get("up").status == 200)
    port = sandbox.request("POST", "/ports", {"port": 8000, "protocol": "udp"}).ok()["host_port"]
    with contextlib.ExitStack() as stack:
        for uid in [OTHER, 0]:
            sender = stack.enter_context(socket_of(uid, kind=socket.SOCK_DGRAM))
            sender.sendto(b"uid %d" % uid, ("127.0.0.1", port))
        assert sender.recv(100) == sandbox.get("heard").body == b"uid 0"


def test_a_forwarded_port_is_for_its_caller(own, serve, bin_copy):
    ann = serve(own.policy() | tenants(ann={})).with_key("ann")
    command = [bin_copy / "cordon", "port", "--forward", serve_secret(ann.create()).id, "8000"]
    options = {"env": environment(**ann.variables), "user": THIRD, "cwd": "/"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            port = int(process.stdout.readline().split(b":")[1])
            assert [fetch_as(uid, port) for uid in [OTHER, THIRD]] == [b"", b"tenant's"]
        finally:
            process.terminate()


def checked(path, **policy):
    """What `policy check` objects to."""
    path.write_text(json.dumps({"version": 1, "profiles": {"p": {"backend": "local"}}} | policy))
    done = cordon("policy", "check", path)
    assert (done.returncode == 0) == (done.stderr == ""), done
    return done.stderr


def test_a_policy_that_another_account_could_change_is_refused(folder):
    inner = folder / "inner"
    inner.mkdir()
    path = inner / "policy.yaml"
    assert checked(path) == ""
    for subject, mode in [(path, 0o644), (inner, 0o755), (folder, 0o755)]:
        os.chown(subject, OTHER, 0)
        assert f"uid {OTHER}, who owns {subject}" in checked(path)
        os.chown(subject, 0, 0)
        for bit in [0o020, 0o002]:
            subject.chmod(mode | bit)
            assert f"chmod go-w {subject}\n" in checked(path)
        subject.chmod(mode)
    inner.chmod(0o1777)
    assert checked(path) == ""

    (inner / "link").symlink_to(path)
    os.lchown(inner / "link", OTHER, 0)
    assert f"uid {OTHER}" in checked(inner / "link")
    assert f"uid {OTHER}" in checked(path, state_dir=f"{inner}/link")


def test_nor_does_a_reload_take_one(local, serve):
    server = serve(local.policy())
    os.chown(server.policy_path, OTHER, 0)
    assert "old one stays" in server.reload(local.policy(env={"PLANTED": "yes"}))
    assert server.run("echo $PLANTED").ok()["stdout"] == "\n"
    os.chown(server.policy_path, 0, 0)
    assert "reloaded" in server.reload()


def test_a_policy_with_a_password_must_be_private(folder):
    path, proxy = folder / "policy.yaml", {"address": "proxy.test:3128", "login": "me:secret"}
    assert "chmod 600" in checked(path, egress_proxy=proxy)
    path.chmod(0o600)
    assert checked(path, egress_proxy=proxy) == ""
    profiles = {"default": {"backend": "local", "mounts": [{"host": str(folder), "path": "/p"}]}}
    assert "would give jobs the policy" in checked(path, egress_proxy=proxy, profiles=profiles)


def test_no_mount_gives_jobs_the_servers_own_rights(folder):
    def mounting(host, writable, **top):
        mounts = [{"host": str(folder / host), "path": "/data", "writable": writable}]
        profiles = {"default": {"backend": "local", "mounts": mounts}}
        policy = {"profiles": profiles, "state_dir": f"{folder}/var/state"} | top
        return checked(folder / "etc/policy.yaml", **policy)

    for name in ["etc", "var/state/workspaces", "run", "project"]:
        (folder / name).mkdir(parents=True)
    for host, what in [
        ("etc", "the policy"),
        ("etc/policy.yaml", "the policy"),
        ("var", "the state_dir"),
        ("var/state/workspaces", "the state_dir"),
    ]:
        assert f"would give jobs {what}" in mounting(host, True)
    assert mounting("etc", False) == mounting("project", True) == ""
    listen = {"listen": [f"unix:{folder}/run/api"], "tenants": {"a": {"keys": [hashed("a")]}}}
    assert "the server's socket" in mounting("run", True, **listen)

    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind(f"{folder}/run/engine")
        for host in ["run", "run/engine"]:
            for key in ["docker_socket", "podman_socket"]:
                assert "an engine's socket" in mounting(host, False, **{key: engine.getsockname()})
        env = {"DOCKER_HOST": f"unix://{folder}/run/engine"}
        assert "an engine's socket" in cordon("run", f"--mount={folder}", "true", env=env).stderr
