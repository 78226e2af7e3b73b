"""What an agent does first: it installs packages, in a Debian image from a registry."""

import functools
import gzip
import hashlib
import zipfile

import pytest

from rig.debian import bootstrap, run
from rig.origin import files_in, serving
from rig.registry import ADDRESS, tls_registry

pytestmark = [pytest.mark.root, pytest.mark.packages]

CONTROL = """Package: greeter
Version: 1
Architecture: all
Maintainer: Test <test@example.com>
Description: does what a service's package does
"""
POSTINST = """#!/bin/sh -e
useradd --system greeter
install -d -o greeter -g greeter -m 2750 /var/lib/greeter
"""


def write_mirror(root, scratch):
    for path, text in {
        "DEBIAN/control": CONTROL,
        "DEBIAN/postinst": POSTINST,
        "usr/bin/greet": "#!/bin/sh\necho hello $(id -un)\n",
    }.items():
        (scratch / path).parent.mkdir(parents=True, exist_ok=True)
        (scratch / path).write_text(text)
        (scratch / path).chmod(0o755)
    run("dpkg-deb", "--root-owner-group", "--build", scratch, root / "greeter.deb")
    package = (root / "greeter.deb").read_bytes()
    digest = hashlib.sha256(package).hexdigest()
    facts = f"Filename: ./greeter.deb\nSize: {len(package)}\nSHA256: {digest}\n"
    (root / "Packages").write_text(CONTROL + facts)


def write_index(root):
    (root / "simple/word").mkdir(parents=True)
    with zipfile.ZipFile(root / "simple/word/word-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("word.py", "print('fetched')")
        wheel.writestr("word-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: word\nVersion: 1")
        wheel.writestr("word-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("word-1.dist-info/RECORD", "")


@pytest.fixture
def image(folder, monkeypatch):
    # At the usual level this would take most of the test's time.
    monkeypatch.setattr(gzip, "compress", functools.partial(gzip.compress, compresslevel=0))
    bootstrap(folder / "root", "--variant=apt", "--include=passwd,login,python3-pip")
    with tls_registry(folder) as registry:
        registry.push("debian", lambda tar: tar.add(folder / "root", "."))
        yield f"{registry.url.removeprefix('https://')}/debian"


def test_packages_and_users_are_added_and_the_next_sandbox_has_none(local, serve, folder, image):
    (folder / "served").mkdir()
    write_mirror(folder / "served", folder / "package")
    write_index(folder / "served")
    with serving(ADDRESS, files_in(folder / "served")) as mirror:
        server = serve(local.policy(images=[image], root="writable", egress=[mirror.address]))
        sandbox = server.create()
        said = sandbox.out(
            f"""exec 2>&1; set -e; rm -rf /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*mmdebstrap*
            echo 'deb [trusted=yes] {mirror.url} ./' > /etc/apt/sources.list
            apt-get update; apt-get install -y greeter"""
        )
        # So apt has fetched as its own user, and dpkg has had its terminal.
        assert "unsandboxed" not in said and "\nE: " not in said, said
        sandbox.out(
            "pip install --break-system-packages --disable-pip-version-check --retries 0 "
            f"--trusted-host {ADDRESS} -i {mirror.url}/simple word"
        )
    assert sandbox.out("stat -c '%U %a' /var/lib/greeter") == "greeter 2750\n"
    sandbox.out("useradd -m -G greeter alice")
    script = "greet; python3 -m word; ls /var/lib/greeter && touch ~/mine"
    for command, user in [
        (f"su alice -c '{script}'", None),
        (f"su - alice -c '{script}'", None),
        (script, "alice"),
    ]:
        assert sandbox.out(command, user=user) == "hello alice\nfetched\n"

    traces = ["greet", "dpkg -s greeter", "id alice", "ls /home/alice", "python3 -m word"]
    following = server.create()
    for trace in traces:
        sandbox.out(trace)
        assert following.exec(trace)["exit_code"] != 0, trace
