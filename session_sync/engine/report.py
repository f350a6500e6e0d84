"""What a run has to tell. Idle runs build these too, so nothing heavy is imported here."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field

from session_sync.errors import Exit, Problem

NEEDS_USER = ("blocked", "conflict", "held", "damaged")
_SHORT_LENGTH = 8
_GENERATED_ID = re.compile(r"(?:session-)?([0-9a-f]{8})[0-9a-f-]{24,28}")


class Branching(Struct, frozen=True):
    """One side of a conflict."""

    host: str
    turns: int
    time: int
    prompt: str


class Event(Struct, frozen=True, omit_defaults=True):
    kind: Literal[
        "sent", "received", "conflict", "removed", "dropped", "archived", "unarchived", "renamed", "displaced"
    ]
    id: str
    title: str = ""
    label: str = ""
    turns: int | None = None
    """Turns moved; for a session that left the selection, the turns that were never sent."""
    total: int | None = None
    files: int = 0
    host: str = ""
    path: str = ""
    running: bool = False
    sides: tuple[Branching, ...] = ()
    holders: tuple[str, ...] = ()
    """Of a session that left the repository: the machines that have it."""
    behind: tuple[str, ...] = ()
    """Those of them that never got its last turns."""
    again: bool = False
    """The repository had this before, and had lost it."""
    unasked: bool = False
    """It left the selection, and there is no sign that anybody removed it."""

    @property
    def is_warning(self) -> bool:
        """Whether something was left behind, which even a quiet run must say."""
        has_unsent_turns = self.kind in ("dropped", "archived") and self.turns
        return bool(self.kind == "displaced" or (self.behind and not self.again) or has_unsent_turns or self.unasked)


class SessionView(Struct, frozen=True):
    id: str
    label: str
    title: str
    workspace: str
    state: str
    code: str
    detail: str
    turns_here: int
    turns_there: int
    copies: tuple[str, ...]
    missing_files: int
    leaving: str

    @property
    def needs_user(self) -> bool:
        return self.state in NEEDS_USER or bool(self.leaving)

    @property
    def unsent_turns(self) -> int:
        return 0 if self.leaving else max(self.turns_here - self.turns_there, 0)


class Trouble(Struct, frozen=True):
    code: str
    message: str
    remedy: str

    @property
    def is_worth_telling(self) -> bool:
        """As a warning: whether even a quiet run says it, once."""
        return self.code not in ("host-running", "host-refused", "profile-not-synced")

    @classmethod
    def of(cls, problem: Problem) -> "Trouble":
        return cls(problem.code, problem.message, problem.remedy)


class Report(Struct):
    selected: int = 0
    events: list[Event] = field(default_factory=list)
    unsettled: list[SessionView] = field(default_factory=list)
    """Every selected session that is not simply in sync."""
    warnings: list[Trouble] = field(default_factory=list)
    error: Trouble | None = None
    cleaned_up: bool = False
    disabled: bool = False
    is_news: bool = True
    """False when each standing problem has been reported before."""

    @property
    def exit_code(self) -> Exit:
        if self.error:
            return Exit.FAILED
        return Exit.NEEDS_USER if any(view.needs_user for view in self.unsettled) else Exit.DONE


class Labels:
    """The shortest form in which each id can be typed: eight digits, where that is enough."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._uses = Counter(each.removeprefix("session-")[:_SHORT_LENGTH] for each in set(ids))

    def of(self, session_id: str) -> str:
        generated = _GENERATED_ID.fullmatch(session_id)
        return generated[1] if generated and self._uses[generated[1]] <= 1 else session_id
