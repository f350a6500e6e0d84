"""Finds the attachments and the secrets in rows."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import stringzilla

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.history import (
    Attachment,
    Finding,
    References,
)
from session_sync.harness.format.rows import (
    Rows,
    parse,
)
from session_sync.i18n.messages import tr
from session_sync.security.credentials import find_credentials

_ATTACHMENT_KEY = b'attachmentId"'


def record_attachments_and_findings(references: References, rows: Rows, first_seq: int) -> None:
    """Add the attachments and the secrets in `rows` to `references`. The first row has the seq `first_seq`.

    `references` is the part of a log's summary that lists what the rows mention or contain.
    """
    data = b"".join(rows)
    if stringzilla.contains(data, _ATTACHMENT_KEY):
        # Parsing is slow, so only the rows that contain the JSON field `attachmentId` are parsed.
        row_ends = list(accumulate(map(len, rows)))
        row_indexes = {bisect_right(row_ends, match.start()) for match in re.finditer(_ATTACHMENT_KEY, data)}
        for index in sorted(row_indexes):
            attachments = attachments_in(parse(rows[index]))
            references.attachments += [(first_seq + index, attachment) for attachment in attachments]
    references.findings += [Finding(first_seq + index, credential) for index, credential in find_credentials(data)]


def attachments_in(event: dict[str, Any]) -> Iterator[Attachment]:
    """Yield the attachment of every image or file block in a parsed row, at any depth."""
    pending: list[Any] = [event]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
            if value.get("type") in ("image", "file") and isinstance(value.get("attachment"), dict):
                yield attachment_of(value)


def attachment_of(block: dict[str, Any]) -> Attachment:
    """Return the attachment that an image or file block names.

    Its hash and its name become parts of local paths, so `MalformedError` is raised if either is unsafe.
    """
    reference = block["attachment"]
    id_match = re.fullmatch(r"sha256:([0-9a-f]{64})", str(reference.get("attachmentId")))
    # A file is stored under its hash and its name. An image is stored under its hash alone.
    name = str(reference.get("name", "file")) if block["type"] == "file" else None
    if not id_match or (name is not None and not _is_plain_name(name)):
        raise MalformedError(tr("an attachment has an id or a name that is not allowed"))
    return Attachment(id_match[1], name)


def _is_plain_name(name: str) -> bool:
    """Return whether `name` is a single file name that cannot lead out of its folder."""
    return name not in ("", ".", "..") and not re.search(r"[/\\\0]", name) and len(name.encode()) <= 255
