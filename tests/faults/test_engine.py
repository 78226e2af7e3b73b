"""A real engine behind a proxy that makes it drop restrictions, misstate its version or stall."""

import re
import socket

import pytest

from rig.host import wait_until
from rig.proxy import engine_proxy


@pytest.fixture
def proxy(docker, folder):
    with engine_proxy(folder / "engine", docker.engine) as proxy:
        yield proxy


@pytest.fixture
def through(proxy, docker, serve):
    return lambda **settings: serve(docker.policy(socket=proxy.server_address, **settings))


def tmpfs_without(pattern):
    def edit(_, host):
        host["Tmpfs"]["/tmp"] = re.sub(pattern, "", host["Tmpfs"]["/tmp"])

    return edit


WEAKENINGS = {
    "memory": lambda _, host: host.update(Memory=0, MemorySwap=0),
    "cpus": lambda _, host: host.update(CpuQuota=0),
    "pids": lambda _, host: host.update(PidsLimit=129),
    "capabilities": lambda _, host: host.update(CapAdd=["CHOWN"]),
    "root is writable": lambda _, host: host.update(ReadonlyRootfs=False),
    "wrong user": lambda settings, _: settings.update(User="0"),
    "too many files": lambda _, host: host["Ulimits"][0].update(Hard=5000),
    "can write /volume": lambda settings, _: settings.update(Volumes={"/volume": {}}),
    "over the limit": tmpfs_without(r"size=\d+,"),
    "may hold too many files": tmpfs_without(r"nr_inodes=\d+,"),
    "not writable and executable": tmpfs_without("exec,"),
    "network interface": lambda settings, host: (
        settings.update(NetworkDisabled=False),
        host.update(NetworkMode="bridge"),
    ),
}


@pytest.mark.parametrize("words", WEAKENINGS)
def test_attestation_refuses_a_sandbox_that_falls_short(proxy, through, docker, words):
    if words == "network interface" and docker.engine.beside:
        pytest.skip("a private engine has no network to give")
    server = through()
    assert server.run("echo ran").ok()["stdout"] == "ran\n"
    proxy.edit = WEAKENINGS[words]
    server.run("echo ran").refused(503, words)
    refused_id = re.search(r"sandbox (\w+) of", server.log)[1]
    wait_until(lambda: not docker.engine.containers_of(refused_id))


UNDER_GVISOR = {
    "cannot limit memory": WEAKENINGS["memory"],
    "cannot limit cpus": WEAKENINGS["cpus"],
    "cannot limit pids": lambda _, host: host.update(PidsLimit=0),
    "limit pids": lambda _, host: host["Ulimits"][1].update(Hard=129),
    "root is writable": WEAKENINGS["root is writable"],
    "over the limit": WEAKENINGS["over the limit"],
    "did not use the runtime": lambda _, host: host.pop("Runtime"),
}


def test_attestation_holds_under_gvisor(gvisor, folder, serve):
    with engine_proxy(folder / "engine", gvisor.engine) as proxy:
        server = serve(gvisor.policy(socket=proxy.server_address))
        assert server.run("echo ran").ok()["stdout"] == "ran\n"
        for words, edit in UNDER_GVISOR.items():
            proxy.edit = edit
            server.run("echo ran").refused(503, words)
        server.stop()


def test_a_profile_can_accept_a_named_gap_and_no_other(proxy, through):
    server = through(allow_unenforced=["memory"])
    proxy.edit = WEAKENINGS["memory"]
    assert server.run("echo ran").ok()["stdout"] == "ran\n"
    assert "warning: this host cannot limit memory" in server.log
    server.run("echo ran", limits={"memory": "64m"}).refused(503, "cannot limit memory")
    proxy.edit = WEAKENINGS["pids"]
    server.run("echo ran").refused(503, "pids", "allow_unenforced")


def test_the_relay_serves_where_the_door_is_out_of_reach(proxy, through):
    def remove_door(_, host):
        host["Mounts"] = [each for each in host["Mounts"] if each["Target"] != "/.cordon/handoff"]

    proxy.edit = remove_door
    sandbox = through().create()
    content = bytes(range(256)) * 40_000
    sandbox.put("file", content).ok()
    assert sandbox.get("file").body == content
    assert sandbox.out("ls /.cordon*") == "runner\n"


def test_the_door_is_closed_to_strangers_and_to_jobs(proxy, through):
    strangers = []

    def knock_first(_, host):
        [door] = [each["Source"] for each in host["Mounts"] if each["Target"] == "/.cordon/handoff"]
        strangers.append(socket.socket(socket.AF_UNIX))
        strangers[0].connect(door)

    proxy.edit = knock_first
    sandbox = through().create()
    assert socket.recv_fds(strangers[0], 1, 1)[:2] == (b"", [])
    knock = sandbox.python("import socket; socket.socket(1).connect('/.cordon/handoff')")
    assert "ConnectionRefusedError" in knock["stderr"]


@pytest.mark.parametrize(
    ("offered", "used"), [("1.41", "1.41"), ("1.43", "1.43"), ("1.55", "1.44"), ("1.100", "1.44")]
)
def test_the_api_version_is_negotiated(proxy, through, offered, used):
    proxy.version = offered
    server = through()
    # The start's look for missing images reads only a status, and so names no version.
    proxy.request_lines.clear()
    server.run("true").ok()
    assert {line.split()[1].split("/")[1] for line in proxy.request_lines} == {"_ping", f"v{used}"}


def test_an_engine_that_is_too_old_is_named(proxy, through):
    proxy.version = "1.40"
    through().run("true").refused(503, "1.40", "20.10")


def test_a_stalled_engine_holds_up_nobody_else(proxy, docker, local, serve):
    proxy.stalls_on = "/images/"
    profiles = {"default": docker.profile(socket=proxy.server_address), "here": local.profile()}
    server = serve({"profiles": profiles})
    waiting = server.send("POST", "/v1/run", {"command": "true"})
    wait_until(lambda: any("/images/" in line for line in proxy.request_lines))
    assert server.run("echo served", profile="here").ok()["stdout"] == "served\n"
    waiting.close()
    wait_until(lambda: not server.sandboxes())
