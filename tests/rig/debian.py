"""Debian roots from mmdebstrap, and the project as a newcomer gets it."""

import platform
import re
import shutil
import subprocess

from rig.host import ROOT
from rig.skipping import unavailable

README_BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def run(*command, **options):
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1800, **options
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
    return done.stdout


def bootstrap(directory, *flags):
    """Of this machine's release, so that what is built here runs there."""
    system = platform.freedesktop_os_release()
    if system["ID"] != "debian" or not shutil.which("mmdebstrap"):
        unavailable("this test needs Debian, and mmdebstrap")
    run("mmdebstrap", "--quiet", *flags, system["VERSION_CODENAME"], directory)


def bootstrap_with(directory, folder, command):
    """Runs the command there, with the folder in its /tmp, and trusting this machine's roots."""
    hooks = [f"copy-in {folder} /tmp", "upload /etc/ssl/certs/ca-certificates.crt /tmp/roots"]
    hooks += [f'PIP_CERT=/tmp/roots REQUESTS_CA_BUNDLE=/tmp/roots chroot "$1" {command}']
    bootstrap(directory, "--variant=minbase", *(f"--customize-hook={each}" for each in hooks))


def clone(directory):
    """Through a repository of the working tree, so that what is not yet committed is tested too."""
    git = ["git", f"--git-dir={directory}.git", f"--work-tree={ROOT}"]
    run("git", "init", "--bare", f"{directory}.git")
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "All")
    run("git", "clone", f"file://{directory}.git", directory)
    return directory
