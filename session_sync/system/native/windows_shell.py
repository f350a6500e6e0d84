"""Processes and terminals on Windows."""

import ctypes
import functools
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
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
    os.path.join(os.environ.get("SYSTEMROOT", "C:\\Windows"), each) for each in ("System32", "System32\\OpenSSH")
]
PROBLEM_COMMAND_EXAMPLE = "msg %USERNAME% %SESSION_SYNC_MESSAGE%"
TOOL_ENCODING = "oem"

_CODE_PAGES_WITH_CHINESE = (932, 936, 949, 950)
_COLOUR_CODES = 4  # ENABLE_VIRTUAL_TERMINAL_PROCESSING
_LOGIN = re.compile(
    r"SYSTEM(ROOT|DRIVE)|USER(PROFILE|NAME|DOMAIN)|(LOCAL)?APPDATA|PROGRAMDATA|COMSPEC|PATHEXT|TE?MP|WINE.*"
)
_kernel = ctypes.WinDLL("kernel32")


def quote_command(words: Iterable[str]) -> str:
    """Into PowerShell, which also takes curly quotes for quotes."""
    is_bare = re.compile(r"--?[\w-]*|[\w.\\][\w.:/\\-]*", re.ASCII).fullmatch
    return " ".join(word if is_bare(word) else "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'" for word in words)


def one_after_another(first: str, second: str) -> str:
    """The PowerShell that comes with Windows has no &&."""
    return f"{first}; if ($?) {{ {second} }}"


def as_git_runs_it(command: str) -> list[str]:
    """Git has a shell of its own for this. Of that, quotes, escaped spaces, ~ and variables work here."""
    words = shlex.shlex(re.sub(r"(?<=\w)\\ (?=\S)", '" "', command), posix=True)
    words.whitespace_split, words.escape, words.commenters = True, "", ""
    with suppress(ValueError):
        return [os.path.expanduser(os.path.expandvars(word.replace("$HOME", "~"))) for word in words]
    return [command]


def harmless_in_a_variable(text: str) -> str:
    """cmd puts a variable's value into the command, and only then reads the command."""
    return re.sub(r'[&|<>^%!()"\r\n]', " ", text)


def login_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _LOGIN.fullmatch(name)}


def prepare_process() -> None:
    # Otherwise a program is looked for in the working directory first, which may be anybody's.
    os.environ["NODEFAULTCURRENTDIRECTORYINEXEPATH"] = "1"
    # No shell here expands ~, and we print paths with it.
    for at, word in enumerate(sys.argv):
        if word.startswith(("~/", "~\\")) and os.path.exists(expanded := os.path.expanduser(word)):
            sys.argv[at] = expanded
    _prepare_streams()
    with suppress(OSError, ValueError):
        handle, mode = wintypes.HANDLE(msvcrt.get_osfhandle(sys.stdout.fileno())), wintypes.DWORD()
        if _kernel.GetConsoleMode(handle, ctypes.byref(mode)):
            _kernel.SetConsoleMode(handle, mode.value | _COLOUR_CODES)


def _prepare_streams() -> None:
    """pythonw has none. A pipe keeps the console's code page, by which a shell reads it, unless that loses Chinese."""
    page = _kernel.GetConsoleOutputCP() or _kernel.GetACP()
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if (stream := getattr(sys, name)) is None:
            setattr(sys, name, open(os.devnull, mode, encoding="utf-8"))  # noqa: SIM115
        elif isinstance(stream, TextIOWrapper) and not (is_terminal(stream) or os.environ.get("PYTHONIOENCODING")):
            stream.reconfigure(
                encoding=f"cp{page}" if page in _CODE_PAGES_WITH_CHINESE and not sys.flags.utf8_mode else "utf-8"
            )


def is_terminal(stream: TextIO) -> bool:
    """NUL passes for one by `isatty`."""
    if not stream.isatty():
        return False
    handle = wintypes.HANDLE(msvcrt.get_osfhandle(stream.fileno()))
    return bool(_kernel.GetConsoleMode(handle, ctypes.byref(wintypes.DWORD())))


def kill_with_children(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        import psutil

        with suppress(psutil.Error):
            for each in psutil.Process(child.pid).children(recursive=True):
                with suppress(psutil.Error):
                    each.kill()
        child.kill()


def is_running(pid: int) -> bool:
    """Here `os.kill` with 0 would press Ctrl+C."""
    import psutil

    return pid < 2**31 and psutil.pid_exists(pid)


def is_this_users(process: "psutil.Process") -> bool:
    return process.username() == _user_name()


@functools.cache
def _user_name() -> str:
    import psutil

    return psutil.Process().username()


def processes_whose_locks_we_cannot_see() -> list[int] | None:
    """Each desktop has its own names for locks. Services and SSH logins run in session 0, which sees none."""
    import psutil

    def session_of(pid: int) -> int | None:
        session = wintypes.DWORD()
        return session.value if _kernel.ProcessIdToSessionId(pid, ctypes.byref(session)) else None

    if not (ours := session_of(os.getpid())):
        return None
    return [pid for pid in psutil.pids() if session_of(pid) != ours]


class ChildPipes:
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

    def speaks_within(self, seconds: float) -> bool:
        """Only a shared connection is in doubt."""
        return True

    def shut(self) -> None:
        with suppress(OSError):
            self._writer.close()

    def close(self) -> None:
        self._reader.close()
