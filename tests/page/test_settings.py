"""The Sync page in the settings, and the dialogs."""

import re
import subprocess
import time

import pytest
from playwright.sync_api import expect

from tests.support.browser import picture
from tests.support.checkouts import clones
from tests.support.secrets import KEY as SECRET
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow


def test_a_new_laptop_gets_its_sessions_without_a_terminal(desktop, computer, repository, open_tab):
    sessions = [desktop.share(name, cwd=desktop.root / name) for name in ("billing", "notes")]
    laptop = computer("laptop").register()
    laptop.run("init", repository, "--host", "laptop")
    for name in ("elsewhere", "src/notes"):
        (laptop.root / name).mkdir(parents=True)
    tab = open_tab(laptop)
    tab.shows("2 sessions need a folder")
    tab.open_settings()
    picture(tab, "pending")
    fields = tab.page.get_by_label("Folder on this computer")
    fields.last.fill("~/nowhere")
    tab.click("Scan for projects")
    tab.shows("There is no folder")
    tab.page.keyboard.press("Escape")
    fields.last.fill("~/src")
    tab.click("Scan for projects")
    tab.shows("Sessions will arrive in these folders")
    tab.click("Scan for projects")
    tab.shows("1 session needs a folder")
    tab.page.keyboard.press("Escape")
    fields.first.fill(f'"{laptop.root}/elsewhere"')
    fields.first.press("Enter")
    tab.has_overall_mark("synced")
    assert [laptop.session(each).header["cwd"] for each in sessions] == [
        str(laptop.root / name) for name in ("elsewhere", "src/notes")
    ]


def test_big_actions_say_what_they_do_first(session, laptop, repository, open_tab):
    private = [laptop.chat(f"private {number}") for number in range(3)]
    tab = open_tab(laptop)
    tab.open_settings()
    everything = tab.page.get_by_role("switch", name="Sync new sessions in every workspace")
    everything.click()
    tab.shows("This uploads 3 sessions now")
    assert repository.selected() == {session.id}
    tab.click("Sync all")
    expect(everything).to_be_checked()
    assert repository.selected() == {session.id, *(each.id for each in private)}
    everything.click()
    tab.shows("The 3 sessions that it has added go on syncing")
    tab.click("End it, and stop syncing them")
    expect(everything).not_to_be_checked()
    assert repository.selected() == {session.id}
    tab.page.keyboard.press("Escape")
    tab.choose("Fix the refund", "Stop syncing")
    tab.click("Stop and erase…")
    tab.shows("erases the repository's history")
    assert repository.holds("refund")
    tab.click("Erase")
    wait_until(lambda: not repository.holds("refund") and not repository.holds("private"))


def test_the_timer_is_switched_on_and_off(cron, session, laptop, open_tab):
    laptop.launcher = cron
    tab = open_tab(laptop)
    tab.open_settings()
    timer = tab.page.get_by_role("switch", name="Timer")
    timer.click()
    expect(timer).to_be_checked()
    assert "cron syncs every" in laptop.spawn("schedule", "status")
    timer.click()
    expect(timer).not_to_be_checked()
    assert b"session" not in subprocess.run([*cron, "crontab", "-l"], capture_output=True).stdout


def test_encryption_the_key_carrying_and_cleanup(tmp_path, desktop, laptop, open_tab):
    _, here = clones(tmp_path, desktop, laptop.register())
    here.sh("echo 1 > draft.txt")
    laptop.share("first")
    tab = open_tab(laptop, permissions=["clipboard-read", "clipboard-write"])
    tab.open_settings()
    tab.click("Encrypt…")
    tab.click("Encrypt")
    tab.shows(re.compile("ssk1-"))
    tab.page.keyboard.press("Escape")
    key = laptop.json("key", "show")["key"]
    assert key not in tab.page.content() + str(tab.host.page())
    tab.click("Show the key")
    tab.click("Copy")
    tab.shows("Copied")
    assert tab.page.evaluate("navigator.clipboard.readText()") == key
    tab.page.keyboard.press("Escape")
    tab.page.get_by_role("button", name=re.compile("^demo ~")).press("Enter")
    carry = tab.page.get_by_role("switch", name="Carry the unfinished work of demo")
    carry.press("Space")
    tab.shows("draft.txt")
    tab.click("Carry unfinished work")
    expect(carry).to_be_checked()
    expect(carry).to_be_focused()
    tab.click("Clean up…")
    tab.click("Clean up")
    tab.click("Show recent runs")
    expect(tab.page.get_by_role("columnheader", name="RESULT")).to_be_visible()


def test_a_dismissed_notice_stays_dismissed_and_the_editor_gets_the_focus(laptop, session, open_tab):
    laptop.run("config", "set", "enabled", "false")
    tab = open_tab(laptop)
    tab.open("Fix the refund")
    tab.click("Got it")
    expect(tab.editor).to_be_focused()
    tab.page.reload()
    tab.has_overall_mark("off")
    tab.shows("ok 1")
    expect(tab.page.locator(".ss-banner")).to_have_count(0)


def test_a_long_dialog_scrolls_in_a_low_window(session, desktop, laptop, open_tab):
    for number in range(12):
        session.turn(f"turn {number}")
        desktop.sync(), laptop.sync()
    session.turn("the last")
    desktop.sync()
    tab = open_tab(laptop, viewport={"width": 1100, "height": 480})
    wait_until(lambda: laptop.session(session).prompts[-1] == "the last")
    tab.choose("Fix the refund", "Sync history")
    rows = tab.page.get_by_role("dialog").get_by_role("row")
    expect(rows.nth(0)).to_have_text("TimeComputerWhat")
    expect(rows.nth(1)).to_contain_text("laptopreceived")
    for part in (tab.page.get_by_role("heading", name="Sync history"), tab.page.get_by_role("button", name="Close")):
        expect(part).to_be_in_viewport(ratio=1)
    expect(rows.last).not_to_be_in_viewport()


def test_a_share_over_a_real_server_from_start_to_end(session, laptop, relay, computer, https, open_tab, tmp_path):
    ada = computer("ada")
    for each in (laptop, ada):
        each.environment |= https.relay_environment()
    tab = open_tab(laptop)
    tab.choose("Fix the refund", "Share…")
    tab.page.get_by_label("Address of the relay").fill(https.url(relay))
    tab.click("Use this relay")
    tab.click("Make a link…")
    tab.shows("Viewers whom you admit can read")
    assert laptop.json("share", "list")["shares"] == []
    tab.click("Make the link")
    link = tab.page.get_by_text("share join").inner_text().split()[3].strip("'")
    fingerprint = ada.json("share", "join", link, "--name", "Ada")["fingerprint"]
    tab.shows(fingerprint)
    picture(tab, "share-waiting")
    tab.click("Admit")
    tab.click("Extend by 7 days")
    wait_until(lambda: laptop.json("status")["sharing"]["shares"][0]["expires_at"] / 1000 > time.time() + 7.9 * 86400)
    tab.has_mark("Fix the refund", "shared")

    tab.host.prompt(session.id, "Published as it ends")
    wait_until(lambda: "Published as it ends" in ada.run("share", "read", link, code=None))
    assert link.encode() not in b"".join(laptop.session(session).lines())
    https.failures_to_come = 999
    tab.host.prompt(session.id, "Said during an outage")
    expect(tab.page.get_by_role("dialog")).to_contain_text("get nothing new")
    https.failures_to_come = 0
    tab.host.prompt(session.id, f"use {SECRET}")
    expect(tab.page.get_by_role("dialog")).to_contain_text("GitHub token")
    picture(tab, "share-held")

    https.stalls = True
    tab.page.keyboard.press("Escape")
    tab.choose("Fix the refund", "Share…")
    expect(tab.page.get_by_role("dialog")).to_contain_text("Ada", timeout=5000)
    https.stalls = False
    tab.click("Remove")
    wait_until(lambda: "revoked" in ada.run("share", "read", link, code=None).text)
    with tab.page.expect_download() as page:
        tab.click("Download the page")
    assert "Published as it ends" in page.value.path().read_text() and SECRET not in page.value.path().read_text()
    tab.click("Download a share file")
    tab.click("It is no secret: download")
    with tab.page.expect_download() as file:
        tab.click("Download")
    file.value.save_as(tmp_path / "got.share")
    key = tab.page.get_by_text("share read").inner_text().split()[-1]
    assert "Published as it ends" in ada.run("share", "read", tmp_path / "got.share", "--key", key)
