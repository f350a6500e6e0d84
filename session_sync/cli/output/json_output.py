"""Encodes a command's result for `--json`, where every message is in English whatever the locale."""

import json
import os
from typing import Any

import msgspec

from session_sync.i18n.commands import Command
from session_sync.i18n.messages import Joined, Message
from session_sync.local.environment import UNWORDED_VARIABLE
from session_sync.system.native import IS_WINDOWS
from session_sync.text.printable import escaped_for_json


def json_line(data: object) -> bytes:
    """Return the data as one line of JSON that is safe to print."""
    builtins = msgspec.to_builtins(data, enc_hook=str)
    if not os.environ.get(UNWORDED_VARIABLE):
        builtins = _with_english_messages(builtins)
    # PowerShell decodes piped output in the console's code page, which would garble UTF-8. On Windows, all non-ASCII
    # characters are therefore escaped.
    return f"{escaped_for_json(json.dumps(builtins, ensure_ascii=IS_WINDOWS))}\n".encode()


def _with_english_messages(value: Any) -> Any:
    """Replace each message, joined text and command in the result of `to_builtins` with its English words."""
    if isinstance(value, list | tuple):
        return [_with_english_messages(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "text_type" in value:
        return str(msgspec.convert(value, Message | Joined | Command))
    return {key: _with_english_messages(item) for key, item in value.items()}
