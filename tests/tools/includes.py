"""Holds the product's includes to one direction, as docs/architecture.md gives it."""

import graphlib
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORE = "broker/core"

# What each folder may include directly or through another, beside itself. The longest match counts.
BELOW = {
    "common/base": [],
    "common/wire": ["common/base"],
    "common/net": ["common/wire"],
    "common/http": ["common/base"],
    "common/filters": ["common/net"],
    "cli": ["common/filters"],
    "images": ["common/filters"],
    "proxy": ["common/filters", "common/http"],
    "runner": ["common/filters"],
    "supervisor": ["common/filters", "common/http"],
    "broker/launch": ["common/filters"],
    "broker/store": ["common/filters"],
    "broker/policy": ["common/filters"],
    "broker/monitor": ["broker/policy"],
    "broker/setup": ["broker/policy"],
    f"{CORE}/base": ["broker/policy"],
    f"{CORE}/accounts": [f"{CORE}/base"],
    f"{CORE}/audit": [f"{CORE}/accounts"],
    f"{CORE}/workspace": [f"{CORE}/audit"],
    f"{CORE}/sandbox": [f"{CORE}/workspace"],
    f"{CORE}/requests": [f"{CORE}/sandbox"],
    CORE: [f"{CORE}/requests"],
}
# A sandbox's connections are a part of it.
PARTS = {f"{CORE}/net": f"{CORE}/sandbox"}


def layer_of(path):
    folder = max(
        (each for each in BELOW | PARTS if path.startswith(each + "/")), key=len, default=""
    )
    return PARTS.get(folder, folder)


def reach(layer):
    return {layer}.union(*map(reach, BELOW.get(layer, [])))


def faults(includes):
    """A file and its header count as one, so two that call each other are a circle."""
    modules = {}
    for path, included in includes.items():
        modules.setdefault(path[:-2], set()).update({each[:-2] for each in included} - {path[:-2]})
        for each in included:
            if not layer_of(each) or layer_of(each) not in reach(layer_of(path)):
                yield f"{path} may not include {each}"
    try:
        graphlib.TopologicalSorter(modules).prepare()
    except graphlib.CycleError as circle:
        yield "these include each other in a circle: " + " <- ".join(circle.args[1])


def read_includes():
    tops = {folder.split("/")[0] for folder in BELOW}
    return {
        str(path.relative_to(ROOT)): re.findall(r'^#include "(.*\.h)"', path.read_text(), re.M)
        for top in tops
        for path in (ROOT / top).rglob("*.[ch]")
    }


if __name__ == "__main__":
    sys.exit("\n".join(faults(read_includes())) or 0)
