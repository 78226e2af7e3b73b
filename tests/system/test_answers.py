"""What a model is told is of use to it, and true."""

import base64
import gzip
import json
import re

import pytest

from rig.host import MIB, cordon
from rig.server import Sandbox
from rig.tools import Tools, events_of, rpc

IMAGES = {
    "image/png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
    "image/jpeg": b"\xff\xd8\xff\xe0\0\x10JFIF\0",
    "image/gif": b"GIF89a\1\0\1\0\0\0\0;",
    "image/webp": b"RIFF\x24\0\0\0WEBPVP8 ",
}
LOG = "".join(f"{number}\n" for number in range(1, 20_001))


def put(tools, name, content):
    Sandbox(tools.client, "default").put(name, content).ok()


def over_mcp(client, name, **arguments):
    body = rpc("tools/call", {"name": name, "arguments": arguments})
    return client.request("POST", "/mcp", body).ok()["result"]


def open_world(listed):
    return [each["name"] for each in listed["tools"] if each["annotations"]["openWorldHint"]]


@pytest.mark.parametrize("flags", [[], ["--egress", "example.test"]])
def test_egress_opens_the_world(local, flags):
    done = cordon("mcp", *flags, input=json.dumps(rpc("tools/list")) + "\n")
    wanted = ["exec_shell_command", "run_code", "run_cell"] if flags else []
    assert open_world(json.loads(done.stdout)["result"]) == wanted


def test_the_hints_follow_the_sandboxs_present_rules(local, serve):
    names = ["all", "start_process", "read_process"]
    server = serve(local.policy(tools=names, egress=["example.test"]))
    server.create(name="default")

    def listed():
        return server.request("POST", "/mcp", rpc("tools/list")).ok()["result"]

    assert open_world(listed()) == ["exec_shell_command", "run_code", "run_cell", "start_process"]
    hints = {each["name"]: each["annotations"] for each in listed()["tools"]}
    assert not hints["read_process"]["idempotentHint"] and hints["read_file"]["idempotentHint"]
    server.reload(local.policy(tools=names))
    assert open_world(listed()) == []


def test_a_long_line_gives_its_start(tools):
    tools.write({"one": "é" * 14_500, "second": "short\n" + "x" * 29_000 + "\nlast\n"})
    for params in [{}, {"end_line": 1}]:
        assert tools.text("read_file", path="one", **params) == (
            "é" * 8191 + "\n[line 1 is cut after 16382 of its 29000 bytes]\n[output truncated]"
        )
    text = tools.text("read_file", path="second", end_line=3, append_loc=True)
    assert text.startswith("1→short\n2→xxx") and "[line 2 is cut after" in text


def test_an_image_is_an_image_over_mcp(tools):
    for media_type, start in IMAGES.items():
        for content in [start, start + bytes(range(256)) * 2000]:
            put(tools, "picture", content)
            assert over_mcp(tools.client, "read_file", path="picture")["content"] == [
                {
                    "type": "image",
                    "data": base64.b64encode(content).decode(),
                    "mimeType": media_type,
                }
            ]
            assert media_type in tools.error("read_file", path="picture")
    tools.sh(f"truncate -s {6 * MIB} picture; echo GIF89a is a format > notes")
    assert "too large" in over_mcp(tools.client, "read_file", path="picture")["content"][0]["text"]
    assert over_mcp(tools.client, "read_file", path="notes")["content"] == [
        {"type": "text", "text": "GIF89a is a format\n"}
    ]


def test_another_binary_gives_no_garbage(tools):
    put(tools, "small.gz", gzip.compress(str(list(range(1000))).encode(), mtime=0))
    tools.sh("head -c 99999 /dev/zero > zeros")
    for path in ["small.gz", "zeros", "/bin/sh"]:
        for params in [{}, {"end_line": 50}]:
            error = tools.error("read_file", path=path, **params)
            assert re.fullmatch(rf"binary file, not text: {path} \(\d+ bytes\)", error)
    for content, text in [
        ("é😀\r\n".encode("utf-16"), "é😀\r\n"),
        (b"caf\xe9\n" * 20, "caf\ufffd\n" * 20),
        (b"\033[1m\b\a\n" * 20, "\033[1m\b\a\n" * 20),
    ]:
        put(tools, "text", content)
        assert tools.text("read_file", path="text") == text


def check_both_ends(text):
    head, count, tail = re.fullmatch(
        r"(.*)\n\[output truncated] \[(\d+) bytes are left out here]\n(.*)\n\[exit code: 0]",
        text,
        re.DOTALL,
    ).groups()
    assert (head, tail, int(count)) == (LOG[:8192], LOG[-8192:], len(LOG) - 16384)


def test_a_long_log_keeps_both_ends(tools):
    def streamed(command):
        *events, _ = events_of(tools.start(command).getresponse())
        chunks = [event["chunk"] for event in events]
        assert all(0 < len(chunk) <= 4096 for chunk in chunks) and "[exit code: 0]" in chunks[-1]
        return "".join(chunks)

    check_both_ends(tools.text("exec_shell_command", command="seq 20000"))
    check_both_ends(streamed("seq 20000"))
    assert streamed("seq 20000 | head -c 16384") == LOG[:16384] + "\n[exit code: 0]"


def test_code_and_processes_keep_both_ends(local, serve):
    tools = Tools(serve(local.policy(tools=["run_code", "start_process", "read_process"])))
    check_both_ends(tools.text("run_code", language="sh", source="seq 20000"))
    process = tools.call("start_process", command="seq 20000")["id"]
    text = tools.text("read_process", id=process, wait=60)
    assert text.startswith(LOG[:16384]) and text.endswith(LOG[-2048:] + "\n[exit code: 0]")
    assert tools.text("read_process", id=process).startswith(LOG[16384:32768])


def test_a_timeout_names_its_limit_and_the_parameter(local, serve):
    server = serve(local.policy(max_timeout="30s"))

    def note(timeout):
        text = Tools(server).text("exec_shell_command", command="sleep 500", timeout=timeout)
        return text.removesuffix("\n[exit code: 1] [exit due to timed out]")

    assert note(1) == '\n[killed after 1 s; for longer, set the parameter "timeout", up to 30]'
    server.reload(local.policy(max_timeout="200ms"))
    assert "after 0.2 s" in note(99) and "max_timeout" in note(99)
