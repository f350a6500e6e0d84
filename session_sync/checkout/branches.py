"""Follows the user from branch to branch, so that a session stays with the work that it has done."""

from session_sync.checkout.history import CheckoutHistory, state_key
from session_sync.checkout.local import LocalCheckout
from session_sync.checkout.versions import Contents, committed_changes, stashed_paths
from session_sync.system import clock

_SWITCH = " checkout: moving from "
_MAX_REFLOG_ENTRIES = 200
_MAX_SUCCESSORS = 50
_JUST_NOW_MS = 1000


def note_branch(checkout: LocalCheckout, checkout_id: str, branch: str) -> None:
    """Note in the checkout's history that it is on `branch`, and what has become of the branch that it was on."""
    history, status = checkout.history, checkout.status
    history.successors.pop(branch, None)
    if branch != history.branch and history.of_branch(history.branch).states:
        _note_switch(checkout, checkout_id, branch)
    history.branch = branch
    for name in [name for name in history.branches if name != branch and not status.tip_of(name)]:
        history.settled |= history.branches.pop(name).ancestors
        if name:
            history.successors[name] = branch
    history.successors = dict([*history.successors.items()][-_MAX_SUCCESSORS:])


def successor_of(history: CheckoutHistory, branch: str) -> str:
    """Return the branch on which the work of `branch` goes on. This is usually `branch` itself."""
    for _ in history.successors:
        branch = history.successors.get(branch, branch)
    return branch


def branch_at(checkout: LocalCheckout, time: int) -> str:
    """Return the branch that the checkout was on at `time`, if it has been left with commits of its own. Else, ""."""
    if clock.now_ms() - time < _JUST_NOW_MS or not checkout.status.head:
        return ""
    options = ("--walk-reflogs", f"--max-count={_MAX_REFLOG_ENTRIES}", "--date=unix", "--format=%gd %gs")
    branch = ""
    for entry in checkout.git.text("log", *options, "HEAD", "--").splitlines():
        selector, _, subject = entry.partition("}")
        if int(selector.partition("{")[2]) * 1000 <= time:
            break
        if subject.startswith(_SWITCH):
            branch = subject.removeprefix(_SWITCH).partition(" ")[0]
    tip = checkout.status.tip_of(branch)
    return "" if checkout.git.contains(checkout.status.head, tip) else branch


def _note_switch(checkout: LocalCheckout, checkout_id: str, branch: str) -> None:
    """Find out whether the uncommitted work of the branch that was left is committed, stashed, here, or discarded."""
    history, status, git = checkout.history, checkout.status, checkout.git
    left, previous = history.branch, history.of_branch(history.branch)
    last = previous.states[-1]
    if branch not in history.branches and git.contains(status.head, last.head):
        history.branches[branch] = previous
    is_committed = left and status.tip_of(left) not in ("", last.head)
    if not last.paths or is_committed or last.paths & stashed_paths(git, status, last.head):
        return
    committed_here = {change.path for change in committed_changes(git, status.head, since=last.head)}
    if last.paths & (checkout.contents.paths | committed_here):
        history.successors[left] = branch
        # The files here came from those, so another machine that has taken them may replace its copies.
        history.branches[branch] = history.of_branch(branch).also_from(previous)
    history.note_state(state_key(checkout_id, left), left, Contents(last.head))
