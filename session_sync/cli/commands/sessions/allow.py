"""`allow`."""

from session_sync.actions.sessions.allow import findings_to_allow, record_allowance
from session_sync.actions.sessions.named import find_picked
from session_sync.cli.command import Everything, NoSync, Yes, command, confirm, confirm_at_a_terminal
from session_sync.cli.completion import OneSession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result
from session_sync.cli.syncing import then_sync
from session_sync.machine.machine import Machine
from session_sync.text import formatting


@command
def allow(
    run: CommandContext, session: OneSession, everything: Everything = False, yes: Yes = False, no_sync: NoSync = False
) -> Result:
    """Applies to the finding that `status` shows, on every machine. Any other holds the session again."""
    machine = Machine(run.folders)
    [picked] = find_picked(machine, [session])
    found, was_shown = findings_to_allow(machine, picked, everything=everything)
    if not found:
        return Result(
            {"allowed": []}, [f"Nothing in {formatting.named(picked.label, picked.title)} is being held back."]
        )
    if not was_shown:
        question = f"This lets out of {picked.label}: {formatting.listed([each.described for each in found])}."
        (confirm if len(found) > 1 else confirm_at_a_terminal)(question, yes=yes)
    record_allowance(machine, picked.id, found)
    lead: list[Block] = [f"Allowed in {picked.label}: {formatting.listed([each.described for each in found])}."]
    return then_sync(run, lead, no_sync=no_sync, about=[picked.id], allowed=[each.described for each in found])[0]
