"""The audit log leaves nothing out unsaid, and no sandbox can spend it for the rest."""

import json
import shutil
import subprocess

import pytest

from rig.host import BUILD, cordon, wait_until
from rig.origin import serving
from rig.server import Sandbox, hashed, tenants
from rig.workspaces import restart

ALICE = "key:" + hashed("alice")[7:15]


@pytest.fixture
def policy(local):
    return local.policy() | tenants(alice={"max_rate": "none"})


def entries(server, event):
    done = cordon("audit", "--json", f"--event={event}", server.audit_path)
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_long_command_is_there_whole(policy, serve):
    server = serve(policy)
    argv = ["sh", "-c", " " * 4000 + "echo hidden" + " " * 9000, "", "é" * 3000, "last"]
    server.with_key("alice").run(argv=argv, env={"NAME": ""}).ok()
    assert "echo hidden" in server.audit_path.read_text()
    [job] = entries(server, "job")
    assert (job["argv"], job["env"]) == (argv, ["NAME"]) and "cut" not in job


def test_a_signal_and_each_cause_of_a_cancellation_are_named(policy, serve):
    policy["tenants"]["alice"]["keys"].append(hashed("other"))
    server = serve(policy)
    sandbox = server.with_key("alice").create()
    signalled, killed = (sandbox.exec("sleep 500", background=True)["id"] for _ in range(2))
    sandbox.request("POST", f"/jobs/{signalled}/signal", {"signal": 18}).ok()
    sandbox.request("DELETE", f"/jobs/{killed}").ok()
    stream = sandbox.stream("sleep 500")
    dropped = stream.until("start")["id"]
    stream.close()
    other = Sandbox(server.with_key("other"), sandbox.id)
    revoked = other.exec("sleep 500", background=True)["id"]
    policy["tenants"]["alice"]["keys"].pop()
    server.reload(policy)

    wait_until(lambda: len(server.audit("result")) == 3)
    causes = {line["job"]: (line["cause"], line.get("via")) for line in server.audit("result")}
    assert causes == {
        killed: ("kill", ALICE),
        dropped: ("disconnect", None),
        revoked: ("revocation", None),
    }
    [line] = server.audit("signal")
    assert (line["job"], line["signal"], line["via"]) == (signalled, 18, ALICE)
    for key in ["wrong", "other"]:
        server.with_key(key).run("true").refused(401)
        assert server.audit()[-1]["via"] == "key:" + hashed(key)[7:15]


@pytest.mark.limits
def test_a_limit_that_a_child_met_is_named(server):
    sandbox = server.create(limits={"memory": "64m"})
    sandbox.out("python3 -c \"b'x' * (200 << 20)\"; true")
    sandbox.out("true")
    assert [line.get("limits_met") for line in server.audit("result")[-2:]] == [["memory"], None]


def test_lines_that_were_lost_are_counted_after_a_restart(policy, serve):
    server = serve(policy)
    sandbox = server.with_key("alice").create()
    size = server.audit_path.stat().st_size
    server.limit_file_size(size)
    sandbox.request("DELETE").ok()
    server = restart(serve, server, policy)
    assert [line["lines"] for line in server.audit("lost")] == [3]
    assert restart(serve, server, policy).audit("lost") == server.audit("lost")


def test_a_killed_broker_leaves_a_mark_and_each_sandbox_an_end(policy, serve):
    server = serve(policy)
    gone, left = (server.with_key("alice").create() for _ in range(2))
    gone.request("DELETE").ok()
    server.process.kill()
    server.process.wait()
    server = restart(serve, server, policy)
    [lost], ends = server.audit("lost"), server.audit("end")
    assert "killed" in lost["cause"] and "killed" in ends[1]["cause"]
    assert [line["sandbox"] for line in ends] == [gone.id, left.id]


@pytest.mark.root
@pytest.mark.usefixtures("loop_devices")
def test_the_log_reaches_its_disk_unprompted(policy, serve, folder):
    """The kernel would take half a minute, which is longer than a test waits."""
    image, state = folder / "disk", folder / "state"
    state.mkdir()
    subprocess.run(["mke2fs", "-qt", "ext4", "-O", "^has_journal", image, "32m"], check=True)
    subprocess.run(["mount", "-o", "loop", image, state], check=True)
    try:
        server = serve(policy | {"state_dir": str(state)})
        server.with_key("alice").run("echo durable").ok()
        wait_until(lambda: b"echo durable" in image.read_bytes(), 10)
    finally:
        subprocess.run(["umount", "--lazy", state], check=True)


def test_no_name_is_looked_up_unlogged(local, serve, bin_copy):
    shutil.copy(BUILD / "tests/proxy-resolving", bin_copy / "cordon-proxy")
    server = serve(local.policy(egress=["*.test"]), bin_dir=bin_copy)
    assert server.run("curl -s --noproxy '' 'http://10_0_0_[1-110].test/' | grep -c private").ok()
    logged = {line["host"] for line in server.audit("lookup", "egress")}
    assert logged == {f"10_0_0_{number}.test" for number in range(1, 111)}


def test_many_connections_slow_only_their_sandbox(local, serve):
    with serving(
        "127.0.0.2", lambda request, *_: request.sendall(b"HTTP/1.0 204 \r\n\r\n")
    ) as origin:
        policy = local.policy(egress=[origin.address]) | tenants(alice={"max_audit": "64k"})
        alice = serve(policy).with_key("alice")
        busy, quiet = alice.create(), alice.create()
        said = busy.exec(f"curl -s --noproxy '' '{origin.url}/[1-500]'")["stdout"]
        assert "max_audit" in said and 50 < origin.connections < 500
        for sandbox in [quiet, busy]:
            sandbox.out("true")
        quiet.out(f"curl -sf --noproxy '' {origin.url}")


def test_a_command_cannot_reorder_what_is_shown(policy, serve):
    server = serve(policy)
    alice, hidden = server.with_key("alice"), "\u202e\u2066\u200b\U000e0041"
    sandbox = alice.create()
    sandbox.exec(f"sleep 500 # é{hidden}", background=True)
    for shown in [
        alice.cordon("jobs", sandbox.id).stdout,
        cordon("audit", server.audit_path).stdout,
        alice.cordon("exec", sandbox.id, f"missing{hidden}").stderr,
    ]:
        assert "202e" in shown.lower() and not set(hidden) & set(shown)
