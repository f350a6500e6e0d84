"""Checks each thing that syncing depends on, and gives its remedy."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from session_sync.actions.setup.companion import try_installed_login
from session_sync.actions.setup.timer import closed_folder_warning
from session_sync.engine.public_remote import refuse_public, refuse_relay
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError, as_user_errors
from session_sync.harness.companion.setup import companion_status
from session_sync.harness.format.capabilities import NAME_THE_RELEASE
from session_sync.harness.format.rows import FORMATS
from session_sync.harness.home.old_plugin import PACKAGE, profiles_with_old_plugin
from session_sync.harness.home.registry import read_registry
from session_sync.harness.home.web_host import possible_web_host
from session_sync.local.folders import Folders
from session_sync.local.health import Health, health_file
from session_sync.local.timer import stalled_for
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import reconcile_home
from session_sync.schedule.manage import timer_launch, timer_status
from session_sync.schedule.trial import Check, CheckStatus, try_signing_in
from session_sync.share.authority import live_shares
from session_sync.share.owner.relays import check_relay
from session_sync.share.owner.status import SharingStatus, load_sharing_status
from session_sync.system.files import names_in
from session_sync.system.native import shell
from session_sync.system.progress import Progress
from session_sync.text import formatting

_WAIT_FOR_OTHER_RUN_SECONDS = 30


class _Note(UserError):
    """Worth knowing, and no failure."""


def run_checks(folders: Folders, progress: Progress, *, remote_only: bool) -> list[Check]:
    checks = [_checked("settings", lambda: _settings(Machine(folders)))]
    if checks[0].code == Code.NOT_SET_UP and not remote_only and (names_in(folders.shares) or names_in(folders.joined)):
        checks = [replace(checks[0], status=CheckStatus.NOTE)]  # Sharing needs none.
    elif checks[0].status == CheckStatus.OK:
        machine = Machine(folders, progress)
        names = ["remote read", "remote write"] if remote_only else list(_CHECKS)
        for name in names:
            if not (name == "remote write" and checks[-1].status == CheckStatus.FAILED):
                checks.append(_checked(name, partial(_CHECKS[name], machine)))
    if not remote_only and load_sharing_status(folders) != SharingStatus():
        checks.append(_checked("shares", lambda: _shares(Machine(folders, progress))))
    return checks


def _checked(name: str, check: Callable[[], str]) -> Check:
    try:
        with as_user_errors():
            return Check(name, CheckStatus.OK, check())
    except UserError as problem:
        return Check(
            name,
            CheckStatus.NOTE if isinstance(problem, _Note) else CheckStatus.FAILED,
            problem.message,
            problem.remedy,
            problem.code,
        )


def _settings(machine: Machine) -> str:
    machine.load_state()
    machine.load_selection()
    with machine.connection.open(machine.folders, machine.progress) as branch:
        where = f"{formatting.path(branch.address.text)}, branch {branch.name}"
    machine.settings.require_enabled()
    return f'"{machine.settings.host}" syncs through {where}.'


def _harness(machine: Machine) -> str:
    home = machine.home
    reconcile_home(machine, machine.load_state())
    if not home.path.is_dir():
        remedy = "Start the harness once, or run: session-sync config set harness_home PATH"
        raise _Note(Code.NO_HOME, f"There is no harness home at {formatting.path(home.path)} yet.", remedy)
    read_registry(home)
    harness = machine.capabilities()
    if harness.format is None:
        message = "Nothing shows yet which session format it can read, so no session is received."
        raise _Note(Code.HARNESS_UNKNOWN, message, NAME_THE_RELEASE)
    if harness.format not in FORMATS:
        remedy = "Upgrade the harness." if harness.is_too_old else "Upgrade session-sync."
        message = f"Sessions cannot be synced, because {harness.described} writes session format {harness.format}."
        raise UserError(Code.FORMAT, message, remedy)
    if home.database_folder.exists():
        raise UserError(Code.IN_DATABASE, "The harness uses its SQLite store.", "Sessions in it cannot be synced.")
    for warning in machine.warnings.values():
        raise _Note(warning.code, warning.message, warning.remedy)
    sessions = f"{formatting.count(len(home.ids()), 'session')} in {formatting.path(home.sessions_root)}"
    release = f", release {harness.release}" if harness.release else ""
    return f"{sessions}{release}, format {harness.format}."


def _remote_read(machine: Machine) -> str:
    with machine.repository(wait=_WAIT_FOR_OTHER_RUN_SECONDS) as repository:
        snapshot = repository.fetch()
    sessions = formatting.count(len(snapshot.repo_index.selected_ids()), "session")
    return f"It lists {sessions}, {'encrypted' if snapshot.seal else 'as plain text'}."


def _remote_write(machine: Machine) -> str:
    with machine.repository(wait=_WAIT_FOR_OTHER_RUN_SECONDS) as repository:
        refuse_relay(repository.branch.tips())
        repository.branch.check_write_access()
        if not repository.fetch().seal:
            refuse_public(machine, repository.branch)
    # A server's hooks and branch rules show only in a real push, and we make none here.
    failure = (health_file(machine.folders).load() or Health()).failure
    if failure and failure.code == Code.PUSH_REJECTED:
        raise _Note(failure.code, f"This login may push, but the last sync failed. {failure.message}", failure.remedy)
    return "This login may push."


def _timer(machine: Machine) -> str:
    status, install = timer_status(machine.folders), "Run: session-sync schedule install"
    if not status.scheduler:
        raise _Note(Code.NO_TIMER, "There is none, so nothing syncs by itself.", install)
    if status.fault:
        raise UserError(Code.TIMER, f"The {status.scheduler} timer does not run: {status.fault}.", install)
    if not (launch := timer_launch(status.scheduler)):
        raise UserError(Code.TIMER, f"The {status.scheduler} timer no longer runs session-sync.", install)
    if failure := try_signing_in(launch, machine.settings.remote):
        raise _failed_trial(Code.TIMER_CANNOT_SYNC, failure, "schedule")
    if seconds := stalled_for(machine.folders):
        raise UserError(
            Code.STALLED, f"No run has succeeded for {formatting.duration(seconds)}.", f"{install} (it tests the login)"
        )
    if warning := closed_folder_warning(machine, status.scheduler):
        raise _Note(warning.code, warning.message, warning.remedy)
    return f"{status.scheduler} runs it {formatting.every(status.minutes)}."


def _companion(machine: Machine) -> str:
    status, install = companion_status(machine.home.path), "Run: session-sync companion install"
    if not status.installed:
        raise _Note(
            Code.NO_COMPANION, "Not installed, so turns move only on the timer, and not into open sessions.", install
        )
    if not status.enabled:
        raise UserError(Code.COMPANION, "It is installed, but switched off in the harness's patch file.", install)
    if not status.current:
        raise UserError(Code.COMPANION, "Its module is missing, or from another release.", install)
    harness = machine.capabilities()
    if harness.is_too_old:
        raise _Note(Code.FORMAT, f"It stays switched off, because {harness.described} is too old.")
    if not status.hosts and (host := possible_web_host(machine.home.path)):
        message = f"No running harness has loaded it, and {host} may be one."
        raise _Note(Code.COMPANION, message, "If that is dsh web or a desktop app, restart it.")
    if failure := try_installed_login(machine):
        raise _failed_trial(Code.COMPANION_CANNOT_SYNC, failure, "companion")
    if status.missing:
        message = f"This harness has no way in for: {formatting.listed(status.missing)}. All else works."
        raise _Note(Code.COMPANION, message, "The timer covers for it. A newer session-sync may know this harness.")
    return "Loaded by the running dsh web." if status.hosts else "Installed; dsh web is not running."


def _failed_trial(code: Code, failure: Check, command: str) -> UserError:
    remedy = failure.remedy
    if not failure.needs_only_this_shell:
        remedy += f"    If it works in this shell, run: {formatting.run(command, 'install')}"
    return UserError(code, f"Its runs fail. {failure.message}", remedy)


def _shares(machine: Machine) -> str:
    for relay in {share.relay for share in live_shares(machine.folders.shares)}:
        check_relay(machine, relay)
    standing, see = load_sharing_status(machine.folders).as_serve_result(), "See: session-sync status"
    for share_id, failure in standing.failures.items():
        message = f"Share {share_id[:8]} was not served last time. {failure.message}"
        raise UserError(failure.code, message, "Run: session-sync share serve")
    for notice in standing.notices:
        raise _Note(notice.code, notice.message, notice.remedy)
    if names := [f'"{join_request.name}"' for join_request in standing.waiting]:
        raise _Note(Code.REQUEST_WAITING, f"Waiting to be admitted: {formatting.listed(names)}.", see)
    return f"The relays of {formatting.count(standing.shares, 'share')} take pushes."


def _old_plugin(machine: Machine) -> str:
    if profiles := profiles_with_old_plugin(machine.home.path):
        removal = shell.quote_command(["dsh", "plugin", "--profile", profiles[0], "remove", PACKAGE])
        raise UserError(
            Code.OLD_PLUGIN, f"dsh-session-sync is still enabled in {formatting.listed(profiles)}.", f"Run: {removal}"
        )
    return "dsh-session-sync is not enabled."


_CHECKS = {
    "harness": _harness,
    "remote read": _remote_read,
    "remote write": _remote_write,
    "timer": _timer,
    "companion": _companion,
    "old plugin": _old_plugin,
}
