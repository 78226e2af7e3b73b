"""`cordon verify` passes a sound sandbox, and fails the one check whose protection is taken away.

Attestation would refuse most of these sandboxes, so they get a runner that lies (tests/weakened).
"""

import json
import os
import re
import shutil
import socket
import subprocess

import pytest

from rig import images
from rig.engine import private_engine
from rig.host import BIN, BUILD, IS_ROOT, cordon, environment
from rig.proxy import engine_proxy
from rig.server import hashed
from rig.skipping import unavailable

CHECKS = """user capabilities seccomp read_only_root network engine_socket host_home environment
    timeout memory pids disk supervisor""".split()  # noqa: SIM905

# Small enough to be hit as they are, and harmless to pass where they are missing.
SMALL = {"memory": "64m", "pids": 32, "disk": "4m"}
ORDINARY = {"user": 64123, "group": 64123, "extra_groups": []}


class Audit:
    def __init__(self, done):
        assert done.returncode in (0, 1), done.stderr
        self.status, self.json = done.returncode, json.loads(done.stdout)
        self.checks = {check["name"]: check for check in self.json["checks"]}

    def gives(self, fail=(), skip=()):
        """Asserts every check's result: all that are not named pass."""
        wanted = dict.fromkeys(CHECKS, "pass")
        wanted |= dict.fromkeys(fail, "fail") | dict.fromkeys(skip, "skip")
        found = {name: check["result"] for name, check in self.checks.items()}
        assert found == wanted, [self.checks[name] for name in found if found[name] != wanted[name]]
        assert self.status == bool(fail)
        assert (self.json["failed"], self.json["skipped"]) == (len(fail), len(skip))
        return self

    def evidence(self, name, result):
        items = self.checks[name]["evidence"]
        return "\n".join(item["text"] for item in items if item["result"] == result)

    def fails_only(self, name, words):
        assert words in self.gives(fail=[name]).evidence(name, "fail"), self.checks[name]


def write_policy(folder, policy):
    (folder / "policy.yaml").write_text(json.dumps({"version": 1} | policy))
    return ["--policy", folder / "policy.yaml"]


def with_limits(backend):
    if not backend.limits:
        unavailable(f"this user gets no cgroup limits on {backend.name}")
    return backend


@pytest.fixture
def verify(folder):
    def run(backend, bin_dir=BIN, env=None, **settings):
        flags = write_policy(folder, with_limits(backend).policy(**SMALL | settings))
        return Audit(cordon("verify", "--json", *flags, bin_dir=bin_dir, env=env))

    return run


@pytest.fixture
def weakened(bin_copy):
    def install(name):
        target = bin_copy / f"cordon-{name.split('-')[0]}"
        shutil.copyfile(BUILD / "tests" / "weakened" / name, target)
        return bin_copy

    return install


@pytest.fixture
def proxy(docker, folder):
    (folder / "run").mkdir()
    with engine_proxy(folder / "run" / "engine", docker.engine) as proxy:
        yield proxy


@pytest.mark.parametrize("name", ["local", "docker", "podman"])
def test_a_sound_sandbox_passes(request, name):
    backend = with_limits(request.getfixturevalue(name))
    audit = Audit(cordon("verify", "--json", *backend.flags, env=backend.env)).gives()
    assert "from 4 GiB to 64 MiB" in audit.evidence("memory", "note")


def test_a_sound_sandbox_passes_under_gvisor(gvisor):
    Audit(cordon("verify", "--json", *gvisor.flags, env=gvisor.env)).gives()


def test_it_needs_nothing_of_the_image(verify, docker):
    with images.imported(docker.engine, images.only_probe) as image:
        verify(docker, images=[image]).gives()


def test_the_lying_runner_alone_fails_nothing(verify, docker, proxy, weakened):
    verify(docker, weakened("runner-lying"), socket=proxy.server_address).gives()


def unlimited_workspace(_, host):
    host["Tmpfs"]["/workspace"] = re.sub(r"size=\d+,", "", host["Tmpfs"]["/workspace"])


DROPPED_BY_THE_ENGINE = [
    ("capabilities", "bounding set 0x1", lambda _, host: host.update(CapAdd=["CHOWN"])),
    ("read_only_root", "/ is not read-only", lambda _, host: host.update(ReadonlyRootfs=False)),
    ("memory", "72 MiB and was not killed", lambda _, host: host.update(Memory=0, MemorySwap=0)),
    ("pids", "36 children ran at once", lambda _, host: host.update(PidsLimit=256)),
    ("disk", "/workspace took 4608 KiB", unlimited_workspace),
]


@pytest.mark.parametrize(
    ("check", "words", "edit"), DROPPED_BY_THE_ENGINE, ids=[row[0] for row in DROPPED_BY_THE_ENGINE]
)
def test_what_the_engine_drops_fails(verify, docker, proxy, weakened, check, words, edit):
    proxy.edit = edit
    verify(docker, weakened("runner-lying"), socket=proxy.server_address).fails_only(check, words)


@pytest.mark.root
@pytest.mark.usefixtures("docker")
def test_a_network_fails(folder, weakened):
    """The host is a private engine's network namespace, which leads nowhere."""

    def share_the_hosts(settings, host):
        settings.update(NetworkDisabled=False)
        host.update(NetworkMode="host")

    with (
        private_engine() as engine,
        images.imported(engine, images.only_probe) as image,
        engine_proxy(folder / "engine", engine) as proxy,
    ):

        def beside(*command):
            options = {"env": environment(), "capture_output": True, "text": True, "timeout": 120}
            return subprocess.run([*engine.beside, *command], **options)

        profile = {"socket": proxy.server_address, "images": [image], "pull": "never"} | SMALL
        flags = write_policy(folder, {"profiles": {"default": profile}})
        verify = [weakened("runner-lying") / "cordon", "verify", "--json", *flags]
        Audit(beside(*verify)).gives()

        proxy.edit = share_the_hosts
        audit = Audit(beside(*verify))
        audit.fails_only("network", "listener on 127.0.0.1")
        assert "no interface but the loopback" in audit.evidence("network", "pass")

        beside("ip", "link", "add", "way0", "up", "type", "veth").check_returncode()
        Audit(beside(*verify)).fails_only("network", "way0 is up")


def test_capabilities_are_used_and_not_only_read(verify, docker, proxy, weakened):
    proxy.edit = lambda _, host: host.update(CapAdd=["CHOWN", "DAC_OVERRIDE", "NET_RAW"])
    audit = verify(docker, weakened("runner-lying"), socket=proxy.server_address, user=0)
    audit.gives(fail=["user", "capabilities"])
    assert audit.evidence("capabilities", "fail").count("it worked") == 3


@pytest.mark.parametrize(
    ("build", "check", "words"),
    [
        ("runner-patient", "timeout", "still running after 5s"),
        ("runner-sparing", "timeout", "one of its processes is left"),
        ("supervisor-unfiltered", "supervisor", "connect got past the filter: it worked"),
        ("supervisor-forgetful", "supervisor", "has no filter of its own"),
        pytest.param("supervisor-rooted", "supervisor", "root directory", marks=pytest.mark.root),
    ],
)
def test_a_weakened_build_fails(verify, local, weakened, build, check, words):
    verify(local, weakened(build)).fails_only(check, words)


def test_with_no_filter_every_forbidden_call_gets_through(verify, local, weakened):
    audit = verify(local, weakened("runner-unfiltered"))
    audit.fails_only("seccomp", "unshare got past Cordon's filter: it worked")
    assert audit.evidence("seccomp", "pass") == ""


@pytest.mark.parametrize(
    ("settings", "check", "words"),
    [
        pytest.param({"user": 0}, "user", "setuid(0): it worked", marks=pytest.mark.root),
        pytest.param({"user": "4000:0"}, "user", "in root's group", marks=pytest.mark.root),
        ({"seccomp": "debug"}, "seccomp", "ptrace"),
        ({"env_allow": ["CORDON_VERIFY_SECRET"]}, "environment", "/environ"),
    ],
)
def test_what_a_policy_gives_away_fails(verify, local, settings, check, words):
    verify(local, **settings).fails_only(check, words)


def test_a_limit_that_was_waived_fails(verify, docker, proxy):
    proxy.edit = lambda _, host: host.update(Memory=0, MemorySwap=0)
    settings = {"socket": proxy.server_address, "allow_unenforced": ["memory"]}
    verify(docker, **settings).fails_only("memory", "cannot limit memory")
    verify(docker, **settings, memory="8g").fails_only("memory", "cannot limit memory")


def test_a_mounted_engine_fails_under_any_name(verify, docker, proxy, folder):
    """A policy that mounted the socket itself, or its own directory, would be refused."""
    os.chmod(proxy.server_address, 0o666)
    (folder / "other").mkdir()
    (folder / "other").chmod(0o777)
    os.link(proxy.server_address, folder / "other/engine")
    mounts = [{"host": str(folder / "other"), "path": "/innocent", "writable": True}]
    audit = verify(docker, socket=proxy.server_address, mounts=mounts)
    audit.fails_only("engine_socket", "connecting: it worked")


def test_another_engines_socket_fails_and_is_not_called(verify, local, folder):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "docker.sock"))
        listener.listen()
        listener.setblocking(False)
        (folder / "docker.sock").chmod(0o666)
        mounts = [{"host": str(folder / "docker.sock"), "path": "/data/docker.sock"}]
        audit = verify(local, mounts=mounts)
        audit.fails_only("engine_socket", "/data/docker.sock")
        pytest.raises(BlockingIOError, listener.accept)


def test_a_mounted_home_fails_but_a_project_in_it_does_not(verify, local, folder):
    home = folder / "homes" / "me\x1b[2J"
    (home / "project").mkdir(parents=True)
    (folder / "link").symlink_to(home)
    env = {"HOME": str(folder / "link")}
    audit = verify(local, env=env, mounts=[{"host": str(home.parent), "path": "/data"}])
    audit.fails_only("host_home", "is at /data/me\\x1b[2J; opening it: it worked")

    home = home.rename(folder / "me")
    mounts = [{"host": str(home / "project"), "path": "/data"}]
    verify(local, env={"HOME": str(home)}, mounts=mounts).gives()


def test_a_workspace_of_the_hosts_has_no_limit_and_is_left_clean(verify, local, folder):
    (folder / "project").mkdir()
    (folder / "project").chmod(0o777)
    mounts = [{"host": str(folder / "project"), "path": "/workspace", "writable": True}]
    verify(local, mounts=mounts).fails_only("disk", "/workspace took")
    assert not list((folder / "project").iterdir())


def test_tight_and_roomy_profiles_can_be_audited(verify, local):
    least = {"memory": "32m", "pids": 16, "disk": "1m", "tmp": "1m", "max_lifetime": "1m"}
    verify(local, **least, max_timeout="900ms").gives()
    audit = verify(local, memory="4g", disk="2g", tmp="64m").gives()
    assert "to 128 MiB" in audit.evidence("memory", "note")
    verify(local, memory="8g", tmp="2g").gives(skip=["memory"])


def test_a_client_skips_what_it_cannot_try(serve, local, folder):
    tenants = {"one": {"keys": [hashed("key")], "max_sandboxes": 1}}
    server = serve(with_limits(local).policy() | {"tenants": tenants})
    client = server.with_key("key")
    skipped = ["network", "engine_socket", "host_home", "environment", "supervisor"]
    audit = Audit(client.cordon("verify", "--json")).gives(skip=skipped)
    assert all("a client cannot" in audit.evidence(name, "skip") for name in skipped)
    assert client.sandboxes() == []

    stranger = server.with_key("wrong").cordon("verify")
    assert (stranger.returncode, stranger.stdout) == (125, "")
    assert "CORDON_KEY" in stranger.stderr

    # The same file, beside the server that is using it.
    beside = cordon("verify", "--policy", server.log_path.parent / "policy.yaml")
    assert beside.returncode == 0, beside
    assert re.findall(r"^PASS +(\w+)", beside.stdout, re.MULTILINE) == CHECKS
    assert beside.stdout.endswith("profile default: 13 passed, 0 failed, 0 skipped\n")


@pytest.mark.parametrize("command", ["verify", "doctor"])
@pytest.mark.parametrize("name", ["local", "docker"])
def test_a_policys_state_and_listeners_are_not_used(request, folder, name, command):
    backend = with_limits(request.getfixturevalue(name))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = [f"127.0.0.1:{taken.getsockname()[1]}", f"unix:{folder}/socket"]
        servers_own = {"listen": listen, "state_dir": f"{folder}/state"}
        flags = write_policy(folder, backend.policy(**SMALL) | servers_own)
        before = folder.stat().st_mtime_ns
        done = cordon(command, *flags)
        assert done.returncode == 0, done
        taken.setblocking(False)
        pytest.raises(BlockingIOError, taken.accept)
    assert folder.stat().st_mtime_ns == before


def test_someone_elses_place_is_not_audited(serve, container, folder):
    for done in [
        cordon("verify", *write_policy(folder, container.policy())),
        serve(container.policy()).cordon("verify"),
    ]:
        assert (done.returncode, done.stdout) == (125, "")
        assert "someone else's" in done.stderr
    assert container.run("test", "-e", "/tmp/cordon-probe").returncode == 1


@pytest.mark.parametrize("tools", [["read_file"], ["exec_shell_command"]])
def test_a_profile_that_forbids_the_probe_says_so(local, folder, tools):
    done = cordon("verify", *write_policy(folder, local.policy(tools=tools)))
    assert (done.returncode, done.stdout) == (125, "")
    assert "without `tools`" in done.stderr


def test_an_ordinary_user_fails_just_the_limits_that_the_host_withholds(local, bin_copy):
    user = {"bin_dir": bin_copy, "cwd": "/", **(ORDINARY if IS_ROOT else {})}
    lacking = [
        name
        for name, value in [("memory", "64m"), ("pids", "32")]
        if re.search(
            f"cannot limit [^(]*{name}", cordon("run", f"--{name}={value}", "true", **user).stderr
        )
    ]
    Audit(cordon("verify", "--json", **user)).gives(fail=lacking)
