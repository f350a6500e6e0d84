"""Tells a share's owner what viewers will be able to read and do."""

from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Joined, Text, sentences, tr, tr_plural
from session_sync.share.authority import Share
from session_sync.share.owner.export import Export
from session_sync.share.owner.previews import Preview
from session_sync.share.redaction.outgoing import PreviewCounts
from session_sync.share.redaction.tools import Reason
from session_sync.share.sandbox.grant import tools_of
from session_sync.system.native import IS_WINDOWS
from session_sync.text import formatting

_CAVEATS = (
    tr("Withheld text may still be sent if the model read it through a symbolic link that is not on this machine."),
    tr(
        "Shell output and the model's own words are sent as they are, even where they repeat something "
        "that is withheld. So are your prompts, the model's reasoning and summaries, web pages that it "
        "fetched, and paths."
    ),
    tr("Secrets are recognised by their shape, so one without a known shape is sent too."),
)


def disclosure_of_file(export: Export) -> list[Text]:
    """Return the lines that tell the owner what a share file reveals, including any credentials."""
    amounts = [
        formatting.turn_count(export.turns),
        tr_plural("{count} subagent", "{count} subagents", export.subagents),
        _attachment_count(export.counts),
    ]
    lines = [
        tr(
            'Whoever has the file and its key can read and import "{title}": {amounts}. The file never '
            "expires, and cannot be taken back.",
            title=export.title,
            amounts=formatting.listed(amounts),
        ),
        *_content_lines(export.counts),
    ]
    for credential, location in export.findings.items():
        lines.append(
            tr(
                "The file will include what looks like {secret}, in {location}.",
                secret=credential.described,
                location=location,
            )
        )
    return lines


def disclosure_of(preview: Preview) -> list[Text]:
    """Return the lines that tell the owner what a live share reveals, to whom, and what viewers can do."""
    share = preview.share
    destination = tr("The session goes to {relay}, encrypted.", relay=share.relay)
    lines = [_audience_line(preview), sentences(destination, _expiry_sentence(share)), *_content_lines(preview.counts)]
    if share.gives_copies:
        lines.append(
            tr("Viewers can import a copy into their own harness, and so see which model and tools the session used.")
        )
    lines += viewer_powers(share, preview.provider_fault)
    if preview.held:
        lines.append(
            tr(
                "One turn has what looks like {secret}. That turn and all later turns are held back.",
                secret=preview.held.credential.described,
            )
        )
    return lines


def _audience_line(preview: Preview) -> Text:
    """Return the sentence that says who can read the session, and how much of it."""
    title = preview.share.title
    turns = formatting.turn_count(preview.turns)
    attachments = _attachment_count(preview.counts)
    # An `open` share admits everybody who has the link, without the owner's approval.
    if preview.share.open:
        return tr(
            'Whoever has the link can read "{title}": {turns}, {attachments}, and every later turn.',
            title=title,
            turns=turns,
            attachments=attachments,
        )
    return tr(
        'Viewers whom you admit can read "{title}": {turns}, {attachments}, and every later turn.',
        title=title,
        turns=turns,
        attachments=attachments,
    )


def _attachment_count(counts: PreviewCounts) -> Text:
    return tr_plural("{count} attachment", "{count} attachments", len(counts.attachments))


def _expiry_sentence(share: Share) -> Text:
    if share.expires_at is None:
        return tr("The link never expires.")
    return tr("The link expires {time}.", time=formatting.local_time(share.expires_at, relative=False))


def _content_lines(counts: PreviewCounts) -> list[Text]:
    """Return the lines that list what is withheld from viewers, followed by caveats about what is sent."""
    lines: list[Text] = [tr("Withheld:")]
    lines += [indented(item) for item in _withheld_items(counts)]
    if folders := formatting.listed(map(formatting.path, counts.workspaces)):
        lines.append(
            tr(
                "What the model's file tools read, found or wrote in {folders} is sent, apart from instruction "
                "files and skills.",
                folders=folders,
            )
        )
    else:
        lines.append(
            tr(
                "What the model's file tools read, found or wrote in the workspace is sent, apart from instruction "
                "files and skills."
            )
        )
    lines += _CAVEATS
    # A fork inherits messages that the user may later delete in the original session. Only the original's log
    # records those deletions, so the messages are sent if that log is missing.
    if counts.lacks_an_ancestor:
        lines.append(
            tr(
                "This session was forked from a session that is not on this machine. Messages that were deleted in "
                "the original after the fork are still sent."
            )
        )
    return lines


def _withheld_items(counts: PreviewCounts) -> list[Text]:
    """Return a list item for each kind of content that is withheld from this session."""
    withheld = counts.withheld
    item_by_reason = {
        Reason.DELETED: tr_plural("{count} deleted message", "{count} deleted messages", withheld[Reason.DELETED]),
        Reason.PRIVATE_MESSAGE: tr_plural(
            "{count} message with instructions, skills or another session",
            "{count} messages with instructions, skills or another session",
            withheld[Reason.PRIVATE_MESSAGE],
        ),
        Reason.PRIVATE_CALL: tr_plural(
            "{count} tool call that may have reached instructions or gone beyond the workspace",
            "{count} tool calls that may have reached instructions or gone beyond the workspace",
            withheld[Reason.PRIVATE_CALL],
        ),
        Reason.SEARCH_HIT: tr_plural(
            "{count} file among the search hits", "{count} files among the search hits", withheld[Reason.SEARCH_HIT]
        ),
        Reason.UNKNOWN_TOOL: tr_plural(
            "{count} call of a tool that session-sync does not know ({tools})",
            "{count} calls of a tool that session-sync does not know ({tools})",
            withheld[Reason.UNKNOWN_TOOL],
            tools=formatting.comma_separated(sorted(counts.unknown_tools)),
        ),
        Reason.UNKNOWN: tr_plural(
            "{count} item of a kind that session-sync does not know",
            "{count} items of a kind that session-sync does not know",
            withheld[Reason.UNKNOWN],
        ),
    }
    items: list[Text] = [tr("the system prompt")]
    items += [item for reason, item in item_by_reason.items() if withheld[reason]]
    if counts.missing_attachments:
        items.append(
            tr_plural(
                "{count} attachment that this machine does not have",
                "{count} attachments that this machine does not have",
                len(counts.missing_attachments),
            )
        )
    return items


def viewer_powers(share: Share, provider_fault: Text | None = None) -> list[Text]:
    """Return the lines that say whether viewers can run prompts, and what their prompts can read and change.

    `provider_fault` is the reason why the session's model provider cannot run viewers' prompts, if there is one.
    """
    if not _can_prompt(share):
        return [tr("Viewers cannot run prompts; that takes --allow-fork or --drive.")]
    if IS_WINDOWS:
        return [tr("No viewer's prompt will run: on Windows, session-sync cannot limit what a prompt does.")]
    lines: list[Text] = [
        *_turn_allowance_lines(share, provider_fault),
        tr("A viewer can ask the model to quote any file in that folder that git does not ignore."),
        tr(
            "A viewer can also ask the model to repeat anything that it has read in this session, even what is "
            "withheld: other sessions that you mentioned, instruction files, and files outside the folder. The "
            "model no longer sees deleted messages."
        ),
    ]
    if share.allow_fork:
        lines.append(tr("If you continue a viewer's fork, that viewer can read the turns that you add."))
    # With `drive`, viewers may prompt the owner's session itself, and not only their forks.
    if share.drive:
        lines.append(
            tr(
                "Viewers' prompts stay in your own session, under their names, and the model reads them in your "
                "later turns."
            )
        )
    if share.mode == "write":
        label = share.id[:8]
        lines += [
            tr("Viewers' prompts can create and change files in that folder."),
            indented(tr("To review their changes: {command}", command=own_command("share", "audit", label, "--diff"))),
            indented(tr("To undo their changes: {command}", command=own_command("share", "undo", label))),
        ]
    return lines


def indented(line: Text) -> Text:
    """Return the line with two spaces before it."""
    return Joined("", ("  ", line))


def _turn_allowance_lines(share: Share, provider_fault: Text | None) -> list[Text]:
    """Return the lines on how many turns viewers can run, in which folder, and with which tools.

    The owner is told this even if a `provider_fault` stops all prompts, because they run as soon as the fault is gone.
    """
    folder = formatting.path(share.workspace)
    tools = formatting.comma_separated(tools_of(share))
    if not provider_fault:
        allowance = tr_plural(
            "Viewers can run {count} turn in all, on your model credit, in {folder}, with these tools: {tools}.",
            "Viewers can run {count} turns in all, on your model credit, in {folder}, with these tools: {tools}.",
            share.max_turns,
            folder=folder,
            tools=tools,
        )
        return [allowance]
    later_allowance = tr_plural(
        "If that changes, viewers can run {count} turn in all, on your model credit, in {folder}, with these tools: "
        "{tools}.",
        "If that changes, viewers can run {count} turns in all, on your model credit, in {folder}, with these tools: "
        "{tools}.",
        share.max_turns,
        folder=folder,
        tools=tools,
    )
    return [tr("No viewer's prompt can run for now: {cause}.", cause=provider_fault), later_allowance]


def _can_prompt(share: Share) -> bool:
    """Tell whether the share's terms let viewers send prompts, to a fork or to the session itself (`drive`)."""
    return share.allow_fork or share.drive
