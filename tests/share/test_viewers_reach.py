"""A viewer reads little, writes less, and leaves nothing that cannot be seen and taken back."""

import pytest

from tests.support.fake_model import Reply, call
from tests.support.harness import resume
from tests.support.repository import git


def write_all(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def prompt(shared, viewer, model, *replies):
    model.script(*replies, "done")
    shared.by(viewer, "ask", "Go")
    shared.serve()


def rewriting(name, content):
    return call("read", file_path=name), call("write", file_path=name, content=content)


def test_what_git_ignores_is_closed(start, owner, model):
    top, project = owner.project.parent, owner.project
    git(top, "init", "-q")
    git(project, "init", "-q", "vendor")
    rules = {
        ".gitignore": "from-above\n",
        ".git/info/exclude": "excluded\n",
        "demo/vendor/.git/info/exclude": "inner\n",
    }
    write_all(
        top, rules | {"demo/.gitignore": "local/\n!local/deep.txt\n*.cfg\n!open.cfg\n", "demo/sub/.gitignore": "/near"}
    )
    write_all(owner.root, {".config/git/ignore": "everywhere\n"})
    closed = ["from-above", "excluded", "vendor/inner", "local/deep.txt", "a.cfg", "sub/near", "everywhere"]
    closed += ["server.key.bak", ".env~", "secrets.prod.yaml"]
    write_all(project, dict.fromkeys(closed, "PASS closed\n") | {"open.cfg": "PASS open\n"})
    (project / "alias").symlink_to("a.cfg")
    shared, ada = start()
    reads = [call("read", file_path=name) for name in [*closed, "alias", "sub/../a.cfg"]]
    prompt(shared, ada, model, call("grep", pattern="PASS", include="*"), *reads)
    assert "PASS open" in model.requests[-1].text() and "PASS closed" not in model.requests[-1].text()


@pytest.mark.parametrize("folder", [".ssh", ".config/gh", "code/secrets", "code/demo/build/out"])
def test_the_granted_folder_itself_is_judged(owner, relay, folder):
    git(owner.project, "init", "-q")
    write_all(owner.root, {"code/demo/.gitignore": "build/\n", f"{folder}/file": ""})
    session = owner.chat("first", cwd=owner.root / folder)
    error = owner.json("share", "create", session.id, "--relay", relay, "--drive", "--yes", code=1)["error"]
    assert error["code"] == "grant-too-wide"


def test_nothing_is_written_that_runs_by_itself(start, owner, model):
    project = owner.project
    git(project, "init", "-q")
    git(project, "config", "core.hooksPath", "hooks")
    write_all(project, {"env/pyvenv.cfg": "", "tools/keep": ""})
    (project / ".vscode").symlink_to("editor")
    owner.environment["PATH"] += f":{project}/tools"
    names = [".idea/x.xml", "sub/.envrc", "hooks/pre-push", "editor/tasks.json", "env/bin/activate", "tools/ls"]
    names += ["a.pth", "conftest.py", "package.json", "eslint.config.mjs", "bare/HEAD", "node_modules/x/index.js"]
    shared, ada = start("--mode", "write")
    prompt(shared, ada, model, *(call("write", file_path=name, content="x") for name in [*names, "src/main.py"]))
    assert [name for name in [*names, "src/main.py"] if (project / name).exists()] == ["src/main.py"]


def test_changes_are_shown_and_taken_back(start, owner, computer, model):
    project = owner.project
    write_all(project, {"run.sh": "uncommitted\n", "later.txt": "as it was\n"})
    (project / "run.sh").chmod(0o750)
    shared, ada = start("--mode", "write")
    refused = call("write", file_path="notes.txt", content="not read first")
    new = call("write", file_path="new/deep/file", content="planted\x1b[2J")
    prompt(shared, ada, model, *rewriting("run.sh", "once\n"), *rewriting("run.sh", ""), new, refused)
    prompt(shared, shared.admit(computer("bob")), model, *rewriting("later.txt", "bob's\n"))
    diff = shared.do("audit", "--diff").out
    assert all(text in diff for text in ("-uncommitted", "+once", "+planted", '"bob"')) and "\x1b" not in diff
    assert "@@ -0,0 +1 @@\n+planted\n\\ No newline at end of file" in diff
    write_all(project, {"later.txt": "the owner's again\n", "notes.txt": "the owner's too\n"})

    shared.do("undo", "ada")
    assert (project / "run.sh").read_text() == "uncommitted\n" and (project / "run.sh").stat().st_mode & 0o777 == 0o750
    assert not (project / "new").exists() and (project / "notes.txt").read_text() == "the owner's too\n"
    shared.do("stop")
    [kept] = owner.json("share", "undo", shared.id, code=3)["changed_since"].values()
    owner.run("uninstall", "--yes")
    with open(kept) as copy:
        assert copy.read() == "as it was\n" and (project / "later.txt").read_text() == "the owner's again\n"


def test_the_owners_model_is_told_whose_words_are_in_a_fork(start, owner, model):
    shared, ada = start()
    prompt(shared, ada, model)
    assert '[From "ada"' in resume(owner, model, shared.forks(ada)[0].id, "The owner's own").text()


@pytest.mark.parametrize("command", [["revoke", "ada"], ["stop"], ["update", "--no-drive"]])
def test_nothing_lands_once_the_authority_has_ended(start, owner, model, command):
    shared, ada = start("--drive")
    before = shared.session.path.read_bytes()
    model.script(Reply("late", hang=True))
    shared.by(ada, "ask", "unwanted", "--source")
    with owner.start("share", "serve") as serving:
        model.wait_for_requests(1)
        shared.do(*command)
        serving.communicate(timeout=60)
    assert shared.session.path.read_bytes() == before


def test_a_first_prompt_that_arrives_during_anothers_turn_is_answered(start, owner, computer, model):
    shared, ada = start()
    bob = shared.admit(computer("bob"))
    model.script(Reply("slow", hang=True))
    shared.by(ada, "ask", "Ada's")
    with owner.start("share", "serve") as serving:
        model.wait_for_requests(1)
        shared.by(bob, "ask", "Bob's")
        shared.serve("--no-turns")
        model.release()
        serving.communicate(timeout=60)
    assert shared.outcome(ada) == shared.outcome(bob) == "answered"


def test_ignore_files_and_hooks_are_found_as_git_finds_them(start, owner, model):
    project = owner.project
    for folder in (".", "inner"):
        git(project, "init", "-q", folder)
    git(project / "inner", "config", "core.hooksPath", "scripts")
    work = "[core]\nexcludesFile = ~/ignored\nhooksPath = hooks\n"
    include = f'[includeIf "gitdir:{project}/"]\npath = ~/work\n'
    write_all(owner.root, {".gitconfig": include, "work": work, "ignored": "included\n!excluded\n"})
    write_all(project, {".gitignore": "\ufefffirst\r\n", ".git/info/exclude": "excluded\n"})
    write_all(project, dict.fromkeys(["first", "included", "excluded"], "PASS closed\n") | {"open": "PASS open\n"})
    shared, ada = start("--mode", "write")
    hooks = ["hooks/pre-commit", "inner/scripts/pre-commit"]
    prompt(shared, ada, model, call("grep", pattern="PASS"), *(call("write", file_path=h, content="x") for h in hooks))
    assert not any((project / each).exists() for each in hooks)
    ada_reads = [call("read", file_path=name) for name in ("first", "included", "excluded", "open")]
    prompt(shared, ada, model, *ada_reads)
    assert "PASS open" in model.requests[-1].text() and "PASS closed" not in model.requests[-1].text()


def test_what_the_owner_saves_after_a_failed_write_is_not_the_viewers(start, owner, model):
    shared, ada = start("--mode", "write")
    model.script(call("write", file_path="notes.txt", content="not read first"), Reply("slow", hang=True))
    shared.by(ada, "ask", "Go")
    with owner.start("share", "serve") as serving:
        model.wait_for_requests(2)
        (owner.project / "notes.txt").write_text("the owner's own\n")
        model.release()
        serving.communicate(timeout=60)
    assert "no change" in shared.do("undo") and (owner.project / "notes.txt").read_text() == "the owner's own\n"
