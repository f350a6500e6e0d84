"""The one place that prints: JSON, rich text at a terminal, or plain text in a pipe."""

import json
import re
import sys
import time
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

import msgspec
from msgspec import Struct

from session_sync.errors import Exit
from session_sync.progress import Progress, silently

# Control characters, and those that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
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


class Tree(Struct, frozen=True):
    branches: dict[str, list[tuple[Row, str]]]
    """Headings, each with its rows and their styles."""


Block = str | Styled | Table | Tree


class Result(Struct):
    data: object
    blocks: Sequence[Block] = ()
    errors: Sequence[Block] = ()
    """Printed on standard error, even with `--quiet`."""
    exit_code: Exit = Exit.DONE
    is_news: bool = True


def render(result: Result, *, as_json: bool, quiet: bool) -> None:
    if as_json:
        text = json.dumps(msgspec.to_builtins(result.data, enc_hook=str), ensure_ascii=False)
        text = _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
        sys.stdout.buffer.write(f"{text}\n".encode())
    elif not quiet:
        _print(result.blocks, sys.stdout)
        _print(result.errors, sys.stderr)
    elif result.is_news:
        _print([*(result.blocks if result.exit_code else ()), *result.errors], sys.stderr)


def printable(text: str) -> str:
    """Titles and names come from other people's machines, and must not drive the terminal."""
    return _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def _print(blocks: Sequence[Block], stream: TextIO) -> None:
    if not blocks:
        return
    if stream.isatty() and not all(isinstance(block, str) for block in blocks):
        _print_richly(blocks, stream)
        return
    text = "".join(f"{line}\n" for block in blocks for line in _plain_lines(block))
    stream.write(text.encode(stream.encoding, "replace").decode(stream.encoding))
    stream.flush()


def _plain_lines(block: Block) -> list[str]:
    if isinstance(block, Table):
        return [block.indent + line for line in _aligned([*filter(None, [block.header]), *block.rows])]
    if isinstance(block, Tree):
        lines = iter(_aligned([row for rows in block.branches.values() for row, _ in rows]))
        return [
            line
            for heading, rows in block.branches.items()
            for line in [printable(heading), *(f"  {next(lines)}" for _ in rows)]
        ]
    return [printable(block if isinstance(block, str) else block.text)]


def _aligned(rows: Sequence[Row]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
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
                table.add_row(*(Text(printable(cell)) for cell in row))
            console.print(table)
        elif isinstance(block, Tree):
            lines = iter(_aligned([row for rows in block.branches.values() for row, _ in rows]))
            for heading, rows in block.branches.items():
                tree = rich.tree.Tree(Text(printable(heading), "bold"), guide_style="dim")
                for _, style in rows:
                    tree.add(Text(next(lines), style))
                console.print(tree)
        else:
            # Never wrapped, so that a printed command pastes as it is.
            style = block.style if isinstance(block, Styled) else ""
            console.print(Text("\n".join(_plain_lines(block)), style), soft_wrap=True)


@contextmanager
def progress_display(*, enabled: bool) -> Iterator[Progress]:
    """A bar on a terminal's standard error, once the work has turned out to be long."""
    if not (enabled and sys.stderr.isatty()):
        yield silently
        return
    started = time.monotonic()
    shown: list[Any] = []

    def update(label: str, done: int, total: int | None) -> None:
        if not shown and time.monotonic() - started > _SECONDS_BEFORE_PROGRESS:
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
            bar.update(task, completed=done, description=label if total else f"{label} {done >> 20} MiB")

    with ExitStack() as stack:
        yield update
