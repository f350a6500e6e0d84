"""The owner's `share` commands."""

from typing import Annotated, Any, Literal

import typer

from session_sync.actions.share import owner as action
from session_sync.cli.command import Everything, Yes, command, confirm, confirm_at_a_terminal
from session_sync.cli.completion import OneSession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.disclosure import disclosure_of, powers_of
from session_sync.cli.output.render import Block, Outline, Result, Row
from session_sync.cli.output.report import relay_is_behind
from session_sync.errors.exceptions import ExitCode, UserError
from session_sync.machine.machine import Machine
from session_sync.share.authority import Share, ShareFolder, share_folders
from session_sync.share.owner.decisions import (
    allow_findings,
    held_findings,
    set_admission,
    stop_share,
)
from session_sync.share.owner.lookup import find_share
from session_sync.share.owner.previews import Preview, parse_expiry, terms_of
from session_sync.share.owner.relays import check_relay, link_of
from session_sync.share.wire.connection import branch_name
from session_sync.share.wire.crypto import Identity, key_fingerprint
from session_sync.share.wire.messages import Admission
from session_sync.system import clock
from session_sync.text import formatting
from session_sync.text.printable import line_by_line

Mode = Literal["view", "write"]
_MODE = typer.Option(metavar="view|write", help="view: prompts may read the workspace. write: they may also change it.")
_FORK = typer.Option("--allow-fork/--no-allow-fork", help="Viewers may fork it, prompt their forks, and import it.")
_IMPORT = typer.Option("--allow-import/--no-allow-import", help="Viewers may import a copy. That takes no prompts.")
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
    run: CommandContext,
    session: OneSession,
    relay: Relay = None,
    create: Annotated[bool, typer.Option("--create", help="Make the relay, if it is a folder.")] = False,
    mode: Annotated[Mode, _MODE] = "view",
    allow_fork: Annotated[bool, _FORK] = False,
    allow_import: Annotated[bool, _IMPORT] = False,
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
    """Share one session through a relay, and print its link."""
    switches = {
        "mode": mode,
        "allow_import": allow_import,
        "allow_fork": allow_fork,
        "drive": drive,
        "web": web,
        "open": open,
    }
    caps = {"max_turns": max_turns, "max_steps": max_steps, "max_seconds": max_seconds}
    machine = Machine(run.folders, run.progress)
    choices = switches | caps | {"title": title or "", "expires_at": parse_expiry(expires)}

    def ask(preview: Preview) -> None:
        confirm(line_by_line(disclosure_of(preview)), yes=yes)

    made = action.create(machine, session, relay, choices, ask, makes_the_relay=create)
    link = link_of(machine, made.share)
    lines: list[Block] = [
        *(disclosure_of(made) if yes else []),
        f"Made share {link.id[:8]} ({terms_of(made.share)}). Send your viewer this command, privately:",
        f"  {formatting.run('share', 'join', str(link), '--name')} THEIR-NAME",
        "Requests and new turns are handled by each sync, or as they come by: session-sync share serve --watch",
    ]
    return Result({"id": link.id, "link": str(link), "withheld": made.counts.withheld}, lines)


@command
def list_(run: CommandContext) -> Result:
    """List your shares, their viewers, and who is waiting, as of the last serve."""
    machine = Machine(run.folders)
    data: list[dict[str, Any]] = []
    branches: dict[str, list[tuple[Row, str]]] = {}
    errors: list[Block] = []
    for file in share_folders(run.folders.shares):
        try:
            share = file.load()
        except UserError as problem:
            errors += [problem.message, problem.remedy]
            continue
        data.append(_described(machine, share))
        for fingerprint in () if run.is_quiet else share.viewers:
            file.mark_shown(fingerprint)
        terms = share.ended.removeprefix("share-") if share.ended else terms_of(share)
        terms += ", and the relay has not been told" if share.is_relay_behind else ""
        used = f"; {share.turns_used} of {share.max_turns} turns used" if share.allow_fork or share.drive else ""
        branches[f'{share.id[:8]} "{share.title}" ({terms}{used})'] = [
            (
                (key, each.admission, formatting.count(len(each.forks), "fork"), each.name),
                "yellow" if each.admission == Admission.WAITING else "",
            )
            for key, each in share.viewers.items()
        ]
    blocks: list[Block] = [
        Outline(branches) if branches else "You share nothing. To start: session-sync share create SESSION --relay URL"
    ]
    blocks += [f"Link of {each['id'][:8]}: {each['link']}" for each in data if each["state"] == "active"]
    return Result({"shares": data}, blocks, errors, ExitCode.FAILED if errors else ExitCode.DONE)


@command
def approve(run: CommandContext, share: str, viewer: str, yes: Yes = False) -> Result:
    """Admit a viewer, by key fingerprint, or by name once you have seen it."""
    machine = Machine(run.folders)
    file = find_share(machine, share)

    def ask(fingerprint: str, preview: Preview, was_shown: bool) -> None:
        name = preview.share.viewers[fingerprint].name
        question = f'Anybody with the link can call themselves "{name}". This one has the key {fingerprint}.'
        (confirm_at_a_terminal if was_shown else confirm)(line_by_line([question, *disclosure_of(preview)]), yes=yes)

    return _admit(run, file, action.find_applicant(machine, file, viewer, ask), Admission.ADMITTED, "Admitted")


@command
def deny(run: CommandContext, share: str, viewer: str) -> Result:
    """Refuse a request to join."""
    file = find_share(Machine(run.folders), share)
    action.fetch_requests(run.folders, file)
    return _admit(run, file, viewer, Admission.REFUSED, "Refused")


@command
def revoke(run: CommandContext, share: str, viewer: str) -> Result:
    """End a viewer's access, queued prompts and running turn."""
    return _admit(run, find_share(Machine(run.folders), share), viewer, Admission.REVOKED, "Revoked")


@command
def update(
    run: CommandContext,
    share: str,
    mode: Annotated[Mode | None, _MODE] = None,
    allow_fork: Annotated[bool | None, _FORK] = None,
    allow_import: Annotated[bool | None, _IMPORT] = None,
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
    """Change a share's terms. A downgrade applies to a turn that is running."""
    given = {
        "mode": mode,
        "allow_import": allow_import,
        "allow_fork": allow_fork,
        "drive": drive,
        "web": web,
        "open": open,
        "title": title,
    }
    caps = {"max_turns": max_turns, "max_steps": max_steps, "max_seconds": max_seconds}
    choices: dict[str, Any] = {name: value for name, value in [*given.items(), *caps.items()] if value is not None}
    choices |= {} if expires is None else {"expires_at": parse_expiry(expires)}
    machine = Machine(run.folders)
    file, disclosure = find_share(machine, share), list[str]()

    def ask(preview: Preview) -> None:
        if not confirm_at_a_terminal(line_by_line(disclosure_of(preview)), yes=yes):
            disclosure.extend(disclosure_of(preview))

    changed = action.update(machine, file, choices, ask)
    lines = [f"Share {file.id[:8]} is now: {terms_of(changed)}.", *(disclosure or powers_of(changed))]
    return _published(run, file, _described(machine, changed), lines)


@command
def stop(run: CommandContext, share: str) -> Result:
    """End a share, and take it off the relay. Forks stay on this machine."""
    file = find_share(Machine(run.folders), share)
    line = f"Stopped share {file.id[:8]}. What was read stays read." if stop_share(file) else "It was stopped already."
    return _published(run, file, {"id": file.id}, [line])


@command
def forget(run: CommandContext, share: str, yes: Yes = False) -> Result:
    """Delete a share's record here, without telling its relay. This is for a relay that is gone."""
    file = find_share(Machine(run.folders), share)
    question = [
        f"This deletes share {file.id[:8]} from this machine, with its audit trail and what `share undo` needs.",
        f"The relay is not told. If it still has the branch {branch_name(file.id)}, viewers can read what is in it.",
    ]
    confirm(line_by_line(question), yes=yes)
    action.forget(run.folders, file)
    return Result({"id": file.id}, [f"Forgot share {file.id[:8]}."])


@command
def allow(run: CommandContext, share: str, everything: Everything = False, yes: Yes = False) -> Result:
    """Publish the finding that the last serve named. Any other holds the share again."""
    machine = Machine(run.folders)
    file = find_share(machine, share)
    findings, was_shown = held_findings(machine, file, everything=everything)
    if findings and not was_shown:
        confirm(f"This lets viewers read {formatting.listed([each.described for each in findings])}.", yes=yes)
    allow_findings(file, findings)
    found = [each.described for each in findings]
    line = f"Allowed: {formatting.listed(found)}." if found else "Nothing is being held back."
    return _published(run, file, {"allowed": found}, [line])


@command
def check(run: CommandContext, relay: Relay = None) -> Result:
    """Show this machine's key fingerprint, and check that a relay takes pushes."""
    machine, fingerprint = Machine(run.folders), key_fingerprint(Identity(run.folders).public)
    lines: list[Block] = [f"This machine's key fingerprint is {fingerprint}."]
    if relay := relay or machine.settings.relay:
        lines.append(f"{check_relay(machine, relay)} can be reached, and you may publish to it.")
    return Result({"fingerprint": fingerprint, "relay": relay or None}, lines)


def _admit(run: CommandContext, file: ShareFolder, who: str, admission: Admission, verb: str) -> Result:
    fingerprint, name, closed = set_admission(file, who, admission)
    lines = [f'{verb} "{name}" ({fingerprint}).']
    lines += (
        ["Their prompts have ended, and nothing new is readable by them. What they have read stays read."]
        if admission == Admission.REVOKED
        else []
    )
    lines += ["The share is no longer open, since they have the link."] if closed else []
    return _published(run, file, {"viewer": fingerprint, "name": name}, lines)


def _published(run: CommandContext, file: ShareFolder, data: dict[str, Any], lines: list[str]) -> Result:
    """Tell the relay. As long as it lacks a stop or a revocation, the exit code says so."""
    told = action.tell_the_relay(run.folders, file)
    lines = [*lines, *(line for each in told.notices for line in (each.message, each.remedy) if line)]
    errors = [told.failure.message, told.failure.remedy] if told.failure else []
    is_behind = file.load().is_relay_behind
    if is_behind:
        errors += relay_is_behind(file.id)
    elif not told.is_published:
        errors.append("The change holds here. The relay is told by the next sync, or by: session-sync share serve")
    return Result(
        data | {"published": told.is_published}, lines, errors, ExitCode.NEEDS_USER if is_behind else ExitCode.DONE
    )


def _described(machine: Machine, share: Share) -> dict[str, Any]:
    names = "id session title relay workspace mode allow_fork allow_import drive web open max_turns turns_used"
    viewers = [
        {"fingerprint": key, "name": each.name, "admission": each.admission, "forks": list(each.forks.values())}
        for key, each in share.viewers.items()
    ]
    return {name: getattr(share, name) for name in names.split()} | {
        "state": share.ended or "active",
        "expires": None if share.expires_at is None else clock.iso(share.expires_at / 1000),
        "link": str(link_of(machine, share)),
        "viewers": viewers,
    }
