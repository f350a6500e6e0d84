"""This module pushes to a git server. Changed files are sent as thin deltas, and new ones as the mirror holds them."""

import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress

from dulwich.client import GitClient
from dulwich.errors import SendPackError
from dulwich.pack import REF_DELTA, UnpackedObject
from dulwich.refs import Ref

from session_sync.errors.exceptions import MalformedError, UserError
from session_sync.git import remote_errors
from session_sync.git.branch import with_retries
from session_sync.git.internals import precompressed
from session_sync.git.network.mirror import Mirror
from session_sync.git.network.transport import Transport
from session_sync.git.objects import BLOB, ObjectID, make_delta, object_id
from session_sync.git.pack import make_entry
from session_sync.i18n.messages import Text, tr

Refs = dict[Ref, ObjectID]

# Git unpacks a pack of fewer objects than this, and then searches the loose files for deltas on
# every first fetch. A large push is filled up to the limit with tiny blobs, so that it stays packed.
_UNPACK_LIMIT = 100
_WORTH_KEEPING_PACKED_BYTES = 512 << 10
_SLICE_BYTES = 64 << 10
_LOST_RACE = re.compile(r"failed to (update|lock)|cannot lock|incorrect old value|already exists|stale info|TF401028")
_NOT_UNPACKED = tr("the server could not unpack it")


class PushConnection:
    """A `PushConnection` is a half-finished push, which lets us see the server's refs before deciding what to push.

    dulwich makes a push in a single call. That call therefore runs in a background thread, and pauses after it has
    received the refs. It continues when `send` supplies the ref changes and the objects.
    """

    def __init__(self, transport: Transport) -> None:
        """Connect to the git server, and wait until its refs have arrived in `self.refs`."""
        self._transport = transport
        self._advertised_refs = Future[Refs]()
        self._ref_changes = Future[Refs]()
        self._pack: tuple[int, Iterator[UnpackedObject]] = 0, iter(())
        self.hook_output = bytearray()
        """The messages that the server and its hooks have printed."""
        try:
            self._push_result = transport.begin(self._run_push)
            self.refs = transport.wait_for(self._advertised_refs, self._push_result)
        except BaseException:
            # Cancel the future, or the background thread could wait for `send` for ever.
            self._ref_changes.cancel()
            transport.end()
            raise

    def send(
        self, changes: Refs, count: int, pack_objects: Iterator[UnpackedObject], size: int
    ) -> Mapping[bytes, Text | None]:
        """Send the ref changes with a pack of `count` objects and `size` bytes, and end the connection.

        Return the server's reason for refusing each ref, or None for a ref that it accepted. dulwich reports refusals
        without raising an error.
        """
        self._pack = count, pack_objects
        self._ref_changes.set_result(changes)  # This lets the background thread continue.
        try:
            return self._transport.wait_for(self._push_result, upload_bytes=size)
        finally:
            self._transport.end()

    def close(self) -> None:
        """End the connection without changing any ref, unless `send` was already called."""
        if not self._ref_changes.done():
            with suppress(UserError):
                self.send({}, 0, iter(()), 0)

    def _run_push(self, client: GitClient) -> Mapping[bytes, Text | None]:
        """Run dulwich's push in the background thread. Map each ref to the reason for its refusal, or to None."""

        def wait_for_changes(refs: Refs) -> Refs:
            """Hand the server's refs to the waiting constructor, and pause until `send` says what to change."""
            self._advertised_refs.set_result(refs)
            return self._ref_changes.result()

        path = self._transport.address.path.encode()
        try:
            result = client.send_pack(path, wait_for_changes, lambda *_, **__: self._pack, self._collect_hook_output)
            return result.ref_status or {}
        except SendPackError:
            # The server could not unpack the objects, so every ref change counts as refused.
            return dict.fromkeys(self._ref_changes.result(), _NOT_UNPACKED)

    def _collect_hook_output(self, output: bytes) -> None:
        """Save a message from the server or its hooks, which may explain a refusal. Also restart the timeout."""
        self._transport.note_activity()
        self.hook_output += output


class Push:
    """A `Push` uploads objects to a git server and changes one branch there, retrying if the connection fails.

    The objects come from the *mirror*, the local cache of the branch, in which they were staged for this push.
    """

    def __init__(
        self, transport: Transport, mirror: Mirror, ref: Ref, open_connection: PushConnection | None = None
    ) -> None:
        """Prepare a push. The first attempt uses `open_connection`, if one is given."""
        self._transport = transport
        self._mirror = mirror
        self._ref = ref
        self._open_connection = open_connection
        self._hook_output = bytearray()
        self._upload_count = 0

    def send(self, choose_changes: Callable[[Refs], Refs], objects: dict[ObjectID, ObjectID | None]) -> None:
        """Upload `objects`, and change the server's refs as `choose_changes` says when it is given the current refs.

        `objects` maps each id to its base, the earlier version that the server has, or to None. An object with a base
        is sent as a delta if possible. Raise `StaleBranchError` if another push came first, and `PushRejectedError` for
        any other refusal.
        """
        # Make all deltas first. Making them during the upload would cause pauses, at which some servers hang up.
        deltas = {}
        for oid, base in objects.items():
            if base and (entry := self._make_delta_entry(oid, base)):
                deltas[oid] = entry
        whole_bytes = sum(self._mirror.staged_size(oid) for oid in objects if oid not in deltas)
        # A server unpacks a push of few objects into loose files, which makes later fetches of large files slow. So a
        # large push is padded with tiny blobs until it has enough objects to stay packed.
        filler = _filler_blobs(_UNPACK_LIMIT - len(objects)) if whole_bytes > _WORTH_KEEPING_PACKED_BYTES else {}
        oids = list({**objects, **filler})
        try:
            refusal = with_retries(lambda: self._attempt(choose_changes, oids, {**filler, **deltas}))
        except remote_errors.OfflineError as error:
            # If several attempts got as far as uploading, the server is reachable and fails on this upload.
            if self._upload_count > 1:
                raise remote_errors.UploadFailedError(self._transport.address.display_name, error.cause) from None
            raise error from None
        if refusal == _NOT_UNPACKED and deltas and b"maximum allowed size" not in self._hook_output:
            # The server could not unpack the push, and not because of its size. It may lack the base of a delta, so try
            # again with all objects whole.
            refusal = with_retries(lambda: self._attempt(choose_changes, oids, filler))
        if refusal:
            raise self._refusal_error(refusal)

    def _refusal_error(self, refusal: Text) -> Exception:
        """Return the error for a refused push. `refusal` is the server's own words, or else `_NOT_UNPACKED`."""
        hook_output = self._hook_output.decode(errors="replace")
        # `quote` shortens the server's text, and hides any credential in it.
        if isinstance(refusal, str):
            cause = self._transport.quote(f"{hook_output} ({refusal})")
            # `_LOST_RACE` matches the words with which servers say that another push came first.
            if _LOST_RACE.search(refusal):
                return remote_errors.StaleBranchError(cause)
        elif server_message := self._transport.quote(hook_output):
            cause = tr("{server_message} ({refusal})", server_message=server_message, refusal=refusal)
        else:
            cause = refusal
        return remote_errors.PushRejectedError(self._transport.address.display_name, cause)

    def _attempt(
        self, choose_changes: Callable[[Refs], Refs], oids: list[ObjectID], prepared_entries: dict[ObjectID, bytes]
    ) -> Text | None:
        """Push the objects `oids` once, and return the server's reason for refusing, or None if it accepted the push.

        `choose_changes` is given the server's refs, and returns the refs to change. `prepared_entries` has ready-made
        pack entries, such as deltas, for some objects. All other objects are sent whole from the mirror.
        """
        connection = self._open_connection or PushConnection(self._transport)
        self._open_connection = None
        self._hook_output = connection.hook_output
        size = sum(
            len(prepared_entries[oid]) if oid in prepared_entries else self._mirror.staged_size(oid) for oid in oids
        )
        try:
            refusals = connection.send(
                choose_changes(connection.refs), len(oids), self._pack_objects(oids, prepared_entries), size
            )
        finally:
            connection.close()
        return refusals.get(self._ref)

    def _pack_objects(self, oids: list[ObjectID], prepared_entries: dict[ObjectID, bytes]) -> Iterator[UnpackedObject]:
        """Yield the objects `oids` for dulwich to upload, from `prepared_entries` or else from the mirror.

        This also reports progress, and counts the upload. `send` uses the count to tell a failing upload from a server
        that is offline.
        """
        self._upload_count += 1
        for done, oid in enumerate(oids):
            self._transport.options.progress(tr("Uploading"), done, len(oids))
            yield precompressed(oid, self._slices(prepared_entries.get(oid) or self._mirror.entry(oid)))

    def _slices(self, entry: bytes) -> Iterator[bytes]:
        """Yield a pack entry in slices, and restart the timeout at each slice, so that a long upload can finish."""
        for start in range(0, len(entry), _SLICE_BYTES):
            self._transport.note_activity()
            yield entry[start : start + _SLICE_BYTES]

    def _make_delta_entry(self, oid: ObjectID, base: ObjectID) -> bytes | None:
        """Return a pack entry for the object as a delta against `base`.

        Return None if either object cannot be read, or if the delta would not be smaller.
        """
        with suppress(KeyError, MalformedError):
            kind, old = self._mirror.load(base)
            _, new = self._mirror.load(oid)
            # Check the base's hash, because a delta against a damaged copy would not fit the server's copy.
            if object_id(kind, old) == base:
                delta = make_delta(old, new)
                if len(delta) < len(new):
                    return make_entry(REF_DELTA, delta, base)
        return None


def _filler_blobs(count: int) -> dict[ObjectID, bytes]:
    """Make `count` tiny, meaningless blobs, and map the id of each to its pack entry.

    They pad a push that has few objects. A git server would unpack such a push into loose files, which makes later
    fetches slow.
    """
    contents = [b"%d\n" % number for number in range(count)]
    return {object_id(BLOB, content): make_entry(BLOB, content) for content in contents}
