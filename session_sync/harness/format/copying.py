"""This module rewrites headers and rows, so that a session and its subagents can be copied under new ids."""

import hashlib
import re
import uuid
from collections.abc import Iterator

from msgspec.structs import replace

from session_sync.harness.format.rows import Header, Rows, encode_line

_GENERATED_ID = re.compile(r"(session-)?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


class Renaming:
    """A renaming replaces session ids in headers and rows, so that sessions can be copied under new ids.

    `new_ids` maps each old id to its new id. Changing a session's own header would not be enough: the harness checks
    the ids in rows against the header, and a subagent's header names its parent.
    """

    def __init__(self, new_ids: dict[str, str]) -> None:
        self.new_ids = new_ids
        self._replacements = [pair for old, new in new_ids.items() for pair in _id_replacements(old, new)]

    def header(self, header: Header) -> Header:
        """Return the header with its new id, and with its parent's new id if the parent is renamed too."""
        parent = header.parent_session
        if isinstance(parent, str):
            parent = self.new_ids.get(parent, parent)
        return replace(header, id=self.new_ids[header.id], parent_session=parent)

    def rows(self, batches: Iterator[Rows]) -> Iterator[Rows]:
        """Yield each batch of rows with the old ids replaced by the new ones."""
        for rows in batches:
            for old, new in self._replacements:
                rows = [row.replace(old, new) for row in rows]
            yield rows


def derived_id(seed: bytes) -> str:
    """Return a session id that depends only on `seed`, so that it is the same on every try and every machine.

    It is a UUID, like the ids that the harness generates.
    """
    return str(uuid.UUID(bytes=hashlib.sha256(seed).digest()[:16], version=4))


def _id_replacements(old: str, new: str) -> list[tuple[bytes, bytes]]:
    """Return the (search, replace) pairs of bytes that change the session id `old` into `new` in a row."""
    if _GENERATED_ID.fullmatch(old):
        # A generated id is a UUID, which cannot occur by chance, so it is replaced wherever it appears.
        return [(old.encode(), new.encode())]
    # This id was chosen by somebody, and may be an ordinary word. Replacing it everywhere could change the
    # conversation, so it is replaced only in the JSON keys and the one phrase that are known to hold ids.
    keys = ("sessionId", "owner", "childId")
    replacements = [(_inner_json({key: old}), _inner_json({key: new})) for key in keys]
    replacements.append((_inner_json(f'agent id is "{old}"'), _inner_json(f'agent id is "{new}"')))
    return replacements


def _inner_json(value: object) -> bytes:
    """Encode a dict or a string as it appears inside a row, without the braces or quotes around it."""
    return encode_line(value)[1:-2]  # The slice also drops the newline.
