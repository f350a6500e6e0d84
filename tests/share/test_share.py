"""Sharing: admission, reading, forks and copies, and a relay that is not to be trusted."""

import os
import shutil
import zlib
from contextlib import suppress
from unittest import mock

import pytest
from dulwich.objects import ShaFile
from dulwich.repo import Repo
from msgspec.structs import replace

from session_sync.share.owner import intake
from session_sync.share.wire.link import parse_link
from session_sync.share.wire.messages import Mailbox, Request, ViewerState
from tests.support.harness import converse, png, resume
from tests.support.logs import FULL_ACCESS, attachment_path
from tests.support.machines import snapshot
from tests.support.pseudo_locale import checked_for_english
from tests.support.repository import Repository
from tests.support.servers import READ_TOKEN, TOKEN, free_port
from tests.support.shares import Shared, all_that_opens, hours_later, send_as

SECRET = "sk-" + "9f8e7d6c5b4a" * 3


@pytest.fixture
def shared(owner, relay):
    return Shared(owner, owner.chat("first", "second"), relay, "--allow-fork")


@pytest.fixture
def ada(shared, computer):
    return shared.admit(computer("ada"))


def test_an_owner_and_two_viewers_from_link_to_stop(owner, relay, computer, model):
    ada, bob, eve = computer("ada"), computer("bob"), computer("eve")
    id = converse(owner, model, "退款 plan", "the second question", env={"DSH_PERMISSION_MODE": FULL_ACCESS[0]})
    shared = Shared(owner, owner.session(id), relay)
    assert shared.state(ada) == "not-requested"
    for viewer in (ada, bob, eve):
        shared.join(viewer)
    assert shared.state(ada) == "request-waiting" and "退款" not in shared.by(ada, "read", code=3)
    assert '"ada" asks to join' in shared.serve()
    for verb, name in (("approve", "ada"), ("approve", "bob"), ("deny", "eve")):
        shared.do(verb, name)
    assert shared.state(eve) == "request-refused" and "the second question" in shared.by(ada, "read")

    resume(owner, model, id, "a third one")
    shared.serve()
    assert "a third one" in shared.by(bob, "read", "--last", 1) and "second" not in shared.by(bob, "read", "--last", 1)
    assert ada.json("share", "fork", shared.id, code=1)["error"]["code"] == "fork-not-permitted"
    shared.do("update", "--allow-fork")
    source = shared.session.path.read_bytes()
    shared.by(ada, "fork", "--at", 1)
    shared.serve()
    [fork] = shared.forks(ada)
    seen = resume(owner, model, fork.id, "in the fork").text()
    assert "退款 plan" in seen and "second question" not in seen and shared.session.path.read_bytes() == source
    shared.serve()
    assert "in the fork" in shared.by(ada, "read") and shared.forks(bob) == []

    for viewer, options, last in ((bob, [], "a third one"), (ada, ["--fork", fork.id[8:16]], "in the fork")):
        copy = viewer.json("share", "import", shared.id, "--workspace", viewer.project, *options)["id"]
        seen = resume(viewer, model, copy, f"{viewer.name} goes on").text()
        assert last in seen and "another person shared" in seen and copy not in (id, fork.id)
        assert viewer.session(copy).last("sandbox/mode") == {"mode": "workspace-write"}

    with hours_later(4):
        assert shared.state(bob) == "owner-offline" and "a third one" in shared.by(bob, "read", code=3)
    assert "They keep what they have already read" in shared.do("revoke", "ada")
    assert shared.state(ada) == "access-revoked" and shared.state(bob) == "admitted"
    with hours_later(25):
        assert shared.state(bob) == "share-expired"
        shared.serve()
        assert not any(path.startswith("data/") for path, _ in shared.every_file_ever())
    shared.do("stop")
    assert shared.branch.tip is None and fork.path.exists()
    assert shared.state(bob) == "share-stopped" and shared.state(computer("late")) == "share-not-found"
    assert set(shared.audit()) == {
        *("share-created", "share-updated", "share-stopped", "fork-created"),
        *("access-requested", "access-approved", "access-denied", "access-revoked"),
    }
    relay.fsck()


def test_the_walk_through_by_title_and_a_second_share_after_it(owner, computer, tmp_path):
    ada, relay = computer("ada"), tmp_path / "new.git"
    owner.chat("Fix the refund retry")
    link = owner.json("share", "create", "refund", "--relay", relay, "--create", "--yes")["link"]
    assert link in owner.run("share", "list")
    ada.run("share", "join", link, "--name", "Ada")
    assert "waiting" in ada.run("share", "read", "refund", code=3)
    assert "Ada" in owner.run("share", "serve")
    owner.run("share", "approve", "refund", "Ada")
    assert "Fix the refund retry" in ada.run("share", "read", "refund")
    assert "refund retry" in ada.run("share", "read", "refnd", code=1)
    assert "no prompt" in ada.run("share", "cancel", "refund", code=1)
    owner.run("share", "revoke", "refund", "Ada")
    for _ in range(2):
        assert "revoked" in ada.run("share", "read", "refund", code=1)
    owner.run("share", "stop", "refund")
    owner.run("share", "create", "refund", "--relay", relay, "--yes")


def test_a_share_through_a_server(owner, relay, computer, server):
    ada = computer("ada")
    for each in (owner, ada):
        each.environment |= server.relay_environment()
    shares = [Shared(owner, owner.chat(prompt), server.url(relay), "--open") for prompt in ("one", "two")]
    shares[0].join(ada)
    shares[0].session.turn("more")
    shares[0].serve()
    assert "more" in shares[0].by(ada, "read")
    server.meter.reset()
    assert owner.json("share", "serve")["published"] == [] and server.meter.connections <= 1
    shares[0].do("stop")
    assert shares[0].state(ada) == "share-stopped"
    relay.fsck()


def test_what_a_relay_can_fail_at(owner, relay, computer, https, no_backoff):
    ada = computer("ada")
    owner.environment |= https.relay_environment()
    shared = Shared(owner, owner.chat("one"), https.url(relay))
    ada.environment |= https.environment()  # The sync token, which a link must not get hold of.
    assert shared.state(ada) == "relay-sign-in-failed"
    ada.environment |= https.relay_environment(READ_TOKEN)
    ada.run("share", "join", shared.link, "--name", "ada", code=1)
    assert shared.state(ada) == "request-not-delivered"
    ada.environment |= https.relay_environment(TOKEN)
    assert shared.state(ada) == "request-waiting"
    https.failures_to_come = 99
    assert shared.state(ada) == "relay-unreachable"
    assert "has not been updated yet" in shared.do("stop", code=3)
    https.failures_to_come = 0
    shared.serve()
    assert shared.state(ada) == "share-stopped"


def test_create_shows_what_it_publishes_and_refuses_the_sync_remote(desktop, repository, relay, tmp_path):
    session = desktop.share("first")
    asked = desktop.spawn("share", "create", "first", "--relay", relay, code=2)
    assert '"first": 1 turn' in asked and "--yes" in asked
    (tmp_path / "alias").symlink_to(repository.path)
    for address in (repository, tmp_path / "alias", shutil.copytree(repository.path, tmp_path / "mirror")):
        assert "your sync repository" in desktop.run("share", "create", "first", "--relay", address, "--yes", code=1)
    assert desktop.json("share", "list")["shares"] == []
    desktop.run("config", "set", "relay", relay)
    assert "you may publish" in desktop.run("share", "check")
    assert desktop.json("share", "create", session.id, "--yes")["link"]
    assert "share stop" in desktop.run("uninstall", "--yes", code=1)


def test_sync_serves_shares_and_tells_of_a_request_once(desktop, relay, computer):
    shared, ada = Shared(desktop, desktop.chat("first"), relay), computer("ada")
    fingerprint = shared.join(ada)
    assert fingerprint in desktop.sync("--quiet") and desktop.sync("--quiet").text == ""
    shared.do("approve", fingerprint[:8])
    shared.session.turn("second").begin_turn("not closed")
    desktop.sync()
    shown = shared.by(ada, "read")
    assert "second" in shown and "A turn is running" in shown and "not closed" not in shown
    shutil.rmtree(relay.path)
    assert "was not served" in desktop.sync()


def test_the_relay_holds_nothing_readable(owner, relay, computer):
    session = owner.chat("the merger plan")
    session.turn("look", blocks=[session.attach(b"quarterly figures", "figures.txt")])
    shared = Shared(owner, session, relay, "--allow-fork", "--title", "A telling title")
    ada = shared.admit(computer("Augusta Ada"))
    shared.by(ada, "ask", "a private question")
    shared.serve("--no-turns")
    stored = [data for _, data in shared.every_file_ever()]
    for data in list(stored):
        with suppress(zlib.error):  # Rows are compressed before they are encrypted.
            stored.append(zlib.decompress(data))
    for text in ("merger", "telling", "Augusta", "figures", "private question", session.id[8:], "turn/end"):
        assert not any(text.encode() in data for data in stored)
    assert b"merger" in all_that_opens(shared, ada)
    assert b"merger" not in all_that_opens(shared, computer("holder of the link"))


def test_a_viewer_opens_no_other_fork_and_nothing_after_revocation(shared, ada, computer):
    bob = shared.admit(computer("bob"))
    shared.by(bob, "fork")
    shared.serve()
    shared.forks(bob)[0].turn("only for bob")
    shared.serve()
    shared.do("revoke", "ada")
    shared.session.turn("after the revocation")
    shared.serve()
    hers, his = all_that_opens(shared, ada), all_that_opens(shared, bob)
    assert b"second" in hers and b"only for bob" in his and b"after the revocation" in his
    assert not any(text in hers for text in (b"bob", b"after the revocation")) and b'"ada' not in his


def test_without_leave_to_copy_only_the_conversation_is_published(owner, relay, computer):
    shared = Shared(owner, owner.chat("first"), relay)
    ada = shared.admit(computer("ada"))
    assert b"first" in all_that_opens(shared, ada) and b"You are an agent" not in all_that_opens(shared, ada)
    assert "does not allow" in shared.by(ada, "import", "--workspace", ada.project, code=1)


def test_attachments_reach_the_page_and_the_copy(shared, ada, tmp_path):
    shared.session.turn("look", blocks=[shared.session.attach(png())], events=[shared.session.queued("run me")])
    shared.serve()
    shared.by(ada, "read", "--html", tmp_path / "page.html")
    assert "data:image/png" in checked_for_english((tmp_path / "page.html").read_text())
    copy = ada.session(ada.json("share", "import", shared.id, "--workspace", ada.project)["id"])
    assert attachment_path(ada.home, png()).exists() and copy.last("agent/inbox/spliced")["outcome"] == "canceled"


def test_many_turns_stay_few_files(shared, ada):
    for number in range(40):
        shared.session.turn(f"turn {number}.")
        shared.serve()
    assert sum(path.startswith("data/") for path in shared.branch.files()) < 20
    prompts = [item["text"] for item in ada.json("share", "read", shared.id)["items"] if item["kind"] == "user"]
    assert prompts == shared.session.prompts


def test_a_secret_is_held_back_from_readers_and_forks(shared, ada):
    shared.session.turn("cat .env", SECRET)
    assert "turn 3 has what looks like" in shared.serve(code=3)
    send_as(shared, ada, Request(10**15, "fork", "op", 3))
    shared.serve(code=3)
    assert shared.outcome(ada) == "fork-boundary-invalid" and SECRET.encode() not in all_that_opens(shared, ada)
    assert "held back" in shared.by(ada, "read")
    shared.do("allow")
    assert SECRET in shared.by(ada, "read")


def test_several_shares_of_one_session_are_independent(shared, ada, relay):
    other = Shared(shared.owner, shared.session, relay, "--open", "--title", "Other")
    other.join(ada)
    other.serve()
    assert "no longer open" in other.do("revoke", "ada")
    assert (shared.state(ada), other.state(ada)) == ("admitted", "access-revoked")


def test_a_fork_request_gives_one_child_however_often_it_is_made(shared, ada):
    shared.by(ada, "fork", "--operation", "mine", "--at", 1)
    create = intake.create_session

    def create_then_die(*arguments):
        create(*arguments)
        raise KeyboardInterrupt

    with mock.patch.object(intake, "create_session", create_then_die):
        shared.serve(code=None)
    assert len(shared.owner.sessions()) == 2 and shared.audit("fork-created") == []
    shared.by(ada, "fork", "--operation", "mine", "--at", 1)
    shared.by(ada, "fork", "--operation", "mine", "--at", 2)
    shared.serve()
    assert [each["state"] for each in shared.standing(ada)["requests"]] == [
        "forked",
        "forked",
        "fork-operation-conflict",
    ]
    [recorded] = shared.owner.json("share", "list")["shares"][0]["viewers"][0]["forks"]
    assert len(shared.owner.sessions()) == 2 and recorded == {"child": shared.forks(ada)[0].id, "turn": 1}


def test_names_are_text_and_namesakes_are_told_apart(shared, computer):
    first, second = (shared.join(computer(each), "Ada\x1b[2J\n$(x)") for each in ("one", "two"))
    assert "\x1b" not in shared.serve().text + shared.owner.run("share", "list").text + shared.do("audit").text
    name = shared.owner.json("share", "list")["shares"][0]["viewers"][0]["name"]
    assert first in shared.do("approve", name, code=1)
    shared.do("approve", second)
    assert [shared.state(computer(each)) for each in ("one", "two")] == ["request-waiting", "admitted"]


def test_a_link_as_it_gets_pasted_or_mangled(shared, computer):
    eve, link = computer("eve"), parse_link(shared.link)
    tip = shared.branch.tip
    for text in (shared.link[:-3], shared.link[:40], shared.link.replace("1/", "1/A"), shared.link + "x", "https://x"):
        assert eve.json("share", "join", text, "--name", "eve", code=2)["error"]["code"] == "bad-link"
    for wrong in (replace(link, owner=shared.codec(eve)[1].public), replace(link, secret=bytes(32))):
        assert eve.json("share", "join", wrong, "--name", "eve", code=1)["error"]["code"] == "share-not-found"
    assert shared.branch.tip == tip and eve.json("share", "status")["shares"] == []
    eve.run("share", "join", f" <{shared.link[:60]}\r\n  {shared.link[60:]}>.", "--name", "eve")


def test_forged_oversized_and_flooding_mail_changes_nothing(shared, ada, computer):
    before = shared.grants
    [adas_mailbox] = [path for path in shared.branch.files() if path.startswith("inbox/")]
    eve, codec = computer("eve"), shared.codec(computer("eve"))[0]
    send_as(shared, eve, secret=b"not from the link")
    forged = Mailbox(parse_link(shared.link).secret, "ada", [Request(10**15, "fork", "op", 1)])
    shared.branch.commit(adas_mailbox, codec.seal_mailbox(forged))
    shared.branch.commit("inbox/huge", bytes(13 << 20))
    shared.branch.commit({f"inbox/{number}": os.urandom(200) for number in range(1000)} | {"elsewhere/x": b"x"})
    shared.serve()
    assert shared.grants == before and len(shared.owner.sessions()) == 1
    assert len(shared.branch.files()) == 3 and "1003" in shared.audit("messages-refused")[0]


def test_a_flood_of_real_requests_stops_at_the_limit_and_stalls_no_viewer(shared, ada, computer):
    for number in range(25):
        send_as(shared, computer(f"stranger{number}"))
    shared.by(ada, "fork")
    assert "turned a request to join away" in shared.serve(code=3)
    assert len(shared.owner.json("share", "serve", code=3)["waiting"]) == 20 and shared.outcome(ada) == "forked"


def test_a_huge_push_is_not_fetched_and_the_branch_is_replaced(owner, relay, computer, https, monkeypatch):
    monkeypatch.setattr("session_sync.share.wire.connection._ROOM_FOR_VIEWERS", 1 << 20)
    ada = computer("ada")
    for each in (owner, ada):
        each.environment |= https.relay_environment()
    shared = Shared(owner, owner.chat("one"), https.url(relay))
    shared.admit(ada)
    branch = Repository(relay.path, f"share/{shared.id}")
    branch.commit("inbox/bomb", bytes(50 << 20))
    shared.serve()
    assert branch.commits == 1 and "one" in shared.by(ada, "read")


@pytest.mark.parametrize("name", [b"", b"a/" * 2000 + b"a"], ids=["empty", "slashes"])
def test_a_name_that_git_does_not_allow_gets_the_branch_replaced(shared, ada, relay, name):
    with Repo(relay.path) as repo:
        commit = repo[shared.branch.tip].copy()
        tree = ShaFile.from_raw_string(2, repo[commit.tree].as_raw_string() + b"100644 %s\0%s" % (name, bytes(20)))
        commit.tree = tree.id
        for each in (tree, commit):
            repo.object_store.add_object(each)
    shared.branch.reset(commit.id)
    assert shared.state(ada) == "relay-tampered"
    shared.serve()
    assert "second" in shared.by(ada, "read")


def test_replayed_and_reordered_mail_changes_nothing(shared, ada):
    tips = []
    for turn in (1, 2):
        shared.by(ada, "fork", "--at", turn)
        tips.append(shared.branch.tip)
    shared.serve()
    before = shared.grants, snapshot(shared.owner.home)
    for tip in reversed(tips):
        shared.branch.reset(tip)
        shared.serve()
    assert (shared.grants, snapshot(shared.owner.home)) == before and len(shared.forks(ada)) == 2


def test_a_relay_that_rolls_back_or_tampers_gains_nothing(shared, ada, computer):
    bob = shared.admit(computer("bob"))
    early = shared.branch.tip
    shared.do("revoke", "ada")
    shared.session.turn("third")
    shared.serve()
    assert shared.state(ada) == "access-revoked" and "third" in shared.by(bob, "read")
    shared.branch.reset(early)
    assert shared.state(ada) == "access-revoked" and "does not hold what" in shared.by(bob, "read", code=1)
    shared.serve()
    assert b"third" not in all_that_opens(shared, ada)

    files = shared.branch.files()
    viewer_states = [path for path in files if path.startswith("outbox/")]
    forger, identity = shared.codec(ada)[0], shared.codec(bob)[1]
    forged = forger.seal_viewer_state(identity.public, ViewerState("revoked", 0, serial=10**15))
    for tampering in [*({path: files[path][:-1] + b"?"} for path in files), dict.fromkeys(viewer_states, forged)]:
        shared.branch.commit(tampering)
        shown = shared.by(bob, "read", code=None)
        assert "third" in shown if shown.code == 0 else "does not hold what" in shown
        shared.serve()
        assert "third" in shared.by(bob, "read")


def test_unreadable_authority_serves_nothing_and_stops_no_other_share(shared, ada, relay):
    other = Shared(shared.owner, shared.session, relay, "--open")
    other.join(ada)
    shared.authority.write_text("{")
    shared.session.turn("third")
    tip = shared.branch.tip
    assert "everything is refused" in shared.serve(code=1)
    assert shared.branch.tip == tip and "third" in other.by(ada, "read")
    shared.owner.run("share", "revoke", "first", "ada")
    assert other.state(ada) == "access-revoked"


def test_losing_the_cache_or_a_viewers_files_heals(shared, ada):
    shared.by(ada, "fork")
    shared.serve()
    for folder in (shared.owner.own / "cache", ada.own / "cache", ada.own / "joined"):
        shutil.rmtree(folder)
    shared.join(ada)
    shared.by(ada, "fork", "--at", 1)
    shared.serve()
    assert len(shared.forks(ada)) == 2 and "second" in shared.by(ada, "read")


def test_a_relay_that_is_down_makes_no_share(owner, no_backoff):
    arguments = ["share", "create", owner.chat("one").id, "--relay", f"https://127.0.0.1:{free_port()}/r.git", "--yes"]
    assert owner.json(*arguments, code=1)["error"]["code"] == "relay-unreachable"
    assert owner.json("share", "list")["shares"] == []
