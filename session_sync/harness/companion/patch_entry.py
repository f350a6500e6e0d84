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
from session_sync.i18n.messages import Text, tr
from session_sync.system.files import read_if_present, write_file

# Up to harness 0.1.5, a module that cannot be found stops the harness from starting. That happens when our folder is
# gone, and in releases before 0.1.2, which look for the module beside the profile. Our row therefore has a condition
# as its `disabled` value, which switches the row off in those cases.
_MODULE_URL = "new URL(ctx[Symbol.for('cordis.entry')].options.name, baseUrl)"
_IS_MISSING = f"try {{ !process.getBuiltinModule('fs').existsSync({_MODULE_URL}) }} catch {{ false }}"
_CONDITION = f'!!js "{_IS_MISSING}"'
_ENTRY = f"{{insert: [{{id: {ROW_ID}, name: ./{FOLDER_NAME}/{ENTRY_MODULE}, disabled: {_CONDITION}}}]}}"
_DELETE_IT_YOURSELF = tr("Delete the entry with the id {entry_id} yourself, then run this again.", entry_id=ROW_ID)
# A comment may be in another encoding than UTF-8. While the file is edited, a private-use character stands in for each
# byte that could not be decoded.
_STAND_INS = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}


class PatchFile:
    """This class adds, updates or removes the entry in a patch file that makes the harness load the companion.

    A patch file is a YAML list of *entries*. An entry holds *rows*, which configure one plugin each. "Our" entry and
    row are the companion's. *Our condition* is an expression in our row's `disabled` field. It switches the row off if
    the companion's files are missing, so that the harness can still start.

    The file is edited as text, so that the user's layout and comments survive. `_root` and `_entries` are the parsed
    YAML nodes, which know their positions in that text. The edits stay in memory until `save` is called.
    """

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()  # The file may be a link into the user's dotfiles.
        data = read_if_present(self._path) or b""
        parse_patch(path, data)  # This raises an error if the file is invalid already.
        # A comment may have bytes that are not UTF-8, which the parser would refuse. A stand-in character takes the
        # place of each such byte until `save`.
        self._original_text = data.decode("utf-8-sig", "surrogateescape").translate(_STAND_INS)
        self._newline = "\r\n" if "\r\n" in self._original_text else "\n"
        # `_our_entry` is what our entry must look like after parsing. `add_entry` checks its edit against it.
        self._our_entry = _comparable(round_trip_yaml().compose(_ENTRY))
        self._set_text(self._original_text)

    @property
    def is_edited(self) -> bool:
        return self._text != self._original_text

    def add_entry(self) -> None:
        """Append our entry to the list of entries."""
        # A flow-style list is written as `[a, b]`, so the new entry goes after the last entry, with a comma.
        if self._root and self._root.flow_style and self._entries:
            end = self._entries[-1].end_mark.index
            text = f"{self._text[:end]}, {_ENTRY}{self._text[end:]}"
        else:
            text = self._text_with_entry_on_new_line()
        expected = [*map(_comparable, self._entries), self._our_entry]
        self._apply_edit(text, expected, tr("Add this line yourself: {line}", line=f"- {_ENTRY}"))

    def update_entry(self, *, switch_on: bool) -> None:
        """Set the `disabled` field of the companion's rows to `_CONDITION`, an expression that the harness evaluates.

        A row from an older release has no `disabled` field, and gets one. The harness's plugin manager may have written
        `disabled: false` over the condition, and that is replaced. Any other value means that the user switched the
        companion off, and stays unless `switch_on` is set.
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
            elif "name" in fields:  # Only the row that loads the companion has a name.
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
            # Restore the bytes that were not valid UTF-8, for which stand-in characters were used while editing.
            text = self._text.translate({stand_in: byte for byte, stand_in in _STAND_INS.items()})
            write_file(self._path, text.encode(errors="surrogateescape"), mode=mode)

    def _text_with_entry_on_new_line(self) -> str:
        """Return the text with our entry added as its last line, in the form `- ENTRY`.

        This suits a file whose entries begin with dashes, a file with only the empty list `[]`, and a file with no
        list.
        """
        text = self._text
        indent = ""
        if self._root and self._root.flow_style:
            # The brackets of the empty list are dropped, and any comment between them is kept.
            start, end = self._root.start_mark.index, self._root.end_mark.index
            text = text[:start] + text[start + 1 : end - 1].strip(" ") + text[end:]
        elif self._root:
            # YAML requires the new dash to line up with the existing ones.
            indent = " " * self._root.start_mark.column
        if not text.strip():
            text = ""
        elif not text.endswith("\n"):
            text += self._newline
        return f"{text}{indent}- {_ENTRY}{self._newline}"

    def _with_condition_added(self, text: str, row: Node) -> str:
        """Return the text with our condition added to a row that has a `name` field and no `disabled` field."""
        # A flow-style row, `{a: b}`, gets the field after its name. A row with one field on each line gets it first.
        if getattr(row, "flow_style", False):
            end = self._end_of(_fields(row)["name"])
            return f"{text[:end]}, disabled: {_CONDITION}{text[end:]}"
        # `row.value` is the list of (key, value) nodes, and a `start_mark` is the position of a node in the text.
        first_key = row.value[0][0].start_mark
        indent = " " * first_key.column
        return f"{text[: first_key.index]}disabled: {_CONDITION}{self._newline}{indent}{text[first_key.index :]}"

    def _remove_entries(self, entries: list[Node]) -> None:
        """Cut the entries out of the text, each with its list marker or its comma."""
        text = self._text
        remaining = [entry for entry in self._entries if entry not in entries]
        is_flow_list = self._root and self._root.flow_style  # A flow list is written as `[a, b]`, without dashes.
        # Cutting from the end keeps the positions of the earlier entries valid.
        for entry in reversed(entries):
            before = text[: entry.start_mark.index]
            after = text[self._end_of(entry) :]
            # The first entry of a flow list is cut with the comma after it, and any other with the comma before it.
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

    def _apply_edit(self, text: str, expected_entries: list[object], remedy: Text) -> None:
        """Make `text` the current content, and check that it is a valid patch file with exactly the expected entries.

        A bad patch file stops the harness from starting. So a failed check raises a `UserError`, whose `remedy` tells
        the user how to make the edit by hand.
        """
        try:
            parse_patch(self._path, text.encode())
        except UserError:
            raise self._cannot_edit(remedy) from None
        self._set_text(text)
        if not self._root or list(map(_comparable, self._entries)) != expected_entries:
            raise self._cannot_edit(remedy)

    def _end_of(self, node: Node) -> int:
        """Return the position in the text just after the node's last character.

        For a mapping or a list without brackets, the parser's end position lies after any comments and line breaks that
        follow. The end of such a node's last value is used instead.
        """
        if isinstance(node, ScalarNode) or getattr(node, "flow_style", False):
            return len(self._text[: node.end_mark.index].rstrip())
        last_value = node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1]
        return self._end_of(last_value)

    def _cannot_edit(self, remedy: Text) -> UserError:
        """Return the error for an edit that failed. `remedy` tells the user how to make the edit by hand."""
        message = tr("{file} is laid out in a way that cannot be edited safely.", file=self._path)
        return UserError(Code.PATCH_NOT_EDITED, message, remedy)


def _fields(node: Node) -> dict[str, Node]:
    """Return the values of a YAML mapping node by their keys. Any other kind of node has no fields."""
    return {str(key.value): value for key, value in node.value} if isinstance(node, MappingNode) else {}


def _has_our_id(row: Node) -> bool:
    """Return whether this YAML node, a plugin's configuration in a patch file, has the companion's id."""
    fields = _fields(row)
    return "id" in fields and fields["id"].value == ROW_ID


def _rows(entry: Node) -> list[Node]:
    """Return the rows in one entry of a patch file. A row is a YAML mapping that configures one plugin.

    An entry that adds plugins lists their rows under `insert`. Any other entry changes a plugin, and is itself the row.
    """
    inserted = _fields(entry).get("insert")
    return inserted.value if isinstance(inserted, SequenceNode) else [entry]


def _our_rows(entry: Node) -> list[Node]:
    """Return the plugin configurations (rows) in one entry of a patch file that have the companion's id."""
    return list(filter(_has_our_id, _rows(entry)))


def _has_only_our_rows(entry: Node) -> bool:
    """Return whether an entry of a patch file configures the companion and no other plugin."""
    rows = _rows(entry)
    return bool(rows) and all(map(_has_our_id, rows))


def _is_our_condition(disabled: object) -> bool:
    """Return whether a `disabled` value in a patch file is the expression that session-sync writes there.

    That expression switches the companion off if its files are missing. It is recognised by a name that it contains.
    """
    return "cordis.entry" in str(disabled)


def is_switched_off(disabled: object) -> bool:
    """Return whether the companion's `disabled` value in a patch file means that the user has switched it off.

    Every value means that, except `false` and the expression that session-sync writes there itself.
    """
    return str(disabled).lower() != "false" and not _is_our_condition(disabled)


def _comparable(node: Node) -> object:
    """Return a YAML node's content as plain lists and tuples, for comparing the file before and after an edit.

    The companion's own `disabled` field is left out, because an edit may change that field on purpose.
    """
    if isinstance(node, MappingNode):
        pairs = node.value
        if _has_our_id(node):
            pairs = [(key, value) for key, value in pairs if key.value != "disabled"]
        return [(_comparable(key), _comparable(value)) for key, value in pairs]
    if isinstance(node, ScalarNode):
        return (str(node.tag), node.value)
    return [_comparable(item) for item in node.value]
