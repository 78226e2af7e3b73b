"""`pool`: sandboxes that are made ahead of their requests."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rig import images
from rig.host import children, cordon, is_alive, wait_until
from rig.proxy import engine_proxy
from rig.server import tenants


def launchers(server):
    return set(children(server.process.pid, "cordon-launch"))


def filled(server, size, clock=None):
    if clock:
        clock.run_until(lambda: server.metric("pool_ready") == size)
    server.wait_for("pool_ready", size)
    server.wait_for("sandboxes_ending", 0)
    return server


def test_each_is_used_once_and_replaced(own, serve):
    server = filled(serve(own.policy(pool=2)), 2)
    names = set()
    for _ in range(3):
        result = server.run("ls -A; touch left; cat /proc/sys/kernel/hostname").ok()
        [name] = result["stdout"].split()
        names.add(name)
        filled(server, 2)
    assert len(names) == server.metric("pool_hits_total") == 3
    assert len(launchers(server)) == 2


def test_a_pool_is_nobodys_until_it_is_asked_for(local, serve, clock):
    policy = local.policy(pool=2, max_lifetime="1h") | tenants(root={"admin": True}, ann={})
    server = serve(policy)
    admin, ann = filled(server.with_key("root"), 2, clock), server.with_key("ann")
    assert admin.request("GET", "/v1/sandboxes?all=true").ok()["sandboxes"] == []
    status = admin.request("GET", "/v1/status").ok()
    assert status["host"]["quotas"]["sandboxes"]["used"] == status["host"]["spares"]["pool"] == 2
    assert "2 wait in pools" in admin.cordon("status").stdout
    assert ann.quota("sandboxes")["used"] == 0 and not server.audit("create", "ready")

    clock.skip(1.5)
    sandbox = ann.create(name="mine", ttl_ms=1400)
    assert sandbox.out("echo $USER") == "sandbox\n"
    assert ann.quota("sandboxes")["used"] == admin.metric("pool_hits_total") == 1
    create, ready = server.audit("create", "ready")
    assert (create["tenant"], create["name"], create["pooled"]) == ("ann", "mine", True)
    assert ready["sandbox"] == sandbox.id
    clock.skip(1.4)
    wait_until(lambda: not ann.sandboxes())


def test_a_tenants_quota_holds_though_the_pool_has_more(local, serve):
    server = serve(local.policy(pool=2) | tenants(ann={"admin": True, "max_sandboxes": 1}))
    ann = filled(server.with_key("ann"), 2)
    ann.create()
    ann.run("true").refused(429, "max_sandboxes")


@pytest.mark.root
def test_a_request_for_other_limits_gets_those_limits(local, serve):
    server = filled(serve(local.policy(pool=1)), 1)
    command = "df -k /workspace | awk 'NR == 2 { print $2 }'"
    assert server.run(command, limits={"disk": "8m"}).ok()["stdout"] == "8192\n"
    assert server.metric("pool_hits_total") == 0
    assert server.run(command, limits={"memory": "512m"}).ok()["stdout"] == "327680\n"
    assert server.metric("pool_hits_total") == 1


def test_a_burst_falls_back_to_cold_starts(local, serve, clock):
    """While the clock stands, the pool is not refilled."""
    server = filled(serve(local.policy(pool=2)), 2, clock)
    with ThreadPoolExecutor(10) as threads:
        results = list(threads.map(lambda n: server.run(f"echo {n}").ok(), range(10)))
    assert [result["stdout"] for result in results] == [f"{n}\n" for n in range(10)]
    assert sorted("pooled" in line for line in server.audit("create")) == [False] * 8 + [True] * 2


def test_a_pool_gives_way_on_a_full_host(local, serve):
    profiles = {"default": local.profile(), "pooled": local.profile(pool=8)}
    server = filled(serve({"profiles": profiles, "host": {"max_sandboxes": 3, "max_queue": 0}}), 3)
    held = [server.create() for _ in range(3)]
    filled(server, 0).run("true").refused(503, "the host is full")
    assert len(launchers(server)) == 3
    held[0].request("DELETE").ok()
    assert len(launchers(filled(server, 1))) == 3


def test_a_reload_drains_it(local, serve):
    server = filled(serve(local.policy(pool=2, env={"AGE": "old"})), 2)
    old = launchers(server)
    server.reload(local.policy(pool=1, env={"AGE": "new"}))
    assert not old & launchers(filled(server, 1))
    assert server.run("echo $AGE").ok()["stdout"] == "new\n"
    assert server.metric("pool_hits_total") == 1
    server.reload(local.policy())
    assert not launchers(filled(server, 0))


@pytest.mark.parametrize("spares", [{"pool": 1}, {"reuse": "tenant"}], ids=["pool", "reuse"])
def test_a_moved_tag_drains_it(on_engine, serve, folder, spares):
    engine = on_engine.engine

    def until_the_image_is_looked_at(*command):
        proxy.request_lines.clear()
        engine.docker(*command)
        wait_until(lambda: any("/images/" in line for line in proxy.request_lines), 60)

    with (
        engine_proxy(folder / "engine", engine) as proxy,
        images.imported(engine, images.busybox, "ENV AGE=old") as image,
        images.imported(engine, images.busybox, "ENV AGE=new") as newer,
    ):
        old_id = engine.docker("image", "inspect", "--format={{.Id}}", image)
        server = serve(on_engine.policy(images=[image], socket=proxy.server_address, **spares))
        assert server.run("echo $AGE").ok()["stdout"] == "old\n"
        server.wait_for("pool_ready" if "pool" in spares else "reuse_ready", 1)
        server.wait_for("sandboxes_ending", 0)
        [launcher] = launchers(server)
        # The second look shows that the launcher let the first pass.
        until_the_image_is_looked_at("tag", newer, f"{newer}-unrelated")
        until_the_image_is_looked_at("rmi", f"{newer}-unrelated")
        assert is_alive(launcher)
        engine.docker("tag", newer, image)
        wait_until(lambda: not is_alive(launcher), 60)
        assert server.run("echo $AGE").ok()["stdout"] == "new\n"
        server.stop()
        engine.docker("rmi", old_id, check=False)


def test_a_failing_pool_backs_off_and_recovers(local, serve, folder, clock):
    later = folder / "later"
    server = serve(local.policy(pool=4, mounts=[{"host": str(later), "path": "/later"}]))
    server.request("POST", "/v1/gc").ok()

    def at_rest():
        """Two requests, so that the broker has seen the time and started what was due."""
        server.sandboxes()
        server.wait_for("sandboxes", 0)
        server.wait_for("sandboxes_ending", 0)
        return server_child_faults(server)

    server.wait_for("pool_failing", 1)
    for pause_s in [1, 2, 4]:
        before = at_rest()
        clock.skip(pause_s - 0.001)
        assert at_rest() == before
        clock.skip(0.001)
        assert at_rest() != before
    assert server.log.count("is not filling") == 1 and str(later) in server.log
    assert "a pool is not filling" in server.cordon("status").stderr
    later.mkdir()
    clock.skip(8)
    assert filled(server, 4, clock).metric("pool_failing") == 0


def server_child_faults(server):
    """Grows whenever the broker has waited for a child."""
    with open(f"/proc/{server.process.pid}/stat") as stat:
        return stat.read().rpartition(")")[2].split()[8]


@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_nothing_of_it_outlives_the_server(own, serve, how):
    server = filled(serve(own.policy(pool=2)), 2)
    made = launchers(server)
    assert not own.engine or len(own.engine.made_by(server)) == 2
    getattr(server.process, how)()
    server.process.wait(60)
    wait_until(lambda: not any(map(is_alive, made)), 60)
    assert not own.engine or not own.engine.made_by(server)


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ("{backend: 'ssh:box', pool: 1}", "someone else's"),
        ("{backend: 'ssh:box', reuse: tenant}", "someone else's"),
        ("{images: ['a/*'], pool: 1}", "no default image"),
        ("{backend: local, user: '{user}', pool: 1}", "who asks"),
        ("{backend: local, user: 0, reuse: tenant}", "root can change"),
        ("{backend: local, max_uses: 5}", "only for `reuse: tenant`"),
        ("{backend: local, pool: 257}", "256"),
    ],
)
def test_what_cannot_be_kept_is_refused(folder, profile, words):
    (folder / "policy.yaml").write_text(f"version: 1\nprofiles:\n  default: {profile}\n")
    done = cordon("policy", "check", folder / "policy.yaml")
    assert done.returncode != 0 and words in done.stderr and "policy.yaml:3" in done.stderr


@pytest.mark.root
def test_a_pool_leaves_uids_for_other_requests(local, serve):
    server = filled(serve(local.policy(pool=4) | {"uid_range": "61000-61004"}), 2)
    assert server.run("true", limits={"disk": "8m"}).ok()["exit_code"] == 0
    assert server.metric("pool_ready") == 2
