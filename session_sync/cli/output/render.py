"""Prints a command's result as JSON, as rich text at a terminal, or as plain text in a pipe."""

import os
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TextIO

from msgspec import Struct

from session_sync.cli.output.json_output import json_line
from session_sync.cli.output.wrapping import width_of, wrapped
from session_sync.errors.exceptions import ExitCode
from session_sync.i18n.messages import Text, with_facts_changed
from session_sync.i18n.reader import localized
from session_sync.system.native import shell
from session_sync.system.progress import Progress, silently
from session_sync.text.printable import one_line, safe

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_SECONDS_BEFORE_PROGRESS = 0.5

Row = Sequence[Text]


class Styled(Struct, frozen=True):
    """A Styled block is one line in a rich style, such as "bold red"."""

    text: Text
    style: str


class Table(Struct, frozen=True):
    """A Table is rows in aligned columns. The last column is never padded, so titles belong there."""

    rows: Sequence[Row]
    header: Row = ()
    indent: str = ""


class Outline(Struct, frozen=True):
    """An Outline is a list of headings, each with aligned rows below it."""

    branches: dict[Text, list[tuple[Row, str]]]
    """The (row, style) pairs under each heading."""


class Passage(Struct, frozen=True):
    """A Passage is text that keeps its line breaks and tabs."""

    text: Text
    style: str = ""


class Highlighted(Struct, frozen=True):
    """A Highlighted block is one line in which `text[start:end]` is marked."""

    text: str
    start: int
    end: int


Block = Text | Styled | Highlighted | Passage | Table | Outline


class Result(Struct):
    """A Result is what a command returns: its output in both forms, and its exit code."""

    data: object
    """The value that `--json` prints."""
    blocks: Sequence[Block] = ()
    """The output for people."""
    errors: Sequence[Block] = ()
    """The blocks that are printed on standard error, even with `--quiet`."""
    exit_code: ExitCode = ExitCode.DONE
    is_news: bool = True
    """False if every problem has been reported before, in which case `--quiet` prints nothing."""
    is_paged: bool = False


def render(result: Result, *, as_json: bool, quiet: bool) -> None:
    """Print a command's result, as JSON or as text.

    With `quiet`, nothing is printed if every problem has been reported before (`is_news` is False). Otherwise `quiet`
    prints the errors, and prints the normal output too if the command failed.
    """
    if as_json:
        sys.stdout.buffer.write(json_line(result.data))
    elif not quiet:
        _print(result.blocks, sys.stdout, is_paged=result.is_paged)
        _print(result.errors, sys.stderr)
    elif result.is_news:
        blocks = result.blocks if result.exit_code else ()
        _print([*blocks, *result.errors], sys.stderr)


def plain_text(blocks: Sequence[Block]) -> str:
    """Return the blocks as text without colours or wrapping, with a line break after each line."""
    return "".join(f"{line}\n" for block in blocks for line in _plain_lines(block))


def _print(blocks: Sequence[Block], stream: TextIO, *, is_paged: bool = False) -> None:
    """Write blocks to a stream: wrapped and styled for a terminal, and otherwise plain.

    With `is_paged`, text that does not fit on the screen goes through a pager.
    """
    if not blocks:
        return
    is_terminal = shell.is_terminal(stream)
    screen = shutil.get_terminal_size()
    # Plain strings skip the library rich, which is slow to import and is needed only for styles and tables.
    if not is_terminal:
        text = plain_text(blocks)
    elif all(isinstance(block, Text) for block in blocks):
        text = wrapped(plain_text(blocks), screen.columns)
    else:
        text = _rich_text(blocks, stream)
    # A character that the stream's encoding lacks would make the write fail, so such characters become "?".
    text = text.encode(stream.encoding, "replace").decode(stream.encoding)
    # A pager reads keys, so the input must be a terminal too.
    if is_paged and is_terminal and shell.is_terminal(sys.stdin) and text.count("\n") >= screen.lines:
        import pydoc

        # These options, which git uses too, make `less` show colours and leave the text on the screen when it exits.
        os.environ.setdefault("LESS", "FRX")
        pydoc.pager(text)
    else:
        stream.write(text)
        stream.flush()


def _plain_lines(block: Block) -> list[str]:
    """Return a block as unstyled lines that are safe to print. A `Passage` is one item, with its line breaks intact."""
    if isinstance(block, Passage):
        return [safe(localized(block.text))]
    if isinstance(block, Table):
        rows = [block.header, *block.rows] if block.header else block.rows
        return [block.indent + line for line in _aligned([part for row in rows for part in _split_row(row)])]
    if isinstance(block, Outline):
        lines = []
        for heading, styled_lines in _aligned_branches(block).items():
            lines.append(_line(heading))
            lines += [f"  {line}" for line, _ in styled_lines]
        return lines
    return _lines(block.text if isinstance(block, Styled | Highlighted) else block)


def _lines(text: Text) -> list[str]:
    """Return a text in the reader's language, as lines that are safe to print.

    Only our own line breaks are kept. One inside a fact, such as a title, could add a line that looks like a message.
    """
    return localized(with_facts_changed(text, one_line)).split("\n")


def _line(text: Text) -> str:
    """Return a text in the reader's language, as one line that is safe to print."""
    return one_line(localized(text))


def _split_row(row: Row) -> list[Row]:
    """Return a row for each line of the row's last cell, so that a command in that cell ends its line."""
    *cells, last_cell = row
    first_line, *other_lines = _lines(last_cell)
    return [[*cells, first_line], *([*[""] * len(cells), line] for line in other_lines)]


def _aligned_branches(outline: Outline) -> dict[Text, list[tuple[str, str]]]:
    """Return the (line, style) pairs under each heading, with the columns aligned across all headings."""
    all_rows = [row for rows in outline.branches.values() for row, _ in rows]
    # The rows are aligned as one table, and the resulting lines are then handed back to their headings in order.
    lines = iter(_aligned(all_rows))
    return {heading: [(next(lines), style) for _, style in rows] for heading, rows in outline.branches.items()}


def _aligned(rows: Sequence[Row]) -> list[str]:
    """Return one line for each row, with the cells padded so that the columns line up."""
    cells = [[_line(cell) for cell in row] for row in rows]
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]
    # Each cell is padded to its column's width, plus two spaces that separate the columns.
    return [
        "".join(cell + " " * (width - width_of(cell) + 2) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def _rich_text(blocks: Sequence[Block], stream: TextIO) -> str:
    """Return the blocks as text with colour codes, laid out for the terminal behind `stream`."""
    import rich.console

    console = rich.console.Console(file=stream)
    output = []
    for block in blocks:
        # A table without a header often holds commands to paste, so it is laid out as ordinary text below.
        if isinstance(block, Table) and block.header:
            output.append(_rich_table(console, block))
        elif isinstance(block, Outline):
            output.append(_rich_outline(console, block))
        elif isinstance(block, Highlighted):
            output.append(_rich_highlighted(console, block))
        else:
            output.append(_wrapped_and_styled(console, block))
    return "".join(output)


def _rich_table(console: "Console", block: Table) -> str:
    """Return a table with a header as terminal text. Only its last column wraps."""
    import rich.table
    import rich.text

    table = rich.table.Table(box=None, pad_edge=False)
    for number, name in enumerate(block.header, 1):
        table.add_column(_line(name), no_wrap=number < len(block.header), overflow="fold")
    for row in block.rows:
        table.add_row(*(rich.text.Text(_line(cell)) for cell in row))
    return _capture(console, table)


def _rich_outline(console: "Console", block: Outline) -> str:
    """Return an outline as terminal text, with one tree for each heading."""
    import rich.text
    import rich.tree

    trees = []
    for heading, styled_lines in _aligned_branches(block).items():
        tree = rich.tree.Tree(rich.text.Text(_line(heading), "bold"), guide_style="dim")
        for line, style in styled_lines:
            tree.add(rich.text.Text(line, style))
        trees.append(_capture(console, tree))
    return "".join(trees)


def _rich_highlighted(console: "Console", block: Highlighted) -> str:
    """Return a line with a highlighted search hit as terminal text.

    A long line is cut to the screen's width. If that would cut off the hit, the line is cut after the hit and wraps.
    """
    import rich.text

    line = rich.text.Text(one_line(block.text), no_wrap=True, overflow="ellipsis")
    line.stylize("reverse" if console.no_color else "bold red", block.start, block.end)
    line.truncate(max(console.width, width_of(block.text[: block.end]) + 1), overflow="ellipsis")
    line.no_wrap = False
    return _capture(console, line)


def _wrapped_and_styled(console: "Console", block: Block) -> str:
    """Return a block's plain text, wrapped to the screen, and coloured if it has a style and the terminal allows."""
    # A `Passage` is quoted text, such as a transcript, so a command in it is wrapped like any other words.
    text = wrapped(plain_text([block]), console.width, protect_commands=not isinstance(block, Passage))
    # The text ends with a line break, which leaves an empty last item to drop.
    lines = text.split("\n")[:-1]
    style = block.style if isinstance(block, Styled | Passage) else ""
    if style and console.color_system and not console.no_color:
        lines = [console.get_style(style).render(line) for line in lines]
    return "".join(f"{line}\n" for line in lines)


def _capture(console: "Console", renderable: "RenderableType") -> str:
    """Return the text that the console would print for `renderable`."""
    with console.capture() as capture:
        console.print(renderable)
    return capture.get()


@contextmanager
def progress_display(*, enabled: bool) -> Iterator[Progress]:
    """Yield a progress callback that shows a bar on a terminal's standard error, once the work has proved to be long.

    A call with an empty label removes the bar. Without a terminal, or if not `enabled`, the callback does nothing.
    """
    if not (enabled and shell.is_terminal(sys.stderr)):
        yield silently
        return
    started = time.monotonic()
    # While the bar is visible, this holds the bar, rich's id for the step that the bar shows, and that step's label.
    visible_bar: list[Any] = []

    def update(label: Text, done: int, total: int | None) -> None:
        """Show that `done` of `total` units of the step `label` are finished. An empty label removes the bar."""
        if not label:
            # Closing the enclosing function's exit stack ends the bar's context, which erases the bar.
            stack.close()
            visible_bar.clear()
        elif not visible_bar and time.monotonic() - started > _SECONDS_BEFORE_PROGRESS:
            import rich.console
            import rich.progress

            bar = rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True)
            visible_bar.extend([stack.enter_context(bar), None, None])
        if visible_bar:
            bar, task, task_label = visible_bar
            # When a new step begins, a new rich task replaces the task of the previous step.
            if label != task_label:
                if task is not None:
                    bar.remove_task(task)
                task = bar.add_task(_line(label), total=total)
                visible_bar[1:] = task, label
            # A step without a total is a transfer of unknown size, and `done` counts its bytes.
            description = f"{_line(label)} {done >> 20} MiB" if done and not total else _line(label)
            bar.update(task, completed=done, description=description)

    with ExitStack() as stack:
        yield update
