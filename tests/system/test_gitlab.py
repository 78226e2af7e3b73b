"""`cordon ci gitlab`, called as GitLab's documentation says that its runner calls an executor."""

import json
import os
import signal
import socket
import subprocess
import tomllib

import pytest

from rig import images
from rig.host import BIN, ROOT, environment, processes_with, wait_until
from rig.origin import Echo, serving

BUILD_FAILURE, SYSTEM_FAILURE = 71, 72
CUSTOM = tomllib.loads((ROOT / "packaging/ci/gitlab-config.toml").read_text())["runners"][0][
    "custom"
]


class Job:
    def __init__(self, folder, server, gitlab, number=7, **more):
        self.folder, self.server, self.of_runner = folder, server, {}
        self.response = folder / f"response-{number}.json"
        url = f"http://gitlab-ci-token:secret@{gitlab.address}/group/project.git"
        fields = {"id": number, "git_info": {"repo_url": url}, "runner_info": {"timeout": 3600}}
        self.response.write_text(json.dumps(fields | more))

    def start(self, stage, *args):
        variables = {"JOB_RESPONSE_FILE": str(self.response), **self.server.variables}
        variables["BUILD_FAILURE_EXIT_CODE"] = str(BUILD_FAILURE)
        variables["SYSTEM_FAILURE_EXIT_CODE"] = str(SYSTEM_FAILURE)
        variables["BUILD_EXIT_CODE_FILE"] = str(self.folder / "code")
        variables |= {f"CUSTOM_ENV_{name}": value for name, value in self.of_runner.items()}
        # A job can set these to anything.
        variables |= {"CUSTOM_ENV_CI_JOB_ID": "7", "CUSTOM_ENV_CI_JOB_IMAGE": "cordon-test/forged"}
        command = [BIN / CUSTOM[f"{stage}_exec"], *CUSTOM[f"{stage}_args"], *args]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, env=environment(**variables), **pipes)

    def call(self, stage, *args):
        process = self.start(stage, *args)
        return process.communicate(timeout=120)[0], process.returncode

    def script(self, text):
        (self.folder / "script").write_text(text)
        return self.folder / "script", "step_script"

    def run(self, text):
        return self.call("run", *self.script(text))


@pytest.fixture
def gitlab():
    with serving("127.0.0.2", Echo) as listener:
        yield listener


@pytest.fixture
def job(docker, serve, folder, gitlab):
    def make(settings=None, server=None, **fields):
        profile = docker.profile(egress=[gitlab.address]) | (settings or {})
        fields = {"image": {"name": docker.settings["images"][0]}} | fields
        return Job(folder, server or serve({"profiles": {"docker": profile}}), gitlab, **fields)

    return make


def test_one_sandbox_spans_a_jobs_stages(job, docker):
    variables = [{"key": "IMAGE", "value": docker.settings["images"][0]}]
    first = job(image={"name": "${IMAGE}:latest"}, variables=variables)
    second = job(server=first.server, number=8)
    settings = json.loads(first.call("config")[0])
    assert settings["builds_dir_is_shared"] is False and settings["driver"]["name"] == "cordon"
    for each in [first, first, second]:
        said, status = each.call("prepare")
        assert status == 0 and "lacks gitlab-runner" in said and "lacks git-lfs" in said, said
    assert len(first.server.sandboxes()) == 2

    place = (
        f"mkdir -p {settings['builds_dir']} {settings['cache_dir']}; cd {settings['builds_dir']}"
    )
    assert first.run(f"{place}\necho one >note\ncat\nread line\necho after\n") == ("after\n", 0)
    assert first.run(f"{place}; cat note; env | grep CUSTOM_ENV; exit 42") == (
        "one\n",
        BUILD_FAILURE,
    )
    assert (first.folder / "code").read_text() == "42"
    assert second.run(f"{place}; ls") == ("", 0)
    second.run("cat /dev/zero >/tmp/all")
    assert second.run("true")[1] == BUILD_FAILURE
    assert first.call("cleanup") == first.call("cleanup") == ("", 0)
    assert len(first.server.sandboxes()) == 1
    assert first.run("true")[1] == SYSTEM_FAILURE


def test_prepare_says_what_is_lacking(job, docker, gitlab):
    def outcome(settings=None, **fields):
        attempt = job(settings, **fields)
        said, status = attempt.call("prepare")
        assert "secret" not in said and bool(attempt.server.sandboxes()) == (status == 0)
        return said, status

    said, status = outcome({"egress": []})
    assert status == SYSTEM_FAILURE and f'`egress` needs "{gitlab.address}"' in said
    assert not gitlab.connections
    with (
        images.imported(docker.engine, images.busybox) as gitless,
        images.imported(docker.engine, images.only_probe) as bare,
    ):
        for fields, words in [
            ({"image": {"name": "unlisted.test/image"}}, "is not allowed"),
            ({"image": None}, "gcc:14 is not allowed"),
            ({"image": {"name": gitless}}, "lacks git,"),
            ({"image": {"name": bare}}, "lacks /bin/sh"),
            ({"services": [{"name": "postgres"}]}, "services"),
        ]:
            said, status = outcome(**fields)
            assert status == BUILD_FAILURE and words in said, said
        no_sources = [{"key": "GIT_STRATEGY", "value": "none"}]
        assert outcome({"egress": []}, image={"name": gitless}, variables=no_sources)[1] == 0


def test_a_runner_may_clone_from_another_host(job, gitlab):
    with serving("127.0.0.3", Echo) as mirror:
        said, status = job({"egress": [mirror.address]}).call("prepare")
    assert status == 0 and f'`egress` needs "{gitlab.address}"' in said and "clone_url" in said
    assert not gitlab.connections


def test_the_runners_own_variables_count(job, docker):
    attempt = job({"egress": []}, image={"name": "$IMAGE"})
    attempt.of_runner = {"IMAGE": docker.settings["images"][0]}
    assert attempt.call("prepare")[1] == SYSTEM_FAILURE
    attempt.of_runner["GIT_STRATEGY"] = "none"
    assert attempt.call("prepare")[1] == 0


def test_a_jobs_own_registry_login_is_said_to_be_unused(job):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        registry = f"127.0.0.1:{deaf.getsockname()[1]}"
        login = {"type": "registry", "url": registry, "username": "job", "password": "secret"}
        settings = {"images": [f"{registry}/*"], "pull": "missing"}
        attempt = job(settings, image={"name": f"{registry}/app"}, credentials=[login])
        said, status = attempt.call("prepare")
    assert status == SYSTEM_FAILURE and "a deploy token" in said and "secret" not in said


def test_the_systems_failures_are_not_the_jobs(job):
    running = job({"max_timeout": "10m"})
    assert running.call("prepare")[1] == 0
    stage = running.start("run", *running.script("echo up; sleep 500"))
    assert "the profile's `timeout`" in stage.stdout.readline()
    assert stage.stdout.readline() == "up\n"
    running.server.stop()
    stage.communicate()
    assert stage.returncode == running.call("prepare")[1] == SYSTEM_FAILURE
    running.response.write_text('{"token": "secret')
    said, status = running.call("config")
    assert status == SYSTEM_FAILURE and "not JSON" in said and "secret" not in said


def test_a_cancel_ends_the_stage_and_leaves_the_sandbox_for_after_script(job):
    running, mark = job(), f"501.{os.getpid()}"
    assert running.call("prepare")[1] == 0
    with running.start("run", *running.script(f"touch left; setsid sleep {mark} & wait")) as stage:
        wait_until(lambda: processes_with(mark))
        stage.send_signal(signal.SIGTERM)
    wait_until(lambda: not processes_with(mark))
    assert running.run("ls") == ("left\n", 0)
