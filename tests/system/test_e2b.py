"""E2B's API: the SDKs' cases in tests/clients, and what no SDK would send."""

import json
import shutil
import struct
import subprocess

import pytest

from rig import clients, debian, images
from rig.host import ROOT, cordon, public_directory, wait_until
from rig.network import new_network
from rig.server import Sandbox

pytestmark = pytest.mark.root
NEW, OLD = "e2b-2.68", "e2b-2.45"


@pytest.fixture(scope="module")
def image():
    with images.stored(clients.with_user, {}) as name:
        yield name


@pytest.fixture
def start(serve, image, folder, loop_devices):
    def start_server(profile=None, **settings):
        profile = profile or clients.ready_profile(image, **settings)
        small = profile | {"memory": "256m", "disk": "64m", "tmp": "16m"}
        (folder / "state").mkdir(0o700)
        (folder / "state/images").symlink_to("/var/lib/cordon/images")
        tenants = {k: v | {"profiles": ["default", "small"]} for k, v in clients.TENANTS.items()}
        policy = {"profiles": {"default": profile, "small": small}, "tenants": tenants}
        server = serve(policy, directory=folder)
        server.key = clients.KEY
        return server

    with new_network():
        yield start_server


def with_the_recipes_kernel():
    kernel = {"host": str(clients.place_of("e2b-charts")), "path": "/opt/kernel"}
    return {"mounts": [{"host": "/usr"}, kernel], "env": {"PATH": "/opt/kernel/bin:/usr/bin"}}


def run_cases(server, sdk, chosen):
    options = ["-m", "pytest", "-q", "-p", "e2b_flavours", "-p", "no:cacheprovider", "--noconftest"]
    options += ["-c", "/dev/null", "--rootdir=.", "--tb=short", "e2b_cases.py", "-k", chosen]
    assert " passed" in clients.run_in(sdk, *options, env=clients.e2b_variables(server))


@pytest.mark.heavy
@pytest.mark.parametrize("part", ["core", "not core and not charts"])
@pytest.mark.parametrize("sdk", [NEW, pytest.param(OLD, marks=pytest.mark.clients)])
def test_each_method_of_the_sdk(start, sdk, part):
    run_cases(start(), sdk, part)


@pytest.mark.clients
@pytest.mark.parametrize("sdk", [NEW, OLD])
def test_the_core_of_the_sdk_on_docker(docker, start, sdk):
    profile = docker.profile(mounts=[{"host": "/usr"}], cpus=1, memory="1g")
    run_cases(start(profile), sdk, "core")


@pytest.mark.clients
@pytest.mark.parametrize("sdk", [NEW, OLD])
def test_charts_and_tables(start, sdk):
    run_cases(start(**with_the_recipes_kernel()), sdk, "charts")


@pytest.mark.clients
def test_an_agent_framework_runs_unchanged(start):
    server = start(**with_the_recipes_kernel())
    said = clients.run_in("smolagents", "agent.py", env=clients.e2b_variables(server))
    assert said.splitlines()[-1] == "42 /home/user" and server.sandboxes() == []


@pytest.fixture
def recipes_image():
    """The Dockerfile's one step, in a chroot, since no base image can be pulled."""
    with public_directory() as directory:
        root, name = directory / "root", f"cordon-test/{directory.name[-6:].lower().strip('_')}r"
        shutil.copytree(ROOT / "packaging/e2b", directory / "recipe")
        debian.bootstrap_with(root, directory / "recipe", "sh /tmp/recipe/set-up")
        subprocess.run(["tar", "-cf", directory / "image.tar", "-C", root, "."], check=True)
        assert cordon("image", "import", name, directory / "image.tar").returncode == 0
        yield name
        cordon("image", "rm", name)


@pytest.mark.packages
def test_the_recipe_makes_an_image_that_has_it_all(recipes_image, start):
    server = start(images=[recipes_image], mounts=[])
    run_cases(server, NEW, "not async and (charts or git or users or commands or code)")


class Envd:
    def __init__(self, server, key=clients.KEY):
        made = server.request("POST", "/v2/sandboxes", {}, {"X-API-Key": key}).ok()
        self.client, self.id, self.token = (
            server.with_key(None),
            made["sandboxID"],
            made["envdAccessToken"],
        )

    def call(self, path, body, **headers):
        headers = {"E2b-Sandbox-Id": self.id, "X-Access-Token": self.token} | headers
        return self.client.request("POST", path, body, headers)


def frame(value, flags=0, size=None):
    text = value if isinstance(value, bytes) else json.dumps(value).encode()
    return struct.pack(">BI", flags, len(text) if size is None else size) + text


def test_a_bad_frame_or_body_gets_a_clear_refusal(start):
    envd = Envd(start())
    good = {"process": {"cmd": "true"}}
    assert b'"exit status 0"' in envd.call("/process.Process/Start", frame(good)).body
    for method, body, status, words in [
        ("Start", b"", 400, "one whole frame"),
        ("Start", frame(good)[:-1], 400, "one whole frame"),
        ("Start", frame(good) * 2, 400, "one whole frame"),
        ("Start", frame(good, flags=1), 400, "flags"),
        ("Start", frame(good, size=2**32 - 1), 413, "over the limit"),
        ("Start", frame(b"{"), 400, "not valid JSON"),
        ("Start", frame(b"[" * 99), 413, "nested"),
        ("Start", frame({"process": {"cmd": 1}}), 400, "expected texts"),
        ("Start", frame({"process": {"cmd": "a\0"}}), 400, "no NUL"),
        ("StreamInput", frame(b"x"), 400, "not a JSON object"),
        ("StreamInput", frame({}, size=9 << 20), 413, "over the limit"),
        ("StreamInput", frame({})[:-1], 400, "cut short"),
        ("StreamInput", frame({"data": {}}), 404, "not found"),
    ]:
        reply = envd.call(f"/process.Process/{method}", body)
        assert (reply.status, words in reply.json["message"]) == (status, True), reply.body
    part = (
        b'--bb\r\nContent-Disposition: form-data; name="file"; filename="/tmp/cut"\r\n\r\n'
        + bytes(99999)
    )
    form = {"Content-Type": "multipart/form-data; boundary=bb"}
    assert "multipart" in envd.call("/files", part, **form).json["message"]
    assert envd.call("/filesystem.Filesystem/Stat", {"path": "/tmp/cut"}).status == 404
    assert envd.call("/files", part + b"\r\n--bb--\r\n", **form).ok()[0]["size"] == 99999
    assert envd.call("/filesystem.Filesystem/Remove", {"path": "/tmp/cut\0x"}).status == 400


def test_a_token_opens_one_sandbox_while_its_key_lasts(start):
    server = start()
    mine, second, theirs = Envd(server), Envd(server), Envd(server, clients.OTHER_KEY)
    listing = "/process.Process/List"
    for stranger in second, theirs:
        reply = mine.call(listing, {}, **{"X-Access-Token": stranger.token})
        assert (reply.status, "was not found" in reply.json["message"]) == (502, True)
    for token in "", mine.token[:-3] + "AAA":
        assert mine.call(listing, {}, **{"X-Access-Token": token}).json["code"] == "unauthenticated"
    assert server.request("POST", "/v2/sandboxes", {}, {"X-API-Key": mine.token}).status == 403
    job = Sandbox(server, mine.id).exec("sleep 600", background=True)
    server.replace("core")
    assert [
        each["pid"] for each in wait_until(lambda: mine.call(listing, {}).json.get("processes"))
    ] == [job["pid"]]
    policy = json.loads(server.policy_path.read_text())
    del policy["tenants"]["ann"]
    server.reload(policy)
    assert (mine.call(listing, {}).status, theirs.call(listing, {}).status) == (401, 200)


def test_policy_and_the_audit_log_apply(start):
    server = start(tools=["read_file", "run_cell"], teardown="remove", retention=None)
    envd = Envd(server)
    assert (
        "exec_shell_command"
        in envd.call("/process.Process/Start", frame({"process": {"cmd": "id"}})).json["message"]
    )
    assert envd.call("/files?path=a", b"x").status == 403
    reply = server.request("POST", f"/sandboxes/{envd.id}/pause", {}, {"X-API-Key": clients.KEY})
    assert (reply.status, "teardown: stop" in reply.json["message"]) == (400, True)
    assert (
        b'"text":"6"'
        in envd.call("/execute", {"code": "6", "env_vars": {"A": "hidden-value"}}).body
    )
    assert [each["tenant"] for each in server.audit("create", "job")] == ["ann"] * 2
    assert "hidden-value" not in server.audit_path.read_text()
