"""Choosing a side, and logs that differ without being two lines."""

import json

import pytest

from tests.support.logs import line
from tests.support.machines import snapshot


@pytest.fixture
def parted(synced, desktop, laptop):
    for each in (desktop, laptop):
        each.register().session(synced).turn(f"on the {each.name}")
        each.sync(code=None)
    return synced


def edit_in_place(session, change):
    header, *rows = session.lines()
    edited = b"".join(line(change(json.loads(row))) for row in rows)
    session.path.unlink()
    session.path.write_bytes(session.frame(header + b"\n") + session.frame(edited))


@pytest.mark.parametrize(("keep", "winner", "loser"), [("mine", "laptop", "desktop"), ("theirs", "desktop", "laptop")])
def test_the_chosen_line_keeps_the_title_and_the_other_is_archived(
    parted, desktop, laptop, repository, keep, winner, loser
):
    assert all(f'"on the {name}"' in laptop.run("status", code=3) for name in (winner, loser))
    laptop.run("resolve", parted.id, "--keep", keep)
    desktop.sync()
    [chosen], [archived] = repository.selected(), laptop.archived
    for each in (desktop, laptop):
        assert (each.session(chosen).title, each.session(chosen).prompts[-1]) == ("first", f"on the {winner}")
        assert each.states() == {chosen: "synced"}
    assert (laptop.session(archived).title, laptop.session(archived).prompts[-1]) == (
        f"({loser}) first",
        f"on the {loser}",
    )
    assert not any(path.startswith("conflicts/") for path in repository.files())


def test_the_new_session_is_in_its_workspace_at_once_and_marks_do_not_stack(parted, desktop, laptop):
    copy = laptop.json("resolve", parted.id)["kept"][1]["id"]
    assert copy in next(iter(laptop.registry["tables"]["workspaces"].values()))["sessionIds"]
    desktop.sync()
    for each in (laptop, desktop):
        each.session(copy).turn(f"again on the {each.name}")
        each.sync(code=None)
    assert desktop.json("resolve", copy)["kept"][1]["title"] == "(desktop) first"


def test_a_repair_in_place_is_published_by_one_command(desktop, laptop, computer, repository):
    session = desktop.share("first").turn("second", events=[("meter/usage", {})])
    laptop.run("config", "set", "extra_event_types", "meter/usage")
    for each in (desktop, laptop):
        each.sync()
    edit_in_place(session, lambda row: row | {"ignorable": True} if row["type"] == "meter/usage" else row)
    assert "two machines" not in desktop.sync(code=3) and not any("conflicts" in path for path in repository.files())
    desktop.run("resolve", session.id)
    for each in (desktop, laptop, computer("newcomer").join(repository)):
        each.sync()
        assert [row.get("ignorable") for row in each.session(session).rows if row["type"] == "meter/usage"] == [True]


def test_any_other_edit_needs_a_word_on_each_machine_and_the_old_log_is_kept(synced, desktop, laptop):
    edit_in_place(synced, lambda row: json.loads(json.dumps(row).replace("You are an agent.", "Edited.")))
    assert desktop.json("resolve", synced.id, code=1)["error"]["code"] == "rewritten"
    desktop.run("resolve", synced.id, "--keep", "mine")
    assert "--keep theirs" in laptop.sync(code=3) and b"Edited" not in b"".join(laptop.session(synced).lines())
    laptop.run("resolve", synced.id, "--keep", "theirs")
    assert b"Edited" in b"".join(laptop.session(synced).lines()) and len(snapshot(laptop.own / "displaced")) == 1


def test_without_an_archive_both_lines_stay_and_the_remedy_works(synced, desktop, laptop, repository):
    synced.turn("on the desktop")
    laptop.session(synced).turn("on the laptop")
    desktop.sync()
    said = " ".join(laptop.run("resolve", synced.id, "--keep", "theirs", code=3).out.split())
    laptop.run(*said.partition("To stop syncing this session: session-sync ")[2].split())
    assert repository.selected() == {synced.id} and len(laptop.sessions()) == 2


@pytest.mark.parametrize("resolver", [0, 1, 2])
def test_one_resolve_on_any_computer_keeps_all_three_sides(synced, desktop, laptop, computer, repository, resolver):
    computers = [desktop, laptop, computer("tablet").join(repository)]
    computers[2].sync()
    for each in computers:
        each.session(synced).turn(f"on the {each.name}")
    for each in computers * 2:
        each.sync(code=None)
    assert "Kept every side" in computers[resolver].run("resolve", synced.id)
    for each in computers * 2:
        each.sync()
    for each in computers:
        assert sorted(session.prompts[-1] for session in each.sessions()) == [f"on the {c.name}" for c in computers]
        assert set(each.states().values()) == {"synced"}
    assert not any(path.startswith("conflicts/") for path in repository.files())
