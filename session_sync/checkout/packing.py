"""Turns a checkpoint into packs, so that each new state costs only what has changed since the last one."""

from session_sync.checkout.git import GitError
from session_sync.checkout.limits import MAX_BYTES
from session_sync.checkout.objects import PrivateObjects
from session_sync.errors.exceptions import CorruptError
from session_sync.model.checkout import CarriedFiles, Checkpoint, Pack
from session_sync.repo.checkouts import CheckoutDraft

_SMALL_PACK_BYTES = 8 << 10
_TOLERATED_WASTE_BYTES = 16 << 20
_MAX_PACKS = 500


def pack_checkpoint(
    objects: PrivateObjects,
    draft: CheckoutDraft,
    checkpoint: Checkpoint,
    bases: tuple[str, ...],
    previous: CarriedFiles | None,
) -> CarriedFiles:
    """Add the packs that lead from `bases` to the checkpoint to the draft. `previous` has the same bases."""
    if previous and (packs := _extended(objects, draft, checkpoint, previous)):
        return CarriedFiles(checkpoint, bases, packs)
    count, data = objects.make_pack(checkpoint, bases)
    return CarriedFiles(checkpoint, bases, (_add(objects, draft, count, data),) if count else ())


def _extended(
    objects: PrivateObjects, draft: CheckoutDraft, checkpoint: Checkpoint, previous: CarriedFiles
) -> tuple[Pack, ...]:
    """Return the earlier packs and one more that leads on to the checkpoint, or () if it is better to start anew."""
    try:
        objects.unpack(previous, draft.read_pack)
        known = [*previous.bases, previous.checkpoint.staged, previous.checkpoint.working]
        count, data = objects.make_pack(checkpoint, known)
        packs = list(previous.packs)
        # Joining small packs keeps the list short.
        if packs and packs[-1].size + len(data) <= _SMALL_PACK_BYTES:
            last = packs.pop()
            count, data = last.objects + count, draft.read_pack(last) + data
    except (GitError, CorruptError):
        return ()
    # Old packs also hold files that have changed or gone since.
    sizes = [*(pack.size for pack in packs), len(data)]
    if len(sizes) > _MAX_PACKS or sum(sizes) > min(2 * sizes[0] + _TOLERATED_WASTE_BYTES, MAX_BYTES):
        return ()
    return (*packs, _add(objects, draft, count, data)) if count else tuple(packs)


def _add(objects: PrivateObjects, draft: CheckoutDraft, count: int, data: bytes) -> Pack:
    pack = draft.add_pack(count, data)
    objects.note_pack(pack)
    return pack
