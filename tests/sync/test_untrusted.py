"""A repository, and a home, in which anything may be wrong. One bad session never stops the others."""

import errno
import hashlib
import json
import os
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from session_sync.harness.logs.writer import LogWriter
from tests.support.harness import png
from tests.support.logs import Session, line
from tests.support.machines import Computer, snapshot
from tests.support.repository import Repository, git


def replacing(old, new):
    return lambda path: path.write_bytes(new.join(path.read_bytes().rsplit(old, 1)))


def with_row(kind, data, **more):
    """Puts an event in the place of the last step's end."""

    def tamper(path):
        *before, step_end, turn_end = path.read_bytes().splitlines(keepends=True)
        path.write_bytes(
            b"".join([*before, line(json.loads(step_end) | {"type": kind, "data": data} | more), turn_end])
        )

    return tamper


def make_symlink(path):
    path.unlink()
    path.symlink_to("../../sync.json")


def attachment(id, name):
    return {"block": {"type": "file", "attachment": {"attachmentId": id, "name": name}}}


TAMPERINGS = {
    "symlink": make_symlink,
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-5]),
    "open turn": replacing(b'"type":"turn/end"', b'"type":"step/end"'),
    "gap in seq": with_row("step/end", {}, seq=999),
    "extra envelope key": with_row("step/end", {}, exec="x"),
    "range past the row": with_row("step/end", {}, sourceEventSeqs=[[5, 10**30]]),
    "another id": replacing(b'"id":"session-', b'"id":"session-0'),
    "artifact version": replacing(b'sync","version":2', b'sync","version":3'),
    "inherited count": replacing(b'"inheritedEventCount":0', b'"inheritedEventCount":3'),
    "message without content": with_row("user/message", {"role": "user"}),
    "impossible splice": with_row("agent/inbox/spliced", {"target": "next-turn", "start": 5, "inserted": []}),
    "attachment name climbs": with_row("step/end", attachment("sha256:" + "0" * 64, "../../../x")),
    "attachment id climbs": with_row("step/end", attachment("sha256:../../x", "x")),
    "endless child id": with_row("subagent/catalog", {"childId": "x" * 300}),
    "deep nesting": replacing(b'{"kind":"completed"}', b"[" * 100_000 + b"]" * 100_000),
    "oversized row": replacing(b'"completed"', b'"' + b"x" * (49 << 20) + b'"'),
}


@pytest.mark.parametrize("tampering", TAMPERINGS)
def test_a_bad_artifact_is_refused_and_overwrites_nothing(synced, desktop, laptop, computer, repository, tampering):
    synced.turn("third")
    good = desktop.share("good")
    with repository.checkout() as clone:
        TAMPERINGS[tampering](clone / repository.path_of(synced))
    before, newcomer = laptop.session(synced).path.read_bytes(), computer("newcomer").join(repository)
    stored = repository.files()[repository.path_of(synced)]
    for each in (laptop, newcomer):
        each.sync(code=3)
        assert each.states()[synced.id] in ("damaged", "held") and each.session(good).prompts == ["good"]
    assert laptop.session(synced).path.read_bytes() == before and newcomer.session(synced) is None
    assert repository.files()[repository.path_of(synced)] == stored


def test_the_remedy_for_a_bad_artifact_works(synced, desktop, laptop, repository):
    repository.rewrite(repository.path_of(synced), lambda data: data[:-5])
    assert "session-sync remove" in desktop.sync(code=3)
    desktop.run("remove", synced.id)
    desktop.run("add", synced.id)
    assert "Up to date" in laptop.sync()


def test_an_oversized_object_is_refused_unread(online, desktop, computer, repository, monkeypatch):
    large, good = desktop.chat().turn("large", "x" * 300_000), desktop.chat("good")
    desktop.run("add", large.id, good.id)
    for module in ("objects", "network.mirror"):
        monkeypatch.setattr(f"session_sync.git.{module}.MAX_OBJECT_BYTES", 200_000)
    for each in (online("remote"), computer("local").join(repository)):
        assert "larger than the limit" in each.sync(code=3)
        assert each.states() == {large.id: "damaged", good.id: "synced"}


def test_wrong_hashes_are_refused(desktop, laptop, repository, monkeypatch):
    monkeypatch.setattr("session_sync.repo.log_writer.ARTIFACT_BYTES", 2000)
    monkeypatch.setattr("session_sync.repo.log_writer.PART_BYTES", 2000)
    pictured, relinked, gapped = desktop.chat(), desktop.chat(*"12345678"), desktop.chat(*"12345678")
    pictured.turn("look", blocks=[pictured.attach(png())])
    desktop.run("add", "--workspace", "demo")
    with repository.checkout() as clone:
        next(clone.glob("extras/sessions/*/attachments/*")).write_bytes(png(9))
        replacing(b'"after":"', b'"after":"0')(min(clone.glob(f"extras/sessions/{relinked.id}/parts/*")))
        min(clone.glob(f"extras/sessions/{gapped.id}/parts/*"), key=lambda path: int(path.stem)).unlink()
    laptop.sync(code=3)
    assert set(laptop.states().values()) == {"damaged"} and laptop.sessions() == []


def test_ids_and_keys_cannot_climb_out(synced, laptop, repository, tmp_path):
    record = repository.table("records")[synced.id]
    odd = {"../../../escaped": record, "x" * 999: record, "up": [[*record[0][:3], "../.."], *record[1:]]}
    with repository.checkout() as clone:
        folder = clone / "extras/sessions/~002E.~002F..~002F..~002Fescaped"
        folder.mkdir(parents=True)
        artifact = (clone / repository.path_of(synced)).read_bytes()
        (folder / "log.jsonl").write_bytes(artifact.replace(synced.id.encode(), b"../../../escaped"))
        (clone / "extras/records/odd.json").write_bytes(line(odd))
    laptop.sync(code=3)
    assert sorted(laptop.states().values()) == ["damaged", "damaged", "synced", "synced"]
    assert laptop.session("../../../escaped") and list(tmp_path.rglob("escaped")) == []


def test_a_catalog_row_cannot_pull_in_or_overwrite_another_session(synced, desktop, laptop, repository):
    private = laptop.chat("private matter")
    synced.turn("third", events=[("subagent/catalog", {"childId": private.id})])
    desktop.sync()
    for _ in range(2):
        assert [each["code"] for each in laptop.json("sync", code=3)["unsettled"]] == ["other-session"]
    assert not repository.holds("private matter") and private.prompts == ["private matter"]


def test_a_damaged_log_is_named_and_the_remedy_works(synced, desktop, repository):
    with synced.path.open("ab") as file:
        file.write(b"not a zstd frame")
    other = desktop.chat("other")
    assert "its log cannot be read" in desktop.run("add", other.id, code=3)
    assert repository.prompts(other) and repository.prompts(synced) == ["first", "second"]
    shutil.rmtree(synced.path.parent)
    assert "Received" in desktop.sync() and synced.prompts == ["first", "second"]


def test_a_session_stored_twice_syncs_again_once_it_is_not(synced, desktop, repository):
    twin = shutil.copytree(synced.path.parent, desktop.home / "sessions/--elsewhere--" / synced.id)
    synced.turn("third")
    assert "stored twice" in desktop.sync(code=3)
    desktop.run("remove", synced.id, "--no-sync")
    shutil.rmtree(twin)
    desktop.run("add", synced.id)
    assert repository.prompts(synced)[-1] == "third"


def test_an_object_that_comes_back_is_noticed(desktop, laptop, repository):
    session = desktop.share("one")
    name = git(repository.path, "rev-parse", f"main:{repository.path_of(session)}").strip()
    blob = repository.path / "objects" / name[:2] / name[2:]
    hidden = blob.rename(repository.path / "hidden")
    for _ in range(2):
        laptop.sync(code=3)
    hidden.rename(blob)
    assert "Received" in laptop.sync()


def test_an_old_format_and_the_sqlite_store_are_named(synced, desktop):
    (desktop.home / "sessions/.segments").mkdir()
    (desktop.home / f"sessions/.segments/{hashlib.sha256(synced.id.encode()).hexdigest()}.json").write_text("{}")
    output = desktop.run("add", desktop.chat("old", version=0).id, desktop.chat("fine").id, code=3)
    assert "session format 0" in output and "SQLite" in output
    assert sorted(desktop.states().values()) == ["held", "held", "synced"]


def test_a_home_with_a_moved_and_uncompressed_store(desktop, laptop):
    session = desktop.share("first")
    laptop.home.mkdir()
    (laptop.home / "cordis.patch.yml").write_text(
        f"- id: session-persistence-jsonl\n  config:\n    root: {laptop.root}/moved/sessions\n    compression: none\n"
    )
    laptop.sync()
    plain = Session.find(laptop.root / "moved", session.id)
    assert plain.path.name == "session.v4.jsonl"
    plain.turn("second")
    with plain.path.open("ab") as file:
        file.write(b'{"type":"half a li')
    laptop.sync()
    desktop.sync()
    assert session.prompts == ["first", "second"]


def test_a_root_that_only_the_harness_can_compute(synced, desktop):
    (desktop.home / "cordis.patch.yml").write_text(
        "- id: session-persistence-jsonl\n  config: {root: !!js process.env.X}\n"
    )
    assert "sessions_root" in desktop.sync(code=1)
    desktop.run("config", "set", "sessions_root", desktop.home / "sessions")
    desktop.sync()


def test_a_full_disk_loses_nothing(synced, desktop, laptop, monkeypatch):
    synced.turn("third")
    desktop.sync()
    other, before = laptop.chat("other"), snapshot(laptop.home)

    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(LogWriter, "append", fail)
        assert "disk is full" in laptop.run("add", other.id, code=3)
    assert snapshot(laptop.home) == before and laptop.states()[other.id] == "synced"
    laptop.sync()
    assert laptop.session(synced).prompts[-1] == "third"


mutations = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 40),
        st.binary(max_size=8) | st.sampled_from([b"\n", b'"', b"null", b"[]", b"-1", b"1e999", b"\\ud83d", b"{}"]),
    ),
    min_size=1,
    max_size=3,
)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["kind", "type", "id"]), inner),
    max_leaves=4,
)


def mutated(data, edits):
    for place, length, insert in edits:
        at = int(place * len(data))
        data = data[:at] + insert + data[at + length :]
    return data


def with_other_value(data, place, value):
    """Still JSON, with one value somewhere in it replaced."""
    rows = [json.loads(row) for row in data.splitlines()]
    slots, pending = [], list(rows)
    for holder in pending:
        keys = list(holder) if isinstance(holder, dict) else range(len(holder)) if isinstance(holder, list) else []
        slots += [(holder, key) for key in keys]
        pending += [holder[key] for key in keys]
    holder, key = slots[int(place * (len(slots) - 1))]
    holder[key] = value
    return b"".join(map(line, rows))


damage = st.one_of(
    mutations.map(lambda edits: lambda data: mutated(data, edits)),
    st.tuples(st.floats(0, 1), json_values).map(lambda pick: lambda data: with_other_value(data, *pick)),
)


@settings(max_examples=120)
@given(damage, st.none() | mutations)
@pytest.mark.slow
def test_any_local_log_is_read_or_refused(tmp_path_factory, change, of_the_frames):
    root = tmp_path_factory.mktemp("fuzz")
    user = Computer(root, "user").join(Repository(root / "sessions.git"))
    session = user.chat()
    session.turn("look", blocks=[session.attach(png())]).delegate("errand")
    user.run("add", session.id, "--no-sync")
    if of_the_frames:
        session.path.write_bytes(mutated(session.path.read_bytes(), of_the_frames))
    else:
        header, _, rows = change(b"\n".join([*session.lines(), b""])).partition(b"\n")
        session.path.write_bytes(session.frame(header + b"\n") + session.frame(rows))
    before = snapshot(user.home)
    for command in ("sync", "status", "list"):
        assert user.run(command, code=None).code in (0, 3)
    assert snapshot(user.home) == before


@settings(max_examples=60)
@given(damage, st.integers(0, 99))
@pytest.mark.slow
def test_any_repository_file_is_read_or_refused(tmp_path_factory, change, pick):
    root = tmp_path_factory.mktemp("fuzz")
    repository = Repository(root / "sessions.git")
    desktop, laptop = (Computer(root, name).join(repository) for name in ("desktop", "laptop"))
    session = desktop.share("first")
    laptop.sync()
    session.delegate("errand")
    desktop.run("remove", desktop.share("gone", id="chosen").id)
    files = repository.files()
    path = [*sorted(files), *[repository.path_of(session)] * 4][pick % (len(files) + 4)]
    repository.commit(path, change(files[path]))
    for arguments in (["sync"], ["status"], ["logs", session.id]):
        assert laptop.run(*arguments, code=None).code in (0, 1, 3)
    assert laptop.session(session).prompts[0] == "first"
