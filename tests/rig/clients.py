"""Other projects' clients, each in an environment of its own, and an image for E2B's."""

import re
import subprocess
import tarfile

from rig import images
from rig.host import ROOT, environment
from rig.server import hashed
from rig.skipping import unavailable

# The older SDK takes no other shape.
KEY, OTHER_KEY = "e2b_" + "a1" * 20, "e2b_" + "b2" * 20
TENANTS = {
    name: {"keys": [hashed(key)], "max_rate": "none", "max_sandboxes": 32}
    for name, key in {"ann": KEY, "bob": OTHER_KEY}.items()
}


def place_of(package):
    if not (found := sorted(ROOT.glob(f"build/tools/{package}*/installed"))):
        unavailable(f"{package} is not installed")
    return found[-1].parent.resolve()


def with_user(tar):
    """This machine's /usr is to be mounted over it."""
    for name in "bin", "lib", "lib64", "sbin":
        images.add_link(tar, name, f"usr/{name}")
    add_user(tar)


def add_user(tar):
    """The recipe's account and its formats."""
    accounts = b"root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n"
    images.add_bytes(tar, "etc/passwd", accounts)
    images.add_bytes(tar, "etc/group", b"root:x:0:\nuser:x:1000:\n")
    tar.add(ROOT / "packaging/e2b/formats.py", "etc/ipython/startup/formats.py")
    home = tarfile.TarInfo("home/user")
    home.type, home.mode, home.uid, home.gid = tarfile.DIRTYPE, 0o755, 1000, 1000
    tar.addfile(home)


def ready_profile(image, **settings):
    """That of policy/e2b.yaml, over another image, and smaller."""
    text = (ROOT / "policy/e2b.yaml").read_text()
    ready = dict(re.findall(r"^    (\w+): (\w+)", text.partition("quick:")[0], re.MULTILINE))
    ready |= {"images": [image], "disk": "256m", "tmp": "64m", "cpus": 1, "pids": 512}
    ready |= {"mounts": [{"host": "/usr"}], "egress": ["example.test"]} | settings
    return {name: value for name, value in ready.items() if value is not None}


def e2b_variables(server):
    """The caller must be in a network of its own, since the SDK's defaults are E2B's hosts."""
    links = subprocess.check_output(["ip", "-o", "link", "show", "up"], text=True)
    assert len(links.splitlines()) == 1 and "LOOPBACK" in links
    urls = dict.fromkeys(["E2B_API_URL", "E2B_SANDBOX_URL"], server.url)
    keys = {"E2B_API_KEY": KEY, "OTHER_KEY": OTHER_KEY, "E2B_DOMAIN": "localhost"}
    return without_proxy(**urls, **keys)


def without_proxy(**variables):
    return {k: v for k, v in environment(**variables).items() if "proxy" not in k.lower()}


def run_in(package, *args, env):
    command = [place_of(package) / "bin/python", *args]
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, cwd=ROOT / "tests/clients"
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-12000:]
    return done.stdout
