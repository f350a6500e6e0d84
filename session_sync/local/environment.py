"""Reads settings and tokens from environment variables.

Idle runs import this module, so it imports no data model.
"""

import os
from collections.abc import Callable

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import tr

KEY_VARIABLE = "SESSION_SYNC_KEY"
TOKEN_VARIABLE = "SESSION_SYNC_TOKEN"
UNWORDED_VARIABLE = "SESSION_SYNC_UNWORDED_JSON"
"""Our own programs set this to get the messages in `--json` as ids and facts, which they word for their own reader."""
_SETTING_BY_VARIABLE = {
    "SESSION_SYNC_REMOTE": "remote",
    "SESSION_SYNC_BRANCH": "branch",
    "SESSION_SYNC_HOST": "host",
    "SESSION_SYNC_HARNESS_RELEASE": "harness_release",
    "DSH_HOME": "harness_home",
}


def key_from_environment() -> str:
    """Return the repository's key as typed in SESSION_SYNC_KEY, or an empty string if that variable is not set."""
    return os.environ.get(KEY_VARIABLE, "").strip()


def overrides() -> dict[str, str]:
    """Return the settings that environment variables override, as a map from the setting's name to its value."""
    values = {setting: os.environ.get(name, "").strip() for name, setting in _SETTING_BY_VARIABLE.items()}
    return {setting: value for setting, value in values.items() if value}


def token_source(variable: str, command: str, timeout: float) -> Callable[[], str | None]:
    """Return a function that gets an HTTPS token from the environment `variable`, or else by running `command`.

    The function returns None if neither is set. It is called only when a git server is about to be contacted.
    """

    def get_token() -> str | None:
        if token := os.environ.get(variable, "").strip():
            return token
        return _run_token_command(command, timeout) if command else None

    return get_token


def _run_token_command(command: str, timeout: float) -> str:
    """Run the user's token command and return its first line of output. Raise `UserError` if it gives no token."""
    from session_sync.system.processes import run_captured

    # `run_captured` returns None if the command times out.
    if not (finished := run_captured(command, timeout)):
        message = tr("The token command did not finish in {seconds} seconds.", seconds=f"{timeout:g}")
    elif finished.returncode:
        message = tr("The token command failed with status {status}.", status=finished.returncode)
    elif lines := finished.stdout.decode(errors="replace").strip().splitlines():
        return lines[0].strip()
    else:
        message = tr("The token command printed nothing.")
    remedy = tr("Run that command by hand. It must print the token without asking any questions.")
    raise UserError(Code.TOKEN_COMMAND_FAILED, message, remedy)
