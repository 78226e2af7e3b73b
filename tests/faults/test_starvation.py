"""Jobs that keep their runner from the CPU."""

import pytest

from rig.host import processes_with, wait_until

pytestmark = [pytest.mark.limits, pytest.mark.alone]


def test_busy_processes_end_within_the_runners_grace(server, install_probe):
    sandbox = install_probe(server.create(limits={"cpus": 0.05}))
    assert sandbox.out("nice") == "19\n"
    mark = f"busy-{sandbox.id}"
    loops = "for i in $(seq 110); do (read line <&3; while :; do :; done) & done"
    script = f"mkfifo gate; exec 3<> gate; {loops}; seq 110 >&3; wait"
    stream = sandbox.stream(argv=["./probe", "hurry", "sh", "-c", script, mark], timeout_ms=8000)
    wait_until(lambda: len(processes_with(mark)) > 50)
    assert stream.until("result")["status"] == "timed_out"
    assert not processes_with(mark)
    assert sandbox.out("echo alive") == "alive\n"


def test_a_busy_job_that_ends_after_its_deadline_has_timed_out(server):
    sandbox = server.create(limits={"cpus": 0.02})
    script = "for i in $(seq 8); do (while :; do :; done) & done; sleep 2.05"
    assert {sandbox.exec(script, timeout_ms=2000)["status"] for _ in range(8)} == {"timed_out"}
    assert sandbox.commands() == []
