"""Tells a share's owner what viewers will be able to read and do."""

from session_sync.share.authority import Share
from session_sync.share.owner.export import Export
from session_sync.share.owner.previews import Preview, expiry_of
from session_sync.share.redaction.outgoing import PreviewCounts
from session_sync.share.redaction.tools import Reason
from session_sync.share.sandbox.grant import tools_of
from session_sync.system.native import IS_WINDOWS
from session_sync.text import formatting

_SENT_AS_THEY_ARE = (
    "Shell output and the model's own words are sent as they are, even where they repeat something that is withheld. "
    "So are your prompts, the model's reasoning and summaries, web pages that it fetched, and paths."
)
_SYMLINK_CAVEAT = (
    "The log does not record every symbolic link. What was read through one that is not on this machine may be sent."
)
# Each reason has a noun that is counted, and the words that follow the noun.
_WITHHELD_WORDING = {
    Reason.DELETED: ("deleted message", ""),
    Reason.PRIVATE_MESSAGE: ("message", " with instructions, skills or another session"),
    Reason.PRIVATE_CALL: ("tool call", " that may have reached instructions or gone beyond the workspace"),
    Reason.SEARCH_HIT: ("file", " among the search hits"),
    Reason.UNKNOWN_TOOL: ("call", " of a tool that session-sync does not know"),
    Reason.UNKNOWN: ("item", " of a kind that session-sync does not know"),
}


def disclosure_of_file(export: Export) -> list[str]:
    """Return the lines that tell the owner what a share file reveals, including any credentials."""
    amounts = [
        formatting.count(export.turns, "turn"),
        formatting.count(export.subagents, "subagent"),
        formatting.count(len(export.counts.attachments), "attachment"),
    ]
    lines = [
        f'Whoever has the file and its key can read and import "{export.title}": '
        f"{formatting.listed(amounts)}. It never expires, and cannot be taken back.",
        *_content_lines(export.counts),
    ]
    for credential, location in export.findings.items():
        lines.append(f"In {location} it has what looks like {credential.described}.")
    return lines


def disclosure_of(preview: Preview) -> list[str]:
    """Return the lines that tell the owner what a live share reveals, to whom, and what viewers can do."""
    share = preview.share
    # An `open` share admits everybody who has the link, without the owner's approval.
    audience = "Whoever has the link" if share.open else "Viewers whom you admit"
    lines = [
        f'{audience} can read "{share.title}": {formatting.count(preview.turns, "turn")}, '
        f"{formatting.count(len(preview.counts.attachments), 'attachment')}, and every later turn.",
        f"It goes to {share.relay}, encrypted. The link {expiry_of(share)}.",
        *_content_lines(preview.counts),
    ]
    if share.gives_copies:
        lines.append("They can import a copy into their own harness, and so see which model and tools it used.")
    # `provider_fault` is the reason why the session's model provider cannot run viewers' prompts, if there is one.
    if preview.provider_fault and _can_prompt(share):
        lines.append(f"No prompt of theirs will run: {preview.provider_fault}.")
    lines += viewer_powers(share)
    # `held` is a suspected secret. The turn that contains it, and all later turns, are not published.
    if preview.held:
        lines.append(f"Later turns are held back: one has {preview.held.credential.described}.")
    return lines


def _content_lines(counts: PreviewCounts) -> list[str]:
    """Return the lines that list what is withheld from viewers, followed by caveats about what is sent."""
    lines = ["Withheld:", "  the system prompt"]
    for reason, (noun, qualifier) in _WITHHELD_WORDING.items():
        if counts.withheld[reason]:
            tool_names = f" ({', '.join(sorted(counts.unknown_tools))})" if reason is Reason.UNKNOWN_TOOL else ""
            lines.append(f"  {formatting.count(counts.withheld[reason], noun)}{qualifier}{tool_names}")
    if counts.missing_attachments:
        attachments = formatting.count(len(counts.missing_attachments), "attachment")
        lines.append(f"  {attachments} that this machine does not have")
    workspaces = formatting.listed([formatting.path(folder) for folder in counts.workspaces]) or "the workspace"
    lines += [
        f"What file tools did in {workspaces} is sent, apart from instruction files and skills.",
        _SYMLINK_CAVEAT,
        _SENT_AS_THEY_ARE,
        "Secrets are recognised by their shape, so one without a known shape is sent too.",
    ]
    # A fork inherits messages that the user may later delete in the original session. Only the original's log
    # records those deletions, so the messages are sent if that log is missing.
    if counts.lacks_an_ancestor:
        lines.append("It was forked from a session that is not on this machine. Messages deleted there later are sent.")
    return lines


def viewer_powers(share: Share) -> list[str]:
    """Return the lines that say whether viewers can run prompts, and what their prompts can read and change."""
    if not _can_prompt(share):
        return ["They cannot run prompts; that takes --allow-fork or --drive."]
    if IS_WINDOWS:
        return ["No prompt of theirs will run: on Windows it cannot be confined."]
    turns = formatting.count(share.max_turns, "turn")
    lines = [
        f"They can run {turns} on your model credit, in {formatting.path(share.workspace)}, "
        f"with: {', '.join(tools_of(share))}.",
        "A prompt can draw out any file there that git does not ignore, and what the model has read in this session: "
        "other sessions that you mentioned, instruction files and outside files too. Deleted messages stay out.",
    ]
    if share.allow_fork:
        lines.append("They also read the turns that you add to their forks.")
    # With `drive`, viewers may prompt the owner's session itself, and not only their forks.
    if share.drive:
        lines.append("Their words stay in your session, under their name, and your own turns read them.")
    if share.mode == "write":
        lines.append("Review their changes with `share audit --diff`; `share undo` takes them back.")
    return lines


def _can_prompt(share: Share) -> bool:
    """Tell whether the share's terms let viewers send prompts, to a fork or to the session itself (`drive`)."""
    return share.allow_fork or share.drive
