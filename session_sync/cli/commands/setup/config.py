"""The `config` commands read and change settings."""

import json
from typing import Annotated, Any

import typer

from session_sync.actions.setup.config import change_setting, settings_in_effect
from session_sync.cli import completion
from session_sync.cli.command import command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Result, Table
from session_sync.local.environment import overrides
from session_sync.local.settings import Settings

config = typer.Typer(
    help="Names: " + ", ".join(Settings().values()) + ". Switches take true or false, and timeout is in seconds."
)


@config.command("get")
@command
def config_get(
    context: CommandContext, name: Annotated[str | None, typer.Argument(autocompletion=completion.settings)] = None
) -> Result:
    """Print one setting as it is in effect, or all."""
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
    lines = [f"{name} is now {_format_value(saved) or 'unset'}."]
    value_in_effect = overrides().get(name, saved)
    if value_in_effect != saved:
        lines.append("An environment variable overrides it in this shell.")
    return Result({name: saved}, lines)


def _format_value(value: Any) -> str:
    """Return a setting's value as the user would type it for `config set`."""
    if isinstance(value, list):
        return ",".join(value)
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
