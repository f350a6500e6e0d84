"""Carries out the action of one of the page's buttons, and decides how the page shows the outcome."""

import os

from msgspec import Struct
from msgspec.structs import replace

from session_sync.cli.execution import error_result
from session_sync.cli.output.render import Block, Result
from session_sync.cli.page.buttons import SYNC_NOW
from session_sync.cli.page.dialogs import DIALOGS
from session_sync.cli.page.model import Action, Arguments, Button, Dialog, Outcome, Row
from session_sync.cli.page.notices import diagnostic_rows
from session_sync.cli.page.rows import rows_of
from session_sync.cli.page.running import run_command
from session_sync.cli.syncing import CHANGE_IS_RECORDED
from session_sync.errors.codes import Code
from session_sync.errors.exceptions import Diagnostic, UsageError, UserError, as_user_errors
from session_sync.i18n.messages import sentences, tr
from session_sync.i18n.reader import set_reader_language
from session_sync.local.environment import KEY_VARIABLE, TOKEN_VARIABLE
from session_sync.local.folders import Folders
from session_sync.local.language import language_named
from session_sync.machine.machine import Machine

_MAX_ROWS_IN_A_TOAST = 4


class Request(Struct, frozen=True):
    """A request is an action that the web host has verified, with what the user has entered or chosen for it."""

    action: Action
    value: str = ""
    language: str = ""


def act(folders: Folders, request: Request) -> Outcome:
    set_reader_language(language_named(request.language) or "en")
    try:
        with as_user_errors():
            action = _with_value(request.action, request.value.strip())
    except UserError as error:
        return _outcome_of(error_result(error), request.action)
    blocks: list[Block] = []
    for number, arguments in enumerate(action.commands):
        answer = _run(folders, arguments)
        if isinstance(answer, Outcome):
            return answer
        result = answer
        problem = _error_of(result)
        if problem and action.takes == "key" and problem.code in (Code.BAD_KEY, Code.KEY_WRONG):
            return Outcome(toast=tr("That key does not open the repository. Check it, and try again."))
        if problem:
            return _outcome_of(result, replace(action, commands=action.commands[number:]))
        blocks += result.blocks
    return _outcome_of(replace(result, blocks=blocks), action)


def _with_value(action: Action, value: str) -> Action:
    """Put the user's input in its place. It is only ever an operand or a variable, and so cannot become an option."""
    if not action.takes:
        return action
    if not value:
        raise UsageError(Code.NOTHING_NAMED, tr("The field is empty."), tr("Fill it in, and try again."))
    if action.takes in ("token", "key"):
        os.environ[TOKEN_VARIABLE if action.takes == "token" else KEY_VARIABLE] = value
        return action
    if action.takes == "folder":
        value = os.path.expanduser(value.strip("\"'"))
        if not (os.path.isabs(value) and os.path.isdir(value)):
            message = tr("There is no folder {folder}.", folder=value)
            raise UserError(Code.NO_SUCH_FOLDER, message, tr("Give the whole path of a folder that exists."))
    commands = [arguments if arguments == ("sync",) else (*arguments, value) for arguments in action.commands]
    return replace(action, commands=tuple(commands), takes="")


def _run(folders: Folders, arguments: Arguments) -> Result | Outcome:
    if arguments[0] != "page":
        return run_command(arguments)
    try:
        with as_user_errors():
            return DIALOGS[arguments[1]](Machine(folders), *arguments[2:])
    except UserError as error:
        return error_result(error)


def _error_of(result: Result) -> Diagnostic | None:
    error = result.data.get("error") if isinstance(result.data, dict) else None
    return Diagnostic(**error) if isinstance(error, dict) else error


def _outcome_of(result: Result, remaining: Action) -> Outcome:
    """Return what the page shows for a command's result. `remaining` begins with that command."""
    error = _error_of(result)
    if error and error.code == Code.NEEDS_CONFIRMATION:
        return _question(error, remaining)
    if error and CHANGE_IS_RECORDED in (*result.errors, error.remedy):
        # The session's mark and notice say why, and the web host goes on trying.
        return Outcome(toast=tr("The change is recorded here, and is sent as soon as that is possible."))
    if error:
        return Outcome(dialog=Dialog(diagnostic_rows(error)))
    if remaining.is_quiet and not result.errors:
        return Outcome()
    rows = rows_of(*([] if remaining.is_quiet else result.blocks), *result.errors)
    if ("sync",) in remaining.commands[1:]:
        # An earlier command's advice to sync has been followed already.
        rows = [row for row in rows if all(button.label != SYNC_NOW.label for button in row.buttons)]
    if len(rows) <= _MAX_ROWS_IN_A_TOAST and not result.errors and all(row == Row(row.text) for row in rows):
        return Outcome(toast=sentences(*(row.text for row in rows)))
    return Outcome(dialog=Dialog(rows))


def _question(error: Diagnostic, action: Action) -> Outcome:
    """Show what the command would ask at a terminal, with a button that runs it again with `--yes`."""
    arguments, *later = action.commands
    end_of_options = arguments.index("--") if "--" in arguments else len(arguments)
    agreed = (*arguments[:end_of_options], "--yes", *arguments[end_of_options:])
    agree = Button(action.confirm_label or tr("Continue"), replace(action, commands=(agreed, *later)), is_primary=True)
    return Outcome(dialog=Dialog(rows_of(error.message), (agree,)))
