"""Formats `--help`: commands are grouped by task, values are named as in the docs, and no word is split."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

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
    command.collect_usage_pieces = lambda _: ["[OPTIONS]", *_operands(command)]
    command.format_help = partial(_write_help, command, groups)
    for subcommand in getattr(command, "commands", {}).values():
        install_help_formatter(subcommand)


def _operands(command: Any) -> list[str]:
    """Return what follows "[OPTIONS]" in a command's usage line."""
    if hasattr(command, "commands"):
        return ["COMMAND ..."]
    return [parameter.metavar for parameter in command.params if parameter.param_type_name == "argument"]


def _write_help(command: Any, groups: dict[str, Sequence[str]] | None, ctx: Any, formatter: Any) -> None:
    """Write a command's help to click's formatter: usage, description, subcommands, arguments, options and epilog.

    `groups` maps each heading to the names of the subcommands under it. If it is None, all are under "Commands".
    """
    fill = partial(textwrap.fill, width=formatter.width, break_on_hyphens=False, break_long_words=False)
    sections = [command.get_usage(ctx)]
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.strip():
            sections.append(fill(" ".join(paragraph.split())))

    subcommands = getattr(command, "commands", {})
    for heading, names in (groups or {"Commands": list(subcommands)}).items():
        rows = [(name, subcommands[name].help.partition("\n")[0]) for name in names]
        if rows:
            # All groups of subcommands share one column width.
            sections.append(_format_table(heading, rows, _text_column(subcommands), fill))
    for heading, rows in _parameter_tables(command.get_params(ctx)).items():
        if rows:
            sections.append(_format_table(heading, rows, _text_column(term for term, _ in rows), fill))

    if command.epilog:
        sections.append(fill(command.epilog))
    formatter.write("\n\n".join(sections) + "\n")


def _parameter_tables(parameters: Iterable[Any]) -> dict[str, list[tuple[str, str]]]:
    """Return the (term, help text) rows of the visible arguments and options, under their headings."""
    arguments = []
    options = []
    for parameter in parameters:
        if parameter.hidden:
            continue
        # An argument without help text needs no row, because the usage line already names it.
        if parameter.param_type_name == "argument" and parameter.help:
            arguments.append((parameter.metavar, parameter.help))
        elif parameter.param_type_name == "option":
            options.append(_option_row(parameter))
    return {"Arguments": arguments, "Options": options}


def _text_column(terms: Iterable[str]) -> int:
    """Return the column at which the help texts start, in a table whose left side has these option or command names.

    The column leaves two spaces on each side of the longest name. An overlong name does not count, because it gets a
    line of its own.
    """
    return 4 + max((len(term) for term in terms if len(term) <= _WIDEST_TERM), default=0)


def _format_table(heading: str, rows: list[tuple[str, str]], column: int, fill: Callable[..., str]) -> str:
    """Lay out (term, help text) rows under a heading. A term is the name of a command, argument or option.

    The help texts start at `column`, and `fill` wraps them like `textwrap.fill`. An overlong term gets its own line.
    """
    lines = [f"{heading}:"]
    for term, text in rows:
        prefix = f"  {term}"
        if len(term) > _WIDEST_TERM:
            lines.append(prefix)
            prefix = ""
        lines.append(fill(text, initial_indent=prefix.ljust(column), subsequent_indent=" " * column) or prefix)
    return "\n".join(lines)


def _option_row(option: Any) -> tuple[str, str]:
    """Return an option's term, such as "--limit N", and its help text with any default."""
    # Short names come first, as in "-q, --quiet". `secondary_opts` has negative forms, such as "--no-web".
    names = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    if option.is_flag:
        return names, option.help or ""
    default = "" if option.default is None else f" [default: {option.default}]"
    return f"{names} {option.metavar or option.name.upper()}", f"{option.help or ''}{default}"
