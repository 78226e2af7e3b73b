"""Whatever is killed while snapshots and forks are made, each one is whole or is absent."""

import contextlib
import http.client
import os
import random
import time

import pytest

from rig.host import descendants, kill_if_there, proc_text, wait_until
from rig.server import Sandbox
from rig.snapshots import delete, on_disk

pytestmark = [pytest.mark.root, pytest.mark.chaos]

SEED = int(os.environ.get("CHAOS_SEED", 1))
FILL = "mkdir d; cd d; seq 200000 | split -l 500; head -c 4m /dev/urandom > ~/big"
DIGEST = "cat d/* ~/big | cksum; ls d | wc -l"


def victims(server):
    """By name, so that the rare ones are chosen as often as the many."""
    found = {}
    for pid in server.process.pid, *descendants(server.process.pid):
        found.setdefault(proc_text(pid, "comm").strip(), []).append(pid)
    return {name: pids for name, pids in found.items() if name.startswith("cordon")}


def answer_to(connection):
    with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
        reply = connection.getresponse()
        return reply.status, reply.read()
    return None, b""


def is_serving(server):
    with contextlib.suppress(OSError, http.client.HTTPException):
        return (
            server.process.poll() is not None
            or server.request("GET", "/v1/snapshots").status == 200
        )
    return server.process.poll() is not None


@pytest.mark.parametrize(("name", "kills"), [("local", 100), ("docker", 20)])
def test_random_kills_leave_each_whole_or_absent(name, kills, request, serve):
    policy, chance = request.getfixturevalue(name).policy(), random.Random(SEED)
    server, outcomes = serve(policy), set()
    for _ in range(kills):
        server.may_restart = True
        source = server.create()
        source.out(FILL)
        wanted, began = source.out(DIGEST), time.monotonic()
        first = source.snapshot()
        took, route = time.monotonic() - began, chance.choice(["/snapshots", "/fork"])
        asked = server.send("POST", source.path + route, {"count": 2} if route == "/fork" else {})
        time.sleep(chance.random() * took * 1.2)
        by_name = victims(server)
        victim = chance.choice(by_name[role := chance.choice(sorted(by_name))])
        kill_if_there(victim)
        status, body = answer_to(asked)
        assert status in (None, 201, 404, 409, 503), body
        outcomes.add((route, status == 201))

        wait_until(lambda victim=victim, server=server: not os.path.exists(f"/proc/{victim}/exe"))
        wait_until(lambda server=server: is_serving(server))
        if server.process.poll() is not None:
            server = serve(policy, directory=server.directory)
            server.may_restart = True
        listed = server.snapshots()
        assert first in listed and len(listed) <= 2, role
        assert len(listed) == 2 or (route, status) != ("/snapshots", 201), role
        # The kill may have been of one of these, which is then gone; none has only a part.
        for each in server.sandboxes():
            reply = Sandbox(server, each["id"]).request("POST", "/exec", {"command": DIGEST})
            if reply.status == 200 and reply.json["status"] == "exited":
                assert reply.json["stdout"] == wanted, role
            server.request("DELETE", f"/v1/sandboxes/{each['id']}")
        for each in listed:
            assert server.run(DIGEST, snapshot=each["id"]).ok()["stdout"] == wanted, role
            delete(server, each["id"]).ok()
        wait_until(lambda server=server: not on_disk(server))
        assert server.quota("snapshot_bytes")["used"] == 0
    assert {succeeded for _, succeeded in outcomes} == {True, False}
