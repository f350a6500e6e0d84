"""The one place that prints: JSON, rich text at a terminal, or plain text in a pipe."""

import json
import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

import msgspec
from msgspec import Struct

from session_sync.cli.output.wrapping import width_of, wrapped
from session_sync.errors.exceptions import ExitCode
from session_sync.system.native import IS_WINDOWS, shell
from session_sync.system.progress import Progress, silently
from session_sync.text.printable import escaped_for_json, one_line, safe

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


class Highlighted(Struct, frozen=True):
    """One line, with a marked part."""

    text: str
    start: int
    end: int


Block = str | Styled | Highlighted | Passage | Table | Outline


class Result(Struct):
    data: object
    blocks: Sequence[Block] = ()
    errors: Sequence[Block] = ()
    """Printed on standard error, even with `--quiet`."""
    exit_code: ExitCode = ExitCode.DONE
    is_news: bool = True
    is_paged: bool = False


def render(result: Result, *, as_json: bool, quiet: bool) -> None:
    if as_json:
        # PowerShell reads a pipe in the console's code page.
        text = json.dumps(msgspec.to_builtins(result.data, enc_hook=str), ensure_ascii=IS_WINDOWS)
        sys.stdout.buffer.write(f"{escaped_for_json(text)}\n".encode())
    elif not quiet:
        _print(result.blocks, sys.stdout, is_paged=result.is_paged)
        _print(result.errors, sys.stderr)
    elif result.is_news:
        _print([*(result.blocks if result.exit_code else ()), *result.errors], sys.stderr)


def plain_text(blocks: Sequence[Block]) -> str:
    return "".join(f"{line}\n" for block in blocks for line in _plain_lines(block))


def _print(blocks: Sequence[Block], stream: TextIO, *, is_paged: bool = False) -> None:
    if not blocks:
        return
    is_terminal, screen = shell.is_terminal(stream), shutil.get_terminal_size()
    if not is_terminal:
        text = plain_text(blocks)
    elif all(isinstance(block, str) for block in blocks):
        text = wrapped(plain_text(blocks), screen.columns)
    else:
        text = _rich_text(blocks, stream)
    text = text.encode(stream.encoding, "replace").decode(stream.encoding)
    if is_paged and is_terminal and shell.is_terminal(sys.stdin) and text.count("\n") >= screen.lines:
        import pydoc

        os.environ.setdefault("LESS", "FRX")  # As git does: colours show, and the text stays on the screen.
        pydoc.pager(text)
    else:
        stream.write(text)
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
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]
    return [
        "".join(cell + " " * (width - width_of(cell) + 2) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def _rich_text(blocks: Sequence[Block], stream: TextIO) -> str:
    import rich.console
    import rich.table
    import rich.tree
    from rich.text import Text

    console = rich.console.Console(file=stream)
    pieces = []

    def draw(drawing: rich.console.RenderableType) -> None:
        with console.capture() as drawn:
            console.print(drawing)
        pieces.append(drawn.get())

    def styled(text: str, style: str) -> str:
        has_colours = style and console.color_system and not console.no_color
        return console.get_style(style).render(text) if has_colours else text

    for block in blocks:
        if isinstance(block, Table) and block.header:
            table = rich.table.Table(box=None, pad_edge=False)
            for number, name in enumerate(block.header, 1):
                table.add_column(name, no_wrap=number < len(block.header), overflow="fold")
            for row in block.rows:
                table.add_row(*(Text(one_line(cell)) for cell in row))
            draw(table)
        elif isinstance(block, Outline):
            lines = iter(_aligned([row for rows in block.branches.values() for row, _ in rows]))
            for heading, rows in block.branches.items():
                tree = rich.tree.Tree(Text(one_line(heading), "bold"), guide_style="dim")
                for _, style in rows:
                    tree.add(Text(next(lines), style))
                draw(tree)
        elif isinstance(block, Highlighted):
            line = Text(one_line(block.text), no_wrap=True, overflow="ellipsis")
            line.stylize("bold red" if not console.no_color else "reverse", block.start, block.end)
            line.truncate(max(console.width, width_of(block.text[: block.end]) + 1), overflow="ellipsis")
            line.no_wrap = False
            draw(line)
        else:
            text = wrapped(plain_text([block]), console.width, is_ours=not isinstance(block, Passage))
            style = block.style if isinstance(block, Styled | Passage) else ""
            pieces += [f"{styled(line, style)}\n" for line in text.split("\n")[:-1]]
    return "".join(pieces)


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
