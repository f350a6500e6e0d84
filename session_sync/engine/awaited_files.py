"""Decides which of another machine's files a session waits for, and when the companion looks at them."""

from session_sync.git.worktrees import checkout_root, project_folder
from session_sync.local.selection import Selection
from session_sync.local.state import SyncBase
from session_sync.model.checkout import CheckoutDifference


def carried_difference(differences: tuple[CheckoutDifference, ...]) -> CheckoutDifference | None:
    """Return the difference that `continue` would put right. Unfinished work counts for more than a newer turn."""
    carried = [difference for difference in differences if difference.is_carried]
    return next((difference for difference in carried if difference.lacks_work), next(iter(carried), None))


def awaited_difference(differences: tuple[CheckoutDifference, ...], selection: Selection) -> CheckoutDifference | None:
    """Return the difference that should be put right before the next prompt, because this machine carries too."""
    difference = carried_difference(differences)
    if not difference or (difference.is_declined and not difference.is_half_done):
        return None
    is_carried_here = project_folder(checkout_root(difference.folder)) in selection.carried
    return difference if is_carried_here or difference.is_half_done else None


def needs_check(sync_base: SyncBase, selection: Selection) -> bool:
    """Tell whether files may have to be brought before a prompt, or what the model was told may be out of date."""
    may_be_outdated = sync_base.arrival and (sync_base.arrival.told or sync_base.checkouts)
    return bool(may_be_outdated or awaited_difference(sync_base.checkouts, selection))
