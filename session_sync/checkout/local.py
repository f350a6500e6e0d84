"""Gathers what is known about one checkout on this machine."""

from functools import cached_property

from session_sync.checkout import limits
from session_sync.checkout.git import Git, GitError
from session_sync.checkout.history import CheckoutHistory, load_history
from session_sync.checkout.objects import hash_contents
from session_sync.checkout.status import Status, file_status, is_listed, read_status
from session_sync.checkout.versions import Contents
from session_sync.machine.machine import Machine
from session_sync.model.checkout import CheckoutState


class LocalCheckout:
    """This is one checkout on this machine. Each fact about it is read once, when it is first needed."""

    def __init__(self, machine: Machine, root: str) -> None:
        self._machine = machine
        self.root = root
        self.git = Git(root)

    @cached_property
    def status(self) -> Status:
        if isinstance(status := self._status_or_error, GitError):
            raise status
        carried_on = {
            path
            for path in self._saved_history.not_ignored
            if is_listed(path, status.ignored) and file_status(self.root, path)
        }
        status.untracked |= carried_on
        status.ignored -= carried_on
        return status

    @property
    def stamp(self) -> str:
        """Return the status's stamp, or "" if git cannot tell the status."""
        return "" if isinstance(self._status_or_error, GitError) else self._status_or_error.stamp

    @cached_property
    def history(self) -> CheckoutHistory:
        """Return the checkout's history. A `continue` that was cut off no longer counts once the user has moved on."""
        history = self._saved_history
        if history.is_half_done and history.replacement and history.replacement.is_overtaken(self.status):
            history.replacement = None
        return history

    @cached_property
    def contents(self) -> Contents:
        return hash_contents(self.git, limits.survey(self.git, self.status))

    def has_discarded(self, state: CheckoutState, branch: str) -> bool:
        """Tell whether a branch that has had the state's uncommitted work is now on the same commit, without any."""
        if not state.changed or self.status.tip_of(branch) != state.head:
            return False
        return branch != self.status.branch or not self.contents.paths

    @cached_property
    def _saved_history(self) -> CheckoutHistory:
        return load_history(self._machine, self.root)

    @cached_property
    def _status_or_error(self) -> Status | GitError:
        try:
            return read_status(self.git)
        except GitError as error:
            return error
