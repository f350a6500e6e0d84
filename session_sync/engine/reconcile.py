"""Works out which repository a branch holds, and merges its records into this machine's selection for it."""

from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.i18n.commands import own_command, then
from session_sync.i18n.messages import tr, tr_plural
from session_sync.local.selection import Selection, Selections
from session_sync.local.state import KnownCheckouts, State
from session_sync.machine.machine import Machine
from session_sync.machine.marks import record_mark_changes
from session_sync.machine.same_home import reconcile_home
from session_sync.model.records import NO_MACHINE, STORED, UNSELECTED, RecordState
from session_sync.repo.index import RepositoryIndex, address_digest
from session_sync.repo.opening import no_longer_encrypted
from session_sync.repo.snapshot import Snapshot
from session_sync.text import formatting

_EARLIEST_REAL_TIME = 10**12
"""A record's timestamp up to this many milliseconds (in 2001) is a placeholder, not the time of a decision."""


def reconcile_repository(
    machine: Machine,
    state: State,
    selections: Selections,
    snapshot: Snapshot,
    *,
    is_init: bool = False,
    may_be_plain: bool = False,
) -> Selection:
    """Return this machine's selection for the snapshot's repository, with the repository's records merged in.

    `state` and `selections` are updated in place. Only `init` (`is_init`) accepts a different repository or an empty
    branch at a known address. A repository that was encrypted and is now plain is refused unless `may_be_plain`.
    """
    repo_index = snapshot.repo_index
    previous = selections.find(state.remote)
    selection = _selection_for_repository(machine, selections, repo_index, is_init=is_init)
    # The keyring remembers encryption both by the repository's id and by its former address. If an encrypted repository
    # were silently replaced by a plain one, sessions would be sent unencrypted.
    was_encrypted = machine.keyring().was_encrypted(selection.id) or machine.keyring(selection.address).expected_key_id
    if was_encrypted and not (snapshot.seal or may_be_plain):
        set_remote = own_command("config", "set", "remote", machine.settings.remote)
        raise no_longer_encrypted(then(set_remote, own_command("encrypt")))
    selection.address = machine.target
    # A branch that was emptied, or restored from before it had an id, gets its former id back.
    selection.id = repo_index.id = repo_index.id or selection.id
    if previous and previous is not selection:
        _warn_of_previous_selection(machine, previous)
    _adapt_state(machine, state, selection, repo_index, has_switched=previous is not selection)
    _check_for_a_rollback(machine, state, snapshot)
    _check_for_a_clone(machine, repo_index)
    record_mark_changes(machine, state, selection)
    _merge_records(machine, selection, repo_index)
    remember_repository(machine, state, selection, snapshot)
    return selection


def _adapt_state(
    machine: Machine, state: State, selection: Selection, repo_index: RepositoryIndex, *, has_switched: bool
) -> None:
    """Discard the parts of `state` that describe another repository, and recover from a lost selection file.

    `has_switched` says that the last sync used another selection than this one. `state.registry` is what the last sync
    saw of the harness's workspace list, and `machine.target` is the address in use.
    """
    # `state.repository` is the id of the last sync's repository. If it is empty, go by the change of selection.
    is_other_repository = state.repository != selection.id if state.repository else has_switched
    if is_other_repository:
        # Forget the sync bases, the links from folders to workspaces, the unreported receives and the refused pushes.
        state.sessions, state.links, state.unrecorded, state.refusals = {}, {}, {}, {}
        state.checkouts = KnownCheckouts()
    if state.remote != machine.target or has_switched:
        # The last write is used to detect a rollback, which makes sense only within one remote.
        state.last_write = None
    state.remote = machine.target
    if state.registry and state.repository == selection.id and not selection.records:
        # The state knows this repository but the selection is empty, so the selection's file was lost. Restore the
        # list of sessions that were already archived, or their marks would be taken for new decisions of the user.
        selection.archived_here = repo_index.records.keys() & state.registry.archived
    elif state.registry and has_switched:
        # The harness's workspace list may have been replaced since this selection was last used. Treat the list as
        # having been missing, so that its marks are not taken for new decisions of the user.
        state.registry = replace(state.registry, is_missing=True)


def remember_repository(machine: Machine, state: State, selection: Selection, snapshot: Snapshot) -> None:
    """Save in `state` what the next sync needs to recognise this repository: its id, machines and latest write.

    Only an encrypted repository names its latest write, by which a rollback is detected. The user's new archive marks
    and pins are also recorded in `selection`. The caller has already merged the snapshot's records into the selection.
    """
    repo_index = snapshot.repo_index
    state.repository = selection.id = repo_index.id or selection.id
    state.machines = repo_index.machines
    state.last_write = snapshot.seal.last_write if snapshot.seal else None
    if snapshot.seal:
        machine.keyring().note_encrypted(selection.id, True)
    record_mark_changes(machine, state, selection)


def reconcile_and_save(machine: Machine, state: State, snapshot: Snapshot, **options: bool) -> Selection:
    """Run `reconcile_repository` and save the selection and the state, for commands other than a sync."""
    reconcile_home(machine, state)
    with machine.selections.editing() as selections:
        selection = reconcile_repository(machine, state, selections, snapshot, **options)
    machine.save_state(state)
    return selection


def _selection_for_repository(
    machine: Machine, selections: Selections, repo_index: RepositoryIndex, *, is_init: bool
) -> Selection:
    """Find or create the selection that belongs to this repository, and note that it was used last.

    Raise UserError if the branch was emptied, or if a different repository has replaced the one for which the user
    selected sessions. Only the `init` command (`is_init`) may accept those two changes.
    """
    # `machine.target` is the address in use, as `remote#branch`. `selections.repositories` has one selection for each
    # known repository, with the most recently used one at the end.
    at_address = selections.get_or_create(machine.target)
    if not (repo_index.exists or is_init):
        _refuse_an_emptied_branch(at_address)
    # A repository that lists this machine but has no id any more is still the one that was at this address.
    has_lost_its_id = at_address.id and not repo_index.id and machine.id in repo_index.machines
    matching: Selection | None = at_address
    if not has_lost_its_id:
        matching = _find_matching_selection(repo_index, [at_address, *reversed(selections.repositories)])
    if matching is at_address:
        selection = at_address
    elif repo_index.exists and (at_address.id or _has_synced_elsewhere(at_address, repo_index)):
        # This address used to hold a different repository.
        if not is_init:
            _refuse_another_repository(at_address)
        selection = matching or Selection(machine.target)
    elif matching:
        # A known repository has turned up at a new address.
        matching.absorb(at_address)
        selections.repositories = [other for other in selections.repositories if other is not at_address]
        selection = matching
    else:
        selection = at_address
    others = [other for other in selections.repositories if other is not selection]
    selections.repositories = [*others, selection]
    return selection


def _refuse_another_repository(selection: Selection) -> None:
    """Raise UserError because a different repository has replaced the one that this machine synced with.

    No error is raised if the user had no records and no rules for the former repository.
    """
    if selection.records or selection.rules:
        message = tr(
            "The remote now holds another repository than the one that this machine has synced with. "
            "Nothing was taken from it or sent."
        )
        remedy = tr(
            "Put the right one back. To use this one instead, without the sessions that you added before: {command}",
            command=own_command("init"),
        )
        raise UserError(Code.OTHER_REPOSITORY, message, remedy)


def _has_synced_elsewhere(selection: Selection, repo_index: RepositoryIndex) -> bool:
    """Return whether the selection was synced with a different repository than the one in `repo_index`.

    Earlier releases gave repositories no id to compare. So the repository counts as different if it has none of the
    sessions that were sent from this selection.
    """
    # A record gets its workspace key when the session is first sent.
    published = {session_id for session_id, record in selection.records.items() if record.choice.key}
    return bool(published) and published.isdisjoint(repo_index.records)


def _find_matching_selection(repo_index: RepositoryIndex, candidates: list[Selection]) -> Selection | None:
    """Return the selection among `candidates` that belongs to this repository, or None if none does.

    A selection matches by the repository's id, or else by one of the repository's former addresses, or else by a record
    that both have with the same timestamp.
    """
    for candidate in candidates:
        if repo_index.id and candidate.id == repo_index.id:
            return candidate
    for candidate in candidates:
        # `moved_from` has hashes of the former addresses. They identify a selection that has no id to compare.
        if not candidate.id and address_digest(candidate.address) in repo_index.moved_from:
            return candidate
    # The repository may have no id, for example after an old backup was restored. A decision's timestamp (time and
    # machine id) is unique, so a shared timestamp identifies the repository. Placeholder times are left out.
    timestamps = {
        session_id: record.choice.stamp
        for session_id, record in repo_index.records.items()
        if record.choice.stamp[0] > _EARLIEST_REAL_TIME
    }
    for candidate in candidates:
        if any(candidate.record_of(session_id).choice.stamp == stamp for session_id, stamp in timestamps.items()):
            return candidate
    return None


def _refuse_an_emptied_branch(selection: Selection) -> None:
    """Raise UserError if the selection shows that the branch, which is empty now, used to hold sessions."""
    # A record has a workspace key only if its session has been in the repository.
    stored_count = sum(record.state.is_stored and bool(record.choice.key) for record in selection.records.values())
    if stored_count:
        message = tr(
            "The branch has vanished or lost its files; it used to hold {number} of your sessions.", number=stored_count
        )
        remedy = tr("If the address is right, fill it again from this machine: {command}", command=own_command("init"))
        raise UserError(Code.BRANCH_EMPTIED, message, remedy)


def _warn_of_previous_selection(machine: Machine, previous: Selection) -> None:
    """Warn that the sessions and rules that were chosen for the previous repository do not carry over to this one."""
    # `STORED` stands for the selected and the archived sessions. An address has the form `remote#branch`.
    left_behind = []
    if stored_ids := previous.ids(*STORED):
        left_behind.append(formatting.session_count(len(stored_ids)))
    if previous.rules:
        left_behind.append(tr_plural("{count} rule", "{count} rules", len(previous.rules)))
    if not left_behind:
        return
    message = tr(
        "This is another repository. What you chose for {remote} stays with that one: {choices}.",
        remote=formatting.path(previous.address.rpartition("#")[0]),
        choices=formatting.listed(left_behind),
    )
    remedy = tr(
        "To send a session here, add it. To move the whole old repository into an empty one: {command}",
        command=own_command("init", machine.settings.remote, "--move"),
    )
    machine.warn(Diagnostic(Code.ADD_LEFT_BEHIND, message, remedy))


def _merge_records(machine: Machine, selection: Selection, repo_index: RepositoryIndex) -> None:
    """Merge the repository's records into the selection, and warn where they overrule a decision made here."""
    remote_records = repo_index.records
    # `unsent` has the records that the repository lacks. Its value is False for a new decision, and True for a record
    # that the repository once had and then lost.
    new_decisions = {
        session_id: selection.records[session_id] for session_id, was_sent in selection.unsent.items() if not was_sent
    }
    for session_id in new_decisions.keys() & remote_records.keys():
        remote_record = remote_records[session_id]
        if new_decisions[session_id].state == RecordState.REMOVED and remote_record.state == RecordState.PURGED:
            # The newer removal would win the merge, and so would cancel the purge. Keep the purge instead.
            selection.records[session_id] = remote_record
    if repo_index.exists:
        _unselect_inferred_records(selection, repo_index)
    selection.merge_repository_records(remote_records)
    _renew_purge_if_undone(selection, repo_index)
    # A decision was overruled if the merge changed whether the repository keeps the session (`is_stored`).
    overruled_ids = [
        session_id
        for session_id, record in new_decisions.items()
        if record.state.is_stored != selection.record_of(session_id).state.is_stored
    ]
    if overruled_ids:
        message = tr(
            "Another machine has decided otherwise about {sessions}, and its decision holds.",
            sessions=formatting.listed(overruled_ids),
        )
        machine.warn(Diagnostic(Code.OVERTAKEN, message, tr("To overrule it, add or remove the session again.")))


def _unselect_inferred_records(selection: Selection, repo_index: RepositoryIndex) -> None:
    """Unselect each session that no user selected, and that the repository no longer has.

    If the repository has a session's files but no record of it, a record is inferred, with `NO_MACHINE` as the machine
    in its timestamp. Once those files are gone, the inferred record would make this machine send the session again.
    """
    for session_id in selection.records.keys() - repo_index.records.keys():
        record = selection.records[session_id]
        if record.state.is_stored and record.choice.stamp[1] == NO_MACHINE:
            selection.records[session_id] = UNSELECTED


def _renew_purge_if_undone(selection: Selection, repo_index: RepositoryIndex) -> None:
    """Schedule a purge if a purged session may be in the git history again.

    That can happen in two ways. If the repository was rolled back, it lacks the purge's record, which is then unsent
    again. If the old plugin sent the session again, the repository index needs a correction (`is_outdated`), and the
    session is in `stored_under`, which lists the artifacts in the old plugin's folders.
    """
    suspects = set(selection.unsent)
    if repo_index.is_outdated:
        suspects.update(repo_index.stored_under)
    is_undone = any(
        selection.record_of(session_id).state is RecordState.PURGED
        for session_id in suspects
        if session_id in repo_index.records
    )
    if is_undone and selection.purge is None:
        selection.purge = ""  # An empty string stands for a purge that is waiting and has not been refused.


def _check_for_a_rollback(machine: Machine, state: State, snapshot: Snapshot) -> None:
    """Warn if the encrypted repository was rolled back, which shows in a seal that lacks the last write seen here.

    The seal counts writes by writer name, which is a name that each machine has for this purpose.
    """
    if snapshot.seal and state.last_write and not snapshot.seal.includes(*state.last_write):
        message = tr(
            "The encrypted repository has gone back to an earlier state, which none of your machines would do."
        )
        remedy = tr("Each machine sends again what it has. If you restored nothing, find out who did.")
        machine.warn(Diagnostic(Code.ROLLED_BACK, message, remedy))
        # Under the old writer name, this machine's next write could be mistaken for the write that was lost, which
        # would hide the rollback from other machines. So take a new writer name, but keep the machine id.
        machine.identity.renew(keep_id=True)


def _check_for_a_clone(machine: Machine, repo_index: RepositoryIndex) -> None:
    """Warn, and take a new machine id, if another computer seems to use this machine's id.

    Both the repository and this machine note the time of the machine's last write (`written`). If the repository's time
    is later, this machine's files were copied from another computer or restored from a backup.
    """
    record = repo_index.machines.get(machine.id)
    if record and record.written > machine.identity.names.written:
        machine.identity.renew(keep_id=False)
        message = tr(
            'This machine is a copy of "{host}", or was restored from a backup. It has taken a new id.',
            host=record.host,
        )
        remedy = tr(
            "If both machines are in use and have the same name, run: {command}",
            command=own_command("config", "set", "host", "NAME"),
        )
        machine.warn(Diagnostic(Code.MACHINE_CLONED, message, remedy))
