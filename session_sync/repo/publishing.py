"""Writes a changed roster into the store, and sweeps out what is no longer selected."""

from contextlib import suppress

from session_sync import clock
from session_sync.errors import Malformed
from session_sync.harness.format.names import unescape
from session_sync.repo import layout
from session_sync.repo.artifact import read_artifact_header
from session_sync.repo.documents import (
    ArchiveMarks,
    Entry,
    EntryList,
    Manifest,
    Origins,
    Removals,
    Vouchers,
    encode,
    load_if_readable,
)
from session_sync.repo.layout import Place
from session_sync.repo.roster import Roster, extra_ids, read_folders
from session_sync.repo.store import Store


def write_roster(store: Store, old: Roster, new: Roster, host: str) -> None:
    if new == old and old.exists and (old.vouchers or not old.stored_under):
        return
    selected = new.selected_ids()
    if new.removed != old.removed:
        store.write(layout.REMOVED, encode(Removals(1, [new.removed[each] for each in sorted(new.removed)])))
    if new.entries != old.entries or (store.is_edited and not old.exists):
        _write_entries(store, old, [new.entries[each] for each in sorted(selected)], host)
    _write_vouchers(store, old, new)
    for key, name in new.names.items():
        if name != old.names.get(key):
            store.write(layout.manifest_path(key), encode(Manifest(2, key, name, clock.now())))
    in_use = {new.place(new.entries[each]).key for each in selected} if new.origins else set()
    if (origins := {key: new.origins[key] for key in sorted(in_use & new.origins.keys())}) != old.origins:
        store.apply({layout.ORIGINS: store.stage(layout.ORIGINS, encode(Origins(1, origins))) if origins else None})
    _write_archive_marks(store, old, new)
    _sweep(store, old, new, selected)


def rebuild_roster(store: Store, host: str) -> int:
    """List every stored session again, in place of files that cannot be read. Returns how many."""
    roster = read_folders(store)
    removals = load_if_readable(store, layout.REMOVED, Removals) or Removals(1, [])
    roster.removed = {note.id: note for note in removals.removed}
    places = [Place(each, keys[0]) for each, keys in roster.stored_under.items() if layout.is_plugin_id(each)]
    for session_id in extra_ids(store, "log.jsonl", skip=set()):
        with suppress(Malformed):
            artifact = store.read(Place(session_id, "").slot(session_id).artifact) or b""
            places.append(Place(session_id, read_artifact_header(artifact).workspace))
    for path in (layout.SELECTION, layout.EXTRA_SELECTION):
        readable = load_if_readable(store, path, EntryList)
        roster.entries |= {entry.id: entry for entry in readable.entries} if readable else {}
    roster.entries = {
        place.id: roster.entries.get(place.id)
        or Entry(place.id, place.key, roster.names.get(place.key, place.key), "", clock.now(), host)
        for place in places
    }
    entries = [roster.entries[each] for each in sorted(roster.selected_ids())]
    store.apply({layout.EXTRA_SELECTION: None})
    _write_entries(store, Roster(), entries, host)
    if store.id_of(layout.REMOVED):
        store.write(layout.REMOVED, encode(removals))
    return len(entries)


def _write_entries(store: Store, old: Roster, entries: list[Entry], host: str) -> None:
    for path, for_plugin in ((layout.SELECTION, True), (layout.EXTRA_SELECTION, False)):
        wanted = {entry.id: entry for entry in entries if layout.is_plugin_id(entry.id) == for_plugin}
        before = {each: entry for each, entry in old.entries.items() if layout.is_plugin_id(each) == for_plugin}
        if wanted != before or (for_plugin and not old.exists):
            store.write(path, encode(EntryList(2, clock.now(), host, list(wanted.values()))))


def _write_vouchers(store: Store, old: Roster, new: Roster) -> None:
    picked = {each: added_at for each, added_at in old.vouchers.items() if each not in new.removed}
    picked |= {each: new.entries[each].added_at for each in new.selected_ids() if layout.is_plugin_id(each)}
    if picked != old.vouchers:
        content = encode(Vouchers(1, dict(sorted(picked.items()))))
        store.apply({layout.VOUCHERS: store.stage(layout.VOUCHERS, content) if picked else None})


def _write_archive_marks(store: Store, old: Roster, new: Roster) -> None:
    for session_id in old.archived.keys() ^ new.archived.keys():
        keys = [new.archived[session_id]] if session_id in new.archived else store.names("workspaces")
        for path in {Place(session_id, key).archive_mark for key in keys or [""]}:
            marks = load_if_readable(store, path, ArchiveMarks)
            before = set(marks.session_ids) if marks else set()
            ids = before | {session_id} if session_id in new.archived else before - {session_id}
            if ids != before:
                store.apply({path: store.stage(path, encode(ArchiveMarks(1, sorted(ids)))) if ids else None})


def _sweep(store: Store, old: Roster, roster: Roster, selected: set[str]) -> None:
    # An artifact that is merely unlisted stays, as it does for the plugin.
    for session_id in roster.stored_under.keys() & (roster.removed.keys() | roster.archived.keys()):
        for place in [Place(session_id, key) for key in roster.stored_under[session_id]]:
            store.apply({place.slot(session_id).artifact: None, place.records: None})
    ended = roster.removed.keys() | roster.archived.keys() | (old.vouchers.keys() - selected)
    for name in store.names(layout.EXTRA_SESSIONS):
        if unescape(name) in ended:
            folder = f"{layout.EXTRA_SESSIONS}/{name}"
            kept = "archived.json" if unescape(name) in roster.archived else None
            store.apply({f"{folder}/{each}": None for each in store.names(folder) if each != kept})
    for key in store.names("conflicts"):
        for name in store.names(f"conflicts/{key}"):
            path = f"conflicts/{key}/{name}"
            if name.endswith(".jsonl") and _is_copy_of_one_of(ended, selected, store, path):
                store.apply({path: None})
    in_use = {roster.entries[each].key for each in selected}
    for key in roster.names.keys() - in_use:
        if store.names(f"workspaces/{key}") == ["manifest.json"]:
            store.apply({layout.manifest_path(key): None})


def _is_copy_of_one_of(ended: set[str], selected: set[str], store: Store, path: str) -> bool:
    name = path.rpartition("/")[2]
    # Both the id and the host in `<id>-<host>.jsonl` may have dashes.
    owners = {unescape(name[:at]) for at, character in enumerate(name) if character == "-"}
    if owners & selected and owners & ended:
        with suppress(Malformed):
            owners = {read_artifact_header(store.read(path) or b"").session.id}
    return bool(owners & ended) and not owners & selected
