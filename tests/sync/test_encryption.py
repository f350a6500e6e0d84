"""Format 3: what the host sees and can do, and how the key gets around."""

import hashlib
import itertools
import json
import shutil
from contextlib import nullcontext, suppress
from unittest import mock

import pytest
import zstandard
from dulwich.repo import Repo

from tests.support.crashes import just_before_the_push, killed_at
from tests.support.harness import png
from tests.support.logs import attachment_path, noise
from tests.support.machines import Computer, at_a_terminal, snapshot
from tests.support.repository import Repository, git
from tests.support.sealed import KEY
from tests.support.secrets import OTHER_KEY


@pytest.fixture
def sealed(repository):
    repository.key = KEY


@pytest.fixture
def newcomer(computer, https):
    """Makes computers with the defaults that a user has."""

    def make(name):
        made = computer(name)
        made.environment |= https.environment()
        del made.environment["SESSION_SYNC_ENCRYPT"]
        return made

    return make


def code_of(computer, *arguments, code=1):
    return computer.json(*arguments, code=code)["error"]["code"]


def give(computer, key):
    with mock.patch.dict(computer.environment, SESSION_SYNC_KEY=key):
        computer.run("init")


def all_that_the_host_has(repository):
    with Repo(repository.path) as repo:
        objects = [repo[name].as_raw_string() for name in repo.object_store]
        found = [*objects, *repo.object_store]
    for data in objects:
        with suppress(zstandard.ZstdError):
            found.append(zstandard.decompress(data))
    return b"".join(found)


@pytest.mark.parametrize("has_its_cipher", [True, False])
def test_the_host_can_read_nothing(sealed, computer, repository, has_its_cipher):
    without = mock.patch.multiple(
        "session_sync.security.encryption", encrypt=lambda _, data: data, decrypt=lambda _, data: data
    )
    with nullcontext() if has_its_cipher else without:
        desktop = computer("my-desktop").join(repository).register("my-workspace")
        session = desktop.chat("my prompt")
        child = session.turn("look", blocks=[session.attach(png())]).delegate("my errand")
        desktop.run("add", session.id)
    digest, blob = hashlib.sha256(png()), hashlib.sha1(b"blob %d\0%s" % (len(png()), png()))
    private = [
        "my-desktop",
        "my prompt",
        "my errand",
        "extras",
        session.id,
        child.id,
        digest.hexdigest(),
        blob.hexdigest(),
    ]
    has = all_that_the_host_has(repository)
    assert [each for each in private if each.encode() in has] == ([] if has_its_cipher else private)
    assert blob.digest() not in has and KEY.encode() not in has


def test_a_server_is_encrypted_by_default_and_the_key_is_asked_for(newcomer, https, repository):
    desktop, laptop, url = newcomer("desktop"), newcomer("laptop"), https.url(repository)
    shown = desktop.run("init", url)
    repository.key = key = desktop.json("key", "show")["key"]
    assert key in shown and key not in desktop.run("init") and desktop.json("status")["encrypted"]
    session = desktop.share(f"use {OTHER_KEY}")
    assert repository.prompts(session) == session.prompts and not repository.holds("use ")
    assert code_of(laptop, "init", url) == "key-missing"
    for typed, code, exit_code in ((key[:-2], "bad-key", 2), (KEY, "key-wrong", 1)):
        with mock.patch.dict(laptop.environment, SESSION_SYNC_KEY=typed):
            assert code_of(laptop, "init", url, code=exit_code) == code
    assert not (laptop.own / "settings.json").exists()
    with mock.patch.dict(laptop.environment, SESSION_SYNC_KEY=f" “{key.upper().replace('-', '－ ')}”\r\n"):
        laptop.join(url)
    laptop.sync()
    assert laptop.session(session).prompts == session.prompts and OTHER_KEY not in laptop.run("show", session.id)
    assert key not in laptop.run("schedule", "install", "--with", "cron", "--dry-run")
    holders = [path for path, data in snapshot(laptop.root).items() if key.encode() in data]
    assert holders == [laptop.own / "keys.json"] and holders[0].stat().st_mode & 0o077 == 0
    laptop.run("uninstall", "--yes")
    assert holders[0].exists()


def test_init_asks_for_the_key_at_a_terminal(sealed, desktop, computer, repository):
    shown = at_a_terminal(
        laptop := computer("laptop"),
        "init",
        str(repository),
        "--quiet",
        typed=f"{KEY}\n".encode(),
        after="The repository's key:",
    )
    assert KEY not in shown and laptop.json("key", "show")["key"] == KEY


def test_variables_alone_need_a_key_or_a_choice(newcomer, https, repository):
    runner = newcomer("runner")
    runner.environment["SESSION_SYNC_REMOTE"] = https.url(repository)
    session = runner.chat("one")
    assert code_of(runner, "add", session.id) == "encryption-undecided" and not repository.tip
    runner.environment["SESSION_SYNC_KEY"] = repository.key = runner.json("key", "new")["key"]
    runner.sync()
    assert repository.prompts(session) == ["one"] and not repository.holds('one"')
    assert not any(repository.key.encode() in data for data in snapshot(runner.root).values())
    del runner.environment["SESSION_SYNC_KEY"]
    assert code_of(runner, "sync") == "key-missing"


def test_existing_and_chosen_repositories_stay_plain(newcomer, https, repository, tmp_path):
    desktop, laptop = newcomer("desktop"), newcomer("laptop")
    desktop.run("init", https.url(repository), "--no-encrypt")
    desktop.share("readable")
    laptop.run("init", https.url(repository))
    assert repository.holds("readable") and code_of(laptop, "init", "--encrypt") == "not-encrypted"
    assert not laptop.json("init", tmp_path / "folder.git", "--create")["connected"]["encrypted"]
    assert laptop.json("init", tmp_path / "sealed.git", "--create", "--encrypt")["connected"]["encrypted"]


def pieces(clone):
    return sorted(path for path in (clone / "session-sync.data").rglob("*") if path.is_file() and path.name != "index")


def flip(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def swap(one, other):
    data = one.read_bytes()
    one.write_bytes(other.read_bytes())
    other.write_bytes(data)


TAMPERINGS = {
    "changed": lambda clone: flip(pieces(clone)[0]),
    "swapped": lambda clone: swap(*pieces(clone)[:2]),
    "dropped": lambda clone: next(clone.rglob("*+/1")).unlink(),
    "all dropped": lambda clone: shutil.rmtree(clone / "session-sync.data"),
    "partly older": lambda clone: git(clone, "checkout", "HEAD~1", "--", "session-sync.data"),
    "seal changed": lambda clone: flip(clone / "session-sync.seal"),
    "seal dropped": lambda clone: (clone / "session-sync.seal").unlink(),
    "piece as seal": lambda clone: shutil.copy(pieces(clone)[0], clone / "session-sync.seal"),
    "marker dropped": lambda clone: (clone / "sync.json").unlink(),
    "other key named": lambda clone: (clone / "sync.json").write_text(
        json.dumps(json.loads((clone / "sync.json").read_text()) | {"key": "0" * 16})
    ),
    "plain file added": lambda clone: (clone / "workspaces").write_text("x"),
}


@pytest.mark.parametrize("how", TAMPERINGS)
def test_tampering_is_named_and_changes_nothing(sealed, synced, desktop, laptop, repository, how):
    synced.turn("third")
    desktop.sync()
    good, before = repository.tip, snapshot(laptop.home)
    with repository.checkout() as clone:
        TAMPERINGS[how](clone)
    bad = repository.tip
    assert code_of(laptop, "sync") == "tampered" and snapshot(laptop.home) == before and repository.tip == bad
    repository.reset(good)
    laptop.sync()
    assert laptop.session(synced).prompts[-1] == "third"


@pytest.mark.parametrize("is_built_upon", [False, True])
def test_going_back_is_named_and_made_good(sealed, synced, desktop, laptop, repository, is_built_upon):
    early = repository.tip
    synced.turn("third").rename("A new title")
    desktop.sync()
    before = snapshot(desktop.home)
    repository.reset(early)
    for prompt in "abc" if is_built_upon else "":
        laptop.share(prompt)
    assert "rolled-back" in [each["code"] for each in desktop.json("sync")["warnings"]]
    assert before.items() <= snapshot(desktop.home).items() and "gone back" not in desktop.sync()
    laptop.sync()
    assert (laptop.session(synced).prompts[-1], laptop.session(synced).title) == ("third", "A new title")


@pytest.mark.parametrize("command", [["encrypt"], ["key", "rotate"]])
def test_sealing_anew_stops_the_others_and_survives_the_old_branch_coming_back(computer, repository, command):
    repository.key = KEY if "rotate" in command else None
    desktop, laptop = (computer(name).join(repository) for name in ("desktop", "laptop"))
    session = desktop.chat("private")
    session.turn("look", blocks=[session.attach(png())]).delegate("errand")
    desktop.run("add", session.id)
    laptop.sync()
    restore, raced = repository.backup(), laptop.session(session).turn("raced")
    with just_before_the_push(laptop.sync):
        assert "may still have" in desktop.run(*command, "--yes")
    repository.key = key = desktop.json("key", "show")["key"]
    assert key != KEY and repository.commits == 1 and not repository.holds("private")
    assert repository.prompts(session)[-1] == "raced"
    raced.turn("unsent")
    assert "session-sync init" in laptop.sync(code=1)
    restore()
    assert {code_of(each, "sync") for each in (desktop, laptop)} == {"encryption-undone"} and not repository.holds(
        "unsent"
    )
    repository.key = desktop.json(*command, "--yes")["key"]
    assert (repository.key == key) == (command == ["encrypt"])
    give(laptop, repository.key)
    laptop.sync()
    (third := computer("third").join(repository)).sync()
    assert third.session(session).prompts[-2:] == ["raced", "unsent"] and attachment_path(third.home, png()).exists()
    repository.fsck()


@pytest.mark.slow
def test_a_killed_conversion_loses_nothing_and_leaves_no_plain_text(tmp_path):
    for step in itertools.count(0, 7):
        repository = Repository(tmp_path / f"{step}.git")
        user = Computer(tmp_path, str(step)).join(repository)
        session = user.share("private")
        if not killed_at(step, user, "encrypt", "--yes"):
            break
        session.turn("more")
        user.sync()
        if "session-sync.seal" not in repository.blobs():
            user.run("encrypt", "--yes")
        repository.key = user.json("key", "show")["key"]
        assert repository.prompts(session) == ["private", "more"] and not repository.holds("private"), step
    assert step > 40


def test_where_force_pushes_are_refused_nothing_changes(online, repository):
    desktop = online("desktop")
    session, tip = desktop.share("one"), repository.tip
    git(repository.path, "config", "receive.denyNonFastForwards", "true")
    assert "Allow force pushes" in desktop.run("encrypt", "--yes", code=1) and repository.tip == tip
    session.turn("two")
    desktop.sync()
    assert repository.prompts(session) == ["one", "two"]


def test_a_turn_adds_one_piece_however_long_the_session(sealed, online, repository):
    desktop, laptop = online("desktop"), online("laptop")
    session = desktop.chat().turn("0", noise(1_000_000))
    desktop.run("add", session.id)
    for number in range(1, 40):
        before = repository.blobs()
        session.turn(str(number), noise(2000, number))
        desktop.sync()
        assert sum(len(data) for path, data in repository.blobs().items() if before.get(path) != data) < 4000
        if number % 13 == 0:
            laptop.sync()
    assert laptop.session(session).prompts == session.prompts
    desktop.run("remove", session.id, "--purge", "--yes")
    assert sum(map(len, repository.blobs().values())) < 2000
    repository.fsck()


def test_a_replaced_key_is_never_used_again_anywhere(sealed, desktop, repository, tmp_path):
    desktop.share("one")
    old = shutil.copytree(repository.path, tmp_path / "old.git")
    desktop.run("key", "rotate", "--yes")
    with mock.patch.dict(desktop.environment, SESSION_SYNC_KEY=KEY):
        assert code_of(desktop, "init", tmp_path / "empty.git", "--create") == "key-wrong"
    assert code_of(desktop, "init", old) == "encryption-undone" and not Repository(tmp_path / "empty.git").tip


def test_another_repository_of_ones_own_cannot_be_swapped_in(sealed, desktop, repository, tmp_path):
    desktop.share("one")
    del desktop.environment["SESSION_SYNC_ENCRYPT"]
    other = tmp_path / "other.git"
    assert "ssk1-" in desktop.run("init", other, "--create") and not Repository(other).holds("You are")
    shutil.rmtree(other)
    shutil.copytree(repository.path, other)
    assert code_of(desktop, "sync") == "encryption-undone"


def test_a_forged_key_does_not_lock_the_real_one_out(sealed, synced, desktop, repository):
    good, marker = repository.tip, json.loads(repository.blobs()["sync.json"]) | {"key": "0" * 16}
    repository.commit({"sync.json": json.dumps(marker).encode(), "session-sync.seal": b"junk"})
    desktop.sync(code=1)
    repository.reset(good)
    assert code_of(desktop, "sync") == code_of(desktop, "init") == "encryption-undone"
    give(desktop, desktop.json("key", "show")["key"])
    desktop.sync()


def test_other_files_on_the_branch_stop_a_conversion(synced, desktop, repository):
    repository.commit("notes.txt", b"mine")
    tip = repository.tip
    assert "notes.txt" in desktop.run("encrypt", "--yes", code=1) and repository.tip == tip
    desktop.sync()


def test_going_back_is_named_after_init_and_after_it_was_made_good(sealed, synced, desktop, computer, repository):
    early = repository.tip
    synced.turn("third")
    desktop.sync()
    late = computer("late").join(repository)
    repository.reset(early)
    desktop.sync()
    assert "gone back to an earlier state" in late.sync()
