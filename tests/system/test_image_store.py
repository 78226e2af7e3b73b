"""The local backend's store: its commands, its format, its failures and who may use it."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from rig.accounts import OTHER
from rig.host import IS_ROOT, MIB, ROOT, cordon, is_alive, link_of, status_of, wait_until
from rig.store import (
    Image,
    Store,
    archive_of,
    base,
    compressed,
    directory,
    entry,
    small_disk,
    tar_of,
)

FIRST_ID = 0x78000000


def saying(word):
    return archive_of(Image(base(), tar_of(entry("word", word.encode())), packing=""))


@pytest.fixture
def store(folder):
    return Store.inside(folder)


@pytest.fixture
def host(local, serve):
    return serve(local.policy(images=["*"], pull="never"))


@pytest.fixture
def ordinary(folder, bin_copy):
    """What runs a command as a user who is not root, and who owns the folder."""
    if IS_ROOT:
        os.chown(folder, OTHER, OTHER)
    account = {"user": OTHER, "group": OTHER, "extra_groups": []} if IS_ROOT else {}
    return account | {"bin_dir": bin_copy, "cwd": "/"}


def test_images_are_listed_and_removed(store):
    assert store.names() == []
    second, first = store.take("b", saying("b")), store.take("docker.io/library/a:1", saying("a"))
    assert store.ask("ls")["images"] == [each | {"in_use": False} for each in [first, second]]
    assert (first["name"], first["layers"]) == ("a:1", 2) and first["size_bytes"] > MIB // 2
    heading, row, _ = store.run("ls").stdout.splitlines()
    assert heading.split() == ["NAME", "ID", "SIZE", "STORED", "IN", "USE"]
    assert row.split()[:2] == ["a:1", first["id"][7:19]] and row.endswith("no")

    assert "there is no image a:latest" in store.refuses("rm", "a")
    assert "not an image name" in store.refuses("rm", "../version")
    assert 0 < store.ask("rm", "a:1")["freed_bytes"] < MIB // 2
    assert store.ask("prune") == {"freed_bytes": 0} and store.names() == ["b:latest"]
    assert store.ask("prune", "--all") == {"freed_bytes": second["size_bytes"]}
    assert store.names() == store.layers() == []


def test_a_layer_is_stored_once(host):
    store = Store.of(host)
    store.take("root", base())
    [shared], before = store.layers(), store.bytes_on_disk()
    inode = shared.stat().st_ino
    for name in "aba":
        store.take(name, saying(name))
    assert len(store.layers()) == 3 and shared.stat().st_ino == inode
    assert store.bytes_on_disk() - before < len(base()) // 10
    store.ask("rm", "root", "a")
    assert host.run("cat /word", image="b").ok()["stdout"] == "b"


@pytest.mark.parametrize("way", ["rm", "import"])
def test_an_image_in_use_is_never_pruned(host, way):
    store = Store.of(host)
    store.take("app", saying("old"))
    sandbox = host.create(image="app")
    assert store.ask("prune", "--all") == {"freed_bytes": 0}
    assert [image["in_use"] for image in store.ask("ls")["images"]] == [True]
    if way == "rm":
        assert store.ask("rm", "app") == {"freed_bytes": 0}
        host.run("true", image="app").refused(503, "not on this host")
    else:
        store.take("app", saying("new"))
        assert host.run("cat /word", image="app").ok()["stdout"] == "new"
    store.ask("prune", "--all")
    assert sandbox.out("cat /word") == "old" and len(store.layers()) == 2
    sandbox.request("DELETE").ok()
    wait_until(lambda: store.ask("prune")["freed_bytes"])
    assert store.layers() == []


def test_the_layers_below_a_kept_root_are_never_pruned(store):
    store.take("app", tar_of(entry("a", b"a")))
    kept = store.path.parent / "workspaces/one/root-image.json"
    kept.parent.mkdir(parents=True)
    shutil.copy(next(store.path.glob("names/*")), kept)
    assert store.ask("rm", "app") == {"freed_bytes": 0}
    kept.write_text("damaged")
    assert f"{kept} is damaged" in store.refuses("prune")
    kept.unlink()
    assert store.ask("prune")["freed_bytes"] > 0


def test_a_store_behind_a_link_is_refused(store, folder):
    store.take("app", tar_of(entry("a")))
    store.path.symlink_to(store.path.rename(folder / "moved"))
    assert "is a link" in store.refuses("prune", "--all")


def test_a_state_dir_that_others_can_write_is_refused(host):
    store = Store.of(host)
    store.take("app", base())
    mode = host.state_dir.stat().st_mode
    host.state_dir.chmod(0o777)
    assert re.search("any user can rewrite it|nobody else can write", store.refuses("ls"))
    host.run("true", image="app").refused(503, "nobody else can write")
    host.state_dir.chmod(mode)
    assert host.run("true", image="app").ok()["exit_code"] == 0


def test_a_later_version_is_refused(host):
    store = Store.of(host)
    store.take("app", base())
    [record] = store.path.glob("names/*")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"version": 2}))
    host.run("true", image="app").refused(503, "of a later version")
    assert f"{record} is damaged, or of a later version" in store.refuses("prune")
    (store.path / "version").write_text("2\n")
    for words in [["ls"], ["prune", "--all"], ["rm", "app"], ["import", "app", "-"]]:
        assert "version 2, and this Cordon knows only version 1" in store.refuses(*words)


def test_a_store_of_version_1_still_serves(host):
    """Its image has a variable, and a second layer that hides /gone."""
    with tarfile.open(ROOT / "tests/stored/images-1.tar.gz") as tar:
        for member in tar:
            if member.ischr():
                os.mknod(host.state_dir / member.name, 0o20000)
            else:
                tar.extract(member, host.state_dir)
    assert Store.of(host).ask("prune") == {"freed_bytes": 0}
    assert Store.of(host).names() == ["stored:1"]
    sandbox = host.create(image="stored:1")
    sandbox.put(".", base(), "archive").ok()
    script = "read word < /kept; echo $word $FROM_IMAGE; test ! -e /gone"
    assert sandbox.out(argv=["bin/sh", "-c", script]) == "lower yes\n"


def test_a_missing_layer_is_named_and_can_be_mended(host):
    store = Store.of(host)
    store.take("app", saying("a"))
    shutil.rmtree(next(store.path.glob("layers/*/word")).parent)
    host.run("true", image="app").refused(503, "layer 2", "import it again")
    store.take("app", saying("a"))
    assert host.run("cat /word", image="app").ok()["stdout"] == "a"


@pytest.mark.root
def test_a_full_disk_leaves_the_store_as_it_was(folder, ordinary):
    """An ordinary user's: root's needs id-mapped mounts, which tmpfs got only in Linux 6.3."""
    with small_disk(folder, f"size=8m,nr_inodes=200,uid={OTHER},gid={OTHER}"):
        store = Store.inside(folder, **ordinary)
        store.take("bad", tar_of(entry("good")))
        zeros = tar_of(entry("a", bytes(9 * MIB)))
        big = tar_of(entry("a", bytes(3 * MIB)))
        copies = tar_of(*(entry(name, type=tarfile.LNKTYPE, linkname="a") for name in "bc"))
        for archive in [compressed(zeros, "gzip"), archive_of(Image(big, copies))]:
            assert "too little room" in store.refuses_archive(archive)
        many = tar_of(*(entry(str(number)) for number in range(200)))
        assert "No space left" in store.refuses_archive(many)

        # Something else takes the room once that has been measured.
        before = store.contents()
        with store.working("import", "bad", "-", child="cordon-image") as (process, *_):
            (folder / "other").write_bytes(bytes(7 * MIB))
            assert b"disk is full" in process.communicate(big)[1]
        assert store.contents() == before
        (folder / "other").unlink()
        assert store.take("bad", big)["size_bytes"] == 3 * MIB


@pytest.mark.parametrize("victim", ["command", "keeper", "unpacker"])
def test_a_kill_leaves_the_store_as_it_was(store, victim):
    store.take("app", tar_of(entry("old")))
    before, new = store.contents(), tar_of(entry("new", bytes(2 * MIB)))
    with store.working("import", "app", "-", child="cordon-image") as (process, keeper, unpacker):
        process.stdin.write(new[:MIB])
        process.stdin.flush()
        wait_until(lambda: list(store.path.glob("drafts/*/source/new")))
        pids = {"command": process.pid, "keeper": keeper, "unpacker": unpacker}
        os.kill(pids[victim], signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, pids.values())))
        reason = {"command": "interrupted", "keeper": "signal 9", "unpacker": "was killed"}[victim]
        assert reason in process.stderr.read().decode()
    # With nobody left to remove the draft, the next change does.
    if victim == "keeper":
        assert store.names() == ["app:latest"] and store.ask("prune")["freed_bytes"] > 0
    assert store.contents() == before


def test_one_import_spares_anothers_draft_and_the_layers_that_it_builds_on(store):
    store.take("old", base())
    with store.working("import", "slow", "-", child="cordon-image") as (process, *_):
        store.take("old", tar_of(entry("other")))
        assert len(store.layers()) == 2
        assert process.communicate(saying("slow"))[1] == b"" and process.returncode == 0
    assert store.names() == ["old:latest", "slow:latest"] and len(store.layers()) == 3


@pytest.mark.root
@pytest.mark.parametrize("who", ["root", "ordinary"])
def test_the_unpacker_has_only_its_draft(folder, request, who):
    store = Store.inside(folder, **request.getfixturevalue(who) if who == "ordinary" else {})
    store.take("old", tar_of(entry("a")))
    with store.working("import", "new", "-", child="cordon-image") as (_, _, pid):
        status, root = status_of(pid), Path(f"/proc/{pid}/root")
        own_id = str(FIRST_ID if who == "root" else OTHER)
        assert {*status["Uid"].split(), *status["Gid"].split()} == {own_id}
        assert (status["Groups"], status["NoNewPrivs"]) == ("", "1")
        # CHOWN, DAC_OVERRIDE, FOWNER and FSETID, in its own namespace.
        assert int(status["CapPrm"], 16) == 0b11011
        for name in ["user", "mnt", "net", "ipc"]:
            assert link_of(pid, f"ns/{name}") not in ["", link_of("self", f"ns/{name}")]
        wait_until((root / "source").exists)
        assert sorted(os.listdir(root)) == ["layers", "source", "stored"]
        assert os.statvfs(root / "stored").f_flag & os.ST_RDONLY
        flags = os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
        assert os.statvfs(root).f_flag & flags == flags - os.ST_RDONLY
        held = {link_of(pid, f"fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")}
        known = ("pipe:", "/dev/null", "/memfd:errors", "/var/tmp/source")
        assert all(each.startswith(known) for each in held), held


def test_progress_is_only_for_a_terminal(store, folder):
    (folder / "root").write_bytes(tar_of(entry("a")))
    quiet = store.run("import", "app", folder / "root")
    assert quiet.stderr == "" and quiet.stdout == store.ask("ls")["images"][0]["id"] + "\n"
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as screen, open(theirs, "wb", 0) as terminal:
        assert "is a terminal" in store.refuses("import", "app", "-", stdin=terminal)
        with store.working("import", "app", "-", child="cordon-image", stderr=terminal) as (
            process,
            *_,
        ):
            shown = screen.read(4096)
            assert process.communicate(tar_of(entry("a")))[0].decode() == quiet.stdout
        terminal.write(b"$")
        while not shown.endswith(b"$"):
            shown += screen.read(4096)
    assert shown.startswith(b"\rreading the archive\033[K") and shown.endswith(b"\r\033[K$")


def test_an_ordinary_user_imports_runs_and_removes_with_no_policy(folder, ordinary):
    env = {"HOME": str(folder), "XDG_STATE_HOME": f"{folder}/state"}

    def run(*words, **options):
        done = cordon(*words, env=env, text=False, **ordinary, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    lower = [directory("t", 0o555, uid=5), entry("t/a"), entry("t/b", b"b\n", uid=5, mode=0o600)]
    lower += [directory("closed", 0), entry("closed/a", mode=0), entry("o/a")]
    upper = [entry("t/.wh.a"), entry("o/.wh..wh..opq"), entry("closed/b")]
    image = Image(base(), tar_of(*lower), tar_of(*upper), Env=["A=set"], packing="")
    run("image", "import", "app", "-", input=archive_of(image))
    script = "find /t /o; cat /t/b; echo $A; ! touch /t/b"
    said = run("run", "--backend=local:app", "sh", "-c", script)
    assert said.split() == ["/t", "/t/b", "/o", "b", "set"]
    run("image", "rm", "app")
    assert os.listdir(folder / "state/cordon/images/layers") == []


@pytest.mark.root
def test_an_ordinary_user_who_may_have_no_namespace_is_told_the_remedy(folder, ordinary):
    """Each user namespace has a limit of its own, so the host's is not touched."""
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"'
    command = ["unshare", "--map-current-user", "--keep-caps", "sh", "-ec", script, "sh"]
    command += ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    command += [ordinary.pop("bin_dir") / "cordon", "image", "ls"]
    done = subprocess.run(command, env={"HOME": folder}, capture_output=True, text=True, **ordinary)
    assert done.returncode == 125 and "sudo sysctl user.max_user_namespaces=" in done.stderr
