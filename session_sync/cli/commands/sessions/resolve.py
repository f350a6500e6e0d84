"""`resolve`."""

from session_sync import words
from session_sync.actions.sessions.resolve import resolve as keep_both
from session_sync.cli.command import command
from session_sync.cli.execution import Run
from session_sync.cli.output.render import Block, Result, Table
from session_sync.cli.syncing import then_sync
from session_sync.engine.apply.salvage import Salvaged
from session_sync.machine.machine import Machine


@command
def resolve(run: Run, session: str) -> Result:
    """The session follows the repository, and this machine's turns become a new session.

    On another machine it makes the new session out of the uploaded conflict copy, for when the
    machine that made the copy is gone. A damaged log is rebuilt from what can be read of it.
    """
    machine = Machine(run.folders, run.progress)
    kept = keep_both(machine, session)
    if isinstance(kept, Salvaged):
        lost = [f"{words.count(kept.lost_turns, 'later turn')} could not be kept in it."] if kept.lost_turns else []
        repaired = f"Rebuilt the log, with {words.count(kept.turns, 'turn')}."
        saved = f"The damaged file is kept whole, as {words.path(kept.original)}."
        return then_sync(run, [repaired, *lost, saved], salvaged=kept)[0]
    labels = machine.labels(machine.load_state())
    rows = [
        (labels.of(each.id), f"{each.host or 'the repository'}'s {words.count(each.turns, 'turn')}", each.title)
        for each in kept
    ]
    is_selected = machine.load_selection().has(kept[-1].id)
    others = ". Other machines get them at their next sync." if is_selected else ", on this machine."
    lead: list[Block] = [f"Kept both{others}", Table(rows, indent="  ")]
    return then_sync(run, lead, kept=kept)[0]
