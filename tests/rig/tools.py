"""Clients of /tools and /mcp."""

import json

STATELESS = "2026-07-28"


def as_headers(options):
    """x_tool_cwd="/" is the header x-tool-cwd."""
    return {name.replace("_", "-"): value for name, value in options.items()}


class Tools:
    def __init__(self, client, **headers):
        self.client, self.headers = client, as_headers(headers)

    def using(self, **headers):
        return Tools(self.client, **(self.headers | as_headers(headers)))

    def names(self):
        return [
            each["tool"] for each in self.client.request("GET", "/tools", None, self.headers).ok()
        ]

    def post(self, tool, params=None, **fields):
        body = {"tool": tool, "params": params or {}, **fields}
        return self.client.request("POST", "/tools", body, self.headers)

    def call(self, tool, **params):
        reply = self.post(tool, params)
        assert reply.status == 200, reply.body
        return reply.json

    def text(self, tool, **params):
        answer = self.call(tool, **params)
        assert "error" not in answer, answer
        return answer["plain_text_response"]

    def error(self, tool, **params):
        return self.call(tool, **params)["error"]

    def sh(self, command, **params):
        """The output of a command that must succeed."""
        text = self.text("exec_shell_command", command=command, **params)
        assert text.endswith("\n[exit code: 0]"), text
        return text.removesuffix("\n[exit code: 0]")

    def write(self, files):
        for path, content in files.items():
            assert "error" not in self.call("write_file", path=path, content=content)

    def found(self, **params):
        answer = self.call("file_glob_search", **{"path": "."} | params)
        return sorted(entry["path"] for entry in answer["entries"])

    def start(self, command, **params):
        """A streamed command's connection, with the reply unread."""
        params["command"] = command
        body = {"tool": "exec_shell_command", "params": params, "stream": True}
        return self.client.send("POST", "/tools", body, self.headers)


def events_of(response):
    """Each event's data, as it arrives."""
    assert response.status == 200 and response.headers["Content-Type"] == "text/event-stream"
    while line := response.readline():
        assert line.startswith(b"data: ") and response.readline() == b"\n", line
        yield json.loads(line[len("data: ") :])


def rpc(method, params=None, call_id=1):
    message = {"jsonrpc": "2.0", "method": method, "params": params or {}}
    return message if call_id is None else message | {"id": call_id}


def stateless(method, params=None, version=STATELESS):
    """A request of the newer generation, and its headers."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    headers = {"MCP-Protocol-Version": version, "Mcp-Method": method}
    if params and "name" in params:
        headers["Mcp-Name"] = params["name"]
    return rpc(method, (params or {}) | {"_meta": meta}), headers
