"""Records which sessions the user adds and which workspaces are followed. The next sync publishes the selection."""

from session_sync.actions.sessions.named import NamedSession, describe_session, describe_sessions
from session_sync.engine.companion_view import refresh_companion_view
from session_sync.engine.observe.rules import select_in_folders
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.format.names import is_usable_id
from session_sync.harness.logs.catalog import Catalog
from session_sync.i18n.commands import own_command, own_command_for
from session_sync.i18n.messages import Text, tr
from session_sync.local.selection import Selection
from session_sync.local.state import State
from session_sync.machine.lookup import find_session, local_sessions
from session_sync.machine.machine import Machine
from session_sync.machine.marks import record_mark_changes
from session_sync.machine.rule_scope import RuleScope, can_cover_project
from session_sync.machine.same_home import reconcile_home
from session_sync.machine.workspace_lookup import find_workspace
from session_sync.model.records import BY_RULE, RecordState
from session_sync.system import clock
from session_sync.text import formatting

_FORK_INSTEAD = tr("Leave it out, or fork it in the harness and add the fork.")


def select_sessions(
    machine: Machine, texts: list[str], *, last: bool, folders: list[str], follow: bool
) -> list[NamedSession]:
    """Select sessions for syncing, and return them, each with whether it is newly selected.

    The sessions are those that `texts` name, the newest session if `last` is set, and all sessions in `folders` that
    nobody has added or removed yet. An empty string in `folders` stands for all folders. With `follow`, rules are added
    that select later sessions in `folders` too.
    """
    machine.require_remote()
    state = machine.load_state()
    registry = machine.registry()
    # This raises if the harness home is not the one that was synced before, or has been emptied.
    reconcile_home(machine, state)
    archived = registry.archived if registry else frozenset()
    # With `selected_first=False`, a title is looked up among all local sessions, with no preference for synced ones.
    ids = [find_session(machine, state, text, selected_first=False) for text in texts]
    if last:
        ids.append(_newest_session_id(machine, archived))
    with machine.selections.editing() as selections, machine.catalog() as catalog:
        # Each repository has its own selection. `machine.target` is the remote and branch that are in use.
        selection = selections.get_or_create(machine.target)
        # Bring the selection up to date with what the user has archived or pinned in the harness.
        record_mark_changes(machine, state, selection)
        # Adding an archived session is allowed only if it has a record already, as those in `archived_here` do.
        if archived_ids := archived.intersection(ids) - selection.archived_here:
            name = describe_session(machine, state, catalog, next(iter(archived_ids))).name
            message = tr("{session} is archived.", session=name)
            raise UserError(Code.ARCHIVED, message, tr("Unarchive it in the harness first."))
        is_newly_selected = {}
        for session_id in dict.fromkeys(ids):
            is_newly_selected[session_id] = _select_session(machine, state, selection, catalog, session_id)
        projects = set(filter(can_cover_project, folders)) if follow else set()
        if folders:
            picked_ids, _ = select_in_folders(machine, selections, selection, RuleScope(folders, projects))
            is_newly_selected |= dict.fromkeys(picked_ids, True)
        new_rules = folders if follow else []
        selection.rules = list(dict.fromkeys([*selection.rules, *new_rules]))
        selection.project_rules |= projects
        return describe_sessions(machine, state, catalog, is_newly_selected)


def _select_session(machine: Machine, state: State, selection: Selection, catalog: Catalog, session_id: str) -> bool:
    """Select one session, and return whether it was unselected before. Raise `UserError` if it cannot be synced."""
    sync_base = state.sessions.get(session_id)
    session_created_at = 0  # The record tells sessions with the same id apart by this time. 0 means unknown.
    is_newly_selected = not selection.is_selected(session_id)

    def name() -> Text:
        return describe_session(machine, state, catalog, session_id).name

    if file := machine.home.find(session_id):
        description = catalog.describe(file)  # The catalog caches each local log's header and title.
        header = description.header
        if not header:
            message = tr("Session {session} cannot be read: {file}.", session=name(), file=file.path)
            raise UserError(Code.DAMAGED, message, _FORK_INSTEAD)
        if not is_usable_id(session_id):
            message = tr("Session {session} has an id too long for a file name.", session=name())
            raise UserError(Code.DAMAGED, message, _FORK_INSTEAD)
        if description.is_subagent:
            add_parent = own_command_for("add", machine.labels(state).of(str(header.parent_session)))
            remedy = tr(
                "A subagent is synced with the session that started it. To add that: {command}", command=add_parent
            )
            raise UserError(Code.SUBAGENT, tr("{session} is a subagent.", session=name()), remedy)
        session_created_at = header.created_at
    elif is_newly_selected:
        # This machine lacks the log, so the session can be added only if it can be received. The repository keeps a
        # session until its removal (`leaving`) is finished.
        has_unfinished_removal = sync_base and sync_base.leaving
        is_in_repository = selection.record_of(session_id).state.is_stored or has_unfinished_removal
        if not is_in_repository:
            message = tr("{session} is not on this machine.", session=name())
            raise UserError(Code.NOT_HERE, message, tr("Add it on a machine that has it."))
    # A new decision gets a new timestamp, which would override a removal that another machine has made meanwhile. A
    # session that is already selected is therefore decided again only if its log is here and the repository lacks it.
    needs_upload = file and sync_base and sync_base.code in (Code.NOT_UPLOADED, Code.NOT_HERE)
    if is_newly_selected or needs_upload:
        selection.decide(
            session_id, RecordState.SELECTED, machine.id, now=clock.now_ms(), created_at=session_created_at
        )
    return is_newly_selected


def _newest_session_id(machine: Machine, archived: frozenset[str]) -> str:
    """Return the id of the newest local session that has a title and is not archived, or raise `UserError`."""
    # The web interface makes a blank session each time its page is loaded. Requiring a title skips those sessions.
    for session in local_sessions(machine):
        if session.title and session.id not in archived:
            return session.id
    message = tr("There is no conversation in {folder}.", folder=machine.home.path)
    raise UserError(Code.UNKNOWN_SESSION, message, tr("Check that DSH_HOME names the harness's home folder."))


def remove_rule(machine: Machine, text: str | None) -> list[str]:
    """Stop following the workspace that `text` names, or remove the rule for all workspaces if `text` is None.

    Return the folders of the remaining rules.
    """
    with machine.editing_selection() as selection:
        # A rule is stored as the followed folder. The empty string is the rule for all workspaces.
        if text is None:
            folder = ""
        elif text in selection.rules:
            folder = text
        else:
            folder = find_workspace(machine, text)
        if folder not in selection.rules:
            if folder:
                message = tr("There is no rule for {folder}.", folder=formatting.path(folder))
            else:
                message = tr("There is no rule for all workspaces.")
            remedy = tr("See the rules with: {command}", command=own_command("status"))
            raise UserError(Code.UNKNOWN_RULE, message, remedy)
        selection.rules.remove(folder)
        selection.project_rules.discard(folder)
    # Rewrite the file from which the companion learns what is being synced.
    refresh_companion_view(machine.folders)
    return selection.rules


def sessions_a_rule_would_add(machine: Machine, folder: str) -> list[str]:
    """Return the sessions that a new rule for `folder` would select at once. Nothing is recorded."""
    selections = machine.selections.load().copy()
    scope = RuleScope([folder], set(filter(can_cover_project, [folder])))
    return select_in_folders(machine, selections, selections.get_or_create(machine.target), scope)[0]


def sessions_added_by_rule(machine: Machine, folder: str) -> list[str]:
    """Return the sessions that this machine has selected by folder, and that only the rule for `folder` covers."""
    selection, state = machine.load_selection(), machine.load_state()
    own = RuleScope([folder], selection.project_rules)
    others = RuleScope([rule for rule in selection.rules if rule != folder], selection.project_rules)
    return [
        session_id
        for session_id, sync_base in state.sessions.items()
        if selection.is_selected(session_id)
        and selection.records[session_id].choice.stamp == (BY_RULE, machine.id)
        and own.covers(sync_base.folder)
        and not others.covers(sync_base.folder)
    ]
