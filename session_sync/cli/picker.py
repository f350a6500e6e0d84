"""Lets the user pick sessions by number."""

import re
import time
import unicodedata

import typer

from session_sync.actions.sessions.listing import list_sessions
from session_sync.cli.output.render import Result, Table, render
from session_sync.errors.exceptions import ExitCode
from session_sync.machine.machine import Machine
from session_sync.text import formatting

_OFFERED = 20


def pick_sessions(machine: Machine) -> list[str]:
    offered = list_sessions(machine, None, _OFFERED, unpicked=True)
    if not offered:
        return []
    rows = [
        (str(number), formatting.age(time.time() - each.session.listing.modified), each.workspace, each.session.title)
        for number, each in enumerate(offered, 1)
    ]
    render(Result(None, [Table(rows, ("", "ACTIVE", "WORKSPACE", "TITLE"))]), as_json=False, quiet=False)
    while answer := typer.prompt("Sync which? (such as 1 3 5-7, or Enter for none)", "", show_default=False).strip():
        if numbers := _numbers(answer, len(offered)):
            return [offered[number - 1].session.id for number in numbers]
        typer.echo(f"Give numbers from 1 to {len(offered)}.")
    raise typer.Exit(ExitCode.DONE)


def _numbers(answer: str, most: int) -> list[int]:
    numbers: list[int] = []
    for part in re.findall(r"[^\s,、]+", unicodedata.normalize("NFKC", answer)):
        span = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part)
        if not span or not 1 <= int(span[1]) <= int(span[2] or span[1]) <= most:
            return []
        numbers += range(int(span[1]), int(span[2] or span[1]) + 1)
    return list(dict.fromkeys(numbers))
