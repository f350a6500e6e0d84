"""Lets findings of the secret check through."""

from msgspec.structs import replace

from session_sync.actions.sessions.named import NamedSession
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.format.family import walk_family
from session_sync.harness.format.history import Summary
from session_sync.harness.logs.findings import findings_in
from session_sync.machine.machine import Machine
from session_sync.security.credentials import Credential, credentials_in
from session_sync.text import formatting


def findings_to_allow(machine: Machine, picked: NamedSession, *, everything: bool) -> tuple[list[Credential], bool]:
    """And whether that is just the one that the user has been shown."""
    if not picked.is_change:
        remedy = f"First run: {formatting.run_on('add', picked.label)}"
        raise UserError(Code.NOT_SELECTED, f"{picked.label} is not being synced.", remedy)
    found: list[Credential] = []

    def read(log_id: str, _: str | None) -> list[Summary]:
        if not (log := machine.logs.find(log_id)):
            return []
        found.extend(finding.credential for finding in findings_in(log.summary.history, machine.home.attachments))
        found.extend(
            finding.credential for finding in log.summary.tail.references.findings if log.summary.tail.user_actions
        )
        found.extend(credentials_in(log.summary.tail.facts.title))
        return [log.summary]

    walk_family(picked.id, read)
    sync_base = machine.load_state().sessions.get(picked.id)
    shown = [each for each in found if sync_base and each.fingerprint == sync_base.finding and not everything]
    return list(dict.fromkeys(shown or found)), bool(shown)


def record_allowance(machine: Machine, session_id: str, found: list[Credential]) -> None:
    with machine.editing_selection() as selection:
        answers = selection.answers_for(session_id)
        selection.answers[session_id] = replace(answers, allowed=answers.allowed | {each.fingerprint for each in found})
