"""Where jobs can write: /workspace, the temporary directories and the home."""

import re

import pytest

from rig.host import MIB

PLACES = ["/workspace", "/tmp", "/var/tmp", "~"]
FULL = "is full|has its limit of .* files|fill the sandbox"
# Not a second of CPU to fill.
SMALL = {"memory": "128m"}


def write(path, mebibytes):
    return f"head -c {mebibytes * MIB} /dev/zero > {path}"


@pytest.fixture
def make(own, serve):
    return lambda **settings: serve(own.policy(**settings)).create()


def test_space_that_the_profile_did_not_divide_is_shared(make):
    """Five eighths of memory, of which /tmp alone had one."""
    sandbox = make(**SMALL)
    for place in PLACES[1:]:
        sandbox.out(f"{write(f'{place}/big', 70)} && rm {place}/big")
    sandbox.out(write("/workspace/big", 50))


def test_filling_every_place_leaves_the_sandbox_room_to_recover(own, make):
    sandbox = make(**SMALL)
    sandbox.out("echo precious > /workspace/kept; sleep 500 > /dev/null 2>&1 &")
    for place in PLACES * 2:
        result = sandbox.exec(f"cat /dev/zero >> {place}/big")
        assert result["status"] in ["exited", "signaled"] and result["exit_code"] != 0
        assert re.search(FULL, result["message"])
    assert sandbox.commands() == ["sleep"]
    # Neither gVisor nor a pod's tmpfs counts files, which there take memory until it is full.
    for place in PLACES * (own.settings.get("runtime") != "runsc" and not own.is_pod):
        many = sandbox.exec(f"cd {place} && seq -f %0200g 20000 | xargs touch 2> /dev/null")
        assert re.search(FULL, many["message"])
    sandbox.out("rm -f " + " ".join(f"{place}/big" for place in PLACES))
    assert sandbox.out("cp kept /tmp/copy && cat /tmp/copy") == "precious\n"


def test_a_size_that_is_set_is_that_places_own(make):
    sandbox = make(**SMALL, disk="16m")
    full = sandbox.exec(write("/workspace/big", 17))
    assert "/workspace is full (disk: 16 MiB)" in full["message"]
    sandbox.out(write("/tmp/big", 60))

    sandbox = make(**SMALL, tmp="8m")
    assert "/tmp is full (tmp: 8 MiB)" in sandbox.exec(write("/tmp/big", 9))["message"]
    sandbox.out(write("/workspace/big", 40))


def test_the_home_outlasts_a_clearing_of_tmp(make):
    sandbox = make()
    sandbox.out("git config --global user.name Ada; rm -rf /tmp/* /tmp/.[!.]*")
    assert (
        sandbox.out("git config --global user.email a@example.com; git config user.name") == "Ada\n"
    )


@pytest.mark.parametrize("home", ["/workspace", "/workspace/a/home", "/home/agent"])
def test_a_profiles_home_exists_and_is_the_accounts(own, make, home):
    sandbox = make(env={"HOME": home})
    sandbox.exec("rm -rf /workspace/a")
    script = "mkdir -p ~/.local/bin && cp /bin/true ~/.local/bin/mine && command -v mine"
    assert sandbox.out(script) == f"{home}/.local/bin/mine\n"
    if not own.has_writable_root:
        source = "import os, pwd; print(pwd.getpwuid(os.getuid()).pw_dir)"
        assert sandbox.python(source)["stdout"] == f"{home}\n"


def test_a_mount_of_all_homes_is_left_alone(local, serve, folder):
    sandbox = serve(local.policy(mounts=[{"host": str(folder), "path": "/home"}])).create()
    assert sandbox.out("touch ~/file; echo ~; ls /home") == "/tmp/home\n"


@pytest.mark.root
@pytest.mark.usefixtures("loop_devices")
def test_the_home_is_kept_with_the_workspace(own, serve):
    sandbox = serve(own.policy(teardown="stop")).create(name="work")
    sandbox.out("git config --global user.name Ada; touch /tmp/lost")
    sandbox.request("POST", "/stop").ok()
    assert sandbox.out("git config user.name; ls -A /tmp /workspace").split() == [
        "Ada",
        "/tmp:",
        "/workspace:",
    ]
