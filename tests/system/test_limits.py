"""Limits are really applied, and a job that meets one is told which."""

import re

import pytest

from rig.host import MIB, wait_until

HOG = "x = b'x' * ({} << 20)"


@pytest.mark.limits
def test_out_of_memory_is_named_and_not_guessed(server):
    sandbox = server.create(limits={"memory": "64m"})
    result = sandbox.python(HOG.format(200))
    assert (result["status"], result["signal"]) == ("out_of_memory", 9)
    assert "memory: 64 MiB" in result["message"]
    assert sandbox.exec(f'python3 -c "{HOG.format(200)}"; exit $?')["status"] == "out_of_memory"
    assert sandbox.exec("kill -9 $$")["status"] == "signaled"
    assert sandbox.exec("exit 137")["status"] == "exited"
    assert server.create().python(HOG.format(200))["exit_code"] == 0


# Each worker keeps its memory until one of them has been killed.
WORKERS = f"""
import os
gate, opener = os.pipe()
for _ in range(6):
    if not os.fork():
        os.close(opener)
        {HOG.format(20)}
        os.read(gate, 1)
        os._exit(0)
os.wait()
os.close(opener)
for _ in range(5): os.wait()
"""


@pytest.mark.limits
def test_the_runner_outlives_workers_that_outgrow_the_memory_together(server):
    sandbox = server.create(limits={"memory": "64m"})
    assert "memory: 64 MiB" in sandbox.python(WORKERS)["message"]
    assert sandbox.out("cat /proc/self/oom_score_adj") == "1000\n"


@pytest.mark.limits
def test_one_jobs_want_of_memory_is_not_blamed_on_another(server):
    sandbox = server.create(limits={"memory": "64m"})
    bystander = sandbox.stream("read line; exit 137", stdin_open=True)
    job = bystander.until("start")["id"]
    assert sandbox.python(HOG.format(200))["status"] == "out_of_memory"
    sandbox.request("POST", f"/jobs/{job}/stdin?eof=true").ok()
    result = bystander.until("result")
    assert (result["status"], result.get("message")) == ("exited", None)


@pytest.mark.limits
def test_the_pids_limit_is_named(server):
    script = "for i in $(seq 40); do sleep 500 > /dev/null 2>&1 & done"
    result = server.create(limits={"pids": 20}).exec(script)
    assert result["exit_code"] != 0
    assert "pids: 20" in result["message"]
    assert "message" not in server.create().exec(script)


# Prints the scheduler's counts before and after 200 ms of work. It is in shell because an emulated
# VM on a tenth of a CPU takes over a minute to start Python.
BURN = """
for stat in /sys/fs/cgroup/cpu.stat /sys/fs/cgroup/cpu*/cpu.stat; do [ -e $stat ] && break; done
read_ticks() { read -r line </proc/$$/stat; set -- $line; ticks=$((${14} + ${15})); }
cat $stat; read_ticks; end=$((ticks + 20))
while [ $ticks -lt $end ]; do read_ticks; done
cat $stat
"""


@pytest.mark.limits
def test_cpu_time_is_limited(server):
    def burn(cpus):
        said = server.create(limits={"cpus": cpus}).out(BURN)
        for name in "nr_periods", "nr_throttled":
            before, after = map(int, re.findall(rf"{name} (\d+)", said))
            yield after - before

    (periods, stops), (_, usual_stops) = burn(0.1), burn(1)
    # A period is 100 ms, so this is at most a fifth of a CPU.
    assert periods >= 10 and stops > usual_stops


def test_open_files_are_limited(sandbox):
    assert 0 < int(sandbox.out("ulimit -Hn")) <= 4096
    assert sandbox.exec("ulimit -n 5000")["exit_code"] != 0


FILL = """
import errno, os
for place in "/workspace", "/tmp", "/dev/shm":
    with open(place + "/data", "wb", 0) as file:
        try:
            while True: file.write(b"x" * 65536)
        except OSError as error: print(errno.errorcode[error.errno])
    try:
        for n in range(10 ** 6): open(f"{place}/{n:0200}", "w").close()
    except OSError as error: print(errno.errorcode[error.errno])
exit(1)
"""


@pytest.mark.limits
@pytest.mark.parametrize(("memory", "disk"), [("64m", "32m"), ("512m", "256m")])
def test_full_scratch_space_leaves_room_to_clear_it(server, memory, disk):
    """test_scratch.py fills space that is not divided."""
    sandbox = server.create(limits={"memory": memory, "disk": disk})
    result = sandbox.python(FILL)
    assert (result["status"], result["stdout"].split()) == ("exited", ["ENOSPC"] * 6)
    assert "/workspace is full (disk: " in result["message"]
    sandbox.put("more", "x").refused(413, "No space")
    sandbox.out("rm /workspace/data /tmp/data /dev/shm/data; rm /workspace/0*00 && echo x > new")


def test_disk_is_the_size_of_the_workspace(server):
    sandbox = server.create(limits={"disk": "4m"})
    sandbox.put("fits", b"x" * (4 * MIB)).ok()
    sandbox.put("one-more", b"x").refused(413, "disk")


def test_a_sandbox_ends_at_its_ttl_even_under_a_job(backend, serve, clock):
    sandbox = serve(backend.policy()).create(ttl_ms=3000)
    stream = sandbox.stream("sleep 500")
    clock.skip(2.999)
    sandbox.out("true")
    clock.skip(0.001)
    result = stream.until("result")
    assert result["status"] == "sandbox_lost"
    assert "lifetime, 3s" in result["message"]
    sandbox.request("GET").refused(404)


def test_an_idle_sandbox_ends_and_a_busy_one_does_not(backend, serve, clock):
    server = serve(backend.policy(idle="1s"))
    sandbox = server.create()
    stream = sandbox.stream("cat; echo alive", stdin_open=True)
    job = stream.until("start")["id"]
    clock.skip(2)
    assert len(server.sandboxes()) == 1
    sandbox.request("POST", f"/jobs/{job}/stdin?eof=true").ok()
    assert stream.until("result")["exit_code"] == 0
    assert len(server.sandboxes()) == 1
    clock.skip(1)
    wait_until(lambda: not server.sandboxes())


def test_the_profile_sets_the_timeout_and_the_stream_limit(backend, serve):
    sandbox = serve(backend.policy(timeout="500ms", max_stream="1m")).create()
    assert sandbox.exec("sleep 500")["status"] == "timed_out"

    result = sandbox.stream("head -c 2000000 /dev/zero", timeout_ms=60_000).until("result")
    assert (result["truncated"], result["stdout_bytes"]) == (True, 2_000_000)
    sandbox.put("big", b"x" * (MIB + 1)).refused(413, "max_stream", "1 MiB")
    sandbox.get("big").refused(404)
    sandbox.out("head -c 2000000 /dev/zero > big", timeout_ms=60_000)
    sandbox.get("big").refused(413, "max_stream")
    body = {"command": "cat > /dev/null", "stdin": "x" * 2 * MIB, "timeout_ms": 60_000}
    sandbox.request("POST", "/exec", body).refused(413, "max_stream")
