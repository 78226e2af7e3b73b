"""What the tests of snapshots share."""

import json

from rig.host import wait_until

# By path: the mode, the owner, the time, the content, whether it has holes, and its first name.
SURVEY = """
import hashlib, json, os, stat, sys
found, first = {}, {}
for top in map(os.path.expanduser, sys.argv[1:]):
    below = [os.path.join(at, name) for at, some, more in os.walk(top) for name in some + more]
    for path in sorted(below):
        it, content = os.lstat(path), None
        if stat.S_ISREG(it.st_mode):
            content = hashlib.sha256(open(path, "rb").read()).hexdigest()
        elif stat.S_ISLNK(it.st_mode):
            content = os.readlink(path)
        owner = it.st_uid - os.getuid(), it.st_gid - os.getgid()
        name = first.setdefault((it.st_dev, it.st_ino), path)
        is_sparse = stat.S_ISREG(it.st_mode) and it.st_blocks * 512 < it.st_size - (1 << 20)
        found[path] = oct(it.st_mode), owner, it.st_mtime_ns, content, is_sparse, name
print(json.dumps(found))
"""


def survey(sandbox, *tops):
    return json.loads(sandbox.out(argv=["python3", "-c", SURVEY, *(tops or ["/workspace", "~"])]))


def on_disk(server):
    """Drafts too, and those that are deleted but not yet erased."""
    return sorted(path.name for path in server.state_dir.glob("snapshots/*"))


def await_on_disk(server, *snapshots):
    wait_until(lambda: on_disk(server) == sorted(each["id"] for each in snapshots))


def delete(client, snapshot):
    return client.request("DELETE", f"/v1/snapshots/{snapshot}")


def start(client, snapshot, **fields):
    return client.request("POST", "/v1/sandboxes", {"snapshot": snapshot, **fields})
