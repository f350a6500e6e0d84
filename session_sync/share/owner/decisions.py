"""The owner's decisions. Each takes effect here at once, and reaches the relay with the next serve."""

import shutil
from typing import Any

from session_sync.codes import Code
from session_sync.credentials import Credential
from session_sync.errors import Problem
from session_sync.harness.logs.findings import findings_in
from session_sync.machine.machine import Machine
from session_sync.share.authority import Share, ShareFile, live_shares
from session_sync.share.owner.lookup import find_viewer
from session_sync.share.owner.previews import check_terms, refuse_if_stopped, terms_of
from session_sync.share.owner.publisher import Publisher
from session_sync.share.owner.serve import WAIT_FOR_OTHER_RUN_SECONDS, serve
from session_sync.share.wire.messages import SOURCE, Admission

_AUDITED = {
    Admission.ADMITTED: "access-approved",
    Admission.REFUSED: "access-denied",
    Admission.REVOKED: "access-revoked",
}


def create_share(machine: Machine, share: Share) -> ShareFile:
    file = ShareFile(machine.folders.shares / share.id)
    file.audit("share-created", terms_of(share))
    file.save(share)
    if failure := serve(machine, file, wait=WAIT_FOR_OTHER_RUN_SECONDS).failures.get(file.id):
        # Its link was never handed out.
        shutil.rmtree(file.folder)
        shutil.rmtree(machine.folders.share_cache / f"owner-{file.id}", ignore_errors=True)
        raise Problem(failure.code, failure.message, failure.remedy)
    return file


def update_share(machine: Machine, file: ShareFile, choices: dict[str, Any]) -> Share:
    with file.editing():
        pass  # Ends the prompts of an expired share before a new expiry could revive them.
    with file.editing() as share:
        refuse_if_stopped(share)
        for name, value in choices.items():
            setattr(share, name, value)
        check_terms(machine, share)
        file.audit("share-updated", terms_of(share))
    return share


def stop_share(file: ShareFile) -> bool:
    """Tells whether it was still going."""
    with file.editing() as share:
        was_going, share.stopped = not share.stopped, True
        if was_going:
            file.audit(Code.SHARE_STOPPED)
    return was_going


def set_admission(file: ShareFile, who: str, admission: Admission) -> tuple[str, str, bool]:
    """The viewer's fingerprint and name, and whether this closed an open share."""
    with file.editing() as share:
        refuse_if_stopped(share)
        fingerprint = find_viewer(share, who)
        viewer = share.viewers[fingerprint]
        admission = (
            Admission.REVOKED
            if admission == Admission.REFUSED and viewer.admission == Admission.ADMITTED
            else admission
        )
        file.audit(_AUDITED[admission], viewer=fingerprint, name=viewer.name)
        viewer.admission = admission
        # The link would otherwise let the same person in again, under a new key.
        closes = share.open and admission != Admission.ADMITTED
        share.open &= not closes
    return fingerprint, viewer.name, closes


def held_findings(machine: Machine, file: ShareFile, *, everything: bool) -> tuple[list[Credential], bool]:
    """Those that the last serve named, or else all; and whether that is just one that the owner has been shown."""
    publisher = Publisher(machine, file)
    share, named = publisher.share, {held.finding for held in publisher.served.held.values()}
    ids = [share.session, *(fork.child for viewer in share.viewers.values() for fork in viewer.forks.values())]
    histories = [log.summary.history for log in map(machine.logs.find, ids) if log]
    found = [finding.credential for each in histories for finding in findings_in(each, machine.home.attachments)]
    held = [each for each in dict.fromkeys(found) if each.fingerprint not in share.allowed]
    shown = [] if everything else [each for each in held if each in named]
    return shown or held, len(shown) == 1


def allow_findings(file: ShareFile, found: list[Credential]) -> None:
    with file.editing() as share:
        for credential in found:
            file.audit("finding-allowed", credential.described)
            share.allowed.append(credential.fingerprint)


def follow_own_line(machine: Machine, old_id: str, new_id: str, *, is_chosen: bool) -> None:
    """After a conflict, a share goes on with the session that has its viewers' turns, or that the owner chose."""
    for share in live_shares(machine.folders.shares):
        is_driven = any(
            each.target == SOURCE and each.turn for viewer in share.viewers.values() for each in viewer.outcomes
        )
        if share.session == old_id and (is_driven or is_chosen):
            with (file := ShareFile(machine.folders.shares / share.id)).editing() as edited:
                file.audit("share-moved", f"to {new_id}, after a conflict")
                edited.session = new_id
