"""A real registry with TLS on the loopback, filled with no engine's help."""

import base64
import contextlib
import json
import re
import subprocess

from rig.host import wait_until
from rig.server import Client
from rig.store import Image, digest_of, tar_of

ADDRESS = "127.0.0.2"
# What tools/resolving.c takes for that address. Docker would use no proxy for the number.
NAME = "x--ffff-7f00-2.test"
# A bcrypt hash of "secret".
PASSWORDS = "tester:$2b$04$oFLX/4RZBmYfvtnhSodJAelF/.1MXwiTDj2gsFcGSxmj76XCkBjeW\n"


def login(password):
    return base64.b64encode(f"tester:{password}".encode()).decode()


class Registry(Client):
    def __init__(self, port, folder):
        super().__init__(f"https://{ADDRESS}:{port}", ca=folder / "certificates/ca.crt")
        self.host, self.rules = f"{NAME}:{port}", [f"{NAME}:{port}", f"{ADDRESS}:{port}"]
        self.address, self.folder = f"{ADDRESS}:{port}", folder

    def request(self, method, path, body=None, headers=None):
        known = {"Authorization": f"Basic {login('secret')}"}
        return super().request(method, path, body, known | (headers or {}))

    def put_blob(self, name, content):
        place = self.request("POST", f"/v2/{name}/blobs/uploads/").headers["Location"]
        path = f"{place.removeprefix(self.url)}&digest={digest_of(content)}"
        assert self.request("PUT", path, content).status == 201

    def put_manifest(self, name, tag, content):
        kind = {"Content-Type": json.loads(content)["mediaType"]}
        reply = self.request("PUT", f"/v2/{name}/manifests/{tag}", content, kind)
        assert reply.status == 201, reply.body

    def put(self, name, image, tag="latest"):
        """An Image or an Index. Returns its name, by the registry's address."""
        for part in image.parts:
            self.put(name, part, digest_of(part.manifest))
        for blob in image.blobs:
            self.put_blob(name, blob)
        self.put_manifest(name, tag, image.manifest)
        return f"{self.address}/{name}:{tag}"

    def push(self, name, fill):
        self.put(name, Image(tar_of(fill)))
        return f"{self.host}/{name}"

    def file_of(self, content):
        digest = digest_of(content).removeprefix("sha256:")
        return self.folder / f"storage/docker/registry/v2/blobs/sha256/{digest[:2]}/{digest}/data"

    def write_logins(self, path, password="secret"):
        """As `docker login` does."""
        entry = {"auth": login(password)}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"auths": {self.address: entry, self.host: entry}}))
        return str(path)


@contextlib.contextmanager
def tls_registry(folder, is_private=False):
    script = f"""mkdir certificates
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
            -addext subjectAltName=IP:{ADDRESS},DNS:{NAME} -keyout key -out certificates/ca.crt"""
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    tls = {"certificate": f"{folder}/certificates/ca.crt", "key": f"{folder}/key"}
    config = {
        "version": "0.1",
        "http": {"addr": f"{ADDRESS}:0", "tls": tls},
        "storage": {"filesystem": {"rootdirectory": f"{folder}/storage"}},
    }
    if is_private:
        (folder / "passwords").write_text(PASSWORDS)
        config["auth"] = {"htpasswd": {"realm": "test", "path": f"{folder}/passwords"}}
    (folder / "config").write_text(json.dumps(config))
    command, log = ["docker-registry", "serve", folder / "config"], folder / "log"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            port = wait_until(lambda: re.search(r"listening on \S+:(\d+)", log.read_text()))[1]
            yield Registry(port, folder)
        finally:
            process.terminate()
