"""Jobs on a terminal, through the API and under a real tmux."""

import os
import shlex
import signal
import subprocess

import pytest

from rig.host import BIN, children, cordon, environment, installing, wait_until

SIZE = {"rows": 30, "columns": 100}


def read_until(stream, wanted):
    seen = ""
    while wanted not in seen:
        seen += stream.until("stdout")["data"]
    return seen


def test_a_job_gets_a_terminal_that_it_controls(sandbox):
    script = "stty size; : </dev/tty && echo own >&2; trap 'stty size' WINCH; trap 'exit 5' INT"
    stream = sandbox.stream(f"{script}; echo ready; while :; do sleep 0.05; done", terminal=SIZE)
    job = f"/jobs/{stream.until('start')['id']}"
    assert read_until(stream, "ready\r\n") == "30 100\r\nown\r\nready\r\n"
    sandbox.request("POST", f"{job}/resize", {"rows": 7, "columns": 9}).ok()
    read_until(stream, "7 9")
    sandbox.request("POST", f"{job}/stdin", b"\x03").ok()
    assert stream.until("result")["exit_code"] == 5


def test_all_of_a_terminals_output_and_input_arrive(sandbox):
    def output(command, **fields):
        events = sandbox.stream(command, terminal=SIZE, **fields)
        return "".join(data["data"] for name, data in events if name == "stdout")

    for _ in range(5):
        assert output("seq 20000").split() == [str(n + 1) for n in range(20000)]
    assert output("wc -c", stdin="a\nb", stdin_open=False).endswith("3\r\n")
    stream = sandbox.stream("sleep 500")
    resize = f"/jobs/{stream.until('start')['id']}/resize"
    sandbox.request("POST", resize, SIZE).refused(409, "no terminal")
    stream.close()


class Tmux:
    """A pane with dash in it, which does nothing of its own to mend a terminal."""

    def __init__(self, folder, variables):
        self.command, self.env = (
            [*installing(variables), "tmux", "-S", folder / "tmux", "-f", "/dev/null"],
            environment(**variables),
        )
        self.env |= {"PS1": "host> ", "PATH": f"{BIN}:{os.environ['PATH']}"}
        self.run("new-session", "-d", "-x", "80", "-y", "24", "dash", "-i")
        self.wait_for("host>")

    def run(self, *words):
        return subprocess.check_output([*self.command, *words], env=self.env, text=True)

    def type(self, line):
        self.run("send-keys", "-l", line, ";", "send-keys", "Enter")

    @property
    def screen(self):
        return self.run("capture-pane", "-p")

    def wait_for(self, text):
        try:
            wait_until(lambda: text in self.screen, 30)
        except AssertionError:
            pytest.fail(f"{text!r} is not in:\n{self.screen}")

    def fact(self, name):
        return self.run("display-message", "-p", f"#{{{name}}}").strip()

    @property
    def modes(self):
        return subprocess.check_output(["stty", "-g", "-F", self.fact("pane_tty")])


@pytest.fixture
def tmux_for(folder):
    started = []
    yield lambda server: started.append(Tmux(folder, server.variables)) or started[0]
    for tmux in started:
        tmux.run("kill-server")


def test_an_editor_follows_a_resize_and_the_shell_has_job_control(equipped, serve, tmux_for):
    server = serve(equipped(timeout="1s"))
    sandbox, tmux = server.create(name="work"), tmux_for(server)
    usual = tmux.modes
    tmux.type("cordon shell work; echo status $?")
    tmux.wait_for("$")
    wait_until(lambda: tmux.modes != usual)
    tmux.type("vim.tiny -u NONE notes")
    wait_until(lambda: tmux.screen.count("~") == 22, 30)
    tmux.run("resize-window", "-x", "120", "-y", "40")
    wait_until(lambda: tmux.screen.count("~") == 38, 30)
    tmux.run("send-keys", "i", "typed", "Escape")
    tmux.wait_for("typed")
    tmux.run("send-keys", "C-z")
    tmux.wait_for("Stopped")
    tmux.type("fg")
    wait_until(lambda: tmux.fact("alternate_on") == "1")
    tmux.type(":wq")
    wait_until(lambda: sandbox.get("notes").body == b"typed\n")

    tmux.type("sleep 500")
    wait_until(lambda: "sleep" in sandbox.commands())
    tmux.run("send-keys", "C-c")
    wait_until(lambda: "sleep" not in sandbox.commands())
    tmux.type("exit 9")
    tmux.wait_for("status 9")
    assert tmux.modes == usual


@pytest.mark.parametrize("how", ["SIGTERM", "SIGKILL", "sandbox", "server"])
def test_the_users_terminal_is_restored_however_it_ends(local, serve, tmux_for, how):
    server = serve(local.policy())
    sandbox, tmux = server.create(name="work"), tmux_for(server)
    usual = tmux.modes
    script = r"printf '\033[?1049h\033[?25l'; sleep 500"
    tmux.type(f"cordon exec -t work -- sh -c {shlex.quote(script)}")
    wait_until(lambda: tmux.fact("alternate_on") == "1" and tmux.modes != usual, 30)
    [command] = children(int(tmux.fact("pane_pid")))
    if how == "sandbox":
        sandbox.request("DELETE").ok()
    elif how == "server":
        server.process.kill()
        server.process.wait()
    else:
        os.kill(command, getattr(signal, how))
    wait_until(lambda: tmux.modes == usual and tmux.fact("alternate_on") == "0", 30)
    assert tmux.fact("cursor_flag") == "1"
    if how.startswith("SIG"):
        wait_until(lambda: not sandbox.commands())


def test_a_shell_needs_no_server_and_no_terminal_of_the_users():
    done = cordon("shell", input="tty; exit 4\n")
    assert "/dev/pts/0" in done.stdout and done.returncode == 4
    assert "made already" in cordon("shell", "--memory=1g", "work").stderr
    assert "/dev/pts/0" in cordon("run", "-it", "tty").stdout
    assert "-tx: unknown flag" in cordon("run", "-tx", "tty").stderr


@pytest.mark.parametrize(
    ("script", "typed", "shown"),
    [
        ("sleep 0.3; exec python3 -q", "print(6*7)\n", "42"),
        ("cat; cat; echo twice", "", "twice"),
        ("exec >/dev/null 2>&1 </dev/null; sleep 0.5; echo back >/dev/tty", "", "back"),
    ],
    ids=["line_editor", "second_reader", "lets_go"],
)
def test_a_job_outlasts_the_end_of_its_terminals_input(local, script, typed, shown):
    done = local.run("-t", "--timeout=30s", "sh", "-c", script, input=typed)
    assert done.returncode == 0 and shown in done.stdout


def test_the_end_of_input_to_a_full_terminal_holds_up_nothing(local, serve):
    sandbox = serve(local.policy()).create()
    streams = [
        sandbox.stream("stty raw -echo; echo up; sleep 500", terminal=SIZE) for _ in range(24)
    ]
    # One of these fills it exactly.
    for number, stream in enumerate(streams):
        job = f"/jobs/{stream.until('start')['id']}"
        read_until(stream, "up")
        sandbox.request("POST", f"{job}/stdin?eof=true", b"x" * 1024 * (number + 1)).ok()
    assert sandbox.out("sleep 0.3; echo alive") == "alive\n"
    for stream in streams:
        stream.close()
