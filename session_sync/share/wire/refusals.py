"""Every state and refusal that a viewer can meet: a stable code, a sentence, and what to do."""

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import ExitCode, UserError

_ASK = "Ask the owner."
_AGAIN = "Look again later: session-sync share status"
_NONE = ""
REFUSALS = {
    Code.SHARE_NOT_FOUND: ("There is no such share.", "Check the link with its owner."),
    Code.SHARE_STOPPED: ("This share is gone from the relay, as happens when its owner stops it.", _NONE),
    Code.SHARE_EXPIRED: ("This share has expired.", _ASK),
    Code.NOT_REQUESTED: ("You have not asked to join this share.", "Run: session-sync share join LINK --name NAME"),
    Code.REQUEST_WAITING: ("Your request is waiting for the owner.", _AGAIN),
    Code.REQUEST_REFUSED: ("The owner refused your request.", _NONE),
    Code.ACCESS_REVOKED: ("The owner has revoked your access.", _NONE),
    Code.REQUEST_NOT_DELIVERED: (
        "The relay did not take your request.",
        "It is kept, and goes with your next command. You need write access to the relay.",
    ),
    Code.OWNER_OFFLINE: ("The owner's machine has not served this share lately.", _AGAIN),
    Code.OWNER_BUSY: ("The owner is using the session, so your prompt waits.", _AGAIN),
    Code.STILL_RUNNING: ("The owner's machine has your prompt, and has not finished it.", _AGAIN),
    Code.RELAY_TAMPERED: ("The relay does not hold what the owner published.", "The owner's next run restores it."),
    Code.FORK_NOT_PERMITTED: (
        "This share does not allow forks, their prompts, or copies.",
        "The owner can allow them with --allow-fork, or only copies with --allow-import.",
    ),
    Code.FORK_BOUNDARY_INVALID: ("There is no such turn to fork at.", "Name a turn that you can read."),
    Code.FORK_OPERATION_CONFLICT: ("That operation id already made a fork at another turn.", "Use a new id."),
    Code.FORK_UNKNOWN_CHILD: ("You have no such fork.", "See yours with: session-sync share status"),
    Code.FORK_LIMIT: ("You have as many forks as one viewer may.", "Name one of them with --fork."),
    Code.FORK_PREPARE_FAILED: ("The owner's machine could not make the fork.", _ASK),
    Code.FORK_ENFORCEMENT_FAILED: ("The owner's machine could not confine the turn, so it did not run.", _ASK),
    Code.SOURCE_UNAVAILABLE: ("The owner's machine cannot read the session.", _ASK),
    Code.SOURCE_WRITE_UNAVAILABLE: (
        "This share does not take prompts for the session itself.",
        "The owner can allow it with --drive.",
    ),
    Code.SHARE_NOT_WRITABLE: ("This share cannot run prompts.", _ASK),
    Code.VIEWER_NOT_AUTHORIZED: ("You were not admitted when this was asked.", _NONE),
    Code.ATTACHMENT_REFUSED: ("An attachment was refused.", "Attach images up to 5 MiB, or UTF-8 text up to 256 KiB."),
    Code.PROMPT_HAS_SECRET: ("The prompt has what looks like a credential.", "Leave that out, and ask again."),
    Code.QUEUE_FULL: ("You have too many requests waiting.", _AGAIN),
    Code.TURN_LIMIT: ("This share has used up its turns.", _ASK),
    Code.OWNER_ON_WINDOWS: ("The owner's machine runs Windows, where prompts cannot be confined.", "Import a copy."),
    Code.SDK_MISSING: ("The owner's machine is not set up to run prompts.", _ASK),
    Code.MODEL_KEY_MISSING: ("The owner's machine has no model key.", _ASK),
    Code.STEP_LIMIT: ("The turn was stopped at its limit of steps.", "Ask for less at a time."),
    Code.TURN_TIMEOUT: ("The turn was stopped at its time limit.", "Ask for less at a time."),
    Code.TURN_FAILED: ("The turn failed on the owner's machine.", "Try again. If it fails again, tell the owner."),
    Code.INTERRUPTED: ("The owner's run was cut off during the turn, which is not repeated.", "Ask again."),
    Code.CANCELLED: ("You cancelled it.", _NONE),
    Code.ANSWER_HELD: ("The answer has what looks like a credential, and is held back.", _ASK),
}


class RefusalError(UserError):
    def __init__(self, code: Code, detail: str = "") -> None:
        message, remedy = REFUSALS.get(code, ("The owner's machine refused this.", _ASK))
        super().__init__(code, f"{message} {detail}".strip(), remedy)
        self.exit_code = ExitCode.NEEDS_USER if code.waits_for_the_owner else ExitCode.FAILED
