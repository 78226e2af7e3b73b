"""Kept workspaces: whose they are, and when they stop, start and go."""

import concurrent.futures
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from rig.host import MIB, cordon, wait_until
from rig.server import Sandbox, tenants
from rig.tools import Tools
from rig.workspaces import (
    FILL,
    KEPT,
    SURVEY,
    held_by,
    image_of,
    launchers,
    locked,
    named,
    release,
    restart,
    states,
    stop,
    stored,
    with_own_mount,
    workspace_count,
)

pytestmark = [pytest.mark.root, pytest.mark.usefixtures("loop_devices")]

DAY_S = 24 * 3600


def test_a_workspace_outlives_a_killed_broker_and_is_its_tenants_alone(own, serve):
    policy = own.policy(**KEPT) | tenants(al={}, alice={})
    server = serve(policy)
    work = named(server.with_key("alice"))
    before = work.out(f"{FILL}; {SURVEY}")
    [first] = work.client.sandboxes()
    work.out("touch /tmp/passing")
    server.process.kill()
    server.process.wait()

    server = restart(serve, server, policy)
    alice, al = server.with_key("alice"), server.with_key("al")
    assert states(alice) == {"work": "stopped"} and states(al) == {}
    for wanted in "work", first["id"]:
        for method, below, body in [
            ("GET", "", None),
            ("POST", "/exec", {"command": "ls"}),
            ("DELETE", "", None),
        ]:
            Sandbox(al, wanted).request(method, below, body).refused(404)
    assert named(al).out("ls -A") == ""
    assert Sandbox(alice, "work").out(SURVEY) == before and "secret" in before
    assert Sandbox(alice, first["id"]).out("d/sh -c 'ls /tmp'") == ""
    assert [(each["id"], each["state"], each["kept"]) for each in alice.sandboxes()] == [
        (first["id"], "ready", True)
    ]
    assert [line["workspace"] for line in server.audit("create")] == ["new", "new", "resumed"]
    server.stop()
    wait_until(lambda: not held_by(server))


def test_each_kind_of_call_starts_a_stopped_sandbox(local, serve):
    server = serve(local.policy(**KEPT) | tenants(alice={}))
    alice = server.with_key("alice")
    work, other = named(alice, files={"f": "kept"}, limits={"pids": 40}), named(alice, "other")
    holder = server.with_key(work.request("POST", "/tokens", {}).ok()["token"])
    stop(other)
    for call in [
        lambda: work.out("cat f"),
        lambda: work.get("f").body.decode(),
        lambda: work.put("g", b"kept").ok() or work.out("cat g"),
        lambda: named(alice).out("cat f"),
        lambda: alice.cordon("exec", "work", "cat", "f").stdout,
        lambda: Sandbox(holder, "work").out("cat f"),
        lambda: Tools(holder).sh("cat f").splitlines()[-1],
    ]:
        stop(work)
        assert call() == "kept"
        assert work.request("GET").ok()["limits"]["pids"] == 40
    Sandbox(holder, "other").request("POST", "/exec", {"command": "true"}).refused(404)
    assert states(holder) == {"work": "ready"} and states(alice)["other"] == "stopped"

    stop(work)
    starts = len(server.audit("create"))
    with concurrent.futures.ThreadPoolExecutor(8) as callers:
        assert set(callers.map(lambda _: work.out("cat f"), range(8))) == {"kept"}
    assert len(server.audit("create")) == starts + 1

    work.request("DELETE").ok()
    assert named(alice).out("ls -A") == ""
    Sandbox(holder, "work").request("POST", "/exec", {"command": "true"}).refused(404)


def test_each_teardown_does_its_own_when_idle(local, serve, clock):
    modes = ["remove", "stop", "none"]
    server = serve({"profiles": {mode: local.profile(teardown=mode, idle="1s") for mode in modes}})
    for mode in reversed(modes):
        named(server, mode, profile=mode)
    server.create(profile="stop")
    server.run("true", profile="stop", name="brief").ok()
    clock.skip(1)
    wait_until(lambda: states(server) == {"stop": "stopped", "none": "ready"})
    assert workspace_count(server) == 1
    assert [line.get("workspace") for line in server.audit("end")].count("kept") == 1


def test_the_tools_notice_says_what_is_gone(local, serve):
    server = serve(local.policy(**KEPT, pool=1))
    server.wait_for("pool_ready", 1)
    tools, default = Tools(server), Sandbox(server, "default")
    assert "notice" not in tools.call("write_file", path="f", content="kept")
    stop(default)
    answer = tools.call("read_file", path="f")
    assert (
        "/workspace and HOME are as they were" in answer["notice"]
        and "lifetime" in answer["notice"]
    )
    assert answer["plain_text_response"].endswith("kept\n")
    stop(default)
    default.request("DELETE").ok()
    answer = tools.call("read_file", path="f")
    assert "files are gone" in answer["notice"] and "removed" in answer["notice"]
    assert "error" in answer and server.metric("pool_hits_total") == 0


def test_removal_takes_the_workspace_and_a_sweep_does_not(local, serve):
    policy = local.policy(**KEPT) | tenants(alice={"max_workspaces": 3}, ops={"admin": True})
    server = serve(policy)
    alice, ops = server.with_key("alice"), server.with_key("ops")
    running, stopped, last = (named(alice, name, files={"f": "x"}) for name in "abc")
    stop(stopped), stop(last)
    alice.request("POST", "/v1/sandboxes", {"name": "d"}).refused(429, "max_workspaces")
    alice.run("true", name="b").refused(409, "already")
    assert ops.request("POST", "/v1/gc").ok()["removed"] == [] and workspace_count(server) == 3

    running.request("DELETE").ok()
    assert workspace_count(server) == 2
    assert alice.cordon("rm", "b").returncode == 0
    wait_until(lambda: workspace_count(server) == 1)
    server.stop()
    assert cordon("gc", "--policy", server.policy_path).returncode == 0

    server = serve(policy | tenants(ops={"admin": True}), directory=server.directory)
    ops = server.with_key("ops")
    [left] = ops.request("GET", "/v1/sandboxes?all=true").ok()["sandboxes"]
    assert (left["tenant"], left["name"], left["state"]) == ("alice", "c", "stopped")
    Sandbox(ops, left["id"]).get("f").refused(404)
    Sandbox(ops, left["id"]).request("DELETE").ok()
    wait_until(lambda: stored(server) == [])
    assert [(x["tenant"], x["owner"], x["workspace"]) for x in server.audit("remove")] == [
        *[("alice", "alice", "removed")] * 2,
        ("ops", "alice", "removed"),
    ]


def test_retention_counts_from_the_last_use(local, serve, clock):
    server = serve(local.policy(**KEPT, retention="1s"))
    busy, unused = named(server, "busy", files={"f": "kept"}), named(server, "default")
    clock.skip(5)
    release(unused)
    clock.skip(0.999)
    assert states(server) and states(server) == {"busy": "ready", "default": "stopped"}
    clock.skip(0.001)
    wait_until(lambda: states(server) == {"busy": "ready"} and workspace_count(server) == 1)
    [line] = server.audit("expire")
    assert (line["owner"], line["name"]) == ("local", "default")
    assert line["sandbox"] in cordon("audit", "--event=expire", server.audit_path).stdout
    assert "retention" in Tools(server).call("get_info")["notice"]

    assert '("default") of tenant local is removed: its retention' in server.log
    assert busy.out("cat f") == "kept"


@pytest.mark.parametrize("cause", ["downtime", "a step of the clock"])
def test_nothing_expires_within_a_day_of_time_that_passed_unseen(local, serve, clock, cause):
    policy = local.policy(**KEPT, retention="1h")
    server = serve(policy)
    release(named(server))
    if cause == "downtime":
        clock.run_during(server.stop)
        clock.skip(365 * DAY_S)
        server = serve(policy, directory=server.directory)
    else:
        clock.step(365 * DAY_S)
    for seconds in [3601, DAY_S - 3700]:
        clock.skip(seconds)
        assert states(server) and states(server) == {"work": "stopped"}
    clock.skip(3700)
    wait_until(lambda: states(server) == {})


def test_downtime_counts_towards_retention_but_a_backups_age_does_not(local, serve, folder, clock):
    server = serve(local.policy(**KEPT))
    named(server, files={"f": "kept"})
    home, backup = image_of(server).parent, folder / "backup"
    named(server, "left")
    server.stop()
    subprocess.run(["flock", "-w", "60", home / "image", "cp", "-a", home, backup], check=True)
    shutil.rmtree(home)
    os.utime(backup / "record.json", (0, 0))
    [left] = server.state_dir.glob("workspaces/*/record.json")
    left_ms = max(path.stat().st_ctime_ns for path in [left, left.parent]) // 10**6
    wait_until(lambda: folder.touch() or folder.stat().st_ctime_ns // 10**6 > left_ms)
    subprocess.run(["cp", "-a", backup, home], check=True)
    clock.unix_ms.value = left_ms + 4000
    server = restart(serve, server, local.policy(**KEPT, retention=f"{DAY_S + 4}s"))
    assert len(states(server)) == 2
    clock.skip(DAY_S)
    wait_until(lambda: states(server) == {"work": "stopped"})
    assert Sandbox(server, "work").out("cat f") == "kept"


def test_a_start_that_fails_loses_nothing(local, serve):
    profiles = {"default": local.profile(**KEPT), "other": local.profile(**KEPT)}
    broken = {"broken": local.profile(**KEPT, cwd="/nowhere")}
    server = serve({"profiles": profiles | broken})
    server.request("POST", "/v1/sandboxes", {"name": "new", "profile": "broken"}).refused(503)
    wait_until(lambda: stored(server) == [])
    work = named(server, files={"f": "kept"})
    work.out("chmod 0 /workspace")
    stop(work)
    for fields, status in [({"profile": "other"}, 409), ({"files": {"/usr/x": ""}}, 403)]:
        server.request("POST", "/v1/sandboxes", {"name": "work"} | fields).refused(status)
    assert work.out("cat f") == "kept"

    mount = {"host": "/usr/share", "path": "/workspace"}
    stop(work)
    server.reload(local.policy(mounts=[mount]))
    work.get("f").refused(409, "kept workspace", "mount")
    server.reload({"profiles": {"other": local.profile(disk="16m")}})
    work.get("f").refused(403, "no longer yours")
    stop(named(server, profile="other"))
    assert work.request("GET").ok()["expires_at"] is None and work.out("cat f") == "kept"


def test_files_follow_the_sandboxs_user_and_links_are_not_followed(local, serve, folder):
    outside = folder / "outside"
    outside.touch()
    server = serve(local.policy(**KEPT, user="41001"))
    work = named(server)
    work.out(f"{FILL}; ln -s {outside} out")
    for user in "41002:41003", "0:0":
        stop(work)
        server.reload(local.policy(**KEPT, user=user))
        assert work.out("echo more >> d/f; find . -printf '%U:%G\\n' | sort -u") == f"{user}\n"
    assert outside.stat().st_uid == 0

    def can_read(path, user):
        return subprocess.run(["test", "-r", path], user=user).returncode == 0

    assert can_read(outside, 41001) and can_read(image_of(server), 0)
    assert not can_read(image_of(server), 41001)
    assert not can_read(server.state_dir / "workspaces", 41001)


def test_a_pinned_sandbox_starts_on_its_workspace(local, serve):
    policy = local.policy(**KEPT, pinned=True)
    server = serve(policy)
    Tools(server).write({"f": "kept"})
    server = restart(serve, server, policy)
    assert [(each["state"], each["expires_at"]) for each in server.sandboxes()] == [("ready", None)]
    assert Sandbox(server, "default").out("cat f") == "kept"


def test_a_stop_answers_when_the_image_is_free(own, serve):
    server = serve(own.policy(**KEPT) | tenants(alice={}, bob={}, ops={"admin": True}))
    alice, bob, ops = map(server.with_key, ["alice", "bob", "ops"])
    work = named(alice, files={"f": "kept"})
    token = work.request("POST", "/tokens", {}).ok()
    Sandbox(server.with_key(token["token"]), "work").request("POST", "/stop").refused(403, "key")
    Sandbox(bob, token["sandbox"]).request("POST", "/stop").refused(404)
    assert [line["request"] for line in server.audit("refused")] == ["STOP"] * 2

    def stop_and_look(_):
        release(work)
        return launchers(server)

    with concurrent.futures.ThreadPoolExecutor(4) as callers:
        assert not any(callers.map(stop_and_look, range(4)))
    with locked(image_of(server)):
        assert alice.cordon("stop", "work", token["sandbox"]).returncode == 0
    assert alice.cordon("create", "--name=work", "--memory=256m").returncode == 0
    assert work.request("GET").ok()["limits"]["memory"] == 256 * MIB
    release(Sandbox(ops, token["sandbox"]))
    with locked(image_of(server)):
        assert states(alice) == {"work": "stopped"}
    assert work.out("cat f") == "kept"
    lines = server.audit("stop")
    assert [(x["tenant"], x["owner"]) for x in lines] == [("alice", "alice"), ("ops", "alice")]
    assert token["sandbox"] in cordon("audit", "--event=stop", server.audit_path).stdout


def test_a_stop_never_loses_files(local, serve):
    server = serve({"profiles": {"default": local.profile(), "kept": local.profile(**KEPT)}})
    plain, unnamed = named(server, files={"f": "x"}), server.create(profile="kept")
    plain.request("POST", "/stop").refused(409, "not kept", "teardown: stop")
    unnamed.request("POST", "/stop").refused(409, "not kept", "named")
    named(server, "other", profile="kept")
    assert server.cordon("stop", "work", "other").returncode != 0
    assert plain.out("cat f") == "x" and states(server)["other"] == "stopped"
    assert "only stops" in cordon("create", "--help").stdout


def test_a_pinned_sandbox_that_is_kept_cannot_keep_the_server_down(local, serve):
    stanzas = tenants(alice={"max_workspaces": 1}, bob={}, carol={})
    server = serve(local.policy(**KEPT, pinned=True) | stanzas)
    Sandbox(server.with_key("alice"), "default").request("DELETE").ok()
    named(server.with_key("alice"))
    Sandbox(server.with_key("bob"), "default").out("head -c 8m /dev/urandom > f")
    server = restart(serve, server, local.policy(**KEPT | {"disk": "4m"}, pinned=True) | stanzas)
    assert "tenant alice did not start: max_workspaces" in server.log
    assert "tenant bob did not start: /workspace: disk" in server.log
    assert states(server.with_key("carol")) == {"default": "ready"}
    server.reload(local.policy(**KEPT, pinned=True) | stanzas)
    assert Sandbox(server.with_key("bob"), "default").out("ls") == "f\n"


def test_calls_that_leave_a_sandbox_stopped_have_an_answer(local, serve):
    offered = ["start_process", "read_process", "stop_process"]
    policy = local.policy(**KEPT, ports="20000-29999", tools=offered)
    server = serve(policy)
    tools, work = Tools(server), Sandbox(server, "default")
    job = tools.call("start_process", command="echo begun; sleep 600")["id"]
    wait_until(lambda: "begun" in server.cordon("logs", "default").stdout)
    work.request("POST", "/ports", {"port": 8000}).ok()
    release(work)

    assert work.request("GET", "/ports").ok() == {"ports": []}
    work.request("DELETE", "/ports/8000").refused(404, "not published")
    assert job in server.cordon("jobs", "default").stdout
    assert "begun" in server.cordon("logs", "default").stdout
    assert server.cordon("kill", "default", job).returncode == 0
    for below, body in (
        ("signal", {"signal": 2}),
        ("resize", {"rows": 9, "columns": 9}),
        ("stdin", b"x"),
    ):
        work.request("POST", f"/jobs/{job}/{below}", body).refused(409, "has ended")
    for tool in offered[1:]:
        assert tools.call(tool, id=job)["status"] == "sandbox_lost"
    assert states(server) == {"default": "stopped"}

    work.request("POST", "/ports", {"port": 8001}).ok()
    assert [each["port"] for each in work.request("GET", "/ports").ok()["ports"]] == [8001]
    work = Sandbox(restart(serve, server, policy), "default")
    assert work.request("GET", "/jobs").ok() == {"jobs": []}


def test_a_changed_record_is_written_in_time_for_the_launcher_to_sync_it(local, serve):
    server = serve(local.policy(**KEPT))
    release(named(server))
    record = image_of(server).with_name("record.json")
    with locked(image_of(server)):
        asking = server.send("POST", "/v1/sandboxes", {"name": "work", "limits": {"pids": 40}})
        wait_until(lambda: launchers(server))
        draft = record.with_name("record.json.new").stat()
        assert json.loads(record.read_text())["pids"] == 0
    assert asking.getresponse().status == 201
    wait_until(lambda: json.loads(record.read_text())["pids"] == 40)
    assert record.stat().st_ino == draft.st_ino


def test_a_name_or_uid_that_passes_on_brings_no_workspace(local, serve, folder, bin_copy):
    passwd, usual = folder / "passwd", Path("/etc/passwd").read_text()
    stanzas = {"students": {"uids": [32000, 32002], "per_user": True}}
    policy = local.policy(**KEPT) | {"tenants": stanzas, "listen": [f"unix:{folder}/socket"]}

    def run_as(name, uid, script):
        passwd.write_text(f"{usual}{name}:x:{uid}:{uid}::/:/bin/sh\n")
        server = serve(
            policy, directory=folder, **with_own_mount(passwd, b"/etc/passwd", b"", 4096)
        )
        user = {"user": uid, "bin_dir": bin_copy, "cwd": "/"}
        assert server.cordon("create", "--name=work", **user).returncode == 0
        done = server.cordon("exec", "work", "sh", "-c", script, **user)
        server.stop()
        return done.stdout

    assert run_as("ada", 32000, "touch mine; ls") == "mine\n"
    assert run_as("ada", 32002, "ls; echo .") == run_as("bob", 32000, "ls; echo .") == ".\n"
    assert run_as("ada", 32000, "ls") == "mine\n"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"retention": "1d"}, "only for `teardown: stop`"),
        ({"teardown": "stop", "disk": "8g"}, "scratch: disk"),
        ({"teardown": "stop", "mounts": [{"host": "/srv", "path": "/workspace/a"}]}, "a mount"),
        ({"scratch": "disk", "reuse": "tenant"}, "used again"),
        ({"backend": "ssh:box", "teardown": "stop"}, "someone else's"),
        ({"backend": "ssh:box", "scratch": "disk"}, "someone else's"),
    ],
)
def test_what_cannot_work_is_a_policy_error(folder, settings, words):
    path = folder / "policy.yaml"
    path.write_text(json.dumps({"version": 1, "profiles": {"p": {"backend": "local"} | settings}}))
    done = cordon("policy", "check", path)
    assert done.returncode != 0 and words in done.stderr, done.stderr
