"""A job's result has all of its output, and says truly how it ended."""

import pytest

from rig.host import MIB, wait_until
from rig.server import Sandbox
from rig.sshd import free_port
from rig.tools import Tools
from rig.workspaces import KEPT, ORDINARY, named, release, restart

HOG = "bytearray(b'x') * (400 << 20)"


def test_output_that_passes_through_another_process_is_whole(sandbox):
    script = "exec > >(tee log) 2>&1; echo building; echo failed >&2; exit 3"
    for _ in range(5):
        result = sandbox.exec(argv=["bash", "-c", script])
        assert (result["stdout"], result["exit_code"]) == ("building\nfailed\n", 3)
        assert "output_left_open" not in result and "message" not in result


def test_so_is_what_a_slow_filter_has_yet_to_read(sandbox):
    slow = "while read line; do sleep 0.01; echo $line; done"
    result = sandbox.exec(argv=["bash", "-c", f"exec > >({slow}); seq 150; echo failed; exit 3"])
    assert result["stdout"].endswith("\n150\nfailed\n") and "output_left_open" not in result
    pausing = slow.replace("0.01", "0.2")
    assert sandbox.out(argv=["bash", "-c", f"exec > >({pausing}); seq 3"]) == "1\n2\n3\n"
    assert sandbox.exec("echo unread | sleep 500 &")["output_left_open"]


def test_so_is_what_a_slow_reader_has_yet_to_take(local):
    done = local.run("bash", "-c", "exec > >(cat | cat); seq 200000")
    assert done.stdout == "".join(f"{number}\n" for number in range(1, 200_001))


@pytest.mark.parametrize("left", ["sleep 500", "while :; do :; done", "yes"])
def test_output_that_is_left_open_is_said_to_be(local, serve, left):
    sandbox = serve(local.policy()).create()
    result = sandbox.exec(f"echo up; {left} &", max_output_bytes=3)
    assert (result["status"], result["stdout"]) == ("exited", "up\n")
    assert result["output_left_open"] and "output open" in result["message"]
    assert "message" not in sandbox.exec("sleep 500 > /dev/null 2>&1 &")


def test_what_python_has_printed_is_not_held_back(own, serve):
    server = serve(own.policy(tools=["all", "run_code", "start_process", "read_process"]))
    tools, source = Tools(server), "print('line'); import time; time.sleep(500)"
    process = tools.call("start_process", command=f'python3 -c "{source}"')["id"]
    wait_until(lambda: "line" in tools.text("read_process", id=process, offset=0))
    killed = "print('line'); import os; os.kill(os.getpid(), 9)"
    assert tools.text("run_code", language="python", source=killed, timeout=60).startswith("line")
    assert server.run(argv=["python3", "-c", killed]).ok()["stdout"] == "line\n"


@pytest.mark.limits
@pytest.mark.parametrize("killer", ["the API", "a job"])
def test_an_earlier_kill_for_memory_explains_no_later_ending(server, killer):
    sandbox = server.create(limits={"memory": "128m"})
    job = "/jobs/" + sandbox.exec("echo $$ > pid; exec sleep 500", background=True)["id"]
    assert "memory limit" in sandbox.exec(f'python3 -c "{HOG}"; true')["message"]
    if killer == "the API":
        sandbox.request("POST", f"{job}/signal", {"signal": 9}).ok()
    else:
        sandbox.out("kill -9 $(cat pid)")
    result = wait_until(lambda: (got := sandbox.request("GET", job).ok()).get("signal") and got)
    assert result["status"] == "signaled" and "memory" not in result["message"]
    assert sandbox.python(HOG)["status"] == "out_of_memory"


@pytest.mark.root
def test_with_no_cgroup_memory_and_processes_are_still_limited(serve, bin_copy):
    """The hog is bounded, and small beside the host's memory."""
    options = {"bin_dir": bin_copy, "user": ORDINARY, "group": ORDINARY, "cwd": "/"}
    sandbox = serve(flags=["--port=0", "--memory=128m", "--pids=20"], **options).create()
    described = sandbox.request("GET").ok()
    assert described["unenforced"] == ["memory", "cpus"]
    assert described["limits"] == {"memory": 128 * MIB, "cpus": None, "pids": 20, "disk": 80 * MIB}

    result = sandbox.python(f"hog = {HOG}; import time; time.sleep(20)")
    assert result["status"] == "out_of_memory" and "memory: 128 MiB" in result["message"]
    shared = (
        "import os, time; a = bytearray(b'x') * (60 << 20); os.fork(); os.fork(); time.sleep(.3)"
    )
    assert sandbox.python(shared)["exit_code"] == 0
    result = sandbox.exec("for n in $(seq 40); do sleep 500 > /dev/null 2>&1 & echo $n; done")
    assert result["stdout"].split()[-1] == "18"


def test_output_that_is_cut_unasked_is_a_failure(local, serve):
    server = serve(local.policy(max_stream="1m"))
    command = [server.create().id, "--", "head", "-c", str(2 * MIB), "/dev/zero"]
    done = server.cordon("exec", *command)
    assert done.returncode == 125 and "max_stream" in done.stderr
    assert server.cordon("exec", "--max-output=1k", *command).returncode == 0


@pytest.mark.root
@pytest.mark.usefixtures("loop_devices")
def test_the_first_job_after_a_stop_or_a_restart_has_a_notice(local, serve):
    policy = local.policy(**KEPT)
    server = serve(policy)
    work = named(server)
    assert "notice" not in work.exec("true")
    for first in [
        lambda: work.exec("true")["notice"],
        lambda: work.exec("true", background=True)["notice"],
        lambda: work.stream("true").until("result")["notice"],
        lambda: work.put("f", "").ok() or server.cordon("exec", "work", "true").stderr,
    ]:
        release(work)
        assert "started again" in first() and "notice" not in work.exec("true")
    assert "restarted" in Sandbox(restart(serve, server, policy), "work").exec("true")["notice"]


@pytest.mark.parametrize("kind", ["policy", "flags"])
def test_so_has_a_tools_first_call_after_a_restart(local, serve, folder, kind):
    flags = {"flags": [f"--port={free_port()}", "--tools=all"], "env": {"XDG_STATE_HOME": folder}}
    options = flags if kind == "flags" else {"policy": local.policy(), "directory": folder}
    first = serve(**options)
    assert "notice" not in Tools(first).call("get_info")
    first.stop()
    tools = Tools(serve(**options))
    assert "restarted" in tools.call("get_info")["notice"]
    assert "notice" not in tools.call("get_info")
    assert "notice" not in tools.using(x_cordon_sandbox="other").call("get_info")
