"""The tools take what models send, or say what to send."""

import json

import pytest

from rig.tools import Tools, rpc

LINES = "".join(f"{number}\n" for number in range(1, 10))


def test_a_range_is_taken_in_any_spelling(tools):
    tools.write({"a": LINES})
    for params in [
        {"start_line": "3", "end_line": " 4\n"},
        {"start_line": 3.0, "end_line": "4.0", "append_loc": "False"},
        {"startLine": 3, "endLine": 4, "append_loc": ""},
        {"offset": 3, "limit": "2"},
        {"view_range": [3, 4]},
        {"view_range": "[3, 4]"},
        {"lines": "3-4"},
    ]:
        assert tools.text("read_file", path="a", **params) == "3\n4\n", params
    for unset in [None, "", 0, -1, "null", "None"]:
        assert tools.text("read_file", path="a", start_line=unset, end_line=unset) == LINES
    assert tools.text("read_file", path="a", start_line=10) == "[no lines: the file ends at line 9]"
    assert "not a count" in tools.text("read_file", path="a", start_line=5, end_line=2)


def test_a_path_is_taken_in_any_spelling(tools):
    tools.write({"d/a b": "A", "~/h": "A", "'a'": "quoted", "a": "plain"})
    for path in [
        '"d/a b"',
        "`d/a b`",
        " d/a b\n",
        "file:///workspace/d/a%20b",
        "file://localhost/workspace/d/a b",
        "d\\a b",
        "d/a\\ b",
        "$HOME/h",
        "'~/h'",
        ["d/a b"],
    ]:
        assert tools.text("read_file", path=path) == "A\n", path
    for name in ["file_path", "filePath", "absolute_path", "target_file", "Path"]:
        assert tools.text("read_file", **{name: "a"}) == "plain\n"
    assert tools.text("read_file", path="'a'", file_path="a") == "quoted\n"
    assert tools.error("read_file", path='"none"') == 'cannot stat file: "none"'
    tools.write({"file:///workspace/e/1": "", '"e/2"': "", "$PWD/e/3": ""})
    assert tools.sh("ls e") == "1\n2\n3\n"


def test_edits_are_taken_in_any_shape(tools):
    edit = {"old_text": "1", "new_text": "x"}
    for params in [
        {"edits": json.dumps([edit])},
        {"edits": [json.dumps(edit)]},
        {"edits": edit},
        {"edits": [{"oldText": 1, "newText": "x"}]},
        {"old_string": "1", "new_string": "x", "replace_all": False},
        {"old_str": "1", "new_str": "x", "edits": None},
    ]:
        tools.write({"f": "1 2\n"})
        answer = tools.call("edit_file", filePath="f", **params)
        assert answer == {"result": "file edited successfully", "path": "f", "edits_applied": 1}
        assert tools.text("read_file", path="f") == "x 2\n"
    tools.call("edit_file", path="f", old_string="x ", new_string="")
    assert tools.post("edit_file", {"path": "f", "old_string": "2"}).status == 400
    assert tools.text("read_file", path="f") == "2\n"


def test_all_occurrences_are_replaced_only_when_asked(tools):
    edit = {"old_string": "aa", "new_string": "b\n"}
    for params in [edit | {"replace_all": True}, {"edits": [edit | {"replaceAll": "true"}]}]:
        tools.write({"f": "aaaaa aa\r\n"})
        assert "found 3 occurrences" in tools.error("edit_file", path="f", **edit)
        assert "error" not in tools.call("edit_file", path="f", **params)
        assert tools.sh("cat f") == "b\r\nb\r\na b\r\n\r\n"
    assert "could not find" in tools.error("edit_file", path="f", replace_all=True, **edit)


def test_content_that_a_parser_took_for_json_is_written_as_json(tools):
    for content in [{"b": [1, 0.1, None], "a": "é"}, [0.30000000000000004], 42]:
        assert "error" not in tools.call("write_file", path="a.json", content=content)
        assert json.loads(tools.text("read_file", path="a.json")) == content
    tools.write({"b.json": '{"a":1}'})
    assert tools.sh("cat b.json") == '{"a":1}'
    for content in [["a", "b"], None, 1.10]:
        assert tools.post("write_file", {"path": "c", "content": content}).status == 400


def test_a_command_is_taken_in_any_shape(tools):
    words = ["printf", "%s|", "it's", "$HOME", "", 7]
    for command in [words, json.dumps(words), ["printf '%s|' \"it's\" '$HOME' '' 7"]]:
        assert tools.text("exec_shell_command", cmd=command).startswith("it's|$HOME||7|\n")
    assert tools.sh('[ "no-such-program" ]') == ""
    tools.sh("mkdir -p a/b")
    assert tools.sh("pwd", workdir="a") == "/workspace/a\n"
    assert tools.using(x_tool_cwd="a").sh("pwd", working_directory="b") == "/workspace/a/b\n"


@pytest.mark.parametrize(
    "params", [{"timeout": "30"}, {"timeout": "2m"}, {"timeout": 0.5}, {"timeout_ms": 30000}]
)
def test_a_timeout_is_taken_in_any_unit(local, serve, params):
    server = serve(local.policy())
    Tools(server).call("exec_shell_command", command=":", **params)
    wanted = {"2m": 120_000, 0.5: 1000}.get(params.get("timeout"), 30_000)
    assert [line["timeout_ms"] for line in server.audit("job")] == [wanted]


def test_a_search_takes_other_tools_names_and_names_the_rest(tools):
    tools.write({"a.py": "one\nError 404\ntwo\n", "d/b.c": "error\n"})

    def grep(**params):
        return tools.text("grep_search", **params).replace("\n---\nTotal matches: ", "")

    assert grep(query="error", glob="*.py", **{"-i": "true", "-n": 1}) == "a.py:2:Error 404\n1\n"
    assert grep(pattern=404, path=None, include="", **{"-A": 1}).count("a.py-") == 2
    assert grep(regex="ERROR$", case_sensitive=False, directory="d") == "b.c:error\n1\n"
    assert grep(pattern="one", type="c", invert=True, hidden=False, explanation="x") == (
        "a.py:one\n1\n[unknown parameters were ignored: type, invert]\n"
    )
    assert tools.found(pattern="**/*.c", type="") == ["d/b.c"]
    assert tools.found(type="directory") == ["d"]


def test_what_is_unclear_does_nothing_and_says_what_to_send(tools):
    tools.write({"f": "kept"})
    write, remove = {"path": "f", "content": "lost"}, {"command": "rm f"}
    for tool, params, words in [
        ("write_file", write | {"append": True}, "with >>"),
        ("write_file", write | {"mode": "append"}, "with >>"),
        ("write_file", write | {"encoding": "base64"}, "base64 -d"),
        ("write_file", write | {"overwrite": False}, '"overwrite"'),
        ("write_file", write | {"insert_line": 1}, '"insert_line"'),
        ("edit_file", {"path": "f", "old": "k", "new": "", "preview": True}, '"preview"'),
        ("grep_search", {"pattern": "k", "invert_match": True}, "grep -v"),
        ("write_file", {"file": "f", "directory": "d", "content": ""}, 'could mean "path"'),
        ("edit_file", {"path": "f", "old": "k", "new": "", "dryRun": True}, '"dryRun"'),
        ("edit_file", {"path": "f", "edits": "[{"}, '[{"old_text"'),
        ("edit_file", {"path": "f", "edits": json.dumps([[]] * 20_000)}, '[{"old_text"'),
        ("exec_shell_command", remove | {"args": ["-i"]}, 'in "command"'),
        ("exec_shell_command", remove | {"timeout": "soon"}, "a number of seconds"),
        ("read_file", {"path": "f", "lines": 5}, '"start_line" and "end_line"'),
        ("grep_search", {"pattern": "k", "literal": "perhaps"}, "true or false"),
    ]:
        assert words in tools.error(tool, **params), params
    assert tools.sh("cat f", args=[], env={}, description="Show it") == "kept"
    assert "error" not in tools.call(
        "write_file", **write, append="false", mode="w", overwrite=True
    )


def test_a_command_runs_in_the_cwd_that_a_model_names(tools):
    tools.sh("mkdir src")
    for cwd in ["src", "/workspace/src"]:
        assert tools.sh("pwd", cwd=cwd) == "/workspace/src\n"


def test_arguments_may_come_as_one_string(tools):
    text = json.dumps({"command": "echo hi"})
    assert tools.post("exec_shell_command", text).json["plain_text_response"].startswith("hi\n")
    call = rpc("tools/call", {"name": "exec_shell_command", "arguments": text})
    assert (
        tools.client.request("POST", "/mcp", call).ok()["result"]["content"][0]["text"][:2] == "hi"
    )


def test_an_mcp_error_has_no_id_if_none_was_read(server):
    for body in ["{", "[]", rpc("ping") | {"id": None}, rpc("ping") | {"id": 1.5}]:
        assert list(server.request("POST", "/mcp", body).json) == ["jsonrpc", "error"], body
    assert list(server.request("GET", "/mcp").json) == ["jsonrpc", "error"]
    assert server.request("POST", "/mcp", rpc("nothing", call_id=0)).json["id"] == 0
