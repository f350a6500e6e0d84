"""The command tree. A command's module is imported only when that command runs."""

from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from session_sync import __version__
from session_sync.cli.help import give_help

# By task: each command's folder under `commands/`, and the line that `--help` shows.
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
        "unfollow": ("sessions", "Stop picking new sessions by a rule."),
        "sync": ("sessions", "Send and receive new turns."),
        "status": ("sessions", "Show how each synced session and share stands."),
    },
    "Find, read and share": {
        "list": ("sessions", "List this machine's sessions."),
        "search": ("sessions", "Find text in sessions."),
        "show": ("sessions", "Print a session, or save it as a page."),
        "share": ("share", "Share one session with other people, or read theirs."),
    },
    "Put things right": {
        "doctor": ("setup", "Check everything that syncing depends on."),
        "pending": ("sessions", "Show sessions that wait for a workspace here."),
        "resolve": ("sessions", "End a conflict by keeping both sides."),
        "allow": ("sessions", "Let through what the secret check holds back."),
        "logs": ("sessions", "Show recent runs, or one session's transfers."),
    },
    "Maintain": {
        "encrypt": ("setup", "Encrypt a repository that holds plain text."),
        "key": ("setup", "Show or replace an encrypted repository's key."),
        "cleanup": ("setup", "Free archived sessions, and cut the history."),
        "uninstall": ("setup", "Remove this machine's timer, companion and state."),
    },
}
COMMANDS = {name: each for commands in _TASKS.values() for name, each in commands.items()}


class LazyGroup(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name, (_, summary) in COMMANDS.items():
            self.commands[name] = TyperCommand(name, help=summary, rich_markup_mode=None)
        give_help(self, {task: list(commands) for task, commands in _TASKS.items()})

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.commands[args[0]] = _load(args[0])
        return super().resolve_command(ctx, args)


def _load(name: str) -> Any:
    folder, summary = COMMANDS[name]
    module = import_module(f"session_sync.cli.commands.{folder}.{name}")
    target = getattr(module, name, None) or getattr(module, f"{name}_")
    holder = typer.Typer(add_completion=False, rich_markup_mode=None)
    if isinstance(target, typer.Typer):
        holder.add_typer(target, name=name, no_args_is_help=True)
    else:
        holder.command(name)(target)
    command = typer.main.get_group(holder).commands[name]
    command.help = f"{summary}\n\n{command.help or ''}"
    give_help(command, getattr(module, "TASKS", None))
    return command


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"session-sync {__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=LazyGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    # Rich's tracebacks show local variables, which may hold a token.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 done, 1 failed, 2 usage, 3 a session here needs you, 4 another run is at work.",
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
