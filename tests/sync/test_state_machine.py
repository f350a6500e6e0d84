"""Three machines doing anything in any order, on the real engine, beside a plugin and a second repository.

For a long run: HISTORIES=5000 STEPS=50 pytest tests/sync/test_state_machine.py -k random
"""

import itertools
import json
import os
import shutil
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from session_sync.engine.plan import planner, transfers
from session_sync.system import clock
from tests.support import plugin
from tests.support.crashes import just_before_the_push, killed_at
from tests.support.logs import prompts_in
from tests.support.machines import Computer
from tests.support.repository import Repository
from tests.support.sealed import KEY

machines = st.integers(0, 2)
picks = st.integers(0, 3)
PRIVATE = "never picked"
THEIRS = "a colleague's, in the second repository"
DAY = 86_400


class ComputerWithAClock(Computer):
    error = 0
    """How many seconds its clock is ahead."""

    def run(self, *arguments, **options):
        wrong = SimpleNamespace(
            time=lambda: time.time() + self.error, time_ns=lambda: time.time_ns() + self.error * 10**9
        )
        with mock.patch.object(clock, "time", wrong):
            return super().run(*arguments, **options)


class ThreeMachines(RuleBasedStateMachine):
    key = None

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.repository = Repository(self.root / "sessions.git", key=self.key)
        self.numbers = itertools.count()
        self.computers = [self.new_computer() for _ in range(3)]
        self.second = Repository(self.root / "team.git", key=self.key)
        self.picked_for_second = {Computer(self.root, "colleague").join(self.second).share(THEIRS).id}
        self.locks = {}
        self.ids = []
        self.held = [set(), set(), set()]
        """The closed turns that each machine has had."""
        self.may_enter = [set(), set(), set()]
        self.may_leave = [set(), set(), set()]
        """The changes to the selection that each machine's user has asked for, until they are made."""
        self.selected = set()
        self.pushed = set()
        """The turns that the repository has had, but for those that a bad day has destroyed everywhere."""
        self.witnesses = {}
        """For each removal that nobody has taken back, the machines that have seen it."""
        self.had_selected = [set(), set(), set()]
        self.had_left = [set(), set(), set()]
        """What each machine may put back into a repository that has lost it."""
        self.follows = [False, False, False]
        self.ever_selected = set()
        self.was_disturbed = False
        self.restore_remote = None
        self.saved_logs = {}
        self.is_sound = False

    @initialize()
    def begin(self):
        self.create(0, False)
        self.add(0, 0)
        for machine in range(3):
            self.sync(machine)
        self.back_up()

    def new_computer(self):
        computer = ComputerWithAClock(self.root, f"m{next(self.numbers)}").register()
        computer.environment |= {"SESSION_SYNC_KEY": self.key} if self.key else {}
        computer.run("init", self.repository, "--host", computer.name)
        computer.chat(PRIVATE, cwd=computer.root)
        return computer

    def session(self, machine, pick):
        return self.computers[machine].session(self.ids[pick % len(self.ids)])

    def writable(self, machine, pick):
        session = self.session(machine, pick)
        return session if session and session.id not in self.computers[machine].archived else None

    @rule(machine=machines, chosen_id=st.booleans())
    def create(self, machine, chosen_id):
        if len(self.ids) < 3:
            number = next(self.numbers)
            self.ids.append(self.computers[machine].chat(f"p{number}", id=f"job {number}" if chosen_id else None).id)

    @rule(
        machine=machines, pick=picks, kind=st.sampled_from(["whole", "whole", "begun", "delegated"]), sync=st.booleans()
    )
    def turn(self, machine, pick, kind, sync):
        if session := self.writable(machine, pick):
            prompt = f"p{next(self.numbers)}"
            if session.is_in_a_turn:
                session.end_turn()
            else:
                {"whole": session.turn, "begun": session.begin_turn, "delegated": session.delegate}[kind](prompt)
        if sync:
            self.sync(machine)

    @rule(machine=machines, pick=picks)
    def open_or_close(self, machine, pick):
        if session := self.session(machine, pick):
            if lock := self.locks.pop((machine, session.id), None):
                lock.close()
            else:
                self.locks[machine, session.id] = lock = ExitStack()
                lock.enter_context(session.locked())
                if not session.is_in_a_turn:
                    session.view()

    @rule(machine=machines, pick=picks, title=st.sampled_from("xyz"))
    def rename(self, machine, pick, title):
        if session := self.session(machine, pick):
            session.rename(title)

    @rule(machine=machines, pick=picks, kind=st.sampled_from(["model/selection", "plan/mode", "compaction/end"]))
    def act_between_turns(self, machine, pick, kind):
        if (session := self.writable(machine, pick)) and not session.is_in_a_turn:
            session.append((kind, {}))

    @rule(machine=machines, pick=picks)
    def add(self, machine, pick):
        if session := self.writable(machine, pick):
            self.computers[machine].run("add", session.id, "--no-sync")
            self.may_enter[machine].add(session.id)
            self.witnesses.pop(session.id, None)

    @rule(machine=machines)
    def follow_or_unfollow(self, machine):
        computer = self.computers[machine]
        if computer.json("status", code=None)["rules"]:
            computer.run("unfollow", computer.project)
            self.follows[machine] = False
        else:
            for id in computer.json("add", "--workspace", computer.project, "--follow", "--no-sync")["added"]:
                assert machine not in self.witnesses.get(id, ()), "a removal came back"
                self.may_enter[machine].add(id)
            self.follows[machine] = True

    @rule(machine=machines, pick=picks, sync=st.booleans())
    def remove(self, machine, pick, sync):
        if session := self.session(machine, pick):
            self.computers[machine].run("remove", session.id, "--no-sync")
            self.may_leave[machine].add(session.id)
            self.may_enter[machine].discard(session.id)
        if sync:
            self.sync(machine)

    @rule(machine=machines, pick=picks)
    def purge(self, machine, pick):
        self.sync(machine)
        if session := self.session(machine, pick):
            self.may_leave[machine].add(session.id)
            self.may_enter[machine].discard(session.id)
            self.computers[machine].run("remove", session.id, "--purge", "--yes", code=None)
            self.account_for_the_selection(machine)
            assert session.id not in self.selected and self.repository.commits == 1, "a purge left something"
            self.forget_what_was_destroyed()

    @rule(machine=machines, pick=picks)
    def archive_or_unarchive(self, machine, pick):
        if session := self.session(machine, pick):
            self.computers[machine].archive(session, session.id not in self.computers[machine].archived)
            self.note_mark(machine, session.id)

    def note_mark(self, machine, id):
        if id in self.computers[machine].archived:
            self.may_leave[machine].add(id)
        else:
            self.may_enter[machine].add(id)
            self.witnesses.pop(id, None)

    @rule(machine=machines, pick=st.none() | picks)
    def visit_the_second_repository(self, machine, pick):
        computer = self.computers[machine]
        marks = computer.archived
        assert computer.run("init", self.second, code=None).code in (0, 3)
        if pick is not None and (session := self.writable(machine, pick)):
            computer.run("add", session.id, "--no-sync")
            self.picked_for_second.add(session.id)
        assert computer.sync(code=None).code in (0, 3)
        for id in marks ^ computer.archived:
            self.note_mark(machine, id)
        assert computer.run("init", self.repository, code=None).code in (0, 3)
        self.account_for_the_selection(machine)

    @rule(pick=picks, removes=st.booleans())
    def let_the_plugin_add_or_remove(self, pick, removes):
        id = self.ids[pick % len(self.ids)]
        if self.key or not (id in self.selected and plugin.ID.fullmatch(id) if removes else len(self.ids) < 4):
            return
        with self.repository.checkout() as clone:
            if removes:
                plugin.remove(clone, id)
            else:
                plugin.export(clone, session := Computer(self.root, "plugin").chat(f"p{next(self.numbers)}"))
                self.ids.append(session.id)
        self.selected = self.repository.selected()
        self.ever_selected |= self.selected
        self.forget_what_was_destroyed()

    @rule(machine=machines, days=st.sampled_from([-400, 0, 400]))
    def set_a_clock(self, machine, days):
        self.computers[machine].error = days * DAY

    @rule(machine=machines, original=machines)
    def become_a_clone(self, machine, original):
        if machine != original:
            for path in self.computers[original].own.glob("machine*"):
                shutil.copy(path, self.computers[machine].own)

    @rule(machine=machines)
    def sync(self, machine):
        output = self.computers[machine].sync("--json", code=None)
        assert output.code in (0, 3), output.text
        self.account_for_the_selection(machine)
        unsettled = json.loads(output.out)["unsettled"]
        leaving = {each["id"] for each in unsettled if each["leaving"]}
        for id, witnesses in self.witnesses.items():
            if id in self.selected:
                assert machine not in witnesses or id in leaving, "a removal came back"
            elif id in self.repository.states():
                witnesses.add(machine)
        for id in self.selected - {each["id"] for each in unsettled}:
            stored = self.repository.prompts(self.repository.path_of(id))
            assert self.computers[machine].session(id).prompts == stored, "it is called up to date, and is not"
        self.may_enter[machine] &= {each["id"] for each in unsettled}
        self.may_leave[machine] &= leaving

    @rule(machine=machines, rival=machines)
    def lose_a_race(self, machine, rival):
        if machine != rival:
            with just_before_the_push(lambda: self.sync(rival)):
                self.sync(machine)

    @rule(machine=machines, pick=picks, crash=st.none() | st.integers(0, 60))
    def resolve(self, machine, pick, crash):
        if session := self.session(machine, pick):
            if crash is None:
                assert self.computers[machine].run("resolve", session.id, code=None).code in (0, 1, 3)
            else:
                killed_at(crash, self.computers[machine], "resolve", session.id)
            self.account_for_the_selection(machine)

    @rule(machine=machines, step=st.integers(0, 40))
    def crash(self, machine, step):
        killed_at(step, self.computers[machine], "sync")
        self.account_for_the_selection(machine)

    @rule(machine=machines, keep=st.integers(1, 3))
    def cleanup(self, machine, keep):
        self.computers[machine].run("cleanup", "--keep", keep)
        self.look(machine)
        assert self.repository.selected() == self.selected and self.repository.commits <= keep

    @rule(machine=machines, what=st.sampled_from(["state.json", "selection.json", "cache"]))
    def lose(self, machine, what):
        path = self.computers[machine].own / what
        shutil.rmtree(path, ignore_errors=True) if what == "cache" else path.unlink(missing_ok=True)

    @rule()
    def back_up(self):
        self.restore_remote = self.repository.backup()
        self.saved_logs = {each.path: each.path.read_bytes() for home in self.computers for each in home.sessions()}

    @rule(machine=machines)
    def restore_the_remote(self, machine):
        self.restore_remote()
        self.after_a_bad_day()
        self.sync(machine)

    @rule(machine=machines, how=st.sampled_from(["copy", "--move", "--refill"]))
    def move_the_remote(self, machine, how):
        self.sync(machine)
        path = self.root / f"moved-{next(self.numbers)}.git"
        self.repository = Repository(
            shutil.copytree(self.repository.path, path) if how == "copy" else path, key=self.key
        )
        self.after_a_bad_day()
        for number in sorted(range(3), key=lambda number: number != machine):
            options = [how] if number == machine and how != "copy" else []
            assert self.computers[number].run("init", self.repository, *options, code=None).code in (0, 3)
            self.account_for_the_selection(number)
        self.sync(machine)
        self.back_up()

    @rule(machine=machines)
    def lose_a_machine_for_good(self, machine):
        for key in [key for key in self.locks if key[0] == machine]:
            self.locks.pop(key).close()
        self.computers[machine] = self.new_computer()
        for known in (self.may_enter, self.may_leave, self.had_selected, self.had_left):
            known[machine] = set()
        for witnesses in self.witnesses.values():
            witnesses.discard(machine)
        self.look(machine)
        self.after_a_bad_day()

    @rule(machine=machines, pick=picks)
    def restore_a_log(self, machine, pick):
        if (session := self.session(machine, pick)) and session.path in self.saved_logs:
            session.path.unlink()
            session.path.write_bytes(self.saved_logs[session.path])
            self.after_a_bad_day()

    @rule(machine=machines, is_unmounted=st.booleans())
    def swap_the_home(self, machine, is_unmounted):
        computer, tip = self.computers[machine], self.repository.tip
        other = computer.home if is_unmounted else computer.root / "other home"
        away = computer.home.rename(computer.root / "away")
        with mock.patch.dict(computer.environment, DSH_HOME=str(other)):
            if (computer.own / "state.json").exists():
                assert str(other) in computer.sync(code=1)
        assert self.repository.tip == tip and not other.exists(), "a run on another home changed something"
        away.rename(computer.home)

    def after_a_bad_day(self):
        """What it has destroyed is not the product's doing."""
        self.was_disturbed, self.selected = True, self.repository.selected()
        self.held = [self.turns_on(computer) for computer in self.computers]
        self.forget_what_was_destroyed()

    def forget_what_was_destroyed(self):
        self.pushed &= self.turns_in_the_repository().union(*self.held)

    def turns_on(self, computer):
        return {prompt for session in computer.sessions() for prompt in session.prompts}

    def turns_in_the_repository(self):
        logs = [data for path, data in self.repository.files().items() if path.endswith(".jsonl")]
        return {prompt for data in logs for prompt in prompts_in(map(json.loads, data.split(b"\n")[1:-1]))}

    def account_for_the_selection(self, machine):
        now = self.repository.selected()
        may_return = self.had_selected[machine] if self.was_disturbed else set()
        if self.follows[machine]:
            may_return = may_return | set(self.ids) - (set() if self.was_disturbed else self.ever_selected)
        self.ever_selected |= now
        may_go_again = self.had_left[machine] if self.was_disturbed else set()
        for id in now - self.selected:
            if id in self.ids:
                assert id in self.may_enter[machine] | may_return, "a removal came back"
            else:
                assert self.computers[machine].session(id).title.startswith("("), "something unselected was sent"
                self.ids.append(id)
            self.may_enter[machine].discard(id)
        assert self.selected - now <= self.may_leave[machine] | may_go_again, "a session left unasked"
        for id in (self.selected - now) & self.may_leave[machine] - set().union(*self.may_enter):
            # After a bad day, a pick that this machine never saw may be the later decision.
            self.witnesses |= {} if id in may_go_again else {id: set()}
        self.look(machine)
        self.selected = now
        self.look(machine)

    def look(self, machine):
        self.had_selected[machine] |= self.selected
        self.had_left[machine] |= set(self.ids) - self.selected

    @invariant()
    def no_machine_loses_a_closed_turn(self):
        self.is_sound = False
        for computer, held in zip(self.computers, self.held, strict=True):
            now = self.turns_on(computer)
            assert held <= now, "a closed turn was lost"
            held |= now
        stored = self.turns_in_the_repository()
        assert self.pushed <= stored.union(*self.held), "a pushed turn vanished"
        self.pushed |= stored
        self.is_sound = True

    @invariant()
    def nothing_reaches_a_repository_that_it_was_not_picked_for(self):
        was_sound, self.is_sound = self.is_sound, False
        assert not {PRIVATE, THEIRS} & self.turns_in_the_repository(), "something unselected was sent"
        assert self.second.selected() <= self.picked_for_second, "a pick has followed to another repository"
        self.is_sound = was_sound

    def teardown(self):
        try:
            for lock in self.locks.values():
                lock.close()
            if self.is_sound:
                self.settle()
                self.no_machine_loses_a_closed_turn()
                self.check_agreement()
        finally:
            shutil.rmtree(self.root)

    def settle(self):
        for _ in range(6):
            tip = self.repository.tip
            for machine, computer in enumerate(self.computers):
                self.sync(machine)
                for id in [id for id, state in computer.states().items() if state == "conflict"]:
                    computer.run("resolve", id, code=None)
                    self.account_for_the_selection(machine)
            if self.repository.tip == tip:
                return
        raise AssertionError("the machines never stop committing")

    def check_agreement(self):
        files, tip = self.repository.files(), self.repository.tip
        if not self.key:
            plugin.check_format(files)
        assert not any(PRIVATE.encode() in data for data in files.values())
        archived = {id for id, state in self.repository.states().items() if state == "archived"}
        for id in set(self.ids) - self.selected - archived:
            assert not any(f'"id":"{id}"'.encode() in data[:400] for path, data in files.items() if ".jsonl" in path)
        stored = b"".join(data for path, data in files.items() if "conflicts/" not in path)
        for computer in self.computers:
            # Without the cache, the run cannot be an idle one: it has to plan, and find nothing.
            shutil.rmtree(computer.own / "cache")
            computer.sync()
            assert self.repository.tip == tip, "a second sync made a commit"
            # A machine that has heard of a session, and never got it, says so after a bad day has destroyed it.
            destroyed = {
                id for id in computer.states() if self.was_disturbed and not computer.session(id)
            } - self.selected
            assert computer.states() == dict.fromkeys(self.selected, "synced") | dict.fromkeys(destroyed, "waiting")
            assert not computer.archived & self.selected
            assert computer.archived >= {id for id in archived if computer.session(id)}
            hosts = {each["host"] for each in computer.json("status")["machines"]}
            assert hosts >= {each.name for each in self.computers}, "a machine is not known"
        for id in self.selected:
            copies = [computer.session(id) for computer in self.computers]
            assert len({tuple(copy.prompts) for copy in copies}) == 1, "the machines disagree"
            assert len({copy.title for copy in copies if not copy.is_in_a_turn}) <= 1, "the titles disagree"
            assert all(f'"{prompt}"'.encode() in stored for prompt in copies[0].prompts)


class ThreeEncryptingMachines(ThreeMachines):
    key = KEY


def explore(histories, steps, machines=ThreeMachines):
    options = settings(max_examples=histories, stateful_step_count=steps, phases=[Phase.generate], derandomize=False)
    run_state_machine_as_test(seed(int(os.environ.get("SEED", 1)))(machines), settings=options)


@pytest.mark.parametrize("machines", [ThreeMachines, ThreeEncryptingMachines])
@pytest.mark.slow
def test_random_histories_lose_nothing_and_converge(machines):
    explore(int(os.environ.get("HISTORIES", 18)), int(os.environ.get("STEPS", 30)), machines)


def test_a_planner_that_overwrites_on_divergence_is_caught():
    sound = transfers.relation_of

    def broken(pair, **options):
        relation = sound(pair, **options)
        return transfers.Relation.BEHIND if relation is transfers.Relation.DIVERGED else relation

    history = ThreeMachines()
    history.begin()
    history.turn(0, 0, "whole", sync=True)
    history.turn(1, 0, "whole", sync=False)
    history.no_machine_loses_a_closed_turn()
    with mock.patch.object(transfers, "relation_of", broken):
        history.sync(1)
    with pytest.raises(AssertionError, match="turn was lost"):
        history.no_machine_loses_a_closed_turn()
    history.teardown()


def test_a_machine_that_forgets_removals_is_caught():
    history = ThreeMachines()
    history.begin()
    history.remove(0, 0, sync=True)
    forgetting = mock.patch("session_sync.model.records.Record.is_ahead_of", return_value=False)
    with forgetting, pytest.raises(AssertionError, match="came back"):
        history.restore_the_remote(0)
    history.teardown()


def test_removing_without_taking_first_is_caught():
    history = ThreeMachines()
    history.begin()
    history.turn(1, 0, "whole", sync=True)
    history.no_machine_loses_a_closed_turn()
    history.lose_a_machine_for_good(1)
    with mock.patch.object(planner._SessionPlanner, "_plan_final_receive", return_value=None):
        history.remove(0, 0, sync=True)
    with pytest.raises(AssertionError, match="pushed turn vanished"):
        history.no_machine_loses_a_closed_turn()
    history.teardown()
