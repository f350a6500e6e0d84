"""Which folder a project is, finding and changing it, and how it differs."""

import itertools
import json
from contextlib import ExitStack

import pytest

from tests.support.crashes import killed_at
from tests.support.fake_model import call
from tests.support.harness import converse, resume
from tests.support.plugin import check_format
from tests.support.repository import Repository, git
from tests.support.servers import wait_until
from tests.support.web import WebHost


def checkout(folder, remote):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q")
    git(folder, "remote", "add", "origin", remote)
    return folder


def folder_of(computer, session):
    return computer.session(session) and computer.session(session).header["cwd"]


def test_a_project_is_known_by_its_remote_however_that_is_spelled(desktop, laptop, repository):
    acme = desktop.share(
        "a", cwd=checkout(desktop.root / "acme/api", "https://ann:s3cret@Host.test:8443/acme/api.git/")
    )
    beta = desktop.share("b", cwd=checkout(desktop.root / "beta/api", "git@host.test:beta/api"))
    (desktop.root / "acme/api/web").mkdir()
    inner = desktop.share("c", cwd=desktop.root / "acme/api/web")
    here = checkout(laptop.root / "backend", "ssh://git@host.test:2222/Acme/api")
    laptop.register("backend", here).register("frontend", here / "web")
    laptop.register("api", checkout(laptop.root / "api", "git@host.test:third/api")).sync()
    assert [folder_of(laptop, each) for each in (acme, inner, beta)] == [str(here), str(here / "web"), None]
    assert (
        "host.test/beta/api" in laptop.run("pending") and not repository.holds("s3cret") and not repository.holds("ann")
    )
    check_format(repository.files())


def test_a_workspace_answers_to_the_name_that_status_shows(desktop, laptop):
    desktop.share("a", cwd=checkout(desktop.root / "billing", "git@host.test:acme/billing"))
    here = checkout(laptop.root / "src/billing-svc", "git@host.test:acme/billing")
    assert "folders:\n" in laptop.run("workspace", "scan", laptop.root / "src", code=2)
    laptop.run("workspace", "scan", laptop.root / "src", "--yes")
    laptop.sync()
    own = laptop.chat("b", cwd=here)
    laptop.run("add", "--workspace", "billing")
    assert laptop.states()[own.id] == "synced"


def test_namesakes_without_remotes_wait_for_a_choice(desktop, laptop):
    acme, beta = (desktop.share(name, cwd=desktop.root / name / "demo") for name in ("acme", "beta"))
    laptop.sync()
    [command] = [each["command"] for each in laptop.json("pending")["pending"] if each["sessions"][0]["id"] == beta.id]
    laptop.run("workspace", "add", laptop.project, *command.split()[-2:])
    laptop.sync()
    assert (folder_of(laptop, acme), folder_of(laptop, beta)) == (None, str(laptop.project))


@pytest.mark.parametrize("host", ["never started", "stopped", "running"])
@pytest.mark.slow
def test_a_new_machine_is_three_commands(desktop, computer, repository, model, host):
    new, expected = computer("new"), {}
    for number in range(30):
        name = f"project{number % 25}" if number % 25 < 5 else f"plain{number}"
        there, here = desktop.root / str(number) / name, new.root / "src" / f"group{number % 4}" / name
        if number % 25 < 5:
            checkout(there, f"git@host.test:team{number}/{name}")
            here = checkout(here.with_name(f"clone{number}"), f"https://host.test/team{number}/{name}.git")
        here.mkdir(parents=True, exist_ok=True)
        expected |= {desktop.chat(f"t{number}.{n}", cwd=there).id: (str(here), f"t{number}.{n}") for n in range(3)}
    desktop.run("add", "--all")
    with ExitStack() as stack:
        if host != "never started":
            new.register()
        if host == "running":
            new.run("companion", "install")
            web = stack.enter_context(WebHost(new, model)).with_companion()
        new.run("init", repository)
        assert "Added 30 workspaces" in new.run("workspace", "scan", new.root, "--yes")
        assert len(new.sync().text.splitlines()) < 3
        titles = (web if host == "running" else stack.enter_context(WebHost(new, model))).titles()
        spaces = wait_until(
            lambda: new.registry_file.exists() and new.registry["global"]["initialized"] and new.registry
        )
    listed = {
        id: (each["path"], titles[id]) for each in spaces["tables"]["workspaces"].values() for id in each["sessionIds"]
    }
    assert listed == expected


def test_scan_asks_first_and_never_guesses(desktop, computer, repository):
    new = computer("new")
    for folder in ("one/twice", "two/twice", "node_modules/absent"):
        (new.root / folder).mkdir(parents=True)
    for name in ("demo", "twice", "absent"):
        desktop.share(name, cwd=desktop.root / name)
    new.run("init", repository)
    assert "code/demo" in new.run("workspace", "scan", new.root, code=2)
    output = new.run("workspace", "scan", new.root, "--yes")
    assert "one/twice or ~/two/twice" in output and "Not found: absent" in output
    new.sync()
    assert [each.prompts for each in new.sessions()] == [["demo"]]


def test_a_renamed_folder_is_named_and_its_sessions_are_moved(desktop, laptop, model):
    session = desktop.session(converse(desktop, model, "first"))
    desktop.run("add", session.id)
    for _ in range(2):
        laptop.register().sync()
    old, laptop.project = laptop.project, laptop.project.rename(laptop.root / "renamed")
    assert "workspace move" in laptop.sync() and "up to date" not in laptop.run("status")
    with laptop.session(session).locked():
        refusal = laptop.run("workspace", "move", old, laptop.project, code=3)
        label = session.id.removeprefix("session-")[:8]
        assert f'{label} "{session.title}" was not moved: the harness has it open.' in refusal
        moved = laptop.json("workspace", "move", old, laptop.project, code=3)
        assert moved["left"] == {session.id: "the harness has it open"} and "names" not in moved
    laptop.run("workspace", "move", old, laptop.project)
    model.script(call("write", file_path="here.txt", content=""), "done")
    resume(laptop, model, session.id, "Where?")
    assert (laptop.project / "here.txt").exists()
    later = desktop.share("later")
    laptop.sync()
    assert folder_of(laptop, later) == str(laptop.project) and set(laptop.states().values()) == {"synced"}
    lists = {each["path"]: each["sessionIds"] for each in laptop.registry["tables"]["workspaces"].values()}
    assert lists == {str(old): [], str(laptop.project): [later.id, session.id]}


@pytest.mark.slow
def test_a_move_that_is_killed_loses_nothing(computer, tmp_path):
    for step in itertools.count():
        user = computer(f"user{step}").join(Repository(tmp_path / f"{step}.git"))
        session = user.share("first") if step % 2 else user.chat("first")
        user.sync()
        child = session.delegate("unsent")
        if not killed_at(step, user, "workspace", "move", "--session", session.id, user.root / "code"):
            break
        for each in user.sessions():
            assert each.path.parents[1].name == f"-{each.header['cwd'].replace('/', '-')}--", f"killed at step {step}"
        user.sync()
        assert len(user.sessions()) == 2
        user.run("workspace", "move", "--session", session.id, user.root / "code")
        assert [folder_of(user, each) for each in (session, child)] == [str(user.root / "code")] * 2
        assert user.session(session).prompts == ["first", "Delegate: unsent"] and len(user.sessions()) == 2
    assert step > 10


def test_the_user_and_the_model_learn_how_the_project_differs(desktop, laptop, repository, model):
    for each, branch in ((desktop, "retry"), (laptop, "main")):
        git(each.project, "init", "-q", "-b", branch)
        git(each.project, "commit", "-q", "--allow-empty", "-m", branch)
        git(each.project, "config", "core.autocrlf", "input")
    model.script(
        *(call("write", file_path=f"{name}.py", content="one\n") for name in ("same", "other", "gone")), "done"
    )
    session = converse(desktop, model, "first")
    (desktop.project / "other.py").write_text("changed by hand\n")
    tasks = {"tasks": {"1": {"sessionId": session, "status": "active"}}}
    (desktop.home / "storages" / "schedule.json").write_text(json.dumps({"tables": tasks}))
    desktop.run("add", session)
    for name in ("same", "other"):
        (laptop.project / f"{name}.py").write_bytes(b"one\r\n")
    for told in (laptop.sync(), laptop.run("status"), resume(laptop, model, session, "Go on").last_text()):
        assert "desktop is on retry, and this checkout is on main" in told and "reminders stay on desktop" in told
        assert 'Changed: "gone.py" and "other.py".' in told
    laptop.sync()
    assert "reminders" not in laptop.run("status") and not repository.holds("by hand")
    assert "laptop has uncommitted changes in 1 file" in desktop.sync()


@pytest.mark.parametrize("what", ["preset", "provider"])
def test_what_a_turn_would_lack_is_named_until_it_is_there(desktop, laptop, what):
    session = desktop.chat("first", **({"agentPreset": "my-own"} if what == "preset" else {}))
    if what == "provider":
        session.append(("model/selection", {"provider": "my-own", "model": "small"}))
    assert "my-own" not in desktop.run("add", session.id)
    assert f"{what} my-own is missing" in laptop.sync() and "up to date" not in laptop.run("status")
    (laptop.home / "cordis.patch.yml").write_text("- {id: x, config: {id: my-own}}\n")
    assert "Up to date" in laptop.sync()


@pytest.mark.parametrize(
    "remote", ["gcrypt::https://ann:s3cret@host.test/a", "https://ann:12/s3cret@host.test/a", "ann:s3cret@host.test/a"]
)
def test_no_spelling_of_a_remote_takes_its_login_along(desktop, repository, remote):
    (checkout(desktop.project, remote) / ".git" / "packed-refs").touch()
    assert desktop.share("one").id in repository.selected() and not repository.holds("s3cret")


def test_a_checkout_and_a_namesake_without_a_remote_stay_apart(desktop, laptop):
    (desktop.root / "notes/api").mkdir(parents=True)
    notes = desktop.share("notes", cwd=desktop.root / "notes/api")
    desktop.register("backend", backend := checkout(desktop.root / "backend", "git@host.test:acme/api"))
    work = laptop.share("work", cwd=checkout(laptop.root / "api", "git@host.test:acme/api"))
    for each in (desktop, laptop):
        each.sync()
    assert (folder_of(desktop, work), folder_of(laptop, notes)) == (str(backend), None)


def test_a_path_that_is_used_again_and_a_remote_that_is_added_later(desktop, laptop):
    sessions = {}
    for owner in ("acme", "beta"):
        sessions[owner] = desktop.share(owner, cwd=checkout(desktop.root / "api", f"git@host.test:{owner}/api"))
        (desktop.root / "api").rename(desktop.root / owner)
        laptop.register(owner, laptop.root / owner)
    for _ in range(2):
        laptop.sync()
    for owner in sessions:
        checkout(laptop.root / owner, f"git@host.test:{owner}/api")
    laptop.sync()
    assert [folder_of(laptop, each) for each in sessions.values()] == [str(laptop.root / each) for each in sessions]


def test_moving_one_session_leaves_its_project_where_it_is(synced, desktop, laptop):
    stray = desktop.share("stray")
    laptop.sync()
    laptop.run("workspace", "move", "--session", stray.id, laptop.root)
    laptop.sync()
    later, own = desktop.share("later"), laptop.share("own", cwd=laptop.root)
    desktop.sync()
    assert (folder_of(laptop, later), folder_of(desktop, own)) == (str(laptop.project), None)


def test_a_session_without_a_folder_is_sent(desktop, repository):
    for prompt in ("first", "second"):
        session = desktop.chat(prompt, cwd="")
        desktop.run("add", session.id)
        assert repository.prompts(session) == [prompt]
