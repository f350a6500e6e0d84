"""Objects that git has packed in a path remote."""

import zlib

from dulwich.errors import ApplyDeltaError, ChecksumMismatch, FileFormatException
from dulwich.object_store import DiskObjectStore

from session_sync.git.objects import ObjectID, check_size
from session_sync.git.pack import LONGEST_ENTRY_HEADER, parse_entry_header


def read_packed(store: DiskObjectStore, identity: ObjectID, limit: int | None) -> tuple[int, bytes]:
    """Raises KeyError unless a pack has a readable copy."""
    try:
        for pack in store.packs:
            if identity in pack.index:
                # dulwich would inflate an object of any size.
                with open(pack.data.path, "rb") as file:
                    file.seek(pack.index.object_offset(identity))
                    check_size(parse_entry_header(file.read(LONGEST_ENTRY_HEADER)).size, limit)
        kind, data = store.get_raw(identity)
    except (zlib.error, ApplyDeltaError, ChecksumMismatch, FileFormatException, FileNotFoundError):
        raise KeyError(identity) from None
    check_size(len(data), limit)
    return kind, data
