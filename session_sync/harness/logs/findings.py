"""This module collects the secrets that were found in a log's history and in its attached files."""

from collections.abc import Container

from session_sync.harness.format.history import Finding, History
from session_sync.harness.home.attachments import Attachments


def findings_in(history: History, attachments: Attachments, *, skip: Container[str] = ()) -> list[Finding]:
    """Return the findings in the history's rows and in its attached files, ordered by seq.

    A finding matters only in a file that is about to be sent. So the check skips files that cannot be sent, and files
    whose hash is in `skip` because they have been sent already. It also skips images, because it searches only text.
    """
    references = history.references
    findings = list(references.findings)
    for seq, attachment in references.attachments:
        is_file = bool(attachment.name)  # An image has no name.
        if is_file and attachment.sha256 not in skip and attachments.can_send(attachment):
            findings += [Finding(seq, credential) for credential in attachments.credentials_in(attachment)]
    return sorted(findings, key=lambda finding: finding.seq)
