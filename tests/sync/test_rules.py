"""`--all`, `--follow` and `unfollow`."""

import pytest

from tests.support.repository import Repository


@pytest.mark.parametrize("scope", [["--all"], ["--workspace", "demo", "--workspace", "other"]])
def test_later_sessions_and_forks_are_picked_once_they_have_a_turn(desktop, repository, scope):
    old, other = desktop.chat("old"), desktop.chat("other", cwd=desktop.root / "other")
    desktop.run("add", *scope, "--follow")
    blank, fork, elsewhere = desktop.chat(), old.fork(), desktop.chat("elsewhere", cwd=desktop.root / "third")
    always = {old.id, other.id, *([elsewhere.id] if scope == ["--all"] else [])}
    for _ in range(3):
        desktop.sync()
    assert repository.selected() == always
    blank.delegate("errand")
    fork.turn("its own")
    desktop.sync()
    desktop.sync()
    newest = desktop.chat("newest")
    desktop.sync()
    assert repository.selected() == always | {blank.id, fork.id, newest.id}


def test_what_was_taken_out_stays_out_with_its_forks(desktop, repository):
    removed, unsent, archived = desktop.register().share("removed"), desktop.chat(), desktop.chat("archived")
    desktop.run("remove", removed.id, unsent.id)
    desktop.archive(archived)
    removed.fork().turn("a fork")
    desktop.chat()
    assert desktop.json("add", "--all", "--follow")["added"] == []
    unsent.turn("private")
    removed.fork().turn("another fork")
    desktop.sync()
    desktop.registry_file.unlink()
    desktop.sync()
    assert repository.selected() == set()


def test_a_rule_holds_on_one_machine_for_one_repository_until_it_is_ended(
    desktop, laptop, computer, repository, tmp_path
):
    desktop.run("add", "--workspace", "demo", "--follow")
    assert "added automatically in ~/code/demo" in desktop.run("status")
    followed, _ = desktop.chat("followed"), laptop.chat("private")
    for each in (desktop, laptop):
        each.sync()
    team = Repository(tmp_path / "team.git")
    computer("colleague").join(team).share("theirs")
    desktop.run("init", team)
    desktop.chat("private too")
    desktop.sync()
    desktop.run("init", repository)
    desktop.run("unfollow", "demo")
    desktop.sync()
    assert followed.id in repository.selected() and not repository.holds("private") and not team.holds("private")
    assert desktop.json("unfollow", "--all", code=1)["error"]["code"] == "unknown-rule"


def test_only_moves_and_mentions_nothing_else(desktop, laptop, repository):
    wanted, other = desktop.share("wanted"), desktop.share("other")
    laptop.run("add", (mine := laptop.chat("mine")).id, "--no-sync")
    assert "other" not in laptop.sync("--only", "wanted")
    assert laptop.session(wanted) and not laptop.session(other) and mine.id not in repository.selected()
    laptop.sync()
    assert laptop.session(other) and mine.id in repository.selected()


@pytest.mark.parametrize("way", ["fork of a fork", "archived unsent", "removed elsewhere", "folder moved"])
def test_no_rule_uploads_what_was_kept_back(desktop, laptop, repository, way):
    if way == "folder moved":
        desktop.chat("work")
        desktop.run("add", "--workspace", "demo", "--follow")
        (other := desktop.root / "other").mkdir()
        desktop.chat("private", cwd=other)
        desktop.run("workspace", "move", "demo", other)
    elif way == "archived unsent":
        desktop.register().archive(source := desktop.chat("private"))
        desktop.run("add", "--all", "--follow")
        source.fork().turn("more")
    else:
        source = desktop.share("private")
        laptop.sync()
        fork = source.fork().turn("more")
        (laptop if way == "removed elsewhere" else desktop).run("remove", source.id, "--purge", "--yes")
        desktop.run("add", "--all", "--follow")
        fork.fork().turn("more still")
    desktop.sync()
    assert not repository.holds("private")


def test_only_finds_a_fresh_pick_by_title_and_takes_required_sessions_along(desktop, laptop):
    required = laptop.share("required")
    desktop.run("add", desktop.chat("fresh").id, "--no-sync")
    assert "Sent" in desktop.sync("--only", "fresh", "--require", required.id)
