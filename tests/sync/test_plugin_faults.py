"""Each scenario in which the dsh-session-sync plugin goes wrong, with what a user would expect."""

import json

import pytest

from tests.support.crashes import just_before_the_push
from tests.support.harness import png
from tests.support.logs import attachment_path
from tests.support.machines import Computer, snapshot
from tests.support.plugin import check_format, export
from tests.support.repository import Repository


@pytest.fixture
def conflicted(synced, desktop, laptop):
    synced.turn("on the desktop")
    laptop.session(synced).turn("on the laptop")
    desktop.sync()
    output = laptop.sync(code=3)
    assert "after turn 2" in output and '"on the laptop"' in output and '"on the desktop"' in output
    return synced


def copies(repository):
    return [path for path in repository.files() if path.startswith("conflicts/")]


def test_both_continue_and_both_machines_get_both_tails(conflicted, desktop, laptop, repository):
    assert repository.prompts(conflicted)[-1] == "on the desktop"
    assert [repository.prompts(path)[-1] for path in copies(repository)] == ["on the laptop"]
    check_format(repository.files())
    desktop.sync()
    assert "conflict on laptop" in desktop.run("status")
    output = laptop.run("resolve", conflicted.id)
    assert "desktop's 3 turns  first\n" in output and "laptop's 3 turns   (laptop) first\n" in output
    desktop.sync()
    for computer in (desktop, laptop):
        lines = {session.title: session.prompts[-1] for session in computer.sessions()}
        assert lines == {"first": "on the desktop", "(laptop) first": "on the laptop"}
    assert copies(repository) == [] and "conflict" not in laptop.run("status")


def test_a_conflict_left_alone_is_reported_once_and_makes_no_commits(conflicted, desktop, laptop, repository):
    conflicted.turn("the desktop goes on")
    desktop.sync()
    tip = repository.tip
    for _ in range(2):
        assert laptop.sync("--quiet", code=3).text == ""
    assert repository.tip == tip
    laptop.session(conflicted).turn("the laptop goes on")
    laptop.sync(code=3)
    assert [repository.prompts(path)[-1] for path in copies(repository)] == ["the laptop goes on"]
    assert sum(each["result"] == "conflict" for each in laptop.json("logs", conflicted.id)["records"]) == 1


def test_merely_reopening_is_no_divergence(synced, desktop, laptop):
    laptop.session(synced).view()
    laptop.sync()
    synced.turn("third")
    desktop.sync()
    laptop.sync()
    assert laptop.session(synced).prompts == ["first", "second", "third"]


def test_removing_takes_the_conflict_copy_too(conflicted, desktop, repository):
    desktop.run("remove", conflicted.id, code=3)
    desktop.run("resolve", conflicted.id)
    assert not any(conflicted.id in path for path in repository.files())


@pytest.mark.parametrize(
    "old, new",
    [(b'"session":{"version":4', b'"session":{"version":5'), (b'"type":"step/end"', b'"type":"hologram/shown"')],
)
def test_an_artifact_from_a_newer_harness_is_left_alone(synced, desktop, laptop, repository, old, new):
    synced.turn("third")
    desktop.sync()
    repository.rewrite(repository.path_of(synced), lambda data: new.join(data.rsplit(old, 1)))
    tip, before = repository.tip, snapshot(laptop.home)
    assert "Upgrade" in laptop.sync(code=3)
    assert repository.tip == tip and snapshot(laptop.home) == before


def test_an_add_elsewhere_does_not_undo_a_removal(synced, desktop, laptop, repository):
    desktop.run("remove", synced.id)
    added = laptop.share("new")
    assert repository.selected() == {added.id}


def test_two_removals_in_a_row(synced, desktop, repository):
    other = desktop.share("other")
    desktop.run("remove", synced.id)
    desktop.run("remove", other.id)
    desktop.sync()
    assert repository.selected() == set()


@pytest.mark.parametrize("options", [(), ("--no-sync",)])
def test_removing_and_adding_again(synced, desktop, laptop, repository, options):
    desktop.run("remove", synced.id, *options)
    desktop.run("add", synced.id)
    laptop.sync()
    assert repository.selected() == {synced.id} and laptop.states() == {synced.id: "synced"}


def test_an_adoption_that_loses_to_a_removal(synced, desktop, laptop, repository):
    new = desktop.share("new")
    with just_before_the_push(lambda: desktop.spawn("remove", synced.id)):
        laptop.sync()
    assert repository.selected() == {new.id}
    assert laptop.session(new).rows[-1]["data"]["source"]["form"] == "notice"
    assert laptop.json("logs", new.id)["records"][0]["direction"] == "pull"


def test_edits_made_during_a_push_hold(synced, desktop, repository):
    new = desktop.chat("new")
    synced.turn("third")

    def edit():
        desktop.spawn("add", new.id, "--no-sync")
        desktop.spawn("remove", synced.id, "--no-sync")

    with just_before_the_push(edit):
        desktop.sync()
    desktop.sync()
    assert repository.selected() == {new.id}


def test_adding_during_the_first_turn(desktop, repository):
    session = desktop.chat().begin_turn("first")
    assert "no finished turn yet" in desktop.run("add", session.id)
    desktop.sync()
    assert desktop.states() == {session.id: "waiting"}
    session.end_turn()
    desktop.sync()
    assert repository.prompts(session) == ["first"]


def test_a_long_open_turn_does_not_hold_back_closed_ones(synced, desktop, repository):
    synced.turn("third").begin_turn("endless")
    desktop.sync()
    assert repository.prompts(synced)[-1] == "third" and not repository.holds("endless")


def test_a_truncated_selection_file_removes_nothing(synced, desktop, repository):
    (desktop.own / "selection.json").write_bytes(b"")
    desktop.sync(code=1)
    (desktop.own / "selection.json").unlink()
    desktop.sync()
    assert repository.selected() == {synced.id} and desktop.states() == {synced.id: "synced"}


@pytest.mark.parametrize(
    "damage, remedy",
    [
        (lambda data: data[:40], "session-sync init"),
        (lambda data: data.replace(b'"id":"session-', b'"id":"../'), "session-sync init"),
        (lambda data: data.replace(b'"version":2', b'"version":3'), "Upgrade"),
    ],
)
def test_a_bad_sync_json_fails_visibly_and_can_be_repaired(synced, desktop, laptop, repository, damage, remedy):
    repository.rewrite("sync.json", damage)
    tip = repository.tip
    assert remedy in laptop.sync(code=1)
    assert repository.tip == tip and laptop.states() == {synced.id: "synced"}
    if remedy == "Upgrade":
        laptop.run("init", code=1)
        assert repository.tip == tip
    else:
        assert "rebuilt" in laptop.run("init")
        desktop.sync()
        assert repository.selected() == {synced.id} and synced.title == "first"


def test_leaving_before_a_peer_has_pulled_says_so(synced, desktop):
    synced.turn("third")
    desktop.sync()
    output = desktop.run("remove", synced.id)
    assert "never reached laptop" in output


def test_a_removal_while_a_peer_has_new_turns_warns_the_peer(synced, desktop, laptop):
    laptop.session(synced).turn("offline work")
    desktop.run("remove", synced.id)
    assert "only on this machine: 1 turn" in laptop.sync("--quiet")
    assert laptop.session(synced).prompts[-1] == "offline work"


def test_unarchiving_travels(synced, desktop, laptop, repository):
    desktop.register().archive(synced)
    desktop.sync()
    laptop.register().sync()
    laptop.archive(synced, False)
    for each in (laptop, desktop, laptop):
        each.sync()
    assert desktop.archived == laptop.archived == set() and repository.prompts(synced) == ["first", "second"]


def test_archiving_a_session_that_was_never_selected_tells_nobody(synced, desktop, repository):
    private = desktop.register().chat("private")
    desktop.archive(private)
    desktop.sync()
    assert not repository.holds(private.id)


def test_renaming_a_workspace_stops_nothing(computer, repository):
    desktop, laptop = computer("desktop").register(), computer("laptop").register()
    for each in (desktop, laptop):
        each.run("init", repository)
    session = desktop.share("first")
    laptop.sync()
    desktop.register("renamed")
    session.turn("second")
    new = desktop.share("new")
    laptop.sync()
    tip = repository.tip
    for each in (desktop, laptop):
        each.sync()
    assert repository.tip == tip and laptop.session(session).prompts[-1] == "second" and laptop.session(new)
    assert [json.loads(data)["name"] for path, data in repository.files().items() if "manifest" in path] == ["renamed"]


def test_two_keys_with_one_name_keep_one_copy(desktop, laptop, computer, repository):
    first, second = (computer("plugin").chat(prompt) for prompt in ("one", "two"))
    with repository.checkout() as clone:
        export(clone, first)
        export(clone, second, key="ws-other")
    desktop.sync()
    assert set(desktop.states().values()) == {"pending"}
    for each in (desktop, laptop):
        each.run("workspace", "add", each.project, "--project", "ws-other")
    desktop.sync()
    desktop.session(second).turn("more")
    desktop.sync()
    laptop.sync()
    assert (
        repository.path_of(second).startswith("workspaces/ws-other/") and laptop.session(second).prompts[-1] == "more"
    )


def test_machines_that_share_a_host_name_are_told_apart(synced, desktop, laptop, repository, tmp_path):
    twin = Computer(tmp_path / "other", "laptop").join(repository)
    twin.sync()
    for each in (desktop, laptop, twin):
        each.session(synced).turn(str(each.root))
        each.sync(code=None)
    assert {repository.prompts(path)[-1] for path in copies(repository)} == {str(laptop.root), str(twin.root)}
    assert len({each["machine"] for each in twin.json("logs", synced.id)["records"]}) == 3


def test_deleted_files_are_a_failure_and_init_fills_the_branch_again(synced, desktop, laptop, repository):
    only_there = laptop.share("laptop's own", cwd=laptop.root)
    desktop.sync()
    with repository.checkout() as clone:
        for path in repository.files():
            (clone / path).unlink()
    assert "session-sync init" in desktop.sync(code=1)
    assert synced.id in desktop.states()
    desktop.run("init")
    laptop.sync()
    assert repository.prompts(synced) == ["first", "second"] and repository.prompts(only_there) == ["laptop's own"]


def test_a_new_empty_remote_gets_only_the_current_selection(synced, desktop, tmp_path):
    desktop.run("remove", desktop.share("removed since").id)
    new = Repository(tmp_path / "new.git")
    desktop.run("init", new, "--move")
    assert new.selected() == {synced.id} and not new.holds("removed since")


def test_an_unrelated_repository_is_refused(synced, desktop, repository, tmp_path):
    project = Repository(tmp_path / "project.git")
    for version in "12":
        with project.checkout() as clone:
            (clone / "main.c").write_text(version)
    desktop.run("config", "set", "remote", project)
    for command in (["sync"], ["init"], ["cleanup", "--keep", 1]):
        assert "another project" in desktop.run(*command, code=1)
    desktop.run("config", "set", "remote", repository)
    assert project.commits == 2 and synced.id in desktop.states()


def test_a_lost_race_is_fetched_and_redone(online, repository):
    desktop, laptop = online("desktop"), online("laptop")
    theirs, ours = desktop.chat("theirs"), laptop.chat("ours")
    with just_before_the_push(lambda: desktop.spawn("add", theirs.id)):
        laptop.run("add", ours.id)
    assert repository.selected() == {theirs.id, ours.id} and laptop.session(theirs)


def test_children_follow(synced, desktop, laptop):
    child = synced.delegate("errand")
    grandchild = child.delegate("smaller errand")
    desktop.sync()
    laptop.sync()
    assert laptop.session(grandchild).prompts == ["smaller errand"]
    laptop.session(child).turn("asked again")
    laptop.sync()
    desktop.sync()
    assert child.prompts[-1] == "asked again"


def test_attachments_follow(synced, desktop, laptop):
    synced.turn("look", blocks=[synced.attach(png()), synced.attach(b"a,b\n", "数据.csv")])
    desktop.sync()
    laptop.sync()
    assert attachment_path(laptop.home, png()).read_bytes() == png()
    assert attachment_path(laptop.home, b"a,b\n", "数据.csv").read_bytes() == b"a,b\n"


def test_paths_inside_events_travel_and_the_headers_folder_does_not(desktop, repository):
    desktop.share("one")
    assert not repository.holds(str(desktop.project))
    desktop.share(f"look at {desktop.project}")
    assert repository.holds(str(desktop.project))


def test_a_session_that_the_harness_holds_is_shown_as_blocked(synced, desktop, laptop):
    synced.turn("third")
    desktop.sync()
    with laptop.session(synced).locked():
        before = snapshot(laptop.home)
        laptop.sync(code=3)
        assert laptop.states() == {synced.id: "blocked"} and snapshot(laptop.home) == before
    laptop.sync()
    assert laptop.states() == {synced.id: "synced"}


def test_a_large_session_is_split_and_stays_under_a_hosts_limit(over_limit_hook, online, repository):
    desktop, laptop = online("desktop"), online("laptop")
    large, small = desktop.chat(), desktop.chat("small")
    for number in range(24):
        large.turn(str(number), "x" * 500_000)
    desktop.run("add", large.id, small.id)
    laptop.sync()
    assert laptop.session(large).prompts == large.prompts and laptop.session(small)
    check_format(repository.files())


@pytest.fixture
def over_limit_hook(repository):
    repository.hook("read old new ref; git ls-tree -rl $new | awk '$4 > 10000000 { exit 1 }'")
