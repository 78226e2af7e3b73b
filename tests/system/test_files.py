"""Files and archives through the API."""

import io
import socket
import tarfile

import pytest

from rig.host import wait_until


def test_a_job_and_the_api_see_the_same_file(sandbox):
    sandbox.put("log", b"one\0\xff").ok()
    sandbox.out("printf two >> log")
    assert sandbox.get("/workspace/log").body == b"one\0\xfftwo"


def test_uploads_belong_to_the_job(sandbox):
    sandbox.put("a/b/run.sh", "#!/bin/sh\necho ran").ok()
    assert sandbox.out("chmod +x a/b/run.sh && a/b/run.sh && rm -r a && ls") == "ran\n"


@pytest.mark.parametrize("name", ["a b", "é&?#%+=.txt", "-rf", "new\nline"])
def test_odd_names_and_empty_files_survive(sandbox, name):
    sandbox.put(name, b"").ok()
    assert sandbox.out("printf %s *") == name
    reply = sandbox.get(name)
    assert (reply.status, reply.body) == (200, b"")


def test_a_write_keeps_the_mode_and_follows_links(sandbox):
    sandbox.out("echo old > real; chmod 750 real; ln -s real link; ln -s sub/new dangling")
    sandbox.put("link", "new").ok()
    sandbox.put("dangling", "made").ok()
    assert sandbox.out("stat -c %a real; readlink link; cat real sub/new") == "750\nreal\nnewmade"


@pytest.mark.parametrize(
    "framing",
    ["Content-Length: 1000\r\n\r\npartial", "Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n"],
)
def test_an_upload_that_is_cut_short_changes_nothing(sandbox, framing):
    sandbox.put("file", "old").ok()
    host, port = sandbox.client.url.removeprefix("http://").split(":")
    with socket.create_connection((host, int(port))) as connection:
        head = f"PUT {sandbox.path}/files?path=file HTTP/1.1\r\nHost: {host}\r\n"
        connection.sendall((head + framing).encode())
        wait_until(sandbox.commands)
        assert sandbox.get("file").body == b"old"
    wait_until(lambda: not sandbox.commands())
    assert sandbox.out("ls -A; cat file") == "file\nold"


def test_an_upload_that_does_not_fit_changes_nothing(server):
    sandbox = server.create(limits={"disk": "1m"})
    sandbox.put("file", "old").ok()
    sandbox.put("file", b"x" * 5_000_000).refused(413, "No space")
    assert sandbox.out("ls -A; cat file") == "file\nold"


def test_what_is_not_a_regular_file_is_refused_at_once(sandbox):
    sandbox.out("mkfifo fifo; touch file")
    for path in ["fifo", "/dev/zero", "/workspace"]:
        sandbox.get(path).refused(409, path)
        sandbox.put(path, "x").refused(409, path)
    sandbox.get("missing").refused(404, "missing")
    sandbox.put("file/below", "x").refused(409, "file/below")
    sandbox.put("/usr/new", "x").refused(403, "/usr/new")
    sandbox.request("GET", "/files").refused(400, "path")
    sandbox.request("GET", "/files?path=file%00x").refused(400, "NUL")
    sandbox.get("x" * 5000).refused(400, "path", "4095")


def test_files_come_with_a_new_sandbox_or_it_is_not_made(server):
    result = server.run("cat a/one two", files={"a/one": "1", "two": "2" * 1_000_000}).ok()
    assert result["stdout"] == "1" + "2" * 1_000_000
    body = {"name": "half-made", "files": {"fine": "", "/usr/not-fine": ""}}
    server.request("POST", "/v1/sandboxes", body).refused(403, "/usr/not-fine")
    assert server.sandboxes() == []


def make_tar(form, *entries):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", format=form) as tar:
        for name, kind, data in entries:
            info = tarfile.TarInfo(name)
            info.type, info.mode, info.mtime = kind, 0o4750, 1_000_000_000
            if kind == tarfile.REGTYPE:
                info.size = len(data)
            else:
                info.linkname = data
            tar.addfile(info, io.BytesIO(data) if info.size else None)
    return content.getvalue()


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_an_archive_goes_in_and_comes_back(sandbox, form):
    deep = "d" * 90 + "/" + "é" * 40
    archive = make_tar(
        form,
        ("empty", tarfile.DIRTYPE, ""),
        (deep, tarfile.REGTYPE, b"x" * 513),
        ("file", tarfile.REGTYPE, b"text"),
        ("soft", tarfile.SYMTYPE, "file"),
        ("hard", tarfile.LNKTYPE, "file"),
    )
    sandbox.put("new/tree", archive, "archive").ok()
    with tarfile.open(fileobj=io.BytesIO(sandbox.get("new/tree/", "archive").body)) as tar:
        assert tar.extractfile(f"tree/{deep}").read() == b"x" * 513
        assert tar.extractfile("tree/hard").read() == b"text"
        assert tar.getmember("tree/soft").linkname == "file"
        assert tar.getmember("tree/empty").isdir()
        file = tar.getmember("tree/file")
        assert (file.mode, file.mtime) == (0o750, 1_000_000_000)


def test_a_bad_archive_is_refused_by_name(sandbox):
    def holding(name, kind=tarfile.REGTYPE, data=b"x" * 2000):
        return make_tar(tarfile.GNU_FORMAT, (name, kind, data))

    sandbox.put("d", holding("../out"), "archive").refused(400, "../out")
    sandbox.put("d", holding("null", tarfile.CHRTYPE, ""), "archive").refused(400, "null")
    sandbox.put("d", holding("cut")[:1000], "archive").refused(400, "ends early")
    sandbox.put("d", b"not a tar" * 100, "archive").refused(400, "tar archive")
    sandbox.put("d", b"", "archive").refused(400, "tar archive")
    assert sandbox.out("ls -A . d") == ".:\nd\n\nd:\n"
    sandbox.put("d", holding("unended")[:2560], "archive").refused(400, "ends early")
    sandbox.put("d", holding("/tmp/out"), "archive").ok()
    sandbox.out("test -f d/tmp/out -a ! -e /tmp/out")
