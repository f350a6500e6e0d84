"""Grants and requests in any order, with crashes and a relay that rolls back."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from tests.support.crashes import killed_at
from tests.support.machines import Computer
from tests.support.repository import Repository
from tests.support.shares import Shared, all_that_opens

viewers = st.integers(0, 1)


class Grants(RuleBasedStateMachine):
    """The test keeps its own account of what each viewer was ever entitled to."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.numbers = itertools.count()
        self.admitted, self.may_fork, self.is_over = [False, False], True, False
        self.written = {}
        """Each turn's text, and the one viewer whose fork it is in, if any."""
        self.entitled = [set(), set()]
        self.operations = [set(), set()]
        self.children = set()
        self.tips = []

    @initialize()
    def begin(self):
        self.owner, *self.viewers = (Computer(self.root, name) for name in ("owner", "ada", "bob"))
        self.shared = Shared(self.owner, self.owner.chat("first"), Repository(self.root / "relay.git"), "--allow-fork")
        self.fingerprints = [self.shared.join(viewer) for viewer in self.viewers]
        self.shared.serve()
        self.decide(0, "approve")

    def as_owner(self, *arguments, step=None):
        """Forks may appear only for viewers who were admitted, and allowed to fork, as the command began or ended."""
        could_fork = [each and self.may_fork and not self.is_over for each in self.admitted]
        if step is None:
            self.owner.run("share", *arguments, code=None)
        else:
            killed_at(step, self.owner, "share", *arguments)
        return could_fork

    def account(self, could_fork):
        forks = [each for each in self.owner.sessions() if each.id != self.shared.session.id]
        for fork in forks:
            if fork.id not in self.children:
                viewer = int(fork.title.endswith("bob)"))
                assert could_fork[viewer] or (self.admitted[viewer] and self.may_fork and not self.is_over)
                self.children.add(fork.id)
        assert len(forks) <= sum(map(len, self.operations))
        self.tips += filter(None, [self.shared.branch.tip])

    @rule(viewer=viewers, verb=st.sampled_from(["approve", "approve", "deny", "revoke"]))
    def decide(self, viewer, verb):
        could_fork = self.as_owner(verb, self.shared.id, self.fingerprints[viewer])
        self.admitted[viewer] = verb == "approve"
        self.account(
            could_fork
            if verb != "revoke"
            else [each and now for each, now in zip(could_fork, self.admitted, strict=True)]
        )

    @rule(allowed=st.booleans())
    def switch_forks(self, allowed):
        self.as_owner("update", self.shared.id, "--allow-fork" if allowed else "--no-allow-fork")
        self.may_fork = allowed
        self.account([False, False])

    @rule(chance=st.integers(0, 5))
    def stop(self, chance):
        if chance == 5:
            self.as_owner("stop", self.shared.id)
            self.is_over = True
            self.account([False, False])

    @rule(step=st.none() | st.integers(0, 45))
    def serve(self, step):
        self.account(self.as_owner("serve", "--no-turns", step=step))

    @rule(pick=st.integers(0, 3))
    def write_a_turn(self, pick):
        sessions = self.owner.sessions()
        session, text = sessions[pick % len(sessions)], f"<turn {next(self.numbers)}>"
        session.turn(text)
        self.written[text] = None if session.id == self.shared.session.id else int(session.title.endswith("bob)"))

    @rule(viewer=viewers, operation=st.sampled_from("xy"))
    def ask_to_fork(self, viewer, operation):
        self.operations[viewer].add(operation)
        self.shared.by(self.viewers[viewer], "fork", "--operation", operation, "--at", 1, code=None)

    @rule(pick=st.integers(0, 99))
    def roll_back(self, pick):
        if not self.is_over:
            self.shared.branch.reset(self.tips[pick % len(self.tips)])

    @invariant()
    def nobody_can_open_more_than_they_were_entitled_to(self):
        for viewer, computer in enumerate(self.viewers):
            if self.admitted[viewer] and not self.is_over:
                self.entitled[viewer] |= {text for text, whose in self.written.items() if whose in (None, viewer)}
            if self.shared.branch.tip:
                opened = all_that_opens(self.shared, computer)
                assert {text for text in self.written if text.encode() in opened} <= self.entitled[viewer]

    def teardown(self):
        try:
            self.shared.serve("--no-turns")
            for viewer, computer in enumerate(self.viewers):
                shown = self.shared.by(computer, "read", code=None)
                assert (shown.code == 0) == (self.admitted[viewer] and not self.is_over)
                assert shown.code or all(text in shown for text, whose in self.written.items() if whose is None)
        finally:
            shutil.rmtree(self.root)


TestGrants = Grants.TestCase
TestGrants.settings = settings(
    max_examples=int(os.environ.get("HISTORIES", 20)), stateful_step_count=20, phases=[Phase.generate]
)
