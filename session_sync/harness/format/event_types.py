"""This module lists the event types that harness 0.2.1 loads.

The harness refuses a log with an event of any other type, unless the event is marked ignorable.
"""

_NAMES_BY_PREFIX = {
    "agent": "inbox/spliced",
    "agent-preset": "selected",
    "approval": "asked decided policy",
    "assistant": "attempt message",
    "command": "done run",
    "compaction": "end prune start summary",
    "deliverables": "presented",
    "developer": "message",
    "feedback": "message-delete message-put record",
    "goal": "change",
    "hook": "invoked result",
    "image": "offload",
    "job": "registered settled",
    "llm": "retry retry-started",
    "model": "selection",
    "permission": "preset",
    "plan": "mode",
    "request": "context header",
    "sandbox": "mode",
    "schedule": "change",
    "session": "end-seed title title-llm-request",
    "session-log-deepseek": "delivery-accepted",
    "step": "end start",
    "subagent": "catalog descriptor model-selection-policy",
    "system": "message",
    "team": "member message/delivered message/queued task",
    "todo": "write",
    "tool": "call ptc-dispatch ptc-dispatch-start result",
    "tool-workflow": "agent-end agent-start run-end run-start",
    "turn": "end start",
    "user": "message",
    "web": "deepseek-search-llm-request",
    "working-directory": "change",
    "workspace": "changes",
}
# These events are choices of the user that stay valid when they are written again after other turns.
CHOICE_TYPES = frozenset({"model/selection", "plan/mode", "goal/change"})
# These events record what a user does between turns.
USER_ACTION_TYPES = CHOICE_TYPES | {
    "compaction/end",
    "subagent/catalog",
    *(f"feedback/{name}" for name in _NAMES_BY_PREFIX["feedback"].split()),
}
KNOWN_TYPES = frozenset(f"{prefix}/{name}" for prefix, names in _NAMES_BY_PREFIX.items() for name in names.split())
# Every harness that we sync knows the basic types. The oldest, 0.1.5, lacks those that are subtracted here.
# A log's summary lists the types in the log that are not basic.
BASIC_TYPES = KNOWN_TYPES - {
    "developer/message",
    "image/offload",
    "job/registered",
    "job/settled",
    "working-directory/change",
    "workspace/changes",
}
# This event is our own, and the harness skips it. It names the new workspace where a message cannot be added.
MOVED_EVENT = "session-sync/moved"
# In a share, this event replaces a row that viewers are not sent.
WITHHELD_EVENT = "withheld"
