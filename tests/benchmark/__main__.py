"""Prints each suite's figures as a Markdown table."""

import argparse
import compileall
import statistics
import tempfile
from pathlib import Path

import session_sync
from tests.benchmark import carrying, everyday, first_runs, page, syncing
from tests.benchmark.stopwatch import Stopwatch

SUITES = {
    suite.__name__: suite
    for suite in (
        *(syncing.core, syncing.encrypted, syncing.mixed, syncing.scale, syncing.limits),
        *(syncing.network, syncing.far, syncing.server_growth, syncing.record_growth, syncing.growth),
        *(everyday.browse, everyday.search, everyday.handover, everyday.share, everyday.live),
        *(carrying.carry, page.page, first_runs.first),
    )
}

parser = argparse.ArgumentParser(prog="benchmark.py", description=__doc__)
parser.add_argument("suites", nargs="*", choices=[[], *SUITES], help="all, if none is named")
chosen = parser.parse_args().suites or list(SUITES)

# An installed package comes compiled; a checkout may not be.
compileall.compile_dir(session_sync.__path__[0], quiet=1)
watch = Stopwatch()
for name in chosen:
    with tempfile.TemporaryDirectory(prefix="benchmark-") as scratch:
        columns = SUITES[name](watch, Path(scratch).resolve() / name)
    print(f"\n{name}: {SUITES[name].__doc__}\n\n| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for label in next(iter(columns.values())):
        print(f"| {label} | {' | '.join(column[label] for column in columns.values())} |", flush=True)
if watch.units:
    print(f"\nF = {statistics.median(watch.units) * 1000:.0f} ms")
