"""This module handles processes and terminals on Windows. `posix_shell` has the same public names."""

import ctypes
import functools
import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from ctypes import wintypes
from io import TextIOWrapper
from typing import IO, TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    import psutil

assert sys.platform == "win32"

import msvcrt

HARNESS_SHELL = "pwsh"
NO_WINDOW: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
PROGRAM_SUFFIXES = [".exe", ".com", ".cmd", ".bat"]
WINDOWLESS_PYTHON = os.path.join(os.path.dirname(sys.executable), "pythonw.exe")
BASE_PATH = [
    os.path.join(os.environ.get("SYSTEMROOT", "C:\\Windows"), folder) for folder in ("System32", "System32\\OpenSSH")
]
PROBLEM_COMMAND_EXAMPLE = "msg %USERNAME% %SESSION_SYNC_MESSAGE%"
TOOL_ENCODING = "oem"

_CODE_PAGES_WITH_CHINESE = (932, 936, 949, 950)
_COLOUR_CODES = 4  # ENABLE_VIRTUAL_TERMINAL_PROCESSING
_LOGIN_VARIABLE_NAME = re.compile(
    r"SYSTEM(ROOT|DRIVE)|USER(PROFILE|NAME|DOMAIN)|(LOCAL)?APPDATA|PROGRAMDATA|COMSPEC|PATHEXT|TE?MP|WINE.*"
)
_kernel = ctypes.WinDLL("kernel32")


def display_languages() -> list[str]:
    """Return the language in which Windows shows itself to the user, as a name such as "zh_CN"."""
    import locale

    return [locale.windows_locale.get(_kernel.GetUserDefaultUILanguage() & 0xFFFF, "")]


def as_git_runs_it(command: str) -> list[str]:
    """Split a configured command into arguments, much as the shell that comes with git would.

    Of that shell's syntax, only quotes, escaped spaces, ~ and variables are supported.
    """
    # A backslash separates folders on Windows, so it cannot be the escape character. Turn each escaped space into a
    # quoted space first, and then split with escapes switched off.
    lexer = shlex.shlex(re.sub(r"(?<=\w)\\ (?=\S)", '" "', command), posix=True)
    lexer.whitespace_split = True
    lexer.escape = ""
    lexer.commenters = ""
    with suppress(ValueError):
        return [os.path.expanduser(os.path.expandvars(word.replace("$HOME", "~"))) for word in lexer]
    return [command]


def sanitize_for_variable(text: str) -> str:
    """Return text that is safe to pass to a cmd command in an environment variable.

    cmd inserts a variable's value into the command before it parses the command. A character such as & in the value
    could therefore start another command, so such characters are replaced by spaces.
    """
    return re.sub(r'[&|<>^%!()"\r\n]', " ", text)


def login_variables() -> dict[str, str]:
    """Return the environment variables that a scheduler gives to every job, for a trial run of the timer's job."""
    return {name: value for name, value in os.environ.items() if _LOGIN_VARIABLE_NAME.fullmatch(name)}


def prepare_process() -> None:
    """Make this process behave as it would on POSIX. It is called once, at start-up."""
    # Stop Windows from looking for programs in the working directory, which could hold a stranger's files.
    os.environ["NODEFAULTCURRENTDIRECTORYINEXEPATH"] = "1"
    # Our messages print paths with ~, which users copy into commands. Windows shells do not expand ~, so we do.
    for index, argument in enumerate(sys.argv):
        if argument.startswith(("~/", "~\\")) and os.path.exists(expanded := os.path.expanduser(argument)):
            sys.argv[index] = expanded
    _prepare_streams()
    _enable_colours()


def _enable_colours() -> None:
    """Make the console interpret ANSI colour codes instead of printing them. Do nothing if stdout is no console."""
    with suppress(OSError, ValueError):
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(sys.stdout.fileno()))
        mode = wintypes.DWORD()
        if _kernel.GetConsoleMode(handle, ctypes.byref(mode)):
            _kernel.SetConsoleMode(handle, mode.value | _COLOUR_CODES)


def _prepare_streams() -> None:
    """Replace missing standard streams with the null device, and set the encoding of redirected streams.

    The streams are missing under pythonw. A shell decodes redirected output with the console's code page, so we use
    that code page if it can represent Chinese. Otherwise we use UTF-8, so that no characters are lost.
    """
    code_page = _kernel.GetConsoleOutputCP() or _kernel.GetACP()
    encoding = f"cp{code_page}" if code_page in _CODE_PAGES_WITH_CHINESE and not sys.flags.utf8_mode else "utf-8"
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115
        # A terminal handles Unicode by itself, and PYTHONIOENCODING is the user's own choice, so both are kept.
        elif isinstance(stream, TextIOWrapper) and not (is_terminal(stream) or os.environ.get("PYTHONIOENCODING")):
            stream.reconfigure(encoding=encoding)


def is_terminal(stream: TextIO) -> bool:
    """Tell whether the stream is a console. `isatty` alone is not enough, because it is also true for NUL."""
    if not stream.isatty():
        return False
    handle = wintypes.HANDLE(msvcrt.get_osfhandle(stream.fileno()))
    return bool(_kernel.GetConsoleMode(handle, ctypes.byref(wintypes.DWORD())))


def kill_with_children(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        import psutil

        with suppress(psutil.Error):
            for descendant in psutil.Process(child.pid).children(recursive=True):
                with suppress(psutil.Error):
                    descendant.kill()
        child.kill()


def is_running(pid: int) -> bool:
    """Tell whether a process exists. On Windows, `os.kill` with signal 0 would send it Ctrl+C."""
    import psutil

    return pid < 2**31 and psutil.pid_exists(pid)


def is_this_users(process: "psutil.Process") -> bool:
    return process.username() == _user_name()


@functools.cache
def _user_name() -> str:
    import psutil

    return psutil.Process().username()


def processes_whose_locks_we_cannot_see() -> list[int] | None:
    """Return the ids of the processes whose harness locks we cannot see, or None if that may be true of any process.

    On Windows, a harness's lock is visible only within the same logon session, so these are the processes of other
    logon sessions. Services and SSH logins run in logon session 0. From there no desktop's locks are visible, so the
    result is None.
    """
    import psutil

    def session_of(pid: int) -> int | None:
        session = wintypes.DWORD()
        return session.value if _kernel.ProcessIdToSessionId(pid, ctypes.byref(session)) else None

    if not (our_session := session_of(os.getpid())):
        return None
    return [pid for pid in psutil.pids() if session_of(pid) != our_session]


class ChildPipes:
    """A child process whose input and output are connected to us through pipes."""

    def __init__(self, arguments: list[str], errors: IO[bytes], environment: dict[str, str]) -> None:
        pipe = subprocess.PIPE
        self.child = subprocess.Popen(arguments, stdin=pipe, stdout=pipe, stderr=errors, env=environment, **NO_WINDOW)
        assert self.child.stdin and self.child.stdout
        self._writer, self._reader = self.child.stdin, self.child.stdout

    def read(self, length: int) -> bytes:
        return bytes(self._reader.read(length))

    def send(self, data: bytes | bytearray) -> None:
        self._writer.write(data)
        self._writer.flush()

    def has_output_within(self, seconds: float) -> bool:
        """Return True without waiting. The check only detects dead shared ssh connections, which Windows never has."""
        return True

    def shut(self) -> None:
        """End the child's input."""
        with suppress(OSError):
            self._writer.close()

    def close(self) -> None:
        self._reader.close()
