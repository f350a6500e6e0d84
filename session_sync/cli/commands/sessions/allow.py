"""The `allow` command lets a session sync although the secret check found something in it."""

from session_sync.actions.sessions.allow import findings_to_allow, record_allowance
from session_sync.actions.sessions.named import find_named_sessions
from session_sync.cli.command import (
    ALREADY_DEALT_WITH,
    AllFindings,
    NoSync,
    ShownFinding,
    Yes,
    command,
    confirm,
    confirm_if_terminal,
)
from session_sync.cli.completion import OneSession
from session_sync.cli.execution import CommandContext
from session_sync.cli.output.render import Block, Result
from session_sync.cli.syncing import sync_after_change
from session_sync.i18n.messages import tr
from session_sync.machine.machine import Machine
from session_sync.text import formatting


@command
def allow(
    context: CommandContext,
    session: OneSession,
    everything: AllFindings = False,
    yes: Yes = False,
    no_sync: NoSync = False,
    finding: ShownFinding = None,
) -> Result:
    """Allows the suspected secret that `status` shows, on every machine. Another secret holds the session again."""
    machine = Machine(context.folders)
    [picked] = find_named_sessions(machine, [session])
    findings, was_shown = findings_to_allow(machine, picked, everything=everything)
    if finding is not None and [each.fingerprint for each in findings] != [finding]:
        return Result({"allowed": []}, errors=[ALREADY_DEALT_WITH])
    if not findings:
        return Result({"allowed": []}, [tr("Nothing in {session} is being held back.", session=picked.name)])
    descriptions = [finding.described for finding in findings]
    secrets = formatting.listed(descriptions)
    # The user must know what is about to be sent. Ask first, unless `status` has shown the finding. A script may
    # allow a single finding by itself, and needs `--yes` for several.
    if not was_shown:
        question = tr(
            "This lets {session} be uploaded although it contains: {secrets}.", session=picked.name, secrets=secrets
        )
        if len(findings) > 1:
            confirm(question, yes=yes)
        else:
            confirm_if_terminal(question, yes=yes)
    record_allowance(machine, picked.id, findings)
    lead: list[Block] = [tr("Allowed in {session}: {secrets}.", session=picked.name, secrets=secrets)]
    result, _ = sync_after_change(context, lead, no_sync=no_sync, about=[picked.id], allowed=descriptions)
    return result
