"""What a snapshot and a fork hold."""

import json
import os
import subprocess

import pytest

from rig import trees
from rig.host import IS_ROOT, MIB, wait_until
from rig.snapshots import await_on_disk, delete, on_disk, start, survey
from rig.workspaces import KEPT, release, restart

CHANGES = """
rm -r gone; rm tree/removed; mv moved arrived; echo more >> linked; chmod 600 tightened
rm -r remade; mkdir remade; echo new > remade/new; rm swapped; mkdir swapped; echo 2 > ~/.rc
"""


def test_a_snapshot_keeps_a_tree_and_each_later_change(own, serve, folder):
    server = serve(own.policy())
    first = server.create()
    trees.grow(folder / "tree", seed=1, with_fifos=False)
    archive = subprocess.check_output(["tar", "-cSf-", "--format=posix", "-C", folder, "tree"])
    first.put(".", archive, "archive").ok()
    first.out(
        "mkdir -p gone/d moved/d remade ~/.cache; mkfifo fifo; truncate -s 9m hole; echo 1 >~/.rc\n"
        "for f in gone/d/f moved/d/f remade/old tree/removed linked tightened swapped; do\n"
        "echo $f > $f; done; ln linked tree/twin; ln -s /etc/passwd out; touch /tmp/passing"
    )
    before = survey(first)
    assert before["/workspace/hole"][4] or own.settings.get("runtime")
    second = server.create(snapshot=first.snapshot()["id"])
    assert survey(second) == survey(first) == before
    second.out(f"test ! -e /tmp/passing && set -e; {CHANGES}")
    after = survey(second)
    third = server.create(snapshot=second.snapshot()["id"])
    assert survey(third) == after != before
    assert third.out("cat tree/twin; ls remade arrived/d") == (
        "linked\nmore\narrived/d:\nf\n\nremade:\nnew\n"
    )
    assert survey(first) == before


@pytest.mark.root
def test_a_writable_roots_changes_and_owners_are_kept(local_writable, serve, folder):
    local_writable.furnish(folder)
    server = serve(local_writable.policy(), directory=folder)
    first = server.create()
    first.out(
        "mkdir -p /opt/app; cp /bin/sh /opt/app; chown 33:44 /opt/app/sh; chmod 4750 /opt/app/sh\n"
        "rm /usr/bin/cksum; echo ann:x:1000:1000::/:/bin/sh >> /etc/passwd; touch f; chown 7:8 f"
    )
    [second] = first.fork()
    second.out("rm /usr/bin/tac; mv /opt/app /opt/moved")
    [third] = second.fork()
    assert third.out("stat -c '%u:%g %a' /opt/moved/sh f; id -un 1000; ls /opt") == (
        "33:44 4750\n7:8 644\nann\nmoved\n"
    )
    third.out("test ! -e /usr/bin/cksum && test ! -e /usr/bin/tac && test -e /usr/bin/cat")
    server.create().out("test -e /usr/bin/cksum && test ! -e /opt/app")


WRITER = """
import itertools, os
places = "a", "z", os.environ["HOME"]
files = [os.open(f"{name}/count", os.O_WRONLY | os.O_CREAT) for name in places]
for count in itertools.count():
    for file in files:
        os.pwrite(file, b"%12d" % count, 0)
"""


def test_a_snapshot_is_one_instant(own, serve):
    """The counts are written in turn, so at any instant the first and the last differ by 0 or 1."""
    server = serve(own.policy())
    sandbox = server.create()
    sandbox.out("mkdir a m z; head -c 8m /dev/urandom > m/between")
    sandbox.exec(argv=["python3", "-c", WRITER], background=True)
    look = "cat a/count; cksum m/between >/dev/null; cat z/count ~/count"
    wait_until(lambda: len(sandbox.exec(look)["stdout"].split()) == 3)
    seen = []
    for _ in range(3):
        [fork] = sandbox.fork()
        counts = [int(each) for each in fork.out(look).split()]
        assert counts[0] >= counts[1] >= counts[2] >= counts[0] - 1
        assert fork.commands() == []
        seen.append(counts[0])
        fork.remove()
    assert seen[0] < seen[1] < seen[2]
    # The control: a plain copy sees them at different times.
    wait_until(lambda: len(set(sandbox.out(look).split())) == 3)


def test_jobs_do_not_notice_and_a_stopped_one_stays_stopped(local, serve):
    sandbox = serve(local.policy()).create()
    sandbox.out("sh -c 'echo $$ > pid; kill -STOP $$' >/dev/null 2>&1 &")
    state = "grep State /proc/$(cat pid)/status"
    wait_until(lambda: "stopped" in sandbox.exec(state)["stdout"])
    # A shell with job control reports a child that stops, and goes on without it.
    script = "set -m; echo ready; sh -c 'until test -e go; do sleep 0.01; done'; echo status $?"
    job = sandbox.stream(argv=["bash", "-c", script], terminal={"rows": 24, "columns": 80})
    job.until("stdout")
    for _ in range(3):
        sandbox.snapshot()
    sandbox.out("touch go")
    assert "".join(data["data"] for name, data in job if name == "stdout").strip() == "status 0"
    assert "stopped" in sandbox.out(state)


def test_forks_start_alike_and_go_their_own_ways(own, serve):
    server = serve(own.policy())
    source = server.create(env={"A": "1"}, labels={"user": "ada"}, limits={"memory": "256m"})
    source.out("echo base > f")
    forks = source.fork(count=2)
    for number, fork in enumerate([source, *forks]):
        fork.out(f"echo {number} >> f")
    assert [each.out("cat f; echo $A") for each in [source, *forks]] == [
        f"base\n{number}\n1\n" for number in range(3)
    ]
    shown = forks[0].request("GET").ok()
    assert (shown["labels"], shown["limits"]["memory"]) == ({"user": "ada"}, 256 * MIB)
    assert server.snapshots() == []
    source.remove()
    assert forks[1].out("cat f") == "base\n2\n"
    for fork in forks:
        fork.remove()
    await_on_disk(server)


def test_deleting_harms_nothing_that_was_made_from_it(local, serve):
    server = serve(policy := local.policy())
    first = server.create()
    first.out("echo 1 > one")
    parent = first.snapshot("parent")
    second = server.create(snapshot="parent")
    second.out("echo 2 > two")
    child = second.snapshot("child")
    delete(server, "parent").ok()
    delete(server, parent["id"]).refused(404, "no snapshot")
    start(server, "parent").refused(404, "no snapshot")
    assert [each["name"] for each in server.snapshots()] == ["child"]
    assert second.out("cat one two") == "1\n2\n"
    again = first.snapshot("parent")
    server = restart(serve, server, policy)
    assert [each["id"] for each in server.snapshots()] == [child["id"], again["id"]]
    third = server.create(snapshot="child")
    delete(server, "child").ok()
    assert third.out("cat one two") == "1\n2\n"
    third.remove()
    await_on_disk(server, again)
    assert server.quota("snapshot_bytes")["used"] == again["size_bytes"]


@pytest.mark.parametrize("role", ["restart", "core", "store", "supervisor"])
def test_a_sandbox_holds_its_deleted_snapshot_through_a_restart(local, serve, role):
    server = serve(local.policy())
    first = server.create()
    first.out("echo kept > f")
    taken = first.snapshot()
    second = server.create(snapshot=taken["id"])
    delete(server, taken["id"]).ok()
    server.replace(role)
    server.request("POST", "/v1/gc").ok()
    assert second.out("cat f") == second.fork()[0].out("cat f") == "kept\n"
    assert server.snapshots() == [] and taken["id"] in on_disk(server)


@pytest.mark.root
def test_a_kept_workspace_outlasts_its_snapshot_and_the_server(own, serve, loop_devices):
    server = serve(policy := own.policy(**KEPT))
    first = server.create()
    first.out("echo 1 > f; echo 2 > gone; echo 3 > ~/h")
    first.snapshot("base")
    server.create(name="work", snapshot="base").out("rm gone; echo 4 >> f")
    delete(server, "base").ok()
    server = restart(serve, server, policy)
    work = server.create(name="work")
    assert work.out("ls; cat f ~/h") == "f\n1\n4\n3\n"
    release(work)
    assert work.fork()[0].out("ls; cat f ~/h") == "f\n1\n4\n3\n"


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["local", "local_writable"])
def test_a_chain_of_200_stays_usable(name, request, serve, folder):
    backend = request.getfixturevalue(name)
    backend.furnish(folder)
    server = serve(backend.policy(), directory=folder)
    places = "/workspace ~" + " /etc" * backend.has_writable_root
    sandbox, taken = server.create(), []
    for number in range(200):
        change = (
            f"mkdir -p $p/d; cd $p/d; echo {number} >> log; touch {number}; rm -f ./{number - 2}"
        )
        sandbox.out(f"set -e; for p in {places}; do {change}; done")
        taken.append(sandbox.snapshot()["id"])
        sandbox.remove()
        sandbox = server.create(snapshot=taken[-1])
    for number in 199, 128, 64, 63, 1:
        found = server.create(snapshot=taken[number]).out(
            f"for p in {places}; do ls $p/d; wc -l < $p/d/log; done"
        )
        wanted = [*sorted(map(str, [number - 1, number])), "log", str(number + 1)]
        assert found.split() == wanted * len(places.split())


HOSTILE = r"""
import os, socket, sys
os.symlink(sys.argv[1], "to-folder")
os.symlink(sys.argv[1] + "/canary", "to-file")
os.symlink("../" * 20 + sys.argv[1] + "/canary", "up")
socket.socket(socket.AF_UNIX).bind("socket")
os.mkfifo("fifo")
for name in ["record.json", "layer", "files-whole", ".wh.plain", ".wh..wh..opq", "plain", "a\nb"]:
    open(name, "w").write(name)
os.mkdir("shut"); open("shut/f", "w").write("inside"); os.chmod("shut/f", 0); os.chmod("shut", 0)
os.mkdir("marked")
for key in ["user.overlay.redirect", "user.overlay.opaque", "user.overlay.metacopy"]:
    try:
        os.setxattr("marked", key, b"/../../../..")
    except OSError:
        pass
for _ in range(600):
    os.mkdir("d"); os.chdir("d")
"""


@pytest.mark.parametrize("name", ["local", "docker"])
def test_what_a_snapshot_holds_is_never_followed_or_obeyed(name, request, serve, folder):
    server = serve(request.getfixturevalue(name).policy())
    (folder / "canary").write_text("the host's")
    first = server.create()
    first.out(argv=["python3", "-c", HOSTILE, str(folder)])
    taken = first.snapshot()
    second = server.create(snapshot=taken["id"])
    assert second.out("readlink to-file; stat -c %a shut; chmod 700 shut; stat -c %a shut/f") == (
        f"{folder}/canary\n0\n0\n"
    )
    assert second.out(
        "chmod 600 shut/f; cat shut/f plain .wh.plain; ls marked; find d | wc -l"
    ) == ("insideplain.wh.plain600\n")
    assert second.exec("cat to-file up to-folder/canary")["stdout"] == ""
    assert first.out("stat -c %a shut") == "0\n"
    if IS_ROOT:
        for account in 65534, 65532:
            listing = ["ls", server.state_dir / "snapshots" / taken["id"]]
            assert subprocess.run(listing, user=account, capture_output=True).returncode != 0
    second.remove()
    delete(server, taken["id"]).ok()
    await_on_disk(server)
    assert os.listdir(folder) == ["canary"] and (folder / "canary").read_text() == "the host's"


def test_a_mount_is_left_out(local, serve, folder):
    (folder / "f").write_text("the host's")
    mounted = local.profile(mounts=[{"host": str(folder), "path": "/workspace/data"}])
    server = serve({"profiles": {"default": mounted, "bare": local.profile()}})
    sandbox = server.create()
    sandbox.out("cp data/f copy")
    taken = sandbox.snapshot()["id"]
    assert server.create(snapshot=taken).out("cat data/f copy") == "the host's" * 2
    assert server.create(snapshot=taken, profile="bare").out("find . -type f") == "./copy\n"


def test_the_commands(local, serve):
    server = serve(local.policy())
    server.create(name="work").out("echo ready > f")
    taken = server.cordon("snapshot", "create", "--name=base", "work").stdout.strip()
    header, row = map(str.split, server.cordon("snapshot", "ls").stdout.splitlines())
    assert (header[:2], row[:3]) == (["ID", "NAME"], [taken, "base", "default"])
    assert json.loads(server.cordon("snapshot", "ls", "--json").stdout) == {
        "snapshots": server.snapshots()
    }
    assert server.cordon("run", "--snapshot=base", "cat", "f").stdout == "ready\n"
    made = server.cordon("create", f"--snapshot={taken}").stdout.split()
    made += server.cordon("fork", "--count=2", "--label=try=1", "work").stdout.split()
    assert [server.cordon("exec", each, "cat", "f").stdout for each in made] == ["ready\n"] * 3
    assert [each["labels"] for each in server.sandboxes()][2:] == [{"try": "1"}] * 2
    done = server.cordon("snapshot", "rm", "absent", "base")
    assert (done.returncode, server.snapshots()) == (125, [])
    assert 'no snapshot "absent"' in done.stderr
