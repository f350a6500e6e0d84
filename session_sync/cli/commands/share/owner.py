"""Defines the `share` commands with which an owner creates and manages live shares."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import typer

from session_sync.actions.share import owner as action
from session_sync.cli.command import (
    ALREADY_DEALT_WITH,
    AllFindings,
    ShownFinding,
    Yes,
    command,
    confirm,
    confirm_if_terminal,
)
from session_sync.cli.completion import OneSession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.disclosure import disclosure_of, indented, viewer_powers
from session_sync.cli.output.render import Block, Outline, Result, Row
from session_sync.cli.output.report import relay_behind_lines
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UserError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr, tr_plural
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
_FORK = typer.Option(
    "--allow-fork/--no-allow-fork", help="Viewers may fork the session, prompt their forks, and import a copy."
)
_IMPORT = typer.Option(
    "--allow-import/--no-allow-import", help="Viewers may import a copy. This does not allow prompts."
)
_DRIVE = typer.Option("--drive/--no-drive", help="Viewers may prompt the session itself.")
_WEB = typer.Option("--web/--no-web", help="Prompts may search and fetch the web.")
_OPEN = typer.Option("--open/--no-open", help="Admit whoever has the link.")
_EXPIRES = typer.Option(metavar="TIME", help="How long until the share expires: 30m, 24h, 7d, or never.")
_TITLE = typer.Option(help="The title that viewers see.")
_TURNS = typer.Option(min=0, metavar="N", help="Turns that all viewers together may run.")
_STEPS = typer.Option(min=1, metavar="N", help="Model requests that one turn of a viewer may make.")
_SECONDS = typer.Option(min=1, metavar="N", help="Seconds that one turn of a viewer may take.")
Relay = Annotated[str | None, typer.Option(metavar="URL", help="The relay: a git remote that viewers can write to.")]

_ENDING_WORDING = {Code.SHARE_STOPPED: tr("stopped"), Code.SHARE_EXPIRED: tr("expired")}
_ADMISSION_WORDING = {
    Admission.WAITING: tr("waiting for approval"),
    Admission.ADMITTED: tr("admitted"),
    Admission.REFUSED: tr("refused"),
    Admission.REVOKED: tr("revoked"),
}


@command
def create(
    context: CommandContext,
    session: OneSession,
    relay: Relay = None,
    create: Annotated[bool, typer.Option("--create", help="Create the relay, if it is a folder.")] = False,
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
    limits = {"max_turns": max_turns, "max_steps": max_steps, "max_seconds": max_seconds}
    machine = Machine(context.folders, context.progress)
    terms = switches | limits | {"title": title or "", "expires_at": parse_expiry(expires)}

    def confirm_disclosure(preview: Preview) -> None:
        """Show the owner what viewers will be able to read and do, and end the command unless the owner agrees."""
        confirm(line_by_line(disclosure_of(preview)), yes=yes)

    created = action.create(machine, session, relay, terms, confirm_disclosure, makes_the_relay=create)
    link = link_of(machine, created.share)
    lines: list[Block] = []
    if yes:
        lines += disclosure_of(created)  # No question has shown the disclosure, so the output does.
    lines += [
        tr(
            "Made share {share} ({terms}). Send your viewer this command, privately:",
            share=link.id[:8],
            terms=terms_of(created.share),
        ),
        indented(own_command("share", "join", str(link), "--name", "THEIR-NAME")),
        tr(
            "Each sync handles viewers' requests and sends new turns. To do that without delay: {command}",
            command=own_command("share", "serve", "--watch"),
        ),
    ]
    return Result({"id": link.id, "link": str(link), "withheld": created.counts.withheld}, lines)


@command
def list_(context: CommandContext) -> Result:
    """List your shares, their viewers, and who was waiting when they were last served."""
    machine = Machine(context.folders)
    shares_json: list[dict[str, Any]] = []
    branches: dict[Text, list[tuple[Row, str]]] = {}
    errors: list[Block] = []
    for share_folder in share_folders(context.folders.shares):
        try:
            share = share_folder.load()
        except UserError as error:
            errors += [error.message, error.remedy]
            continue
        shares_json.append(_share_json(machine, share))
        if not context.is_quiet:
            # The list shows each viewer's fingerprint beside the name. Record that the owner has seen it, because a
            # script may run `share approve NAME` without `--yes` only for a fingerprint that was shown.
            for fingerprint in share.viewers:
                share_folder.mark_shown(fingerprint)
        branches[_share_heading(share)] = _viewer_rows(share)
    create_command = own_command("share", "create", "SESSION", "--relay", "URL")
    how_to_start = tr("You share nothing. To start: {command}", command=create_command)
    blocks: list[Block] = [Outline(branches) if branches else how_to_start]
    for entry in shares_json:
        if entry["state"] == "active":
            blocks.append(tr("Link of {share}: {link}", share=entry["id"][:8], link=entry["link"]))
    return Result({"shares": shares_json}, blocks, errors, ExitCode.FAILED if errors else ExitCode.DONE)


def _share_heading(share: Share) -> Text:
    """Return a share's line in `share list`: its id, its title, and its terms or how it ended."""
    status = _ENDING_WORDING[share.ended] if share.ended else terms_of(share)
    # `is_relay_behind` means that the share's end, or a viewer's revocation, has not been published yet.
    if share.is_relay_behind:
        status = tr("{status}; the relay has not been updated yet", status=status)
    # Viewers can use up turns only if they may prompt a fork, or the shared session itself (`drive`).
    if share.allow_fork or share.drive:
        status = tr(
            "{status}; {used} of {limit} turns used", status=status, used=share.turns_used, limit=share.max_turns
        )
    return tr('{share} "{title}" ({status})', share=share.id[:8], title=share.title, status=status)


def _viewer_rows(share: Share) -> list[tuple[Row, str]]:
    """Return a (row, style) pair for each viewer of a share. Those who wait for admission are yellow."""
    rows: list[tuple[Row, str]] = []
    for fingerprint, viewer in share.viewers.items():
        forks = tr_plural("{count} fork", "{count} forks", len(viewer.forks))
        row = fingerprint, _ADMISSION_WORDING[viewer.admission], forks, viewer.name
        rows.append((row, "yellow" if viewer.admission == Admission.WAITING else ""))
    return rows


@command
def approve(context: CommandContext, share: str, viewer: str, yes: Yes = False) -> Result:
    """Admit a viewer, by key fingerprint, or by name once you have seen their fingerprint."""
    machine = Machine(context.folders)
    share_folder = find_share(machine, share)

    def confirm_viewer(fingerprint: str, preview: Preview, was_shown: bool) -> None:
        """Ask the owner to confirm the fingerprint of a viewer whom the owner gave by name, since names can be faked.

        `was_shown` says that an earlier command has shown the owner this fingerprint. Only then may a script, which has
        no terminal to answer on, go ahead without `--yes`.
        """
        name = preview.share.viewers[fingerprint].name
        warning = tr(
            'Anybody with the link can call themselves "{name}". This person has the key fingerprint {fingerprint}.',
            name=name,
            fingerprint=fingerprint,
        )
        question = line_by_line([warning, *disclosure_of(preview)])
        if was_shown:
            confirm_if_terminal(question, yes=yes)
        else:
            confirm(question, yes=yes)

    fingerprint = action.find_requesting_viewer(machine, share_folder, viewer, confirm_viewer)
    return _change_admission(context, share_folder, fingerprint, Admission.ADMITTED)


@command
def deny(context: CommandContext, share: str, viewer: str) -> Result:
    """Refuse a request to join."""
    share_folder = find_share(Machine(context.folders), share)
    # Fetch new join requests first. Otherwise the request might not be known here yet, or a name could seem unique
    # although a second person has used it too.
    action.fetch_requests(context.folders, share_folder)
    return _change_admission(context, share_folder, viewer, Admission.REFUSED)


@command
def revoke(context: CommandContext, share: str, viewer: str) -> Result:
    """End a viewer's access, queued prompts and running turn."""
    return _change_admission(context, find_share(Machine(context.folders), share), viewer, Admission.REVOKED)


@command
def update(
    context: CommandContext,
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
    """Change a share's terms. Stricter terms also apply to a turn that is running."""
    options = {
        "mode": mode,
        "allow_import": allow_import,
        "allow_fork": allow_fork,
        "drive": drive,
        "web": web,
        "open": open,
        "title": title,
        "max_turns": max_turns,
        "max_steps": max_steps,
        "max_seconds": max_seconds,
    }
    new_terms: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if expires is not None:
        new_terms["expires_at"] = parse_expiry(expires)
    machine = Machine(context.folders)
    share_folder = find_share(machine, share)
    unseen_disclosure: list[Text] = []

    def confirm_disclosure(preview: Preview) -> None:
        """Ask the owner to confirm the new terms. If no question is shown, save its text for the output."""
        if not confirm_if_terminal(line_by_line(disclosure_of(preview)), yes=yes):
            unseen_disclosure.extend(disclosure_of(preview))

    updated = action.update(machine, share_folder, new_terms, confirm_disclosure)
    lines: list[Text] = [tr("Share {share} is now: {terms}.", share=share_folder.id[:8], terms=terms_of(updated))]
    # The disclosure already includes what viewers can do, so only one of the two is printed.
    lines += unseen_disclosure or viewer_powers(updated)
    return _publish_change(context, share_folder, _share_json(machine, updated), lines)


@command
def stop(context: CommandContext, share: str) -> Result:
    """End a share, and take it off the relay. Forks stay on this machine."""
    share_folder = find_share(Machine(context.folders), share)
    if stop_share(share_folder):
        line = tr("Stopped share {share}. Viewers keep what they have already read.", share=share_folder.id[:8])
    else:
        line = tr("Share {share} was stopped already.", share=share_folder.id[:8])
    return _publish_change(context, share_folder, {"id": share_folder.id}, [line])


@command
def forget(context: CommandContext, share: str, yes: Yes = False) -> Result:
    """Delete a share from this machine, without updating its relay. Use this if the relay is gone."""
    share_folder = find_share(Machine(context.folders), share)
    label = share_folder.id[:8]
    branch = branch_name(share_folder.id)
    question = [
        tr(
            "This deletes share {share} from this machine, with its audit trail and the backups for undoing "
            "viewers' changes.",
            share=label,
        ),
        tr(
            "The relay is not updated. If it still has the branch {branch}, viewers can read what is in it.",
            branch=branch,
        ),
    ]
    confirm(line_by_line(question), yes=yes)
    action.forget(context.folders, share_folder)
    return Result({"id": share_folder.id}, [tr("Forgot share {share}.", share=label)])


@command
def allow(
    context: CommandContext,
    share: str,
    everything: AllFindings = False,
    yes: Yes = False,
    finding: ShownFinding = None,
) -> Result:
    """Let viewers read the suspected secret that was last reported. Any other one holds the share again."""
    machine = Machine(context.folders)
    share_folder = find_share(machine, share)
    findings, was_shown = held_findings(machine, share_folder, everything=everything)
    if finding is not None:
        findings, was_shown = [each for each in findings if each.fingerprint == finding], True
        if not findings:
            return Result({"allowed": []}, errors=[ALREADY_DEALT_WITH])
    descriptions = [finding.described for finding in findings]
    # The owner must know what viewers will get. Ask, unless this is the one finding that was already reported.
    if findings and not was_shown:
        confirm(tr("This lets viewers read {secrets}.", secrets=formatting.listed(descriptions)), yes=yes)
    allow_findings(share_folder, findings)
    if findings:
        line = tr("Allowed: {secrets}.", secrets=formatting.listed(descriptions))
    else:
        line = tr("Nothing is being held back.")
    return _publish_change(context, share_folder, {"allowed": descriptions}, [line])


@command
def check(context: CommandContext, relay: Relay = None) -> Result:
    """Show this machine's key fingerprint, and check that a relay takes pushes."""
    machine = Machine(context.folders)
    fingerprint = key_fingerprint(Identity(context.folders).public)
    lines: list[Block] = [tr("This machine's key fingerprint is {fingerprint}.", fingerprint=fingerprint)]
    relay = relay or machine.settings.relay
    if relay:
        lines.append(tr("{relay} can be reached, and you may publish to it.", relay=check_relay(machine, relay)))
    return Result({"fingerprint": fingerprint, "relay": relay or None}, lines)


def _change_admission(context: CommandContext, share_folder: ShareFolder, viewer: str, admission: Admission) -> Result:
    """Admit, refuse or revoke a viewer, and publish that."""
    fingerprint, name, is_no_longer_open = set_admission(share_folder, viewer, admission)
    if admission == Admission.ADMITTED:
        lines = [tr('Admitted "{name}" ({fingerprint}).', name=name, fingerprint=fingerprint)]
    elif admission == Admission.REFUSED:
        lines = [tr('Refused "{name}" ({fingerprint}).', name=name, fingerprint=fingerprint)]
    else:
        lines = [
            tr('Revoked "{name}" ({fingerprint}).', name=name, fingerprint=fingerprint),
            tr("Their prompts have ended, and they can read nothing new. They keep what they have already read."),
        ]
    if is_no_longer_open:
        # An open share admits everybody who has the link, so this viewer could have joined again under a new key.
        lines.append(tr("The share is no longer open, since they have the link. New viewers now need your approval."))
    return _publish_change(context, share_folder, {"viewer": fingerprint, "name": name}, lines)


def _publish_change(
    context: CommandContext, share_folder: ShareFolder, data: dict[str, Any], lines: Sequence[Text]
) -> Result:
    """Publish a changed share to its relay, and return the command's result.

    `data` is the command's JSON and `lines` is its text. Any problems with publishing are added to them. If a stop or a
    revocation has not reached the relay, viewers may still have access, so the exit code is NEEDS_USER.
    """
    publication = action.publish_decision(context.folders, share_folder)
    blocks = list(lines)
    # These `notices` are warnings about problems that only the owner can fix.
    for notice in publication.notices:
        blocks += filter(None, [notice.message, notice.remedy])
    errors: list[Block] = []
    if publication.failure:
        errors += [publication.failure.message, publication.failure.remedy]
    exit_code = ExitCode.DONE
    if share_folder.load().is_relay_behind:
        errors += relay_behind_lines(share_folder.id)
        exit_code = ExitCode.NEEDS_USER
    elif not publication.is_published:
        errors.append(
            tr(
                "The change is in effect on this machine, and the next sync updates the relay. To update it now: "
                "{command}",
                command=own_command("share", "serve"),
            )
        )
    return Result(data | {"published": publication.is_published}, blocks, errors, exit_code)


def _share_json(machine: Machine, share: Share) -> dict[str, Any]:
    """Return a share's entry in the `--json` output, with its link and its viewers."""
    fields = "id session title relay workspace mode allow_fork allow_import drive web open max_turns turns_used"
    viewers = [
        {
            "fingerprint": fingerprint,
            "name": viewer.name,
            "admission": viewer.admission,
            "forks": list(viewer.forks.values()),
        }
        for fingerprint, viewer in share.viewers.items()
    ]
    return {name: getattr(share, name) for name in fields.split()} | {
        "state": share.ended or "active",
        "expires": None if share.expires_at is None else clock.iso(share.expires_at / 1000),
        "link": str(link_of(machine, share)),
        "viewers": viewers,
    }
