"""How the timer and the companion start us. Neither has the environment of the user's shell."""

import os
import re
import sys
from pathlib import Path

from session_sync.system.native import IS_WINDOWS, shell
from session_sync.system.processes import OURSELVES, find_program

AGENT = "SSH_AUTH_SOCK"
# Tokens are not among these: their files must hold no credential.
_CARRIED = re.compile(
    r"SESSION_SYNC_(HOME|REMOTE|BRANCH|HOST|ENCRYPT)|DSH_(HOME|PERMISSION_MODE)|DEEPSEEK_BASE_URL"
    r"|XDG_(CONFIG|STATE|CACHE|DATA)_HOME"
    r"|GIT_SSH(_COMMAND)?|GIT_SSL_(CAINFO|CAPATH|CERT|KEY|NO_VERIFY)|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)"
    r"|SSL_CERT_(FILE|DIR)|(?i:(https?|all|no)_proxy)|SSH_AUTH_SOCK"
)
_FOR_USER_COMMANDS = ("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "GNUPGHOME", "PASSWORD_STORE_DIR")
_FOLDERS = ("SESSION_SYNC_HOME", "DSH_HOME", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "SSL_CERT_FILE", "SSL_CERT_DIR")


def variables_to_carry(user_commands: list[str]) -> dict[str, str]:
    """`user_commands` are the shell commands in our settings and in git's, which a run has to find."""
    environment = {name: value for name, value in sorted(os.environ.items()) if value and _CARRIED.fullmatch(name)}
    if any(user_commands):
        environment |= {name: os.environ[name] for name in _FOR_USER_COMMANDS if name in os.environ}
    for name, value in environment.items():
        if name in _FOLDERS or (name == "SESSION_SYNC_REMOTE" and not re.match(r"[^/\\]{2,}:", value)):
            environment[name] = absolute(value)
    words = ["ssh", *(word for command in user_commands for word in command.split())]
    folders = [os.path.dirname(os.path.abspath(found)) for found in map(find_program, words) if found]
    environment["PATH"] = os.pathsep.join(
        dict.fromkeys([*(each for each in folders if each not in shell.BASE_PATH), *shell.BASE_PATH])
    )
    return {name: value for name, value in environment.items() if not holds_a_login(name, value)}


def holds_a_login(name: str, value: str) -> bool:
    return bool(_CARRIED.fullmatch(name)) and name.lower().endswith("proxy") and "@" in value


def own_program() -> list[str]:
    script = Path(sys.executable).with_name("session-sync")
    # On Windows that script would open a window.
    return [str(script)] if script.exists() and not IS_WINDOWS else OURSELVES


def take_variables(file: str) -> None:
    """From a scheduler that cannot set any."""
    import json

    os.environ.update(json.loads(Path(file).read_bytes()))


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
