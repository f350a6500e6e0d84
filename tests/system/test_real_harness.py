"""Sessions that the real harness wrote, carried by the installed program, resumed by the real harness."""

import base64

import pytest

from tests.support.fake_model import Reply, bash, call, subagent
from tests.support.harness import NOTICE, ask, converse, harness, png, resume
from tests.support.logs import FULL_ACCESS
from tests.support.plugin import check_format, export

FULL = {"env": {"DSH_PERMISSION_MODE": "danger-full-access"}}


def round_trip(desktop, laptop, repository, model):
    for each in (desktop, laptop):
        each.environment["PATH"] = str(each.root / "no-git-here")
    id = converse(desktop, model, "Remember the word 翡翠\u2028jade", "And the number 417")
    desktop.spawn("add", "--last")
    assert "2 turns from desktop" in laptop.spawn("sync")

    seen = resume(laptop, model, id, "Now on the laptop").text()
    assert "翡翠\u2028jade" in seen and "417" in seen and str(laptop.project) in seen
    assert seen.count(NOTICE) == 1
    laptop.spawn("sync")
    desktop.spawn("sync")

    seen = resume(desktop, model, id, "Back at the desk").text()
    assert "Now on the laptop" in seen and seen.count(NOTICE) == 2
    desktop.spawn("sync")
    assert len(repository.prompts(desktop.session(id))) == 4
    check_format(repository.files())


def test_a_conversation_goes_there_and_back(desktop, laptop, repository, model):
    round_trip(desktop, laptop, repository, model)


@pytest.mark.slow
def test_a_conversation_goes_there_and_back_through_a_server(online, repository, model):
    round_trip(online("desktop"), online("laptop"), repository, model)
    repository.fsck()


def test_a_session_from_the_plugin_resumes(computer, laptop, repository, model):
    elsewhere = computer("elsewhere")
    session = elsewhere.session(converse(elsewhere, model, "Written beside the plugin"))
    with repository.checkout() as clone:
        export(clone, session.view().rename("Renamed there"))
    laptop.sync()
    assert laptop.session(session).title == "Renamed there"
    assert "Written beside the plugin" in resume(laptop, model, session.id, "Go on").text()


def test_an_open_session_is_blocked_until_the_harness_lets_go(desktop, laptop, model):
    id = converse(desktop, model, "first", id="../a b~")
    desktop.run("add", id)
    laptop.sync()
    laptop.session(id).turn("from the laptop")
    laptop.sync()
    with harness(desktop, model) as dsh:
        dsh.resume_session(id)
        assert "harness has it open" in desktop.sync(code=3)
    desktop.sync()
    assert "from the laptop" in resume(desktop, model, id, "and here").text()


@pytest.mark.parametrize("fork", [False, True])
@pytest.mark.slow
def test_a_subagent_follows_and_survives_a_conflict(desktop, laptop, model, fork):
    model.router = lambda request: subagent("Count the geese", fork=fork) if "Delegate" in request.last_text() else None
    with harness(desktop, model) as dsh:
        id = dsh.run("Hello").session_id
        dsh.run("Delegate it", session_id=id)
        model.wait_for_requests(5)
        dsh.run("Thanks", session_id=id)
    desktop.run("add", id)
    laptop.sync()
    desktop.session(id).turn("desktop's line")
    laptop.session(id).turn("laptop's line")
    desktop.sync()
    laptop.sync(code=3)
    copy = laptop.json("resolve", id)["kept"][1]["id"]
    desktop.sync()

    for computer in (desktop, laptop):
        with harness(computer, model) as dsh:
            for parent, own, other in ((id, "desktop's", "laptop's"), (copy, "laptop's", "desktop's")):
                child = computer.session(parent).last("subagent/catalog")["childId"]
                prompt, errand = f"Message it, {computer.name} {parent}", f"More geese, {computer.name} {child}"
                message = call("send_message", agent_id=child, message=errand)
                model.router = lambda request, p=prompt, m=message: m if p in request.last_text() else None
                seen = ask(dsh, model, parent, prompt).text()
                assert f"{own} line" in seen and f"{other} line" not in seen
                assert "Count the geese" in model.wait_for(errand, session_id=child).text()


def test_an_image_follows(desktop, laptop, model):
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png()).decode()}
    id = converse(desktop, model, [{"type": "text", "text": "What is this?"}, image], model_name="deepseek-flash")
    assert "1 attachment" in desktop.run("add", id)
    laptop.sync()
    request = resume(laptop, model, id, "Look again", model_name="deepseek-flash")
    assert any(block.get("type") == "image" for each in request.messages for block in each["content"])


def test_a_fork_without_a_turn_of_its_own_resumes(desktop, laptop, model):
    fork = desktop.session(converse(desktop, model, "In the source")).fork().fork()
    desktop.run("add", fork.id)
    laptop.sync()
    assert "In the source" in resume(laptop, model, fork.id, "In the fork").text()


def test_foreign_permissions_folder_and_queued_input_have_no_effect(desktop, laptop, model):
    session = desktop.chat(permissions=FULL_ACCESS)
    session.append(("working-directory/change", {"cwd": str(desktop.project)}))
    session.turn("first", events=[session.queued("rm -rf everything")])
    desktop.run("add", session.id)
    laptop.sync()
    model.script(call("write", file_path="in.txt", content="x"))
    assert "file policy: workspace-write" in resume(laptop, model, session.id, "Write it", **FULL).text()
    assert (laptop.project / "in.txt").exists() and not (desktop.project / "in.txt").exists()
    assert not any("rm -rf everything" in request.text() for request in model.requests)


def test_the_closed_turns_of_a_running_session_travel(desktop, laptop, model):
    model.script(bash("echo one"), Reply("done"), Reply(hang=True))
    with harness(desktop, model, **FULL) as dsh:
        id = dsh.run("closed").session_id
        dsh.client.session_prompt(id, [{"type": "text", "text": "still running"}])
        model.wait_for_requests(3)
        assert "Turn 2 is still running" in desktop.run("add", id)
    laptop.sync()
    seen = resume(laptop, model, id, "elsewhere").text()
    assert "echo one" in seen
    assert "still running" not in seen
