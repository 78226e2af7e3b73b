"""Something hangs for longer than a runner waits for the core, and no running sandbox pays."""

import array
import contextlib
import os
import signal
import socket
import struct
import subprocess
import threading
import time

import pytest

from rig.accounts import OTHER, ClientAs
from rig.host import children, is_alive, wait_until
from rig.jobs import Job
from rig.server import Client, tenants
from rig.workspaces import KEPT, named, stored, with_own_mount

# A runner leaves after 30 seconds of silence.
LONG_S = 35


@contextlib.contextmanager
def working(client):
    """Gives a function that talks to a job for LONG_S. Input and output need no line in the log."""
    sandbox = client.create()
    job, said = Job(sandbox, "cat", stdin_open=True, timeout_ms=600_000), []

    def keep_talking():
        for _ in range(LONG_S):
            job.request("POST", "/stdin", "x").ok()
            said.append("x")
            wait_until(lambda: job.output()["stdout"] == "".join(said))
            time.sleep(1)

    yield keep_talking
    assert sandbox.out("echo on") == "on\n" and job.request("GET").ok()["status"] == "running"


@pytest.mark.root
def test_a_hung_user_lookup(local, serve, folder):
    policy = local.policy() | tenants(ops={}) | {"listen": [f"unix:{folder}/socket"]}
    policy["tenants"]["users"] = {"uids": [OTHER], "per_user": True}
    server = serve(policy, **with_own_mount(folder, folder, flags=4096))
    os.mkfifo(folder / "never")
    in_server = ["nsenter", f"--mount=/proc/{server.process.pid}/ns/mnt"]
    with working(server.with_key("ops")) as keep_talking:
        subprocess.run([*in_server, "mount", "--bind", folder / "never", "/etc/passwd"], check=True)
        asking = ClientAs(server, OTHER).send("GET", "/v1/sandboxes")
        wait_until(lambda: children(server.process.pid, "cordon-setup"))
        keep_talking()
        answer = asking.getresponse()
        assert answer.status == 503 and f"look up uid {OTHER}" in answer.read().decode()
        subprocess.run([*in_server, "umount", "/etc/passwd"], check=True)
    assert ClientAs(server, OTHER).sandboxes() == []


def test_a_hung_launcher(local, serve):
    server = serve(local.policy())
    doomed = server.create()
    [launcher] = children(server.process.pid, "cordon-launch")
    with working(server) as keep_talking:
        os.kill(launcher, signal.SIGSTOP)
        removing = server.send("DELETE", doomed.path)
        keep_talking()
        server.replace("restart")
        assert removing.getresponse().status == 503 and server.run("true").ok()["exit_code"] == 0
        os.kill(launcher, signal.SIGCONT)
        wait_until(lambda: not is_alive(launcher))


@pytest.fixture
def own_disk(folder, loop_devices):
    disk, image = folder / "disk", folder / "image"
    disk.mkdir()
    subprocess.run(["mkfs.ext4", "-q", image, "64m"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", image, disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@contextlib.contextmanager
def frozen(disk):
    assert disk.is_mount()
    subprocess.run(["fsfreeze", "--freeze", disk], check=True)
    try:
        yield
    finally:
        subprocess.run(["fsfreeze", "--unfreeze", disk], check=True)


@pytest.mark.root
def test_a_stalled_log_disk(local, own_disk, serve):
    """Standard error is on it too."""
    server = serve(local.policy(), directory=own_disk)
    other = server.create()
    with working(server) as keep_talking:
        with frozen(own_disk):
            other.request("POST", "/exec", {"command": "touch ran"}).refused(503, "does not answer")
            assert server.metric("audit_failing") == 1
            keep_talking()
        server.wait_for("audit_failing", 0)
    assert other.out("ls") == "" and not server.audit("lost")
    assert len(server.audit("job")) == len(server.audit("result")) + 1


@pytest.mark.root
def test_a_core_that_dies_while_the_log_disk_is_stalled(local, own_disk, serve):
    server = serve(local.policy(), directory=own_disk)
    with working(server), frozen(own_disk):
        server.run("true").refused(503, "does not answer")
        server.replace("core")
        time.sleep(LONG_S)


def test_a_removal_that_a_stalled_store_has_not_made_is_no_success(local, serve):
    server = serve(
        local.policy(**KEPT, allow_unenforced=["memory", "swap", "cpus", "pids", "disk"])
    )
    sandbox = named(server)
    sandbox.request("POST", "/stop").ok()
    os.kill(server.store, signal.SIGSTOP)
    sandbox.request("DELETE").refused(503, "not confirmed")
    os.kill(server.store, signal.SIGCONT)
    wait_until(lambda: server.request("POST", "/v1/gc").ok() and not stored(server))


def test_a_supervisor_that_hangs_does_not_outlast_a_restart(local, serve):
    server = serve(local.policy())
    sandbox, old, core = server.create(), server.supervisor, server.core
    # With the monitor held, the request gets as far as the core and no further.
    with contextlib.closing(server.connect()) as connection:
        connection.request("GET", "/v1/status")
        connection.getresponse().read()
        server.process.send_signal(signal.SIGSTOP)
        connection.request("POST", "/v1/restart")
        wait_until(lambda: server.audit("restart"))
        os.kill(old, signal.SIGSTOP)
        server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: not is_alive(core))
    assert sandbox.out("echo on") == "on\n" and not is_alive(old)


def test_a_hung_core_is_replaced(local, serve):
    server = serve(local.policy())
    server.may_restart = True
    with working(server) as keep_talking:
        os.kill(server.core, signal.SIGSTOP)
        wait_until(lambda: "restarting the core: it does not answer" in server.log, 60)
        wait_until(lambda: server.request("GET", "/v1/status").status == 200)
        keep_talking()


@contextlib.contextmanager
def lingering_socket():
    """Its last close blocks for an hour, or until the block is left."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        made = socket.create_connection(listener.getsockname())
        with listener.accept()[0]:
            made.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while True:
                    made.send(bytes(1 << 16))
            made.setblocking(True)
            made.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
            yield made


def pass_on(carrier, passed):
    carrier.sendmsg(
        [b"G"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [passed.fileno()]))]
    )
    passed.close()


def test_a_passed_socket_that_lingers(local, serve, folder):
    near, far = socket.socketpair()
    control = threading.Thread(target=far.recv, args=[1])
    with near, far, lingering_socket() as passed:
        pass_on(near, passed)
        control.start()
        control.join(1)
        assert control.is_alive()
    control.join()

    server = serve(local.policy() | {"listen": [f"unix:{folder}/socket"]})
    with lingering_socket() as passed, socket.socket(socket.AF_UNIX) as carrier:
        # Stopped, so that ours is not the last copy.
        os.kill(server.supervisor, signal.SIGSTOP)
        carrier.connect(f"{folder}/socket")
        pass_on(carrier, passed)
        os.kill(server.supervisor, signal.SIGCONT)
        for _ in range(2):
            assert Client(server.url).run("echo on").ok()["stdout"] == "on\n"
