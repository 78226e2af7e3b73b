"""Who a caller is: keys, local users and tokens, and what a reload does to each."""

import contextlib
import ctypes
import json
import os
import pwd
import re
import subprocess
from pathlib import Path

import pytest

from rig.host import ROOT, cordon, environment, wait_until
from rig.server import Client, Sandbox, hashed, tenants
from rig.tools import Tools

# Users that every Debian has.
DAEMON, BIN, SYS = (pwd.getpwnam(name) for name in ["daemon", "bin", "sys"])
CLASS = 31000


@pytest.fixture
def school(local, serve, folder, bin_copy):
    """Gives the server, and a way to run the command as a local user."""

    def start(profile=None, **stanzas):
        url = f"unix:{folder}/socket"
        policy = local.policy(**profile or {}) | {"listen": [url, "127.0.0.1:0"]}
        server = serve(policy | {"tenants": stanzas})

        def run_as(uid, *args, groups=(CLASS,), gid=31001, url=url, **env):
            user = {"user": uid, "group": gid, "extra_groups": list(groups)}
            return cordon(*args, env={"CORDON_URL": url, **env}, bin_dir=bin_copy, cwd="/", **user)

        return server, run_as

    return start


def names_in(listing):
    assert listing.returncode == 0, listing.stderr
    return [(each["tenant"], each["name"]) for each in json.loads(listing.stdout)["sandboxes"]]


@pytest.mark.root
def test_each_user_of_a_group_is_a_tenant(school):
    server, run_as = school(students={"groups": [CLASS], "per_user": True, "max_sandboxes": 1})
    for user in (DAEMON, BIN):
        assert run_as(user.pw_uid, "create", "--name", "work").returncode == 0
        assert "max_sandboxes" in run_as(user.pw_uid, "create").stderr
        assert names_in(run_as(user.pw_uid, "ls", "--json")) == [
            (f"students/{user.pw_name}", "work")
        ]
    first = server.audit("create")[0]
    assert (first["tenant"], first["via"]) == ("students/daemon", f"uid:{DAEMON.pw_uid}")
    assert "no sandbox" in run_as(BIN.pw_uid, "exec", first["sandbox"], "true").stderr
    assert run_as(DAEMON.pw_uid, "exec", first["sandbox"], "true").returncode == 0


@pytest.mark.root
@pytest.mark.heavy
def test_five_hundred_users_share_one_stanza(school):
    server, _ = school(students={"groups": [os.getegid()], "per_user": True, "max_rate": "1/h"})

    def ask_as(uid):
        connection = server.connect()
        os.seteuid(uid)
        try:
            connection.connect()
        finally:
            os.seteuid(0)
        with contextlib.closing(connection):
            connection.request("GET", "/v1/status")
            response = connection.getresponse()
            return response.status, json.load(response)

    uids = range(32000, 32500)
    assert [ask_as(uid)[1]["tenants"][0]["name"] for uid in uids] == [
        f"students/uid:{uid}" for uid in uids
    ]
    assert {ask_as(uid)[0] for uid in uids} == {429}


@pytest.mark.root
def test_only_the_listed_users_get_in_and_only_on_the_socket(school):
    server, run_as = school(
        staff={"uids": ["daemon"]},
        students={"groups": [CLASS], "per_user": True},
        web={"keys": [hashed("web")]},
    )

    def tenant_of(*args, **options):
        done = run_as(*args, "status", "--json", **options)
        return json.loads(done.stdout)["tenants"][0]["name"] if done.stdout else done.stderr

    assert tenant_of(DAEMON.pw_uid) == "staff"
    assert tenant_of(BIN.pw_uid) == tenant_of(BIN.pw_uid, groups=[], gid=CLASS) == "students/bin"
    assert f"no tenant lists uid {BIN.pw_uid}" in tenant_of(BIN.pw_uid, groups=[])
    assert "no tenant lists uid 0" in tenant_of(0, groups=[])
    assert "no user of this machine" in tenant_of(165536)
    assert tenant_of(BIN.pw_uid, CORDON_KEY="web") == "web"
    assert "not valid" in tenant_of(BIN.pw_uid, CORDON_KEY="wrong")
    assert "needs a key" in tenant_of(BIN.pw_uid, url=re.search(r"http://\S+", server.log)[0])


@pytest.mark.root
def test_a_profile_can_mount_its_callers_own_directory(school, folder):
    for user in (DAEMON, BIN):
        (folder / user.pw_name).mkdir(0o700)
        os.chown(folder / user.pw_name, user.pw_uid, user.pw_gid)
    (folder / "sys").symlink_to(folder / "bin")
    mount = {"host": f"{folder}/{{user}}", "path": "/home/{user}", "writable": True}
    _, run_as = school(
        {"user": "{user}", "mounts": [mount], "cwd": "/home/{user}"},
        students={"groups": [CLASS], "per_user": True},
    )
    for user in (DAEMON, BIN):
        done = run_as(user.pw_uid, "run", "sh", "-c", "touch mine; id -u; ls /home")
        homes = sorted(["cordon", user.pw_name])
        assert done.stdout.split() == [str(user.pw_uid), *homes], done.stderr
        assert (folder / user.pw_name / "mine").stat().st_uid == user.pw_uid
    assert "symbolic link" in run_as(SYS.pw_uid, "run", "true").stderr
    assert "never as root" in run_as(0, "run", "true").stderr
    assert "has no name" in run_as(32000, "run", "true").stderr


@pytest.fixture
def pair(local):
    keys = {"keys": [hashed("a"), hashed("a-next")], "admin": True}
    return local.policy(tools=["all", "run_code"]) | tenants(a=keys, b={})


def mint(sandbox, **fields):
    minted = sandbox.request("POST", "/tokens", fields).ok()
    assert minted["sandbox"] == sandbox.id
    return Client(sandbox.client.url, minted["token"])


def test_a_token_is_good_for_its_sandbox_and_nothing_else(serve, pair):
    owner = serve(pair).with_key("a")
    lent, other = owner.create(name="lent"), owner.create(name="default")
    browser = mint(lent)
    there = Sandbox(browser, "lent")
    there.put("note", b"hello").ok()
    assert there.out("cat note") == "hello"
    assert "hello" in Tools(browser).text("read_file", path="note")
    assert "run_code" in Tools(owner).names() and "run_code" not in Tools(browser).names()
    assert [each["id"] for each in browser.sandboxes()] == [lent.id]

    for target in (other.id, "default"):
        Sandbox(browser, target).request("POST", "/exec", {"command": "true"}).refused(404)
        Sandbox(browser, target).request("GET").refused(404)
        Sandbox(browser, target).get("x").refused(404)
    assert Tools(browser, X_Cordon_Sandbox="new").post("get_info").status == 404
    for method, path in [
        ("POST", "/v1/sandboxes"),
        ("DELETE", lent.path),
        ("POST", lent.path + "/tokens"),
        ("POST", lent.path + "/renew"),
        ("GET", "/v1/sandboxes?all=true"),
        ("GET", "/v1/status"),
        ("GET", "/metrics"),
        ("POST", "/v1/gc"),
    ]:
        browser.request(method, path).refused(403)
    browser.run("true").refused(403, "token")

    stream = other.stream("sleep 60")
    job = f"{other.path}/jobs/{stream.until('start')['id']}"
    browser.request("DELETE", job).refused(404)
    owner.request("DELETE", job).ok()

    lent.request("DELETE").ok()
    owner.create(name="lent")
    there.request("GET").refused(404)
    assert Tools(browser).post("get_info").status == 404
    assert len(owner.sandboxes()) == 2


def test_a_token_expires_and_cannot_be_altered(serve, pair, clock):
    server = serve(pair)
    sandbox = server.with_key("a").create()
    good, brief = mint(sandbox), mint(sandbox, ttl_ms=1)
    brief.request("GET", sandbox.path).ok()
    clock.skip(0.001)
    brief.request("GET", sandbox.path).refused(401, "expired")
    good.request("GET", sandbox.path).ok()
    for at in range(len("cordon-token-"), len(good.key), 7):
        altered = good.key[:at] + ("B" if good.key[at] == "A" else "A") + good.key[at + 1 :]
        server.with_key(altered).request("GET", sandbox.path).refused(401)
    serve(pair).with_key(good.key).request("GET", "/v1/sandboxes").refused(401)
    sandbox.request("POST", "/tokens", {"ttl_ms": 3600001}).refused(403, "1h")
    Sandbox(server.with_key("b"), sandbox.id).request("POST", "/tokens").refused(404)


def test_a_keyless_server_mints_no_token(local, serve):
    serve(local.policy()).create().request("POST", "/tokens").refused(403, "needs no key")


def test_the_token_command(serve, pair):
    owner = serve(pair).with_key("a")
    owner.create(name="work")
    token = owner.cordon("token", "--ttl", "1m", "work").stdout.strip()
    assert Client(owner.url, token).cordon("exec", "work", "echo", "in").stdout == "in\n"


def test_a_revoked_key_stops_at_once_with_its_tokens_and_jobs(serve, pair):
    server = serve(pair)
    old, new = server.with_key("a"), server.with_key("a-next")
    sandbox, bystander = Sandbox(old, new.create().id), server.with_key("b").create()
    old_token, new_token = mint(sandbox), mint(Sandbox(new, sandbox.id))
    doomed = [
        Sandbox(each, sandbox.id).stream("exec tail -f /dev/null") for each in (old, old_token)
    ]
    waiting = "until [ -e go ]; do sleep 0.02; done; echo done"
    spared = [Sandbox(new, sandbox.id).stream(waiting), bystander.stream(waiting)]
    kept_open = old.send("GET", "/v1/sandboxes")
    assert kept_open.getresponse().read()

    pair["tenants"]["a"]["keys"] = [hashed("a-next")]
    assert "reloaded" in server.reload(pair)
    for stream in doomed:
        assert stream.until("error")["error"]["code"] == "unauthenticated"
    for client in (old, old_token):
        client.request("GET", sandbox.path).refused(401)
    kept_open.request("GET", "/v1/sandboxes", headers={"Authorization": "Bearer a"})
    assert kept_open.getresponse().status == 401

    survivor = Sandbox(new_token, sandbox.id)
    wait_until(lambda: "tail" not in survivor.commands())
    for each in (survivor, bystander):
        each.out("touch go")
    assert [stream.until("result")["exit_code"] for stream in spared] == [0, 0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tenants": {"a": {"max_sandbox": 1}}}, "policy.yaml:1: max_sandbox: unknown key"),
        ({"listen": ["127.0.0.1:1"]}, "stopping and starting the server can change `listen`"),
        ({"state_dir": "/nonexistent"}, "stopping and starting the server can change `state_dir`"),
        ({"uid_range": "70000-70010"}, "stopping and starting the server can change `uid_range`"),
        # The default on a host, but not for pods.
        ({"uid_range": "40000-59999"}, "stopping and starting the server can change `uid_range`"),
        ({"tenants": None}, "whether there are `tenants`"),
    ],
)
def test_a_bad_policy_is_refused_and_the_old_one_stays(serve, pair, change, words):
    server = serve(pair)
    admin = server.with_key("a")
    sandbox = admin.create()
    assert words in server.reload({k: v for k, v in (pair | change).items() if v is not None})
    assert sandbox.out("echo still") == "still\n"
    server.request("GET", "/v1/sandboxes").refused(401)
    assert "older policy is in force" in admin.cordon("status").stderr
    assert "reloaded" in server.reload(pair)
    assert admin.cordon("status").stderr == ""
    actions = [line["action"] for line in server.audit("server")]
    assert actions == ["start", "reload_refused", "reload"]


def test_a_missing_or_open_policy_file_is_refused(serve, pair):
    server = serve(pair)
    server.policy_path.chmod(0o666)
    assert "any user can rewrite" in server.reload()
    server.policy_path.unlink()
    assert "No such file" in server.reload()
    os.mkfifo(server.policy_path)
    assert "not a regular file" in server.reload()
    assert server.with_key("a").sandboxes() == []


def test_a_reload_binds_what_is_already_there(local, serve):
    profiles = {"default": local.profile(), "extra": local.profile()}
    both = {"profiles": ["default", "extra"]}
    server = serve({"profiles": profiles} | tenants(a=both, b={}))
    a, b = server.with_key("a"), server.with_key("b")
    kept, withdrawn = a.create(), a.create(profile="extra").stream("sleep 60")
    orphan = b.create()
    origin = {"Origin": "https://app.example.com"}
    a.request("GET", "/v1/sandboxes", None, origin).refused(403)

    profiles["default"] = local.profile(max_timeout="5s")
    changes = tenants(a={"max_sandboxes": 1}, c={}) | {"origins": [origin["Origin"]]}
    server.reload({"profiles": profiles} | changes)
    assert "no longer allows" in withdrawn.until("result")["message"]
    kept.request("POST", "/exec", {"command": "true", "timeout_ms": 6000}).refused(403, "5s")
    a.run("true").refused(429, "max_sandboxes")
    a.request("GET", "/v1/sandboxes", None, origin).ok()
    assert server.with_key("c").run("echo new").ok()["stdout"] == "new\n"
    assert orphan.id in [line["sandbox"] for line in server.audit("end")]

    server.reload({"profiles": profiles} | tenants(b={}))
    assert b.sandboxes() == [] and b.quota("sandboxes")["used"] == 0


def test_only_an_admin_manages_other_tenants_sandboxes(serve, pair):
    server = serve(pair)
    admin, b = server.with_key("a"), server.with_key("b")
    own, theirs = admin.create(), b.create()
    for method, path in [("GET", "/v1/sandboxes?all=true"), ("GET", "/v1/status?all=true")]:
        b.request(method, path).refused(403, "admin")
    b.request("GET", "/metrics").refused(403, "admin")
    b.request("POST", "/v1/gc").refused(403, "admin")
    b.request("DELETE", own.path).refused(404)
    assert "host" not in b.request("GET", "/v1/status").ok()

    rows = [line.split()[:2] for line in admin.cordon("ls", "--all").stdout.splitlines()]
    assert rows == [["TENANT", "ID"], ["a", own.id], ["b", theirs.id]]
    assert [each["id"] for each in admin.sandboxes()] == [own.id]
    Sandbox(admin, theirs.id).request("POST", "/exec", {"command": "true"}).refused(404)
    Sandbox(admin, theirs.id).request("POST", "/tokens").refused(404)
    stream = theirs.stream("sleep 60")
    assert admin.cordon("rm", theirs.id).returncode == 0
    assert "by an administrator" in stream.until("result")["message"]
    [line] = server.audit("remove")
    assert (line["tenant"], line["owner"]) == ("a", "b")


def test_a_stranger_cannot_claim_a_uid_in_a_header(local, serve):
    server = serve(local.policy() | {"tenants": {"me": {"uids": [os.geteuid()]}}})
    assert "need a unix: address" in wait_until(lambda: "tenant me" in server.log and server.log)
    for key in [f"uid:{os.geteuid()}", "cordon-token-", "me"]:
        server.with_key(key).request("GET", "/v1/status").refused(401)


@pytest.mark.root
def test_the_manuals_policy_gives_two_tenants(serve, folder, bin_copy):
    policy = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/operations.md").read_text(), re.DOTALL)[
        1
    ]
    for theirs, ours in [
        ("sha256:HASH", hashed("web")),
        ("[students]", f"[{CLASS}]"),
        ("/run/cordon", str(folder)),
        (":7420", ":0"),
        ("/var/lib/cordon", f"{folder}/state"),
    ]:
        assert theirs in policy
        policy = policy.replace(theirs, ours)
    (folder / "policy.yaml").write_text(policy)
    server = serve(flags=["--policy", folder / "policy.yaml"])
    student = {"user": BIN.pw_uid, "extra_groups": [CLASS], "bin_dir": bin_copy, "cwd": "/"}
    assert server.cordon("create", "--name", "work", **student).returncode == 0
    assert server.with_key("web").run("echo hello").ok()["stdout"] == "hello\n"
    assert server.with_key("web").sandboxes() == []
    assert names_in(server.cordon("ls", "--all", "--json")) == [("students/bin", "work")]


@pytest.mark.root
@pytest.mark.parametrize(
    ("uid", "flags", "is_served"),
    [(BIN.pw_uid, [], True), (BIN.pw_uid, ["--backend=local"], False), (0, [], False)],
)
def test_run_finds_the_systems_server(school, folder, bin_copy, uid, flags, is_served):
    server, _ = school(students={"groups": [CLASS], "per_user": True})
    script = 'mount -t tmpfs tmpfs /run && mkdir /run/cordon && ln -s "$0" /run/cordon/cordon.sock'
    user = ["setpriv", f"--reuid={uid}", f"--regid={CLASS}", "--clear-groups"]
    command = ["unshare", "--mount", "sh", "-c", script + ' && exec "$@"', folder / "socket", *user]
    command += [bin_copy / "cordon", "run", *flags, "echo", "ran"]
    env = environment(DOCKER_HOST=f"unix://{folder}/absent")
    done = subprocess.run(command, env=env, cwd="/", input="", capture_output=True, text=True)
    assert done.stdout == "ran\n", done.stderr
    assert len(server.audit("job")) == is_served


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_an_open_feed_ends_with_its_credential(serve, pair, clock, ending):
    clock.govern("supervisor")
    server = serve(pair)
    sandbox = server.with_key("a-next").create()
    stream = sandbox.stream("cat", stdin_open=True)
    path = f"{sandbox.path}/jobs/{stream.until('start')['id']}/stdin"
    feeder = server.with_key("a") if ending == "revoked" else mint(sandbox, ttl_ms=3000)
    feed = feeder.send("POST", path, b"1", {"Content-Length": 3})
    assert stream.until("stdout")["data"] == "1"
    server.reload(pair)
    feed.send(b"2")
    assert stream.until("stdout")["data"] == "2"

    if ending == "revoked":
        pair["tenants"]["a"]["keys"] = [hashed("a-next")]
        server.reload(pair)
    else:
        clock.skip(3)
    wait_until(lambda: feeder.request("GET", sandbox.path).status == 401)
    feed.send(b"3")
    assert feed.getresponse().status == 401
    sandbox.client.request("POST", path + "?eof=true", b"4").ok()
    assert stream.until("stdout")["data"] == "4"


@pytest.mark.root
def test_a_uid_that_passes_to_someone_else_brings_nothing_with_it(
    local, serve, folder, bin_copy, clock
):
    passwd, usual = folder / "passwd", Path("/etc/passwd").read_text()

    def name_it(name):
        passwd.write_text(usual + (f"{name}:x:32000:32000::/:/bin/sh\n" if name else ""))
        clock.skip(1.1)

    def see_our_passwd():
        libc = ctypes.CDLL(None)
        new_namespace, bind, private_below = 0x20000, 0x1000, 0x44000
        assert libc.unshare(new_namespace) == libc.mount(b"", b"/", b"", private_below, None) == 0
        assert libc.mount(bytes(passwd), b"/etc/passwd", b"", bind, None) == 0

    def as_user(*args):
        return server.cordon(*args, user=32000, extra_groups=[CLASS], bin_dir=bin_copy, cwd="/")

    name_it("ada")
    stanzas = {"students": {"groups": [CLASS], "per_user": True}}
    policy = local.policy() | {"tenants": stanzas, "listen": [f"unix:{folder}/socket"]}
    server = serve(policy, preexec_fn=see_our_passwd)
    as_user("create", "--name=work")
    name_it(None)
    server.reload()
    assert names_in(as_user("ls", "--json")) == [("students/ada", "work")]
    name_it("bob")
    assert "no sandbox" in as_user("exec", "work", "true").stderr
    as_user("create", "--name=new")
    server.reload()
    assert names_in(as_user("ls", "--json")) == [("students/bob", "new")]
    assert [line["tenant"] for line in server.audit("end")] == ["students/ada"]
