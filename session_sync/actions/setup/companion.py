"""Installs the companion, and tries the login in the way that the companion will use it."""

from msgspec import Struct

from session_sync.engine.companion_view import update_companion_view
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UserError
from session_sync.harness.companion.hosts import ask_hosts
from session_sync.harness.companion.setup import companion_launch, companion_status, install_companion, new_launch
from session_sync.harness.home.registry import HostRequest
from session_sync.harness.logs.windows_home import refuse_home_of_other_system
from session_sync.local.launch import Launch, refuse_console_program
from session_sync.machine.machine import Machine
from session_sync.schedule.trial import Check, find_sign_in_failure, first_failed_check


class CompanionInstalled(Struct, frozen=True):
    needs_restart: bool
    """Whether a web host is still running an older companion."""
    warnings: list[Diagnostic]


def install(machine: Machine) -> CompanionInstalled:
    """Install the companion, unless its runs would certainly fail."""
    refuse_home_of_other_system(machine.home)
    home = machine.home.path
    launch = new_launch(home, machine.settings)
    refuse_console_program(launch.program[0], Code.COMPANION_CANNOT_SYNC)
    status_before = companion_status(home)
    warnings = [*_harness_warnings(machine), *_login_warnings(machine, launch)]
    install_companion(home, machine.folders, launch)
    update_companion_view(machine)
    return CompanionInstalled(bool(status_before.hosts) and not status_before.current, warnings)


def try_installed_login(machine: Machine) -> Check | None:
    """Try to sign in to the remote as the installed companion would. Return the failed check, or None if none fails.

    A running web host makes the trial itself, because the companion also gets some of that host's variables.
    """
    for declined in ask_hosts(machine.home.path, [HostRequest("check", "")]) or []:
        # The trial's result comes as JSON. A web host with an older companion gives some other reason.
        if declined.reason.startswith("{"):
            return first_failed_check(declined.reason.encode(), machine.settings.remote)
    launch = companion_launch(machine.home.path)
    return find_sign_in_failure(launch, machine.settings.remote) if launch else None


def _harness_warnings(machine: Machine) -> list[Diagnostic]:
    """Return a warning if the harness is too old for the companion to run, and otherwise an empty list."""
    harness = machine.capabilities()
    if not harness.is_too_old:
        return []
    message = f"It stays switched off for now, because {harness.described} is too old for its sessions to be synced."
    return [
        Diagnostic(Code.FORMAT, message, "Upgrade the harness to 0.1.5 or newer. The companion then starts by itself.")
    ]


def _login_warnings(machine: Machine, launch: Launch) -> list[Diagnostic]:
    """Try to sign in as the companion would, and return a warning if that works only in part or cannot be tried.

    Raise `UserError` if the companion's runs would certainly fail.
    """
    if not (machine.settings.remote and machine.settings.enabled):
        return []
    if not (failure := find_sign_in_failure(launch, machine.settings.remote)):
        return []
    if failure.needs_only_this_shell:
        message = "It can sync only if the harness is started from this shell."
    elif failure.code.may_pass or failure.code in (Code.REMOTE_STALLED, Code.RATE_LIMITED, Code.BUSY):
        message = "Its login could not be tried. `session-sync doctor` tries it again."
    elif failure.name == "remote write":
        message = "It can receive turns, but not send them."
    else:
        message = f"The companion was not installed, because its runs would fail. {failure.message}"
        raise UserError(Code.COMPANION_CANNOT_SYNC, message, failure.remedy)
    return [Diagnostic(failure.code, f"{message} {failure.message}", failure.remedy)]
