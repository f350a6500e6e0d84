"""A session from elsewhere may do no more than a new one here, whichever of its turns it is taken up at."""

import pytest

from tests.support.fake_model import call
from tests.support.harness import converse, resume
from tests.support.logs import FULL_ACCESS
from tests.support.shares import Shared

READ_ONLY = ("read-only", "ask")


def values(session, kind):
    return {next(iter(row["data"].values())) for row in session.rows if row["type"] == kind}


def modes(session):
    return values(session, "sandbox/mode") | values(session, "permission/preset")


def test_no_row_of_an_import_has_more_and_the_logs_still_agree(desktop, laptop, repository):
    session = desktop.share("first", permissions=FULL_ACCESS)
    child = session.delegate("errand", permissions=FULL_ACCESS)
    session.append(("permission/preset", {"preset": "auto"}), ("working-directory/change", {"cwd": "/"})).turn("third")
    for each in (desktop, laptop):
        each.sync()
    there = laptop.session(session)
    assert modes(there) == modes(laptop.session(child)) == {"workspace-write"}
    assert values(there, "working-directory/change") == {str(laptop.project)} and values(there, "approval/policy") == {
        "ask"
    }
    there.turn("fourth")
    laptop.sync()
    desktop.sync()
    assert session.prompts[-1] == "fourth" and session.last("sandbox/mode") == {"mode": "danger-full-access"}
    assert desktop.states() == laptop.states() == {session.id: "synced"}


def test_a_row_that_is_spelled_differently_is_lowered_too(desktop, laptop, repository):
    session = desktop.share("first", permissions=FULL_ACCESS)
    repository.rewrite(repository.path_of(session), lambda data: data.replace(b"sandbox/mode", b"\\u0073andbox\\/mode"))
    laptop.sync()
    assert modes(laptop.session(session)) == {"workspace-write"}


def test_a_conflict_copy_from_elsewhere_is_lowered(synced, desktop, laptop):
    synced.turn("on the desktop")
    desktop.sync()
    laptop.session(synced).set_permissions(*FULL_ACCESS).turn("bold")
    laptop.sync(code=3)
    assert modes(desktop.session(desktop.json("resolve", synced.id)["kept"][1]["id"])) == {"workspace-write"}


@pytest.mark.parametrize("permissions", [FULL_ACCESS, None])
@pytest.mark.parametrize("sign", ["variable", "sandbox-policy", "permission", "own session"])
def test_a_read_only_machine(desktop, laptop, relay, sign, permissions):
    patches = {
        "sandbox-policy": "{mode: read-only}",
        "permission": "{defaultPreset: look, presets: {look: {sandbox: read-only}}}",
    }
    if sign == "variable":
        laptop.environment["DSH_PERMISSION_MODE"] = "read-only"
    elif sign == "own session":
        laptop.chat("older")
        laptop.chat("newest", permissions=READ_ONLY)
    else:
        (profile := laptop.home / "profiles/web").mkdir(parents=True)
        (profile / "cordis.patch.yml").write_text(f"- {{id: {sign}, config: {patches[sign]}}}")
    session = desktop.share("first", permissions=permissions)
    laptop.sync()
    shared = Shared(desktop, session, relay, "--allow-fork")
    copy = shared.admit(laptop).json("share", "import", shared.id, "--workspace", laptop.project)["id"]
    assert modes(laptop.session(session)) == modes(laptop.session(copy)) == {"read-only"}


def test_an_import_says_nothing_of_this_machine(desktop, laptop):
    laptop.chat("its own")
    for permissions in (READ_ONLY, FULL_ACCESS):
        session = desktop.share("first", permissions=permissions)
        laptop.sync()
    assert modes(laptop.session(session)) == {"workspace-write"}


def test_the_real_harness_writes_nothing_on_a_read_only_machine(desktop, laptop, model):
    converse(laptop, model, "its own", env={"DSH_PERMISSION_MODE": "read-only"})
    id = converse(desktop, model, "first", env={"DSH_PERMISSION_MODE": FULL_ACCESS[0]})
    desktop.run("add", id)
    laptop.sync()
    model.script(call("write", file_path="new.txt", content="x"), "done")
    resume(laptop, model, id, "write it", env={"DSH_PERMISSION_MODE": "read-only"})
    assert laptop.session(id).last("tool/result")["message"]["isError"] and not (laptop.project / "new.txt").exists()
