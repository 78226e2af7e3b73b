import collections
import os

import pytest


def unavailable(reason):
    """Skips, except in CI, where what is not tested is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def summary_of(skipped):
    """One line: how many were skipped for each reason, and how to run them."""
    reasons = collections.Counter(each.longrepr[2].removeprefix("Skipped: ") for each in skipped)
    counts = "; ".join(f"{count}, {reason}" for reason, count in reasons.most_common())
    remedy = " To run them, repeat the command with sudo." if os.geteuid() else ""
    return f"Skipped: {counts}.{remedy}"
