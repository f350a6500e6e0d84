"""Times whole processes, each beside the unit F, so that figures are ratios from one run."""

import json
import statistics
import subprocess
import sys
from collections import defaultdict

from tests.support.machines import PROGRAM

UNIT = [sys.executable, "-c", "import typer, pydantic, dulwich.client\nclass M(pydantic.BaseModel): a: int"]
IMPORTS = [sys.executable, "-c", "import typer, pydantic, dulwich.client"]

# A child's peak memory starts from its parent's, so a small process does the starting.
_LAUNCHER = """
import json, os, subprocess, sys, time
for request in sys.stdin:
    command, environment = json.loads(request)
    started = time.perf_counter()
    child = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    print(json.dumps([status, time.perf_counter() - started, usage.ru_maxrss]), flush=True)
"""


class Stopwatch:
    def __init__(self):
        pipe = subprocess.PIPE
        self._launcher = subprocess.Popen([sys.executable, "-S", "-c", _LAUNCHER], stdin=pipe, stdout=pipe, text=True)
        self.units = []
        self.reset()

    def reset(self):
        self._times = defaultdict(list)
        self.peak_mib = 0

    def seconds(self, command, environment=None):
        print(json.dumps([list(map(str, command)), environment]), file=self._launcher.stdin, flush=True)
        status, seconds, self._memory = json.loads(self._launcher.stdout.readline())
        assert status == 0, f"{command} failed"
        return seconds

    def time(self, label, computer, *arguments, program=(PROGRAM,)):
        self.units.append(self.seconds(UNIT))
        seconds = self.seconds([*program, *arguments], computer.environment)
        self._times[label].append((seconds, seconds / self.units[-1]))
        if program == (PROGRAM,):
            self.peak_mib = max(self.peak_mib, self._memory >> (20 if sys.platform == "darwin" else 10))

    def results(self):
        middle = {label: map(statistics.median, zip(*times, strict=True)) for label, times in self._times.items()}
        return {label: "{:.2f} s, {:.1f} F".format(*each) for label, each in middle.items()}
