"""Each tenant's quotas, the host's queue, and a sandbox's time."""

import json
import re
import select

import pytest
from prometheus_client import parser

from rig.host import HANG_S, MIB, cordon, wait_until
from rig.server import Reply, tenants
from rig.tools import Tools


@pytest.fixture
def start(local, serve):
    def start(host=None, profile=None, **stanzas):
        policy = local.policy(**profile or {}) | tenants(**stanzas) | {"host": host or {}}
        server = serve(policy)
        return server, *map(server.with_key, stanzas)

    return start


def reply_to(connection):
    response = connection.getresponse()
    return Reply(response.status, response.headers, response.read())


@pytest.mark.limits
@pytest.mark.parametrize("backend", ["local"], indirect=True)
@pytest.mark.parametrize(
    ("quota", "figure", "limit"),
    [
        ({"max_sandboxes": 2}, "sandboxes", 2),
        ({"max_memory": "1g"}, "memory", 1024 * MIB),
        ({"max_cpus": 2}, "cpus", 2),
    ],
)
def test_what_a_tenant_holds_is_limited(start, backend, quota, figure, limit):
    _, a, b = start(a=quota, b={})
    first = a.create()
    assert a.cordon("status").stderr == ""
    a.create()
    refusal = a.run("true")
    refusal.refused(429, *quota)
    assert refusal.headers["Retry-After"] == "1"
    assert a.quota(figure) == {"used": limit, "limit": limit}
    status = a.cordon("status")
    assert re.search(rf"^a +{figure} .* 100%$", status.stdout, re.MULTILINE)
    assert f"a is at 100% of its quota of {figure}" in status.stderr
    b.run("true").ok()
    first.request("DELETE").ok()
    a.run("true").ok()
    assert a.quota(figure)["used"] == limit / 2


@pytest.mark.parametrize(("held", "warns"), [(17, False), (18, True)])
def test_status_warns_above_85_percent(start, held, warns):
    _, a = start(a={"max_jobs": 20})
    sandbox = a.create()
    streams = [sandbox.stream("sleep 60") for _ in range(held)]
    assert ("90% of its quota of jobs" in a.cordon("status").stderr) == warns
    assert a.quota("jobs")["used"] == len(streams)


def test_max_jobs_counts_across_sandboxes_and_routes(start):
    _, a, b = start(a={"max_jobs": 2}, b={})
    one, two = a.create(name="default"), a.create()
    streams = [one.stream("sleep 60"), two.stream("sleep 60")]
    one.request("POST", "/exec", {"command": "true"}).refused(429, "max_jobs")
    one.get("x").refused(429, "max_jobs")
    assert Tools(a).post("get_info").status == 429
    b.run("true").ok()
    streams[0].close()
    two.request("DELETE").ok()
    wait_until(lambda: a.quota("jobs")["used"] == 0)
    one.out("true")


def test_max_rate_counts_requests_but_a_job_can_still_be_stopped(start):
    _, a, b = start(a={"max_rate": "3/h"}, b={})
    sandbox = a.create()
    stream = sandbox.stream("sleep 60")
    a.sandboxes()
    refusal = a.request("GET", "/v1/sandboxes")
    refusal.refused(429, "max_rate", "3 requests in 1h")
    assert 1000 < int(refusal.headers["Retry-After"]) <= 1201
    sandbox.put("large", bytes(16 * MIB)).refused(429, "max_rate")
    b.sandboxes()
    sandbox.request("DELETE", f"/jobs/{stream.until('start')['id']}").ok()
    assert stream.until("result")["status"] == "cancelled"


def test_the_rate_comes_back_and_no_reload_resets_it(start, clock):
    server, a, b = start(a={"max_rate": "1/s"}, b={"max_rate": "1/h"})
    assert a.sandboxes() == b.sandboxes() == []
    a.request("GET", "/v1/sandboxes").refused(429)
    clock.skip(1)
    a.request("GET", "/v1/sandboxes").ok()
    server.reload()
    b.request("GET", "/v1/sandboxes").refused(429)


def enqueue(client, name, **fields):
    before = client.quota("queued")["used"]
    connection = client.send("POST", "/v1/sandboxes", {"name": name, **fields})
    wait_until(lambda: client.quota("queued")["used"] > before)
    return connection


def test_a_full_host_serves_tenants_in_turn_however_many_each_has_waiting(start):
    _, greedy, b, c = start({"max_sandboxes": 1}, greedy={}, b={}, c={})
    holder, held = greedy, greedy.create().id
    waiting = {f"greedy{i}": (greedy, enqueue(greedy, f"greedy{i}")) for i in range(3)}
    waiting |= {f"b{i}": (b, enqueue(b, f"b{i}")) for i in range(2)}
    waiting |= {"c0": (c, enqueue(c, "c0"))}
    assert [each["state"] for each in b.sandboxes()] == ["queued", "queued"]
    for name in ["b0", "c0", "greedy0", "b1", "greedy1", "greedy2"]:
        holder.request("DELETE", f"/v1/sandboxes/{held}").ok()
        holder, connection = waiting[name]
        connection.sock.settimeout(HANG_S)
        held = reply_to(connection).ok()["id"]


def test_room_goes_to_whoever_holds_the_least(start):
    _, rich, poor, third = start({"max_memory": "1536m"}, rich={}, poor={}, third={})
    rich.create()
    rich.create()
    leaving = third.create()
    first, second = enqueue(rich, "more"), enqueue(poor, "any")
    leaving.request("DELETE").ok()
    reply_to(second).ok()
    assert rich.quota("queued")["used"] == 1
    first.close()
    wait_until(lambda: rich.quota("queued")["used"] == 0)
    assert rich.quota("sandboxes")["used"] == 2


def test_a_full_queue_sheds_whoever_has_the_most_places(start):
    _, greedy, b = start({"max_sandboxes": 1, "max_queue": 2}, greedy={}, b={})
    held = greedy.create()
    older, newer = enqueue(greedy, "older"), enqueue(greedy, "newer")
    refusal = greedy.run("true")
    refusal.refused(503, "host is full", "max_sandboxes: 1", "queue")
    assert refusal.headers["Retry-After"] == "1"
    modest = enqueue(b, "modest")
    reply_to(newer).refused(503, "most places")
    b.run("true").refused(503, "queue")
    held.request("DELETE").ok()
    reply_to(modest).ok()
    greedy.request("DELETE", "/v1/sandboxes/older").ok()
    reply_to(older).refused(409, "removed")


def test_waiting_is_bounded_and_counts_against_ones_own_quota(start):
    server, a, b = start({"max_cpus": 1, "max_wait": "300ms"}, a={"max_sandboxes": 1}, b={})
    a.create()
    a.run("true").refused(429)
    done = b.cordon("run", "true")
    assert done.returncode == 125 and "waiting for room" in done.stderr
    assert "max_cpus: 1" in done.stderr and "max_wait" in done.stderr
    assert Tools(b).post("get_info").status == 503
    assert [line["was_ready"] for line in server.audit("end")] == [False, False]
    assert b.quota("sandboxes")["used"] == b.quota("jobs")["used"] == 0


def test_what_can_never_fit_does_not_wait(start):
    _, a = start({"max_memory": "256m"}, a={})
    a.run("true").refused(503, "512 MiB", "max_memory is 256 MiB")


def test_a_reload_that_makes_room_serves_the_queue(start):
    server, a = start({"max_sandboxes": 1}, a={})
    a.create()
    waiting = enqueue(a, "second")
    server.reload(json.loads(server.policy_path.read_text()) | {"host": {"max_sandboxes": 2}})
    reply_to(waiting).ok()


def test_a_renewal_moves_the_end_but_not_past_max_lifetime(start, clock):
    _, a = start(profile={"max_lifetime": "1h"}, a={})
    renewed, control = a.create(ttl_ms=3000), a.create(ttl_ms=3000)
    clock.skip(1)
    before = renewed.request("GET").json["expires_at"]
    assert a.cordon("renew", "--ttl", "30m", renewed.id).stdout.strip() > before
    later = renewed.request("GET").json["expires_at"]
    assert renewed.request("POST", "/renew").ok()["expires_at"] == later
    renewed.request("POST", "/renew", {"ttl_ms": 3600000}).refused(403, "1h", "max_lifetime")
    renewed.request("POST", "/renew", {"ttl": 1}).refused(400, "ttl_ms")
    clock.skip(2)
    wait_until(lambda: len(a.sandboxes()) == 1)
    control.request("POST", "/renew").refused(404)
    renewed.request("POST", "/renew", {"ttl_ms": 1}).ok()
    clock.skip(0.001)
    wait_until(lambda: not a.sandboxes())


@pytest.mark.parametrize(("profile", "fields"), [({"idle": "2s"}, {}), ({}, {"ttl_ms": 2000})])
def test_plain_renewals_keep_a_sandbox(start, clock, profile, fields):
    _, a = start(profile=profile, a={})
    kept, _ = a.create(**fields), a.create(**fields)
    for _ in range(3):
        clock.skip(1.5)
        kept.request("POST", "/renew").ok()
    assert [each["id"] for each in a.sandboxes()] == [kept.id]


def test_metrics_are_what_prometheus_reads(start):
    server, admin, b = start({"max_memory": "4g"}, ops={"admin": True}, b={"max_sandboxes": 1})
    sandbox = b.create()
    sandbox.out("true")
    sandbox.exec("sleep 500", timeout_ms=50)
    b.run("true").refused(429)
    server.request("GET", "/metrics").refused(401)
    families = parser.text_string_to_metric_families(admin.request("GET", "/metrics").body.decode())
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    expected = {
        ("cordon_sandboxes",): 1,
        ("cordon_memory_limit_bytes",): 4096 * MIB,
        ("cordon_tenant_memory_bytes", "b"): 512 * MIB,
        ("cordon_tenant_cpus", "b"): 1,
        ("cordon_tenant_sandboxes", "ops"): 0,
        ("cordon_tenant_requests_total", "b"): 4,
        ("cordon_tenant_jobs_ended_total", "b", "exited"): 1,
        ("cordon_jobs_ended_total", "timed_out"): 1,
        ("cordon_tenant_refusals_total", "b", "over_quota"): 1,
        ("cordon_refusals_total", "unauthenticated"): 1,
        ("cordon_audit_failing",): 0,
    }
    assert {key: found.get(key) for key in expected} == expected
    assert ("cordon_cpus_limit",) not in found


def test_room_is_saved_up_for_a_large_sandbox_but_not_for_ever(local, serve, clock):
    """Sizes come from profiles, since a limit in a request is refused where none is enforced."""
    profiles = {size: local.profile(memory=size) for size in ["64m", "256m", "512m"]}
    stanzas = tenants(small={"profiles": ["256m", "64m"]}, large={"profiles": ["512m"]})
    server = serve({"profiles": profiles, "host": {"max_memory": "1g", "max_wait": "9s"}} | stanzas)
    small, large = server.with_key("small"), server.with_key("large")
    held = [small.create() for _ in range(3)]
    waiting, passer = enqueue(large, "large"), enqueue(small, "tiny", profile="64m")
    held[0].request("DELETE").ok()
    reply_to(waiting).ok()
    assert small.quota("queued")["used"] == 1
    held[1].request("DELETE").ok()
    reply_to(passer).ok()

    large.request("DELETE", "/v1/sandboxes/large").ok()
    small.create()
    blocked, passer = enqueue(large, "too-large"), enqueue(small, "passing", profile="64m")
    clock.skip(2.9)
    assert small.sandboxes() and small.quota("queued")["used"] == 1
    clock.skip(0.1)
    reply_to(passer).ok()
    assert large.quota("queued")["used"] == 1
    blocked.close()


def test_only_a_running_job_is_steered_for_free_and_with_a_small_body(start):
    _, a = start(a={"max_rate": "2/h"})
    sandbox = a.create()
    stream = sandbox.stream("sleep 60")
    signal = f"/jobs/{stream.until('start')['id']}/signal"
    sandbox.request("POST", "/jobs/none/signal", {"signal": 2}).refused(429)
    sandbox.request("POST", signal, b" " * 4096 + b'{"signal": 2}').refused(413, "4 KiB")
    sandbox.request("POST", signal, {"signal": 2}).ok()


@pytest.mark.heavy
def test_a_tenant_that_has_used_its_share_of_time_waits_behind_the_others(start, clock):
    """A share is of the supervisor's CPU time, and none comes back while the clock stands."""
    clock.govern("supervisor")
    _, hog, b = start(hog={}, b={})
    slow = b'{"stdin": "' + b"\\u00e9" * (7 * MIB) + b'"}'

    def is_overtaken():
        b.sandboxes()
        asking = hog.send("POST", "/v1/run", {})
        for _ in range(20):
            b.request("POST", "/v1/run", {}).refused(400)
        is_waiting = not select.select([asking.sock], [], [], 0)[0]
        wait_until(lambda: select.select([asking.sock], [], [], 0)[0] or clock.skip(1))
        reply_to(asking).refused(400)
        return is_waiting

    assert not is_overtaken()
    hog.request("POST", "/v1/run", slow).refused(400)
    assert is_overtaken()


@pytest.mark.heavy
def test_output_that_is_held_back_for_others_all_arrives(start):
    _, loud, b = start(loud={}, b={})
    stream = loud.create().stream(f"head -c {24 * MIB} /dev/zero")
    size = 0
    for count, (name, data) in enumerate(stream):
        size += len(data["data"]) if name == "stdout" else 0
        if count % 20 == 0:
            b.sandboxes()
    assert (size, name, data["exit_code"]) == (24 * MIB, "result", 0)


@pytest.mark.heavy
def test_many_tenants_together_cannot_take_the_supervisors_memory(start):
    _, modest, *hogs = start(modest={}, **{f"hog{i}": {} for i in range(6)})
    headers = {"Content-Length": 40 * MIB + 64}

    def hold(tenants):
        """Six bodies each are within a tenant's own limit. Returns how many were taken whole."""
        body, unfinished = b"!" * (40 * MIB), []
        for each in tenants * 6:
            unfinished.append(each.send("POST", "/v1/run", body, headers))
            # However long this takes, none is silent for long enough to be closed.
            for connection in unfinished:
                connection.send(b"!")
        modest.run("true", stdin="x" * MIB).ok()
        for sent, connection in enumerate(reversed(unfinished), 1):
            connection.send(b"!" * (64 - sent))
        return [reply_to(connection).status for connection in unfinished].count(400)

    assert hold(hogs[:1]) == 6
    assert hold(hogs) <= 1024 // 40


@pytest.mark.parametrize(
    ("host", "quota", "words"),
    [
        ({"max_memory": "9g"}, {}, None),
        ({"max_memory": "8g"}, {}, "tenant a can take all of the host's max_memory"),
        ({"max_memory": "8g"}, {"max_memory": "4g"}, None),
        ({}, {"max_cpus": 0.5}, "profile default is over its max_cpus"),
        ({"max_memory": "256m"}, {}, "profile default is over the host's max_memory"),
    ],
)
def test_policy_check_warns_of_quotas_that_defeat_themselves(folder, host, quota, words):
    policy = {"version": 1, "profiles": {"default": {"backend": "local"}}, "host": host}
    (folder / "policy").write_text(json.dumps(policy | tenants(a=quota, b={"max_sandboxes": 1})))
    done = cordon("policy", "check", folder / "policy")
    assert done.returncode == 0 and (words in done.stderr if words else not done.stderr)


def test_a_lowered_rate_does_not_lock_its_tenant_out(start, clock):
    server, a = start(a={"max_rate": "500/h"})
    for _ in range(400):
        a.sandboxes()
    server.reload(json.loads(server.policy_path.read_text()) | tenants(a={"max_rate": "60/m"}))
    a.request("GET", "/v1/sandboxes")
    clock.skip(1)
    a.request("GET", "/v1/sandboxes").ok()


def test_the_caller_is_told_why_a_sandbox_is_gone(start, clock):
    _, a, b = start(profile={"idle": "1s"}, a={}, b={})
    sandbox = a.create()
    clock.skip(1)
    wait_until(lambda: not a.sandboxes())
    sandbox.request("GET").refused(404, "was idle")
    assert b"idle" not in b.request("GET", sandbox.path).body
