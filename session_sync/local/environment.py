"""Settings and tokens that come from the environment. It is read on idle runs, so it loads no model."""

import os
from collections.abc import Callable

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError

KEY_VARIABLE = "SESSION_SYNC_KEY"
TOKEN_VARIABLE = "SESSION_SYNC_TOKEN"
_OVERRIDES = {
    "SESSION_SYNC_REMOTE": "remote",
    "SESSION_SYNC_BRANCH": "branch",
    "SESSION_SYNC_HOST": "host",
    "SESSION_SYNC_HARNESS_RELEASE": "harness_release",
    "DSH_HOME": "harness_home",
}


def given_key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def overrides() -> dict[str, str]:
    values = {setting: os.environ.get(name, "").strip() for name, setting in _OVERRIDES.items()}
    return {setting: value for setting, value in values.items() if value}


def token_source(variable: str, command: str, timeout: float) -> Callable[[], str | None]:
    """The token is fetched only when a server is about to be asked."""

    def token() -> str | None:
        return os.environ.get(variable, "").strip() or (_run(command, timeout) if command else None)

    return token


def _run(command: str, timeout: float) -> str:
    from session_sync.system.processes import run_captured

    if not (finished := run_captured(command, timeout)):
        fault = f"did not finish in {timeout:g} seconds"
    else:
        lines = finished.stdout.decode(errors="replace").strip().splitlines()
        if finished.returncode == 0 and lines:
            return lines[0].strip()
        fault = f"failed with status {finished.returncode}" if finished.returncode else "printed nothing"
    raise UserError(
        Code.TOKEN_COMMAND_FAILED, f"The token command {fault}.", "Run it by hand; it must print the token unasked."
    )
