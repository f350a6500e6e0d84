"""Time limits, our own files, and saying a thing once."""

import subprocess
import sys
import time

import pytest

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.local.health import Health, update_reported
from session_sync.local.saved import SavedFile
from session_sync.repo.documents import Project, encode
from session_sync.system.time_limits import check_time_limits, time_limit
from tests.support.machines import CHECKOUT

LATE = UserError(Code.DEADLINE, "Too late.")


def test_a_time_limit_is_raised_where_a_run_waits_and_only_inside_its_block():
    with time_limit(60, UserError(Code.DEADLINE, "Not yet.")):
        with pytest.raises(UserError, match="Too late"), time_limit(0, LATE):
            time.sleep(0.02)
            check_time_limits()
        check_time_limits()


def test_a_run_that_is_stuck_ends_its_process():
    code = "from tests.unit.test_plumbing import *\nwith time_limit(-119.9, LATE): time.sleep(60)"
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=CHECKOUT)
    assert (finished.returncode, finished.stderr) == (1, b"Too late.\n")


def test_nothing_is_saved_that_could_not_be_read(tmp_path):
    file = SavedFile(tmp_path / "health.json", Health, Code.HEALTH_UNREADABLE, "")
    file.save(Health("then"))
    with pytest.raises(UserError, match="was not saved"):
        file.save(Health(12))
    assert file.load() == Health("then")
    with pytest.raises(MalformedError):
        encode(Project("x" * 5000))


def test_a_problem_is_news_once_and_again_after_it_was_gone():
    told = {}
    runs = [{"a": Code.SECRET}, {"a": Code.SECRET}, {"a": Code.SECRET, "b": Code.HOST_RUNNING}, {}, {"a": Code.SECRET}]
    assert ["".join(update_reported(told, standing)) for standing in runs] == ["a", "", "", "", "a"]
