"""The command line itself: arguments, output, exit codes and bad input."""

import fcntl
import json
import signal
import stat

import pytest

from session_sync import __version__
from session_sync.cli.app import COMMANDS
from tests.support.machines import at_a_terminal, snapshot
from tests.support.pseudo_locale import checked_for_english
from tests.support.repository import git
from tests.support.servers import wait_until
from tests.support.shares import Shared


def test_version_help_and_completion(desktop):
    assert desktop.run("--version").out == f"session-sync {__version__}\n"
    for name in COMMANDS:
        assert name in desktop.run("--help") and "Usage: session-sync" in desktop.run(name, "--help")
    desktop.run("snyc", code=2)
    desktop.environment |= {
        "_SESSION_SYNC_COMPLETE": "complete_bash",
        "COMP_WORDS": "session-sync sync --d",
        "COMP_CWORD": "2",
    }
    assert desktop.spawn().out.split() == ["--dry-run"]


def test_an_idle_run_loads_neither_typer_nor_pydantic(synced, desktop):
    desktop.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    imports = desktop.spawn("sync", "--quiet").err
    assert "session_sync.engine.idle" in imports and "typer" not in imports and "pydantic" not in imports


def test_init_without_a_remote_makes_a_local_one(computer):
    alone = computer("alone")
    assert "session-sync init" in alone.sync(code=1)
    assert "The repository is empty" in alone.run("init")
    session = alone.share("one")
    del alone.environment["DSH_HOME"]
    alone.environment["HOME"] = "/nonexistent"
    assert alone.states() == {session.id: "synced"}


def test_the_environment_makes_init_unnecessary(synced, computer, repository):
    ci = computer("ci")
    ci.environment |= {"SESSION_SYNC_REMOTE": str(repository), "SESSION_SYNC_HOST": "ci"}
    assert 'no workspace here is called "demo"' in ci.sync("--pull-only", "--require", "first", code=1)
    ci.run("workspace", "add", ci.project)
    ci.sync("--pull-only", "--require", "first")
    ci.session(synced).turn("from ci")
    ci.sync("--pull-only", "--require", synced.id, code=1)
    ci.sync("--require", synced.id)
    assert ci.json("sync", "--require", "no such thing", code=1)["error"]["code"] == "required-session"
    assert ci.json("logs", synced.id)["records"][0]["host"] == "ci"


def test_require_speaks_for_its_session_alone(synced, desktop):
    held = desktop.chat("sk-" + "9f8e7d6c5b4a" * 3)
    desktop.run("add", held.id, code=3)
    desktop.sync("--require", synced.id)
    desktop.sync("--require", held.id, code=1)
    desktop.sync("--require", desktop.chat("unselected").id, code=1)


def test_files_go_where_platformdirs_says_and_are_private(computer, repository):
    user = computer("user")
    del user.environment["SESSION_SYNC_HOME"]
    user.join(repository).share("one")
    ours = [path for path in user.root.rglob("*") if path.is_file() and "session-sync" in path.parts]
    assert {"settings.json", "state.json", "selection.json"} <= {path.name for path in ours}
    assert {stat.S_IMODE(path.stat().st_mode) for path in ours} == {0o600}


def test_sessions_are_found_by_pieces_of_ids_and_titles(desktop, repository):
    refund, tests = desktop.chat("修复退款重试"), desktop.chat("Refund webhook tests")
    desktop.chat("Refund policy")
    child = tests.delegate("errand")
    assert "matches 2 sessions" in desktop.run("add", "refund", code=1)
    assert "session-sync list" in desktop.run("add", refund.id, "nothing like it", code=1)
    assert tests.id[8:16] in desktop.run("add", child.id, code=1)
    desktop.run("add", code=2)
    assert repository.states() == {}
    desktop.run("add", "退款", tests.id[12:21])
    assert repository.selected() == {refund.id, tests.id}


def test_add_last_and_workspace(desktop, repository):
    older, other = desktop.chat("older"), desktop.chat("other", cwd=desktop.root)
    desktop.chat(cwd=desktop.root)  # The blank session that loading the page makes.
    desktop.run("add", "--last")
    assert repository.selected() == {other.id}
    desktop.run("add", "--workspace", "demo")
    desktop.chat("later")
    desktop.sync()
    assert repository.selected() == {older.id, other.id}
    desktop.run("add", "--workspace", "nowhere", code=1)


def test_list_shows_sessions_without_their_subagents(desktop):
    parent = desktop.share("周报草稿")
    parent.delegate("errand")
    desktop.sync()
    for number in range(21):
        desktop.chat(f"chat {number}")
    assert "Newest 20" in desktop.run("list") and len(desktop.json("list")["sessions"]) == 22
    header, row = desktop.run("list", "周报").out.splitlines()
    assert header.split() == ["ID", "ACTIVE", "SIZE", "SYNC", "WORKSPACE", "TITLE"]
    assert row.split()[0] == parent.id[8:16] and row.split()[-3:] == ["synced", "demo", "周报草稿"]


def test_status_knows_of_unsent_turns_without_the_remote(synced, desktop, repository):
    repository.path.rename(repository.path.with_name("gone"))
    synced.turn("third")
    [session] = desktop.json("status")["sessions"]
    assert (session["id"], session["title"], session["workspace"]) == (synced.id, "first", "demo")
    assert session["state"] == "ahead" and "1 turn to send" in desktop.run("status", "first")


def test_a_terminal_gets_a_tree_and_titles_stay_text(desktop):
    desktop.share("[red]\x1b]0;owned\x07\nnext line")
    for command in ("status", "list"):
        shown = at_a_terminal(desktop, command)
        assert "\x1b[" in shown and "[red]" in shown and "\x1b]" not in shown and "\x07" not in shown
        assert "\x1b" not in desktop.run(command).text
    assert "└──" in at_a_terminal(desktop, "status")


def test_config_checks_what_it_is_given(desktop):
    desktop.run("config", "set", "cleanup.period_hours", " 12 ")
    assert desktop.run("config", "get", "cleanup.period_hours").out == "12\n"
    before = snapshot(desktop.own)
    for name, value in [("cleanup.keep_commits", "0"), ("enabled", "maybe"), ("branch", "a..b"), ("nope", "1")]:
        desktop.run("config", "set", name, value, code=2)
    assert snapshot(desktop.own) == before


def test_nothing_moves_while_switched_off(desktop, repository):
    desktop.run("config", "set", "enabled", "false")
    assert "switched off" in desktop.run("add", desktop.chat("one").id)
    assert repository.states() == {}
    desktop.run("config", "set", "enabled", "true")
    assert "Sent" in desktop.sync()


def test_workspaces_can_be_listed_and_removed(desktop):
    assert desktop.json("workspace", "list")["workspaces"][0]["name"] == "demo"
    desktop.run("workspace", "add", desktop.root / "absent", code=1)
    desktop.run("workspace", "remove", desktop.project)
    assert desktop.json("workspace", "list")["workspaces"] == []


@pytest.mark.parametrize(
    "address",
    [
        "htps://me:hunter2@127.0.0.1/a.git",
        "https://me:hunter2@127.0.0.1/a.git",
        "https:/me:hunter2@127.0.0.1/a.git",
        "https://127.0.0.1:port/hunter2.git",
        "me:hunter2@127.0.0.1:a.git",
        "ssh://-oProxyCommand=hunter2/a.git",
        "127.0.0.1:--hunter2",
        "https://127.0.0.1/a.git?token=hunter2",
    ],
)
def test_a_bad_address_is_refused_without_being_repeated(computer, address):
    user = computer("user")
    output = user.run("init", "--", address, code=2)
    assert "address" in output and "hunter2" not in output and not user.own.exists()


def test_unusable_folders_are_refused(computer, tmp_path):
    user = computer("user")
    assert "no git repository" in user.run("init", tmp_path / "absent", code=1)
    git(tmp_path, "init", "-q", "checked-out")
    assert "work tree" in user.run("init", tmp_path / "checked-out", code=1)
    git(tmp_path, "init", "-q", "--bare", "--object-format=sha256", "modern.git")
    assert "SHA-256" in user.run("init", tmp_path / "modern.git", code=1)
    assert "not empty" in user.run("init", tmp_path / "checked-out", "--create", code=1)
    assert not (user.own / "settings.json").exists()


def test_a_new_repositorys_readme_is_fine_and_kept(computer, repository):
    with repository.checkout() as clone:
        (clone / "README.md").write_text("# sessions")
    computer("user").join(repository).share("one")
    assert repository.files()["README.md"] == b"# sessions"


@pytest.mark.parametrize("name", ["state.json", "selection.json", "settings.json"])
@pytest.mark.parametrize(
    "content", [b"", b"\xff\x00{", b'{"version": 1, "remote": []}', b'{"version": 9}', b"[]", b'{"last_cleanup": "x"}']
)
def test_a_corrupt_file_of_ours_is_named_and_changes_nothing(synced, desktop, repository, name, content):
    synced.turn("third")
    (desktop.own / name).write_bytes(content)
    tip = repository.tip
    output = desktop.sync(code=1)
    assert name in output and "elete" in output
    assert repository.tip == tip and (desktop.own / name).read_bytes() == content


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_as_an_editor_saves_them(desktop, encoding):
    path = desktop.own / "settings.json"
    path.write_bytes(
        json.dumps(json.loads(path.read_text()) | {"host": "书房"}, ensure_ascii=False, indent="\t")
        .replace("\n", "\r\n")
        .encode(encoding)
    )
    assert desktop.json("config", "get", "host") == {"host": "书房"}


def test_one_run_at_a_time(desktop, repository):
    session = desktop.chat("one")
    with (desktop.own / "run.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        desktop.sync(code=4)
        desktop.run("add", session.id, "--no-sync")
    desktop.sync()
    assert repository.selected() == {session.id}


def test_a_killed_run_leaves_no_lock(computer, repository, https):
    user = computer("user")
    user.environment |= https.environment()
    user.join(https.url(repository))
    https.meter.reset()
    https.stalls = True
    with user.start("sync") as process:
        wait_until(lambda: https.meter.connections)
        user.sync("--dry-run", code=4)
        process.send_signal(signal.SIGKILL)
    https.stalls = False
    user.sync()


def test_sending_a_turn_loads_no_pydantic(synced, desktop):
    synced.turn("third")
    desktop.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    output = desktop.spawn("sync")
    assert "Sent" in output.out and "engine.cycle" in output.err and "pydantic" not in output.err


def test_list_and_status_agree(synced, desktop):
    synced.turn("third")
    assert desktop.json("list")["sessions"][0]["state"] == desktop.states()[synced.id] == "ahead"


def test_a_fault_in_a_local_log_does_not_blame_the_repository(synced, desktop):
    synced.path.write_bytes(b"not a log")
    assert desktop.json("show", synced.id, code=1)["error"]["code"] == "damaged"


@pytest.mark.parametrize("name", ["health", "timer"])
def test_no_file_of_ours_is_reset_silently(synced, desktop, name):
    (desktop.own / f"{name}.json").write_text("{")
    assert desktop.json("status", code=1)["error"]["code"] == f"{name}-unreadable"
    assert ("The file was replaced" in desktop.sync()) == (name == "health")


def test_every_command_that_syncs_serves_shares_and_tells_of_problems(desktop, relay, computer, tmp_path):
    desktop.run("config", "set", "on_problem", f"cat > {tmp_path}/heard")
    Shared(desktop, desktop.chat("shared"), relay).join(computer("ada"))
    assert "asks to join" in desktop.run("add", desktop.chat("first").id)
    assert "asks to join" in checked_for_english((tmp_path / "heard").read_text())
