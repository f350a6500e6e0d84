"""Harness 0.1.5 is supported in full."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import Tab
from tests.support.fake_model import Reply, call, subagent
from tests.support.logs import FULL_ACCESS
from tests.support.releases import FORMAT_3
from tests.support.servers import wait_until


@pytest.fixture
def session(desktop, model):
    FORMAT_3.turn(desktop.register(), model, "Fix the refund retry")
    [made] = desktop.sessions()
    desktop.run("add", made.id)
    return made


def test_two_hosts_hand_a_session_back_and_forth(session, desktop, laptop, repository, model):
    for each in (desktop, laptop.register()):
        each.run("companion", "install")
    said, printed = ["Fix the refund retry"], ""
    with FORMAT_3.web_host(desktop, model) as one, FORMAT_3.web_host(laptop, model) as other:
        other.with_companion()
        printed += laptop.sync().text
        assert other.titles() == {session.id: "Fix the refund retry"}
        for number, host in enumerate([one.with_companion(), other] * 3):
            printed += host.computer.sync().text if number < 3 else ""
            host.turn(session, text := f"turn {number}.")
            assert said[-1] in model.wait_for(text, session.id).text()
            said.append(text)
            wait_until(lambda: repository.prompts(session) == said)
        one.call("workspace/archiveSession", sessionId=session.id)
        wait_until(lambda: laptop.sync(code=None) and laptop.archived == {session.id})
        one.__exit__()
        desktop.archive(session, False)
        desktop.sync()
        printed += laptop.sync().text
        assert laptop.archived == set() and laptop.json("companion", "status")["missing"] == []
        assert "0.1.5-rc.1" in laptop.run("doctor")
    assert "declined" not in printed


@pytest.mark.parametrize("work", ["job", "subagent"])
def test_work_in_the_background_is_not_disturbed(work, session, desktop, laptop, repository, model):
    laptop.register().run("companion", "install")
    job = call("bash", command="sleep 300", description="Wait", run_in_background=True)
    with FORMAT_3.web_host(laptop, model) as host:
        host.with_companion()
        laptop.sync()
        laptop.session(session).set_permissions(*FULL_ACCESS)  # A sandbox may not be able to start here.
        model.router = lambda request: Reply(hang=True) if request.session_id != session.id else None
        model.script(job if work == "job" else subagent("a slow errand"))
        host.turn(session, "start it")
        wait_until(lambda: len(repository.prompts(session)) == 2)
        desktop.sync()
        session.turn("typed on the desktop")
        desktop.sync()
        assert "finished its work" in laptop.sync(code=3)


def test_a_home_without_sessions_gets_no_log_that_it_cannot_read(desktop, laptop, model):
    session = desktop.share("in format 4")
    with FORMAT_3.web_host(laptop, model):
        pass
    assert "0.1.5-rc.1" in laptop.sync(code=3) and not laptop.session(session)


def test_the_menu_beside_the_title(session, desktop, laptop, repository, model, browser):
    laptop.register().run("companion", "install")
    with FORMAT_3.web_host(laptop, model) as host:
        host.with_companion()
        laptop.sync()
        tab = Tab(browser, host)
        tab.open("Fix the refund")
        menu = tab.page.get_by_role("button", name="Sync", exact=True)
        for entry, selected in [("Stop syncing", set()), ("Sync this session", {session.id})]:
            menu.click()
            tab.page.get_by_role("menuitem", name=entry).click()
            if not selected:
                tab.click(entry)
            expect(menu).to_have_text("SyncedSync" if selected else "Not syncing")
            assert repository.selected() == selected
        desktop.sync()
        session.turn("Typed on the desktop")
        desktop.sync()
        tab.get_focus()
        tab.shows("Typed on the desktop")
        assert laptop.json("companion", "status")["missing"] == []
