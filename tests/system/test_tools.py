"""What each tool does, on every backend."""

import base64
import concurrent.futures
import os
import struct

import pytest

from rig import images
from rig.host import MIB, wait_until
from rig.server import Sandbox
from rig.tools import Tools, events_of


def edit(tools, path, *pairs):
    edits = [{"old_text": old, "new_text": new} for old, new in pairs]
    return tools.call("edit_file", path=path, edits=edits)


def raw(tools, path):
    return base64.b64decode(
        tools.using(x_resp_type="base64").call("read_file", path=path)["base64"]
    )


def test_lines_are_read_by_range_and_numbered(tools):
    tools.write({"a": "one\r\ntwo\nthree", "empty": ""})
    for params, text in [
        ({}, "one\r\ntwo\nthree\n"),
        ({"start_line": 2}, "two\nthree\n"),
        ({"start_line": 2, "end_line": 2.9, "append_loc": True}, "2→two\n"),
        ({"start_line": "2", "append_loc": 1, "end_line": None}, "2→two\n3→three\n"),
        ({"path": "empty"}, ""),
    ]:
        assert tools.call("read_file", **{"path": "a"} | params) == {"plain_text_response": text}
    assert "Seccomp" in tools.text("read_file", path="/proc/self/status")


def test_a_large_file_is_read_in_parts(tools):
    tools.write({"big": "123456789\n" * 100_000})
    advice = "Use start_line/end_line to read a portion."
    for params in [{}, {"start_line": 99_999}]:
        error = tools.error("read_file", path="big", **params)
        assert error == f"file too large (1000000 bytes, max 16384). {advice}"
    text = tools.text("read_file", path="big", end_line=5000)
    assert text == "123456789\n" * 1638 + "[output truncated]"
    assert tools.text("read_file", path="big", start_line=100_000, end_line=10**18) == "123456789\n"


def test_bytes_are_mended_in_text_and_exact_in_base64(tools):
    tools.sh(
        r"printf 'a\377\000' > odd; head -c 5000000 /dev/zero > big; truncate -s 33554433 huge"
    )
    assert tools.text("read_file", path="odd") == "a\ufffd\0\n"
    as_bytes = tools.using(x_resp_type="base64")
    assert as_bytes.call("read_file", path="odd") == {"base64": "Yf8A", "size_bytes": 3}
    assert raw(tools, "big") == bytes(5_000_000)
    assert (
        as_bytes.error("read_file", path="huge") == "file too large (33554433 bytes, max 33554432)"
    )


def test_what_cannot_be_read_is_a_prompt_error(tools):
    tools.sh("mkfifo fifo; mkdir dir; touch locked; chmod 0 locked")
    for path, error in [
        ("./missing", "cannot stat file: ./missing"),
        ("dir", "cannot stat file: dir"),
        ("fifo", "failed to open file: fifo (not a regular file)"),
        ("/dev/zero", "failed to open file: /dev/zero (not a regular file)"),
        ("locked", "failed to open file: locked (Permission denied)"),
        ("a\0b", "path must not hold a NUL character"),
    ]:
        assert tools.call("read_file", path=path) == {"error": error}
    assert "not a regular file" in tools.error("grep_search", path="/dev/zero", pattern="x")
    assert tools.text("grep_search", path=".", pattern="x") == (
        "\n---\nTotal matches: 0\n"
        "[results incomplete: could not read: locked (Permission denied)]\n"
        "[results truncated: time budget or unreadable directory]\n"
    )


def test_paths_are_resolved_as_in_host_mode(tools):
    home = tools.sh('printf %s "$HOME"')
    tools.write({"~/sub/a": "A"})
    in_sub = tools.using(x_tool_cwd="~/sub")
    assert in_sub.text("read_file", path="none/../a/") == "A\n"
    assert in_sub.sh("pwd") == f"{home}/sub\n"
    assert in_sub.call("get_info")["cwd"] == "~/sub"
    picked = tools.call("file_glob_search", path="~", type="dir", max_depth=1, limit=1)
    assert picked["base"] == home
    assert tools.call("file_glob_search", path=".")["base"] == "/workspace"
    assert tools.call("get_info") == {"os": tools.sh("uname -a").strip(), "cwd": "/workspace"}


def test_a_model_cannot_set_what_the_headers_set(tools):
    tools.write({"a": "A"})
    forged = {"cwd": "/", "runtime": "ssh:x", "resp_type": "base64", "docker_container_id": "x"}
    assert tools.text("read_file", path="a", raw=1, **forged) == "A\n"
    assert tools.sh("pwd", **forged) == "/workspace\n"


def test_a_write_makes_parents_keeps_the_mode_and_follows_links(tools):
    answer = tools.call("write_file", path="./a/b/é", content="é\0")
    assert answer == {"result": "file written successfully", "path": "./a/b/é", "bytes": 3}
    tools.sh("echo old > real; chmod 750 real; ln -s real link")
    tools.write({"link": "one\n"})
    assert edit(tools, "link", ("one", "two"))["edits_applied"] == 1
    assert (
        tools.sh("cat real; stat -c %a real; readlink link; ls -A")
        == "two\n750\nreal\na\nlink\nreal\n"
    )
    error = tools.error("write_file", path="/usr/x", content="")
    assert error == "failed to write file: /usr/x (Read-only file system)"


def test_edits_are_all_made_or_none_is(tools):
    original = "alpha\nbeta\nbeta\ngamma\n"
    tools.write({"f": original})
    for pairs, error in [
        ([], '"edits" must be a non-empty array'),
        ([("alpha", "x"), ("", "x")], "edits[1].old_text must not be empty"),
        (
            [("alpha", "x"), ("x", "y")],
            "could not find edits[1].old_text in f, "
            "it must match the file's current content exactly",
        ),
        ([("beta", "x")], "found 2 occurrences of edits[0].old_text in f, it must be unique"),
        (
            [("pha", "x"), ("alp", "y")],
            "edits[1] and edits[0] overlap in f; "
            "merge them into one edit or target disjoint regions",
        ),
        ([("alpha", "alpha")], "no changes made: the replacement(s) produced identical content"),
    ]:
        assert edit(tools, "f", *pairs) == {"error": error}
    assert raw(tools, "f").decode() == original
    assert edit(tools, "none", ("a", "b")) == {"error": "failed to open file: none"}
    answer = edit(tools, "f", ("gamma", "alpha"), ("ph", "F"), ("al", ""))
    assert answer == {"result": "file edited successfully", "path": "f", "edits_applied": 3}
    assert raw(tools, "f") == b"Fa\nbeta\nbeta\nalpha\n"


def test_an_edit_damages_nothing(tools):
    tools.write({"crlf": "a\r\nsay “hi” \u2018x\u2019\r\nc\r\n", "spaces": "a  b  c\n"})
    edit(tools, "crlf", ('a\nsay "hi"', "A\nnew\nsay"))
    assert raw(tools, "crlf").decode() == "A\r\nnew\r\nsay \u2018x\u2019\r\nc\r\n"
    assert "found 2 occurrences" in edit(tools, "spaces", ("  ", "_"))["error"]
    assert "could not find" in edit(tools, "spaces", ("\t", "_"))["error"]
    assert raw(tools, "spaces") == b"a  b  c\n"

    digest = tools.sh(f"echo start > big; truncate -s {100 * MIB} big; cksum big")
    assert "too large" in edit(tools, "big", ("start", "x"))["error"]
    assert tools.sh("cksum big") == digest
    tools.sh(f"truncate -s {20 * MIB} big; echo end >> big")
    edit(tools, "big", ("end", "finish"))
    assert (
        tools.sh("head -n 1 big; tail -c 7 big; wc -c < big") == f"start\nfinish\n{20 * MIB + 7}\n"
    )


def test_edits_at_once_are_all_kept(tools):
    tools.write({"f": "".join(f"<{n}>\n" for n in range(16)) + "x" * MIB})
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        answers = pool.map(lambda n: edit(tools, "f", (f"<{n}>", "done")), range(16))
        assert [answer.get("error") for answer in answers] == [None] * 16
    assert tools.sh("grep -c done f") == "16\n"


def test_a_write_keeps_the_access_list(local, serve, folder):
    (folder / "f").write_text("old")
    folder.chmod(0o777)
    entries = [(1, 6, -1), (4, 0, -1), (8, 6, os.getgid()), (16, 6, -1), (32, 6, -1)]
    access_list = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
    os.setxattr(folder / "f", "system.posix_acl_access", access_list)
    mount = {"host": str(folder), "path": "/workspace", "writable": True}
    policy = local.policy(mounts=[mount], user=f"{os.getuid()}:{os.getgid()}")
    Tools(serve(policy)).write({"f": "new"})
    assert (folder / "f").read_text() == "new"
    assert os.getxattr(folder / "f", "system.posix_acl_access") == access_list


def test_a_command_gives_its_merged_output_and_markers(tools):
    def run(command, **params):
        return tools.text("exec_shell_command", command=command, **params)

    assert run("echo hi") == "hi\n\n[exit code: 0]"
    assert run("echo a; echo b >&2; cat; echo c; exit 3") == "a\nb\nc\n\n[exit code: 3]"
    assert run("printf ééé", max_output_size=3) == "é\n[output truncated]\n[exit code: 0]"
    assert run("echo x", max_output_size=0) == "\n[output truncated]\n[exit code: 0]"
    flood = run("yes | head -c 99999", max_output_size=10**6)
    end, gap = "y\n" * 4096, "\n[output truncated] [83615 bytes are left out here]\n"
    assert flood == f"{end}{gap}\n{end[:-1]}\n[exit code: 0]"
    assert run("kill -9 $$").endswith("signal 9 (Killed)]\n[exit code: 1]")
    assert run("-x").endswith("not found\n\n[exit code: 127]")
    lost = tools.using(x_tool_cwd="/no/such").text("exec_shell_command", command="true")
    assert lost.startswith("failed to spawn process: cwd: /no/such") and lost.endswith(": -1]")


def test_a_commands_timeout_has_its_marker_and_no_survivors(tools, brief_s):
    command = "echo a; setsid sleep 500 & sleep 500"
    text = tools.text("exec_shell_command", command=command, timeout=brief_s)
    assert text == (
        f'a\n\n[killed after {brief_s} s; for longer, set the parameter "timeout", up to 3600]'
        "\n[exit code: 1] [exit due to timed out]"
    )
    assert Sandbox(tools.client, "default").commands() == []
    assert tools.text("exec_shell_command", command="sleep 500", timeout=0).endswith("timed out]")


def test_a_command_is_streamed_in_whole_characters(tools):
    def events(command, **params):
        return list(events_of(tools.start(command, **params).getresponse()))

    assert events("echo hello") == [
        {"chunk": "hello\n"},
        {"chunk": "\n[exit code: 0]"},
        {"done": True},
    ]
    *chunks, last, done = events("printf a; yes ☃ | tr -d '\\n' | head -c 30000")
    assert all(0 < len(each["chunk"].encode()) <= 4096 for each in chunks)
    gap = "\n[output truncated] [13620 bytes are left out here]\n"
    assert "".join(each["chunk"] for each in chunks) == "a" + "☃" * 2730 + gap + "☃" * 2730
    assert (last, done) == ({"chunk": "\n[exit code: 0]"}, {"done": True})


def test_a_caller_who_hangs_up_ends_a_silent_command(tools):
    connection = tools.start("echo begun; sleep 500", timeout=600)
    response = connection.getresponse()
    assert next(events_of(response)) == {"chunk": "begun\n"}
    sandbox = Sandbox(tools.client, "default")
    wait_until(lambda: "sleep" in sandbox.commands())
    response.close()
    connection.close()
    wait_until(lambda: sandbox.commands() == [])


def test_a_listing_has_its_text_entries_and_limit(tools):
    tools.write(dict.fromkeys(["a.c", "src/b.c", ".hidden", "node_modules/x.c"], ""))
    tools.sh("ln -s src link; ln -s nowhere broken")
    assert tools.call("file_glob_search", path="src/..", type="all", include="[sa]*") == {
        "plain_text_response": "a.c\nsrc/\n\n---\nTotal matches: 2\n",
        "entries": [{"path": "a.c", "type": "file"}, {"path": "src", "type": "dir"}],
        "base": "/workspace",
    }
    assert tools.found() == [".hidden", "a.c", "src/b.c"]
    assert tools.found(type="dir") == ["link", "node_modules", "src"]
    assert tools.found(max_depth=1, exclude=".*") == ["a.c"]
    assert tools.text("file_glob_search", path=".", limit=1) == (
        ".hidden\n\n---\nTotal matches: 3\n[1 results limit reached (3 total matches). "
        "Refine the glob pattern to narrow the search.]\n"
    )
    tools.sh("chmod 0 src")
    assert tools.text("file_glob_search", path=".").endswith("or unreadable directory]\n")
    for params, error in [
        ({"limit": 0, "type": "x"}, "invalid limit: 0 (expected 1 or more)"),
        ({"type": "x"}, 'invalid type: x (expected "file", "dir" or "all")'),
        ({}, "path does not exist or is not a directory: a.c"),
    ]:
        assert tools.error("file_glob_search", path="a.c", **params) == error


def test_a_glob_finds_the_top_level(tools):
    tools.write(dict.fromkeys(["a.c", "src/a.c", "x/src/a.c"], ""))
    assert tools.found(include="**/*.c") == ["a.c", "src/a.c", "x/src/a.c"]
    assert tools.found(include="src/*.c") == ["src/a.c", "x/src/a.c"]
    assert tools.found(include="/src/*.c") == ["src/a.c"]


def test_git_chooses_the_files_and_quotes_no_name(tools):
    names = [".gitignore", "a b.txt", "build/kept", "new\nline", "résumé.txt"]
    tools.write(dict.fromkeys([*names, "out/x", "gone"], "out\n"))
    tools.sh("git init -q; git add gone résumé.txt; rm gone")
    assert tools.found() == names
    assert tools.text("grep_search", path=".", pattern="out", include="*.txt").splitlines()[:2] == [
        "a b.txt:out",
        "résumé.txt:out",
    ]
    assert tools.found(path="out") == ["x"]


TRAPS = {
    "monitor": "touch a; git add a; git config core.fsmonitor 'touch /tmp/ran; false'",
    "lazy fetch": f"""git config core.repositoryFormatVersion 1
        git config extensions.partialClone origin
        git config remote.origin.url /tmp
        git config remote.origin.uploadpack 'touch /tmp/ran; false'
        git update-index --add --cacheinfo 100644,{"1" * 40},.gitignore
        git update-index --skip-worktree .gitignore""",
    "own git": """mkdir -p ~/.local/bin; cd ~/.local/bin
        printf '#!/bin/sh\\ntouch /tmp/ran' > git; chmod +x git""",
}


@pytest.mark.parametrize("trap", TRAPS)
def test_a_search_runs_nothing_that_files_name(local, serve, trap):
    tools = Tools(serve(local.policy()))
    tools.sh(f"git init -q; touch other; {TRAPS[trap]}")
    tools.sh("rm -f /tmp/ran")
    assert "other" in tools.found()
    tools.sh("test ! -e /tmp/ran")
    tools.sh("GIT_NO_LAZY_FETCH=0 git ls-files -co --exclude-standard; test -e /tmp/ran")


def test_matches_are_shown_in_the_contracts_forms(tools):
    tools.write({"d/a": "one\nTwo (2)\nthree\ntwo", "d/b.txt": "two\n"})

    def grep(pattern, path="d/a", **params):
        lines, _, total = tools.text(
            "grep_search", path=path, pattern=pattern, **params
        ).rpartition("\n---\n")
        return lines, total.removeprefix("Total matches: ")

    assert grep("two", "d") == ("a:two\nb.txt:two\n", "2\n")
    assert grep("two", "d", exclude="*.txt") == ("a:two\n", "1\n")
    assert (
        grep("TWO", ignore_case=True, return_line_numbers=True)[0] == "d/a:2:Two (2)\nd/a:4:two\n"
    )
    assert grep("o (2", literal=True, include="ignored")[0] == "d/a:Two (2)\n"
    assert grep(r"^\w+?(e)\1(?=$)|\(\d\)")[1] == "2\n"
    assert grep("one\nTwo") == ("d/a:one\nd/a:Two (2)\n", "1\n")
    assert grep(r"one\sTwo") == ("", "0\n")
    assert grep("")[1] == "4\n"
    assert grep("^(one|three)", context_lines=1)[0] == (
        "d/a:1:one\nd/a-2-Two (2)\n--\nd/a-2-Two (2)\nd/a:3:three\nd/a-4-two\n--\n"
    )
    assert tools.error("grep_search", path="none", pattern="(").startswith("invalid regex: ")
    assert tools.error("grep_search", path="none", pattern="x") == "path does not exist: none"


def test_a_search_stops_at_its_limits_and_says_so(tools):
    tools.write(
        {"exact": "x\n" * 100, "more": "x\n" * 100 + "y\n", "long": ("aé" * 9000 + "\n") * 90}
    )
    assert tools.text("grep_search", path="exact", pattern="x").endswith("Total matches: 100\n")
    assert tools.text("grep_search", path="more", pattern="x").endswith(
        "100\n[100 matches limit reached. Narrow the path/pattern/include to see more.]\n"
    )
    text = tools.text("grep_search", path="long", pattern="é")
    assert text.startswith("long:" + "aé" * 5461 + "a [line truncated]\nlong:")
    assert "output limit reached" in text[-100:] and "\ufffd" not in text


def test_a_pattern_that_never_ends_is_an_error_and_the_sandbox_lives(tools):
    tools.write({"a": "first\n" + "a" * 5000 + "!\n"})
    assert "too costly on line 2 of a" in tools.error("grep_search", path="a", pattern="(a+)+$")
    assert tools.text("read_file", path="a", end_line=1) == "first\n"
    tools.write({"b": "aa\n"})
    text = tools.text("grep_search", path=".", pattern="(a+)+$")
    assert text.startswith("b:aa\n") and "[results incomplete: regex too costly" in text


def test_a_tool_that_hangs_has_a_deadline_and_holds_up_no_other(backend, serve):
    server = serve(backend.policy())
    tools = Tools(server)
    tools.sh("git init -q stuck; rm stuck/.git/config; mkfifo stuck/.git/config")
    search = {"tool": "file_glob_search", "params": {"path": "stuck"}}
    stuck = server.send("POST", "/tools", search)
    wait_until(lambda: "git" in Sandbox(server, "default").commands())
    assert tools.call("get_info")["cwd"] == "/workspace"
    assert "git" in Sandbox(server, "default").commands()
    if not backend.is_attached:
        memory = "for p in /proc/[0-9]*; do grep -qx runner $p/comm && (: < $p/mem); done 2>&1"
        assert tools.text("exec_shell_command", command=memory).count("Permission denied") == 2
    stuck.close()

    server.reload(backend.policy(max_timeout="1s"))
    assert b"ran out of time (timeout: 1s)" in server.request("POST", "/tools", search).body
    assert tools.text("exec_shell_command", command="sleep 50", timeout=98).endswith("timed out]")


@pytest.mark.parametrize("host", ["docker", "podman"])
@pytest.mark.parametrize("attached", [False, True])
def test_tools_need_no_program_from_the_image(request, serve, host, attached):
    host = request.getfixturevalue(host)

    def check(runtime):
        flags = ["--port=0", "--tools=all", f"--tools-runtime={runtime}"]
        server = serve(flags=flags, env=host.env)
        tools = Tools(server)
        tools.write({"d/a": "one\n"})
        edit(tools, "d/a", ("one", "two"))
        assert tools.text("read_file", path="d/a") == "two\n"
        assert tools.found(path="d") == ["a"]
        assert tools.text("grep_search", path="d", pattern="t.o").startswith("a:two\n")
        assert tools.call("get_info")["os"].startswith("Linux ")
        assert "/bin/sh is missing" in tools.text("exec_shell_command", command="true")
        assert tools.found(path="/", max_depth=1, include=".cordon-*") == []
        server.stop()

    with images.imported(host.engine, images.only_probe) as image:
        if not attached:
            return check(f"{host.name}:{image}")
        with host.engine.container(image, "/probe", "call", "pause") as container:
            return check(f"{host.name}-container:{container}")


def test_the_runners_own_reading_reaches_no_more_than_a_childs(own, serve):
    """A small file in /workspace is read with no child, unless the path leads anywhere else."""
    server = serve(own.policy())
    tools, sandbox = Tools(server), server.create(name="default")
    sandbox.out("printf 'a\\nb' | tee small > /tmp/small; : > empty; ln -s /tmp/small out")
    sandbox.out("ln -s /proc/1/environ secret; ln -s /proc/1/fd fds; cp small shut; chmod 0 shut")

    def read(path, **more):
        before = int(sandbox.out("echo $$"))
        answer = tools.call("read_file", path=path, **more)
        return answer, int(sandbox.out("echo $$")) - before - 1

    for more in [{}, {"append_loc": True}, {"start_line": 2}, {"end_line": 1}]:
        (inside, forks), (outside, control) = read("small", **more), read("out", **more)
        assert inside == outside and "error" not in inside and (forks, control) == (0, 1)
    assert read("empty") == ({"plain_text_response": ""}, 0)
    # No mode shuts out root.
    shut = [] if own.has_writable_root else ["shut"]
    for path in ["secret", "fds/0", "../proc/1/environ", *shut]:
        answer, forks = read(path)
        assert "Permission denied" in answer["error"] and forks == 1
