"""Makes one share's branch match the owner's authority, whatever anyone else did to the branch."""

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
from session_sync.share.owner.takedown import delete_or_empty, is_taken_down
from session_sync.share.redaction.outgoing import OutgoingLog
from session_sync.share.wire.connection import owners_branch
from session_sync.share.wire.crypto import Identity
from session_sync.share.wire.messages import SOURCE, ShareHeader, Stream, ViewerState
from session_sync.share.wire.relay import FOLDERS, HEADER_FILE, MessageCodec
from session_sync.system import cache, clock
from session_sync.text import formatting

_MOST_NEW_MAILBOXES_PER_PASS = 200
_TRUNCATE_EVERY = 25
"""The number of publications after which the branch's git history is truncated."""


class Publisher:
    """Serves one share once: it takes in viewers' mailboxes, and pushes what each viewer may now read."""

    def __init__(self, machine: Machine, share_folder: ShareFolder, published: PublishedState) -> None:
        self._machine = machine
        self._share_folder = share_folder
        self._is_full = False
        self._share = share_folder.load()
        self._published = published

    def run(self, tip: ObjectID | None) -> None:
        """Bring the share's branch up to date, and save what was published. The relay has just advertised `tip`."""
        machine, share = self._machine, self._share
        if not share.stopped:
            refuse_sync_remote(machine, share.relay)
        if not share.ended and self._published.authority == fingerprint_of(share):
            # This check is skipped after a decision of the owner's, which is published even without the session.
            self._require_harness_home()
        if self._published.lacks_a_log and self._is_retry_pointless(tip):
            return
        published_bytes = sum(
            payload.size for log in self._published.streams.values() for payload in log.stream.payloads
        )
        self._codec = MessageCodec(link_of(machine, share), Identity(machine.folders))
        with owners_branch(machine.folders, machine.settings, share.relay, share.id, published_bytes) as branch:
            retry_races(branch, lambda attempt: self._attempt(branch, None if attempt else tip))
        self._published.save(machine.folders, share.id)

    def _is_retry_pointless(self, tip: ObjectID | None) -> bool:
        """Tell whether nothing has changed, and the logs that could not be read last time still cannot."""
        if not replace(self._published, held={}).is_current(self._share, tip):
            return False
        unreadable_ids = [log_id for log_id, held in self._published.held.items() if not held.finding]
        for log_id in unreadable_ids:
            with suppress(MalformedError):
                is_source = log_id == self._share.session
                log = source_of(self._machine, self._share) if is_source else self._machine.logs.find(log_id)
                if log:
                    return False
        return True

    def _require_harness_home(self) -> None:
        """Raise `UserError` if the session is missing because this run sees another harness home, or an empty one."""
        share, home = self._share, self._machine.home
        is_another_home = share.sessions_root != str(home.sessions_root)
        if not home.has(share.session) and share.sessions_root and (is_another_home or not home.listed_stamps):
            message = f"Its session was in {share.sessions_root}, which is missing or not this run's."
            remedy = "Check DSH_HOME, and that the folder is mounted."
            raise UserError(Code.HOME_MISSING, f"{message} Nothing was changed.", remedy)

    def _attempt(self, branch: Branch, advertised: ObjectID | None) -> None:
        """Make one attempt to update the branch. `StaleBranchError` tells the caller to try again.

        A stopped share is taken down. The branch of an expired share, or a damaged branch, is replaced. The fetch is
        skipped if `advertised` is the tip that we have cached.
        """
        with self._share_folder.editing() as self._share:
            pass  # Editing reloads the share, and closes its open prompts if it has expired.
        if self._share.stopped:
            self._take_down(branch)
            return
        with suppress(MalformedError):  # An unreadable log is reported later, when it is packed.
            follow_source(self._machine, self._share_folder)
        try:
            is_cached = advertised and advertised == branch.known_tip()
            tree = Tree(branch, advertised if is_cached else branch.fetch())
            self._defer_to_machine_copy(tree)
            mailboxes = self._take_mailboxes(tree)
            if not self._share.ended:
                self._publish(tree, mailboxes)
                return
            tip_to_replace = tree.tip
        except MalformedError:
            self._share_folder.audit("relay-restored", "the branch was damaged or too large")
            tip_to_replace = branch.tips().get(branch.name)
        # The branch gets a new git history, which leaves out what was damaged or may no longer be read.
        try:
            self._publish(Tree(branch, None, replacing=tip_to_replace), mailboxes={}, takedown="complete")
        except remote_errors.PushRejectedError:
            if not self._share.ended:
                raise
            self._publish(Tree(branch, branch.fetch()), mailboxes={}, takedown="history-kept")

    def _defer_to_machine_copy(self, tree: Tree) -> None:
        """Avoid undoing what a copy of this machine, which has the same key, has stopped or revoked.

        If the published share is gone from the relay, mark it as stopped and have the attempt repeated. If the relay
        has a newer publication than ours, raise `UserError`.
        """
        was_published = self._share.serial is not None
        if was_published and is_taken_down(tree):
            with self._share_folder.editing() as share:
                self._share_folder.audit(Code.SHARE_STOPPED, "it was gone from the relay")
                share.stopped = True
                share.takedown = ""
            raise remote_errors.StaleBranchError
        try:
            share_header = self._codec.open_header(tree)
        except VerificationError:
            return
        if share_header.serial == self._share.pending_serial:
            # Our last push did arrive, although that run could not record it.
            with self._share_folder.editing() as self._share:
                self._share.serial = share_header.serial
                self._share.pending_serial = 0
        elif share_header.is_recorded and share_header.serial > (self._share.serial or 0):
            message = "A copy of this machine serves it now, or this one was restored from a backup."
            stop, forget = (formatting.run("share", verb, self._share.id[:8]) for verb in ("stop", "forget"))
            raise UserError(Code.SERVED_ELSEWHERE, message, f"To leave it to the copy: {forget}    To end it: {stop}")

    def _take_down(self, branch: Branch) -> None:
        """Remove a stopped share from the relay, and record whether its git history went too."""
        is_history_gone = delete_or_empty(branch)
        with self._share_folder.editing() as share:
            share.takedown = "complete" if is_history_gone else "history-kept"
        self._published = PublishedState()

    def _take_mailboxes(self, tree: Tree) -> dict[str, bytes]:
        """Take the requests in new or changed mailboxes, and return the blob ids of the mailboxes that stay, by path.

        The others are dropped from the branch. A viewer whose mailbox is gone sends it again.
        """
        viewer_tags = {self._codec.tag(viewer.key) for viewer in self._share.viewers.values()}
        inbox = tree.entries("inbox")
        tags = [*(viewer_tags & inbox.keys()), *sorted(inbox.keys() - viewer_tags)[:_MOST_NEW_MAILBOXES_PER_PASS]]
        kept: dict[str, bytes] = {}
        self._is_full = False
        for tag in tags:
            path, blob = f"inbox/{tag}", inbox[tag][1]
            with suppress(VerificationError):
                if self._published.files.get(path) == blob:
                    kept[path] = blob
                    continue
                viewer_key, mailbox = self._codec.open_mailbox(tree, tag)
                if take_mailbox(self._machine, self._share_folder, viewer_key, mailbox):
                    kept[path] = blob
                else:
                    self._is_full = True
        if refused := len(inbox) - len(kept):
            self._share_folder.audit("messages-refused", f"{refused} forged, damaged, oversized or past the limits")
        return kept

    def _publish(self, tree: Tree, mailboxes: dict[str, bytes], takedown: Takedown = "") -> None:
        """Push a commit with just the payloads, the viewer states, the share header and `mailboxes`, and record it.

        `takedown` is recorded only if the share has ended.
        """
        old = self._published
        share = self._share_folder.load()
        new = PublishedState(files=dict(mailboxes), is_full=self._is_full)
        blobs = {path.removeprefix("data/"): blob for path, blob in old.files.items() if tree.has_file(path, blob)}

        def stage(digest: str, encrypted: bytes) -> None:
            blobs[digest] = tree.stage(f"data/{digest}", encrypted)

        packer = Packer(stage, self._machine.home.attachments, blobs)
        source = self._pack_logs(packer, share, new)
        # The authority is read again after the logs, so nothing written after a revocation can reach that viewer.
        packed_for = _packing_inputs(share)
        with self._share_folder.editing() as share:
            if _packing_inputs(share) != packed_for:
                raise remote_errors.StaleBranchError
            # This is saved before the push, so that a kill cannot make our own publication look like a copy's.
            if not share.pending_serial:
                share.pending_serial = max(clock.now_ms(), (share.serial or 0) + 1)
        serial = share.pending_serial
        title = title_for_viewers(source, share.title) if source else ""
        for log in new.streams.values():
            new.files |= {f"data/{payload.digest}": blobs[payload.digest] for payload in log.stream.payloads}
        self._stage_viewer_states(tree, share, new, title, serial)
        share_header = ShareHeader(serial, share.expires_at, is_recorded=True)
        new.files[HEADER_FILE] = tree.stage(HEADER_FILE, self._codec.seal_header(share_header))
        tree.apply(_changes_to_match(tree, new.files))
        tree.push()
        self._record_publication(share, new, serial, takedown)
        new.tip = tree.tip
        new.publications = old.publications + 1
        self._published = new
        self._truncate_history_if_due(tree)

    def _stage_viewer_states(self, tree: Tree, share: Share, new: PublishedState, title: str, serial: int) -> None:
        """Add each viewer's state to `new`. A state is sealed and staged only if the branch does not have it yet."""
        old = self._published
        for viewer in share.viewers.values():
            path = f"outbox/{self._codec.tag(viewer.key)}"
            viewer_state = _viewer_state(share, viewer, new.streams, title)
            new.viewer_states[path] = cache.fingerprint(msgspec.msgpack.encode(viewer_state))
            if new.viewer_states[path] == old.viewer_states.get(path) and tree.has_file(path, old.files[path]):
                new.files[path] = old.files[path]
            else:
                sealed = self._codec.seal_viewer_state(viewer.key, replace(viewer_state, serial=serial))
                new.files[path] = tree.stage(path, sealed)

    def _record_publication(self, pushed: Share, new: PublishedState, serial: int, takedown: Takedown) -> None:
        """Save the serial that was pushed. Count the relay as up to date only if the share is still as `pushed`."""
        with self._share_folder.editing() as current:
            is_as_published = current == pushed
            current.serial = serial
            current.pending_serial = 0
            if is_as_published:
                current.has_unsent_revocation = False
                current.takedown = takedown if self._share.ended else ""
                new.authority = fingerprint_of(current)

    def _truncate_history_if_due(self, tree: Tree) -> None:
        """Truncate the branch to its newest commit after many publications. Nobody reads a share's git history."""
        published = self._published
        if published.publications >= _TRUNCATE_EVERY and tree.tip:
            # A git server that refuses the forced push, or a viewer who pushes first, only postpones this.
            with suppress(remote_errors.PushRejectedError, remote_errors.StaleBranchError):
                published.tip = tree.branch.truncate(tree.tip, 1)
                tree.branch.prune_dropped()
            published.publications = 0

    def _pack_logs(self, packer: Packer, share: Share, new: PublishedState) -> OutgoingLog | None:
        """Pack the shared session and its readers' forks into `new`, and return the shared session.

        Return None if that cannot be read, or if nobody is admitted: nothing is published before somebody may read it.
        """
        readers = [viewer for viewer in share.viewers.values() if not share.refusal(viewer)]
        if not readers:
            return None
        forks = [fork.child for viewer in readers for fork in viewer.forks.values()]
        source = None
        for log_id in [share.session, *forks]:
            try:
                if log_id == share.session:
                    source = self._pack_log(packer, share, self._require_source(share), None, new)
                elif fork := self._machine.logs.find(log_id):
                    self._pack_log(packer, share, fork, source, new)
            except LogChangedError:
                raise remote_errors.StaleBranchError from None
            except MalformedError as error:
                new.held[log_id] = HoldReason(f"it cannot be read: {error}")
        return source

    def _require_source(self, share: Share) -> Log:
        """Return the shared session's log. Raise if its turns are gone, or have just moved to another session id."""
        log = source_of(self._machine, share)
        if log and log.summary.header.id != share.session:
            raise LogChangedError
        if not log:
            raise MalformedError("the turns that were shared are no longer on this machine")
        return log

    def _pack_log(
        self, packer: Packer, share: Share, log: Log, source: OutgoingLog | None, new: PublishedState
    ) -> OutgoingLog:
        """Pack one log into `new`, up to its first secret that is not allowed, and return it as an outgoing log.

        For a fork, `source` is the shared session. The rows that both have are not published twice.
        """
        log_id, history = log.summary.header.id, log.summary.history
        outgoing = outgoing_for(self._machine, share, log)
        old = self._published.streams.get(log_id)
        for relative in outgoing.relatives.logs:
            new.stamps |= {relative.file.path: relative.file_stamp, relative.file.next_format_path: ""}
        stop, finding = outgoing.sendable_boundary(share.allowed, rows_checked(old, outgoing))
        if finding:
            why = f"turn {history.turn_of(finding.seq)} has what looks like {finding.credential.described}"
            new.held[log_id] = HoldReason(why, finding.credential.fingerprint)
        base = START
        if source and (common_boundaries := history.count_common_boundaries(source.log.summary.history)):
            last_common = history.boundaries[common_boundaries - 1]
            if last_common.events <= min(stop.events, new.streams[share.session].stop.events):
                base = last_common
        new.streams[log_id] = packer.publish(old, outgoing, base, stop)
        return outgoing


def _packing_inputs(share: Share) -> object:
    """Return all parts of the share that decide which logs are packed, and how. The value is only for comparing."""
    readers = {key: viewer.forks for key, viewer in share.viewers.items() if not share.refusal(viewer)}
    return readers, share.session, share.gives_copies, share.allowed, share.stopped


def _viewer_state(share: Share, viewer: Viewer, streams: dict[str, PublishedLog], title: str) -> ViewerState:
    """Build the state to publish for one viewer. Without access, they get only their admission and outcomes."""
    # `ran_as` is cleared, because it would reveal how many turns other viewers have run.
    outcomes = [replace(outcome, ran_as=0) for outcome in viewer.outcomes]
    if share.refusal(viewer):
        return ViewerState(viewer.admission, viewer.handled, outcomes=outcomes)
    running_targets = {
        outcome.target
        for anyone in share.viewers.values()
        for outcome in anyone.outcomes
        if outcome.code == Code.RUNNING
    }

    def stream(log_id: str, target: str) -> Stream:
        """Return the log's published stream, marked as running if any viewer's prompt runs on `target`."""
        published = streams[log_id].stream
        return replace(published, running=published.running or target in running_targets)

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


def _changes_to_match(tree: Tree, files: dict[str, bytes]) -> Changes:
    """Return the changes that leave the tree with exactly `files`, which maps paths to blob ids."""
    present = [name for name in tree.entries("") if not (name in FOLDERS and tree.entries(name))]
    present += [f"{folder}/{name}" for folder in FOLDERS for name in tree.entries(folder)]
    deletions: Changes = {path: None for path in present if path not in files}
    return deletions | {path: ObjectID(blob) for path, blob in files.items()}
