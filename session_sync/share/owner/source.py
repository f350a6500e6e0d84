"""The shared session, and how much of it may leave."""

import os

from session_sync.credentials import masked
from session_sync.harness.format.history import Cut, Finding
from session_sync.harness.format.messages import DEEPSEEK, is_title_deleted
from session_sync.harness.home.patches import settings_of
from session_sync.harness.logs.findings import findings_in
from session_sync.harness.logs.log import Log
from session_sync.machine.machine import Machine
from session_sync.share.authority import Share
from session_sync.share.owner.withholding import deleted_in


def source_of(machine: Machine, share: Share) -> Log | None:
    """Never another session that has come to have the same id."""
    log = machine.logs.find(share.session)
    return log if log and log.summary.header.created_at == share.session_created_at else None


def ancestry(machine: Machine, log: Log) -> list[Log]:
    """The log, then the sessions that it was forked from, as far as they are here."""
    line = {log.summary.header.id: log}
    while log.summary.history.facts.inherited and (parent := log.summary.header.parent_session) and parent not in line:
        if not (found := machine.logs.find(parent)):
            break
        log = line[parent] = found
    return list(line.values())


def all_deleted(machine: Machine, log: Log) -> frozenset[int]:
    """Also those of its rows that were deleted in a session that it was forked from."""
    deleted: frozenset[int] = frozenset()
    for each in reversed(ancestry(machine, log)):
        deleted = deleted_in(each.summary, deleted)
    return deleted


def title_for_viewers(machine: Machine, log: Log, chosen: str | None = None) -> str:
    title = chosen or masked(log.summary.tail.facts.title)
    return (
        title
        if title and not is_title_deleted(log.summary, log.rows, title, all_deleted(machine, log))
        else "Shared session"
    )


def shareable(machine: Machine, share: Share, log: Log) -> tuple[Cut, Finding | None]:
    """How far a log may be published, and the finding that stops it there."""
    history = log.summary.history
    stop, held = history.may_leave(findings_in(history, machine.home.attachments), share.allowed)
    return stop, held[0] if held else None


def provider_fault(machine: Machine, log: Log) -> str | None:
    """Why a viewer's prompt would send this history somewhere that the owner's own turns do not."""
    if (provider := log.summary.tail.facts.provider) not in (None, DEEPSEEK):
        return f'the session runs on the provider "{provider}", and prompts can only go to DeepSeek'
    addresses = {config.get("baseURL") for _, config in settings_of(machine.home.path, "llm-deepseek")}
    if addresses - {None, os.environ.get("DEEPSEEK_BASE_URL")}:
        return "the harness has a model address of its own, and DEEPSEEK_BASE_URL does not name it"
    return None
