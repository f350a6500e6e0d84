"""The companion's entry in a patch file. A bad patch file stops the harness from starting.

The file is edited as text, so the user's entries and comments stay byte for byte, and the result
is parsed and compared before it is saved.
"""

import re
import stat
from pathlib import Path

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.companion.hosts import FOLDER_NAME, ROW_ID
from session_sync.harness.home.patches import parse_patch, round_trip_yaml
from session_sync.system.files import read_if_present, write_file

# Up to 0.1.5, a module that cannot be found stops the harness from starting. That happens when our folder is gone,
# and before 0.1.2, which looks for it beside the profile. The entry therefore switches itself off in those cases.
_MODULE_URL = "new URL(ctx[Symbol.for('cordis.entry')].options.name, baseUrl)"
_IS_MISSING = f"try {{ !process.getBuiltinModule('fs').existsSync({_MODULE_URL}) }} catch {{ false }}"
_GUARD = f'!!js "{_IS_MISSING}"'
_ENTRY = f"{{insert: [{{id: {ROW_ID}, name: ./{FOLDER_NAME}/companion.mjs, disabled: {_GUARD}}}]}}"
_DELETE_IT_YOURSELF = f"Delete the entry with the id {ROW_ID} yourself, then run this again."
_STAND_INS = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}


class PatchFile:
    """Each method that edits the file changes it only in memory, until `save`."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()  # It may be a link into the user's dotfiles.
        data = read_if_present(self._path) or b""
        parse_patch(path, data)
        # A comment may be in another encoding. Each of its bytes stands in as one private character.
        self._saved = data.decode("utf-8-sig", "surrogateescape").translate(_STAND_INS)
        self._newline = "\r\n" if "\r\n" in self._saved else "\n"
        self._ours = _meaning(round_trip_yaml().compose(_ENTRY))
        self._read(self._saved)

    @property
    def is_edited(self) -> bool:
        return self._text != self._saved

    def add_entry(self) -> None:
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
        self._accept(text, [*map(_meaning, self._entries), self._ours], f"Add this line yourself: - {_ENTRY}")

    def update_entry(self, *, switch_on: bool) -> None:
        """Put our condition into each row of ours that an older release wrote, or that a plugin manager has edited.

        A plugin manager's `disabled: false` would take the place of the condition, so it is replaced.
        Any other value is the user's choice, which stays unless `switch_on` is set.
        """
        text = self._text
        for row in reversed([row for entry in self._entries for row in _our_rows(entry)]):
            fields = _fields(row)
            if value := fields.get("disabled"):
                if not _is_guard(value.value) and (switch_on or not says_off(value.value)):
                    text = text[: value.start_mark.index] + _GUARD + text[self._end_of(value) :]
            elif "name" in fields and getattr(row, "flow_style", False):
                end = self._end_of(fields["name"])
                text = f"{text[:end]}, disabled: {_GUARD}{text[end:]}"
            elif "name" in fields:
                first = row.value[0][0].start_mark
                text = (
                    f"{text[: first.index]}disabled: {_GUARD}{self._newline}{' ' * first.column}{text[first.index :]}"
                )
        if text != self._text:
            self._accept(text, list(map(_meaning, self._entries)), _DELETE_IT_YOURSELF)

    def remove_entry(self) -> None:
        ours = [entry for entry in self._entries if _our_rows(entry) == _rows(entry) != []]
        if not ours:
            raise self._cannot_edit(_DELETE_IT_YOURSELF)
        self._remove(ours)

    def save(self) -> None:
        if self.is_edited:
            mode = stat.S_IMODE(self._path.stat().st_mode) if self._path.exists() else 0o600
            text = self._text.translate({stand_in: byte for byte, stand_in in _STAND_INS.items()})
            write_file(self._path, text.encode(errors="surrogateescape"), mode=mode)

    def _remove(self, entries: list[Node]) -> None:
        text, others = self._text, [entry for entry in self._entries if entry not in entries]
        is_flow = self._list and self._list.flow_style
        for entry in reversed(entries):
            before, after = text[: entry.start_mark.index], text[self._end_of(entry) :]
            if not is_flow:
                text = re.sub(r" *-\s+\Z", "", before) + re.sub(r"\A *\r?\n", "", after)
            elif entry is self._entries[0]:
                text = before + re.sub(r"\A\s*,\s*", "", after)
            else:
                text = re.sub(r",\s*\Z", "", before) + after
        if not (others or is_flow):
            text += f"[]{self._newline}"  # The harness refuses a file that has only comments.
        self._accept(text, list(map(_meaning, others)), _DELETE_IT_YOURSELF)

    def _read(self, text: str) -> None:
        root = round_trip_yaml().compose(text)
        self._text = text
        self._list = root if isinstance(root, SequenceNode) else None
        self._entries: list[Node] = self._list.value if self._list else []

    def _accept(self, text: str, expected: list[object], remedy: str) -> None:
        try:
            parse_patch(self._path, text.encode())
        except UserError:
            raise self._cannot_edit(remedy) from None
        self._read(text)
        if not self._list or list(map(_meaning, self._entries)) != expected:
            raise self._cannot_edit(remedy)

    def _end_of(self, node: Node) -> int:
        """A block's own end mark lies after the comments and line breaks that follow it."""
        if isinstance(node, ScalarNode) or getattr(node, "flow_style", False):
            return len(self._text[: node.end_mark.index].rstrip())
        return self._end_of(node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1])

    def _cannot_edit(self, remedy: str) -> UserError:
        return UserError(
            Code.PATCH_NOT_EDITED, f"{self._path} is laid out in a way that cannot be edited safely.", remedy
        )


def _fields(node: Node) -> dict[str, Node]:
    return {str(key.value): value for key, value in node.value} if isinstance(node, MappingNode) else {}


def _has_our_id(row: Node) -> bool:
    return "id" in (fields := _fields(row)) and fields["id"].value == ROW_ID


def _rows(entry: Node) -> list[Node]:
    """An entry either inserts rows or changes one, as a plugin manager's switch does."""
    inserted = _fields(entry).get("insert")
    return inserted.value if isinstance(inserted, SequenceNode) else [entry]


def _our_rows(entry: Node) -> list[Node]:
    return list(filter(_has_our_id, _rows(entry)))


def _is_guard(value: object) -> bool:
    return "cordis.entry" in str(value)


def says_off(value: object) -> bool:
    """Any value of `disabled` but `false` and our own condition is taken for the user's choice."""
    return str(value).lower() != "false" and not _is_guard(value)


def _meaning(node: Node) -> object:
    """What must survive an edit: everything except whether our own row is switched off."""
    if isinstance(node, MappingNode):
        pairs = [pair for pair in node.value if not (pair[0].value == "disabled" and _has_our_id(node))]
        return [(_meaning(key), _meaning(value)) for key, value in pairs]
    return (str(node.tag), node.value) if isinstance(node, ScalarNode) else [_meaning(each) for each in node.value]
