"""Loaded by schemathesis. Puts real names in most of its requests, so that they get past 404."""

import collections
import itertools
import json
import os

import schemathesis

from rig.server import Client

client = Client(os.environ["TARGET_URL"], "admin")
turns = collections.defaultdict(itertools.count)
place = {}


def ensure_sandbox():
    """A request may have removed it, or shortened its life."""
    if (
        "sandbox" not in place
        or place["sandbox"].request("POST", "/renew", {"ttl_ms": 3600_000}).status != 200
    ):
        place.clear()
        place["sandbox"] = client.create()
        place["sandbox"].put("file", b"text").ok()
    return place["sandbox"]


def start_job(sandbox, timeout_ms):
    script, size = "trap '' $(seq 64); cat >/dev/null", {"rows": 24, "columns": 80}
    job = sandbox.exec(
        script, background=True, terminal=size, stdin_open=True, timeout_ms=timeout_ms
    )
    place["job"] = job["id"]
    return job["id"]


def use_real_tool(case, turn):
    """Keeps the generated parameters, under the names that a tool has."""
    tools = client.request("GET", "/tools").json
    tool = tools[turn % len(tools)]["definition"]["function"]
    given = case.body.get("params", case.body)
    values = given.values() if isinstance(given, dict) else [given]
    arguments = dict(zip(tool["parameters"]["properties"], values, strict=False))
    if case.path == "/tools":
        case.body = case.body | {"tool": tool["name"], "params": arguments}
    else:
        params = {"name": tool["name"], "arguments": arguments}
        case.body = {"jsonrpc": "2.0", "id": turn, "method": "tools/call", "params": params}


@schemathesis.hook
def before_call(context, case, kwargs):
    turn = next(turns[case.operation.label])
    if turn % 5 == 4:
        return
    names = case.path_parameters or {}
    if "file" in names:
        names["file"] = "api.js"
    if "id" in names:
        names["id"] = ensure_sandbox().id
    if "job" in names:
        # A request that follows the output waits for the end.
        names["job"] = start_job(place["sandbox"], 50 if case.path.endswith("output") else 60_000)
    if case.path.endswith("watch"):
        # Its stream lasts as long as the sandbox.
        place["sandbox"].request("POST", "/renew", {"ttl_ms": 500}).ok()
    if "context" in names:
        names["context"] = "python"
    if "port" in names:
        names["port"] = place["sandbox"].request("POST", "/ports", {"port": 80}).ok()["port"]
    if case.path.endswith("ports") and case.method == "POST":
        place["sandbox"].request("DELETE")
        names["id"] = ensure_sandbox().id
    if "path" in (case.query or {}) and turn % 2:
        case.query["path"] = "file" if case.path.endswith("files") else "."
    if case.method == "PUT" and case.path.endswith("archive") and turn % 5 == 3:
        case.body, case.media_type = (
            place["sandbox"].get("file", "archive").body,
            "application/x-tar",
        )
    if case.path in ("/tools", "/mcp") and isinstance(case.body, dict):
        use_real_tool(case, turn)


@schemathesis.hook
def after_call(context, case, response):
    with open(os.environ["TALLY"], "a") as tally:
        print(json.dumps([f"{case.method.upper()} {case.path}", response.status_code]), file=tally)
    if "job" in place:
        place["sandbox"].request("DELETE", f"/jobs/{place.pop('job')}")
    if case.path == "/v1/sandboxes" and case.method == "POST":
        for sandbox in client.sandboxes():
            client.request("DELETE", f"/v1/sandboxes/{sandbox['id']}")


schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
