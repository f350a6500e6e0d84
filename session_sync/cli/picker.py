"""Lets the user pick sessions by number."""

import re
import time
import unicodedata

import typer

from session_sync.actions.sessions.listing import list_sessions
from session_sync.cli.output.render import Result, Table, render
from session_sync.cli.questions import ask, say
from session_sync.errors.exceptions import ExitCode
from session_sync.i18n.messages import tr
from session_sync.machine.machine import Machine
from session_sync.text import formatting

_MAX_OFFERED = 20


def pick_sessions(machine: Machine) -> list[str]:
    """List the newest unselected sessions, ask which to sync, and return the ids of the chosen sessions.

    Return [] without asking if there is no session to offer. An empty answer ends the command.
    """
    offered = list_sessions(machine, None, _MAX_OFFERED, unpicked=True)
    if not offered:
        return []
    rows = [
        (
            str(number),
            formatting.age(time.time() - entry.session.listing.modified),
            entry.workspace,
            entry.session.title,
        )
        for number, entry in enumerate(offered, 1)
    ]
    header = ("", tr("ACTIVE"), tr("WORKSPACE"), tr("TITLE"))
    render(Result(None, [Table(rows, header)]), as_json=False, quiet=False)
    while answer := ask(tr("Sync which? (such as 1 3 5-7, or Enter for none)"), default="").strip():
        if numbers := _parse_numbers(answer, len(offered)):
            return [offered[number - 1].session.id for number in numbers]
        say(tr("Give numbers from 1 to {highest}.", highest=len(offered)))
    raise typer.Exit(ExitCode.DONE)


def _parse_numbers(answer: str, highest: int) -> list[int]:
    """Parse an answer such as "1 3 5-7" into distinct numbers. Return [] if any part is invalid or out of range."""
    numbers: list[int] = []
    # A Chinese keyboard types full-width digits and commas, which NFKC turns into ASCII, and the list comma "、".
    for part in re.findall(r"[^\s,、]+", unicodedata.normalize("NFKC", answer)):
        # Four digits cover any list, and the limit keeps `int` from failing on an absurdly long number.
        span = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part)
        if not span:
            return []
        first = int(span[1])
        last = int(span[2] or span[1])
        if not 1 <= first <= last <= highest:
            return []
        numbers += range(first, last + 1)
    return list(dict.fromkeys(numbers))
