"""Turns, titles, marks and placement between two machines."""

import json
import shutil
import unicodedata
from unittest import mock

import pytest

from session_sync.harness.format.scanner import Scanner
from tests.support.harness import NOTICE
from tests.support.logs import FULL_ACCESS, line
from tests.support.machines import snapshot
from tests.support.plugin import check_format, key_of


def notices(session):
    return sum(NOTICE in json.dumps(row) for row in session.rows)


def test_only_picked_sessions_leave(desktop, repository):
    private, picked = desktop.chat("private matter"), desktop.share("public matter")
    assert repository.selected() == {picked.id}
    assert not repository.holds("private matter") and not repository.holds(private.id)
    check_format(repository.files())
    repository.fsck()


def test_a_first_run_only_adopts(desktop, computer, repository):
    session = desktop.share("one")
    laptop = computer("laptop").join(repository)
    laptop.chat("mine")
    laptop.sync()
    assert repository.selected() == {session.id}
    assert laptop.states() == {session.id: "synced"}
    assert laptop.session(session).header["cwd"] == str(laptop.project)


def test_an_idle_run_changes_nothing(synced, desktop, laptop, repository):
    tip, before = repository.tip, snapshot(laptop.home)
    assert "Up to date (1 session)" in laptop.sync()
    assert desktop.sync("--quiet").text == ""
    assert repository.tip == tip and snapshot(laptop.home) == before


def test_a_dry_run_prints_the_plan_and_changes_nothing(synced, desktop, laptop, repository):
    synced.turn("third")
    desktop.sync()
    laptop.run("add", laptop.chat("new").id, "--no-sync")
    tip, before = repository.tip, snapshot(laptop.home) | {"selection": (laptop.own / "selection.json").read_bytes()}
    output = laptop.sync("--dry-run")
    assert "Would receive" in output and "1 turn from desktop" in output and "Would send" in output
    assert repository.tip == tip
    assert snapshot(laptop.home) | {"selection": (laptop.own / "selection.json").read_bytes()} == before


def test_pull_only_never_pushes_and_records_the_pull_later(synced, desktop, laptop, repository):
    synced.turn("third")
    desktop.sync()
    laptop.run("add", laptop.chat("new").id, "--no-sync")
    tip = repository.tip
    laptop.sync("--pull-only")
    assert repository.tip == tip and laptop.session(synced).prompts[-1] == "third"
    laptop.sync()
    newest = laptop.json("logs", synced.id)["records"][0]
    assert (newest["host"], newest["direction"], newest["events"]) == ("laptop", "pull", 8)


def test_each_switch_leaves_one_notice(synced, desktop, laptop):
    for prompt in ("third", "fourth"):
        synced.turn(prompt)
        desktop.sync()
        laptop.session(synced).view()
        laptop.sync()
    assert notices(laptop.session(synced)) == 1 and notices(synced) == 0


def test_no_notice_before_a_system_prompt(desktop, laptop):
    session = desktop.chat()
    session.append(("turn/start", {"turn": 1}), ("turn/end", {"turn": 1, "reason": {"kind": "error"}}))
    desktop.run("add", session.id)
    laptop.sync()
    assert notices(laptop.session(session)) == 0


def test_rows_travel_as_they_are_and_ranges_are_spelled_out(desktop, laptop, repository):
    session = desktop.chat("half an emoji \ud83d, a separator \u2028 and \x85")
    session.turn("ranged", events=[("todo/write", {"todos": []}, {"sourceEventSeqs": [[7, 9], 14]})])
    desktop.run("add", session.id)
    laptop.sync()
    sent = [each.replace(b"[[7,9],14]", b"[7,8,9,14]") for each in session.lines()[1:]]
    assert laptop.session(session).lines()[1 : len(sent) + 1] == sent
    laptop.session(session).turn("more")
    laptop.sync()
    desktop.sync()
    assert session.prompts[-1] == "more"
    check_format(repository.files())


def test_other_spelling_of_the_same_rows_is_no_conflict(synced, desktop, laptop, repository):
    def respell(data):
        rows = [json.dumps(json.loads(row)).encode() for row in data.splitlines()]
        return b"\r\n\n".join([*rows, b""])

    repository.rewrite(repository.path_of(synced), respell)
    synced.turn("third")
    desktop.sync()
    laptop.sync()
    assert laptop.session(synced).prompts == ["first", "second", "third"]


def test_a_torn_last_frame_is_left_out_and_never_appended_to(synced, desktop, laptop):
    whole = synced.path.read_bytes()
    synced.begin_turn("torn")
    synced.path.write_bytes(synced.path.read_bytes()[: len(whole) + 20])
    assert "Up to date" in desktop.sync()
    laptop.session(synced).turn("third")
    laptop.sync()
    desktop.sync()
    assert synced.prompts == ["first", "second", "third"]


def test_a_turn_that_ends_in_a_torn_frame_is_kept(synced, desktop, laptop):
    torn = laptop.session(synced).turn("on the laptop")
    torn.path.write_bytes(torn.path.read_bytes()[:-2])
    synced.turn("on the desktop")
    desktop.sync()
    [split] = [event["split"] for event in laptop.json("sync")["events"] if event["kind"] == "split"]
    assert laptop.session(split["new"]).prompts[-1] == "on the laptop"


def test_a_grown_log_costs_only_its_new_frames(desktop, repository):
    session = desktop.chat()
    for number in range(12):
        session.turn(f"turn {number}", "".join(map(str, (hash((number, each)) for each in range(8000)))))
    desktop.run("add", session.id)
    session.turn("new")
    with mock.patch.object(Scanner, "feed", autospec=True, side_effect=Scanner.feed) as feed:
        desktop.sync()
    assert repository.prompts(session)[-1] == "new"
    assert 0 < sum(len(call.args[1]) for call in feed.call_args_list) < len(session.rows) / 6


def test_displaced_rows_are_saved_and_reported(synced, desktop, laptop):
    laptop.session(synced).append(("feedback/record", {"text": "well done"}))
    synced.turn("third")
    desktop.sync()
    [event] = [each for each in laptop.json("sync")["events"] if each["kind"] == "displaced"]
    with open(event["path"]) as saved:
        assert [json.loads(row)["type"] for row in saved] == ["feedback/record"]


def test_permissions_stay_what_they_were_on_each_machine(desktop, laptop):
    session = desktop.share("first", permissions=FULL_ACCESS)
    child = session.delegate("errand", permissions=FULL_ACCESS)
    desktop.sync()
    laptop.sync()
    assert laptop.session(session).last("sandbox/mode") == {"mode": "workspace-write"}
    assert laptop.session(session).last("approval/policy") == {"policy": "ask"}
    assert laptop.session(child).last("sandbox/mode") == {"mode": "workspace-write"}
    assert notices(laptop.session(child)) == 0

    laptop.session(session).set_permissions("read-only", "ask").turn("careful")
    laptop.sync()
    desktop.sync()
    assert session.last("sandbox/mode") == {"mode": "danger-full-access"}
    session.turn("bold")
    desktop.sync()
    laptop.sync()
    assert laptop.session(session).last("permission/preset") == {"preset": "read-only"}


def test_an_import_shows_in_its_workspace_with_its_title(desktop, computer, repository):
    session = desktop.share("修复退款重试")
    laptop = computer("laptop").register("demo", desktop.root.parent / "elsewhere")
    laptop.run("init", repository)
    laptop.sync()
    [workspace] = laptop.registry["tables"]["workspaces"].values()
    assert workspace["sessionIds"] == [session.id] and workspace["path"] == laptop.session(session).header["cwd"]
    record = json.loads((laptop.home / f"storages/session_projcache/sessions/{session.id}.json").read_text())["record"]
    assert record["rows"]["title"] == {"ver": 1, "seq": -1, "val": "修复退款重试"}
    assert record["identity"]["createdAt"] == session.header["createdAt"]


def test_a_session_waits_for_exactly_one_workspace_of_its_name(desktop, computer, repository):
    session = desktop.share("one")
    laptop = computer("laptop")
    laptop.run("init", repository)
    assert 'no workspace here is called "demo"' in laptop.sync()
    laptop.register("demo", laptop.root / "a").register("demo", laptop.root / "b").sync()
    [waiting] = laptop.json("pending")["pending"]
    assert (waiting["reason"], waiting["sessions"][0]["id"]) == ("several-workspaces", session.id)
    assert laptop.session(session) is None
    laptop.run("workspace", "add", laptop.root / "b", "--name", "demo")
    laptop.sync()
    assert laptop.session(session).header["cwd"] == str(laptop.root / "b")


def test_a_missing_folder_keeps_a_session_pending_until_it_is_back(desktop, laptop):
    session = desktop.share("one")
    laptop.project.rmdir()
    assert "is missing" in laptop.sync()
    laptop.project.mkdir()
    laptop.sync()
    assert laptop.session(session)


def test_workspace_names_match_however_they_are_composed(desktop, laptop, repository):
    folder = desktop.root / "我的 café~🙂"
    folder.mkdir()
    session = desktop.share("one", cwd=folder)
    laptop.register(unicodedata.normalize("NFD", f" {folder.name} "), laptop.root / "我的 项目/a~b🙂").sync()
    assert laptop.session(session).path.parents[1].name.endswith("-~6211~7684~0020~9879~76EE-a~007Eb~D83D~DE42--")
    assert f"workspaces/{key_of(folder.name)}/manifest.json" in repository.files()


def test_a_rename_travels_without_a_turn_and_the_later_push_wins(synced, desktop, laptop, repository):
    synced.rename("From the desktop")
    desktop.sync()
    assert "Renamed" in laptop.sync() and laptop.session(synced).title == "From the desktop"
    synced.rename("Earlier")
    laptop.session(synced).rename("first")
    for each in (desktop, laptop, desktop):
        each.sync()
    assert synced.title == laptop.session(synced).title == "first"
    assert len(repository.prompts(synced)) == 2


def test_a_title_waits_for_the_lock_and_is_not_mistaken_for_an_edit(synced, desktop, laptop):
    synced.rename("New name")
    desktop.sync()
    with laptop.session(synced).locked() as session:
        laptop.sync()
        session.turn("third")
        laptop.sync()
    for each in (laptop, desktop):
        each.sync()
        assert each.session(synced).title == "New name"


def test_archiving_keeps_the_turns_and_archives_everywhere(synced, desktop, laptop, repository):
    desktop.register().archive(synced)
    laptop.register()
    desktop.sync()
    assert repository.selected() == set() and repository.prompts(synced) == ["first", "second"]
    assert "Archived" in laptop.sync()
    assert laptop.archived == {synced.id} and laptop.session(synced).prompts == ["first", "second"]
    assert laptop.states() == {}
    check_format(repository.files())


def test_a_new_remote_unarchives_nothing(synced, desktop, tmp_path):
    desktop.register().archive(synced)
    desktop.sync()
    desktop.run("init", tmp_path / "new.git", "--create")
    desktop.sync()
    assert desktop.archived == {synced.id}


def test_a_session_archived_while_damaged_can_be_unarchived(synced, desktop, repository):
    whole = synced.path.read_bytes()
    synced.path.write_bytes(whole + b"not a zstd frame")
    desktop.register().archive(synced)
    assert "Damaged" in desktop.sync(code=3)
    synced.path.write_bytes(whole)
    desktop.sync()
    assert repository.selected() == set()
    desktop.archive(synced, False)
    desktop.sync()
    assert repository.selected() == {synced.id}


def test_archive_marks_do_not_cross_between_sessions_with_one_id(desktop, laptop, repository):
    desktop.register().share("the picked one", id="job")
    laptop.register().chat("something private", id="job")
    for archived in (False, True, False):
        laptop.archive("job", archived)
        laptop.sync(code=3)
    assert repository.selected() == {"job"}
    desktop.archive("job")
    desktop.sync()
    laptop.sync()
    assert laptop.archived == set()


def test_losing_the_registry_is_not_unarchiving(synced, desktop, repository):
    desktop.register().archive(synced)
    desktop.sync()
    desktop.registry_file.write_text("{")
    assert "workspace list" in desktop.sync()
    desktop.registry_file.unlink()
    desktop.sync()
    assert repository.selected() == set()


@pytest.mark.parametrize("lost", ["state.json", "selection.json", "cache", "."])
def test_losing_our_own_files_removes_nothing(synced, desktop, repository, lost):
    (shutil.rmtree if (desktop.own / lost).is_dir() else type(desktop.own).unlink)(desktop.own / lost)
    desktop.environment["SESSION_SYNC_REMOTE"] = str(repository)
    synced.turn("third")
    desktop.sync()
    assert repository.prompts(synced) == ["first", "second", "third"]


def test_a_session_that_merely_has_the_same_id_is_left_alone(desktop, laptop, repository):
    desktop.share("the picked one", id="nightly")
    other = laptop.chat("something private", "and longer", id="nightly")
    assert "different session" in laptop.sync(code=3)
    laptop.run("add", "nightly", code=3)
    assert not repository.holds("something private") and other.prompts == ["something private", "and longer"]


@pytest.mark.parametrize("id", ["nightly triage/中", ".git", "-x", "0b7f3c1e-52aa-4d0c-9a31-6f2f7d1c0e11"])
def test_ids_that_the_plugin_rejects_live_under_extras(desktop, laptop, repository, id):
    session = desktop.register().share("one", id=id)
    laptop.register().sync()
    assert laptop.session(id).prompts == ["one"]
    assert json.loads(repository.files()["sync.json"])["entries"] == []
    desktop.archive(id)
    desktop.sync()
    laptop.sync()
    assert laptop.archived == {id} and repository.states() == {id: "archived"}
    laptop.archive(id, False)
    laptop.sync()
    assert repository.selected() == {session.id}
    check_format(repository.files())
    repository.fsck()


def test_twenty_records_are_kept(synced, desktop):
    for number in range(22):
        synced.turn(str(number))
        desktop.sync()
    records = desktop.json("logs", synced.id, "--limit", 50)["records"]
    assert len(records) == 20 and records[0]["events"] == len(synced.rows)


def test_the_journal_keeps_three_days(synced, desktop):
    old = desktop.own / "journal" / "sync-2020-01-01.jsonl"
    old.write_bytes(line({"time": "2020-01-01T00:00:00.000Z", "kind": "success", "duration_ms": 1}))
    synced.turn("third")
    desktop.sync()
    assert desktop.json("logs", "--limit", 1)["runs"][0]["events"] == {"sent": [synced.id]}
    assert not old.exists()


def test_cleanup_keeps_the_newest_commits_and_frees_the_rest(synced, desktop, laptop, repository):
    gone = desktop.share("removed long ago")
    desktop.run("remove", gone.id)
    for prompt in ("third", "fourth"):
        synced.turn(prompt)
        desktop.sync()
    files = repository.files()
    desktop.run("cleanup", "--keep", 2)
    assert repository.commits == 2 and repository.files() == files and not repository.holds("removed long ago")
    assert "Nothing to cut" in desktop.run("cleanup", "--keep", 2)
    laptop.sync()
    assert laptop.session(synced).prompts[-1] == "fourth"
    repository.fsck()


def test_cleanup_runs_when_due_and_not_again(synced, desktop, repository):
    desktop.run("config", "set", "cleanup.keep_commits", 1)
    desktop.run("config", "set", "cleanup.enabled", "true")
    desktop.sync()
    assert repository.commits == 1 and desktop.json("status")["last_cleanup"]
    synced.turn("third")
    desktop.sync()
    assert repository.commits == 2


def test_a_pull_is_recorded_with_the_time_at_which_it_happened(synced, desktop, laptop):
    synced.turn("third")
    desktop.sync()
    laptop.sync("--pull-only")
    laptop.session(synced).turn("fourth")
    laptop.sync()
    assert [each["direction"] for each in laptop.json("logs", synced.id)["records"][:3]] == ["push", "pull", "push"]
