"""Lists and calls tools with the official MCP SDK, and prints what it saw as JSON.

Its arguments are the mode, then a URL or a command line. It runs in the SDK's own environment.
"""

import contextlib
import json
import os
import sys

import anyio
import mcp
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

mode, place, *arguments = sys.argv[1:]


@contextlib.asynccontextmanager
async def connect():
    program = mcp.StdioServerParameters(command=place, args=arguments, env=dict(os.environ))
    is_url = place.startswith("http://")
    if hasattr(mcp, "Client"):
        async with mcp.Client(place if is_url else program, mode=mode) as client:
            yield client, client.protocol_version
        return
    transport = streamable_http_client(place) if is_url else stdio_client(program)
    async with transport as streams, mcp.ClientSession(*streams[:2]) as session:
        yield session, (await session.initialize()).protocolVersion


async def main():
    async with connect() as (client, version):

        async def call(name, **arguments):
            result = (await client.call_tool(name, arguments)).model_dump(by_alias=True)
            return result["isError"], result["content"][0]["text"]

        listed = (await client.list_tools()).model_dump(by_alias=True)["tools"]
        await call("write_file", path="a", content="text")
        calls = [
            await call("exec_shell_command", command="cat a"),
            await call("read_file", path="none"),
            await call("run_code", language="python", source="print(6*7)"),
        ]
        print(json.dumps({"version": version, "tools": listed, "calls": calls}))


anyio.run(main)
