"""A server with two backends, on an engine that a test may kill."""

import contextlib
import re

from rig import images
from rig.engine import needed, private_engine
from rig.host import all_pids, cgroups_of, proc_text, status_of


@contextlib.contextmanager
def mortal_engine():
    """A private Docker, whose `image` is BusyBox."""
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(needed(private_engine(), "an engine's faults are not tested"))
        engine.image = stack.enter_context(images.imported(engine, images.busybox))
        yield engine


def policy_for(engine, backend="docker", **settings):
    """The default profile is on the engine, and `local` is beside it."""
    default = {"backend": backend, "socket": engine.socket, "images": [engine.image]}
    profiles = {"default": default | {"pull": "never"}, "local": {"backend": "local"}}
    return {"profiles": {name: profile | settings for name, profile in profiles.items()}}


def server_id_of(server):
    """As it stands in the names of what the server makes."""
    sandbox = server.create(profile="local")
    name = cgroups_of(sandbox.id)[0].name
    sandbox.request("DELETE").ok()
    return re.fullmatch(r"cordon-(\w+)-\w+", name)[1]


def runner_of(sandbox, engine=None):
    """Its pid on the host. Without an engine, the sandbox is a local one."""
    if engine:
        return int(engine.docker("inspect", "--format={{.State.Pid}}", f"cordon-{sandbox.id}"))
    members = [pid for pid in all_pids() if sandbox.id in proc_text(pid, "cgroup")]
    return next(pid for pid in members if status_of(pid).get("NSpid", "").endswith("\t1"))
