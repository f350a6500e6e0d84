"""Every state and refusal that a viewer can meet: a stable code, a sentence, and what to do."""

from session_sync.errors import Exit, Problem

_ASK = "Ask the owner."
_AGAIN = "Look again later: session-sync share status"
_NONE = ""
CODES = {
    "share-not-found": ("There is no such share.", "Check the link with its owner."),
    "share-stopped": ("This share is gone from the relay, as happens when its owner stops it.", _NONE),
    "share-expired": ("This share has expired.", _ASK),
    "not-requested": ("You have not asked to join this share.", "Run: session-sync share join LINK --name NAME"),
    "request-waiting": ("Your request is waiting for the owner.", _AGAIN),
    "request-refused": ("The owner refused your request.", _NONE),
    "access-revoked": ("The owner has revoked your access.", _NONE),
    "request-not-delivered": (
        "The relay did not take your request.",
        "It is kept, and goes with your next command. You need write access to the relay.",
    ),
    "owner-offline": ("The owner's machine has not served this share lately.", _AGAIN),
    "owner-busy": ("The owner is using the session, so your prompt waits.", _AGAIN),
    "still-running": ("The owner's machine has your prompt, and has not finished it.", _AGAIN),
    "relay-tampered": ("The relay does not hold what the owner published.", "The owner's next run restores it."),
    "fork-not-permitted": (
        "This share does not allow forks, their prompts, or copies.",
        "The owner can allow them with --allow-fork.",
    ),
    "fork-boundary-invalid": ("There is no such turn to fork at.", "Name a turn that you can read."),
    "fork-operation-conflict": ("That operation id already made a fork at another turn.", "Use a new id."),
    "fork-unknown-child": ("You have no such fork.", "See yours with: session-sync share status"),
    "fork-limit": ("You have as many forks as one viewer may.", "Use one of them."),
    "fork-prepare-failed": ("The owner's machine could not make the fork.", _ASK),
    "fork-enforcement-failed": ("The owner's machine could not confine the turn, so it did not run.", _ASK),
    "source-unavailable": ("The owner's machine cannot read the session.", _ASK),
    "source-write-unavailable": (
        "This share does not take prompts for the session itself.",
        "The owner can allow it with --drive.",
    ),
    "share-not-writable": ("This share cannot run prompts.", _ASK),
    "viewer-not-authorized": ("You were not admitted when this was asked.", _NONE),
    "attachment-refused": ("An attachment was refused.", "Attach images up to 5 MiB, or UTF-8 text up to 256 KiB."),
    "prompt-has-secret": ("The prompt has what looks like a credential.", "Leave that out, and ask again."),
    "queue-full": ("You have too many requests waiting.", _AGAIN),
    "turn-limit": ("This share has used up its turns.", _ASK),
    "sdk-missing": ("The owner's machine is not set up to run prompts.", _ASK),
    "model-key-missing": ("The owner's machine has no model key.", _ASK),
    "step-limit": ("The turn was stopped at its limit of steps.", "Ask for less at a time."),
    "turn-timeout": ("The turn was stopped at its time limit.", "Ask for less at a time."),
    "turn-failed": ("The turn failed on the owner's machine.", "Try again. If it fails again, tell the owner."),
    "interrupted": ("The owner's run was cut off during the turn, which is not repeated.", "Ask again."),
    "cancelled": ("You cancelled it.", _NONE),
    "answer-held": ("The answer has what looks like a credential, and is held back.", _ASK),
}
_PASSING = ("request-waiting", "owner-offline", "owner-busy", "still-running")


class Refusal(Problem):
    def __init__(self, code: str, detail: str = "") -> None:
        message, remedy = CODES.get(code, ("The owner's machine refused this.", _ASK))
        super().__init__(code, f"{message} {detail}".strip(), remedy)
        self.exit_code = Exit.NEEDS_USER if code in _PASSING else Exit.FAILED
