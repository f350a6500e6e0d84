"""Three checkouts go through random edits, commits, rebases, turns, `continue`, undo and kills, and lose nothing."""

import os
from collections import Counter
from random import Random

import pytest

from session_sync.checkout.replacing.switching import Switch
from tests.support.checkouts import clones
from tests.support.crashes import killed_at

STEPS = 70
FILES = ("src/a.txt", "src/b.txt", "new.txt", "src/deep/new.txt", "local.cfg", ".env", "build/out")
BLOBS_IN = "git rev-list --objects {} | cut -d' ' -f1 | git cat-file --batch-check | grep blob | cut -d' ' -f1"
OWN_BLOBS = f"""
{BLOBS_IN.format("HEAD --branches --remotes")}; git ls-files --stage | cut -d' ' -f2
find . -name .git -prune -o -type f -size +0 -print | git hash-object --stdin-paths
"""


class Machines:
    def __init__(self, random, checkouts, session):
        self.random, self.checkouts, self.session = random, checkouts, session
        self.current = checkouts[0]
        self.has_ever_had = {each: set() for each in checkouts}
        self.outcomes = Counter()

    def step(self, number):
        # People stay at one computer for a while, and mostly begin there with `continue`.
        if self.random.random() < 0.3:
            self.current = self.random.choice(self.checkouts)
            action = self.random.choice([self.take, self.take, self.take_unasked, self.kill, self.edit])
        else:
            actions = {self.edit: 4, self.use_git: 4, self.turn: 6, self.take: 1, self.undo: 1, self.sync: 1}
            [action] = self.random.choices(list(actions), list(actions.values()))
        action(number)
        self.has_ever_had[self.current] |= self.blobs()

    def blobs(self):
        return set(self.current.sh(OWN_BLOBS).split())

    def edit(self, number):
        name = self.random.choice(FILES)
        self.current.sh(f"mkdir -p $(dirname {name}); echo {number} >> {name}")

    def use_git(self, number):
        scripts = [
            "git add -A",
            f"git add -A; git commit -qm {number}",
            f"git add -A; git commit -qm {number} --amend",
            f"git add -A; git commit -qm {number}; git push -q origin HEAD",
            "git fetch -q; git rebase -q --autostash origin/main || git rebase --abort; git reset -q",
            f"git switch -qc branch-{number}",
            "git switch -q main",
            "git checkout -q .",
            f"rm {self.random.choice(FILES)}",
            f"echo {self.random.choice(FILES)} >> .gitignore",
        ]
        self.current.sh(self.random.choice(scripts), check=False)

    def turn(self, number):
        computer = self.current.computer
        self.without_changing_files("hook", "before")
        self.edit(number)
        self.has_ever_had[self.current] |= self.blobs()
        computer.session(self.session).turn(f"turn {number}")
        self.without_changing_files("hook", "after")

    def sync(self, _):
        self.without_changing_files("sync")

    def without_changing_files(self, *arguments):
        before = self.current.state, self.blobs()
        self.current.computer.run(*arguments)
        assert (self.current.state, self.blobs()) == before

    def take(self, _):
        self.replacing(lambda: self.outcomes.update([self.outcome_of("--yes")]))

    def take_unasked(self, _):
        self.current.computer.run("hook", "before")
        self.replacing(lambda: self.current.computer.run("hook", "files", self.session.id, "take"))

    def undo(self, _):
        self.replacing(lambda: self.outcome_of("--undo"))

    def kill(self, number):
        """The user may edit a file before they finish or undo what was cut off."""
        arguments = ("continue", self.session.id, "--yes")
        self.replacing(lambda: killed_at(self.random.randrange(40, 110), self.current.computer, *arguments))
        if self.random.random() < 0.3:
            self.edit(number)
        self.random.choice([self.take, self.undo, self.sync])(number)

    def outcome_of(self, option):
        before = self.current.state, self.blobs()
        result = self.current.computer.json("continue", self.session.id, option, code=None)
        if not (result.get("change") or {}).get("is_done"):
            assert self.current.state == before[0] and self.blobs() >= before[1]
            return result.get("error", {}).get("code", "nothing to take")
        return "taken"

    def replacing(self, command):
        """Whatever a command takes away has been on another computer, and can still be had from the reflog here."""
        before = self.blobs()
        command()
        gone = before - self.blobs()
        elsewhere = set().union(*(blobs for each, blobs in self.has_ever_had.items() if each is not self.current))
        assert gone <= elsewhere, "content that was only here is gone"
        assert gone <= set(self.current.sh(BLOBS_IN.format("--all --reflog")).split()), "no backup was kept"


@pytest.fixture
def run(encrypted, tmp_path, computer, repository):
    def with_seed(seed):
        checkouts = clones(tmp_path, *(computer(name).join(repository) for name in ("desktop", "laptop", "third")))
        session = checkouts[0].computer.share("first")
        for each in checkouts:
            each.carry()
        machines = Machines(Random(seed), checkouts, session)
        for number in range(STEPS):
            machines.step(number)
        return machines.outcomes

    return with_seed


LONG_FORM = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, int(os.environ.get("HISTORIES", 8)))]


@pytest.mark.parametrize("seed", [0, *LONG_FORM])
def test_no_content_that_a_user_wrote_is_lost(run, seed):
    outcomes = run(seed)
    assert outcomes.keys() <= {"taken", "only-here", "nothing to take"}
    assert seed or (outcomes["taken"] and outcomes["only-here"])


def test_the_check_notices_a_planted_bug(run, monkeypatch):
    monkeypatch.setattr(Switch, "_files_only_here", lambda *_: set())
    with pytest.raises(AssertionError, match="only here is gone"):
        run(0)
