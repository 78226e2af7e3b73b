"""MCP, over HTTP and over standard input and output."""

import json
import subprocess

import pytest

from rig import images
from rig.host import BIN, HANG_S, ROOT, cordon, descendants, environment, is_alive, wait_until
from rig.server import Sandbox
from rig.skipping import unavailable
from rig.tools import STATELESS, rpc, stateless

BOTH = {"Accept": "application/json, text/event-stream"}
SLEEP = {"name": "exec_shell_command", "arguments": {"command": "sleep 500", "timeout": 600}}


@pytest.fixture
def api(local, serve):
    return serve(local.policy())


def call(client, name, headers=None, **arguments):
    body = rpc("tools/call", {"name": name, "arguments": arguments})
    result = client.request("POST", "/mcp", body, headers).ok()["result"]
    [content] = result["content"]
    return result["isError"], content["text"]


def sleepers(server):
    ready = [each for each in server.sandboxes() if each["state"] == "ready"]
    return Sandbox(server, "default").commands().count("sleep") if ready else 0


@pytest.mark.parametrize("transport", ["http", "stdio"])
@pytest.mark.parametrize(
    ("sdk", "mode", "version"),
    [("1", "", "2025-11-25"), ("2", "legacy", "2025-11-25"), ("2", "auto", STATELESS)],
)
@pytest.mark.heavy
def test_the_official_sdk_lists_and_calls_tools(api, transport, sdk, mode, version):
    found = sorted(ROOT.glob(f"build/tools/mcp-{sdk}.*/installed"))
    if not found:
        unavailable("the MCP SDK is not in build/tools; ./dev test gets it from PyPI")
    place = [api.url + "/mcp"] if transport == "http" else [BIN / "cordon", "mcp"]
    command = [
        found[-1].with_name("bin") / "python",
        ROOT / "tests/tools/sdk_client.py",
        mode,
        *place,
    ]
    env = environment(no_proxy="127.0.0.1", NO_PROXY="127.0.0.1")
    seen = json.loads(subprocess.check_output(command, env=env, timeout=60))
    assert seen["version"] == version
    hints = {tool["name"]: tool["annotations"] for tool in seen["tools"]}
    readers = [name for name, hint in hints.items() if hint["readOnlyHint"]]
    writers = [name for name, hint in hints.items() if hint["destructiveHint"]]
    assert readers == ["read_file", "file_glob_search", "grep_search", "get_info"]
    assert writers == ["exec_shell_command", "write_file", "edit_file", "run_code", "run_cell"]
    assert seen["calls"] == [
        [False, "text\n[exit code: 0]"],
        [True, "cannot stat file: none"],
        [False, "42\n\n[exit code: 0]"],
    ]


def test_both_routes_list_from_one_table(api):
    listed = api.request("POST", "/mcp", rpc("tools/list")).ok()["result"]["tools"]
    functions = [each["definition"]["function"] for each in api.request("GET", "/tools").ok()]
    assert [(each["name"], each["description"], each["inputSchema"]) for each in listed[:-2]] == [
        (each["name"], each["description"], each["parameters"]) for each in functions
    ]


def test_the_handshake_generation(api):
    def post(body, **headers):
        return api.request("POST", "/mcp", body, headers)

    for asked, agreed in [("2024-11-05", "2024-11-05"), ("1999-01-01", "2025-11-25")]:
        reply = post(rpc("initialize", {"protocolVersion": asked}))
        assert reply.ok()["result"]["protocolVersion"] == agreed and reply.headers["Mcp-Session-Id"]
    assert post(rpc("notifications/initialized", call_id=None)).status == 202
    assert post(rpc("ping", call_id="é")).json == {"jsonrpc": "2.0", "id": "é", "result": {}}
    assert [api.request(method, "/mcp").status for method in ["GET", "DELETE"]] == [405, 405]
    for reply, status, code in [
        (post("{"), 400, -32700),
        (post("[]"), 400, -32600),
        (post({"id": 1, "method": "ping"}), 400, -32600),
        (post(rpc("ping", call_id=1.5)), 400, -32600),
        (post(rpc("ping"), **{"MCP-Protocol-Version": "1999-01-01"}), 400, -32022),
        (post(rpc("prompts/list")), 200, -32601),
        (post(rpc("tools/call", {"name": "nothing"})), 200, -32602),
    ]:
        assert (reply.status, reply.json["error"]["code"]) == (status, code)
    assert call(api, "read_file") == (True, "key 'path' not found")


def test_the_stateless_generation(api):
    def post(body, headers, **changes):
        return api.request("POST", "/mcp", body, headers | changes)

    for method in ["server/discover", "tools/list"]:
        result = post(*stateless(method)).ok()["result"]
        assert (result["resultType"], result["cacheScope"], result["ttlMs"] > 0) == (
            "complete",
            "private",
            True,
        )
        assert result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "cordon"
    info = stateless("tools/call", {"name": "get_info"})
    post(*info, **{"Mcp-Name": "=?base64?Z2V0X2luZm8=?="}).ok()
    for reply, status, code in [
        (post(rpc("tools/list"), stateless("tools/list")[1]), 400, -32602),
        (post(*info, **{"Mcp-Name": "read_file"}), 400, -32020),
        (post(*info, **{"Mcp-Method": "tools/list"}), 400, -32020),
        (post(info[0], {}), 400, -32020),
        (post(*stateless("ping")), 404, -32601),
    ]:
        assert (reply.status, reply.json["error"]["code"]) == (status, code)
    error = post(*stateless("tools/list", version="2099-01-01")).json["error"]
    assert (error["code"], error["data"]["requested"]) == (-32022, "2099-01-01")
    assert STATELESS in error["data"]["supported"]


def test_a_notification_cancels_its_own_sessions_call_only(serve):
    server = serve(flags=["--port=0", "--api-key=a,b"])
    a = server.with_key("a")
    assert server.request("POST", "/mcp", rpc("ping")).status == 401

    def cancel(client, session, call_id):
        body = rpc("notifications/cancelled", {"requestId": call_id}, call_id=None)
        assert client.request("POST", "/mcp", body, {"Mcp-Session-Id": session}).status == 202

    running = a.send("POST", "/mcp", rpc("tools/call", SLEEP), BOTH | {"Mcp-Session-Id": "one"})
    wait_until(lambda: sleepers(a))
    cancel(a, "two", 1)
    cancel(a, "one", 2)
    cancel(server.with_key("b"), "one", 1)
    assert sleepers(a) == 1
    cancel(a, "one", 1)
    assert running.getresponse().read() == b""
    wait_until(lambda: not sleepers(a))


def test_a_long_call_is_kept_alive_and_a_hang_up_cancels_one(local, serve, clock):
    clock.govern("supervisor")
    api = serve(local.policy())
    slow = {"name": "exec_shell_command", "arguments": {"command": "cat gate", "timeout": 99}}
    call(api, "exec_shell_command", command="mkfifo gate")
    body, headers = stateless("tools/call", SLEEP)
    abandoned = api.send("POST", "/mcp", body, BOTH | headers)
    waiting = api.send("POST", "/mcp", rpc("tools/call", slow), BOTH)
    wait_until(lambda: {"sleep", "cat"} <= set(Sandbox(api, "default").commands()))
    clock.skip(15)
    response = waiting.getresponse()
    assert (response.headers["X-Accel-Buffering"], response.readline()) == ("no", b":\n")
    assert sleepers(api) == 1
    abandoned.close()
    wait_until(lambda: not sleepers(api))
    call(api, "exec_shell_command", command="echo late > gate")
    event = json.loads(response.read().partition(b"data: ")[2])
    assert event["result"]["content"][0]["text"] == "late\n\n[exit code: 0]"


def test_code_runs_in_a_fresh_sandbox_each_time(api):
    call(api, "write_file", path="other", content="")
    for _ in range(2):
        source = "cat; ls; touch left; echo end"
        assert call(api, "run_code", language="sh", source=source) == (
            False,
            "end\n\n[exit code: 0]",
        )
    failed, text = call(api, "run_code", language="cobol", source="")
    assert failed and "python, javascript" in text
    assert call(api, "run_code", language="python", source="while 1: pass", timeout=1)[1].endswith(
        "timed out]"
    )
    assert [each["name"] for each in api.sandboxes()] == ["default"]


def test_a_language_has_its_own_image_and_command(docker, serve):
    with images.imported(docker.engine, images.busybox, name="cordon-test-awk") as image:
        languages = {"awk": {"image": image, "command": ["awk", "-f", "/dev/stdin"]}}
        server = serve(docker.policy(languages=languages, tools=["run_code"]))
        assert call(server, "run_code", language="awk", source="BEGIN { print 6*7 }")[1].startswith(
            "42\n"
        )
        [tool] = server.request("GET", "/tools").ok()
        assert tool["definition"]["function"]["parameters"]["properties"]["language"]["enum"] == [
            "awk"
        ]
        server.run("true").refused(403, "exec_shell_command")
        server.request("POST", "/v1/sandboxes", {"image": image}).refused(403, "not allowed")
        server.stop()


def test_someone_elses_place_offers_no_fresh_sandbox(ssh, serve):
    listed = serve(ssh.policy()).request("POST", "/mcp", rpc("tools/list")).ok()["result"]["tools"]
    assert [each["name"] for each in listed if each["annotations"]["openWorldHint"]] == [
        "exec_shell_command",
        "run_cell",
    ]


class Stdio:
    def __init__(self, *flags, env=None):
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(
            [BIN / "cordon", "mcp", *flags], env=environment(**env or {}), **options
        )

    def tell(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def ask(self, message):
        self.tell(message)
        return json.loads(self.process.stdout.readline())


def test_what_is_piped_in_is_answered_line_for_line():
    echo = {"name": "exec_shell_command", "arguments": {"command": "sleep 0.2; echo hi"}}
    lines = [
        json.dumps(rpc("notifications/initialized", call_id=None)),
        "",
        "{",
        json.dumps(rpc("tools/call", echo)),
    ]
    done = cordon("mcp", input="\r\n".join(lines))
    fault, answer = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, "id" in fault, fault["error"]["code"]) == (0, False, -32700)
    assert answer["result"]["content"][0]["text"] == "hi\n\n[exit code: 0]"


def test_a_sandbox_that_cannot_work_stops_the_command_at_once(folder):
    done = cordon("mcp", "--cwd=/no/such")
    assert done.returncode == 125 and "cannot enter /no/such" in done.stderr
    (folder / "link").symlink_to("/usr/share")
    assert cordon("mcp", f"--mount={folder}/link", f"--cwd={folder}/link").returncode == 0


def test_more_calls_than_run_at_once_wait_their_turn():
    lines = [json.dumps(rpc("tools/call", {"name": "get_info"}, n)) for n in range(200)]
    answers = map(json.loads, cordon("mcp", input="\n".join(lines)).stdout.splitlines())
    assert sorted(each["id"] for each in answers if not each["result"]["isError"]) == [*range(200)]


def test_a_call_on_standard_input_can_be_cancelled(api):
    stdio = Stdio(env=api.variables)
    stdio.tell(rpc("tools/call", SLEEP))
    wait_until(lambda: sleepers(api))
    assert stdio.ask(rpc("ping", call_id=2))["id"] == 2
    stdio.tell(rpc("notifications/cancelled", {"requestId": 1}, call_id=None))
    wait_until(lambda: not sleepers(api))
    assert stdio.process.communicate(timeout=HANG_S)[0] == ""


def test_a_servers_refusal_reaches_the_client_with_its_id(serve):
    server = serve(flags=["--port=0", "--api-key=k"])
    answer = json.loads(
        cordon("mcp", input=json.dumps(rpc("ping", call_id=7)), env=server.variables).stdout
    )
    assert answer["id"] == 7 and "needs a key" in answer["error"]["message"]
    refused = cordon("mcp", "--mount=.", env=server.variables)
    assert refused.returncode == 125 and "--mount" in refused.stderr


def test_the_llama_server_recipe_and_its_sigkill(folder):
    """As llama-server would: with its version, its extra arguments, and its way to stop."""
    recipe = (
        (ROOT / "packaging/mcp-servers.json").read_text().replace("/path/to/project", str(folder))
    )
    [(name, entry)] = json.loads(recipe)["mcpServers"].items()
    assert (name, entry["command"], entry["args"][0]) == ("cordon", "cordon", "mcp")
    folder.chmod(0o777)
    stdio = Stdio(*entry["args"][1:])
    assert (
        "tools"
        in stdio.ask(rpc("initialize", {"protocolVersion": "2024-11-05"}))["result"]["capabilities"]
    )
    stdio.tell(rpc("notifications/initialized", call_id=None))
    assert len(stdio.ask(rpc("tools/list"))["result"]["tools"]) == 9
    arguments = {"path": "new", "content": "text", "cwd": "/tmp", "runtime": "ssh:x"}
    stdio.ask(rpc("tools/call", {"name": "write_file", "arguments": arguments}))
    assert (folder / "new").read_text() == "text"
    pids = descendants(stdio.process.pid)
    stdio.process.kill()
    stdio.process.communicate()
    wait_until(lambda: not any(map(is_alive, pids)))
