"""E2B's SDKs against a real server. test_e2b.py runs these in each SDK's own environment."""

import base64
import io
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import e2b
import e2b_code_interpreter
import httpx
import pytest
from e2b_flavours import IS_NEW, eventually, new_only, pages_of

OTHER = {"api_key": os.environ["OTHER_KEY"]}
SIZE = e2b.PtySize(rows=20, cols=90)


def out(box, command, **options):
    return box.commands.run(command, **options).stdout


def listed(sdk, **query):
    return [each.sandbox_id for each in sdk.list(e2b.SandboxQuery(**query)).next_items()]


def test_every_public_method_is_called_here():
    box = e2b_code_interpreter.Sandbox.create()
    parts = box, box.commands, box.pty, box.files, box.git, box.files.watch_dir(".")
    kinds = [*map(type, parts), e2b.CommandHandle]
    methods = {name for kind in kinds for name in dir(kind) if callable(getattr(kind, name))}
    called = set(re.findall(r"\.(\w+)[(,)]", Path(__file__).read_text()))
    assert {name for name in methods - called if name[0] != "_"} == set()
    box.kill()


def test_core_life(sdk):
    box = sdk.create(metadata={"a b": "é=&%20+"}, envs={"WORD": "one"}, timeout=100)
    info = box.get_info()
    assert (info.metadata, info.state, info.cpu_count) == ({"a b": "é=&%20+"}, "running", 1)
    assert info.template_id == "code-interpreter-v1"
    assert info.end_at - info.started_at == timedelta(seconds=100)
    assert listed(sdk, metadata=info.metadata) == [box.sandbox_id]
    assert listed(sdk, metadata={"a b": "é"}) == []
    assert out(sdk.connect(box.sandbox_id, timeout=10), "echo $WORD") == "one\n"
    assert box.get_info().end_at == info.end_at
    assert box.connect(timeout=500).get_info().end_at > info.end_at + timedelta(seconds=390)
    box.set_timeout(50)
    assert box.get_info().end_at < info.end_at
    assert (box.is_running(), box.kill(), box.is_running(), box.kill()) == (
        True,
        True,
        False,
        False,
    )
    for call in box.get_info, box.connect, box.get_metrics, lambda: box.set_timeout(5):
        pytest.raises(e2b.NotFoundException, call)
    for call in lambda: box.commands.run("true"), lambda: box.files.exists("a"):
        pytest.raises(e2b.TimeoutException, call)


def test_a_timeout_removes_it_or_pauses_it(sdk):
    killed = sdk.create()
    paused = sdk.create(lifecycle={"on_timeout": "pause"})
    waking = sdk.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    killed.pause()
    killed.connect()
    for box in killed, paused, waking:
        box.files.write("note", "kept")
        box.set_timeout(0)
    both = [waking.sandbox_id, paused.sandbox_id]
    eventually(lambda: listed(sdk) == listed(sdk, state=[e2b.SandboxState.PAUSED]) == both)
    assert waking.get_info().lifecycle["auto_resume"]
    assert waking.files.read("note") == paused.connect().files.read("note") == "kept"


def test_pages(sdk):
    made = [sdk.create(metadata={"set": "x"}).sandbox_id for _ in range(3)]
    pages = [[each.sandbox_id for each in page] for page in pages_of(sdk.list(limit=2))]
    assert pages == [[made[2], made[1]], [made[0]]]
    if IS_NEW:
        assert [each.sandbox_id for each in sdk.list(order="asc").next_items()] == made
        since = sdk.get_info(made[1]).started_at
        assert listed(sdk, started_after=since) == made[:0:-1]
        assert (len(listed(sdk, template="code-interpreter-v1")), listed(sdk, template="x")) == (
            3,
            [],
        )


@new_only
def test_a_size_and_a_repeated_request(sdk):
    first, again = (sdk.create(memory_mb=512, idempotency_key="once") for _ in range(2))
    assert first.sandbox_id == again.sandbox_id and again.get_info().memory_mb == 512
    pytest.raises(e2b.SandboxException, sdk.create, cpu_count=64).match("over this profile's")


def test_metrics(box, is_async):
    if is_async:
        assert box.get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []
        return
    box.commands.run("head -c 5m /dev/zero > big; while :; do :; done", background=True)
    [used] = eventually(lambda: [each for each in box.get_metrics() if each.cpu_used_pct])
    assert 0 < used.mem_used < used.mem_total and 5 << 20 <= used.disk_used < used.disk_total


def test_a_pause_keeps_files_and_no_process(sdk, box):
    box.files.write("/opt/note", "kept", user="root")
    server = box.commands.run("sleep 600", background=True)
    assert box.pause() and not box.beta_pause() and not box.is_running()
    pytest.raises(e2b.TimeoutException, server.wait)
    pytest.raises(e2b.TimeoutException, box.files.read, "/opt/note")
    pytest.raises(e2b.SandboxException, box.fork).match("connect to it first")
    assert box.get_info().state == "paused"
    assert box.connect().files.read("/opt/note") == "kept" and box.commands.list() == []
    pytest.raises(e2b.NotFoundException, box.commands.connect, server.pid)
    assert box.pause() and sdk.kill(box.sandbox_id) and listed(sdk) == []


def test_snapshots_and_forks(sdk):
    box, other = sdk.create(envs={"WORD": "one"}, metadata={"a": "b"}), sdk.create()
    box.files.write("note", "first")
    snapshot, others = box.create_snapshot("ready"), other.create_snapshot()
    assert (snapshot.names, box.list_snapshots().next_items()) == (["ready"], [snapshot])
    assert pages_of(sdk.list_snapshots(limit=1)) == [[others], [snapshot]]
    box.files.write("note", "second")
    for template in "ready", snapshot.snapshot_id:
        assert sdk.create(template).files.read("note") == "first"
    forks = box.fork(count=2)
    forks[0].files.write("note", "third")
    assert forks[1].pause() and forks[1].connect().get_info().metadata == {"a": "b"}
    assert [out(each, "cat note; echo $WORD") for each in forks] == ["thirdone\n", "secondone\n"]
    deleted = [sdk.delete_snapshot(each.snapshot_id) for each in [snapshot, others, others]]
    assert deleted == [True, True, False]
    pytest.raises(e2b.SandboxException, sdk.create, "ready").match("not allowed")
    assert sdk.create("small").get_info().memory_mb == 256


def test_core_commands(box):
    heard = []
    done = box.commands.run(
        "echo é $A; pwd; echo b >&2", envs={"A": "a"}, cwd="/tmp", on_stdout=heard.append
    )
    assert (done.stdout, done.stderr, "".join(heard)) == ("é a\n/tmp\n", "b\n", done.stdout)
    failed = pytest.raises(e2b.CommandExitException, box.commands.run, "echo no >&2; exit 3").value
    assert (failed.exit_code, failed.stderr) == (3, "no\n")
    assert out(box, "cat") == "" and out(box, "pwd") == out(box, "echo ~")
    assert out(box, "seq 1000000") == "".join(f"{i + 1}\n" for i in range(1000000))
    pytest.raises(e2b.InvalidArgumentException, box.commands.run, "true", cwd="/none").match("cwd")
    pytest.raises(e2b.TimeoutException, box.commands.run, "sleep 600", timeout=0.3)
    eventually(lambda: box.commands.list() == [])


def test_core_background_commands(sdk, box):
    job = box.commands.run("read a; echo $$ $a; cat", background=True, stdin=True, envs={"A": "a"})
    [shown] = box.commands.list()
    assert (shown.pid, shown.cmd, shown.args[:2], shown.envs) == (
        job.pid,
        "/bin/bash",
        ["-l", "-c"],
        {"A": "a"},
    )
    job.disconnect()
    again = sdk.connect(box.sandbox_id).commands.connect(job.pid)
    box.commands.send_stdin(job.pid, "one\n")
    again.send_stdin("x" * 2_000_000)
    box.commands.close_stdin(job.pid)
    assert again.wait().stdout == f"{job.pid} one\n" + "x" * 2_000_000
    assert box.commands.connect(job.pid).wait().exit_code == 0
    for kill in box.commands.kill, lambda pid: out(box, f"kill -9 {pid}") == "":
        job = box.commands.run("exec sleep 600", background=True)
        pytest.raises(e2b.SandboxException, box.commands.send_stdin, job.pid, "a").match("closed")
        assert kill(job.pid)
        assert pytest.raises(e2b.CommandExitException, job.wait).value.exit_code == -1
        assert not job.kill()
    pytest.raises(e2b.NotFoundException, box.commands.connect, 99999)


@new_only
def test_streamed_input(box, is_async):
    def feed(part, pid, *chunks):
        if not is_async:
            part.stream_input(pid, iter(chunks))
            return
        handle = part.stream_input(pid)
        for each in chunks:
            handle.send(each)
        handle.close()

    job = box.commands.run("wc -c", background=True, stdin=True)
    feed(box.commands, job.pid, *[b"x" * 300_000] * 10)
    job.close_stdin()
    assert job.wait().stdout == "3000000\n"
    shell = box.pty.create(SIZE, **{"on_data": lambda _: None} if is_async else {})
    feed(box.pty, shell.pid, b"exit ", b"7\n")
    assert pytest.raises(e2b.CommandExitException, shell.wait).value.exit_code == 7


def test_users(box):
    assert out(box, "id -un; pwd") == "user\n/home/user\n"
    assert out(box, "id -un; pwd", user="root") == "root\n/root\n"
    assert box.files.write("a/b", "x", user="root").path == "/root/a/b"
    box.files.write("/opt/new/mine", "x")
    assert out(box, "stat -c %U:%G /opt/new /opt/new/mine") == "user:user\n" * 2
    assert box.files.get_info("/root/a/b").owner == "root"
    pytest.raises(e2b.AuthenticationException, box.commands.run, "true", user="nobody2")
    pytest.raises(e2b.AuthenticationException, box.files.read, "a", user="nobody2")


def test_core_terminals(box, is_async):
    heard = []
    first = box.pty.create(SIZE, **{"on_data": lambda _: None} if is_async else {}, envs={"A": "a"})
    first.disconnect()
    shell = box.pty.connect(first.pid, **{"on_data": heard.append} if is_async else {})
    box.pty.resize(shell.pid, e2b.PtySize(rows=33, cols=77))
    box.pty.send_stdin(shell.pid, b"echo =$A=; stty size; exit\n")
    assert shell.wait(**{} if is_async else {"on_pty": heard.append}).exit_code == 0
    assert b"=a=\r\n33 77\r\n" in b"".join(heard)
    other = box.pty.create(SIZE, **{"on_data": heard.append} if is_async else {})
    assert box.pty.kill(other.pid) and not box.pty.kill(other.pid)


def test_core_files(box):
    files, home = box.files, out(box, "echo -n ~")
    data = random.Random(0).randbytes(3 << 20) + b"\r\n--"
    for content, options in (data, {}), (io.BytesIO(data), {}), (data, {"gzip": True}):
        written = files.write("a b/ü+%20", content, **options)
        assert (written.name, written.path, written.type) == (
            "ü+%20",
            f"{home}/a b/ü+%20",
            e2b.FileType.FILE,
        )
        assert files.read(written.path, format="bytes", gzip=True) == data
    many = {"d/empty": "", 'd/"quoted"': "q", "d/sub/x": "\r\n", "d/sub.txt": "é", "d/z": ""}
    results = files.write_files([{"path": path, "data": text} for path, text in many.items()])
    assert {each.path.removeprefix(f"{home}/"): files.read(each.path) for each in results} == many
    assert [each.name for each in files.list("d", depth=2)] == [
        '"quoted"',
        "empty",
        "sub",
        "x",
        "sub.txt",
        "z",
    ]
    assert (files.make_dir("e/f"), files.make_dir("e/f")) == (True, False)
    pytest.raises(e2b.InvalidArgumentException, files.make_dir, "d/z")
    pytest.raises(e2b.InvalidArgumentException, files.read, "d")
    moved = files.rename("d/sub.txt", "g/h")
    assert (moved.path, moved.size, moved.mode, moved.permissions) == (
        f"{home}/g/h",
        2,
        0o644,
        "-rw-r--r--",
    )
    assert abs(moved.modified_time.replace(tzinfo=UTC) - datetime.now(UTC)) < timedelta(minutes=5)
    out(box, "ln -s g link")
    assert files.get_info("link").symlink_target == f"{home}/g"
    for _ in range(2):
        files.remove("d")
    assert (files.exists("d"), files.exists("g")) == (False, True)
    for call in files.read, files.list, files.get_info, lambda path: files.rename(path, "x"):
        pytest.raises(e2b.FileNotFoundException, call, "none")


def test_many_transfers_at_once_and_odd_names(box):
    with ThreadPoolExecutor(100) as callers:
        list(callers.map(lambda number: box.files.write(f"many/{number}", "x"), range(200)))
    assert len(box.files.list("many")) == 200
    odd = ["a\\b", "a\nb", "a\\\\"]
    written = box.files.write_files([{"path": name, "data": "x"} for name in odd])
    assert [each.name for each in written] == odd


def test_metadata_streams_and_a_full_disk(box, is_async):
    assert box.files.write("a", "x", metadata={"Kind": "a=b c"}).metadata == {"kind": "a=b c"}
    assert (
        box.files.rename("a", "b").metadata == box.files.list(".")[0].metadata == {"kind": "a=b c"}
    )
    box.files.write("b", "y", metadata={"other": "1"}, use_octet_stream=True)
    assert box.files.get_info("b").metadata == {"other": "1"}
    assert is_async or b"".join(box.files.read("b", format="stream")) == b"y"
    pytest.raises(
        e2b.NotEnoughSpaceException, box.files.write, "/tmp/big", bytes(65 << 20), gzip=True
    )


def test_core_watchers(box, is_async):
    heard = []
    listener = {"on_event": heard.append} if is_async else {}
    box.files.write("w/old", "x")
    watcher = box.files.watch_dir("w", recursive=True, include_entry=True, **listener)
    assert box.commands.list() == []

    def expect(*wanted):
        eventually(
            lambda: heard.extend([] if is_async else watcher.get_new_events())
            or len(heard) >= len(wanted)
        )
        assert [f"{each.type.value} {each.name}" for each in heard] == list(wanted)
        return [heard.pop(0) for _ in wanted]

    box.files.write("w/old", "abc")
    assert expect("write old")[0].entry.size == 3
    box.files.make_dir("w/sub")
    expect("create sub")
    box.files.write("w/sub/new", "x")
    expect("create sub/new", "write sub/new")
    box.files.rename("w/sub", "w/moved")
    expect("rename sub", "create moved")
    out(box, "chmod 600 w/old; rm w/moved/new")
    assert expect("chmod old", "remove moved/new")[1].entry is None
    watcher.stop()
    pytest.raises(e2b.FileNotFoundException, box.files.watch_dir, "none", **listener)
    pytest.raises(e2b.InvalidArgumentException, box.files.watch_dir, "w/old", **listener)


def test_core_signed_urls(sdk, box):
    sdk.create().files.write("note", "another's")
    assert httpx.post(box.upload_url("note"), files={"file": ("x", b"mine")}).status_code == 200
    url = box.download_url("note", use_signature_expiration=60)
    assert httpx.get(url).text == "mine"
    late = httpx.get(box.download_url("note", use_signature_expiration=-5))
    assert late.json() == {"code": 401, "message": "signature is already expired"}
    for forged in (
        url.replace("=note", "=.bashrc"),
        url + "0",
        url.replace("v1_", "v1_A"),
        url.partition("&")[0],
    ):
        assert httpx.get(forged).json() == {"code": 401, "message": "invalid signature"}
    assert httpx.post(url, content=b"x").status_code == 401
    box.kill()
    assert httpx.get(url).status_code == 401


def test_git(box):
    git = box.git
    git.configure_user("Ann", "ann@example.com")
    git.set_config("pull.rebase", "false")
    assert git.get_config("user.name") == "Ann"
    git.init("hub.git", bare=True, initial_branch="main")
    git.init("one", initial_branch="main")
    git.remote_add("one", "origin", "/home/user/hub.git")
    assert git.remote_get("one", "origin") == "/home/user/hub.git"

    def publish(text):
        box.files.write("one/note", text)
        git.add("one")
        git.commit("one", text)
        git.push("one", remote="origin", branch="main")

    publish("first")
    git.clone("/home/user/hub.git", "two")
    publish("second")
    git.pull("two")
    box.files.write("two/note", "changed")
    git.add("two")
    git.reset("two")
    assert not git.status("two").is_clean
    git.restore("two", ["note"])
    assert box.files.read("two/note") == "second"
    git.create_branch("two", "side")
    git.checkout_branch("two", "main")
    assert git.branches("two").branches == ["main", "side"]
    git.delete_branch("two", "side")
    git.dangerously_authenticate("ann", "word", host="example.test")
    assert "ann:word@example.test" in box.files.read(".git-credentials")


def test_a_host_needs_the_traffic_token(box):
    box.files.write("note", "served")
    box.commands.run("python3 -m http.server 8000", background=True)
    url, host = os.environ["E2B_API_URL"] + "/note", {"Host": box.get_host(8000)}
    token = {"E2B-Traffic-Access-Token": box.traffic_access_token}
    eventually(lambda: httpx.get(url, headers=host | token).text == "served")
    assert httpx.get(url, headers=host).status_code == 401
    stranger = e2b.Sandbox.create(**OTHER)
    token = {"E2B-Traffic-Access-Token": stranger.traffic_access_token}
    assert httpx.get(url, headers=host | token).status_code == 404
    stranger.kill()


def test_core_another_tenant_gets_nothing(sdk, box):
    snapshot = box.create_snapshot()
    for call in (
        sdk.connect,
        sdk.get_info,
        sdk.pause,
        sdk.fork,
        sdk.create_snapshot,
        sdk.get_metrics,
    ):
        pytest.raises(e2b.NotFoundException, call, box.sandbox_id, **OTHER)
    assert not sdk.kill(box.sandbox_id, **OTHER) and sdk.list(**OTHER).next_items() == []
    pytest.raises(e2b.SandboxException, sdk.create, snapshot.snapshot_id, **OTHER)
    assert not sdk.delete_snapshot(snapshot.snapshot_id, **OTHER)
    pytest.raises(e2b.AuthenticationException, sdk.create, api_key="e2b_00")
    assert box.is_running() and sdk.delete_snapshot(snapshot.snapshot_id)


def test_the_network_can_only_be_narrowed(sdk):
    closed = sdk.create(allow_internet_access=False)
    assert closed.get_info().allow_internet_access is False
    assert "this sandbox" in out(closed, "curl -s http://example.test/ || true")
    wider = {"deny_out": [e2b.ALL_TRAFFIC], "allow_out": ["other.test"]}
    pytest.raises(e2b.SandboxException, sdk.create, network=wider).match("more than profile")


def test_what_is_not_offered_names_cordons_way(sdk, box):
    for words, call in [
        ("`egress`", lambda: box.update_network({"deny_out": [e2b.ALL_TRAFFIC]})),
        ("`egress`", lambda: sdk.create(network={"deny_out": ["192.0.2.1"]})),
        ("`mounts`", lambda: sdk.create(volume_mounts={"/a": "b"})),
        ("`mounts`", lambda: e2b.Volume.create("a")),
        ("/mcp", lambda: sdk.create(mcp={"a": {}})),
        ("snapshot", lambda: e2b.Template.build(e2b.Template().from_base_image(), "a")),
        *[("`retention`", lambda: box.set_paused_retention(86400))] * IS_NEW,
    ]:
        pytest.raises((e2b.SandboxException, e2b.VolumeException, e2b.BuildException), call).match(
            words
        )
    assert box.get_mcp_url().startswith("https://50005-")
    pytest.raises(e2b.FileNotFoundException, box.get_mcp_token)


def test_core_code(box):
    heard = []
    more = "import os, sys; sys.stderr.write('b'); 'c'"
    first = box.run_code(
        "x = 6; print('a\\u2028\\n'); " + more,
        on_stdout=heard.append,
    )
    assert ("".join(first.logs.stdout), first.logs.stderr, first.text) == (
        "a\u2028\n\n",
        ["b"],
        "c",
    )
    assert (heard[0].line[0], first.execution_count) == ("a", 1)
    assert box.run_code("len(os.environ['A'])", envs={"A": "'{\n"}).text == "3"
    assert (
        box.run_code("x * 7, os.getenv('A'), os.getcwd() == os.getenv('HOME')").text
        == "(42, None, True)"
    )
    error = box.run_code("1 / 0").error
    assert (error.name, error.value) == (
        "ZeroDivisionError",
        "division by zero",
    ) and "1 / 0" in error.traceback
    shown = "from IPython.display import *; display(HTML('<b>')); "
    shown += "display({'a/b': 'c'}, raw=True); JSON([1])"
    html, extra, value = box.run_code(shown).results
    assert (html.html, html.is_main_result, extra.extra, value.json) == (
        "<b>",
        False,
        {"a/b": "c"},
        [1],
    )
    pytest.raises(e2b.TimeoutException, box.run_code, "import time; time.sleep(600)", timeout=0.3)
    assert box.run_code("x").text == "6"
    pytest.raises(e2b.SandboxException, box.run_code, "1", language="r").match("no Jupyter kernel")


def test_contexts(box):
    context = box.create_code_context(cwd="/tmp")
    assert (context.language, context.cwd) == ("python", "/tmp")
    assert box.run_code("import os; x = 1; os.getcwd()", context=context).text == "/tmp"
    assert {each.id for each in box.list_code_contexts()} == {context.id, "python"}
    assert box.run_code("x").error.name == "NameError"
    box.restart_code_context(context)
    assert box.run_code("x", context=context).error.name == "NameError"
    box.remove_code_context(context)
    assert [each.id for each in box.list_code_contexts()] == ["python"]
    pytest.raises(e2b.NotFoundException, box.run_code, "1", context=context)
    pytest.raises(e2b.NotFoundException, box.restart_code_context, context)


def test_charts(box):
    plot = "import matplotlib.pyplot as p; p.bar(['a', 'b'], [1, 2]); p.title('t'); p.show()"
    [figure] = box.run_code(plot).results
    assert base64.b64decode(figure.png)[1:4] == b"PNG"
    assert (figure.chart.type, figure.chart.title) == ("bar", "t")
    assert [(each.label, each.value) for each in figure.chart.elements] == [("a", 1), ("b", 2)]
    [table] = box.run_code("import pandas; pandas.DataFrame({'a': [1, 2]})").results
    values = [box.run_code(text).results[0].json for text in ["{'a': 1}", "[1]", "[print]"]]
    assert values == [{"a": 1}, [1], None]
    assert table.data == {"a": [1, 2]} and "<table" in table.html
