"""Random trees, by every way in and out, against GNU tar and cp."""

import http.client
import io
import subprocess
import tarfile

import pytest

from rig.host import MIB, cordon
from rig.trees import grow, room, survey

SEEDS = range(3)


@pytest.fixture
def folder(folder):
    yield folder
    subprocess.run(["chmod", "-R", "u+rwx", folder], check=True)


def tar(*args, **options):
    done = subprocess.run(["tar", *args], capture_output=True, check=True, **options)
    assert b"Ignoring" not in done.stderr
    return done.stdout


def succeeds(done):
    assert (done.returncode, done.stderr) == (0, "")


def assert_same(copy, source, umask=0):
    differences = sorted(set(survey(copy, umask).items()) ^ set(survey(source, umask).items()))
    assert not differences, [(name[-9:], *rest[:3], rest[3][-9:]) for name, rest in differences]
    assert room(copy) <= room(source)


def fetch(sandbox, path, into):
    into.mkdir()
    tar("-xpC", into, input=sandbox.get(path, "archive").body)
    return into / path


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tree_passes_between_gnu_tar_and_the_archive_route(sandbox, folder, seed):
    grow(folder / "tree", seed)
    archive = tar("-cSz", "--format=posix", "tree", cwd=folder)
    # GNU tar gives each name of a FIFO one of its own.
    (folder / "gnu").mkdir()
    tar("-xzpC", folder / "gnu", input=archive)
    sandbox.put(".", archive, "archive").ok()
    assert_same(fetch(sandbox, "tree", folder / "once"), folder / "gnu/tree")
    # What the runner packs, it unpacks exactly.
    sandbox.put("again", sandbox.get("tree", "archive").body, "archive").ok()
    sandbox.out("chmod -R u+w tree; rm -r tree; mv again/tree .")
    assert_same(fetch(sandbox, "tree", folder / "twice"), folder / "gnu/tree")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tree_goes_in_and_between_sandboxes_as_cp_would_copy_it(server, sandbox, folder, seed):
    grow(folder / "tree", seed)
    subprocess.run(["cp", "-a", "tree", "expected"], cwd=folder, check=True)
    other = server.create()
    for _ in range(2):
        succeeds(server.cordon("cp", folder / "tree", f"{sandbox.id}:"))
    succeeds(server.cordon("cp", f"{sandbox.id}:tree", f"{other.id}:renamed"))
    assert_same(fetch(other, "renamed", folder / "out"), folder / "expected")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tree_comes_out_as_cp_would_copy_it(server, sandbox, folder, seed):
    grow(folder / "tree", seed, with_fifos=False)
    sandbox.put(".", tar("-cS", "--format=posix", "tree", cwd=folder), "archive").ok()
    (folder / "out").mkdir()
    for _ in range(2):
        succeeds(server.cordon("cp", f"{sandbox.id}:tree", folder / "out"))
        assert_same(folder / "out/tree", folder / "tree", umask=0o022)


def test_a_ci_step_keeps_links_and_holes_in_its_copy_its_cache_and_its_artifacts(local, folder):
    (folder / "checkout").mkdir()
    grow(folder / "checkout/tree", 7, with_fifos=False)

    def step(script, *flags):
        command = ["ci", "run", "--cache=kept", *flags, "--", "sh", "-ec", script]
        env = {"XDG_CACHE_HOME": str(folder / "cache")}
        succeeds(cordon(*command, cwd=folder / "checkout", env=env))

    step("mkdir kept; mv tree kept")
    (folder / "checkout/tree").rename(folder / "source")
    step("cp -a kept/tree out", "--artifact=out")
    # An artifact's folders stay open to their owner, so that the checkout can be cleaned.
    subprocess.run("find source -type d -exec chmod u+rwx {} +", shell=True, cwd=folder, check=True)
    assert_same(folder / "checkout/out", folder / "source", umask=0o022)


def test_a_file_that_is_nearly_all_hole_costs_only_its_data(server, folder):
    """It is over `disk`, max_stream and what an octal header can say."""
    one, other = (server.create(limits={"disk": "1m"}) for _ in range(2))
    size = 9 << 30
    with (folder / "in").open("wb") as file:
        file.seek(size - MIB)
        file.write(b"text")
        file.truncate(size)
    for source, target in [("in", f"{one.id}:a"), (f"{one.id}:a", f"{other.id}:b")]:
        succeeds(server.cordon("cp", source, target, cwd=folder))
    succeeds(server.cordon("cp", f"{other.id}:b", "out", cwd=folder))
    assert (folder / "out").stat().st_size == size and room(folder) < MIB
    with tarfile.open(fileobj=io.BytesIO(other.get("b", "archive").body)) as archive:
        for file in [(folder / "out").open("rb"), archive.extractfile("b")]:
            with file:
                file.seek(size - MIB - 1)
                assert file.read(6) == b"\0text\0"


@pytest.mark.parametrize("compression", ["gzip", "bzip2", "xz", "zstd"])
def test_a_compressed_archive_is_unpacked(sandbox, folder, compression):
    (folder / "file").write_text("text")
    sandbox.put(".", tar("-c", f"--{compression}", "file", cwd=folder), "archive").ok()
    assert sandbox.out("cat file") == "text"


def test_what_cannot_be_read_is_named_and_the_rest_is_copied(server, sandbox, folder):
    sandbox.out("mkdir d; echo a > d/a; echo b > d/closed; echo z > d/z; chmod 0 d/closed")
    if sandbox.exec("cat d/closed")["exit_code"] == 0:
        pytest.skip("this sandbox's root can read anything")
    other = server.create()
    for target in [folder / "out", f"{other.id}:out"]:
        done = server.cordon("cp", f"{sandbox.id}:d", target)
        assert done.returncode == 125 and "d/closed: Permission denied" in done.stderr
    assert other.out("cat out/*") == "a\nz\n"
    assert sorted(path.read_text() for path in folder.glob("out/*")) == ["a\n", "z\n"]
    # A client that has not asked for the trailer still cannot take the part for the whole.
    with pytest.raises(http.client.IncompleteRead):
        sandbox.get("d", "archive")


def test_a_ci_step_names_what_it_cannot_bring_back(local, folder):
    command = ["--artifact=d", "--cache=d", "--", "sh", "-c", "mkdir d; : >d/closed; chmod 0 d/*"]
    done = cordon("ci", "run", *command, cwd=folder, env={"XDG_CACHE_HOME": str(folder / "cache")})
    assert done.returncode == 125 and done.stderr.count("d/closed: Permission denied") == 1
    assert "not saved: path: /workspace/d/./closed: Permission denied" in done.stderr


def test_what_does_not_fit_is_named(server, folder):
    (folder / "large").write_bytes(b"x" * 3 * MIB)
    done = server.cordon("cp", folder, f"{server.create(limits={'disk': '1m'}).id}:d")
    assert done.returncode == 125 and "d/large: No space" in done.stderr


def test_nothing_is_copied_into_itself(server, sandbox):
    sandbox.out("mkdir -p d/sub; echo text > d/file")
    done = server.cordon("cp", f"{sandbox.id}:d", f"{sandbox.id}:/workspace/d/sub")
    assert done.returncode == 125 and "into itself" in done.stderr
    succeeds(server.cordon("cp", f"{sandbox.id}:d/file", f"{sandbox.id}:d/sub"))
    assert sandbox.out("cat d/sub/*") == "text\n"
