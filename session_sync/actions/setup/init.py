"""`init`: checks a remote before anything is saved, and repairs its list of sessions if need be."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from session_sync.actions.setup.encryption import begin_encrypted, open_for_init
from session_sync.actions.setup.relocate import relocate
from session_sync.engine.public_remote import refuse_public, refuse_relay
from session_sync.engine.reconcile import reconcile_and_save
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UsageError, UserError
from session_sync.git.address import check_branch_name, parse_address
from session_sync.git.branch import retry_races
from session_sync.git.folder.branch import create_repository
from session_sync.harness.home.known_homes import existing_homes
from session_sync.local.environment import overrides
from session_sync.local.folders import Folders
from session_sync.local.settings import Settings
from session_sync.local.state import State, SyncBase
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import reconcile_home
from session_sync.model.sync_state import SyncState
from session_sync.repo.documents import UnreadableIndexError
from session_sync.repo.repository import Repository
from session_sync.repo.snapshot import Snapshot
from session_sync.security.credentials import mask_secrets
from session_sync.system.progress import Progress
from session_sync.text import formatting


class InitResult(Struct, frozen=True):
    remote: str
    branch: str
    host: str
    harness_home: str
    sessions_here: int
    sessions_there: int
    rebuilt: bool
    to_refill: int
    """Sessions that were selected before, and that this branch lacks."""
    read_only: Diagnostic | None
    warnings: list[Diagnostic]
    encrypted: bool
    key: str | None
    """The repository's key, if it was made here and the user has not seen it yet."""
    moved_from: str | None = None


def initialize(
    folders: Folders,
    progress: Progress,
    remote: str | None,
    branch: str | None,
    host: str | None,
    *,
    create: bool,
    public: bool,
    encrypt: bool | None,
    move: bool,
    refill: bool,
    ask_for_key: Callable[[], str] | None,
    ask_for_home: Callable[[list[Path]], Path] | None,
) -> InitResult:
    settings = Settings.load(folders)
    given = {"remote": remote, "branch": branch, "host": host}
    chosen = overrides() | {name: value for name, value in given.items() if value is not None}
    for name, value in overrides().items():
        if (name != "remote" and chosen[name] != value) or (name == "remote" and remote and _differs(remote, value)):
            raise UsageError(
                Code.OVERRIDDEN, f"SESSION_SYNC_{name.upper()} would override this {name}.", "Unset it first."
            )
    for name, value in chosen.items():
        settings = settings.with_value(name, value)
    if not settings.remote and "remote" not in chosen:
        settings.remote, create = str(folders.data / "sessions.git"), True
    address = parse_address(settings.remote)
    passed_over = _choose_home(settings, ask_for_home)
    settings.remote, settings.harness_home = address.text, settings.in_effect().harness_home
    check_branch_name(settings.branch)
    settings.public_remote = address.text if public else settings.public_remote
    machine = Machine(folders, progress, settings)
    for home in passed_over:
        message = f"There is also a harness home at {formatting.path(home)}, which is not synced."
        remedy = f"To sync that one instead, run: {formatting.run('config', 'set', 'harness_home', str(home))}"
        machine.warn(Diagnostic(Code.OTHER_HOMES, message, remedy))
    if create:
        create_repository(address, settings.branch)
    former = relocate(machine, copies=move, encrypt=encrypt, ask_for_key=ask_for_key) if move or refill else None
    if former:
        settings.save(folders)  # From here on the old remote may be refused, for example as plain text.
    with machine.repository() as repository:
        connected = retry_races(repository.branch, lambda _: _connect(machine, repository, encrypt, ask_for_key))
        settings.save(folders)
    return replace(connected, moved_from=former)


def _choose_home(settings: Settings, ask: Callable[[list[Path]], Path] | None) -> list[Path]:
    """Fill in the harness's home if nothing names one. Return the other homes, if nobody could be asked about them."""
    if settings.harness_home or not (homes := existing_homes()):
        return []
    if ask and len(homes) > 1:
        settings.harness_home = str(ask(homes))
        return []
    settings.harness_home = str(homes[0])
    return homes[1:]


def _differs(one: str, other: str) -> bool:
    return parse_address(one) != parse_address(other)


def _connect(
    machine: Machine, repository: Repository, encrypt: bool | None, ask_for_key: Callable[[], str] | None
) -> InitResult:
    state, branch, read_only, rebuilt = machine.load_state(), repository.branch, None, False
    reconcile_home(machine, state, accept=True)
    refuse_relay(branch.tips())
    open_for_init(repository, encrypt=encrypt, ask_for_key=ask_for_key)
    try:
        branch.check_write_access()
    except UserError as problem:
        read_only = _as_refusal(problem)
    else:
        begin_encrypted(repository, encrypt=encrypt)
    try:
        snapshot = repository.fetch()
    except UnreadableIndexError:
        machine.settings.require_enabled()
        snapshot, rebuilt = repository.rebuilt(), True
    if not (read_only or snapshot.seal):
        refuse_public(machine, branch)
    selection = reconcile_and_save(machine, state, snapshot, is_init=True, may_be_plain=encrypt is False)
    repository.keyring.note_encrypted(selection.id, bool(snapshot.seal))
    _note_newcomer(machine, state, snapshot)
    try:
        # Only a real push meets a server's hooks and branch rules.
        snapshot = snapshot if read_only else repository.commit(snapshot, even_if_unedited=True)
        selection = reconcile_and_save(machine, state, snapshot, is_init=True)
    except UserError as problem:
        read_only = _as_refusal(problem)
    new_key = repository.keyring.unshown_key() if snapshot.seal else None
    return InitResult(
        branch.address.text,
        branch.name,
        machine.settings.host,
        str(machine.home.path),
        sum(1 for _ in machine.home.logs()),
        len(snapshot.repo_index.stored_ids()),
        rebuilt,
        sum(was_sent and selection.has(each) and machine.home.has(each) for each, was_sent in selection.unsent.items()),
        read_only,
        list(machine.warnings.values()),
        bool(snapshot.seal),
        new_key.text if new_key else None,
    )


def _as_refusal(problem: UserError) -> Diagnostic:
    if not problem.code.is_a_refusal:
        raise problem
    return Diagnostic.of(problem)


def _note_newcomer(machine: Machine, state: State, snapshot: Snapshot) -> None:
    """Let `status` show the repository's sessions before the first sync, and warn if the machine's name is taken."""
    repo_index, host = snapshot.repo_index, machine.settings.host
    for session_id in repo_index.stored_ids() - state.sessions.keys():
        record, workspace = repo_index.records[session_id], repo_index.name_of(repo_index.key_of(session_id))
        standing = SyncState.ARCHIVED if record.state.is_archived else SyncState.WAITING
        state.sessions[session_id] = SyncBase(
            standing, Code.NOT_SYNCED_YET, title=mask_secrets(record.title.text), workspace=workspace
        )
    if any(
        each.host.casefold() == host.casefold() for its_id, each in repo_index.machines.items() if its_id != machine.id
    ):
        message = f'Another machine that has used this repository is also called "{host}".'
        remedy = "If it is still in use, give this one a name of its own: session-sync config set host NAME"
        machine.warn(Diagnostic(Code.NAME_TAKEN, message, remedy))
