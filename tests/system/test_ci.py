"""`cordon ci run`, as a CI system's step."""

import fcntl
import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rig.host import BIN, BRIEF_S, ROOT, cordon, environment, processes_with, wait_until

TOKEN = "tok-5f3a9c"


@pytest.fixture
def checkout(folder):
    path = folder / "checkout"
    path.mkdir()
    (path / "source").write_text("text\n")
    return path


@pytest.fixture
def homes(folder):
    return {"XDG_CACHE_HOME": str(folder / "cache"), "XDG_STATE_HOME": str(folder / "state")}


@pytest.fixture
def step(local, checkout, homes):
    def run(script, *flags, cwd=checkout, **variables):
        command = ["ci", "run", *flags, "--", "sh", "-c", script]
        return cordon(*command, cwd=cwd, env=homes | variables)

    return run


def git(directory, *args):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *args]
    return subprocess.check_output(command, cwd=directory, text=True, stderr=subprocess.DEVNULL)


def test_a_failure_keeps_its_code_and_its_artifacts(own, step, checkout):
    script = "mkdir -p out/deep; cp source out/deep/copy; echo spoilt >source; echo log; exit 42"
    done = step(script, *own.flags, "--artifact=./out/deep/", "--artifact=not/made", **own.env)
    assert (done.returncode, done.stdout) == (42, "log\n")
    assert "not/made: the job did not make it" in done.stderr and not (checkout / "not").exists()
    assert (checkout / "out/deep/copy").read_text() == (checkout / "source").read_text() == "text\n"


def test_artifacts_come_back_after_a_timeout(step, checkout):
    done = step("echo so far >log; sleep 500", f"--timeout={BRIEF_S}s", "--artifact=log")
    assert done.returncode == 124
    assert (checkout / "log").read_text() == "so far\n"


def test_credentials_stay_outside_and_git_works(step, checkout, folder):
    library = folder / "library"
    git(folder, "init", library)
    git(library, "commit", "--allow-empty", "-m", "library")
    git(checkout, "init", "--initial-branch=config")
    git(checkout, "submodule", "add", library, "vendor/config")
    git(checkout, "add", "source")
    git(checkout, "commit", "-m", "the subject")
    for place in [checkout, checkout / "vendor/config"]:
        for key, value in {
            "remote.origin.url": f"https://ci:{TOKEN}@example.com/@a.git?u=a@b&private_token={TOKEN}",
            "remote.slash.url": f"https://ci:{TOKEN}/x@example.com/a.git",
            "remote.origin.pushurl": f"https://{TOKEN}@example.com/a.git",
            f"remote.https://{TOKEN}@example.com/.promisor": "true",
            "http.https://example.com/.extraheader": f"AUTHORIZATION: basic {TOKEN}",
            f"url.https://{TOKEN}@example.com/.insteadOf": "https://example.com/",
            "credential.helper": f"!echo password={TOKEN}",
            "user.name": 'A "quoted\\ name',
        }.items():
            git(place, "config", key, value)
    for name in [".git/credentials", ".git/logs/HEAD", ".git/FETCH_HEAD", ".git-credentials"]:
        (checkout / name).write_text(TOKEN)
    script = f"""grep -rl {TOKEN} .; git log --format=%s; git remote get-url origin
        git -C vendor/config log --format=%s; git status --short; git config user.name"""
    done = step(script)
    assert done.stdout == 'the subject\nhttps://example.com/@a.git\nlibrary\nA "quoted\\ name\n', (
        done
    )
    control = subprocess.check_output(["grep", "-rl", TOKEN, "."], cwd=checkout)
    assert len(control.split()) == 6
    assert "credentials" in step("true", "--mount=.").stderr


def test_of_git_lfs_only_the_objects_get_in(step, checkout, folder):
    """Its logs have every GIT_ variable, and so whatever was given to `git -c`."""
    git(folder, "init", "library")
    git(folder / "library", "commit", "--allow-empty", "-m", "library")
    git(checkout, "init")
    git(checkout, "submodule", "add", folder / "library", "lfs")
    for place in [".git", ".git/modules/lfs", "own"]:
        for name in ["logs/1.log", "objects/logs/1.log", "objects/ab/cd/abcd"]:
            path = checkout / place / "lfs" / name
            path.parent.mkdir(parents=True)
            path.write_text(TOKEN)
    assert step(f"grep -rl {TOKEN} . | sort; git -C lfs log --format=%s").stdout.split() == [
        "./.git/lfs/objects/ab/cd/abcd",
        "./.git/modules/lfs/lfs/objects/ab/cd/abcd",
        "./own/lfs/logs/1.log",
        "./own/lfs/objects/ab/cd/abcd",
        "./own/lfs/objects/logs/1.log",
        "library",
    ]


def test_only_named_variables_get_in_and_secrets_are_masked(step):
    script = """echo "$PLAIN,$OTHER,$KEY"; printf %.4s "$KEY"; sleep 0.2; echo "${KEY#????}!"
        echo "$KEY" >&2; echo "$LINES" | tail -1; printf tok"""
    variables = {"PLAIN": "in", "OTHER": "out", "KEY": TOKEN, "LINES": "first\nsecond"}
    done = step(script, "--env=PLAIN", "--secret=KEY", "--secret=LINES", **variables)
    assert done.stdout == "in,,***\n***!\n***\ntok" and done.stderr.endswith("***\n")
    assert TOKEN in step(script, "--env=KEY", **variables).stdout
    assert '"stdout": "***\\n"' in step("echo $KEY", "--json", "--secret=KEY", KEY=TOKEN).stdout
    assert step("echo $KEY", "--max-output=6", "--secret=KEY", KEY=TOKEN).stdout == "***"


def test_a_secret_in_our_own_message_is_masked(local, checkout):
    done = cordon("ci", "run", "--secret=KEY", TOKEN, cwd=checkout, env={"KEY": TOKEN})
    assert done.returncode == 127 and "*** is missing" in done.stderr
    script = ["--artifact=out", "sh", "-c", "mkdir out; ln -s /$KEY out/link"]
    done = cordon("ci", "run", "--secret=KEY", *script, cwd=checkout, env={"KEY": TOKEN})
    assert "links to /***," in done.stderr


def test_an_artifact_changes_nothing_outside_itself(step, checkout, folder):
    outside = folder / "outside"
    outside.mkdir()
    for name in ["way", "top"]:
        (checkout / name).symlink_to(outside)
    script = f"""rm way top; mkdir -p out/.git way/in top; touch way/in/f top/f
        touch out/.git/config out/HEAD
        cd out; ln -s {outside} absolute; ln -s ../source up; ln -s tool inside; mkfifo pipe
        touch tool; chmod 6755 tool"""
    done = step(script, "--artifact=out", "--artifact=way/in", "--artifact=top")
    assert done.returncode == 125 and "through a link" in done.stderr
    assert not list(outside.iterdir())
    assert sorted(os.listdir(checkout / "out")) == ["inside", "tool"]
    assert (checkout / "out/tool").stat().st_mode & 0o7777 == 0o755


def test_a_folder_named_head_comes_back(step, checkout):
    done = step("mkdir -p out/head/HEAD; echo made >out/head/HEAD/index.js", "--artifact=out")
    assert done.returncode == 0 and "left out" not in done.stderr
    assert (checkout / "out/head/HEAD/index.js").read_text() == "made\n"


@pytest.mark.parametrize(
    "script", ["truncate -s 600k out/a out/b", "cd out; seq 3000 | xargs touch"]
)
def test_artifacts_are_capped(step, checkout, script):
    done = step(f"mkdir out; {script}", "--artifact=out", "--max-artifacts=1m")
    assert done.returncode == 125 and "--max-artifacts, 1 MiB" in done.stderr
    assert sum(path.stat().st_size + 512 for path in (checkout / "out").iterdir()) <= 1 << 20
    assert step(f"mkdir -p out; {script}", "--artifact=out", "--max-artifacts=2m").returncode == 0


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--artifact=../up", "below the checkout"),
        ("--artifact=/etc/passwd", "below the checkout"),
        ("--artifact=.", "below the checkout"),
        ("--artifact=a/.git/hooks", "outside .git"),
        ("--cache=/var/cache", "below ~"),
        ("--secret=UNSET_ONE", "that is set"),
        ("--secret=A=b", "only a variable's name"),
        ("--sandbox=../up", "letters, digits"),
    ],
)
def test_a_bad_flag_runs_nothing(step, flag, words):
    done = step("echo ran", flag)
    assert (done.returncode, done.stdout) == (125, "") and words in done.stderr


def test_a_cache_is_kept_by_success_and_for_its_key(step, checkout, folder):
    script = "mkdir -p deps ~/.c; echo x >>deps/n; echo y >>~/.c/n; cat deps/n ~/.c/n | tr -d '\\n'"
    flags = ["--cache=deps", f"--cache={folder}/home/.c"]

    def seen(ending="", *more, **options):
        return step(script + ending, *flags, *more, HOME=f"{folder}/home", **options).stdout

    assert [seen(), seen("; false"), seen()] == ["xy", "xxyy", "xxyy"]
    assert not (checkout / "deps").exists()
    (folder / "other").mkdir()
    assert seen(cwd=folder / "other") == seen("", "--cache-key=k") == "xy"
    assert seen("", "--cache-key=k", cwd=folder / "other") == "xxyy"
    done = step("head -c 2M /dev/zero >deps/big", "--cache=deps", "--max-cache=1m")
    assert done.returncode == 0 and "not saved" in done.stderr
    assert step("ls deps", "--cache=deps").stdout == "n\n"


def test_a_cache_never_meets_the_checkouts_files(step, checkout):
    step("mkdir deps; ln -s .. deps/lib; echo kept >deps/f", "--cache=deps")
    (checkout / "deps/lib").mkdir(parents=True)
    (checkout / "deps/lib/source").write_text("other\n")
    done = step("cat source; ls deps", "--cache=deps")
    assert done.stdout == "text\nlib\n" and "has that path already" in done.stderr
    shutil.rmtree(checkout / "deps")
    assert step("cat deps/f", "--cache=deps").stdout == "kept\n"


def test_no_step_starts_on_half_a_checkout_or_on_another(step, local, serve, checkout, folder):
    server = serve(local.policy())
    for number in range(3000):
        (checkout / f"f{number}").touch()
    with ThreadPoolExecutor() as pool:
        steps = [
            pool.submit(step, "ls | wc -l", "--sandbox=job", **server.variables) for _ in "abc"
        ]
    assert [each.result().stdout for each in steps] == ["3001\n"] * 3
    (folder / "other").mkdir()
    refused = step("true", "--sandbox=job", cwd=folder / "other", **server.variables)
    assert refused.returncode == 125 and "another folder" in refused.stderr


def test_a_damaged_cache_is_dropped_and_an_old_one_forgotten(step, folder):
    step("mkdir a b", "--cache=a", "--cache=b")
    for path in folder.glob("cache/cordon/ci-1/*"):
        path.write_text("junk" * 200)
        os.utime(path, (0, 0))
    done = step("true", "--cache=a")
    assert done.returncode == 0 and "not restored" in done.stderr
    assert len(list(folder.glob("cache/cordon/ci-1/*"))) == 1
    assert "not restored" not in step("true", "--cache=a").stderr


@pytest.mark.parametrize("has_server", [False, True])
def test_steps_share_a_sandbox_until_its_end(step, local, serve, homes, folder, has_server):
    variables = serve(local.policy()).variables if has_server else {}
    try:
        assert step("echo made >>source; false", "--sandbox=job", **variables).returncode == 1
        assert step("cat source", "--sandbox=job", **variables).stdout == "text\nmade\n"
        refused = step("echo ran", "--sandbox=job", "--disk=8m", **variables)
        assert refused.returncode == 125 and "cordon ci end job" in refused.stderr
    finally:
        assert cordon("ci", "end", "job", env=homes | variables).returncode == 0
    assert step("cat source", "--sandbox=job", **variables).stdout == "text\n"
    for _ in range(2):
        assert cordon("ci", "end", "job", env=homes | variables).returncode == 0
    wait_until(lambda: not list(folder.glob("state/cordon-ci/*")))


def test_an_end_that_meets_an_ending_session_daemon_leaves_nothing(homes, folder):
    """The test plays the daemon, which holds the lock while it removes the directory."""
    home = folder / "state/cordon-ci/job"
    home.mkdir(0o700, parents=True)
    with ThreadPoolExecutor() as pool, open(home / "owners", "w") as owners:
        fcntl.flock(owners, fcntl.LOCK_EX)
        end = pool.submit(cordon, "ci", "end", "job", env=homes)
        waiter = rf"-> FLOCK .*:{os.fstat(owners.fileno()).st_ino} "
        wait_until(lambda: re.search(waiter, Path("/proc/locks").read_text()))
        shutil.rmtree(home)
    assert end.result().returncode == 0
    assert not home.exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("has_server", [False, True])
def test_cancelling_ends_the_sandbox(local, serve, checkout, has_server, number):
    server, mark = serve(local.policy()), f"500.{os.getpid()}"
    script = f"trap '' TERM INT; setsid sleep {mark} & echo up; wait"
    command = [BIN / "cordon", "ci", "run", *["--sandbox=job"] * has_server, "sh", "-c", script]
    variables = environment(**server.variables if has_server else {})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=checkout, env=variables, **pipes) as process:
        assert process.stdout.readline() == b"up\n"
        wait_until(lambda: processes_with(mark))
        process.send_signal(number)
    assert process.returncode == (-9 if number == signal.SIGKILL else 128 + number)
    wait_until(lambda: not processes_with(mark))
    if has_server and number == signal.SIGKILL:
        assert server.audit("renew")[-1]["ttl_ms"] == 60_000
    elif has_server:
        assert not server.sandboxes()


def test_the_example_for_github_actions(local, checkout, homes):
    workflow = (ROOT / "packaging/ci/github-actions.yml").read_text()
    recipes = "all:\n\tmkdir -p ~/.cache; touch built\ntest:\n\tmkdir reports; cp built reports\n"
    (checkout / "Makefile").write_text(recipes + "\techo $$API_TOKEN\n")
    variables = environment(SANDBOX="gh-1-1-test", CACHE_KEY="a b", API_TOKEN=TOKEN, **homes)
    variables["PATH"] = f"{BIN}:{variables['PATH']}"
    script = "\n".join(re.findall(r"run: (.*)", workflow))
    log = subprocess.check_output(["bash", "-ec", script], cwd=checkout, env=variables, text=True)
    assert log.endswith("***\n") and (checkout / "reports/built").exists()
