"""Lists the events and fields that are known to be safe for a viewer. Whatever is not listed here is withheld.

Each list of fields is one string, with spaces between the names.
"""

from typing import Any

Json = dict[str, Any]

_STEP = "turn step"
_SHADOWED = "shadowedRange shadowedSeqs shadowedTokenCount"
_COMPACTION = "compactionId sourceCommandId"

# Every viewer is sent these.
CONVERSATION_EVENTS = {
    "turn/start": "turn",
    "turn/end": "turn reason",
    "user/message": "",
    "assistant/message": f"{_STEP} usage interrupted",
    "tool/call": f"{_STEP} callId name arguments",
    "tool/result": _STEP,
}
# A copy also needs these in order to be resumed.
RESUME_EVENTS = {
    "step/start": _STEP,
    "step/end": _STEP,
    "session/end-seed": "inherited",
    "system/message": _STEP,
    "developer/message": f"{_STEP} headerSeq",
    "request/header": "reason startsSeries",
    "request/context": "provider model contextWindow systemPromptUpdate",
    "agent/inbox/spliced": "target start removedCount outcome",
    "todo/write": "todos",
    "plan/mode": "active",
    "goal/change": "kind version operation goal roundsStarted createdAt updatedAt cleared clearedAt",
    "model/selection": "provider model reasoningEffort",
    "compaction/start": f"{_COMPACTION} turn",
    "compaction/summary": f"{_COMPACTION} {_SHADOWED} summary provider model maxTokens usage",
    "compaction/prune": _SHADOWED,
    "compaction/end": f"{_COMPACTION} turn error",
    "working-directory/change": "cwd",
    "permission/preset": "preset",
    "sandbox/mode": "mode source",
    "approval/policy": "policy source",
}
# Only a file has the subagents' logs that these refer to.
SUBAGENT_EVENTS = {
    "subagent/catalog": "version childId childCreatedAt mode label",
    "subagent/descriptor": "version mode provider label agentProvider agentModel agentReasoningEffort toolFilter",
}
MESSAGE_FIELDS = "id role toolCallId isError"
SOURCE_FIELDS = (
    f"kind plugin form summary provider model callId outcome senderSessionId goalId revision round {_COMPACTION}"
)
BLOCKS = {
    "text": "text",
    "reasoning": "text",
    "tool-call": "id name arguments",
    "tool-result": "toolCallId isError",
    "image": "attachment",
    "file": "attachment",
    "tool-addition": "toolName",
    "tool-removal": "toolName",
}
# Any plugin can add a section to the runtime context, so only these sections are sent.
CONTEXT_SECTIONS = {"working-directory:current", "sandbox:policy", "approval:policy", "subagent:delegation"}


def only(data: Json, *field_lists: str) -> Json:
    """Return a copy of `data` with just the named fields. Each field list has names with spaces between them."""
    return {name: data[name] for name in " ".join(field_lists).split() if name in data}
