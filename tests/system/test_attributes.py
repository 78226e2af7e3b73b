"""A sandbox's own `env`, `labels` and `egress`."""

import json

import pytest

from rig.host import wait_until
from rig.origin import Echo, ask_proxy, serving
from rig.server import Sandbox, tenants
from rig.tools import Tools
from rig.workspaces import KEPT, restart

SECRET = "s3cret-value"


@pytest.fixture
def echoes():
    with serving("127.0.0.2", Echo) as first, serving("127.0.0.3", Echo) as second:
        yield [first.address, second.address]


def names(client, query):
    listed = client.request("GET", f"/v1/sandboxes?{query}").ok()["sandboxes"]
    return [each["name"] for each in listed]


def test_env_is_between_the_profiles_and_the_jobs(local, serve):
    server = serve(local.policy(env={"A": "profile", "B": "profile", "C": "profile"}))
    sandbox = server.create(name="default", env={"B": "sandbox", "C": "sandbox"})
    assert sandbox.out("echo $A $B $C", env={"C": "job"}) == "profile sandbox job\n"
    assert Tools(server).sh("echo $B") == "sandbox\n"
    assert server.create().out("echo $B") == "profile\n"


def test_a_value_of_env_is_in_no_log_listing_or_error(local, serve):
    server = serve(local.policy())
    made = server.request("POST", "/v1/sandboxes", {"env": {"TOKEN": SECRET}})
    sandbox = Sandbox(server, made.ok()["id"])
    assert sandbox.out("printenv TOKEN") == f"{SECRET}\n"
    said = [made.body, server.audit_path.read_bytes(), server.log.encode()]
    for wrong in [[f"TOKEN={SECRET}"], {f"TOKEN={SECRET}": ""}, {"TOKEN": [SECRET]}]:
        reply = server.request("POST", "/v1/sandboxes", {"env": wrong})
        reply.refused(400, "env")
        said.append(reply.body)
    for path in ["/v1/sandboxes", sandbox.path, sandbox.path + "/jobs", "/v1/activity"]:
        said.append(server.request("GET", path).body)
    assert not [each for each in said if SECRET.encode() in each]
    assert server.audit("create")[-1]["env"] == ["TOKEN"]


def test_labels_are_shown_and_filter_a_listing(local, serve):
    server = serve(local.policy() | tenants(ann={}, bob={}))
    ann = server.with_key("ann")
    ann.create(name="a", labels={"user": "ada", "note": "x=y & ż"})
    ann.create(name="b", labels={"user": "adam"})
    ann.create(name="c")
    assert [each["labels"] for each in ann.sandboxes()][1:] == [{"user": "adam"}, {}]
    assert names(ann, "label=user=ada") == ["a"]
    assert names(ann, "label=user") == ["a", "b"]
    assert names(ann, "label=user&label=note%3Dx%3Dy%20%26%20%C5%BC") == ["a"]
    assert names(ann, "label=use") == names(server.with_key("bob"), "label=user") == []


def test_the_command_has_a_flag_for_each(local, serve, echoes):
    server = serve(local.policy(egress=echoes))
    flags = ["--label=note=a & b", "--env=A=1", f"--egress={echoes[0]}"]
    assert server.cordon("create", "--name=a", *flags).returncode == 0
    assert server.cordon("create", "--name=b", "--egress=none").returncode == 0
    assert server.cordon("exec", "a", "printenv", "A").stdout == "1\n"
    [found] = json.loads(server.cordon("ls", "--json", "--label=note=a & b").stdout)["sandboxes"]
    assert (found["name"], found["egress"]) == ("a", echoes[:1])
    assert server.sandboxes()[1]["egress"] == []
    assert "NAME=VALUE" in server.cordon("create", "--label=bare").stderr


def test_egress_takes_hosts_away(own, serve, echoes):
    server = serve(own.policy(egress=echoes))
    assert ask_proxy(server.create(), *echoes) == ["200", "200"]
    assert ask_proxy(server.create(egress=echoes[:1]), *echoes) == ["200", "403"]
    assert ask_proxy(server.create(egress=[]), *echoes) == ["403", "403"]


def test_a_name_that_the_sandbox_lacks_is_never_looked_up(local, serve):
    server = serve(local.policy(egress=["*.cordon.test"]))
    assert ask_proxy(server.create(egress=["a.cordon.test"]), "b.cordon.test:443") == ["403"]
    assert not server.audit("lookup")


def test_egress_must_lie_within_the_profiles(local, serve):
    rules = ["*.a.test", "b.test:1-5", "b.test:6-9", "10.1.0.0/16:22", "public:8000"]
    server = serve(local.policy(egress=rules))
    within = ["x.a.test", "*.x.a.test:443", "*.a.test:80", "B.test:2-9", "10.1.2.0/24:22"]
    server.create(egress=[*within, "any.test:8000", "8.8.8.8:8000", "public:8000"])
    beyond = ["a.test", "xa.test", "x.a.test:22", "x.a.test:*", "*.b.test:1", "b.test:2-10"]
    for rule in [*beyond, "10.0.0.0/8:22", "10.1.2.3", "127.0.0.1:8000", "public", "public:443"]:
        server.request("POST", "/v1/sandboxes", {"egress": [rule]}).refused(403, "egress", rule)
    server.request("POST", "/v1/sandboxes", {"egress": ["https://a.test"]}).refused(400, "egress")


def test_egress_is_refused_where_nothing_would_hold_it(container, serve):
    server = serve(container.policy())
    server.request("POST", "/v1/sandboxes", {"egress": []}).refused(403, "cannot limit the network")


def test_they_are_bounded(local, serve):
    server = serve(local.policy())
    server.request("POST", "/v1/sandboxes", {"env": {"A": "x" * 100_000}}).refused(413, "96 KiB")
    many = {f"n{number}": "" for number in range(257)}
    server.request("POST", "/v1/sandboxes", {"labels": many}).refused(400, "labels", "256")


@pytest.mark.parametrize("how", ["core", "restart", "stop"])
def test_they_outlast_a_restart_and_a_stop(local, serve, echoes, how, request):
    if how == "stop":
        request.getfixturevalue("loop_devices")
    policy = local.policy(egress=echoes, **(KEPT if how == "stop" else {}))
    server = serve(policy)
    server.create(name="a", env={"A": "x" * 90_000}, labels={"k": "v"}, egress=echoes[:1])
    if how == "stop":
        server = restart(serve, server, policy)
    else:
        server.replace(how)
    assert names(server, "label=k=v") == ["a"]
    assert Sandbox(server, "a").out("echo ${#A}") == "90000\n"
    assert ask_proxy(Sandbox(server, "a"), *echoes) == ["200", "403"]


def test_a_sandbox_that_is_used_again_has_the_next_requests(local, serve, echoes):
    server = serve(local.policy(egress=echoes, reuse="tenant", pool=1))
    server.wait_for("pool_ready", 1)
    assert ask_proxy(server.create(egress=[]), echoes[0]) == ["403"]
    server.run("true", egress=[], labels={"k": "v"}).ok()
    assert (
        server.run("curl -s -o /dev/null -w '%{http_connect}' -m1 -p " + echoes[0]).ok()["stdout"]
        == "200"
    )
    assert (server.metric("pool_hits_total") >= 1, server.metric("reuses_total")) == (True, 1)


def test_a_tools_sandbox_that_had_rules_comes_back_with_no_network(local, serve, echoes):
    server = serve(local.policy(egress=echoes))
    server.create(name="default", egress=echoes[:1], ttl_ms=300)
    wait_until(lambda: not server.sandboxes())
    Tools(server).call("get_info")
    assert ask_proxy(Sandbox(server, "default"), *echoes) == ["403", "403"]
