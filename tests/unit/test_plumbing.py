"""Time limits, our own files, and saying a thing once."""

import signal
import threading
from contextlib import suppress

import pytest

from session_sync.codes import Code
from session_sync.errors import Malformed, Problem
from session_sync.local.health import Health, news_among
from session_sync.local.saved import SavedFile
from session_sync.repo.documents import Project, encode
from session_sync.system.time_limits import time_limit

LATE = Problem(Code.DEADLINE, "Too late.")


def test_a_time_limit_ends_work_in_any_thread_and_needs_no_signal():
    raised, before = [], signal.getsignal(signal.SIGINT)

    def work():
        with pytest.raises(Problem) as failure, time_limit(0.05, LATE):
            while True:
                with suppress(Exception):
                    sum(range(1000))
        raised.append(failure.value)

    (thread := threading.Thread(target=work, daemon=True)).start()
    thread.join(10)
    assert raised == [LATE] and signal.getsignal(signal.SIGINT) == before


def test_nothing_is_saved_that_could_not_be_read(tmp_path):
    file = SavedFile(tmp_path / "health.json", Health, Code.HEALTH_UNREADABLE, "")
    file.save(Health("then"))
    with pytest.raises(Problem, match="was not saved"):
        file.save(Health(12))
    assert file.load() == Health("then")
    with pytest.raises(Malformed):
        encode(Project("x" * 5000))


def test_a_problem_is_news_once_and_again_after_it_was_gone():
    told = {}
    runs = [{"a": Code.SECRET}, {"a": Code.SECRET}, {"a": Code.SECRET, "b": Code.HOST_RUNNING}, {}, {"a": Code.SECRET}]
    assert ["".join(news_among(told, standing)) for standing in runs] == ["a", "", "", "", "a"]
