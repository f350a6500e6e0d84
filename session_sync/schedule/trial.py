"""This module tries the login as the timer or the companion would: with no terminal or variables from this shell."""

import os
import subprocess
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.os_reasons import os_reason
from session_sync.git.address import parse_address
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr
from session_sync.local.environment import KEY_VARIABLE, TOKEN_VARIABLE, UNWORDED_VARIABLE
from session_sync.local.launch import Launch
from session_sync.system.native import shell

_KEEP_THE_TOKEN = tr(
    "{variable} is set only in this shell. To keep the token for the companion and the timer, run: {command}",
    variable=TOKEN_VARIABLE,
    command=own_command("login"),
)
_KEEP_THE_KEY = tr(
    "{variable} is set only in this shell. To keep the key, run: {command}",
    variable=KEY_VARIABLE,
    command=own_command("init"),
)


class CheckStatus(StrEnum):
    OK = auto()
    NOTE = auto()
    FAILED = auto()


class Check(Struct, frozen=True):
    """A check is one line of the output of `doctor`."""

    name: str
    """A fixed name for `--json` and for code. The text output shows a translation of it."""
    status: CheckStatus
    message: Text
    remedy: Text = ""
    code: Code = Code.NONE

    @property
    def needs_only_this_shell(self) -> bool:
        """Tell whether the check failed for lack of a token or a key that is set only in this shell's variables."""
        return self.remedy in (_KEEP_THE_TOKEN, _KEEP_THE_KEY)


class _DoctorOutput(Struct):
    checks: list[Check]


def find_sign_in_failure(launch: Launch, remote: str) -> Check | None:
    """Try whether session-sync can use the remote when started with only the program and variables in `launch`.

    This runs `doctor --remote-only` without this shell's terminal and variables, as the timer or the companion would
    run a sync. Return the first failed check, or None if all checks pass.
    """
    try:
        # `login_variables` are the few variables that a scheduler gives every job. `anchor` is the disk's root.
        finished = subprocess.run(
            [*launch.program, "doctor", "--remote-only", "--json"],
            env=shell.login_variables() | launch.environment | {UNWORDED_VARIABLE: "1"},
            cwd=Path.home().anchor,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            **shell.NO_WINDOW,
        )
    except OSError as error:
        return _start_failure(tr("{cause} ({file})", cause=os_reason(error), file=launch.program[0]))
    last_error_line = "".join(finished.stderr.decode(errors="replace").strip().splitlines()[-1:])
    return first_failed_check(finished.stdout, remote, last_error_line)


def first_failed_check(output: bytes, remote: str, last_error_line: str = "") -> Check | None:
    """Return the first failed check in the JSON output of `doctor`, or None if all passed.

    Output without any checks means that the program did not start, and `last_error_line` is then given as the cause.
    `doctor` was run without this shell's variables. If it lacked a token or key that is set in this shell, the remedy
    is changed to say how to save that token or key.
    """
    checks = []
    with suppress(ValueError):
        checks = msgspec.json.decode(output, type=_DoctorOutput).checks
    if not checks:
        return _start_failure(last_error_line or tr("it printed nothing"))
    failed = next((check for check in checks if check.status == CheckStatus.FAILED), None)
    if not failed:
        return None
    has_token = os.environ.get(TOKEN_VARIABLE)
    # A token is used only for HTTP and HTTPS remotes, which both have the scheme "http" here.
    if failed.code == Code.SIGN_IN_FAILED and has_token and parse_address(remote).scheme == "http":
        return replace(failed, remedy=_KEEP_THE_TOKEN)
    if failed.code in (Code.KEY_MISSING, Code.KEY_WRONG) and os.environ.get(KEY_VARIABLE):
        return replace(failed, remedy=_KEEP_THE_KEY)
    return failed


def _start_failure(cause: Text) -> Check:
    """Return the failed check which says that the program does not start outside this shell."""
    message = tr("The program does not start on its own: {cause}.", cause=cause)
    remedy = tr("Install session-sync with pipx or uv tool.")
    return Check("program", CheckStatus.FAILED, message, remedy, Code.DOES_NOT_START)
