"""An image that was made for a USER of its own, and that has files where jobs work."""

import contextlib
import hashlib
import io
import json
import os
import tarfile

import pytest

from rig import images
from rig.host import IS_ROOT, MIB, cordon

TOOL = "/home/app/bin/tool"


def add(tar, name, mode, content=None):
    info = tarfile.TarInfo(name)
    info.mode, info.uid, info.gid = mode, 1000, 1000
    info.type, info.size = (tarfile.REGTYPE, len(content)) if content else (tarfile.DIRTYPE, 0)
    tar.addfile(info, io.BytesIO(content or b""))


def app(tar):
    images.busybox(tar)
    images.add_bytes(
        tar, "etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"
    )
    for directory in ["home/app", "home/app/bin", "workspace", "workspace/data"]:
        add(tar, directory, 0o750)
    add(tar, TOOL[1:], 0o750, b"#!/bin/sh\necho tool ran\n")
    add(tar, "workspace/notes", 0o600, b"from the image\n")
    add(tar, "workspace/data/set", 0o644, b"x" * 2 * MIB)
    images.add_link(tar, "workspace/link", "notes")
    images.add_bytes(tar, "etc/shadow", b"root's alone\n", 0o600)


@pytest.fixture(scope="module", params=["local", "docker", "podman", "gvisor"])
def maker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["app"])
def start(request, maker, serve, folder):
    """Makes servers for that image, whose USER is the parameter."""
    with contextlib.ExitStack() as stack:
        if maker.engine:
            image = stack.enter_context(images.imported(maker.engine, app, f"USER {request.param}"))
        else:
            image = "cordon-test/app"
            write_saved(folder / "app.tar", request.param)

        def with_settings(**settings):
            server = serve(maker.policy(images=[image], pull="never", **settings))
            stack.callback(server.stop)
            if not maker.engine:
                done = cordon(
                    "image", "import", "--policy", server.policy_path, image, folder / "app.tar"
                )
                assert done.returncode == 0, done.stderr
            return server

        yield with_settings


def write_saved(path, user):
    """As `docker save` would."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as tar:
        app(tar)
    digest = "sha256:" + hashlib.sha256(layer.getvalue()).hexdigest()
    config = {"os": "linux", "config": {"User": user}, "rootfs": {"diff_ids": [digest]}}
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as tar:
        images.add_bytes(tar, "layer.tar", layer.getvalue())
        images.add_bytes(tar, "config.json", json.dumps(config).encode())
        images.add_bytes(tar, "manifest.json", json.dumps(manifest).encode())


@pytest.mark.parametrize("start", ["app", "1000"], indirect=True)
def test_its_users_tool_and_its_files_can_be_used(start):
    server = start()
    for _ in range(2):
        sandbox = server.create()
        said = sandbox.out(f"{TOOL} && cat link && echo more >> notes && ls -A . data && id -un")
        assert said == "tool ran\nfrom the image\n.:\ndata\nlink\nnotes\n\ndata:\nset\nsandbox\n"


@pytest.mark.root
@pytest.mark.parametrize("start", ["app", "0"], indirect=True)
def test_roots_own_files_stay_closed(start):
    result = start().run("cat /etc/passwd /etc/shadow").ok()
    assert "app:x" in result["stdout"] and "shadow': Permission denied" in result["stderr"]


def test_a_profiles_home_starts_with_the_images_files(start):
    sandbox = start(env={"HOME": "/home/app"}).create()
    assert sandbox.out("~/bin/tool && touch ~/bin/new") == "tool ran\n"


def test_its_files_never_go_into_a_mount_and_its_group_opens_none(start, folder):
    (mounted := folder / "mounted").mkdir()
    mounted.chmod(0o777)
    (mounted / "set").write_text("the host's")
    (secret := mounted / "secret").write_text("secret")
    secret.chmod(0o640)
    if IS_ROOT:
        os.chown(secret, 1000, 1000)
    mount = {"host": str(mounted), "path": "/workspace/data", "writable": True}
    sandbox = start(mounts=[mount]).create()
    assert sandbox.out("cat notes data/set") == "from the image\nthe host's"
    assert not IS_ROOT or "Permission denied" in sandbox.exec("cat data/secret")["stderr"]


def test_files_that_do_not_fit_are_named(start):
    start(disk="1m").run("true").refused(503, "/workspace", "more room")


@pytest.mark.root
@pytest.mark.usefixtures("loop_devices")
def test_a_kept_workspace_gets_them_once(start):
    sandbox = start(teardown="stop").create(name="work")
    sandbox.out("echo changed > notes; rm link")
    sandbox.request("POST", "/stop").ok()
    assert sandbox.out("cat notes; ls -A").split() == ["changed", "data", "notes"]
