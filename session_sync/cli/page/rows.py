"""Turns what a command would print into rows of the page. A command in a message becomes a button."""

from collections.abc import Iterable, Iterator

from session_sync.cli.output.render import Block, Highlighted, Outline, Passage, Styled, Table
from session_sync.cli.page.buttons import button_for
from session_sync.cli.page.model import Row
from session_sync.i18n.commands import Command
from session_sync.i18n.messages import Joined, Message, Text


def rows_of(*blocks: Block) -> list[Row]:
    return [row for block in blocks for row in _rows_of_block(block) if row != Row()]


def _rows_of_block(block: Block) -> Iterator[Row]:
    match block:
        case Table(rows, header):
            yield from _rows_of_table([tuple(row) for row in rows], tuple(header))
        case Outline(branches):
            for heading, rows_with_styles in branches.items():
                yield Row(heading, table=tuple(tuple(row) for row, _ in rows_with_styles))
        case Styled(text) | Passage(text) | Highlighted(text):
            yield from _rows_of_block(text)
        case Joined("\n", lines):
            yield from rows_of(*lines)
        case _:
            yield _row_of(block)


def _rows_of_table(rows: list[tuple[Text, ...]], header: tuple[Text, ...]) -> Iterable[Row]:
    if any(isinstance(cell, Command) for row in rows for cell in row):
        return [_row_of(Joined(" ", row)) for row in rows]
    return [Row(table=(header, *rows), has_header=True) if header else Row(table=tuple(rows))]


def _row_of(text: Text) -> Row:
    """Return a text as a row. A command that has no button is set apart, so that it can be copied."""
    commands: list[Command] = []
    words = _without_commands(text, commands)
    buttons = [button_for(command.arguments) for command in commands]
    if all(buttons):
        return Row(words, buttons=tuple(button for button in dict.fromkeys(buttons) if button))
    return Row(words, code=commands[0].line) if len(commands) == 1 else Row(text)


def _without_commands(text: Text, found: list[Command]) -> Text:
    """Return the text with nothing in the place of each command, and add the commands to `found`."""
    match text:
        case Command():
            found.append(text)
            return ""
        case Joined(separator, parts):
            return Joined(separator, tuple(_without_commands(part, found) for part in parts))
        case Message(message_id, facts):
            return Message(
                message_id,
                {
                    name: fact if isinstance(fact, int) else _without_commands(fact, found)
                    for name, fact in facts.items()
                },
            )
    return text
