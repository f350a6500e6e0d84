"""The viewer's `share` commands. Only `import` needs a harness."""

import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from session_sync import clock
from session_sync.cli import words
from session_sync.cli.command import command
from session_sync.cli.execution import Run, with_problem
from session_sync.cli.render import Block, Passage, Result, Table
from session_sync.cli.show import Full, Html, Markdown, transcript_result
from session_sync.engine.machine import Machine
from session_sync.errors import Exit, Problem, UsageProblem
from session_sync.printable import one_line
from session_sync.share.codes import CODES, Refusal
from session_sync.share.crypto import key_fingerprint
from session_sync.share.link import Link, parse_link
from session_sync.share.messages import MAX_ATTACHMENT_BYTES, MAX_NAME, MAX_PROMPT, SOURCE, Outcome, Request, Upload
from session_sync.share.prompts import content_blocks
from session_sync.share.reading import find_fork, import_copy, stream_of, transcript_of, turns_of
from session_sync.share.viewer import Visit, find_link, joined_links, visiting
from session_sync.transcript.items import Transcript
from session_sync.transcript.text import for_terminal

_POLL_SECONDS = (1, 10)
_SHOWN_REQUESTS = 5
_PROGRESS = {
    "sent": "waiting for the owner's next run",
    "queued": "queued",
    "running": "running",
    "answered": "answered",
    "forked": "made",
    "done": "done",
}

Fork = Annotated[str | None, typer.Option(metavar="ID", help="One of your forks.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the owner's machine to do it.")]
Timeout = Annotated[int, typer.Option(min=0, metavar="SECONDS", help="How long to wait.")]


@command
def join(run: Run, link: str, name: Annotated[str, typer.Option(help="What the owner will see.")]) -> Result:
    """Viewer: ask to be admitted."""
    name = one_line(name).strip()
    if not 0 < len(name) <= MAX_NAME:
        raise UsageProblem("bad-name", f"A name has 1 to {MAX_NAME} characters.", "Give another --name.")
    with visiting(run.folders, parse_link(link)) as visit:
        visit.join(name)
        if visit.state in ("request-refused", "access-revoked"):
            raise Refusal(visit.state)
        label, fingerprint = visit.link.id[:8], key_fingerprint(visit.me.public)
        lines = [
            f'Asked to join share {label} as "{visit.joined.name}", through {visit.link.relay}.',
            f"Tell the owner your key fingerprint, {fingerprint}, so that they know it is you.",
            f"Once you are admitted: {words.run('share', 'read', label)}",
        ]
        if visit.state == "admitted":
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
        shares.append({"id": link.id, "state": "admitted"})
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
    fork: Fork = None,
    last: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the last N turns.")] = None,
    markdown: Markdown = False,
    html: Html = None,
    full: Full = False,
) -> Result:
    """Viewer: fetch, and show the session and your forks."""
    with visiting(run.folders, find_link(run.folders, share)) as visit:
        visit.refresh()
        result = transcript_result(run, transcript_of(visit, fork, last), markdown=markdown, html=html, full=full)
        return with_problem(result, Refusal(visit.state)) if visit.state != "admitted" else result


@command
def fork_share(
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
        raise UsageProblem("bad-operation", f"An operation id has at most {MAX_NAME} characters.", "Use a shorter one.")

    def send(visit: Visit) -> int:
        letter = visit.admitted()
        if not letter.allow_fork:
            raise Refusal("fork-not-permitted")
        turns = stream_of(letter, None).turns
        if not 0 < (at or turns) <= turns:
            raise Refusal("fork-boundary-invalid")
        return visit.send("fork", operation=operation or uuid.uuid4().hex, turn=at or turns)

    return _request(run, share, send, timeout if wait else None)


@command
def ask(
    run: Run,
    share: str,
    text: str,
    fork: Fork = None,
    source: Annotated[bool, typer.Option("--source", help="Prompt the shared session itself.")] = False,
    attach: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", exists=True, dir_okay=False, help="An image or a text file.")
    ] = None,
    wait: Wait = False,
    timeout: Timeout = 1800,
) -> Result:
    """Viewer: send a prompt, to your newest fork unless you say otherwise. One is made if need be."""
    if not 0 < len(text.strip()) <= MAX_PROMPT or len(attach or []) > 4 or (fork and source):
        limits = f"A prompt has 1 to {MAX_PROMPT:,} characters, at most 4 attachments, and either --fork or --source."
        raise UsageProblem("bad-prompt", limits, "Nothing was sent.")
    uploads = [_upload(path) for path in attach or []]
    text = text.strip().encode(errors="replace").decode()
    content_blocks(Request(0, "ask", text=text, uploads=uploads))

    def send(visit: Visit) -> int:
        letter = visit.admitted()
        target = SOURCE if source or (letter.drive and not (letter.allow_fork or fork)) else ""
        if not (letter.drive if target else letter.allow_fork):
            raise Refusal("source-write-unavailable" if target else "fork-not-permitted")
        target = find_fork(letter, fork) if fork else target
        return visit.send("ask", target=target, turn=stream_of(letter, None).turns, text=text, uploads=uploads)

    return _request(run, share, send, timeout if wait else None)


@command
def cancel(run: Run, share: str) -> Result:
    """Viewer: withdraw your waiting prompts, and stop your running turn."""

    def send(visit: Visit) -> int:
        if not (visit.joined.requests or any(each.is_open for each in visit.admitted().outcomes)):
            raise Problem(
                "nothing-to-cancel", "You have no prompt waiting or running.", "See: session-sync share status"
            )
        return visit.send("cancel")

    return _request(run, share, send, None)


@command
def import_share(
    run: Run,
    share: str,
    workspace: Annotated[Path, typer.Option(exists=True, file_okay=False, help="The folder that it will work in.")],
    fork: Fork = None,
) -> Result:
    """Viewer: make a copy that resumes in your own harness."""
    machine, folder = Machine(run.folders), os.path.realpath(workspace)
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
        result = Result({"request": number, "state": "sent"}, [line])
        return with_problem(result, Refusal(visit.state)) if visit.state == "owner-offline" else result
    deadline, pause = time.monotonic() + timeout, _POLL_SECONDS[0]
    while not (finished := _look(run, link, number, is_last=time.monotonic() >= deadline)):
        run.progress("Sent. Waiting for the owner's machine", 0, None)
        time.sleep(max(min(pause, deadline - time.monotonic()), 0))
        pause = min(pause + 1, _POLL_SECONDS[1])
    return finished


def _look(run: Run, link: Link, number: int, *, is_last: bool) -> Result | None:
    with visiting(run.folders, link) as visit:
        visit.refresh()
        letter = visit.admitted()
        outcome = next((each for each in letter.outcomes if each.number == number), Outcome(number, "", "sent"))
        data: dict[str, Any] = {"request": number, "state": outcome.code, "session": outcome.target}
        if outcome.code == "forked":
            return Result(data, [f"Made your fork {outcome.target[8:16]}, after turn {outcome.turn}."])
        if outcome.code == "answered":
            stream = stream_of(letter, None if outcome.target == SOURCE else outcome.target)
            if stream.turns >= outcome.turn:
                items = list(turns_of(visit, stream, outcome.turn - 1, outcome.turn))
                pieces = for_terminal(Transcript(one_line(letter.title), items, visit.attachment), full=False)
                answer = "\n".join(item.text for item in items if item.kind == "assistant")
                return Result(data | {"answer": answer}, [Passage(*piece) for piece in pieces])
            if stream.held:
                raise Refusal("answer-held")
        elif outcome.code in CODES and (is_last or not outcome.is_open):
            raise Refusal(outcome.code)
        if is_last:
            raise Refusal("owner-offline" if outcome.code == "sent" else "still-running")
    return None


def _standing(visit: Visit, data: dict[str, Any]) -> list[Block]:
    letter = visit.admitted()
    outcomes = [*letter.outcomes, *(Outcome(each.number, each.kind, "sent") for each in visit.joined.requests)]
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
    if visit.state != "admitted":
        raise Refusal(visit.state)
    if any(outcome.code == "owner-busy" for outcome in visit.admitted().outcomes):
        raise Refusal("owner-busy")


def _upload(path: Path) -> Upload:
    with path.open("rb") as file:
        return Upload(one_line(path.name), file.read(MAX_ATTACHMENT_BYTES + 1))


COMMANDS = {
    "join": join,
    "status": status,
    "read": read,
    "fork": fork_share,
    "ask": ask,
    "cancel": cancel,
    "import": import_share,
}
