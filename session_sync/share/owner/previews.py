"""Checks a share's terms, and works out what they would disclose, before the owner is asked."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.harness.format.capabilities import refuse_unknown_format
from session_sync.harness.format.history import Finding
from session_sync.harness.logs.log import Log
from session_sync.i18n.commands import own_command, own_command_for
from session_sync.i18n.messages import Text, tr
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.security import encryption
from session_sync.security.credentials import credentials_in
from session_sync.share.authority import Share, ShareFolder
from session_sync.share.owner.relays import check_relay
from session_sync.share.owner.source import outgoing_for, provider_refusal, source_of, title_for_viewers
from session_sync.share.redaction.outgoing import PreviewCounts
from session_sync.share.sandbox.grant import is_private_folder
from session_sync.system import clock
from session_sync.text.formatting import comma_separated, local_time


class Preview(Struct, frozen=True):
    """What a new or changed share would disclose. Its terms have been checked, but not saved."""

    share: Share
    turns: int
    """The number of turns that viewers would get."""
    counts: PreviewCounts
    held: Finding | None
    """The secret that holds the later turns back, if there is one."""
    provider_fault: Text | None
    """The reason why the session's model provider rules out viewers' prompts, or None if it does not."""


def session_to_share(machine: Machine, text: str) -> Log:
    """Return the log of the session that `text` names. Raise `UserError` if that session cannot be shared."""
    # Any local session can be shared, so the sessions that are selected for syncing get no preference in the search.
    session_id = find_session(machine, machine.load_state(), text, selected_first=False)
    if machine.home.is_in_database(session_id):
        raise UserError(
            Code.CANNOT_SHARE,
            tr("The harness keeps this session in its SQLite store."),
            tr("session-sync cannot read the session there, so it cannot be shared."),
        )
    log_file = machine.home.find(session_id)
    if log_file:
        refuse_unknown_format(log_file.format)
    log = machine.logs.read(log_file) if log_file else None
    if not log or log.summary.header.is_subagent:
        raise UserError(
            Code.CANNOT_SHARE,
            tr("Only a session on this machine can be shared."),
            tr("See: {command}", command=own_command("list")),
        )
    return log


def preview_new(machine: Machine, session: str, relay: str | None, choices: dict[str, Any]) -> Preview:
    """Build and check a new share, and return its preview without saving it.

    `session` is the user's text that names the session. `choices` maps the field name of each term to its value.
    """
    machine.settings.require_enabled()
    log = session_to_share(machine, session)
    share = Share(
        version=1,
        id=os.urandom(8).hex(),
        session=log.summary.header.id,
        session_created_at=log.summary.header.created_at,
        relay=check_relay(machine, relay),
        secret=encryption.new_secret(),
        sessions_root=str(machine.home.sessions_root),
        workspace=os.path.realpath(log.cwd) if log.cwd else "",
        # The end time of the last turn identifies the shared side, should the session later have a conflict.
        last_turn_at=log.summary.end.time,
        # The share has not been published yet, so it has no serial.
        serial=None,
        **choices,
    )
    share.title = share.title or title_for_viewers(outgoing_for(machine, share, log))
    check_terms(machine, share)
    return preview_of(machine, share, log)


def preview_update(machine: Machine, share_folder: ShareFolder, choices: dict[str, Any]) -> Preview | None:
    """Check new terms for a share, without saving them. `choices` maps field names to new values.

    If the new terms let anybody read or do more than now, return a preview for the owner to confirm. Otherwise return
    None.
    """
    old = share_folder.load()
    refuse_if_stopped(old)
    new = replace(old, **choices)
    # These let viewers import a copy, fork, prompt the shared session itself, use the web tools, and join without the
    # owner's approval.
    permissions = ("gives_copies", "allow_fork", "drive", "web", "open")
    adds_a_permission = any(getattr(new, name) and not getattr(old, name) for name in permissions)
    starts_writing = new.mode == "write" and old.mode != "write"
    # A later expiry can revive an expired share, which gives its viewers access again.
    is_wider = adds_a_permission or starts_writing or (old.ended and not new.ended)
    check_terms(machine, new)
    return preview_of(machine, new, source_of(machine, new)) if is_wider else None


def preview_of(machine: Machine, share: Share, log: Log | None) -> Preview:
    """Work out what the share would send of the log, and what it would withhold. Without a log, nothing is sent."""
    if not log:
        return Preview(share, turns=0, counts=PreviewCounts(), held=None, provider_fault=None)
    outgoing = outgoing_for(machine, share, log)
    counts = PreviewCounts()
    # The log is sent up to `stop`, which lies before the first secret that the owner has not allowed. `count` then
    # fills `counts` with what is sent and withheld.
    stop, blocking_secret = outgoing.sendable_boundary(share.allowed)
    outgoing.count(stop, counts)
    # The last value says why the session's model provider rules out viewers' prompts, if it does.
    return Preview(share, stop.turns, counts, blocking_secret, provider_refusal(machine, log))


def terms_of(share: Share) -> Text:
    """Describe the share's terms in one line: its mode, the permissions that are on, and its expiry."""
    modes = {"view": tr("view mode"), "write": tr("write mode")}
    mode = modes.get(share.mode) or share.mode or tr("no mode")
    switches = {
        tr("forks allowed"): share.allow_fork,
        tr("copies allowed"): share.allow_import,
        tr("prompts to the session itself"): share.drive,
        tr("web tools allowed"): share.web,
        tr("no approval needed"): share.open,
    }
    return comma_separated([mode, *(name for name, on in switches.items() if on), expiry_of(share)])


def expiry_of(share: Share) -> Text:
    """Describe when the share expires, in local time."""
    if share.expires_at is None:
        return tr("never expires")
    return tr("expires {time}", time=local_time(share.expires_at, relative=False))


def parse_expiry(text: str) -> int | None:
    """Return the time in epoch milliseconds that lies a span such as "24h" from now, or None for "never"."""
    if text.strip().lower() == "never":
        return None
    if not (span := clock.parse_duration_ms(text)):
        raise UsageError(
            Code.BAD_EXPIRY,
            tr('"{text}" is not a length of time.', text=text),
            tr("Use one like 30m, 24h or 7d, or never."),
        )
    return clock.now_ms() + span


def check_grant(machine: Machine, share: Share) -> None:
    """Raise `UserError` if viewers' turns must not work in the share's workspace.

    Those turns can read the workspace's files. The workspace therefore must not overlap the folders of the harness or
    of session-sync, and must not be a folder of settings or secrets.
    """
    folders, workspace = machine.folders, Path(share.workspace)
    private = [
        machine.home.path,
        machine.home.sessions_root,
        folders.config,
        folders.state,
        folders.cache,
        folders.data,
    ]
    remedy = tr("Share the session without --allow-fork and --drive, or share a session from a project's own folder.")
    for folder in map(Path.resolve, private):
        # An empty workspace sets no limit on the turn's files, so it is refused like the root folder.
        if not share.workspace or folder.is_relative_to(workspace) or workspace.is_relative_to(folder):
            raise UserError(
                Code.GRANT_TOO_WIDE,
                tr(
                    "Viewers' turns would work in {workspace}, which overlaps {folder}.",
                    workspace=share.workspace or "/",
                    folder=folder,
                ),
                remedy,
            )
    if workspace.is_dir() and is_private_folder(workspace):
        raise UserError(
            Code.GRANT_TOO_WIDE,
            tr(
                "Viewers' turns would work in {workspace}, which holds settings or secrets, or is ignored by git.",
                workspace=workspace,
            ),
            remedy,
        )


def check_terms(machine: Machine, share: Share) -> None:
    """Raise if the title seems to hold a secret, or if viewers' prompts would run in a folder that is too private."""
    if secrets := credentials_in(share.title):
        message = tr("The title has what looks like {secret}.", secret=secrets[0].described)
        raise UsageError(Code.SECRET, message, tr("Give another --title."))
    # Viewers can prompt their forks if `allow_fork` is on, and the shared session itself if `drive` is on.
    takes_prompts = share.allow_fork or share.drive
    if takes_prompts:
        check_grant(machine, share)


def refuse_if_stopped(share: Share) -> None:
    if share.stopped:
        remedy = tr("Make a new share: {command}", command=own_command_for("share create", share.session))
        raise UserError(Code.SHARE_STOPPED, tr("This share has been stopped."), remedy)
