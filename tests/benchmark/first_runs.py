"""The suite for a new computer's first minutes, with many small sessions."""

import os
import statistics
import threading
from collections import defaultdict
from contextlib import suppress

import psutil

from tests.benchmark.data import TURN_BYTES, mixed_turn, source_turn
from tests.benchmark.syncing import FIRST_SYNCS, Pair
from tests.support.machines import PROGRAM
from tests.support.sealed import KEY

_STOCK_PUSH = """
git init -q --bare "$1/stock.git"; git init -q -b main "$1/stock"; cd "$0"
export GIT_DIR="$1/stock/.git" GIT_WORK_TREE=.
git add -A; git -c user.name=a -c user.email=a@b -c gc.auto=0 commit -qm logs; git push -q "$1/stock.git" main
"""
_RIPGREP = 'rg -z -i -l absentword "$0"; test $? = 1'


def first(watch, root):
    """Encrypted, over a folder. Syncs are compared with stock git's add, commit and push, and `search` with `rg -z`."""
    stores = {"3,000 x 20 KB": (3000, TURN_BYTES, source_turn), "700 x 100 KB, mixed": (700, 100_000, mixed_turn)}
    return {
        name: _first_runs(watch, Pair(root / str(shape[0]), *shape, follows=True, key=KEY))
        for name, shape in stores.items()
    }


def _first_runs(watch, pair):
    times, logs, memory = defaultdict(list), pair.desktop.home / "sessions", Memory()
    for number in range(FIRST_SYNCS):
        pair.start_over()
        (scratch := pair.root / f"git-{number}").mkdir()
        git = watch.seconds(["sh", "-ec", _STOCK_PUSH, logs, scratch], dict(os.environ))
        ripgrep = watch.seconds(["sh", "-c", _RIPGREP, logs], dict(os.environ))
        for label, computer, command, theirs in (
            ("First push", pair.desktop, ["sync"], git),
            ("First pull", pair.laptop, ["sync"], git),
            ("First search", pair.desktop, ["search", "absentword"], ripgrep),
        ):
            os.sync()
            memory.is_watching = number == 0  # Watching takes time, and the median leaves that run out.
            ours = watch.seconds([PROGRAM, *command], computer.environment)
            memory.is_watching = False
            times[label].append((ours, ours / theirs))
    assert len(pair.laptop.states()) == len(pair.sessions)
    middle = {label: map(statistics.median, zip(*pairs, strict=True)) for label, pairs in times.items()}
    figures = {label: "{:.2f} s, {:.2f}".format(*each) for label, each in middle.items()}
    return figures | {"Peak memory of all processes": f"{memory.peak >> 20} MiB"}


class Memory:
    """Samples the memory of the timed processes together. A page that several of them share counts once."""

    def __init__(self):
        self.is_watching, self.peak = False, 0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        while not threading.Event().wait(0.05):
            with suppress(psutil.Error):
                launchers = psutil.Process().children() if self.is_watching else []
                timed = [process for launcher in launchers for process in launcher.children(recursive=True)]
                self.peak = max(self.peak, sum(process.memory_full_info().pss for process in timed))
