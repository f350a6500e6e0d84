"""All that the secret check has against a log's history."""

from collections.abc import Container

from session_sync.harness.format.history import Finding, History
from session_sync.harness.home.attachments import Attachments


def findings_in(history: History, attachments: Attachments, *, skip: Container[str] = ()) -> list[Finding]:
    """In its rows and in attached files, in order. `skip` names files that have left already."""
    references = history.references
    findings = list(references.findings)
    for seq, attachment in references.attachments:
        if attachment.name and attachment.sha256 not in skip and attachments.can_send(attachment):
            findings += [Finding(seq, credential) for credential in attachments.credentials_in(attachment)]
    return sorted(findings, key=lambda finding: finding.seq)
