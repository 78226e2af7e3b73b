"""A request that repeats the last on its connection does not wait for the core to know its key."""

from rig.server import tenants


def statuses(connection, keys, path="/v1/sandboxes"):
    for key in keys:
        connection.request("GET", path, headers={"Authorization": f"Bearer {key}"})
        response = connection.getresponse()
        response.read()
        yield response.status


def test_max_rate_counts_each_repeat(local, serve):
    server = serve(local.policy() | tenants(a={"max_rate": "40/h"}))
    assert list(statuses(server.connect(), ["a"] * 43)) == [200] * 40 + [429] * 3


def test_another_key_is_no_repeat(local, serve):
    server = serve(local.policy() | tenants(a={}, b={}))
    sandbox = server.with_key("a").create()
    keys = ["a", "a", "b", "a", "a", "wrong"]
    found = statuses(server.connect(), keys, sandbox.path + "/jobs")
    assert list(found) == [200, 200, 404, 200, 200, 401]


def test_a_revoked_key_is_no_repeat(local, serve):
    server = serve(local.policy() | tenants(a={}, b={}))
    connection = server.connect()
    assert list(statuses(connection, "aa", "/v1/activity")) == [200, 200]
    server.reload(local.policy() | tenants(b={}))
    assert list(statuses(connection, "a", "/v1/activity")) == [401]
