"""What the page is offered, and what its buttons do, without a browser."""

import json
import subprocess

import pytest

from tests.support.checkouts import clones
from tests.support.machines import PROGRAM
from tests.support.secrets import KEY as SECRET
from tests.support.servers import TOKEN
from tests.support.shares import Shared


def page(computer):
    return json.loads(computer.run("hook", "page").out)


def buttons_in(part):
    if isinstance(part, dict) and "action" in part:
        yield part
    elif isinstance(part, dict | list):
        for each in part.values() if isinstance(part, dict) else part:
            yield from buttons_in(each)


def press(computer, where, label, value=""):
    action = next(button["action"] for button in buttons_in(where) if button["label"] == label)
    request = json.dumps({"action": action, "value": str(value)})
    done = subprocess.run(
        [PROGRAM, "hook", "act"], env=computer.environment, input=request, capture_output=True, text=True
    )
    assert not done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def network(laptop, repository, https):
    laptop.environment |= https.environment()
    laptop.run("init", https.url(repository))
    return https


def test_each_side_of_a_conflict_can_be_read_and_a_share_is_mentioned(synced, desktop, laptop, relay):
    Shared(laptop, laptop.session(synced), relay)
    synced.turn("said there"), laptop.session(synced).turn("said here")
    desktop.sync(), laptop.sync(code=3)
    model = page(laptop)
    assert "its viewers get those turns" in str(model)
    for host, said in (("laptop", "said here"), ("desktop", "said there")):
        rows = press(laptop, model, f"Read {host}'s side")["dialog"]["rows"]
        assert [row["text"] for row in rows if row.get("style") == "strong"] == [said]


def test_an_old_button_allows_no_other_secret(synced, laptop, repository):
    second = SECRET[:4] + SECRET[:3:-1]
    laptop.session(synced).turn(SECRET).turn(second)
    dialog = press(laptop, page(laptop), "Sync now")
    banner = page(laptop)
    press(laptop, banner, "Send anyway")
    for stale in (dialog, banner):
        assert "nothing was allowed" in str(press(laptop, stale, "Send anyway"))
    assert repository.holds(SECRET) and not repository.holds(second)


def test_giving_up_an_erase_is_called_that(synced, laptop, network):
    question = press(laptop, press(laptop, page(laptop), "Stop syncing…", synced.id), "Stop and erase…")
    network.failures_to_come = 999
    press(laptop, question, "Erase")
    labels = {each["label"] for each in buttons_in(page(laptop)) if "--cancel-purge" in str(each["action"])}
    assert labels == {"Cancel the erase"}


def test_a_session_that_a_rule_adds_offline_is_not_called_sent(laptop, network):
    laptop.register().run("add", "--all", "--follow")
    network.failures_to_come = 999
    session = laptop.chat("new")
    laptop.run("hook", "after")
    model = page(laptop)
    assert model["overall"]["mark"] == model["sessions"][session.id]["mark"] == "unsent" and model["retry_seconds"]


def test_a_turn_after_unarchiving_offline_is_not_called_sent(synced, laptop, network):
    session = laptop.register().session(synced)
    laptop.sync(), laptop.archive(session), laptop.sync()
    network.failures_to_come = 999
    laptop.archive(session, False), session.turn("again")
    laptop.run("hook", "after")
    assert page(laptop)["overall"]["mark"] == "unsent"


def test_a_turn_that_a_removal_has_stranded_needs_attention(synced, desktop, laptop):
    desktop.run("remove", synced.id)
    laptop.session(synced).turn("too late")
    laptop.run("hook", "after")
    assert page(laptop)["overall"]["mark"] == "attention"


def test_the_files_that_carrying_leaves_behind_are_named(tmp_path, desktop):
    desktop.run("encrypt", "--yes")
    [there] = clones(tmp_path, desktop)
    there.carry()
    there.turn(desktop.share("first"), "echo A=1 > .env")
    assert '".env" (may hold credentials)' in str(page(desktop)["sections"])


def test_a_relay_that_wants_a_token_can_be_set_up(synced, laptop, relay, https):
    laptop.environment["GIT_SSL_CAINFO"] = str(https.certificate)
    dialog = press(laptop, page(laptop), "Share…", synced.id)
    press(laptop, press(laptop, dialog, "Use this relay", https.url(relay)), "Sign in", TOKEN)
    press(laptop, dialog, "Use this relay", https.url(relay))
    press(laptop, press(laptop, press(laptop, page(laptop), "Share…", synced.id), "Make a link…"), "Make the link")
    assert page(laptop)["sessions"][synced.id]["mark"] == "shared"


def test_a_share_link_in_a_conversation_counts_as_a_secret(synced, desktop, relay):
    link = Shared(desktop, desktop.chat("other"), relay).link
    synced.turn(f"join {link}")
    assert "a share's link" in desktop.sync(code=3) and link not in desktop.run("show", synced.id)


def test_an_old_button_lets_viewers_read_no_other_secret(laptop, desktop, relay):
    second = SECRET[:4] + SECRET[:3:-1]
    session = laptop.chat("one")
    shared = Shared(laptop, session, relay)
    shared.admit(desktop)
    session.turn(SECRET).turn(second)
    shared.serve(code=None)
    stale = page(laptop)
    press(laptop, stale, "Let viewers read it")
    assert "nothing was allowed" in str(press(laptop, stale, "Let viewers read it"))
    assert len(shared.audit("finding-allowed")) == 1
    press(laptop, page(laptop), "Let viewers read it")
    assert len(shared.audit("finding-allowed")) == 2


def prompts_of_side(computer, host):
    rows = press(computer, page(computer), f"Read {host}'s side")["dialog"]["rows"]
    return [row["text"] for row in rows if row.get("style") == "strong"]


@pytest.mark.parametrize("in_subagent", [False, True])
def test_every_computer_can_read_every_side(synced, desktop, laptop, computer, repository, in_subagent):
    log = synced.delegate("errand") if in_subagent else synced
    computers = [laptop, desktop]
    if not in_subagent:
        computers.append(computer("tablet").join(repository))
    for each in [desktop, *computers]:
        each.sync()
    for each in computers:
        each.session(log).turn(f"said on {each.name}")
    for each in computers * 2:
        each.sync(code=None)
    for each in computers:
        assert ("archive" in str(page(each)["sessions"][synced.id])) == (len(computers) == 2)
        for author in computers:
            assert prompts_of_side(each, author.name) == [f"said on {author.name}"]
            assert f"said on {author.name}" in each.run("status", code=None)
