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
from session_sync.share.authority import ShareFile, share_files

_WAIT_FOR_OTHER_RUN_SECONDS = 30


@command
def uninstall(run: Run, yes: Yes = False) -> Result:
    """Sessions and the repository stay as they are, and other machines go on syncing."""
    folders, unsent = run.folders, ""
    machine = Machine(folders, settings=Settings())
    # Files that cannot be read are one more reason to uninstall.
    with suppress(Problem):
        machine = Machine(folders)
        if turns := overview(machine, machine.load_state()).unsent_turns:
            unsent = f" It has not sent {words.count(turns, 'turn')} yet."
    if active := [file.id[:8] for file in share_files(folders.shares) if _is_active(file)]:
        # Without its key and authority, a share's branch could never be taken down.
        raise Problem(
            "shares-active",
            f"You still share {words.listed(active)}.",
            f"First run: {words.run('share', 'stop', active[0])}",
        )
    confirm(f"This removes the timer, companion, settings, sharing key and state of this machine.{unsent}", yes=yes)
    with folders.one_run(wait=_WAIT_FOR_OTHER_RUN_SECONDS):
        timers, had_companion = manage.remove(folders), remove_companion(machine.home.path)
        folders.erase()
    gone = [*(["timer"] if timers else []), *(["companion"] if had_companion else []), "settings", "state"]
    lines = [f"Removed the {words.listed(gone)}. Your sessions and the repository are as they were."]
    if folders.displaced.exists():
        lines.append(f"Rows that imports displaced are kept in {words.path(folders.displaced)}.")
    return Result({"removed": gone}, [*lines, "To remove the program too: pipx uninstall session-sync"])


def _is_active(file: ShareFile) -> bool:
    with suppress(Problem):
        return not file.load().ended
    return False
