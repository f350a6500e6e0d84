"""What the companion shows in the harness's own page."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import Tab
from tests.support.harness import converse, resume
from tests.support.servers import wait_until
from tests.support.web import WebHost

pytestmark = pytest.mark.slow


@pytest.fixture
def both(desktop, laptop, model):
    """A real session that both machines have. The laptop has the companion."""
    session = desktop.session(converse(desktop, model, "Fix the refund retry"))
    desktop.run("add", session.id)
    laptop.register().sync()
    laptop.run("companion", "install")
    return session


def test_the_menu_and_a_turn_that_arrives_in_an_open_tab(
    both, desktop, laptop, repository, model, browser, whole_harness
):
    with WebHost(laptop, model, whole_harness) as host:
        tab = Tab(browser, host)
        tab.choose("Fix the refund", "Stop syncing")
        tab.shows("stops syncing on every computer")
        tab.click("Stop syncing")
        tab.shows("Local copies stay")
        assert repository.selected() == set()
        tab.choose("Fix the refund", "Sync this session")
        expect(tab.row("Fix the refund").get_by_role("img", name="Synced")).to_be_visible()
        assert repository.selected() == {both.id}

        tab.open("Fix the refund")
        tab.shows("ok 1")
        tab.editor.fill("half a thought")
        tab.page.evaluate("window.neverReloaded = true")
        desktop.sync()
        resume(desktop, model, both.id, "Typed on the desktop")
        desktop.sync()
        tab.get_focus()
        tab.shows("Typed on the desktop")
        expect(tab.editor).to_have_text("half a thought")
        tab.editor.press("Enter")
        assert "Typed on the desktop" in model.wait_for("half a thought", both.id).text()
        wait_until(lambda: repository.prompts(both)[-1] == "half a thought")
        assert tab.page.evaluate("window.neverReloaded")
        tab.choose("Fix the refund", "Sync by rule")
        rule = tab.page.get_by_role("switch", name="Sync new sessions in ~/code/demo")
        rule.click()
        tab.click("Sync all")
        expect(rule).to_be_checked()
        followed = converse(laptop, model, "Followed")
        wait_until(lambda: followed in repository.selected())
        rule.click()
        tab.click("End the rule")
        expect(rule).not_to_be_checked()
        assert laptop.json("status")["rules"] == []
        tab.page.keyboard.press("Escape")
        tab.choose("Fix the refund", "Sync history")
        expect(tab.page.get_by_role("row").filter(has_text="desktop").first).to_contain_text("sent")


def test_a_conflict_is_shown_and_ended_in_chinese(both, desktop, laptop, model, browser, whole_harness):
    both.turn("桌面上的问题")
    laptop.session(both).turn("笔记本上的问题")
    desktop.sync()
    with WebHost(laptop, model, whole_harness) as host:
        tab = Tab(browser, host, locale="zh-CN")
        tab.open("Fix the refund")
        tab.shows(re.compile("desktop：1 轮.*“桌面上的问题”"))
        tab.editor.fill("继续写")
        tab.editor.press("Enter")
        tab.shows("再次发送")
        expect(tab.editor).to_have_text("继续写")
        tab.page.get_by_role("button", name="保留 desktop 的，归档 laptop 的").click()
        tab.shows(re.compile("^桌面上的问题$"))
        [archived] = wait_until(lambda: laptop.archived)
        assert laptop.session(archived).prompts[-1] == "笔记本上的问题"
        assert laptop.session(both).prompts[-1] == "桌面上的问题"


def test_a_page_that_lacks_a_seam_works_without_our_part(both, laptop, model, browser, whole_harness):
    script = laptop.home / "session-sync-companion" / "client.js"
    script.write_text(script.read_text().replace("dsh-client-ui-primitives", "renamed-in-a-later-release"))
    (laptop.home / "session-sync-companion" / "config.json").write_text("{")
    with WebHost(laptop, model, whole_harness) as host:
        tab = Tab(browser, host)
        tab.open("Fix the refund")
        tab.shows("ok 1")
        wait_until(lambda: laptop.json("companion", "status")["missing"] == ["parts of the page"])
