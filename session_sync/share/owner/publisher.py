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
from session_sync.i18n.commands import own_command_for
from session_sync.i18n.messages import tr, tr_plural
from session_sync.machine.machine import Machine
from session_sync.security.encryption import VerificationError
from session_sync.share.authority import Share, ShareFolder, Takedown, Viewer
from session_sync.share.owner.intake import take_mailbox
from session_sync.share.owner.published_state import HoldReason, PublishedLog, PublishedState, fingerprint_of
from session_sync.share.owner.relays import link_of, refuse_sync_remote
from session_sync.share.owner.source import follow_source, outgoing_for, source_of, title_for_viewers
from session_sync.share.owner.streams import Packer, count_rows_already_published
from session_sync.share.owner.takedown import delete_or_empty, is_taken_down
from session_sync.share.redaction.outgoing import OutgoingLog
from session_sync.share.wire.connection import owners_branch
from session_sync.share.wire.crypto import Identity
from session_sync.share.wire.messages import SOURCE, ShareHeader, Stream, ViewerState
from session_sync.share.wire.relay import FOLDERS, HEADER_FILE, MessageCodec
from session_sync.system import cache, clock
from session_sync.text.printable import line_by_line

_MOST_NEW_MAILBOXES_PER_PASS = 200
_TRUNCATE_EVERY = 25
"""The number of publications after which the branch's git history is truncated."""


class Publisher:
    """Serves one share once: it takes in viewers' mailboxes, and pushes what each viewer may now read.

    A `PublishedState` describes what one publication put on the share's branch. `_published` is the latest, and the
    methods build the next one as `new`. A publication's *serial* is its time in milliseconds, which only grows.
    """

    def __init__(self, machine: Machine, share_folder: ShareFolder, published: PublishedState) -> None:
        """Load the share's authority. `published` describes the share's last publication."""
        self._machine = machine
        self._share_folder = share_folder
        self._turned_away_a_viewer = False
        self._share = share_folder.load()
        self._published = published

    def run(self, tip: ObjectID | None) -> None:
        """Bring the share's branch up to date, and save what was published. The relay has just advertised `tip`."""
        machine, share = self._machine, self._share
        # A share must stay out of the sync repository. A stopped share skips that check, so that it can be removed.
        if not share.stopped:
            refuse_sync_remote(machine, share.relay)
        # A change to the authority, such as a revocation, must be published even if the harness home is missing.
        # The harness home is therefore required only if the authority is the same as at the last publication.
        if not share.ended and self._published.authority_fingerprint == fingerprint_of(share):
            self._require_harness_home()
        if self._published.has_unreadable_log and self._is_retry_pointless(tip):
            return
        # A fetch is limited to the size of what the owner has published, plus some room for viewers' mailboxes.
        published_bytes = sum(
            payload.size for log in self._published.streams.values() for payload in log.stream.payloads
        )
        self._codec = MessageCodec(link_of(machine, share), Identity(machine.folders))
        with owners_branch(machine.folders, machine.settings, share.relay, share.id, published_bytes) as branch:
            # A retry means that the branch may have moved, so only the first attempt (number 0) relies on `tip`.
            retry_races(branch, lambda attempt_number: self._attempt(branch, None if attempt_number else tip))
        self._published.save(machine.folders, share.id)

    def _is_retry_pointless(self, tip: ObjectID | None) -> bool:
        """Tell whether another try at the logs that the last publication could not read would give the same result.

        That is so if the share is otherwise up to date, and each of those logs is still missing or unreadable.
        """
        # `hold_reasons` lists the logs that were published only in part. `is_current` always fails if one of them was
        # unreadable, so the list is emptied for this check.
        is_otherwise_current = replace(self._published, hold_reasons={}).is_current(self._share, tip)
        if not is_otherwise_current:
            return False
        # A log is held back either for a secret, or because it could not be read.
        unreadable_ids = [
            log_id for log_id, reason in self._published.hold_reasons.items() if not reason.secret_fingerprint
        ]
        for log_id in unreadable_ids:
            with suppress(MalformedError):
                is_shared_session = log_id == self._share.session
                log = source_of(self._machine, self._share) if is_shared_session else self._machine.logs.find(log_id)
                if log:
                    return False
        return True

    def _require_harness_home(self) -> None:
        """Raise `UserError` if the shared session seems to be missing only because the harness home is wrong or empty.

        That happens if DSH_HOME names another folder in this run, or if a disk is not mounted. Publishing would then
        take the session away from the viewers, as if the owner had deleted it. `share.sessions_root` is the folder that
        held the harness's sessions when the share was made, and is empty if that was not recorded.
        """
        share, home = self._share, self._machine.home
        is_another_home = share.sessions_root != str(home.sessions_root)
        # `listed_stamps` has one entry for each project folder in the home, so it is empty if the home has none.
        if not home.has(share.session) and share.sessions_root and (is_another_home or not home.listed_stamps):
            message = tr(
                "The shared session was in {folder}, but that folder is missing, or this run uses another. "
                "Nothing was changed.",
                folder=share.sessions_root,
            )
            remedy = tr("Check DSH_HOME, and that the folder is mounted.")
            raise UserError(Code.HOME_MISSING, message, remedy)

    def _attempt(self, branch: Branch, advertised: ObjectID | None) -> None:
        """Make one attempt to update the share's branch. Raise `StaleBranchError` to have the caller try again.

        A stopped share is removed from the relay. The branch of an expired share, or a damaged branch, is replaced.
        `advertised` is the tip that the relay has just reported, if any. If that commit is cached, nothing is fetched.
        """
        with self._share_folder.editing() as self._share:
            pass  # Editing reloads the share, and closes its open prompts if it has expired.
        if self._share.stopped:
            self._take_down(branch)
            return
        with suppress(MalformedError):  # An unreadable log is reported later, when it is packed.
            # Bring the share up to date with its session, which may have moved or gained turns.
            follow_source(self._machine, self._share_folder)
        try:
            is_cached = advertised and advertised == branch.known_tip()
            tree = Tree(branch, advertised if is_cached else branch.fetch())
            self._yield_to_copy_of_this_machine(tree)
            mailboxes = self._take_mailboxes(tree)
            if not self._share.ended:
                self._publish(tree, mailboxes)
                return
            tip_to_replace = tree.tip
        except MalformedError:
            self._share_folder.audit("relay-restored", tr("the branch was damaged or too large"))
            tip_to_replace = branch.tips().get(branch.name)
        # The branch gets a new git history, which leaves out what was damaged or may no longer be read.
        try:
            self._publish(Tree(branch, None, replacing=tip_to_replace), mailboxes={}, takedown="complete")
        except remote_errors.PushRejectedError:
            if not self._share.ended:
                raise
            # The relay refused the forced push. Clear the ended share with an ordinary commit instead.
            self._publish(Tree(branch, branch.fetch()), mailboxes={}, takedown="history-kept")

    def _yield_to_copy_of_this_machine(self, tree: Tree) -> None:
        """Avoid undoing what a copy of this machine has done to the share, such as stopping it or revoking a viewer.

        A copy, for example a restored backup, has the same signing key and so can serve the same share. If the share
        was published but is now gone from the relay, save it as stopped, and raise `StaleBranchError` so that the
        attempt is repeated. If the relay has a newer publication than this machine's last one, raise `UserError`.
        """
        was_published = self._share.serial is not None
        if was_published and is_taken_down(tree):
            with self._share_folder.editing() as share:
                self._share_folder.audit(Code.SHARE_STOPPED, tr("the share was gone from the relay"))
                share.stopped = True
                share.takedown = ""
            raise remote_errors.StaleBranchError
        try:
            # Only a valid share header can show that a copy has published. Without one, this machine carries on.
            share_header = self._codec.open_header(tree)
        except VerificationError:
            return
        if share_header.serial == self._share.pending_serial:
            # `pending_serial` is saved before each push. The relay has that serial, so our last push did arrive,
            # although that run ended before it could record the push. Record it now.
            with self._share_folder.editing() as self._share:
                self._share.serial = share_header.serial
                self._share.pending_serial = 0
        elif share_header.is_recorded and share_header.serial > (self._share.serial or 0):
            # Early releases published a serial without saving it, so their own header would look like the newer
            # publication of a copy. Their headers lack `is_recorded`, and are ignored here.
            raise _served_elsewhere_error(self._share)

    def _take_down(self, branch: Branch) -> None:
        """Remove a stopped share from the relay, and record whether its git history went too."""
        is_history_gone = delete_or_empty(branch)
        with self._share_folder.editing() as share:
            # `takedown` says how completely the share has been cleared from the relay.
            share.takedown = "complete" if is_history_gone else "history-kept"
        self._published = PublishedState()

    def _take_mailboxes(self, tree: Tree) -> dict[str, bytes]:
        """Handle the requests in new or changed mailboxes. Map each accepted mailbox's path to its blob id.

        The next commit drops all other mailboxes from the branch. A viewer whose mailbox is gone sends it again.
        """
        viewer_tags = {self._codec.tag(viewer.key) for viewer in self._share.viewers.values()}
        inbox = tree.entries("inbox")
        # A tag is the file name of a viewer's mailbox. The mailboxes of all known viewers are read, but only a limited
        # number from strangers, so that a flood of files cannot stall the run.
        tags = [*(viewer_tags & inbox.keys()), *sorted(inbox.keys() - viewer_tags)[:_MOST_NEW_MAILBOXES_PER_PASS]]
        accepted: dict[str, bytes] = {}
        self._turned_away_a_viewer = False
        for tag in tags:
            path, blob = f"inbox/{tag}", inbox[tag][1]
            with suppress(VerificationError):
                was_handled_earlier = self._published.files.get(path) == blob
                if was_handled_earlier:
                    accepted[path] = blob
                    continue
                viewer_key, mailbox = self._codec.open_mailbox(tree, tag)
                if take_mailbox(self._machine, self._share_folder, viewer_key, mailbox):
                    accepted[path] = blob
                else:
                    # The share takes no more viewers. This flag is saved with the publication, to warn the owner.
                    self._turned_away_a_viewer = True
        if refused := len(inbox) - len(accepted):
            detail = tr_plural(
                "{count} message was forged, damaged, oversized or past the limits",
                "{count} messages were forged, damaged, oversized or past the limits",
                refused,
            )
            self._share_folder.audit("messages-refused", detail)
        return accepted

    def _publish(self, tree: Tree, mailboxes: dict[str, bytes], takedown: Takedown = "") -> None:
        """Push a commit with just the payloads, the viewer states, the share header and `mailboxes`, and record it.

        `mailboxes` maps the path of each mailbox that stays on the branch to its blob id. `takedown` says how fully
        this commit clears the share from the relay, and is recorded only if the share has ended.
        """
        old = self._published
        share = self._share_folder.load()
        new = PublishedState(files=dict(mailboxes), turned_away_a_viewer=self._turned_away_a_viewer)
        # Earlier payloads can be reused only if they are still unchanged on the branch, which viewers can write to.
        blobs = {path.removeprefix("data/"): blob for path, blob in old.files.items() if tree.has_file(path, blob)}

        def stage(digest: str, encrypted: bytes) -> None:
            """Stage a new encrypted payload for the next commit, and remember its blob id under its digest."""
            blobs[digest] = tree.stage(f"data/{digest}", encrypted)

        packer = Packer(stage, self._machine.home.attachments, blobs)
        source = self._pack_logs(packer, share, new)
        # Packing takes time, and the owner may have revoked a viewer meanwhile. Read the authority again, and start
        # over if it has changed, so that no turn written after a revocation reaches the revoked viewer.
        packed_for = _packing_inputs(share)
        with self._share_folder.editing() as share:
            if _packing_inputs(share) != packed_for:
                raise remote_errors.StaleBranchError
            # Save the new serial before the push. If this run is killed after the push, the next run then recognises
            # the publication as its own, and does not take it for the work of a copy of this machine.
            if not share.pending_serial:
                share.pending_serial = max(clock.now_ms(), (share.serial or 0) + 1)
        serial = share.pending_serial
        title = title_for_viewers(source, share.title) if source else ""
        for log in new.streams.values():
            new.files |= {f"data/{payload.digest}": blobs[payload.digest] for payload in log.stream.payloads}
        self._stage_viewer_states(tree, share, new, title, serial)
        # `is_recorded` says that this machine has saved the serial, which early releases did not do.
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
        """Put each viewer's state into the next commit, and list its file in `new`.

        A viewer state that is unchanged since the last publication, and still on the branch, is reused. Any other is
        encrypted for its viewer and staged.
        """
        old = self._published
        for viewer in share.viewers.values():
            path = f"outbox/{self._codec.tag(viewer.key)}"
            viewer_state = _viewer_state(share, viewer, new.streams, title)
            new.viewer_state_fingerprints[path] = cache.fingerprint(msgspec.msgpack.encode(viewer_state))
            if new.viewer_state_fingerprints[path] == old.viewer_state_fingerprints.get(path) and tree.has_file(
                path, old.files[path]
            ):
                new.files[path] = old.files[path]
            else:
                sealed = self._codec.seal_viewer_state(viewer.key, replace(viewer_state, serial=serial))
                new.files[path] = tree.stage(path, sealed)

    def _record_publication(self, pushed: Share, new: PublishedState, serial: int, takedown: Takedown) -> None:
        """Save in the authority that the publication with this serial has reached the relay.

        `pushed` is the share as it was published. The owner may have changed the share during the push. In that case
        the relay does not count as up to date, so that the next run publishes the change.
        """
        with self._share_folder.editing() as current:
            is_as_published = current == pushed
            current.serial = serial
            # `pending_serial` held the serial while it was uncertain whether the push had arrived.
            current.pending_serial = 0
            if is_as_published:
                current.has_unsent_revocation = False
                # `takedown` says how completely an ended share has been cleared from the relay.
                current.takedown = takedown if self._share.ended else ""
                new.authority_fingerprint = fingerprint_of(current)

    def _truncate_history_if_due(self, tree: Tree) -> None:
        """Truncate the branch to its newest commit after many publications. Nobody reads a share's git history."""
        published = self._published
        if published.publications >= _TRUNCATE_EVERY and tree.tip:
            # A git server that refuses the forced push, or a viewer who pushes first, only postpones this.
            with suppress(remote_errors.PushRejectedError, remote_errors.StaleBranchError):
                published.tip = tree.branch.truncate(tree.tip, 1)
                # Delete the git objects that only the dropped commits used.
                tree.branch.prune_dropped()
            published.publications = 0

    def _pack_logs(self, packer: Packer, share: Share, new: PublishedState) -> OutgoingLog | None:
        """Pack the shared session and the admitted viewers' forks as payloads, and list them in `new`.

        Return the shared session's log, or None if that log cannot be read. If no viewer has access, pack nothing and
        return None, so that no content reaches the relay before somebody may read it.
        """
        readers = [viewer for viewer in share.viewers.values() if not share.refusal(viewer)]
        if not readers:
            return None
        # A fork's `child` is the fork's own session id.
        forks = [fork.child for viewer in readers for fork in viewer.forks.values()]
        source = None
        for log_id in [share.session, *forks]:
            try:
                if log_id == share.session:
                    source = self._pack_log(packer, share, self._require_source(share), None, new)
                elif fork := self._machine.logs.find(log_id):
                    self._pack_log(packer, share, fork, source, new)
            except LogChangedError:
                # The log changed while it was being read. This error makes the caller start the attempt again.
                raise remote_errors.StaleBranchError from None
            except MalformedError as error:
                new.hold_reasons[log_id] = HoldReason(tr("its log cannot be read: {cause}", cause=error))
        return source

    def _require_source(self, share: Share) -> Log:
        """Return the shared session's log. Raise `MalformedError` if the shared turns are gone from this machine.

        Raise `LogChangedError` if resolving a conflict has just moved those turns to another session id. The attempt is
        then repeated, and the share follows the turns to their new id.
        """
        log = source_of(self._machine, share)
        if log and log.summary.header.id != share.session:
            raise LogChangedError
        if not log:
            raise MalformedError(tr("the turns that were shared are no longer on this machine"))
        return log

    def _pack_log(
        self, packer: Packer, share: Share, log: Log, source: OutgoingLog | None, new: PublishedState
    ) -> OutgoingLog:
        """Pack one log as payloads, list it in `new`, and return the log as prepared for redaction.

        The log is packed only up to the turn with its first secret that the owner has not allowed. For a fork, `source`
        is the shared session. The rows that the fork has in common with the shared session are not published twice.
        """
        log_id, history = log.summary.header.id, log.summary.history
        outgoing = outgoing_for(self._machine, share, log)
        old = self._published.streams.get(log_id)
        # A message that is deleted in a related log, such as the one that this log was forked from, is withheld here
        # too. Save the file stamps of all those logs, so that a change to any of them causes a new publication. The
        # empty stamp detects the file that appears when the harness converts a log to its next format.
        for relative in outgoing.relatives.logs:
            new.stamps |= {relative.file.path: relative.file_stamp, relative.file.next_format_path: ""}
        stop, finding = outgoing.sendable_boundary(share.allowed, count_rows_already_published(old, outgoing))
        if finding:
            why = tr(
                "turn {turn} has what looks like {secret}",
                turn=history.turn_of(finding.seq),
                secret=finding.credential.described,
            )
            new.hold_reasons[log_id] = HoldReason(why, finding.credential.fingerprint)
        # A fork's own rows begin at its last turn boundary in common with the shared session, provided that both logs
        # are published at least that far.
        base = START
        if source and (common_boundaries := history.count_common_boundaries(source.log.summary.history)):
            last_common = history.boundaries[common_boundaries - 1]
            if last_common.events <= min(stop.events, new.streams[share.session].stop.events):
                base = last_common
        new.streams[log_id] = packer.publish(old, outgoing, base, stop)
        return outgoing


def _served_elsewhere_error(share: Share) -> UserError:
    """Return the error for a share that has a newer publication on the relay than this machine's last one."""
    message = tr("A copy of this machine serves the share now, or this machine was restored from a backup.")
    choices = [
        tr("To leave the share to the copy: {command}", command=own_command_for("share forget", share.id[:8])),
        tr("To end the share: {command}", command=own_command_for("share stop", share.id[:8])),
    ]
    return UserError(Code.SERVED_ELSEWHERE, message, line_by_line(choices))


def _packing_inputs(share: Share) -> object:
    """Return all parts of the share that decide which logs are packed, and how.

    The publisher compares this value before and after packing, to notice a change that the owner made meanwhile.
    """
    # Only viewers with access get their forks packed. `gives_copies` decides which event types are sent, and `allowed`
    # lists the secrets that the owner has let through.
    readers = {key: viewer.forks for key, viewer in share.viewers.items() if not share.refusal(viewer)}
    return readers, share.session, share.gives_copies, share.allowed, share.stopped


def _viewer_state(share: Share, viewer: Viewer, streams: dict[str, PublishedLog], title: str) -> ViewerState:
    """Build the state to publish for one viewer. Without access, they get only their admission and outcomes."""
    # `ran_as` is a prompt's position among all viewers' turns. It is cleared, because it would reveal how many turns
    # other viewers have run.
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
        """Return the log's published stream, with `running` set if any viewer's prompt is running in that log.

        `target` is the name by which prompts refer to the log: `SOURCE` for the shared session, or a fork's id.
        """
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
    # List the files inside the share's own folders one by one. Anything else at the top level is listed by its name
    # alone, so that a stray folder is deleted as a whole.
    present = [name for name in tree.entries("") if not (name in FOLDERS and tree.entries(name))]
    present += [f"{folder}/{name}" for folder in FOLDERS for name in tree.entries(folder)]
    deletions: Changes = {path: None for path in present if path not in files}
    return deletions | {path: ObjectID(blob) for path, blob in files.items()}
