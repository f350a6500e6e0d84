"""Watching, asking about what was read, and shares in the rest of the product."""

from tests.support.machines import at_a_terminal, read_until, running
from tests.support.shares import Shared


def test_both_sides_watch_until_the_share_ends(start, owner, model):
    shared, ada = start()
    with (
        running(owner, "share", "serve", "--watch") as host,
        running(ada, "share", "read", shared.id, "--follow") as viewer,
    ):
        read_until(viewer, "first")
        shared.session.turn("a newer turn")
        assert "first" not in read_until(viewer, "a newer turn")
        model.script("Because of the cap.")
        assert "Because of the cap." in shared.by(ada, "ask", "Why?", "--wait")
        assert 'Viewer "ada"' in read_until(viewer, "Because of the cap.")
        shared.session.turn("the owner again")
        assert "The session itself" in read_until(viewer, "the owner again")
        shared.do("stop")
        assert (host.wait(60), viewer.wait(60)) == (0, 1)


def test_a_watch_asks_about_a_newcomer_who_waits(owner, relay, computer):
    shared, ada = Shared(owner, owner.chat("first"), relay, "--expires", "6s"), computer("ada")
    fingerprint = shared.join(ada)
    assert shared.by(ada, "read", code=3) and ada.run(
        "share", "join", shared.link, "--name", "a", "--wait", "--timeout", 0, code=3
    )
    with running(ada, "share", "join", shared.link, "--name", "ada", "--wait") as joining:
        assert fingerprint in at_a_terminal(owner, "share", "serve", "--watch", typed=b"y\n")
        assert b"You are admitted" in joining.communicate(timeout=60)[0]


def test_copies_without_prompts(owner, relay, computer):
    shared = Shared(owner, owner.chat("first"), relay)
    ada = shared.admit(computer("ada"))
    assert "--allow-import" in shared.by(ada, "import", "--workspace", ada.project, code=1)
    assert "system prompt" in shared.do("update", "--allow-import")
    assert "1 turn" in shared.by(ada, "import", "--workspace", ada.project)
    shared.by(ada, "ask", "Why?", code=1)
    shared.by(ada, "fork", code=1)


def test_a_question_sees_what_the_asker_has_read(start, model):
    shared, ada = start()

    def ask(*arguments):
        said = shared.by(ada, "ask", *arguments).out
        shared.serve()
        return said, model.requests[-1].text()

    assert "new fork" in ask("one")[0] and "which has all of the session's turns" in ask("two")[0]
    [old] = shared.forks(ada)
    shared.session.turn("add jitter")
    shared.serve()
    said, seen = ask("three")
    assert "new fork" in said and "add jitter" in seen
    said, seen = ask("four", "--fork", old.id)
    assert "lacks the session's last turn" in said and "add jitter" not in seen


def test_status_list_doctor_and_the_users_command_know_shares(owner, relay, computer, repository, tmp_path):
    shared = Shared(owner, owner.chat("first"), relay)
    owner.run("config", "set", "on_problem", f"cat >> {tmp_path}/told")
    fingerprint = shared.join(computer("ada"))
    shared.serve("--quiet")
    assert fingerprint in owner.run("status") and fingerprint in (tmp_path / "told").read_text()
    owner.join(repository).sync()
    assert (
        fingerprint in owner.run("status")
        and "shared, 1 asking" in owner.run("list")
        and '"ada"' in owner.run("doctor")
    )
    relay.path.rename(tmp_path / "away")
    owner.sync("--quiet", code=None)
    assert "not served" in owner.run("status", "--check", code=3) and owner.run("doctor", code=1)
    (tmp_path / "away").rename(relay.path)
    owner.sync()
    owner.run("status", "--check")


def test_a_viewer_keeps_what_they_have_read_until_they_leave(owner, relay, computer):
    shared = Shared(owner, owner.chat("first"), relay, "--title", "refund")
    ada = shared.admit(computer("ada"))
    shared.by(ada, "read")
    shared.session.turn("unread")
    shared.serve()
    shared.do("stop")
    kept = shared.by(ada, "read", code=1)
    assert "first" in kept.out and "unread" not in kept and "gone from the relay" in kept.err
    again = Shared(owner, shared.session, relay, "--title", "refund")
    again.admit(ada)
    assert "unread" in ada.run("share", "read", "refund")
    ada.run("share", "leave", "refund", code=1)
    assert [each["status"] for each in ada.json("doctor")["checks"]] == ["note"]
    assert ["You can join it again" in each.by(ada, "leave") for each in (shared, again)] == [False, True]
    assert ada.json("share", "status")["shares"] == [] and not list((ada.own / "joined").iterdir())


def test_a_driven_turn_stays_in_its_share_after_a_conflict(start, owner, laptop, repository, model):
    session = owner.join(repository).share("first")
    laptop.sync()
    shared, ada = start("--drive", session=session)
    laptop.session(session).turn("on the laptop")
    laptop.sync()
    shared.by(ada, "ask", "driven by Ada", "--source")
    shared.serve()
    owner.sync(code=3)
    owner.run("resolve", session.id)
    assert "driven by Ada" in shared.by(ada, "read")


def test_a_title_never_leads_to_another_owner(owner, relay, computer):
    other, ada = computer("other"), computer("ada")
    ours, theirs = (
        Shared(who, who.chat("first"), relay, "--title", title, "--allow-fork")
        for who, title in ((owner, "refund"), (other, "Refund audit"))
    )
    for each in (ours, theirs):
        each.by(each.admit(ada), "read")
    ours.do("stop")
    for text in ("refund", "refun"):
        ada.run("share", "ask", text, "private", code=1)
    assert theirs.standing(ada)["requests"] == []


def test_a_follower_is_told_when_turns_are_replaced(owner, laptop, repository, relay, computer):
    session = owner.join(repository).share("first")
    laptop.sync()
    laptop.session(session).turn("laptop one").turn("laptop two")
    laptop.sync()
    shared = Shared(owner, session.turn("only here"), relay)
    with running(shared.admit(computer("ada")), "share", "read", shared.id, "--follow") as viewer:
        read_until(viewer, "only here")
        owner.run("resolve", session.id, "--keep", "theirs", code=None)
        seen = read_until(viewer, "laptop two")
    assert "replaced" in seen and "laptop one" in seen
