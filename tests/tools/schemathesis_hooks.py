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
    if not place or place["sandbox"].request("POST", "/renew", {"ttl_ms": 3600_000}).status != 200:
        place.clear()
        place["sandbox"] = client.create()
        place["sandbox"].put("file", b"text").ok()
    return place["sandbox"]


def start_job(sandbox):
    stream = sandbox.stream("trap '' $(seq 64); cat >/dev/null", stdin_open=True, timeout_ms=60_000)
    job = stream.until("start")["id"]
    place["stream"] = stream
    return job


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
    if "id" in names:
        names["id"] = ensure_sandbox().id
    if "job" in names:
        names["job"] = start_job(place["sandbox"])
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
    if "stream" in place:
        place.pop("stream").close()
    if case.path == "/v1/sandboxes" and case.method == "POST":
        for sandbox in client.sandboxes():
            client.request("DELETE", f"/v1/sandboxes/{sandbox['id']}")


schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
