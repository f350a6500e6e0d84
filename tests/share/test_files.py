"""Sharing by one encrypted file."""

import pytest

from tests.support.fake_model import call
from tests.support.harness import converse, png, resume
from tests.support.logs import FULL_ACCESS, attachment_path
from tests.support.machines import snapshot
from tests.support.shares import Shared

TOKEN = "ghp_" + "aB3dE5fG7hJ9kL2mN4pQ6rS8tU0vW1xY3zA5"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "session.share"


def export(owner, session, file, *options):
    return owner.json("share", "export", getattr(session, "id", session), file, "--yes", *options)["key"]


def test_a_copy_has_subagents_and_attachments_and_no_more_rights(owner, computer, file):
    session, ada = owner.chat("first", permissions=FULL_ACCESS), computer("ada")
    session.turn("look", blocks=[session.attach(png())]).delegate("count the files")
    session.turn("regretted").delete_message("regretted").begin_turn("unfinished")
    assert "1 subagent" in owner.run("share", "export", session.id, file, code=2) and not file.exists()
    key = export(owner, session, file)
    assert b"count the files" not in file.read_bytes()
    read = ada.run("share", "read", file, "--key", f" {key.upper()}。", "--full")
    assert "│   count the files" in read and "regretted" not in read and "unfinished" not in read
    copy = ada.session(ada.json("share", "import", file, "--key", key, "--workspace", ada.project)["id"])
    child = ada.session(copy.last("subagent/catalog")["childId"])
    assert copy.id != session.id and child.header["parentSession"] == copy.id and child.prompts == ["count the files"]
    assert copy.last("sandbox/mode")["mode"] == "workspace-write" and b"regretted" not in b"".join(copy.lines())
    assert attachment_path(ada.home, png()).exists()


def test_a_real_session_with_a_subagent_resumes_for_somebody_else(owner, computer, model, file):
    model.script(call("subagent", description="Child task", prompt="count", run_in_background=False), "Three.", "Done.")
    key, ada = export(owner, converse(owner, model, "Delegate it"), file), computer("ada")
    assert "Subagent: Child task (1 turn)" in ada.run("share", "read", file, "--key", key)
    copy = ada.json("share", "import", file, "--key", key, "--workspace", ada.project)["id"]
    seen = resume(ada, model, copy, "go on").text()
    assert "Delegate it" in seen and "another person shared" in seen


def test_a_secret_stops_it_unless_it_was_deleted_or_is_revealed(owner, file):
    session = owner.chat("first")
    child = session.delegate("look")
    child.turn("again", TOKEN)
    refused = owner.run("share", "export", session.id, file, "--yes", code=1)
    assert "in a subagent" in refused and TOKEN not in refused and not file.exists()
    export(owner, session, file, "--reveal")
    child.delete_message(TOKEN)
    assert TOKEN not in owner.run("share", "read", file, "--key", export(owner, session, file), "--full")


def test_a_cut_or_changed_file_or_another_key_changes_nothing(owner, computer, file):
    session, ada = owner.chat("first"), computer("ada")
    other_key, key = (export(owner, session, file) for _ in range(2))
    whole, before = file.read_bytes(), snapshot(ada.root)
    places = [*range(0, len(whole), 97), len(whole) - 1]
    changed = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for data, given in [
        (whole, other_key),
        *((each, key) for each in [*changed, *(whole[:at] for at in places), whole * 2]),
    ]:
        file.write_bytes(data)
        answer = ada.json("share", "import", file, "--key", given, "--workspace", ada.project, code=1)
        assert answer["error"]["code"] == "bad-share-file"
    file.write_bytes(whole)
    with file.open("ab") as growing:
        growing.truncate(2 << 30)
    assert "at most" in ada.run("share", "read", file, "--key", key, code=1)
    assert "--key" in ada.run("share", "read", file, code=2) and snapshot(ada.root) == before


def test_another_file_is_not_overwritten(owner, file):
    file.write_text("my notes")
    owner.run("share", "export", owner.chat("first").id, file, "--yes", code=2)
    assert file.read_text() == "my notes"


def test_what_was_deleted_in_a_forks_source_stays_home(owner, computer, relay, file):
    source = owner.chat("regretted", "second")
    shared = Shared(owner, fork := source.fork(), relay)
    ada = shared.admit(computer("ada"))
    source.delete_message("regretted")
    shared.serve()
    for read in (ada.run("share", "read", file, "--key", export(owner, fork, file)), shared.by(ada, "read")):
        assert "second" in read and "regretted" not in read


def test_a_deleted_message_takes_its_calls_and_subagents_along(owner, file):
    session = owner.chat("first")
    session.delegate("the task")
    [answer] = [row["data"]["message"]["id"] for row in session.rows if row["type"] == "assistant/message"][1:]
    session.delete_message(answer)
    assert owner.json("share", "export", session.id, file, "--yes")["subagents"] == 0
