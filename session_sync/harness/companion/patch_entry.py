"""Adds, updates and removes the companion's entry in a patch file, which tells the harness what plugins to load.

A patch file is a YAML list of entries. An entry either inserts rows, one for each plugin, or changes an existing row.

The file is edited as text, so the user's entries and comments stay byte for byte. A bad patch file stops the harness
from starting, so the result is parsed and compared with what was intended before it is saved.
"""

import re
import stat
from pathlib import Path

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.harness.companion.hosts import ENTRY_MODULE, FOLDER_NAME, ROW_ID
from session_sync.harness.home.patches import parse_patch, round_trip_yaml
from session_sync.system.files import read_if_present, write_file

# Up to harness 0.1.5, a module that cannot be found stops the harness from starting. That happens when our folder is
# gone, and in releases before 0.1.2, which look for the module beside the profile. Our row therefore has a condition
# as its `disabled` value, which switches the row off in those cases.
_MODULE_URL = "new URL(ctx[Symbol.for('cordis.entry')].options.name, baseUrl)"
_IS_MISSING = f"try {{ !process.getBuiltinModule('fs').existsSync({_MODULE_URL}) }} catch {{ false }}"
_CONDITION = f'!!js "{_IS_MISSING}"'
_ENTRY = f"{{insert: [{{id: {ROW_ID}, name: ./{FOLDER_NAME}/{ENTRY_MODULE}, disabled: {_CONDITION}}}]}}"
_DELETE_IT_YOURSELF = f"Delete the entry with the id {ROW_ID} yourself, then run this again."
# A comment may be in another encoding than UTF-8. While the file is edited, a private-use character stands in for each
# byte that could not be decoded.
_STAND_INS = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}


class PatchFile:
    """A patch file that is being edited. The edits stay in memory until `save` is called."""

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()  # The file may be a link into the user's dotfiles.
        data = read_if_present(self._path) or b""
        parse_patch(path, data)
        self._original_text = data.decode("utf-8-sig", "surrogateescape").translate(_STAND_INS)
        self._newline = "\r\n" if "\r\n" in self._original_text else "\n"
        self._our_entry = _comparable(round_trip_yaml().compose(_ENTRY))
        self._set_text(self._original_text)

    @property
    def is_edited(self) -> bool:
        return self._text != self._original_text

    def add_entry(self) -> None:
        """Append our entry to the list of entries."""
        if self._root and self._root.flow_style and self._entries:
            end = self._entries[-1].end_mark.index
            text = f"{self._text[:end]}, {_ENTRY}{self._text[end:]}"
        else:
            text = self._text_with_entry_on_new_line()
        expected = [*map(_comparable, self._entries), self._our_entry]
        self._apply_edit(text, expected, f"Add this line yourself: - {_ENTRY}")

    def update_entry(self, *, switch_on: bool) -> None:
        """Put our condition into each row of ours that an older release wrote, or that a plugin manager has edited.

        A plugin manager's `disabled: false` would take the place of the condition, so it is replaced.
        Any other value is the user's choice, which stays unless `switch_on` is set.
        """
        text = self._text
        our_rows = [row for entry in self._entries for row in _our_rows(entry)]
        # Editing from the end keeps the positions of the earlier rows valid.
        for row in reversed(our_rows):
            fields = _fields(row)
            if disabled := fields.get("disabled"):
                may_replace = switch_on or not is_switched_off(disabled.value)
                if may_replace and not _is_our_condition(disabled.value):
                    text = text[: disabled.start_mark.index] + _CONDITION + text[self._end_of(disabled) :]
            elif "name" in fields:
                text = self._with_condition_added(text, row)
        if text != self._text:
            self._apply_edit(text, list(map(_comparable, self._entries)), _DELETE_IT_YOURSELF)

    def remove_entry(self) -> None:
        """Remove each entry that has only rows of ours. Raise a `UserError` if there is no such entry."""
        our_entries = [entry for entry in self._entries if _has_only_our_rows(entry)]
        if not our_entries:
            raise self._cannot_edit(_DELETE_IT_YOURSELF)
        self._remove_entries(our_entries)

    def save(self) -> None:
        """Write the file if it was edited, keeping its permissions."""
        if self.is_edited:
            mode = stat.S_IMODE(self._path.stat().st_mode) if self._path.exists() else 0o600
            text = self._text.translate({stand_in: byte for byte, stand_in in _STAND_INS.items()})
            write_file(self._path, text.encode(errors="surrogateescape"), mode=mode)

    def _text_with_entry_on_new_line(self) -> str:
        """Return the text with our entry as its last line. The file has a block list, an empty `[]`, or no list."""
        text = self._text
        indent = ""
        if self._root and self._root.flow_style:
            # The brackets of the empty list are dropped, and any comment between them is kept.
            start, end = self._root.start_mark.index, self._root.end_mark.index
            text = text[:start] + text[start + 1 : end - 1].strip(" ") + text[end:]
        elif self._root:
            indent = " " * self._root.start_mark.column
        if not text.strip():
            text = ""
        elif not text.endswith("\n"):
            text += self._newline
        return f"{text}{indent}- {_ENTRY}{self._newline}"

    def _with_condition_added(self, text: str, row: Node) -> str:
        """Return the text with our condition added to a row that has a `name` field and no `disabled` field."""
        if getattr(row, "flow_style", False):
            end = self._end_of(_fields(row)["name"])
            return f"{text[:end]}, disabled: {_CONDITION}{text[end:]}"
        first_key = row.value[0][0].start_mark
        indent = " " * first_key.column
        return f"{text[: first_key.index]}disabled: {_CONDITION}{self._newline}{indent}{text[first_key.index :]}"

    def _remove_entries(self, entries: list[Node]) -> None:
        """Cut the entries out of the text, each with its list marker or its comma."""
        text = self._text
        remaining = [entry for entry in self._entries if entry not in entries]
        is_flow_list = self._root and self._root.flow_style
        for entry in reversed(entries):
            before = text[: entry.start_mark.index]
            after = text[self._end_of(entry) :]
            if not is_flow_list:
                text = re.sub(r" *-\s+\Z", "", before) + re.sub(r"\A *\r?\n", "", after)
            elif entry is self._entries[0]:
                text = before + re.sub(r"\A\s*,\s*", "", after)
            else:
                text = re.sub(r",\s*\Z", "", before) + after
        if not (remaining or is_flow_list):
            text += f"[]{self._newline}"  # The harness refuses a file that has only comments.
        self._apply_edit(text, list(map(_comparable, remaining)), _DELETE_IT_YOURSELF)

    def _set_text(self, text: str) -> None:
        """Make `text` the current content, and parse it into nodes that know their positions in it."""
        root = round_trip_yaml().compose(text)
        self._text = text
        self._root = root if isinstance(root, SequenceNode) else None
        self._entries: list[Node] = self._root.value if self._root else []

    def _apply_edit(self, text: str, expected_entries: list[object], remedy: str) -> None:
        """Take over the edited text. Raise a `UserError` unless it is a valid patch with the expected entries."""
        try:
            parse_patch(self._path, text.encode())
        except UserError:
            raise self._cannot_edit(remedy) from None
        self._set_text(text)
        if not self._root or list(map(_comparable, self._entries)) != expected_entries:
            raise self._cannot_edit(remedy)

    def _end_of(self, node: Node) -> int:
        """Return the position in the text just after the node's last character.

        A block's own end mark is of no use, because it lies after the comments and line breaks that follow the block.
        """
        if isinstance(node, ScalarNode) or getattr(node, "flow_style", False):
            return len(self._text[: node.end_mark.index].rstrip())
        last_value = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
        return self._end_of(last_value)

    def _cannot_edit(self, remedy: str) -> UserError:
        return UserError(
            Code.PATCH_NOT_EDITED, f"{self._path} is laid out in a way that cannot be edited safely.", remedy
        )


def _fields(node: Node) -> dict[str, Node]:
    """Return the values of a mapping by their keys. Any other kind of node has no fields."""
    return {str(key.value): value for key, value in node.value} if isinstance(node, MappingNode) else {}


def _has_our_id(row: Node) -> bool:
    fields = _fields(row)
    return "id" in fields and fields["id"].value == ROW_ID


def _rows(entry: Node) -> list[Node]:
    """Return the rows that an entry inserts. An entry that changes a row, as a plugin manager's does, is one itself."""
    inserted = _fields(entry).get("insert")
    return inserted.value if isinstance(inserted, SequenceNode) else [entry]


def _our_rows(entry: Node) -> list[Node]:
    return list(filter(_has_our_id, _rows(entry)))


def _has_only_our_rows(entry: Node) -> bool:
    rows = _rows(entry)
    return bool(rows) and all(map(_has_our_id, rows))


def _is_our_condition(disabled: object) -> bool:
    """Return whether a row's `disabled` value is the condition that we write."""
    return "cordis.entry" in str(disabled)


def is_switched_off(disabled: object) -> bool:
    """Return whether a row's `disabled` value means that the user has switched the row off.

    Every value counts as that, except `false` and our own condition.
    """
    return str(disabled).lower() != "false" and not _is_our_condition(disabled)


def _comparable(node: Node) -> object:
    """Return the node's content as plain lists and tuples, for comparing the file before and after an edit.

    The `disabled` field of our own row is left out, because an edit may change it.
    """
    if isinstance(node, MappingNode):
        pairs = node.value
        if _has_our_id(node):
            pairs = [(key, value) for key, value in pairs if key.value != "disabled"]
        return [(_comparable(key), _comparable(value)) for key, value in pairs]
    if isinstance(node, ScalarNode):
        return (str(node.tag), node.value)
    return [_comparable(item) for item in node.value]
