"""The event types that harness 0.2.1 loads. It refuses a log with any other, unless marked ignorable."""

_FAMILIES = {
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
# What a user does between turns. Those of the first kind can be done again after other turns.
CHOICES = frozenset({"model/selection", "plan/mode", "goal/change"})
ACTS = CHOICES | {"compaction/end", "subagent/catalog", *(f"feedback/{name}" for name in _FAMILIES["feedback"].split())}
KNOWN_TYPES = frozenset(f"{family}/{name}" for family, names in _FAMILIES.items() for name in names.split())
# Harness 0.1.5, the oldest that we sync, lacks these. A log's summary lists all that it has beyond the basic ones.
BASIC_TYPES = KNOWN_TYPES - {
    "developer/message",
    "image/offload",
    "job/registered",
    "job/settled",
    "working-directory/change",
    "workspace/changes",
}
# Our own event, which the harness skips. It names the new workspace where a message cannot be added.
MOVED_EVENT = "session-sync/moved"
# This one stands in a share for a row that viewers are not sent.
WITHHELD_EVENT = "withheld"
