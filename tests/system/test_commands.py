"""The command as a server's client: create, ls, exec, cp and rm; and policy check."""

import json
import os
import subprocess

import pytest

from rig.host import BIN, ROOT, cordon


def ok(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_sandboxs_life(backend, server):
    limit = [] if backend.is_attached else ["--disk=128m"]
    sandbox_id = ok(server.cordon("create", "--name", "work", *limit)).strip()
    heading, row = ok(server.cordon("ls")).splitlines()
    assert heading.split()[:2] == ["ID", "NAME"] and row.split()[:2] == [sandbox_id, "work"]
    [shown] = json.loads(ok(server.cordon("ls", "--json")))["sandboxes"]
    assert shown["limits"] is None if backend.is_attached else shown["limits"]["disk"] == 1 << 27

    ok(server.cordon("exec", "work", "--", "sh", "-c", "cat > kept", input="text"))
    done = server.cordon("exec", sandbox_id, "sh", "-c", "cat kept; exit 42")
    assert (done.stdout, done.returncode) == ("text", 42)

    done = server.cordon("rm", "missing", "work")
    assert done.returncode == 125 and "missing" in done.stderr
    assert server.sandboxes() == []


def test_run_on_a_server_can_only_tighten(server):
    assert ok(server.cordon("run", "--disk=64m", "echo", "hi")) == "hi\n"
    for flag, words in [
        ("--memory=1g", "512 MiB"),
        ("--timeout=none", "none is over this profile's limit of 1h"),
        ("--mount=.", "policy"),
        ("--user=0", "policy"),
    ]:
        done = server.cordon("run", flag, "echo", "hi")
        assert (done.returncode, done.stdout) == (125, "") and words in done.stderr


def test_a_missing_server_gets_its_remedy(folder):
    done = cordon("ls", env={"CORDON_URL": f"unix:{folder}/none"})
    assert done.returncode == 125 and "cordon serve" in done.stderr


def test_serve_with_no_policy_takes_runs_flags(backend, serve, folder):
    (folder / "file").write_text("seen ")
    flags = [
        *backend.flags,
        "--port=0",
        f"--mount={folder}:/data",
        "--env=A=1",
        "--env=B",
        "--cwd=/data",
    ]
    server = serve(flags=flags, env=backend.env | {"B": "2", "CORDON_KEY": "secret"})
    server.run("true").refused(401)
    assert server.with_key("secret").run("cat file; echo $A$B").ok()["stdout"] == "seen 12\n"


def test_a_tree_goes_in_and_out_unchanged(sandbox, folder):
    tree = folder / "tree"
    deep = tree / ("d" * 120) / ("é " * 40)
    deep.parent.mkdir(parents=True)
    deep.write_bytes(os.urandom(100_000))
    (tree / "empty").mkdir()
    (tree / "run").write_text("#!/bin/sh\necho ran")
    (tree / "run").chmod(0o755)
    os.utime(tree / "run", (1e9, 1e9))
    (deep.parent / "link").symlink_to("../run")
    with (tree / "sparse").open("wb") as sparse:
        sparse.truncate(1 << 20)

    ok(sandbox.client.cordon("cp", tree, f"{sandbox.id}:"))
    assert sandbox.out("tree/run") == "ran\n"
    ok(sandbox.client.cordon("cp", f"{sandbox.id}:tree", folder / "back"))
    subprocess.run(["diff", "-r", "--no-dereference", tree, folder / "back"], check=True)
    back = (folder / "back/run").stat()
    assert (back.st_mode & 0o777, back.st_mtime) == (0o755, 1e9)


def test_targets_are_chosen_as_cp_chooses_them(sandbox, folder):
    def cp(source, target, **options):
        operands = (each.replace("@", sandbox.id) for each in (source, target))
        return sandbox.client.cordon("cp", *operands, cwd=folder, **options)

    (folder / "dir").mkdir()
    (folder / "dir/a").write_text("A")
    for target in ["@:renamed", "@:/tmp", "@:new/"]:
        ok(cp("dir/a", target))
    ok(cp("dir/.", "@:contents"))
    ok(cp("-", "@:piped", input="A"))
    assert sandbox.out("cat renamed /tmp/a new/a contents/a piped") == "AAAAA"

    ok(cp("@:renamed", "dir"))
    ok(cp("@:renamed", "other"))
    ok(cp("@:contents/.", "."))
    assert [(folder / name).read_text() for name in ["dir/renamed", "other", "a"]] == ["A"] * 3
    assert ok(cp("@:piped", "-")) == "A"

    for source, target, words in [
        ("@:missing", ".", "missing: No such file"),
        ("missing", "@:", "missing: No such file"),
        ("dir", "@:/usr/x", "Read-only"),
        ("@:piped", "no/such/", "no/such"),
        ("dir", "nobody:", "no sandbox"),
        ("a", "b", "SANDBOX:PATH"),
    ]:
        done = cp(source, target)
        assert done.returncode == 125 and words in done.stderr, done.stderr


def test_what_comes_out_cannot_write_outside_the_target(sandbox, folder):
    outside, target = folder / "outside", folder / "target"
    outside.mkdir()
    (outside / "victim").write_text("safe")
    sandbox.out(
        f"mkdir out; cd out; ln -s {outside} absolute; ln -s ../outside relative; mkfifo fifo;"
        "echo x > fine; chmod 4755 fine; ln -s fine inside"
    )
    done = sandbox.client.cordon("cp", f"{sandbox.id}:out", target)
    assert done.returncode == 1 and done.stderr.count("left out") == 3
    assert sorted(os.listdir(target)) == ["fine", "inside"]
    assert (target / "fine").stat().st_mode & 0o7777 == 0o755

    # Links that the user already has there are not followed either.
    (target / "file").symlink_to(outside / "victim")
    (target / "sub").symlink_to(outside)
    sandbox.out("rm -r out; mkdir -p out/sub; echo owned | tee out/file out/sub/victim")
    assert sandbox.client.cordon("cp", f"{sandbox.id}:out/.", target).returncode == 125
    assert (outside / "victim").read_text() == "safe"
    assert (target / "sub/victim").read_text() == "safe"


@pytest.mark.parametrize(
    "path", sorted((ROOT / "policy").glob("*.yaml")), ids=lambda path: path.name
)
def test_shipped_policies_are_valid_however_they_are_saved(path, folder):
    expected = ok(cordon("policy", "check", path)).splitlines()[1:]
    assert any(line.startswith("profile default") for line in expected)
    text = "# naïve ☃\n" + path.read_text().replace("\n", "\r\n")
    for encoding in ["utf-8-sig", "utf-16"]:
        (folder / "saved.yaml").write_bytes(text.encode(encoding))
        assert ok(cordon("policy", "check", folder / "saved.yaml")).splitlines()[1:] == expected


def test_a_bad_policy_is_refused_with_its_line(folder):
    policy = folder / "policy.yaml"
    policy.write_text("version: 1\nprofiles:\n  default:\n    backend: local\n    memmory: 1g\n")
    for command in [
        ["policy", "check", policy],
        ["serve", "--policy", policy],
        ["run", "--policy", policy, "true"],
    ]:
        done = cordon(*command)
        message = f'cordon: {policy}:5: memmory: unknown key; the nearest valid one is "memory"\n'
        assert (done.returncode, done.stderr) == (125, message)

    policy.write_text("version: 1\nuid_range: 65000-65535\nprofiles: {default: {images: [x]}}")
    assert "nobody" in cordon("policy", "check", policy).stderr
    policy.chmod(0o666)
    assert "chmod" in cordon("policy", "check", policy).stderr


@pytest.mark.root
@pytest.mark.parametrize(("uid", "images", "status"), [(0, "[x]", 125), (-1, "[x]", 0), (0, "", 0)])
def test_no_account_may_have_an_id_of_the_images(folder, uid, images, status):
    passwd, policy = folder / "passwd", folder / "policy.yaml"
    passwd.write_text(f"root:x:0:0::/:\nada:x:{0x78000000 + uid}:0::/:\n")
    profile = f"backend: local, images: {images}" if images else "backend: local"
    policy.write_text(f"version: 1\nprofiles: {{default: {{{profile}}}}}")
    script = f"mount --bind {passwd} /etc/passwd; exec {BIN}/cordon policy check {policy}"
    done = subprocess.run(["unshare", "-m", "sh", "-ec", script], capture_output=True, text=True)
    assert (done.returncode, "user ada has the number" in done.stderr) == (status, bool(status))


def test_policy_check_shows_what_weakens_a_profile(folder):
    pod = {"backend": "kubernetes", "images": ["i"], "runner_image": "r"}
    weak = pod | {"loopback": "any", "allow_unenforced": ["pids", "network"]}
    (folder / "policy").write_text(json.dumps({"version": 1, "profiles": {"a": pod, "b": weak}}))
    lines = ok(cordon("policy", "check", folder / "policy")).splitlines()
    plain, weakened = [line for line in lines if line.startswith("profile ")]
    assert plain.endswith("; namespace cordon-sandboxes")
    assert weakened.endswith("; loopback any; allow_unenforced pids, network")


@pytest.mark.parametrize(
    "flag, words",
    [("--backend=k8s", "local, vm, kubernetes"), ("--runner-image=r", "--backend=kubernetes")],
)
def test_a_mistaken_backend_is_told_the_right_one(flag, words):
    done = cordon("run", flag, "true")
    assert done.returncode == 125 and words in done.stderr
