"""Three machines doing anything in any order, on the real engine.

For a long run: HISTORIES=5000 STEPS=50 pytest tests/test_state_machine.py -k random
"""

import itertools
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from session_sync.engine import transfers
from tests.support.crashes import just_before_the_push, killed_at
from tests.support.machines import Computer
from tests.support.plugin import check_format
from tests.support.repository import Repository

machines = st.integers(0, 2)
picks = st.integers(0, 3)
PRIVATE = "never picked"


class ThreeMachines(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.repository = Repository(self.root / "sessions.git")
        self.computers = [Computer(self.root, name).register() for name in ("a", "b", "c")]
        self.numbers = itertools.count()
        self.locks = {}
        self.ids = []
        self.held = [set(), set(), set()]
        """The closed turns that each machine has had."""
        self.may_enter = [set(), set(), set()]
        self.may_leave = [set(), set(), set()]
        """The changes to the selection that each machine's user has asked for, until they are made."""
        self.selected = set()
        self.is_sound = False

    @initialize()
    def begin(self):
        for computer in self.computers:
            computer.run("init", self.repository, "--host", computer.name)
            computer.chat(PRIVATE)
        self.create(0, False)
        self.add(0, 0)
        for machine in range(3):
            self.sync(machine)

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

    @rule(machine=machines, pick=picks)
    def add(self, machine, pick):
        if session := self.writable(machine, pick):
            self.computers[machine].run("add", session.id, "--no-sync")
            self.may_enter[machine].add(session.id)

    @rule(machine=machines, pick=picks)
    def remove(self, machine, pick):
        if session := self.session(machine, pick):
            self.computers[machine].run("remove", session.id, "--no-sync")
            self.may_leave[machine].add(session.id)
            self.may_enter[machine].discard(session.id)

    @rule(machine=machines, pick=picks)
    def archive_or_unarchive(self, machine, pick):
        if session := self.session(machine, pick):
            was_archived = session.id in self.computers[machine].archived
            self.computers[machine].archive(session, not was_archived)
            (self.may_enter if was_archived else self.may_leave)[machine].add(session.id)

    @rule(machine=machines)
    def sync(self, machine):
        code = self.computers[machine].sync(code=None).code
        assert code in (0, 3)
        self.account_for_the_selection(machine)
        self.may_enter[machine].clear()
        self.may_leave[machine].clear()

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
        files = self.repository.files()
        self.computers[machine].run("cleanup", "--keep", keep)
        assert self.repository.files() == files and self.repository.commits <= keep

    @rule(machine=machines, what=st.sampled_from(["state.json", "selection.json", "cache"]))
    def lose(self, machine, what):
        path = self.computers[machine].own / what
        shutil.rmtree(path, ignore_errors=True) if what == "cache" else path.unlink(missing_ok=True)

    def account_for_the_selection(self, machine):
        now = self.repository.selected()
        for id in now - self.selected:
            if id in self.ids:
                assert id in self.may_enter[machine], "a removal came back"
            else:
                assert self.computers[machine].session(id).title.endswith(")"), "something unselected was sent"
                self.ids.append(id)
            self.may_enter[machine].discard(id)
        assert self.selected - now <= self.may_leave[machine], "a session left unasked"
        self.selected = now

    @invariant()
    def no_machine_loses_a_closed_turn(self):
        self.is_sound = False
        for computer, held in zip(self.computers, self.held, strict=True):
            now = {prompt for session in computer.sessions() for prompt in session.prompts}
            assert held <= now, "a closed turn was lost"
            held |= now
        self.is_sound = True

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
        check_format(files)
        assert not any(PRIVATE.encode() in data for data in files.values())
        for id in set(self.ids) - self.selected:
            assert not any(f'"id":"{id}"'.encode() in data[:400] for path, data in files.items() if ".jsonl" in path)
        stored = b"".join(data for path, data in files.items() if "conflicts/" not in path)
        for computer in self.computers:
            # Without the cache, the run cannot be an idle one: it has to plan, and find nothing.
            shutil.rmtree(computer.own / "cache")
            computer.sync()
            assert self.repository.tip == tip, "a second sync made a commit"
            assert computer.states() == dict.fromkeys(self.selected, "synced")
            assert not computer.archived & self.selected
        for id in self.selected:
            copies = [computer.session(id) for computer in self.computers]
            assert len({tuple(copy.prompts) for copy in copies}) == 1, "the machines disagree"
            assert len({copy.title for copy in copies if not copy.is_in_a_turn}) <= 1, "the titles disagree"
            assert all(f'"{prompt}"'.encode() in stored for prompt in copies[0].prompts)


def explore(histories, steps):
    options = settings(max_examples=histories, stateful_step_count=steps, phases=[Phase.generate], derandomize=False)
    run_state_machine_as_test(seed(int(os.environ.get("SEED", 1)))(ThreeMachines), settings=options)


def test_random_histories_lose_nothing_and_converge():
    explore(int(os.environ.get("HISTORIES", 40)), int(os.environ.get("STEPS", 30)))


def test_a_planner_that_overwrites_on_divergence_is_caught():
    sound = transfers.relation_of

    def broken(pair, **options):
        relation = sound(pair, **options)
        return transfers.Relation.BEHIND if relation is transfers.Relation.PARTED else relation

    with mock.patch.object(transfers, "relation_of", broken), pytest.raises(BaseException, match="turn was lost"):
        explore(200, 30)
