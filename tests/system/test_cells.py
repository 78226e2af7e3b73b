"""Stateful code, on real Jupyter kernels."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import images
from rig.host import MIB, ROOT, wait_until
from rig.server import Sandbox, Stream, tenants
from rig.skipping import unavailable
from rig.tools import Tools, rpc

PLOT = "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9]); plt.show()"
PNG = b"\x89PNG\r\n\x1a\n"
LOST = "this is a new kernel, and the last one's variables are gone: "


@pytest.fixture
def sandbox(local, serve):
    """It has this machine's Jupyter, which the other backends' images lack."""
    return serve(local.policy()).create()


def value(sandbox, source, **fields):
    done = sandbox.code(source, **fields)
    assert (done["status"], done["exit_code"], done["error"]) == ("exited", 0, None), done
    return done["results"][-1]["text/plain"] if done["results"] else None


def stream(sandbox, source, **fields):
    body = {"source": source, "stream": True, **fields}
    return Stream(sandbox.client.send("POST", sandbox.path + "/code", body))


def test_variables_persist_and_each_kind_of_output_comes_back(sandbox):
    first = sandbox.code("import sys\nx = 6\nprint('é\\0'); print('no', file=sys.stderr); x * 7")
    assert (first["stdout"], first["stderr"], first["stdout_bytes"]) == ("é\0\n", "no\n", 4)
    assert (first["results"], first["execution_count"]) == ([{"text/plain": "42"}], 1)
    assert "notice" not in first and "message" not in first
    failed = sandbox.code("def f():\n    return x / 0\nx += 1; print('before'); f()")
    assert (failed["exit_code"], failed["stdout"], failed["results"]) == (1, "before\n", [])
    assert failed["error"]["name"] == "ZeroDivisionError"
    assert failed["error"]["value"] == "division by zero"
    assert "return x / 0" in failed["error"]["traceback"]
    assert "\x1b" not in failed["error"]["traceback"]
    assert value(sandbox, "x") == value(sandbox, "x", language="Python3") == "7"
    assert sandbox.code("def (")["error"]["name"] == "SyntaxError"
    assert sandbox.code("input()")["error"]["name"] == "StdinNotImplementedError"
    assert "Return the number of items" in value(sandbox, "len?")
    assert value(sandbox, "") is None
    shown = sandbox.code("display({'application/json': {'a': [1]}, 'text/x': 'x'}, raw=True)")
    assert shown["results"] == [{"application/json": {"a": [1]}, "text/x": "x"}]
    assert value(sandbox, "import asyncio\nawait asyncio.sleep(0, 5)") == "5"
    assert value(sandbox, f"len({'a' * (3 * MIB)!r})") == str(3 * MIB)


@pytest.mark.parametrize("name", ["docker", "podman", "gvisor"])
def test_a_kernel_serves_on_an_engine_too(name, request, serve):
    backend = request.getfixturevalue(name)
    with images.imported(backend.engine, images.installed(["python3-ipykernel"])) as image:
        server = serve(backend.policy(images=[image]))
        sandbox = server.create()
        value(sandbox, "x = 6")
        assert sandbox.code("while True: pass", timeout_ms=500)["status"] == "timed_out"
        assert value(sandbox, "x * 7") == "42"
        sandbox.remove()


def test_on_anothers_host_a_kernel_has_no_port_and_ends_with_the_sandbox(ssh, serve):
    sandbox = serve(ssh.policy()).create()
    place = value(sandbox, "import ipykernel, os; ipykernel.get_connection_file()").strip("'")
    assert json.loads(sandbox.get(place).body)["transport"] == "ipc"
    is_running = "test", "-e", f"/proc/{value(sandbox, 'os.getpid()')}/exe"
    assert ssh.run(*is_running).returncode == 0
    sandbox.remove()
    wait_until(lambda: ssh.run(*is_running).returncode == 1)


def test_a_plot_is_a_png_and_a_table_is_html_and_text(sandbox):
    [plot] = sandbox.code(PLOT)["results"]
    assert base64.b64decode(plot["image/png"], validate=True).startswith(PNG)
    [table] = sandbox.code("import pandas\npandas.DataFrame({'city': ['Oslo']})")["results"]
    assert "<td>Oslo</td>" in table["text/html"]
    assert table["text/plain"].split() == ["city", "0", "Oslo"]


def test_a_cell_is_confined_as_a_job_is_and_shares_its_files(local, serve):
    sandbox = serve(local.policy()).create(env={"NAME": "ada"})
    sandbox.out("echo N=4 > mine.py")
    assert value(sandbox, "import mine, os; mine.N, os.environ['NAME']") == "(4, 'ada')"
    look = "grep -E '^(Uid|Seccomp|NoNewPrivs|CapEff):' /proc/self/status; pwd"
    assert sandbox.code(f"import subprocess\nprint(subprocess.getoutput({look!r}))")[
        "stdout"
    ] == sandbox.out(look)
    value(sandbox, "password = 'hunter2'")
    assert sandbox.exec("grep -rl hunter2 ~ /workspace")["stdout"] == ""


def test_a_timeout_or_a_hang_up_interrupts_and_keeps_the_state(sandbox):
    # The first job starts the kernel, and its end must not take the kernel along.
    assert sandbox.code("ran = True", timeout_ms=100)["status"] == "timed_out"
    value(sandbox, "import time; n = 0")
    late = sandbox.code("n = 1; print('begun', flush=True)\nwhile True: pass", timeout_ms=1500)
    assert (late["status"], late["stdout"]) == ("timed_out", "begun\n")
    assert late["error"]["name"] == "timed_out" and "1500ms" in late["error"]["value"]
    after = sandbox.code("n, 'ran' in dir()")
    assert after["results"] == [{"text/plain": "(1, False)"}] and "notice" not in after
    events = stream(sandbox, "n = 2; print('begun', flush=True); time.sleep(600)")
    events.until("stdout")
    # One that waits its turn in vain is never run.
    assert sandbox.code("n = 3", timeout_ms=200)["status"] == "timed_out"
    events.close()
    assert value(sandbox, "n") == "2"


def check_interrupts(sandbox):
    value(sandbox, "import asyncio, os, subprocess; server = subprocess.Popen(['sleep', '600'])")
    for slow, status in ("await asyncio.sleep(600)", None), ("os.system('sleep 600')", "-2"):
        assert sandbox.code(slow, timeout_ms=500)["status"] == "timed_out"
        # Only a cell that will not stop by itself has every child interrupted.
        assert value(sandbox, "server.poll()") == status
    value(sandbox, "exit()")
    assert sandbox.code("1")["notice"] == LOST + "it was told to exit"


def test_an_interrupt_reaches_no_further_than_it_must(sandbox):
    check_interrupts(sandbox)


def test_a_cell_that_ignores_its_interrupt_costs_the_kernel(sandbox):
    deaf = "import signal; signal.signal(2, signal.SIG_IGN); print(flush=True); signal.pause()"
    events = stream(sandbox, deaf)
    events.until("stdout")
    events.close()
    after = sandbox.code("signal")
    assert after["error"]["name"] == "NameError" and "after its interrupt" in after["notice"]


def test_a_dead_kernel_is_reported_and_replaced(local, serve):
    sandbox = serve(local.policy(memory="384m")).create()
    died = sandbox.code("import os; os._exit(3)")
    assert (died["exit_code"], died["error"]["name"]) == (1, "DeadKernelError")
    assert died["error"]["value"] == "the kernel died: it exited with status 3"
    fresh = sandbox.code("import os; os.getpid()")
    assert (fresh["notice"], fresh["execution_count"]) == (LOST + "it exited with status 3", 1)
    pid = fresh["results"][0]["text/plain"]
    is_gone = f"grep -qzP '(?s)zombie.*Threads:\\t1\\n' /proc/{pid}/status"
    sandbox.out(f"kill -9 {pid}; until {is_gone}; do sleep 0.01; done")
    assert "signal 9" in sandbox.code("import os")["notice"]
    both = sandbox.code("os.kill(os.getppid(), 9); os._exit(0)")
    assert "the kernel was lost" in both["error"]["value"]
    assert sandbox.code("1")["notice"] == LOST + "it was killed"
    assert "notice" not in sandbox.code("1")


def test_a_kernel_that_is_killed_for_memory_says_so(local, serve):
    sandbox = serve(local.policy(memory="256m")).create()
    died = sandbox.code("x = b'x' * 400_000_000; __import__('time').sleep(60)")
    assert died["error"]["name"] == "DeadKernelError" and "memory limit" in died["message"]
    assert value(sandbox, "1 + 1") == "2"


def test_contexts_are_apart_and_cells_of_one_take_turns(sandbox):
    with ThreadPoolExecutor(4) as pool:
        add = "import time; n = globals().get('n', 0); time.sleep(0.02); n += 1; n"
        counts = pool.map(lambda context: value(sandbox, add, context=context), "aaba")
        assert sorted(counts) == ["1", "1", "2", "3"]
    assert sandbox.code("n")["error"]["name"] == "NameError"


KERNEL = """
from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel
class Shout(Kernel):
    implementation = implementation_version = banner = "shout"
    language_info = {"name": "Loud"}
    def do_execute(self, code, *others, **options):
        self.send_response(self.iopub_socket, "stream", {"name": "stdout", "text": code.upper()})
        return {"status": "ok", "execution_count": self.execution_count}
IPKernelApp.launch_instance(kernel_class=Shout)
"""


def test_each_installed_kernel_is_a_language(sandbox):
    def install(name, language, *argv):
        spec = {"argv": [*argv, "-f", "{connection_file}"], "language": language}
        place = f"~/.local/share/jupyter/kernels/{name}/kernel.json"
        sandbox.put(place, json.dumps(spec | {"display_name": name}).encode()).ok()

    refused = sandbox.code("hello", language="loud")
    assert refused["status"] == "start_failed"
    assert 'no Jupyter kernel for "loud"' in refused["error"]["value"]
    assert "python3 (python)" in refused["message"]
    install("shout", "Loud", "python3", "-c", KERNEL)
    install("broken", "other", "sh", "-c", "echo no licence >&2; exit 9")
    install("absent", "other", "/no/such/program")
    assert sandbox.code("hello", language="loud", context="c")["stdout"] == "HELLO"
    assert sandbox.code("again", context="c")["stdout"] == "AGAIN"
    assert "its kernel is shout" in sandbox.code("1", language="python", context="c")["message"]
    assert "status 9. no licence" in sandbox.code("1", language="broken")["message"]
    assert "/no/such/program" in sandbox.code("1", language="absent")["message"]


def test_an_image_with_no_kernel_is_told_what_to_install(local, serve):
    sandbox = serve(local.policy()).create(env={"PATH": "/workspace/venv/bin"})
    for cause in "it is missing from the sandbox", "No module named 'jupyter_client'":
        with ThreadPoolExecutor(4) as pool:
            for refused in pool.map(sandbox.code, "1234"):
                assert refused["status"] == refused["error"]["name"] == "start_failed"
                assert cause in refused["message"] and "pip install ipykernel" in refused["message"]
        sandbox.out("/usr/bin/python3 -m venv --without-pip venv")
    sandbox.out("/usr/bin/python3 -m venv --without-pip --system-site-packages venv")
    assert value(sandbox, "1") == "1"


def test_the_newest_jupyter_serves_too(local, serve):
    if not (found := sorted(ROOT.glob("build/tools/ipykernel-*/lib/*/site-packages"))):
        unavailable("ipykernel is not in build/tools; ./dev test gets it from PyPI")
    mounts = [{"host": str(found[-1].resolve()), "path": "/opt/new"}]
    sandbox = serve(local.policy(mounts=mounts, env={"PYTHONPATH": "/opt/new"})).create()
    assert value(sandbox, "import jupyter_client as it; it.version_info[0] >= 8") == "True"
    assert sandbox.code("while True: pass", timeout_ms=500)["status"] == "timed_out"
    check_interrupts(sandbox)
    # This kernel overlooks about one in 50 of the requests that follow another at once.
    for number in map(str, range(200)):
        cell = "import os; print(end=os.environ['N'])"
        assert sandbox.code(cell, env={"N": number})["stdout"] == number
    assert sandbox.code("str.absent")["error"]["name"] == "AttributeError"
    assert sandbox.code("import os; os._exit(1)")["error"]["name"] == "DeadKernelError"
    assert sandbox.code("print(1)")["stdout"] == "1\n"


def test_a_flood_is_cut_and_leaves_room_for_the_result(sandbox):
    flood = "print('é' * 400_000); display('x' * 2_000_000); display(1); raise OSError('y' * 10**6)"
    done = sandbox.code(flood)
    assert (done["stdout"], done["stdout_bytes"]) == ("é" * (256 * 1024), 800_001)
    assert done["truncated"] and done["results"][1:] == [{"text/plain": "1"}]
    assert done["results"][0]["text/plain"].startswith("'xxx")
    assert done["error"]["name"] == "OSError" and done["error"]["value"].startswith("yyy")
    endless = sandbox.code(
        "while True: print('z', flush=True)", timeout_ms=1000, max_output_bytes=999
    )
    assert endless["truncated"] and endless["status"] == "timed_out"
    assert not sandbox.code("1")["truncated"]


def test_a_stream_has_everything_in_order(sandbox):
    source = "for i in range(3000): print(i, flush=True)\ndisplay('x' * 3_000_000); print('end'); 5"
    events = list(stream(sandbox, source))
    kinds = [name for name, _ in events]
    assert "".join(data["data"] for name, data in events[: kinds.index("display")][1:]) == "".join(
        f"{i}\n" for i in range(3000)
    )
    shown = [data["text/plain"] for name, data in events if name == "display"]
    assert [len(each) for each in shown] == [3_000_002, 1]
    assert (kinds[0], kinds[-1]) == ("start", "result")
    assert (events[-1][1]["error"], events[-1][1]["truncated"]) == (None, False)


def test_a_kernel_outlasts_a_restart_and_is_not_forked(local, serve):
    server = serve(local.policy())
    sandbox = server.create()
    value(sandbox, "x = 5; open('f', 'w').write('kept')")
    server.replace("restart")
    [fork] = sandbox.fork()
    assert value(sandbox, "x") == "5"
    assert value(fork, "open('f').read(), 'x' in dir()") == "('kept', False)"


def test_policy_ownership_and_audit_apply(local, serve):
    profiles = {"default": local.profile(), "shell": local.profile(tools=["exec_shell_command"])}
    keys = tenants(ann={"profiles": ["default", "shell"]}, bob={})
    server = serve({"profiles": profiles} | keys)
    ann = server.with_key("ann")
    sandbox, body = ann.create(), {"source": "secret = 1"}
    Sandbox(server.with_key("bob"), sandbox.id).request("POST", "/code", body).refused(404)
    ann.create(profile="shell").request("POST", "/code", body).refused(403, "run_cell")
    sandbox.request("POST", "/code", body | {"timeout_ms": 10**10}).refused(403, "timeout_ms")
    for bad in {"source": None}, {"context": "../x"}, {"language": ""}, {"stdin": ""}:
        sandbox.request("POST", "/code", body | bad).refused(400, *bad)
    broken = ann.request("POST", "/v1/sandboxes", rb'{"env": {"A": "hunter2\q"}}')
    assert b"invalid escape" in broken.body and b"hunter2" not in broken.body
    holder = server.with_key(sandbox.request("POST", "/tokens").ok()["token"])
    value(Sandbox(holder, sandbox.id), body["source"])
    wait_until(lambda: [each for each in server.audit("job") if each.get("tool") == "run_cell"])


def test_over_mcp_an_image_is_an_image(local, serve):
    server = serve(local.policy())

    def call(**arguments):
        request = rpc("tools/call", {"name": "run_cell", "arguments": arguments})
        return server.request("POST", "/mcp", request).ok()["result"]

    text, image = call(source="x = 6; print('drawn')\n" + PLOT)["content"]
    assert text["text"].startswith("drawn\n<Figure")
    assert image["mimeType"] == "image/png" and base64.b64decode(image["data"]).startswith(PNG)
    assert call(code="x * 7") == {"content": [{"type": "text", "text": "42\n"}], "isError": False}
    assert call(source="y = 1")["content"][0]["text"] == "[the cell ran, and showed no text]\n"
    failed = call(source="print('a' * 99999); 1 / 0")
    said = failed["content"][0]["text"]
    assert failed["isError"] and len(said) < 17 * 1024
    assert "left out here" in said and said.endswith("ZeroDivisionError: division by zero\n")
    assert "variables are kept" in call(source="while 1: pass", timeout=1)["content"][0]["text"]
    assert "is not 1 to 64" in call(source="1", context="../up")["content"][0]["text"]
    assert "run_cell" not in Tools(server).names()
    server.reload(local.policy(tools=["run_cell"]))
    assert Tools(server).text("run_cell", source=PLOT).startswith("[an image is left out]\n<Figure")
