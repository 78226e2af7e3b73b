"""What /v1 has that the adapters needed: watching, contexts, owners, pids and the like."""

import pytest

from rig.host import MIB, wait_until
from rig.server import Stream, tenants


def test_a_folder_is_watched_while_its_request_lasts(own, serve):
    server = serve(own.policy())
    sandbox = server.create(files={"w/old": ""})
    sandbox.get("w/old", "files/watch").refused(409, "not a directory")
    changes = Stream(server.send("GET", f"{sandbox.path}/files/watch?path=w&recursive=true"))
    changes.until("start")
    sandbox.put("w/old", b"abc").ok()
    first = changes.until("change")
    assert (first["type"], first["name"], first["entry"]["size"]) == ("write", "old", 3)
    sandbox.out("mkdir -p w/a/b && : > w/a/b/c")
    assert next(data for _, data in changes if data["name"] == "a/b/c")["type"] == "create"
    changes.close()
    wait_until(lambda: sandbox.request("GET", "/jobs").ok()["jobs"][0]["status"] == "cancelled")


def test_a_background_job_has_its_pid_and_waits_for_a_reader_who_holds_it(local, serve):
    server = serve(local.policy(max_output="16k"))
    sandbox = server.create()
    job = sandbox.exec(
        "echo $$; read a; head -c 20m /dev/zero | tr '\\0' x", background=True, stdin_open=True
    )
    path = f"{sandbox.path}/jobs/{job['id']}"
    events = Stream(server.send("GET", f"{path}/output?follow=true&hold=true"))
    assert events.until("stdout")["data"] == f"{job['pid']}\n"
    server.request("POST", f"{path}/stdin", b"\n").ok()
    assert sum(len(data["data"]) for name, data in events if name == "stdout") == 20 * MIB


def test_contexts_are_listed_restarted_and_removed(local, serve):
    sandbox = serve(local.policy()).create()
    assert sandbox.request("GET", "/contexts").ok() == {"contexts": []}
    shown = sandbox.code(
        "import os; print(os.environ['A'])", context="c", cwd="/tmp", env={"A": "a"}
    )
    assert shown["stdout"] == "a\n"
    assert sandbox.code("'A' in os.environ", context="c")["results"] == [{"text/plain": "False"}]
    listed = sandbox.request("GET", "/contexts").ok()["contexts"]
    assert listed == [{"name": "c", "language": "python", "cwd": "/tmp"}]
    sandbox.request("POST", "/contexts/c/restart").ok()
    assert sandbox.code("os", context="c")["error"]["name"] == "NameError"
    sandbox.request("DELETE", "/contexts/c").ok()
    sandbox.request("DELETE", "/contexts/c").refused(404, "no context")


def test_an_owner_needs_a_writable_root(own, serve):
    sandbox = serve(own.policy()).create()
    reply = sandbox.request("PUT", "/files?path=/tmp/a/b&owner=7", b"x")
    if not own.has_writable_root:
        reply.refused(403, "root: writable")
        return
    assert sandbox.out("stat -c %u:%g /tmp/a /tmp/a/b") == "7:7\n" * 2
    assert sandbox.get("/tmp/a/b", "files/stat").ok()["owner"] == "7"


@pytest.mark.root
def test_templates_metadata_and_removal_at_expiry(loop_devices, local, serve):
    profiles = {"default": local.profile(teardown="stop"), "other": local.profile()}
    server = serve({"profiles": profiles} | tenants(ann={"profiles": list(profiles)}))
    ann = server.with_key("ann")
    first = ann.create(name="first", remove_at_expiry=True)
    first.request("PUT", "/files?path=a&metadata=k=v&metadata=l=", b"x").ok()
    assert first.get("a", "files/stat").ok()["metadata"] == {"k": "v", "l": ""}
    assert first.snapshot("ready")["sandbox"] == first.id
    second = ann.create(name="second", template="ready")
    assert second.get("a").body == b"x"
    assert ann.create(template="other").request("GET").ok()["profile"] == "other"
    ann.request("POST", "/v1/sandboxes", {"template": "a", "image": "b"}).refused(400, "template")
    assert [each.request("GET").ok()["name"] for each in second.fork(name="f", count=2)] == [
        "f-1",
        "f-2",
    ]
    assert first.request("POST", "/tokens", {"ttl_ms": 2**53 - 1}).ok()["expires_at"] is None
    usage = wait_until(lambda: second.request("GET").ok()["usage"])
    assert 0 < usage["memory"] < 64 * MIB and usage["disk"] > 0
    server.replace("core")
    for each in first, second:
        wait_until(lambda each=each: each.request("POST", "/renew", {"ttl_ms": 1}).status == 200)
    wait_until(lambda: second.request("GET").ok()["state"] == "stopped")
    first.request("GET").refused(404)
    wait_until(lambda: not list(server.state_dir.glob(f"workspaces/{first.id}*")))
