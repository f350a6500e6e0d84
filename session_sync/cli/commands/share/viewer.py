"""Defines the viewer's `share` commands. None of them needs a harness."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import CommandContext, with_error
from session_sync.cli.output.render import Block, Passage, Result, Table
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UsageError, UserError
from session_sync.git.address import network_server
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, sentences, tr, tr_plural
from session_sync.share.viewer.connection import ViewerConnection, connect_as_viewer
from session_sync.share.viewer.joined import all_joined, forget_joined_share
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
from session_sync.system.native import IS_WINDOWS
from session_sync.text import formatting
from session_sync.text.formatting import local_time
from session_sync.text.printable import one_line
from session_sync.transcript.text import terminal_pieces

_SHOWN_REQUESTS = 5
_PROGRESS_WORDING = {
    Code.SENT: tr("waiting for the owner's machine"),
    Code.QUEUED: tr("queued"),
    Code.RUNNING: tr("running"),
    Code.ANSWERED: tr("answered"),
    Code.FORKED: tr("fork made"),
    Code.DONE: tr("done"),
}
_MODE_WORDING = {"view": tr("view mode"), "write": tr("write mode")}
_REQUEST_WORDING = {"fork": tr("fork request"), "ask": tr("your prompt"), "cancel": tr("cancel request")}

ForkOption = Annotated[str | None, typer.Option(metavar="ID", help="One of your forks.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the owner's machine to do it.")]
Timeout = Annotated[int, typer.Option(min=0, metavar="SECONDS", help="How long to wait.")]


@command
def join(
    context: CommandContext,
    link: str,
    name: Annotated[str, typer.Option(help="Your name, as the owner will see it.")],
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the owner's answer.")] = False,
    timeout: Timeout = 1800,
    yes: Yes = False,
) -> Result:
    """Ask the owner to admit you to a share."""
    name = one_line(name).strip()
    if not 0 < len(name) <= MAX_NAME:
        message = tr("A name has 1 to {limit} characters.", limit=MAX_NAME)
        raise UsageError(Code.BAD_NAME, message, tr("Give another --name."))
    # Windows sends the user's login to any server whose network folder is opened. The link comes from another person,
    # so ask before opening a relay that is such a folder.
    if IS_WINDOWS and (server := network_server(parse_link(link).relay)):
        warning = tr("The link's relay is a folder on {server}. Windows will log in there as you.", server=server)
        confirm(warning, yes=yes)
    with connect_as_viewer(context.folders, parse_link(link)) as connection:
        connection.join(name)
        if connection.state in (Code.REQUEST_REFUSED, Code.ACCESS_REVOKED):
            raise RefusalError(connection.state)
        label = connection.link.id[:8]
        fingerprint = key_fingerprint(connection.me.public)
        lines = [
            tr(
                'Asked to join share {share} as "{name}", through {relay}.',
                share=label,
                name=connection.joined.name,
                relay=connection.link.relay,
            ),
            tr(
                "Tell the owner your key fingerprint, {fingerprint}, so that they know it is you.",
                fingerprint=fingerprint,
            ),
            tr("Once you are admitted: {command}", command=own_command("share", "read", label)),
        ]
    state: Code = connection.state
    if wait and connection.is_waiting:
        # The owner needs the fingerprint before approving, so print it now. The third line is for after the wait.
        context.print_now(*lines[:2], tr("Waiting for the owner."))
        state = _wait_for_admission(context, connection.link, timeout)
    if state == Code.ADMITTED:
        lines = [tr("You are admitted. Run: {command}", command=own_command("share", "read", label, "--follow"))]
    return Result({"id": connection.link.id, "state": state, "fingerprint": fingerprint}, lines)


@command
def status(context: CommandContext, share: Annotated[str | None, typer.Argument()] = None) -> Result:
    """Fetch, and show the state of each share, fork and request."""
    links = [find_link(context.folders, share)] if share else list(all_joined(context.folders))
    shares_json: list[dict[str, Any]] = []
    blocks: list[Block] = []
    exit_codes = set()
    for link in links:
        share_json: dict[str, Any] = {"id": link.id, "state": Code.ADMITTED}
        try:
            with connect_as_viewer(context.folders, link) as connection:
                connection.refresh()
                viewer_state = connection.admitted()
                outcomes = _request_outcomes(connection, viewer_state)
                share_json |= _status_json(viewer_state, outcomes)
                blocks += [_status_heading(connection.link, viewer_state), _status_table(viewer_state, outcomes)]
                _raise_if_refused_or_busy(connection)
        except UserError as error:
            share_json |= {"state": error.code, "message": error.message}
            line = tr("{share}: {problem}", share=link.id[:8], problem=error.message)
            blocks += filter(None, [line, error.remedy])
            exit_codes.add(error.exit_code)
        shares_json.append(share_json)
    if not blocks:
        join_command = own_command("share", "join", "LINK", "--name", "NAME")
        blocks.append(tr("You have joined no share. To join one: {command}", command=join_command))
    # If several shares have errors, the lowest exit code wins, so that a failure outranks a mere wait.
    return Result({"shares": shares_json}, blocks, exit_code=min(exit_codes, default=ExitCode.DONE))


@command
def fork_(
    context: CommandContext,
    share: str,
    at: Annotated[
        int | None, typer.Option(min=1, metavar="TURN", help="Fork after this turn [default: the last].")
    ] = None,
    operation: Annotated[
        str | None, typer.Option(metavar="ID", help="An id that you choose. Asking again with it gives the same fork.")
    ] = None,
    wait: Wait = False,
    timeout: Timeout = 1800,
) -> Result:
    """Ask for a fork of your own on the owner's machine. The shared session is not changed."""
    if len(operation or "") > MAX_NAME:
        message = tr("An operation id has at most {limit} characters.", limit=MAX_NAME)
        raise UsageError(Code.BAD_OPERATION, message, tr("Use a shorter one."))

    return _send_request(
        context, share, lambda connection: request_fork(connection, at, operation), timeout=timeout if wait else None
    )


@command
def ask(
    context: CommandContext,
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
    return _send_request(context, share, send, timeout=timeout if wait else None)


@command
def cancel(context: CommandContext, share: str) -> Result:
    """Withdraw your waiting prompts, and stop your running turn."""
    return _send_request(context, share, request_cancel, timeout=None)


@command
def leave(context: CommandContext, share: str) -> Result:
    """Forget a share that you joined, and what you have read of it."""
    # With `guesses=False`, only saved titles are compared, and an unclear name is an error instead of a guess.
    link = find_link(context.folders, share, guesses=False)
    joined = all_joined(context.folders).get(link)
    if not joined:
        raise RefusalError(Code.NOT_REQUESTED)
    forget_joined_share(context.folders, link.id)
    lines = [tr("Forgot share {share}.", share=formatting.named(link.id[:8], joined.title))]
    if not joined.has_ended:
        lines.append(tr("You can join it again with its link. A prompt that you have sent may still run."))
    return Result({"id": link.id}, lines)


def _wait_for_admission(context: CommandContext, link: Link, timeout: int) -> Code:
    """Poll the relay until the owner admits this viewer. Raise `RefusalError` on a refusal or a timeout."""

    def state_if_admitted(connection: ViewerConnection) -> ViewerState | None:
        """Return the viewer state once admitted, or None while the owner has not answered. Raise on a refusal."""
        return None if connection.is_waiting else connection.admitted()

    for poll_result in watch(context.folders, link, state_if_admitted, timeout):
        if isinstance(poll_result, ViewerState):
            return Code.ADMITTED
    raise RefusalError(Code.REQUEST_WAITING)


def _send_request(
    context: CommandContext, share: str, send: Callable[[ViewerConnection], SentRequest], timeout: int | None
) -> Result:
    """Send a request to a share's owner by calling `send`, and wait up to `timeout` seconds for its outcome.

    If `timeout` is None, only report that the request was sent.
    """
    link = find_link(context.folders, share)
    with connect_as_viewer(context.folders, link) as connection:
        connection.refresh()
        sent = send(connection)
    if timeout is None:
        status_command = own_command("share", "status", link.id[:8])
        confirmation = tr(
            "Sent. The owner's machine handles it when it next serves the share. To check: {command}",
            command=status_command,
        )
        lines = [*_destination_lines(sent), confirmation]
        result = Result({"request": sent.number, "state": Code.SENT, "session": sent.target}, lines)
        # The request is on the relay, but the owner's machine has not served the share lately, so warn the viewer.
        if connection.state == Code.OWNER_OFFLINE:
            return with_error(result, RefusalError(connection.state))
        return result

    context.print_now(*_destination_lines(sent))
    finished = wait_for(context.folders, context.progress, link, sent.number, timeout)
    outcome = finished.outcome
    data = {"request": sent.number, "state": outcome.code, "session": outcome.target}
    if outcome.code == Code.FORKED:
        line = tr("Made your fork {fork}, after turn {turn}.", fork=_short_fork_id(outcome.target), turn=outcome.turn)
        return Result(data, [line])
    answer = "\n".join(str(item.text) for item in finished.answer if item.kind == "assistant")
    passages = [Passage(text, style) for text, style in terminal_pieces(finished.answer, full=False)]
    return Result(data | {"answer": answer}, passages)


def _short_fork_id(fork_id: str) -> str:
    """Return the eight characters by which a fork is shown. They follow the "session-" that starts its id."""
    return fork_id[8:16]


def _destination_lines(sent: SentRequest) -> list[Text]:
    """Return a line that says which session or fork a prompt goes to. Any other request gets no line.

    `sent.target` is None if the request is not a prompt, SOURCE for the shared session itself, an empty string for a
    fork that is yet to be made, and otherwise the id of one of the viewer's forks.
    """
    if sent.target is None:
        return []
    if sent.target == SOURCE:
        return [tr("Your prompt goes to the shared session itself.")]
    if not sent.target:
        line = tr_plural(
            "Your prompt goes to a new fork, which has the session's {count} turn.",
            "Your prompt goes to a new fork, which has the session's {count} turns.",
            sent.turns,
        )
        # `had_forks` says that the viewer has older forks. A new one is made because they lack some turns.
        if sent.had_forks:
            hint = tr("Your earlier fork lacks some of the session's turns; to continue that fork, use --fork.")
            return [sentences(line, hint)]
        return [line]
    fork = _short_fork_id(sent.target)
    if sent.turns_missed > 0:
        return [
            tr_plural(
                "Your prompt goes to your fork {fork}, which lacks the session's last turn.",
                "Your prompt goes to your fork {fork}, which lacks the session's last {count} turns.",
                sent.turns_missed,
                fork=fork,
            )
        ]
    return [tr("Your prompt goes to your fork {fork}, which has all of the session's turns.", fork=fork)]


def _request_outcomes(connection: ViewerConnection, viewer_state: ViewerState) -> list[Outcome]:
    """Return the progress of each of this viewer's requests.

    The outcomes that the owner has reported come first. Each request that the owner has not taken up yet follows, with
    a stand-in outcome whose code is SENT.
    """
    # `connection.joined` is what this viewer has saved about the share, including the requests that it has sent.
    waiting = [Outcome(request.number, request.kind, Code.SENT) for request in connection.joined.requests]
    return [*viewer_state.outcomes, *waiting]


def _status_json(viewer_state: ViewerState, outcomes: list[Outcome]) -> dict[str, Any]:
    """Return a joined share's terms, turns, forks and requests for the `--json` output.

    `drive` is the right to prompt the shared session itself. A fork's `base_turns` is the turn after which it was made.
    """
    source = viewer_state.source  # The source is the shared session itself, as opposed to the viewer's forks.
    return {
        "title": viewer_state.title,
        "mode": viewer_state.mode,
        "allow_fork": viewer_state.allow_fork,
        "allow_import": viewer_state.allow_import,
        "drive": viewer_state.drive,
        "turns": source.turns if source else 0,
        "running": bool(source and source.running),
        "forks": [
            {"id": fork_id, "after": fork.base_turns, "turns": fork.turns}
            for fork_id, fork in viewer_state.forks.items()
        ],
        "requests": [
            {"request": outcome.number, "kind": outcome.kind, "state": outcome.code, "session": outcome.target}
            for outcome in outcomes
        ],
    }


def _status_heading(link: Link, viewer_state: ViewerState) -> Text:
    """Return a line with a joined share's id, title and number of turns, and what the viewer may do."""
    shared_session = viewer_state.source
    turns = formatting.turn_count(shared_session.turns if shared_session else 0)
    if shared_session and shared_session.running:
        turns = tr("{turns}, and one running", turns=turns)
    switches = {
        tr("forks allowed"): viewer_state.allow_fork,
        tr("copies allowed"): viewer_state.allow_import,
        tr("prompts to the session itself"): viewer_state.drive,
    }
    mode = _MODE_WORDING.get(viewer_state.mode, viewer_state.mode)
    rights = formatting.comma_separated([mode, *(right for right, is_on in switches.items() if is_on)])
    return tr(
        '{share} "{title}": {turns} ({rights}).',
        share=link.id[:8],
        title=viewer_state.title,
        turns=turns,
        rights=rights,
    )


def _status_table(viewer_state: ViewerState, outcomes: list[Outcome]) -> Table:
    """Return a table of the viewer's forks, and of the progress of their latest requests."""
    rows = []
    for fork_id, fork in viewer_state.forks.items():
        description = tr_plural(
            "made after turn {turn}; now has {count} turn",
            "made after turn {turn}; now has {count} turns",
            fork.turns,
            turn=fork.base_turns,
        )
        rows.append((tr("fork {fork}", fork=_short_fork_id(fork_id)), description))
    for outcome in outcomes[-_SHOWN_REQUESTS:]:
        # A code that is not a stage of progress is a refusal, and is shown with the refusal's message.
        progress = _PROGRESS_WORDING.get(outcome.code) or tr(
            "{code}: {refusal}", code=outcome.code, refusal=RefusalError(outcome.code).message
        )
        kind = _REQUEST_WORDING.get(outcome.kind, outcome.kind)
        # A request is numbered with the time at which it was sent, so the number can be shown as a time.
        rows.append((tr("{request}, {time}", request=kind, time=local_time(outcome.number)), progress))
    return Table(rows, indent="  ")


def _raise_if_refused_or_busy(connection: ViewerConnection) -> None:
    """Raise `RefusalError` if the share's state is not ADMITTED, or if a request waits because the owner is busy."""
    # `connection.state` is a code that says how this viewer stands with the share. Only ADMITTED is no error.
    if connection.state != Code.ADMITTED:
        raise RefusalError(connection.state)
    if any(outcome.code == Code.OWNER_BUSY for outcome in connection.admitted().outcomes):
        raise RefusalError(Code.OWNER_BUSY)
