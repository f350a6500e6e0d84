"""The `init` command connects this machine to a git remote, and offers the companion and the timer."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from session_sync.actions.setup.encryption import note_key_shown
from session_sync.actions.setup.init import InitResult, initialize
from session_sync.cli.command import can_ask, command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.keys import new_key_blocks
from session_sync.cli.output.render import Block, Result, Row, Styled, Table
from session_sync.cli.questions import ask, ask_yes_or_no, say
from session_sync.cli.syncing import sync_after_change
from session_sync.errors.exceptions import UserError, as_user_errors
from session_sync.harness.companion.hosts import is_installed_in
from session_sync.harness.home.home import Home
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, sentences, tr, tr_plural
from session_sync.machine.lookup import fold_text
from session_sync.machine.machine import Machine
from session_sync.system.native import shell
from session_sync.text import formatting

_STEPS_TO_RECEIVE = [
    (tr("Find their projects:"), own_command("workspace", "scan", "FOLDER")),
    (tr("Receive its sessions:"), own_command("sync")),
]


class _Offer(NamedTuple):
    """An offer to install the companion or the timer."""

    question: Text
    install: Callable[[], Result]
    step: Row
    """The benefit and the install command, which are listed among the next steps if the offer is not taken."""


@command
def init(
    context: CommandContext,
    remote: Annotated[str | None, typer.Argument(help="An SSH or HTTPS address, or a folder.")] = None,
    branch: Annotated[str | None, typer.Option(help="The branch to sync through [default: main].")] = None,
    host: Annotated[str | None, typer.Option(metavar="NAME", help="What other machines call this one.")] = None,
    create: Annotated[bool, typer.Option("--create", help="Make a bare repository in that folder.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Use the repository although anybody can read it.")] = False,
    encrypt: Annotated[
        bool | None,
        typer.Option(
            help="Whether to encrypt an empty repository [default: yes on a server, no in a folder].",
            show_default=False,
        ),
    ] = None,
    move: Annotated[bool, typer.Option("--move", help="Copy the whole repository in use into this empty one.")] = False,
    refill: Annotated[
        bool, typer.Option("--refill", help="Fill this empty repository from this machine, if the old one is lost.")
    ] = False,
) -> Result:
    """Checks the remote and saves the settings. With no REMOTE yet, it makes a local repository.

    If you run it again, it refills a branch that was emptied, and rebuilds a sync.json that cannot be read.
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
        blocks.append(
            tr_plural(
                "Filling the repository with the {count} session that you had selected.",
                "Filling the repository with the {count} sessions that you had selected.",
                setup.to_refill,
            )
        )
        result, _ = sync_after_change(context, blocks, connected=setup)
        return result
    return Result({"connected": setup}, [*blocks, *_next_steps(Machine(context.folders), setup, install_steps)])


def _connection_blocks(setup: InitResult) -> list[Block]:
    """Describe the repository and this machine after `init`, with any warnings and any new key."""
    connected = tr("Connected to {remote}.", remote=formatting.path(setup.remote))
    blocks: list[Block] = [sentences(connected, _describe_repository(setup))]
    # `read_only` is the diagnostic that says why this machine cannot push.
    if setup.read_only:
        blocks += [setup.read_only.message, setup.read_only.remedy]
    if setup.rebuilt:
        blocks.append(tr("The repository's list of sessions could not be read, and was rebuilt from those it stores."))
    blocks.append(
        tr_plural(
            'This machine is "{host}", with {count} session in {folder}.',
            'This machine is "{host}", with {count} sessions in {folder}.',
            setup.sessions_here,
            host=setup.host,
            folder=formatting.path(setup.harness_home),
        )
    )
    for warning in setup.warnings:
        blocks += [warning.message, warning.remedy]
    if setup.moved_from:
        blocks += [
            tr(
                "This repository takes the place of {old_remote}, which you can delete once no machine uses it.",
                old_remote=formatting.path(setup.moved_from),
            ),
            tr("On your other machines, run: {command}", command=own_command("init", setup.remote)),
        ]
    if setup.key:
        blocks += new_key_blocks(setup.key)
    return blocks


def _describe_repository(setup: InitResult) -> Text:
    """Say how many sessions the repository has, and whether this machine can push to it."""
    if not setup.sessions_there:
        if setup.read_only:
            return tr("The repository is empty, but you cannot push to it.")
        return tr("The repository is empty, and you can push to it.")
    if setup.read_only:
        return tr_plural(
            "The repository has {count} session, but you cannot push to it.",
            "The repository has {count} sessions, but you cannot push to it.",
            setup.sessions_there,
        )
    return tr_plural(
        "The repository has {count} session, and you can push to it.",
        "The repository has {count} sessions, and you can push to it.",
        setup.sessions_there,
    )


def _next_steps(machine: Machine, setup: InitResult, install_steps: list[Row]) -> list[Block]:
    """Return a note on who can read the added sessions, and a table of the commands to run next.

    `install_steps` has a (benefit, command) row for the companion and for the timer, if they are not installed yet.
    """
    steps: list[Row] = []
    if setup.sessions_there and _has_sessions_to_receive(machine):
        steps += _STEPS_TO_RECEIVE
    steps.append((tr("Pick a session:"), own_command("list")))
    steps += install_steps
    if setup.encrypted:
        privacy = tr("It is encrypted before it leaves.")
    else:
        privacy = tr("Whoever can read the repository can read what you add.")
    return [sentences(tr("Nothing is uploaded until you add it."), privacy), Table(steps, indent="  ")]


def _has_sessions_to_receive(machine: Machine) -> bool:
    """Return whether the repository has a session that this machine lacks, or has never synced."""
    bases = machine.load_state().sessions
    return not all(base.version and machine.home.has(session_id) for session_id, base in bases.items())


def _ask_for_key(context: CommandContext) -> str:
    """Prompt for the repository's key, without echoing it."""
    context.hide_progress()
    show_key = own_command("key", "show")
    say(tr("The repository is encrypted. To see its key, run this on another machine: {command}", command=show_key))
    return ask(tr("The repository's key"), is_secret=True)


def _ask_for_home(context: CommandContext, homes: list[Path]) -> Path:
    """Ask which of several harness homes to sync, until the user gives a valid number."""
    rows: list[Row] = [
        (str(number), formatting.session_count(len(Home(home).ids())), formatting.path(home))
        for number, home in enumerate(homes, 1)
    ]
    context.print_now(
        tr("The harness has several homes on this computer, and one of them can be synced."), Table(rows, indent="  ")
    )
    by_number = {str(number): home for number, home in enumerate(homes, 1)}
    while True:
        answer = fold_text(ask(tr("Which one?"), default="1"))
        if answer in by_number:
            return by_number[answer]


def _offer_companion_and_timer(context: CommandContext) -> tuple[list[Block], list[Row]]:
    """Offer to install the companion and the timer, if they are missing.

    Return two lists: the output of the installations, and a (benefit, install command) row for each offer that was
    declined, failed or could not be made.
    """
    context.hide_progress()
    blocks: list[Block] = []
    steps: list[Row] = []
    for offer in _offers(Machine(context.folders)):
        if can_ask(context) and ask_yes_or_no(offer.question, default=True):
            try:
                with as_user_errors():
                    blocks += offer.install().blocks
                continue
            except UserError as error:
                blocks += [Styled(error.message, "yellow"), error.remedy]
        steps.append(offer.step)
    return blocks, steps


def _offers(machine: Machine) -> list[_Offer]:
    """Return an offer for the companion and one for the timer, leaving out whichever is installed already."""
    from session_sync.cli.commands.setup.companion import install_companion
    from session_sync.cli.commands.setup.schedule import install_timer

    offers = []
    if not is_installed_in(machine.home.path):
        offers.append(
            _Offer(
                tr("Sync with each turn, and from the web UI? This installs the companion."),
                partial(install_companion, machine),
                (tr("Sync with each turn, and from the web UI:"), own_command("companion", "install")),
            )
        )
    if not machine.folders.timer_file.exists():
        offers.append(
            _Offer(
                tr("Sync every 5 minutes? This installs the timer."),
                partial(install_timer, machine, 5, None, dry_run=False),
                (tr("Sync every 5 minutes:"), own_command("schedule", "install")),
            )
        )
    return offers
