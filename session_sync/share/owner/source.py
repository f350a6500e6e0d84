"""Finds the shared session, also after it was moved or split by a conflict."""

import os

from session_sync.harness.format.messages import DEEPSEEK, is_title_deleted
from session_sync.harness.home.patches import settings_of
from session_sync.harness.logs.log import Log
from session_sync.machine.machine import Machine
from session_sync.security.credentials import mask_secrets
from session_sync.share.authority import Share, ShareFolder
from session_sync.share.redaction.outgoing import TO_READ, TO_RESUME, OutgoingLog
from session_sync.share.redaction.relatives import conflict_sides
from session_sync.share.sandbox.changes import ViewerWrites


def source_of(machine: Machine, share: Share) -> Log | None:
    """Return the session that has the turns which were shared. Another one may have come to have its id."""
    log = machine.logs.find(share.session)
    if not log or log.summary.header.created_at != share.session_created_at:
        return None
    if _has_the_shared_turns(log, share):
        return log
    return next((side for side in conflict_sides(machine, log) if _has_the_shared_turns(side, share)), None)


def _has_the_shared_turns(log: Log, share: Share) -> bool:
    return not share.last_turn_at or any(
        boundary.time == share.last_turn_at for boundary in reversed(log.summary.history.boundaries)
    )


def follow_source(machine: Machine, file: ShareFolder) -> None:
    """Record the id, the folder, the last turn and the deletions that the shared session has now."""
    if not (log := source_of(machine, file.load())):
        return
    session_id, workspace = log.summary.header.id, os.path.realpath(log.cwd) if log.cwd else ""
    deleted = tuple(sorted(outgoing_for(machine, file.load(), log).deleted))
    with file.editing() as share:
        share.deleted = deleted
        if share.session != session_id:
            file.audit("share-moved", f"to {session_id}, after a conflict")
        if share.workspace != workspace:
            file.audit("folder-changed", f"from {share.workspace} to {workspace}")
            ViewerWrites(file).follow_rename(share.workspace, workspace)
        share.session, share.workspace, share.last_turn_at = session_id, workspace, log.summary.end.time


def outgoing_for(machine: Machine, share: Share, log: Log) -> OutgoingLog:
    """The log is the shared session's, or that of a viewer's fork, which has only its first rows."""
    is_source = log.summary.header.created_at == share.session_created_at
    deleted = [seq for seq in share.deleted if is_source or seq < log.summary.history.facts.inherited]
    return OutgoingLog.of(machine, log, TO_RESUME if share.gives_copies else TO_READ, deleted)


def title_for_viewers(outgoing: OutgoingLog, chosen: str | None = None) -> str:
    log = outgoing.log
    title = chosen or mask_secrets(log.summary.tail.facts.title)
    return title if title and not is_title_deleted(log.summary, log.rows, title, outgoing.deleted) else "Shared session"


def provider_fault(machine: Machine, log: Log) -> str | None:
    """Why a viewer's prompt would send this history somewhere that the owner's own turns do not."""
    if (provider := log.summary.tail.facts.provider) not in (None, DEEPSEEK):
        return f'the session runs on the provider "{provider}", and prompts can only go to DeepSeek'
    addresses = {config.get("baseURL") for _, config in settings_of(machine.home.path, "llm-deepseek")}
    if addresses - {None, os.environ.get("DEEPSEEK_BASE_URL")}:
        return "the harness has a model address of its own, and DEEPSEEK_BASE_URL does not name it"
    return None
