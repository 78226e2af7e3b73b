"""What comes back of a job's output."""

import base64
import io
import json

import pytest

from rig.host import IS_SANITIZED, MIB, children, memory_of, wait_until


def test_outputs_stay_apart_and_exact(sandbox):
    result = sandbox.exec(r"printf 'a\nb'; printf oops > /dev/stderr")
    assert (result["stdout"], result["stdout_bytes"]) == ("a\nb", 3)
    assert (result["stderr"], result["stderr_bytes"], result["truncated"]) == ("oops", 4, False)


def test_a_character_split_between_writes_is_streamed_whole(sandbox):
    stream = sandbox.stream(r"printf 'a\342\230'; read go; printf '\203'", stdin_open=True)
    job = stream.until("start")["id"]
    assert stream.until("stdout")["data"] == "a"
    sandbox.request("POST", f"/jobs/{job}/stdin", "\n").ok()
    assert stream.until("stdout")["data"] == "☃"


@pytest.mark.parametrize(
    ("keep", "limit", "kept"), [("head", 3, "é"), ("tail", 3, "é"), ("both", 5, "éé")]
)
def test_a_limit_never_cuts_a_character(sandbox, keep, limit, kept):
    result = sandbox.exec("printf ééé", max_output_bytes=limit, keep=keep)
    assert (result["stdout"], result["stdout_bytes"], result["truncated"]) == (kept, 6, True)


def test_output_that_is_not_text_is_valid_json_and_recoverable(sandbox):
    script = r"printf '\377\000\376'"
    assert sandbox.out(script) == "\ufffd\0\ufffd"
    assert base64.b64decode(sandbox.out(script, encoding="base64")) == b"\xff\x00\xfe"
    streamed = sandbox.stream(script, encoding="base64").until("stdout")["data"]
    assert base64.b64decode(streamed) == b"\xff\x00\xfe"


@pytest.mark.parametrize("keep", ["head", "tail", "both"])
@pytest.mark.parametrize("piece", [5000, 1])
def test_truncation_does_not_depend_on_timing(sandbox, keep, piece):
    text = "".join(f"{n:04} " for n in range(1000))
    source = f"import os\nt = b'{text}'\nfor i in range(0, 5000, {piece}):"
    result = sandbox.python(
        f"{source} os.write(1, t[i:i + {piece}])", max_output_bytes=1000, keep=keep
    )
    kept = {"head": text[:1000], "tail": text[-1000:], "both": text[:500] + text[-500:]}[keep]
    assert (result["stdout"], result["stdout_bytes"], result["truncated"]) == (kept, 5000, True)
    assert result.get("stdout_head_bytes") == (500 if keep == "both" else None)


def test_a_job_runs_on_past_the_output_limit(sandbox):
    result = sandbox.exec("head -c 50000000 /dev/zero; echo done >&2", keep="tail")
    assert (result["exit_code"], result["stderr"]) == (0, "done\n")
    assert (len(result["stdout"]), result["stdout_bytes"]) == (MIB, 50_000_000)


def bytes_written(sandbox):
    """By the one job, once that has stopped changing."""
    readings = [None]

    def settled():
        readings.append(sandbox.out("sleep 0.2; grep wchar /proc/$(cat pid)/io").split()[1])
        return readings[-1] == readings[-2]

    wait_until(settled)
    return int(readings[-1])


@pytest.mark.heavy
def test_a_slow_reader_holds_up_its_own_job_only(backend, serve):
    server = serve(backend.policy())
    sandbox = server.create()
    processes = [server.process.pid, *children(server.process.pid)]
    before = [memory_of(pid) for pid in processes]

    stream = sandbox.stream("echo $$ > pid; exec head -c 200000000 /dev/zero", encoding="base64")
    size = len(base64.b64decode(stream.until("stdout")["data"]))
    assert bytes_written(sandbox) < 32 * MIB
    assert sandbox.out("echo other") == "other\n"

    size += sum(len(base64.b64decode(data["data"])) for name, data in stream if name == "stdout")
    assert size == 200_000_000
    # AddressSanitizer holds on to what is freed.
    if not IS_SANITIZED:
        for pid, start in zip(processes, before, strict=True):
            assert memory_of(pid, "VmHWM") - start < 16 * MIB


def test_a_timeout_is_enforced_while_the_reader_is_stalled(sandbox, brief_s):
    stream = sandbox.stream(argv=["yes"], timeout_ms=brief_s * 1000)
    size = len(stream.until("stdout")["data"])
    wait_until(lambda: sandbox.commands() == [])
    events = list(stream)
    size += sum(len(data["data"]) for name, data in events if name == "stdout")
    assert (events[-1][1]["status"], events[-1][1]["stdout_bytes"]) == ("timed_out", size)


def test_streamed_text_is_what_a_collected_result_has(sandbox):
    every_byte = bytes(range(256)) + "é€\U0001f600".encode() * 9000 + b"\xf0\x9f\x98 \xed\xa0\x80"
    sandbox.put("mixed", every_byte * 3).ok()
    events = sandbox.stream("cat mixed")
    streamed = "".join(data["data"] for name, data in events if name == "stdout")
    assert streamed == sandbox.out("cat mixed") and streamed.count("\U0001f600") == 27000


def test_a_raw_stream_carries_bytes_as_they_are(sandbox):
    sent = bytes(range(256)) * 1000 + b"\n\nevent: result\ndata: {}\n\n"
    sandbox.put("sent", sent).ok()
    body = {"command": "cat sent; printf oops >&2", "stream": True, "encoding": "raw"}
    reply = sandbox.request("POST", "/exec", body)
    assert reply.headers["Content-Type"] == "application/vnd.cordon.events"
    rest, events = io.BytesIO(reply.body), {}
    while name := rest.readline().removeprefix(b"event: ").strip():
        field, _, value = rest.readline().partition(b": ")
        assert rest.readline() == b"\n"
        events[name] = events.get(name, b"") + (
            rest.read(int(value)) if field == b"bytes" else value
        )
    assert (events[b"stdout"], events[b"stderr"]) == (sent, b"oops")
    assert json.loads(events[b"result"])["stdout_bytes"] == len(sent)
    sandbox.request("POST", "/exec", body | {"stream": False}).refused(400, "raw needs stream")
