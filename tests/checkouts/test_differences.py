"""Without carrying, the user and the model are told what the checkout lacks, and sessions find their worktree."""

import errno
import json
import shutil
from unittest import mock

import pytest

from session_sync.engine.cycle import Cycle
from tests.support.checkouts import Checkout, clones, notices_in
from tests.support.crashes import kill_this_process, killed_at
from tests.support.logs import APPEND, message, text_block
from tests.support.secrets import KEY
from tests.support.shares import hours_later

URL = "https://git.example.com/acme/billing.git"


@pytest.fixture
def both(key, tmp_path, desktop, laptop):
    there, here = clones(tmp_path, desktop, laptop)
    session = desktop.share("first")
    laptop.sync()
    return there, here, session


def edit_by_tool(path):
    result = message("tool", [text_block("Written.")], {"kind": "tool", "callId": "c"})
    return [
        ("tool/result", {"turn": 2, "step": 1, "message": result, "meta": {"path": str(path), "diffs": []}}, APPEND)
    ]


def folder_of(computer, session):
    return computer.session(session) and computer.session(session).header["cwd"]


def project(computer, folder, **remotes):
    (computer.root / folder).mkdir(parents=True, exist_ok=True)
    checkout = Checkout(computer, computer.root / folder)
    checkout.sh("git init -q; git commit -qm start --allow-empty")
    for name, url in remotes.items():
        checkout.sh(f"git remote add {name} {url}")
    return checkout


def test_work_left_behind_is_named_and_the_printed_commands_put_it_right(both, key, laptop, repository):
    there, here, session = both
    there.turn(
        session, "git switch -qc fix; git commit -qm wip --allow-empty; echo 7 >> src/a.txt; echo 1 > unsaid.txt"
    )
    said = laptop.sync()
    for told in (said.text, notices_in(laptop.session(session))[-1], laptop.run("status").text):
        assert "is on fix, and this checkout is on main" in told and "1 commit that it has not pushed" in told
        assert "changes in 2 files" in told and ("unsaid.txt" in told) == bool(key)
    assert not repository.holds("unsaid") and "Up to date" not in laptop.sync()
    commands = dict(line.split(" run: ") for line in said.out.splitlines() if " run: git" in line)
    there.sh(f"git add -A; git commit -qm done; {commands['On desktop, commit the changes to fix, and then']}")
    here.sh(commands["Here,"])
    assert here.differences(session) == "" and "Up to date" in laptop.sync()
    laptop.run("hook", "files", session.id, "take")
    assert "No difference" in notices_in(laptop.session(session))[-1]


def test_a_plain_repository_gets_the_names_that_the_conversation_has_until_it_is_purged(both, desktop, repository):
    there, here, session = both
    other = desktop.share("other")
    there.sh("echo x > spoken.txt")
    session.turn("write it", events=edit_by_tool(there / "spoken.txt"))
    desktop.sync(), here.computer.sync()
    assert "spoken.txt" in here.differences(session) and "1 file" in here.differences(other)
    here.computer.run("remove", session.id, "--purge", "--yes")
    assert not repository.holds("spoken")


def test_a_plain_repository_gets_no_name_from_a_turn_that_is_held(tmp_path, desktop, repository):
    [there] = clones(tmp_path, desktop)
    session = desktop.share("first")
    session.turn("harmless")
    there.sh("echo x > layoffs.txt; mkdir build; echo x > build/layoffs")
    session.turn(f"use {KEY}", events=[*edit_by_tool(there / "layoffs.txt"), *edit_by_tool(there / "build/layoffs")])
    desktop.sync(code=3)
    assert repository.holds("harmless") and not repository.holds("layoffs")


def test_the_printed_push_works_after_an_amend(both):
    there, here, session = both
    there.turn(session, "git switch -qc fix; git commit -qm a --allow-empty; git push -q origin fix")
    there.turn(session, "git commit -qm b --allow-empty --amend")
    there.sh(here.take(session, code=3).out.split("On desktop, run: ")[1].splitlines()[0])
    assert there.sh("git log -1 --format=%s origin/fix") == "b\n"


def test_it_says_that_it_cannot_tell_once_the_other_checkout_is_forgotten(both):
    there, here, session = both
    there.turn(session, "echo 1 > new.txt")
    with hours_later(31 * 24):
        assert "it is not known whether" in here.take(session)


def test_work_inside_a_submodule_is_a_difference_until_it_is_gone(key, tmp_path, desktop, laptop):
    there, _ = clones(tmp_path, desktop, laptop, kind="submodule")
    there.sh("git submodule -q update --init")
    there.turn(desktop.share("first"), "echo work > lib/new.c")
    assert ('"lib" (another git repository)' if key else "1 more file") in laptop.sync()
    there.sh("rm lib/new.c")
    desktop.sync()
    assert "Up to date" in laptop.sync()


def test_a_difference_outlasts_a_turn_and_stays_cleared_once_it_is_put_right(both, desktop, laptop):
    there, here, session = both
    there.turn(session, "echo 7 >> src/a.txt")
    laptop.sync()
    here.turn(session)
    assert "1 file" in here.differences(session) and "differs" not in desktop.sync()
    shutil.copy(there / "src/a.txt", here / "src")
    assert here.differences(session) == "" and "Up to date" in laptop.sync()
    here.sh("echo further >> src/a.txt")
    assert here.differences(session) == ""


def test_a_difference_clears_when_the_other_computer_discards_its_work(both, desktop, laptop):
    there, _, session = both
    there.turn(session, "echo 7 >> src/a.txt")
    assert "differs" in laptop.sync()
    there.sh("git checkout -q .")
    desktop.sync()
    assert "Up to date" in laptop.sync()


def test_a_merged_branch_is_no_difference(both, laptop):
    there, here, session = both
    there.turn(session, "git switch -qc fix; git commit -qm fix --allow-empty; git push -q origin fix")
    assert "lacks desktop's commit" in laptop.sync()
    here.sh("git fetch -q; git merge -q --no-ff origin/fix -m merged")
    assert here.differences(session) == ""


def test_a_branch_that_was_squashed_and_deleted_is_no_difference(both, desktop, laptop):
    there, here, session = both
    there.turn(session, "git switch -qc fix; git commit -qm fix --allow-empty; git push -q origin fix")
    desktop.sync(), desktop.sync()
    there.sh(
        "git switch -q main; git commit -qm squashed --allow-empty; git push -q origin main :fix; git branch -D fix"
    )
    desktop.sync(), here.sh("git pull -q"), laptop.sync()
    assert here.differences(session) == ""


def test_an_ignored_file_that_the_session_edited_is_named(both, desktop, laptop):
    _, here, session = both
    send_a_turn_that_writes_an_ignored_file(both, desktop)
    assert 'missing here: "build/settings"' in laptop.sync()
    here.sh("mkdir build; echo x > build/settings")
    assert here.differences(session) == ""


def send_a_turn_that_writes_an_ignored_file(both, desktop):
    there, _, session = both
    there.sh("mkdir build; echo x > build/settings")
    session.turn("write it", events=edit_by_tool(there / "build/settings"))
    desktop.sync()


def test_a_difference_is_told_although_the_receiving_run_was_killed(both, desktop, laptop):
    _, here, session = both
    send_a_turn_that_writes_an_ignored_file(both, desktop)
    with mock.patch.object(Cycle, "_record_received", kill_this_process):
        assert killed_at(None, laptop, "sync")
    assert laptop.session(session).prompts == ["first", "write it"]
    laptop.sync()
    assert 'missing here: "build/settings"' in here.differences(session)
    assert [each["host"] for each in laptop.json("logs", session.id)["records"]].count("laptop") == 2


@pytest.mark.parametrize("step", ["session_sync.git.tree.Tree.push", "session_sync.engine.cycle.update_sidebar"])
def test_what_was_received_is_reported_although_a_disk_then_filled_up(both, desktop, laptop, step):
    _, here, session = both
    send_a_turn_that_writes_an_ignored_file(both, desktop)
    with mock.patch(step, side_effect=OSError(errno.ENOSPC, "No space left on device")):
        output = laptop.sync(code=1)
    assert "disk is full" in output and 'missing here: "build/settings"' in output
    assert laptop.states() == {session.id: "synced"} and "build/settings" in here.differences(session)


@pytest.mark.parametrize("how", ["changed directory", "edited"])
def test_work_in_a_sibling_worktree_is_named(both, desktop, laptop, how):
    there, _, session = both
    there.sh("git worktree add -qb late-fees ../side; echo x > ../side/fees.py")
    side = (there / "../side").resolve()
    moved = [("working-directory/change", {"cwd": str(side)})]
    session.turn("on the side", events=edit_by_tool(side / "fees.py") if how == "edited" else moved)
    desktop.sync()
    said = laptop.sync()
    assert "late-fees" in said and "1 file" in said


@pytest.mark.parametrize("lacking", ["desktop", "laptop"])
def test_without_git_it_says_that_it_cannot_tell(both, desktop, laptop, lacking):
    there, _, session = both
    there.sh("echo 7 >> src/a.txt")
    {"desktop": desktop, "laptop": laptop}[lacking].environment["PATH"] = "/nowhere"
    session.turn("second")
    desktop.sync()
    said = laptop.sync()
    assert ("could not ask git" if lacking == "desktop" else "git is not installed") in said
    assert laptop.session(session).prompts[-1] == "second"


def test_a_session_arrives_in_the_worktree_of_its_branch_or_else_the_main_one(desktop, laptop, repository):
    there, here = project(desktop, "billing", origin=URL), project(laptop, "billing", origin=URL)
    there.sh("git worktree add -q ../hotfix; git worktree add -q ../only-there")
    here.sh("git worktree add -qb hotfix ../urgent; git worktree add -q ../only-here")
    laptop.register("only-here", laptop.root / "only-here")
    sessions = [desktop.share(name, cwd=desktop.root / name) for name in ("hotfix", "billing", "only-there")]
    laptop.sync()
    expected = [str(laptop.root / name) for name in ("urgent", "billing", "billing")]
    assert [folder_of(laptop, each) for each in sessions] == expected and len(repository.table("projects")) == 1
    assert "billing, in ~/urgent" in laptop.run("status")
    assert expected[0] in json.dumps(laptop.registry)


def test_a_bare_clones_container_gets_no_session(desktop, laptop):
    there = project(desktop, "billing", origin=URL)
    session = desktop.share("first", cwd=there.folder)
    (laptop.root / "src/billing").mkdir(parents=True)
    Checkout(laptop, laptop.root / "src/billing").sh(f"""
        git clone -q --bare {there.folder} .bare; echo 'gitdir: ./.bare' > .git
        git remote set-url origin {URL}; git worktree add -q main main
    """)
    laptop.run("workspace", "scan", laptop.root / "src", "--yes")
    laptop.sync()
    assert folder_of(laptop, session) == str(laptop.root / "src/billing/main")


ALIAS = {"origin": "git@work:acme/billing.git"}
FORK = {"origin": "https://git.example.com/me/billing.git", "upstream": URL}


@pytest.mark.parametrize("remotes", [ALIAS, FORK], ids=["alias", "fork"])
@pytest.mark.parametrize("is_on_the_sender", [False, True])
def test_a_project_is_recognised_under_any_spelling(desktop, laptop, repository, remotes, is_on_the_sender):
    special, ordinary = (desktop, laptop) if is_on_the_sender else (laptop, desktop)
    (special.root / ".ssh").mkdir()
    (special.root / ".ssh/config").write_text("Host work\n  HostName git.example.com\n")
    project(special, "src/billing", **remotes), project(ordinary, "src/billing", origin=URL)
    session = desktop.share("first", cwd=desktop.root / "src/billing")
    assert "is a checkout of git.example.com/" in laptop.sync()
    laptop.run("workspace", "scan", laptop.root / "src", "--yes")
    answer = laptop.share("second", cwd=laptop.root / "src/billing")
    desktop.sync()
    assert folder_of(laptop, session) and folder_of(desktop, answer) and len(repository.table("projects")) == 1


def test_two_projects_from_one_template_stay_apart(desktop, laptop):
    session = desktop.share("first", cwd=project(desktop, "one", origin=f"{URL}1", upstream=URL).folder)
    laptop.register("two", project(laptop, "two", origin=f"{URL}2", upstream=URL).folder).sync()
    assert not folder_of(laptop, session)


def test_a_session_that_two_folders_fit_arrives_once_one_is_gone(desktop, laptop):
    session = desktop.share("first", cwd=project(desktop, "billing", origin=URL).folder)
    for name in ("one", "two"):
        laptop.register(name, project(laptop, name, origin=URL).folder)
    for _ in range(3):
        assert "several workspaces" in laptop.sync()
    shutil.rmtree(laptop.root / "one")
    laptop.sync()
    assert folder_of(laptop, session) == str(laptop.root / "two")


def test_a_new_rule_covers_worktrees_and_subfolders_and_an_old_one_names_what_it_skips(tmp_path, desktop):
    [there] = clones(tmp_path, desktop)
    assert "subfolders, and the project's other worktrees" in desktop.run("add", "--workspace", "demo", "--follow")
    selection = desktop.own / "selection.json"
    saved = json.loads(selection.read_text())
    del saved["repositories"][0]["project_rules"]
    selection.write_text(json.dumps(saved))
    there.sh("git worktree add -q ../hotfix; git init -q other-project")
    covered = [desktop.chat("a", cwd=(there / name).resolve()) for name in ("src", "../hotfix", "../hotfix/docs")]
    desktop.chat("b", cwd=there / "other-project")
    desktop.sync()
    said = desktop.run("status")
    assert not desktop.states() and "skips the sessions in ~/code/demo/src, ~/code/hotfix and" in said
    desktop.run(*said.out.split("To cover those too: session-sync ")[1].splitlines()[0].split())
    there.sh("git worktree add -q ../later")
    covered.append(desktop.chat("c", cwd=(there / "../later").resolve()))
    desktop.sync()
    assert desktop.states().keys() == {each.id for each in covered}
