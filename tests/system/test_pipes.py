"""The command among pipes: what it reads from them, in what order it writes, and when it leaves."""

import json
import os
import socket
import subprocess

import pytest

from rig.host import BIN, environment, processes_with, wait_until

IN_TURN = "for i in $(seq 200); do echo out $i; echo err $i >&2; done"


def bash(script, server=None, **options):
    env = environment(**(server.variables if server else {}))
    script = f'cordon() {{ "{BIN}/cordon" "$@"; }}; {script}'
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.check_output(command, env=env, text=True, stdin=subprocess.DEVNULL, **options)


def test_cp_reads_and_writes_pipes_and_devices(server, sandbox, folder):
    box = sandbox.id
    script = f"""cordon cp <(echo hi) {box}:f; cordon cp /dev/null {box}:empty
        echo in | cordon cp /dev/stdin {box}:g; cordon cp /proc/version {box}:
        mkfifo fifo; echo named > fifo & cordon cp fifo {box}:d/
        cordon cp {box}:f /dev/stdout; cordon cp {box}:g >(cat) | cat; cordon cp {box}:f /dev/null
        cat fifo & cordon cp {box}:d/fifo fifo; wait
        cordon cp {box}:version - | cmp - /proc/version"""
    assert bash(script, server, cwd=folder) == "hi\nin\nnamed\n"
    assert sandbox.out("stat -c %F empty d/fifo") == "regular empty file\nregular file\n"


def test_an_upload_may_pause(local, serve, clock):
    clock.govern("supervisor")
    server = serve(local.policy())
    sandbox = server.create()
    # The control: this one is dropped for its silence.
    silent = server.send("POST", "/v1/run", b"{", {"Content-Length": 2})
    command = [BIN / "cordon", "cp", "-", f"{sandbox.id}:file"]
    env = environment(**server.variables)
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, bufsize=0) as process:
        # More than the pipe holds, so the upload is under way when this returns.
        process.stdin.write(b"x" * 200_000)
        for _ in range(4):
            sandbox.out("true")
            clock.skip(15)
        assert silent.sock.recv(1) == b""
        process.stdin.write(b"end")
    assert process.returncode == 0
    assert sandbox.get("file").body == b"x" * 200_000 + b"end"


def test_outputs_that_go_to_one_place_stay_in_order(server, sandbox, folder):
    expected = bash(f"({IN_TURN}) 2>&1")
    assert bash(f"cordon exec {sandbox.id} -- sh -c '{IN_TURN}' 2>&1", server) == expected
    assert bash(f"cordon run -- sh -c '{IN_TURN}' &>log; cat log", server, cwd=folder) == expected
    apart = bash(f"cordon exec {sandbox.id} -- sh -c '{IN_TURN}' 2>&1 >/dev/null", server)
    assert apart.splitlines() == expected.splitlines()[1::2]
    result = sandbox.exec(IN_TURN, merge_stderr=True)
    assert (result["stdout"], result["stderr"]) == (expected, "")


def test_a_body_that_is_declared_too_large_is_never_asked_for(server, sandbox):
    job = sandbox.exec("cat", background=True, stdin_open=True)["id"]
    host, port = server.url.removeprefix("http://").split(":")

    def status(route, size):
        with socket.create_connection((host, int(port))) as connection:
            head = f"{route} HTTP/1.1\r\nHost: {host}\r\nContent-Type: application/json\r\n"
            connection.sendall(
                f"{head}Content-Length: {size}\r\nExpect: 100-continue\r\n\r\n".encode()
            )
            return int(connection.recv(12).split()[1])

    routes = [f"PUT {sandbox.path}/{name}?path={name}" for name in ["files", "archive"]]
    routes += [f"POST {path}" for path in ["/v1/run", "/v1/sandboxes", "/mcp"]]
    below = ["exec", "renew", "tokens", "ports", "connect"]
    below += [f"jobs/{job}/{name}" for name in ["stdin", "signal", "resize"]]
    for route in routes + [f"POST {sandbox.path}/{name}" for name in below]:
        assert (status(route, 5 << 30), status(route, 2)) == (413, 100), route


@pytest.mark.parametrize("count", [1, 34])
def test_mcp_leaves_when_its_input_ends(local, count):
    seconds = f"500.{os.getpid()}{count}"
    call = {"name": "exec_shell_command", "arguments": {"command": f"sleep {seconds}"}}
    call["arguments"]["timeout"] = 600
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [BIN / "cordon", "mcp"], env=environment(), bufsize=0, **pipes
    ) as process:
        process.stdin.write(b"{\n")
        assert "id" not in json.loads(process.stdout.readline())
        for index in range(count):
            message = {"jsonrpc": "2.0", "id": index, "method": "tools/call", "params": call}
            process.stdin.write(json.dumps(message).encode() + b"\n")
        wait_until(lambda: processes_with(seconds))
        process.stdin.close()
        assert process.wait(60) == 0
    wait_until(lambda: not processes_with(seconds))
