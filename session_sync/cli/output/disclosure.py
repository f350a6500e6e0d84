"""What a share's terms let viewers read and do."""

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
_LINKS = (
    "The log does not record every symbolic link. What was read through one that is not on this machine may be sent."
)
_WITHHELD = {
    Reason.DELETED: ("deleted message", ""),
    Reason.PRIVATE_MESSAGE: ("message", " with instructions, skills or another session"),
    Reason.PRIVATE_CALL: ("tool call", " that may have reached instructions or gone beyond the workspace"),
    Reason.SEARCH_HIT: ("file", " among the search hits"),
    Reason.UNKNOWN_TOOL: ("call", " of a tool that session-sync does not know"),
    Reason.UNKNOWN: ("item", " of a kind that session-sync does not know"),
}


def disclosure_of_file(export: Export) -> list[str]:
    parts = [(export.turns, "turn"), (export.subagents, "subagent"), (len(export.counts.attachments), "attachment")]
    return [
        f'Whoever has the file and its key can read and import "{export.title}": '
        f"{formatting.listed([formatting.count(*each) for each in parts])}. It never expires, and cannot be taken back.",
        *_contents(export.counts),
        *(f"In {where} it has what looks like {each.described}." for each, where in export.findings.items()),
    ]


def disclosure_of(preview: Preview) -> list[str]:
    share = preview.share
    who = "Whoever has the link" if share.open else "Viewers whom you admit"
    lines = [
        f'{who} can read "{share.title}": {formatting.count(preview.turns, "turn")}, '
        f"{formatting.count(len(preview.counts.attachments), 'attachment')}, and every later turn.",
        f"It goes to {share.relay}, encrypted. The link {expiry_of(share)}.",
        *_contents(preview.counts),
    ]
    if share.gives_copies:
        lines.append("They can import a copy into their own harness, and so see which model and tools it used.")
    if preview.provider_fault and _can_prompt(share):
        lines.append(f"No prompt of theirs will run: {preview.provider_fault}.")
    lines += powers_of(share)
    if preview.held:
        lines.append(f"Later turns are held back: one has {preview.held.credential.described}.")
    return lines


def _contents(counts: PreviewCounts) -> list[str]:
    lines = ["Withheld:", "  the system prompt"]
    for reason, (noun, rest) in _WITHHELD.items():
        names = f" ({', '.join(sorted(counts.unknown_tools))})" if reason is Reason.UNKNOWN_TOOL else ""
        if counts.withheld[reason]:
            lines.append(f"  {formatting.count(counts.withheld[reason], noun)}{rest}{names}")
    if counts.missing_attachments:
        lines.append(
            f"  {formatting.count(len(counts.missing_attachments), 'attachment')} that this machine does not have"
        )
    workspaces = formatting.listed([formatting.path(each) for each in counts.workspaces]) or "the workspace"
    lines += [f"What file tools did in {workspaces} is sent, apart from instruction files and skills.", _LINKS]
    lines += [_SENT_AS_THEY_ARE, "Secrets are recognised by their shape, so one without a known shape is sent too."]
    if counts.lacks_an_ancestor:
        lines.append("It was forked from a session that is not on this machine. Messages deleted there later are sent.")
    return lines


def powers_of(share: Share) -> list[str]:
    if not _can_prompt(share):
        return ["They cannot run prompts; that takes --allow-fork or --drive."]
    if IS_WINDOWS:
        return ["No prompt of theirs will run: on Windows it cannot be confined."]
    return [
        f"They can run {formatting.count(share.max_turns, 'turn')} on your model credit, in {formatting.path(share.workspace)}, "
        f"with: {', '.join(tools_of(share))}.",
        "A prompt can draw out any file there that git does not ignore, and what the model has read in this session: "
        "other sessions that you mentioned, instruction files and outside files too. Deleted messages stay out.",
        *(["They also read the turns that you add to their forks."] if share.allow_fork else []),
        *(["Their words stay in your session, under their name, and your own turns read them."] if share.drive else []),
        *(
            ["Review their changes with `share audit --diff`; `share undo` takes them back."]
            if share.mode == "write"
            else []
        ),
    ]


def _can_prompt(share: Share) -> bool:
    return share.allow_fork or share.drive
