"""`init`, `config` and `workspace`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from session_sync.cli import words
from session_sync.cli.command import command
from session_sync.cli.execution import Run
from session_sync.cli.render import Block, Result, Table
from session_sync.engine.machine import Machine
from session_sync.engine.placement import comparable
from session_sync.engine.workspaces import local_workspaces
from session_sync.errors import Problem, UsageProblem
from session_sync.git.address import check_branch_name, parse_address
from session_sync.harness.companion import FOLDER_NAME
from session_sync.local.environment import overrides
from session_sync.local.settings import Settings

config = typer.Typer(
    help="Names: " + ", ".join(Settings().values()) + ". Switches take true or false, and timeout is in seconds."
)
workspace = typer.Typer(help="The harness's own workspaces count without being added.")


@command
def init(
    run: Run,
    remote: Annotated[str | None, typer.Argument(help="An SSH or HTTPS address, or a folder.")] = None,
    branch: Annotated[str | None, typer.Option(help="The branch to sync through [default: main].")] = None,
    host: Annotated[str | None, typer.Option(metavar="NAME", help="What other machines call this one.")] = None,
    create: Annotated[bool, typer.Option("--create", help="Make a bare repository in that folder.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Use it although anybody can read it.")] = False,
) -> Result:
    """Checks the remote and saves the settings. With no REMOTE yet, it makes a local repository.

    Run again, it fills a branch that was emptied, and rebuilds a sync.json that cannot be read.
    """
    from session_sync.cli.pick import then_sync
    from session_sync.engine.setup import initialize

    found = initialize(run.folders, run.progress, remote, branch, host, create=create, public=public)
    here = f"{words.count(found.sessions_here, 'session')} in {words.path(found.harness_home)}"
    content = f"has {words.count(found.sessions_there, 'session')}" if found.sessions_there else "is empty"
    access = "but you cannot push to it" if found.read_only else "and you can push to it"
    blocks: list[Block] = [
        f"Connected to {words.path(found.remote)}. The repository {content}, {access}.",
        *([found.read_only.message, found.read_only.remedy] if found.read_only else []),
        *(["Its list of sessions could not be read, and was rebuilt from those it stores."] if found.rebuilt else []),
        f'This machine is "{found.host}", with {here}.',
        *(line for each in found.warnings for line in (each.message, each.remedy)),
    ]
    if found.to_refill:
        lead = [
            *blocks,
            f"Filling it with the {words.count(found.to_refill, 'session')} that you had selected.",
        ]
        return then_sync(run, lead, no_sync=False, connected=found)[0]
    steps = [("Receive its sessions:", "session-sync sync")] if found.sessions_there else []
    steps += [("Pick a session:", "session-sync list"), ("Sync every 5 minutes:", "session-sync schedule install")]
    if not (Path(found.harness_home) / FOLDER_NAME).exists():
        steps.append(("Receive turns while dsh web runs:", "session-sync companion install"))
    blocks += ["Nothing is uploaded until you add it. Whoever can read the repository can read what you add."]
    return Result({"connected": found}, [*blocks, Table(steps, indent="  ")])


@config.command("get")
@command
def config_get(run: Run, name: Annotated[str | None, typer.Argument()] = None) -> Result:
    """Print one setting as it is in effect, or all."""
    values = Settings.load(run.folders.settings_file).in_effect().values()
    if values["remote"]:
        parse_address(values["remote"])  # Refuses, rather than prints, an address with a token in it.
    if name is None:
        return Result(values, [Table([(key, _spelled(value)) for key, value in values.items()])])
    return Result({name: values[_known(name)]}, [_spelled(values[name])])


@config.command("set")
@command
def config_set(run: Run, name: str, value: str) -> Result:
    """Change one setting. An empty value puts a text setting back to its default."""
    if _known(name) == "remote" or (name in ("relay", "public_remote") and value.strip()):
        value = parse_address(value).text
    elif name == "branch":
        check_branch_name(value.strip())
    elif name in ("harness_home", "sessions_root") and value.strip():
        value = _existing_folder(name, value)
    settings = Settings.load(run.folders.settings_file).with_value(name, value)
    settings.save(run.folders.settings_file)
    saved = settings.values()[name]
    note = ["An environment variable overrides it in this shell."] if overrides().get(name, saved) != saved else []
    return Result({name: saved}, [f"{name} is now {_spelled(saved) or 'unset'}.", *note])


@workspace.command("add")
@command
def workspace_add(
    run: Run,
    path: Path,
    name: Annotated[str | None, typer.Option(help="Its name on other machines [default: the folder's].")] = None,
) -> Result:
    """Make a folder the place for a workspace's sessions, even if others have the same name."""
    folder = os.path.realpath(path.expanduser())
    if not os.path.isdir(folder):
        raise Problem("no-such-folder", f"There is no folder {folder}.", "Create it or check the project out first.")
    name = comparable(os.path.basename(folder) if name is None else name)
    if not name:
        raise UsageProblem("bad-name", "The workspace needs a name.", "Give one with --name.")
    settings = Settings.load(run.folders.settings_file)
    settings.workspaces[name] = folder
    settings.save(run.folders.settings_file)
    return Result(
        {"name": name, "path": folder},
        [f'Sessions of workspace "{name}" will arrive in {words.path(folder)}.'],
    )


@workspace.command("list")
@command
def workspace_list(run: Run) -> Result:
    """List the folders that sessions can arrive in."""
    machine = Machine(run.folders)
    found = local_workspaces(machine.settings, machine.registry(), machine.load_state().links)
    table = Table([(each.source, words.path(each.path), each.name) for each in found], ("FROM", "FOLDER", "NAME"))
    return Result({"workspaces": found}, [table if found else "None yet. Add one: session-sync workspace add PATH"])


@workspace.command("remove")
@command
def workspace_remove(run: Run, path: Path) -> Result:
    """Forget a folder that was added, by path or name. Sessions that are in it stay, and go on syncing."""
    folder, settings = os.path.realpath(path.expanduser()), Settings.load(run.folders.settings_file)
    if folder not in settings.workspaces.values():
        folder = settings.workspaces.get(str(path), folder)
    if folder not in settings.workspaces.values():
        raise Problem("unknown-workspace", f"{folder} was never added.", "See: session-sync workspace list")
    settings.workspaces = {name: each for name, each in settings.workspaces.items() if each != folder}
    settings.save(run.folders.settings_file)
    return Result({"removed": folder}, [f"Forgot {words.path(folder)}. Nothing in it was touched."])


def _existing_folder(name: str, text: str) -> str:
    """Taken at its word, a mistyped one would look like a home whose sessions have all been deleted."""
    folder = Path(os.path.abspath(Path(text.strip()).expanduser()))
    if not folder.is_dir():
        raise UsageProblem("bad-setting", f"There is no folder {folder}.", "Name the one that the harness uses.")
    if name == "sessions_root" and (folder / "sessions").is_dir():
        raise UsageProblem("bad-setting", f"{folder} is a home.", f"Its sessions are in {folder / 'sessions'}.")
    if name == "harness_home" and any(folder.glob("--*--")):
        raise UsageProblem("bad-setting", f"{folder} is a folder of sessions.", "Name the home that it lies in.")
    return str(folder)


def _known(name: str) -> str:
    names = Settings().values()
    if name not in names:
        raise UsageProblem("unknown-setting", f'There is no setting "{name}".', f"There are: {', '.join(names)}.")
    return name


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(value)
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
