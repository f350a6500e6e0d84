"""Derives a message's id from its English template. The build runs this module too, so it imports no dependency."""

from zlib import crc32


def message_id_for(english: str) -> str:
    """Return the id of the message that has this English template. Rewording a message gives it a new id."""
    return f"{crc32(english.encode()):08x}"
