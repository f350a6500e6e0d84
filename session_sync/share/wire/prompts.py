"""Turns a viewer's prompt into content blocks. The harness takes blocks unchecked, so none comes from a viewer."""

import base64
from typing import Any

from session_sync.errors.codes import Code
from session_sync.harness.home.attachments import image_type
from session_sync.security.credentials import credentials_in
from session_sync.share.wire.messages import MAX_ATTACHMENT_BYTES, Request, Upload
from session_sync.share.wire.refusals import RefusalError
from session_sync.text.printable import one_line

_MAX_TEXT_FILE_BYTES = 256 << 10


def content_blocks(request: Request, signature: str = "") -> list[dict[str, Any]]:
    """Return a viewer's prompt as the harness's content blocks: one for the text, and one for each attachment.

    `signature` is a line that names the viewer, and goes before the text. Raise `RefusalError` if an attachment is
    not allowed, or if any text seems to hold a secret.
    """
    blocks = [{"type": "text", "text": f"{signature}{request.text}"}, *map(_attachment_block, request.uploads)]
    # A secret in the prompt would end up in the log, where the secret check would hold the session back from other
    # viewers and from the owner's own sync. Such a prompt is therefore refused.
    if any(credentials_in(block.get("text", "")) for block in blocks):
        raise RefusalError(Code.PROMPT_HAS_SECRET)
    return blocks


def _attachment_block(upload: Upload) -> dict[str, Any]:
    """Return an image block or a text block for the upload. Refuse any other content, and what is too large."""
    if (media_type := image_type(upload.data)) and len(upload.data) <= MAX_ATTACHMENT_BYTES:
        return {"type": "image", "mimeType": media_type, "data": base64.b64encode(upload.data).decode()}
    try:
        # "utf-8-sig" is UTF-8 that also drops the byte order mark which some Windows editors write.
        text = upload.data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RefusalError(Code.ATTACHMENT_REFUSED) from None
    # A NUL character shows that the file is binary, even though it is valid UTF-8.
    if len(upload.data) > _MAX_TEXT_FILE_BYTES or "\0" in text:
        raise RefusalError(Code.ATTACHMENT_REFUSED)
    return {"type": "text", "text": f'Attached file "{one_line(upload.name)}":\n{text}'}
