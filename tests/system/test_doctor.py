"""`cordon doctor`, on this host and on ones made to lack something in a private namespace."""

import json
import os
import socket
import subprocess

import pytest

from rig.host import BIN, IS_ROOT, cordon, environment
from rig.proxy import engine_proxy

ORDINARY_UID = 64123
ORDINARY = {"user": ORDINARY_UID, "group": ORDINARY_UID, "extra_groups": []} if IS_ROOT else {}


def findings_of(done):
    """Also checks what holds for every run: the status, and that a shell can read each remedy."""
    assert done.stderr == ""
    found = {each["name"]: each for each in json.loads(done.stdout)["findings"]}
    assert done.returncode == any(each["result"] == "fail" for each in found.values())
    for each in found.values():
        subprocess.run(["sh", "-nc", each["remedy"] or ""], check=True)
    return found


def expect(finding, result, detail="", remedy=None):
    assert finding["result"] == result and detail in finding["detail"], finding
    assert remedy is None or remedy in finding["remedy"], finding


@pytest.fixture
def doctor(folder, bin_copy):
    def run(*flags, engine=folder / "absent", policy=None, env=None, **options):
        if policy:
            (folder / "policy.yaml").write_text(json.dumps({"version": 1} | policy))
            flags = ["--policy", folder / "policy.yaml"]
        env = {"DOCKER_HOST": f"unix://{engine}"} | (env or {})
        done = cordon("doctor", "--json", *flags, env=env, bin_dir=bin_copy, cwd="/", **options)
        return findings_of(done)

    return run


@pytest.fixture
def doctor_after(folder, bin_copy):
    """Runs it as an ordinary user, once a script has changed a mount namespace of its own."""

    def run(script, within=()):
        become = ["setpriv", f"--reuid={ORDINARY_UID}", f"--regid={ORDINARY_UID}", "--clear-groups"]
        command = ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh", *become]
        command += [*within, bin_copy / "cordon", "doctor", "--json"]
        env = environment(DOCKER_HOST=f"unix://{folder}/absent")
        return findings_of(
            subprocess.run(command, env=env, cwd="/", capture_output=True, text=True, timeout=120)
        )

    return run


@pytest.fixture
def proxy(docker, folder):
    with engine_proxy(folder / "engine", docker.engine) as proxy:
        yield proxy
        assert not [line for line in proxy.request_lines if "/images/create" in line]


@pytest.mark.root
def test_root_lacks_nothing(doctor, docker):
    found = doctor(*docker.flags, engine=docker.engine.socket)
    assert {name: each["result"] for name, each in found.items()} == dict.fromkeys(
        [
            *["local", "skopeo", "user_namespaces", "apparmor", "local_limits"],
            *["separate_uids", "docker", "docker_limits"],
        ],
        "ok",
    )
    expect(found["docker"], "ok", "started a container")


def test_an_ordinary_user_is_told_of_shared_uids_and_of_limits(doctor, bin_copy):
    found = doctor(**ORDINARY)
    expect(found["local"], "ok")
    uid = ORDINARY.get("user", os.geteuid())
    expect(found["separate_uids"], "warn", f"both ran as {uid}", "sudo")

    flags = ["--memory=64m", "--cpus=1", "--pids=32", "true"]
    limited = cordon("run", *flags, bin_dir=bin_copy, cwd="/", **ORDINARY).returncode == 0
    strict = doctor(policy={"profiles": {"strict": {"backend": "local"}}}, **ORDINARY)
    if limited:
        expect(found["local_limits"], "ok")
    else:
        expect(found["local_limits"], "warn", "cannot limit", "sudo")
        expect(strict["strict:sandbox"], "fail", "allow_unenforced", "sudo")


@pytest.mark.root
def test_the_remedy_for_limits_still_allows_a_mount(doctor, folder, bin_copy):
    if os.path.exists("/sys/fs/cgroup/cgroup.controllers"):
        pytest.skip("on cgroup v2 the remedy is a setting of systemd's")
    remedy = doctor(**ORDINARY)["local_limits"]["remedy"]
    os.chown(folder, ORDINARY_UID, ORDINARY_UID)
    env = environment(PATH=f"{bin_copy}:{os.environ['PATH']}")
    as_sudo = ["sh", "-c", remedy.removeprefix("sudo ")]
    done = subprocess.run(as_sudo, env=env, cwd=folder, capture_output=True, text=True)
    assert "--mount .:rw" in remedy and done.stdout.startswith(f"uid={ORDINARY_UID}(")
    assert (done.returncode, done.stderr) == (0, "")


def test_an_absent_engine_is_a_failure_only_where_it_is_needed(doctor, folder):
    expect(doctor()["docker"], "warn", "No such file", "systemctl restart docker")
    profile = {"socket": f"{folder}/absent", "images": ["cordon-test/none"], "pull": "never"}
    found = doctor(policy={"profiles": {"web": profile}})
    assert list(found) == ["web:docker", "web:sandbox"]
    expect(found["web:docker"], "fail", f"{folder}/absent", "systemctl restart docker")
    expect(doctor(env={"DOCKER_HOST": "tcp://x"})["docker"], "warn", '"tcp"', "unset DOCKER_HOST")


@pytest.mark.root
@pytest.mark.parametrize(("group", "remedy"), [(64999, "usermod -aG 64999"), (0, "serve")])
def test_an_engine_that_is_not_permitted(doctor, folder, group, remedy):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "closed"))
        listener.listen()
        os.chown(folder / "closed", 0, group)
        os.chmod(folder / "closed", 0o660)
        found = doctor(engine=folder / "closed", **ORDINARY)
    expect(found["docker"], "warn", "Permission denied", remedy)


def test_an_engine_that_is_old_or_drops_a_limit(doctor, docker, proxy):
    proxy.edit = lambda _, host: host.update(PidsLimit=4096)
    found = doctor(*docker.flags, engine=proxy.server_address)
    expect(found["docker_limits"], "warn", "cannot limit pids")
    proxy.version = "1.40"
    expect(doctor(*docker.flags, engine=proxy.server_address)["docker"], "fail", "20.10")


def test_with_no_image_the_engine_is_only_asked(doctor, proxy):
    found = doctor(engine=proxy.server_address)
    expect(found["docker"], "ok", "answers")
    assert "untried" in found["docker_limits"]["detail"]
    assert not [line for line in proxy.request_lines if line.startswith("POST")]


def test_an_engine_that_stalls_on_its_limits_is_not_waited_for(doctor, proxy):
    proxy.stalls_on = "/info"
    expect(doctor(engine=proxy.server_address)["docker_limits"], "warn", "does not say")


def test_each_profile_is_tried_and_nothing_is_pulled(doctor, local, docker, proxy):
    # The image only seems to be missing, and a pull would get no further than the proxy.
    proxy.hides = "/images/"
    profiles = {
        "here": local.profile(),
        "broken": local.profile(mounts=[{"host": "/usr/share", "path": "/data"}], cwd="/nowhere"),
        "ready": docker.profile(),
        "lacking": docker.profile(socket=proxy.server_address, pull="missing"),
    }
    found = doctor(policy={"profiles": profiles})
    expect(found["here:sandbox"], "ok")
    expect(found["broken:sandbox"], "fail", "/nowhere")
    expect(found["ready:sandbox"], "ok")
    expect(found["lacking:docker"], "warn", "lacks the image", "docker pull ")
    expect(found["lacking:sandbox"], "warn", "not tried")


def test_podman_and_guests(doctor, podman, container):
    found = doctor(policy={"profiles": {"pod": podman.profile(), "guest": container.profile()}})
    expect(found["pod:podman_limits"], "ok")
    expect(found["pod:sandbox"], "ok")
    expect(found["guest:sandbox"], "ok", "nothing is isolated")


def test_a_policy_that_is_wrong_is_named(folder):
    (folder / "policy.yaml").write_text("version: 1\nprofils: {}\n")
    done = cordon("doctor", "--policy", folder / "policy.yaml")
    assert (done.returncode, done.stdout) == (125, "")
    assert "policy.yaml:2" in done.stderr


def test_the_plain_listing_gives_the_remedy_a_line(folder):
    done = cordon("doctor", env={"DOCKER_HOST": f"unix://{folder}/\x1b[2J"})
    *_, finding, remedy = done.stdout.splitlines()
    assert finding.startswith("warn  docker") and remedy.split()[0] == "remedy:"
    assert "\x1b" not in done.stdout


@pytest.mark.root
def test_skopeo_that_is_missing(doctor_after):
    found = doctor_after("mount --bind /dev/null /usr/bin/skopeo")
    expect(found["skopeo"], "warn", "not pulled", "apt install skopeo")
    expect(found["local"], "ok")


@pytest.mark.root
def test_with_no_engine_an_image_is_tried_on_local():
    script = 'mount -t tmpfs none /run; mount -t tmpfs none /var/lib; exec "$@"'
    command = ["unshare", "--mount", "sh", "-ec", script, "sh", BIN / "cordon", "doctor", "--json"]
    env = {name: value for name, value in environment().items() if name != "DOCKER_HOST"}
    done = subprocess.run([*command, "--image=absent"], env=env, capture_output=True, text=True)
    found = findings_of(done)
    expect(found["local_image"], "warn", "not tried")
    expect(found["docker"], "warn")


@pytest.mark.root
def test_user_namespaces_that_are_turned_off(doctor_after):
    """Each user namespace has a limit of its own, so the host's is not touched."""
    script = 'echo 0 > /proc/sys/user/max_user_namespaces; exec "$@"'
    within = ["unshare", "--map-current-user", "--keep-caps", "sh", "-ec", script, "sh"]
    found = doctor_after(":", [*within, "setpriv", "--inh-caps=-all", "--ambient-caps=-all"])
    expect(found["user_namespaces"], "fail", "making one", "sudo sysctl user.max_user_namespaces=")
    expect(found["local"], "fail", "user namespace")


@pytest.mark.root
def test_apparmors_restriction(doctor_after):
    """Only its setting is imitated. The refusal comes from a limit that is then hidden."""
    script = """echo 0 > /proc/sys/user/max_user_namespaces
        mount -t tmpfs none /proc/sys/user; mount -t tmpfs none /proc/sys/kernel
        echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns; exec "$@"
    """
    within = ["unshare", "--map-current-user", "--mount", "--keep-caps", "sh", "-ec", script, "sh"]
    found = doctor_after(":", [*within, "setpriv", "--inh-caps=-all", "--ambient-caps=-all"])
    expect(found["apparmor"], "fail", "profile", "apparmor_parser -r /etc/apparmor.d/cordon")
