"""Sends requests to the companion inside running web hosts, as files in each web host's inbox folder."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from session_sync.harness.home.registry import HostRequest
from session_sync.model.work import Milliseconds
from session_sync.system.files import names_in, read_if_present, write_file
from session_sync.system.native import shell

ROW_ID = FOLDER_NAME = "session-sync-companion"
ENTRY_MODULE = "companion.mjs"
_PICK_UP_SECONDS = 5
_ANSWER_SECONDS = 120
_POLL_SECONDS = 0.005


class DeclinedRequest(Struct, frozen=True):
    """A request that a web host did not carry out."""

    request: HostRequest
    reason: str
    is_busy: bool = False
    """Whether the reason is that the session is at work."""


def is_installed_in(home: Path) -> bool:
    """Return whether the companion's code is in the home. The patch file is not looked at."""
    return (home / FOLDER_NAME / ENTRY_MODULE).exists()


def missing_features(home: Path) -> list[str]:
    """Return the companion's features that are switched off in running web hosts, whose harness cannot support them.

    The companion reports each such feature as a file in the folder `missing` of its web host's inbox.
    """
    return sorted({name for inbox in listening_hosts(home) for name in names_in(inbox / "missing")})


def running_jobs(home: Path) -> dict[str, int]:
    """Map the id of each session that has a background job in a running web host to the time when that was first so.

    A log does not say whether a job is still running, so the companion lists these sessions in its inbox.
    """
    jobs: dict[str, int] = {}
    for inbox in listening_hosts(home):
        with suppress(ValueError):
            jobs |= msgspec.json.decode(read_if_present(inbox / "jobs.json") or b"{}", type=dict[str, Milliseconds])
    return jobs


def listening_hosts(home: Path) -> list[Path]:
    """Return the inbox folder of each running web host that has loaded the companion.

    An inbox is the folder in which session-sync leaves requests for one web host, and is named after that web host's
    process id. The inboxes of processes that have ended are deleted.
    """
    folder = home / FOLDER_NAME / "hosts"
    inboxes = []
    for name in filter(str.isdecimal, names_in(folder)):
        if shell.is_running(int(name)):
            inboxes.append(folder / name)
        else:
            shutil.rmtree(folder / name, ignore_errors=True)
    return inboxes


def ask_hosts(home: Path, requests: list[HostRequest]) -> list[DeclinedRequest] | None:
    """Send the requests to every running web host. Return the declined ones, or None if no web host answered."""
    answers = [_ask_host(inbox, requests) for inbox in listening_hosts(home)]
    received = [answer for answer in answers if answer is not None]
    if not received:
        return None
    return [declined for answer in received for declined in answer]


def _ask_host(inbox: Path, requests: list[HostRequest]) -> list[DeclinedRequest] | None:
    """Send the requests to one web host, as a file in its inbox folder, and wait for the companion's answer file.

    Return the requests that the web host declined, or None if no readable answer came.
    """
    request_file = inbox / f"{os.urandom(8).hex()}.request"
    answer_file = request_file.with_suffix(".answer")
    # The request matters only while this process waits, so it is not flushed to disk (`durable=False`).
    write_file(request_file, msgspec.json.encode(requests), durable=False)
    started = time.monotonic()
    while (waited := time.monotonic() - started) < _ANSWER_SECONDS and inbox.exists():
        if answer := read_if_present(answer_file):
            answer_file.unlink()
            with suppress(ValueError):
                return msgspec.json.decode(answer, type=list[DeclinedRequest])
            break
        if waited > _PICK_UP_SECONDS and request_file.exists():
            # Nobody has taken the request, so the web host has probably ended and another process has its id. Deleting
            # the inbox ends this wait, and spares later runs the same wait. If the web host is running after all, it
            # makes its inbox again.
            shutil.rmtree(inbox, ignore_errors=True)
        time.sleep(_POLL_SECONDS)
    return None
