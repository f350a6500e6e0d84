"""This module walks a session's family: the session, its subagents, and their subagents."""

from collections.abc import Callable, Iterable

from session_sync.harness.format.history import Summary


def walk_family(
    session_id: str, read: Callable[[str, str | None], Iterable[Summary | None]], *, inherited: bool = False
) -> None:
    """Call `read(log_id, parent_id)` once for the session and for each subagent below it, parents first.

    The session's own `parent_id` is None. `read` returns the summaries of the versions of that log, such as the local
    and the stored one, with None for a missing one. The subagents that any version lists are visited. With `inherited`,
    so are those that a fork's source started.
    """
    family: list[tuple[str, str | None]] = [(session_id, None)]
    queued_ids = {session_id}
    for log_id, parent in family:  # The list grows as children are found.
        for log in filter(None, read(log_id, parent)):
            children = [child for child in log.children(inherited=inherited) if child not in queued_ids]
            queued_ids.update(children)
            family += [(child, log_id) for child in children]
