"""Decides in which sessions the companion refuses a prompt once, because the session would split or lacks its files."""

from msgspec import Struct

from session_sync.engine.awaited_files import awaited_difference
from session_sync.engine.report import SessionView
from session_sync.errors.codes import Code
from session_sync.i18n.messages import Text, tr
from session_sync.local.selection import Selection
from session_sync.model.sync_state import SyncState
from session_sync.model.work import Takeover


class Refusal(Struct, frozen=True):
    """A refusal says why a prompt should not run yet, and what sending it again will do."""

    key: str
    """The companion refuses one prompt for each new key."""
    message: Text
    takeover: Takeover | None = None
    """The decision that the companion passes to `hook go-on` if the user sends the prompt again."""


def refusal_for(view: SessionView, selection: Selection) -> Refusal | None:
    """Return why the next prompt in the session is to be refused, or None if it can run."""
    if view.taken_over_by:
        message = tr(
            "You have continued this session on {host}. What you send here goes into a separate session. "
            "Send again to do that.",
            host=view.taken_over_by,
        )
        return Refusal(f"taken-over {view.turns_here}", message)
    if view.code == Code.SPLIT_WAITING:
        return None  # The user has decided already, and a further prompt only adds to this machine's side.
    key = f"{view.state} {view.turns_there}"
    if view.state == SyncState.CONFLICT:
        message = tr(
            "This session was continued on two computers. Choose which side to keep, "
            "or send again to add to this computer's side."
        )
        return Refusal(key, message)
    # HELD_ELSEWHERE means that another machine has newer turns, which its secret check does not let it send.
    if view.state == SyncState.BLOCKED or view.code == Code.HELD_ELSEWHERE or view.turns_there > view.turns_here:
        message = tr("Newer turns from another computer cannot come in yet. Send again to go on without them.")
        return Refusal(key, message, view.running.takeover if view.running else None)
    if running := view.running:
        message = tr(
            "{host} is still at work in this session. Send again to go on here; "
            "its turn then becomes a separate session.",
            host=running.host,
        )
        return Refusal(f"running {running.takeover.machine} {running.takeover.started}", message, running.takeover)
    if difference := awaited_difference(view.checkouts, selection):
        message = tr(
            "The files from {host} are not here yet. Bring them with the button, or send again to go on without them.",
            host=difference.host,
        )
        return Refusal(f"files {difference.state}", message)
    return None
