"""A real Chromium that reaches only the loopback."""

import contextlib
import os
import shutil

from rig.host import wait_until
from rig.skipping import unavailable


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get("about:blank")
        self.driver.get(url)

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def text(self, selector):
        """What a person sees there."""
        script = (
            "const e = document.querySelector(arguments[0]); return e?.offsetParent && e.innerText"
        )
        return self.driver.execute_script(script, selector) or ""

    def wait_for(self, selector, words):
        wait_until(lambda: words in self.text(selector), 60)

    def enter(self, selector, text):
        field = wait_until(lambda: [each for each in self.all(selector) if each.is_displayed()])[0]
        wait_until(lambda: self.driver.execute_script(IS_IDLE, field))
        field.clear()
        field.send_keys(text + "\n")

    def photograph(self, name):
        if os.environ.get("SCREENSHOTS"):
            self.driver.save_screenshot(f"{os.environ['SCREENSHOTS']}/{name}.png")


IS_IDLE = "return !arguments[0].form.querySelector(':disabled')"


@contextlib.contextmanager
def chromium():
    if not shutil.which("chromedriver"):
        unavailable("there is no chromedriver")
    from selenium import webdriver
    from selenium.webdriver.chrome.service import Service

    options = webdriver.ChromeOptions()
    for flag in ["headless=new", "no-sandbox", "no-proxy-server", "disable-dev-shm-usage"]:
        options.add_argument(f"--{flag}")
    options.add_argument("--window-size=1280,915")
    options.add_argument(
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost"
    )
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options=options, service=Service(shutil.which("chromedriver"))) as driver:
        yield Page(driver)
