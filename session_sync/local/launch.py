"""Works out the command and the variables with which the timer and the companion start session-sync.

Neither of them has the environment of the user's shell.
"""

import os
import re
import sys
from pathlib import Path

from msgspec import Struct

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.messages import tr
from session_sync.local.language import LOCALE_VARIABLE, locale_language
from session_sync.system.files import read_if_present
from session_sync.system.native import IS_WINDOWS, disk, shell
from session_sync.system.processes import OWN_COMMAND, find_program

AGENT = "SSH_AUTH_SOCK"
# Tokens are not carried, because the files of the timer and the companion must hold no secret.
_CARRIED_VARIABLES = re.compile(
    r"SESSION_SYNC_(HOME|REMOTE|BRANCH|HOST|ENCRYPT|HARNESS_RELEASE)|DSH_(HOME|PERMISSION_MODE)|DEEPSEEK_BASE_URL"
    r"|XDG_(CONFIG|STATE|CACHE|DATA)_HOME"
    r"|GIT_SSH(_COMMAND|_VARIANT)?|GIT_EXEC_PATH|GIT_SSL_(CAINFO|CAPATH|CERT|KEY|NO_VERIFY)|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)"
    r"|SSL_CERT_(FILE|DIR)|(?i:(https?|all|no)_proxy)|SSH_AUTH_SOCK"
)
_VARIABLES_FOR_USER_COMMANDS = ("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "GNUPGHOME", "PASSWORD_STORE_DIR")
_PATH_VARIABLES = ("SESSION_SYNC_HOME", "DSH_HOME", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "SSL_CERT_FILE", "SSL_CERT_DIR")
_CONSOLE_SUBSYSTEM = 3


class Launch(Struct, frozen=True):
    """A command line and an environment that start session-sync without the user's shell."""

    program: list[str]
    environment: dict[str, str]


def variables_to_carry(user_commands: list[str]) -> dict[str, str]:
    """Return the environment variables that a run started by the timer or the companion needs from this shell.

    Paths are made absolute, because the run starts in another folder. A proxy address with a login is left out, because
    the result is written to files. `user_commands` are the shell commands in our settings and in git's, whose programs
    the run has to find. The language of this shell's locale is always included.
    """
    environment = {
        name: value for name, value in sorted(os.environ.items()) if value and _CARRIED_VARIABLES.fullmatch(name)
    }
    if any(user_commands):
        # A user's command may ask a password manager for a token, and password managers need these variables.
        environment |= {name: os.environ[name] for name in _VARIABLES_FOR_USER_COMMANDS if name in os.environ}
    for name, value in environment.items():
        # A git server's address begins with `scheme:` or `host:`. A single letter before the colon is a Windows drive.
        is_folder_remote = name == "SESSION_SYNC_REMOTE" and not re.match(r"[^/\\]{2,}:", value)
        if name in _PATH_VARIABLES or is_folder_remote:
            environment[name] = absolute(value)
    environment[LOCALE_VARIABLE] = locale_language()
    environment["PATH"] = _search_path(user_commands)
    return {name: value for name, value in environment.items() if not is_proxy_with_login(name, value)}


def _search_path(user_commands: list[str]) -> str:
    """Return the PATH for runs that the timer or the companion starts.

    First come the folders of ssh, git and the programs in `user_commands`, and then the system's standard folders.
    Those programs can start others, such as ssh's `ProxyCommand`, so the rest of this shell's PATH is added too. It
    comes last, because one of its folders may lie in a project, where an agent could plant a program.
    """
    # A command may be a pipeline, so each of its words is tried as the name of a program.
    program_names = ["ssh", "git", *(word for command in user_commands for word in command.split())]
    program_folders = [
        os.path.dirname(os.path.abspath(program)) for program in map(find_program, program_names) if program
    ]
    preferred_folders = [folder for folder in program_folders if folder not in shell.BASE_PATH]
    # Relative folders are left out, because they would point elsewhere when the run starts in another folder.
    shell_folders = [folder for folder in os.get_exec_path() if os.path.isabs(folder) and os.path.isdir(folder)]
    return os.pathsep.join(
        dict.fromkeys([*preferred_folders, *shell.BASE_PATH, *filter(str.isprintable, shell_folders)])
    )


def is_proxy_with_login(name: str, value: str) -> bool:
    """Return whether an environment variable is a proxy address with a user name or password in it."""
    return bool(_CARRIED_VARIABLES.fullmatch(name)) and name.lower().endswith("proxy") and "@" in value


def own_program() -> list[str]:
    """Return the command line that starts this installation of session-sync."""
    script = Path(sys.executable).with_name("session-sync")
    # On Windows the `session-sync` script would open a console window, so Python is started directly instead.
    if script.exists() and not IS_WINDOWS:
        return [str(script)]
    # `OWN_COMMAND` starts session-sync through Python. `path_for_others` spells Python's path for use by other
    # programs.
    return [disk.path_for_others(OWN_COMMAND[0]), *OWN_COMMAND[1:]]


def refuse_console_program(program: str, code: Code) -> None:
    """Raise `UserError` if `program` is a Windows console program, which would open a window on every run."""
    data = read_if_present(Path(program)) or b""
    # A Windows executable has the offset of its PE header at 0x3C, and that header names the subsystem at byte 92.
    header_offset = int.from_bytes(data[0x3C:0x40], "little")
    if data[header_offset : header_offset + 4] == b"PE\0\0" and data[header_offset + 92] == _CONSOLE_SUBSYSTEM:
        message = tr("{program} is a console program, and would flash a window on every run.", program=program)
        remedy = tr("Some releases of uv cause this. Install session-sync again with a newer uv, or with pipx.")
        raise UserError(code, message, remedy)


def load_variables(file: str) -> None:
    """Load environment variables from a JSON file, for a scheduler that cannot set any itself."""
    import json

    os.environ.update(json.loads(Path(file).read_bytes()))


def absolute(path: str) -> str:
    """Return the path as an absolute path, with a leading `~` expanded to the user's home folder."""
    return os.path.abspath(os.path.expanduser(path))
