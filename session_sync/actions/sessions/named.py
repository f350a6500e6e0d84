"""Looks up and describes the sessions that a command's arguments name."""

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.logs.catalog import Catalog
from session_sync.i18n.commands import own_command_for
from session_sync.i18n.messages import Text, tr
from session_sync.local.state import State
from session_sync.machine.lookup import find_session
from session_sync.machine.machine import Machine
from session_sync.security.credentials import mask_secrets
from session_sync.text import formatting


class NamedSession(Struct, frozen=True):
    """A session that a command acts on, with what is needed to name it in the output."""

    id: str
    label: str
    title: str
    folder: str = ""
    """The session's workspace. It is filled in only for a local session that has not been synced yet."""
    is_change: bool = True
    """Whether the command applies: for `add`, that the session was not selected, and otherwise that it is synced."""

    @property
    def name(self) -> Text:
        """Return the session's short id and title, for a message."""
        return formatting.named(self.label, self.title)

    @property
    def is_being_synced(self) -> bool:
        """Return whether the session is selected or archived. This is valid only for `find_named_sessions` results."""
        return self.is_change


def find_named_sessions(machine: Machine, texts: list[str]) -> list[NamedSession]:
    """Return the sessions that the user's `texts` name by id or title, each with whether it is being synced."""
    machine.require_remote()
    state = machine.load_state()
    selection = machine.load_selection()
    ids = [find_session(machine, state, text) for text in texts]
    # A record's state `is_stored` if the repository keeps the session's logs: it is selected or archived.
    is_synced = {session_id: selection.record_of(session_id).state.is_stored for session_id in ids}
    with machine.catalog() as catalog:
        return describe_sessions(machine, state, catalog, is_synced)


def describe_sessions(
    machine: Machine, state: State, catalog: Catalog, applies_by_id: dict[str, bool]
) -> list[NamedSession]:
    """Look up the label and title of each session in `applies_by_id`, so that a command can name it in its output.

    `applies_by_id` says for each session id whether the command has anything to do for that session. For example, `add`
    has nothing to do for a session that is selected already. The result carries that flag as `is_change`.
    """
    labels = machine.labels(state)
    sessions = []
    for session_id, command_applies in applies_by_id.items():
        title = folder = ""
        if sync_base := state.sessions.get(session_id):
            title = sync_base.title
        elif file := machine.home.find(session_id):
            description = catalog.describe(file)
            title = mask_secrets(description.title)
            folder = description.cwd
        sessions.append(NamedSession(session_id, labels.of(session_id), title, folder, is_change=command_applies))
    return sessions


def describe_session(machine: Machine, state: State, catalog: Catalog, session_id: str) -> NamedSession:
    """Look up the label and title of one session, so that an error can name it."""
    [session] = describe_sessions(machine, state, catalog, {session_id: False})
    return session


def not_synced_error(session: NamedSession) -> UserError:
    """Return the error of a command that works only on a session that is being synced."""
    message = tr("{session} is not being synced.", session=session.name)
    return UserError(
        Code.NOT_SELECTED, message, tr("To sync it: {command}", command=own_command_for("add", session.label))
    )
