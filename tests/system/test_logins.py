"""Which login a pull sends, on each backend. The registry takes a valid one for any path."""

import http.server
import json
import os
import shutil
import subprocess
import threading
from urllib.parse import parse_qs

import pytest

from rig.accounts import OTHER
from rig.host import IS_ROOT, environment, installing, public_directory, wait_until
from rig.registry import ADDRESS, login, tls_registry
from rig.skipping import unavailable
from rig.store import Image, Store, base

RIGHT, WRONG = {"auth": login("secret")}, {"auth": login("mistaken")}
TOKEN = "refreshing" * 1000

HELPER = """#!/bin/sh
test "$*" = get || exit 2
server=$(cat)
echo "$server" >{folder}/asked; cat /proc/self/status >{folder}/status; env >{folder}/env
{answer}
"""


@pytest.fixture(scope="module")
def registry():
    for program in ["docker-registry", "skopeo"]:
        if not shutil.which(program):
            unavailable(f"pulls are not tested: there is no {program}")
    with public_directory() as folder, tls_registry(folder, is_private=True) as running:
        image = Image(base())
        for name in ["alpha/app", "alpha-beta/app", "public/app"]:
            running.put(name, image)
        yield running


class TokenService(http.server.BaseHTTPRequestHandler):
    """Stands before the registry as the large ones' services do, which no package provides."""

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while "Content-Length" not in self.headers and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:size]
        form = parse_qs(body.decode())
        token = "member" if form.get("refresh_token") == [TOKEN] else "anyone"
        self.reply(200, json.dumps({"access_token": token}).encode())

    def do_GET(self):
        allowed = ["Bearer member"] + ["Bearer anyone"] * self.path.startswith("/v2/public/")
        if self.path.startswith("/token"):
            self.reply(200, b'{"token": "anyone"}')
        elif self.headers["Authorization"] in allowed:
            accepted = {"Accept": ", ".join(self.headers.get_all("Accept", []))}
            found = self.server.registry.request("GET", self.path, None, accepted)
            self.reply(found.status, found.body, found.headers.items())
        else:
            challenge = f'Bearer realm="http://{self.headers["Host"]}/token",service="test"'
            self.reply(401, headers={"WWW-Authenticate": challenge})

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def with_tokens(registry):
    with http.server.ThreadingHTTPServer((ADDRESS, 0), TokenService) as service:
        service.registry = registry
        threading.Thread(target=service.serve_forever, args=(0.02,), daemon=True).start()
        yield f"{ADDRESS}:{service.server_port}"
        service.shutdown()


class Puller:
    def __init__(self, backend, serve, folder):
        self.backend, self.logins, self.programs = backend, folder / "logins", folder / "programs"
        self.programs.mkdir()
        self.notes = folder / "notes"
        self.notes.mkdir()
        self.notes.chmod(0o777)
        self.logins.touch(0o600)
        policy = backend.policy(images=["*"], pull="missing", registry_auth=str(self.logins))
        self.server = serve(policy, env={"TEST_PROGRAMS": str(self.programs), "PRIVATE": "1"})

    def install(self, answer, name="test"):
        path = self.programs / f"docker-credential-{name}"
        path.write_text(HELPER.format(folder=self.notes, answer=answer))
        path.chmod(0o755)

    def refusal(self, image, config):
        """Empty if it ran. The image is then removed, so that the next has to be pulled too."""
        self.logins.write_text(config if isinstance(config, str) else json.dumps(config))
        reply = self.server.run("true", image=image)
        if reply.status == 200 and self.backend.engine:
            wait_until(lambda: not self.backend.engine.made_by(self.server))
            self.backend.engine.docker("rmi", "--force", image)
        elif reply.status == 200:
            Store.of(self.server).ask("rm", image)
        assert "secret" not in reply.body.decode() + self.server.log
        return "" if reply.status == 200 else reply.json["error"]["message"]


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.heavy), "podman"])
def puller(request, serve, folder):
    backend = request.getfixturevalue(request.param)
    if backend.engine and backend.engine.beside:
        pytest.skip("a private Docker has a loopback of its own")
    return Puller(backend, serve, folder)


def answering(user, secret):
    return f"echo '{json.dumps({'ServerURL': '', 'Username': user, 'Secret': secret})}'"


def test_a_login_goes_only_to_its_own_path(puller, registry):
    host = registry.address
    for key in [f"{host}/alpha", f"https://{host}/alpha/"]:
        config = {"auths": {key: RIGHT}}
        assert "cannot pull" in puller.refusal(f"{host}/alpha-beta/app", config)
    assert puller.refusal(f"{host}/alpha/app", config) == ""
    config = {"auths": {f"https://{host}/v1/": RIGHT, f"{host}/alpha": WRONG}}
    assert "cannot pull" in puller.refusal(f"{host}/alpha/app", config)
    assert puller.refusal(f"{host}/alpha-beta/app", config) == ""


def test_a_name_and_a_password_need_no_encoding(puller, registry):
    config = {"auths": {registry.address: {"username": "tester", "password": "secret"}}}
    assert puller.refusal(f"{registry.address}/alpha/app", config) == ""


def test_an_identity_token_is_used(puller, with_tokens):
    image = f"{with_tokens}/alpha/app"
    assert "cannot pull" in puller.refusal(image, {})
    assert puller.refusal(image, {"auths": {with_tokens: {"identitytoken": TOKEN}}}) == ""
    puller.install(answering("<token>", TOKEN))
    assert puller.refusal(image, {"credsStore": "test"}) == ""


def test_neither_an_empty_file_nor_a_broken_helper_blocks_a_public_image(puller, with_tokens):
    for config in ["", {"credsStore": "absent"}]:
        assert puller.refusal(f"{with_tokens}/public/app", config) == ""


def test_a_helper_is_asked_and_has_no_privilege(puller, registry):
    host, image = registry.address, f"{registry.address}/alpha/app"
    puller.install(answering("tester", "secret"))
    assert "cannot pull" in puller.refusal(image, {"credHelpers": {f"{host}/alpha-beta": "test"}})
    assert not os.listdir(puller.notes)
    config = {"auths": {host: {}}, "credsStore": "absent", "credHelpers": {host: "test"}}
    assert puller.refusal(image, config) == ""
    assert (puller.notes / "asked").read_text() == host + "\n"
    assert "PRIVATE" not in (puller.notes / "env").read_text()
    status = (puller.notes / "status").read_text()
    assert "NoNewPrivs:\t1" in status and f"CapPrm:\t{0:016}" in status
    assert (puller.notes / "status").stat().st_uid == (0x78000001 if IS_ROOT else os.geteuid())


def test_a_helpers_failure_is_named(puller, registry):
    image = f"{registry.address}/alpha/app"
    puller.install("echo secret; exit 1", "broken")
    puller.install("echo credentials not found in native keychain; exit 1", "empty")
    for name, words in {
        "absent": "cannot run docker-credential-absent",
        "../broken": "a helper's name is",
        "broken": "docker-credential-broken get` gave no login",
        "empty": "or log in",
    }.items():
        assert words in puller.refusal(image, {"credsStore": name})


@pytest.mark.root
def test_an_ordinary_users_helper_finds_their_session(local, serve, registry, folder, bin_copy):
    puller = Puller(local, serve, folder)
    puller.install(f'test "$DBUS_SESSION_BUS_ADDRESS" = bus && {answering("tester", "secret")}')
    (folder / "config.json").write_text('{"credsStore": "test"}')
    os.chown(folder, OTHER, OTHER)
    env = {"HOME": str(folder), "DOCKER_CONFIG": str(folder), "DBUS_SESSION_BUS_ADDRESS": "bus"}
    command = installing({"TEST_PROGRAMS": str(puller.programs)})
    command += ["setpriv", f"--reuid={OTHER}", f"--regid={OTHER}", "--clear-groups"]
    command += [bin_copy / "cordon", "run", f"--backend=local:{registry.address}/alpha/app", "true"]
    done = subprocess.run(command, env=environment(**env), cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"CapPrm:\t{0:016}" in (puller.notes / "status").read_text()
