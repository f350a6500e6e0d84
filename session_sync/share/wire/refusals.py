"""Words every state and refusal that a viewer can meet. Each has a stable code, a message and a remedy.

Only the code travels over the relay, so each viewer reads the message in their own language.
"""

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UserError
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, sentences, tr

_ASK_THE_OWNER = tr("Ask the owner.")
_LOOK_AGAIN = tr("Look again later: {command}", command=own_command("share", "status"))
_NO_REMEDY = ""
REFUSALS: dict[Code, tuple[Text, Text]] = {
    Code.SHARE_NOT_FOUND: (tr("There is no such share."), tr("Check the link with its owner.")),
    Code.SHARE_STOPPED: (tr("This share is gone from the relay, as happens when its owner stops it."), _NO_REMEDY),
    Code.SHARE_EXPIRED: (tr("This share has expired."), _ASK_THE_OWNER),
    Code.NOT_REQUESTED: (
        tr("You have not asked to join this share."),
        tr("To ask to join: {command}", command=own_command("share", "join", "LINK", "--name", "NAME")),
    ),
    Code.REQUEST_WAITING: (tr("Your request is waiting for the owner."), _LOOK_AGAIN),
    Code.REQUEST_REFUSED: (tr("The owner refused your request."), _NO_REMEDY),
    Code.ACCESS_REVOKED: (tr("The owner has revoked your access."), _NO_REMEDY),
    Code.REQUEST_NOT_DELIVERED: (
        tr("The relay did not take your request."),
        tr("The request is kept, and is sent with your next command. You need write access to the relay."),
    ),
    Code.OWNER_OFFLINE: (tr("The owner's machine has not served this share lately."), _LOOK_AGAIN),
    Code.OWNER_BUSY: (tr("The owner is using the session, so your prompt waits."), _LOOK_AGAIN),
    Code.STILL_RUNNING: (tr("The owner's machine has your prompt, and has not finished it."), _LOOK_AGAIN),
    Code.RELAY_TAMPERED: (
        tr("The relay does not hold what the owner published."),
        tr("The owner's next run restores it."),
    ),
    Code.FORK_NOT_PERMITTED: (
        tr("This share does not allow forks, their prompts, or copies."),
        tr("The owner can allow them with --allow-fork, or only copies with --allow-import."),
    ),
    Code.FORK_BOUNDARY_INVALID: (tr("There is no such turn to fork at."), tr("Name a turn that you can read.")),
    Code.FORK_OPERATION_CONFLICT: (tr("That operation id already made a fork at another turn."), tr("Use a new id.")),
    Code.FORK_UNKNOWN_CHILD: (
        tr("You have no such fork."),
        tr("See your forks with: {command}", command=own_command("share", "status")),
    ),
    Code.FORK_LIMIT: (tr("You have as many forks as one viewer may."), tr("Name one of them with --fork.")),
    Code.FORK_PREPARE_FAILED: (tr("The owner's machine could not make the fork."), _ASK_THE_OWNER),
    Code.FORK_ENFORCEMENT_FAILED: (
        tr("The owner's machine could not confine the turn, so it did not run."),
        _ASK_THE_OWNER,
    ),
    Code.SOURCE_UNAVAILABLE: (tr("The owner's machine cannot read the session."), _ASK_THE_OWNER),
    Code.SOURCE_WRITE_UNAVAILABLE: (
        tr("This share does not take prompts for the session itself."),
        tr("The owner can allow it with --drive."),
    ),
    Code.SHARE_NOT_WRITABLE: (tr("This share cannot run prompts."), _ASK_THE_OWNER),
    Code.VIEWER_NOT_AUTHORIZED: (tr("You did not have access when you made this request."), _NO_REMEDY),
    Code.ATTACHMENT_REFUSED: (
        tr("An attachment was refused."),
        tr("Attach images up to 5 MiB, or UTF-8 text up to 256 KiB."),
    ),
    Code.PROMPT_HAS_SECRET: (tr("The prompt has what looks like a secret."), tr("Leave that out, and ask again.")),
    Code.QUEUE_FULL: (tr("You have too many requests waiting."), _LOOK_AGAIN),
    Code.TURN_LIMIT: (tr("This share has used up its turns."), _ASK_THE_OWNER),
    Code.OWNER_ON_WINDOWS: (
        tr("The owner's machine runs Windows, where prompts cannot be confined."),
        tr("Import a copy."),
    ),
    Code.SDK_MISSING: (tr("The owner's machine is not set up to run prompts."), _ASK_THE_OWNER),
    Code.MODEL_KEY_MISSING: (tr("The owner's machine has no API key for the model."), _ASK_THE_OWNER),
    Code.STEP_LIMIT: (tr("The turn was stopped at its limit of steps."), tr("Ask for less at a time.")),
    Code.TURN_TIMEOUT: (tr("The turn was stopped at its time limit."), tr("Ask for less at a time.")),
    Code.TURN_FAILED: (
        tr("The turn failed on the owner's machine."),
        tr("Try again. If it fails again, tell the owner."),
    ),
    Code.INTERRUPTED: (
        tr("The turn was interrupted on the owner's machine, and will not be repeated."),
        tr("Send the prompt again."),
    ),
    Code.CANCELLED: (tr("You cancelled the prompt."), _NO_REMEDY),
    Code.ANSWER_HELD: (tr("The answer has what looks like a secret, and is held back."), _ASK_THE_OWNER),
}


class RefusalError(UserError):
    """An error that tells a viewer why they cannot have what they asked for, in the words of `REFUSALS`."""

    def __init__(self, code: Code, detail: Text = "") -> None:
        """Look up the message and remedy for `code`, and append `detail` to the message.

        If the viewer only has to wait for the owner, the command exits with NEEDS_USER and not with FAILED.
        """
        message, remedy = REFUSALS.get(code, (tr("The owner's machine refused this."), _ASK_THE_OWNER))
        super().__init__(code, sentences(message, detail), remedy)
        self.exit_code = ExitCode.NEEDS_USER if code.waits_for_the_owner else ExitCode.FAILED
