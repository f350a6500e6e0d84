"""Chinese on Windows, which has a display language and code pages in place of a locale."""

import subprocess
import sys
from unittest import mock

import pytest

from session_sync.system.native import shell
from tests.support.secrets import KEY

# The process gets a console of its own, so that the code page of the tests' console stays as it is.
WITH_CODE_PAGE = """
import ctypes, sys
from session_sync.__main__ import main
assert ctypes.windll.kernel32.SetConsoleOutputCP(int(sys.argv.pop(1)))
main()
"""


@pytest.mark.parametrize(("code_page", "encoding"), [(936, "gbk"), (437, "utf-8")])
def test_chinese_reaches_a_pipe_in_an_encoding_that_holds_it(desktop, code_page, encoding):
    desktop.share("修复退款 🙂").turn(KEY)
    desktop.run("config", "set", "language", "zh")
    for command in ("sync", "status", "--help"):
        finished = subprocess.run(
            [sys.executable, "-c", WITH_CODE_PAGE, str(code_page), command],
            env=desktop.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
        shown = finished.stdout.decode(encoding)
        assert "敏感凭据" in shown and not finished.stderr, finished.stderr
        assert command == "--help" or ("“修复退款 " in shown and "session-sync allow" in shown)


@pytest.mark.parametrize(
    ("display_language", "variables", "word"),
    [(0x0804, {}, "用法"), (0x0409, {}, "Usage"), (0x0407, {}, "Usage"), (0x0804, {"LANG": "en_US"}, "Usage")],
)
def test_the_display_language_counts_unless_a_variable_names_one(desktop, display_language, variables, word):
    desktop.environment |= variables
    with mock.patch.object(shell._kernel, "GetUserDefaultUILanguage", return_value=display_language):
        assert desktop.run("--help").out.startswith(word)
