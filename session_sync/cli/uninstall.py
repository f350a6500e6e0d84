"""`uninstall`."""

from contextlib import suppress

from session_sync.cli import words
from session_sync.cli.command import Yes, command, confirm
from session_sync.cli.execution import Run
from session_sync.cli.render import Result
from session_sync.engine.machine import Machine
from session_sync.engine.overview import overview
from session_sync.errors import Problem
from session_sync.harness.companion_setup import remove_companion
from session_sync.local.settings import Settings
from session_sync.schedule import manage
from session_sync.share.authority import live_shares
from session_sync.share.serve import serve

_WAIT_FOR_OTHER_RUN_SECONDS = 30


@command
def uninstall(run: Run, yes: Yes = False) -> Result:
    """Sessions and the repository stay as they are, and other machines go on syncing."""
    folders, unsent = run.folders, ""
    machine = Machine(folders, settings=Settings())
    # Files that cannot be read are one more reason to uninstall.
    with suppress(Problem):
        machine = Machine(folders)
        seen = overview(machine, machine.load_state())
        unsent += f" It has not sent {words.count(seen.unsent_turns, 'turn')} yet." if seen.unsent_turns else ""
        unsent += (
            f" It has not published {words.count(seen.unsent_edits, 'add or removal')}." if seen.unsent_edits else ""
        )
        unsent += "".join(f" {each.message}" for each in seen.warnings)
    # Without its key and authority, a share's branch could never be taken down.
    if active := [share.id[:8] for share in live_shares(folders.shares)]:
        raise Problem(
            "shares-active",
            f"You still share {words.listed(active)}.",
            f"First run: {words.run('share', 'stop', active[0])}",
        )
    for share_id, failure in serve(machine, wait=_WAIT_FOR_OTHER_RUN_SECONDS).failures.items():
        if failure.code != "authority-unreadable":
            raise Problem(
                "shares-active",
                f"Share {share_id[:8]} has ended, but can still be read on its relay. {failure.message}",
                f"Try again once that is put right. If the relay is gone for good, delete {folders.shares / share_id}",
            )
    confirm(f"This removes the timer, companion, settings, sharing key and state of this machine.{unsent}", yes=yes)
    with folders.one_run(wait=_WAIT_FOR_OTHER_RUN_SECONDS):
        timers, had_companion = manage.remove(folders), remove_companion(machine.home.path)
        folders.erase()
    gone = [*(["timer"] if timers else []), *(["companion"] if had_companion else []), "settings", "state"]
    lines = [f"Removed the {words.listed(gone)}. Your sessions and the repository are as they were."]
    if folders.displaced.exists():
        lines.append(
            f"Displaced rows, damaged logs and files that viewers replaced are kept in {words.path(folders.displaced)}."
        )
    return Result({"removed": gone}, [*lines, "To remove the program too: pipx uninstall session-sync"])
