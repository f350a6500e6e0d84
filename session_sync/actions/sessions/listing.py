"""Lists this machine's sessions for the `list` command and the picker."""

import functools
import os
from contextlib import closing
from itertools import islice

from msgspec import Struct

from session_sync.engine.views import sessions_shown, with_current_log
from session_sync.machine.lookup import LocalSession, fold_text, local_sessions
from session_sync.machine.machine import Machine
from session_sync.model.sync_state import SyncState
from session_sync.share.owner.status import ShareSummary, load_sharing_status
from session_sync.system.files import real_path


class ListedSession(Struct, frozen=True):
    """A local session, with what `list` shows about it."""

    session: LocalSession
    label: str
    workspace: str
    state: SyncState | None
    """The session's sync state, or None if it is neither synced nor archived."""
    shares: list[ShareSummary]


def list_sessions(
    machine: Machine, text: str | None, limit: int | None, *, unpicked: bool = False
) -> list[ListedSession]:
    """Return up to `limit` local sessions, newest first, whose title, id or workspace name contains `text`.

    With `unpicked`, return only sessions that have a title and are neither synced nor archived.
    """
    selection = machine.load_selection()
    state = machine.load_state()
    sync_bases = sessions_shown(selection, state)
    registry = machine.registry()
    labels = machine.labels(state)
    shares = load_sharing_status(machine.folders).shares
    # A name that the user has given a folder in the settings wins over the harness's title for that workspace.
    name_by_folder = {workspace.path: workspace.title for workspace in registry.workspaces} if registry else {}
    name_by_folder |= {folder: name for name, folder in machine.settings.workspaces.items()}

    @functools.cache
    def workspace_name(cwd: str) -> str:
        """Return the name of the workspace in the folder `cwd`, or else the folder's own name."""
        return name_by_folder.get(real_path(cwd), os.path.basename(cwd)) if cwd else ""

    def sync_state(session_id: str) -> SyncState | None:
        """Return the session's current sync state, or None if it is neither synced nor archived."""
        if registry and session_id in registry.archived:
            return SyncState.ARCHIVED
        if session_id not in sync_bases:
            return None
        return with_current_log(machine, session_id, sync_bases[session_id]).state

    def matches(session: LocalSession) -> bool:
        """Tell whether the session passes the enclosing function's filters, `unpicked` and `text`."""
        if unpicked and (sync_state(session.id) or not session.title):
            return False
        if not text:
            return True
        searched_text = f"{session.title}\n{session.id}\n{workspace_name(session.description.cwd)}"
        return fold_text(text) in fold_text(searched_text)

    with closing(local_sessions(machine)) as sessions:
        return [
            ListedSession(
                session=session,
                label=labels.of(session.id),
                workspace=workspace_name(session.description.cwd),
                state=sync_state(session.id),
                shares=[share for share in shares if share.session == session.id],
            )
            for session in islice(filter(matches, sessions), limit)
        ]
