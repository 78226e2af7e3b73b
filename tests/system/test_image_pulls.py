"""The local backend's pulls, from a real registry that has TLS and wants a password."""

import contextlib
import os
import re
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from rig.accounts import OTHER
from rig.host import (
    BIN,
    IS_ROOT,
    MIB,
    cordon,
    environment,
    is_alive,
    proc_text,
    public_directory,
    status_of,
    wait_until,
)
from rig.registry import ADDRESS, NAME, tls_registry
from rig.skipping import unavailable
from rig.store import (
    ARCHITECTURE,
    OCI,
    Image,
    Index,
    Store,
    base,
    compressed,
    digest_of,
    entry,
    small_disk,
    tar_of,
)


def saying(word, **options):
    return Image(base(), tar_of(entry("word", word.encode())), **options)


@pytest.fixture(scope="module")
def registry():
    for program in ["docker-registry", "skopeo"]:
        if not shutil.which(program):
            unavailable(f"pulls are not tested: there is no {program}")
    with public_directory() as folder, tls_registry(folder, is_private=True) as running:
        running.logins = running.write_logins(folder / "right/config.json")
        os.chmod(running.logins, 0o600)
        running.app = running.put("team/app", saying("app"))
        yield running


@pytest.fixture
def policy(local, registry):
    settings = {"images": [f"{registry.address}/team/*"], "registry_auth": registry.logins}
    return lambda **more: local.policy(**settings | more)


@pytest.fixture
def store(folder, registry):
    store = Store.inside(folder, {"registry_auth": registry.logins})
    store.take("old", tar_of(entry("old")))
    return store


def word_of(server, image):
    return server.run("cat /word", image=image).ok()["stdout"]


def test_a_missing_image_is_pulled_once_and_renewed_only_when_asked(registry, policy, serve):
    server, name = serve(policy()), registry.put("team/moving", saying("first"))
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(word_of, [server] * 3, [name] * 3)) == ["first"] * 3
    log = registry.folder / "log"
    assert log.read_text().count('"GET /v2/team/moving/manifests/latest HTTP') == 1
    registry.put("team/moving", second := saying("second"))
    assert word_of(server, name) == "first"
    done = Store.of(server).run("pull", name)
    assert (done.stdout, done.stderr) == (second.id + "\n", "")
    assert word_of(server, name) == "second"


def test_pull_never_leaves_it_to_the_operator(registry, policy, serve):
    server = serve(policy(pull="never"))
    server.run("true", image=registry.app).refused(503, "pull: never", "cordon image pull")
    assert Store.of(server).names() == []
    Store.of(server).ask("pull", registry.app)
    assert word_of(server, registry.app) == "app"


def test_only_allowed_images_run_even_if_stored(registry, policy, serve):
    server, other = serve(policy()), f"{registry.address}/team-evil/app"
    server.run("true", image=other).refused(403, other, "team/*")
    Store.of(server).take(other, base())
    server.run("true", image=other).refused(403, other, "team/*")
    server.run("true", image=f"{registry.address}/team/../x").refused(400, "not an image name")
    assert "team-evil" not in (registry.folder / "log").read_text()


def test_a_login_must_be_given_and_right(registry, policy, serve, folder):
    wrong = registry.write_logins(folder / "wrong.json", "mistaken")
    (folder / "junk.json").write_text('{"auths": mistaken')
    server = serve(policy(registry_auth=wrong))
    server.run("true", image=registry.app).refused(503, "cannot pull", "unauthorized", "log in")
    server.reload(policy(registry_auth=str(folder / "junk.json")))
    reply = server.run("true", image=registry.app)
    reply.refused(503, "registry_auth", "not JSON")
    assert b"mistaken" not in reply.body and "mistaken" not in server.log
    assert "unauthorized" in Store.inside(folder).run("pull", registry.app).stderr
    server.reload(policy())
    server.run("true", image=registry.app + "-absent").refused(503, "check its name")
    assert Store.of(server).names() == [] and word_of(server, registry.app) == "app"


def test_an_ordinary_users_own_logins_serve_only_with_no_policy(registry, folder, bin_copy):
    for path in [".docker/config.json", ".config/containers/auth.json"]:
        registry.write_logins(folder / path)
    env = {
        "HOME": str(folder),
        "XDG_STATE_HOME": f"{folder}/own",
        "DOCKER_CONFIG": f"{folder}/.docker",
    }
    options = {"env": env, "bin_dir": bin_copy, "cwd": "/"}
    if IS_ROOT:
        os.chown(folder, OTHER, OTHER)
        options |= {"user": OTHER, "group": OTHER, "extra_groups": []}
    assert "unauthorized" in Store.inside(folder, **options).run("pull", registry.app).stderr
    command = ["run", f"--backend=local:{registry.app}", "cat", "/word"]
    first, second = cordon(*command, **options), cordon(*command, **options)
    assert (first.stdout, second.stdout) == ("app", "app"), first.stderr
    assert f"pulling {registry.app}" in first.stderr and "pulling" not in second.stderr
    assert cordon("image", "pull", registry.app, **options).stdout == saying("app").id + "\n"


def test_a_digest_pins_the_image_whatever_the_tag(registry, policy, serve):
    pinned, name = saying("pinned"), f"{registry.address}/team/pinned"
    for image in [pinned, saying("later")]:
        registry.put("team/pinned", image)
    right, wrong = digest_of(pinned.manifest), digest_of(b"other")
    server = serve(policy(images=[f"{name}@{right}", f"{name}@{wrong}"]))
    assert word_of(server, f"{name}:latest@{right}") == "pinned"
    server.run("true", image=name).refused(403)
    server.run("true", image=f"{name}@{wrong}").refused(503, "cannot pull", "manifest unknown")
    assert Store.of(server).names() == [f"{name}@{right}"]


def test_a_registry_that_lies_is_found_out(registry, store):
    image, other = Image(tar_of(entry("true"))), Image(tar_of(entry("fake")))
    name = registry.put("team/lies", image)
    registry.put("team/lies", other, "other")
    claims = registry.put("team/lies", Image(*other.layers, claims=image.layers), "claims")
    assert "layer 1: it has the wrong digest" in store.refuses("pull", claims)
    layer = registry.file_of(image.blobs[1])
    layer.write_bytes(image.blobs[1][:4] + b"fake" + image.blobs[1][8:])
    assert "Digest did not match" in store.refuses("pull", name)
    registry.file_of(image.manifest).write_bytes(other.manifest)
    assert "does not match" in store.refuses("pull", f"{name}@{digest_of(image.manifest)}")


def test_a_bad_layer_is_refused_with_its_reason(registry, policy, serve):
    name = registry.put("team/bad", Image(tar_of(entry("\udcff\n/../x"))))
    serve(policy()).run("true", image=name).refused(503, "layer 1", "leads out of the image")


def test_indexes_zstd_and_dockers_own_format_are_pulled(registry, policy, serve):
    other = saying("other", cpu="arm64" if ARCHITECTURE == "amd64" else "amd64")
    index, dockers = Index(other, saying("ours", packing="zstd")), saying("docker's")
    for old, new in {
        "manifest.v1+json": "distribution.manifest.v2+json",
        "config.v1+json": "container.image.v1+json",
        "layer.v1.tar+gzip": "image.rootfs.diff.tar.gzip",
    }.items():
        kinds = f"{OCI}.{old}".encode(), f"application/vnd.docker.{new}".encode()
        dockers.manifest = dockers.manifest.replace(*kinds)
    server, name = serve(policy()), registry.put("team/index", index)
    assert word_of(server, f"{name}@{digest_of(index.manifest)}") == "ours"
    assert word_of(server, registry.put("team/docker", dockers)) == "docker's"
    foreign = registry.put("team/foreign", Index(other))
    server.run("true", image=foreign).refused(503, "no image found", ARCHITECTURE)


@pytest.mark.root
def test_a_registry_that_is_not_named_as_the_loopback_must_prove_itself(registry, store, folder):
    (folder / "hosts").write_text(f"{ADDRESS} {NAME}\n")
    command = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']
    command += [folder / "hosts", BIN / "cordon", "image", "pull", "--policy", store.policy_path]
    command += [f"{registry.host}/team/app"]

    def pull(**more):
        env = environment(NO_PROXY="*", no_proxy="*", **more)
        return subprocess.run(command, env=env, capture_output=True, text=True)

    assert "unknown authority" in pull().stderr and store.names() == ["old:latest"]
    assert pull(SSL_CERT_FILE=str(registry.ca)).stdout == saying("app").id + "\n"


@contextlib.contextmanager
def stalled_pull(registry, store):
    """The registry has sent one layer, and waits to read where another is from a FIFO."""
    image = Image(base(), tar_of(entry(os.urandom(8).hex())))
    name, digest = registry.put("team/stalled", image), digest_of(image.blobs[-1])
    [last] = registry.folder.glob(f"storage/**/stalled/_layers/{digest.replace(':', '/')}/link")
    last.unlink()
    os.mkfifo(last)
    with store.working("pull", name, child="skopeo") as working:
        first = digest_of(compressed(base(), "gzip")).removeprefix("sha256:")
        wait_until(lambda: list(store.path.glob(f"drafts/*/source/blobs/sha256/{first}")))
        yield working


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda each: each.name)
def test_a_kill_in_mid_pull_leaves_the_store_as_it_was(registry, store, number):
    before = store.contents()
    with stalled_pull(registry, store) as (process, keeper, fetcher):
        os.kill(keeper, number)
        assert process.wait() == 125
        wait_until(lambda: not is_alive(fetcher))
    if number == signal.SIGKILL:
        assert store.names() == ["old:latest"] and store.ask("prune")["freed_bytes"] > 0
    assert store.contents() == before


@pytest.mark.root
def test_a_pull_onto_a_full_disk_leaves_the_store_as_it_was(registry, folder, bin_copy):
    name = registry.put("team/big", Image(tar_of(entry("a", os.urandom(3 * MIB))), packing=""))
    with small_disk(folder, f"size=2m,uid={OTHER},gid={OTHER}"):
        account = {"user": OTHER, "group": OTHER, "extra_groups": [], "cwd": "/"}
        profile = {"registry_auth": registry.write_logins(folder / "logins")}
        store = Store.inside(folder, profile, bin_dir=bin_copy, **account)
        store.take("old", tar_of(entry("old")))
        assert re.search("no space left|too little room", store.refuses("pull", name))


@pytest.mark.root
def test_the_fetcher_has_no_privilege_and_can_write_only_its_draft(registry, store):
    with stalled_pull(registry, store) as (process, keeper, pid):
        status = status_of(pid)
        assert {*status["Uid"].split(), *status["Gid"].split()} == {str(0x78000000)}
        assert (status["Groups"], status["NoNewPrivs"], int(status["CapPrm"], 16)) == ("", "1", 0)
        mounts = [line.split() for line in proc_text(pid, "mountinfo").splitlines()]
        assert [mount[4] for mount in mounts if mount[5].startswith("rw")] == ["/var/tmp"]
        assert "secret" not in proc_text(pid, "cmdline") + proc_text(pid, "environ")
        os.kill(keeper, signal.SIGTERM)
        assert b"interrupted" in process.stderr.read()


def test_a_registry_that_is_down_is_named_as_the_cause(store):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        name = f"127.0.0.1:{deaf.getsockname()[1]}/app"
        assert "cannot reach the registry" in store.refuses("pull", name)
