"""The recipe for llama.cpp's web UI, through a real nginx."""

import contextlib
import http.server
import shutil
import subprocess
import threading

import pytest

from rig.host import ROOT, wait_until
from rig.server import Client, Sandbox
from rig.skipping import unavailable
from rig.sshd import accepts, free_port
from rig.tools import Tools, events_of

MAIN = """
daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{}}
http {{ access_log off; {paths} include {folder}/site; }}
"""


class WebUi(http.server.BaseHTTPRequestHandler):
    """Stands where llama-server would."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"the page")

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(serve, folder):
    if not shutil.which("nginx"):
        unavailable("there is no nginx")
    server, port = serve(flags=["--port=0", "--tools=all", "--api-key=k"]), free_port()
    with contextlib.ExitStack() as stack:
        page = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), WebUi))
        threading.Thread(target=page.serve_forever).start()
        stack.callback(page.shutdown)
        site = (ROOT / "packaging/nginx-llama.conf").read_text().replace(":8000", f":{port}")
        site = site.replace("http://127.0.0.1:7420", server.url)
        (folder / "site").write_text(
            site.replace("127.0.0.1:8080", f"127.0.0.1:{page.server_port}")
        )
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        paths = "".join(f"{kind}_temp_path {folder}/{kind}; " for kind in kinds)
        (folder / "main").write_text(MAIN.format(folder=folder, paths=paths))
        nginx = stack.enter_context(
            subprocess.Popen(["nginx", "-e", "stderr", "-c", folder / "main"])
        )
        stack.callback(nginx.terminate)
        wait_until(lambda: accepts(port))
        yield Client(f"http://127.0.0.1:{port}", "k"), server.with_key("k")


def test_the_page_and_the_tools_share_an_origin_and_output_streams(proxy):
    client, direct = proxy
    assert client.request("GET", "/").body == b"the page"
    tools = Tools(client, host="chat.example", origin="https://chat.example")
    tools.write({"large": "x" * 5_000_000})
    assert tools.using(origin="https://evil.example").post("get_info").status == 403

    tools.sh("mkfifo gate")
    events = events_of(tools.start("echo first; cat gate", timeout=60).getresponse())
    assert next(events) == {"chunk": "first\n"}
    tools.sh("echo second > gate")
    assert list(events) == [{"chunk": "second\n"}, {"chunk": "\n[exit code: 0]"}, {"done": True}]

    response = tools.start("sleep 500", timeout=600).getresponse()
    wait_until(lambda: "sleep" in Sandbox(direct, "default").commands())
    response.close()
    wait_until(lambda: Sandbox(direct, "default").commands() == [])
