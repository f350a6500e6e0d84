"""Pushes a cycle's drafts. If the server refuses, they are split until those that it will not take are alone."""

import time

from session_sync.engine.plan.model import SessionStatus
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.git.remote_errors import PushRejectedError, UploadFailedError
from session_sync.local.state import PushRefusal
from session_sync.model.sync_state import SyncState
from session_sync.repo.documents import Transfer
from session_sync.repo.draft import Draft
from session_sync.repo.repository import Repository
from session_sync.repo.snapshot import Snapshot

_SOONEST_RETRY_SECONDS = 3600
_LATEST_RETRY_SECONDS = 24 * 3600


class DraftPusher:
    def __init__(
        self, repository: Repository, base: Snapshot, renames: dict[str, str], pulls: dict[str, Transfer]
    ) -> None:
        self._repository = repository
        self._renames, self._pulls = renames, pulls
        self._snapshot: Snapshot | None = base
        self._tip = base.tip
        self.sent: set[str] = set()
        self.refused: dict[str, str] = {}
        """Ids, and the server's reason for each."""
        self.got_through = False
        """Whether all that belongs to no draft is dealt with."""

    @property
    def after(self) -> Snapshot:
        """The repository with all that has got through, also after a failure."""
        self._snapshot = self._snapshot or self._repository.at(self._tip)
        return self._snapshot

    def run(self, drafts: list[Draft]) -> None:
        try:
            self._commit(drafts)
        except UserError as problem:
            if problem.code.is_a_refusal and not (drafts or self._renames):
                # Who pulled when is only good to know, and a login that may not write cannot say it.
                self.got_through = True
                return
            if not (
                isinstance(problem, PushRejectedError | UploadFailedError)
                and drafts
                and self._repository.branch.is_on_a_server
            ):
                raise
            # If even this is refused, no session is to blame.
            self._tip = self._repository.branch.push_nothing(self._tip)
            self._split(drafts, problem)
            if not self.sent:
                self.run([])

    def _split(self, drafts: list[Draft], refusal: PushRejectedError | UploadFailedError) -> None:
        if len(drafts) == 1:
            self.refused[drafts[0].id] = refusal.cause
            return
        for half in (drafts[: len(drafts) // 2], drafts[len(drafts) // 2 :]):
            try:
                self._commit(half)
            except (PushRejectedError, UploadFailedError) as again:
                self._split(half, again)

    def _commit(self, drafts: list[Draft]) -> None:
        base, self._snapshot = self.after, None
        self._snapshot = self._repository.commit(base, drafts, self._renames, self._pulls)
        self._tip, self._renames, self._pulls, self.got_through = self._snapshot.tip, {}, {}, True
        self.sent |= {draft.id for draft in drafts}


def refusal_after(earlier: PushRefusal | None, cause: str) -> PushRefusal:
    """Each wait is as long as all before it."""
    now = time.time()
    since = earlier.since if earlier else now
    return PushRefusal(cause, since, now + min(max(now - since, _SOONEST_RETRY_SECONDS), _LATEST_RETRY_SECONDS))


def status_for_refusal(refusal: PushRefusal) -> SessionStatus:
    return SessionStatus(SyncState.HELD, Code.PUSH_REJECTED, f"the server refuses it: {refusal.cause}")
