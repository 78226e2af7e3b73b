"""A copy is what tar or cp would have made, or it fails."""

import os
import subprocess

import pytest

from rig.host import BIN, MIB, environment
from rig.workspaces import KEPT, image_of, named

TREE = """
mkdir -p src/closed src/empty; echo a > src/a.txt; ln src/a.txt src/hard; ln -s a.txt src/soft
mkfifo src/fifo; truncate -s 3M src/holes; echo end >> src/holes; truncate -s 5M src/holes
echo é > src/é; echo long > src/$(printf '%0150d' 7); echo raw > "src/$(printf '\\377')"
echo x > src/closed/x; chmod 555 src/closed; find src -exec touch -hd @1000000000.25 {} +
"""
OLD = "mkdir -p src/a.txt; echo old > src/empty; echo old > kept; ln -s ../kept src/hard"
SURVEY = "find src kept -type d -printf '%p %m\\n' -o -type f -exec cksum {} + | LC_ALL=C sort"
SURVEY += "; find src -printf '%p %y %m %l %T@\\n' | LC_ALL=C sort; stat -c %h src/hard"


def sh(script, cwd):
    done = subprocess.run(["sh", "-ec", script], cwd=cwd, capture_output=True, check=True)
    return done.stdout.decode(errors="replace")


def test_what_gnu_tar_writes_unpacks_as_it_would(sandbox, folder):
    sh(TREE, folder)
    for index, how in enumerate(["", "-S", "-z", "--format=posix", "--format=posix -S"]):
        sh(f"tar -cf a.tar {how} src src/a.txt; mkdir {index}", folder)
        expected = sh(f"{OLD}; tar -xf ../a.tar; {SURVEY}", folder / str(index))
        sandbox.out(f"mkdir {index}; cd {index}; {OLD}")
        sandbox.put(str(index), (folder / "a.tar").read_bytes(), "archive").ok()
        assert sandbox.out(SURVEY, cwd=str(index)) == expected, how
    sh("chmod -R u+w .", folder)


def test_a_link_that_cannot_be_made_costs_no_file(sandbox, folder):
    sh("echo > a; ln a b; tar -cf a.tar a b; tar --delete -f a.tar a", folder)
    sandbox.put("b", "old").ok()
    sandbox.put(".", (folder / "a.tar").read_bytes(), "archive").refused(404, "linking it to a")
    assert sandbox.out("ls -A; cat b") == "b\nold"


def test_times_keep_their_fractions(server, sandbox, folder):
    sh("mkdir in; touch -d @1000000000.25 in/target; touch -d @1000000000.75 in/source", folder)
    assert server.cordon("cp", folder / "in", f"{sandbox.id}:").returncode == 0
    sandbox.out("test in/source -nt in/target")
    assert server.cordon("cp", f"{sandbox.id}:in", folder / "out").returncode == 0
    assert (folder / "out/source").stat().st_mtime_ns == 1_000_000_000_750_000_000


def test_a_ci_step_sees_which_file_is_newer(local, serve, folder):
    sh("touch -d @1000000000.25 target; touch -d @1000000000.75 source", folder)
    done = serve(local.policy()).cordon(
        "ci", "run", "--", "test", "source", "-nt", "target", cwd=folder
    )
    assert done.returncode == 0, done.stderr


def test_a_tilde_is_the_home(server, sandbox, folder):
    (folder / "rc").write_text("rc\n")
    for target in ["~/.toolrc", "~"]:
        assert server.cordon("cp", folder / "rc", f"{sandbox.id}:{target}").returncode == 0
    sandbox.put("~/put", "put\n").ok()
    assert sandbox.out("ls -A; cat ~/.toolrc ~/rc ~/put") == "rc\nrc\nput\n"
    assert sandbox.get("~/rc").body.decode() == sandbox.out("cat rc", cwd="~")


def test_a_file_and_a_directory_are_not_taken_for_each_other(server, tools, folder):
    for path in ["out/", "out/."]:
        assert "directory" in tools.error("write_file", path=path, content="x")
    tools.write({"file": "kept"})
    assert "cannot replace" in server.cordon("cp", folder, "default:file").stderr
    assert tools.sh("ls; cat file") == "file\nkept"


def test_a_file_that_shrinks_is_a_failure(server, sandbox):
    sandbox.out(f"head -c {100 * MIB} /dev/zero > big")
    command = [BIN / "cordon", "cp", f"{sandbox.id}:big", "-"]
    env = environment(**server.variables)
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        sandbox.out(": > big")
        assert len(process.stdout.read()) < 99 * MIB
    assert process.returncode == 125
    assert sandbox.get("/proc/version").status == 200


@pytest.mark.root
@pytest.mark.usefixtures("loop_devices")
@pytest.mark.parametrize("way", ["sync", "files", "archive"])
def test_what_is_synced_or_acknowledged_survives_a_power_cut(own, serve, folder, way):
    server = serve(own.policy(**KEPT))
    work, content = named(server), os.urandom(50_000).hex()
    (folder / "new").write_text(content)
    if way == "sync":
        work.out("cat > new; sync", stdin=content)
    elif way == "files":
        work.put("new", content).ok()
    else:
        work.put(".", sh("tar -c new", folder), "archive").ok()
    # A copy of the live image is what the disk would hold.
    recover = f"cp {image_of(server)} cut; e2fsck -p cut >&2 || [ $? = 1 ]"
    assert sh(f"{recover}; debugfs -R 'cat files/new' cut", folder) == content


KINDS = {"file": "echo kept >", "directory": "mkdir", "link": "ln -s other", "fifo": "mkfifo"}


@pytest.mark.parametrize("old", KINDS)
def test_cp_replaces_nothing_with_another_type(server, sandbox, folder, old):
    new = "directory" if old == "file" else "file"
    trees = f"mkdir -p old/top new/top; {KINDS[old]} old/top/x; {KINDS[new]} new/top/x"
    survey = "stat -c '%F %s' old/top/x"
    sh(trees, folder), sandbox.out(trees)
    before = sh(survey, folder), sandbox.out(survey)
    box = f"{sandbox.id}:"
    for source, target in [("new/top", f"{box}old"), (f"{box}new/top", "old")]:
        done = server.cordon("cp", source, target, cwd=folder)
        assert done.returncode == 125 and "top/x is a" in done.stderr, done.stderr
    if old == "link":
        done = server.cordon("cp", f"{box}new/top/x", "old/top/x", cwd=folder)
        assert "cannot replace" in done.stderr
    assert (sh(survey, folder), sandbox.out(survey)) == before
