"""Help, completion, picking, and lines that fit."""

import re

import pytest

from session_sync.cli.app import COMMANDS
from session_sync.cli.output.wrapping import wrapped
from tests.support.machines import at_a_terminal


def every_help(computer, *path):
    yield (text := computer.run(*path, "--help").out)
    if "COMMAND ..." in text:
        for name in re.findall(r"(?m)^  ([a-z]+)  ", text):
            yield from every_help(computer, *path, name)


def test_help_fits_and_shows_no_types(desktop):
    desktop.environment["COLUMNS"] = "80"
    pages = list(every_help(desktop))
    assert "--encrypt, --no-encrypt" in desktop.run("init", "--help")
    assert len(pages) > 2 * len(COMMANDS) and "Fix problems:" in pages[0]
    lines = [line for page in pages for line in page.splitlines()]
    assert [line for line in lines if len(line) > 80 or re.search(r"\w-$|<(str|int|path)|x>=|[{}]", line)] == []


@pytest.mark.parametrize(
    ("typed", "offered"), [("show ", None), ("add --workspace d", "demo"), ("config set time", "timeout")]
)
def test_completion(synced, desktop, typed, offered):
    words = f"session-sync {typed}"
    desktop.environment |= {"_SESSION_SYNC_COMPLETE": "complete_bash", "COMP_WORDS": words}
    desktop.environment["COMP_CWORD"] = str(words.count(" "))
    assert desktop.spawn().out.split() == [offered or synced.id[8:16]]


def test_a_bare_add_lets_the_user_pick(desktop):
    oldest, _, newest = (desktop.chat("first") for _ in range(3))
    assert "from 1 to 3" in at_a_terminal(desktop, "add", typed="7\n１，3\n".encode())
    assert set(desktop.states()) == {oldest.id, newest.id}
    desktop.run("add", code=2)


def test_another_sessions_problem_is_one_line(synced, desktop, laptop):
    synced.turn("here")
    laptop.session(synced).turn("there")
    desktop.sync()
    laptop.sync(code=3)
    said = laptop.run("add", laptop.chat("first").id, code=3)
    assert "Not in sync: 1 other session" in said and "resolve" not in said


def test_lines_break_between_words_and_never_in_a_command():
    command = "session-sync workspace add . --name " + "x " * 10
    assert wrapped(f"  one two-three four. Run: {command}", 16) == f"  one two-three\n  four. Run:\n  {command}"


def test_a_long_transcript_goes_to_the_pager(desktop):
    session = desktop.chat("first").turn("long", "line\n" * 200)
    desktop.environment["PAGER"] = "sed s/line/paged/"
    assert "paged" in at_a_terminal(desktop, "show", session.id, typed=b"\n")
    assert "paged" not in desktop.run("show", session.id)
