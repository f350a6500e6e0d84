"""The owner's `share` commands."""

import difflib
from contextlib import suppress
from subprocess import Popen
from typing import Annotated, Any, Literal

import typer

from session_sync import clock
from session_sync.cli import words
from session_sync.cli.command import Everything, Yes, command, confirm, confirm_at_a_terminal
from session_sync.cli.execution import Run
from session_sync.cli.render import Block, Passage, Result, Row, Styled, Table, Tree
from session_sync.cli.serving import needs_of, serve_in_background
from session_sync.engine.machine import Machine
from session_sync.errors import Busy, Exit, Problem, UsageProblem
from session_sync.files import LockHeld
from session_sync.git.address import parse_address
from session_sync.printable import one_line
from session_sync.share import owner
from session_sync.share.authority import Share, ShareFile, share_files
from session_sync.share.changes import UNSEEN, Changes
from session_sync.share.crypto import Identity, key_fingerprint
from session_sync.share.grant import tools_of
from session_sync.share.messages import Admission
from session_sync.share.serve import forget, mark_reported, mark_shown, serve
from session_sync.share.serving import Serving

_WAIT_FOR_OTHER_RUN_SECONDS = 10

Mode = Literal["view", "write"]
_MODE = typer.Option(help="view: prompts may read the workspace. write: they may also change it.")
_FORK = typer.Option("--allow-fork/--no-allow-fork", help="Viewers may fork it, prompt their forks, and import it.")
_DRIVE = typer.Option("--drive/--no-drive", help="Viewers may prompt the session itself.")
_WEB = typer.Option("--web/--no-web", help="Prompts may search and fetch the web.")
_OPEN = typer.Option("--open/--no-open", help="Admit whoever has the link.")
_EXPIRES = typer.Option(metavar="TIME", help="From now: 30m, 24h, 7d, or never.")
_TITLE = typer.Option(help="What viewers see it called.")
_TURNS = typer.Option(min=0, metavar="N", help="Turns that all viewers together may run.")
_STEPS = typer.Option(min=1, metavar="N", help="Model requests in one turn.")
_SECONDS = typer.Option(min=1, metavar="N", help="Seconds for one turn.")
Relay = Annotated[str | None, typer.Option(metavar="URL", help="A git remote that viewers can write to.")]


@command
def create(
    run: Run,
    session: str,
    relay: Relay = None,
    create: Annotated[bool, typer.Option("--create", help="Make the relay, if it is a folder.")] = False,
    mode: Annotated[Mode, _MODE] = "view",
    allow_fork: Annotated[bool, _FORK] = False,
    drive: Annotated[bool, _DRIVE] = False,
    web: Annotated[bool, _WEB] = False,
    open: Annotated[bool, _OPEN] = False,
    expires: Annotated[str, _EXPIRES] = "24h",
    title: Annotated[str | None, _TITLE] = None,
    max_turns: Annotated[int, _TURNS] = 20,
    max_steps: Annotated[int, _STEPS] = 30,
    max_seconds: Annotated[int, _SECONDS] = 600,
    yes: Yes = False,
) -> Result:
    """Owner: share one session, and print its link."""
    switches = {"mode": mode, "allow_fork": allow_fork, "drive": drive, "web": web, "open": open}
    caps = {"max_turns": max_turns, "max_steps": max_steps, "max_seconds": max_seconds}
    machine = Machine(run.folders, run.progress)
    if create:
        from session_sync.git.path_branch import create_repository

        create_repository(parse_address(relay or machine.settings.relay), "main")
    draft = owner.draft_share(
        machine, session, relay, switches | caps | {"title": title, "expires_at": owner.parse_expiry(expires)}
    )
    disclosure = _disclosure(draft)
    confirm("\n".join(map(one_line, disclosure)), yes=yes)
    file = owner.create(machine, draft.share)
    if failure := serve(machine, file, wait=_WAIT_FOR_OTHER_RUN_SECONDS).failures.get(file.id):
        forget(machine, file)
        raise Problem(failure.code, failure.message, failure.remedy)
    link = owner.link_of(machine, draft.share)
    lines: list[Block] = [
        *(disclosure if yes else []),
        f"Made share {file.id[:8]} ({owner.terms_of(draft.share)}). Send your viewer this command, privately:",
        f"  {words.run('share', 'join', str(link), '--name')} THEIR-NAME",
        "Requests and new turns are handled by each sync, or by: session-sync share serve",
    ]
    return Result({"id": file.id, "link": str(link)}, lines)


@command
def list_shares(run: Run) -> Result:
    """Owner: list your shares, their viewers, and who is waiting, as of the last serve."""
    machine = Machine(run.folders)
    data: list[dict[str, Any]] = []
    branches: dict[str, list[tuple[Row, str]]] = {}
    errors: list[Block] = []
    for file in share_files(run.folders.shares):
        try:
            share = file.load()
        except Problem as problem:
            errors += [problem.message, problem.remedy]
            continue
        data.append(_described(machine, share))
        for fingerprint in () if run.is_quiet else share.viewers:
            file.mark_shown(fingerprint)
        terms = share.ended.removeprefix("share-") if share.ended else owner.terms_of(share)
        used = f"; {share.turns_used} of {share.max_turns} turns used" if share.allow_fork or share.drive else ""
        branches[f'{share.id[:8]} "{share.title}" ({terms}{used})'] = [
            (
                (key, each.admission, words.count(len(each.forks), "fork"), each.name),
                "yellow" if each.admission == "waiting" else "",
            )
            for key, each in share.viewers.items()
        ]
    blocks: list[Block] = [
        Tree(branches) if branches else "You share nothing. To start: session-sync share create SESSION --relay URL"
    ]
    blocks += [f"Link of {each['id'][:8]}: {each['link']}" for each in data if each["state"] == "active"]
    return Result({"shares": data}, blocks, errors, Exit.FAILED if errors else Exit.DONE)


@command
def approve(run: Run, share: str, viewer: str, yes: Yes = False) -> Result:
    """Owner: admit a viewer, by key fingerprint, or by name once you have seen it."""
    machine = Machine(run.folders)
    file = owner.find_share(machine, share)
    _fetch_requests(machine, file)
    terms = file.load()
    fingerprint = owner.find_viewer(terms, viewer)
    asking = terms.viewers[fingerprint]
    if not owner.is_fingerprint(viewer):
        was_shown = file.was_shown(fingerprint)
        file.mark_shown(fingerprint)
        question = f'Anybody with the link can call themselves "{asking.name}". This one has the key {fingerprint}.'
        lines = [question, *_disclosure(owner.draft_of(machine, terms, owner.source_of(machine, terms)))]
        (confirm_at_a_terminal if was_shown else confirm)("\n".join(map(one_line, lines)), yes=yes)
    return _admit(machine, file, fingerprint, "admitted", "Admitted")


@command
def deny(run: Run, share: str, viewer: str) -> Result:
    """Owner: refuse a request to join."""
    machine = Machine(run.folders)
    file = owner.find_share(machine, share)
    _fetch_requests(machine, file)
    return _admit(machine, file, viewer, "refused", "Refused")


@command
def revoke(run: Run, share: str, viewer: str) -> Result:
    """Owner: end a viewer's access, queued prompts and running turn."""
    machine = Machine(run.folders)
    return _admit(machine, owner.find_share(machine, share), viewer, "revoked", "Revoked")


@command
def update(
    run: Run,
    share: str,
    mode: Annotated[Mode | None, _MODE] = None,
    allow_fork: Annotated[bool | None, _FORK] = None,
    drive: Annotated[bool | None, _DRIVE] = None,
    web: Annotated[bool | None, _WEB] = None,
    open: Annotated[bool | None, _OPEN] = None,
    expires: Annotated[str | None, _EXPIRES] = None,
    title: Annotated[str | None, _TITLE] = None,
    max_turns: Annotated[int | None, _TURNS] = None,
    max_steps: Annotated[int | None, _STEPS] = None,
    max_seconds: Annotated[int | None, _SECONDS] = None,
    yes: Yes = False,
) -> Result:
    """Owner: change a share's terms. A downgrade applies to a turn that is running."""
    given = {"mode": mode, "allow_fork": allow_fork, "drive": drive, "web": web, "open": open, "title": title}
    given |= {"max_turns": max_turns, "max_steps": max_steps, "max_seconds": max_seconds}  # type: ignore[dict-item]
    choices: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    choices |= {} if expires is None else {"expires_at": owner.parse_expiry(expires)}
    if not choices:
        raise UsageProblem("nothing-named", "Name something to change.", "See: session-sync share update --help")
    machine = Machine(run.folders)
    file = owner.find_share(machine, share)
    if file.load().ended:
        # What viewers sent before the expiry is refused now, rather than revived by a new one.
        serve(machine, file, wait=_WAIT_FOR_OTHER_RUN_SECONDS)
    if draft := owner.draft_update(machine, file, choices):
        confirm_at_a_terminal("\n".join(map(one_line, _disclosure(draft))), yes=yes)
    changed = owner.update(machine, file, choices)
    lines = [
        f"Share {file.id[:8]} is now: {owner.terms_of(changed)}.",
        *(_disclosure(draft) if draft else _powers(changed)),
    ]
    return _published(machine, file, _described(machine, changed), lines)


@command
def stop(run: Run, share: str) -> Result:
    """Owner: end a share, and take it off the relay. Forks stay on this machine."""
    machine = Machine(run.folders)
    file = owner.find_share(machine, share)
    line = f"Stopped share {file.id[:8]}. What was read stays read." if owner.stop(file) else "It was stopped already."
    return _published(machine, file, {"id": file.id}, [line])


@command
def allow(run: Run, share: str, everything: Everything = False, yes: Yes = False) -> Result:
    """Owner: publish the finding that the last serve named. Any other holds the share again."""
    machine = Machine(run.folders)
    file = owner.find_share(machine, share)
    findings = owner.held_findings(machine, file.load())
    named = [held.finding for held in Serving(machine, file).served.held.values() if held.finding in findings]
    findings = list(dict.fromkeys(named)) if named and not everything else findings
    if len(findings) > 1 or (findings and not named):
        confirm(f"This lets viewers read {words.listed([each.described for each in findings])}.", yes=yes)
    owner.allow_findings(file, findings)
    found = [each.described for each in findings]
    line = f"Allowed: {words.listed(found)}." if found else "Nothing is being held back."
    return _published(machine, file, {"allowed": found}, [line])


@command
def audit(
    run: Run,
    share: str,
    diff: Annotated[bool, typer.Option("--diff", help="Show what viewers changed in your files.")] = False,
) -> Result:
    """Owner: show who did what, and when."""
    file = owner.find_share(Machine(run.folders), share)
    if diff:
        return _diffs(file)
    entries = file.audit_trail()
    rows = [
        (clock.local_time(each.time), each.action, f"{each.viewer[:8]} {each.name}".strip() or "-", each.detail)
        for each in entries
    ]
    return Result({"entries": entries}, [Table(rows, ("TIME", "ACTION", "VIEWER", "DETAIL"))])


@command
def undo(
    run: Run,
    share: str,
    viewer: Annotated[str | None, typer.Argument(help="Only this viewer's changes.")] = None,
    yes: Yes = False,
) -> Result:
    """Owner: put back the files that viewers changed. A file that you have changed since is left alone."""
    file = owner.find_share(Machine(run.folders), share)
    who, changes = owner.find_viewer(file.load(), viewer) if viewer else None, Changes(file)
    try:
        with file.turn_lock():
            changes.after_writing()
            if paths := sorted({each.path for each in changes.standing() if who in (None, each.viewer)}):
                confirm_at_a_terminal("\n".join(["This takes back their changes to:", *map(one_line, paths)]), yes=yes)
            undone = changes.undo(who)
    except LockHeld:
        raise Busy("busy", "A viewer's turn is running.", "Wait for it, or revoke that viewer first.") from None
    for path in [*undone.restored, *undone.deleted]:
        file.audit("file-undone", path)
    lines = [f"Put back {words.path(path)}." for path in undone.restored]
    lines += [f"Deleted {words.path(path)}, which a viewer made." for path in undone.deleted]
    left = [
        f"Left {words.path(path)} alone, because it has changed since."
        + (f" From before the viewer's change: {words.path(kept)}" if kept else "")
        for path, kept in undone.changed_since.items()
    ]
    left += _uncopied(changes)
    lines = lines or ([] if left else ["There is no change to take back."])
    return Result(undone, lines, left, Exit.NEEDS_USER if left else Exit.DONE)


@command
def check(run: Run, relay: Relay = None) -> Result:
    """Show this machine's key fingerprint, and check that a relay takes pushes."""
    machine, fingerprint = Machine(run.folders), key_fingerprint(Identity(run.folders).public)
    lines: list[Block] = [f"This machine's key fingerprint is {fingerprint}."]
    if relay := relay or machine.settings.relay:
        lines.append(f"{owner.check_relay(machine, relay)} can be reached, and you may publish to it.")
    return Result({"fingerprint": fingerprint, "relay": relay or None}, lines)


@command
def serve_shares(
    run: Run,
    no_turns: Annotated[bool, typer.Option("--no-turns", help="Leave prompts queued.")] = False,
    background: Annotated[bool, typer.Option(hidden=True)] = False,
) -> Result:
    """Owner: take requests, run prompts and publish, once. Every sync does this too."""
    machine = Machine(run.folders, run.progress)
    done = serve(machine, wait=_WAIT_FOR_OTHER_RUN_SECONDS)
    prompts = 0
    if done.with_prompts and not no_turns:
        from session_sync.share.turns import run_prompts

        lookers: list[Popen[bytes]] = []

        def look_in() -> None:
            if not lookers or lookers[-1].poll() is not None:
                lookers.append(serve_in_background("--no-turns"))

        for share_id in done.with_prompts:
            with suppress(Problem):  # Its authority has become unreadable, which the next pass reports.
                prompts += run_prompts(Machine(run.folders), ShareFile(run.folders.shares / share_id), look_in)
        done = serve(Machine(run.folders), wait=machine.settings.timeout)
    if not (background or run.is_quiet):
        mark_shown(machine, done.waiting)
    summary = f"Served {words.count(done.shares, 'share')}" + (
        f" and {words.count(prompts, 'prompt')}; see session-sync share audit SHARE." if prompts else "."
    )
    exit_code = Exit.FAILED if done.failures else Exit.NEEDS_USER if done.notices else Exit.DONE
    # Nobody reads a background run, so it must not use up the one time that a thing is said.
    return Result(done, [summary], needs_of(done), exit_code, is_news=not background and mark_reported(machine, done))


def _fetch_requests(machine: Machine, file: ShareFile) -> None:
    """The request, or a second one under the same name, may not have been fetched yet."""
    with suppress(Busy):
        serve(machine, file)


def _admit(machine: Machine, file: ShareFile, who: str, admission: Admission, verb: str) -> Result:
    fingerprint, name, closed = owner.set_admission(file, who, admission)
    lines = [f'{verb} "{name}" ({fingerprint}).']
    lines += (
        ["Their prompts have ended, and nothing new is readable by them. What they have read stays read."]
        if admission == "revoked"
        else []
    )
    lines += ["The share is no longer open, since they have the link."] if closed else []
    return _published(machine, file, {"viewer": fingerprint, "name": name}, lines)


def _published(machine: Machine, file: ShareFile, data: dict[str, Any], lines: list[str]) -> Result:
    """The change already holds on this machine; this tells the relay."""
    later = "The change holds here. The next sync tells the relay."
    try:
        done = serve(machine, file, wait=_WAIT_FOR_OTHER_RUN_SECONDS)
    except Busy:
        return Result(data | {"published": False}, [*lines, later])
    failure = done.failures.get(file.id)
    lines = [*lines, *(line for each in done.notices for line in (each.message, each.remedy) if line)]
    return Result(data | {"published": not failure}, lines, [failure.message, later] if failure else [])


def _diffs(file: ShareFile) -> Result:
    changes, viewers = Changes(file), file.load().viewers
    with suppress(LockHeld), file.turn_lock():
        changes.after_writing()
    data: list[dict[str, str]] = []
    blocks: list[Block] = []
    for change in changes.standing():
        if change.after == UNSEEN:
            blocks.append(f"A viewer's turn was cut off while it wrote {words.path(change.path)}. Check it yourself.")
            continue
        old, new = (changes.content(each or "").decode(errors="replace") for each in (change.before, change.after))
        path = one_line(change.path)
        lines = difflib.unified_diff(
            old.split("\n"), new.split("\n"), path if change.before else "/dev/null", path, lineterm=""
        )
        name, text = viewers[change.viewer].name, "\n".join(lines)
        data.append({"path": change.path, "viewer": change.viewer, "name": name, "diff": text})
        blocks += [Styled(f'"{name}" ({change.viewer[:8]}) wrote {words.path(change.path)}', "bold"), Passage(text)]
    blocks += _uncopied(changes)
    return Result({"changes": data}, blocks or ["No viewer's change is in your files."])


def _uncopied(changes: Changes) -> list[str]:
    return [f"A viewer wrote {words.path(path)} before copies were kept." for path in changes.unrecorded()]


def _described(machine: Machine, share: Share) -> dict[str, Any]:
    names = "id session title relay workspace mode allow_fork drive web open max_turns turns_used"
    viewers = [
        {"fingerprint": key, "name": each.name, "admission": each.admission, "forks": list(each.forks.values())}
        for key, each in share.viewers.items()
    ]
    return {name: getattr(share, name) for name in names.split()} | {
        "state": share.ended or "active",
        "expires": None if share.expires_at is None else clock.iso(share.expires_at / 1000),
        "link": str(owner.link_of(machine, share)),
        "viewers": viewers,
    }


def _disclosure(draft: owner.Draft) -> list[str]:
    share = draft.share
    who = "Whoever has the link" if share.open else "Viewers whom you admit"
    hidden = "the system prompt, the list of tools, " if share.allow_fork else ""
    lines = [
        f'{who} can read "{share.title}": {words.count(draft.turns, "turn")}, '
        f"{words.count(draft.attachments, 'attachment')}, and every later turn.",
        f"That includes {hidden}reasoning, and tool output with its paths: whatever shell commands printed or the "
        f"model repeated. It goes to {share.relay}, encrypted.",
        "Left out are deleted messages, other sessions, instruction files, skills, "
        "and what file tools did outside the workspace.",
        *(
            [f"No prompt of theirs will run: {draft.provider_fault}."]
            if draft.provider_fault and _can_prompt(share)
            else []
        ),
        *_powers(share),
    ]
    return lines + ([f"Later turns are held back: one has {draft.held.credential.described}."] if draft.held else [])


def _powers(share: Share) -> list[str]:
    if not _can_prompt(share):
        return ["They cannot run prompts; that takes --allow-fork or --drive."]
    return [
        f"They can run {words.count(share.max_turns, 'turn')} on your model credit, in {words.path(share.workspace)}, "
        f"with: {', '.join(tools_of(share))}.",
        "A prompt can draw out any file there that git does not ignore, and what the model has read in this session: "
        "other sessions that you mentioned, instruction files and outside files too.",
        *(["They also read the turns that you add to their forks."] if share.allow_fork else []),
        *(["Their words stay in your session, under their name, and your own turns read them."] if share.drive else []),
        *(
            ["Review their changes with `share audit --diff`; `share undo` takes them back."]
            if share.mode == "write"
            else []
        ),
    ]


def _can_prompt(share: Share) -> bool:
    return share.allow_fork or share.drive


COMMANDS = {
    "create": create,
    "list": list_shares,
    "approve": approve,
    "deny": deny,
    "revoke": revoke,
    "update": update,
    "stop": stop,
    "allow": allow,
    "audit": audit,
    "undo": undo,
    "check": check,
    "serve": serve_shares,
}
