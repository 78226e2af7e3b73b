import os

import pytest


def unavailable(reason):
    """Skips, except in CI, where what is not tested is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
