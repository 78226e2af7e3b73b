"""/tools as llama-server's clients expect it: shapes, keys, origins, flags and sandboxes."""

import concurrent.futures
import datetime
import json
import os
import signal
import subprocess

import jsonschema
import pytest

from rig.host import IS_ROOT, cordon, descendants, status_of, wait_until
from rig.server import Sandbox, hashed
from rig.tools import Tools, events_of

LISTED = [
    ("read_file", "Read file", False, ["path"]),
    ("file_glob_search", "File search", False, ["path"]),
    ("grep_search", "Grep search", False, ["path", "pattern"]),
    ("exec_shell_command", "Execute shell command", True, ["command"]),
    ("write_file", "Write file", True, ["path", "content"]),
    ("edit_file", "Edit file", True, ["path", "edits"]),
    ("get_info", "Get Runtime Info", False, None),
]


@pytest.fixture
def llama(serve):
    return lambda *flags, **options: serve(flags=["--port=0", *flags], **options)


def flat(reply):
    assert list(reply.json) == ["code", "message", "type"] and reply.json["code"] == reply.status
    return reply.status, reply.json["type"], reply.json["message"]


def test_the_list_is_llama_servers(llama):
    reply = llama("--tools=all").request("GET", "/tools")
    assert reply.headers["Content-Type"] == "application/json; charset=utf-8"
    for tool, (name, title, writes, required) in zip(reply.json, LISTED, strict=True):
        function = tool.pop("definition")["function"]
        assert list(tool.items()) == [
            ("display_name", title),
            ("tool", name),
            ("type", "server"),
            ("permissions", {"write": writes}),
            ("uses_cwd", True),
        ]
        schema = function["parameters"]
        assert (function["name"], schema.get("required")) == (name, required)
        assert all({"type", "description"} <= set(each) for each in schema["properties"].values())
        jsonschema.Draft202012Validator.check_schema(schema)


def test_only_what_is_named_is_offered(llama):
    server = llama("--tools=get_datetime,read_file")
    tools = Tools(server)
    assert tools.names() == ["read_file", "get_datetime"]
    told = datetime.datetime.fromisoformat(tools.call("get_datetime")["result"])
    assert abs(told - datetime.datetime.now(datetime.UTC)).total_seconds() < 60
    assert server.sandboxes() == []

    disabled = {"error": {"message": "this feature is disabled", "type": "feature_disabled"}}
    plain = llama()
    for reply in [plain.request("GET", "/tools"), Tools(plain).post("get_info")]:
        assert (reply.status, reply.json) == (403, disabled)
    plain.run("true").ok()


def test_each_fault_has_its_shape(llama):
    server = llama("--tools=all")
    tools = Tools(server)
    for body in [
        "{",
        "[]",
        "{}",
        '{"tool": 1}',
        '{"tool": "get_info", "stream": 1}',
        '{"tool": "read_file"}',
        '{"tool": "read_file", "params": {"path": 1}}',
        '{"tool": "edit_file", "params": {"path": "a", "edits": [{"old_text": "a"}]}}',
    ]:
        status, kind, message = flat(server.request("POST", "/tools", body))
        assert (status, kind, message[:16]) == (400, "invalid_request_error", "[json.exception."), (
            body
        )
    for reply, message in [
        (tools.post("nothing"), 'unknown tool "nothing"'),
        (tools.post("run_code"), 'unknown tool "run_code"'),
        (tools.post("get_info", stream=True), 'tool "get_info" does not support stream = true'),
    ]:
        wrapped = {"error": {"message": message, "type": "not_found_error", "code": 404}}
        assert (reply.status, reply.json) == (404, wrapped)
    [event] = events_of(
        server.send("POST", "/tools", {"tool": "exec_shell_command", "stream": True}).getresponse()
    )
    assert event["done"] and "'command' not found" in event["error"]
    assert flat(tools.using(x_cordon_sandbox="../x").post("get_info"))[0] == 400
    assert server.sandboxes() == []


def test_a_key_is_taken_from_either_header_and_is_its_own_tenant(llama):
    server = llama("--tools=all", "--api-key=one,two")
    refusal = {"error": {"message": "Invalid API Key", "type": "authentication_error", "code": 401}}
    for headers in [{}, {"X-Api-Key": "three"}, {"Authorization": "three", "X-Api-Key": "one"}]:
        reply = server.request("GET", "/tools", None, headers)
        assert (reply.status, reply.json) == (401, refusal)
    Tools(server, authorization="Bearer one").write({"a": "A"})
    for headers in [{"authorization": "one"}, {"authorization": "", "x_api_key": "Bearer one"}]:
        assert Tools(server, **headers).found() == ["a"]
    assert Tools(server, x_api_key="two").found() == []
    assert server.request("GET", "/v1/health").json == {"status": "ok"}


def test_a_web_page_cannot_drive_the_tools(llama):
    server = llama("--tools=all")
    call = {"tool": "exec_shell_command", "params": {"command": "echo >> ran"}}
    mcp_call = {"name": "exec_shell_command", "arguments": call["params"]}
    mcp_call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": mcp_call}
    foreign = ["https://evil.example", "null", "http://localhost.evil.example", "http://[::1].evil"]
    for route, body in [("/tools", call), ("/mcp", mcp_call)]:
        for headers in [*({"Origin": each} for each in foreign), {"Host": "evil.example"}]:
            for method in ["POST", "OPTIONS"]:
                reply = server.request(
                    method, route, body, headers | {"Content-Type": "text/plain"}
                )
                assert reply.status == 403 and "Access-Control-Allow-Origin" not in reply.headers
    assert server.sandboxes() == []

    for origin in ["http://localhost:8080", "https://127.0.0.1", "http://[::1]:1"]:
        reply = server.request("POST", "/tools", call, {"Origin": origin})
        assert reply.headers["Access-Control-Allow-Origin"] == origin
    assert Tools(server).sh("wc -l < ran") == "3\n"


def test_a_preflight_needs_no_key_and_allows_what_it_asks(llama):
    server = llama(
        "--tools=all", "--api-key=k", "--cors-origins=https://a.example,https://b.example"
    )
    asked = {
        "Origin": "https://b.example",
        "Access-Control-Request-Headers": "authorization,x-tool-cwd",
    }
    for route in ["/tools", "/mcp"]:
        reply = server.request("OPTIONS", route, None, asked)
        assert (reply.status, reply.body) == (200, b"")
        assert reply.headers["Access-Control-Allow-Origin"] == "https://b.example"
        assert reply.headers["Access-Control-Allow-Headers"] == "authorization,x-tool-cwd"
        assert reply.headers["Access-Control-Allow-Credentials"] == "true"
        assert "Mcp-Session-Id" in reply.headers["Access-Control-Expose-Headers"]
    assert server.request("OPTIONS", "/tools", None, {"Origin": "http://localhost:1"}).status == 403
    anyone = llama("--tools=all", "--cors-origins=*")
    anyone.request("GET", "/tools", None, {"Origin": "https://any.example"}).ok()
    assert "any web page" in anyone.log


def test_llama_servers_variables_stand_for_its_flags(llama):
    env = {
        "LLAMA_ARG_TOOLS": "read_file",
        "LLAMA_ARG_API_PREFIX": "/llama/",
        "LLAMA_API_KEY": "k",
        "LLAMA_ARG_CORS_ORIGINS": "https://a.example",
    }
    server = llama("--tools=get_info", env=env)
    assert server.request("GET", "/llama/tools").status == 401
    headers = {"X-Api-Key": "k", "Origin": "https://a.example"}
    assert [each["tool"] for each in server.request("GET", "/llama/tools", None, headers).ok()] == [
        "get_info"
    ]
    for path in ["/tools", "/llamatools", "/llama"]:
        assert server.request("GET", path, None, headers).status == 404
    assert (
        cordon("ls", env={"CORDON_URL": server.url + "/llama", "CORDON_KEY": "k"}).returncode == 0
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--tools=read_file,nothing", '"nothing" is not one of'),
        ("--tools-runtime=chroot:/", "unknown tool runtime: chroot:/"),
        ("--tools-runtime=docker:", "not an image name"),
        ("--tools-runtime=ssh:-oProxyCommand=x", "invalid ssh target"),
        ("--tools-runtime=docker-container:a/b", "invalid container id"),
        ("--tools-runtime=docker:x", "cannot reach Docker"),
        ("--tools-runtime=podman:x", "cannot reach Podman"),
        ("--tools-runtime=ssh:box --memory=1g", "memory: the ssh backend has no use"),
        ("--tools-runtime=ssh:box --image=x", "only one of"),
        ("--tools=all --allow-runtime=docker:*", "is not docker-container:ID"),
        ("--tools=all --api-prefix=x", "api_prefix"),
        ("--tools=all --cwd=/no/such", "cannot enter /no/such"),
    ],
)
def test_a_start_that_fails_has_status_1(folder, flags, words):
    nowhere = dict.fromkeys(["DOCKER_HOST", "CONTAINER_HOST"], f"unix://{folder}/none")
    done = cordon("serve", "--port=0", *flags.split(), env=nowhere)
    assert done.returncode == 1 and words in done.stderr and "listening" not in done.stderr, done


def test_sandboxes_are_made_on_first_use_once_for_each_name(llama):
    server = llama("--tools=all")
    chat = Tools(server, x_cordon_sandbox="chat-1")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: chat.write({str(n): ""}), range(8)))
    assert (len(chat.found()), Tools(server).found()) == (8, [])
    assert sorted(each["name"] for each in server.sandboxes()) == ["chat-1", "default"]


def test_a_sandbox_that_expired_is_replaced_and_the_reply_says_so_once(local, serve, clock):
    server = serve(local.policy(idle="1s"))
    tools = Tools(server)

    def expire():
        tools.write({"a": "A"})
        clock.skip(1)
        wait_until(lambda: not server.sandboxes())

    expire()
    answer = tools.call("read_file", path="a")
    assert "files are gone" in answer["notice"] and "idle" in answer["notice"]
    assert answer["error"] == answer["notice"] + "\ncannot stat file: a"
    assert tools.call("read_file", path="a") == {"error": "cannot stat file: a"}
    expire()
    first, *_ = events_of(tools.start("true").getresponse())
    assert "files are gone" in first["chunk"]
    expire()
    assert "files are gone" in tools.call("get_info")["notice"]


@pytest.mark.root
def test_a_sandbox_that_dies_under_a_call_is_reported_then_replaced(llama):
    server = llama("--tools=all")
    events = events_of(Tools(server).start("echo begun; sleep 500", timeout=600).getresponse())
    next(events)
    [runner] = [
        pid for pid in descendants(server.process.pid) if status_of(pid)["Name"] == "runner"
    ]
    os.kill(runner, signal.SIGKILL)
    [last] = events
    assert last["done"] and "sandbox was lost" in last["error"]
    assert "files are gone" in Tools(server).text("exec_shell_command", command="true")


def test_a_read_only_set_cannot_be_got_round(local, serve):
    profiles = {
        "default": local.profile(tools=["read_file", "grep_search"]),
        "full": local.profile(),
    }
    tenants = {
        "reader": {"keys": [hashed("r")]},
        "writer": {"keys": [hashed("w")], "profiles": ["full"]},
    }
    server = serve({"profiles": profiles, "tenants": tenants})

    def attempts(client):
        sandbox = client.create()
        code = {"name": "run_code", "arguments": {"language": "sh", "source": "true"}}
        mcp = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": code}
        statuses = [
            sandbox.request("POST", "/exec", {"command": "true"}).status,
            client.run("true").status,
            client.request("POST", "/v1/sandboxes", {"files": {"a": "A"}}).status,
            sandbox.put("a", "A").status,
            sandbox.put(".", bytes(1024), "archive").status,
            Tools(client).post("write_file", {"path": "a", "content": "A"}).status,
        ]
        assert sandbox.get("/etc/passwd").status == 200
        return statuses, "result" in client.request("POST", "/mcp", mcp).json

    assert attempts(server.with_key("r")) == ([403, 403, 403, 403, 403, 404], False)
    assert attempts(server.with_key("w")) == ([200, 200, 201, 204, 204, 200], True)


def test_a_named_sandbox_brings_its_own_profiles_tools(local, serve, clock):
    server = serve(
        {"profiles": {"default": local.profile(), "look": local.profile(tools=["get_info"])}}
    )
    server.create(name="other", profile="look")
    assert Tools(server, x_cordon_sandbox="other").names() == ["get_info"]
    assert Tools(server, x_cordon_sandbox="other").post("read_file", {"path": "a"}).status == 404
    server.create(name="brief", profile="look", ttl_ms=1000)
    clock.skip(1)
    wait_until(lambda: len(server.sandboxes()) == 1)
    brief = Tools(server, x_cordon_sandbox="brief")
    assert "files are gone" in brief.call("get_info")["notice"] and brief.names() == ["get_info"]


def test_a_timeout_can_pass_a_minute(local, serve, clock):
    clock.govern("supervisor")
    clock.govern("runner")
    server = serve(local.policy(mounts=[clock.mount]))
    tools = Tools(server)
    tools.sh("mkfifo gate")

    def begin(timeout):
        params = {"command": "cat gate", "timeout": timeout}
        return server.send("POST", "/tools", {"tool": "exec_shell_command", "params": params})

    patient, control = begin(90), begin(60)
    wait_until(lambda: Sandbox(server, "default").commands().count("cat") == 2)
    for seconds in [20, 20, 20, 1]:
        clock.skip(seconds)
        tools.sh("true")
    clock.run_until(lambda: Sandbox(server, "default").commands().count("cat") == 1)
    assert b"timed out" in control.getresponse().read()
    tools.sh("echo woke > gate")
    assert json.load(patient.getresponse())["plain_text_response"] == "woke\n\n[exit code: 0]"


def test_flags_set_how_many_sandboxes_and_for_how_long(llama, clock):
    server = llama("--tools=all", "--max-sandboxes=1", "--idle=2s")
    Tools(server, x_cordon_sandbox="a").call("get_info")
    assert flat(Tools(server, x_cordon_sandbox="b").post("get_info"))[0] == 429
    clock.skip(2)
    wait_until(lambda: not server.sandboxes())


def test_a_worktree_is_told_what_else_to_mount(llama, folder):
    script = "git init -q main; cd main; git -c user.name=a -c user.email=a@a.example commit -qm a"
    subprocess.run(
        f"{script} --allow-empty; git worktree add -q ../tree", shell=True, cwd=folder, check=True
    )
    assert f"add --mount {folder}/main/.git:rw" in llama("--mount=.", cwd=folder / "tree").log
    server = llama("--tools=all", "--mount=.", f"--mount={folder}/main/.git", cwd=folder / "tree")
    assert Tools(server).sh("git log --format=%s") == "a\n" and "--mount" not in server.log


def test_a_write_that_does_not_fit_changes_nothing(local, serve):
    tools = Tools(serve(local.policy(disk="1m")))
    tools.write({"a": "old" + "x" * 600_000})
    assert "No space" in tools.error("write_file", path="a", content="y" * 600_000)
    assert "No space" in tools.error(
        "edit_file", path="a", edits=[{"old_text": "old", "new_text": "new"}]
    )
    assert tools.sh("ls -A; head -c 3 a; wc -c < a") == "a\nold600003\n"


def test_one_command_lets_an_agent_work_on_a_project(llama, bin_copy, folder):
    owner = 64123 if IS_ROOT else os.getuid()
    person = {"user": owner, "group": owner, "extra_groups": []} if IS_ROOT else {}
    home, project = folder / "home", folder / "project"
    for directory in [home, project]:
        directory.mkdir()
        os.chown(directory, owner, -1)
    (home / ".gitconfig").write_text("[user]\nname = Some One\nemail = one@example.com\n")
    options = {"cwd": project, "env": {"HOME": str(home), "PATH": os.environ["PATH"]}, **person}
    subprocess.run(["git", "init", "-q"], check=True, **options)

    tools = Tools(llama("--tools", "all", "--mount", ".:rw", bin_dir=bin_copy, **options))
    tools.write({"src/new.c": "int x;\n"})
    assert tools.sh("git add . && git commit -qm first && git log --format=%an") == "Some One\n"
    assert (project / "src/new.c").stat().st_uid == owner
    assert tools.error("read_file", path=f"{home}/.gitconfig").startswith("cannot stat file")
