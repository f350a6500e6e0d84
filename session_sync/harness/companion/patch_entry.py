"""The companion's entry in a patch file. A bad patch file stops the harness from starting.

The file is edited as text, so the user's entries and comments stay byte for byte, and the result
is parsed and compared before it is saved.
"""

import re
import stat
from pathlib import Path

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from session_sync.codes import Code
from session_sync.errors import Problem
from session_sync.harness.companion.hosts import FOLDER_NAME, ROW_ID
from session_sync.harness.home.patches import parse_patch, round_trip_yaml
from session_sync.system.files import read_if_present, write_file

_ENTRY = f"{{insert: [{{id: {ROW_ID}, name: ./{FOLDER_NAME}/companion.mjs}}]}}"
_STAND_INS = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}


class PatchFile:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()  # It may be a link into the user's dotfiles.
        data = read_if_present(self._path) or b""
        parse_patch(path, data)
        # A comment may be in another encoding. Each of its bytes stands in as one private character.
        self._text = data.decode("utf-8-sig", "surrogateescape").translate(_STAND_INS)
        self._newline = "\r\n" if "\r\n" in self._text else "\n"
        root = round_trip_yaml().compose(self._text)
        self._list = root if isinstance(root, SequenceNode) else None
        self._entries: list[Node] = self._list.value if self._list else []
        self._ours = _meaning(round_trip_yaml().compose(_ENTRY))

    def with_entry(self) -> str:
        text, root = self._text, self._list
        if root and root.flow_style and self._entries:
            after_last = self._entries[-1].end_mark.index
            text = text[:after_last] + f", {_ENTRY}" + text[after_last:]
        else:
            if root and root.flow_style:
                text = (
                    text[: root.start_mark.index]
                    + text[root.start_mark.index + 1 : root.end_mark.index - 1].strip(" ")
                    + text[root.end_mark.index :]
                )
            indent = " " * root.start_mark.column if root and not root.flow_style else ""
            text = text if text.strip() else ""
            text += ("" if not text or text.endswith("\n") else self._newline) + f"{indent}- {_ENTRY}{self._newline}"
        return self._checked(text, [*map(_meaning, self._entries), self._ours], f"Add this line yourself: - {_ENTRY}")

    def without_entry(self) -> str:
        text, others = self._text, [entry for entry in self._entries if _meaning(entry) != self._ours]
        for entry in reversed([entry for entry in self._entries if entry not in others]):
            before, after = text[: entry.start_mark.index], text[_end_of(entry) :]
            if self._list and self._list.flow_style:
                text = re.sub(r",\s*\Z", "", before) + after
            else:
                text = re.sub(r" *-\s+\Z", "", before) + re.sub(r"\A *\r?\n", "", after)
        if not (others or (self._list and self._list.flow_style)):
            text += f"[]{self._newline}"  # The harness refuses a file that has only comments.
        remedy = f"Delete the entry with the id {ROW_ID} yourself, then run this again."
        if len(others) == len(self._entries):
            raise self._cannot_edit(remedy)
        return self._checked(text, list(map(_meaning, others)), remedy)

    def save(self, text: str) -> None:
        mode = stat.S_IMODE(self._path.stat().st_mode) if self._path.exists() else 0o600
        text = text.translate({stand_in: byte for byte, stand_in in _STAND_INS.items()})
        write_file(self._path, text.encode(errors="surrogateescape"), mode=mode)

    def _checked(self, text: str, expected: list[object], remedy: str) -> str:
        try:
            parse_patch(self._path, text.encode())
        except Problem:
            raise self._cannot_edit(remedy) from None
        root = round_trip_yaml().compose(text)
        if not isinstance(root, SequenceNode) or list(map(_meaning, root.value)) != expected:
            raise self._cannot_edit(remedy)
        return text

    def _cannot_edit(self, remedy: str) -> Problem:
        return Problem(
            Code.PATCH_NOT_EDITED, f"{self._path} is laid out in a way that cannot be edited safely.", remedy
        )


def _meaning(node: Node) -> object:
    if isinstance(node, MappingNode):
        return [(_meaning(key), _meaning(value)) for key, value in node.value]
    return (str(node.tag), node.value) if isinstance(node, ScalarNode) else [_meaning(each) for each in node.value]


def _end_of(node: Node) -> int:
    """A block's own end mark lies after the comments that follow it."""
    if isinstance(node, ScalarNode) or getattr(node, "flow_style", False):
        return int(node.end_mark.index)
    return _end_of(node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1])
