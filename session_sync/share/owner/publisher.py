"""Brings one share's branch into line with the owner's authority, whatever anyone else did to it."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from session_sync.errors.codes import Code
from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.git import remote_errors
from session_sync.git.branch import Branch, retry_races
from session_sync.git.objects import ObjectID
from session_sync.git.tree import Changes, Tree
from session_sync.harness.format.history import START
from session_sync.harness.logs.log import Log, LogChangedError
from session_sync.machine.machine import Machine
from session_sync.security.encryption import VerificationError
from session_sync.share.authority import Share, ShareFolder, Takedown, Viewer
from session_sync.share.owner.intake import take_mailbox
from session_sync.share.owner.published_state import HoldReason, PublishedLog, PublishedState, fingerprint_of
from session_sync.share.owner.relays import link_of, refuse_sync_remote
from session_sync.share.owner.source import follow_source, outgoing_for, source_of, title_for_viewers
from session_sync.share.owner.streams import Packer, rows_checked
from session_sync.share.redaction.outgoing import OutgoingLog
from session_sync.share.wire.connection import owners_branch
from session_sync.share.wire.crypto import Identity
from session_sync.share.wire.messages import SOURCE, ShareHeader, Stream, ViewerState
from session_sync.share.wire.relay import FOLDERS, HEADER_FILE, STOPPED, MessageCodec
from session_sync.system import cache, clock
from session_sync.text import formatting

_MOST_STRANGERS_PER_PASS = 200
_CUT_EVERY = 25


class Publisher:
    def __init__(self, machine: Machine, file: ShareFolder, published: PublishedState) -> None:
        self._machine = machine
        self._file = file
        self._is_full = False
        self._share = file.load()
        self._published = published

    def run(self, tip: ObjectID | None) -> None:
        """`tip` is what the relay has just advertised."""
        machine, share = self._machine, self._share
        if not share.stopped:
            refuse_sync_remote(machine, share.relay)
        if not share.ended and self._published.authority == fingerprint_of(share):
            self._check_the_home()  # A decision of the owner's is published even without the session.
        if self._published.lacks_a_log and self._would_be_the_same(tip):
            return
        size = sum(payload.size for each in self._published.streams.values() for payload in each.stream.payloads)
        self._codec = MessageCodec(link_of(machine, share), Identity(machine.folders))
        with owners_branch(machine.folders, machine.settings, share.relay, share.id, size) as branch:
            retry_races(branch, lambda attempt: self._attempt(branch, None if attempt else tip))
        self._published.save(machine.folders, share.id)

    def _would_be_the_same(self, tip: ObjectID | None) -> bool:
        """Tell whether nothing has changed, and the logs that could not be read still cannot."""
        if not replace(self._published, held={}).is_current(self._share, tip):
            return False
        for log_id in (log_id for log_id, held in self._published.held.items() if not held.finding):
            with suppress(MalformedError):
                is_source = log_id == self._share.session
                if source_of(self._machine, self._share) if is_source else self._machine.logs.find(log_id):
                    return False
        return True

    def _check_the_home(self) -> None:
        share, home = self._share, self._machine.home
        is_another = share.sessions_root != str(home.sessions_root)
        if not home.has(share.session) and share.sessions_root and (is_another or not home.listed_stamps):
            message = f"Its session was in {share.sessions_root}, which is missing or not this run's."
            remedy = "Check DSH_HOME, and that the folder is mounted."
            raise UserError(Code.HOME_MISSING, f"{message} Nothing was changed.", remedy)

    def _attempt(self, branch: Branch, advertised: ObjectID | None) -> None:
        with self._file.editing() as self._share:
            pass  # Ends the prompts that an expiry has overtaken.
        if self._share.stopped:
            self._take_down(branch)
            return
        with suppress(MalformedError):  # Packing the log reports that.
            follow_source(self._machine, self._file)
        try:
            is_known = advertised and advertised == branch.known_tip()
            tree = Tree(branch, advertised if is_known else branch.fetch())
            self._give_way_to_a_copy(tree)
            mailboxes = self._take_mail(tree)
            if not self._share.ended:
                self._publish(tree, mailboxes)
                return
            over = tree.tip
        except MalformedError:
            self._file.audit("relay-restored", "the branch was damaged or too large")
            over = branch.tips().get(branch.name)
        # A history of its own, which leaves out what was damaged, or what may no longer be read.
        try:
            self._publish(Tree(branch, None, replacing=over), {}, "complete")
        except remote_errors.PushRejectedError:
            if not self._share.ended:
                raise
            self._publish(Tree(branch, branch.fetch()), {}, "history-kept")

    def _give_way_to_a_copy(self, tree: Tree) -> None:
        """A copy of this machine has the same key. What it has stopped or revoked must not come back from here."""
        if self._share.serial is not None and (not tree.tip or (tree.id_of(STOPPED) and not tree.id_of(HEADER_FILE))):
            with self._file.editing() as share:
                self._file.audit(Code.SHARE_STOPPED, "it was gone from the relay")
                share.stopped, share.takedown = True, ""
            raise remote_errors.StaleBranchError
        try:
            share_header = self._codec.open_header(tree)
        except VerificationError:
            return
        if share_header.serial == self._share.pending_serial:
            with self._file.editing() as self._share:
                self._share.serial, self._share.pending_serial = share_header.serial, 0
        elif share_header.is_recorded and share_header.serial > (self._share.serial or 0):
            message = "A copy of this machine serves it now, or this one was restored from a backup."
            stop, forget = (formatting.run("share", verb, self._share.id[:8]) for verb in ("stop", "forget"))
            raise UserError(Code.SERVED_ELSEWHERE, message, f"To leave it to the copy: {forget}    To end it: {stop}")

    def _take_down(self, branch: Branch) -> None:
        is_history_gone = _delete_or_empty(branch)
        with self._file.editing() as share:
            share.takedown = "complete" if is_history_gone else "history-kept"
        self._published = PublishedState()

    def _take_mail(self, tree: Tree) -> dict[str, bytes]:
        """Returns the mailboxes that stay. A viewer whose mailbox is gone sends it again."""
        known = {self._codec.tag(viewer.key) for viewer in self._share.viewers.values()}
        inbox = tree.entries("inbox")
        tags = [*(known & inbox.keys()), *sorted(inbox.keys() - known)[:_MOST_STRANGERS_PER_PASS]]
        kept: dict[str, bytes] = {}
        self._is_full = False
        for tag in tags:
            path, blob = f"inbox/{tag}", inbox[tag][1]
            with suppress(VerificationError):
                if self._published.files.get(path) == blob or take_mailbox(
                    self._machine, self._file, *self._codec.open_mailbox(tree, tag)
                ):
                    kept[path] = blob
                else:
                    self._is_full = True
        if refused := len(inbox) - len(kept):
            self._file.audit("messages-refused", f"{refused} forged, damaged, oversized or past the limits")
        return kept

    def _publish(self, tree: Tree, mailboxes: dict[str, bytes], takedown: Takedown = "") -> None:
        old, share = self._published, self._file.load()
        new = PublishedState(files=dict(mailboxes), is_full=self._is_full)
        blobs = {path.removeprefix("data/"): blob for path, blob in old.files.items() if tree.has_file(path, blob)}

        def stage(digest: str, encrypted: bytes) -> None:
            blobs[digest] = tree.stage(f"data/{digest}", encrypted)

        packer = Packer(stage, self._machine.home.attachments, blobs)
        source = self._pack_logs(packer, share, new)
        # Read again after the logs were, so nothing written after a revocation can reach that viewer.
        packed_for = _reach(share)
        with self._file.editing() as share:
            if _reach(share) != packed_for:
                raise remote_errors.StaleBranchError
            # This is saved before the push, so that a kill cannot make our own publication look like a copy's.
            serial = share.pending_serial = share.pending_serial or max(clock.now_ms(), (share.serial or 0) + 1)
        title = title_for_viewers(source, share.title) if source else ""
        for each in new.streams.values():
            new.files |= {f"data/{payload.digest}": blobs[payload.digest] for payload in each.stream.payloads}
        for viewer in share.viewers.values():
            path, viewer_state = (
                f"outbox/{self._codec.tag(viewer.key)}",
                _viewer_state(share, viewer, new.streams, title),
            )
            new.viewer_states[path] = cache.fingerprint(msgspec.msgpack.encode(viewer_state))
            if new.viewer_states[path] == old.viewer_states.get(path) and tree.has_file(path, old.files[path]):
                new.files[path] = old.files[path]
            else:
                new.files[path] = tree.stage(
                    path, self._codec.seal_viewer_state(viewer.key, replace(viewer_state, serial=serial))
                )
        new.files[HEADER_FILE] = tree.stage(
            HEADER_FILE, self._codec.seal_header(ShareHeader(serial, share.expires_at, is_recorded=True))
        )
        tree.apply(_changes(tree, new.files))
        tree.push()
        with self._file.editing() as current:
            is_as_published = current == share
            current.serial, current.pending_serial = serial, 0
            if is_as_published:
                current.has_unsent_revocation = False
                current.takedown = takedown if self._share.ended else ""
                new.authority = fingerprint_of(current)
        new.tip, new.publications = tree.tip, old.publications + 1
        self._published = new
        if new.publications >= _CUT_EVERY and tree.tip:
            # Nobody reads a share's history. A host that refuses the cut, or a viewer's push, only puts it off.
            with suppress(remote_errors.PushRejectedError, remote_errors.StaleBranchError):
                new.tip = tree.branch.truncate(tree.tip, 1)
                tree.branch.free_what_was_dropped()
            new.publications = 0

    def _pack_logs(self, packer: Packer, share: Share, new: PublishedState) -> OutgoingLog | None:
        """Return the shared session. Nothing is published before somebody may read it."""
        readers = [viewer for viewer in share.viewers.values() if not share.refusal(viewer)]
        forks = [fork.child for viewer in readers for fork in viewer.forks.values()]
        source = None
        for log_id in [share.session, *forks] if readers else ():
            try:
                if log_id == share.session:
                    source = self._pack(packer, share, self._source(share), None, new)
                elif fork := self._machine.logs.find(log_id):
                    self._pack(packer, share, fork, source, new)
            except LogChangedError:
                raise remote_errors.StaleBranchError from None
            except MalformedError as fault:
                new.held[log_id] = HoldReason(f"it cannot be read: {fault}")
        return source

    def _source(self, share: Share) -> Log:
        log = source_of(self._machine, share)
        if log and log.summary.header.id != share.session:
            raise LogChangedError
        if not log:
            raise MalformedError("the turns that were shared are no longer on this machine")
        return log

    def _pack(
        self, packer: Packer, share: Share, log: Log, source: OutgoingLog | None, new: PublishedState
    ) -> OutgoingLog:
        log_id, history, base = log.summary.header.id, log.summary.history, START
        outgoing, old = outgoing_for(self._machine, share, log), self._published.streams.get(log_id)
        for each in outgoing.relatives.logs:
            new.stamps |= {each.file.path: each.file_stamp, each.file.successor: ""}
        stop, finding = outgoing.may_leave(share.allowed, rows_checked(old, outgoing))
        if finding:
            why = f"turn {history.turn_of(finding.seq)} has what looks like {finding.credential.described}"
            new.held[log_id] = HoldReason(why, finding.credential.fingerprint)
        if source and (common := history.identical_boundaries(source.log.summary.history)):
            limit = min(stop.events, new.streams[share.session].stop.events)
            base = history.boundaries[common - 1] if history.boundaries[common - 1].events <= limit else START
        new.streams[log_id] = packer.publish(old, outgoing, base, stop)
        return outgoing


def _delete_or_empty(branch: Branch) -> bool:
    """Tells whether the history went too. A host keeps its default branch, and may refuse a forced push."""
    with suppress(remote_errors.PushRejectedError):
        branch.delete()
        return True
    with suppress(remote_errors.PushRejectedError):
        _leave_only_a_sign(Tree(branch, None, replacing=branch.tips().get(branch.name)))
        return True
    _leave_only_a_sign(Tree(branch, branch.fetch()))
    return False


def _leave_only_a_sign(tree: Tree) -> None:
    tree.apply(dict.fromkeys(tree.entries("")))
    tree.write(STOPPED, b"This share was stopped.\n")
    tree.push()


def _reach(share: Share) -> object:
    """All that decides which logs are packed, and how."""
    readers = {key: viewer.forks for key, viewer in share.viewers.items() if not share.refusal(viewer)}
    return readers, share.session, share.gives_copies, share.allowed, share.stopped


def _viewer_state(share: Share, viewer: Viewer, streams: dict[str, PublishedLog], title: str) -> ViewerState:
    outcomes = [replace(outcome, ran_as=0) for outcome in viewer.outcomes]  # It would tell of other viewers.
    if share.refusal(viewer):
        return ViewerState(viewer.admission, viewer.handled, outcomes=outcomes)
    busy = {
        outcome.target for each in share.viewers.values() for outcome in each.outcomes if outcome.code == Code.RUNNING
    }

    def stream(log_id: str, target: str) -> Stream:
        found = streams[log_id].stream
        return replace(found, running=found.running or target in busy)

    return ViewerState(
        viewer.admission,
        viewer.handled,
        outcomes=outcomes,
        title=title,
        mode=share.mode,
        allow_fork=share.allow_fork,
        allow_import=share.allow_import,
        drive=share.drive,
        source=stream(share.session, SOURCE) if share.session in streams else None,
        forks={fork.child: stream(fork.child, fork.child) for fork in viewer.forks.values() if fork.child in streams},
    )


def _changes(tree: Tree, files: dict[str, bytes]) -> Changes:
    present = [name for name in tree.entries("") if not (name in FOLDERS and tree.entries(name))]
    present += [f"{folder}/{name}" for folder in FOLDERS for name in tree.entries(folder)]
    gone: Changes = {path: None for path in present if path not in files}
    return gone | {path: ObjectID(blob) for path, blob in files.items()}
