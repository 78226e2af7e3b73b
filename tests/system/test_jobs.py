"""How jobs end, and what is left afterwards."""

import concurrent.futures

import pytest

from rig.host import processes_with, wait_until


def ending(result):
    return result["status"], result["exit_code"], result["signal"]


def test_each_way_to_end_has_its_own_status(sandbox):
    assert ending(sandbox.exec("exit 42")) == ("exited", 42, None)
    assert ending(sandbox.exec("exit 137")) == ("exited", 137, None)
    assert ending(sandbox.exec("kill -9 $$")) == ("signaled", None, 9)
    assert ending(sandbox.exec("kill -PIPE $$")) == ("signaled", None, 13)
    assert "message" not in sandbox.exec("exit 1")


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"argv": ["no-such-program"]}, 127, "no-such-program is missing"),
        ({"argv": ["/dev/null"]}, 126, "Permission denied"),
        ({"argv": ["./script"]}, 127, "interpreter is missing"),
        ({"argv": ["true"], "cwd": "/nowhere"}, 125, "cwd: /nowhere"),
    ],
)
def test_a_job_that_cannot_start_says_why(sandbox, fields, code, words):
    sandbox.out("echo '#!/no/such/shell' > script; chmod +x script")
    result = sandbox.exec(**fields)
    assert ending(result) == ("start_failed", code, None)
    assert words in result["message"]


def test_arguments_variables_and_directory_arrive_exactly(sandbox):
    words = ["a b", "", "$HOME", "-n", "é\n"]
    assert sandbox.out(argv=["printf", "[%s]", *words]) == "".join(f"[{word}]" for word in words)
    assert sandbox.out('echo "$A"; pwd', env={"A": "x=y z"}, cwd="/tmp") == "x=y z\n/tmp\n"
    assert sandbox.out('echo "[$A]"; pwd') == "[]\n/workspace\n"


def test_a_job_inherits_three_descriptors_and_no_signal_state(sandbox):
    assert sandbox.out(argv=["sh", "-c", "ls /proc/$$/fd; true"]).split() == ["0", "1", "2"]
    masks = sandbox.out(argv=["grep", "-E", "SigBlk|SigIgn", "/proc/self/status"]).split()[1::2]
    assert [int(mask, 16) for mask in masks] == [0, 0]


# All of a job's processes hold its lock, even one that changes its pid too fast to be listed.
LOCK = "exec 9>lock; flock 9"


def is_locked(sandbox):
    return sandbox.out("flock --nonblock lock echo free || echo held") == "held\n"


@pytest.mark.parametrize(
    "script",
    [
        "(sleep 500; :) & wait",
        "setsid sh -c 'sleep 500; :' & sleep 500",
        "trap '' TERM HUP; (setsid sh -c '(sleep 500; :) &' &); sleep 500",
        "(prlimit --locks=5:5 sh -c 'sleep 500; :' || (sleep 500; :)) & wait",
        "./probe hop",
    ],
)
def test_a_timeout_ends_every_process_of_the_job(sandbox, install_probe, brief_s, script):
    install_probe(sandbox)
    result = sandbox.exec(f"{LOCK}; echo begun; {script}", timeout_ms=brief_s * 1000)
    assert (result["status"], result["stdout"]) == ("timed_out", "begun\n")
    assert result["wall_ms"] >= brief_s * 1000
    assert f"timeout: {brief_s}s" in result["message"]
    assert sandbox.commands() == [] and not is_locked(sandbox)


def test_what_a_timeout_would_have_stopped_lives_without_one(sandbox):
    sandbox.out(f"{LOCK}; setsid sh -c '(sleep 500; :) &'")
    assert is_locked(sandbox)


def test_a_timeout_spares_other_jobs(sandbox):
    sandbox.out("setsid sleep 500 &")
    wait_until(lambda: sandbox.commands() == ["sleep"])
    other = sandbox.stream("cat", stdin_open=True)
    job = other.until("start")["id"]
    assert sandbox.exec("tail -f /dev/null", timeout_ms=200)["status"] == "timed_out"
    assert "sleep" in sandbox.commands()
    sandbox.request("POST", f"/jobs/{job}/stdin?eof=true").ok()
    assert ending(other.until("result")) == ("exited", 0, None)


@pytest.mark.limits
def test_a_fork_bomb_times_out(sandbox, install_probe, brief_s):
    result = install_probe(sandbox).exec("./probe bomb", timeout_ms=brief_s * 1000)
    assert result["status"] == "timed_out"
    assert "pids: 128" in result["message"]
    assert sandbox.commands() == []


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_who_hangs_up_cancels_the_job(sandbox, stream):
    body = {"command": "setsid sleep 500 & sleep 500", "stream": stream}
    connection = sandbox.client.send("POST", sandbox.path + "/exec", body)
    wait_until(lambda: sandbox.commands().count("sleep") == 2)
    connection.close()
    wait_until(lambda: sandbox.commands() == [])


def test_a_caller_who_hangs_up_on_unread_output_cancels_the_job(sandbox):
    stream = sandbox.stream(argv=["yes"])
    stream.until("stdout")
    assert "yes" in sandbox.commands()
    stream.close()
    wait_until(lambda: sandbox.commands() == [])


def test_a_caller_who_hangs_up_takes_a_one_shot_sandbox_along(server):
    connection = server.send("POST", "/v1/run", {"command": "sleep 500"})
    wait_until(lambda: [each for each in server.sandboxes() if each["state"] == "ready"])
    connection.close()
    wait_until(lambda: not server.sandboxes())


def test_a_streamed_job_can_be_inspected_signalled_and_cancelled(sandbox):
    stream = sandbox.stream("trap 'echo caught' USR1; echo ready; while :; do sleep 0.05; done")
    job = "/jobs/" + stream.until("start")["id"]
    stream.until("stdout")
    assert sandbox.request("GET", job).json["status"] == "running"
    sandbox.request("POST", job + "/signal", {"signal": 10}).ok()
    assert stream.until("stdout")["data"] == "caught\n"
    sandbox.request("DELETE", job).ok()
    assert stream.until("result")["status"] == "cancelled"
    sandbox.request("GET", job).refused(404)


def test_a_child_that_holds_the_pipe_does_not_hold_the_result(sandbox):
    result = sandbox.exec("sleep 60 & echo up")
    assert (ending(result), result["stdout"]) == (("exited", 0, None), "up\n")
    assert wait_until(lambda: sandbox.commands() == ["sleep"])


def test_a_background_child_can_write_and_be_signalled_later(sandbox, brief_s):
    script = "until [ -e go ]; do sleep 0.02; done; head -c 1000000 /dev/zero && touch wrote"
    pid = sandbox.out(f"({script}; exec sleep 500) & echo $!", timeout_ms=brief_s * 1000).strip()
    # The timeout binds only while the main process runs. It has passed once this later one has.
    assert sandbox.exec("sleep 500", timeout_ms=brief_s * 1000)["status"] == "timed_out"
    sandbox.out("touch go")
    wait_until(lambda: "wrote" in sandbox.out("ls"))
    sandbox.out(f"kill {pid}")
    wait_until(lambda: sandbox.commands() == [])


@pytest.mark.limits
def test_orphans_are_reaped(backend, server):
    sandbox = server.create(limits=None if backend.is_attached else {"pids": 64})
    sandbox.out("i=0; while [ $i -lt 300 ]; do (true &) || exit; i=$((i + 1)); done")
    wait_until(lambda: sandbox.commands() == [])


STOPPER = """
import os, sys, time
if not os.fork():
    while os.getppid() != 1: time.sleep(0.01)
    while True:
        try: os.kill(-1, 19)
        except ProcessLookupError: pass
"""


def test_a_job_that_stops_everything_cannot_stall_the_runner(sandbox):
    mark = f"stopper-{sandbox.id}"
    sandbox.out(argv=["python3", "-c", STOPPER, mark])
    wait_until(lambda: sandbox.exec("sleep 0.05", timeout_ms=500)["status"] == "timed_out")
    for _ in range(10):
        assert sandbox.exec("true", timeout_ms=100)["status"] in ("exited", "timed_out")
    assert processes_with(mark)


def test_a_job_that_ignores_its_open_input_returns_when_it_ends(sandbox):
    assert ending(sandbox.stream("true", stdin_open=True).until("result")) == ("exited", 0, None)
    assert sandbox.out("cat") == ""
    assert sandbox.out("true", stdin="x" * 3_000_000) == ""


def test_input_arrives_in_order_from_the_request_and_the_route(sandbox):
    assert sandbox.out("wc -c", stdin="x" * 3_000_000) == "3000000\n"
    assert sandbox.out("od -An -tx1", stdin_base64="/wD+") == " ff 00 fe\n"

    stream = sandbox.stream("uniq -c", stdin="a\n" * 1_000_000, stdin_open=True)
    route = f"/jobs/{stream.until('start')['id']}/stdin"
    sandbox.request("POST", route, "b\n" * 1_000_000).ok()
    sandbox.request("POST", route + "?eof=true", "c\n").ok()
    output = "".join(data["data"] for name, data in stream if name == "stdout")
    assert output.split() == ["1000000", "a", "1000000", "b", "1", "c"]


def test_use_is_measured(sandbox):
    busy = "import time\nx = b'x' * (50 << 20)\nwhile time.process_time() < 0.3: pass"
    result = sandbox.python(busy)
    assert 250 <= result["cpu_ms"] <= result["wall_ms"] + 50
    assert 50 << 20 < result["max_rss_bytes"] < 100 << 20


def test_parallel_jobs_get_their_own_results(sandbox):
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        outputs = list(pool.map(lambda n: sandbox.out("cat", stdin=str(n) * 50_000), range(200)))
    assert outputs == [str(n) * 50_000 for n in range(200)]


def test_jobs_at_once_are_bounded(sandbox):
    streams = [sandbox.stream("echo; exec sleep 500") for _ in range(64)]
    refusal = sandbox.request("POST", "/exec", {"command": "true"})
    refusal.refused(429, "64")
    assert refusal.headers["Retry-After"]
    # Under gVisor so many starts can take longer than the wait below.
    for stream in streams:
        stream.until("stdout")
    streams.pop().close()
    wait_until(lambda: sandbox.request("POST", "/exec", {"command": "true"}).status == 200)
