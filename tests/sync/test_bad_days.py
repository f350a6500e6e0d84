"""One bad item harms only itself, and the shortcuts miss nothing."""

import errno
import os
import shutil
from unittest import mock

import pytest

from session_sync.engine.apply.send import Sender
from session_sync.engine.observe.observer import Observer
from session_sync.engine.plan.planner import _SessionPlanner
from tests.support.logs import noise
from tests.support.secrets import KEY


@pytest.mark.parametrize(
    ("owner", "name"), [(Observer, "_check_attachments_and_secrets"), (_SessionPlanner, "_plan_turns"), (Sender, "run")]
)
def test_a_bug_holds_one_session(desktop, repository, owner, name, monkeypatch):
    bad, good, real = desktop.chat("bad"), desktop.chat("good"), getattr(owner, name)

    def buggy(self, *arguments):
        if (getattr(self, "_plan", None) or arguments[0]).id == bad.id:
            raise KeyError("private words")
        return real(self, *arguments)

    monkeypatch.setenv("BUGS_ARE_PLANTED", "1")
    with mock.patch.object(owner, name, buggy):
        output = desktop.run("add", "--all", code=3)
    assert "KeyError" in output and "private" not in output and repository.selected() == {good.id}
    desktop.sync()
    assert repository.selected() == {good.id, bad.id}


def test_a_folder_that_cannot_be_listed_holds_only_its_own_sessions(desktop, repository):
    inside, outside = desktop.share("inside", cwd=desktop.root / "closed"), desktop.share("outside")
    closed, listdir = str(inside.path.parents[1]), os.listdir

    def refusing(path):
        if str(path).startswith(closed):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return listdir(path)

    for each in (inside, outside):
        each.turn("more")
    with mock.patch("os.listdir", refusing):
        assert closed in desktop.sync(code=3)
    assert repository.prompts(outside)[-1] == "more" and len(desktop.sessions()) == 2


def test_a_folder_whose_name_is_not_utf8(desktop, repository):
    os.mkdir(folder := os.fsdecode(bytes(desktop.root) + b"/caf\xe9"))
    (desktop.root / "cafe").symlink_to(folder)
    assert desktop.share("one", cwd=desktop.root / "cafe").id in repository.selected()
    assert desktop.json("workspace", "add", folder, code=1)["error"]["code"] == "bad-path"


def test_a_heap_of_tiny_rows_is_refused_unread(synced, laptop, repository):
    repository.commit(path := repository.path_of(synced), repository.files()[path] + b"{}\n" * 1_000_000)
    assert "too short to be a row" in laptop.sync(code=3)


@pytest.mark.parametrize("then", ["nothing", "a turn"])
def test_damage_in_place_is_noticed(desktop, then):
    session = desktop.chat().turn("one", noise(600_000)).turn("two", noise(600_000))
    desktop.run("add", session.id)
    if then == "a turn":
        session.turn("three")
    with session.path.open("r+b") as file:
        file.seek(1000)
        file.write(bytes(512))
    assert "Damaged" in desktop.sync(code=3)


def test_a_deleted_attachment_comes_back(desktop):
    session = desktop.chat()
    session.begin_turn("look", session.attach(b"\x89PNG picture"))
    session.end_turn("seen")
    desktop.run("add", session.id)
    desktop.sync()
    shutil.rmtree(desktop.home / "attachments")
    desktop.sync()
    assert [path.read_bytes() for path in desktop.home.glob("attachments/v1/objects/*/*")] == [b"\x89PNG picture"]


def test_a_comment_in_another_encoding_is_read_and_kept(desktop):
    desktop.home.mkdir(exist_ok=True)
    content = "# 会话目录\n- {id: session-persistence-jsonl, config: {compression: zstd}}\n".encode("gbk")
    (patch := desktop.home / "cordis.patch.yml").write_bytes(content)
    desktop.share("one")
    desktop.run("companion", "install")
    desktop.run("companion", "remove")
    assert patch.read_bytes() == content


@pytest.mark.parametrize(
    ("name", "typed", "saved"),
    [
        ("extra_event_types", "a/b，c/d、e/f", ["a/b", "c/d", "e/f"]),
        ("extra_event_types", '["a/b", "c/d"]', ["a/b", "c/d"]),
        ("extra_event_types", "事件", None),
        ("timeout", "３０。５", 30.5),
        ("token_command", KEY, None),
        ("harness_home", "~nobody-at-all/x", None),
        ("branch", "", "main"),
        ("host", "lap\u200btop", None),
        ("token_command", "pass show “git”", None),
    ],
)
def test_values_as_people_type_them(desktop, name, typed, saved):
    assert desktop.json("config", "set", name, typed, code=0 if saved else 2).get(name) == saved


def test_an_attachment_arrives_although_another_session_replaces_its_object(desktop, laptop):
    session = desktop.chat("one")
    desktop.run("add", session.turn("read it", blocks=[session.attach(b"shared", "notes.txt")]).id)
    # This is what Linux answers if the source of a link is replaced at that moment.
    with mock.patch("os.link", side_effect=FileNotFoundError(errno.ENOENT, "No such file or directory")):
        laptop.run("sync", "--pull-only")
    assert [path.read_bytes() for path in laptop.home.rglob("notes.txt")] == [b"shared"]
