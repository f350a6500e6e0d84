"""The one place that prints: JSON, rich text at a terminal, or plain text in a pipe."""

import json
import sys
import time
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

import msgspec
from msgspec import Struct

from session_sync.errors import Exit
from session_sync.printable import escaped_for_json, one_line, safe
from session_sync.progress import Progress, silently
from session_sync.system.native import IS_WINDOWS, shell

_SECONDS_BEFORE_PROGRESS = 0.5

Row = Sequence[str]


class Styled(Struct, frozen=True):
    text: str
    style: str


class Table(Struct, frozen=True):
    """The last column is never padded, so it is the place for titles."""

    rows: Sequence[Row]
    header: Row = ()
    indent: str = ""


class Outline(Struct, frozen=True):
    branches: dict[str, list[tuple[Row, str]]]
    """Headings, each with its rows and their styles."""


class Passage(Struct, frozen=True):
    """Text that keeps its line breaks and tabs."""

    text: str
    style: str = ""


Block = str | Styled | Passage | Table | Outline


class Result(Struct):
    data: object
    blocks: Sequence[Block] = ()
    errors: Sequence[Block] = ()
    """Printed on standard error, even with `--quiet`."""
    exit_code: Exit = Exit.DONE
    is_news: bool = True


def render(result: Result, *, as_json: bool, quiet: bool) -> None:
    if as_json:
        # PowerShell reads a pipe in the console's code page.
        text = json.dumps(msgspec.to_builtins(result.data, enc_hook=str), ensure_ascii=IS_WINDOWS)
        sys.stdout.buffer.write(f"{escaped_for_json(text)}\n".encode())
    elif not quiet:
        _print(result.blocks, sys.stdout)
        _print(result.errors, sys.stderr)
    elif result.is_news:
        _print([*(result.blocks if result.exit_code else ()), *result.errors], sys.stderr)


def plain_text(blocks: Sequence[Block]) -> str:
    return "".join(f"{line}\n" for block in blocks for line in _plain_lines(block))


def _print(blocks: Sequence[Block], stream: TextIO) -> None:
    if not blocks:
        return
    if shell.is_terminal(stream) and not all(isinstance(block, str) for block in blocks):
        _print_richly(blocks, stream)
        return
    text = plain_text(blocks)
    stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
    stream.flush()


def _plain_lines(block: Block) -> list[str]:
    if isinstance(block, Passage):
        return [safe(block.text)]
    if isinstance(block, Table):
        return [block.indent + line for line in _aligned([*filter(None, [block.header]), *block.rows])]
    if isinstance(block, Outline):
        lines = iter(_aligned([row for rows in block.branches.values() for row, _ in rows]))
        return [
            line
            for heading, rows in block.branches.items()
            for line in [one_line(heading), *(f"  {next(lines)}" for _ in rows)]
        ]
    return [one_line(block if isinstance(block, str) else block.text)]


def _aligned(rows: Sequence[Row]) -> list[str]:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return [
        "".join(cell + " " * (width - _width(cell) + 2) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _print_richly(blocks: Sequence[Block], stream: TextIO) -> None:
    import rich.console
    import rich.table
    import rich.tree
    from rich.text import Text

    console = rich.console.Console(file=stream)
    for block in blocks:
        if isinstance(block, Table) and block.header:
            table = rich.table.Table(box=None, pad_edge=False)
            for number, name in enumerate(block.header, 1):
                table.add_column(name, no_wrap=number < len(block.header), overflow="fold")
            for row in block.rows:
                table.add_row(*(Text(one_line(cell)) for cell in row))
            console.print(table)
        elif isinstance(block, Outline):
            lines = iter(_aligned([row for rows in block.branches.values() for row, _ in rows]))
            for heading, rows in block.branches.items():
                tree = rich.tree.Tree(Text(one_line(heading), "bold"), guide_style="dim")
                for _, style in rows:
                    tree.add(Text(next(lines), style))
                console.print(tree)
        else:
            # Never wrapped, so that a printed command pastes as it is.
            text = plain_text([block])
            if isinstance(block, Styled | Passage) and block.style and console.color_system and not console.no_color:
                text = console.get_style(block.style).render(text[:-1]) + "\n"
            stream.write(text)


@contextmanager
def progress_display(*, enabled: bool) -> Iterator[Progress]:
    """A bar on a terminal's standard error, once the work has turned out to be long."""
    if not (enabled and shell.is_terminal(sys.stderr)):
        yield silently
        return
    started = time.monotonic()
    shown: list[Any] = []

    def update(label: str, done: int, total: int | None) -> None:
        if not label:
            stack.close()
            shown.clear()
        elif not shown and time.monotonic() - started > _SECONDS_BEFORE_PROGRESS:
            import rich.console
            import rich.progress

            bar = rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True)
            shown.extend([stack.enter_context(bar), None, None])
        if shown:
            bar, task, current = shown
            if label != current:
                if task is not None:
                    bar.remove_task(task)
                task = bar.add_task(label, total=total)
                shown[1:] = task, label
            bar.update(task, completed=done, description=label if total or not done else f"{label} {done >> 20} MiB")

    with ExitStack() as stack:
        yield update
