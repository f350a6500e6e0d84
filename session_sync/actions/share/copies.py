"""Writes a share file, and opens a file or a live share for reading or copying."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UsageError, UserError
from session_sync.i18n.messages import tr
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

_UNAVAILABLE_CODES = (
    Code.SOURCE_UNAVAILABLE,
    Code.SHARE_STOPPED,
    Code.SHARE_EXPIRED,
    Code.ACCESS_REVOKED,
    Code.RELAY_UNREACHABLE,
    Code.RELAY_SIGN_IN_FAILED,
)


def prepare_export(machine: Machine, session: str, target: Path, *, reveal: bool) -> Export:
    """Prepare a session's export to the share file `target`, without writing it yet.

    Raise an error if `target` is some other file, or if the session seems to hold a secret and `reveal` is not set.
    """
    if target.exists() and not is_share_file(target):
        message = tr("{file} already exists, and is not a share file.", file=target)
        raise UsageError(Code.BAD_FILE, message, tr("Name another file."))
    export = Export(machine, session)
    if export.findings and not reveal:
        findings = formatting.listed(
            tr("{secret} in {location}", secret=finding.described, location=location)
            for finding, location in export.findings.items()
        )
        message = tr("The session has what looks like {findings}.", findings=findings)
        remedy = tr(
            "Nothing was written. If that is not a secret, add --reveal. Otherwise fork the session before "
            "that turn, and export the fork."
        )
        raise UserError(Code.SECRET, message, remedy)
    return export


def read_live(folders: Folders, link: Link, show: Callable[[SharedSession], T]) -> tuple[T, UserError | None, bool]:
    """Fetch a live share and pass it to `show`. If the share is unavailable, pass the copy saved at the last reading.

    Return three values: the result of `show`; the error to report beside it, such as why the share is unavailable or
    that the viewer is not admitted, or else None; and whether the saved copy was used.
    """
    try:
        with connect_as_viewer(folders, link) as connection:
            connection.refresh()
            shown = show(connection.read())
            # `connection.state` is a code that says how this viewer stands with the share. Only ADMITTED is no error.
            refusal = None if connection.state == Code.ADMITTED else RefusalError(connection.state)
            return shown, refusal, False
    except UserError as error:
        if error.code not in _UNAVAILABLE_CODES:
            raise
        saved_copy = load_saved_copy(folders, link)
        if not saved_copy:
            raise
        return show(saved_copy), error, True


@contextmanager
def open_to_copy(folders: Folders, share: str) -> Iterator[SharedSession]:
    """Yield the session of the live share named `share`, for a viewer who wants a local copy of it.

    Raise `RefusalError` if the viewer is not admitted, or if the share's terms allow neither forking nor importing.
    """
    with connect_as_viewer(folders, find_link(folders, share)) as connection:
        connection.refresh()
        # `admitted()` returns the viewer state, which has the share's terms, and raises if the viewer is not admitted.
        viewer_state = connection.admitted()
        if not (viewer_state.allow_fork or viewer_state.allow_import):
            raise RefusalError(Code.FORK_NOT_PERMITTED)
        yield connection.content()
