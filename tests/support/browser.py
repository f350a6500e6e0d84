"""The harness's whole web interface, in Chromium.

The packaged executable cannot serve it, so its packages are laid out as files and run by Node.
"""

import mmap
import os
import re
import shutil
from pathlib import Path

import deepseek_harness_runtime
from playwright.sync_api import expect

from tests.support.repository import tool

expect.set_options(timeout=30_000)


def unpacked_harness(folder, runtime=None):
    """The command that starts it. `runtime` is the package of another release than the installed one."""
    runtime = runtime or Path(deepseek_harness_runtime.__file__).parent
    with max(runtime.glob("runtime/deepseek-*"), key=lambda path: path.stat().st_size).open("rb") as file:
        image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    listing = re.findall(rb'"(?:/[^"]*/runtime)?/(node/[^"]+)":\[(\d+),(\d+)\]', image[-12_000_000:])
    spans = {name.decode(): (int(offset), int(size)) for name, offset, size in listing}
    # Offsets count from the first file, whose place is found by way of one that can be recognised.
    known = next(name for name in spans if name.endswith("/dsh-workspace/package.json"))
    first = image.rfind(b"{", 0, image.find(b'"name": "@deepseek-ai/dsh-workspace",')) - spans[known][0]
    for name, (offset, size) in spans.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(image[first + offset : first + offset + size])
        (folder / name).chmod(0o755)
    packages = folder / "node" / "node_modules" / "@deepseek-ai"
    if not (picker := packages / "dsh-host-directory-picker").exists():
        shutil.copytree(next(packages.glob("dsh/**/dsh-host-directory-picker")), picker)
    return [tool("node"), "--expose-internals", packages / "dsh" / "lib" / "bin.js"]


class Tab:
    def __init__(self, browser, host, **options):
        self.page = browser.new_context(**{"viewport": {"width": 1100, "height": 640}, **options}).new_page()
        self.page.add_init_script("Object.defineProperty(navigator, 'onLine', {get: () => true})")
        self.page.add_locator_handler(
            self.page.get_by_role("button", name=re.compile("^(Continue|继续)$")), lambda button: button.click()
        )
        self.page.goto(host.url)
        self.editor = self.page.locator("[contenteditable=true], textarea").last

    def row(self, title):
        return self.page.get_by_role("treeitem").filter(has_text=title).last

    def open(self, title):
        self.row(title).click()

    def menu(self, title):
        self.row(title).hover()
        self.row(title).get_by_role("button").first.click()

    def choose(self, title, entry):
        self.menu(title)
        self.page.get_by_role("menuitem", name=entry).click()

    def shows(self, text):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def click(self, button):
        self.page.get_by_role("button", name=button, exact=True).last.click()

    def has_mark(self, title, mark, **options):
        expect(self.row(title).locator("[data-mark]")).to_have_attribute("data-mark", mark, **options)

    @property
    def status_dot(self):
        return self.page.locator(".ss-dot")

    def has_overall_mark(self, mark, **options):
        expect(self.status_dot.locator("[data-mark]")).to_have_attribute("data-mark", mark, **options)

    def open_settings(self):
        self.status_dot.click()
        expect(self.page.locator(".ss-settings")).to_be_visible()

    def get_focus(self):
        self.page.evaluate("dispatchEvent(new Event('focus'))")


def send(tab, text):
    tab.editor.fill(text)
    tab.editor.press("Enter")


def picture(tab, name):
    """With SHOTS=FOLDER in the environment, save what the tab shows."""
    if folder := os.environ.get("SHOTS"):
        tab.page.screenshot(path=f"{folder}/{name}.png")
