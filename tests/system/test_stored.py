"""Policies of the first release. test_audit.py and test_disks.py have its other files."""

import shutil

import pytest

from rig.host import ROOT, cordon

STORED = ROOT / "tests/stored/policies-1"


@pytest.mark.parametrize("path", sorted(STORED.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_policy_of_version_1_means_what_it_did(path, folder):
    """Beside each is what that release's `policy check` said of it."""
    done = cordon("policy", "check", shutil.copy(path, folder))
    assert done.returncode == 0, done.stderr
    # Where `disk` is not in memory, an unset `tmp` now has the share of memory that it leaves.
    said = (
        path.with_suffix(".txt").read_text().replace("10 GiB, tmp 256 MiB", "10 GiB, tmp 1280 MiB")
    )
    assert done.stdout.partition("\n")[2].replace(" (shared)", "") == said
