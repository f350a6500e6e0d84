"""What goes to a repository or a page is what the user was told would go."""

import pytest

from tests.support.pseudo_locale import checked_for_english
from tests.support.repository import Repository, git
from tests.support.secrets import AWS_KEY, KEY


def test_a_public_repository_is_refused_until_the_user_says_so(over_https, https, repository, tmp_path):
    https.is_public = True
    assert "--public" in over_https.run("init", https.url(repository), code=1)
    over_https.run("init", https.url(repository), "--public")
    assert repository.prompts(over_https.share("for all to read"))
    other = Repository(tmp_path / "other.git")
    over_https.run("config", "set", "remote", https.url(other))
    over_https.run("add", "for all", code=3)
    assert other.tip is None


def test_a_repository_that_turns_public_gets_only_removals(over_https, https, repository, laptop):
    session, other = over_https.join(https.url(repository)).share("first"), laptop.share("from the laptop")
    https.is_public = True
    session.turn("private").rename("a private title")
    assert "anybody can read" in over_https.sync(code=3) and over_https.session(other)
    over_https.run("remove", other.id, code=3)
    assert repository.selected() == {session.id} and not repository.holds("private")
    https.is_public = False
    over_https.sync()
    assert repository.prompts(session)[-1] == "private"


def test_the_users_host_key_policy_stands(computer, sshd, repository, tmp_path):
    desktop, known = computer("desktop"), tmp_path / "known_hosts"
    (tmp_path / "ssh_config").write_text(f"StrictHostKeyChecking yes\nUserKnownHostsFile {known}\n")
    desktop.environment["GIT_SSH_COMMAND"] = f"ssh -F {tmp_path}/ssh_config -i {sshd.folder}/user"
    assert desktop.json("init", sshd.url(repository), code=1)["error"]["code"] == "host-key-unknown"
    assert not known.exists()
    (tmp_path / "ssh_config").write_text(f"UserKnownHostsFile {known}\n")
    desktop.run("init", sshd.url(repository))
    assert known.exists()


@pytest.mark.parametrize("form", [[], ["--markdown"], ["--json"], ["--html"]])
def test_show_has_no_key_and_no_deleted_message(desktop, tmp_path, form):
    session = desktop.chat("first").turn("an unwise remark", "an unwise answer").turn("cat .env", f"KEY={KEY} and on")
    session.delete_message("unwise remark").turn("later").delete_message("unwise answer")
    page = tmp_path / "page.html"

    def shown(*options):
        output = desktop.run("show", session.id, *options, *form, *([page] if "--html" in form else []))
        return checked_for_english(page.read_text()) if page.exists() else output.out

    assert "[left out: a GitHub token] and on" in shown() and "unwise" not in shown() and KEY[4:] not in shown()
    assert KEY in shown("--reveal")


def test_allow_releases_the_finding_that_was_shown(synced, desktop, repository):
    synced.turn("a fixture", KEY)
    desktop.sync(code=3)
    synced.turn("the real one", AWS_KEY).turn("another", KEY[:-1] + "K")
    desktop.sync("--quiet", code=3)
    assert "an AWS access key" in desktop.run("allow", synced.id, code=3) and not repository.holds(AWS_KEY)
    assert "an AWS access key (AKIA…) and a GitHub token" in desktop.run("allow", synced.id, "--all", code=2)
    desktop.run("allow", synced.id, "--all", "--yes")
    assert repository.prompts(synced)[-1] == "another"


def test_a_host_that_does_not_answer_has_not_said_that_it_is_private(over_https, https, repository, no_backoff):
    session = over_https.join(https.url(repository)).share("first")
    https.is_public, https.failures_to_come = True, 1
    session.turn("private")
    assert "anybody can read" in over_https.sync(code=3) and not repository.holds("private")


def test_show_masks_a_token_with_a_colour_code_inside(desktop):
    session = desktop.chat("first").turn("search", f"\x1b[01;31m\x1b[K{KEY[:4]}\x1b[m\x1b[K{KEY[4:]}")
    shown = desktop.run("show", session.id)
    assert "left out" in shown and KEY[4:] not in shown


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_a_token_in_a_file_that_windows_saved_is_held(desktop, encoding):
    session = desktop.chat("first")
    session.turn("look", blocks=[session.attach(f"TOKEN={KEY}\r\n".encode(encoding), ".env")])
    assert "GitHub token" in desktop.run("add", session.id, code=3)


def test_a_dry_run_foresees_what_holds_the_real_one(desktop, laptop, repository):
    session = desktop.chat("first").turn("second", events=[("newer/event", {})])
    desktop.run("add", session.id)
    assert "newer/event" in laptop.sync("--dry-run", code=3)
    session.turn("third")
    git(repository.path, "branch", "share/0123456789abcdef", "main")
    assert "relay of a share" in desktop.sync("--dry-run", code=1)
