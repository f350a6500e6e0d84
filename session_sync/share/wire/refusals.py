"""Words every state and refusal that a viewer can meet. Each has a stable code, a message and a remedy."""

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UserError

_ASK_THE_OWNER = "Ask the owner."
_LOOK_AGAIN = "Look again later: session-sync share status"
_NO_REMEDY = ""
REFUSALS = {
    Code.SHARE_NOT_FOUND: ("There is no such share.", "Check the link with its owner."),
    Code.SHARE_STOPPED: ("This share is gone from the relay, as happens when its owner stops it.", _NO_REMEDY),
    Code.SHARE_EXPIRED: ("This share has expired.", _ASK_THE_OWNER),
    Code.NOT_REQUESTED: ("You have not asked to join this share.", "Run: session-sync share join LINK --name NAME"),
    Code.REQUEST_WAITING: ("Your request is waiting for the owner.", _LOOK_AGAIN),
    Code.REQUEST_REFUSED: ("The owner refused your request.", _NO_REMEDY),
    Code.ACCESS_REVOKED: ("The owner has revoked your access.", _NO_REMEDY),
    Code.REQUEST_NOT_DELIVERED: (
        "The relay did not take your request.",
        "It is kept, and goes with your next command. You need write access to the relay.",
    ),
    Code.OWNER_OFFLINE: ("The owner's machine has not served this share lately.", _LOOK_AGAIN),
    Code.OWNER_BUSY: ("The owner is using the session, so your prompt waits.", _LOOK_AGAIN),
    Code.STILL_RUNNING: ("The owner's machine has your prompt, and has not finished it.", _LOOK_AGAIN),
    Code.RELAY_TAMPERED: ("The relay does not hold what the owner published.", "The owner's next run restores it."),
    Code.FORK_NOT_PERMITTED: (
        "This share does not allow forks, their prompts, or copies.",
        "The owner can allow them with --allow-fork, or only copies with --allow-import.",
    ),
    Code.FORK_BOUNDARY_INVALID: ("There is no such turn to fork at.", "Name a turn that you can read."),
    Code.FORK_OPERATION_CONFLICT: ("That operation id already made a fork at another turn.", "Use a new id."),
    Code.FORK_UNKNOWN_CHILD: ("You have no such fork.", "See yours with: session-sync share status"),
    Code.FORK_LIMIT: ("You have as many forks as one viewer may.", "Name one of them with --fork."),
    Code.FORK_PREPARE_FAILED: ("The owner's machine could not make the fork.", _ASK_THE_OWNER),
    Code.FORK_ENFORCEMENT_FAILED: (
        "The owner's machine could not confine the turn, so it did not run.",
        _ASK_THE_OWNER,
    ),
    Code.SOURCE_UNAVAILABLE: ("The owner's machine cannot read the session.", _ASK_THE_OWNER),
    Code.SOURCE_WRITE_UNAVAILABLE: (
        "This share does not take prompts for the session itself.",
        "The owner can allow it with --drive.",
    ),
    Code.SHARE_NOT_WRITABLE: ("This share cannot run prompts.", _ASK_THE_OWNER),
    Code.VIEWER_NOT_AUTHORIZED: ("You were not admitted when this was asked.", _NO_REMEDY),
    Code.ATTACHMENT_REFUSED: ("An attachment was refused.", "Attach images up to 5 MiB, or UTF-8 text up to 256 KiB."),
    Code.PROMPT_HAS_SECRET: ("The prompt has what looks like a credential.", "Leave that out, and ask again."),
    Code.QUEUE_FULL: ("You have too many requests waiting.", _LOOK_AGAIN),
    Code.TURN_LIMIT: ("This share has used up its turns.", _ASK_THE_OWNER),
    Code.OWNER_ON_WINDOWS: ("The owner's machine runs Windows, where prompts cannot be confined.", "Import a copy."),
    Code.SDK_MISSING: ("The owner's machine is not set up to run prompts.", _ASK_THE_OWNER),
    Code.MODEL_KEY_MISSING: ("The owner's machine has no model key.", _ASK_THE_OWNER),
    Code.STEP_LIMIT: ("The turn was stopped at its limit of steps.", "Ask for less at a time."),
    Code.TURN_TIMEOUT: ("The turn was stopped at its time limit.", "Ask for less at a time."),
    Code.TURN_FAILED: ("The turn failed on the owner's machine.", "Try again. If it fails again, tell the owner."),
    Code.INTERRUPTED: ("The owner's run was cut off during the turn, which is not repeated.", "Ask again."),
    Code.CANCELLED: ("You cancelled it.", _NO_REMEDY),
    Code.ANSWER_HELD: ("The answer has what looks like a credential, and is held back.", _ASK_THE_OWNER),
}


class RefusalError(UserError):
    """An error that tells a viewer why they cannot have what they asked for, in the words of `REFUSALS`."""

    def __init__(self, code: Code, detail: str = "") -> None:
        """Look up the message and remedy for `code`, and append `detail` to the message.

        If the viewer only has to wait for the owner, the command exits with NEEDS_USER and not with FAILED.
        """
        message, remedy = REFUSALS.get(code, ("The owner's machine refused this.", _ASK_THE_OWNER))
        super().__init__(code, f"{message} {detail}".strip(), remedy)
        self.exit_code = ExitCode.NEEDS_USER if code.waits_for_the_owner else ExitCode.FAILED
