"""Decides what the web page says about a session's files, and when the companion looks at them before a prompt."""

from msgspec import Struct

from session_sync.checkout.wording import all_lines, remedy_lines
from session_sync.git.worktrees import checkout_root, project_folder
from session_sync.i18n.messages import Text, tr, tr_plural
from session_sync.local.selection import Selection
from session_sync.local.state import SyncBase
from session_sync.model.checkout import CheckoutDifference
from session_sync.system.cache import fingerprint


class Note(Struct, frozen=True):
    """A note is a message above the prompt box. Once it is dismissed, it is shown again only with another `key`."""

    key: str
    lines: list[Text]
    choices: tuple[str, ...]


def note_for(session_id: str, sync_base: SyncBase) -> Note | None:
    """Return what differs from the other machines, or else that their files were brought here, or None."""
    if not (sync_base.checkouts or sync_base.arrival or sync_base.brought):
        return None
    lines = all_lines(sync_base.arrival, sync_base.checkouts)
    carried = carried_difference(sync_base.checkouts)
    brought = sync_base.brought
    choices: tuple[str, ...]
    if carried:
        choices = ("continue", "undo") if carried.is_half_done else ("continue", "dismiss")
        lines.insert(0, tr("The files from {host} are not here yet.", host=carried.host))
    elif brought and sync_base.turns_here <= brought.turns + 1:
        choices = ("undo", "dismiss")
        sentence = tr_plural(
            "This checkout now matches {host}'s: {count} file was changed.",
            "This checkout now matches {host}'s: {count} files were changed.",
            brought.files,
            host=brought.host,
        )
        return Note(str(brought.at), [sentence, *lines], choices)
    elif any(difference.differs for difference in sync_base.checkouts) or all_lines(sync_base.arrival, ()):
        choices = ("dismiss",)
        lines.insert(0, tr("The project here differs from the one that this session has worked in."))
    else:
        return None
    key = fingerprint(*map(str, lines))[:16]
    for difference in () if carried else sync_base.checkouts:
        lines += remedy_lines(difference, session_id)
    return Note(key, lines, choices)


def carried_difference(differences: tuple[CheckoutDifference, ...]) -> CheckoutDifference | None:
    """Return the difference that `continue` would put right. Unfinished work counts for more than a newer turn."""
    carried = [difference for difference in differences if difference.is_carried]
    return next((difference for difference in carried if difference.lacks_work), next(iter(carried), None))


def awaited_difference(differences: tuple[CheckoutDifference, ...], selection: Selection) -> CheckoutDifference | None:
    """Return the difference that should be put right before the next prompt, because this machine carries too."""
    difference = carried_difference(differences)
    if not difference or (difference.is_undone and not difference.is_half_done):
        return None
    is_carried_here = project_folder(checkout_root(difference.folder)) in selection.carried
    return difference if is_carried_here or difference.is_half_done else None


def needs_check(sync_base: SyncBase, selection: Selection) -> bool:
    """Tell whether files may have to be brought before a prompt, or what the model was told may be out of date."""
    return bool((sync_base.arrival and sync_base.arrival.told) or awaited_difference(sync_base.checkouts, selection))
