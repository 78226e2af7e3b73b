"""What outlasts a crash of the supervisor, the core, the store or a proxy, and `cordon restart`."""

import json
import os
import shutil
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path
from unittest.mock import ANY

import pytest

from rig.host import BIN, MIB, children, cordon, descendants, is_alive, link_of, wait_until
from rig.jobs import Job
from rig.origin import Echo, free_ports, serving, span
from rig.server import Sandbox, tenants
from rig.tools import Tools
from rig.workspaces import KEPT, named, states, with_own_mount

EVENTS = ["supervisor", "core", "store", "restart"]


def printed(job, text):
    wait_until(lambda: job.output()["stdout"] == text, 60)


def test_a_sandbox_its_token_and_its_jobs_survive(backend, serve):
    server = serve(backend.policy() | tenants(ops={"admin": True}))
    server.key = "ops"
    sandbox = server.create(name="work")
    holder = Sandbox(server.with_key(sandbox.request("POST", "/tokens").ok()["token"]), sandbox.id)
    sandbox.put("kept", "yes").ok()
    ended = Job(sandbox, "echo out; echo err >&2; exit 3")
    # Its usage is measured anew every few seconds.
    result, shown = ended.result(), sandbox.request("GET").ok() | {"usage": ANY}
    running, said = Job(sandbox, "cat", stdin_open=True), ""

    for event in EVENTS:
        server.replace(event)
        running.request("POST", "/stdin", f"{event}\n").ok()
        printed(running, said := f"{said}{event}\n")
        assert holder.out("cat kept") == "yes"
        assert (ended.result(), sandbox.request("GET").ok()) == (result, shown)
    running.request("POST", "/stdin?eof=true", b"").ok()
    assert (running.result()["exit_code"], running.result()["stdout"]) == (0, said)
    assert server.metric("core_restarts_total") == 2
    assert [line["event"] for line in server.audit("create", "end")] == ["create"]
    assert len(server.audit("job", "file")) == len(server.audit("result")) == 3 + len(EVENTS)
    numbers = [line["call"] for line in server.audit("job", "file")]
    assert numbers == list(range(1, 4 + len(EVENTS)))
    actions = [line["action"] for line in server.audit("server")]
    assert actions == ["start", "supervisor_restart", "core_restart", "core_restart", "restart"]


@pytest.mark.parametrize("event", EVENTS[1:])
def test_a_request_in_flight_gets_an_error_and_its_job_is_ended(local, serve, event):
    server = serve(local.policy())
    sandbox = server.create()
    waiting = server.send("POST", sandbox.path + "/exec", {"command": "sleep 500"})
    one_shot = server.send("POST", "/v1/run", {"command": "sleep 500"})
    stream = sandbox.stream("echo up; sleep 500")
    stream.until("stdout")
    follower = Job(sandbox, "echo up; exec tail -f /dev/null").follow()
    follower.until("stdout")
    server.wait_for("jobs", 4)

    server.replace(event)
    assert [each.getresponse().status for each in (waiting, one_shot)] == [503, 503]
    assert all("restarting" in str(each.until("error")) for each in (stream, follower))
    wait_until(lambda: sandbox.commands() == ["tail"])
    wait_until(lambda: len(children(server.process.pid, "cordon-launch")) == 1)
    assert (server.metric("jobs"), server.metric("sandboxes")) == (1, 1)
    assert len(server.audit("end")) == 1


@pytest.mark.parametrize("role", ["supervisor", "core"])
def test_output_that_was_in_a_dying_process_is_not_lost(local, serve, role):
    """It is stopped first, so that a window of output and the result are on their way to it."""
    server = serve(local.policy(max_output="4m"))
    sandbox = server.create()
    counts = 9, 400_000
    jobs = [Job(sandbox, f"mkfifo {n}; echo; read go <{n}; seq {n}; exit 7") for n in counts]
    for job in jobs:
        printed(job, "\n")
    shells = [pid for pid in descendants(server.process.pid) if link_of(pid, "exe").endswith("sh")]
    os.kill(server.child(role), signal.SIGSTOP)
    for count in reversed(counts):
        with open(f"/proc/{shells[0]}/cwd/{count}", "w") as fifo:
            fifo.write("\n")
    wait_until(lambda: not all(map(is_alive, shells)))

    server.replace(role)
    for job, count in zip(jobs, counts, strict=True):
        result = job.result()
        assert result["stdout"] == "".join(f"{n or ''}\n" for n in range(count + 1))
        assert (result["exit_code"], result["truncated"]) == (7, False)
    assert len(server.audit("result")) == 2


def test_a_job_does_not_go_on_with_a_gap_in_its_input(local, serve):
    server = serve(local.policy())
    sandbox = server.create()
    # It reads nothing, so most of its input is still with the supervisor.
    starved = Job(sandbox, "sleep 500", stdin="x" * 2 * MIB)
    fed = Job(sandbox, "cat; sleep 500", stdin="x")
    printed(fed, "x")
    server.replace("supervisor")
    result = starved.result()
    assert result["status"] == "cancelled" and "was lost" in result["message"]
    assert fed.request("GET").ok()["status"] == "running"


def test_a_one_shot_background_job_survives_and_then_takes_its_sandbox_along(local, serve):
    server = serve(local.policy())
    started = server.run("cat", background=True, stdin_open=True).ok()
    sandbox, path = Sandbox(server, started["sandbox"]), f"/jobs/{started['id']}"
    server.replace("core")
    sandbox.request("POST", path + "/stdin?eof=true", "hi").ok()
    wait_until(server.is_at_rest)
    assert sandbox.request("GET", path).ok()["stdout"] == "hi"


def test_a_tool_reads_a_process_on_from_where_it_was(local, serve):
    server = serve(local.policy(tools=["start_process", "read_process", "write_file"]))
    tools = Tools(server)
    script = "echo one; until [ -e go ]; do sleep 0.02; done; echo two"
    process = tools.call("start_process", command=script)["id"]
    wait_until(lambda: "one" in tools.call("read_process", id=process)["plain_text_response"])
    server.replace("restart")
    tools.call("write_file", path="go", content="")
    said = tools.call("read_process", id=process, wait=60)["plain_text_response"]
    assert said == "two\n\n[exit code: 0]"


def test_limits_quotas_and_kept_workspaces_hold_after_a_crash(local, serve):
    policy = local.policy(**KEPT, allow_unenforced=["memory", "swap", "cpus", "pids", "disk"])
    server = serve(policy | tenants(a={"max_sandboxes": 1}, b={}))
    owner = server.with_key("a")
    sandbox = named(owner)
    sandbox.out("echo kept > file")
    timed = Job(sandbox, "sleep 500", timeout_ms=1500)
    server.replace("core")

    assert timed.result()["status"] == "timed_out"
    owner.request("POST", "/v1/sandboxes", {}).refused(429, "max_sandboxes")
    Sandbox(server.with_key("b"), "work").request("GET").refused(404)
    sandbox.request("POST", "/stop").ok()
    server.replace("core")
    assert states(owner) == {"work": "stopped"} and sandbox.out("cat file") == "kept\n"


def test_a_key_that_is_revoked_as_the_core_dies_loses_its_sandbox(local, serve):
    server = serve(local.policy() | tenants(a={}, b={}))
    _, spared = (server.with_key(key).create() for key in "ab")
    os.kill(server.core, signal.SIGSTOP)
    server.write_policy(local.policy() | tenants(b={}))
    server.process.send_signal(signal.SIGHUP)
    server.replace("core")
    wait_until(lambda: len(children(server.process.pid, "cordon-launch")) == 1)
    assert spared.out("echo on") == "on\n"


def test_ports_and_egress_work_again(local, serve):
    with serving("127.0.0.2", Echo) as echo:
        server = serve(local.policy(ports=span(free_ports(1)), egress=[echo.address]))
        sandbox = server.create()
        sandbox.put("page", "hello").ok()
        web = Job(sandbox, "exec python3 -um http.server -b 127.0.0.1 8000")
        wait_until(lambda: web.output()["stdout"])
        port = sandbox.request("POST", "/ports", {"port": 8000}).ok()["host_port"]
        dial = f"curl -spm 1 -w %{{http_connect}} -o /dev/null http://{echo.address}; :"
        for event in ["proxy", "core", "restart"]:
            assert "200" in sandbox.out(dial)
            with socket.create_connection(("127.0.0.1", port), 60) as held:
                server.wait_for("connections", 1)
                server.replace(event)
                assert event == "proxy" or held.recv(1) == b""
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/page") as page:
                assert page.read() == b"hello"
        assert "200" in sandbox.out(dial)
    assert [line["host_port"] for line in server.audit("publish")] == [port] * 3


def rename_message(program, name):
    """Makes it one of a build whose schema differs."""
    content = program.read_bytes()
    assert name + b"\0" in content
    program.unlink()
    program.write_bytes(content.replace(name + b"\0", name[:-1] + b"?\0"))
    program.chmod(0o755)


def programs_with_schema(bin_dir):
    return [path for path in bin_dir.iterdir() if b"LOOK_UP_USER\0" in path.read_bytes()]


def test_a_restart_becomes_the_installed_build(local, serve, bin_copy):
    server = serve(local.policy(), bin_dir=bin_copy)
    sandbox = server.create()
    rename_message(bin_copy / "cordon-core", b"LOOK_UP_USER")
    server.request("POST", "/v1/restart").refused(409, "cordon-core is of another build")
    # Until the upgrade is whole, a child that is replaced is still of the running build.
    server.replace("core")
    assert sandbox.out("echo old") == "old\n"

    for program in programs_with_schema(bin_copy):
        rename_message(program, b"LOOK_UP_USER")
    assert link_of(server.process.pid, "exe").endswith("(deleted)")
    server.replace("restart")
    assert all(
        Path(link_of(pid, "exe")).exists()
        for pid in server.services.values()
        if link_of(pid, "exe")
    )
    assert sandbox.out("echo new") == server.run("echo new").ok()["stdout"]
    sandbox.request("DELETE").ok()
    wait_until(server.is_at_rest)


def test_a_build_that_could_not_talk_to_the_runners_is_refused(local, serve, bin_copy):
    server = serve(local.policy(), bin_dir=bin_copy)
    sandbox = server.create()
    for program in programs_with_schema(bin_copy):
        rename_message(program, b"END_INPUT")
    done = server.cordon("restart")
    assert done.returncode == 125 and "stop the server" in done.stderr
    assert sandbox.out("echo on") == "on\n"
    server.run("true").refused(503, "cordon-runner is of another build")


@pytest.mark.parametrize("name", ["broker", "core", "supervisor", "launch-local", "runner"])
def test_a_mixed_build_runs_nothing(local, bin_copy, name):
    rename_message(bin_copy / f"cordon-{name}", b"END_INPUT")
    done = local.run("echo", "ran", bin_dir=bin_copy)
    assert (done.returncode, done.stdout) == (125, "") and "another build" in done.stderr
    shutil.copy(BIN / f"cordon-{name}", bin_copy / "new")
    (bin_copy / "new").rename(bin_copy / f"cordon-{name}")
    assert local.run("echo", "ran", bin_dir=bin_copy).stdout == "ran\n"


def test_a_restart_that_fails_after_its_check_says_so(local, serve, bin_copy):
    server = serve(local.policy(), bin_dir=bin_copy)
    sandbox, monitor = server.create(), bin_copy / "cordon-broker"
    server.may_restart = True
    monitor.rename(bin_copy / "real")
    monitor.write_text('#!/bin/sh\n/bin/chmod a-x "$0"\n')
    monitor.chmod(0o755)
    done = server.cordon("restart")
    assert done.returncode == 125 and "the old build goes on" in done.stderr
    assert "last restart failed" in server.cordon("status").stderr
    (bin_copy / "real").rename(monitor)
    server.replace("restart")
    assert sandbox.out("echo on") == "on\n"


@pytest.mark.root
def test_a_new_core_needs_nothing_of_tmp(local, serve, folder):
    server = serve(local.policy(), **with_own_mount(folder, folder, flags=4096))
    sandbox = server.create()
    script = "mount --rbind /tmp /tmp && mount --bind $0 $0 && mount -o remount,bind,ro /tmp"
    in_server = ["nsenter", f"--mount=/proc/{server.process.pid}/ns/mnt", "sh", "-c"]
    subprocess.run([*in_server, f"{script} && ! test -w /tmp", server.state_dir], check=True)
    server.replace("core")
    assert sandbox.out("echo on") == "on\n"


@pytest.mark.root
def test_what_root_obeys_may_not_be_where_the_store_writes(folder, bin_copy):
    def check(state_dir):
        policy = {
            "version": 1,
            "state_dir": str(state_dir),
            "profiles": {"a": {"backend": "local"}},
        }
        (folder / "policy").write_text(json.dumps(policy))
        return cordon("policy", "check", folder / "policy", bin_dir=bin_copy)

    for state_dir, what in (folder, "the policy"), (bin_copy, "own program"):
        done = check(state_dir)
        assert done.returncode and what in done.stderr and "in the state_dir" in done.stderr
    assert check(folder / "state").returncode == 0


def test_only_an_admin_may_restart(local, serve):
    server = serve(local.policy() | tenants(user={}))
    core = server.core
    server.with_key("user").request("POST", "/v1/restart").refused(403, "admin")
    assert server.core == core


@pytest.mark.root
def test_two_servers_never_hand_out_one_uid(local, serve):
    """The range's first is the supervisor's. The lock outlasts a restart."""
    first = 100_000 + os.getpid() % 100_000 * 4
    one, other = (serve(local.policy() | {"uid_range": f"{first}-{first + 2}"}) for _ in range(2))
    held = [one.create(), other.create()]
    assert {int(sandbox.out("id -u")) for sandbox in held} == {first + 1, first + 2}
    one.replace("restart")
    other.run("true").refused(503, "uid_range")
    held[0].request("DELETE").ok()
    other.run("true").ok()
