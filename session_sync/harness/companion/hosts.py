"""Talks to the companion plugin inside running web hosts, through request files."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from session_sync.harness.home.registry import HostRequest
from session_sync.system.files import names_in, read_if_present, write_file
from session_sync.system.native import shell

ROW_ID = FOLDER_NAME = "session-sync-companion"
_PICK_UP_SECONDS = 5
_ANSWER_SECONDS = 120
_POLL_SECONDS = 0.005


class DeclinedRequest(Struct, frozen=True):
    request: HostRequest
    reason: str
    is_busy: bool = False


def is_installed_in(home: Path) -> bool:
    return (home / FOLDER_NAME / "companion.mjs").exists()


def missing_features(home: Path) -> list[str]:
    """What running hosts have had to switch off, because their harness lacks the seam for it."""
    return sorted({name for inbox in listening_hosts(home) for name in names_in(inbox / "missing")})


def listening_hosts(home: Path) -> list[Path]:
    """The inbox of each host that has the companion loaded. It is named after the host's process."""
    folder, inboxes = home / FOLDER_NAME / "hosts", []
    for name in filter(str.isdecimal, names_in(folder)):
        if shell.is_running(int(name)):
            inboxes.append(folder / name)
        else:
            shutil.rmtree(folder / name, ignore_errors=True)
    return inboxes


def ask_hosts(home: Path, requests: list[HostRequest]) -> list[DeclinedRequest] | None:
    """What the hosts refused, or None if no companion answered."""
    answers = [answer for inbox in listening_hosts(home) if (answer := _ask(inbox, requests)) is not None]
    return [refusal for answer in answers for refusal in answer] if answers else None


def _ask(inbox: Path, requests: list[HostRequest]) -> list[DeclinedRequest] | None:
    request = inbox / f"{os.urandom(8).hex()}.request"
    answer = request.with_suffix(".answer")
    write_file(request, msgspec.json.encode(requests), durable=False)
    started = time.monotonic()
    while (waited := time.monotonic() - started) < _ANSWER_SECONDS and inbox.exists():
        if text := read_if_present(answer):
            answer.unlink()
            with suppress(ValueError):
                return msgspec.json.decode(text, type=list[DeclinedRequest])
            break
        if waited > _PICK_UP_SECONDS and request.exists():
            # Another process has the dead host's number. A live host makes its inbox again.
            shutil.rmtree(inbox, ignore_errors=True)
        time.sleep(_POLL_SECONDS)
    return None
