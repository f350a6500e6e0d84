"""Stores a session and its subagents again under new ids."""

import hashlib
import re
import uuid
from collections.abc import Iterator

from msgspec.structs import replace

from session_sync.harness.format.rows import Header, Rows, encode_line

_GENERATED = re.compile(r"(session-)?[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")


class Renaming:
    """The harness checks ids in rows against the header, and a child must name its own parent."""

    def __init__(self, new_ids: dict[str, str]) -> None:
        self.new_ids = new_ids
        self._swaps = [swap for old, new in new_ids.items() for swap in _swaps(old, new)]

    def header(self, header: Header) -> Header:
        parent = header.parent_session
        parent = self.new_ids.get(parent, parent) if isinstance(parent, str) else parent
        return replace(header, id=self.new_ids[header.id], parent_session=parent)

    def rows(self, batches: Iterator[Rows]) -> Iterator[Rows]:
        for rows in batches:
            for old, new in self._swaps:
                rows = [row.replace(old, new) for row in rows]
            yield rows


def derived_id(seed: bytes) -> str:
    """Looks like one of the harness's, and is the same on every try and every machine."""
    return str(uuid.UUID(bytes=hashlib.sha256(seed).digest()[:16], version=4))


def _swaps(old: str, new: str) -> list[tuple[bytes, bytes]]:
    if _GENERATED.fullmatch(old):
        return [(old.encode(), new.encode())]
    # An id that somebody chose may be an ordinary word, so only the places that hold ids are touched.
    keys = ("sessionId", "owner", "childId")
    return [
        *((encode_line({key: old})[1:-2], encode_line({key: new})[1:-2]) for key in keys),
        (encode_line(f'agent id is "{old}"')[1:-2], encode_line(f'agent id is "{new}"')[1:-2]),
    ]
