"""The dsh-session-sync plugin's side of format v2: what it accepts, and what it writes."""

import hashlib
import json
import re

from tests.support.logs import line

ID = re.compile(r"session-[A-Za-z0-9-]+")
TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")
SOME_TIME = "2026-01-02T03:04:05.678Z"
HEADER_KEYS = ["version", "id", "createdAt", "parentSession", "isSeeded", "origin", "delegationDepth", "agentPreset"]


def key_of(name):
    return f"ws-{hashlib.sha1(name.encode()).hexdigest()[:10]}"


def check_format(files):
    """Fails unless every file outside `extras/` is as the plugin itself would write it."""
    selection = _document(files["sync.json"], 2, "updatedAt", "host", "entries")
    ids = [entry["id"] for entry in selection["entries"]]
    assert ids == sorted(set(ids)) and TIME.fullmatch(selection["updatedAt"]) and selection["host"]
    for entry in selection["entries"]:
        assert list(entry)[:6] == ["id", "key", "workspaceName", "title", "addedAt", "addedBy"]
        assert ID.fullmatch(entry["id"]) and TIME.fullmatch(entry["addedAt"])
        assert entry["workspaceName"] and entry["addedBy"]
        assert f"workspaces/{entry['key']}/manifest.json" in files
    for path, data in files.items():
        top, _, rest = path.partition("/")
        key, _, name = rest.partition("/")
        if top == "conflicts":
            _check_artifact(data, key)
        elif top == "workspaces":
            _check_workspace_file(key, name, data)
        else:
            assert top in ("sync.json", "extras")


def _check_workspace_file(key, name, data):
    if name == "manifest.json":
        manifest = _document(data, 2, "key", "name", "updatedAt")
        assert manifest["key"] == key and manifest["name"] and TIME.fullmatch(manifest["updatedAt"])
    elif name == "archived.json":
        marked = _document(data, 1, "sessionIds")["sessionIds"]
        assert marked == sorted(set(marked)) and all(map(ID.fullmatch, marked))
    elif name.endswith(".records.json"):
        records = _document(data, 2, "records")["records"]
        assert len(records) <= 20 and [each["at"] for each in records] == sorted(each["at"] for each in records)
        assert len({(each["host"], each["at"], each["direction"]) for each in records}) == len(records)
        for record in records:
            assert list(record)[:5] == ["host", "at", "direction", "events", "result"]
            assert TIME.fullmatch(record["at"]) and record["direction"] in ("push", "pull")
            assert record["result"] == "ok" or (record["direction"], record["events"]) == ("pull", 0)
    else:
        assert ID.fullmatch(name.removesuffix(".jsonl"))
        assert _check_artifact(data, key)["id"] == name.removesuffix(".jsonl")


def _check_artifact(data, key):
    first, *rows = data.split(b"\n")[:-1]
    header, events = json.loads(first), [json.loads(row) for row in rows]
    assert data.endswith(b"\n") and line(header) == first + b"\n"
    assert list(header) == ["type", "version", "workspace", "inheritedEventCount", "session"]
    assert (header["type"], header["version"], header["workspace"]) == ("dsh-session-sync", 2, key)
    session = header["session"]
    assert list(session) == [name for name in HEADER_KEYS if name in session] and None not in session.values()
    assert {"version", "id", "createdAt", "isSeeded", "delegationDepth"} <= set(session)
    assert header["inheritedEventCount"] <= (len(events) if session["isSeeded"] else 0)
    assert [event["seq"] for event in events] == list(range(len(events)))
    assert all(isinstance(seq, int) for event in events for seq in event.get("sourceEventSeqs", []))
    assert [event["type"] for event in events if event["type"].startswith("turn/")][-1:] != ["turn/start"]
    return session


def _document(data, version, *keys):
    document = json.loads(data)
    assert line(document) == data and list(document) == ["version", *keys] and document["version"] == version
    return document


def export(clone, session, workspace="demo", key=None):
    """Write a session's whole log, and list it if it is not listed. An entry is never refreshed."""
    key = key or key_of(workspace)
    folder = clone / "workspaces" / key
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "manifest.json").write_bytes(line({"version": 2, "key": key, "name": workspace, "updatedAt": SOME_TIME}))
    header = {name: session.header[name] for name in HEADER_KEYS if name in session.header}
    first = {"type": "dsh-session-sync", "version": 2, "workspace": key, "inheritedEventCount": 0, "session": header}
    (folder / f"{session.id}.jsonl").write_bytes(b"".join(map(line, [first, *session.rows])))
    listing = clone / "sync.json"
    entries = {each["id"]: each for each in json.loads(listing.read_bytes())["entries"]} if listing.exists() else {}
    if session.id not in entries:
        entry = {"id": session.id, "key": key, "workspaceName": workspace, "title": session.title or ""}
        entries[session.id] = entry | {"addedAt": SOME_TIME, "addedBy": "plugin"}
        listed = [entries[id] for id in sorted(entries)]
        listing.write_bytes(line({"version": 2, "updatedAt": SOME_TIME, "host": "plugin", "entries": listed}))


def remove(clone, id):
    """Leave a session out of the list, and delete its files. The plugin leaves no other trace of a removal."""
    for path in clone.glob(f"workspaces/*/{id}.*"):
        path.unlink()
    listing = json.loads((clone / "sync.json").read_bytes())
    listing["entries"] = [each for each in listing["entries"] if each["id"] != id]
    (clone / "sync.json").write_bytes(line(listing))
