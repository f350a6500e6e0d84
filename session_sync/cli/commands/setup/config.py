"""The `config` commands read and change settings."""

import json
from typing import Annotated, Any

import typer

from session_sync.actions.setup.config import change_setting, settings_in_effect
from session_sync.cli import completion
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result, Table
from session_sync.i18n.messages import tr
from session_sync.local.environment import overrides
from session_sync.local.language import choose_language
from session_sync.local.settings import Settings

_HELP = f"""
Names: {", ".join(Settings().values())}.

Switches take true or false, and timeout is in seconds.

The setting language takes en for English, or zh for Chinese. If it is empty, messages follow your locale.
"""

config = typer.Typer(help=_HELP)


@config.command("get")
@command
def config_get(
    context: CommandContext, name: Annotated[str | None, typer.Argument(autocompletion=completion.settings)] = None
) -> Result:
    """Print the value in effect for one setting, or for all settings."""
    values = settings_in_effect(context.folders, name)
    if name is None:
        return Result(values, [Table([(key, _format_value(value)) for key, value in values.items()])])
    return Result(values, [_format_value(values[name])])


@config.command("set")
@command
def config_set(
    context: CommandContext, name: Annotated[str, typer.Argument(autocompletion=completion.settings)], value: str
) -> Result:
    """Change one setting. An empty value puts a text setting back to its default."""
    saved = change_setting(context.folders, name, value)
    if name == "language":
        # The confirmation is already in the new language.
        choose_language(context.folders)
    if saved_text := _format_value(saved):
        lines = [tr("{setting} is now {value}.", setting=name, value=saved_text)]
    else:
        lines = [tr("{setting} is now unset.", setting=name)]
    value_in_effect = overrides().get(name, saved)
    if value_in_effect != saved:
        lines.append(tr("An environment variable overrides it in this shell."))
    return Result({name: saved}, lines)


def _format_value(value: Any) -> str:
    """Return a setting's value as the user would type it for `config set`."""
    if isinstance(value, list):
        return ",".join(value)
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
