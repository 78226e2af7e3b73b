"""Open WebUI's own code for a terminal server, for two users. Its arguments are a URL and a key."""

import asyncio
import os
import sys
import types

import open_webui.config  # noqa: F401 (it makes the database)
from open_webui.models.config import Config
from open_webui.models.users import Users
from open_webui.utils.terminals import get_terminal_agents_md
from open_webui.utils.tools import get_terminal_tools

STATE = types.SimpleNamespace(redis=None)
REQUEST = types.SimpleNamespace(app=types.SimpleNamespace(state=STATE), cookies={})


async def tools_of(name):
    user = await Users.insert_new_user(name, name, f"{name}@example.com", role="admin")
    tools, prompt = await get_terminal_tools(REQUEST, "t", user, {"__metadata__": {"chat_id": "c"}})
    assert "sandbox" in prompt and "/workspace" in tools["run_command"]["spec"]["description"]

    async def call(tool, **arguments):
        return (await tools[tool]["callable"](**arguments))[0]

    return user, sorted(tools), call


async def main():
    connection = {"id": "t", "url": sys.argv[1], "key": sys.argv[2]}
    await Config.upsert({"terminal_server.connections": [connection]})
    (user, names, ann), (_, _, bob) = await tools_of("ann"), await tools_of("bob")
    assert await ann("write_file", path="AGENTS.md", content="one\ntwo\n") == {
        "path": "/workspace/AGENTS.md",
        "size": 8,
    }
    change = {"target": "two", "replacement": "three"}
    assert (await ann("replace_file_content", path="AGENTS.md", replacements=[change]))[
        "size"
    ] == 10
    assert "three" in await get_terminal_agents_md(REQUEST, user, {"terminal_id": "t"})
    assert (await ann("read_file", path="AGENTS.md", start_line=2))["content"] == "three\n"
    assert "2:three" in (await ann("grep_search", query="THR", case_insensitive=True))["matches"]
    assert len((await ann("glob_search", pattern="*.md"))["matches"]) == 1
    assert (await ann("display_file", path="AGENTS.md", inline=True))["exists"]
    done = await ann("run_command", command="mv AGENTS.md moved; [[ a ]] && cat moved", wait=60)
    assert (done["exit_code"], done["output"][0]["data"]) == (0, "one\r\nthree\r\n")
    job = (await ann("run_command", command="read a; echo =$a; sleep 600"))["id"]
    assert "404" in (await bob("send_process_input", id=job, input="x"))["error"]
    assert await bob("list_processes") == (await bob("list_files"))["entries"] == []
    assert "404" in (await bob("read_file", path="moved"))["error"]
    assert [each["name"] for each in (await ann("list_files"))["entries"]] == ["moved"]
    await ann("send_process_input", id=job, input="b\\n")
    while "=b" not in str(await ann("get_process_status", id=job, wait=0.05)):
        pass
    await ann("kill_process", id=job, force=True)
    assert (await ann("get_process_status", id=job, wait=60))["status"] == "killed"
    print(*names, flush=True)
    # Its database's thread would keep it running.
    os._exit(0)


asyncio.run(main())
