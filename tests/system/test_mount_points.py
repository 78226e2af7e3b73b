"""Where an image, or the jobs of a kept root, can make the local backend put a mount."""

import os

import pytest

from rig.host import children, proc_text
from rig.server import Sandbox
from rig.store import Image, Store, archive_of, base, directory, link, tar_of
from rig.workspaces import KEPT, launchers, named, release

pytestmark = pytest.mark.root

OWNER = 32301


@pytest.fixture
def data(folder):
    """The jobs' own, but for one directory of root's."""
    (folder / "data/roots").mkdir(parents=True)
    os.chown(folder / "data", OWNER, OWNER)
    return folder / "data"


@pytest.fixture
def serve_image(local, serve, data):
    def start(*entries, volumes=(), paths=("/data",), env=(), **settings):
        mounts = [{"host": str(data), "path": path, "writable": True} for path in paths]
        profile = {"images": ["tried"], "pull": "never", "user": OWNER, "mounts": mounts}
        server = serve(local.policy(**profile, **settings))
        layers = [base(), tar_of(*entries)]
        image = Image(*layers, Volumes={path: {} for path in volumes}, Env=list(env))
        Store.of(server).take("tried", archive_of(image))
        return server

    return start


@pytest.mark.parametrize("volume", ["/proc/1/fd", "/proc", "/sys/fs/cgroup", "/dev", "/dev/pts"])
def test_a_volume_cannot_cover_what_the_runner_believes(serve_image, volume):
    serve_image(volumes=[volume]).run("true").refused(503, f"the sandbox's own {volume}")


@pytest.mark.parametrize("root", ["read-only", "writable"])
@pytest.mark.parametrize("target", ["/proc", "/sys/fs/cgroup", "/dev/shm", "/workspace", "/"])
def test_nor_can_a_mount_by_way_of_a_link(serve_image, root, target):
    server = serve_image(link("data", target), root=root)
    server.run("true").refused(503, f"mount /data: it would cover the sandbox's own {target}")


def test_other_volumes_and_links_are_followed(serve_image):
    entries = [directory("opt"), directory("opt/real"), link("link", "/opt/real")]
    volumes = ["/link/volume", "/dev/shm/volume", "/data/made/volume"]
    sandbox = serve_image(*entries, volumes=volumes).create()
    points = sandbox.out("grep volume /proc/self/mounts | cut -d' ' -f2").split()
    assert sorted(points) == ["/data/made/volume", "/dev/shm/volume", "/opt/real/volume"]


def test_a_volume_makes_nothing_where_a_job_could_not(serve_image, data):
    serve_image(volumes=["/data/roots/a/b"]).run("true").refused(503, "Permission denied")
    assert not os.listdir(data / "roots")


def test_a_writable_root_has_a_mount_in_another_accounts_home(serve_image):
    home = directory("ada", 0o700, uid=1000, gid=1000)
    sandbox = serve_image(home, paths=["/ada/project"], root="writable").create()
    assert sandbox.out("ls /ada/project") == "roots\n"


@pytest.mark.usefixtures("loop_devices")
def test_a_kept_roots_link_makes_nothing_where_a_job_could_not(serve_image, data):
    server = serve_image(paths=["/data", "/mnt/again"], root="writable", **KEPT)
    work = named(server)
    work.out("mv /mnt /aside; ln -s /data/roots /mnt")
    release(work)
    reply = server.request("POST", f"{Sandbox(server, 'work').path}/exec", {"command": "true"})
    reply.refused(503, "mount /mnt/again: Permission denied")
    assert not os.listdir(data / "roots")


@pytest.mark.usefixtures("loop_devices")
def test_a_kept_root_still_knows_its_own_name(serve_image):
    work = named(serve_image(root="writable", **KEPT))
    name = work.out("echo '# edited' >> /etc/hosts; hostname")
    release(work)
    assert work.out('grep -q "$(hostname)" /etc/hosts && hostname') == name


def test_an_images_variables_are_for_its_jobs_and_not_the_runners_libc(serve_image):
    variables = ["GLIBC_TUNABLES=glibc.malloc.perturb=7", "_OWN=1"]
    server = serve_image(env=variables)
    assert set(variables) < set(server.create().out("env").split())
    [runner] = children(*launchers(server))
    at_its_start = proc_text(runner, "environ").split("\0")
    assert variables[0] not in at_its_start and f"_{variables[0]}" in at_its_start
