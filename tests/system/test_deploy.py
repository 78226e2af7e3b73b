"""A VM's own Docker, and the tools for it."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import subprocess
import time

import pytest

from rig import images
from rig.engine import needed, private_engine
from rig.host import BIN, BUILD, IS_ROOT, ROOT, cordon, environment, public_directory, wait_until
from rig.origin import Echo, free_ports, serving, span
from rig.registry import tls_registry
from rig.server import Client, Sandbox
from rig.skipping import unavailable
from rig.tools import Tools

OWNER = 4321 if IS_ROOT else os.getuid()

COMPOSE = """
services:
  web:
    image: app
    ports: ["{port}:8000"]
    init: true
  back:
    image: app
    init: true
"""


class Agent:
    """The official SDK, as a client of `cordon mcp --deploy`."""

    def __init__(self, project, *flags, bin_dir=BIN, **variables):
        found = sorted(ROOT.glob("build/tools/mcp-2.*/installed"))
        if not found:
            unavailable("the MCP SDK is not in build/tools; ./dev test gets it from PyPI")
        command = [found[-1].with_name("bin") / "python", ROOT / "tests/tools/sdk_session.py"]
        command += [bin_dir / "cordon", "mcp", "--deploy", *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.project = project
        self.process = subprocess.Popen(command, cwd=project, env=environment(**variables), **pipes)
        self.tools = json.loads(self.process.stdout.readline())

    def call(self, tool, **arguments):
        print(json.dumps([tool, arguments]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def text(self, tool, **arguments):
        is_error, text = self.call(tool, **arguments)
        assert not is_error, text
        return text

    def error(self, tool, **arguments):
        is_error, text = self.call(tool, **arguments)
        assert is_error, text
        return text

    def close(self):
        self.process.communicate(timeout=120)


def new_project(folder):
    project = folder / "project"
    project.mkdir()
    (project / "index.html").write_text("the app's page")
    for path in [project, project / "index.html"]:
        os.chown(path, OWNER, -1)
    return project


def vm_flags(vm_image):
    return ["--emulation=always", f"--vm-image={vm_image}"]


def answers(url):
    with contextlib.suppress(OSError):
        return Client(url).request("GET", "/").body


def wait_for_its_server_to_end(home):
    """Its session daemon takes the owners' lock before it ends the server, and keeps it."""
    wait_until(lambda: not answers(f"unix:{home}/socket"), 60)
    with (home / "owners").open() as owners:
        fcntl.flock(owners, fcntl.LOCK_SH)


@pytest.fixture(scope="module")
def registry():
    if not shutil.which("docker-registry"):
        unavailable("pulls are not tested: there is no docker-registry")
    with public_directory() as folder, tls_registry(folder) as running:
        # So that only the mount's being read-only protects it.
        os.chown(running.ca, OWNER, -1)
        running.base = running.push("base", images.busybox)
        yield running


@pytest.fixture(scope="module")
def engine():
    """The host's, as far as the agent's server knows. No other test's containers are in it."""
    with needed(private_engine(), "the host's engine is not watched") as private:
        yield private


@pytest.fixture(scope="module")
def agent(vm_image, registry, engine):
    """One VM serves all of these tests, since it takes half a minute to start."""
    with public_directory() as folder:
        bin_dir = shutil.copytree(BIN, folder / "bin")
        shutil.copy(BUILD / "tests/proxy-resolving", bin_dir / "cordon-proxy")
        policy_flags = [f"--egress={rule}" for rule in registry.rules] + ["--disk=600m"]
        policy_flags += [f"--mount={registry.ca}:/etc/ssl/certs/ca-certificates.crt"]
        variables = {"DOCKER_SANDBOX_ENV_ALLOWLIST": "LISTED", "LISTED": "yes", "UNLISTED": "no"}
        variables["DOCKER_HOST"] = f"unix://{engine.socket}"
        flags = [*vm_flags(vm_image), *policy_flags]
        with contextlib.closing(
            Agent(new_project(folder), *flags, bin_dir=bin_dir, **variables)
        ) as it:
            yield it


def test_an_agent_builds_and_runs_an_app(agent, registry, engine):
    def hosts_view():
        return engine.docker("images", "-qa"), engine.docker("ps", "-qa")

    started, before = time.time(), hosts_view()
    assert len([name for name in agent.tools if name.startswith("docker_")]) == 19
    assert "There is no VM" in agent.text("docker_status")
    assert "generic project" in agent.text("docker_init")
    assert (agent.project / "Dockerfile").stat().st_uid == OWNER
    base = json.dumps({"BASE_IMAGE": registry.base})
    assert "Built app" in agent.text("docker_build", context=".", tag="app", buildargs=base)

    agent.text("write_file", path="compose.yaml", content=COMPOSE.format(port=free_ports(1)[0]))
    said = agent.text("docker_compose")
    url = re.search(r"(http://127.0.0.1:\d+) leads to workspace-web-1:8000", said)[1]
    assert "web: Up" in said and "back: Up" in said and answers(url) == b"the app's page"
    page = agent.text("docker_curl", url=url + "/index.html")
    assert page == "Status: 200 OK\nContent-Type: text/html\n\nthe app's page"
    assert "response:200" in agent.text("docker_logs", id="workspace-web-1")
    # BusyBox's wget knows nothing of no_proxy.
    fetch = "wget -Y off -qO- http://back:8000/"
    assert "back," in agent.text("docker_exec", id="workspace-web-1", command="env")
    assert "the app's" in agent.text(
        "docker_compose", action="exec", service="web", extraArgs=fetch
    )
    assert url.removeprefix("http://") in agent.text("docker_ps")
    verdicts = agent.text("docker_verify").splitlines()
    assert [line[:4] for line in verdicts] == ["PASS"] * 6 and url[7:] in verdicts[-1]
    agent.text("docker_compose", action="down")
    assert not answers(url) and "published none" in agent.error("docker_curl", url=url)

    events = engine.docker("events", f"--since={started}", f"--until={time.time()}")
    assert (hosts_view(), events) == (before, "")


def test_a_container_is_run_stopped_started_and_removed(agent, registry):
    assert "Digest: sha256:" in agent.text("docker_pull", image=registry.base)
    assert f"{registry.base}:latest" in agent.text("docker_images")
    with serving("127.0.0.1", Echo) as stranger:
        script = "sh -c 'trap exit TERM; httpd -f -p 80 -h /site & wait'"
        said = agent.text(
            "docker_run",
            image=registry.base,
            name="site",
            command=script,
            ports=f"{stranger.port}:80",
            volumes=["/workspace:/site:ro"],
            env="A=1, B=two words",
        )
        url = re.search(r"(http://\S+) leads to site:80", said)[1]
        assert answers(url) == b"the app's page" and str(stranger.port) not in url
        for other in [
            f"http://{stranger.address}/",
            f"{url}@{stranger.address}/",
            "file:///etc/passwd",
        ]:
            assert "only a TCP port that this sandbox" in agent.error("docker_curl", url=other)
        assert not stranger.connections
    said = agent.text(
        "docker_exec", id="site", command=["sh", "-c", 'echo "$B" "$1"; exit 3', "", ""]
    )
    assert said == "two words \n[exit code: 3]"
    assert "site" in agent.text("docker_resources")
    agent.text("docker_stop", id="site")
    assert not answers(url) and "site" not in agent.text("docker_ps")
    assert answers(re.search(r"http://\S+", agent.text("docker_start", id="site"))[0])
    agent.text("docker_rm", id="site")
    assert "No such container" in agent.error("docker_rm", id="site")


def test_a_value_that_starts_with_a_dash_stays_a_value(agent, registry):
    for tool, arguments, words in [
        ("docker_pull", {"image": "--help"}, "invalid reference"),
        ("docker_run", {"image": "--privileged", "command": registry.base}, "invalid reference"),
        (
            "docker_run",
            {"image": registry.base, "name": "--rm", "command": "true"},
            "Invalid container name",
        ),
        ("docker_logs", {"id": "--help"}, "No such container"),
        ("docker_exec", {"id": "--help", "command": "true"}, "No such container"),
        ("docker_rm", {"id": "--help"}, "No such container"),
        ("docker_build", {"context": "--help", "tag": "a"}, "/workspace/--help"),
        ("docker_compose", {"action": "--help"}, "extraArgs"),
        ("docker_exec", {"id": "a", "command": "echo 'open"}, "quote"),
        ("docker_build", {"context": ".", "tag": "a", "buildargs": "A=1"}, "JSON object"),
    ]:
        assert words in agent.error(tool, **arguments), tool


def test_a_failure_gives_the_end_of_the_log_and_names_a_shortage(agent, registry):
    def run(script, **more):
        return agent.call("docker_run", image=registry.base, command=["sh", "-c", script], **more)

    agent.text(
        "write_file",
        path="bad/Dockerfile",
        content=f"FROM {registry.base}\nRUN echo $((6*7))th; false",
    )
    assert "42th" in agent.error("docker_build", context="bad", tag="bad")
    is_error, said = run("echo last words; exit 9", restart="no")
    assert is_error and "code 9" in said and "last words" in said
    assert "ran out of memory" in run("tail /dev/zero", memory="16m", detach=False)[1]
    assert "disk is full" in run("cat /dev/zero >/big", detach=False)[1]
    assert "docker_prune" in agent.text("docker_resources")
    assert "reclaimed" in agent.text("docker_prune", volumes=True)
    assert "WARNING" not in agent.text("docker_resources")


def test_the_guests_root_gets_no_further_than_the_policy(agent, registry):
    with serving("127.0.0.3", Echo) as forbidden:
        script = f"""
            wget -O- http://{forbidden.address}/; wget -O- http://{registry.host}/
            wget -Y off -O- http://{forbidden.address}/
            ip -o link | grep -c -v -e lo: -e docker0: -e veth -e br-
            for share in /guest/run/share/*; do test -d $share || echo x >$share; done"""
        flags = "--rm --privileged --network=host --volume=/:/guest"
        command = f"echo $LISTED$UNLISTED; docker run {flags} {registry.base} sh -c '{script}'"
        said = agent.text("exec_shell_command", command=command, timeout=120)
        assert not forbidden.connections
    # The registry's 400 is its answer to plain HTTP.
    for words in ["yes\n", "403 Cordon", "400 Bad Request", "\n0\n", "Read-only"]:
        assert words in said, said
    assert registry.ca.read_text().startswith("-----BEGIN")
    assert "not in `egress`" in agent.error("docker_pull", image="unlisted.test/image")


@pytest.mark.parametrize(
    ("manifest", "kind"),
    [
        ("pnpm-lock.yaml", "pnpm"),
        ("package.json", "node"),
        ("go.mod", "go"),
        ("requirements.txt", "python"),
        ("Cargo.toml", "rust"),
    ],
)
def test_init_knows_a_project_and_replaces_only_the_dockerfile(agent, manifest, kind):
    for name in [manifest, "Dockerfile", ".dockerignore"]:
        agent.text("write_file", path=f"{kind}/{name}", content="mine")
    assert "`force` replaces it" in agent.text("docker_init", context=kind)
    assert f"a {kind} project" in agent.text("docker_init", context=kind, force=True, compose=True)
    written = [
        (agent.project / kind / name).read_text()
        for name in ["Dockerfile", ".dockerignore", "compose.yaml"]
    ]
    assert "FROM" in written[0] and written[1] == "mine" and "build: ." in written[2]


def test_the_vm_is_removed_on_request(agent):
    assert "Workspace: /workspace is the host's folder, writable" in agent.text(
        "docker_verify"
    ) + agent.text("docker_status")
    assert "Removed" in agent.text("docker_sandbox_rm")
    assert "There is no VM" in agent.text("docker_status")
    assert (agent.project / "index.html").exists()


def test_a_preloaded_image_and_a_kept_disk_over_http(vm_image, engine, serve, folder):
    (folder / ".ssh").mkdir()
    with images.imported(engine, images.busybox) as image:
        profile = {"backend": "vm", "docker": True, "emulation": "always", "vm_image": vm_image}
        profile |= {"disk": "400m", "teardown": "stop", "socket": engine.socket, "env_allow": ["*"]}
        profile |= {"mounts": [{"host": str(folder), "path": "/home/me"}]}
        variables = {"SECRET": "in", "DOCKER_SECRET": "out", "CORDON_SECRET": "out"}
        server = serve({"profiles": {"default": profile | {"preload": [image]}}}, env=variables)
        tools = Tools(server)
        said = tools.text(
            "docker_run",
            image=image,
            name="kept",
            ports="80",
            volumes="/workspace:/w",
            command="sh -c 'trap exit TERM; echo up >>/w/log; sleep 900 & wait'",
        )
    assert "Not published on the host: kept:80 (ports: " in said
    assert tools.sh("env | grep SECRET") == "SECRET=in\n"
    verdicts = tools.error("docker_verify")
    assert (
        "WARN  passthrough" in verdicts
        and "FAIL  no socket" in verdicts
        and "/home/me/.ssh" in verdicts
    )

    server.reload({"profiles": {"default": profile | {"ports": span(free_ports(1))}}})
    assert "for that long" in tools.text("docker_gc", hours=0)
    Sandbox(server, "default").request("POST", "/stop").ok()
    assert "is stopped" in tools.text("docker_status")
    assert "kept" in tools.text("docker_ps") and "leads to kept:80" in tools.text(
        "docker_start", id="kept"
    )
    assert tools.sh("cat log") == "up\nup\n"
    Sandbox(server, "default").request("POST", "/stop").ok()
    assert "for that long" in tools.text("docker_gc") and server.sandboxes()
    assert "Removed" in tools.text("docker_gc", hours=0) and not server.sandboxes()


def test_a_named_vm_is_shared_and_outlasts_its_owners(vm_image, folder):
    project, home = new_project(folder), folder / "cordon-deploy/ours"

    def join(**more):
        variables = {"XDG_STATE_HOME": str(folder), "DOCKER_SANDBOX": "ours"} | more
        return contextlib.closing(Agent(project, *vm_flags(vm_image), "--disk=200m", **variables))

    server = Client(f"unix:{home}/socket")
    try:
        with join() as first, join() as second:
            first.text("write_file", path="/tmp/note", content="left")
            assert second.text("read_file", path="/tmp/note") == "left\n"
        # The session daemon lists the sandboxes at each poll, and this reading is a request too.
        counts = [server.metric("requests_total")]

        def has_looked_twice():
            counts.append(server.metric("requests_total"))
            return counts[-1] - counts[0] >= len(counts) + 1

        wait_until(has_looked_twice)
        env = {"XDG_STATE_HOME": str(folder), "DOCKER_SANDBOX": "ours"}
        assert "another folder" in cordon("mcp", "--deploy", *vm_flags(vm_image), env=env).stderr
        with join() as later:
            assert later.text("read_file", path="/tmp/note") == "left\n"
    finally:
        server.request("POST", "/v1/sandboxes/ours/stop")
    wait_for_its_server_to_end(home)
    with join(DOCKER_SANDBOX_TEARDOWN="stop") as last:
        assert "is stopped" in last.text("docker_status")
    wait_for_its_server_to_end(home)


@pytest.mark.heavy
def test_a_vm_that_may_not_be_made_says_how_to_make_it(folder):
    variables = {"DOCKER_SANDBOX": "ours", "DOCKER_SANDBOX_AUTOCREATE": "0"}
    with contextlib.closing(
        Agent(new_project(folder), XDG_STATE_HOME=str(folder), **variables)
    ) as agent:
        assert "cordon create --name ours" in agent.error("docker_ps")
    wait_for_its_server_to_end(folder / "cordon-deploy/ours")


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("", "../up", "DOCKER_SANDBOX: "),
        ("_CPUS", "many", "DOCKER_SANDBOX_CPUS"),
        ("_MEMORY", "512m", "1g or more"),
        ("_TEARDOWN", "keep", "none, remove, stop"),
        ("_KEEPALIVE", "perhaps", "DOCKER_SANDBOX_KEEPALIVE"),
        ("_GC_HOURS", "-1", "DOCKER_SANDBOX_GC_HOURS"),
        ("_ENV_ALLOWLIST", "DOCKER_HOST", "never enter"),
        ("_AUTOCREATE", "0", "no name"),
    ],
)
def test_a_bad_variable_is_named(name, value, words):
    done = cordon("mcp", "--deploy", env={f"DOCKER_SANDBOX{name}": value}, input="")
    assert done.returncode == 125 and words in done.stderr


def test_a_home_is_not_taken_for_a_project(folder):
    done = cordon("mcp", "--deploy", env={"HOME": str(new_project(folder))}, cwd=folder, input="")
    assert done.returncode == 125 and "a project's folder" in done.stderr


def test_the_tools_are_offered_only_where_there_is_a_daemon(local, serve):
    def offered(**profile):
        tools = Tools(serve({"profiles": {"default": profile}}))
        return [name for name in tools.names() if name.startswith("docker_")]

    assert not offered(backend="local") and not offered(backend="vm")
    assert len(offered(backend="vm", docker=True)) == 19
    assert offered(backend="vm", docker=True, tools=["docker_ps"]) == ["docker_ps"]
    assert Tools(serve(local.policy())).post("docker_ps").status == 404
    assert "docker: true" in cordon("serve", "--tools=docker_ps", "--port=0").stderr
