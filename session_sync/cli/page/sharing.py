"""Lays out the share dialog, and the rows about shares elsewhere in the page. Nothing here contacts a relay."""

from msgspec.structs import replace

from session_sync.cli.output.report import relay_behind_lines
from session_sync.cli.page.buttons import opens, runs
from session_sync.cli.page.model import Action, Button, Dialog, Field, Mark, Notice, Row
from session_sync.cli.page.notices import diagnostic_rows
from session_sync.cli.page.rows import rows_of
from session_sync.i18n.commands import own_command
from session_sync.i18n.messages import Text, joined, tr, tr_plural
from session_sync.machine.machine import Machine
from session_sync.share.authority import Share, live_shares
from session_sync.share.owner.relays import link_of
from session_sync.share.owner.status import ShareSummary, SharingStatus, load_sharing_status
from session_sync.share.wire.messages import Admission
from session_sync.system import clock
from session_sync.text.formatting import listed, local_time, quoted

_DAY_MS = 24 * 3600 * 1000
_EXTENSION_DAYS = 7


def share_dialog(machine: Machine, session_id: str) -> Dialog:
    sharing = load_sharing_status(machine.folders)
    shares = [share for share in live_shares(machine.folders.shares) if share.session == session_id]
    rows = [Row(tr("Live link"), style="heading")]
    for share in shares:
        rows += [*problem_rows_of_shares(sharing, share.id), *_rows_of_share(machine, share)]
    if not shares:
        ended = {share_id for share_id in sharing.relay_behind if all(share_id != each.id for each in sharing.shares)}
        rows += [row for share_id in sorted(ended) for row in _marked(rows_of(*relay_behind_lines(share_id)))]
        rows += _new_share_rows(machine, session_id)
    export = Button(
        tr("Download a share file"), Action((("page", "export", session_id),), confirm_label=tr("Download"))
    )
    rows += [
        Row(tr("One file"), style="heading"),
        Row(tr("Encrypted, for somebody who has session-sync"), buttons=(export,)),
        Row(
            tr("The whole conversation, for any browser"),
            (tr("It is not encrypted, and nothing is withheld but secrets."),),
            (runs(tr("Download the page"), "page", "saved-page", session_id),),
        ),
    ]
    return Dialog(rows, title=tr("Share this session"), is_live=True)


def share_summary_row(share: ShareSummary, sharing: SharingStatus) -> Row:
    viewers = listed(map(quoted, share.viewer_names)) or tr("no viewers yet")
    mark = Mark.ATTENTION if problem_rows_of_shares(sharing, share.id) else Mark.SHARED
    details = (joined(" · ", [viewers, _expiry(share.expires_at)]),)
    return Row(share.title, details, (opens(tr("Manage…"), "share", share.session),), mark)


def share_notices(share: ShareSummary, sharing: SharingStatus) -> tuple[Notice, ...]:
    """Return the notices for a shared session: the share's problems, and who asks to join."""
    manage = opens(tr("Share…"), "share", share.session)
    notices = [Notice(tuple(rows)) for rows in [problem_rows_of_shares(sharing, share.id)] if rows]
    if share.waiting:
        asks = tr_plural(
            "{count} person asks to read this session: {names}.",
            "{count} people ask to read this session: {names}.",
            len(share.waiting),
            names=listed(quoted(each.name) for each in share.waiting),
        )
        notices.append(Notice((Row(asks, buttons=(manage,)),)))
    return tuple(notices)


def problem_rows_of_shares(sharing: SharingStatus, only: str = "") -> list[Row]:
    """Return the problems of all shares, or of the one with the id `only`."""
    titles = {share.id: share.title for share in sharing.shares}
    rows = []
    for share_id, failure in sharing.failures.items():
        if only in ("", share_id):
            lead = tr("Viewers of {title} get nothing new.", title=quoted(titles.get(share_id, share_id[:8])))
            rows += _marked(diagnostic_rows(failure, lead, runs(tr("Try again"), "share", "serve", is_quiet=True)))
    for notice in sharing.notices:
        if only in ("", notice.share):
            rows += _marked(diagnostic_rows(notice))
    for share_id in sharing.relay_behind:
        if only in ("", share_id):
            rows += _marked(rows_of(*relay_behind_lines(share_id)))
    return rows


def _marked(rows: list[Row]) -> list[Row]:
    return [replace(rows[0], mark=Mark.ATTENTION), *rows[1:]]


def _new_share_rows(machine: Machine, session_id: str) -> list[Row]:
    save = Action((("share", "check", "--relay"), ("config", "set", "relay", "--")), takes="word", is_quiet=True)
    set_relay = Row(buttons=(Button(tr("Use this relay"), save, Field(tr("Address of the relay"))),))
    if not machine.settings.relay:
        return [Row(tr("A link needs a relay: a second git repository, which your viewers can write to.")), set_relay]
    create = ("share", "create", "--allow-import", "--", session_id)
    make = runs(tr("Make a link…"), *create, is_quiet=True, confirm_label=tr("Make the link"))
    text = tr("People that you admit see each new turn. The link expires after 24 hours, unless you extend it.")
    return [
        Row(text, buttons=(replace(make, is_primary=True),)),
        Row(tr("Relay: {address}", address=machine.settings.relay), style="dim", folded=(set_relay,)),
    ]


def _rows_of_share(machine: Machine, share: Share) -> list[Row]:
    join = own_command("share", "join", str(link_of(machine, share)), "--wait", "--name", "NAME")
    choices = [runs(tr("Stop sharing"), "share", "stop", share.id, is_quiet=True)]
    if share.expires_at is not None:
        minutes = (share.expires_at - clock.now_ms() + _EXTENSION_DAYS * _DAY_MS) // 60_000
        extend = ("share", "update", share.id, f"--expires={minutes}m", "--yes")
        choices.insert(0, runs(tr("Extend by {days} days", days=_EXTENSION_DAYS), *extend, is_quiet=True))
    rows = [
        Row(tr("Send your viewer this command, privately:"), code=join.line),
        Row(_expiry(share.expires_at), buttons=tuple(choices)),
    ]
    for fingerprint, viewer in share.viewers.items():

        def decide(label: Text, verb: str, fingerprint: str = fingerprint) -> Button:
            return runs(label, "share", verb, "--", share.id, fingerprint, is_quiet=True)

        if viewer.admission == Admission.WAITING:
            compare = tr("Compare this fingerprint with theirs: {fingerprint}", fingerprint=fingerprint)
            asks = tr("{name} asks to join", name=quoted(viewer.name))
            rows.append(
                Row(asks, (compare,), (decide(tr("Admit"), "approve"), decide(tr("Deny"), "deny")), Mark.WAITING)
            )
        elif viewer.admission == Admission.ADMITTED:
            rows.append(Row(viewer.name, (fingerprint,), (decide(tr("Remove"), "revoke"),), Mark.SHARED))
    return rows


def _expiry(expires_at: int | None) -> Text:
    return tr("Never expires") if expires_at is None else tr("Expires {time}", time=local_time(expires_at))
