"""Writes a share file, and opens a file or a live share for reading or copying."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.local.folders import Folders
from session_sync.machine.machine import Machine
from session_sync.share.owner.export import Export
from session_sync.share.viewer.connection import connect_as_viewer, load_saved_copy
from session_sync.share.viewer.lookup import find_link
from session_sync.share.viewer.shared_session import SharedSession
from session_sync.share.wire.link import Link
from session_sync.share.wire.refusals import RefusalError
from session_sync.share.wire.share_file import is_share_file
from session_sync.text import formatting

T = TypeVar("T")

_OUT_OF_REACH = (
    Code.SOURCE_UNAVAILABLE,
    Code.SHARE_STOPPED,
    Code.SHARE_EXPIRED,
    Code.ACCESS_REVOKED,
    Code.RELAY_UNREACHABLE,
    Code.RELAY_SIGN_IN_FAILED,
)


def prepare_export(machine: Machine, session: str, target: Path, *, reveal: bool) -> Export:
    if target.exists() and not is_share_file(target):
        raise UsageError(Code.BAD_FILE, f"{target} exists, and is no share file.", "Name another file.")
    export = Export(machine, session)
    if export.findings and not reveal:
        found = formatting.listed([f"{each.described} in {where}" for each, where in export.findings.items()])
        remedy = "If that is no secret, add --reveal. Otherwise export a fork from before that turn."
        raise UserError(Code.SECRET, f"The session has what looks like {found}.", f"Nothing was written. {remedy}")
    return export


def read_live(folders: Folders, link: Link, show: Callable[[SharedSession], T]) -> tuple[T, UserError | None, bool]:
    """Return what `show` makes of the share, any problem, and whether it is only the share as it was last read."""
    try:
        with connect_as_viewer(folders, link) as connection:
            connection.refresh()
            return (
                show(connection.read()),
                None if connection.state == Code.ADMITTED else RefusalError(connection.state),
                False,
            )
    except UserError as problem:
        if problem.code not in _OUT_OF_REACH or not (kept := load_saved_copy(folders, link)):
            raise
        return show(kept), problem, True


@contextmanager
def open_to_copy(folders: Folders, share: str) -> Iterator[SharedSession]:
    with connect_as_viewer(folders, find_link(folders, share)) as connection:
        connection.refresh()
        if not (connection.admitted().allow_fork or connection.admitted().allow_import):
            raise RefusalError(Code.FORK_NOT_PERMITTED)
        yield connection.content()
