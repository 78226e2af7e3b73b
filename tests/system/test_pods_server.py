"""Servers that run in the cluster themselves, from the manifests and the example policy."""

import json
import os
import subprocess

import pytest

from rig.host import BIN, ROOT, environment, wait_until
from rig.kubernetes.cluster import IMAGE, MANIFESTS
from rig.kubernetes.node import PROGRAMS
from rig.server import hashed

OWN = "--namespace=cordon"


def policy_with(key):
    text = (ROOT / "policy/kubernetes.yaml").read_text().replace("python:3.12-slim", IMAGE)
    return text.replace("keys: []", f'keys: ["{hashed(key)}"]').replace("# teardown", "teardown")


@pytest.fixture
def two_servers(cluster, folder):
    """Each has one tenant, whose key is the server's name."""
    version, archive = cluster.runner_image.split(":")[1], folder / "server.tar"
    variables = {"PATH": f"{PROGRAMS}/bin:{os.environ['PATH']}"}
    subprocess.run(
        [MANIFESTS / "make-image", "server", BIN, version, archive], env=variables, check=True
    )
    with archive.open("rb") as file:
        cluster.load(file)
    policies = [
        f"--from-literal={name}.yaml={policy_with(name)}" for name in ["cordon-0", "cordon-1"]
    ]
    cluster.kubectl("create", "secret", "generic", "cordon", OWN, *policies)
    try:
        cluster.kubectl("apply", "--namespace=", "--kustomize", MANIFESTS)
        cluster.kubectl("scale", "statefulset/cordon", OWN, "--replicas=2")
        cluster.wait_for("wait", "pod/cordon-0", "pod/cordon-1", OWN, "--for=condition=Ready")
        yield
    finally:
        cluster.kubectl("delete", "statefulset/cordon", "secret/cordon", OWN, check=False)
        claims = ["state-cordon-0", "state-cordon-1"]
        cluster.kubectl("delete", "pvc", *claims, OWN, "--wait=false", check=False)


@pytest.mark.packages
def test_two_servers_share_a_cluster_and_keep_workspaces(cluster, two_servers):
    def call(server, *args, key=None, status=0):
        address = cluster.kubectl("get", "pod", server, OWN, "--output=jsonpath={.status.podIP}")
        variables = environment(CORDON_URL=f"http://{address}:7420", CORDON_KEY=key or server)
        command = cluster.inside(BIN / "cordon", *args)
        done = subprocess.run(command, env=variables, capture_output=True, text=True, input="")
        assert done.returncode == status, done
        return done.stdout or done.stderr

    assert " 0 failed" in call("cordon-0", "verify")
    within = ["cordon", "verify", "--policy=/etc/cordon/cordon-0.yaml"]
    assert " 0 failed" in cluster.kubectl("exec", "cordon-0", OWN, "--", *within)
    assert "key" in call("cordon-1", "ls", key="cordon-0", status=125)
    ids = {}
    for server in ["cordon-0", "cordon-1"]:
        ids[server] = json.loads(call(server, "create", "--name", "work", "--json"))["id"]
        call(server, "exec", "work", "--", "sh", "-c", f"echo {server} > file")
    neighbours = cluster.containers_of(ids["cordon-1"])

    cluster.kubectl("exec", "cordon-0", OWN, "--", "kill", "-HUP", "1")
    wait_until(lambda: "reloaded" in cluster.kubectl("logs", "cordon-0", OWN))
    cluster.kubectl("delete", "pod/cordon-0", OWN)
    cluster.wait_for("wait", "pod/cordon-0", OWN, "--for=condition=Ready")
    for server in ids:
        assert call(server, "exec", "work", "--", "cat", "file") == f"{server}\n"
    assert cluster.containers_of(ids["cordon-1"]) == neighbours
    for server in ids:
        call(server, "rm", "work")
    wait_until(lambda: not any(map(cluster.claims_of, ids.values())), 30)
