"""`init`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from session_sync.actions.setup.encryption import note_key_shown
from session_sync.actions.setup.init import initialize
from session_sync.cli.command import can_ask, command
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.keys import new_key_blocks
from session_sync.cli.output.render import Block, Result, Row, Styled, Table
from session_sync.cli.syncing import then_sync
from session_sync.errors.exceptions import UserError, as_user_errors
from session_sync.harness.companion.hosts import is_installed_in
from session_sync.harness.home.home import Home
from session_sync.machine.lookup import fold_text
from session_sync.machine.machine import Machine
from session_sync.system.native import shell
from session_sync.text import formatting

_TO_RECEIVE = [
    ("Find their projects:", "session-sync workspace scan FOLDER"),
    ("Receive its sessions:", "session-sync sync"),
]


@command
def init(
    run: CommandContext,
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
    ask_for_key = partial(_ask_for_key, run) if shell.is_terminal(sys.stdin) else None
    found = initialize(
        run.folders,
        run.progress,
        remote,
        branch,
        host,
        create=create,
        public=public,
        encrypt=encrypt,
        move=move,
        refill=refill,
        ask_for_key=ask_for_key,
        ask_for_home=partial(_ask_for_home, run) if can_ask(run) else None,
    )
    here = f"{formatting.count(found.sessions_here, 'session')} in {formatting.path(found.harness_home)}"
    content = f"has {formatting.count(found.sessions_there, 'session')}" if found.sessions_there else "is empty"
    access = "but you cannot push to it" if found.read_only else "and you can push to it"
    blocks: list[Block] = [
        f"Connected to {formatting.path(found.remote)}. The repository {content}, {access}.",
        *([found.read_only.message, found.read_only.remedy] if found.read_only else []),
        *(["Its list of sessions could not be read, and was rebuilt from those it stores."] if found.rebuilt else []),
        f'This machine is "{found.host}", with {here}.',
        *(line for each in found.warnings for line in (each.message, each.remedy)),
    ]
    if found.moved_from:
        blocks += [
            f"It takes the place of {formatting.path(found.moved_from)}, which you can delete once no machine uses it.",
            f"On your other machines, run: {formatting.run('init', found.remote)}",
        ]
    if found.key:
        blocks += new_key_blocks(found.key)
    if can_ask(run):
        # The key is on the screen before the first question, at which the user may press Ctrl+C.
        run.say(*blocks)
        blocks = []
    if found.key and (run.wants_json or not run.is_quiet):
        note_key_shown(Machine(run.folders))
    installed, steps = _offer_the_rest(run)
    blocks += installed
    if found.to_refill:
        lead = [*blocks, f"Filling it with the {formatting.count(found.to_refill, 'session')} that you had selected."]
        return then_sync(run, lead, connected=found)[0]
    steps.insert(0, ("Pick a session:", "session-sync list"))
    steps[:0] = _TO_RECEIVE if found.sessions_there else []
    readers = (
        "It is encrypted before it leaves."
        if found.encrypted
        else "Whoever can read the repository can read what you add."
    )
    blocks += [f"Nothing is uploaded until you add it. {readers}"]
    return Result({"connected": found}, [*blocks, Table(steps, indent="  ")])


def _ask_for_key(run: CommandContext) -> str:
    run.clear_the_screen()
    question = "The repository is encrypted. Its key (`session-sync key show` on another machine)"
    return str(typer.prompt(question, hide_input=True, err=True))


def _ask_for_home(run: CommandContext, homes: list[Path]) -> Path:
    rows: list[Row] = [
        (str(number), formatting.count(len(Home(home).ids()), "session"), formatting.path(home))
        for number, home in enumerate(homes, 1)
    ]
    run.say("The harness has several homes on this computer, and one of them can be synced.", Table(rows, indent="  "))
    by_number = {str(number): home for number, home in enumerate(homes, 1)}
    while True:
        answer = fold_text(typer.prompt("Which one?", default="1", err=True))
        if answer in by_number:
            return by_number[answer]


def _offer_the_rest(run: CommandContext) -> tuple[list[Block], list[Row]]:
    """What was installed, and the commands for what was not."""
    from session_sync.cli.commands.setup.companion import install_for
    from session_sync.cli.commands.setup.schedule import install_timer

    run.clear_the_screen()
    machine = Machine(run.folders)
    offers: list[tuple[str, str, Callable[[], Result]]] = []
    if not is_installed_in(machine.home.path):
        offers.append(("Sync with each turn, and from the web UI", "companion", lambda: install_for(machine)))
    if not run.folders.timer_file.exists():
        offers.append(("Sync every 5 minutes", "schedule", lambda: install_timer(machine, 5, None, dry_run=False)))
    blocks: list[Block] = []
    steps: list[Row] = []
    for gain, group, install in offers:
        if can_ask(run) and typer.confirm(f"{gain}? (as `{group} install` does)", default=True, err=True):
            try:
                with as_user_errors():
                    blocks += install().blocks
                continue
            except UserError as problem:
                blocks += [Styled(problem.message, "yellow"), problem.remedy]
        steps.append((f"{gain}:", formatting.run(group, "install")))
    return blocks, steps
