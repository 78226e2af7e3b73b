"""A result names the hosts that `egress` refused. No rule here lets any of them be looked up."""

import pytest

from rig.origin import ASK, Echo, serving
from rig.tools import Tools

PIP = "python3 -m pip download -q --disable-pip-version-check --retries 0 -i https://index.test/ x"
SAID = "the sandbox's `egress` does not allow "


@pytest.mark.heavy
def test_pips_refused_index_is_named(local, serve):
    server = serve(local.policy(egress=["other.test"]))
    result = server.run(PIP).ok()
    assert "No matching distribution" in result["stderr"]
    assert result["message"] == SAID + "index.test:443"


def test_the_tools_and_the_command_name_it_too(local, serve):
    fetch = "curl -s https://index.test/ | tail"
    names = ["all", "run_code", "start_process", "read_process"]
    tools = Tools(serve(local.policy(egress=["other.test"], tools=names)))
    wanted = f"\n[{SAID}index.test:443]\n[exit code: 0]"
    assert tools.text("exec_shell_command", command=fetch) == wanted
    assert tools.text("run_code", language="sh", source=fetch) == wanted
    process = tools.call("start_process", command=fetch)["id"]
    assert tools.text("read_process", id=process, wait=60) == wanted
    assert SAID + "index.test:443" in local.run("--egress=other.test", "sh", "-c", fetch).stderr


def test_each_is_named_once_up_to_five_and_only_to_its_own_job(backend, serve):
    with serving("127.0.0.2", Echo) as echo:
        sandbox = serve(backend.policy(egress=[echo.address])).create()

        def ask(*destinations):
            result = sandbox.exec(argv=["python3", "-c", ASK, *destinations])
            return result["stdout"].split(), result.get("message")

        assert ask("a.test:1", "a.test:1", echo.address, "b.test:2") == (
            ["403", "403", "200", "403"],
            SAID + "a.test:1, b.test:2",
        )
        assert ask(echo.address) == (["200"], None)
        assert ask("a.test:1")[1] == SAID + "a.test:1"
        hosts = [f"{number}.test:1" for number in range(20)]
        assert ask(*hosts)[1] == SAID + ", ".join(hosts[-5:]) + " and others"
