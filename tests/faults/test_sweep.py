"""What a killed launcher made is removed, and nothing else is."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rig import images
from rig.engine import needed
from rig.host import (
    cgroups_of,
    children,
    cordon,
    descendants,
    is_alive,
    link_of,
    wait_until,
)
from rig.mortal import mortal_engine, policy_for, server_id_of
from rig.podman import private_podman
from rig.proxy import Forwarder, engine_proxy
from rig.server import tenants

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def own_docker():
    with mortal_engine() as engine:
        engine.backend = "docker"
        yield engine


@pytest.fixture(scope="module")
def own_podman():
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(needed(private_podman(), "Podman is not tested"))
        engine.image = stack.enter_context(images.imported(engine, images.busybox))
        engine.backend = "podman"
        yield engine


@pytest.fixture(params=["docker", "podman"])
def private(request):
    return request.getfixturevalue(f"own_{request.param}")


class Site:
    """One state_dir, and the servers that use it in turn. A proxy can hold up their launches."""

    def __init__(self, engine, proxy, directory, serve):
        self.engine, self.proxy, self.directory, self.serve = engine, proxy, directory, serve
        self.policy = policy_for(engine, engine.backend)
        self.policy["profiles"]["default"]["socket"] = proxy.server_address
        self.server = None

    def start(self):
        self.server = self.serve(self.policy, directory=self.directory)
        return self.server

    def remains(self, ids):
        names = self.engine.docker("ps", "-a", "--format={{.Names}}").split()
        return {
            *(f"container {name}" for name in names if name.removeprefix("cordon-") in ids),
            *(f"cgroup {path}" for id_ in ids for path in cgroups_of(id_)),
            *(
                f"directory {path.name}"
                for id_ in ids
                for path in self.server.state_dir.glob(f"*{id_}")
            ),
        }

    def begin(self):
        """A local sandbox, and a container that is made but never started. Returns their ids."""
        before = {each["id"] for each in self.server.sandboxes()}
        self.others = set(self.launchers())
        self.server.create(profile="local").out("sleep 500 &")
        self.proxy.request_lines.clear()
        self.proxy.stalls_on = "/attach"
        self.waiting = self.server.send("POST", "/v1/sandboxes", {})
        wait_until(lambda: any("/attach" in line for line in self.proxy.request_lines), 30)
        ids = {each["id"] for each in self.server.sandboxes()} - before
        kinds = {each.split()[0] for each in self.remains(ids)}
        assert kinds == {"container", "cgroup", "directory"}
        self.proxy.stalls_on = None
        return ids

    def launchers(self):
        return children(self.server.process.pid, "cordon-launch")

    def crash(self):
        """Leaves one of each kind, and nobody to remove them."""
        self.start().request("POST", "/v1/gc").ok()
        ids = self.begin()
        self.server.process.send_signal(signal.SIGSTOP)
        for pid in self.launchers():
            os.kill(pid, signal.SIGKILL)
        self.server.process.kill()
        self.server.process.wait()
        return ids

    def gc(self):
        return cordon("gc", "--policy", self.server.policy_path)


@pytest.fixture
def new_site(private, folder, serve):
    sites = []
    with contextlib.ExitStack() as stack:

        def make():
            directory = folder / str(len(sites))
            directory.mkdir()
            proxy = stack.enter_context(engine_proxy(directory / "engine", private))
            sites.append(Site(private, proxy, directory, serve))
            return sites[-1]

        yield make
        for site in sites:
            site.server.stop()
            site.gc()


def plant(engine, name, *args):
    engine.docker("create", "--network=none", f"--name={name}", *args, "true")
    return name


def labels(server_id, sandbox_id):
    return f"--label=cordon.server={server_id}", f"--label=cordon.sandbox={sandbox_id}"


def removed_by(done):
    assert done.returncode == 0, done.stderr
    return {line.removeprefix("removed ") for line in done.stdout.splitlines()}


def test_a_killed_launchers_container_cgroup_and_directory_are_swept(new_site, clock):
    """By the first sweep, since the clock stands."""
    site = new_site()
    server = site.start()
    live = [server.create(), server.create(profile="local")]
    ids = site.begin()
    made = site.remains(ids)
    victims = set(site.launchers()) - site.others
    processes = [pid for victim in victims for pid in descendants(victim)]
    for pid in victims:
        os.kill(pid, signal.SIGKILL)

    assert site.waiting.getresponse().status == 503
    wait_until(lambda: not site.remains(ids))
    wait_until(lambda: all(each in server.audit_path.read_text() for each in made))
    assert not any(map(is_alive, processes))
    assert [each.out("echo on") for each in live] == ["on\n"] * 2


@pytest.mark.parametrize("how", ["start-up", "gc --policy"])
def test_a_sweep_takes_this_servers_leftovers_and_no_others(new_site, how):
    ours, theirs = new_site(), new_site()
    our_ids, their_ids = ours.crash(), theirs.crash()
    made, spared = ours.remains(our_ids), theirs.remains(their_ids)
    assert len(made) == len(spared) >= 3

    if how == "start-up":
        server = ours.start()
        wait_until(lambda: all(each in server.log for each in made), 30)
    else:
        assert removed_by(ours.gc()) == made
        assert removed_by(ours.gc()) == set()
    assert not ours.remains(our_ids)
    assert theirs.remains(their_ids) == spared


def test_a_copy_of_a_state_dir_is_another_servers(new_site):
    site, copy = new_site(), new_site()
    live = site.start().create(), site.server.create(profile="local")
    shutil.copytree(site.server.state_dir, copy.directory / "state")
    assert copy.start().request("POST", "/v1/gc").ok()["removed"] == []
    assert [each.out("echo on") for each in live] == ["on\n"] * 2


@pytest.mark.parametrize("how", ["gc", "gc --policy"])
def test_gc_beside_a_live_server_spares_the_live_and_the_foreign(new_site, private, how):
    site = new_site()
    server = site.start()
    server_id = server_id_of(server)
    live = server.create(), server.create(profile="local")
    gone = server.create()
    image = f"cordon-test/{secrets.token_hex(4)}"
    private.commit(f"cordon-{gone.id}", image)
    gone.request("DELETE").ok()
    starting = site.begin()
    spared = site.remains(starting)
    server.request("POST", "/v1/gc").ok()

    lapsed, unlabelled, other = (secrets.token_hex(8) for _ in range(3))
    foreign = [
        plant(private, f"heir-{gone.id}", image),
        plant(private, f"cordon-{unlabelled}", private.image),
        plant(private, f"cordon-{other}", *labels(secrets.token_hex(8), other), private.image),
        plant(private, f"cordon-{lapsed}x", *labels(server_id, f"{lapsed}x"), private.image),
    ]
    try:
        assert server_id in private.docker("inspect", "--format={{.Config.Labels}}", foreign[0])
        plant(private, f"cordon-{lapsed}", *labels(server_id, lapsed), private.image)
        removed = removed_by(server.cordon("gc") if how == "gc" else site.gc())
        # The server's second sweep after start-up may have come first.
        assert removed == {f"container cordon-{lapsed}"} or lapsed in server.log
        assert not site.remains({lapsed})
        assert site.remains(starting) == spared
        assert set(foreign) <= set(private.docker("ps", "-a", "--format={{.Names}}").split())
        assert [each.out("echo on") for each in live] == ["on\n"] * 2
    finally:
        private.docker("rm", *foreign)
        private.docker("rmi", image)


class HangsUpOnCreate(Forwarder):
    def handle(self):
        if b"/containers/create" not in self.request.recv(200, socket.MSG_PEEK):
            super().handle()


@pytest.mark.parametrize("private", ["docker"], indirect=True)
def test_a_container_that_an_engine_makes_late_is_swept(new_site, private, clock):
    unanswered, recovered = sites = new_site(), new_site()
    server_ids = [server_id_of(site.start()) for site in sites]
    for site in sites * 2:
        site.server.request("POST", "/v1/gc").ok()

    unanswered.proxy.RequestHandlerClass = HangsUpOnCreate
    unanswered.server.run("true").refused(503)
    recovered.proxy.hides = "/containers/json"
    recovered.server.request("POST", "/v1/gc").refused(503)
    recovered.proxy.hides = None
    recovered.server.request("POST", "/v1/gc").ok()
    wait_until(unanswered.server.is_at_rest)

    late = [secrets.token_hex(8) for _ in sites]
    for server_id, id_ in zip(server_ids, late, strict=True):
        plant(private, f"cordon-{id_}", *labels(server_id, id_), private.image)
    clock.skip(10)
    wait_until(lambda: not any(map(private.containers_of, late)))


@pytest.mark.parametrize("private", ["docker"], indirect=True)
def test_a_sweep_does_not_report_what_was_gone_when_it_came(new_site, private):
    site = new_site()
    server_id, id_ = server_id_of(site.start()), secrets.token_hex(8)
    site.proxy.hides = f"DELETE /v1.41/containers/cordon-{id_}"
    site.proxy.version = "1.41"
    plant(private, f"cordon-{id_}", *labels(server_id, id_), private.image)
    assert removed_by(site.gc()) == set()
    assert any(site.proxy.hides in line for line in site.proxy.request_lines)
    private.docker("rm", f"cordon-{id_}")


def test_sweeps_never_catch_a_sandbox_that_is_coming_or_going(own_docker, serve):
    server = serve(policy_for(own_docker))

    def work(profile, count):
        return {server.run("echo on", profile=profile).ok()["stdout"] for _ in range(count)}

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(work, "default", 10), pool.submit(work, "local", 100)]
        while not all(worker.done() for worker in workers):
            assert server.request("POST", "/v1/gc").ok()["removed"] == []
            assert removed_by(cordon("gc", "--policy", server.policy_path)) == set()
    assert [worker.result() for worker in workers] == [{"on\n"}] * 2


def test_a_sweep_misses_no_cgroup_while_others_are_made(serve):
    server = serve({"profiles": {"local": {"backend": "local"}}})
    server_id = server_id_of(server)
    parent = cgroups_of(server.create().id)[0].parent / f"cordon-test-{secrets.token_hex(4)}"
    churn = "for i in $(seq 9999); do [ -e $1 ] || break; mkdir $(seq 40); rmdir $(seq 40); done"
    flag = server.directory / "churn"
    flag.touch()
    parent.mkdir()
    with subprocess.Popen(["sh", "-c", churn, "sh", flag], cwd=parent) as churner:
        try:
            for _ in range(60):
                for _ in range(20):
                    (parent / f"cordon-{server_id}-{secrets.token_hex(8)}").mkdir()
                server.request("POST", "/v1/gc").ok()
                assert list(parent.glob("cordon-*")) == []
        finally:
            flag.unlink()
            churner.wait()
            for path in [*parent.glob("*/"), parent]:
                path.rmdir()


def test_a_sweep_follows_no_link_and_takes_no_one_elses_directory(own_docker, serve, folder):
    server = serve(policy_for(own_docker))
    prefix = f"cordon-{server_id_of(server)}-"
    link, foreign = (server.state_dir / (prefix + secrets.token_hex(8)) for _ in range(2))
    (folder / "passwd").touch()
    link.symlink_to(folder)
    (folder / "foreign").mkdir()
    os.chown(folder / "foreign", 4000, 4000)
    (folder / "foreign").rename(foreign)
    assert server.request("POST", "/v1/gc").ok()["removed"] == []
    assert (folder / "passwd").exists() and foreign.exists()


def test_a_killed_launcher_leaves_nothing_of_the_podman_service_that_it_started(own_podman, serve):
    policy = policy_for(own_podman, "podman")
    del policy["profiles"]["default"]["socket"]
    if os.path.exists("/run/podman/podman.sock"):
        pytest.skip("this host runs a Podman service, which would be used")
    server = serve(policy, env=own_podman.env)
    sandbox = server.create()
    [launcher] = children(server.process.pid, "cordon-launch")
    [service] = children(launcher, "podman")
    directory = Path(link_of(service, "cwd"))
    os.kill(launcher, signal.SIGKILL)
    wait_until(lambda: not (is_alive(service) or own_podman.containers_of(sandbox.id)), 30)
    wait_until(lambda: not directory.exists())


def test_only_an_admin_may_sweep(serve):
    policy = {"profiles": {"default": {"backend": "local"}}}
    server = serve(policy | tenants(boss={"admin": True}, alice={}))
    server.with_key("alice").request("POST", "/v1/gc").refused(403, "admin")
    assert server.with_key("boss").request("POST", "/v1/gc").ok() == {"removed": []}
