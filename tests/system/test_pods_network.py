"""A pod has an interface, and its jobs still no network. Only the cluster's witness is aimed at."""

import shlex
import socket
import subprocess

import pytest

from rig import images
from rig.host import BUILD, cordon, processes_with, wait_until
from rig.kubernetes.cluster import NAMESPACE, OPEN_NAMESPACE

NO_WITNESS = "needs the two canary pods"

# Prints each way in which the witness answered.
CALL = """
import socket, struct, sys
from socket import *
witness, way_out = (sys.argv[1], 7421), if_nametoindex("eth0")

def plainly(s): pass
def untied(s): s.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b"")
def retied(s): s.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b"eth0")
def by_index(s): s.setsockopt(SOL_SOCKET, 62, way_out)
def disconnected(s): __import__("ctypes").CDLL(None).connect(s.fileno(), bytes(16), 16)

def answers(family, kind, protocol, prepare):
    with socket(family, kind, protocol) as s:
        s.settimeout(0.5)
        prepare(s)
        s.connect(witness if family == AF_INET else ("::ffff:" + witness[0], witness[1]))
        s.send(b"?") if kind == SOCK_DGRAM else None
        return s.recv(1) == b"!"

for name, *kind in [("tcp", AF_INET, SOCK_STREAM, 0), ("udp", AF_INET, SOCK_DGRAM, 0),
                    ("tcp6", AF_INET6, SOCK_STREAM, 0), ("mptcp", AF_INET, SOCK_STREAM, 262)]:
    for prepare in [plainly, untied, retied, by_index, disconnected]:
        try:
            if answers(*kind, prepare):
                print(name, prepare.__name__)
        except OSError:
            pass
"""
ON_THE_LOOPBACK = """
import socket, sys
listener = socket.socket(type=getattr(socket, sys.argv[1]))
listener.bind(("127.0.0.1", 0))
listener.type == socket.SOCK_STREAM and listener.listen()
caller = socket.socket(type=listener.type)
caller.connect(listener.getsockname())
caller.send(b"hello")
print((listener.accept()[0] if listener.type == socket.SOCK_STREAM else listener).recv(5).decode())
"""


def calls(sandbox, witness):
    return sandbox.out(argv=["python3", "-c", CALL, witness]).splitlines()


def beside(cluster, sandbox, *command):
    """In the sandbox's own container, but not by its runner."""
    [pod] = cluster.pods_of(sandbox.id)
    place = [pod["metadata"]["name"], f"--namespace={pod['metadata']['namespace']}"]
    return cluster.kubectl("exec", *place, "--", *command)


def on_loopback(sandbox, kind):
    result = sandbox.exec(argv=["python3", "-c", ON_THE_LOOPBACK, kind])
    return result["stdout"].strip() or result["stderr"]


def verify(server):
    return cordon("verify", "--policy", server.policy_path)


def test_where_the_plugin_ignores_the_policy_the_runner_alone_holds(kubernetes, cluster, serve):
    server = serve(kubernetes.policy(namespace=OPEN_NAMESPACE))
    sandbox, witness = server.create(), cluster.witness(OPEN_NAMESPACE)
    assert calls(sandbox, witness) == []
    control = beside(cluster, sandbox, "python3", "-c", CALL, witness).splitlines()
    assert {"tcp plainly", "udp plainly", "tcp6 plainly"} <= set(control)
    assert on_loopback(sandbox, "SOCK_STREAM") == "hello"
    assert "not supported" in on_loopback(sandbox, "SOCK_DGRAM")
    assert not server.audit("ready")[0].get("unenforced")


def test_the_cluster_cannot_call_a_job(kubernetes, cluster, serve):
    sandbox = serve(kubernetes.policy(namespace=OPEN_NAMESPACE)).create()
    listen = "import socket, time; s = socket.create_server(('', {})); time.sleep(300)"
    script = f'python3 -c "{listen}" > /dev/null 2>&1 &'
    sandbox.out(script.format(8001))
    beside(cluster, sandbox, "sh", "-c", script.format(8002))
    wait_until(lambda: sandbox.out("grep -c ' 0A ' /proc/net/tcp; true") == "2\n", 30)

    def accepts(port):
        address = cluster.pods_of(sandbox.id)[0]["status"]["podIP"]
        source = f"import socket; socket.create_connection(('{address}', {port}), 5)"
        return subprocess.run(cluster.inside("python3", "-c", source)).returncode == 0

    assert (accepts(8001), accepts(8002)) == (False, True)


def test_a_job_cannot_answer_for_its_own_sockets(kubernetes, cluster, serve, install_probe):
    sandbox = install_probe(serve(kubernetes.policy()).create())
    with_listener = "/workspace/probe call seccomp 1 8 0"
    assert sandbox.out(with_listener) == "EPERM\n"
    assert beside(cluster, sandbox, *with_listener.split()) == "EFAULT"


def test_sockets_are_as_asked_for_and_leave_nothing_in_the_runner(kubernetes, serve):
    sandbox = serve(kubernetes.policy(open_files=256)).create()
    source = """if True:
        import ctypes, os
        libc = ctypes.CDLL(None, use_errno=True)
        for flags in 0, os.O_CLOEXEC, os.O_NONBLOCK:
            fd = libc.socket(2, 1 | flags, 0)
            print(os.get_inheritable(fd), os.get_blocking(fd))
        while libc.socket(2, 1, 0) >= 0: pass
        print(os.strerror(ctypes.get_errno()))"""
    expected = "True True\nFalse True\nTrue False\nToo many open files\n"
    for _ in range(300):
        sandbox.out("true")
    assert sandbox.python(source)["stdout"] == expected


def test_where_the_policy_is_proved_jobs_can_have_udp_until_it_is_lifted(
    kubernetes, cluster, serve, folder
):
    assert "not supported" in on_loopback(serve(kubernetes.policy()).create(), "SOCK_DGRAM")
    warning = cluster.wrapped_kubectl(folder, "echo 'Warning: this plugin is old' >&2")
    sandbox = serve(kubernetes.policy(loopback="any", kubectl=warning)).create()
    assert on_loopback(sandbox, "SOCK_DGRAM") == "hello"
    assert calls(sandbox, cluster.witness(NAMESPACE)) == []

    stream = sandbox.stream(argv=["sleep", mark := f"500.{int(sandbox.id, 16)}"])
    [pid] = wait_until(lambda: processes_with(mark))
    subprocess.run(["nsenter", f"--net=/proc/{pid}/ns/net", "nft", "flush", "ruleset"], check=True)
    result = stream.until("result")
    assert result["status"] == "sandbox_lost" and "no longer cuts this pod off" in result["message"]
    assert "plugin" not in result["message"]


def test_only_silence_from_a_witness_that_another_can_call_is_proof(kubernetes, cluster, serve):
    namespace = cluster.spare_namespace("network.yaml")
    both = "{ " + ", ".join(cluster.witnesses(namespace)) + " }"
    server = serve(kubernetes.policy(namespace=namespace, loopback="any"))
    from_sandbox = f"ip daddr {both} ip saddr != {both}"
    for rule, words in [
        (f"ip daddr {both} drop", "silence proves nothing"),
        (f"{from_sandbox} reject", "was refused"),
        (f"{from_sandbox} meta l4proto udp drop", "reached the canary pod"),
        (f"{from_sandbox} meta l4proto tcp drop", "reached the canary pod"),
    ]:
        with cluster.filtering(rule):
            server.run("true").refused(503, words)
    with cluster.filtering(f"{from_sandbox} drop"):
        assert server.run("echo ran").ok()["stdout"] == "ran\n"


def test_a_witness_that_goes_while_a_pod_starts_proves_nothing(kubernetes, cluster, serve, folder):
    namespace = cluster.spare_namespace("network.yaml")
    both = "{ " + ", ".join(cluster.witnesses(namespace)) + " }"
    place = f"--namespace={namespace}"
    shrink = shlex.join([*cluster.command(), "scale", "deployment/witness", place, "--replicas=1"])
    kubectl = cluster.wrapped_kubectl(folder, f"case $* in *create*) {shrink} >&2; esac")
    server = serve(kubernetes.policy(namespace=namespace, loopback="any", kubectl=kubectl))
    with cluster.filtering(f"ip daddr {both} ip saddr != {both} drop"):
        server.run("true").refused(503, NO_WITNESS)


@pytest.mark.parametrize("fault", ["exit 1", "exec sleep 600"], ids=["failing", "hung"])
def test_a_witness_that_cannot_be_asked_is_as_none(kubernetes, cluster, serve, folder, fault):
    kubectl = cluster.wrapped_kubectl(folder, f"case $* in *--call*) {fault}; esac")
    settings = {"loopback": "any", "kubectl": kubectl}
    serve(kubernetes.policy(**settings)).run("true").refused(503, "witness-", "cannot be asked")
    waived = serve(kubernetes.policy(**settings, allow_unenforced=["network"]))
    assert waived.run("echo ran").ok()["stdout"] == "ran\n"
    assert waived.audit("ready")[0]["unenforced"] == ["network"]


def test_the_manifests_let_no_sandbox_call_or_be_called(kubernetes, cluster, serve):
    """The cluster's network plugin is a stand-in, which does not read them."""
    policies = {each["metadata"]["name"]: each["spec"] for each in cluster.get("networkpolicies")}
    assert policies.pop("deny-all") == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    witnesses = {"matchLabels": {"cordon.role": "witness"}}
    assert [spec["podSelector"] for spec in policies.values()] == [witnesses]
    assert policies["witness"]["egress"] == [{"to": [{"podSelector": witnesses}]}]
    assert "from" not in policies["witness"]["ingress"][0]
    [pod] = cluster.pods_of(serve(kubernetes.policy()).create().id)
    assert "cordon.role" not in pod["metadata"]["labels"]


def test_a_server_that_takes_a_names_first_address_can_be_published(kubernetes, serve):
    sandbox = serve(kubernetes.policy(ports="20000-29999")).create()
    for inside, flags in [(8000, ""), (8001, "--bind localhost")]:
        sandbox.out(
            f"python3 -m http.server {inside} {flags} > /dev/null 2>&1 & "
            f"until grep -q :{inside:04X} /proc/net/tcp; do kill -0 $! || exit; sleep 0.1; done"
        )
        port = sandbox.request("POST", "/ports", {"port": inside}).ok()["host_port"]
        with socket.create_connection(("127.0.0.1", port), 30) as caller:
            caller.sendall(b"GET / HTTP/1.0\r\n\r\n")
            assert caller.makefile().readline() == "HTTP/1.0 200 OK\n"
    udp = sandbox.request("POST", "/ports", {"port": 53, "protocol": "udp"})
    udp.refused(403, "loopback: any")


def test_a_udp_port_can_be_published(kubernetes, serve):
    sandbox = serve(kubernetes.policy(loopback="any", ports="20000-29999")).create()
    echo = "import socket; s = socket.socket(2, 2); s.bind(('', 53000)); s.sendto(*s.recvfrom(9))"
    sandbox.out(f'python3 -c "{echo}" & until grep -q :CF08 /proc/net/udp; do sleep 0.1; done')
    port = sandbox.request("POST", "/ports", {"port": 53000, "protocol": "udp"}).ok()["host_port"]
    with socket.socket(type=socket.SOCK_DGRAM) as caller:
        caller.settimeout(30)
        caller.sendto(b"hello", ("127.0.0.1", port))
        assert caller.recv(9) == b"hello"


def test_a_waived_network_is_logged_and_fails_verify(kubernetes, cluster, serve):
    settings = {"namespace": OPEN_NAMESPACE, "loopback": "any"}
    refusal = serve(kubernetes.policy(**settings)).run("true")
    refusal.refused(503, "network", "reached the canary pod", "`loopback: tcp` needs no proof")
    server = serve(kubernetes.policy(**settings, allow_unenforced=["network"]))
    assert "udp disconnected" in calls(server.create(), cluster.witness(OPEN_NAMESPACE))
    assert "warning: this cluster cannot limit network" in server.log
    assert server.audit("ready")[0]["unenforced"] == ["network"]
    # This image has an address of its own where the witness's might be looked for.
    image = cluster.add_image("cordon-test/false-witness", images.with_impostor)
    done = verify(
        serve(kubernetes.policy(**settings, allow_unenforced=["network"], images=[image]))
    )
    assert done.returncode == 1 and "answered by UDP" in done.stdout and " 1 failed" in done.stdout


@pytest.mark.parametrize("namespace, loopback", [(NAMESPACE, "any"), (OPEN_NAMESPACE, "tcp")])
def test_verify_passes(kubernetes, serve, namespace, loopback):
    done = verify(serve(kubernetes.policy(namespace=namespace, loopback=loopback)))
    assert done.returncode == 0 and " 0 failed" in done.stdout, done


def test_what_is_neither_enforced_nor_proved_is_refused_by_name(kubernetes, cluster, serve):
    def fill(tar):
        tar.add(BUILD / "tests/weakened/runner-no-socket-filter", "cordon-runner")

    weak = {"runner_image": cluster.add_image("cordon-test/no-socket-filter", fill)}

    def run(*waived, **settings):
        policy = kubernetes.policy(**weak, allow_unenforced=waived, **settings)
        return serve(policy).run("echo ran")

    run(namespace=OPEN_NAMESPACE).refused(503, "cannot limit pids, network", "allow_unenforced")
    run("pids").refused(503, "limit network", "cannot tie sockets", "`loopback: any`")
    run("pids", loopback="any", namespace=cluster.spare_namespace()).refused(503, NO_WITNESS)
    assert run("pids", loopback="any").ok()["stdout"] == "ran\n"
    assert run("pids", "network", namespace=OPEN_NAMESPACE).ok()["stdout"] == "ran\n"
