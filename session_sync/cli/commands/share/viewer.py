"""The viewer's `share` commands. Only `import` needs a harness."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from session_sync import clock, words
from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import Run, with_problem
from session_sync.cli.output.render import Block, Passage, Result, Table
from session_sync.cli.transcripts import Full, Html, Last, Markdown, transcript_result
from session_sync.errors import Code, Exit, Problem, UsageProblem
from session_sync.git.address import network_server
from session_sync.machine.machine import Machine
from session_sync.printable import one_line
from session_sync.share.viewer.importing import import_copy
from session_sync.share.viewer.joined import joined_links
from session_sync.share.viewer.reading import transcript_of
from session_sync.share.viewer.requests import checked_prompt, request_cancel, request_fork, request_turn, wait_for
from session_sync.share.viewer.visit import Visit, find_link, visiting
from session_sync.share.wire.crypto import key_fingerprint
from session_sync.share.wire.link import parse_link
from session_sync.share.wire.messages import MAX_NAME, Outcome
from session_sync.share.wire.refusals import Refusal
from session_sync.system.files import real_path
from session_sync.system.native import IS_WINDOWS
from session_sync.transcript.items import Transcript
from session_sync.transcript.text import for_terminal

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
    run: Run, link: str, name: Annotated[str, typer.Option(help="What the owner will see.")], yes: Yes = False
) -> Result:
    """Viewer: ask to be admitted."""
    name = one_line(name).strip()
    if not 0 < len(name) <= MAX_NAME:
        raise UsageProblem(Code.BAD_NAME, f"A name has 1 to {MAX_NAME} characters.", "Give another --name.")
    if IS_WINDOWS and (server := network_server(parse_link(link).relay)):
        confirm(f"The link's relay is a folder on {server}. Windows will log in there as you.", yes=yes)
    with visiting(run.folders, parse_link(link)) as visit:
        visit.join(name)
        if visit.state in (Code.REQUEST_REFUSED, Code.ACCESS_REVOKED):
            raise Refusal(visit.state)
        label, fingerprint = visit.link.id[:8], key_fingerprint(visit.me.public)
        lines = [
            f'Asked to join share {label} as "{visit.joined.name}", through {visit.link.relay}.',
            f"Tell the owner your key fingerprint, {fingerprint}, so that they know it is you.",
            f"Once you are admitted: {words.run('share', 'read', label)}",
        ]
        if visit.state == Code.ADMITTED:
            lines = [f"You are admitted already. Run: {words.run('share', 'read', label)}"]
        return Result({"id": visit.link.id, "state": visit.state, "fingerprint": fingerprint}, lines)


@command
def status(run: Run, share: Annotated[str | None, typer.Argument()] = None) -> Result:
    """Viewer: fetch, and show the state of each share, fork and request."""
    links = [find_link(run.folders, share)] if share else [link for link, _ in joined_links(run.folders)]
    shares: list[dict[str, Any]] = []
    blocks: list[Block] = []
    exit_codes = set()
    for link in links:
        shares.append({"id": link.id, "state": Code.ADMITTED})
        try:
            with visiting(run.folders, link) as visit:
                visit.refresh()
                blocks += _standing(visit, shares[-1])
                _raise_unless_all_is_well(visit)
        except Problem as problem:
            shares[-1] |= {"state": problem.code, "message": problem.message}
            blocks += filter(None, [f"{link.id[:8]}: {problem.message}", problem.remedy])
            exit_codes.add(problem.exit_code)
    blocks = blocks or ["You have joined no share. To join one: session-sync share join LINK --name NAME"]
    return Result({"shares": shares}, blocks, exit_code=min(exit_codes, default=Exit.DONE))


@command
def read(
    run: Run,
    share: str,
    fork: ForkOption = None,
    last: Last = None,
    markdown: Markdown = False,
    html: Html = None,
    full: Full = False,
) -> Result:
    """Viewer: fetch, and show the session and your forks."""
    with visiting(run.folders, find_link(run.folders, share)) as visit:
        visit.refresh()
        result = transcript_result(run, transcript_of(visit, fork, last), markdown=markdown, html=html, full=full)
        return with_problem(result, Refusal(visit.state)) if visit.state != Code.ADMITTED else result


@command
def fork_(
    run: Run,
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
    """Viewer: ask for a session of your own on the owner's machine. The source is untouched."""
    if len(operation or "") > MAX_NAME:
        raise UsageProblem(
            Code.BAD_OPERATION, f"An operation id has at most {MAX_NAME} characters.", "Use a shorter one."
        )

    return _request(run, share, lambda visit: request_fork(visit, at, operation), timeout if wait else None)


@command
def ask(
    run: Run,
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
    """Viewer: send a prompt, to your newest fork unless you say otherwise. One is made if need be."""
    prompt = checked_prompt(text, attach or [], has_two_targets=bool(fork and source))
    send = partial(request_turn, prompt=prompt, fork=fork, source=source)
    return _request(run, share, send, timeout if wait else None)


@command
def cancel(run: Run, share: str) -> Result:
    """Viewer: withdraw your waiting prompts, and stop your running turn."""

    return _request(run, share, request_cancel, None)


@command
def import_(
    run: Run,
    share: str,
    workspace: Annotated[Path, typer.Option(exists=True, file_okay=False, help="The folder that it will work in.")],
    fork: ForkOption = None,
) -> Result:
    """Viewer: make a copy that resumes in your own harness."""
    machine, folder = Machine(run.folders), real_path(workspace)
    with visiting(run.folders, find_link(run.folders, share)) as visit:
        visit.refresh()
        summary = import_copy(machine, visit, fork, folder).summary
    name = words.named(summary.header.id, summary.tail.facts.title)
    lines = [
        f"Imported {name}: {words.count(summary.end.turns, 'turn')}, into {words.path(folder)}.",
        "It is another person's content, and your model will read it. It has at most workspace-write.",
    ]
    return Result({"id": summary.header.id, "turns": summary.end.turns, "folder": folder}, lines)


def _request(run: Run, share: str, send: Callable[[Visit], int], timeout: int | None) -> Result:
    link = find_link(run.folders, share)
    with visiting(run.folders, link) as visit:
        visit.refresh()
        number = send(visit)
    if timeout is None:
        line = f"Sent. The owner's next run takes it up; follow it with: {words.run('share', 'status', link.id[:8])}"
        result = Result({"request": number, "state": Code.SENT}, [line])
        return with_problem(result, Refusal(visit.state)) if visit.state == Code.OWNER_OFFLINE else result
    finished = wait_for(run.folders, run.progress, link, number, timeout)
    outcome, items = finished.outcome, finished.answer
    data = {"request": number, "state": outcome.code, "session": outcome.target}
    if outcome.code == Code.FORKED:
        return Result(data, [f"Made your fork {outcome.target[8:16]}, after turn {outcome.turn}."])
    pieces = for_terminal(Transcript(one_line(visit.joined.title), items, lambda _: None), full=False)
    answer = "\n".join(item.text for item in items if item.kind == "assistant")
    return Result(data | {"answer": answer}, [Passage(*piece) for piece in pieces])


def _standing(visit: Visit, data: dict[str, Any]) -> list[Block]:
    letter = visit.admitted()
    outcomes = [*letter.outcomes, *(Outcome(each.number, each.kind, Code.SENT) for each in visit.joined.requests)]
    source, forks = letter.source, letter.forks.items()
    data |= {name: getattr(letter, name) for name in ("title", "mode", "allow_fork", "drive")}
    data |= {"turns": source.turns if source else 0, "running": bool(source and source.running)}
    data["forks"] = [{"id": child, "after": each.base_turns, "turns": each.turns} for child, each in forks]
    data["requests"] = [
        {"request": each.number, "kind": each.kind, "state": each.code, "session": each.target} for each in outcomes
    ]
    rights = [letter.mode, *(["forks"] if letter.allow_fork else []), *(["drive"] if letter.drive else [])]
    turns = words.count(data["turns"], "turn") + (", and one running" if data["running"] else "")
    rows = [
        (f"fork {child[8:16]}", f"made after turn {each.base_turns}; now has {words.count(each.turns, 'turn')}")
        for child, each in forks
    ]
    rows += [
        (
            f"{each.kind}, {clock.local_time(each.number)}",
            _PROGRESS.get(each.code) or f"{each.code}: {Refusal(each.code).message}",
        )
        for each in outcomes[-_SHOWN_REQUESTS:]
    ]
    return [f'{visit.link.id[:8]} "{letter.title}": {turns} ({", ".join(rights)}).', Table(rows, indent="  ")]


def _raise_unless_all_is_well(visit: Visit) -> None:
    if visit.state != Code.ADMITTED:
        raise Refusal(visit.state)
    if any(outcome.code == Code.OWNER_BUSY for outcome in visit.admitted().outcomes):
        raise Refusal(Code.OWNER_BUSY)
