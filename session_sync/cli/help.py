"""`--help`: commands grouped by task, values named as the docs name them, and no line broken inside a word."""

import inspect
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any

_WIDEST_TERM = 26


def give_help(command: Any, groups: dict[str, Sequence[str]] | None = None) -> None:
    """To a command and all below it."""
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            name = parameter.metavar or parameter.name.upper()
            parameter.metavar = name if parameter.required or name.startswith("[") else f"[{name}]"
    command.collect_usage_pieces = lambda _: ["[OPTIONS]", *_operands(command)]
    command.format_help = partial(_write, command, groups)
    for each in getattr(command, "commands", {}).values():
        give_help(each)


def _operands(command: Any) -> list[str]:
    arguments = [each.metavar for each in command.params if each.param_type_name == "argument"]
    return ["COMMAND ..."] if hasattr(command, "commands") else arguments


def _write(command: Any, groups: dict[str, Sequence[str]] | None, ctx: Any, formatter: Any) -> None:
    fill = partial(textwrap.fill, width=formatter.width, break_on_hyphens=False, break_long_words=False)
    paragraphs = [" ".join(each.split()) for each in inspect.cleandoc(command.help or "").split("\n\n") if each.strip()]
    parameters = [each for each in command.get_params(ctx) if not each.hidden]
    commands = getattr(command, "commands", {})
    tables = {
        heading: [(name, commands[name].help.partition("\n")[0]) for name in names]
        for heading, names in (groups or {"Commands": list(commands)}).items()
    }
    tables["Arguments"] = [(e.metavar, e.help) for e in parameters if e.param_type_name == "argument" and e.help]
    tables["Options"] = [_option(each) for each in parameters if each.param_type_name == "option"]
    parts = [command.get_usage(ctx), *map(fill, paragraphs)]
    for heading, rows in tables.items():
        terms = commands if heading not in ("Arguments", "Options") else [term for term, _ in rows]
        column = 4 + max((len(term) for term in terms if len(term) <= _WIDEST_TERM), default=0)
        lines = [f"{heading}:"]
        for term, text in rows:
            lines += [f"  {term}"] if len(term) > _WIDEST_TERM else []
            lead = "" if len(term) > _WIDEST_TERM else f"  {term}"
            lines.append(fill(text, initial_indent=lead.ljust(column), subsequent_indent=" " * column) or lead)
        parts += ["\n".join(lines)] if rows else []
    formatter.write("\n\n".join([*parts, *([fill(command.epilog)] if command.epilog else [])]) + "\n")


def _option(option: Any) -> tuple[str, str]:
    names = ", ".join([*sorted(option.opts, key=len), *option.secondary_opts])
    if option.is_flag:
        return names, option.help or ""
    default = "" if option.default is None else f" [default: {option.default}]"
    return f"{names} {option.metavar or option.name.upper()}", f"{option.help or ''}{default}"
