"""`init`: checks a remote before anything is saved, and repairs its list of sessions if need be."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from session_sync import words
from session_sync.actions.setup.encryption import begin_encrypted, open_for_init
from session_sync.codes import Code
from session_sync.engine.attempt import Memory
from session_sync.engine.exposure import refuse_public, refuse_relay
from session_sync.engine.plan.decisions import Pick
from session_sync.engine.refill import meet_branch, meet_seal
from session_sync.errors import Problem, Trouble, UsageProblem
from session_sync.git.address import check_branch_name, parse_address
from session_sync.git.folder.branch import create_repository
from session_sync.harness.home.known_homes import existing_homes
from session_sync.local.environment import overrides
from session_sync.local.folders import Folders
from session_sync.local.selection import editing_selection
from session_sync.local.settings import Settings
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import meet_home
from session_sync.progress import Progress
from session_sync.repo.opening import Storage
from session_sync.repo.repository import Repository
from session_sync.repo.roster import UnreadableRoster


class Connected(Struct, frozen=True):
    remote: str
    branch: str
    host: str
    harness_home: str
    sessions_here: int
    sessions_there: int
    rebuilt: bool
    to_refill: int
    """Sessions that were selected before, and that this branch lacks."""
    read_only: Trouble | None
    warnings: list[Trouble]
    encrypted: bool
    key: str | None
    """The repository's key, if it was made here and the user has not seen it yet."""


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
    ask_for_key: Callable[[], str] | None,
    ask_for_home: Callable[[list[Path]], Path] | None,
) -> Connected:
    settings = Settings.load(folders)
    given = {"remote": remote, "branch": branch, "host": host}
    chosen = overrides() | {name: value for name, value in given.items() if value is not None}
    for name, value in overrides().items():
        if (name != "remote" and chosen[name] != value) or (name == "remote" and remote and _differs(remote, value)):
            raise UsageProblem(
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
        message = f"There is also a harness home at {words.path(home)}, which is not synced."
        remedy = f"To sync that one instead, run: {words.run('config', 'set', 'harness_home', str(home))}"
        machine.warn(Trouble(Code.OTHER_HOMES, message, remedy))
    if create:
        create_repository(address, settings.branch)
    with machine.repository() as repository:
        connected = _connect(machine, repository, encrypt, ask_for_key)
        settings.save(folders)
    return connected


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
) -> Connected:
    memory, branch = Memory.load(machine), repository.branch
    meet_home(machine, memory.state, accept=True)
    refuse_relay(branch.tips())
    open_for_init(repository, encrypt=encrypt, ask_for_key=ask_for_key)
    is_unused, read_only, rebuilt = repository.storage() == Storage.UNUSED, None, False
    try:
        if not is_unused:
            repository.fetch()
    except UnreadableRoster:
        machine.settings.require_enabled()
        rebuilt = bool(repository.rebuild_roster(machine.settings.host))
    try:
        repository.check_pushing()
        if is_unused:
            begin_encrypted(repository, encrypt=encrypt)
    except Problem as problem:
        if not problem.code.is_a_refusal:
            raise
        read_only = Trouble.of(problem)
    snapshot = repository.fetch()
    if not (read_only or snapshot.seal):
        refuse_public(machine, branch)
    roster = snapshot.roster
    with editing_selection(machine.folders) as selection:
        recalled = meet_branch(machine, roster, selection, memory.state, memory.decisions, refill=True)
        meet_seal(machine, memory.state, snapshot.seal)
        memory.state.last_write = snapshot.seal.last_write if snapshot.seal else None
        memory.save(machine)
    new_key = repository.keyring.unshown_key() if snapshot.seal else None
    return Connected(
        branch.address.text,
        branch.name,
        machine.settings.host,
        str(machine.home.path),
        sum(1 for _ in machine.home.logs()),
        len(roster.selected_ids()),
        rebuilt,
        sum(isinstance(each, Pick) and machine.home.has(session_id) for session_id, each in recalled.items()),
        read_only,
        list(machine.warnings.values()),
        bool(snapshot.seal),
        new_key.text if new_key else None,
    )
