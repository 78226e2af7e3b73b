"""What ordinary programs take for granted, and what a job is told when it is refused."""

import errno
import os
import shutil

import pytest

from rig.origin import Upstream, serving
from rig.skipping import unavailable
from rig.tools import Tools


@pytest.fixture(params=["local", "docker", "podman"])
def python(request):
    """Gives the output of a program that must succeed."""

    def run(source):
        done = request.getfixturevalue(request.param).run("python3", "-c", source)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def test_a_job_can_ping_the_loopback_and_listen_on_a_low_port(python):
    source = """
from socket import *
ping = socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP)
ping.sendto(bytes([8, 0, 0, 0, 0, 0, 0, 1]) + b"echo", ("127.0.0.1", 0))
print(ping.recv(99)[8:], create_server(("", 80)).getsockname()[1])"""
    assert python(source) == "b'echo' 80"


def test_a_file_cannot_be_given_away_and_the_error_is_the_usual_one(python):
    source = """
import os
fd, here, uid, gid = os.open("f", os.O_CREAT), os.open(".", 0), os.getuid(), os.getgid()
def outcome(call, *args, **more):
    try:
        return call(*args, **more) or 0
    except OSError as error:
        return error.errno
for ids in [(uid, gid), (-1, gid), (uid, -1), (-1, -1), (5, gid), (uid, 5), (-1, 5), (5, -1)]:
    print(*{outcome(os.chown, "f", *ids), outcome(os.lchown, "f", *ids),
            outcome(os.fchown, fd, *ids), outcome(os.chown, "f", *ids, dir_fd=here)})"""
    assert python(source).split("\n") == ["0"] * 4 + [str(errno.EPERM)] * 4


def test_localhost_leads_to_a_server_on_either_loopback_address(local):
    source = """
from socket import *
for family, host in [(AF_INET, "127.0.0.1"), (AF_INET6, "::1")]:
    with create_server((host, 0), family=family) as server:
        print(create_connection(("localhost", server.getsockname()[1])).getpeername()[0])"""
    if not os.path.exists("/proc/net/if_inet6"):
        unavailable("this kernel has no IPv6")
    done = local.run("python3", "-c", source)
    assert done.stdout == "127.0.0.1\n::1\n", done.stderr


def test_a_request_to_the_sandbox_itself_avoids_the_proxy(local):
    source = """
import os, socket
server = socket.create_server(("", 8000))
if os.fork():
    os.execvp("sh", ["sh", "-c", "curl -sS 0.0.0.0:8000 $(uname -n):8000 localhost:8000"])
for _ in range(3):
    with server.accept()[0] as client:
        client.recv(9999)
        client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nown ")"""
    assert local.run("--egress=none.invalid", "python3", "-c", source).stdout == "own " * 3


@pytest.fixture
def through_upstream(local, serve):
    """A sandbox where each host below .test answers with the request for it."""
    with serving("127.0.0.1", Upstream) as upstream:
        proxy = {"egress_proxy": {"address": upstream.address, "resolves": True}}
        yield serve(local.policy(egress=["*.test"]) | proxy).create()


@pytest.mark.heavy
def test_java_uses_the_proxy(through_upstream):
    if not shutil.which("javac"):
        unavailable("Java is not tested: there is no javac")
    source = b"""class Get { public static void main(String[] urls) throws Exception {
        new java.net.URL(urls[0]).openStream().transferTo(System.out); } }"""
    through_upstream.put("Get.java", source).ok()
    assert through_upstream.out("java Get.java http://a.test/").startswith("CONNECT a.test:80 ")


def test_node_uses_the_proxy(through_upstream):
    knows_how = "node --help | grep -c -e --use-env-proxy"
    assert through_upstream.out("echo $NODE_USE_ENV_PROXY") == "1\n"
    if through_upstream.exec(knows_how)["exit_code"] == 0:
        source = "fetch('http://a.test/').then(reply => reply.text()).then(console.log)"
        assert through_upstream.out(argv=["node", "-e", source]).startswith("CONNECT a.test:80 ")


def test_a_failed_debugger_is_told_what_allows_it(local):
    source = """
import ctypes
libc = ctypes.CDLL(None)
if libc.ptrace(0, 0, 0, 0) < 0:
    libc.perror(b"ptrace")
    exit(1)"""
    refused = local.run("python3", "-c", source)
    assert refused.returncode == 1 and "--seccomp debug" in refused.stderr
    allowed = local.run("--seccomp=debug", "python3", "-c", source)
    assert (allowed.returncode, allowed.stderr) == (0, "")


def test_a_failed_job_is_told_of_the_restriction_that_it_met(local, serve):
    closed = serve(local.policy())
    sandbox, with_proxy = closed.create(), serve(local.policy(egress=["none.invalid"])).create()
    lookup = "curl -sS --noproxy '*' http://none.invalid/"
    assert "cannot make namespaces" in sandbox.exec("unshare -U true")["message"]
    assert "`egress`" in sandbox.exec(f"seq 50000; {lookup}", max_output_bytes=10)["message"]
    datagram = "import socket; socket.socket(type=2).sendto(b'', ('192.0.2.1', 9))"
    assert "only over TCP" in with_proxy.exec(argv=["python3", "-c", datagram])["message"]
    assert "`egress`" in Tools(closed).text("exec_shell_command", command=lookup)
    # It succeeded; it failed for another reason; or it went on for long before it did.
    for command in [f"{lookup}; true", "false", f"{lookup} 2>&1; seq 1000; false"]:
        assert not sandbox.exec(command).get("message")
