"""One tenant takes all that it can, and another does not notice. `./dev bench noise` times it."""

import contextlib
import itertools
import os

import pytest

from rig import neighbour
from rig.host import wait_until
from rig.neighbour import FULL_SHARE, SHARE

pytestmark = [pytest.mark.root, pytest.mark.limits]


@pytest.fixture(params=["local", "docker"])
def backend(request):
    return request.getfixturevalue(request.param)


def test_a_tenant_at_every_limit_costs_another_no_failure(backend, serve):
    server = serve(neighbour.policy_with(backend.profile()))
    victim = server.with_key("victim")
    warm = victim.create()
    rounds = itertools.count(1)

    def work_until_there_was_noise():
        assert victim.run(argv=["python3", "-c", SHARE]).ok()["stdout"] == FULL_SHARE
        assert warm.python(SHARE)["stdout"] == FULL_SHARE
        assert {warm.out("echo on") for _ in range(20)} == {"on\n"}
        warm.put("file", bytes(1 << 20)).ok()
        assert warm.get("file").body == bytes(1 << 20)
        output, requests = (flood.tally() for flood in report["floods"])
        is_loud = output["bytes"] > 1 << 20 and requests["200"] and requests["max_sandboxes"]
        return next(rounds) >= 5 and is_loud

    with neighbour.noise(server) as report:
        wait_until(work_until_there_was_noise, 120)


def test_the_same_hogs_starve_a_sandbox_that_shares_their_uid(backend, serve):
    """The control."""
    server = serve(neighbour.policy_with(backend.profile(user=100_000 + os.getpid())))
    with contextlib.ExitStack() as stack:
        warm = server.with_key("victim").create()
        assert warm.python(SHARE)["stdout"] == FULL_SHARE
        for name in ["inotify", "pipes"]:
            stack.callback(neighbour.start_hog(server.with_key("noisy"), name).close)
        has_inotify, pipe_size = warm.python(SHARE)["stdout"].split()
        assert has_inotify == "False" and int(pipe_size) < 65536
