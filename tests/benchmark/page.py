"""The suite for the web page. It needs Node and Chromium, as the browser tests do."""

import re
import statistics
import time
from collections import defaultdict
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.benchmark.syncing import Pair
from tests.support.browser import Tab, unpacked_harness
from tests.support.fake_model import FakeModel
from tests.support.repository import need
from tests.support.web import WebHost


def page(watch, root):
    """A real web host and Chromium, from the click until the content is on the screen."""
    root.mkdir()
    harness = unpacked_harness(root / "harness")
    with sync_playwright() as playwright, FakeModel() as model:
        browser = playwright.chromium.launch(executable_path=need("chromium"))
        return {
            f"{count:,} sessions": _clicks(
                watch, Pair(root / str(count), count, 0, follows=True), browser, model, harness
            )
            for count in (20, 2000)
        }


def _clicks(watch, pair, browser, model, harness):
    pair.start_over()
    user, waits = pair.desktop.register(), defaultdict(list)
    user.sync(), user.run("companion", "install")

    @contextmanager
    def timed(label):
        started = time.perf_counter()
        yield
        waits[label].append(time.perf_counter() - started)

    with WebHost(user, model, harness) as host:
        tab = Tab(browser, host)
        tab.has_overall_mark("synced")
        for _ in range(5):
            time.sleep(1)
            with timed("Open the Sync page"):
                tab.open_settings()
            with timed("Unfold a project"):
                tab.page.get_by_role("button", name=re.compile("^demo ~")).click()
                tab.page.locator(".ss-session").last.wait_for()
            with timed("Sync now"):
                tab.click("Sync now")
                tab.page.wait_for_function("document.body.textContent.includes('Up to date')")
            tab.page.reload()
            tab.has_overall_mark("synced")
    watch.reset()
    for _ in range(5):
        watch.time("Build the status anew", user, "hook", "page")
    return {label: f"{statistics.median(each):.2f} s" for label, each in waits.items()} | watch.results()
