"""The command line in Chinese: which language is chosen, what is stored, and how the text is laid out."""

import json
import plistlib
import re
import subprocess
import unicodedata

import pytest

from session_sync.cli.app import all_commands
from session_sync.i18n.commands import Command
from session_sync.i18n.messages import in_language, tr
from session_sync.text.formatting import listed, named, quoted, session_count, turn_count
from session_sync.transcript.items import Item
from session_sync.transcript.own_notes import translatable_text
from tests.support.earlier import EarlierRelease
from tests.support.machines import PROGRAM, at_a_terminal
from tests.support.pseudo_locale import english_phrases_in
from tests.support.secrets import KEY
from tests.support.servers import wait_until
from tests.support.shares import imported

LOCALES = {"en": "en_US.UTF-8", "zh": "zh_CN.UTF-8"}
HAN = re.compile("[\u3400-\u9fff]")
BOTH_WAYS = pytest.mark.parametrize(("found_in", "read_in"), [("en", "zh"), ("zh", "en")])


def speaking(language, computer):
    computer.environment["LC_ALL"] = LOCALES[language]
    return computer


def language_of(text):
    """Fails on a mixture. The tests that use this give their sessions no Chinese titles."""
    if not HAN.search(text):
        assert english_phrases_in(text), text
        return "en"
    prose = re.sub(r"session-sync [a-z-].*", "", text)
    assert not english_phrases_in(text) and not re.search(r"(?<![\w-])[A-Za-z]+(?: [a-z]+){3}", prose), text
    return "zh"


def columns(text):
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def on_a_screen(computer, width, *arguments):
    """Return the lines that a terminal of this width gets, without their colours."""
    shown = at_a_terminal(computer, f"COLUMNS={width}", PROGRAM, *arguments, program="env")
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", shown).splitlines()


def starts_of(pattern, lines):
    """Return the screen column at which the pattern's group starts, for each line that has it."""
    return [columns(line[: match.start(1)]) for line in lines if (match := re.search(pattern, line))]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", "en"),
        ("LANG=zh_CN.UTF-8", "zh"),
        ("LANG=zh_TW.UTF-8", "zh"),
        ("LANG=de_DE.UTF-8", "en"),
        ("LANG=en_US.UTF-8 LC_MESSAGES=zh_CN.UTF-8", "zh"),
        ("LANG=zh_CN.UTF-8 LC_MESSAGES=zh_CN.UTF-8 LC_ALL=en_US.UTF-8", "en"),
        ("LANG=en_US.UTF-8 LC_ALL=zh_CN.UTF-8", "zh"),
        ("LANG=zh_CN.UTF-8 LC_ALL=", "zh"),
        ("LANG=en_US.UTF-8 LANGUAGE=de:zh_CN:en", "zh"),
        ("LC_ALL=zh_CN.UTF-8 LANGUAGE=en:zh", "en"),
        ("LC_ALL=C LANG=zh_CN.UTF-8 LANGUAGE=zh", "en"),
        ("LANG=C.UTF-8 LANGUAGE=zh", "en"),
        ("LANG=POSIX LANGUAGE=zh", "en"),
        ("LC_ALL=C SESSION_SYNC_LOCALE=zh", "zh"),
        ("LC_ALL=zh_CN.UTF-8 SESSION_SYNC_LOCALE=en", "en"),
    ],
)
def test_the_locale_chooses_the_language(computer, variables, expected):
    user = computer("user")
    user.environment |= dict(each.split("=") for each in variables.split())
    assert language_of(user.run("status", code=1).text) == expected


@BOTH_WAYS
def test_the_setting_overrides_every_variable_until_it_is_emptied(desktop, found_in, read_in):
    speaking(found_in, desktop).environment["SESSION_SYNC_LOCALE"] = found_in
    desktop.run("config", "set", "language", read_in)
    assert language_of(desktop.sync().text) == language_of(desktop.run("--help").text) == read_in
    desktop.run("config", "set", "language", "")
    assert language_of(desktop.sync().text) == found_in


@pytest.mark.parametrize(("encoding", "expected"), [("ascii", "en"), ("latin-1", "en"), ("gbk", "zh")])
def test_a_stream_that_cannot_hold_chinese_gets_english(desktop, encoding, expected):
    speaking("zh", desktop).environment["PYTHONIOENCODING"] = encoding
    out, err = desktop.start("sync").communicate()
    assert language_of(out.decode(encoding)) == expected and b"?" not in out and not err


@BOTH_WAYS
def test_a_held_secret_is_explained_in_the_readers_language(desktop, found_in, read_in):
    session = desktop.share("one").turn(KEY)
    for _ in range(2):
        assert language_of(speaking(found_in, desktop).sync(code=3).text) == found_in
    speaking(read_in, desktop)
    for command in (["status"], ["status", session.id], ["sync"]):
        shown = desktop.run(*command, code=3).text
        assert language_of(shown) == read_in and "GitHub" in shown


@BOTH_WAYS
def test_an_idle_run_words_a_stored_problem_in_the_readers_language(desktop, found_in, read_in):
    desktop.share("one").turn(KEY)
    speaking(found_in, desktop)
    desktop.environment["PYTHONPROFILEIMPORTTIME"] = "1"

    def is_idle(output):
        return "session_sync.engine.cycle" not in output.err

    wait_until(lambda: is_idle(desktop.spawn("sync", code=3)))
    shown = speaking(read_in, desktop).spawn("sync", code=3)
    assert is_idle(shown) and language_of(shown.out) == read_in and "GitHub" in shown.out


@BOTH_WAYS
def test_a_failed_sync_and_the_journal_are_shown_in_the_readers_language(desktop, repository, found_in, read_in):
    speaking(found_in, desktop).share("one").turn(KEY)
    desktop.sync(code=3)
    repository.path.rename(repository.path.with_name("gone"))
    assert language_of(desktop.sync(code=1).err) == found_in
    speaking(read_in, desktop)
    stored = [desktop.run("status", code=None).text, desktop.run("logs").text]
    error = desktop.sync(code=1).err.splitlines()[0]
    assert all(language_of(shown) == read_in and error in shown for shown in stored)


def test_json_is_the_same_in_both_languages(synced, desktop, laptop):
    desktop.share("one").turn(KEY)
    for each in (laptop, desktop):
        each.session(synced).turn(each.name)
        each.sync(code=None)
    commands = [
        "sync",
        "status",
        "list",
        "pending",
        "doctor",
        "logs",
        "show nothing",
        f"show {synced.id}",
        "config get",
    ]
    for command in commands:
        english, chinese = (speaking(each, desktop).json(*command.split(), code=None) for each in LOCALES)
        assert english == chinese and not HAN.search(json.dumps(chinese, ensure_ascii=False)), command


def test_sentences_that_an_earlier_release_saved_load_and_are_worded_again(computer, repository, tmp_path):
    earlier, user = EarlierRelease("before the catalogue", tmp_path), computer("user")
    session = user.chat("one", KEY)
    earlier.run(user, "init", repository)
    earlier.run(user, "add", session.id, code=3)
    earlier.run(user, "sync", code=3)
    gone = repository.path.rename(repository.path.with_name("gone"))
    error = earlier.run(user, "sync", code=1).err.splitlines()[0]
    gone.rename(repository.path)

    # `spawn` is used because `run` fails on a sentence in the state.
    speaking("zh", user)
    shown = user.spawn("status", code=3)
    assert error in shown and "GitHub" in shown and error in user.spawn("logs")
    for command in ("sync", "status"):
        shown = user.spawn(command, code=3).text
        assert language_of(shown) == "zh" and "GitHub" in shown


@BOTH_WAYS
def test_a_timer_keeps_the_language_that_it_was_installed_in(desktop, found_in, read_in):
    desktop.share("one").turn(KEY)
    files = speaking(found_in, desktop).json("schedule", "install", "--with", "launchd", "--dry-run")["files"]
    [agent] = [plistlib.loads(text.encode()) for text in files.values()]
    environment = {"HOME": str(desktop.root), "LANG": LOCALES[read_in]} | agent["EnvironmentVariables"]
    finished = subprocess.run(agent["ProgramArguments"], env=environment, capture_output=True, encoding="utf-8")
    assert finished.returncode == 3 and language_of(finished.stderr) == found_in


def test_every_commands_help_is_chinese_and_its_columns_line_up(computer):
    user = speaking("zh", computer("user"))
    user.environment["COLUMNS"] = "80"
    paths = [name.removeprefix("session-sync").split() for name, _ in all_commands()]
    assert len(paths) > 50
    for path in paths:
        shown = user.run(*path, "--help").out
        assert language_of(shown) == "zh"
        for line in shown.splitlines()[1:]:
            assert columns(line) <= 80 or re.search("session-sync [a-z]", line), (path, line)
        for table in shown.split("\n\n"):
            assert len(set(starts_of(r"^ .*?  (\S)", table.splitlines()))) <= 1, table


@pytest.mark.parametrize(
    ("arguments", "mentioned"),
    [
        ("statsu", "status"),
        ("share creat", "create"),
        ("share --", "share"),
        ("status --chek", "--check"),
        ("status --check=1", "--check"),
        ("list --limit", "--limit"),
        ("list --limit x", "--limit"),
        ("cleanup --keep -1", "--keep"),
        ("resolve x --keep both", "theirs"),
        ("share create x --mode all", "write"),
        ("share update x --mode all", "write"),
        ("schedule install --with at", "systemd"),
        ("workspace scan /nowhere", "FOLDER"),
        ("show", "SESSION"),
        ("pending a b", "a b"),
        ("add", "session-sync list"),
        ("share", "create"),
        ("uninstall", "--yes"),
    ],
)
def test_a_usage_error_is_chinese(desktop, arguments, mentioned):
    shown = speaking("zh", desktop).run(*arguments.split(), code=2).text
    assert language_of(shown) == "zh" and mentioned in shown
    assert all(HAN.search(line) for line in shown.splitlines() if line[:1].strip()), shown


def test_columns_line_up_on_the_screen(desktop):
    for title in ("甲 修复退款", "甲 refunds", "甲 ＡＢ"):
        session = desktop.share(title)
    session.turn("more")
    desktop.chat("甲 还没有同步")
    speaking("zh", desktop)
    for command, pattern, rows in [("list", "(甲)", 4), ("status", "(甲)", 3), ("doctor", r"^\S+  +\S.*?  +(\S)", 4)]:
        for lines in (desktop.run(command, code=None).out.splitlines(), on_a_screen(desktop, 200, command)):
            starts = starts_of(pattern, lines)
            assert len(starts) >= rows and len(set(starts)) == 1, "\n".join(lines)


@pytest.mark.parametrize("width", [30, 47])
def test_chinese_wraps_within_the_screen_and_never_inside_a_command(synced, desktop, laptop, width):
    desktop.share("one").turn(KEY)
    for each in (laptop, desktop):
        each.session(synced).turn("x")
        each.sync(code=None)
    unwrapped = speaking("zh", desktop).run("status", code=3).out
    lines = on_a_screen(desktop, width, "status")
    assert len(lines) > len(unwrapped.splitlines()) and HAN.findall("".join(lines)) == HAN.findall(unwrapped)
    commands = re.findall("session-sync [a-z].*", unwrapped)
    assert len(commands) == 6
    assert all(any(line.endswith(command) for line in lines) for command in commands), "\n".join(lines)
    assert [line for line in lines if columns(line) > width and line.strip() not in commands] == []
    assert [line for line in lines if line.strip().startswith(tuple("，。：；）”"))] == []


def test_the_notes_that_we_write_into_a_log_are_read_in_chinese(synced, desktop, laptop):
    assert "已切换电脑" in speaking("zh", laptop).run("show", synced.id)
    copy = imported(desktop, synced.delete_message("second"), laptop)
    shown = laptop.run("show", copy.id).out
    assert language_of(shown) == "zh" and "不在分享范围内" in shown and "从分享导入" in shown
    assert not HAN.search(b"".join(copy.lines()).decode())


def test_the_saved_page_is_in_the_readers_language(desktop):
    session = desktop.chat("one", "two", "three", "four")
    session.delegate("errand")
    for language in LOCALES:
        speaking(language, desktop).run("show", session.id, "--html", desktop.root / f"{language}.html")
    english, chinese = ((desktop.root / f"{language}.html").read_text("utf-8") for language in LOCALES)
    assert '<html lang="zh">' in chinese and not HAN.search(english)
    text = re.sub(r"(?s)<style>.*</style>|<[^>]*>", "\n", chinese)
    assert language_of(text) == "zh" and "errand" in text and not re.search(r"\b(Turn|You|Assistant|Subagent)\b", text)


@pytest.mark.parametrize(
    ("typed", "agrees"), [("是", True), ("ｙ", True), ("也许\nＹＥＳ", True), ("否", False), ("ｎ", False)]
)
def test_a_question_takes_the_answers_of_a_chinese_keyboard(desktop, repository, typed, agrees):
    session = desktop.share("one")
    shown = at_a_terminal(speaking("zh", desktop), "remove", session.id, "--purge", typed=f"{typed}\n".encode())
    assert language_of(shown) == "zh" and shown.count("[y/N]") == len(typed.split())
    assert (session.id not in repository.selected()) == agrees


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (tr("{session} is archived.", session=named("3f9a", "退款")), "3f9a“退款”已归档。"),
        (tr("{session} is archived.", session="3f9a"), "3f9a 已归档。"),
        (listed([turn_count(1), session_count(2)]), "1 轮对话和 2 个会话"),
        (listed([quoted("甲"), quoted("乙")]), "“甲”和“乙”"),
        (listed([tr("a private key"), tr("image")]), "私钥和图片"),
        (listed(["~/项目", "~/文档（旧）"]), "~/项目 和 ~/文档（旧）"),
        (quoted("退款 重试 “甲” ， {words}"), "“退款 重试 “甲” ， {words}”"),
        (tr("Run: {command}", command=Command("ls 甲 乙。 丙")), "请运行：ls 甲 乙。 丙"),
    ],
)
def test_a_space_next_to_a_field_stays_only_where_chinese_needs_it(text, expected):
    assert in_language(text, "zh") == expected


def test_the_note_of_a_moved_project_is_read_in_chinese():
    assert in_language(translatable_text(Item("note", "Folder changed")), "zh") == "已更换文件夹"


def test_init_suggests_receiving_only_if_the_machine_lacks_a_session(synced, desktop, laptop, tmp_path):
    desktop.share("only on the desktop")
    moved = tmp_path / "moved.git"
    assert "workspace scan" not in speaking("zh", desktop).run("init", moved, "--create", "--move")
    assert "workspace scan" in speaking("zh", laptop).run("init", moved)
