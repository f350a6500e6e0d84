"""Large sessions, conflicts of every kind, mixed formats, and a plugin as the peer."""

import json
import shutil

import pytest

from tests.support.crashes import just_before_the_push
from tests.support.harness import png
from tests.support.logs import FULL_ACCESS, Session, attachment_path, line
from tests.support.machines import snapshot
from tests.support.plugin import check_format, export


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("session_sync.repo.log_writer.ARTIFACT_BYTES", 4000)
    monkeypatch.setattr("session_sync.repo.log_writer.PART_BYTES", 2000)


def diverge(desktop, laptop, session):
    desktop.session(session).turn("on the desktop")
    laptop.session(session).turn("on the laptop")
    desktop.sync()
    laptop.sync(code=3)


def lines(computer):
    return sorted(session.prompts[-1] for session in computer.sessions() if "origin" not in session.header)


def migrate(session):
    """As the harness does: the same turns in other rows, in a new file beside the old."""
    migrated = Session(session.path.with_name("session.v4.jsonl.zstd"))
    rows = [line(row | {"data": row["data"] | {"converted": True}}) for row in session.rows]
    migrated.path.write_bytes(migrated.frame(line(session.header | {"version": 4})) + migrated.frame(b"".join(rows)))
    return migrated


def test_a_turn_of_a_long_session_touches_only_its_last_part(small_parts, desktop, laptop, repository):
    session = desktop.share(*map(str, range(12)))
    laptop.sync()
    before = repository.files()
    laptop.session(session).turn("more")
    laptop.sync()
    after = repository.files()
    changed = [path for path in before if path.endswith(".jsonl") and before[path] != after[path]]
    assert (
        sum("/parts/" in path for path in after) > 3
        and len(changed) <= 1
        and repository.path_of(session) not in changed
    )
    desktop.sync()
    assert session.prompts[-1] == "more"
    check_format(after)


def test_a_conflict_copy_is_in_parts_too(small_parts, desktop, laptop, repository):
    session = desktop.share(*map(str, range(8)))
    laptop.sync()
    diverge(desktop, laptop, session)
    assert any("/conflicts/" in path and "/parts/" in path for path in repository.files())
    desktop.run("resolve", session.id)
    assert lines(desktop) == ["on the desktop", "on the laptop"]


@pytest.mark.parametrize("continues", [False, True])
def test_the_plugin_writes_past_the_end_of_an_artifact(small_parts, desktop, laptop, computer, repository, continues):
    session = desktop.share(*map(str, range(8)))
    path = repository.path_of(session)
    peer = computer("plugin").chat(id=session.id, permissions=None, createdAt=session.header["createdAt"])
    with peer.path.open("ab") as file:
        file.write(peer.frame(repository.files()[path].split(b"\n", 1)[1]))
    with repository.checkout() as clone:
        export(clone, peer.view().turn("on the plugin") if continues else peer.view())
    laptop.sync()
    assert laptop.session(session).prompts[-1] == ("on the plugin" if continues else "7")
    desktop.sync(code=3 if continues else 0)
    laptop.session(session).turn("more")
    laptop.sync()
    assert any(b'"text":"7"' in data for path, data in repository.files().items() if "/conflicts/" not in path)


def test_an_abandoned_open_turn_is_kept(synced, desktop, laptop):
    laptop.session(synced).begin_turn("cut off by a crash")
    synced.turn("third")
    desktop.sync()
    with laptop.session(synced).locked():
        laptop.sync(code=3)
        assert laptop.states() == {synced.id: "blocked"}
    said = laptop.sync()
    assert "was cut off on laptop" in said and "still running" not in said
    [copy] = [each for each in laptop.sessions() if each.id != synced.id]
    assert copy.is_in_a_turn and laptop.session(synced).prompts[-1] == "third"


def test_each_resolved_copy_has_a_title_of_its_own(synced, desktop, laptop):
    for _ in range(2):
        diverge(desktop, laptop, synced)
        laptop.run("resolve", synced.id)
    assert sorted(each.title for each in laptop.sessions()) == ["(laptop 2) first", "(laptop) first", "first"]


def test_resolve_needs_a_conflict_and_the_lock(synced, desktop, laptop):
    assert "no conflict" in laptop.run("resolve", synced.id, code=1)
    diverge(desktop, laptop, synced)
    with laptop.session(synced).locked():
        before = snapshot(laptop.home)
        assert "Close it there" in laptop.run("resolve", synced.id, code=1)
        assert snapshot(laptop.home) == before


def test_resolving_elsewhere_and_then_at_home_makes_one_copy(synced, desktop, laptop):
    laptop.session(synced).set_permissions(*FULL_ACCESS)
    diverge(desktop, laptop, synced)
    copy = desktop.json("resolve", synced.id)["kept"][1]["id"]
    assert desktop.session(copy).last("sandbox/mode") == {"mode": "workspace-write"}
    laptop.run("resolve", synced.id)
    desktop.sync()
    assert lines(desktop) == lines(laptop) == ["on the desktop", "on the laptop"]


def test_a_copy_that_grew_since_it_was_resolved_elsewhere_stays(synced, desktop, laptop, repository):
    diverge(desktop, laptop, synced)
    laptop.session(synced).turn("the laptop goes on")
    with just_before_the_push(lambda: laptop.spawn("sync", code=3)):
        desktop.run("resolve", synced.id)
    assert any(b"the laptop goes on" in data for data in repository.files().values())


def test_a_subagent_that_starts_during_a_run_is_sent(synced, desktop, laptop, repository):
    synced.turn("third")
    with just_before_the_push(lambda: (synced.delegate("errand"), laptop.spawn("add", laptop.chat("rival").id))):
        desktop.sync()
    desktop.sync()
    assert any("/children/" in path for path in repository.files())


def test_a_chosen_id_is_replaced_only_where_it_is_an_id(desktop, laptop):
    delivered = ("session-log-deepseek/delivery-accepted", {"sessionId": "triage"})
    session = desktop.chat(id="triage").turn("do the triage", events=[delivered])
    desktop.run("add", "triage")
    laptop.sync()
    diverge(desktop, laptop, session)
    copy = laptop.session(laptop.json("resolve", "triage")["kept"][1]["id"])
    assert copy.prompts[0] == "do the triage" and copy.last(delivered[0]) == {"sessionId": copy.id}


def test_a_conflict_in_a_subagent_alone(synced, desktop, laptop):
    child = synced.delegate("errand")
    desktop.sync()
    laptop.sync()
    diverge(desktop, laptop, child)
    laptop.run("resolve", synced.id)
    desktop.sync()
    children = [each for each in desktop.sessions() if "origin" in each.header]
    assert sorted(each.prompts[-1] for each in children) == ["on the desktop", "on the laptop"]
    assert len({each.header["parentSession"] for each in children}) == 2


def test_a_conflict_copy_outlives_its_deleted_session(synced, desktop, laptop, repository):
    diverge(desktop, laptop, synced)
    shutil.rmtree(laptop.session(synced).path.parent)
    laptop.sync()
    laptop.session(synced).turn("a second line")
    synced.turn("again on the desktop")
    desktop.sync()
    laptop.sync(code=3)
    copies = {repository.prompts(path)[-1] for path in repository.files() if path.startswith("conflicts/")}
    assert copies == {"on the laptop", "a second line"}


def test_a_fork_leaves_its_sources_subagents_behind(desktop, repository):
    source = desktop.chat("one")
    child = source.delegate("errand")
    child.turn("the source's own business")
    desktop.run("add", source.fork().id)
    assert not repository.holds("own business")
    check_format(repository.files())


def test_a_fork_made_in_mid_turn_is_cut_after_that_turn(desktop, laptop):
    fork = desktop.chat("one").begin_turn("two").fork().end_turn()
    desktop.run("add", fork.id)
    laptop.sync()
    assert laptop.session(fork).prompts == ["one", "two"]


def test_a_newer_format_waits_and_a_migrated_session_syncs_again(desktop, laptop):
    session = desktop.share("first", version=3)
    laptop.chat("keeps this home on format 3", version=3)
    laptop.sync()
    migrate(session).turn("after the upgrade")
    desktop.sync()
    before = snapshot(laptop.home)
    assert "session format 4" in laptop.sync(code=3)
    assert snapshot(laptop.home) == before
    laptop.chat("the harness is upgraded here too")
    laptop.sync()
    assert laptop.session(session).prompts == ["first", "after the upgrade"]
    assert len(list(laptop.session(session).path.parent.glob("*.zstd"))) == 2


def test_a_migration_that_lacks_turns_replaces_nothing(desktop, laptop, repository):
    session = desktop.share("first", version=3)
    laptop.sync()
    laptop.session(session).turn("only in format 3")
    laptop.sync()
    migrate(session)
    assert "older" in desktop.sync(code=3)
    assert repository.prompts(session)[-1] == "only in format 3"


def test_an_unknown_event_arrives_once_the_user_vouches_for_it(synced, desktop, laptop):
    synced.turn("third", events=[("hologram/shown", {}), ("trace/note", [1], {"ignorable": True})])
    desktop.sync()
    assert "config set extra_event_types hologram/shown\n" in laptop.sync(code=3)
    laptop.run("config", "set", "extra_event_types", "hologram/shown")
    assert "1 turn" in laptop.sync()


def test_our_next_turn_extends_what_the_plugin_has(desktop, computer, repository):
    peer = computer("plugin").chat("first")
    for step in (lambda: peer, lambda: peer.view().rename("Renamed on the plugin")):
        with repository.checkout() as clone:
            export(clone, step())
        if desktop.session(peer):
            with desktop.session(peer).locked():
                desktop.sync()
        desktop.sync()
    assert desktop.session(peer).title == "Renamed on the plugin"
    desktop.session(peer).turn("second")
    desktop.sync()
    assert repository.files()[repository.path_of(peer)].split(b"\n")[1 : len(peer.rows) + 1] == peer.lines()[1:]


def test_what_the_plugin_left_behind_is_sent_later(desktop, laptop, repository):
    session = desktop.chat()
    child = session.turn("look", blocks=[session.attach(png())]).delegate("errand")
    with repository.checkout() as clone:
        export(clone, session)
    assert "lacks 1 attachment" in laptop.sync()
    desktop.sync()
    laptop.sync()
    assert attachment_path(laptop.home, png()).exists() and laptop.session(child).prompts == ["errand"]


def test_a_plugin_cannot_bring_a_removed_session_back(synced, desktop, laptop, repository):
    desktop.run("remove", synced.id)
    with repository.checkout() as clone:
        export(clone, synced)
    laptop.sync()
    assert repository.selected() == set() and not any(synced.id in path for path in repository.files())


def test_unarchiving_what_the_plugin_marked_uploads_nothing(synced, desktop, repository):
    private = desktop.register().chat("private matter")
    with repository.checkout() as clone:
        marks = (clone / repository.path_of(synced)).with_name("archived.json")
        marks.write_text(json.dumps({"version": 1, "sessionIds": [private.id]}))
    desktop.sync()
    desktop.archive(private, False)
    desktop.sync()
    desktop.sync()
    assert desktop.archived == set() and not repository.holds("private matter")
