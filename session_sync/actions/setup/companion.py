"""Installs the companion, and tries the login in the way that the companion will use it."""

from msgspec import Struct

from session_sync.engine.companion_view import update_companion_view
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.harness.companion.hosts import ask_hosts
from session_sync.harness.companion.setup import companion_launch, companion_status, install_companion, new_launch
from session_sync.harness.home.registry import HostRequest
from session_sync.harness.logs.windows_home import refuse_home_of_other_system
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import sentences, tr
from session_sync.local.launch import Launch, refuse_console_program
from session_sync.machine.machine import Machine
from session_sync.schedule.trial import Check, find_sign_in_failure, first_failed_check
from session_sync.text.printable import line_by_line


class CompanionInstalled(Struct, frozen=True):
    needs_restart: bool
    """Whether a web host is still running an older companion."""
    warnings: list[Diagnostic]


def install(machine: Machine) -> CompanionInstalled:
    """Install the companion in the harness home, and return any warnings and whether the harness needs a restart.

    `launch` is the command and environment with which the companion will start session-sync. It is tried first, and
    `UserError` is raised if the companion's syncs would certainly fail.
    """
    refuse_home_of_other_system(machine.home)
    home = machine.home.path
    launch = new_launch(home, machine.settings)
    refuse_console_program(launch.program[0], Code.COMPANION_CANNOT_SYNC)
    status_before = companion_status(home)
    warnings = [*_harness_warnings(machine), *_login_warnings(machine, launch)]
    install_companion(home, machine.folders, launch)
    update_companion_view(machine)
    # `hosts` counts the web hosts that had loaded the companion, and `current` says that its files were of this
    # release.
    is_older_companion_running = bool(status_before.hosts) and not status_before.current
    return CompanionInstalled(needs_restart=is_older_companion_running, warnings=warnings)


def try_installed_login(machine: Machine) -> Check | None:
    """Try to sign in to the remote as the installed companion would. Return the failed check, or None if none fails.

    The companion inherits some environment variables from its web host. If a web host is running, it is therefore asked
    to try the login itself. Otherwise this process tries it, with the companion's saved command.
    """
    if result := _login_result_from_web_host(machine):
        return first_failed_check(result, machine.settings.remote)
    launch = companion_launch(machine.home.path)
    return find_sign_in_failure(launch, machine.settings.remote) if launch else None


def _login_result_from_web_host(machine: Machine) -> bytes | None:
    """Ask a running web host to try the login. Return the JSON that the trial printed, or None if no web host tried.

    The only text that a web host can send back is its reason for declining a request. It therefore always declines
    this request, and gives the JSON as the reason. An older companion does not know the request, and gives no JSON.
    """
    request = HostRequest("check", id="")  # This request concerns no session, so its session id is empty.
    replies = [declined.reason for declined in ask_hosts(machine.home.path, [request]) or []]
    return next((reply.encode() for reply in replies if reply.startswith("{")), None)


def _harness_warnings(machine: Machine) -> list[Diagnostic]:
    """Return a warning if the harness is too old for the companion to run, and otherwise an empty list."""
    harness = machine.capabilities()
    if not harness.is_too_old:
        return []
    message = tr(
        "The companion stays switched off for now, because {harness} is too old for its sessions to be synced.",
        harness=harness.described,
    )
    remedy = tr("Upgrade the harness to 0.1.5 or newer. The companion then starts by itself.")
    return [Diagnostic(Code.FORMAT, message, remedy)]


def _login_warnings(machine: Machine, launch: Launch) -> list[Diagnostic]:
    """Try to sign in as the companion would, and return a warning if that works only in part or cannot be tried.

    Raise `UserError` if the companion's runs would certainly fail.
    """
    # The companion signs in only while syncing is set up and switched on.
    if not (machine.settings.remote and machine.settings.enabled):
        return []
    if not (failure := find_sign_in_failure(launch, machine.settings.remote)):
        return []
    remedy = failure.remedy
    if failure.needs_only_this_shell:  # The token or key is set only in this shell's environment variables.
        message = tr("The companion can sync only if the harness is started from this shell.")
    elif failure.code.is_transient or failure.code in (Code.REMOTE_STALLED, Code.RATE_LIMITED, Code.BUSY):
        # The failure is temporary, such as being offline, and says nothing about the login.
        message = tr("The companion's login could not be tried.")
        retry_hint = tr("To try the login again later, run: {command}", command=own_command("doctor"))
        remedy = line_by_line(filter(None, [remedy, retry_hint]))
    elif failure.name == "remote write":
        # "remote write" names the check of push access, which runs only after reading has worked.
        message = tr("The companion can receive turns, but not send them.")
    else:
        message = tr("The companion was not installed, because its syncs would fail.")
        raise UserError(Code.COMPANION_CANNOT_SYNC, sentences(message, failure.message), remedy)
    return [Diagnostic(failure.code, sentences(message, failure.message), remedy)]
