"""This module holds the one table of message sources, which transcripts, search and sharing all use.

The harness writes everything that the model reads as a message. The message's `source` says who really sent it.
"""

from enum import Enum, auto
from typing import Any

from msgspec import Struct

from session_sync.i18n.messages import Text, tr

NOTICE_SOURCE = "plugin:session-sync"
WITHHELD_SOURCE = "plugin:withheld"
RUNTIME_CONTEXT = "runtime-context"
COMPACTION = "compact-checkpoint"


class Role(Enum):
    """A role says how the messages of a source are shown and shared."""

    CONVERSATION = auto()
    """A person, an agent or a tool wrote the message. It is shown, searched and shared."""
    NOTICE = auto()
    """The message was written by session-sync. Its summary is shown, and it is shared."""
    HOUSEKEEPING = auto()
    """The harness says something about this session. Only a copy that will be resumed needs the message."""
    PRIVATE = auto()
    """The message may hold text from the user's files, settings or other sessions. It is never shared."""


class MessageSource(Struct, frozen=True):
    """A message source describes one kind of sender."""

    role: Role
    speaker: Text = ""
    """The name that a transcript gives the sender. It is empty for the user, the model and tools."""


SOURCES = {
    "user": MessageSource(Role.CONVERSATION),
    "model": MessageSource(Role.CONVERSATION),
    "tool": MessageSource(Role.CONVERSATION),
    "user-question-reply": MessageSource(Role.CONVERSATION, tr("User, answering a question")),
    "schedule": MessageSource(Role.CONVERSATION, tr("Schedule")),
    "goal": MessageSource(Role.CONVERSATION, tr("Goal")),
    "tool-jobs": MessageSource(Role.CONVERSATION, tr("Background job")),
    "agent-message": MessageSource(Role.CONVERSATION, tr("Agent")),
    "coordinator": MessageSource(Role.CONVERSATION, tr("Agent")),
    "subagent-report": MessageSource(Role.CONVERSATION, tr("Subagent")),
    "subagent-settled": MessageSource(Role.CONVERSATION, tr("Subagent")),
    "team-message": MessageSource(Role.CONVERSATION, tr("Teammate")),
    "webhook": MessageSource(Role.CONVERSATION, tr("Webhook")),
    **dict.fromkeys((NOTICE_SOURCE, WITHHELD_SOURCE), MessageSource(Role.NOTICE)),
    **dict.fromkeys(
        (
            *(RUNTIME_CONTEXT, COMPACTION, "compact-basic", "working-directory", "plan-mode", "model-selection"),
            *("user-approval", "time-context", "tool-goal", "tool-registry"),
        ),
        MessageSource(Role.HOUSEKEEPING),
    ),
    **dict.fromkeys(
        (
            *("system-prompt", "agent-instructions", "skill-catalog", "skill-invocation", "session-reference"),
            *("tmux-context", "cordis-host-runner", "tool-cordis", "hooks-codex", "hooks-claude-code"),
            # These repeat a tool's arguments, the images that a program has read, and the first prompt.
            *("repeat-tool-reminder", "ptc-mode", "dsh-session-title-llm"),
        ),
        MessageSource(Role.PRIVATE),
    ),
}
_RENAMED_IN_FORMAT_4 = {
    "compact": COMPACTION,
    "tools-code-mode": "ptc-mode",
    "tools-ptc": "ptc-mode",
    "dsh-compaction-basic": "compact-basic",
    "@deepseek-ai/dsh-system-prompt": RUNTIME_CONTEXT,
}


def source_kind(kind: object, plugin: object = None) -> str:
    """Return one name for the sender of a message, whichever session format the message is in.

    `kind` and `plugin` are the fields of the message's `source`. Format 4 names the sender in `kind`. Format 3 gives
    most senders the kind "plugin", and names them in `plugin`, some by an older name. The result is the format 4 name,
    which `SOURCES` uses as its key.
    """
    if kind == "plugin":
        return _RENAMED_IN_FORMAT_4.get(str(plugin), str(plugin))
    return str(kind)


def kind_of_message(message: dict[str, Any]) -> str:
    """Return the name of a parsed message's sender, such as "user", for looking it up in `SOURCES`."""
    return source_kind(message["source"]["kind"], message["source"].get("plugin"))
