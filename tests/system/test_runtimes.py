"""Where tools run: the five runtimes, and who may choose one."""

import os
import signal

import pytest

from rig import images
from rig.host import HANG_S, children, cordon, is_alive, processes_with, wait_until
from rig.server import hashed
from rig.sshd import private_sshd
from rig.tools import Tools, events_of

PINNED = "x-tool-runtime is not allowed when --tools-runtime is set"


@pytest.fixture(params=["docker", "podman"])
def host(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def busybox(host):
    with images.imported(host.engine, images.busybox) as image:
        yield image


@pytest.fixture
def pinned(serve):
    def start(runtime, env, *flags):
        return serve(
            flags=["--port=0", "--tools=all", f"--tools-runtime={runtime}", *flags], env=env
        )

    return start


def test_our_container_starts_with_the_server_and_is_gone_with_it(host, busybox, pinned):
    server = pinned(f"{host.name}:{busybox}", host.env)
    [sandbox] = server.sandboxes()
    [container] = host.engine.containers_of(sandbox["id"])
    assert (sandbox["state"], sandbox["expires_at"]) == ("ready", None)
    assert Tools(server).sh("hostname; hostname -i") == f"{container}\n127.0.0.1\n"

    runner = int(host.engine.docker("inspect", "--format={{.State.Pid}}", container))
    host.engine.docker("kill", container)
    wait_until(lambda: not is_alive(runner))
    assert "files are gone" in Tools(server).call("get_info")["notice"]
    [sandbox] = server.sandboxes()
    server.stop()
    assert host.engine.containers_of(sandbox["id"]) == []


def test_a_pinned_sandbox_outlasts_idle_and_others_do_not(local, serve, clock):
    server = serve(local.policy(pinned=True, idle="1s"))
    Tools(server, x_cordon_sandbox="chat").call("get_info")
    clock.skip(1)
    wait_until(lambda: [each["name"] for each in server.sandboxes()] == ["default"])


def test_podman_needs_no_service_to_be_running(podman, pinned):
    if os.path.exists("/run/podman/podman.sock"):
        pytest.skip("this host's own Podman service would be used")
    server = pinned(podman.runtime, podman.engine.env | {"CONTAINER_HOST": ""})
    [launcher] = children(server.process.pid, "cordon-launch")
    [service] = children(launcher, "podman")
    assert Tools(server).sh("echo hi") == "hi\n"
    [sandbox] = server.sandboxes()
    server.stop()
    assert not os.path.exists(f"/proc/{service}") and not podman.engine.containers_of(sandbox["id"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("user", ["0", "4000"])
def test_someone_elses_container_is_left_as_it_was(host, busybox, pinned, number, user):
    with host.engine.container(
        f"--user={user}", "--env=OWN=1", busybox, "sleep", "500"
    ) as container:
        before = host.engine.docker("diff", container)
        server = pinned(f"{host.name}-container:{container[:12]}", host.env)
        tools = Tools(server)
        assert tools.sh("id -u; echo $OWN; setsid sleep 400 > /dev/null 2>&1 &") == f"{user}\n1\n"
        assert tools.text("exec_shell_command", command="sleep 500", timeout=1).endswith(
            "timed out]"
        )
        server.process.send_signal(number)
        server.process.wait(HANG_S)

        def names():
            return host.engine.docker("exec", container, "ps", "-o", "args").splitlines()[1:]

        wait_until(lambda: names() == ["sleep 500", "ps -o args"])
        assert ".cordon" not in host.engine.docker("diff", container).replace(before, "")


def test_a_container_that_is_not_running_gives_a_clear_error(host, busybox, pinned):
    with host.engine.container(busybox, "sleep", "500") as container:
        host.engine.docker("kill", container)
        server = pinned(f"{host.name}-container:{container}", host.env)
        assert "not running" in server.log and "not running" in Tools(server).error("get_info")
        host.engine.docker("start", container)
        assert Tools(server).sh("echo hi") == "hi\n"
        host.engine.docker("kill", container)
        wait_until(lambda: not server.sandboxes())
        assert "not running" in Tools(server).error("get_info")


def test_a_container_with_nowhere_for_the_runner_is_explained(host, busybox):
    flags = ["--read-only", "--user=4000", "--tmpfs=/tmp:noexec", "--tmpfs=/var/tmp:noexec"]
    with host.engine.container(*flags, busybox, "sleep", "500") as container:
        done = cordon("run", f"--backend={host.name}-container:{container}", "true", env=host.env)
        assert done.returncode == 125 and "nowhere to put the runner" in done.stderr
        assert host.engine.docker("exec", container, "ls", "-A", "/tmp") == ""


@pytest.mark.parametrize("host", ["docker"], indirect=True)
def test_a_container_that_runs_nothing_is_left_no_file(host, busybox):
    with host.engine.container("--workdir=/gone", busybox, "sleep", "500") as container:
        host.engine.docker("exec", container, "sh", "-c", "rmdir /gone; touch /gone")
        done = cordon("run", f"--backend={host.name}-container:{container}", "true", env=host.env)
        assert done.returncode == 125 and ".cordon" not in host.engine.docker("diff", container)


def test_an_account_with_nowhere_for_the_runner_is_explained(ssh, folder):
    with private_sshd(folder, scratch=()) as sshd:
        done = cordon("run", "--backend=ssh:box", "true", env=sshd.env)
    assert done.returncode == 125 and "nowhere to put the runner" in done.stderr


def test_another_architecture_is_explained(ssh, folder):
    (folder / "uname").write_text("#!/bin/sh\necho Linux riscv64\n")
    (folder / "uname").chmod(0o755)
    with private_sshd(folder, extra=["--ro-bind", folder / "uname", "/usr/bin/uname"]) as sshd:
        done = cordon("run", "--backend=ssh:box", "true", env=sshd.env)
    assert done.returncode == 125 and "its architecture is Linux riscv64" in done.stderr


def test_ssh_keeps_one_connection_and_leaves_nothing(ssh, folder, pinned):
    with private_sshd(folder) as sshd:
        server = pinned("ssh:guest@box", sshd.env)
        for _ in range(5):
            assert Tools(server).sh("whoami; sleep 400.5 > /dev/null 2>&1 &") == "guest\n"
        assert (folder / "log").read_text().count("Accepted publickey") == 1
        wait_until(lambda: len(processes_with("400.5")) == 5)
        server.stop()
        assert processes_with("400.5") == [] and sshd.run("ls -A /tmp") == ""


def test_an_unknown_host_key_is_refused(ssh, pinned):
    error = Tools(pinned("ssh:stranger", ssh.env)).error("get_info")
    assert error.startswith("ssh:stranger: ") and "Host key verification failed" in error


def test_two_guests_in_one_place_end_only_their_own_jobs(ssh, serve):
    server = serve(ssh.policy())
    first, second = server.create(), server.create()
    first.out("sleep 500 &")
    second.out("sleep 500 &")
    wait_until(lambda: first.commands() == second.commands() == ["sleep"])
    assert second.exec("sleep 500", timeout_ms=100)["status"] == "timed_out"
    second.request("DELETE").ok()
    assert first.commands() == ["sleep"]
    first.request("DELETE").ok()


def test_a_job_that_kills_a_guest_runner_is_told_so(ssh):
    done = ssh.run("sh", "-c", "kill -9 $PPID")
    assert done.returncode == 125 and "signal 9" in done.stderr


def test_what_a_guest_cannot_apply_is_refused(ssh, serve, folder):
    server = serve(ssh.policy())
    server.run("true", limits={"memory": "64m"}).refused(403, "cannot apply")
    assert server.create().request("GET").json["limits"] is None
    for flag in ["--memory=1g", "--pids=64", f"--mount={folder}", "--user=1"]:
        done = ssh.run(flag, "true")
        assert done.returncode == 125 and "the ssh backend has no use" in done.stderr


def test_only_a_guest_can_go_without_the_filter(ssh, local):
    assert ssh.run("unshare", "-U", "true").returncode == 1
    assert ssh.run("--seccomp=none", "unshare", "-U", "true").returncode == 0
    assert local.run("--seccomp=none", "true").returncode == 125


@pytest.mark.parametrize("header", ["x_tool_runtime", "x_tool_docker"])
def test_with_a_runtime_set_no_header_moves_the_tools(ssh, serve, header):
    env = ssh.env | {"LLAMA_ARG_TOOLS_RUNTIME": "ssh:box"}
    server = serve(flags=["--port=0", "--tools=all", "--allow-runtime=*"], env=env)
    for value in ["ssh:box", "nonsense"]:
        for fields in [{}, {"stream": True}]:
            reply = Tools(server, **{header: value}).post("nothing", **fields)
            assert reply.json == {"code": 403, "message": PINNED, "type": "permission_error"}
    assert Tools(server, **{header: ""}).sh("whoami") == "guest\n"


def test_a_malformed_runtime_gets_the_contracts_error_and_runs_nowhere(serve):
    server = serve(flags=["--port=0", "--tools=all", "--allow-runtime=*"])
    for value, message in [
        ("local", "unknown tool runtime: local"),
        ("docker-container:", "invalid container id: "),
        ("podman-container:a/../b", "invalid container id: a/../b"),
        ("ssh:-oProxyCommand=x", "invalid ssh target: -oProxyCommand=x"),
        ("docker:alpine", "tool runtime must name a running container: docker:alpine"),
    ]:
        tools = Tools(server, x_tool_runtime=value)
        assert tools.post("get_info").json == {
            "code": 500,
            "message": message,
            "type": "server_error",
        }
        assert list(events_of(tools.start("true").getresponse())) == [
            {"done": True, "error": message}
        ]
    assert server.sandboxes() == []


def test_a_runtime_must_be_on_the_tenants_list(local, container, serve, folder):
    target = container.settings["target"]
    tenants = {
        "a": {"keys": [hashed("a")], "runtimes": [f"docker-container:{target[:20]}*"]},
        "b": {"keys": [hashed("b")]},
    }
    (folder / "secret").write_text("")
    policy = local.policy(mounts=[{"host": str(folder), "path": "/data"}], env={"SECRET": "1"})
    server = serve(policy | {"tenants": tenants, "docker_socket": container.engine.socket})
    a, b = Tools(server.with_key("a")), Tools(server.with_key("b"))
    for header in [{"x_tool_runtime": container.runtime}, {"x_tool_docker": target}]:
        assert a.using(**header).sh("uname -n; echo $SECRET") == f"{target[:12]}\n\n"
        assert b.using(**header).post("get_info").status == 403
        assert b.using(**header).start("true").getresponse().status == 403
    assert a.using(x_tool_runtime="ssh:box").post("get_info").status == 403
    assert (len(a.client.sandboxes()), b.client.sandboxes()) == (1, [])


def test_a_pattern_reaches_no_sandbox_and_no_container_by_chance(docker, container, serve):
    policy = docker.policy() | {"keyless": {"runtimes": ["docker-container:*"]}}
    server = serve(policy)
    sandbox, target = server.create(), container.settings["target"]
    refusal = Tools(server, x_tool_docker=f"cordon-{sandbox.id}").post("get_info")
    assert refusal.status == 403 and "Cordon sandbox" in refusal.json["message"]
    assert "no such container" in Tools(server, x_tool_docker=target[:8]).error("get_info")
    assert Tools(server, x_tool_docker=target[:12]).call("get_info")["cwd"] == "/workspace"


def test_a_profile_takes_each_runtime_as_its_backend(folder):
    runtimes = ["docker:a", "podman:b", "docker-container:c", "podman-container:d", "ssh:e@f"]
    profiles = "".join(f"  p{n}: {{backend: '{each}'}}\n" for n, each in enumerate(runtimes))
    (folder / "policy").write_text(f"version: 1\nprofiles:\n{profiles}")
    shown = cordon("policy", "check", folder / "policy").stdout
    for words in ["docker; ", "library/b:latest", ": container c", "podman-container d", "ssh e@f"]:
        assert words in shown
