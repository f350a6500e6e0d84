"""Lays out the dialogs that are more than a command's output. Each function is an action that begins with `page`."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from session_sync.actions.hook import after_a_change
from session_sync.actions.sessions.add import sessions_a_rule_would_add, sessions_added_by_rule
from session_sync.actions.sessions.named import find_named_sessions
from session_sync.actions.sessions.transfers import transfers_of
from session_sync.actions.setup.encryption import current_key
from session_sync.cli.page.buttons import opens, runs, switch
from session_sync.cli.page.model import Action, Button, Dialog, Download, Mark, Outcome, Row
from session_sync.cli.page.running import run_command
from session_sync.cli.page.sharing import share_dialog
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import UserError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, tr, tr_plural
from session_sync.local.health import health_file
from session_sync.machine.machine import Machine
from session_sync.machine.rule_scope import can_cover_project
from session_sync.security.credentials import mask_secrets
from session_sync.system.files import real_path
from session_sync.text import formatting
from session_sync.transcript.items import Item


def history(machine: Machine, session_id: str) -> Outcome:
    def what(direction: str, result: str) -> Text:
        return tr("conflict") if result == "conflict" else {"push": tr("sent"), "pull": tr("received")}[direction]

    table = [
        (formatting.local_time(each.at), each.host, what(each.direction, each.result))
        for each in transfers_of(machine, session_id)
    ]
    if not table:
        return _showing(Row(tr("Nothing has been sent yet.")))
    return _showing(Row(table=((tr("Time"), tr("Computer"), tr("What")), *table), has_header=True))


def stop(machine: Machine, text: str) -> Outcome:
    [session] = find_named_sessions(machine, [text])
    rows = [
        Row(
            tr(
                "{title} stops syncing on every computer, and leaves the repository.",
                title=formatting.quoted(session.title),
            )
        ),
        Row(
            tr("Each computer keeps its copy. The repository's old commits keep one too, unless you erase them."),
            style="dim",
        ),
    ]
    purge = runs(tr("Stop and erase…"), "remove", "--purge", "--", session.id, confirm_label=tr("Erase"))
    remove = Button(tr("Stop syncing"), Action((("remove", "--", session.id),)), is_primary=True)
    return Outcome(dialog=Dialog(rows, (purge, remove), tr("Stop syncing")))


def rules(machine: Machine, session_id: str) -> Outcome:
    followed = machine.load_selection().rules
    log = machine.logs.find(session_id)
    rows = []
    for folder in dict.fromkeys([*([real_path(log.cwd)] if log and log.cwd else []), "", *followed]):
        label = _rule_label(folder)
        change = opens("", "end-rule" if folder in followed else "start-rule", folder)
        rows.append(Row(label, buttons=(switch(label, change, is_on=folder in followed),)))
    return Outcome(dialog=Dialog(rows, title=tr("Sync by rule"), is_live=True))


def start_rule(machine: Machine, folder: str) -> Outcome:
    count = len(sessions_a_rule_would_add(machine, folder))
    rows = [
        Row(
            tr_plural(
                "This uploads {count} session now, and each new one after its first turn.",
                "This uploads {count} sessions now, and each new one after its first turn.",
                count,
            )
        ),
        Row(
            tr("That includes subfolders, and the project's other worktrees.") if can_cover_project(folder) else "",
            style="dim",
        ),
    ]
    action = Action((("add", "--follow", f"--workspace={folder}" if folder else "--all"),), is_quiet=True)
    agree = Button(tr("Sync all"), action, is_primary=True)
    return Outcome(dialog=Dialog([row for row in rows if row.text], (agree,), _rule_label(folder)))


def end_rule(machine: Machine, folder: str) -> Outcome:
    added = sessions_added_by_rule(machine, folder)
    unfollow = ("unfollow", "--", folder) if folder else ("unfollow", "--all")
    rows = [Row(tr("New sessions then stay on this computer until you add them."))]
    choices = [Button(tr("End the rule"), Action((unfollow,), is_quiet=True), is_primary=True)]
    if added:
        text = tr_plural(
            "The {count} session that it has added goes on syncing, unless you stop that on every computer too.",
            "The {count} sessions that it has added go on syncing, unless you stop that on every computer too.",
            len(added),
        )
        rows.append(Row(text))
        choices.insert(
            0, Button(tr("End it, and stop syncing them"), Action((unfollow, ("remove", "--", *added)), is_quiet=True))
        )
    return Outcome(dialog=Dialog(rows, tuple(choices), tr("End the rule")))


def key(machine: Machine) -> Outcome:
    row = Row(tr("Whoever has this key and the repository can read your sessions."), code=current_key(machine).text)
    health = health_file(machine.folders).load()
    is_outdated = health and health.failure and health.failure.code == Code.KEY_WRONG
    rows = [Row(tr("This key no longer opens the repository."), mark=Mark.ATTENTION), row] if is_outdated else [row]
    return Outcome(dialog=Dialog(rows, title=tr("The repository's key")))


def share(machine: Machine, session_id: str) -> Outcome:
    return Outcome(dialog=share_dialog(machine, session_id))


def side(_: Machine, session_id: str, subagent: str, shared_turns: str, own_turns: str, where: str) -> Outcome:
    """Show one side's own turns, which are those of `subagent` if it is given."""
    # One more turn is asked for, in case the side has an open one. A subagent may have been started in any turn.
    turns = "" if subagent else f"--last={int(own_turns) + 1}"
    items: list[Item] = _data_of("show", "--json", *filter(None, [turns, where]), "--", session_id)["items"]
    if subagent:
        items = _conversation_of(subagent, items)
    first = next(
        (index for index, item in enumerate(items) if item.kind == "turn" and item.turn > int(shared_turns)), 0
    )
    return _showing(*map(_row_of_item, items[first:]))


def export(machine: Machine, session_id: str, *options: str) -> Outcome:
    name = _file_name(machine, session_id, ".share")
    with tempfile.TemporaryDirectory() as folder:
        try:
            file_key = _data_of("share", "export", *options, "--", session_id, f"{folder}/{name}")["key"]
        except UserError as error:
            if error.code != Code.SECRET:
                raise
            again = ("page", "export", session_id, "--reveal")
            reveal = Button(tr("It is no secret: download"), Action((again,), confirm_label=tr("Download")))
            advice = Row(tr("If it is one, fork the session before that turn, and share the fork."), style="dim")
            return Outcome(dialog=Dialog([Row(error.message), advice], (reveal,)))
        download = Download(name, Path(folder, name).read_bytes())
    read = own_command("share", "read", name, "--key", file_key)
    row = Row(tr("Send the file. Send this command separately, because it contains the key:"), code=read.line)
    return Outcome(dialog=Dialog([row], title=tr("Share file")), download=download)


def saved_page(machine: Machine, session_id: str) -> Outcome:
    name = _file_name(machine, session_id, ".html")
    with tempfile.TemporaryDirectory() as folder:
        _data_of("show", f"--html={folder}/{name}", "--", session_id)
        return Outcome(download=Download(name, Path(folder, name).read_bytes()))


def retry(machine: Machine) -> Outcome:
    """Sync and serve the shares again. The page's status then shows whether that has worked."""
    after_a_change(machine.folders, lambda _: "")
    return Outcome()


DIALOGS: dict[str, Callable[..., Outcome]] = {
    function.__name__.replace("_", "-"): function
    for function in (history, stop, rules, start_rule, end_rule, key, share, side, export, saved_page, retry)
}


def _showing(*rows: Row) -> Outcome:
    return Outcome(dialog=Dialog(list(rows)))


def _rule_label(folder: str) -> Text:
    if not folder:
        return tr("Sync new sessions in every workspace")
    return tr("Sync new sessions in {project}", project=formatting.path(folder))


def _data_of(*arguments: str) -> dict[str, Any]:
    """Run a command, and return what it would print as JSON. Raise its error, if it has one."""
    result = run_command(arguments)
    assert isinstance(result.data, dict)
    if error := result.data.get("error"):
        raise UserError(error["code"], error["message"], error["remedy"])
    return result.data


def _file_name(machine: Machine, session_id: str, suffix: str) -> str:
    log = machine.logs.find(session_id)
    title = mask_secrets(log.summary.tail.facts.title) if log else ""
    return (re.sub(r"\W+", "-", title).strip("-")[:60] or "session") + suffix


def _conversation_of(subagent: str, items: list[Item]) -> list[Item]:
    """Return the items of the subagent with this id, however deep it is nested among `items`."""
    for item in items:
        is_wanted = item.kind == "subagent" and item.arguments == subagent
        if found := item.items if is_wanted else _conversation_of(subagent, item.items):
            return found
    return []


def _row_of_item(item: Item) -> Row:
    """Return one entry of a transcript. Tool calls, reasoning and subagents are folded."""
    match item.kind:
        case "user":
            return Row(item.text, style="strong")
        case "assistant":
            return Row(item.text)
        case "turn":
            return Row(item.text, style="heading")
        case "tool":
            return Row(item.label, style="dim", folded=(Row(item.arguments), Row(item.text)))
        case "reasoning":
            return Row(tr("Reasoning"), style="dim", folded=(Row(item.text),))
    details = [Row(item.detail)] if item.detail else []
    return Row(item.text, style="dim", folded=(*details, *map(_row_of_item, item.items)))
