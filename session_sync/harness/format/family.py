"""This module walks a session's family: the session, its subagents, and their subagents."""

from collections.abc import Callable, Iterable

from session_sync.harness.format.history import Summary


def walk_family(
    session_id: str, read: Callable[[str, str | None], Iterable[Summary | None]], *, inherited: bool = False
) -> None:
    """Call `read(log_id, parent_id)` once for the session and for each subagent below it, parents first.

    `parent_id` is None for the session itself. `read` does the caller's work, and also tells the walk where to go next:
    it returns a summary for each version of the log, such as the local and the stored version, or None for a missing
    version. The walk visits every subagent that any of these summaries lists.

    With `inherited`, the walk also visits the subagents in the turns that a fork copied from its source.
    """
    family: list[tuple[str, str | None]] = [(session_id, None)]
    queued_ids = {session_id}
    for log_id, parent in family:  # The list grows as children are found.
        for log in filter(None, read(log_id, parent)):
            children = [child for child in log.children(inherited=inherited) if child not in queued_ids]
            queued_ids.update(children)
            family += [(child, log_id) for child in children]
