"""A session and its subagents."""

from collections.abc import Callable, Iterable

from session_sync.harness.format.history import Summary


def walk_family(
    session_id: str, read: Callable[[str, str | None], Iterable[Summary | None]], *, inherited: bool = False
) -> None:
    """Calls `read` once with each log's id and its parent's, parents first. It answers with the versions there are."""
    family: list[tuple[str, str | None]] = [(session_id, None)]
    known = {session_id}
    for log_id, parent in family:  # Grows as children are found.
        for log in filter(None, read(log_id, parent)):
            children = [child for child in log.children(inherited=inherited) if child not in known]
            known.update(children)
            family += [(child, log_id) for child in children]
