"""Credentials stay home, and are never printed."""

import pytest

from tests.support.machines import snapshot
from tests.support.secrets import KEY, OTHER_KEY, made_up


def test_a_finding_holds_its_turn_and_later_ones(synced, desktop, laptop, repository):
    synced.turn("third").turn("cat .env", f"TOKEN={KEY}").turn("fifth")
    other = desktop.chat("other")
    output = desktop.run("add", other.id, code=3)
    assert "turn 4 has what looks like a GitHub token (ghp_…)" in output
    assert repository.prompts(synced)[-1] == "third" and repository.prompts(other) and not repository.holds(KEY)

    desktop.run("allow", synced.id)
    laptop.sync()
    laptop.session(synced).turn("again", KEY)
    laptop.sync()
    assert repository.prompts(synced)[-1] == "again"
    laptop.session(synced).turn("another", OTHER_KEY)
    laptop.sync(code=3)
    assert not repository.holds(OTHER_KEY)


def test_allowing_one_key_does_not_allow_another_that_begins_alike(synced, desktop):
    def key(seed):
        return (
            "1: -----BEGIN OPENSSH " + f"PRIVATE KEY-----\n2: {made_up(70)}\n3: {made_up(70, seed=seed)}\n4: -----END"
        )

    desktop.run("allow", synced.turn("one key", key(5)).id)
    synced.turn("another key", key(6))
    desktop.sync(code=3)
    assert "session-sync add" in desktop.run("allow", desktop.chat(KEY).id, code=1)


@pytest.mark.parametrize("lead", ["", "key_", "please use this token, "])
def test_the_value_is_never_printed_or_journalled(desktop, repository, lead):
    session = desktop.chat(lead + KEY)
    for command in (["add", session.id], ["sync"], ["status"], ["status", "--json"]):
        output = desktop.run(*command, code=3)
        assert "GitHub token" in output and KEY[4:14] not in output
    for command, sign in ((["list"], session.id[8:16]), (["list", "--json"], session.id), (["logs"], "ok")):
        output = desktop.run(*command)
        assert sign in output and KEY[4:14] not in output
    kept = [data for path, data in snapshot(desktop.own).items() if "cache" not in path.parts]
    assert not any(KEY[4:14].encode() in data for data in kept) and not repository.holds(session.id)


@pytest.mark.parametrize("where", ["title", "subagent", "file", "fork"])
def test_every_way_out_is_checked(synced, desktop, repository, where):
    session = synced
    if where == "title":
        synced.rename(f"key {KEY}")
    elif where == "subagent":
        synced.delegate("errand").turn("read it", KEY)
    elif where == "file":
        synced.turn("see the file", blocks=[synced.attach(KEY.encode(), ".env")])
    else:
        session = desktop.chat("harmless").turn("secret", KEY).fork()
    desktop.run("add", session.id, code=3)
    assert not repository.holds(KEY)
    desktop.run("allow", session.id)
    assert repository.holds(KEY)


def test_a_conflict_copy_is_checked(synced, desktop, laptop, repository):
    synced.turn("on the desktop")
    desktop.sync()
    laptop.session(synced).turn(f"use {KEY}")
    output = laptop.sync(code=3)
    assert KEY[4:14] not in output and "Both are saved" not in output
    laptop.run("resolve", synced.id, code=3)
    assert not repository.holds(KEY)


def test_purge_erases_the_history_and_names_the_copies(synced, desktop, laptop, repository):
    other = desktop.share("other")
    synced.turn("leak", KEY)
    desktop.run("allow", synced.id)
    laptop.sync()
    assert "--yes" in desktop.spawn("remove", synced.id, "--purge", code=2)
    output = desktop.run("remove", synced.id, "--purge", "--yes")
    assert "desktop and laptop" in output and "revoke the secret" in output
    assert not repository.holds(KEY) and repository.prompts(other) == ["other"]
    laptop.sync()
    laptop.run("add", synced.id, code=3)
    assert not repository.holds(KEY)


def test_purge_names_selected_forks(synced, desktop):
    fork = synced.fork()
    desktop.run("add", fork.id)
    assert f"same turns: {fork.id[8:16]}" in desktop.run("remove", synced.id, "--purge", "--yes")


def test_adding_what_is_selected_does_not_undo_a_purge(synced, desktop, laptop, repository):
    laptop.run("add", synced.id, "--no-sync")
    desktop.run("remove", synced.id, "--purge", "--yes")
    laptop.sync()
    assert not repository.holds("second")


def test_a_purge_that_was_cut_short_is_finished_by_the_next_sync(synced, desktop, repository):
    desktop.run("remove", synced.id, "--purge", "--yes", "--no-sync")
    desktop.sync()
    assert repository.commits == 1 and not repository.holds("second")
