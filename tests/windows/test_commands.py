"""Paths, names, consoles and open files, as Windows has them."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest

from session_sync.harness.home import web_host
from session_sync.i18n.commands import own_command
from session_sync.system.locks import harness_lock
from session_sync.system.native import shell
from session_sync.system.processes import find_program, run_captured
from tests.support.harness import png
from tests.support.logs import attachment_path, escape
from tests.support.machines import CHECKOUT, snapshot


def test_the_demo():
    shown = subprocess.run(
        [sys.executable, "-c", "import demo; demo.main()"],
        cwd=CHECKOUT / "contrib",
        capture_output=True,
        text=True,
    )
    assert shown.stdout.count("up to date") == 2, shown.stdout + shown.stderr


def test_a_sessions_whole_life_in_a_folder(key, synced, desktop, laptop, repository, monkeypatch):
    monkeypatch.setattr("session_sync.git.folder.superseded._MOST_VERSIONS", 5)
    synced.turn("look", blocks=[synced.attach(png()), synced.attach(b"a\r\nb\x1a", "报告.txt")]).delegate("errand")
    laptop.session(synced).turn("parted")
    desktop.sync()
    laptop.sync(code=3)
    laptop.run("resolve", synced.id)
    assert attachment_path(laptop.home, b"a\r\nb\x1a", "报告.txt").read_bytes() == b"a\r\nb\x1a"
    (elsewhere := laptop.root / "我的 项目").mkdir()
    laptop.run("workspace", "move", laptop.project, elsewhere)
    assert laptop.session(synced).header["cwd"] == str(elsewhere) and "errand" in laptop.run(
        "show", synced.id, "--full"
    )
    laptop.run("show", synced.id, "--html", laptop.root / "page.html")
    laptop.run("cleanup", "--keep", 2)
    laptop.run("remove", synced.id, "--purge", "--yes")
    assert repository.commits == 1 and not repository.holds("errand")
    desktop.run(*(["key", "rotate"] if key else ["encrypt"]), "--yes")
    assert not repository.holds("parted")
    for command in (
        ["list"],
        ["status"],
        ["logs"],
        ["pending"],
        ["doctor"],
        ["workspace", "list"],
        ["uninstall", "--yes"],
    ):
        desktop.run(*command)


@pytest.mark.parametrize(
    "spelling", [str, lambda path: path.as_posix(), lambda path: path.as_uri(), lambda path: f"\\\\?\\{path}"]
)
def test_a_drive_is_no_ssh_host(computer, repository, spelling):
    assert computer("user").join(spelling(repository.path)).share("one").id in repository.selected()


def test_a_long_chinese_path(desktop, computer, repository):
    session, deep = desktop.share("one"), computer("deep")
    (folder := deep.root / ("很长的项目名称" * 4) / "demo").mkdir(parents=True)
    deep.run("init", repository)
    deep.run("workspace", "add", folder)
    with mock.patch("os.open", wraps=os.open) as opened:
        deep.sync()
    long = [str(call.args[0]) for call in opened.call_args_list if len(str(call.args[0])) > 260]
    assert long and all(each.startswith("\\\\?\\") and "/" not in each for each in long)
    deep.session(session).turn("two")
    deep.sync()
    assert repository.prompts(session) == ["one", "two"]


@pytest.mark.parametrize("name", ["nul", "con.txt", "job.", "NOTES", "attached D:x"])
def test_a_name_that_is_harmless_elsewhere_is_held(desktop, laptop, repository, name):
    mine = laptop.chat("mine", id="notes")
    session = desktop.chat("theirs", id="stand-in")
    session.turn("look", blocks=[session.attach(b"text", "stand-in.txt")])
    desktop.run("add", session.id)
    old, new = ("stand-in.txt", "D:x") if " " in name else ('"stand-in"', f'"{name}"')
    files = {path: data.replace(old.encode(), new.encode()) for path, data in repository.files().items()}
    repository.commit(
        files | {path.replace("stand-in", escape(name)): data for path, data in files.items() if " " not in name}
    )
    before = snapshot(laptop.home)
    assert [each["code"] for each in laptop.json("sync", code=3)["unsettled"]] == ["unusable-name"]
    assert snapshot(laptop.home) == before and mine.prompts == ["mine"]


def test_a_file_that_a_scanner_has_open(synced, desktop, laptop):
    synced.turn("third")
    desktop.sync()
    threading.Timer(0.7, laptop.session(synced).path.open("rb").close).start()
    laptop.sync()
    assert laptop.session(synced).prompts[-1] == "third"


def test_nothing_is_written_where_the_harnesss_locks_do_not_show(synced, desktop, laptop):
    synced.turn("third")
    desktop.sync()
    web_host._why_locks_do_not_show.cache_clear()
    with mock.patch.object(shell, "processes_whose_locks_we_cannot_see", return_value=None):
        assert "as a service" in laptop.sync(code=3) and laptop.session(synced).prompts[-1] == "second"
    web_host._why_locks_do_not_show.cache_clear()


def test_pipes_keep_chinese_and_nul_is_no_terminal(desktop):
    session = desktop.share("修复退款 🙂")
    assert "修复退款 🙂" in desktop.spawn("list")
    assert json.loads(desktop.spawn("status", "--json").out.encode("ascii"))["sessions"][0]["title"] == "修复退款 🙂"
    assert "--yes" in desktop.spawn("remove", session.id, "--purge", code=2)


def test_commands_paste_into_powershell():
    assert (
        own_command("add", "it’s $x", "C:\\a b", "@a", "--all").line
        == "session-sync add 'it’’s $x' 'C:\\a b' '@a' --all"
    )


def test_the_users_commands_keep_their_time_limit_and_text_stays_text(desktop, laptop, synced):
    desktop.run("config", "set", "on_problem", f'echo %SESSION_SYNC_MESSAGE%> "{desktop.root}\\said"')
    laptop.session(synced).turn(f'" & echo x > {desktop.root.drive}\\made & "')
    laptop.sync()
    synced.turn("parted")
    desktop.sync(code=3)
    assert b"echo x" in (desktop.root / "said").read_bytes()
    assert run_captured(f'"{sys.executable}" -c "import time; time.sleep(300)"', 1) is None


def test_the_task_and_its_windowless_run(desktop, repository):
    session = desktop.chat("one")
    desktop.run("add", session.id, "--no-sync")
    [(_, task), (file, variables)] = desktop.json("schedule", "install", "--dry-run")["files"].items()
    command, arguments = (
        ElementTree.fromstring(task.encode("utf-16")).find(f".//{{*}}{name}").text for name in ("Command", "Arguments")
    )
    Path(file).write_text(variables)
    assert command.endswith('pythonw.exe"')
    subprocess.run(f"{command} {arguments}", env=shell.login_variables(), check=True)
    assert repository.selected() == {session.id}
    # Wine's own schtasks does nothing that could be checked.
    (desktop.root / "schtasks.bat").write_text(f'@echo %*>> "{desktop.root}\\calls"\n')
    desktop.environment["PATH"] = f"{desktop.root};{desktop.environment['PATH']}"
    assert "taskscheduler now syncs" in desktop.run("schedule", "install")
    assert "/create /tn session-sync" in (desktop.root / "calls").read_text()
    assert (desktop.own / "task.xml").read_bytes().startswith("\ufeff<?xml".encode("utf-16-le"))
    assert "Removed" in desktop.run("schedule", "remove") and not Path(file).exists()


def test_a_viewer_reads_and_imports_and_an_owner_runs_no_turn(start, computer):
    shared, ada = start()
    assert "first" in shared.by(ada, "read")
    shared.by(ada, "import", "--workspace", ada.project)
    shared.by(ada, "ask", "A question")
    shared.serve(code=3)
    assert shared.outcome(ada) == "owner-on-windows" and ada.sessions()[0].prompts == ["first"]
    shared.do("stop")


def test_a_program_in_the_working_directory_is_never_taken(tmp_path, monkeypatch):
    (tmp_path / "planted.bat").write_text("echo ran")
    monkeypatch.chdir(tmp_path)
    assert find_program("planted") is None and find_program("planted", str(tmp_path))


def test_a_tilde_is_the_home(synced, laptop):
    assert laptop.spawn("workspace", "scan", "~/code", code=None).code == 0


def test_a_command_that_leaves_its_input_unread_ends_on_time():
    assert run_captured([sys.executable, "-c", "import time; time.sleep(600)"], 1, "x" * 100_000) is None


def test_a_harness_that_spells_the_home_differently_keeps_its_lock(synced, desktop, laptop):
    synced.turn("newer")
    desktop.sync()
    alias, log = Path("C:/another-name"), laptop.session(synced).path
    with (
        mock.patch.object(web_host, "_running_homes", lambda _: [(alias, laptop.home.resolve())]),
        harness_lock(alias / log.parent.relative_to(laptop.home) / "session.lock"),
    ):
        laptop.sync(code=3)
    assert "newer" not in laptop.session(synced).prompts
