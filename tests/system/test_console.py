"""The console in a real Chromium, and the routes that are there for it."""

import contextlib
import functools
import http.server
import json
import shutil
import threading
from urllib.parse import urlencode

import pytest

from rig.host import ROOT, wait_until
from rig.server import Sandbox, tenants

MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"


def sign_in(browser, server, key):
    browser.open(server.url + "/")
    browser.enter("#key", key)
    browser.wait_for("#who", key)


@pytest.fixture
def shared(local, serve):
    quotas = {"max_sandboxes": 6, "max_memory": "4g", "max_cpus": 8}
    return serve(local.policy() | tenants(web=quotas, other={}))


@pytest.mark.browser
def test_what_a_sandbox_or_a_caller_wrote_stays_text(browser, shared):
    browser.open(shared.url + "/")
    browser.enter("#key", "wrong")
    browser.wait_for("#sign-in-error", "key")
    browser.photograph("sign-in")
    sign_in(browser, shared, "web")
    browser.enter("#name", MARKUP)
    browser.wait_for("#sandbox-error", MARKUP)
    browser.enter("#name", "work")
    browser.wait_for("#sandboxes", "work")
    wait_until(lambda: browser.all("#target")[0].get_attribute("value"))
    browser.enter("#command", f"echo '{MARKUP}'; echo '</pre>' >&2; touch here; sleep 500")
    browser.wait_for("#output", MARKUP)
    browser.wait_for("#output .stderr", "</pre>")
    browser.all("#cancel")[0].click()
    for selector, words in [("#jobs", MARKUP), ("#jobs", "cancelled"), ("#refusals", MARKUP)]:
        browser.wait_for(selector, words)
    assert "1 of 6" in browser.text("#quotas")
    assert not browser.all("main img, main b") and browser.driver.title == "Cordon"
    assert not [line for line in browser.driver.get_log("browser") if line["source"] != "network"]

    with pytest.raises(Exception, match="TrustedHTML"):
        browser.driver.execute_script("document.body.innerHTML = arguments[0]", MARKUP)
    browser.enter("#command", "ls here; yes | head -c 3000000; exit 3")
    browser.wait_for("#verdict", "exit 3")
    assert 0 < len(browser.text("#output")) <= 33_000


def press(browser, table, label, answer=None):
    [button, *_] = [each for each in browser.all(f"{table} button") if each.text == label]
    button.click()
    if answer is not None:
        dialog = browser.driver.switch_to.alert
        if answer:
            dialog.send_keys(answer)
        dialog.accept()


CELL = f"""
import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()
svg = '<svg xmlns="http://www.w3.org/2000/svg" onload="top.document.title=1" width="9"/>'
for form in ["text/html", {MARKUP!r}], ["image/svg+xml", svg], ["application/javascript", "x()"]:
    display(dict([form]), raw=True)
raise OSError({MARKUP!r})
"""


@pytest.mark.browser
def test_a_cells_results_are_shown_and_their_markup_is_not_run(browser, shared):
    sign_in(browser, shared, "web")
    browser.enter("#name", "work")
    wait_until(lambda: browser.all("#target")[0].get_attribute("value"))
    browser.all("#source")[0].send_keys(CELL)
    browser.enter("#language", "")
    browser.wait_for("#cell-output .bad", f"OSError: {MARKUP}")
    plot, _ = browser.all("#cell-output img")
    wait_until(lambda: plot.get_property("naturalWidth") > 100)
    assert [each.text for each in browser.all("#cell-output pre")][:2] == [MARKUP, "x()"]
    assert not browser.all("main b, main svg") and browser.driver.title == "Cordon"


@pytest.mark.browser
def test_snapshots_forks_and_files(browser, shared):
    web = shared.with_key("web")
    work = web.create(name="work", labels={"a": MARKUP}, files={"d/<b>x": "1", "gone": ""})
    sign_in(browser, shared, "web")
    browser.wait_for("#sandboxes", f"a={MARKUP}")
    press(browser, "#sandboxes", "Snapshot", "base")
    browser.wait_for("#snapshots", "base")
    press(browser, "#sandboxes", "Fork")
    wait_until(lambda: len(browser.all("#sandboxes tr")) == 3)
    press(browser, "#snapshots", "Start")
    started = wait_until(lambda: browser.all("#target")[0].get_attribute("value"))
    browser.enter("#folder", "")
    browser.wait_for("#files", "gone")
    press(browser, "#files", "Move", "moved")
    browser.wait_for("#files", "moved/")
    press(browser, "#files", "Delete", "")
    wait_until(lambda: "gone" not in browser.text("#files"))
    press(browser, "#files", "moved/")
    browser.wait_for("#files", "<b>x")
    press(browser, "#list", "New folder", "new")
    browser.wait_for("#files", "new/")
    assert Sandbox(web, started).out("find . | sort") == ".\n./moved\n./moved/<b>x\n./moved/new\n"
    assert work.out("ls") == "d\ngone\n" and not browser.all("main b")
    press(browser, "#snapshots", "Delete", "")
    browser.wait_for("#snapshots", "You have none.")


@pytest.mark.browser
def test_a_link_gives_one_sandbox_and_no_key(browser, shared):
    shared.with_key("web").create(name="work", files={"note": "mine"})
    sign_in(browser, shared, "web")
    browser.all("#sandboxes button")[0].click()
    browser.wait_for("#shared", "work alone")
    link = browser.all("#link")[0].get_attribute("value")
    browser.all("#sign-out")[0].click()
    browser.wait_for("#sign-in", "Sign in")
    browser.open(link)
    browser.wait_for("#who", "visitor")
    browser.driver.refresh()
    browser.enter("#command", "cat note")
    browser.wait_for("#output", "mine")
    browser.photograph("visitor")
    assert not browser.text("#sandboxes") and "token" not in browser.driver.current_url
    assert shared.audit("job")[-1]["token"] is True


@pytest.mark.browser
def test_the_verify_report_is_the_commands(browser, local, serve):
    profiles = {"default": local.profile(), "loose": local.profile(seccomp="debug")}
    server = serve({"profiles": profiles} | tenants(web={"profiles": list(profiles)}))
    sign_in(browser, server, "web")
    for profile in profiles:
        browser.enter("#verify-profile", profile)
        browser.wait_for("#verify-summary", f"{int(profile == 'loose')} failed")
        rows = [row.text.split()[:2] for row in browser.all("#checks tr")[1:]]
        report = server.with_key("web").cordon("verify", "--json", f"--profile={profile}").stdout
        assert rows == [
            [each["result"].upper(), each["name"]] for each in json.loads(report)["checks"]
        ]
    assert not server.with_key("web").sandboxes()


@pytest.mark.browser
def test_an_ordinary_day(browser, shared):
    """With SCREENSHOTS set, this takes the manual's picture."""
    web = shared.with_key("web")
    web.create(name="agent-7").exec("python3 -c 'print(6*7)'")
    web.create(name="build-212", limits={"memory": "256m"}).exec("sleep 500", timeout_ms=300)
    web.run("test -w /etc").ok()
    web.run("true", limits={"memory": "8g"}).refused(403)
    web.run("true", profile="admin").refused(403)
    sign_in(browser, shared, "web")
    browser.enter("#command", "id; touch /usr/bin/x; df -h . /tmp")
    browser.wait_for("#jobs", "df -h")
    browser.photograph("console")
    browser.enter("#verify-profile", "")
    browser.wait_for("#verify-summary", "0 failed")
    browser.driver.execute_script("scrollTo(0, document.body.scrollHeight)")
    browser.photograph("verify")
    assert "over this profile's limit" in browser.text("#refusals")


@contextlib.contextmanager
def site(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.browser
def test_only_an_allowed_origin_can_use_a_token(browser, local, serve, folder):
    for path in ["packaging/visitor.html", "supervisor/console/api.js"]:
        shutil.copy(ROOT / path, folder)
    with site(folder) as allowed, site(folder) as foreign:
        server = serve(local.policy() | tenants(web={}) | {"origins": [allowed]})
        sandbox = server.with_key("web").create()
        token = sandbox.request("POST", "/tokens").ok()["token"]
        given = urlencode({"server": server.url + "/", "sandbox": sandbox.id, "token": token})
        for origin, name, words in [(foreign, "bad", "Failed"), (allowed, "good", "[exited]")]:
            browser.open(f"{origin}/visitor.html#{given}")
            browser.enter("input", f"touch {name}; echo '{MARKUP}'")
            browser.wait_for("pre", words)
        assert MARKUP in browser.text("pre") and not browser.all("img")
        assert sandbox.out("ls") == "good\n"

        keyless = serve(local.policy())
        browser.open(f"{foreign}/visitor.html")
        blind = "fetch(arguments[0], {method: 'POST', mode: 'no-cors', body: arguments[1]})"
        post = [f"{blind}.finally(arguments[2])", keyless.url + "/v1/run", '{"command": "true"}']
        browser.driver.execute_async_script(*post)
        assert not keyless.audit("job")
        browser.open(keyless.url + "/")
        browser.driver.execute_async_script(*post)
        assert keyless.audit("job")


def test_activity_is_the_tenants_own_and_bounded(shared):
    web = shared.with_key("web")
    sandbox = web.create(name="work")
    for number in range(40):
        sandbox.exec(f"exit {number}", env={"SECRET": "hush"}, stdin="hush")
    sandbox.request("POST", "/exec", {"command": "sleep 500", "background": True}).ok()
    web.run("true", limits={"pids": 9999}).refused(403)
    reply = web.request("GET", "/v1/activity")
    jobs, [refusal] = reply.json["jobs"], reply.json["refusals"]
    assert [job["exit_code"] for job in jobs] == [None, *range(39, 8, -1)]
    assert (jobs[0]["status"], jobs[0]["command"]) == ("running", "sleep 500")
    assert (refusal["request"], refusal["code"]) == ("POST /v1/run", "denied")
    assert b"hush" not in reply.body
    assert shared.with_key("other").request("GET", "/v1/activity").json == {
        "jobs": [],
        "refusals": [],
    }
    token = sandbox.request("POST", "/tokens").ok()["token"]
    shared.with_key(token).request("GET", "/v1/activity").refused(403)
    shared.request("GET", "/v1/activity").refused(401)


def test_the_page_needs_no_key_and_follows_a_prefix(local, serve):
    server = serve(local.policy() | tenants(web={}) | {"api_prefix": "/under"})
    page = server.request("GET", "/under/")
    assert page.body == (ROOT / "supervisor/console/index.html").read_bytes()
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert server.request("GET", "/under/console/main.js").status == 200
    server.request("GET", "/under/console/other.js").refused(404)
