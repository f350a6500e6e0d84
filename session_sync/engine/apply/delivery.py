"""Pushes a cycle's drafts. If the git server refuses, the drafts are bisected to find those that it will not take."""

import time

from session_sync.engine.plan.model import SessionStatus
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.remote_errors import PushRejectedError, UploadFailedError
from session_sync.i18n.messages import Text, tr
from session_sync.local.state import PushRefusal
from session_sync.model.records import MachineWork
from session_sync.model.sync_state import SyncState
from session_sync.repo.checkouts import CheckoutDraft
from session_sync.repo.documents import Transfer
from session_sync.repo.draft import Draft
from session_sync.repo.repository import Repository
from session_sync.repo.snapshot import Snapshot

_SOONEST_RETRY_SECONDS = 3600
_LATEST_RETRY_SECONDS = 24 * 3600


class DraftPusher:
    """A draft pusher commits and pushes a cycle's drafts, and finds out which sessions the git server refuses.

    The first commit also carries the workspace renames and the receipts. A receipt is an entry in a session's list of
    transfers, which says that this machine has received rows.
    """

    def __init__(
        self,
        repository: Repository,
        base: Snapshot,
        renames: dict[str, str],
        receipts: dict[str, Transfer],
        work: MachineWork,
    ) -> None:
        """Prepare to commit on top of `base`.

        `renames` maps workspace keys to new names, and `receipts` maps session ids to their receipts. `work` is
        what this machine's record is to say about work under way.
        """
        self._repository = repository
        self._renames, self._receipts, self._work = renames, receipts, work
        self._snapshot: Snapshot | None = base
        self._tip = base.tip
        self.sent: set[str] = set()
        self.refused: dict[str, Text] = {}
        """Maps the id of each refused session to the git server's reason."""
        self.are_renames_and_receipts_done = False
        """Whether the renames and the receipts, which belong to no draft, are dealt with."""

    @property
    def after(self) -> Snapshot:
        """Return the repository with everything that was pushed so far, also after a failure."""
        self._snapshot = self._snapshot or self._repository.at(self._tip)
        return self._snapshot

    def run(self, drafts: list[Draft | CheckoutDraft]) -> None:
        """Push the drafts, and note in `sent` and `refused` which sessions the git server has taken or refused.

        An error is raised only if no single session is to blame for it.
        """
        try:
            self._commit(drafts)
        except UserError as error:
            if error.code.is_push_refusal and not (drafts or self._renames):
                # Only receipts and announcements were refused. They are optional for a read-only login.
                self.are_renames_and_receipts_done = True
                return
            # Splitting the push can help only if it has drafts, and a git server rejected it or the upload failed.
            if not (
                isinstance(error, PushRejectedError | UploadFailedError)
                and drafts
                and self._repository.branch.is_on_a_server
            ):
                raise
            # The git server may refuse one session, or every push. An empty commit tells which: if that is refused too,
            # the error ends the run. Otherwise the drafts are split to find the refused ones.
            self._tip = self._repository.branch.push_empty_commit(self._tip)
            self._bisect(drafts, error)
            # If every draft was refused, the renames and the receipts still need a commit.
            if not self.sent:
                self.run([])

    def _bisect(self, drafts: list[Draft | CheckoutDraft], refusal: PushRejectedError | UploadFailedError) -> None:
        """Push each half of the refused drafts, splitting further until each draft is sent or refused on its own."""
        if len(drafts) == 1:
            self.refused[drafts[0].id] = refusal.cause
            return
        for half in (drafts[: len(drafts) // 2], drafts[len(drafts) // 2 :]):
            try:
                self._commit(half)
            except (PushRejectedError, UploadFailedError) as half_refusal:
                self._bisect(half, half_refusal)

    def _commit(self, drafts: list[Draft | CheckoutDraft]) -> None:
        """Push the drafts in one commit, with the renames and the receipts if those are still unsent."""
        base = self.after
        # Committing makes `base` unusable, even if the push fails. Forget it first, so that after a failure the
        # `after` property opens a fresh snapshot.
        self._snapshot = None
        self._snapshot = self._repository.commit(base, drafts, self._renames, self._receipts, work=self._work)
        self._tip = self._snapshot.tip
        self._renames, self._receipts = {}, {}
        self.are_renames_and_receipts_done = True
        self.sent |= {draft.id for draft in drafts}


def next_refusal(earlier: PushRefusal | None, cause: Text) -> PushRefusal:
    """Return the note that the git server has refused a session because of `cause`, with the time of the next retry.

    `earlier` is the session's previous refusal, if any. The wait is the time since the first refusal, so it doubles
    with each retry. It is at least an hour and at most a day.
    """
    now = time.time()
    since = earlier.since if earlier else now
    wait = min(max(now - since, _SOONEST_RETRY_SECONDS), _LATEST_RETRY_SECONDS)
    return PushRefusal(cause, since, until=now + wait)


def status_for_refusal(refusal: PushRefusal) -> SessionStatus:
    detail = tr("the server refuses it: {cause}", cause=refusal.cause)
    return SessionStatus(SyncState.HELD, Code.PUSH_REJECTED, detail)
