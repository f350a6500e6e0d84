"""The `init` command connects this machine to a git remote, and offers the companion and the timer."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from session_sync.actions.setup.encryption import note_key_shown
from session_sync.actions.setup.init import InitResult, initialize
from session_sync.cli.command import can_ask, command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.keys import new_key_blocks
from session_sync.cli.output.render import Block, Result, Row, Styled, Table
from session_sync.cli.syncing import sync_after_change
from session_sync.errors.exceptions import UserError, as_user_errors
from session_sync.harness.companion.hosts import is_installed_in
from session_sync.harness.home.home import Home
from session_sync.i18n.commands import own_command
from session_sync.machine.lookup import fold_text
from session_sync.machine.machine import Machine
from session_sync.system.native import shell
from session_sync.text import formatting

_STEPS_TO_RECEIVE = [
    ("Find their projects:", "session-sync workspace scan FOLDER"),
    ("Receive its sessions:", "session-sync sync"),
]


@command
def init(
    context: CommandContext,
    remote: Annotated[str | None, typer.Argument(help="An SSH or HTTPS address, or a folder.")] = None,
    branch: Annotated[str | None, typer.Option(help="The branch to sync through [default: main].")] = None,
    host: Annotated[str | None, typer.Option(metavar="NAME", help="What other machines call this one.")] = None,
    create: Annotated[bool, typer.Option("--create", help="Make a bare repository in that folder.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Use it although anybody can read it.")] = False,
    encrypt: Annotated[
        bool | None,
        typer.Option(help="For an empty repository [default: on a server, and not in a folder].", show_default=False),
    ] = None,
    move: Annotated[bool, typer.Option("--move", help="Copy the whole repository in use into this empty one.")] = False,
    refill: Annotated[
        bool, typer.Option("--refill", help="The same, from this machine, when the old one is lost.")
    ] = False,
) -> Result:
    """Checks the remote and saves the settings. With no REMOTE yet, it makes a local repository.

    Run again, it fills a branch that was emptied, and rebuilds a sync.json that cannot be read.
    """
    # Questions need a terminal. Passing None tells `initialize` to do without the question.
    ask_for_key = partial(_ask_for_key, context) if shell.is_terminal(sys.stdin) else None
    ask_for_home = partial(_ask_for_home, context) if can_ask(context) else None
    setup = initialize(
        context.folders,
        context.progress,
        remote,
        branch,
        host,
        create=create,
        public=public,
        encrypt=encrypt,
        move=move,
        refill=refill,
        ask_for_key=ask_for_key,
        ask_for_home=ask_for_home,
    )
    blocks = _connection_blocks(setup)
    if can_ask(context):
        # The output may include a new key, which the user must not miss. Print it before the questions below, because
        # pressing Ctrl+C at a question would end the command without any output.
        context.print_now(*blocks)
        blocks = []
    # `setup.key` is a new key that the user has not seen yet. Record it as seen if it is printed. `--quiet` hides text
    # output, but JSON is always printed.
    if setup.key and (context.wants_json or not context.is_quiet):
        note_key_shown(Machine(context.folders))
    install_output, install_steps = _offer_companion_and_timer(context)
    blocks += install_output
    # `to_refill` counts the sessions that were selected before and that this repository lacks. A sync sends them.
    if setup.to_refill:
        blocks.append(f"Filling it with the {formatting.count(setup.to_refill, 'session')} that you had selected.")
        result, _ = sync_after_change(context, blocks, connected=setup)
        return result
    return Result({"connected": setup}, [*blocks, *_next_steps(setup, install_steps)])


def _connection_blocks(setup: InitResult) -> list[Block]:
    """Describe the repository and this machine after `init`, with any warnings and any new key."""
    content = f"has {formatting.count(setup.sessions_there, 'session')}" if setup.sessions_there else "is empty"
    access = "but you cannot push to it" if setup.read_only else "and you can push to it"
    blocks: list[Block] = [f"Connected to {formatting.path(setup.remote)}. The repository {content}, {access}."]
    # `read_only` is the diagnostic that says why this machine cannot push.
    if setup.read_only:
        blocks += [setup.read_only.message, setup.read_only.remedy]
    if setup.rebuilt:
        blocks.append("Its list of sessions could not be read, and was rebuilt from those it stores.")
    local_sessions = f"{formatting.count(setup.sessions_here, 'session')} in {formatting.path(setup.harness_home)}"
    blocks.append(f'This machine is "{setup.host}", with {local_sessions}.')
    for warning in setup.warnings:
        blocks += [warning.message, warning.remedy]
    if setup.moved_from:
        blocks += [
            f"It takes the place of {formatting.path(setup.moved_from)}, which you can delete once no machine uses it.",
            f"On your other machines, run: {own_command('init', setup.remote)}",
        ]
    if setup.key:
        blocks += new_key_blocks(setup.key)
    return blocks


def _next_steps(setup: InitResult, install_steps: list[Row]) -> list[Block]:
    """Return a note on who can read the added sessions, and a table of the commands to run next.

    `install_steps` has a (benefit, command) row for the companion and for the timer, if they are not installed yet.
    """
    steps: list[Row] = []
    if setup.sessions_there:
        steps += _STEPS_TO_RECEIVE
    steps.append(("Pick a session:", "session-sync list"))
    steps += install_steps
    if setup.encrypted:
        privacy = "It is encrypted before it leaves."
    else:
        privacy = "Whoever can read the repository can read what you add."
    return [f"Nothing is uploaded until you add it. {privacy}", Table(steps, indent="  ")]


def _ask_for_key(context: CommandContext) -> str:
    """Prompt for the repository's key, without echoing it."""
    context.hide_progress()
    question = "The repository is encrypted. Its key (`session-sync key show` on another machine)"
    return str(typer.prompt(question, hide_input=True, err=True))


def _ask_for_home(context: CommandContext, homes: list[Path]) -> Path:
    """Ask which of several harness homes to sync, until the user gives a valid number."""
    rows: list[Row] = [
        (str(number), formatting.count(len(Home(home).ids()), "session"), formatting.path(home))
        for number, home in enumerate(homes, 1)
    ]
    context.print_now(
        "The harness has several homes on this computer, and one of them can be synced.", Table(rows, indent="  ")
    )
    by_number = {str(number): home for number, home in enumerate(homes, 1)}
    while True:
        answer = fold_text(typer.prompt("Which one?", default="1", err=True))
        if answer in by_number:
            return by_number[answer]


def _offer_companion_and_timer(context: CommandContext) -> tuple[list[Block], list[Row]]:
    """Offer to install the companion and the timer, if they are missing.

    Return two lists: the output of the installations, and a (benefit, install command) row for each offer that was
    declined, failed or could not be made.
    """
    from session_sync.cli.commands.setup.companion import install_companion
    from session_sync.cli.commands.setup.schedule import install_timer

    context.hide_progress()
    machine = Machine(context.folders)
    offers: list[tuple[str, str, Callable[[], Result]]] = []
    if not is_installed_in(machine.home.path):
        offers.append(("Sync with each turn, and from the web UI", "companion", lambda: install_companion(machine)))
    if not context.folders.timer_file.exists():
        offers.append(("Sync every 5 minutes", "schedule", lambda: install_timer(machine, 5, None, dry_run=False)))
    blocks: list[Block] = []
    steps: list[Row] = []
    for benefit, command_group, install in offers:
        if can_ask(context) and typer.confirm(
            f"{benefit}? (as `{command_group} install` does)", default=True, err=True
        ):
            try:
                with as_user_errors():
                    blocks += install().blocks
                continue
            except UserError as error:
                blocks += [Styled(error.message, "yellow"), error.remedy]
        steps.append((f"{benefit}:", own_command(command_group, "install")))
    return blocks, steps
