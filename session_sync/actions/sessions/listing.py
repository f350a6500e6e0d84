"""This machine's sessions, as `list` shows them."""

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
    session: LocalSession
    label: str
    workspace: str
    state: SyncState | None
    shares: list[ShareSummary]


def list_sessions(
    machine: Machine, text: str | None, most: int | None, *, unpicked: bool = False
) -> list[ListedSession]:
    shown = sessions_shown(machine.load_selection(), state := machine.load_state())
    registry, labels = machine.registry(), machine.labels(state)
    shares = load_sharing_status(machine.folders).shares
    names = {each.path: each.title for each in registry.workspaces} if registry else {}
    names |= {folder: name for name, folder in machine.settings.workspaces.items()}

    @functools.cache
    def workspace(cwd: str) -> str:
        return names.get(real_path(cwd), os.path.basename(cwd)) if cwd else ""

    def standing(session_id: str) -> SyncState | None:
        if registry and session_id in registry.archived:
            return SyncState.ARCHIVED
        return with_current_log(machine, session_id, shown[session_id]).state if session_id in shown else None

    def matches(session: LocalSession) -> bool:
        if unpicked and (standing(session.id) or not session.title):
            return False
        return not text or fold_text(text) in fold_text(
            f"{session.title}\n{session.id}\n{workspace(session.description.cwd)}"
        )

    with closing(local_sessions(machine)) as sessions:
        found = islice(filter(matches, sessions), most)
        return [
            ListedSession(
                each,
                labels.of(each.id),
                workspace(each.description.cwd),
                standing(each.id),
                [share for share in shares if share.session == each.id],
            )
            for each in found
        ]
