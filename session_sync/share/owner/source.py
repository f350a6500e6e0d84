"""Finds the shared session, also after it was moved or split by a conflict."""

import os

from session_sync.harness.format.messages import DEEPSEEK, is_title_deleted
from session_sync.harness.home.patches import settings_of
from session_sync.harness.logs.log import Log
from session_sync.i18n.messages import Text, tr
from session_sync.machine.machine import Machine
from session_sync.security.credentials import mask_secrets
from session_sync.share.authority import Share, ShareFolder
from session_sync.share.redaction.outgoing import TO_READ, TO_RESUME, OutgoingLog
from session_sync.share.redaction.relatives import conflict_sides
from session_sync.share.sandbox.changes import ViewerWrites


def source_of(machine: Machine, share: Share) -> Log | None:
    """Return the log of the shared session, or None if the shared turns are no longer on this machine.

    Resolving a conflict can give the session's id to the other side, and move the shared turns to a new id. So if the
    log with the share's session id lacks the shared turns, the other sides of the conflict are searched.
    """
    log = machine.logs.find(share.session)
    # A log with another creation time is a different session that happens to have the same id.
    if not log or log.summary.header.created_at != share.session_created_at:
        return None
    if _has_the_shared_turns(log, share):
        return log
    return next((side for side in conflict_sides(machine, log) if _has_the_shared_turns(side, share)), None)


def _has_the_shared_turns(log: Log, share: Share) -> bool:
    """Tell whether the log has the last turn that was shared, by the time at which that turn ended."""
    # `last_turn_at` is 0 if no shared turn has been recorded, and then any log will do.
    return not share.last_turn_at or any(
        boundary.time == share.last_turn_at for boundary in reversed(log.summary.history.boundaries)
    )


def follow_source(machine: Machine, share_folder: ShareFolder) -> None:
    """Bring the share's authority up to date with the shared session.

    The session may have a new id after a conflict, another workspace, new turns, or newly deleted messages.
    """
    if not (log := source_of(machine, share_folder.load())):
        return
    session_id = log.summary.header.id
    workspace = os.path.realpath(log.cwd) if log.cwd else ""
    deleted = tuple(sorted(outgoing_for(machine, share_folder.load(), log).deleted))
    with share_folder.editing() as share:
        share.deleted = deleted
        if share.session != session_id:
            share_folder.audit("share-moved", tr("to {session}, after a conflict", session=session_id))
        if share.workspace != workspace:
            share_folder.audit(
                "folder-changed",
                tr("from {old_folder} to {new_folder}", old_folder=share.workspace, new_folder=workspace),
            )
            # Update the paths of the files that viewers wrote, so that the owner can still undo those writes.
            ViewerWrites(share_folder).follow_rename(share.workspace, workspace)
        share.session = session_id
        share.workspace = workspace
        # `source_of` uses this time to recognise the shared turns after a conflict.
        share.last_turn_at = log.summary.end.time


def outgoing_for(machine: Machine, share: Share, log: Log) -> OutgoingLog:
    """Prepare the shared session's log, or the log of a viewer's fork, for redaction under the share's terms.

    `share.deleted` has the seqs of the shared session's deleted rows. In a fork, those seqs mean the same rows only
    within the part that the fork inherited, so later seqs are ignored there.
    """
    # The shared session is recognised by its creation time, because resolving a conflict can change its id.
    is_shared_session = log.summary.header.created_at == share.session_created_at
    deleted = [seq for seq in share.deleted if is_shared_session or seq < log.summary.history.facts.inherited]
    # Viewers who may import a copy need the event types that the harness needs to resume a session. Others need only
    # the conversation.
    return OutgoingLog.of(machine, log, TO_RESUME if share.gives_copies else TO_READ, deleted)


def title_for_viewers(outgoing: OutgoingLog, chosen: str | None = None) -> str:
    """Return the title that viewers see: the one that the owner has `chosen`, or else the session's, less any secrets.

    If the title is empty, or was made from a message that has since been deleted, return a neutral title instead.
    """
    log = outgoing.log
    title = chosen or mask_secrets(log.summary.tail.facts.title)
    return title if title and not is_title_deleted(log.summary, log.rows, title, outgoing.deleted) else "Shared session"


def provider_refusal(machine: Machine, log: Log) -> Text | None:
    """Return why viewers' prompts must not run in this session, or None if they may.

    A viewer's turn sends the session's history to DeepSeek, at the address in DEEPSEEK_BASE_URL if that is set. If the
    owner uses another provider or address, the history would reach a server that the owner did not choose.
    """
    if (provider := log.summary.tail.facts.provider) not in (None, DEEPSEEK):
        return tr(
            'the session runs on the provider "{provider}", and prompts can only go to DeepSeek', provider=provider
        )
    addresses = {config.get("baseURL") for _, config in settings_of(machine.home.path, "llm-deepseek")}
    if addresses - {None, os.environ.get("DEEPSEEK_BASE_URL")}:
        return tr("the harness has a model address of its own, and DEEPSEEK_BASE_URL does not name it")
    return None
