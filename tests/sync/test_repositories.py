"""What belongs to one repository stays with it, and a repository knows its machines."""

import itertools
import os
import shutil

import pytest

from tests.support import plugin
from tests.support.crashes import killed_at
from tests.support.logs import noise
from tests.support.machines import Computer, at_a_terminal
from tests.support.repository import Repository, git
from tests.support.sealed import KEY


@pytest.fixture
def new(tmp_path):
    return Repository(tmp_path / "new.git")


def hosts(computer, **facts):
    machines = computer.json("status")["machines"]
    return sorted(each["host"] for each in machines if facts.items() <= each.items())


@pytest.mark.parametrize("how", [["init"], ["config", "set", "remote"]])
def test_an_empty_repository_gets_no_pick_rule_or_purge(synced, desktop, repository, new, how):
    desktop.run("add", "--all", "--follow")
    desktop.run("remove", desktop.share("to be erased").id, "--purge", "--yes", "--no-sync")
    said = desktop.run(*how, new).text + desktop.sync().text
    assert "stays with that one: 1 session and 1 rule" in said and new.states() == {} and desktop.states() == {}
    desktop.run("init", repository)
    desktop.sync()
    assert repository.selected() == {synced.id} and not repository.holds("to be erased")


def test_no_rule_passes_on_what_came_from_another_repository(desktop, laptop, new):
    theirs = laptop.share("a colleague's")
    desktop.sync()
    desktop.session(theirs).fork().turn("in a fork of it")
    own = desktop.chat("own")
    desktop.run("init", new)
    desktop.run("add", "--all", "--follow")
    assert new.selected() == {own.id}


@pytest.mark.parametrize("secret", [None, KEY])
@pytest.mark.parametrize("looks_first", [False, True])
def test_moving_takes_everything_and_other_machines_only_follow(computer, repository, new, secret, looks_first):
    desktop, laptop, lost = (computer(name).join(repository, secret) for name in ("desktop", "laptop", "lost"))
    only_there = lost.share("kept by no machine", cwd=lost.root)
    shared = laptop.share("one").turn("not sent yet")
    laptop.run("add", (unsent := laptop.chat("added offline")).id, "--no-sync")
    if looks_first:
        desktop.run("init", new)
    desktop.run("init", new, "--move")
    laptop.run("init", new)
    laptop.sync()
    new.key = secret
    assert new.selected() == {only_there.id, shared.id, unsent.id} and new.prompts(shared) == ["one", "not sent yet"]
    assert new.holds("kept by no machine") != bool(secret)


@pytest.mark.parametrize("how", ["--move", "--refill"])
def test_a_move_keeps_the_new_remotes_encryption(synced, desktop, new, how):
    new.key = desktop.json("init", new, "--encrypt")["connected"]["key"]
    desktop.run("init", new, how)
    assert new.prompts(synced) == ["first", "second"] and not new.holds("second")


def test_a_refill_without_the_key_is_still_encrypted(computer, repository, new):
    user = computer("user").join(repository, KEY)
    session = user.share("private")
    (user.own / "keys.json").unlink()
    new.key = user.json("init", new, "--refill")["connected"]["key"]
    assert new.prompts(session) == ["private"] and not new.holds("private")


def test_moving_back_brings_the_old_copy_up_to_date(synced, desktop, computer, repository, new):
    desktop.run("init", new, "--move")
    only_there = computer("runner").join(new).share("sent after moving")
    desktop.run("init", repository, "--move")
    assert repository.selected() == {synced.id, only_there.id}


def test_a_purge_that_a_move_leaves_behind_is_told(synced, desktop, new):
    desktop.run("remove", synced.id, "--purge", "--yes", "--no-sync")
    desktop.run("init", new, "--move")
    assert [each["code"] for each in desktop.json("sync")["warnings"]] == ["purge-left-behind"]
    assert not new.holds("second")


@pytest.mark.slow
def test_a_move_that_is_killed_can_be_finished(synced, desktop, tmp_path):
    saved = shutil.copytree(desktop.own, tmp_path / "saved")
    for step in itertools.count(0, 9):
        new = Repository(tmp_path / f"{step}.git")
        if not killed_at(step, desktop, "init", new, "--move", "--encrypt"):
            break
        if desktop.json("config", "get")["remote"] != str(new):
            desktop.run("init", new, "--move", "--encrypt")
        desktop.sync()
        new.key = desktop.json("key", "show")["key"]
        assert new.prompts(synced) == ["first", "second"] and not new.holds("second")
        shutil.rmtree(desktop.own)
        shutil.copytree(saved, desktop.own)
    assert step > 50


def test_a_later_removal_takes_no_purge_back(synced, desktop, laptop, repository):
    desktop.run("remove", synced.id, "--purge", "--yes")
    laptop.run("remove", synced.id)
    assert repository.states() == {synced.id: "purged"}


def test_what_the_plugin_sends_again_is_purged_again(synced, desktop, repository):
    desktop.run("remove", synced.id, "--purge", "--yes")
    with repository.checkout() as clone:
        plugin.export(clone, synced)
    desktop.sync()
    assert not repository.holds("second")


def test_a_move_overwrites_no_other_repository(synced, desktop, computer, new):
    computer("colleague").join(new).share("theirs")
    tip = new.tip
    assert desktop.json("init", new, "--move", code=1)["error"]["code"] == "cannot-move" and new.tip == tip


def test_a_repository_that_was_swapped_is_noticed(synced, desktop, computer, repository, new):
    theirs = computer("colleague").join(new).share("theirs")
    shutil.rmtree(repository.path)
    shutil.copytree(new.path, repository.path)
    assert desktop.json("sync", code=1)["error"]["code"] == "other-repository" and not desktop.session(theirs)
    desktop.run("init")
    desktop.sync()
    assert repository.selected() == set(desktop.states()) == {theirs.id}


def test_a_plain_backup_of_an_encrypted_repository_gets_nothing(synced, desktop, repository, tmp_path):
    backup = Repository(shutil.copytree(repository.path, tmp_path / "backup.git"))
    desktop.run("encrypt", "--yes")
    synced.turn("once it was encrypted")
    assert desktop.json("init", backup, code=1)["error"]["code"] == "encryption-undone"
    desktop.run("config", "set", "remote", backup)
    desktop.sync(code=1)
    backup.key = desktop.json("encrypt", "--yes")["key"]
    desktop.sync()
    assert backup.prompts(synced)[-1] == "once it was encrypted" and not backup.holds("once it was")


def test_two_folders_with_almost_one_name_have_their_own_keys(computer, tmp_path):
    user = computer("user")
    keys = {user.json("init", tmp_path / name, "--create", "--encrypt")["connected"]["key"] for name in ("s", "s.git")}
    assert len(keys - {None}) == 2


def test_an_older_add_loses_to_a_later_purge_and_is_told(synced, desktop, laptop, repository):
    desktop.run("remove", synced.id)
    laptop.sync()
    desktop.run("add", synced.id, "--no-sync")
    laptop.run("remove", synced.id, "--purge", "--yes")
    assert "decided otherwise" in desktop.sync("--quiet") and not repository.holds("second")


def test_a_purge_names_a_fork_that_only_the_repository_has(synced, desktop, laptop):
    laptop.run("add", (fork := laptop.session(synced).fork().turn("more")).id)
    assert fork.id[8:16] in desktop.run("remove", synced.id, "--purge", "--yes").out.partition("Still in the")[2]


def test_a_pick_costs_about_the_same_in_a_large_encrypted_repository(computer, repository):
    user, costs = computer("user").join(repository, KEY), []
    for more in (5, 500):
        for _ in range(more):
            user.chat(os.urandom(20).hex())
        user.run("add", "--all")
        before = repository.tip.decode()
        user.share("one more")
        costs.append(int(git(repository.path, "rev-list", "--objects", "--disk-usage", "main", f"^{before}")))
    assert costs[1] < 2 * costs[0] < 20_000


def test_a_fork_is_visibly_not_synced(desktop):
    session = desktop.chat("one")
    assert "not synced until you add it" in desktop.run("add", session.id)
    fork = session.fork()
    assert f"session-sync add {fork.id[8:16]}" in desktop.run("status")


def test_machines_are_listed_and_a_taken_name_is_noticed(synced, desktop, computer, repository):
    newcomer = computer("newcomer")
    assert newcomer.json("init", repository, "--host", "Laptop")["connected"]["warnings"][0]["code"] == "name-taken"
    assert hosts(newcomer) == ["Laptop", "desktop", "laptop"] and hosts(newcomer, is_this_one=True) == ["Laptop"]
    assert newcomer.states() == {synced.id: "waiting"} and "last wrote just now" in newcomer.run("status")


def test_a_clone_takes_a_new_id(synced, desktop, laptop):
    shutil.copy(desktop.own / "machine.json", laptop.own)
    synced.turn("third")
    desktop.sync()
    assert [each["code"] for each in laptop.json("sync")["warnings"]] == ["machine-cloned"]
    desktop.sync()
    assert hosts(desktop, is_this_one=True) == ["desktop"] and hosts(laptop, is_this_one=True) == ["laptop"]


def test_runners_do_not_pile_up(desktop, repository, tmp_path):
    for job in range(6):
        Computer(tmp_path / str(job), "runner").join(repository)
    desktop.sync()
    assert hosts(desktop) == ["desktop", "runner", "runner", "runner"]


def test_status_shows_who_has_not_come_back_after_a_rotation(computer, repository):
    desktop, laptop = (computer(name).join(repository, KEY) for name in ("desktop", "laptop"))
    key = desktop.json("key", "rotate", "--yes")["key"]
    assert hosts(desktop, has_the_key=False) == ["laptop"] and "has not written since the key changed" in desktop.run(
        "status"
    )
    laptop.join(repository, key)
    desktop.sync()
    assert hosts(desktop, has_the_key=False) == []


def test_a_damaged_piece_does_not_block_a_rotation(computer, repository):
    desktop = computer("desktop").join(repository, KEY)
    session = desktop.share("one" * 2000)
    pieces = {path: data for path, data in repository.blobs().items() if not path.endswith("index")}
    largest = max(pieces.values(), key=len)
    for path in repository.path.glob("objects/??/*"):
        if len(largest) <= path.stat().st_size < len(largest) + 40:
            path.unlink()
    output = desktop.run("key", "rotate", "--yes")
    repository.key = desktop.json("key", "show")["key"]
    desktop.sync()
    assert "were left out" in output and repository.prompts(session) == session.prompts


@pytest.fixture
def archived(synced, desktop):
    desktop.register().archive(synced)
    desktop.sync()
    return synced


def test_a_new_machine_gets_an_archived_session_only_when_asked(archived, desktop, computer, repository):
    newcomer = computer("newcomer").register().join(repository)
    assert "second" in newcomer.run("show", "first")
    newcomer.sync()
    assert not newcomer.session(archived)
    newcomer.run("add", "first")
    desktop.sync()
    assert newcomer.session(archived).prompts == ["first", "second"] and desktop.archived == set()


def test_unarchiving_on_a_machine_that_is_behind_gets_every_turn(synced, desktop, laptop):
    synced.turn("third")
    desktop.register().archive(synced)
    desktop.sync()
    laptop.register().sync()
    laptop.archive(synced, False)
    laptop.sync()
    assert laptop.session(synced).prompts[-1] == "third" and laptop.states() == {synced.id: "synced"}


def test_a_list_that_is_replaced_during_a_visit_unarchives_nothing(archived, desktop, repository, new):
    desktop.run("init", new)
    desktop.registry_file.unlink()
    desktop.register("other", desktop.root / "other").sync()
    desktop.run("init", repository)
    desktop.sync()
    assert repository.selected() == set() and desktop.archived == {archived.id}


def test_a_lost_selection_archives_nothing_again(archived, desktop, laptop, repository):
    laptop.run("sync")
    laptop.run("add", archived.id)
    (desktop.own / "selection.json").unlink()
    desktop.sync()
    assert repository.selected() == {archived.id} and desktop.archived == set()


@pytest.mark.parametrize("content", [b"junk", b"{}"])
def test_an_archived_session_outlives_the_loss_of_its_record(archived, computer, repository, content):
    [shard] = [path for path in repository.files() if path.startswith("extras/records/")]
    repository.commit(shard, content)
    newcomer = computer("newcomer").join(repository)
    newcomer.sync()
    assert repository.states() == {archived.id: "archived"} and "second" in newcomer.run("show", archived.id)


def test_a_repository_gets_its_lost_id_back(desktop, laptop, repository):
    session, before = desktop.chat("one"), repository.files()["extras/repository.json"]
    desktop.run("add", "--all")
    desktop.run("remove", session.id, "--no-sync")
    repository.commit("extras/repository.json", b"junk")
    desktop.run("init")
    for each in (desktop, laptop):
        each.sync()
    assert repository.files()["extras/repository.json"] == before and repository.selected() == set()


@pytest.mark.parametrize("is_archived_first", [False, True])
def test_archiving_keeps_the_longest_of_the_plugins_logs(synced, desktop, computer, repository, is_archived_first):
    desktop.register().archive(synced, is_archived_first)
    desktop.sync()
    with repository.checkout() as clone:
        plugin.export(clone, synced.turn("from the plugin"), "renamed")
    desktop.archive(synced)
    newcomer = computer("newcomer").join(repository)
    desktop.sync()
    assert repository.prompts(synced)[-1] == "from the plugin" and "from the plugin" in newcomer.run("show", synced.id)


@pytest.mark.parametrize("act", ["delete_message", "rename"])
def test_cleanup_spares_what_was_done_after_the_last_turn(synced, desktop, laptop, act):
    getattr(synced, act)("second")
    desktop.register().archive(synced)
    desktop.sync()
    assert laptop.json("cleanup")["freed"] == []


def test_an_unsent_rename_or_removal_is_not_called_done(synced, desktop):
    synced.rename("Newer")
    assert "has not been sent" in desktop.sync("--pull-only") and desktop.states() == {synced.id: "ahead"}
    desktop.run("remove", synced.id, "--no-sync")
    assert "Not in the repository yet: 1 change" in desktop.run("status")


def test_a_title_from_an_impossible_time_can_be_replaced(synced, desktop, laptop, repository):
    synced.append(
        ("session/title", {"title": "zzz", "messageSeqs": [], "source": {"kind": "user"}}, {"time": 9 * 10**15})
    )
    for each in (desktop, laptop):
        each.sync()
    laptop.session(synced).rename("aaa")
    laptop.sync()
    assert repository.title_of(synced) == "aaa"


def test_cleanup_frees_unasked_only_what_is_whole_here(archived, desktop, computer, repository):
    newcomer = computer("newcomer").join(repository)
    assert newcomer.json("cleanup", "--keep", 1)["freed"] == [] and repository.holds("second")
    assert archived.id[8:16] in at_a_terminal(newcomer, "cleanup", "--keep", "1", typed=b"n\n")
    assert repository.holds("second")
    assert desktop.json("cleanup", "--keep", 1)["freed"] == [archived.id] and not repository.holds("second")
    desktop.sync()
    assert desktop.archived == {archived.id} and not repository.holds("second")
    desktop.archive(archived, False)
    desktop.sync()
    assert repository.prompts(archived) == ["first", "second"]


def test_cleanup_deletes_old_displaced_rows_only_with_consent(desktop):
    (folder := desktop.own / "displaced" / "session").mkdir(parents=True)
    for name in ("old", "new"):
        (folder / name).write_text("rows")
    os.utime(folder / "old", (0, 0))
    desktop.run("cleanup")
    assert sorted(os.listdir(folder)) == ["new", "old"]
    desktop.run("cleanup", "--yes")
    assert os.listdir(folder) == ["new"]


def test_a_rule_spares_an_archived_session_whose_mark_was_lost(desktop, repository):
    desktop.register().archive(desktop.chat("private"))
    desktop.run("add", "--all", "--follow")
    desktop.registry_file.unlink()
    desktop.sync()
    desktop.register().sync()
    assert repository.states() == {}


def test_pins_travel(desktop, laptop):
    session = desktop.register().chat("one")
    desktop.pin(session, desktop.chat("private"))
    desktop.run("add", session.id)
    laptop.register().sync()
    assert laptop.pinned == [session.id]
    laptop.pin()
    laptop.sync()
    desktop.sync()
    assert session.id not in desktop.pinned and len(desktop.pinned) == 1


def test_a_deletion_outlives_its_machine(synced, desktop, laptop, computer, repository):
    synced.delete_message("second")
    desktop.sync()
    laptop.session(synced).turn("third")
    laptop.sync()
    newcomer = computer("newcomer").join(repository)
    newcomer.sync()
    assert all("second" not in each.run("show", synced.id) for each in (laptop, newcomer))


def test_a_session_arrives_with_the_time_of_its_last_turn(synced, laptop):
    assert abs(laptop.session(synced).path.stat().st_mtime - synced.rows[-1]["time"] / 1000) < 1


def test_damage_far_into_a_log_is_noticed(desktop):
    session = desktop.chat().turn("long", noise(24 << 20)).turn("more")
    desktop.run("add", session.id)
    session.turn("after the damage")
    with session.path.open("r+b") as file:
        file.seek(17 << 20)
        file.write(b"damage")
    assert desktop.json("sync", code=3)["unsettled"][0]["state"] == "damaged"


def test_a_code_from_a_newer_release_is_shown(synced, desktop):
    state = desktop.own / "state.json"
    state.write_text(state.read_text().replace('"state":"synced"', '"state":"held","code":"not-invented-yet"'))
    assert "Held" in desktop.run("status", code=3)
