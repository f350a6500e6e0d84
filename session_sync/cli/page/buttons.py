"""Makes the page's buttons, and finds the button for a command that a message would tell a terminal's user to type."""

from msgspec.structs import replace

from session_sync.cli.page.model import Action, Arguments, Button, Field
from session_sync.i18n.messages import Text, tr


def runs(label: Text, *arguments: str, is_quiet: bool = False, confirm_label: Text = "") -> Button:
    """Return a button that runs one command. If the command asks, the user agrees with `confirm_label`."""
    return Button(label, Action((arguments,), is_quiet=is_quiet, confirm_label=confirm_label or label))


def opens(label: Text, dialog: str, *operands: str) -> Button:
    """Return a button that opens one of the dialogs in `dialogs.py`."""
    return Button(label, Action((("page", dialog, *operands),)), opens_dialog=True)


def with_folder(label: Text, *arguments: str, suggestions: tuple[str, ...] = ()) -> Button:
    """Return a button with a field for a folder, which the command gets last. A sync follows."""
    action = Action(((*arguments, "--"), ("sync",)), takes="folder", confirm_label=label)
    return Button(label, action, Field(tr("Folder on this computer"), suggestions=suggestions))


def switch(label: Text, button: Button, *, is_on: bool) -> Button:
    return replace(button, label=label, is_on=is_on)


def carry(folder: str) -> Button:
    label = tr("Carry unfinished work")
    return runs(label, "workspace", "carry", "--", folder, is_quiet=True)


def stop_syncing(session: str) -> Button:
    return opens(tr("Stop syncing…"), "stop", session)


SYNC_NOW = runs(tr("Sync now"), "sync")
DISMISS = Button(tr("Got it"), dismisses=True)
OPEN_SETTINGS = Button(tr("Open Sync settings"), opens_settings=True)
SWITCH_ON = Button(tr("Switch on"), Action((("config", "set", "enabled", "true"), ("sync",)), is_quiet=True))
SAVE_KEY = Button(
    tr("Use this key"),
    Action((("init",), ("sync",)), "key", is_quiet=True),
    Field(tr("The repository's key"), is_secret=True),
)
SCAN = with_folder(tr("Scan for projects"), "workspace", "scan")

_READY_MADE: dict[Arguments, Button] = {
    ("config", "set", "enabled", "true"): SWITCH_ON,
    ("key", "show"): opens(tr("Show the key"), "key"),
    ("workspace", "scan", "FOLDER"): SCAN,
}
# These commands need no argument from the user, and run as the message gives them. An option can turn a command into
# its opposite, so each combination of options has a label of its own.
_LABELS: dict[str, Text] = {
    "add": tr("Sync this session"),
    "add --follow --workspace": tr("Widen the rule"),
    "allow --finding": tr("Send anyway"),
    "cleanup": tr("Clean up…"),
    "cleanup --keep": tr("Clean up…"),
    "cleanup --cancel-purge": tr("Cancel the erase"),
    "companion install": tr("Repair the companion"),
    "continue": tr("Bring the files here"),
    "continue --undo": tr("Undo"),
    "doctor": tr("Check everything"),
    "encrypt": tr("Encrypt…"),
    "resolve": tr("Resolve"),
    "resolve --keep": tr("Keep that one"),
    "schedule install": tr("Install the timer"),
    "share allow --finding": tr("Let viewers read it"),
    "share approve": tr("Admit"),
    "share forget": tr("Forget the share…"),
    "share serve": tr("Try again"),
    "share stop": tr("Stop sharing"),
    "show --copy": tr("Read"),
    "show --remote": tr("Read"),
    "sync": tr("Sync now"),
    "unfollow": tr("End the rule"),
    "unfollow --all": tr("End the rule"),
    "workspace move": tr("Move the session"),
    "workspace move --session": tr("Move the session"),
}


def button_for(arguments: Arguments) -> Button | None:
    """Return the button that does what a command of session-sync does, or None if the command needs a terminal."""
    if special := _READY_MADE.get(arguments) or _special_button(arguments):
        return special
    options = sorted({word.partition("=")[0] for word in arguments if word.startswith("--")} - {"--"})
    label = next(filter(None, (_LABELS.get(" ".join([*arguments[:words], *options])) for words in (2, 1))), None)
    # An argument in capitals is one that the user is meant to fill in.
    if not label or any(word.isupper() and word.isascii() for word in arguments):
        return None
    return runs(label, *arguments)


def _login_button(arguments: Arguments) -> Button:
    """Return a button that saves or forgets a token, and then tries the repository and the shares again."""
    commands = (arguments, ("page", "retry"))
    if "--forget" in arguments:
        return Button(tr("Forget the token"), Action(commands, is_quiet=True))
    return Button(tr("Sign in"), Action(commands, "token", is_quiet=True), Field(tr("Access token"), is_secret=True))


def _special_button(arguments: Arguments) -> Button | None:
    match arguments:
        case ("status" | "pending" | "list", *_):
            return OPEN_SETTINGS
        case ("continue", *words) if "--worktree" in words:
            return runs(tr("Go on in a new worktree"), "continue", "--yes", *words, is_quiet=True)
        case ("login", address, *_) if "://" in address:
            return _login_button(arguments)
        case ("remove", *words):
            return stop_syncing(next(word for word in reversed(words) if word != "--purge"))
        case ("workspace", "move", old_folder, "NEW-FOLDER"):
            return with_folder(tr("Move the sessions"), "workspace", "move", old_folder)
        case ("workspace", "carry", folder):
            return carry(folder)
        case ("workspace", "add", folder, "--project", key) if folder != ".":
            return Button(tr("Use this folder"), Action((("workspace", "add", folder, "--project", key), ("sync",))))
    return None
