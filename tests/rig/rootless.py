"""An account with subordinate ids, which exists only in a mount namespace of a command's own."""

import os
import shutil
from pathlib import Path

from rig.engine import NoEngine, private_engine

OWNER, NAME = 32111, "cordon-test"
FIRST_SUBORDINATE = 1_500_000_000
AS_OWNER = {"user": OWNER, "group": OWNER, "extra_groups": []}


def with_account(directory):
    """The words to put before a command."""
    ranges = f"{NAME}:{FIRST_SUBORDINATE}:65536\n"
    files = {"subuid": ranges, "subgid": ranges}
    files["passwd"] = f"{Path('/etc/passwd').read_text()}{NAME}:x:{OWNER}:{OWNER}::{directory}:\n"
    files["group"] = f"{Path('/etc/group').read_text()}{NAME}:x:{OWNER}:\n"
    (directory / "etc").mkdir()
    for name, text in files.items():
        (directory / "etc" / name).write_text(text)
    script = 'for f in "$0"/*; do mount --bind "$f" "/etc/${f##*/}"; done; exec "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, str(directory / "etc")]


def as_owner(directory):
    if not shutil.which("newuidmap"):
        raise NoEngine("a rootless one needs uidmap")
    (directory / "runtime").mkdir(0o700)
    for path in [directory, directory / "runtime"]:
        os.chown(path, OWNER, OWNER)
    become = ["setpriv", f"--reuid={OWNER}", f"--regid={OWNER}", "--clear-groups", "env"]
    variables = [f"HOME={directory}", f"USER={NAME}", f"XDG_RUNTIME_DIR={directory}/runtime"]
    return [*with_account(directory), *become, *variables]


def rootless_docker():
    """As dockerd-rootless.sh starts it, but with no network."""

    def before(directory):
        if not shutil.which("rootlesskit"):
            raise NoEngine("a rootless one needs rootlesskit")
        # The checkout may be closed to that account.
        program = shutil.copy(shutil.which("rootlesskit"), directory)
        flags = [f"--state-dir={directory}/kit", "--copy-up=/etc", "--copy-up=/run"]
        return [*as_owner(directory), program, *flags, "--propagation=rslave"]

    return private_engine(before, rootless=True)


def remapped_docker():
    def before(directory):
        directory.chmod(0o755)
        return with_account(directory)

    return private_engine(before, **{"userns-remap": NAME})
