"""Where a launcher finds ssh, kubectl and podman, what they inherit, and what rights each has."""

import os
import subprocess

import pytest

from rig.host import children, cordon, status_of, wait_until
from rig.proxy import engine_proxy

CAPABILITY_SETS = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"]
DAC_OVERRIDE, FOWNER, KILL = 1 << 1, 1 << 3, 1 << 5
FIXED_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# What makes a launcher start each, and a variable that it needs.
PROGRAMS = {
    "ssh": (["--backend=ssh:box"], "SSH_AUTH_SOCK"),
    "kubectl": (["--backend=kubernetes", "--image=any", "--runner-image=any"], "KUBECONFIG"),
    "podman": (["--backend=podman:any"], "CONTAINERS_CONF"),
}


def plant(directory, name, script):
    directory.mkdir()
    (directory / name).write_text(f"#!/bin/sh\n{script}\n")
    (directory / name).chmod(0o755)
    return str(directory)


def capabilities_of(pid):
    return {int(status_of(pid)[name], 16) for name in CAPABILITY_SETS}


# Not the bare names, which would put these among the tests that need a real backend.
@pytest.fixture(params=[f"mock-{name}" for name in PROGRAMS])
def name(request):
    if request.param == "mock-podman" and os.path.exists("/run/podman/podman.sock"):
        pytest.skip("this host's own Podman service would be used")
    return request.param.removeprefix("mock-")


@pytest.fixture
def launch(name, folder):
    """Has a launcher start this script as the program."""

    def run(script, **env):
        env |= {"TEST_PROGRAMS": plant(folder / "installed", name, f"{script}\nexit 1")}
        env |= {"CONTAINER_HOST": "", "XDG_RUNTIME_DIR": str(folder)}
        done = cordon("run", *PROGRAMS[name][0], "true", env=env)
        assert done.returncode == 125, done.stderr

    return run


def test_a_program_in_path_is_not_run(name, launch, folder):
    env = {"PATH": plant(folder / "path", name, f"touch {folder}/planted") + ":/usr/bin:/bin"}
    launch(f"touch {folder}/ran", **env)
    assert (folder / "ran").exists() and not (folder / "planted").exists()
    subprocess.run([name], env=env, check=True)
    assert (folder / "planted").exists()


def test_a_program_gets_only_its_own_variables(name, launch, folder):
    needed = PROGRAMS[name][1]
    planted = {variable: f"{folder}/value" for _, variable in PROGRAMS.values()}
    planted |= {"SECRET": "1", "LD_LIBRARY_PATH": str(folder), f"{needed}_MORE": "1"}
    launch(f"cat /proc/$$/environ > {folder}/environ", **planted)
    entries = (folder / "environ").read_text().split("\0")[:-1]
    found = dict(entry.split("=", 1) for entry in entries)
    assert found.keys() & planted.keys() == {needed} and "CONTAINER_HOST" not in found
    assert (found[needed], found["PATH"]) == (planted[needed], FIXED_PATH)


@pytest.mark.root
def test_only_the_engine_has_roots_capabilities(name, launch, folder):
    (folder / "private").write_text("secret")
    (folder / "private").chmod(0o600)
    os.chown(folder / "private", 4000, 4000)
    launch(
        f"cd {folder}; cat /proc/$$/status > own; cat /proc/$PPID/status > parent; cp private copy"
    )
    is_engine = name == "podman"
    assert (folder / "copy").exists() == is_engine
    for whose in ["own", "parent"]:
        status = (folder / whose).read_text()
        empty = [f"{each}:\t{0:016x}" in status for each in CAPABILITY_SETS]
        assert is_engine or (all(empty) and "NoNewPrivs:\t1" in status), status


@pytest.mark.root
def test_a_waiting_launcher_has_only_what_it_needs_to_clean_up(backend, serve):
    server = serve(backend.policy())
    server.create()
    [launcher] = children(server.process.pid, "cordon-launcher")
    needed = 0 if backend.is_attached or backend.is_pod else DAC_OVERRIDE | FOWNER | KILL
    wait_until(lambda: capabilities_of(launcher) == {0, needed})
    assert status_of(launcher)["NoNewPrivs"] == "1"
    for program in children(launcher) if not needed else []:
        assert capabilities_of(program) == {0}


@pytest.mark.root
def test_root_still_enters_a_container_of_another_users_engine(container, serve, folder):
    with engine_proxy(folder / "engine", container.engine) as proxy:
        os.chown(proxy.server_address, 4000, 4000)
        os.chmod(proxy.server_address, 0o600)
        server = serve(container.policy(socket=str(proxy.server_address)))
        assert server.create().out("echo hi") == "hi\n"
        [launcher] = children(server.process.pid, "cordon-launcher")
        assert capabilities_of(launcher) == {0, DAC_OVERRIDE}
        server.stop()
