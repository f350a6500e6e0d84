"""Chinese on Windows, which has a display language and code pages in place of a locale."""

import json
import re
import subprocess
import sys
from unittest import mock

import pytest

from session_sync.system.native import shell
from tests.support.pseudo_locale import english_phrases_in
from tests.support.secrets import KEY

# The process gets a console of its own, so that the code page of the tests' console stays as it is.
WITH_CODE_PAGE = """
import ctypes, sys
from session_sync.__main__ import main
assert ctypes.windll.kernel32.SetConsoleOutputCP(int(sys.argv.pop(1)))
main()
"""


def run_with_code_page(computer, code_page, *arguments):
    return subprocess.run(
        [sys.executable, "-c", WITH_CODE_PAGE, str(code_page), *map(str, arguments)],
        env=computer.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        creationflags=subprocess.CREATE_NO_WINDOW,
    )


@pytest.mark.parametrize(("code_page", "encoding"), [(936, "gbk"), (437, "utf-8")])
def test_chinese_reaches_a_pipe_in_an_encoding_that_holds_it(desktop, code_page, encoding):
    desktop.share("修复退款 🙂").turn(KEY)
    desktop.run("config", "set", "language", "zh")
    for command in ("sync", "status", "--help"):
        finished = run_with_code_page(desktop, code_page, command)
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


def test_a_conflict_an_offline_run_and_a_share_under_code_page_936(synced, desktop, laptop, repository):
    def shown(*arguments, code=0):
        finished = run_with_code_page(desktop, 936, *arguments)
        text = (finished.stdout + finished.stderr).decode("gbk")
        assert finished.returncode == code and not english_phrases_in(text), text
        return text

    desktop.run("config", "set", "language", "zh")
    assert "已连接到" in shown("init", "--host", "台式机")
    laptop.session(synced).turn("笔记本 🙂")
    laptop.sync()
    desktop.session(synced).turn("退款 {count}")
    conflict = shown("sync", code=3)
    assert "“退款 {count}”" in conflict and "台式机" in conflict
    status = json.loads(run_with_code_page(desktop, 936, "status", "--json").stdout)
    assert status["sessions"] == desktop.json("status", code=3)["sessions"]
    assert "两边都已保留" in shown(*re.search("两边都保留： *session-sync (.*)", conflict)[1].split())

    file = desktop.root / "退款.share"
    key = re.search(r"ssf1-\S+", shown("share", "export", synced.id, file, "--yes"))[0]
    assert "笔记本" in shown("share", "read", file, "--key", key)

    repository.path.rename(repository.path.with_name("gone"))
    assert "没有 git 仓库" in shown("sync", code=1)
