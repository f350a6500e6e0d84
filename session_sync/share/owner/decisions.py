"""Records the owner's decisions. Each takes effect on this machine at once, and on the relay with the next serve."""

import shutil
from collections.abc import Container
from typing import Any

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import tr
from session_sync.local.folders import Folders
from session_sync.machine.machine import Machine
from session_sync.security.credentials import Credential
from session_sync.share.authority import Share, ShareFolder, readable_shares
from session_sync.share.owner.lookup import find_viewer
from session_sync.share.owner.previews import check_terms, refuse_if_stopped, terms_of
from session_sync.share.owner.published_state import PublishedState, owners_cache
from session_sync.share.owner.serve import WAIT_FOR_OTHER_RUN_SECONDS, serve
from session_sync.share.owner.source import follow_source, outgoing_for, source_of
from session_sync.share.owner.status import ServeResult, save_serve_result
from session_sync.share.wire.messages import Admission

_AUDIT_ACTIONS = {
    Admission.ADMITTED: "access-approved",
    Admission.REFUSED: "access-denied",
    Admission.REVOKED: "access-revoked",
}


def create_share(folders: Folders, share: Share) -> None:
    """Save a new share and publish it. If publishing fails, delete the share again and raise `UserError`."""
    share_folder = ShareFolder(folders.shares / share.id)
    # The audit trail is the owner's list of who did what in the share. `terms_of` words the terms as one line.
    share_folder.audit("share-created", terms_of(share))
    share_folder.save(share)
    if failure := serve(folders, share_folder, wait=WAIT_FOR_OTHER_RUN_SECONDS).failures.get(share_folder.id):
        forget_share(folders, share_folder)  # Nobody has the link yet, so no viewer loses anything.
        raise UserError(failure.code, failure.message, failure.remedy)


def forget_share(folders: Folders, share_folder: ShareFolder) -> None:
    """Delete the share, its cache and its saved failures from this machine. The relay is not touched."""
    shutil.rmtree(share_folder.folder)
    shutil.rmtree(owners_cache(folders, share_folder.id), ignore_errors=True)
    # Saving an empty result for this share replaces the problems that were saved for it.
    save_serve_result(folders, ServeResult(), share_folder.id)


def update_share(machine: Machine, share_folder: ShareFolder, choices: dict[str, Any]) -> Share:
    """Check and save changed terms, and return the updated share. `choices` maps field names to new values."""
    # A later expiry must not let the waiting prompts of an expired share run after all. `editing` ends such prompts
    # when it saves, so make an empty edit first, under the old terms.
    with share_folder.editing():
        pass
    with share_folder.editing() as share:
        refuse_if_stopped(share)
        for name, value in choices.items():
            setattr(share, name, value)
        # An expired share may be live again now, so it no longer counts as cleared from the relay.
        if not share.ended:
            share.takedown = ""
        check_terms(machine, share)
        share_folder.audit("share-updated", terms_of(share))
    return share


def stop_share(share_folder: ShareFolder) -> bool:
    """Mark the share as stopped. Return False if it was stopped already."""
    with share_folder.editing() as share:
        is_newly_stopped = not share.stopped
        share.stopped = True
        if is_newly_stopped:
            share_folder.audit(Code.SHARE_STOPPED)
            share.takedown = ""  # The next serve has to clear the share from the relay.
    return is_newly_stopped


def set_admission(share_folder: ShareFolder, who: str, admission: Admission) -> tuple[str, str, bool]:
    """Admit, refuse or revoke the viewer whom `who` names. Refusing an admitted viewer revokes them.

    Return the viewer's fingerprint, their name, and whether the share was open to all and now needs approval.
    """
    with share_folder.editing() as share:
        refuse_if_stopped(share)
        fingerprint = find_viewer(share, who)
        viewer = share.viewers[fingerprint]
        if admission == Admission.REFUSED and viewer.admission == Admission.ADMITTED:
            admission = Admission.REVOKED
        share_folder.audit(_AUDIT_ACTIONS[admission], viewer=fingerprint, name=viewer.name)
        viewer.admission = admission
        if admission == Admission.REVOKED:
            # Until the revocation is published, this flag makes commands warn that the relay has not been told.
            share.has_unsent_revocation = True
        # An `open` share admits everybody who has the link, so a person who is turned away could join again under a new
        # key. To prevent that, the share needs the owner's approval from now on.
        now_needs_approval = share.open and admission != Admission.ADMITTED
        if now_needs_approval:
            share.open = False
    return fingerprint, viewer.name, now_needs_approval


def held_findings(machine: Machine, share_folder: ShareFolder, *, everything: bool) -> tuple[list[Credential], bool]:
    """Return the secrets that `share allow` should let through, and whether the owner has already seen them.

    Normally these are the secrets that the last serve reported to the owner. If it reported none, or with `everything`,
    they are all secrets that hold back the shared session or a fork. The second value is True only if exactly one
    secret is returned, and was chosen because the last serve reported it.
    """
    share = share_folder.load()
    published = PublishedState.load(machine.folders, share_folder.id)
    # `hold_reasons` says, for each log that the last serve did not publish in full, which secret stopped it, if any.
    reported_fingerprints = {reason.secret_fingerprint for reason in published.hold_reasons.values()}
    # `share.allowed` has the fingerprints of the secrets that the owner has already let through, which are skipped.
    logs = filter(None, [source_of(machine, share), *map(machine.logs.find, share.forks)])
    findings = [finding for log in logs for finding in outgoing_for(machine, share, log).findings(share.allowed)]
    secrets = list(dict.fromkeys(finding.credential for finding in findings))
    if everything:
        return secrets, False
    reported = [secret for secret in secrets if secret.fingerprint in reported_fingerprints]
    return reported or secrets, len(reported) == 1


def allow_findings(share_folder: ShareFolder, credentials: list[Credential]) -> None:
    """Let these secrets through the share's secret check from now on, and audit that."""
    with share_folder.editing() as share:
        for credential in credentials:
            share_folder.audit("finding-allowed", credential.described)
            share.allowed.append(credential.fingerprint)


def shares_of(folders: Folders, session_ids: Container[str]) -> list[ShareFolder]:
    """List the shares of these sessions. Ended shares count too, because `share undo` still works on them."""
    shares = [share for share in readable_shares(folders.shares) if share.session in session_ids]
    return [ShareFolder(folders.shares / share.id) for share in shares]


def switch_to_other_side(share_folder: ShareFolder, session_id: str) -> None:
    """Point the share at `session_id`, the other side of a conflict.

    The time of the last shared turn and the list of deleted rows describe the previous side, so both are reset.
    """
    with share_folder.editing() as share:
        share_folder.audit("share-moved", tr("to the other side of a conflict, as the owner chose"))
        share.session = session_id
        share.last_turn_at = 0
        share.deleted = ()


def prepare_for_split(machine: Machine, session_id: str) -> list[ShareFolder]:
    """Bring the session's shares up to date, and return them.

    A split moves this machine's side to a new id. A share can find that side only if it knows the latest turns.
    """
    shares = shares_of(machine.folders, {session_id})
    for share_folder in shares:
        follow_source(machine, share_folder)
    return shares


def follow_split(machine: Machine, shares: list[ShareFolder], other_side: str) -> None:
    """Point the shares at the session `other_side` or, if that is empty, at wherever this machine's side is now."""
    for share_folder in shares:
        if other_side:
            switch_to_other_side(share_folder, other_side)
        follow_source(machine, share_folder)
