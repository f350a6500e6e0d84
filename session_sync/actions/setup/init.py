"""Carries out `init`: checks a remote before any setting is saved, and rebuilds its repository index if need be."""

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
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import tr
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
    """Whether the repository index was unreadable and has been rebuilt."""
    to_refill: int
    """The number of sessions that were selected before, and that this branch lacks."""
    read_only: Diagnostic | None
    """Why this machine cannot push, or None if it can."""
    warnings: list[Diagnostic]
    encrypted: bool
    key: str | None
    """The repository's key, if it was made here and the user has not seen it yet."""
    moved_from: str | None = None
    """The former remote, after `--move` or `--refill`."""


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
    """Set this machine up to sync through `remote`, and save the settings once the remote has proved usable.

    With no remote at all, a repository is created in a local folder. The flags are the options of `init`: `create`
    makes the repository, `public` accepts a remote that anybody can read, and `encrypt` is None if the user made no
    choice. `move` copies the former repository to `remote`, and `refill` carries over only its id and key. The
    `ask_for_*` callbacks are None when nobody can be asked.
    """
    settings = Settings.load(folders)
    new_values = _merge_with_overrides(remote, branch, host)
    for name, value in new_values.items():
        settings = settings.with_value(name, value)
    if not settings.remote and "remote" not in new_values:
        settings.remote = str(folders.data / "sessions.git")
        create = True
    address = parse_address(settings.remote)
    other_homes = _choose_home(settings, ask_for_home)
    # Save the home as an absolute path, with the environment's override or the default filled in.
    settings.harness_home = settings.in_effect().harness_home
    settings.remote = address.text
    check_branch_name(settings.branch)
    if public:
        settings.public_remote = address.text
    machine = Machine(folders, progress, settings)
    for home in other_homes:
        message = tr("There is also a harness home at {folder}, which is not synced.", folder=formatting.path(home))
        set_home = own_command("config", "set", "harness_home", str(home))
        remedy = tr("To sync that one instead, run: {command}", command=set_home)
        machine.warn(Diagnostic(Code.OTHER_HOMES, message, remedy))
    if create:
        create_repository(address, settings.branch)
    former_remote = None
    if move or refill:
        former_remote = relocate(machine, copies=move, encrypt=encrypt, ask_for_key=ask_for_key)
    if former_remote:
        # After a move, the old remote may be unusable, for example because it is plain and the repository is now
        # encrypted. The new remote is therefore saved at once, even if the steps below fail.
        settings.save(folders)
    with machine.repository() as repository:
        result = retry_races(repository.branch, lambda _: _join_repository(machine, repository, encrypt, ask_for_key))
        settings.save(folders)
    return replace(result, moved_from=former_remote)


def _choose_home(settings: Settings, ask: Callable[[list[Path]], Path] | None) -> list[Path]:
    """Set `settings.harness_home` if it is empty, asking the user to choose if several harness homes exist.

    If nobody can be asked, take the first home and return the others. Otherwise return an empty list.
    """
    if settings.harness_home or not (homes := existing_homes()):
        return []
    if ask and len(homes) > 1:
        settings.harness_home = str(ask(homes))
        return []
    settings.harness_home = str(homes[0])
    return homes[1:]


def _merge_with_overrides(remote: str | None, branch: str | None, host: str | None) -> dict[str, str]:
    """Map the name of each setting to save to its value, from the environment or from an argument that is not None.

    Raise `UsageError` if an argument contradicts an environment variable, which would win in every later run.
    """
    arguments = {"remote": remote, "branch": branch, "host": host}
    values = overrides() | {name: value for name, value in arguments.items() if value is not None}
    for name, override in overrides().items():
        if name == "remote":
            # One address can be written in several ways, so the parsed addresses are compared.
            is_contradicted = bool(remote and parse_address(remote) != parse_address(override))
        else:
            is_contradicted = values[name] != override
        if is_contradicted:
            variable = f"SESSION_SYNC_{name.upper()}"
            message = tr("{variable} would override the {setting} that you gave.", variable=variable, setting=name)
            raise UsageError(Code.OVERRIDDEN, message, tr("Unset that variable first."))
    return values


def _join_repository(
    machine: Machine, repository: Repository, encrypt: bool | None, ask_for_key: Callable[[], str] | None
) -> InitResult:
    """Connect this machine to the repository: settle its encryption, merge its records, and test a real push.

    A refused push is no error: the result then says why this machine can only read.
    """
    state = machine.load_state()
    branch = repository.branch
    push_refusal = None
    was_rebuilt = False
    # With `accept`, the current harness home is taken even if it is not the one that was synced before.
    reconcile_home(machine, state, accept=True)
    refuse_relay(branch.tips())  # A share's relay must not be used for syncing.
    open_for_init(repository, encrypt=encrypt, ask_for_key=ask_for_key)
    try:
        branch.check_write_access()
    except UserError as error:
        push_refusal = _refusal_or_raise(error)
    else:
        begin_encrypted(repository, encrypt=encrypt)
    try:
        snapshot = repository.fetch()
    except UnreadableIndexError:
        machine.settings.require_enabled()
        # The repository index is damaged. Infer it from the other files, so that the commit below repairs it.
        snapshot = repository.fetch_for_rebuild()
        was_rebuilt = True
    # A repository without a seal is plain. If this machine can send sessions to it, it has to be private.
    if not (push_refusal or snapshot.seal):
        refuse_public(machine, branch)
    # `is_init` accepts an empty branch or a different repository at a known address. `may_be_plain` accepts a plain
    # repository that used to be encrypted, because the user has asked for plain text.
    selection = reconcile_and_save(machine, state, snapshot, is_init=True, may_be_plain=encrypt is False)
    repository.keyring.note_encrypted(selection.id, bool(snapshot.seal))
    _add_unsynced_sessions(state, snapshot)
    _warn_if_host_name_is_taken(machine, snapshot)
    try:
        if not push_refusal:
            # The write check above does not trigger a git server's hooks and branch rules, so push a commit too.
            snapshot = repository.commit(snapshot, even_if_unedited=True)
        selection = reconcile_and_save(machine, state, snapshot, is_init=True)
    except UserError as error:
        push_refusal = _refusal_or_raise(error)
    # A key that was made on this machine is returned until it has been printed, even after an interrupted `init`.
    new_key = repository.keyring.unshown_key() if snapshot.seal else None
    return InitResult(
        remote=branch.address.text,
        branch=branch.name,
        host=machine.settings.host,
        harness_home=str(machine.home.path),
        sessions_here=sum(1 for _ in machine.home.logs()),
        sessions_there=len(snapshot.repo_index.stored_ids()),
        rebuilt=was_rebuilt,
        # These selected sessions were in the repository once, are missing from it now, and can be sent from here.
        to_refill=sum(
            was_sent and selection.is_selected(session_id) and machine.home.has(session_id)
            for session_id, was_sent in selection.unsent.items()
        ),
        read_only=push_refusal,
        warnings=list(machine.warnings.values()),
        encrypted=bool(snapshot.seal),
        key=new_key.text if new_key else None,
    )


def _refusal_or_raise(error: UserError) -> Diagnostic:
    """Return `error` as a diagnostic if it says that the remote refuses our pushes. Raise any other error again.

    A machine that may not push can still receive, so `init` reports such a refusal and goes on.
    """
    if not error.code.is_push_refusal:
        raise error
    return Diagnostic.of(error)


def _add_unsynced_sessions(state: State, snapshot: Snapshot) -> None:
    """Add the repository's sessions to `state`, so that `status` can show them before the first sync."""
    repo_index = snapshot.repo_index
    for session_id in repo_index.stored_ids() - state.sessions.keys():
        record = repo_index.records[session_id]
        workspace = repo_index.name_of(repo_index.key_of(session_id))
        sync_state = SyncState.ARCHIVED if record.state.is_archived else SyncState.WAITING
        state.sessions[session_id] = SyncBase(
            sync_state, Code.NOT_SYNCED_YET, title=mask_secrets(record.title.text), workspace=workspace
        )


def _warn_if_host_name_is_taken(machine: Machine, snapshot: Snapshot) -> None:
    """Warn if another machine in the repository has this host name, since users could not tell the two apart."""
    host = machine.settings.host
    other_hosts = (
        record.host for machine_id, record in snapshot.repo_index.machines.items() if machine_id != machine.id
    )
    if any(other_host.casefold() == host.casefold() for other_host in other_hosts):
        message = tr(
            "Another machine that has used this repository is also called {host}.", host=formatting.quoted(host)
        )
        rename = own_command("config", "set", "host", "NAME")
        remedy = tr("If that machine is still in use, give this one a name of its own: {command}", command=rename)
        machine.warn(Diagnostic(Code.NAME_TAKEN, message, remedy))
