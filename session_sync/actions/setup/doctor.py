"""Carries out `doctor`, which checks each thing that syncing depends on and gives a remedy for each failure.

Each `_check_*` function returns a sentence if all is well, and otherwise raises `UserError` or `_Note`.
"""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from session_sync.actions.setup.companion import try_installed_login
from session_sync.actions.setup.timer import protected_folder_warning
from session_sync.engine.public_remote import refuse_public, refuse_relay
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError, as_user_errors
from session_sync.harness.companion.setup import companion_status
from session_sync.harness.format.capabilities import NAME_THE_RELEASE
from session_sync.harness.format.rows import FORMATS
from session_sync.harness.home.old_plugin import PACKAGE, profiles_with_old_plugin
from session_sync.harness.home.registry import read_registry
from session_sync.harness.home.web_host import possible_web_host
from session_sync.i18n.commands import other_command, own_command
from session_sync.local.folders import Folders
from session_sync.local.health import Health, health_file
from session_sync.local.timer import stalled_for
from session_sync.machine.machine import Machine
from session_sync.machine.same_home import reconcile_home
from session_sync.schedule.manage import timer_launch, timer_status
from session_sync.schedule.trial import Check, CheckStatus, find_sign_in_failure
from session_sync.share.authority import live_shares
from session_sync.share.owner.relays import check_relay
from session_sync.share.owner.status import SharingStatus, load_sharing_status
from session_sync.system.files import names_in
from session_sync.system.progress import Progress
from session_sync.text import formatting

_WAIT_FOR_OTHER_RUN_SECONDS = 30


class _Note(UserError):
    """A check's result that is worth knowing, but is no failure."""


def run_checks(folders: Folders, progress: Progress, *, remote_only: bool) -> list[Check]:
    """Run the checks and return their results. With `remote_only`, check only the settings and access to the remote.

    The checks of syncing are skipped if the settings fail, and the write check if the remote cannot be read.
    """
    checks = [_run_check("settings", lambda: _check_settings(Machine(folders)))]
    if checks[0].code == Code.NOT_SET_UP and not remote_only and (names_in(folders.shares) or names_in(folders.joined)):
        # This machine owns or has joined shares, which work without a remote. A missing remote is then no failure.
        checks = [replace(checks[0], status=CheckStatus.NOTE)]
    elif checks[0].status == CheckStatus.OK:
        machine = Machine(folders, progress)
        names = ["remote read", "remote write"] if remote_only else list(_CHECKS)
        for name in names:
            # "remote read" runs just before "remote write". If reading failed, writing would fail as well.
            if not (name == "remote write" and checks[-1].status == CheckStatus.FAILED):
                checks.append(_run_check(name, partial(_CHECKS[name], machine)))
    # A sharing status that differs from the empty one means that this machine has shares to check.
    if not remote_only and load_sharing_status(folders) != SharingStatus():
        checks.append(_run_check("shares", lambda: _check_shares(Machine(folders, progress))))
    return checks


def _run_check(name: str, check: Callable[[], str]) -> Check:
    """Call `check`, and turn the sentence that it returns or the error that it raises into a `Check`.

    A `_Note` error is only worth knowing, and does not count as a failure.
    """
    try:
        with as_user_errors():
            return Check(name, CheckStatus.OK, check())
    except UserError as error:
        status = CheckStatus.NOTE if isinstance(error, _Note) else CheckStatus.FAILED
        return Check(name, status, error.message, error.remedy, error.code)


def _check_settings(machine: Machine) -> str:
    """Check that our own files can be read and that syncing is set up and on. Return a sentence naming the remote."""
    machine.load_state()
    machine.load_selection()
    with machine.connection.open(machine.folders, machine.progress) as branch:
        where = f"{formatting.path(branch.address.text)}, branch {branch.name}"
    machine.settings.require_enabled()
    return f'"{machine.settings.host}" syncs through {where}.'


def _check_harness(machine: Machine) -> str:
    """Check that the harness home exists and that its sessions can be synced. Return a sentence that describes it."""
    home = machine.home
    # This raises if the harness home is not the one that was synced before, or has been emptied.
    reconcile_home(machine, machine.load_state())
    if not home.path.is_dir():
        remedy = "Start the harness once, or run: session-sync config set harness_home PATH"
        raise _Note(Code.NO_HOME, f"There is no harness home at {formatting.path(home.path)} yet.", remedy)
    read_registry(home)  # This raises if the workspace list cannot be read.
    harness = machine.capabilities()
    if harness.format is None:
        message = "Nothing shows yet which session format it can read, so no session is received."
        raise _Note(Code.HARNESS_UNKNOWN, message, NAME_THE_RELEASE)
    if harness.format not in FORMATS:
        remedy = "Upgrade the harness." if harness.is_too_old else "Upgrade session-sync."
        message = f"Sessions cannot be synced, because {harness.described} writes session format {harness.format}."
        raise UserError(Code.FORMAT, message, remedy)
    # This folder exists if the harness keeps its sessions in SQLite instead of in log files.
    if home.database_folder.exists():
        raise UserError(Code.IN_DATABASE, "The harness uses its SQLite store.", "Sessions in it cannot be synced.")
    # The calls above may have left warnings. The first becomes this check's result, as a note rather than a failure.
    for warning in machine.warnings.values():
        raise _Note(warning.code, warning.message, warning.remedy)
    sessions = f"{formatting.count(len(home.ids()), 'session')} in {formatting.path(home.sessions_root)}"
    release = f", release {harness.release}" if harness.release else ""
    return f"{sessions}{release}, format {harness.format}."


def _check_remote_read(machine: Machine) -> str:
    """Check that the repository can be fetched. Return a sentence on its number of sessions and its encryption."""
    with machine.repository(wait=_WAIT_FOR_OTHER_RUN_SECONDS) as repository:
        snapshot = repository.fetch()
    sessions = formatting.count(len(snapshot.repo_index.selected_ids()), "session")
    # Only an encrypted repository has a seal.
    return f"It lists {sessions}, {'encrypted' if snapshot.seal else 'as plain text'}."


def _check_remote_write(machine: Machine) -> str:
    """Check, without pushing, that this login may push. Return a sentence for `doctor` to print.

    The check also fails if the remote is a share's relay, or if it is both unencrypted and readable by anybody.
    """
    with machine.repository(wait=_WAIT_FOR_OTHER_RUN_SECONDS) as repository:
        refuse_relay(repository.branch.tips())
        repository.branch.check_write_access()
        # Only an encrypted repository has a seal. A plain one has to be private.
        if not repository.fetch().seal:
            refuse_public(machine, repository.branch)
    # A git server's hooks and branch rules can still reject a real push, which this check does not make. The health
    # file shows whether that happened in the last sync.
    failure = (health_file(machine.folders).load() or Health()).failure
    if failure and failure.code == Code.PUSH_REJECTED:
        raise _Note(failure.code, f"This login may push, but the last sync failed. {failure.message}", failure.remedy)
    return "This login may push."


def _check_timer(machine: Machine) -> str:
    """Check that a timer is installed, can sign in and has synced lately. Return a sentence on how often it runs."""
    status = timer_status(machine.folders)
    install_remedy = "Run: session-sync schedule install"
    if not status.scheduler:
        raise _Note(Code.NO_TIMER, "There is none, so nothing syncs by itself.", install_remedy)
    # `fault` is the reason why an installed timer cannot run. `launch` below is the command that the timer starts.
    if status.fault:
        raise UserError(Code.TIMER, f"The {status.scheduler} timer does not run: {status.fault}.", install_remedy)
    if not (launch := timer_launch(status.scheduler)):
        raise UserError(Code.TIMER, f"The {status.scheduler} timer no longer runs session-sync.", install_remedy)
    if failure := find_sign_in_failure(launch, machine.settings.remote):
        raise _failed_trial_error(Code.TIMER_CANNOT_SYNC, failure, "schedule")
    if seconds := stalled_for(machine.folders):
        raise UserError(
            Code.STALLED,
            f"No run has succeeded for {formatting.duration(seconds)}.",
            f"{install_remedy} (it tests the login)",
        )
    if warning := protected_folder_warning(machine, status.scheduler):
        raise _Note(warning.code, warning.message, warning.remedy)
    return f"{status.scheduler} runs it {formatting.every(status.minutes)}."


def _check_companion(machine: Machine) -> str:
    """Check that the companion is installed, current, loaded and able to sign in. Return a sentence on its state."""
    status = companion_status(machine.home.path)
    install_remedy = "Run: session-sync companion install"
    if not status.installed:
        raise _Note(
            Code.NO_COMPANION,
            "Not installed, so turns move only on the timer, and not into open sessions.",
            install_remedy,
        )
    if not status.enabled:
        raise UserError(
            Code.COMPANION, "It is installed, but switched off in the harness's patch file.", install_remedy
        )
    # `current` says that the installed files are the files of this release of session-sync.
    if not status.current:
        raise UserError(Code.COMPANION, "Its module is missing, or from another release.", install_remedy)
    harness = machine.capabilities()
    if harness.is_too_old:
        raise _Note(Code.FORMAT, f"It stays switched off, because {harness.described} is too old.")
    # `hosts` counts the running web hosts that have loaded the companion. `possible_web_host` describes a process that
    # looks like a web host, which may have been started before the companion was installed.
    is_loaded_by_a_web_host = bool(status.hosts)
    if not is_loaded_by_a_web_host and (web_host := possible_web_host(machine.home.path)):
        message = f"No running harness has loaded it, and {web_host} may be one."
        raise _Note(Code.COMPANION, message, "If that is dsh web or a desktop app, restart it.")
    if failure := try_installed_login(machine):
        raise _failed_trial_error(Code.COMPANION_CANNOT_SYNC, failure, "companion")
    # `missing` names the companion's features that are switched off because this harness lacks what they need.
    if status.missing:
        message = f"This harness has no way in for: {formatting.listed(status.missing)}. All else works."
        raise _Note(Code.COMPANION, message, "The timer covers for it. A newer session-sync may know this harness.")
    return "Loaded by the running dsh web." if is_loaded_by_a_web_host else "Installed; dsh web is not running."


def _failed_trial_error(code: Code, failure: Check, command: str) -> UserError:
    """Return the error for a timer or companion whose test login has failed with `failure`.

    `command` is `schedule` or `companion`. The remedy suggests installing again, unless the cause is a token or key
    that is set only in this shell, for which `failure` has its own remedy.
    """
    remedy = failure.remedy
    if not failure.needs_only_this_shell:
        remedy += f"    If it works in this shell, run: {own_command(command, 'install')}"
    return UserError(code, f"Its runs fail. {failure.message}", remedy)


def _check_shares(machine: Machine) -> str:
    """Check that this machine may push to every live share's relay. Return a sentence for `doctor` to print.

    If the last serving of the shares left a failure, a warning for the owner (`notices`) or a waiting join request,
    raise the first of those instead. `_Note` marks a result that is no failure.
    """
    for relay in {share.relay for share in live_shares(machine.folders.shares)}:
        check_relay(machine, relay)
    last_result = load_sharing_status(machine.folders).as_serve_result()
    for share_id, failure in last_result.failures.items():
        message = f"Share {share_id[:8]} was not served last time. {failure.message}"
        raise UserError(failure.code, message, "Run: session-sync share serve")
    for notice in last_result.notices:
        raise _Note(notice.code, notice.message, notice.remedy)
    if names := [f'"{join_request.name}"' for join_request in last_result.waiting]:
        raise _Note(
            Code.REQUEST_WAITING, f"Waiting to be admitted: {formatting.listed(names)}.", "See: session-sync status"
        )
    return f"The relays of {formatting.count(last_result.shares, 'share')} take pushes."


def _check_old_plugin(machine: Machine) -> str:
    """Check that no harness profile still has the old plugin enabled, and return a sentence that says so."""
    if profiles := profiles_with_old_plugin(machine.home.path):
        removal = other_command("dsh", "plugin", "--profile", profiles[0], "remove", PACKAGE)
        raise UserError(
            Code.OLD_PLUGIN, f"dsh-session-sync is still enabled in {formatting.listed(profiles)}.", f"Run: {removal}"
        )
    return "dsh-session-sync is not enabled."


_CHECKS = {
    "harness": _check_harness,
    "remote read": _check_remote_read,
    "remote write": _check_remote_write,
    "timer": _check_timer,
    "companion": _check_companion,
    "old plugin": _check_old_plugin,
}
