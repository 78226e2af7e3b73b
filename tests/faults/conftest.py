import os

import pytest

from rig.puppets import Stage


@pytest.fixture
def stage(local, serve, bin_copy, folder):
    stage = Stage(local, serve, bin_copy, folder, uids=[os.geteuid()])
    yield stage
    stage.close()
