"""The owner's decisions. Each takes effect here at once, and reaches the relay with the next serve."""

import shutil
from collections.abc import Container
from typing import Any

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.local.folders import Folders
from session_sync.machine.machine import Machine
from session_sync.security.credentials import Credential
from session_sync.share.authority import Share, ShareFolder, readable_shares
from session_sync.share.owner.lookup import find_viewer
from session_sync.share.owner.previews import check_terms, refuse_if_stopped, terms_of
from session_sync.share.owner.published_state import PublishedState, owners_cache
from session_sync.share.owner.serve import WAIT_FOR_OTHER_RUN_SECONDS, serve
from session_sync.share.owner.source import outgoing_for, source_of
from session_sync.share.owner.status import ServeResult, save_serve_result
from session_sync.share.wire.messages import Admission

_AUDITED = {
    Admission.ADMITTED: "access-approved",
    Admission.REFUSED: "access-denied",
    Admission.REVOKED: "access-revoked",
}


def create_share(folders: Folders, share: Share) -> None:
    file = ShareFolder(folders.shares / share.id)
    file.audit("share-created", terms_of(share))
    file.save(share)
    if failure := serve(folders, file, wait=WAIT_FOR_OTHER_RUN_SECONDS).failures.get(file.id):
        forget_share(folders, file)  # Its link was never handed out.
        raise UserError(failure.code, failure.message, failure.remedy)


def forget_share(folders: Folders, file: ShareFolder) -> None:
    shutil.rmtree(file.folder)
    shutil.rmtree(owners_cache(folders, file.id), ignore_errors=True)
    save_serve_result(folders, ServeResult(), file.id)


def update_share(machine: Machine, file: ShareFolder, choices: dict[str, Any]) -> Share:
    with file.editing():
        pass  # Ends the prompts of an expired share before a new expiry could revive them.
    with file.editing() as share:
        refuse_if_stopped(share)
        for name, value in choices.items():
            setattr(share, name, value)
        share.takedown = share.takedown if share.ended else ""
        check_terms(machine, share)
        file.audit("share-updated", terms_of(share))
    return share


def stop_share(file: ShareFolder) -> bool:
    """Tells whether it was still going."""
    with file.editing() as share:
        was_going, share.stopped = not share.stopped, True
        if was_going:
            file.audit(Code.SHARE_STOPPED)
            share.takedown = ""
    return was_going


def set_admission(file: ShareFolder, who: str, admission: Admission) -> tuple[str, str, bool]:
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
        share.has_unsent_revocation |= admission == Admission.REVOKED
        # The link would otherwise let the same person in again, under a new key.
        closes = share.open and admission != Admission.ADMITTED
        share.open &= not closes
    return fingerprint, viewer.name, closes


def held_findings(machine: Machine, file: ShareFolder, *, everything: bool) -> tuple[list[Credential], bool]:
    """Those that the last serve named, or else all; and whether that is just one that the owner has been shown."""
    share, named = file.load(), {held.finding for held in PublishedState.load(machine.folders, file.id).held.values()}
    logs = filter(None, [source_of(machine, share), *map(machine.logs.find, share.forks)])
    found = [each.credential for log in logs for each in outgoing_for(machine, share, log).findings(share.allowed)]
    held = list(dict.fromkeys(found))
    shown = [] if everything else [each for each in held if each.fingerprint in named]
    return shown or held, len(shown) == 1


def allow_findings(file: ShareFolder, found: list[Credential]) -> None:
    with file.editing() as share:
        for credential in found:
            file.audit("finding-allowed", credential.described)
            share.allowed.append(credential.fingerprint)


def shares_of(folders: Folders, session_ids: Container[str]) -> list[ShareFolder]:
    """Ended shares count too, because `share undo` still works on them."""
    shares = [each for each in readable_shares(folders.shares) if each.session in session_ids]
    return [ShareFolder(folders.shares / each.id) for each in shares]


def switch_to_other_turns(file: ShareFolder, session_id: str) -> None:
    """The owner has chosen the other side of a conflict."""
    with file.editing() as share:
        file.audit("share-moved", "to the other side of a conflict, as the owner chose")
        share.session, share.last_turn_at, share.deleted = session_id, 0, ()
