"""Defines the command tree. A command's module is imported only when that command runs."""

from collections.abc import Iterator
from importlib import import_module
from typing import Annotated, Any

import typer
from typer._click.exceptions import UsageError
from typer.core import TyperCommand, TyperGroup

from session_sync import __version__
from session_sync.cli.help import install_help_formatter
from session_sync.cli.questions import say
from session_sync.cli.usage import install_usage_checks, print_usage_error
from session_sync.errors.exceptions import ExitCode
from session_sync.i18n.messages import tr

# The commands are grouped by task. Each has its folder under `commands/`, and the summary that `--help` shows.
_TASKS = {
    "Set up": {
        "init": ("setup", "Connect this machine to a git remote."),
        "login": ("setup", "Save the token for an HTTPS remote."),
        "companion": ("setup", "Sync from inside the harness, as each turn ends."),
        "schedule": ("setup", "Sync on a timer."),
        "workspace": ("setup", "Name the folders that sessions arrive in."),
        "config": ("setup", "Read and change settings."),
    },
    "Sync": {
        "add": ("sessions", "Start syncing sessions."),
        "remove": ("sessions", "Stop syncing sessions. Local copies stay."),
        "unfollow": ("sessions", "End a rule that adds new sessions by itself."),
        "sync": ("sessions", "Send and receive new turns."),
        "continue": ("sessions", "Bring a session's unfinished work into this checkout."),
        "status": ("sessions", "Show the state of each synced session and share."),
    },
    "Find, read and share": {
        "list": ("sessions", "List this machine's sessions."),
        "search": ("sessions", "Find text in sessions."),
        "show": ("sessions", "Print a session, or save it as a page."),
        "share": ("share", "Share one session with other people, or read theirs."),
    },
    "Fix problems": {
        "doctor": ("setup", "Check everything that syncing depends on."),
        "pending": ("sessions", "Show sessions that wait for a workspace here."),
        "resolve": ("sessions", "End a conflict by keeping both sides."),
        "allow": ("sessions", "Send what the secret check has held back."),
        "logs": ("sessions", "Show recent runs, or one session's transfers."),
    },
    "Maintain": {
        "encrypt": ("setup", "Encrypt a repository that holds plain text."),
        "key": ("setup", "Show or replace an encrypted repository's key."),
        "cleanup": ("setup", "Free space: drop archived sessions and old history."),
        "uninstall": ("setup", "Remove this machine's timer, companion and state."),
    },
}
COMMANDS = {name: entry for commands in _TASKS.values() for name, entry in commands.items()}


class LazyGroup(TyperGroup):
    """The root command group imports only the command that is run, so that the program starts quickly.

    Every command begins as a stub with just a name and a summary, which is enough for `--help` to list the command.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name, (_, summary) in COMMANDS.items():
            self.commands[name] = TyperCommand(name, help=summary, rich_markup_mode=None)
        install_help_formatter(self, {task: list(commands) for task, commands in _TASKS.items()})
        install_usage_checks(self)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Replace the stub of the command named by `args[0]` with the real command, then look it up as usual."""
        if args[0] in COMMANDS:
            self.commands[args[0]] = _load_command(args[0])
        return super().resolve_command(ctx, args)


def _load_command(name: str) -> Any:
    """Import a command's module and return its click command or group, with the summary put before its help."""
    folder, summary = COMMANDS[name]
    module = import_module(f"session_sync.cli.commands.{folder}.{name}")
    # A module defines its command under the command's name, with "_" appended if Python uses that name, as in `list_`.
    function_or_group = getattr(module, name, None) or getattr(module, f"{name}_")
    # A temporary app lets typer convert the function or group into a click command.
    parent_app = typer.Typer(add_completion=False, rich_markup_mode=None)
    if isinstance(function_or_group, typer.Typer):
        parent_app.add_typer(function_or_group, name=name, no_args_is_help=True)
    else:
        parent_app.command(name)(function_or_group)
    command = typer.main.get_group(parent_app).commands[name]
    command.help = f"{summary}\n\n{command.help or ''}"
    # A module with many subcommands may define `TASKS`, which sorts them under headings in the help.
    install_help_formatter(command, getattr(module, "TASKS", None))
    install_usage_checks(command)
    return command


def _print_version(is_requested: bool) -> None:
    """Print the version and exit, if `--version` was given."""
    if is_requested:
        print(f"session-sync {__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=LazyGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    # Rich's tracebacks show local variables, which may hold a token.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 done, 1 failed, 2 wrong usage, 3 a session here needs you, 4 another run is at work.",
)


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Carry DeepSeek Harness sessions between your computers through any git remote, and share
    single sessions with other people.

    SESSION is an id, a unique piece of one, or a unique piece of a title.
    """


def run_app(arguments: list[str]) -> int:
    """Run the command that `arguments` name, and return its exit code. A usage error is explained, not raised."""
    try:
        # In its standalone mode, typer would print usage errors itself, in English.
        return int(app(arguments, prog_name="session-sync", standalone_mode=False) or 0)
    except UsageError as error:
        print_usage_error(error)
        return ExitCode.USAGE
    except typer.Abort:
        say(tr("Cancelled."))
        return ExitCode.FAILED


def all_commands() -> Iterator[tuple[str, Any]]:
    """Load every command, and yield its name and its click command. Subcommands have names such as "share join"."""
    # Unlike `get_group`, `get_command` adds the options for shell completion.
    yield "session-sync", typer.main.get_command(app)
    for name in COMMANDS:
        command = _load_command(name)
        yield name, command
        for subcommand_name, subcommand in getattr(command, "commands", {}).items():
            yield f"{name} {subcommand_name}", subcommand
