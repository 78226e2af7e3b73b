"""The docker backend's images: the allowlist, what an image may not bring, and pulls."""

import base64
import contextlib
import json
import shutil
import subprocess

import pytest

from rig import images
from rig.host import cordon, wait_until
from rig.skipping import unavailable

# A bcrypt hash of "secret".
PASSWORDS = "tester:$2b$04$oFLX/4RZBmYfvtnhSodJAelF/.1MXwiTDj2gsFcGSxmj76XCkBjeW\n"


def test_only_allowed_images_run(docker, serve):
    with (
        images.imported(docker.engine, images.busybox) as allowed,
        images.imported(
            docker.engine, images.busybox, name=allowed.replace("/", "-evil/")
        ) as other,
    ):
        server = serve(docker.policy())
        assert server.run("echo hi", image=f"docker.io/{allowed}:latest").ok()["stdout"] == "hi\n"
        server.run("echo hi", image=other).refused(403, other, "cordon-test/*")
        server.run("true", image="cordon-test/x?force=1").refused(400, "not an image name")
        server.run("true", image="cordon-test/absent").refused(
            503, "docker pull cordon-test/absent"
        )
        server.stop()


def test_an_image_brings_its_variables_and_nothing_else(docker, serve):
    changes = [
        "ENV FROM_IMAGE=kept PATH=/bin",
        'ENTRYPOINT ["/bin/false"]',
        "USER 0",
        "WORKDIR /elsewhere",
        "VOLUME /data/ /tmp",
        "HEALTHCHECK --interval=1s CMD touch /tmp/checked",
    ]
    with images.imported(docker.engine, images.busybox, *changes) as image:
        server = serve(docker.policy())
        sandbox = server.create(image=image)
        said = sandbox.out("echo $FROM_IMAGE $PATH $PWD; id -un")
        assert said == "kept /home/cordon/.local/bin:/bin /workspace\nsandbox\n"
        assert "No space" in sandbox.exec("touch /data/a && cat /dev/zero > /data/a")["stderr"]

        [container] = json.loads(docker.engine.docker("inspect", f"cordon-{sandbox.id}"))
        volumes = [each["Destination"] for each in container["Mounts"] if each["Type"] == "volume"]
        assert volumes == ["/dev/pts"]
        assert "Health" not in container["State"]
        assert container["HostConfig"]["LogConfig"]["Type"] == "none"
        assert container["Config"]["Image"].startswith("sha256:")
        [volume] = [each["Name"] for each in container["Mounts"] if each["Type"] == "volume"]
        assert volume in docker.engine.docker("volume", "ls", "-q")
        server.stop()
        assert volume not in docker.engine.docker("volume", "ls", "-q")


def test_an_image_cannot_stand_in_for_the_runner(on_engine, serve):
    with images.imported(on_engine.engine, images.with_impostor) as image:
        plainly = ["run", "--rm", "--network=none", "--volume=/bin/true:/.cordon/runner:ro", image]
        control = [*on_engine.engine.command, *plainly, "/.cordon/runner"]
        assert "impostor" in subprocess.run(control, capture_output=True, text=True).stderr
        server = serve(on_engine.policy())
        assert server.run("echo ran", image=image).ok()["stdout"] == "ran\n"
        server.stop()


def test_the_runners_place_is_new_each_time_and_is_not_the_sandboxs_id(docker, serve):
    server = serve(docker.policy())
    sandboxes = [server.create(), server.create()]
    secrets = {each.out("ls -d /.cordon.*").strip().rpartition(".")[2] for each in sandboxes}
    assert len(secrets - {each.id for each in sandboxes}) == 2


@pytest.fixture
def registry(engine, folder):
    """A real registry on the engine's loopback, which wants a password."""
    if not shutil.which("docker-registry"):
        unavailable("pulls are not tested: there is no docker-registry")
    (folder / "passwords").write_text(PASSWORDS)
    config = {
        "version": "0.1",
        "http": {"addr": "127.0.0.1:0"},
        "storage": {"filesystem": {"rootdirectory": f"{folder}/storage"}},
        "auth": {"htpasswd": {"realm": "test", "path": f"{folder}/passwords"}},
    }
    (folder / "registry.yml").write_text(json.dumps(config))
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "registry.log").open("w"))
        command = [*engine.beside, "docker-registry", "serve", folder / "registry.yml"]
        process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(process.terminate)
        wait_until(lambda: "listening on" in (folder / "registry.log").read_text())
        host = (folder / "registry.log").read_text().split("listening on ")[1].split('"')[0]
        login = {"auth": base64.b64encode(b"tester:secret").decode()}
        (folder / "config.json").write_text(json.dumps({"auths": {host: login}}))
        yield host


def test_a_missing_image_is_pulled_with_progress(engine, registry, folder):
    image = f"{registry}/cordon-test/pulled:1"
    with images.imported(engine, images.busybox, name=image):
        engine.docker("--config", folder, "push", image)

    def run(name, config):
        env = {"DOCKER_HOST": f"unix://{engine.socket}", "DOCKER_CONFIG": str(config)}
        return cordon("run", "--image", name, "echo", "hi", env=env)

    try:
        for name, config in [(image, folder / "no-login"), (image + "-absent", folder)]:
            refused = run(name, config)
            assert refused.returncode == 125 and f"cannot pull {name}" in refused.stderr
        first, second = run(image, folder), run(image, folder)
        assert (first.stdout, second.stdout) == ("hi\n", "hi\n"), first.stderr
        assert f"pulling {image}" in first.stderr and "Downloaded" in first.stderr
        assert "pulling" not in second.stderr
    finally:
        engine.docker("rmi", image, check=False)
