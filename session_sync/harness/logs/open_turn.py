"""Reads from a log's last rows what its open turn is doing, or whether its last turn was cut off."""

from collections.abc import Iterator
from itertools import chain

from session_sync.harness.format.rows import Rows, parse
from session_sync.model.work import Waiting, Work

_TOOLS_THAT_ASK_THE_USER = ("ask_user_question", "exit_plan_mode")
_MARKERS = (b'"turn/start"', b'"approval/', b'"tool/call"', b'"tool/result"')


def work_in(tail: Iterator[Rows]) -> Work:
    """Describe the open turn in a log's tail: when it began, or since when it has been waiting for the user."""
    started = 0
    # These map the id of each approval, and the seq of each question, that has no answer yet to its wait.
    waits: dict[object, Work] = {}
    for row in chain.from_iterable(tail):
        # Searching the bytes first saves parsing most rows.
        if not any(marker in row for marker in _MARKERS):
            continue
        event = parse(row)
        data, time = event["data"], max(event["time"], 0)
        match event["type"]:
            case "turn/start":
                started = time
            case "approval/asked":
                waits[str(data.get("id"))] = Work(time, Waiting.APPROVAL)
            case "approval/decided":
                waits.pop(str(data.get("id")), None)
            case "tool/call" if data.get("name") in _TOOLS_THAT_ASK_THE_USER:
                waits[event["seq"]] = Work(time, Waiting.ANSWER)
            case "tool/result":
                # A result names the row of its call.
                for call_seq in event.get("sourceEventSeqs") or ():
                    waits.pop(call_seq if isinstance(call_seq, int) else None, None)
    return next(iter(waits.values()), Work(started))


def is_interruption(turn_end: bytes) -> bool:
    """Tell whether a `turn/end` row was written on resuming a session whose harness had been killed in that turn."""
    reason = parse(turn_end)["data"].get("reason")
    return isinstance(reason, dict) and reason.get("kind") == "interrupted"
