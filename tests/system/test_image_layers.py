"""What the local backend makes of archives and layers, good and bad."""

import json
import os
import stat
import subprocess
import tarfile

import pytest

from rig import images
from rig.host import MIB, public_directory
from rig.server import Server
from rig.store import (
    ARCHITECTURE,
    Image,
    Index,
    Store,
    archive_of,
    as_json,
    base,
    blob_path,
    compressed,
    digest_of,
    directory,
    entry,
    hard_link,
    layout_of,
    link,
    tar_of,
    tar_of_files,
)

OTHER_CPU = "arm64" if ARCHITECTURE == "amd64" else "amd64"


@pytest.fixture(scope="module")
def host(local):
    with public_directory() as folder:
        server = Server(folder, local.policy(images=["*"], pull="never"))
        yield server
        server.stop()


@pytest.fixture
def store(folder):
    """It has an image, which a bad one of the same name must leave alone."""
    store = Store.inside(folder)
    store.take("bad", tar_of(entry("good")))
    return store


def output(host, archive, script, name="tried"):
    Store.of(host).take(name, archive)
    result = host.run(script, image=name).ok()
    assert (result["exit_code"], result["stderr"]) == (0, ""), result
    return result["stdout"]


def layered(*layers):
    return archive_of(Image(base(), *(tar_of(*layer) for layer in layers), packing=""))


def saying(word, **options):
    return Image(base(), tar_of(entry("word", word.encode())), **options)


@pytest.mark.parametrize("packing", ["", "gzip", "zstd", "xz", "bzip2"])
def test_a_root_is_imported_however_it_is_compressed(host, packing):
    root = tar_of(entry("word", f"in {packing}".encode()))
    image = Store.of(host).take("root", compressed(root, packing))
    assert (image["id"], image["layers"]) == (digest_of(root), 1)
    layer = Store.of(host).path / "layers" / image["id"].removeprefix("sha256:")
    assert (layer / "word").read_text() == f"in {packing}"


def test_a_root_runs_even_with_a_manifest_of_another_kind(host):
    root = tar_of(images.busybox, entry("manifest.json", b"[{}]"))
    assert output(host, root, "cat /manifest.json") == "[{}]"


@pytest.mark.parametrize("packing", ["", "gzip", "zstd"])
def test_an_oci_archive_runs(host, packing):
    archive = archive_of(saying(f"in {packing}", packing=packing))
    assert output(host, archive, "cat /word") == f"in {packing}"


def test_an_index_gives_this_machines_platform(host, store):
    others = [saying("other", cpu=OTHER_CPU), saying("attestation", cpu="unknown")]
    assert output(host, archive_of(Index(*others, saying("ours"))), "cat /word") == "ours"
    assert f"no image for linux/{ARCHITECTURE}" in store.refuses_archive(archive_of(Index(*others)))


def test_of_several_images_the_name_chooses(host, store):
    archive = archive_of(saying("one"), saying("two"), names=["1", "app:2"])
    assert output(host, archive, "cat /word", "app:1") == "one"
    assert output(host, archive, "cat /word", "app:2") == "two"
    assert "none is named app:3" in store.refuses_archive(archive, "app:3")


def test_an_older_docker_saves_a_repeated_layer_as_a_link(host):
    layer = tar_of(entry("word", b"twice"))
    saved = [{"Config": "c.json", "Layers": [f"{name}/layer.tar" for name in "abc"]}]
    archive = tar_of(
        entry("a/layer.tar", base()),
        entry("b/layer.tar", layer),
        link("c/layer.tar", "../b/layer.tar"),
        entry("c.json", Image(base(), layer, layer).config),
        entry("manifest.json", as_json(saved)),
    )
    assert output(host, archive, "cat /word") == "twice"


def test_what_docker_saves_gives_jobs_what_docker_does(host, docker, serve, folder):
    changes = ["ENV FROM_IMAGE=kept PATH=/bin HOME=/root", "USER 7", "WORKDIR /elsewhere"]
    changes += ['ENTRYPOINT ["/bin/false"]', "VOLUME /data"]
    script = "env | grep -v ^HOSTNAME= | sort; pwd; id -un; touch /data/a; stat -fc %T /data"
    server = serve(docker.policy())
    for each in [changes, ["VOLUME /data"]]:
        with images.imported(docker.engine, images.busybox, *each) as name:
            docker.engine.docker("save", "--output", folder / "saved", name)
            said = output(host, (folder / "saved").read_bytes(), script, name)
            assert said == server.run(script, image=name).ok()["stdout"]
        assert ("FROM_IMAGE=kept\n" in said) == (each is changes)
        assert said.endswith("\n/workspace\nsandbox\ntmpfs\n")


def test_an_image_brings_its_variables_and_nothing_else(host):
    settings = {"User": "7", "WorkingDir": "/bin", "Entrypoint": ["/bin/false"]}
    image = Image(base(), Env=["A=b=c", "PATH=/bin", "junk", 1], **settings)
    said = output(host, archive_of(image), "echo $A $PATH $PWD; id -un")
    assert said == "b=c /home/cordon/.local/bin:/bin /workspace\nsandbox\n"


OLD = [entry(f"t/{name}") for name in ["a", "d/a", "d/s/a"]]
OPAQUE = entry("t/d/.wh..wh..opq")
HIDINGS = {
    "file": ([[entry("t/.wh.a")]], "d d/a d/s d/s/a"),
    "folder": ([[entry("t/.wh.d")]], "a"),
    "absent": ([[entry("t/new/.wh.x"), entry("t/.wh.d")]], "a new"),
    "own": ([[entry("t/b"), entry("t/.wh.b"), entry("t/.wh.d")]], "a b"),
    "opaque-first": ([[OPAQUE, entry("t/d/s/b")]], "a d d/s d/s/b"),
    "opaque-last": ([[entry("t/d/s/b"), OPAQUE]], "a d d/s d/s/b"),
    "opaque-over-two": ([[entry("t/d/b"), entry("t/d/.wh.a")], [OPAQUE]], "a d"),
    "made-again": ([[entry("t/.wh.d"), entry("t/d/s/b")]], "a d d/s d/s/b"),
    "made-later": ([[entry("t/.wh.d")], [entry("t/d/b")], [entry("t/d/.wh.a")]], "a d d/b"),
    "file-for-folder": ([[entry("t/d")], [directory("t/d")]], "a d"),
    "folder-for-file": ([[entry("t/a/b"), entry("t/d/b"), entry("t/d")]], "a a/b d"),
}


@pytest.mark.parametrize("case", HIDINGS)
def test_a_layer_hides_what_is_below(host, case):
    layers, left = HIDINGS[case]
    listed = output(host, layered(OLD, *layers), "cd /t && find * | sort")
    assert listed.split() == left.split()


def test_hard_links_hold_in_a_layer_and_across_layers(host):
    lower = [entry("a", b"old ", mode=0o755), hard_link("b", "./a")]
    upper = [hard_link("c", "/a"), hard_link("d", "c"), entry("a", b"new ")]
    script = "cd /; cat a b c d; stat -c %a d; [ c -ef d ]"
    assert output(host, layered(lower, upper), script) == "new old old old 755\n"


def test_modes_times_and_odd_names_are_kept(host):
    name = "e\u0301 \u00e9 " + "x" * 200
    lower = [directory("d", 0o1775, mtime=1000), entry("d/f", mode=0o654, mtime=2000)]
    upper = [entry(f"d/{name}", b"odd\n"), link("d/l", name), hard_link("d/h", f"d/{name}")]
    upper += [entry("d/p", type=tarfile.FIFOTYPE)]
    script = f"cd /d; stat -c '%a %Y' . f; cat '{name}' l h; test -p p"
    assert output(host, layered(lower, upper), script) == "1775 1000\n654 2000\nodd\nodd\nodd\n"


def test_a_sparse_file_keeps_its_holes(store, folder):
    with (folder / "sparse").open("wb") as file:
        file.seek(MIB)
        file.write(b"x")
        file.truncate(1024 * MIB)
    root = subprocess.check_output(["tar", "-cS", "sparse"], cwd=folder)
    assert store.take("sparse", root)["size_bytes"] < MIB
    [path] = store.path.glob("layers/*/sparse")
    with path.open("rb") as file:
        assert (file.read(MIB + 1)[-2:], path.stat().st_size) == (b"\0x", 1024 * MIB)


@pytest.mark.root
def test_owners_are_kept(local, serve):
    lower = [directory("d", uid=5, gid=6), entry("d/secret", b"x", uid=7, gid=8, mode=0o600)]
    upper = [link("d/l", "/bin", uid=9), entry("d/far", uid=70000), hard_link("d/h", "d/secret")]
    archive, script = layered(lower, upper), "cd /d; stat -c %u:%g . secret l far h"
    writable = serve(local.policy(images=["*"], pull="never", root="writable"))
    assert output(writable, archive, script).split() == ["5:6", "7:8", "9:0", "65534:0", "7:8"]
    writable.reload(local.policy(images=["*"], pull="never"))
    assert "Permission denied" in writable.run("cat /d/secret", image="tried").ok()["stderr"]


def test_a_layer_may_be_empty(host):
    for packing in ["", "gzip"]:
        image = Image(base(), tar_of(), b"", packing=packing)
        assert output(host, archive_of(image), "echo ran") == "ran\n"


def test_an_image_may_have_256_layers(host, store):
    layers = [[entry(f"t/{number}"), entry("last", b"%d" % number)] for number in range(256)]
    assert output(host, layered(*layers[1:]), "ls /t | wc -l; cat /last") == "255\n255"
    assert "it has 257 layers" in store.refuses_archive(layered(*layers))


def test_what_could_give_privilege_is_left_out(host):
    marks = ["trusted.overlay.opaque", "user.overlay.opaque"]
    headers = {f"SCHILY.xattr.{mark}": "y" for mark in marks}
    headers |= {"SCHILY.xattr.trusted.overlay.redirect": "/bin"}
    capable = {"SCHILY.xattr.security.capability": "\0\0\0\2" + "\x7f" * 16}
    upper = [
        directory("t", pax_headers=headers),
        entry("t/set-id", mode=0o6755, pax_headers=capable),
        entry("t/char", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("t/block", type=tarfile.BLKTYPE, devmajor=7),
        # What overlayfs takes for a whiteout.
        entry("t/a", type=tarfile.CHRTYPE),
    ]
    assert output(host, layered(OLD, upper), "ls /t").split() == ["a", "d", "set-id"]
    [path] = Store.of(host).path.glob("layers/*/t/set-id")
    assert os.listdir(path.parent) == ["set-id"] and stat.S_IMODE(path.stat().st_mode) == 0o755
    assert {*os.listxattr(path), *os.listxattr(path.parent)} <= {"security.selinux"}


@pytest.fixture
def outside(folder):
    """Anybody may change it, and nobody must."""
    path = folder / "outside"
    path.mkdir()
    (path / "file").write_text("as it was")
    path.chmod(0o777)
    (path / "file").chmod(0o666)
    before = [each.stat().st_ctime_ns for each in [path, path / "file"]]
    yield path
    assert [each.stat().st_ctime_ns for each in [path, path / "file"]] == before


def test_a_path_cannot_lead_out(store, outside):
    up = "../" * 8 + str(outside)
    for entries, reason in [
        ([entry(f"{up}/file")], "leads out of the image"),
        ([entry("a/../../b")], "leads out of the image"),
        ([entry("a/.wh...")], "leads out of its directory"),
        ([link("l", outside), entry("l/file")], "through l, which is a link"),
        ([link("l", up), entry("l/.wh.file")], "through l, which is a link"),
        ([entry("f"), entry("f/g")], "through f, which is no directory"),
        ([hard_link("h", f"{up}/file")], "leads out of the image"),
        ([hard_link("h", outside / "file")], "no file of the image"),
        ([link("l", outside), hard_link("h", "l/file")], "no file of the image"),
        ([hard_link("h", "below/file")], "no file of the image"),
        ([directory("d"), hard_link("h", "d")], "no file of the image"),
        ([entry("d/" * 256 + "f")], "too deep"),
        ([entry("/".join(["d" * 200] * 21))], "too long"),
    ]:
        image = Image(tar_of(link("below", outside)), tar_of(*entries))
        said = store.refuses_archive(archive_of(image))
        assert "cannot import bad:latest: layer 2: " in said and reason in said


def test_what_only_seems_to_lead_out_stays_in(host, outside):
    lower = [link("t/below", outside), link("t/emptied", outside)]
    upper = [entry(f"/t/{outside}/file", b"1"), entry("t/below/file", b"2")]
    upper += [link("t/f", outside / "file", mode=0), entry("t/f", b"3"), link("t/d", outside)]
    upper += [directory("t/d"), entry("t/d/file", b"4"), entry("t/emptied/.wh..wh..opq")]
    upper += [entry("t/" + "x/" * 254 + "f", b"5"), link("t/l", outside, mode=0, uid=5)]
    script = f"cd /t; cat .{outside}/file below/file f d/file {'x/' * 254}f; ls emptied"
    assert output(host, layered(lower, upper), script) == "12345"


def test_a_name_cannot_steer_the_terminal(store):
    said = store.refuses_archive(tar_of(entry("\033[2J\n\udcff/../x")))
    assert "leads out" in said and said[:-1].isprintable()


def test_a_damaged_archive_is_refused(store, folder):
    root = tar_of(entry("a", os.urandom(50_000)), entry("b"))
    second = root.index(b"b" + bytes(99))
    for archive, reason in [
        (b"", "the archive is empty"),
        (b"junk" * 1000, "no tar archive"),
        (root[:20_000], "Truncated"),
        (root[: second + 100], "Truncated"),
        (root[:second] + b"c" + root[second + 1 :], "Damaged"),
        *((compressed(root, kind)[:-2000], "cut short") for kind in ["gzip", "zstd", "xz"]),
    ]:
        assert reason in store.refuses_archive(archive)
    assert "is a directory" in store.refuses("import", "bad", folder)
    assert "No such file" in store.refuses("import", "bad", folder / "absent")
    assert "under a tag" in store.refuses_archive(root, f"bad@{digest_of(root)}")


def test_a_layer_must_have_its_digest_even_if_the_store_has_that(store):
    first, new, stored = tar_of(entry("first")), tar_of(entry("new")), tar_of(entry("good"))
    for image in [Image(first, first, claims=[first, new]), Image(first, claims=[stored])]:
        assert f"wrong digest: {digest_of(first)}" in store.refuses_archive(archive_of(image))
    assert store.take("honest", archive_of(Image(stored)))["layers"] == 1


def test_a_bad_manifest_is_refused(store):
    layer = tar_of(entry("a"))
    image = Image(layer)
    files = layout_of(image)
    [stored] = store.layers()

    def with_manifest(content):
        index = {"manifests": [{"digest": digest_of(content)}]}
        return files | {"index.json": as_json(index), blob_path(content): content}

    def saved(config):
        return {"manifest.json": as_json([{"Config": config}])}

    sound = json.loads(image.manifest)
    for changed, reason in [
        (files | {"index.json": b"{"}, "index.json is not JSON"),
        (files | {"index.json": b" " * (5 * MIB)}, "too large"),
        (files | {"index.json": b'{"manifests": [{"digest": "sha256:../x"}]}'}, "no SHA-256"),
        (files | {blob_path(image.config): b"{}"}, "has the wrong digest"),
        (files | {blob_path(image.manifest): b"{}"}, "has the wrong digest"),
        ({k: v for k, v in files.items() if v != image.blobs[1]}, "layer 1: it lacks the file"),
        (with_manifest(b"[" * 100_000), "is not JSON"),
        (with_manifest(b"[]"), "no SHA-256 digest for its settings"),
        (with_manifest(as_json(sound | {"layers": [7]})), "no SHA-256 digest for a layer"),
        (with_manifest(as_json(sound | {"layers": []})), "0 layers and 1 digests"),
        (layout_of(Image(layer, Env=["A=b"] * 1025)), "variables are too many"),
        (saved(f"/stored/{stored.name}/good"), "it lacks the file"),
        (saved(f"../stored/{stored.name}/good"), "it lacks the file"),
    ]:
        assert reason in store.refuses_archive(tar_of_files(changed))
    endless = tar_of(entry("oci-layout"), entry("index.json", type=tarfile.FIFOTYPE))
    assert "it lacks the file index.json" in store.refuses_archive(endless)
