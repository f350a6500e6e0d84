"""Formats `--help` in the reader's language, with commands grouped by task and values named as in the docs.

Typer takes help as plain English strings and docstrings. Each paragraph is translated when it is shown.
"""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from session_sync.cli.output.wrapping import wrapped
from session_sync.i18n.catalogue import translate
from session_sync.i18n.messages import Message, sentences, tr
from session_sync.i18n.reader import localized, reader_language

_WIDEST_TERM = 26


def install_help_formatter(command: Any, groups: dict[str, Sequence[str]] | None = None) -> None:
    """Make a click command and all its subcommands print their help in our format.

    `groups` maps each heading to the names of the subcommands that are listed under it.
    """
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            # The metavar is the argument's name in the help. An optional argument is shown in square brackets.
            name = parameter.metavar or parameter.name.upper()
            parameter.metavar = name if parameter.required or name.startswith("[") else f"[{name}]"
    command.task_groups = groups or {}
    command.format_help = partial(_write_help, command)
    for subcommand in getattr(command, "commands", {}).values():
        install_help_formatter(subcommand)


def help_texts(command: Any) -> Iterator[str]:
    """Yield each English text that a command's help translates, for the catalogue."""
    yield from _paragraphs(command.help) + _paragraphs(command.epilog)
    yield from command.task_groups
    yield from (parameter.help for parameter in command.params if parameter.help and not parameter.hidden)


def usage_line(ctx: Any) -> Message:
    """Return the line that shows how the context's command is typed."""
    return tr("Usage: {synopsis}", synopsis=" ".join([ctx.command_path, "[OPTIONS]", *_operands(ctx.command)]))


def _operands(command: Any) -> list[str]:
    """Return what follows "[OPTIONS]" in a command's usage line."""
    if hasattr(command, "commands"):
        return ["COMMAND ..."]
    return [parameter.metavar for parameter in command.params if parameter.param_type_name == "argument"]


def _paragraphs(text: str | None) -> list[str]:
    """Split a docstring into paragraphs, each on one line."""
    paragraphs = (" ".join(paragraph.split()) for paragraph in inspect.cleandoc(text or "").split("\n\n"))
    return [paragraph for paragraph in paragraphs if paragraph]


def _translated(english: str) -> str:
    return english and translate((english,), 1, reader_language())


def _write_help(command: Any, ctx: Any, formatter: Any) -> None:
    """Write a command's help to click's formatter: usage, description, subcommands, arguments, options and epilog."""
    width = formatter.width
    sections = [localized(usage_line(ctx))]
    sections += [wrapped(_translated(paragraph), width) for paragraph in _paragraphs(command.help)]

    subcommands = getattr(command, "commands", {})
    groups = {_translated(heading): names for heading, names in command.task_groups.items()}
    for heading, names in (groups or {localized(tr("Commands")): list(subcommands)}).items():
        rows = [(name, _translated(_paragraphs(subcommands[name].help)[0])) for name in names]
        if rows:
            # All groups of subcommands share one column width.
            sections.append(_format_table(heading, rows, _text_column(subcommands), width))
    for heading, rows in _parameter_tables(command, ctx).items():
        if rows:
            sections.append(_format_table(heading, rows, _text_column(term for term, _ in rows), width))

    sections += [wrapped(_translated(paragraph), width) for paragraph in _paragraphs(command.epilog)]
    formatter.write("\n\n".join(sections) + "\n")


def _parameter_tables(command: Any, ctx: Any) -> dict[str, list[tuple[str, str]]]:
    """Return the (term, help text) rows of the visible arguments and options, under their headings."""
    arguments = []
    options = []
    for parameter in command.params:
        if parameter.hidden:
            continue
        # An argument without help text needs no row, because the usage line already names it.
        if parameter.param_type_name == "argument" and parameter.help:
            arguments.append((parameter.metavar, _translated(parameter.help)))
        elif parameter.param_type_name == "option":
            options.append(_option_row(parameter))
    options.append((", ".join(ctx.help_option_names), localized(tr("Show this message and exit."))))
    return {localized(tr("Arguments")): arguments, localized(tr("Options")): options}


def _text_column(terms: Iterable[str]) -> int:
    """Return the column at which the help texts start, in a table whose left side has these option or command names.

    The column leaves two spaces on each side of the longest name. An overlong name does not count, because it gets a
    line of its own.
    """
    return 4 + max((len(term) for term in terms if len(term) <= _WIDEST_TERM), default=0)


def _format_table(heading: str, rows: list[tuple[str, str]], column: int, width: int) -> str:
    """Lay out (term, help text) rows under a heading. A term is the name of a command, argument or option.

    The help texts start at `column`, and are wrapped at `width`. An overlong term gets its own line.
    """
    lines = [localized(tr("{heading}:", heading=heading))]
    for term, text in rows:
        prefix = f"  {term}"
        if len(term) > _WIDEST_TERM:
            lines.append(prefix)
            prefix = ""
        for line in wrapped(text, width - column).split("\n"):
            lines.append(f"{prefix.ljust(column)}{line}".rstrip())
            prefix = ""
    return "\n".join(lines)


def _option_row(option: Any) -> tuple[str, str]:
    """Return an option's term, such as "--limit N", and its help text with any default."""
    # Short names come first, as in "-q, --quiet". `secondary_opts` has negative forms, such as "--no-web".
    names = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    help_text = _translated(option.help or "")
    if option.is_flag:
        return names, help_text
    default = "" if option.default is None else tr("[default: {value}]", value=option.default)
    return f"{names} {option.metavar or option.name.upper()}", localized(sentences(help_text, default))
