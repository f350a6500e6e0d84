"""`workspace carry` and `continue`: unfinished work goes to another computer and back, and nothing is lost."""

import itertools
import os
import shutil
import subprocess
import time
from random import Random
from unittest import mock

import pytest

from session_sync.checkout import limits
from session_sync.checkout.objects import PrivateObjects
from session_sync.model.checkout import Checkpoint
from tests.support.checkouts import KINDS, Checkout, clones, notices_in
from tests.support.crashes import killed_at
from tests.support.machines import at_a_terminal, snapshot
from tests.support.repository import need

WORK = """
git switch -qc fix; echo 1 > src/1.txt; git add src/1.txt; git commit -qm unpushed
echo staged >> src/a.txt; git add src/a.txt; echo unstaged >> src/a.txt
rm src/b.txt; echo 3 > src/退款.sh; chmod +x src/退款.sh; ln -s a.txt src/link; mkdir build; echo 4 > build/out
"""
AMEND_AND_PUSH = "git add -A; git commit -qm done --amend; git push -q origin fix; echo 5 > src/5.txt"


def size_of(repository):
    return sum(path.stat().st_size for path in (repository.path / "objects").rglob("*") if path.is_file())


def there_and_back(there, here, session):
    there.carry(), here.carry()
    there.sh(WORK)
    before = snapshot(there.folder)
    there.turn(session)
    # Whenever git reads a sparse index, it may store the trees that it works out.
    is_sparse = (there / ".git/info/sparse-checkout").exists()
    after = snapshot(there.folder)
    assert before.items() <= after.items() and all(
        is_sparse and "objects" in each.parts for each in after.keys() - before.keys()
    )
    here.take(session)
    assert here.state == there.state and not (here / "build").exists()
    here.turn(session, AMEND_AND_PUSH)
    there.take(session)
    assert there.state == here.state and (there / "build/out").exists()
    assert here.differences(session) == there.differences(session) == ""
    for each in (there, here):
        each.sh("git fsck --no-dangling")


@pytest.mark.parametrize("kind", KINDS)
def test_there_and_back(encrypted, tmp_path, desktop, laptop, kind):
    there, here = clones(tmp_path, desktop, laptop, kind=kind)
    there_and_back(there, here, desktop.share("first"))
    if kind == "skip-worktree":
        assert str(here.folder) in (here / "src/c.txt").read_text() and "S src/c.txt" in here.sh("git ls-files -v")
    if kind == "sparse index":
        assert not (here / "docs").exists()


def test_there_and_back_between_crlf_and_lf(encrypted, tmp_path, desktop, laptop):
    there, here = clones(tmp_path, desktop, laptop)
    here.sh("git config core.autocrlf true; git rm -qr --cached .; git reset -q --hard")
    there_and_back(there, here, desktop.share("first"))
    assert (here / "src/a.txt").read_bytes() == b"one\r\ntwo\r\nstaged\r\nunstaged\r\n"
    assert (there / "src/a.txt").read_bytes() == b"one\ntwo\nstaged\nunstaged\n"


def test_there_and_back_from_a_linked_worktree(encrypted, tmp_path, desktop, laptop):
    main, here = clones(tmp_path, desktop, laptop)
    main.sh("git worktree add -q ../side")
    there, untouched = Checkout(desktop, main / "../side"), main.state
    there_and_back(there, here, desktop.share("first", cwd=there.folder.resolve()))
    assert main.state == untouched


def test_there_and_back_from_a_subfolder(encrypted, tmp_path, desktop, laptop):
    there, here = clones(tmp_path, desktop, laptop)
    laptop.run("workspace", "add", here / "src")
    session = desktop.share("first", cwd=there / "src")
    there_and_back(there, here, session)
    assert laptop.session(session).header["cwd"] == str(here / "src")


def test_a_project_without_a_remote_or_a_commit_goes_whole(encrypted, desktop, laptop):
    there, here = Checkout(desktop), Checkout(laptop)
    there.sh("git init -q; echo 1 > new.txt"), here.sh("git init -q")
    there.carry()
    session = desktop.share("first")
    here.take(session)
    assert (here / "new.txt").read_text() == "1\n"
    there.turn(session, "git add .; git commit -qm first; echo 2 >> new.txt")
    here.take(session)
    assert here.state == there.state


def test_carrying_shows_what_would_leave_and_needs_consent_and_encryption(tmp_path, desktop, repository):
    [there] = clones(tmp_path, desktop)
    there.sh(WORK + "echo TOKEN=1 > .env")
    assert "not encrypted" in desktop.run("workspace", "carry", there.folder, "--yes", code=1)
    desktop.run("encrypt", "--yes")
    assert "not in a git checkout" in desktop.run("workspace", "carry", desktop.root, "--yes", code=1)
    asked = desktop.run("workspace", "carry", there.folder, code=2)
    for words in ("1 unpushed commit and 4 changed files", "src/退款.sh", '".env" (may hold credentials)', '"build/"'):
        assert words in asked
    assert desktop.json("status")["carried"] == []


def test_carrying_is_offered_once_and_covers_the_turns_before_it(encrypted, tmp_path, desktop, laptop):
    there, here = clones(tmp_path, desktop, laptop)
    there.sh(WORK)
    session = desktop.chat("first")
    assert "workspace carry" in desktop.run("add", session.id)
    session.turn("second")
    assert "workspace carry" not in desktop.sync()
    assert "On desktop, commit the changes" in here.take(session, code=3) and not (here / "src/1.txt").exists()
    there.carry()
    here.take(session)
    assert here.state == there.state


def test_off_and_removal_take_the_files_out_of_the_repository(pair, desktop, laptop, repository):
    there, here, session = pair
    (there / "big.bin").write_bytes(Random(0).randbytes(1 << 20))
    for end in (["workspace", "carry", there.folder, "--off"], ["remove", session.id]):
        there.carry()
        there.turn(session)
        assert size_of(repository) > 1 << 20
        desktop.run(*end)
        desktop.run("cleanup", "--keep", "1", "--yes")
        assert sum(map(len, repository.blobs())) < 100_000
    laptop.sync()
    assert not (here / "big.bin").exists()


def test_what_stays_home_is_named_on_both_computers(pair, desktop):
    there, here, session = pair
    (there / "dump.bin").write_bytes(bytes(limits.MAX_UNTRACKED_FILE_BYTES + 1))
    there.turn(session, WORK + "echo A=1 > .env; echo A= > .env.example; git init -q vendor; touch vendor/lib.c")
    for said in (here.take(session), desktop.run("status"), here.computer.run("status")):
        for words in ('".env" (may hold', '"dump.bin" (over 10 MiB)', '"vendor/" (another git', '"build/" (ignored'):
            assert words in said
    assert [name for name in (".env", ".env.example", "dump.bin", "vendor") if (here / name).exists()] == [
        ".env.example"
    ]
    assert '".env"' in notices_in(here.computer.session(session))[-1]


def test_a_file_that_stays_is_named_although_an_older_copy_is_here(pair):
    there, here, session = pair
    here.sh("echo A=1 > .env")
    there.turn(session, "echo 1 > data.csv")
    here.take(session)
    there.turn(session, "truncate -s 11M data.csv; echo A=2 > .env; echo 1 > new.txt")
    assert '".env" (may hold credentials), "data.csv" (over 10 MiB)' in here.take(session)


def test_a_credential_file_that_git_has_only_been_told_of_stays(pair):
    there, here, session = pair
    there.turn(session, "echo A=1 > .env; echo 1 > new.txt; git add --intent-to-add .")
    assert '".env"' in here.take(session) and (here / "new.txt").exists() and not (here / ".env").exists()


def test_a_submodule_that_an_unpushed_commit_moves_is_named(encrypted, tmp_path, desktop, laptop):
    there, here = clones(tmp_path, desktop, laptop, kind="submodule")
    there.sh("git submodule -q update --init"), there.carry()
    session = desktop.share("first")
    there.turn(session, "git -C lib commit -qm new --allow-empty; git commit -qam bump")
    assert '"lib" (another git repository)' in here.take(session)


@pytest.mark.parametrize("change", ["echo x >> docs/d.txt", "echo x > docs/new.txt", "rm docs/d.txt"])
def test_a_sparse_checkout_takes_no_change_that_it_would_leave_out(pair, change):
    there, here, session = pair
    here.sh("git sparse-checkout set src")
    there.turn(session, f"{change}; echo x >> src/a.txt")
    here.sh(here.take(session, code=3).text.split("try again: ")[1].splitlines()[0])
    here.take(session)
    assert here.state == there.state


def test_a_change_is_not_taken_into_a_file_that_git_was_told_not_to_look_at(pair):
    there, here, session = pair
    here.sh("git update-index --assume-unchanged src/a.txt")
    there.turn(session, "echo x >> src/a.txt")
    assert 'does not look at there: "src/a.txt"' in here.take(session, code=3)


@pytest.mark.parametrize("rule", ["notes.md", "notes/"])
def test_a_file_that_only_one_computer_ignores_goes_back_and_forth(pair, rule):
    there, here, session = pair
    here.sh(f"echo {rule} >> .git/info/exclude")
    there.turn(session, "mkdir notes; echo 1 > notes/notes.md")
    for number, each in enumerate((here, there, here), 2):
        each.take(session)
        each.turn(session, f"echo {number} >> notes/notes.md")
    assert (here / "notes/notes.md").read_text() == "1\n2\n3\n4\n"


def test_lfs_content_stays_home_and_is_named(encrypted, tmp_path, desktop, laptop):
    need("git-lfs")
    there, here = clones(tmp_path, desktop, laptop)
    there.sh("git lfs install --local; git lfs track '*.psd'; git add .; git commit -qm lfs")
    here.sh("git lfs install --local")
    there.carry()
    session = desktop.share("first")
    there.turn(session, "echo committed > a.psd; git add .; git commit -qm art; echo new > b.psd; echo text > t.txt")
    assert '"a.psd" and "b.psd" (in Git LFS)' in here.take(session)
    assert (here / "t.txt").exists() and not (here / "b.psd").exists()


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("mkdir many; cd many; seq 5001 | xargs touch", "more than 5,000 files"),
        ("for n in $(seq 11); do truncate -s 10M $n.bin; done", "larger than 100 MiB"),
        (
            "git switch -qc x; echo 1 > src/a.txt; git commit -qam x; git switch -q main; echo 2 > src/a.txt;"
            "git commit -qam y; git merge x || :",
            "a merge, a rebase",
        ),
    ],
)
def test_past_a_limit_nothing_is_carried_and_both_computers_say_so(pair, desktop, script, cause):
    there, here, session = pair
    before = here.state
    there.turn(session, f"echo small > small.txt; {script}")
    assert cause in desktop.sync() and cause in desktop.run("status") and cause in here.take(session, code=3)
    assert here.state == before
    there.sh("git merge --abort || :; rm -rf many *.bin")
    assert cause not in desktop.sync()
    here.take(session)
    assert here.state == there.state


@pytest.mark.parametrize(
    ("own_work", "named"),
    [
        ("echo mine >> src/c.txt", "src/c.txt"),
        ("echo mine > notes.txt", "notes.txt"),
        ("rm docs/d.txt", "docs/d.txt"),
        ("echo mine >> src/c.txt; git add src; git show HEAD:src/c.txt > src/c.txt", "src/c.txt"),
        ("echo src/1.txt >> .git/info/exclude; echo mine > src/1.txt", "src/1.txt"),
        ("echo 1.txt >> .git/info/exclude; mkdir src/1.txt; echo mine > src/1.txt/x", "src/1.txt/"),
        ("echo new >> .git/info/exclude; echo mine > new", '"new"'),
        ("echo new >> .git/info/exclude; ln -s .. new", '"new"'),
        ("git update-index --skip-worktree src/a.txt; echo mine >> src/a.txt", "src/a.txt"),
        ("git update-index --assume-unchanged src/a.txt; echo mine >> src/a.txt", "src/a.txt"),
        ("git switch -qc fix; git commit -qm mine --allow-empty; git switch -q main", "1 commit exists only there"),
        ("git switch -q --detach; git commit -qm mine --allow-empty", "1 commit exists only there"),
    ],
)
def test_what_exists_only_here_stops_it_and_a_worktree_is_the_way_on(pair, laptop, own_work, named):
    there, here, session = pair
    there.turn(session, WORK + "mkdir new; echo 6 > new/6.txt")
    here.sh(own_work)
    before = snapshot(here.folder)
    said = here.take(session, code=3)
    assert named in said and "--worktree" in said and snapshot(here.folder) == before
    state = here.state
    here.take(session, "--worktree")
    worktree = Checkout(laptop, laptop.session(session).header["cwd"])
    assert worktree.folder.name == "demo-desktop" and here.state == state
    (here / ".git/info/exclude").unlink()
    assert worktree.state.split("\n")[1:] == there.state.split("\n")[1:]


def test_a_worktree_on_a_renamed_branch_goes_back_and_forth_and_can_be_undone(pair, laptop):
    there, here, session = pair
    there.turn(session, "echo 1 > new.txt")
    here.sh("echo mine > mine.txt")
    here.take(session, "--worktree")
    here.take(session, "--undo")
    assert laptop.session(session).header["cwd"] == str(here.folder)
    assert here.sh("git worktree list | wc -l; git branch").split() == ["1", "*", "main"]
    here.take(session, "--worktree")
    worktree = Checkout(laptop, laptop.session(session).header["cwd"])
    assert worktree.sh("git branch --show-current") == "main-desktop\n" and here.differences(session) == ""
    worktree.turn(session, "echo 2 >> new.txt")
    there.take(session)
    there.turn(session, "echo 3 >> new.txt")
    here.take(session)
    assert (worktree / "new.txt").read_text() == "1\n2\n3\n" and there.sh("git branch --show-current") == "main\n"


def test_the_session_moves_to_the_worktree_that_has_its_branch(pair, laptop):
    there, here, session = pair
    here.sh("git worktree add -q ../fix")
    there.turn(session, WORK)
    assert "The session moves" in here.take(session)
    assert Checkout(laptop, laptop.session(session).header["cwd"]).state == there.state


def test_only_the_files_that_changed_after_they_were_taken_stop_the_way_back(pair):
    there, here, session = pair
    there.turn(session, WORK)
    here.take(session)
    there.sh("echo later >> src/退款.sh")
    there.computer.sync()
    here.turn(session, "echo laptop >> src/a.txt")
    said = there.take(session, code=3)
    assert "退款" in said and "a.txt" not in said


def test_a_turn_on_a_computer_that_never_took_the_files_is_no_newer_state(pair, computer, repository, tmp_path):
    there, here, session = pair
    there.turn(session, "echo desktop >> src/a.txt")
    here.computer.sync()
    here.turn(session)
    before = there.state
    there.take(session)
    assert there.state == before and "src/a.txt" in here.differences(session)
    third = Checkout(computer("third").join(repository))
    third.sh(f"git clone -q {tmp_path}/source .")
    third.take(session)
    assert third.state == before


def test_work_that_was_put_aside_before_the_other_took_anything_is_not_replaced(pair):
    there, here, session = pair
    there.turn(session, "echo idea > idea.txt")
    there.turn(session, "mv idea.txt ..; echo 1 > other.txt")
    here.take(session)
    here.turn(session, "echo 2 >> other.txt")
    assert "idea.txt" in there.sh("mv ../idea.txt .") + there.take(session, code=3).text


def test_a_file_that_the_other_computer_has_begun_to_ignore_is_kept(pair):
    there, here, session = pair
    there.turn(session, "echo settings > local.cfg")
    here.take(session)
    here.turn(session, "printf 'local.cfg\\n*.o\\n' >> .gitignore; touch $(seq -f %g.o 150)")
    there.take(session)
    assert there.state == here.state and (there / "local.cfg").read_text() == "settings\n"


def test_each_session_gets_the_branch_that_it_worked_on(pair, desktop):
    there, here, session = pair
    there.turn(session, "git switch -qc fix; echo 1 > fix.txt")
    there.sh("git add .; git commit -qm fix; git switch -q main; echo 2 > other.txt")
    other = desktop.share("other")
    desktop.sync()
    here.take(session)
    assert here.sh("git branch --show-current; git log -1 --format=%s; git status --short") == "fix\nfix\n"
    here.take(other)
    assert here.state == there.state


def test_undo_puts_everything_back_unless_there_is_newer_work(pair, laptop):
    there, here, session = pair
    there.turn(session, "echo 1 > first.txt; echo 1 >> src/c.txt; git add src")
    here.take(session)
    before, refs = here.state, here.sh("git branch -vv")
    there.turn(session, WORK)
    here.take(session)
    here.sh("cp src/a.txt ..; echo mine >> src/a.txt")
    assert "src/a.txt" in here.take(session, "--undo", code=3)
    here.sh("cp ../a.txt src")
    here.take(session, "--undo")
    assert (here.state, here.sh("git branch -vv")) == (before, refs)
    assert "put this checkout back" in notices_in(laptop.session(session))[-1]
    assert "nothing" in here.take(session, "--undo", code=1)
    laptop.run("hook", "files", session.id, "take")
    assert here.state == before


@pytest.mark.parametrize("stride", [13, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("killed", "then"), [([], []), ([], ["--undo"]), (["--undo"], ["--undo"]), (["--undo"], [])])
def test_a_kill_at_any_step_can_be_finished_or_undone(pair, laptop, tmp_path, killed, then, stride):
    there, here, session = pair
    there.turn(session, "echo 1 > first.txt")
    here.take(session)
    before = here.state
    there.turn(session, WORK + "rm first.txt; echo A=1 > .env; git add .env")
    here.take(session) if killed else laptop.sync()
    shutil.copytree(laptop.root, tmp_path / "saved", symlinks=True)
    for step in itertools.count(0, stride):
        was_killed = killed_at(step, laptop, "continue", session.id, "--yes", *killed)
        is_untouched = here.state == before and "cut off" not in here.differences(session)
        # Before its first change, the last `continue` that can be undone is the earlier one.
        if not (then and is_untouched):
            here.take(session, *then)
        assert here.state == (before if then else there.state), step
        if not was_killed:
            break
        shutil.rmtree(laptop.root)
        shutil.copytree(tmp_path / "saved", laptop.root, symlinks=True)
    assert step > 20


def test_half_written_files_are_not_sent_and_can_be_finished(pair, laptop, desktop, monkeypatch):
    there, here, session = pair
    there.turn(session, WORK)

    def write_some_and_die(*_):
        here.sh(": > src/a.txt; rm src/b.txt; echo 1 > src/1.txt")
        os.kill(os.getpid(), 9)

    with monkeypatch.context() as patch:
        patch.setattr("session_sync.checkout.replacing.switching.Switch.carry_out", write_some_and_die)
        assert killed_at(None, laptop, "continue", session.id, "--yes")
    here.turn(session)
    assert "--undo" in laptop.sync() and "differs" not in desktop.sync()
    here.take(session)
    assert here.state == there.state


def test_a_commit_after_a_kill_leaves_the_checkout_usable(pair, laptop, monkeypatch):
    there, here, session = pair
    there.turn(session, "echo 1 > work.txt")
    with monkeypatch.context() as patch:
        patch.setattr("session_sync.checkout.replacing.switching.Switch.carry_out", lambda _: os.kill(os.getpid(), 9))
        assert killed_at(None, laptop, "continue", session.id, "--yes")
    here.turn(session, "git commit -qm own --allow-empty")
    assert "1 commit exists only there" in here.take(session, code=3)
    here.take(session, "--worktree")
    assert (Checkout(laptop, laptop.session(session).header["cwd"]) / "work.txt").exists()


def test_an_undo_through_another_session_is_told_to_both_models(pair, desktop, laptop):
    there, here, session = pair
    other = desktop.share("other")
    there.turn(session, "echo 1 > work.txt")
    laptop.sync(), here.take(session), here.take(other, "--undo")
    assert all("put this checkout back" in notices_in(laptop.session(each))[-1] for each in (session, other))


def test_a_worktree_is_made_only_with_consent_and_serves_only_its_session(pair, desktop, laptop):
    there, here, session = pair
    other = desktop.share("other")
    there.turn(session, "echo 1 > new.txt")
    assert "new worktree next to" in laptop.run("continue", session.id, "--worktree", code=2)
    assert here.sh("git worktree list").count("\n") == 1
    here.take(session, "--worktree")
    there.turn(other, "git add .; git commit -qm new; git push -q origin main")
    here.sh("git pull -q"), laptop.sync()
    assert here.differences(other) == ""


def test_files_that_have_been_received_can_be_taken_offline(encrypted, tmp_path, computer, repository, https):
    desktop, laptop = computer("desktop"), computer("laptop")
    for each in (desktop, laptop):
        each.environment |= https.environment()
        each.join(https.url(repository), repository.key)
    there, here = clones(tmp_path, desktop, laptop)
    there.carry()
    session = desktop.share("first")
    there.turn(session, WORK)
    laptop.sync()
    https.failures_to_come = 999
    assert "received before" in here.take(session, code=1) and here.state == there.state


@pytest.mark.parametrize("name", ["..", ".git", ".GIT", "git~1"])
def test_a_path_cannot_reach_outside_the_checkout_or_into_git(pair, monkeypatch, name):
    there, here, session = pair
    make_checkpoint = PrivateObjects.make_checkpoint

    def with_a_bad_path(objects, survey):
        honest, git = make_checkpoint(objects, survey), objects.git
        blob = git.text("hash-object", "-w", "--stdin", data=b"planted")
        inner = git.text("mktree", data=f"100644 blob {blob}\tplanted\n".encode())
        tree = git.text("mktree", data=f"040000 tree {inner}\t{name}\n".encode())
        return Checkpoint(honest.staged, git.text("commit-tree", tree, "-p", honest.staged, "-m", "bad"))

    with monkeypatch.context() as patch:
        patch.setattr(PrivateObjects, "make_checkpoint", with_a_bad_path)
        there.turn(session, "echo 1 > new.txt")
    before = here.state
    assert here.take(session, code=None).code
    assert here.state == before and not list(here.computer.root.rglob("planted"))


def test_a_missing_base_that_cannot_be_fetched_changes_nothing(pair):
    there, here, session = pair
    there.turn(session, "git commit -qm pushed --allow-empty; git push -q origin main; echo 1 > new.txt")
    here.sh("git remote rename origin old; git remote set-url old /nowhere")
    assert "could not be fetched" in here.take(session, code=1) and not (here / "new.txt").exists()


def test_only_continue_and_the_companion_write_files(pair, laptop, desktop):
    there, here, session = pair
    there.turn(session, "echo 1 > new.txt")
    before = snapshot(here.folder)
    for command in (["sync"], ["sync", "--quiet"], ["hook", "before"], ["hook", "after"], ["status"]):
        laptop.run(*command)
    laptop.run("hook", "files", session.id)
    assert "new.txt" in laptop.run("continue", session.id, code=2) and snapshot(here.folder) == before
    laptop.run("hook", "files", session.id, "take")
    assert here.state == there.state and "have now been brought" in notices_in(laptop.session(session))[-1]


@pytest.mark.parametrize("why", ["branch", "not carried here", "newer commits", "a turn is running"])
def test_the_companion_leaves_a_decision_to_the_user(pair, laptop, why):
    there, here, session = pair
    there.turn(session, "echo 1 > new.txt" + ("; git switch -qc fix" if why == "branch" else ""))
    if why == "not carried here":
        laptop.run("workspace", "carry", here.folder, "--off")
    if why == "newer commits":
        here.sh("git commit -qm newer --allow-empty; git push -q origin main")
    laptop.run("hook", "before")
    with laptop.chat("unsynced").locked() as other:
        if why == "a turn is running":
            other.begin_turn("at work")
        laptop.run("hook", "files", session.id, "take")
    assert not (here / "new.txt").exists()
    here.take(session)
    assert here.state == there.state


def test_at_a_terminal_it_shows_the_change_and_asks(pair, laptop):
    there, here, session = pair
    there.turn(session, WORK)
    shown = at_a_terminal(laptop, "continue", "first", typed=b"n\n")
    assert "switches from main to fix" in shown and "deleted  src/b.txt" in shown and (here / "src/b.txt").exists()
    assert "open" in at_a_terminal(laptop, "continue", "first", typed=b"y\n") and here.state == there.state


def test_a_change_by_hand_leaves_with_the_next_sync_and_no_change_makes_no_commit(pair, desktop, repository):
    there, here, session = pair
    for _ in range(2):
        desktop.sync()
    tip = repository.tip
    desktop.sync()
    assert repository.tip == tip
    there.sh("echo by hand >> src/a.txt")
    desktop.sync("--quiet")
    here.take(session)
    assert here.state == there.state


@pytest.mark.slow
def test_a_turn_that_changes_one_line_adds_at_most_30_kb(pair, repository):
    there, here, session = pair
    random = Random(0)
    (there / "data.txt").write_text(random.randbytes(2 << 20).hex("\n", 30))
    (there / "many").mkdir()
    for _ in range(1500):
        (there / f"many/{random.randbytes(12).hex()}.txt").write_text(random.randbytes(100).hex())
    there.turn(session, "echo 1 > c.txt; git add c.txt; git commit -qm unpushed")
    for number, each in enumerate((there, there, here, here, there)):
        each.take(session)
        if number == 3:
            shutil.rmtree(each.computer.own / "cache")
        before = size_of(repository)
        each.turn(session, f"echo line >> data.txt; echo {number} > many/0.txt")
        assert size_of(repository) - before < 30_000, number
    here.take(session)
    assert here.state == there.state


def test_files_that_the_server_refuses_hold_no_turn_back(encrypted, tmp_path, computer, repository, https):
    desktop, laptop = computer("desktop"), computer("laptop")
    for each in (desktop, laptop):
        each.environment |= https.environment()
        each.join(https.url(repository), repository.key)
    there, here = clones(tmp_path, desktop, laptop)
    there.carry()
    session = desktop.share("first")
    subprocess.run(["git", "-C", repository.path, "config", "receive.maxInputSize", "200k"], check=True)
    (there / "big.bin").write_bytes(Random(0).randbytes(1 << 20))
    there.turn(session)
    assert "server has refused the files" in here.take(session, code=3) and len(laptop.session(session).prompts) == 2
    subprocess.run(["git", "-C", repository.path, "config", "--unset", "receive.maxInputSize"], check=True)
    with mock.patch("time.time", return_value=time.time() + 7200):
        desktop.sync()
    here.take(session)
    assert here.state == there.state


def test_carried_files_enter_no_share(pair, laptop, tmp_path, computer):
    there, here, session = pair
    there.turn(session, "echo private-content > private-name.txt; echo A=1 > .env")
    here.take(session)
    here.turn(session)
    exported = laptop.json("share", "export", session.id, tmp_path / "x.share", "--yes")
    read = computer("ada").run("share", "read", tmp_path / "x.share", "--key", exported["key"], "--json")
    assert "go on" in read and "private-" not in read and ".env" not in read


@pytest.mark.parametrize(
    ("how", "first"), [*itertools.product(["--refill", "--move"], ["desktop", "laptop"]), ("remove and add", "desktop")]
)
def test_the_work_leaves_again_when_its_session_does(encrypted, tmp_path, desktop, laptop, how, first):
    there, here = clones(tmp_path, desktop, laptop)
    session = desktop.share("first")
    there.carry()
    there.turn(session, WORK)
    laptop.sync()
    one, other = [desktop, laptop][:: 1 if first == "desktop" else -1]
    if how == "remove and add":
        one.run("remove", session.id)
        other.sync()
        one.run("add", session.id)
    else:
        one.run("init", tmp_path / "new.git", "--create", how)
        other.run("init", tmp_path / "new.git")
    other.sync(), desktop.sync()
    here.take(session)
    assert here.state == there.state


@pytest.mark.parametrize("filler", ["desktop", "laptop"])
@pytest.mark.parametrize("then", ["a turn on the laptop", "another branch", "a run that only receives"])
def test_a_refilled_repository_gets_the_work_whatever_came_after_it(encrypted, tmp_path, desktop, laptop, then, filler):
    there, here = clones(tmp_path, desktop, laptop)
    session = desktop.share("first")
    there.carry()
    there.turn(session, "git switch -qc fix; echo 1 > src/1.txt; git add src/1.txt; git commit -qm unpushed")
    work = there.state
    laptop.sync()
    if then == "a turn on the laptop":
        laptop.session(session).turn("only a question")
    elif then == "another branch":
        there.sh("git switch -q main")
        desktop.share("second")
    laptop.sync(), desktop.sync()
    one, other = [desktop, laptop][:: 1 if filler == "desktop" else -1]
    one.run("init", tmp_path / "new.git", "--create", "--refill")
    one.sync()
    other.run("init", tmp_path / "new.git")
    if then == "a run that only receives":
        desktop.run("sync", "--pull-only")
    desktop.sync()
    here.take(session)
    assert here.state == work
