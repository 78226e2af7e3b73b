"""Jobs that outlive their requests, and the tools for them."""

import base64
import json

import jsonschema
import pytest

from rig.host import IS_SANITIZED, MIB, memory_of, wait_until
from rig.jobs import Job
from rig.server import Sandbox, hashed, tenants
from rig.tools import Tools

PROCESS_TOOLS = ["start_process", "read_process", "stop_process"]


def test_a_job_is_fed_polled_and_collected_later(sandbox):
    job = Job(sandbox, "cat; echo bye >&2; exit 3", stdin="one\n", stdin_open=True)
    first = wait_until(lambda: (read := job.output())["stdout"] and read)
    assert (first["status"], first["stdout"], first["next_offset"]) == ("running", "one\n", 4)
    job.request("POST", "/stdin?eof=true", b"two\n").ok()
    result = job.result()
    assert (result["exit_code"], result["stdout"], result["stderr"]) == (3, "one\ntwo\n", "bye\n")
    assert job.output("offset=4")["stdout"] == "two\n"
    assert base64.b64decode(job.output("encoding=base64")["stderr"]) == b"bye\n"
    job.request("GET", "/output?offset=13").refused(400, "offset", "12")
    job.request("POST", "/signal", {"signal": 15}).refused(409, "ended")
    [listed] = sandbox.request("GET", "/jobs").ok()["jobs"]
    assert (listed["id"], listed["status"]) == (job.id, "exited") and "cat;" in listed["command"]

    schemas = sandbox.client.request("GET", "/openapi.json").ok()["components"]["schemas"]
    for state in [first, result, listed]:
        jsonschema.validate(state, schemas["JobState"] | {"additionalProperties": False})


def test_signals_and_cancelling(sandbox):
    job = Job(sandbox, "trap 'echo caught' TERM; echo up; while :; do sleep 0.05; done 2>&-")
    stream = job.follow()
    stream.until("stdout")
    job.request("POST", "/signal", {"signal": 15}).ok()
    assert stream.until("stdout") == {"data": "caught\n", "next_offset": 10}
    job.request("DELETE").ok()
    assert stream.until("result")["status"] == "cancelled" and not sandbox.commands()


def test_only_a_timeout_that_is_asked_for_applies(local, serve, clock):
    server = serve(local.policy(timeout="100ms", idle="1s"))
    sandbox, _ = server.create(), server.create()
    patient = Job(sandbox, "read go; echo done", stdin_open=True)
    assert Job(sandbox, "sleep 500", timeout_ms=200).result()["status"] == "timed_out"
    clock.skip(20)
    wait_until(lambda: [each["id"] for each in server.sandboxes()] == [sandbox.id])
    patient.request("POST", "/stdin", b"\n").ok()
    assert patient.result()["stdout"] == "done\n"
    assert Job(sandbox, argv=["absent"]).result()["status"] == "start_failed"


@pytest.mark.heavy
def test_the_buffer_is_bounded_and_says_what_it_dropped(local, serve):
    server = serve(local.policy())
    sandbox, before = server.create(), memory_of(server.supervisor)
    job = Job(sandbox, "yes é | head -c 300000000; printf end", max_output_bytes=1001)
    result = job.result()
    assert result["stdout"] == "\n" + "é\n" * 332 + "end" and result["truncated"]
    assert result["dropped_bytes"] + 1000 == result["next_offset"] == result["stdout_bytes"]
    assert job.follow("offset=3").until("dropped")["bytes"] == result["dropped_bytes"] - 3
    assert job.output(f"offset={result['next_offset'] - 3}")["dropped_bytes"] == 0
    assert IS_SANITIZED or memory_of(server.supervisor, "VmHWM") < before + 8 * MIB
    assert "no longer kept" in server.cordon("logs", sandbox.id).stderr


@pytest.mark.heavy
def test_a_follower_who_stalls_misses_output_and_holds_up_nothing(local, serve):
    job = Job(serve(local.policy()).create(), "read go; yes | head -c 100000000", stdin_open=True)
    stream = job.follow()
    job.request("POST", "/stdin", b"\n").ok()
    assert job.result()["exit_code"] == 0
    events = list(stream)
    kept = sum(len(data["data"]) for name, data in events if name == "stdout")
    dropped = sum(data["bytes"] for name, data in events if name == "dropped")
    assert dropped and kept + dropped == 100_000_000 and events[-1][0] == "result"


def test_a_character_is_not_cut_between_reads(local, serve):
    job = Job(
        serve(local.policy()).create(),
        r"printf 'a\342\230'; read go; printf '\203'",
        stdin_open=True,
    )
    assert wait_until(lambda: job.output()["next_offset"]) == 1
    job.request("POST", "/stdin", b"\n").ok()
    assert job.result() and job.output("offset=1")["stdout"] == "☃"


def test_a_result_outlasts_its_sandbox_but_is_not_its_namesakes(local, serve):
    server = serve(local.policy())
    begun = server.run("cat given", background=True, files={"given": "x" * 900_000}).json
    once = Sandbox(server, begun["sandbox"])
    wait_until(lambda: not server.sandboxes())
    assert len(once.request("GET", f"/jobs/{begun['id']}").ok()["stdout"]) == 900_000

    job = Job(server.create(name="work"), "wc -c; sleep 500", stdin="x" * 3_000_000)
    wait_until(lambda: job.output()["stdout"] == "3000000\n")
    job.sandbox.request("DELETE").ok()
    assert job.result()["status"] == "sandbox_lost"
    server.create(name="work")
    assert Sandbox(server, "work").request("GET", "/jobs").ok() == {"jobs": []}


@pytest.mark.heavy
def test_the_results_that_ended_first_make_way(local, serve):
    sandbox = serve(local.policy()).create()
    overnight = Job(sandbox, "read go", stdin_open=True)
    jobs = [job for _ in range(258) if (job := Job(sandbox, "true")).result()]
    overnight.request("POST", "/stdin", b"\n").ok()
    assert overnight.result() and Job(sandbox, "true").result()
    assert [job.request("GET").status for job in [*jobs[3:5], overnight]] == [404, 200, 200]
    jobs = [job for _ in range(34) if (job := Job(sandbox, "yes | head -c 3000000")).result()]
    assert [job.request("GET").status for job in jobs[1:3]] == [404, 200]


def test_a_job_is_its_tenants_and_ends_with_its_key(local, serve):
    keys = [hashed("ann"), hashed("new")]
    server = serve(local.policy() | tenants(ann={"max_jobs": 1, "keys": keys}, bob={}))
    ann, made = server.with_key("ann"), server.with_key("new").create()
    job, other = Job(Sandbox(ann, made.id), "echo up; sleep 500"), ann.create()
    other.request("POST", "/exec", {"command": "true"}).refused(429, "max_jobs")
    token = other.request("POST", "/tokens", {}).ok()["token"]
    for key in ["bob", token]:
        stranger = Sandbox(server.with_key(key), job.sandbox.id)
        for method, below in [
            ("GET", ""),
            ("GET", f"/{job.id}"),
            ("GET", f"/{job.id}/output"),
            ("DELETE", f"/{job.id}"),
        ]:
            stranger.request(method, f"/jobs{below}").refused(404)
    stream = job.follow()
    stream.until("stdout")
    server.reload(local.policy() | {"tenants": {"ann": tenants(new={})["tenants"]["new"]}})
    assert [name for name, _ in stream] == ["error"]
    job.sandbox = Sandbox(server.with_key("new"), job.sandbox.id)
    assert job.result()["status"] == "cancelled"
    assert server.audit("job")[0]["background"] is True


def test_the_commands(local, serve):
    server = serve(local.policy())
    server.create(name="work")
    assert "no background job" in server.cordon("logs", "work").stderr
    sleeper = server.cordon("exec", "-d", "work", "sh", "-c", "echo up; sleep 500").stdout.strip()
    wait_until(lambda: server.cordon("logs", "work").stdout == "up\n")
    server.cordon("exec", "-d", "work", "sh", "-c", "echo a; sleep 0.3; echo b >&2; exit 7")
    done = server.cordon("logs", "-f", "work")
    assert (done.stdout, done.stderr, done.returncode) == ("a\n", "b\n", 7)
    assert server.cordon("kill", "--signal=term", "work", sleeper).returncode == 0
    assert server.cordon("logs", "-f", "work", sleeper).returncode == 143
    table = server.cordon("jobs", "work").stdout.splitlines()
    assert "signaled" in table[1] and "exited 7" in table[2] and "sh -c echo a" in table[2]
    assert len(json.loads(server.cordon("jobs", "--json", "work").stdout)["jobs"]) == 2
    assert server.cordon("kill", "work", "absent").returncode == 125


def test_the_tools(backend, serve):
    server = serve(backend.policy(tools=["all", *PROCESS_TOOLS]))
    tools = Tools(server)

    def text(tool, **params):
        return tools.call(tool, **params)["plain_text_response"]

    started = tools.call("start_process", command="echo up; setsid sleep 500 & sleep 500")
    process = started["id"]
    assert process in started["plain_text_response"]
    wait_until(lambda: text("read_process", id=process, wait=0) == "up\n\n[still running]")
    assert text("read_process", id=process, wait=0) == "\n[still running]"
    assert text("read_process", id=process, wait=0, offset=1).startswith("p\n")
    assert "cancelled" in text("stop_process", id=process)
    assert not Sandbox(server, "default").commands()

    process = tools.call("start_process", command="sleep 0.2; seq 5000; exit 2")["id"]
    first = text("read_process", id=process, wait=60)
    assert first.startswith("1\n") and "more bytes follow, from offset 16384" in first
    assert text("read_process", id=process).endswith("5000\n\n[exit code: 2]")
    assert "no such process" in tools.call("read_process", id="absent")["error"]


def test_the_tools_are_offered_only_by_name(local, serve):
    def offered(server):
        return {tool["tool"] for tool in server.request("GET", "/tools").ok()}

    assert not offered(serve(local.policy())) & set(PROCESS_TOOLS)
    server = serve(local.policy(tools=["read_process"]))
    assert offered(server) == {"read_process"}
    assert Tools(server).post("start_process", {"command": "true"}).status == 404
    server.run("true", background=True).refused(403, "exec_shell_command")
