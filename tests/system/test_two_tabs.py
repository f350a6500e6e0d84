"""One conversation in two browser tabs, each on its own computer. SHOTS=FOLDER saves pictures of what they show."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.support.browser import Tab, picture, send
from tests.support.fake_model import FakeModel
from tests.support.harness import converse
from tests.support.servers import wait_until
from tests.support.web import WebHost, obey

pytestmark = pytest.mark.slow


@pytest.fixture
def model():
    with FakeModel(obey) as fake:
        yield fake


@pytest.fixture
def session(desktop, laptop, model):
    made = desktop.register().session(converse(desktop, model, "Fix the refund retry"))
    desktop.run("add", made.id)
    for each in (laptop.register(), desktop):
        each.sync()
        each.run("companion", "install")
    return made


@pytest.fixture
def open_tab(browser, model, whole_harness):
    with ExitStack() as stack:

        def open_on(computer, **options):
            tab = Tab(browser, stack.enter_context(WebHost(computer, model, whole_harness)), **options)
            tab.open("Fix the refund")
            tab.shows("ok 1")
            return tab

        yield open_on


def test_a_running_turn_shows_and_then_appears_by_itself(session, desktop, laptop, open_tab, repository):
    there, here = open_tab(desktop), open_tab(laptop)
    send(there, "slow: 14")
    here.page.mouse.move(500, 300)
    here.shows(re.compile(r"desktop has been running a turn since today \d\d:\d\d"))
    picture(here, "running")
    send(here, "/plan too early")
    here.shows("desktop is still at work")
    expect(here.editor).to_contain_text("too early")
    there.shows("That took a while")
    expect(here.page.get_by_text("That took a while")).to_be_visible(timeout=10_000)
    expect(here.page.get_by_text("desktop has been running")).to_have_count(0)


def test_going_on_while_the_other_computer_waits_for_approval(session, desktop, laptop, open_tab):
    there, here = open_tab(desktop), open_tab(laptop)
    send(there, "ask after: 0")
    here.shows("desktop has been waiting for your approval since")
    send(here, "Go on here")
    here.shows("Send again to go on here")
    expect(here.editor).to_have_text("Go on here")
    picture(here, "refused")
    here.editor.press("Enter")
    there.shows("Whatever you approve or answer here")
    picture(there, "overtaken")
    there.page.get_by_role("button", name="Got it").click()
    there.page.get_by_role("button", name=re.compile("Allow")).first.click()
    for tab in (there, here):
        tab.shows("This session has laptop's turns. Those from desktop are in a separate session.")
        tab.shows(re.compile("^Go on here$"))
    picture(there, "split")
    here.page.get_by_role("button", name="Open the other session").click()
    here.shows(re.compile("^ask after: 0$"))
    assert {*desktop.states().values(), *laptop.states().values()} == {"synced"}


def test_an_answer_that_comes_before_the_warning_is_held_back(session, desktop, laptop, open_tab, model):
    there = open_tab(desktop)
    send(there, "ask after: 0")
    allow = there.page.get_by_role("button", name=re.compile("Allow")).first
    expect(allow).to_be_visible()
    # A hidden tab does not look for news, like the tab of a computer that has just woken up.
    there.page.evaluate("Object.defineProperty(document, 'visibilityState', {get: () => window.seen ?? 'hidden'})")
    with WebHost(laptop, model) as host:
        wait_until(lambda: laptop.sync(code=None) and laptop.json("status")["sessions"][0]["running"])
        with pytest.raises(AssertionError, match="still at work"):
            host.with_companion().prompt(session.id, "Go on here")
        host.turn(session, "Go on here")
        laptop.sync()
    allow.click()
    there.page.evaluate("window.seen = 'visible'")
    there.shows("Whatever you approve or answer here")
    there.page.get_by_role("button", name="Got it").click()
    expect(allow).to_be_visible()
    assert not (desktop.project.parent / "approved.txt").exists()


@pytest.mark.parametrize("resolver", ["desktop", "laptop"])
def test_a_conflict_is_settled_in_one_tab_and_both_follow_with_their_drafts(
    session, desktop, laptop, open_tab, resolver
):
    for prompt in ("continue", "more", "Add a backoff"):
        session.turn(prompt, f"The answer to {prompt}")
    laptop.session(session).turn("continue", "The laptop's answer")
    laptop.sync()
    desktop.sync(code=3)
    laptop.sync()
    tabs = {each.name: open_tab(each) for each in (desktop, laptop)}
    for name, tab in tabs.items():
        tab.shows(re.compile("desktop: 3 turns, .*Add a backoff"))
        tab.editor.fill(f"a draft on the {name}")
    picture(tabs["laptop"], "conflict")
    other, answer = ("laptop", "The laptop's answer") if resolver == "desktop" else ("desktop", "The answer to more")
    page = tabs[resolver].page
    page.get_by_role("button", name=f"Read {other}'s side").click()
    expect(page.get_by_role("dialog")).to_contain_text(answer)
    picture(tabs[resolver], "side")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Keep desktop's, archive laptop's").click()
    for name, tab in tabs.items():
        tab.shows("This session has desktop's turns. Those from laptop are in an archived session.")
        tab.shows("The answer to Add a backoff")
        expect(tab.editor).to_have_text(f"a draft on the {name}")
    picture(tabs["laptop"], "resolved")
