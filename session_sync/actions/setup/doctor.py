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
from session_sync.i18n.commands import Command, other_command, own_command
from session_sync.i18n.messages import Text, sentences, tr, tr_plural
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
from session_sync.text.printable import line_by_line

_WAIT_FOR_OTHER_RUN_SECONDS = 30
_FEATURE_NAMES: dict[str, Text] = {
    "sending after a turn": tr("sending after a turn"),
    "retrying shares": tr("retrying shares"),
    "checking on opening": tr("checking when a session opens"),
    "checking before a prompt": tr("checking before a prompt"),
    "updating open tabs": tr("updating open tabs"),
    "sending pins and archive marks": tr("sending pins and archive marks"),
    "reporting its release": tr("reporting the harness's release"),
    "requests": tr("taking requests from the command line"),
    "the menu": tr("the sync menu"),
    "parts of the page": tr("parts of the web page"),
}
"""Maps the name under which the companion reports each of its features to the words for the user."""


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


def _run_check(name: str, check: Callable[[], Text]) -> Check:
    """Call `check`, and turn the sentence that it returns or the error that it raises into a `Check`.

    A `_Note` error is only worth knowing, and does not count as a failure.
    """
    try:
        with as_user_errors():
            return Check(name, CheckStatus.OK, check())
    except UserError as error:
        status = CheckStatus.NOTE if isinstance(error, _Note) else CheckStatus.FAILED
        return Check(name, status, error.message, error.remedy, error.code)


def _check_settings(machine: Machine) -> Text:
    """Check that our own files can be read and that syncing is set up and on. Return a sentence naming the remote."""
    machine.load_state()
    machine.load_selection()
    with machine.connection.open(machine.folders, machine.progress) as branch:
        message = tr(
            "{host} syncs through {remote}, branch {branch}.",
            host=formatting.quoted(machine.settings.host),
            remote=formatting.path(branch.address.text),
            branch=branch.name,
        )
    machine.settings.require_enabled()
    return message


def _check_harness(machine: Machine) -> Text:
    """Check that the harness home exists and that its sessions can be synced. Return a sentence that describes it."""
    home = machine.home
    # This raises if the harness home is not the one that was synced before, or has been emptied.
    reconcile_home(machine, machine.load_state())
    if not home.path.is_dir():
        message = tr("There is no harness home at {folder} yet.", folder=formatting.path(home.path))
        set_home = own_command("config", "set", "harness_home", "FOLDER")
        raise _Note(Code.NO_HOME, message, tr("Start the harness once, or run: {command}", command=set_home))
    read_registry(home)  # This raises if the workspace list cannot be read.
    harness = machine.capabilities()
    if harness.format is None:
        message = tr("It is not known yet which session format the harness can read, so no session is received.")
        raise _Note(Code.HARNESS_UNKNOWN, message, NAME_THE_RELEASE)
    if harness.format not in FORMATS:
        remedy = tr("Upgrade the harness.") if harness.is_too_old else tr("Upgrade session-sync.")
        message = tr(
            "Sessions cannot be synced, because {harness} writes session format {format}.",
            harness=harness.described,
            format=harness.format,
        )
        raise UserError(Code.FORMAT, message, remedy)
    # This folder exists if the harness keeps its sessions in SQLite instead of in log files.
    if home.database_folder.exists():
        message = tr("The harness uses its SQLite store.")
        raise UserError(Code.IN_DATABASE, message, tr("Sessions in that store cannot be synced."))
    # The calls above may have left warnings. The first becomes this check's result, as a note rather than a failure.
    for warning in machine.warnings.values():
        raise _Note(warning.code, warning.message, warning.remedy)
    sessions = formatting.session_count(len(home.ids()))
    folder = formatting.path(home.sessions_root)
    if not harness.release:
        return tr("{sessions} in {folder}, format {format}.", sessions=sessions, folder=folder, format=harness.format)
    return tr(
        "{sessions} in {folder}, release {release}, format {format}.",
        sessions=sessions,
        folder=folder,
        release=harness.release,
        format=harness.format,
    )


def _check_remote_read(machine: Machine) -> Text:
    """Check that the repository can be fetched. Return a sentence on its number of sessions and its encryption."""
    with machine.repository(wait=_WAIT_FOR_OTHER_RUN_SECONDS) as repository:
        snapshot = repository.fetch()
    count = len(snapshot.repo_index.selected_ids())
    # Only an encrypted repository has a seal.
    if snapshot.seal:
        return tr_plural(
            "The repository lists {count} session, encrypted.",
            "The repository lists {count} sessions, encrypted.",
            count,
        )
    return tr_plural(
        "The repository lists {count} session, as plain text.",
        "The repository lists {count} sessions, as plain text.",
        count,
    )


def _check_remote_write(machine: Machine) -> Text:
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
        message = sentences(tr("This login may push, but the last sync failed."), failure.message)
        raise _Note(failure.code, message, failure.remedy)
    return tr("This login may push.")


def _check_timer(machine: Machine) -> Text:
    """Check that a timer is installed, can sign in and has synced lately. Return a sentence on how often it runs."""
    status = timer_status(machine.folders)
    install = own_command("schedule", "install")
    install_remedy = tr("Run: {command}", command=install)
    if not status.scheduler:
        raise _Note(Code.NO_TIMER, tr("No timer is installed, so nothing syncs on a schedule."), install_remedy)
    # `fault` is the reason why an installed timer cannot run. `launch` below is the command that the timer starts.
    if status.fault:
        message = tr("The {scheduler} timer does not run: {cause}.", scheduler=status.scheduler, cause=status.fault)
        raise UserError(Code.TIMER, message, install_remedy)
    if not (launch := timer_launch(status.scheduler)):
        message = tr("The {scheduler} timer no longer runs session-sync.", scheduler=status.scheduler)
        raise UserError(Code.TIMER, message, install_remedy)
    if failure := find_sign_in_failure(launch, machine.settings.remote):
        raise _failed_trial_error(Code.TIMER_CANNOT_SYNC, tr("The timer's syncs fail."), failure, install)
    if seconds := stalled_for(machine.folders):
        message = tr("No run has succeeded for {duration}.", duration=formatting.duration(seconds))
        remedy = tr("Install the timer again, which also tests the login: {command}", command=install)
        raise UserError(Code.STALLED, message, remedy)
    if warning := protected_folder_warning(machine, status.scheduler):
        raise _Note(warning.code, warning.message, warning.remedy)
    return tr(
        "{scheduler} runs a sync {interval}.", scheduler=status.scheduler, interval=formatting.every(status.minutes)
    )


def _check_companion(machine: Machine) -> Text:
    """Check that the companion is installed, current, loaded and able to sign in. Return a sentence on its state."""
    status = companion_status(machine.home.path)
    install = own_command("companion", "install")
    install_remedy = tr("Run: {command}", command=install)
    if not status.installed:
        message = tr("The companion is not installed, so only the timer syncs, and open sessions receive no turns.")
        raise _Note(Code.NO_COMPANION, message, install_remedy)
    if not status.enabled:
        message = tr("The companion is installed, but switched off in the harness's patch file.")
        raise UserError(Code.COMPANION, message, install_remedy)
    # `current` says that the installed files are the files of this release of session-sync.
    if not status.current:
        message = tr("The companion's files are missing, or from another release of session-sync.")
        raise UserError(Code.COMPANION, message, install_remedy)
    harness = machine.capabilities()
    if harness.is_too_old:
        message = tr("The companion stays switched off, because {harness} is too old.", harness=harness.described)
        raise _Note(Code.FORMAT, message)
    # `hosts` counts the running web hosts that have loaded the companion. `possible_web_host` describes a process that
    # looks like a web host, which may have been started before the companion was installed.
    is_loaded_by_a_web_host = bool(status.hosts)
    if not is_loaded_by_a_web_host and (web_host := possible_web_host(machine.home.path)):
        message = tr("No running harness has loaded the companion, but {process} may be a harness.", process=web_host)
        raise _Note(Code.COMPANION, message, tr("If that is dsh web or a desktop app, restart it."))
    if failure := try_installed_login(machine):
        raise _failed_trial_error(Code.COMPANION_CANNOT_SYNC, tr("The companion's syncs fail."), failure, install)
    # `missing` names the companion's features that are switched off because this harness lacks what they need.
    if status.missing:
        message = tr(
            "This harness does not support these features of the companion: {features}. Everything else works.",
            features=formatting.listed(_FEATURE_NAMES.get(name, name) for name in status.missing),
        )
        remedy = tr("The timer still syncs your sessions. A newer session-sync may support this harness fully.")
        raise _Note(Code.COMPANION, message, remedy)
    if is_loaded_by_a_web_host:
        return tr("Loaded by the running dsh web.")
    return tr("Installed; dsh web is not running.")


def _failed_trial_error(code: Code, summary: Text, failure: Check, install: Command) -> UserError:
    """Return the error for a timer or companion whose test login has failed with `failure`.

    The message begins with `summary`. The remedy suggests running `install` again, unless the cause is a token or key
    that is set only in this shell, for which `failure` has its own remedy.
    """
    remedy = failure.remedy
    if not failure.needs_only_this_shell:
        install_hint = tr("If syncing works in this shell, run: {command}", command=install)
        remedy = line_by_line(filter(None, [remedy, install_hint]))
    return UserError(code, sentences(summary, failure.message), remedy)


def _check_shares(machine: Machine) -> Text:
    """Check that this machine may push to every live share's relay. Return a sentence for `doctor` to print.

    If the last serving of the shares left a failure, a warning for the owner (`notices`) or a waiting join request,
    raise the first of those instead. `_Note` marks a result that is no failure.
    """
    for relay in {share.relay for share in live_shares(machine.folders.shares)}:
        check_relay(machine, relay)
    last_result = load_sharing_status(machine.folders).as_serve_result()
    for share_id, failure in last_result.failures.items():
        message = tr("Share {share} was not served last time.", share=share_id[:8])
        remedy = tr("Run: {command}", command=own_command("share", "serve"))
        raise UserError(failure.code, sentences(message, failure.message), remedy)
    for notice in last_result.notices:
        raise _Note(notice.code, notice.message, notice.remedy)
    if names := [formatting.quoted(join_request.name) for join_request in last_result.waiting]:
        message = tr("Waiting to be admitted: {names}.", names=formatting.listed(names))
        raise _Note(Code.REQUEST_WAITING, message, tr("See: {command}", command=own_command("status")))
    return tr_plural(
        "The relay of {count} share accepts pushes.", "The relays of {count} shares accept pushes.", last_result.shares
    )


def _check_old_plugin(machine: Machine) -> Text:
    """Check that no harness profile still has the old plugin enabled, and return a sentence that says so."""
    if profiles := profiles_with_old_plugin(machine.home.path):
        removal = other_command("dsh", "plugin", "--profile", profiles[0], "remove", PACKAGE)
        message = tr(
            "The old plugin, dsh-session-sync, is still enabled in {profiles}.", profiles=formatting.listed(profiles)
        )
        raise UserError(Code.OLD_PLUGIN, message, tr("Run: {command}", command=removal))
    return tr("The old plugin, dsh-session-sync, is not enabled.")


_CHECKS = {
    "harness": _check_harness,
    "remote read": _check_remote_read,
    "remote write": _check_remote_write,
    "timer": _check_timer,
    "companion": _check_companion,
    "old plugin": _check_old_plugin,
}
