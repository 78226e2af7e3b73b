import os

import pytest

from rig.puppets import Rig


@pytest.fixture
def rig(local, serve, bin_copy, folder):
    rig = Rig(local, serve, bin_copy, folder, uids=[os.geteuid()])
    yield rig
    rig.close()
