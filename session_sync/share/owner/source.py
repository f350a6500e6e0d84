"""The shared session, and how much of it may leave."""

import os

from session_sync.harness.format.history import Cut, Finding
from session_sync.harness.format.messages import DEEPSEEK
from session_sync.harness.home.patches import settings_of
from session_sync.harness.logs.findings import findings_in
from session_sync.harness.logs.log import Log
from session_sync.machine.machine import Machine
from session_sync.share.authority import Share


def source_of(machine: Machine, share: Share) -> Log | None:
    """Never another session that has come to have the same id."""
    log = machine.logs.find(share.session)
    return log if log and log.summary.header.created_at == share.session_created_at else None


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
