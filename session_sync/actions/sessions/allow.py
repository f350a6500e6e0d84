"""Carries out `allow`, which lets a session be sent although the secret check has findings in it."""

from msgspec.structs import replace

from session_sync.actions.sessions.named import NamedSession, not_synced_error
from session_sync.harness.format.family import walk_family
from session_sync.harness.format.history import Summary
from session_sync.harness.logs.findings import findings_in
from session_sync.machine.machine import Machine
from session_sync.security.credentials import Credential, credentials_in


def findings_to_allow(machine: Machine, session: NamedSession, *, everything: bool) -> tuple[list[Credential], bool]:
    """Return the suspected secrets that `allow` would let through, and whether `status` has already shown them.

    `status` shows one finding for a held session, and normally only that finding is returned, with True. With
    `everything`, or if `status` has shown no finding, all findings in the session and its subagents are returned, with
    False.
    """
    if not session.is_being_synced:
        raise not_synced_error(session)
    secrets = _secrets_in_session(machine, session.id)
    sync_base = machine.load_state().sessions.get(session.id)
    shown = []
    if sync_base and not everything:
        # The last sync saved the fingerprint (a hash) of the finding that `status` shows.
        shown_fingerprint = sync_base.finding
        shown = [secret for secret in secrets if secret.fingerprint == shown_fingerprint]
    return list(dict.fromkeys(shown or secrets)), bool(shown)


def _secrets_in_session(machine: Machine, session_id: str) -> list[Credential]:
    """Return the suspected secrets in everything that a sync would send of a session and its subagents."""
    secrets: list[Credential] = []

    def collect_secrets(log_id: str, _: str | None) -> list[Summary]:
        """Add one log's secrets to `secrets`. Return its summary, in which `walk_family` finds the subagents."""
        if not (log := machine.logs.find(log_id)):
            return []
        secrets.extend(finding.credential for finding in findings_in(log.summary.history, machine.home.attachments))
        tail = log.summary.tail
        # Rows of the tail are sent only if the user did something after the last turn, such as choosing a model.
        if tail.user_actions:
            secrets.extend(finding.credential for finding in tail.references.findings)
        secrets.extend(credentials_in(tail.facts.title))
        return [log.summary]

    walk_family(session_id, collect_secrets)
    return secrets


def record_allowance(machine: Machine, session_id: str, findings: list[Credential]) -> None:
    """Save in the selection that these findings no longer hold the session back."""
    with machine.editing_selection() as selection:
        decisions = selection.decisions_for(session_id)
        fingerprints = {finding.fingerprint for finding in findings}
        # `answers` maps each session id to the user's decisions about that session, which later syncs apply.
        selection.answers[session_id] = replace(decisions, allowed=decisions.allowed | fingerprints)
