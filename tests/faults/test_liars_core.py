"""A core that has been taken over, against the real monitor, store and proxies.

A launcher makes nothing until the core says so. Those of backends other than `local` are never told
to, and the test reads what each was given.
"""

import base64
import contextlib
import ctypes.util
import os
import pwd
import re
import select
import shutil
import signal
import socket
import struct
from pathlib import Path

import msgpack
import pytest

from rig.host import BUILD, IS_ROOT, MIB, is_alive, status_of, wait_until
from rig.origin import free_ports, span
from rig.puppets import (
    PATIENCE_S,
    STUB,
    TYPES,
    WIRE,
    Channel,
    Message,
    Puppet,
    frame,
    framed,
    launchers_of,
    listen_at,
    malformed,
    summary,
)
from rig.server import Client, tenants

CALL = 7
ALLOWED = ["START", "START_SWEEPER", "START_COPIER", "STOP", "LEND_CPU", "PUBLISH", "WITHDRAW"]
ALLOWED += ["LOOK_UP_USER"]
ALLOWED += ["START_PROXY", "KILL_SUPERVISOR", "REREAD", "RESTART", "READY", "PONG"]
LIMITS = {"memory": 256 * MIB, "cpus": 500, "pids": 64, "disk": 32 * MIB}
BAD_IDS = ["..", "../../../../../x", "/etc", "0" * 15, "0" * 17, "0123456789ABCDEF", "-" * 16]
USER = pwd.getpwuid(os.geteuid())


def new_id():
    return os.urandom(8).hex()


def has_visitor(listener):
    return bool(select.select([listener], [], [], 0)[0])


def address_of(listener):
    return dict(zip(["host", "port"], listener.getsockname(), strict=True))


def unseal(token, secret):
    """To a struct credential."""
    sealed = base64.urlsafe_b64decode(token.removeprefix("cordon-token-") + "==")
    nonce, box = sealed[:24], sealed[24:]
    plain, size = ctypes.create_string_buffer(len(box)), ctypes.c_ulonglong(len(box))
    sodium = ctypes.CDLL(ctypes.util.find_library("sodium"))
    assert sodium.crypto_secretbox_open_easy(plain, box, size, nonce, secret) == 0
    return plain.raw


class Core(Puppet):
    def __init__(self, listener):
        super().__init__(listener)
        self.store = Channel(self.sockets[1])
        self.store.until(0, ["STORED"])
        self.news = self.until(0, ["SUPERVISOR"])
        self.supervisor = Channel(socket.socket(fileno=self.fds.pop()))
        self.drop_fds()
        # Until the monitor has this, the loss of a core stops the server.
        self.send("READY", 0)
        self.ask("START")

    def close(self):
        super().close()
        self.supervisor.close()

    def ask(self, kind, /, **fields):
        self.send(kind, CALL, **fields)
        return self.until(CALL, ["LAUNCHER", "DONE", "PUBLISHED", "PERSON", "ERROR"])


class Sandbox:
    def __init__(self, core, launcher):
        self.id, self.pid = launcher["sandbox"], launcher["pid"]
        self.control, self.runner = Channel(core.take_socket()), Channel(core.take_socket())
        wait_until(lambda: status_of(self.pid)["Name"] == "cordon-launcher")
        given = Path(f"/proc/{self.pid}/fd/0").read_bytes()
        self.launch = Message(*msgpack.unpackb(given[4 : 4 + int.from_bytes(given[:4], "big")]))
        self.program = Path(os.readlink(f"/proc/{self.pid}/exe"))

    def begin(self):
        self.control.write(b"\0")
        self.control.until(0, ["LAUNCHED"])
        return self.runner.receive()

    def run(self, script):
        limits = {"timeout_ms": 1000 * PATIENCE_S, "max_output_bytes": MIB}
        self.runner.send("RUN_JOB", 0, argv=["sh", "-c", script], **limits)
        return b"".join(each["bytes"] for each in self.runner.until(0)[:-1]).decode()


class Liar:
    def __init__(self, local, serve, bin_dir, folder, stack):
        self.keep, self.folder, self.bin_dir = stack.enter_context, folder, bin_dir
        self.listener = self.keep(listen_at(folder / "core"))
        self.origin, self.forbidden = (
            self.keep(socket.create_server(("127.0.0.1", 0))) for _ in range(2)
        )
        self.ports = free_ports(2)
        for name in "shared", "secret", USER.pw_name:
            (folder / name).mkdir()
            (folder / name / "file").write_text(name)
        stub = STUB.format(fds=[3, 5], path=str(folder / "core"))
        stub = stub.replace("fds = ", 'os.write(2, b"listening on nothing\\n")\nfds = ', 1)
        (bin_dir / "cordon-core").write_text(stub)
        shutil.copy(BUILD / "tests/broker-hasty", bin_dir / "cordon-broker")
        self.server = serve(self.policy(local), bin_dir=bin_dir)
        self.server.may_restart = True
        self.core = Core(self.listener)

    def policy(self, local):
        def with_mount(name, **settings):
            mounts = [{"host": f"{self.folder}/{name}", "path": "/data"}]
            return local.profile(mounts=mounts, **sizes | settings)

        def egress(listener):
            return {"egress": ["{host}:{port}".format(**address_of(listener))]}

        sizes = {"memory": "256m", "cpus": 0.5, "pids": 64, "disk": "32m"}
        engine = {"backend": "docker", "socket": f"{self.folder}/engine", "runtime": "runsc"}
        pod = {"backend": "kubernetes", "images": ["python:3"], "runner_image": "runner:1"}
        profiles = {
            "default": with_mount("shared", ports=span(self.ports), **egress(self.origin)),
            "boxed": engine | sizes | {"images": ["python:3", "tools/*"], "user": "5000:5001"},
            "pod": pod | sizes | {"user": "5000:5001"},
            "pooled": local.profile(pool=1, **sizes),
            "personal": with_mount("{user}"),
            "unlisted": with_mount("secret", **egress(self.forbidden)),
        }
        team = {"profiles": ["default", "boxed", "pod", "pooled"], "runtimes": ["ssh:build-*"]}
        policy = tenants(team=team, other={"profiles": ["pooled"]})
        for name, uid in ("people", USER.pw_uid), ("strangers", 64321):
            policy["tenants"][name] = {"uids": [uid], "per_user": True, "profiles": ["personal"]}
        policy |= {"host": {"max_sandboxes": 3, "max_memory": "640m", "max_cpus": 1.25}}
        return policy | {"profiles": profiles, "listen": [f"unix:{self.folder}/api"]}

    def close(self):
        self.server.process.send_signal(signal.SIGINT)
        self.core.until(0, ["SHUT_DOWN"])
        # It exits when this closes. The monitor would kill one that had closed its channel first.
        self.core.line.close()
        self.core.until_closed()
        self.core.close()
        self.server.process.wait(PATIENCE_S)

    def request(self, fields):
        usual = {"id": new_id(), "tenant": "team", "profile": "default", "generation": 1}
        return self.core.ask("START", **usual | fields)

    def start(self, **fields):
        answers = self.request(fields)
        assert summary(answers) == "LAUNCHER", answers
        sandbox = Sandbox(self.core, *answers)
        for each in sandbox.control, sandbox.runner:
            self.keep(contextlib.closing(each))
        return sandbox

    def stop(self, sandbox):
        self.core.send("STOP", 0, sandbox=sandbox.id)
        sandbox.control.until_closed()

    def launch_for(self, **fields):
        sandbox = self.start(**fields)
        self.stop(sandbox)
        return sandbox.launch

    def refusal(self, **fields):
        before = launchers_of(self.server)
        answers = self.request(fields)
        assert [each.kind for each in answers] == ["ERROR"], fields
        assert set(launchers_of(self.server)) <= set(before)
        return f"{answers[0]}: {answers[0]['message']}"

    def replace_core(self):
        """Returns why the monitor killed it."""

        def reasons():
            return re.findall("restarting the core: (.*)", self.server.log)

        count = self.core.greeting["core_restarts"]
        self.core.await_kill()
        self.core = Core(self.listener)
        [why] = wait_until(lambda: reasons()[count:])
        return why

    def meet_caller(self):
        """This user calls the real supervisor, which shows the core their peer token."""
        self.core.supervisor.send("CONFIGURE", 0)
        self.keep(contextlib.closing(Client(f"unix:{self.folder}/api").send("GET", "/v1/status")))
        while (request := self.core.supervisor.receive()).kind != "AUTH":
            pass
        credential = unseal(request["key"], self.core.greeting["token_secret"])
        *ids, proof = struct.unpack_from("=68x3I22s", credential)
        names = ["person.uid", "person.gid", "person.group", "person.proof"]
        return dict(zip(names, [*ids, proof.decode()], strict=True))

    def start_proxy(self, **fields):
        assert summary(self.core.ask("START_PROXY", **fields)) == "DONE"
        return self.keep(contextlib.closing(Channel(self.core.take_socket())))


@pytest.fixture
def liar(local, serve, bin_copy, folder):
    with contextlib.ExitStack() as stack:
        liar = Liar(local, serve, bin_copy, folder, stack)
        yield liar
        liar.close()


def test_what_runs_is_what_the_profile_says(liar):
    sandbox = liar.start(**{"start.uid": 1, "start.gid": 1, "person.uid": 1, "person.gid": 1})
    found = sandbox.begin()
    assert found.kind == "ATTEST" and found["capabilities"] == 0, found
    uid, gid, data, secret = sandbox.run(
        f"id -u; id -g; cat /data/file; echo; test -e {liar.folder}/secret; echo $?"
    ).split()
    assert (data, secret) == ("shared", "1")
    assert 40000 < int(uid) == int(gid) < 60000 if IS_ROOT else int(uid) == USER.pw_uid
    assert "Read-only" in sandbox.run("touch /data/new")
    assert sandbox.program == liar.bin_dir / "cordon-launch-local"
    assert sandbox.launch["runner_path"] == str(liar.bin_dir / "cordon-runner")


def test_it_has_no_say_in_how_the_runner_confines_itself(liar):
    fingerprint, sandbox = liar.start().begin()["fingerprint"], liar.start()
    sandbox.runner.send("SETUP", 0, fingerprint=fingerprint, seccomp=1)
    sandbox.control.write(b"\0")
    assert "SETUP is out of turn" in sandbox.control.until(0, ["ERROR"])[-1]["message"]


def test_it_gets_only_a_tenants_profiles_and_the_pools(liar):
    for tenant, profile in [
        ("team", "unlisted"),
        ("team", "personal"),
        ("team", "missing"),
        ("team", ""),
        ("other", "default"),
        ("missing", "default"),
        ("missing", "pooled"),
        ("", "unlisted"),
        ("", "default"),
    ]:
        assert liar.refusal(tenant=tenant, profile=profile).startswith("denied")
    assert liar.launch_for()["mount_hosts"] == [f"{liar.folder}/shared"]
    assert liar.launch_for(tenant="", profile="pooled")["mount_hosts"] == []


def test_only_a_profile_with_spares_gets_any(liar):
    for profile in "default", "pooled":
        launch = liar.launch_for(profile=profile, may_be_spare=True)
        assert [on for key, on in launch.fields.items() if "spare" in key] == [profile == "pooled"]


def test_no_id_becomes_a_path(liar):
    first = liar.start()
    for lie in *BAD_IDS, "", first.id:
        assert liar.refusal(id=lie).startswith("invalid_request")
        assert summary(liar.core.ask("START_SWEEPER", id=lie)) == "invalid_request"
    for lie in BAD_IDS:
        assert liar.refusal(workspace_id=lie).startswith("invalid_request")
    launch = liar.launch_for(workspace_id=first.id)
    assert launch["workspace"] == first.id
    assert launch["workspaces_dir"] == f"{liar.server.state_dir}/workspaces"
    assert summary(liar.core.ask("START_SWEEPER", id=new_id())) == "LAUNCHER"


def test_it_gets_only_the_profiles_images_on_the_profiles_engine(liar):
    for lie in "python:2", "python", "other.test/tools/a", "tools/../a", "toolsx/a", "--privileged":
        assert re.match(r"\w+: image", liar.refusal(profile="boxed", image=lie))
    assert liar.refusal(image="python:3").startswith("denied: image")
    for asked, image in ("", "library/python:3"), ("tools/a:1", "tools/a:1"):
        sandbox = liar.start(profile="boxed", image=asked)
        launch = sandbox.launch
        assert (launch["image"], launch["runtime"]) == (f"docker.io/{image}", "runsc")
        assert launch["socket"] == f"{liar.folder}/engine"
        assert sandbox.program == liar.bin_dir / "cordon-launch-docker"


def test_it_gets_only_the_tenants_runtimes(liar):
    lies = ["ssh:other", "ssh:-Fbuild-1", "ssh:build-1 -F x", "ssh:build-$(x)", "build-1"]
    for lie in *lies, "ssh:build-" + "1" * 300, "docker:python:3", "docker-container:build-1":
        assert re.match("denied|invalid_request", liar.refusal(runtime=lie))
    for tenant, profile in ("other", "pooled"), ("", "pooled"):
        refusal = liar.refusal(tenant=tenant, profile=profile, runtime="ssh:build-1")
        assert refusal.startswith("denied")
    launch = liar.launch_for(runtime="ssh:build-1", image="python:3", workspace_id=new_id())
    assert (WIRE["backends"][launch["backend"]], launch["target"]) == ("ssh", "build-1")
    assert (launch["mount_hosts"], launch["image"], launch["workspace"]) == ([], "", "")


def test_it_cannot_choose_a_uid(liar):
    def owner(uid, gid, **fields):
        return {"start.uid": uid, "start.gid": gid, "workspace_id": new_id()} | fields

    launch = liar.launch_for(**owner(1, 0, profile="boxed"))
    assert (launch["uid"], launch["gid"]) == (5000, 5001)
    assert liar.launch_for(**owner(1, 0))["uid"] in (range(40001, 60000) if IS_ROOT else [USER[2]])
    # Only a pod's kept files have an owner, and that may not differ from the profile's `user`.
    for lie in (1, 5001), (5000, 0):
        assert liar.refusal(**owner(*lie, profile="pod")).startswith("conflict: user")
    for asked in (5000, 5001), (0, 0):
        launch = liar.launch_for(**owner(*asked, profile="pod"))
        assert (launch["uid"], launch["gid"]) == (5000, 5001)


def test_it_can_only_tighten_a_limit(liar):
    usual = liar.launch_for()
    for name, most in LIMITS.items():
        assert usual[name] == most
        for lie in most + 1, 1 << 62:
            assert liar.refusal(**{name: lie}).startswith(f"denied: {name}")
        assert liar.launch_for(**{name: most // 2})[name] == most // 2


def test_it_is_held_to_the_hosts_limits(liar):
    small = {"memory": 96 * MIB, "cpus": 100}
    first, _ = liar.start(), liar.start()
    for lie in small | {"memory": 129 * MIB}, small | {"cpus": 251}:
        assert "the host is full" in liar.refusal(**lie)
    liar.start(**small)
    liar.stop(first)
    liar.start(**small)
    assert "the host is full" in liar.refusal(**small)


def test_it_cannot_go_by_an_earlier_policy(liar):
    proxy = liar.start_proxy(tenant="team", profile="default")
    proxy.send("RESOLVE", 1, **address_of(liar.origin))
    assert proxy.receive()["is_allowed"]
    liar.server.process.send_signal(signal.SIGHUP)
    assert liar.core.until(0, ["RELOAD"])[-1]["refusal"] == ""
    liar.core.drop_fds()
    assert "the policy has changed" in liar.refusal(generation=1)
    liar.start(generation=2)
    assert proxy.until_closed() == []


def test_it_names_only_a_user_who_has_called(liar):
    assert liar.core.greeting["proof_secret"] == b""
    personal = {"tenant": "people", "profile": "personal"}
    caller = liar.meet_caller()
    for lie in {"person.uid": 64321}, {"person.gid": 64321}, {"person.proof": ""}:
        assert summary(liar.core.ask("LOOK_UP_USER", **caller | lie)) == "denied"
    [answer] = liar.core.ask("LOOK_UP_USER", **caller)
    person = answer.fields
    for lie in [
        {"person.name": "secret"},
        {"person.name": ".."},
        {"person.uid": 64321, "tenant": "strangers"},
        {"person.gid": 64321},
        {"person.group": 64321},
        {"person.proof": caller["person.proof"]},
        {"person.proof": person["person.proof"][:-1]},
        {"tenant": "strangers"},
        {"tenant": ""},
        {"person.name": "", "person.proof": caller["person.proof"]},
    ]:
        assert liar.refusal(**personal | person | lie).startswith("denied")
    sandbox = liar.start(**personal | person)
    sandbox.begin()
    assert sandbox.run("cat /data/file") == USER.pw_name


def test_it_gets_only_the_profiles_ports_on_the_loopback(liar):
    def publish(sandbox_id, **fields):
        return liar.core.ask("PUBLISH", sandbox=sandbox_id, **{"port": 80} | fields)

    sandbox, plain = liar.start(), liar.start(profile="pooled")
    for sandbox_id in plain.id, new_id(), "":
        assert summary(publish(sandbox_id, host_port=liar.ports[0])) == "conflict"
    for port, wish in (80, liar.ports[-1] + 1), (liar.ports[0] - 1, 0):
        assert summary(publish(sandbox.id, port=port, host_port=wish)) == "PUBLISHED"
        host, number = liar.keep(liar.core.take_socket()).getsockname()
        assert host == "127.0.0.1" and number in liar.ports
    assert summary(publish(sandbox.id, port=81)) == "conflict"


def test_it_signals_only_what_the_monitor_started_for_it(liar):
    sandbox, supervisor = liar.start(), liar.server.supervisor
    sandbox.begin()
    for name in "", new_id(), str(supervisor):
        liar.core.write(*[frame(kind, 0, sandbox=name) for kind in ["STOP", "LEND_CPU"]])
    liar.core.send("KILL_SUPERVISOR", 0, number=supervisor)
    liar.refusal(profile="")
    assert sandbox.run("echo alive") == "alive\n" and is_alive(supervisor)
    liar.stop(sandbox)
    assert not is_alive(sandbox.pid)
    liar.core.send("KILL_SUPERVISOR", 0, number=1, fault="a\ncordon: forged\x1b[2J")
    wait_until(lambda: not is_alive(supervisor) and "forged" in liar.server.log)
    [line] = [line for line in liar.server.log.splitlines() if "forged" in line]
    assert (
        line.split(" ", 1)[1].startswith("cordon: restarting the supervisor") and line.isprintable()
    )


def check_only_the_core_is_replaced(liar, lies):
    sandbox = liar.start()
    sandbox.begin()
    for lie, why in lies:
        # What follows a lie is not acted on.
        liar.core.write(lie, frame("STOP", 0, sandbox=sandbox.id))
        assert liar.replace_core() == why
        assert [each["sandbox"] for each in liar.core.news[:-2]] == [sandbox.id]
        sandbox.runner.send("PING", 0)
        assert sandbox.runner.receive().kind == "PONG"
    wait_until(lambda: launchers_of(liar.server) == [sandbox.pid])
    assert sandbox.run("echo alive") == "alive\n"


def test_every_message_out_of_turn_replaces_it(liar):
    fields = {"mount_hosts": [f"{liar.folder}/secret"], "mount_paths": ["/data"], "id": new_id()}
    kinds = [kind for kind in TYPES if kind not in ALLOWED]
    lies = [(frame(kind, CALL, **fields), f"it sent {kind} out of turn") for kind in kinds]
    check_only_the_core_is_replaced(liar, lies)


def test_every_malformed_request_replaces_it(liar):
    lies = [lie for kind in ALLOWED for lie in malformed(kind, CALL)]
    too_long = WIRE["FRAME_MAX"] + 1
    lies += [
        (framed([len(TYPES), 0]), "a message has a bad type or id"),
        (frame("READY", WIRE["BROKER_CALLS_MAX"]), "a message has a bad type or id"),
        (frame("START", CALL, profile="default\0"), "START has a bad start.profile"),
        (frame("READY", 0)[:-1] + b"\0", "a frame is malformed"),
        (bytes(4), "a frame is malformed"),
        (struct.pack(">I", too_long), f"a frame declares {too_long} bytes"),
    ]
    check_only_the_core_is_replaced(liar, lies)


def test_a_descriptor_replaces_it(liar):
    socket.send_fds(liar.core.channel, [frame("READY", 0)], [liar.origin.fileno()])
    assert liar.replace_core() == "it sent a descriptor that was not taken"
    liar.start()


def test_the_store_writes_only_in_state_dir(liar):
    def store(kind, **fields):
        liar.core.store.send(kind, 0, **fields)
        return liar.core.store.receive()["failure"]

    def files():
        return set(liar.server.directory.rglob("*")) | set(liar.folder.rglob("*"))

    before = files()
    for op in range(WIRE["WORKSPACE_OP_COUNT"]):
        for lie in *BAD_IDS, "", "../..", "../audit.jsonl", str(liar.folder / "secret"):
            assert store("WORKSPACE", op=op, sandbox=lie) == "that is no workspace's id"
    assert files() == before
    good, state_dir = new_id(), liar.server.state_dir
    names = dict.fromkeys(["name", "tenant", "user", "profile", "image"], "../../../x")
    assert store("WORKSPACE", op=WIRE["WORKSPACE_MAKE"], sandbox=good, **names) == ""
    made = {str(path.relative_to(state_dir)) for path in files() - before}
    assert made == {"workspaces"} | {
        f"workspaces/{good}{name}" for name in ["", "/unused", "/record.json.new"]
    }
    liar.core.store.send("START", 0)
    assert liar.core.store.until_closed() == []
    wait_until(lambda: "the core sent START out of turn" in liar.server.log)


def test_a_proxy_has_only_the_rules_of_a_tenants_profile(liar):
    for tenant, profile in ("team", "unlisted"), ("other", "default"), ("", "pooled"), ("team", ""):
        assert summary(liar.core.ask("START_PROXY", tenant=tenant, profile=profile)) == "denied"

    def resolves(proxy, listener):
        proxy.send("RESOLVE", 1, **address_of(listener))
        return proxy.receive()["is_allowed"]

    def never_asked(proxy):
        pass

    def denied(proxy):
        assert not resolves(proxy, liar.forbidden)

    def denied_after_allowed(proxy):
        assert resolves(proxy, liar.origin)
        denied(proxy)

    def given_rules(proxy):
        proxy.send("RULES", 0, texts=["{host}:{port}".format(**address_of(liar.forbidden))])
        proxy.send("RESOLVE", 1, **address_of(liar.forbidden))

    for lead in never_asked, denied, denied_after_allowed, given_rules:
        proxy = liar.start_proxy(tenant="team", profile="default")
        lead(proxy)
        proxy.send("DIAL", 1)
        assert proxy.until_closed() == [] and not proxy.fds, lead
    assert not resolves(liar.start_proxy(tenant="team", profile="pooled"), liar.origin)
    assert not has_visitor(liar.forbidden) and not has_visitor(liar.origin)

    proxy = liar.start_proxy(tenant="team", profile="default")
    assert resolves(proxy, liar.origin)
    proxy.send("DIAL", 1)
    assert proxy.receive().kind == "RESOLVED"
    assert liar.keep(proxy.take_socket()).getpeername() == liar.origin.getsockname()
