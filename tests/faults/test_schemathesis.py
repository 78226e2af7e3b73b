"""Requests that schemathesis makes from /openapi.json. None may get a 5xx.

SCHEMATHESIS_EXAMPLES and SCHEMATHESIS_SEED make the run longer, or another.
"""

import collections
import json
import os
import subprocess

import pytest

from rig.host import ROOT, environment
from rig.origin import free_ports, span
from rig.server import tenants
from rig.skipping import unavailable

EXAMPLES = os.environ.get("SCHEMATHESIS_EXAMPLES", "20")
SEED = os.environ.get("SCHEMATHESIS_SEED", "1")


@pytest.fixture
def schemathesis():
    found = sorted(ROOT.glob("build/tools/schemathesis-*/installed"))
    if not found:
        unavailable("schemathesis is not in build/tools; `./dev test --all faults` gets it")
    return found[-1].with_name("bin") / "schemathesis"


def test_no_generated_request_gets_a_5xx(schemathesis, local, serve, folder):
    if not local.limits:
        unavailable("generated commands run only under limits, and this user gets none")
    profile = {"backend": "local", "memory": "128m", "pids": 64, "cpus": 1, "timeout": "1s"}
    profile["ports"] = span(free_ports(8))
    policy = {"profiles": {"default": profile}, "host": {"max_sandboxes": 64}}
    server = serve(policy | tenants(admin={"admin": True, "max_rate": "none"}))
    env = environment(
        SCHEMATHESIS_HOOKS=str(ROOT / "tests/tools/schemathesis_hooks.py"),
        TARGET_URL=server.url,
        TALLY=str(folder / "tally"),
        PYTHONPATH=str(ROOT / "tests"),
        no_proxy="127.0.0.1",
        NO_PROXY="127.0.0.1",
    )
    flags = ["--checks=not_a_server_error", "--phases=coverage,fuzzing", "--max-redirects=0"]
    flags += [f"--seed={SEED}", f"--max-examples={EXAMPLES}", "--generation-database=none"]
    flags += ["--header=Authorization: Bearer admin", "--request-timeout=60"]
    flags += ["--suppress-health-check=all", "--no-color"]
    done = subprocess.run(
        [schemathesis, "run", server.url + "/openapi.json", *flags],
        env=env,
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr

    answers = [json.loads(line) for line in (folder / "tally").read_text().splitlines()]
    print(len(answers), "requests:", collections.Counter(status for _, status in answers))
    paths = server.request("GET", "/openapi.json").json["paths"]
    operations = {
        f"{method.upper()} {path}"
        for path in paths
        for method in paths[path].keys() - {"parameters"}
    }
    # Schemathesis leaves out the route that it read the document from.
    successes = {operation for operation, status in answers if status < 300}
    # This profile keeps no workspace, so a stop is always a 409.
    operations.remove("POST /v1/sandboxes/{id}/stop")
    assert operations - successes == {"GET /openapi.json"}
    assert not any(line.get("unenforced") for line in server.audit("ready"))
