"""The lists that choose tests by name stay true as tests are renamed."""

import re

from rig import contract, tiers
from rig.host import ROOT


def test_each_test_that_a_list_names_exists():
    files = list(ROOT.glob("tests/*/test_*.py"))
    defined = {name for file in files for name in re.findall(r"def (test_\w+)", file.read_text())}
    assert contract.TESTS.union(*tiers.EXEMPTIONS.values()) - defined == set()
    assert set(contract.FILES) <= {file.stem for file in files}
