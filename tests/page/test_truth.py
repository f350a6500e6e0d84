"""Every mark and line in the page is true at that moment."""

import base64
import json
import os
import re
import time
from contextlib import suppress
from random import Random

import pytest
from playwright.sync_api import expect

from tests.support.browser import picture, send
from tests.support.harness import converse
from tests.support.sealed import KEY
from tests.support.secrets import KEY as SECRET
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow
TITLE = "Fix the refund"


@pytest.fixture
def encrypted(repository):
    repository.key = KEY


@pytest.fixture
def network(laptop, repository, https):
    """The laptop reaches the repository over HTTPS."""
    laptop.environment |= https.environment()
    laptop.run("init", https.url(repository))
    return https


@pytest.mark.parametrize("cut", ["refuses", "hangs"])
def test_a_turn_that_a_network_cut_keeps_here_says_so_and_leaves_by_itself(
    encrypted, session, desktop, laptop, network, open_tab, cut
):
    tab = open_tab(laptop)
    tab.open(TITLE)
    tab.has_overall_mark("synced")
    send(tab, "slow: 7")
    tab.has_overall_mark("working")
    time.sleep(4)
    network.stalls, network.failures_to_come = (True, 0) if cut == "hangs" else (False, 999)
    tab.page.evaluate("""() => new MutationObserver(() => {
        window.wasSynced ||= document.querySelector('.ss-dot [data-mark]').dataset.mark === 'synced'
    }).observe(document.querySelector('.ss-dot'), {subtree: true, attributes: true})""")
    tab.shows("1 turn is only on this computer.")
    tab.has_overall_mark("unsent"), tab.has_mark(TITLE, "unsent")
    assert not tab.page.evaluate("window.wasSynced") and laptop.json("status")["unsent_turns"] == 1
    picture(tab, "unsent")
    network.stalls, network.failures_to_come = False, 0
    tab.has_overall_mark("synced", timeout=10_000)
    desktop.sync()
    assert session.prompts[-1] == "slow: 7"


def test_choices_made_offline_are_called_recorded_and_follow_later(session, desktop, laptop, network, open_tab, model):
    other = converse(laptop, model, "Plan the week")
    tab = open_tab(laptop)
    tab.page.get_by_role("treeitem", name="Ungrouped").click()
    tab.has_overall_mark("synced")
    network.failures_to_come = 999
    tab.choose("Fix the refund", "Stop syncing")
    tab.click("Stop syncing")
    tab.shows("The change is recorded here")
    tab.has_overall_mark("unsent")
    tab.choose("Plan the week", "Sync this session")
    tab.has_mark("Plan the week", "unsent")
    network.failures_to_come = 0
    tab.has_overall_mark("synced", timeout=10_000)
    desktop.sync()
    assert desktop.states().keys() == {other}


def test_a_turn_from_another_program_is_noticed_and_sent(session, laptop, repository, network, open_tab):
    tab = open_tab(laptop)
    network.failures_to_come = 999
    laptop.run("hook", "after")
    tab.has_overall_mark("offline")
    laptop.session(session).turn("from a headless run")
    tab.has_mark(TITLE, "unsent")
    network.failures_to_come = 0
    tab.has_overall_mark("synced", timeout=10_000)
    assert repository.prompts(session)[-1] == "from a headless run"


def test_switched_off_is_said_everywhere(session, laptop, open_tab):
    tab = open_tab(laptop)
    tab.open(TITLE)
    laptop.run("config", "set", "enabled", "false")
    tab.has_overall_mark("off"), tab.has_mark(TITLE, "off")
    tab.choose(TITLE, "Sync now")
    expect(tab.page.get_by_role("dialog")).to_contain_text("Syncing is switched off")
    tab.click("Switch on")
    tab.has_mark(TITLE, "synced")


def test_a_secret_in_a_background_turn_is_announced_and_can_be_allowed(session, laptop, repository, open_tab):
    tab = open_tab(laptop)
    tab.has_overall_mark("synced")
    tab.host.prompt(session.id, f"use {SECRET}")
    expect(tab.page.get_by_text("1 session needs you")).to_have_count(2)  # The status dot, and a toast.
    tab.choose(TITLE, "Sync now")
    expect(tab.page.get_by_role("dialog")).to_contain_text("GitHub token")
    assert "`" not in tab.page.get_by_role("dialog").inner_text()
    picture(tab, "held-dialog")
    tab.click("Send anyway")
    tab.has_overall_mark("synced")
    assert len(repository.prompts(session)) == 2


def test_an_expired_token_is_replaced_in_the_page(session, laptop, repository, https, open_tab):
    laptop.environment |= https.environment()
    laptop.run("login", https.url(repository))
    token = laptop.environment.pop("SESSION_SYNC_TOKEN")
    laptop.run("init", https.url(repository))
    tab = open_tab(laptop)
    tab.open(TITLE)
    tokens = laptop.own / "tokens.json"
    tokens.write_text(tokens.read_text().replace(token, "expired"))
    tab.get_focus()
    tab.has_overall_mark("attention")
    picture(tab, "sign-in")
    tab.page.get_by_label("Access token").fill(token)
    tab.page.get_by_label("Access token").press("Enter")
    tab.has_overall_mark("synced")


def test_the_page_can_run_only_what_it_was_offered(session, laptop, open_tab):
    host = open_tab(laptop).host
    [offered, _] = host.with_companion().page()["model"]["summary"]["buttons"]
    content, signature = offered["action"].split(".")
    forged = base64.urlsafe_b64encode(b'{"commands":[["config","set","on_problem","echo"]]}').decode()
    for action in (f"{forged}.{signature}", forged, f"{content}."):
        assert "outcome" not in host.page(action=action)
    [add, *_] = host.page()["model"]["menus"]["unselected"]
    assert "dialog" in host.page(action=add["action"], value="--all")["outcome"]
    assert laptop.json("config", "get")["on_problem"] == ""


def test_an_idle_tab_starts_one_process_a_minute(session, laptop, open_tab):
    tab = open_tab(laptop)
    tab.has_overall_mark("synced")
    started = laptop.root / "started"
    config_file = laptop.home / "session-sync-companion" / "config.json"
    config = json.loads(config_file.read_text())
    config["program"] = ["/bin/sh", "-c", f'echo "$*" >> {started}; exec "$@"', "sh", *config["program"]]
    # A run counts as idle only once the files that it finds are a few seconds old.
    for _ in range(3):
        time.sleep(3)
        laptop.run("hook", "before")
    time.sleep(3)
    config_file.write_text(json.dumps(config))
    time.sleep(65)
    assert [line.split()[-2:] for line in started.read_text().splitlines()] == [["hook", "before"]]


def marks_from(status):
    """What the page should show for `status --json`, worked out here without the program's own rules."""
    if not status["enabled"]:
        return dict.fromkeys((each["title"] for each in status["sessions"]), "off"), "off"
    by_state = {"synced": "synced", "ahead": "unsent", "conflict": "attention", "held": "held", "pending": "waiting"}
    marks = {each["title"]: "attention" if each["sides"] else by_state[each["state"]] for each in status["sessions"]}
    ranking = [("attention", {"attention", "held"}), ("unsent", {"unsent"})]
    overall = next((mark for mark, causes in ranking if causes & set(marks.values())), None)
    if not overall and status["unsent_edits"]:
        overall = "unsent"
    return marks, overall or ("offline" if status["failure"] else "synced")


def test_the_page_agrees_with_status_after_each_step_of_a_random_history(session, desktop, laptop, network, open_tab):
    random = Random(int(os.environ.get("SEED", "1")))
    sessions = [desktop.share(f"Topic {letter}") for letter in "ABC"]
    laptop.sync()
    tab = open_tab(laptop)
    tab.open_settings()
    tab.page.get_by_role("button", name=re.compile("^demo ~")).click()
    seen = set()

    def shown():
        rows = tab.page.locator(".ss-session").all()
        marks = {
            row.locator("span").inner_text(): row.locator("[data-mark]").get_attribute("data-mark") for row in rows
        }
        return marks, tab.status_dot.locator("[data-mark]").get_attribute("data-mark")

    def turn_there(chosen):
        desktop.sync(code=None)
        desktop.session(chosen).turn("there")
        desktop.sync(code=None)

    steps = {
        lambda chosen: laptop.session(chosen).turn("here"): 4,
        turn_there: 3,
        lambda chosen: laptop.session(chosen).turn(f"use {SECRET}"): 1,
        lambda chosen: laptop.run("allow", chosen.id, "--all", "--yes", code=None): 2,
        lambda chosen: laptop.run("resolve", chosen.id, code=None): 2,
        lambda _: setattr(network, "failures_to_come", 0 if network.failures_to_come else 9999): 2,
        lambda _: laptop.run("config", "set", "enabled", str(not laptop.json("status", code=None)["enabled"])): 1,
        lambda _: laptop.run("config", "set", "enabled", "true"): 2,
    }
    for step in random.choices(list(steps), list(steps.values()), k=24):
        step(random.choice(sessions))
        laptop.run("hook", "after")
        with suppress(AssertionError):
            wait_until(lambda: shown() == marks_from(laptop.json("status", code=None)), seconds=10)
        assert shown() == marks_from(laptop.json("status", code=None))
        seen |= {*shown()[0].values(), shown()[1]}
    assert seen >= {"synced", "unsent", "off", "attention"}
