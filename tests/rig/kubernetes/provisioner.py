"""Runs on the node, and gives each claim a file system of its size, as a storage driver would.

The class "rounding" has one size for all, and those that begin with "unserved" get nothing.
"""

import http.client
import json
import ssl
import subprocess
import time
from pathlib import Path

from rig.kubernetes.node import ADDRESS

STORE = Path("/var/lib/claims")
ANY_NODE = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}]
# It lists and does not watch: a watch can stay silent, and misses what goes between two of them.
INTERVAL_S = 0.5


class Api:
    """One connection, since a kubectl for each look would load the node that is measured."""

    def __init__(self):
        # The API server's certificate is its own making.
        self.connection = http.client.HTTPSConnection(
            ADDRESS, timeout=5, context=ssl._create_unverified_context()
        )
        self.headers = {"Authorization": "Bearer " + Path("tokens").read_text().split(",")[0]}

    def ask(self, method, path, body=None):
        self.connection.request(method, f"/api/v1/{path}", body and json.dumps(body), self.headers)
        reply = self.connection.getresponse()
        answer = reply.read()
        if reply.status >= 300:
            raise http.client.HTTPException(f"{method} {path}: {answer}")
        return json.loads(answer)

    def by_field(self, field, kind):
        return {item["metadata"][field]: item for item in self.ask("GET", kind)["items"]}


def provide(api, uid, claim):
    place, size = STORE / uid, claim["spec"]["resources"]["requests"]["storage"]
    if claim["spec"].get("storageClassName") == "rounding":
        size = "64Mi"
    script = """mkdir -p "$0"; truncate --size "${1%i}" "$0.image"; mkfs.ext4 -q "$0.image"
        mount -o loop "$0.image" "$0"; rm "$0.image"
    """
    if not place.is_mount():
        subprocess.run(["sh", "-ec", script, place, size], check=True)
    spec = {
        "accessModes": claim["spec"]["accessModes"],
        "capacity": {"storage": size},
        "claimRef": {key: claim["metadata"][key] for key in ["namespace", "name", "uid"]},
        "local": {"path": str(place)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": ANY_NODE}},
        "storageClassName": claim["spec"].get("storageClassName", ""),
    }
    api.ask("POST", "persistentvolumes", {"metadata": {"name": uid}, "spec": spec})


def withdraw(api, uid):
    if (STORE / uid).is_mount():
        subprocess.run(["umount", STORE / uid], check=True)
    api.ask("DELETE", f"persistentvolumes/{uid}")


def reconcile(api):
    """A volume is named for its claim's uid."""
    claims = api.by_field("uid", "persistentvolumeclaims")
    volumes = api.by_field("name", "persistentvolumes")
    for uid in claims.keys() - volumes.keys():
        if not claims[uid]["spec"].get("storageClassName", "").startswith("unserved"):
            provide(api, uid, claims[uid])
    for uid in volumes.keys() - claims.keys():
        withdraw(api, uid)


def main():
    """It outlasts the API server, and ends with the node."""
    api = Api()
    while True:
        try:
            reconcile(api)
        except (OSError, http.client.HTTPException, subprocess.CalledProcessError) as trouble:
            print(time.strftime("%T"), trouble, flush=True)
            api.connection.close()
        time.sleep(INTERVAL_S)


main()
