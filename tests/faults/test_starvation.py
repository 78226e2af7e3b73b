"""Jobs that keep their runner from the CPU."""

import pytest

from rig.host import kernel_version, processes_with, wait_until


@pytest.mark.limits
@pytest.mark.alone
def test_busy_processes_end_within_the_runners_grace(server, install_probe):
    sandbox = install_probe(server.create(limits={"cpus": 0.05}))
    assert sandbox.out("nice") == "19\n"
    mark = f"busy-{sandbox.id}"
    loops = "for i in $(seq 110); do (read line <&3; while :; do :; done) & done"
    script = f"mkfifo gate; exec 3<> gate; {loops}; seq 110 >&3; wait"
    stream = sandbox.stream(argv=["./probe", "hurry", "sh", "-c", script, mark], timeout_ms=8000)
    wait_until(lambda: len(processes_with(mark)) > 50)
    result = stream.until("result")
    # A hang. The timeout, 23 seconds of grace at these limits, and 5 until the broker looks are 36.
    assert result["wall_ms"] < 100_000

    # Priority may never bring the runner's turn, likely because from 6.18 a throttled cgroup's
    # processes are queued anew in each period. It then falls to the broker to end the job.
    if kernel_version() >= (6, 18) and result["status"] == "sandbox_lost":
        assert "missed a deadline" in result["message"]
        wait_until(lambda: not processes_with(mark), 30)
    else:
        assert result["status"] == "timed_out"
        assert not processes_with(mark)
