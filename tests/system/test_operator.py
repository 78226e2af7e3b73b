"""What a server tells whoever runs it: of a reload, in its log, at /health and in its metrics."""

import json
import os
import re
import signal
import socket
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import parser

from rig.engine import needed, private_engine
from rig.host import BIN, HANG_S, MIB, cordon, environment, wait_until
from rig.server import Client, hashed, tenants

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"
UNABLE = {"error": {"code": "unavailable", "message": "the server cannot take work"}}


def test_a_reload_has_its_own_status_and_reason(local, serve):
    policy = local.policy() | tenants(ops={"admin": True}, web={})
    server = serve(policy)
    ops, new = server.with_key("ops"), server.with_key("new")
    server.request("POST", "/v1/reload").refused(401)
    server.with_key("web").request("POST", "/v1/reload").refused(403, "admin")

    server.write_policy(policy | local.policy(memory="much", pids="many"))
    done = ops.cordon("reload")
    first, second = done.stderr.splitlines()
    assert done.returncode == 125 and "the old one stays" in first
    assert 'memory: "much"' in first and 'pids: "many"' in second
    server.write_policy(policy | {"listen": ["127.0.0.1:1"]})
    ops.request("POST", "/v1/reload").refused(409, "can change `listen`")

    # The key that asks is the one that goes.
    server.write_policy(local.policy() | tenants(new={"admin": True}))
    done = ops.cordon("reload")
    assert (done.returncode, done.stderr) == (0, "")
    assert new.sandboxes() == [] and ops.request("GET", "/v1/sandboxes").status == 401
    lines = [line.get("action") or line["via"] for line in server.audit("server", "reload")]
    via = "key:" + hashed("ops").removeprefix("sha256:")[:8]
    assert lines == ["start", via, "reload_refused", via, "reload_refused", via, "reload"]


def test_reloads_at_once_are_each_answered(local, serve):
    server = serve(local.policy())
    with ThreadPoolExecutor(6) as threads:
        replies = threads.map(lambda _: server.request("POST", "/v1/reload"), range(6))
    assert [reply.status for reply in replies] == [204] * 6


def test_the_servers_account_can_reload_whatever_the_policy_says(local, serve, folder):
    more = {"listen": [f"unix:{folder}/socket"], "api_prefix": "/below"}
    server = serve(local.policy() | tenants(web={}) | more)
    assert server.cordon("reload").returncode == 0
    assert server.audit("reload")[0]["via"] == f"uid:{os.geteuid()}"
    server.request("GET", "/below/v1/sandboxes").refused(401)
    server.with_key("wrong").request("POST", "/v1/reload").refused(401)


@pytest.mark.root
def test_another_account_cannot_reload(local, serve, folder, bin_copy):
    server = serve(local.policy() | tenants(web={}) | {"listen": [f"unix:{folder}/socket"]})
    done = server.cordon("reload", bin_dir=bin_copy, user=64123)
    assert done.returncode == 125 and "needs a key" in done.stderr


def test_a_server_with_no_policy_has_none_to_reload(serve):
    server = serve(flags=["--port=0"])
    server.request("POST", "/v1/reload").refused(409, "--policy")
    server.request("GET", "/health").ok()


def test_the_log_has_times_unless_the_journal_adds_them(local, serve, folder):
    policy = local.policy(mounts=[{"host": f"{folder}/absent"}])
    server = serve(policy, env={"JOURNAL_STREAM": "1:1"})
    server.reload()
    lines = server.log.splitlines()
    assert len(lines) == 4 and all(re.match(f"{TIME} cordon: [a-z]", line) for line in lines)

    (folder / "log").touch()
    log = (folder / "log").stat()
    journal = {"JOURNAL_STREAM": f"{log.st_dev}:{log.st_ino}"}
    lines = serve(local.policy(), directory=folder, env=journal).log.splitlines()
    assert lines[0].startswith("cordon: listening on")


def test_health_follows_the_audit_log(local, serve, clock):
    server = serve(local.policy())
    server.limit_file_size(server.audit_path.stat().st_size)
    server.run("true").refused(503, "audit log")
    reply = server.request("GET", "/health")
    assert (reply.status, reply.json) == (503, UNABLE)
    # With no other request, as behind a load balancer.
    server.limit_file_size("unlimited")
    clock.skip(5)
    assert clock.run_during(lambda: server.request("GET", "/health")).ok() == {"status": "ok"}


def test_health_fails_while_the_core_does_not_answer(local, serve):
    server = serve(local.policy())
    server.request("GET", "/health").ok()
    core = server.core
    os.kill(core, signal.SIGSTOP)
    try:
        reply = server.request("GET", "/health")
    finally:
        os.kill(core, signal.SIGCONT)
    assert (reply.status, reply.json) == (503, UNABLE)
    server.request("GET", "/health").ok()


def test_health_needs_only_one_profile_that_can_work(local, serve, folder):
    away = {"images": ["a"], "socket": f"{folder}/absent"}
    server = serve({"profiles": {"default": away}})
    wait_until(lambda: server.request("GET", "/health").json == UNABLE)
    server.reload({"profiles": {"default": away, "other": local.profile()}})
    server.request("GET", "/health").ok()


@pytest.mark.faults
def test_health_follows_an_engine_that_nobody_is_using(serve):
    with needed(private_engine(), "an engine's outage is not tested") as engine:
        server = serve({"profiles": {"default": {"images": ["a"], "socket": engine.socket}}})
        server.request("GET", "/health").ok()
        engine.stop()
        wait_until(lambda: server.request("GET", "/health").json == UNABLE)
        engine.start()
        wait_until(lambda: server.request("GET", "/health").status == 200)


def samples(client):
    families = parser.text_string_to_metric_families(
        client.request("GET", "/metrics").body.decode()
    )
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_a_key_for_metrics_can_do_nothing_else(local, serve):
    policy = local.policy(pinned=True) | tenants(scraper={"metrics_only": True}, web={})
    server = serve(policy)
    scraper = server.with_key("scraper")
    assert samples(scraper)["cordon_tenant_sandboxes", "web"] == 1
    described = server.request("GET", "/openapi.json").ok()["paths"]
    routes = [(method.upper(), path) for path in described for method in described[path]]
    statuses = {
        path: scraper.request(method, re.sub("{.*?}", "default", path)).status
        for method, path in routes
        if method != "PARAMETERS" and path.startswith(("/v1/", "/tools", "/mcp"))
    }
    assert statuses.pop("/v1/health") == 200
    assert set(statuses.values()) == {403} and len(statuses) > 15, statuses


def test_metrics_have_real_use_latency_and_refused_egress(own, serve, clock):
    policy = own.policy(egress=["allowed.invalid"])
    server = serve(policy | tenants(scraper={"metrics_only": True}, web={}))
    scraper, sandbox = server.with_key("scraper"), server.with_key("web").create()
    job = sandbox.stream("head -c 24M /dev/zero >big; echo written; cat", stdin_open=True)
    stdin = f"/jobs/{job.until('start')['id']}/stdin?eof=true"
    job.until("stdout")
    clock.skip(3)
    sandbox.request("POST", stdin, b"").ok()
    job.until("result")
    ask = r'exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf "CONNECT other.invalid:443 '
    assert "403" in sandbox.out(argv=["bash", "-c", ask + r'HTTP/1.1\r\n\r\n" >&3; head -1 <&3'])

    clock.skip(5)
    wait_until(lambda: scraper.metric("disk_used_bytes") >= 24 * MIB)
    found = samples(scraper)
    assert 24 * MIB <= found["cordon_tenant_disk_used_bytes", "web"] < 25 * MIB
    # A VM's workspace is a disk.
    in_memory = 0 if own.name == "vm" else 24 * MIB
    assert in_memory < found["cordon_tenant_memory_used_bytes", "web"] < 64 * MIB
    assert found["cordon_tenant_egress_refused_total", "web"] == 1
    assert found["cordon_sandbox_start_seconds_count",] == 1
    buckets = [
        found["cordon_job_seconds_bucket", bound] for bound in ["0.005", "2.5", "10", "+Inf"]
    ]
    assert (buckets, found["cordon_job_seconds_sum",]) == ([1, 1, 2, 2], 3)
    sandbox.request("DELETE").ok()
    assert scraper.metric("memory_used_bytes") == 0


def test_audit_finds_jobs_by_status_and_by_id(local, serve):
    server = serve(local.policy())
    sandbox = server.create(name="box")
    sandbox.exec(argv=["sleep", "500"], timeout_ms=20)
    sandbox.exec(argv=["false"])
    stream = sandbox.stream(argv=["true"])
    job = stream.until("start")["id"]
    stream.until("result")

    def found(*flags):
        lines = cordon("audit", "--json", *flags, server.audit_path).stdout.splitlines()
        return [line.get("argv") or line["status"] for line in map(json.loads, lines)]

    assert found("--status=timed_out", "--sandbox=box") == [["sleep", "500"], "timed_out"]
    assert found("--status=exited", "--event=job") == [["false"], ["true"]]
    assert found("--status=1") == [["false"], "exited"]
    assert found(f"--job={job}") == [["true"], "exited"]
    assert "is not one of: exited, " in cordon("audit", "--status=timeout", "-").stderr


@pytest.mark.parametrize("other", [{"stream": True}, {"background": True, "timeout_ms": 600_000}])
def test_a_stop_ends_a_background_server_once_the_other_jobs_are_done(local, serve, other):
    server = serve(local.policy() | {"drain": "1h"})
    sandbox = server.create()
    script = "trap 'exit 7' TERM; echo $$ >pid; sleep 500 & wait"
    sandbox.exec(script, background=True)
    wait_until(lambda: sandbox.out("cat pid; :"))
    body = {"command": "cat; kill -0 $(cat pid)", "stdin_open": True} | other
    caller = server.send("POST", sandbox.path + "/exec", body)
    [job] = wait_until(lambda: sandbox.request("GET", "/jobs").ok()["jobs"][1:])
    server.process.terminate()
    wait_until(lambda: server.request("GET", "/health").status == 503)
    assert server.audit("signal") == []
    sandbox.request("POST", f"/jobs/{job['id']}/stdin?eof=true", b"").ok()
    assert server.process.wait(HANG_S) == 0
    assert [line["exit_code"] for line in server.audit("result")[-2:]] == [0, 7]
    caller.close()


def test_a_stop_does_not_wait_long_for_one_that_ignores_it(local, serve, clock):
    server = serve(local.policy() | {"drain": "1h"})
    sandbox = server.create()
    sandbox.exec("trap '' TERM; touch ready; sleep 500", background=True)
    wait_until(lambda: sandbox.out("ls"))
    server.process.terminate()
    wait_until(lambda: server.audit("signal"))
    clock.skip(5)
    assert server.process.wait(HANG_S) == 0


@pytest.mark.parametrize("way", ["run", "shell", "remote", "exec"])
def test_a_command_can_publish_a_port(local, serve, way):
    script = "echo served >page; exec python3 -um http.server -b 127.0.0.1 8123"
    server = serve(local.policy()) if way in ("remote", "exec") else Client("")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [{"remote": "run"}.get(way, way), "-p", f"{port}:8123"]
    words += [server.create().id] if way == "exec" else []
    words += [] if way == "shell" else ["sh", "-c", script]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    env = environment(**server.variables)
    with subprocess.Popen([BIN / "cordon", *words], env=env, text=True, **pipes) as command:
        try:
            said = next(line for line in command.stderr if "cannot limit" not in line)
            assert said == f"cordon: port 8123 is at 127.0.0.1:{port}\n"
            print(script, file=command.stdin, flush=True)
            next(line for line in command.stdout if "Serving" in line)
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert opener.open(f"http://127.0.0.1:{port}/page").read() == b"served\n"
        finally:
            command.terminate()
            # The job's log of that request may still be on its way.
            command.communicate()
    assert command.returncode == 128 + signal.SIGTERM
    assert way != "remote" or server.sandboxes() == []
