"""What a share's terms let viewers read and do."""

from session_sync import words
from session_sync.share.authority import Share
from session_sync.share.owner.export import Export
from session_sync.share.owner.previews import Preview
from session_sync.share.sandbox.grant import tools_of
from session_sync.system.native import IS_WINDOWS

_TO_RESUME = "the system prompt, the list of tools, "
_INCLUDED = (
    "That includes {}reasoning, and tool output with its paths: whatever shell commands printed or the model repeated."
)
_LEFT_OUT = (
    "Left out are deleted messages, other sessions, instruction files, skills, "
    "and what file tools did outside the workspace."
)


def disclosure_of_file(export: Export) -> list[str]:
    parts = [(export.turns, "turn"), (export.subagents, "subagent"), (len(export.attachments), "attachment")]
    return [
        f'Whoever has the file and its key can read and import "{export.title}": '
        f"{words.listed([words.count(*each) for each in parts])}. That cannot be taken back.",
        _INCLUDED.format(_TO_RESUME),
        _LEFT_OUT,
        *(f"In {where} it has what looks like {each.described}." for each, where in export.findings.items()),
    ]


def disclosure_of(draft: Preview) -> list[str]:
    share = draft.share
    who = "Whoever has the link" if share.open else "Viewers whom you admit"
    hidden = _TO_RESUME if share.gives_copies else ""
    lines = [
        f'{who} can read "{share.title}": {words.count(draft.turns, "turn")}, '
        f"{words.count(draft.attachments, 'attachment')}, and every later turn.",
        f"{_INCLUDED.format(hidden)} It goes to {share.relay}, encrypted.",
        _LEFT_OUT,
        *(["They can import a copy into their own harness."] if share.gives_copies else []),
        *(
            [f"No prompt of theirs will run: {draft.provider_fault}."]
            if draft.provider_fault and _can_prompt(share)
            else []
        ),
        *powers_of(share),
    ]
    return lines + ([f"Later turns are held back: one has {draft.held.credential.described}."] if draft.held else [])


def powers_of(share: Share) -> list[str]:
    if not _can_prompt(share):
        return ["They cannot run prompts; that takes --allow-fork or --drive."]
    if IS_WINDOWS:
        return ["No prompt of theirs will run: on Windows it cannot be confined."]
    return [
        f"They can run {words.count(share.max_turns, 'turn')} on your model credit, in {words.path(share.workspace)}, "
        f"with: {', '.join(tools_of(share))}.",
        "A prompt can draw out any file there that git does not ignore, and what the model has read in this session: "
        "other sessions that you mentioned, instruction files and outside files too.",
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
