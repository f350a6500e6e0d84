"""The viewer's `share` commands. None needs a harness."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import CommandContext, with_problem
from session_sync.cli.output.render import Block, Passage, Result, Table
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UsageError, UserError
from session_sync.git.address import network_server
from session_sync.share.viewer.connection import ViewerConnection, connect_as_viewer
from session_sync.share.viewer.joined import all_joined, forget
from session_sync.share.viewer.lookup import find_link
from session_sync.share.viewer.requests import (
    SentRequest,
    checked_prompt,
    request_cancel,
    request_fork,
    request_turn,
    wait_for,
)
from session_sync.share.viewer.watching import watch
from session_sync.share.wire.crypto import key_fingerprint
from session_sync.share.wire.link import Link, parse_link
from session_sync.share.wire.messages import MAX_NAME, SOURCE, Outcome, ViewerState
from session_sync.share.wire.refusals import RefusalError
from session_sync.system import clock
from session_sync.system.native import IS_WINDOWS
from session_sync.text import formatting
from session_sync.text.printable import one_line
from session_sync.transcript.text import terminal_pieces

_SHOWN_REQUESTS = 5
_PROGRESS = {
    Code.SENT: "waiting for the owner's next run",
    Code.QUEUED: "queued",
    Code.RUNNING: "running",
    Code.ANSWERED: "answered",
    Code.FORKED: "made",
    Code.DONE: "done",
}

ForkOption = Annotated[str | None, typer.Option(metavar="ID", help="One of your forks.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the owner's machine to do it.")]
Timeout = Annotated[int, typer.Option(min=0, metavar="SECONDS", help="How long to wait.")]


@command
def join(
    run: CommandContext,
    link: str,
    name: Annotated[str, typer.Option(help="What the owner will see.")],
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the owner's answer.")] = False,
    timeout: Timeout = 1800,
    yes: Yes = False,
) -> Result:
    """Ask to be admitted."""
    name = one_line(name).strip()
    if not 0 < len(name) <= MAX_NAME:
        raise UsageError(Code.BAD_NAME, f"A name has 1 to {MAX_NAME} characters.", "Give another --name.")
    if IS_WINDOWS and (server := network_server(parse_link(link).relay)):
        confirm(f"The link's relay is a folder on {server}. Windows will log in there as you.", yes=yes)
    with connect_as_viewer(run.folders, parse_link(link)) as connection:
        connection.join(name)
        if connection.state in (Code.REQUEST_REFUSED, Code.ACCESS_REVOKED):
            raise RefusalError(connection.state)
        label, fingerprint = connection.link.id[:8], key_fingerprint(connection.me.public)
        lines = [
            f'Asked to join share {label} as "{connection.joined.name}", through {connection.link.relay}.',
            f"Tell the owner your key fingerprint, {fingerprint}, so that they know it is you.",
            f"Once you are admitted: {formatting.run('share', 'read', label)}",
        ]
    state: Code = connection.state
    if wait and connection.is_waiting:
        run.say(*lines[:2], "Waiting for the owner.")
        state = _wait_for_admission(run, connection.link, timeout)
    if state == Code.ADMITTED:
        lines = [f"You are admitted. Run: {formatting.run('share', 'read', label, '--follow')}"]
    return Result({"id": connection.link.id, "state": state, "fingerprint": fingerprint}, lines)


@command
def status(run: CommandContext, share: Annotated[str | None, typer.Argument()] = None) -> Result:
    """Fetch, and show the state of each share, fork and request."""
    links = [find_link(run.folders, share)] if share else list(all_joined(run.folders))
    shares: list[dict[str, Any]] = []
    blocks: list[Block] = []
    exit_codes = set()
    for link in links:
        shares.append({"id": link.id, "state": Code.ADMITTED})
        try:
            with connect_as_viewer(run.folders, link) as connection:
                connection.refresh()
                blocks += _standing(connection, shares[-1])
                _raise_unless_all_is_well(connection)
        except UserError as problem:
            shares[-1] |= {"state": problem.code, "message": problem.message}
            blocks += filter(None, [f"{link.id[:8]}: {problem.message}", problem.remedy])
            exit_codes.add(problem.exit_code)
    blocks = blocks or ["You have joined no share. To join one: session-sync share join LINK --name NAME"]
    return Result({"shares": shares}, blocks, exit_code=min(exit_codes, default=ExitCode.DONE))


@command
def fork_(
    run: CommandContext,
    share: str,
    at: Annotated[
        int | None, typer.Option(min=1, metavar="TURN", help="Fork after this turn [default: the last].")
    ] = None,
    operation: Annotated[
        str | None, typer.Option(metavar="ID", help="Asking again with it gives the same fork.")
    ] = None,
    wait: Wait = False,
    timeout: Timeout = 1800,
) -> Result:
    """Ask for a session of your own on the owner's machine. The source is untouched."""
    if len(operation or "") > MAX_NAME:
        raise UsageError(
            Code.BAD_OPERATION, f"An operation id has at most {MAX_NAME} characters.", "Use a shorter one."
        )

    return _request(run, share, lambda connection: request_fork(connection, at, operation), timeout if wait else None)


@command
def ask(
    run: CommandContext,
    share: str,
    text: str,
    fork: ForkOption = None,
    source: Annotated[bool, typer.Option("--source", help="Prompt the shared session itself.")] = False,
    attach: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", exists=True, dir_okay=False, help="An image or a text file.")
    ] = None,
    wait: Wait = False,
    timeout: Timeout = 1800,
) -> Result:
    """Send a prompt, to a fork that has all the turns that you can read."""
    prompt = checked_prompt(text, attach or [], has_two_targets=bool(fork and source))
    send = partial(request_turn, prompt=prompt, fork=fork, source=source)
    return _request(run, share, send, timeout if wait else None)


@command
def cancel(run: CommandContext, share: str) -> Result:
    """Withdraw your waiting prompts, and stop your running turn."""

    return _request(run, share, request_cancel, None)


@command
def leave(run: CommandContext, share: str) -> Result:
    """Forget a share that you joined, and what you have read of it."""
    link = find_link(run.folders, share, guesses=False)
    if not (joined := all_joined(run.folders).get(link)):
        raise RefusalError(Code.NOT_REQUESTED)
    forget(run.folders, link.id)
    after = [] if joined.has_ended else ["Its link joins it again. A prompt that you have sent may still run."]
    return Result({"id": link.id}, [f"Forgot share {formatting.named(link.id[:8], joined.title)}.", *after])


def _wait_for_admission(run: CommandContext, link: Link, timeout: int) -> Code:
    for seen in watch(
        run.folders, link, lambda connection: not connection.is_waiting and connection.admitted(), timeout
    ):
        if isinstance(seen, ViewerState):
            return Code.ADMITTED
    raise RefusalError(Code.REQUEST_WAITING)


def _request(
    run: CommandContext, share: str, send: Callable[[ViewerConnection], SentRequest], timeout: int | None
) -> Result:
    link = find_link(run.folders, share)
    with connect_as_viewer(run.folders, link) as connection:
        connection.refresh()
        sent = send(connection)
    if timeout is None:
        line = (
            f"Sent. The owner's next run takes it up; follow it with: {formatting.run('share', 'status', link.id[:8])}"
        )
        result = Result(
            {"request": sent.number, "state": Code.SENT, "session": sent.target}, [*_destination(sent), line]
        )
        return (
            with_problem(result, RefusalError(connection.state)) if connection.state == Code.OWNER_OFFLINE else result
        )
    run.say(*_destination(sent))
    finished = wait_for(run.folders, run.progress, link, sent.number, timeout)
    outcome, items = finished.outcome, finished.answer
    data = {"request": sent.number, "state": outcome.code, "session": outcome.target}
    if outcome.code == Code.FORKED:
        return Result(data, [f"Made your fork {outcome.target[8:16]}, after turn {outcome.turn}."])
    answer = "\n".join(item.text for item in items if item.kind == "assistant")
    return Result(data | {"answer": answer}, [Passage(*piece) for piece in terminal_pieces(items, full=False)])


def _destination(sent: SentRequest) -> list[str]:
    if sent.target is None:
        return []
    if sent.target == SOURCE:
        return ["It goes to the shared session itself."]
    if not sent.target:
        other = " Your earlier fork lacks some; to go on there, use --fork." if sent.had_forks else ""
        return [f"It goes to a new fork, which has the session's {formatting.count(sent.turns, 'turn')}.{other}"]
    lacks = (
        f"lacks the session's last {formatting.count(sent.turns_missed, 'turn')}"
        if sent.turns_missed > 0
        else "is current"
    )
    return [f"It goes on in your fork {sent.target[8:16]}, which {lacks}."]


def _standing(connection: ViewerConnection, data: dict[str, Any]) -> list[Block]:
    viewer_state = connection.admitted()
    outcomes = [
        *viewer_state.outcomes,
        *(Outcome(each.number, each.kind, Code.SENT) for each in connection.joined.requests),
    ]
    source, forks = viewer_state.source, viewer_state.forks.items()
    data |= {name: getattr(viewer_state, name) for name in ("title", "mode", "allow_fork", "allow_import", "drive")}
    data |= {"turns": source.turns if source else 0, "running": bool(source and source.running)}
    data["forks"] = [{"id": child, "after": each.base_turns, "turns": each.turns} for child, each in forks]
    data["requests"] = [
        {"request": each.number, "kind": each.kind, "state": each.code, "session": each.target} for each in outcomes
    ]
    switches = {"forks": viewer_state.allow_fork, "copies": viewer_state.allow_import, "drive": viewer_state.drive}
    rights = [viewer_state.mode, *(name for name, is_on in switches.items() if is_on)]
    turns = formatting.count(data["turns"], "turn") + (", and one running" if data["running"] else "")
    rows = [
        (f"fork {child[8:16]}", f"made after turn {each.base_turns}; now has {formatting.count(each.turns, 'turn')}")
        for child, each in forks
    ]
    rows += [
        (
            f"{each.kind}, {clock.local_time(each.number)}",
            _PROGRESS.get(each.code) or f"{each.code}: {RefusalError(each.code).message}",
        )
        for each in outcomes[-_SHOWN_REQUESTS:]
    ]
    return [
        f'{connection.link.id[:8]} "{viewer_state.title}": {turns} ({", ".join(rights)}).',
        Table(rows, indent="  "),
    ]


def _raise_unless_all_is_well(connection: ViewerConnection) -> None:
    if connection.state != Code.ADMITTED:
        raise RefusalError(connection.state)
    if any(outcome.code == Code.OWNER_BUSY for outcome in connection.admitted().outcomes):
        raise RefusalError(Code.OWNER_BUSY)
