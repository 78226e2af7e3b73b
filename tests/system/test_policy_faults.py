"""What `policy check` and a start say of a policy that is wrong, or that this host cannot serve."""

import json
import socket

import pytest

from rig.host import cordon
from rig.server import hashed, tenants

HEAD = "version: 1\nprofiles:\n  default:\n    backend: local\n"


@pytest.fixture
def check(folder):
    def run(policy, status=125):
        """Each line of its standard error, from the line's number on."""
        path = folder / "policy"
        if isinstance(policy, dict):
            policy = json.dumps({"version": 1, "state_dir": f"{folder}/state"} | policy)
        path.write_text(policy)
        done = cordon("policy", "check", path)
        assert done.returncode == status, done.stderr
        lines = done.stderr.replace(f"{path}:", "").splitlines()
        return [line.removeprefix("cordon: ") for line in lines]

    return run


def test_every_error_comes_at_once_in_the_order_of_the_file(check):
    policy = f"""\
{HEAD}    timeout: 1h30m
    memmory: 1g
    pids: many
    egress: ["http://a.example", b.example, "c d"]
    runtime: runc
    cpus: 1
    cpus: 2
  other:
    backend: local
    max_sandboxes: 2
tenants:
  web:
    keys: [{hashed("web")}]
    egress: [pypi.org]
    profiles: [default, big]
    listen: []
"""
    expected = [
        "5: timeout: 90m is over max_timeout, 1h",
        '6: memmory: unknown key; the nearest valid one is "memory"',
        '7: pids: "many" is not a whole number',
        '8: egress: "c d" is not a rule',
        '8: egress: "http://a.example" is not a rule',
        "9: runtime: the local backend has no use for this key",
        "11: cpus: repeated key, first set on line 10",
        "14: max_sandboxes: unknown key; it belongs in a tenant, under `tenants`, or under `host`",
        "18: egress: unknown key; it belongs in a profile, under `profiles`",
        '19: profiles: there is no profile "big"',
        "20: listen: unknown key; it belongs at the top, with no indentation",
    ]
    found = check(policy)
    assert len(found) == len(expected), found
    assert [line[: len(start)] for line, start in zip(found, expected, strict=True)] == expected


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        (HEAD.replace("local", "locl") + "    root: writable\n", '"locl" is not one of'),
        (HEAD.replace("backend: local", "imags: [a]"), 'the nearest valid one is "images"'),
        (HEAD + "    max_timeout: long\n    timeout: 2h\n", '"long" is not a time'),
        (HEAD + "    mounts: [{host: here}]\n", "not an absolute path"),
        (HEAD.replace("profiles", "profile") + "tenants: {a: {}}", 'one is "profiles"'),
        (HEAD + "  memory: 1g\n", "it belongs in a profile"),
        (HEAD + "tenants: {a: {egres: []}}", '"egress"; it belongs in a profile'),
        (f"```yaml\n{HEAD}```\n", "line 1 has a Markdown fence"),
        (HEAD.replace(": 1", ":\u00a01"), "line 1 has a no-break space"),
        (HEAD.replace("backend: local", "images: [a]\n    root: read-only"), "set `backend`"),
        (HEAD + "    colour: red\n", "`man cordon-policy` lists them"),
        (HEAD + "profiles: {a: {backend: local}, b: {backend: local}}", "repeated key"),
        (HEAD + "tenants: {a: {metrics_only: true, admin: true}}", "cannot have `admin`"),
    ],
)
def test_one_mistake_is_one_error(check, policy, words):
    [line] = check(policy)
    assert words in line


def test_the_list_of_errors_is_bounded(check):
    found = check(HEAD + "".join(f"    unknown{n}: 1\n" for n in range(300)))
    assert len(found) == 101 and found[-1] == "there may be more, past these 100"


def test_a_time_may_have_several_units(local, serve):
    sandbox = serve(local.policy(max_timeout="1h30m")).create()
    assert sandbox.client.cordon("exec", "--timeout=1h29m60s", sandbox.id, "true").returncode == 0
    done = sandbox.client.cordon("exec", "--timeout=1h30m1s", sandbox.id, "true")
    assert "5401s is over this profile's limit of 90m" in done.stderr


def test_a_missing_mount_or_image_is_noticed(local, serve, check, folder):
    (folder / "data").mkdir()
    (folder / "link").symlink_to("data")
    mounts = [{"host": f"{folder}/{name}"} for name in ["absent", "data", "link"]]
    policy = local.policy(mounts=mounts, images=["app:1", "any/*"], pull="never")
    expected = [
        f"no sandbox can start, since the mount {folder}/absent does not exist",
        f"no sandbox can start, since the mount {folder}/link passes through a symbolic link; "
        "name the real path",
        "the image app:1 is not on this host, and the profile has `pull: never`",
    ]
    assert check(policy, 0) == [f"warning: 1: profile default: {each}" for each in expected]
    server = serve(policy)
    assert [server.log.count(each) for each in expected] == [1, 1, 1]
    (folder / "absent").mkdir()
    server.reload()
    assert [server.log.count(each) for each in expected] == [1, 2, 2]


def test_an_engine_is_asked_for_its_images(docker, check):
    images = [docker.settings["images"][0], "cordon-test/absent"]
    assert check(docker.policy(images=images, pull="missing"), 0) == [
        "warning: 1: profile default: the image cordon-test/absent:latest is not on this host, "
        "so its first sandbox will have to pull it"
    ]


def test_an_engine_that_is_away_is_only_a_warning(check, folder):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(f"{folder}/engine")
    [line] = check({"profiles": {"default": {"images": ["a"], "socket": f"{folder}/engine"}}}, 0)
    assert f"cannot reach its engine at {folder}/engine: Connection refused" in line


def test_keys_with_no_tls_are_warned_of_off_loopback(local, check):
    policy = local.policy() | tenants(a={})
    [line] = check(policy | {"listen": ["127.0.0.1:1", "0.0.0.0:2"]}, 0)
    assert line.startswith("warning: listen: at 0.0.0.0:2, keys cross the network in the clear")
