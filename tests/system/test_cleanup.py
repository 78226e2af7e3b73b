"""Whatever is killed, nothing is left and nobody is misled."""

import os
import signal
import subprocess
import time

import pytest

from rig.host import (
    BIN,
    HANG_S,
    cgroups_of,
    children,
    descendants,
    environment,
    installing,
    is_alive,
    processes_with,
    status_of,
    wait_until,
)

MARK = f"500.{os.getpid()}"
STATE_FILES = "audit.jsonl audit.state owners.json server-id"


def leftovers(backend, sandbox_id, pids=()):
    found = [pid for pid in pids if is_alive(pid)] + cgroups_of(sandbox_id)
    return found + (backend.engine.containers_of(sandbox_id) if backend.engine else [])


def start_marked_sleeper(sandbox):
    """Returns its pid on the host, and the runner's."""
    sandbox.out(f"setsid sleep {MARK} > /dev/null 2>&1 &")
    [pid] = wait_until(
        lambda: [p for p in processes_with(MARK) if status_of(p).get("Name") == "sleep"]
    )
    return pid, int(status_of(pid)["PPid"])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_nothing_outlives_the_monitor(backend, serve, number):
    server = serve(backend.policy() | {"drain": "0s"})
    sandbox = server.create()
    pids = [*start_marked_sleeper(sandbox), *descendants(server.process.pid)]
    stream = sandbox.stream("while :; do :; done")
    stream.until("start")
    assert leftovers(backend, sandbox.id, pids)

    server.process.send_signal(number)
    wait_until(lambda: not leftovers(backend, sandbox.id, pids), backend.clearing_s)
    if number == signal.SIGTERM:
        assert "stopping" in stream.until("result")["message"]
    server.process.wait(HANG_S)


@pytest.mark.parametrize("delay", [0, 0.01, 0.03, 0.08, 0.15])
def test_nothing_is_left_if_the_monitor_dies_during_a_launch(backend, serve, folder, delay):
    server = serve(backend.policy(), directory=folder)
    connection = server.send("POST", "/v1/sandboxes", {})
    [sandbox] = wait_until(server.sandboxes)
    time.sleep(delay)  # Chooses the moment. All of them must pass.
    pids = descendants(server.process.pid)
    server.process.kill()
    server.process.wait()
    connection.close()
    wait_until(lambda: not leftovers(backend, sandbox["id"], pids), backend.clearing_s)
    left = {path.name for path in server.state_dir.rglob("*")}
    assert left - {"workspaces"} == set(STATE_FILES.split() + ["images"] * bool(backend.store))


def test_a_name_is_free_after_a_kill_during_its_removal(backend, serve, folder):
    policy = backend.policy() | {"listen": [f"unix:{folder}/socket"]}
    server = serve(policy, directory=folder)
    old = server.create(name="work")
    connection = server.send("DELETE", "/v1/sandboxes/work")
    wait_until(lambda: not server.sandboxes())
    server.process.kill()
    server.process.wait()
    connection.close()

    assert serve(policy, directory=folder).create(name="work").out("echo new") == "new\n"
    wait_until(lambda: not leftovers(backend, old.id), backend.clearing_s)


def test_removal_answers_once_the_sandbox_is_gone(backend, sandbox):
    pids = start_marked_sleeper(sandbox)
    stream = sandbox.stream("sleep 500")
    sandbox.request("DELETE").ok()
    assert leftovers(backend, sandbox.id, pids) == []
    result = stream.until("result")
    assert (result["status"], result["message"]) == ("sandbox_lost", "the sandbox was removed")


@pytest.mark.root
def test_a_killed_runner_gives_sandbox_lost_with_the_cause(backend, sandbox):
    pids = start_marked_sleeper(sandbox)
    stream = sandbox.stream("echo before; sleep 500")
    stream.until("stdout")
    os.kill(pids[1], signal.SIGKILL)
    result = stream.until("result")
    assert (result["status"], result["exit_code"]) == ("sandbox_lost", None)
    assert "signal 9" in result["message"]
    sandbox.request("GET").refused(404)
    wait_until(lambda: not leftovers(backend, sandbox.id, pids), 30)


@pytest.mark.root
@pytest.mark.parametrize("backend", ["local", "docker"], indirect=True)
def test_a_timeout_holds_without_the_runner(backend, serve, clock):
    sandbox = serve(backend.policy()).create()
    pids = start_marked_sleeper(sandbox)
    stream = sandbox.stream("echo up; sleep 500", timeout_ms=15_000)
    stream.until("stdout")
    os.kill(pids[1], signal.SIGSTOP)
    # Past the timeout and the grace, and short of when an unanswered ping would end it.
    clock.skip(29)
    result = stream.until("result")
    assert result["status"] == "sandbox_lost" and "missed a deadline" in result["message"]
    wait_until(lambda: not leftovers(backend, sandbox.id, pids), 30)


@pytest.mark.root
def test_podman_does_not_wait_for_a_stuck_runner(podman, serve):
    """Unlike Docker's, its forced removal sends the stop signal, and then waits 10 seconds."""
    sandbox = serve(podman.policy()).create()
    pids = start_marked_sleeper(sandbox)
    stop_signal = ["inspect", "--format={{.Config.StopSignal}}", f"cordon-{sandbox.id}"]
    assert podman.engine.docker(*stop_signal) in ["9", "SIGKILL"]
    os.kill(pids[1], signal.SIGSTOP)
    sandbox.request("DELETE").ok()
    assert not is_alive(pids[0])


@pytest.mark.root
@pytest.mark.limits
def test_a_runner_that_the_oom_killer_takes_is_reported_as_such(backend, server):
    sandbox = server.create(limits={"memory": "64m"})
    _, runner = start_marked_sleeper(sandbox)
    # With this capability, the score would also become the least that its jobs could have.
    raising = ["sh", "-c", f"echo 1000 >/proc/{runner}/oom_score_adj"]
    subprocess.run(["setpriv", "--bounding-set=-sys_resource", *raising], check=True)
    sandbox.out("kill -9 -1")
    # A memfd's pages count against the sandbox, but not against the process that the killer weighs.
    hog = "import os; os.posix_fallocate(os.memfd_create('hog'), 0, 200 << 20)"
    result = sandbox.exec(f'echo 0 > /proc/self/oom_score_adj; exec python3 -c "{hog}"')
    assert result["status"] == "sandbox_lost"
    assert "out of memory (memory: 64 MiB)" in result["message"]
    assert ("singleProcessOOMKill" in result["message"]) == backend.is_pod


def test_a_killed_launcher_takes_its_sandbox_along(backend, serve):
    server = serve(backend.policy())
    sandbox = server.create()
    pids = start_marked_sleeper(sandbox)
    os.kill(children(server.process.pid, "cordon-launch")[0], signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, pids)) and not server.sandboxes())
    # Only an empty cgroup can be removed, whether by this or by the server's sweep.
    for path in cgroups_of(sandbox.id):
        wait_until(lambda path=path: subprocess.run(["rmdir", path]) and not path.exists())
    wait_until(lambda: not leftovers(backend, sandbox.id), 30)


def test_sandboxes_outlive_the_supervisor_and_its_jobs_do_not(backend, serve):
    server = serve(backend.policy())
    server.may_restart = True
    sandbox = server.create()
    sandbox.put("kept", "yes").ok()
    stream = sandbox.stream(argv=["yes"])
    stream.until("stdout")
    os.kill(server.supervisor, signal.SIGKILL)
    wait_until(lambda: "restarting the supervisor" in server.log)
    assert sandbox.out("cat kept") == "yes"
    wait_until(lambda: sandbox.commands() == [])


def test_a_killed_run_leaves_nothing(backend, folder):
    command = [BIN / "cordon", "run", *backend.flags, "sh", "-c", f"uname -n; exec sleep {MARK}"]
    command = [*installing(backend.env), *command]
    env = environment(TMPDIR=str(folder), **backend.env)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as run:
        sandbox_id = run.stdout.readline().strip()
        pids = descendants(run.pid) + wait_until(lambda: processes_with(MARK))
        if backend.name in ("docker", "podman"):
            label = '--format={{index .Config.Labels "cordon.sandbox"}}'
            sandbox_id = backend.engine.docker("inspect", label, sandbox_id)
        run.kill()
    wait_until(lambda: not leftovers(backend, sandbox_id, pids), backend.clearing_s)
    assert list(folder.iterdir()) == []


def test_a_runner_leaves_when_the_core_falls_silent(local, serve, clock):
    clock.govern("runner")
    server, healthy = (serve(local.policy(mounts=[clock.mount])) for _ in range(2))
    doomed, spared = server.create(), healthy.create()
    pids = clock.run_during(lambda: start_marked_sleeper(doomed))
    [runner] = children(*children(healthy.process.pid, "cordon-launch"))

    def waits():
        return int(status_of(runner)["voluntary_ctxt_switches"])

    # With the monitor, which would otherwise replace the core.
    stopped = [server.process.pid, server.core]
    for pid in stopped:
        os.kill(pid, signal.SIGSTOP)
    try:
        for _ in range(8):
            clock.skip(5)
            # A job would keep the runner too, so only the core's ping may reach it.
            healthy.sandboxes()
            pinged = waits()
            wait_until(lambda pinged=pinged: waits() > pinged + 1)
        wait_until(lambda: not any(map(is_alive, pids)))
    finally:
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
    assert spared.out("echo alive") == "alive\n"


def test_launches_that_are_cancelled_at_any_moment_leave_nothing(local, serve):
    server = serve(local.policy())
    for step in range(300):
        connection = server.send("POST", "/v1/run", {"command": "sleep 500"})
        time.sleep(step % 100 / 5000)  # Chooses the moment.
        connection.close()
    wait_until(server.is_at_rest)


def test_a_hang_up_that_crosses_the_answer_leaves_no_sandbox(local, serve):
    server = serve(local.policy())
    connection, supervisor = server.connect(), server.supervisor
    body = b'{"command": "sleep 500"}'
    connection.request(
        "POST", "/v1/run", None, {"Content-Length": len(body), "Expect": "100-continue"}
    )
    assert b" 100 " in connection.sock.recv(100)
    # The supervisor asks while the core is held, and is itself held while the core answers.
    os.kill(server.core, signal.SIGSTOP)
    connection.send(body)
    # It writes to the core as a turn of its loop ends, and may answer one of these in that turn.
    for _ in range(2):
        server.request("GET", "/openapi.json").ok()
    os.kill(supervisor, signal.SIGSTOP)
    connection.close()
    os.kill(server.core, signal.SIGCONT)
    # It answers as soon as the store has written this line.
    wait_until(lambda: server.audit("ready"))
    for pid in server.store, server.core:
        wait_until(lambda pid=pid: status_of(pid)["State"].startswith("S"))
    os.kill(supervisor, signal.SIGCONT)
    wait_until(lambda: not server.sandboxes())


def test_the_supervisor_is_restarted_from_the_running_build(local, serve, bin_copy):
    server = serve(local.policy(), bin_dir=bin_copy)
    server.may_restart = True
    supervisor = server.supervisor
    (bin_copy / "cordon-supervisor").unlink()
    os.kill(supervisor, signal.SIGKILL)
    wait_until(lambda: "restarting" in server.log)
    assert server.run("echo hi").ok()["stdout"] == "hi\n"
