"""The audit log, and the command that reads it."""

import json
import subprocess

import pytest

from rig.host import IS_ROOT, ROOT, cordon, wait_until
from rig.server import Client, Sandbox, hashed, tenants
from rig.tools import Tools

# As the first release wrote it. Every later one must read it whole.
VERSION_1 = ROOT / "tests/stored/audit-1.jsonl"


@pytest.fixture
def audited(local, serve):
    return serve(local.policy() | tenants(alice={"max_rate": "none"}, bob={}))


def without(line, *names):
    assert all(name in line for name in names), line
    return {key: value for key, value in line.items() if key not in names}


def test_a_job_is_told_from_decision_to_end(backend, serve):
    server = serve(backend.policy() | tenants(alice={}))
    server.with_key("alice").run(argv=["sh", "-c", "cat; exit 3"], stdin="12345", env={"A": "b"})
    lines = server.audit("create", "ready", "job", "result", "end")
    assert [line["event"] for line in lines] == ["create", "ready", "job", "result", "end"]
    assert len({(line["v"], line["tenant"], line["sandbox"]) for line in lines}) == 1
    create, ready, job, result, end = (
        without(line, "v", "time", "event", "tenant", "sandbox") for line in lines
    )
    via = "key:" + hashed("alice")[7:15]
    assert (create["via"], create["profile"], create["backend"]) == (via, "default", backend.name)
    if not backend.is_attached:
        # Only a VM's disk is not shared with /tmp.
        disk = (256 if backend.name == "vm" else 320) << 20
        assert create["limits"] == {"memory": 512 << 20, "cpus": 1, "pids": 128, "disk": disk}
    if "images" in backend.settings:
        image = backend.settings["images"][0]
        assert image in create["image"]
        if backend.store:
            assert ready["image_id"] in cordon("image", "ls", "--json", env=backend.env).stdout
            assert ready["image_id"].startswith("sha256:")
        else:
            assert ready["image_id"].endswith(backend.engine.image_id(image))
    argv = ["sh", "-c", "cat; exit 3"]
    assert job == {"via": via, "call": 1, "timeout_ms": 60000, "argv": argv, "env": ["A"]}
    ending = {"call": 1, "status": "exited", "exit_code": 3, "bytes_in": 5, "bytes_out": 5}
    assert without(result, "cpu_ms", "max_rss_bytes", "wall_ms") == ending
    assert end["was_ready"] is True
    assert server.audit_path.stat().st_mode & 0o777 == 0o600


def test_no_secret_reaches_the_log(local, serve):
    policy = local.policy(env={"FIXED": "SECRET"}, env_allow=["PASSED"], tools=["all", "run_code"])
    stanzas = {"tenants": {"alice": {"keys": [hashed("SECRET-key")]}}}
    server = serve(policy | stanzas, env={"PASSED": "SECRET"})
    alice = server.with_key("SECRET-key")
    sandbox = alice.create(name="default", files={"first": "SECRET"})
    assert "SECRET" in sandbox.out("env; cat - first", env={"GIVEN": "a=SECRET"}, stdin="SECRET")
    sandbox.request(
        "POST", "/exec", {"command": "x", "env": {"A": "SECRET"}, "timeout_ms": 1 << 40}
    )
    sandbox.put("second", b"SECRET").ok()
    sandbox.get("second")
    sandbox.put(".", b"SECRET" * 200, "archive").refused(400)
    tools = Tools(alice)
    tools.write({"third": "SECRET"})
    tools.call("edit_file", path="third", edits=[{"old_text": "SECRET", "new_text": "SECRET2"}])
    assert "SECRET" in tools.text("run_code", language="python", source="print('SECRET')")
    token = sandbox.request("POST", "/tokens").ok()["token"]
    Sandbox(Client(server.url, token), sandbox.id).out("true")
    server.with_key("SECRET-wrong").run("true").refused(401)

    text = server.audit_path.read_text()
    assert "SECRET" not in text and token[20:40] not in text
    assert hashed("SECRET-wrong")[7:16] not in text
    assert all(word in text for word in ["GIVEN", "second", "edit_file", '"token":true'])


def test_a_command_stays_data_and_a_line_stays_short(audited):
    sandbox = audited.with_key("alice").create()
    forged = '"]}\n{"v":1,"event":"forged"}\r\x1b[2J\x7f\u2028\U0001f600'
    sandbox.exec(argv=["true", forged])
    for filler in ["x", "\x01", "\U0001f600", '"']:
        sandbox.exec(argv=["true", filler * 20000], cwd="/" * 4000)
        sandbox.exec(argv=["true"] + [filler] * 3000, env={f"N{i}": "" for i in range(1000)})
        sandbox.request("POST", "/exec", {"argv": [filler * 9000], "timeout_ms": 1 << 40})
    raw = audited.audit_path.read_bytes()
    assert raw.isascii() and max(map(len, raw.splitlines(keepends=True))) <= 4096
    first, *long = audited.audit("job", "refused")
    assert first["argv"] == ["true", forged] and "cut" not in first
    assert [line["cut"] for line in long] == [True] * 12
    shown = cordon("audit", audited.audit_path).stdout
    assert len(shown.splitlines()) == len(raw.splitlines()) - len(audited.audit("continued"))
    assert shown.replace("\n", "").isprintable()


def test_refusals_are_listed_but_repeated_401s_and_429s_are_counted(local, serve):
    server = serve(local.policy() | tenants(alice={}, bob={"max_rate": "1/h"}))
    for _ in range(2):
        server.with_key("alice").run("true", profile="other").refused(403)
    for attempt in range(300):
        server.with_key(f"guess-{attempt}").request("GET", "/v1/sandboxes").refused(401)
        server.with_key("bob").request("GET", "/v1/sandboxes")
    server.stop()
    assert [(line.get("tenant"), line["code"]) for line in server.audit("refused")] == [
        ("alice", "denied"),
        ("alice", "denied"),
        (None, "unauthenticated"),
        ("bob", "over_quota"),
    ]
    assert [without(line, "v", "time", "event") for line in server.audit("repeated")] == [
        {"unauthenticated": 299},
        {"tenant": "bob", "over_quota": 298},
    ]


def flood(sandbox):
    """Returns the first refusal of the longest lines that a tenant can cause."""
    for _ in range(1000):
        reply = sandbox.request("POST", "/exec", {"argv": ["true", "x" * 4000]})
        if reply.status != 200:
            return reply
    raise AssertionError("it was never refused")


def test_a_tenant_cannot_write_more_than_max_audit(local, serve):
    server = serve(local.policy() | tenants(hog={"max_audit": "64k"}, bob={}))
    hog = server.with_key("hog")
    sandbox = hog.create()
    refusal = flood(sandbox)
    refusal.refused(429, "max_audit")
    assert int(refusal.headers["Retry-After"]) >= 1
    for _ in range(300):
        hog.request("GET", "/v1/sandboxes/" + "x" * 64).refused(404)
    assert server.audit_path.stat().st_size < 72 << 10
    sandbox.request("DELETE").ok()
    server.with_key("bob").run("true").ok()


@pytest.fixture
def small_disk(folder):
    disk = folder / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m,mode=711", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.root
def test_no_tenant_can_fill_a_small_disk_and_a_full_one_stops_new_work(local, small_disk, serve):
    policy = local.policy() | tenants(hog={}, ops={"admin": True}) | {"state_dir": str(small_disk)}
    server = serve(policy)
    ops = server.with_key("ops")
    flood(server.with_key("hog").create()).refused(429, "short of room")
    assert server.audit_path.stat().st_size < 256 << 10
    sandbox = ops.create()

    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(1 << 20))
    flood(sandbox).refused(503, "audit log cannot be written", "No space")
    assert "audit log cannot be written" in ops.cordon("status").stderr
    (small_disk / "filler").unlink()
    sandbox.out("true")
    assert cordon("audit", "--event", "lost", server.audit_path).stdout.count("lines=") == 1


def test_nothing_runs_without_its_line(audited):
    alice = audited.with_key("alice")
    sandbox, other = alice.create(), alice.create()
    running = sandbox.stream("sleep 60")
    size = audited.audit_path.stat().st_size
    audited.limit_file_size(size + 20)

    sandbox.request("POST", "/exec", {"command": "touch ran"}).refused(503, "audit log")
    sandbox.put("ran", b"").refused(503, "audit log")
    for path in ["/v1/sandboxes", sandbox.path + "/tokens", sandbox.path + "/renew"]:
        alice.request("POST", path).refused(503, "audit log")
    sandbox.request("DELETE", f"/jobs/{running.until('start')['id']}").ok()
    assert running.until("result")["status"] == "cancelled"
    other.request("DELETE").ok()

    audited.limit_file_size("unlimited")
    assert sandbox.out("ls") == ""
    torn, lost, job, _ = audited.audit_path.read_text()[size:].splitlines()
    assert len(torn) == 20 and json.loads(job)["argv"][-1] == "ls"
    assert json.loads(lost)["lines"] == 8
    assert audited.log.count("cannot be written") == audited.log.count("written again") == 1


@pytest.mark.parametrize("way", ["rename", "create", "remove", "truncate"])
def test_the_log_follows_rotation_unprompted(audited, way):
    sandbox = audited.with_key("alice").create()
    sandbox.out("echo before")
    # Only now, since this waits for that job's last line.
    path = audited.audit_path
    if way in ("rename", "create"):
        path.rename(path.with_suffix(".1"))
    if way in ("create", "truncate"):
        path.write_text("")
    if way == "remove":
        path.unlink()
    sandbox.out("echo after")
    assert [line.get("argv", [""])[-1] for line in audited.audit()] == ["echo after", ""]


def test_a_torn_last_line_costs_only_itself(local, serve, folder):
    first = serve(local.policy(), directory=folder)
    first.run("echo one").ok()
    first.stop()
    with first.audit_path.open("a") as log:
        log.write('{"v":1,"time":"20')
    serve(local.policy(), directory=folder).run("echo two").ok()
    done = cordon("audit", "--policy", first.policy_path, "--json")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["argv"][-1] for line in lines if "argv" in line] == ["echo one", "echo two"]
    assert [line["action"] for line in lines if "action" in line] == ["start", "stop", "start"]
    assert done.returncode == 0 and "skipped: 1" in done.stderr


def test_a_log_that_cannot_be_opened_stops_the_start(audited):
    audited.stop()
    audited.audit_path.unlink()
    audited.audit_path.mkdir()
    done = cordon("serve", "--policy", audited.policy_path)
    assert done.returncode == 125 and "audit.jsonl must be a regular file" in done.stderr


def test_the_command_filters(audited):
    work = audited.with_key("alice").create(name="work")
    work.out("echo one")
    audited.with_key("alice").run("echo two").ok()
    audited.with_key("bob").run("echo three").ok()
    wait_until(lambda: len(audited.audit("end")) == 2)

    def commands(*flags):
        done = cordon("audit", "--policy", audited.policy_path, "--event=job", "--json", *flags)
        assert done.returncode == 0, done.stderr
        return [json.loads(line)["argv"][-1].split()[1] for line in done.stdout.splitlines()]

    assert commands() == commands("--since=1h") == ["one", "two", "three"]
    assert commands("--since=2000-01-01T00:00") == ["one", "two", "three"]
    assert commands("--tenant=alice") == ["one", "two"]
    assert commands("--sandbox=work") == commands("--sandbox", work.id) == ["one"]
    assert commands("--tenant=ali") == commands("--since=2999-01-01") == []
    assert "is not one of: server" in cordon("audit", "--event=jobs").stderr
    assert "is not a time" in cordon("audit", "--since=yesterday").stderr
    assert "later Cordon" in cordon("audit", "-", input='{"v":2}\n').stderr


def test_lines_that_were_read_are_shown_before_an_error():
    done = cordon("audit", "--json", VERSION_1, "/no/such")
    assert (done.stdout, done.returncode) == (VERSION_1.read_text(), 125)


def test_a_log_of_version_1_is_read_whole_and_can_be_continued(local, serve, folder):
    stored = VERSION_1.read_text()
    done = cordon("audit", "--json", VERSION_1)
    assert (done.stdout, done.stderr) == (stored, "")
    (folder / "audit.jsonl").write_text(stored)
    server = serve(local.policy() | {"state_dir": str(folder)})
    server.run("true").ok()
    assert server.audit_path.read_text().startswith(stored) and server.audit()[-1]["event"] == "end"


def test_the_command_reads_across_a_rotation(audited):
    sandbox = audited.with_key("alice").create(name="work")
    sandbox.out("true")
    audited.audit_path.rename(f"{audited.audit_path}.1")

    def jobs(*flags):
        done = cordon("audit", "--policy", audited.policy_path, "--event=job", *flags)
        return len(done.stdout.splitlines()), done.stderr

    assert jobs("--sandbox=work") == (1, "")
    sandbox.out("true")
    assert jobs("--sandbox=work") == (2, "")
    assert "TENANT/USER" in jobs("--tenant=ada")[1]
    (audited.state_dir / "audit.jsonl.2.gz").touch()
    assert "older lines are not searched" in jobs()[1]


def test_a_state_dir_that_others_can_write_is_refused(audited):
    audited.stop()
    audited.state_dir.chmod(0o771)
    for command in ["serve", "gc"]:
        done = cordon(command, "--policy", audited.policy_path)
        words = "a group can rewrite it" if IS_ROOT else "that nobody else can write"
        assert done.returncode == 125 and words in done.stderr
