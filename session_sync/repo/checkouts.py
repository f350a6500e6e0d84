"""Reads and writes the repository's files about checkouts: their states, and the packs of carried files."""

import hashlib
from collections.abc import Iterable

from msgspec.structs import replace

from session_sync.errors.exceptions import CorruptError
from session_sync.git.tree import Changes
from session_sync.i18n.messages import tr
from session_sync.model.checkout import CheckoutState, Pack
from session_sync.repo.documents import encode, load_if_readable
from session_sync.repo.index import RepositoryIndex
from session_sync.repo.layout import CHECKOUT_PACKS, CHECKOUT_STATES
from session_sync.repo.store import Store

DRAFT_ID = "/checkouts"
"""This stands in for a session's id among a push's drafts. No session can have it."""
_SLICE_BYTES = 16 << 20  # Git servers refuse very large files.


class StoredCheckouts:
    """This gives read access to the checkouts' files at one commit."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def versions(self) -> dict[str, str]:
        """Map the key of each state to a string that changes whenever the state does."""
        ids = self.store.ids_in(CHECKOUT_STATES)
        return {name.removesuffix(".json"): file_id.decode() for name, file_id in ids.items()}

    def state(self, key: str) -> CheckoutState | None:
        return load_if_readable(self.store, _state_path(key), CheckoutState)

    def read_pack(self, pack: Pack) -> bytes:
        data = b"".join(self.store.read(path) or b"" for path in _slice_paths(pack))
        if _pack_name(data) != pack.name:
            raise CorruptError(tr("some of the carried files are missing or damaged"))
        return data


class CheckoutDraft:
    """A checkout draft holds the changes to the checkouts' files, until `Repository.commit` applies them."""

    id = DRAFT_ID

    def __init__(self, stored: StoredCheckouts) -> None:
        self._stored = stored
        self._new_packs: dict[Pack, bytes] = {}
        self.states: dict[str, CheckoutState | None] = {}
        """The new state for each key, or None to delete the key's state."""
        self.files: Changes = {}

    def add_pack(self, objects: int, data: bytes) -> Pack:
        pack = Pack(_pack_name(data), objects, len(data))
        self._new_packs[pack] = data
        return pack

    def read_pack(self, pack: Pack) -> bytes:
        return self._new_packs.get(pack) or self._stored.read_pack(pack)

    def stage(self, old_states: dict[str, CheckoutState]) -> None:
        """Stage the new states with the new packs that they need, and delete the packs that no state needs."""
        store = self._stored.store
        for key, state in self.states.items():
            self.files[_state_path(key)] = store.stage(_state_path(key), encode(state)) if state else None
        needed = _packs_of((old_states | self.states).values())
        for pack in needed & self._new_packs.keys():
            data = self._new_packs[pack]
            for number, path in enumerate(_slice_paths(pack)):
                self.files[path] = store.stage(path, data[number * _SLICE_BYTES : (number + 1) * _SLICE_BYTES])
        # A state that this release cannot read may need any pack.
        if self._stored.versions().keys() <= old_states.keys():
            self.files |= {f"{CHECKOUT_PACKS}/{pack.name}": None for pack in _packs_of(old_states.values()) - needed}

    def apply_to(self, repo_index: RepositoryIndex) -> None:
        """Do nothing, because checkouts are not in the repository index."""


def forget_sessions(store: Store, session_ids: set[str]) -> None:
    """Take sessions out of the checkouts' states. A state that has no other session goes, with its carried files."""
    stored = StoredCheckouts(store)
    states = {key: state for key in stored.versions() if (state := stored.state(key))}
    draft = CheckoutDraft(stored)
    for key, state in states.items():
        kept = {session_id: turn for session_id, turn in state.sessions.items() if session_id not in session_ids}
        if kept != state.sessions:
            # A plain repository has only the file names that a conversation has, and may lose that conversation now.
            changes = state.changes if store.seal else dict.fromkeys(state.changes, "")
            draft.states[key] = replace(state, sessions=kept, changes=changes) if kept else None
    draft.stage(states)
    store.apply(draft.files)


def _packs_of(states: Iterable[CheckoutState | None]) -> set[Pack]:
    return {pack for state in states if state and state.carried for pack in state.carried.packs}


def _pack_name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _state_path(key: str) -> str:
    return f"{CHECKOUT_STATES}/{key}.json"


def _slice_paths(pack: Pack) -> list[str]:
    return [f"{CHECKOUT_PACKS}/{pack.name}/{start // _SLICE_BYTES}" for start in range(0, pack.size, _SLICE_BYTES)]
