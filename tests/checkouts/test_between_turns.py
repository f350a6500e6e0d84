"""People use git between turns: they stash, rename, merge, clone anew and move folders. The work follows them."""

import pytest

from tests.support.checkouts import Checkout

DRAFT = "echo draft > work.txt"
COMMIT = "git add -A; git commit -qm work"


def test_a_new_clone_is_no_newer_state_of_the_files_that_the_old_one_took(pair):
    there, here, session = pair
    there.turn(session, f"git commit -qm unpushed --allow-empty; {DRAFT}")
    here.take(session)
    here.clone_anew()
    here.turn(session)
    before = there.state
    there.before_a_prompt(session), there.take(session)
    here.take(session)
    assert there.state == here.state == before


def test_a_new_clone_gets_the_old_ones_work_back_on_request(pair, desktop):
    there, _, session = pair
    there.turn(session, f"git commit -qm unpushed --allow-empty; {DRAFT}")
    before = there.state
    there.clone_anew()
    desktop.sync(), there.before_a_prompt(session)
    assert "earlier clone" in there.differences(session) and not (there / "work.txt").exists()
    there.take(session)
    assert there.state == before and there.differences(session) == ""


def test_a_renamed_folder_goes_on_from_the_same_state(pair, desktop):
    there, here, session = pair
    there.turn(session, DRAFT)
    here.take(session)
    moved = Checkout(desktop, there.folder.rename(there.folder.with_name("renamed")))
    desktop.run("workspace", "move", there.folder, moved.folder)
    moved.turn(session, "echo more >> work.txt")
    here.take(session)
    assert here.state == moved.state


@pytest.mark.parametrize("how", ["stash and turn", "discard"])
def test_work_that_was_put_away_on_one_computer_is_not_deleted_on_the_other_unasked(pair, laptop, how):
    there, here, session = pair
    here.turn(session)
    there.computer.sync(), there.turn(session, DRAFT)
    here.take(session)
    if how == "discard":
        here.sh("git clean -qf"), laptop.sync()
    else:
        here.turn(session, "git stash -uq")
    there.before_a_prompt(session)
    assert (there / "work.txt").exists()
    assert ("1 file in a git stash" in there.differences(session)) == (how != "discard")


def test_a_file_that_a_turn_has_deleted_is_deleted_unasked(pair):
    there, here, session = pair
    there.turn(session, DRAFT)
    here.take(session)
    here.turn(session, "rm work.txt")
    there.before_a_prompt(session)
    assert not (there / "work.txt").exists()


def test_discarded_files_come_again_only_on_request(pair, laptop):
    there, here, session = pair
    there.turn(session, DRAFT)
    here.take(session)
    here.sh("git clean -qf"), laptop.sync(), here.before_a_prompt(session)
    assert not (here / "work.txt").exists()
    here.take(session)
    assert here.state == there.state


def test_going_back_to_a_session_brings_its_files_back(pair, desktop):
    there, here, session = pair
    there.turn(session, DRAFT)
    here.take(session)
    there.sh("git stash -uq; git switch -qc other; git commit -qm other --allow-empty")
    here.take(desktop.share("other"))
    here.take(session)
    assert (here / "work.txt").exists() and here.sh("git branch --show-current") == "main\n"


@pytest.mark.parametrize(
    "by_hand",
    [
        "git branch -m renamed",
        f"git switch -qc fix; echo final > work.txt; {COMMIT}",
        "git switch -q older",
        "git clean -qf; git switch -q older",
    ],
)
def test_a_session_follows_its_files_to_another_branch(pair, desktop, by_hand):
    there, here, session = pair
    there.turn(session, "git switch -qc older")
    there.turn(session, f"git switch -qc newer; {DRAFT}")
    there.sh(by_hand), desktop.sync()
    here.take(session)
    if "clean" in by_hand:
        there.sh("git switch -q newer")
    assert here.state == there.state


def test_a_turn_that_is_sent_after_a_switch_belongs_to_the_branch_that_it_ran_on(pair, desktop):
    there, here, session = pair
    there.sh(f"git switch -qc fix; {DRAFT}")
    session.turn("offline")
    there.sh(f"unset GIT_COMMITTER_DATE; {COMMIT}; git switch -q main"), desktop.sync()
    here.take(session)
    assert (here / "work.txt").exists() and here.sh("git branch --show-current") == "fix\n"


def test_commits_on_a_branch_that_the_session_has_left_are_named(pair, desktop, laptop):
    there, here, session = pair
    there.turn(session, f"git switch -qc fix; {DRAFT}; {COMMIT}")
    there.turn(session, "git switch -q main")
    assert "has work on fix" in here.take(session)
    there.sh("git push -q origin fix"), desktop.sync(), laptop.sync()
    assert here.differences(session) == ""


def test_changes_by_hand_to_taken_files_go_back(pair, laptop):
    there, here, session = pair
    there.turn(session, DRAFT)
    here.take(session), laptop.sync()
    here.sh(f"echo more >> work.txt; {COMMIT}"), laptop.sync()
    there.before_a_prompt(session)
    assert there.state == here.state


def test_a_bisect_by_hand_withdraws_nothing(pair, desktop):
    there, here, session = pair
    there.turn(session, DRAFT)
    there.sh("git bisect start"), desktop.sync()
    here.take(session)
    assert (here / "work.txt").exists()


@pytest.mark.parametrize("merger", ["there", "here"])
def test_a_squash_merge_leaves_no_difference(pair, desktop, laptop, merger):
    there, here, session = pair
    there.turn(session, f"git switch -qc fix; {DRAFT}; {COMMIT}; git push -q origin fix")
    if merger == "here":
        here.take(session)
    {"there": there, "here": here}[merger].sh(
        f"git switch -q main; git merge -q --squash fix; {COMMIT} --date=2020-01-01T12:00;"
        "git push -q origin main :fix; git branch -qD fix"
    )
    desktop.sync(), here.sh("git pull -q"), laptop.sync()
    assert here.differences(session) == ""
    here.turn(session)
    assert here.differences(session) == ""


def test_the_work_of_a_removed_worktree_is_forgotten(pair, desktop, laptop):
    main, _, _ = pair
    main.sh("git worktree add -q ../side")
    side = Checkout(desktop, (main / "../side").resolve())
    side.turn(desktop.share("aside", cwd=side.folder), DRAFT)
    assert "work.txt" in laptop.sync()
    main.sh("git worktree remove --force ../side"), desktop.sync()
    assert "work.txt" not in laptop.sync().text + laptop.run("status").text
