"""Brings one share's branch into line with the owner's authority, whatever anyone else did to it."""

from contextlib import suppress

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from session_sync import cache, clock
from session_sync.codes import Code
from session_sync.credentials import Credential
from session_sync.errors import Malformed
from session_sync.git import faults
from session_sync.git.branch import Branch, retrying_races
from session_sync.git.objects import ObjectID
from session_sync.git.tree import Changes, Tree
from session_sync.harness.format.history import START
from session_sync.harness.logs.log import Log, LogChanged
from session_sync.machine.machine import Machine
from session_sync.sealing import Rejected
from session_sync.share.authority import Share, ShareFile, Viewer
from session_sync.share.owner.intake import take_mailbox
from session_sync.share.owner.relays import link_of, owners_branch
from session_sync.share.owner.rest import SharesAtRest
from session_sync.share.owner.source import all_deleted, ancestry, shareable, source_of, title_for_viewers
from session_sync.share.owner.streams import Packer, Published
from session_sync.share.owner.withholding import Withholding, deleted_in
from session_sync.share.wire.connection import branch_name
from session_sync.share.wire.crypto import Identity
from session_sync.share.wire.messages import SOURCE, Door, Letter, Stream
from session_sync.share.wire.relay import DOOR, FOLDERS, STOPPED, Envelopes
from session_sync.system.files import changed_among, stamp

HEARTBEAT_MS = 3600 * 1000
_MOST_STRANGERS_PER_PASS = 200
_CUT_EVERY = 25


class Held(Struct, frozen=True):
    why: str
    finding: Credential | None = None


class Served(Struct):
    """What is on the branch, as far as the owner knows. If it is lost, everything is published again."""

    tip: bytes | None = None
    publications: int = 0
    """Since the history was last cut."""
    is_final: bool = False
    keeps_history: bool = False
    """The relay would neither delete the ended share's branch nor replace it, so it was only emptied."""
    is_full: bool = False
    """Somebody who asked to join was turned away at the limit."""
    door: Door = Door(0, None)
    files: dict[str, bytes] = field(default_factory=dict)
    letters: dict[str, str] = field(default_factory=dict)
    """A fingerprint of each letter's content."""
    streams: dict[str, Published] = field(default_factory=dict)
    stamps: dict[str, str] = field(default_factory=dict)
    held: dict[str, Held] = field(default_factory=dict)
    """Why a log is not published in full."""


class Publisher:
    def __init__(self, machine: Machine, file: ShareFile) -> None:
        self._machine = machine
        self._file = file
        self._record = machine.folders.share_cache / f"owner-{file.id}" / "served"
        self._is_full = False
        self.share = file.load()
        self.served = cache.recall(self._record, Served) or Served()

    @property
    def is_over(self) -> bool:
        """Stopped or expired, and the relay knows it."""
        return self._is_final and not self.served.keeps_history

    @property
    def _is_final(self) -> bool:
        return self.served.is_final and stamp(self._file.path) == self.served.stamps.get(str(self._file.path))

    @property
    def has_news_from_the_owner(self) -> bool:
        return bool(self.share.ended) or stamp(self._file.path) != self.served.stamps.get(str(self._file.path))

    def is_current(self, tip: ObjectID | None) -> bool:
        served = self.served
        if self.share.ended:
            return self._is_final and bool(tip)
        return (
            tip == served.tip
            and clock.now_ms() - served.door.serial < HEARTBEAT_MS
            and not changed_among(served.stamps)
        )

    def describe(self, rest: SharesAtRest) -> None:
        """Adds the conditions under which `is_current` goes on holding."""
        rest.stamps |= self.served.stamps
        if not self.share.ended:
            rest.tips.setdefault(self.share.relay, {})[branch_name(self.share.id)] = self.served.tip
            rest.due = min(rest.due, self.served.door.serial + HEARTBEAT_MS, self.share.expires_at or rest.due)
        elif not self._is_final:
            rest.due = 0

    def run(self, tip: ObjectID | None) -> None:
        """`tip` is what the relay has just advertised."""
        size = sum(parcel.size for each in self.served.streams.values() for parcel in each.stream.parcels)
        self._envelopes = Envelopes(link_of(self._machine, self.share), Identity(self._machine.folders))
        with owners_branch(self._machine, self.share.relay, self.share.id, size) as branch:
            retrying_races(branch, lambda attempt: self._attempt(branch, None if attempt else tip))
        cache.remember(self._record, self.served)

    def _attempt(self, branch: Branch, advertised: ObjectID | None) -> None:
        with self._file.editing() as self.share:
            pass  # Ends the prompts that an expiry has overtaken.
        if self.share.stopped:
            stamps = {str(self._file.path): stamp(self._file.path)}
            self.served = Served(is_final=True, keeps_history=not _take_down(branch), stamps=stamps)
            return
        try:
            is_known = advertised and advertised == branch.known_tip()
            tree = Tree(branch, advertised if is_known else branch.fetch())
            mailboxes = self._take_mail(tree)
            if not self.share.ended:
                self._publish(tree, mailboxes)
                return
            over = tree.tip
        except Malformed:
            self._file.audit("relay-restored", "the branch was damaged or too large")
            over = branch.tips().get(branch.name)
        # A history of its own, which leaves out what was damaged, or what may no longer be read.
        try:
            self._publish(Tree(branch, None, replacing=over), {})
        except faults.PushRejected:
            if not self.share.ended:
                raise
            self._publish(Tree(branch, branch.fetch()), {})
            self.served.keeps_history = True

    def _take_mail(self, tree: Tree) -> dict[str, bytes]:
        """Returns the mailboxes that stay. A viewer whose mailbox is gone sends it again."""
        known = {self._envelopes.tag(viewer.key) for viewer in self.share.viewers.values()}
        inbox = tree.entries("inbox")
        tags = [*(known & inbox.keys()), *sorted(inbox.keys() - known)[:_MOST_STRANGERS_PER_PASS]]
        kept: dict[str, bytes] = {}
        self._is_full = False
        for tag in tags:
            path, blob = f"inbox/{tag}", inbox[tag][1]
            with suppress(Rejected):
                if self.served.files.get(path) == blob or take_mailbox(
                    self._machine, self._file, *self._envelopes.open_mailbox(tree, tag)
                ):
                    kept[path] = blob
                else:
                    self._is_full = True
        if refused := len(inbox) - len(kept):
            self._file.audit("messages-refused", f"{refused} forged, damaged, oversized or past the limits")
        return kept

    def _publish(self, tree: Tree, mailboxes: dict[str, bytes]) -> None:
        old, share = self.served, self._file.load()
        new = Served(files=dict(mailboxes), is_full=self._is_full)
        blobs = {path.removeprefix("data/"): blob for path, blob in old.files.items() if tree.has_file(path, blob)}

        def stage(digest: str, encrypted: bytes) -> None:
            blobs[digest] = tree.stage(f"data/{digest}", encrypted)

        packer = Packer(stage, self._machine.home.attachments, blobs)
        source = self._pack_logs(packer, share, new)
        # Read again after the logs were, so nothing written after a revocation can reach that viewer.
        seen, self.share = stamp(self._file.path), self._file.load()
        if _reach(self.share) != _reach(share):
            raise faults.Stale
        share, serial = self.share, max(clock.now_ms(), old.door.serial + 1)
        new.stamps[str(self._file.path)] = seen
        title = title_for_viewers(self._machine, source, share.title) if source else share.title
        for each in new.streams.values():
            new.files |= {f"data/{parcel.digest}": blobs[parcel.digest] for parcel in each.stream.parcels}
        for viewer in share.viewers.values():
            path, letter = f"outbox/{self._envelopes.tag(viewer.key)}", _letter(share, viewer, new.streams, title)
            new.letters[path] = cache.fingerprint(msgspec.msgpack.encode(letter))
            if new.letters[path] == old.letters.get(path) and tree.has_file(path, old.files[path]):
                new.files[path] = old.files[path]
            else:
                new.files[path] = tree.stage(
                    path, self._envelopes.close_letter(viewer.key, replace(letter, serial=serial))
                )
        new.door = Door(serial, share.expires_at)
        new.files[DOOR] = tree.stage(DOOR, self._envelopes.close_door(new.door))
        tree.apply(_changes(tree, new.files))
        tree.push()
        new.tip, new.is_final = tree.tip, bool(share.ended)
        new.publications = old.publications + 1
        self.served = new
        if new.publications >= _CUT_EVERY and tree.tip:
            # Nobody reads a share's history. A host that refuses the cut, or a viewer's push, only puts it off.
            with suppress(faults.PushRejected, faults.Stale):
                new.tip = tree.branch.truncate(tree.tip, 1)
                tree.branch.free_what_was_dropped()
            new.publications = 0

    def _pack_logs(self, packer: Packer, share: Share, new: Served) -> Log | None:
        """Returns the shared session's. Nothing is published before somebody may read it."""
        readers = [viewer for viewer in share.viewers.values() if not share.refusal(viewer)]
        source = None
        for log_id in (
            [share.session, *(fork.child for viewer in readers for fork in viewer.forks.values())] if readers else ()
        ):
            try:
                log = source_of(self._machine, share) if log_id == share.session else self._machine.logs.find(log_id)
                if not log and log_id != share.session:
                    continue
                if not log:
                    raise Malformed("it is no longer on this machine")
                for each in ancestry(self._machine, log):
                    new.stamps |= {each.file.path: each.stamp, each.file.successor: ""}
                new.streams[log_id] = self._pack(packer, share, log, source, new)
                source = log if log_id == share.session else source
            except LogChanged:
                raise faults.Stale from None
            except Malformed as fault:
                new.held[log_id] = Held(f"it cannot be read: {fault}")
        return source

    def _pack(self, packer: Packer, share: Share, log: Log, source: Log | None, new: Served) -> Published:
        log_id, history, base = log.summary.header.id, log.summary.history, START
        stop, finding = shareable(self._machine, share, log)
        if finding:
            why = f"turn {history.turn_of(finding.seq)} has what looks like {finding.credential.described}"
            new.held[log_id] = Held(why, finding.credential)
        deleted = (
            deleted_in(log.summary, all_deleted(self._machine, source)) if source else all_deleted(self._machine, log)
        )
        if source and (common := history.identical_cuts(source.summary.history)):
            limit = min(stop.events, new.streams[share.session].stop.events)
            base = history.cuts[common - 1] if history.cuts[common - 1].events <= limit else START
        withholding = Withholding(log.summary, deleted, share.workspace, whole=share.gives_copies)
        return packer.publish(self.served.streams.get(log_id), log, base, stop, withholding)


def _take_down(branch: Branch) -> bool:
    """Tells whether the history went too. A host keeps its default branch, and may refuse a forced push."""
    with suppress(faults.PushRejected):
        branch.delete()
        return True
    with suppress(faults.PushRejected):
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


def _letter(share: Share, viewer: Viewer, streams: dict[str, Published], title: str) -> Letter:
    outcomes = [replace(outcome, ran_as=0) for outcome in viewer.outcomes]  # It would tell of other viewers.
    if share.refusal(viewer):
        return Letter(viewer.admission, viewer.handled, outcomes=outcomes)
    busy = {
        outcome.target for each in share.viewers.values() for outcome in each.outcomes if outcome.code == Code.RUNNING
    }

    def stream(log_id: str, target: str) -> Stream:
        found = streams[log_id].stream
        return replace(found, running=found.running or target in busy)

    return Letter(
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
