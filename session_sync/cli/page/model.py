"""Defines what the web page is given to draw. The page adds no wording and no button of its own."""

from enum import StrEnum, auto
from typing import Literal

from msgspec import Struct

from session_sync.i18n.messages import Text
from session_sync.model.work import Split

Arguments = tuple[str, ...]


class Mark(StrEnum):
    """A mark is a state that the page shows as a small icon. Each has a shape of its own."""

    SYNCED = auto()
    SHARED = auto()
    WORKING = auto()
    SENDING = auto()
    UNSENT = auto()
    OFFLINE = auto()
    WAITING = auto()
    ELSEWHERE = auto()
    HELD = auto()
    ATTENTION = auto()
    OFF = auto()


class Action(Struct, frozen=True, omit_defaults=True):
    """An action is what a button does. The web host signs it, so the page can ask only for what it was offered."""

    commands: tuple[Arguments, ...]
    """The commands of session-sync to run, until one fails. One that begins with `page` names one of `dialogs.py`."""
    takes: Literal["", "word", "folder", "token", "key"] = ""
    """What the page adds. A word or a folder becomes the last argument, and a token or a key becomes a variable."""
    is_quiet: bool = False
    """Whether the page shows the effect anyway, so that only problems need to be reported."""
    confirm_label: Text = ""
    """The label of the button with which the user agrees, if the command asks."""


class Field(Struct, frozen=True, omit_defaults=True):
    """A field is a line of input in front of a button."""

    label: Text
    is_secret: bool = False
    suggestions: tuple[str, ...] = ()


class Button(Struct, frozen=True, omit_defaults=True):
    label: Text
    action: Action | None = None
    field: Field | None = None
    opens_dialog: bool = False
    """Whether the action only fetches a dialog, which the page then opens before the content has arrived."""
    opens_session: str = ""
    opens_settings: bool = False
    dismisses: bool = False
    is_on: bool | None = None
    """If this is given, the button is a switch."""
    is_primary: bool = False
    icon: str = ""


class Row(Struct, frozen=True, omit_defaults=True):
    """A row is a text with the lines below it, and the buttons beside it."""

    text: Text = ""
    details: tuple[Text, ...] = ()
    buttons: tuple[Button, ...] = ()
    mark: Mark | None = None
    code: str = ""
    """A command or a key, which is shown with a button that copies it."""
    table: tuple[tuple[Text, ...], ...] = ()
    has_header: bool = False
    style: Literal["", "strong", "dim", "heading"] = ""
    folded: "tuple[Row, ...]" = ()
    """The rows that are shown when the user unfolds this one."""
    sessions: tuple[tuple[str, str], ...] = ()
    """The id and the title of each session that is listed, with its mark, when the user unfolds the row."""


class Notice(Struct, frozen=True, omit_defaults=True):
    """A notice is a message above a session's prompt box. Once it is dismissed, its key is not shown again."""

    rows: tuple[Row, ...]
    key: str = ""
    is_warning: bool = True
    dialog_title: Text = ""
    """If this is given, the notice is also shown as a dialog, because an approval may be hiding the prompt box."""


class Status(Struct, frozen=True, omit_defaults=True):
    """A status is what the page shows for one session, or for syncing as a whole."""

    mark: Mark
    label: Text
    notices: tuple[Notice, ...] = ()
    """The first of these that the user has not dismissed is shown."""
    is_calm: bool = False
    """Whether one of the `LiveStatuses` replaces the mark and the label, while it holds."""


class LiveStatuses(Struct, frozen=True):
    """These are the statuses for what only the web host knows, because it changes faster than a command can run."""

    working: Status
    sending: Status
    unchecked: Notice


class Section(Struct, frozen=True):
    title: Text
    rows: list[Row]


class PageModel(Struct, frozen=True):
    """The page model is the status of this machine, as the page shows it."""

    overall: Status
    selected: list[str]
    sessions: dict[str, Status]
    """The status of each session that does not simply have `usual`."""
    usual: Status
    """The status of the other selected sessions."""
    live: LiveStatuses
    menus: dict[Literal["selected", "unselected"], list[Button]]
    """The entries of a session's menu. Their actions take the session's id."""
    summary: Row
    sections: list[Section]
    splits: list[Split]
    watched: dict[str, list[str]]
    """The files of each settled session. The model is out of date if another program changes one of them."""
    retry_seconds: int
    """How soon the web host should sync again, because something is still to be sent, or 0."""
    valid_until: int
    """The time at which the model is out of date even if no file changes, in milliseconds."""


class Dialog(Struct, frozen=True, omit_defaults=True):
    rows: list[Row]
    buttons: tuple[Button, ...] = ()
    title: Text = ""
    """If this is empty, the dialog has the label of the button that opened it."""
    is_live: bool = False
    """Whether the dialog stays open after its buttons, and is fetched again whenever the status changes."""


class Download(Struct, frozen=True):
    name: str
    content: bytes


class Outcome(Struct, frozen=True, omit_defaults=True):
    """An outcome is what the page shows after an action."""

    toast: Text = ""
    dialog: Dialog | None = None
    download: Download | None = None
