"""The companion in the real web host, and the patch file that loads it."""

import pytest
from ruamel.yaml import YAML

from tests.support.fake_model import Reply
from tests.support.harness import converse
from tests.support.machines import snapshot
from tests.support.servers import wait_until
from tests.support.web import WebHost


def attached(computer):
    return [id for each in computer.registry["tables"]["workspaces"].values() for id in each["sessionIds"]]


def test_without_the_companion_a_running_hosts_registry_is_left_alone(desktop, laptop, model):
    session = desktop.share("first")
    with WebHost(laptop.register(), model):
        assert "Ungrouped" in laptop.sync()
        assert attached(laptop) == []
    laptop.sync()
    assert attached(laptop) == [session.id]
    with WebHost(laptop, model) as host:
        assert host.titles() == {session.id: "first"}


def test_a_running_host_receives_sessions_turns_and_marks(desktop, laptop, repository, model):
    session = desktop.register().session(converse(desktop, model, "修复退款重试"))
    desktop.run("add", session.id)
    with WebHost(laptop.register(), model) as host:
        laptop.run("companion", "install")
        wait_until(lambda: laptop.json("companion", "status")["hosts"])
        laptop.sync()
        assert attached(laptop) == [session.id] and host.titles() == {session.id: "修复退款重试"}

        host.prompt(session.id, "typed on the laptop")
        wait_until(lambda: len(repository.prompts(session)) == 2)
        desktop.sync()
        session.turn("typed on the desktop").rename("Renamed")
        desktop.sync()
        laptop.sync()  # Or the companion's own run was first.
        assert host.titles() == {session.id: "Renamed"}
        host.prompt(session.id, "and again here")
        assert "typed on the desktop" in model.wait_for("and again here", session.id).text()
        wait_until(lambda: len(repository.prompts(session)) == 4)

        desktop.archive(session)
        desktop.sync()
        laptop.sync()
        assert laptop.archived == {session.id}
        desktop.archive(session, False)
        desktop.sync()
        laptop.sync()
        assert laptop.archived == set()


def test_pins_reach_a_running_host_and_come_back(synced, desktop, laptop, repository, model, whole_harness):
    laptop.register().run("companion", "install")
    desktop.register().pin(synced)
    desktop.sync()
    with WebHost(laptop, model, whole_harness) as host:
        host.with_companion()
        laptop.sync()
        assert laptop.pinned == [synced.id]
        host.call("workspace/unpinSession", sessionId=synced.id)
        wait_until(lambda: repository.table("records")[synced.id][2] == [2, False])


def test_a_move_that_was_killed_does_not_disturb_the_harness(desktop, model):
    kept, moving = desktop.register().chat("kept"), desktop.chat("moving")
    (outside := desktop.home / "sessions" / ".session-sync-moving" / "sessions").mkdir(parents=True)
    moving.path.parent.rename(outside / moving.id)
    with WebHost(desktop, model) as host:
        assert list(host.titles()) == [kept.id]
    desktop.sync()
    assert moving.prompts == ["moving"]


def test_a_running_turn_is_never_disturbed(synced, desktop, laptop, model):
    laptop.register().run("companion", "install")
    model.router = lambda request: Reply("at last", hang=True) if "slow" in request.last_text() else None
    with WebHost(laptop, model) as host:
        host.prompt(synced.id, "slow")
        model.wait_for("slow", synced.id)
        synced.turn("third")
        desktop.sync()
        wait_until(lambda: laptop.json("companion", "status")["hosts"])
        assert "finished its work" in laptop.sync(code=3)
        model.release()
        wait_until(lambda: laptop.session(synced).prompts[-1] == "slow")
        assert laptop.session(synced).last("turn/end")["reason"] == {"kind": "completed"}
        assert "Kept both" in laptop.run("resolve", synced.id)
        assert sorted(host.titles().values()) == ["(laptop) first", "first"]


def test_where_the_internals_differ_the_session_stays_blocked(synced, desktop, laptop, model):
    laptop.register().run("companion", "install")
    module = laptop.home / "session-sync-companion" / "operations.mjs"
    module.write_text(module.read_text().replace("?.dispose()", "?.renamed?.()").replace("_disposables", "_renamed"))
    with WebHost(laptop, model) as host:
        host.prompt(synced.id, "here")
        wait_until(lambda: len(laptop.session(synced).prompts) == 3 and laptop.json("companion", "status")["hosts"])
        laptop.sync()
        desktop.sync()
        synced.turn("there")
        desktop.sync()
        assert "Stop dsh web" in laptop.sync(code=3)
        assert laptop.states() == {synced.id: "blocked"}


PATCHES = [
    "[]\n",
    "# nothing yet\n[]",
    "# only a comment\n",
    "---\n# mine\n- id: tool-bash   # why\n  disabled: !!js process.platform === 'win32'\n\n# the end",
    "  - id: tool-bash\r\n    config: {note: '中文'}\r\n",
    '[{"id": "tool-bash", "disabled": true}]\n',
    "- id: a\n  config:\n    text: |\n      two\n      lines\n",
]


@pytest.mark.parametrize("original", PATCHES)
def test_the_users_patch_file_keeps_its_entries_and_comments(desktop, original):
    patch = desktop.home / "cordis.patch.yml"
    desktop.home.mkdir()
    patch.write_bytes(original.encode())
    entries = len(YAML().load(original) or [])
    for _ in range(2):
        desktop.run("companion", "install")
    assert len(YAML().load(patch)) == entries + 1 and YAML().load(patch)[-1]["insert"][0]["id"]
    desktop.run("companion", "remove")
    assert len(YAML().load(patch)) == entries
    assert patch.read_bytes().decode().replace("[]", "").split() == original.replace("[]", "").split()
    assert list(desktop.home.iterdir()) == [patch]


@pytest.mark.parametrize("original", ["- id: [broken\n", "id: not-a-list\n", "- id: a\n...\n"])
def test_a_patch_file_that_cannot_be_edited_safely_is_left_alone(desktop, original):
    desktop.home.mkdir()
    (desktop.home / "cordis.patch.yml").write_text(original)
    before = snapshot(desktop.home)
    assert "cordis.patch.yml" in desktop.run("companion", "install", code=1)
    assert snapshot(desktop.home) == before


def test_the_harness_starts_with_the_companion_and_after_it(desktop, model, tmp_path):
    desktop.home.mkdir()
    (tmp_path / "dotfile.yml").write_text("# only a comment\n")
    (desktop.home / "cordis.patch.yml").symlink_to(tmp_path / "dotfile.yml")
    for verb in ("install", "remove"):
        desktop.run("companion", verb)
        assert desktop.session(converse(desktop, model, verb)).prompts == [verb]
    assert (desktop.home / "cordis.patch.yml").is_symlink()
