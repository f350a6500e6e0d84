"""What is measured. Each suite returns columns of labelled figures."""

import os
import random
import shutil
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

from tests.benchmark.data import fill, mixed_turn, source_text, source_turn
from tests.benchmark.stopwatch import IMPORTS
from tests.support.machines import PROGRAM, Computer
from tests.support.repository import Repository, git
from tests.support.sealed import KEY
from tests.support.servers import HttpServer, SshServer

MB = 1_000_000
SIZES = {"S: 10 x 200 KB": (10, 200_000), "M: 100 x 1 MB": (100, MB), "L: 1 x 50 MB": (1, 50 * MB)}
FIRST_SYNCS, TURNS = 5, 9


class Pair:
    """Two machines and a repository, which can be put back to before the first sync."""

    def __init__(self, root, sessions, size, turn=source_turn, unselected=0, follows=False, key=None):
        self._follows, self._key = follows, key
        self.root, self._turn, self._chance = root, turn, random.Random(2)
        self.desktop, self.laptop = Computer(root, "desktop"), Computer(root, "laptop")
        self.sessions = fill(self.desktop, sessions, size, turn)
        for computer in (self.desktop, self.laptop) if unselected else ():
            for number in range(unselected):
                computer.chat(cwd=computer.root / f"project{number % 100}")
        self._laptops_own = set(self.laptop.home.glob("sessions/*"))

    def start_over(self, server=None):
        ours = [self.desktop.own, self.laptop.own, self.laptop.home / "attachments", self.root / "sessions.git"]
        ours.append(self.laptop.home / "storages/session_projcache")
        # Moved, not deleted: ext4 is slow to make files right after many were deleted.
        trash = Path(tempfile.mkdtemp(dir=self.root))
        for number, folder in enumerate([*ours, *(set(self.laptop.home.glob("sessions/*")) - self._laptops_own)]):
            if folder.exists():
                folder.rename(trash / str(number))
        self.repository = Repository(self.root / "sessions.git")
        for computer in (self.desktop, self.laptop):
            computer.environment |= server.environment() if server else {}
            computer.join(server.url(self.repository) if server else self.repository, self._key)
        picks = ["--all", "--follow"] if self._follows else [session.id for session in self.sessions]
        self.desktop.run("add", *picks, "--no-sync")
        os.sync()

    def add_turn(self):
        self._turn(self.sessions[0], self._chance)


def measure(watch, pair, first_syncs=FIRST_SYNCS):
    watch.reset()
    for _ in range(first_syncs):
        pair.start_over()
        watch.time("first push", pair.desktop, "sync")
        watch.time("first pull", pair.laptop, "sync")
    for number in range(TURNS):
        pair.desktop.sync()
        watch.time("idle", pair.desktop, "sync")
        watch.time("the three imports alone", pair.desktop, program=IMPORTS)
        pair.add_turn()
        watch.time("push one turn", pair.desktop, "sync")
        watch.time("pull one turn", pair.laptop, "sync")
        if number % 3 == 2:
            watch.time("cleanup", pair.desktop, "cleanup", "--keep", 2)
    assert pair.laptop.session(pair.sessions[0]).path.stat().st_size and set(pair.laptop.states().values()) == {
        "synced"
    }
    shutil.rmtree(pair.root)
    return watch.results() | {"peak memory": f"{watch.peak_mib} MiB"}


def core(watch, root):
    """Source text, over a local repository."""
    return {name: measure(watch, Pair(root, *size)) for name, size in SIZES.items()}


def encrypted(watch, root):
    """As `core`, in format 3."""
    return {name: measure(watch, Pair(root, *size, key=KEY)) for name, size in SIZES.items()}


def server_growth(watch, root):
    """What each of 40 turns of 20 KB adds to a server before it collects garbage: the mean, and the most."""
    root.mkdir()
    server, columns = HttpServer(root), {}
    for name, key in (("plain", None), ("encrypted", KEY)):
        columns[name] = {}
        for label, size in (("1 x 50 MB", (1, 50 * MB)), ("1,000 x 200 KB", (1000, 200_000))):
            pair, added = Pair(root / "pair", *size, key=key), []
            pair.start_over(server)
            git(pair.repository.path, "config", "receive.autogc", "false")
            pair.desktop.sync()
            for _ in range(40):
                before = size_of(pair.repository.path)
                pair.add_turn()
                pair.desktop.sync()
                added.append((size_of(pair.repository.path) - before) / 1000)
            columns[name][label] = f"{statistics.mean(added):.0f} KB, {max(added):.0f} KB"
            shutil.rmtree(pair.root)
    server.close()
    return columns


def record_growth(watch, root):
    """What one change adds to an encrypted repository of 10,000 sessions: the most of five."""
    root.mkdir()
    repository, chance = Repository(root / "sessions.git"), random.Random(3)
    desktop = Computer(root, "desktop").join(repository, KEY)
    sessions = [desktop.chat(chance.randbytes(20).hex()) for _ in range(10_000)]
    desktop.run("add", "--all", "--follow")
    changes = {
        "a pick": lambda: desktop.chat(chance.randbytes(20).hex()),
        "a rename": lambda: chance.choice(sessions).rename(chance.randbytes(20).hex()),
        "a turn of 20 KB": lambda: source_turn(chance.choice(sessions), chance),
    }

    def cost(change):
        before = repository.tip.decode()
        change()
        desktop.sync()
        return int(git(repository.path, "rev-list", "--objects", "--disk-usage", "main", f"^{before}"))

    return {"encrypted": {name: f"{max(map(cost, [change] * 5)) / 1000:.0f} KB" for name, change in changes.items()}}


def mixed(watch, root):
    """Many tiny events, Chinese text and images."""
    return {name: measure(watch, Pair(root, *size, mixed_turn)) for name, size in SIZES.items()}


def scale(watch, root):
    """Ten times the size."""
    return {
        "1,000 x 1 MB": measure(watch, Pair(root, 1000, MB), 1),
        "1 x 500 MB": measure(watch, Pair(root, 1, 500 * MB), 1),
        "10 of 10,000 selected": measure(watch, Pair(root, 10, MB, unselected=9990), 1),
    }


def limits(watch, root):
    """The largest that is promised to work."""
    return {
        "10,000 x 20 KB, all followed": measure(watch, Pair(root, 10_000, 20_000, follows=True), 1),
        "1 x 1 GB": measure(watch, Pair(root, 1, 1000 * MB), 1),
    }


def network(watch, root):
    """Over loopback servers, beside stock git moving the same files."""
    root.mkdir()
    columns = {}
    for protocol, server in (("SSH", SshServer(root / "sshd")), ("HTTPS", HttpServer(root))):
        for name, size in list(SIZES.items())[1:]:
            columns[f"{name[0]}, {protocol}"] = _over(watch, Pair(root / "pair", *size), server)
        server.close()
    return columns


def far(watch, root):
    """100 sessions of 1 MB over a line with a round trip of 100 ms: seconds, and our time over stock git's."""
    root.mkdir()
    columns = {}
    for protocol, server in (("SSH", SshServer(root / "sshd")), ("HTTPS", HttpServer(root))):
        pair, times = Pair(root / protocol, 100, MB), defaultdict(list)
        pair.start_over(server)
        pair.desktop.sync()
        stock = StockGit(pair, server)
        for script in (stock.push, stock.clone):
            watch.seconds(["sh", "-c", script], pair.desktop.environment)
        server.meter.round_trip = 0.1

        def timed(label, computer, *arguments, script, times=times):
            theirs = watch.seconds(["sh", "-c", script], computer.environment)
            times[label].append((watch.seconds([PROGRAM, "sync", *arguments], computer.environment), theirs))

        for _ in range(5):
            for label, options in (("pull a turn, `--pull-only`", ["--pull-only"]), ("pull a turn, plain `sync`", [])):
                for computer in (pair.laptop, pair.desktop):
                    computer.sync()
                timed("idle", pair.desktop, script=stock.pull)
                pair.add_turn()
                stock.add_turn()
                timed("push a turn", pair.desktop, script=stock.push)
                timed(label, pair.laptop, *options, script=stock.pull)
        middle = {
            label: [statistics.median(each) for each in zip(*pairs, strict=True)] for label, pairs in times.items()
        }
        columns[protocol] = {label: f"{ours:.2f} s, {ours / theirs:.2f}" for label, (ours, theirs) in middle.items()}
        server.close()
    return columns


def growth(watch, root):
    """A folder remote after 1,000 one-turn syncs of one session, beside the harness's log."""
    columns = {}
    for name, size in (("turns of 2 KB", 2000), ("turns of 20 KB", 20_000)):
        pair = Pair(root / name, 1, 0)
        pair.start_over()
        for number in range(1000):
            pair.sessions[0].turn("Go on", source_text(number * size, size))
            pair.desktop.sync()
        log, stored = size_of(pair.desktop.home), size_of(pair.repository.path)
        seconds = watch.seconds([PROGRAM, "cleanup"], pair.desktop.environment)
        sizes = {"log": log, "repository": stored, "after `cleanup`": size_of(pair.repository.path)}
        columns[name] = {label: f"{each / MB:.1f} MB" for label, each in sizes.items()} | {
            "which took": f"{seconds:.1f} s"
        }
    return columns


def _over(watch, pair, server):
    watch.reset()
    pair.start_over(server)
    figures = {}

    def metered(label, computer):
        server.meter.reset()
        watch.time(label, computer, "sync")
        up, down = (round(server.meter.bytes[way] / 1000, 1) for way in ("up", "down"))
        figures[f"{label}: connections; KB up, down"] = f"{server.meter.connections}; {up}, {down}"

    watch.time("first push", pair.desktop, "sync")
    watch.time("first pull", pair.laptop, "sync")
    for _ in range(5):
        pair.desktop.sync()
        metered("idle", pair.desktop)
        pair.add_turn()
        metered("push one turn", pair.desktop)
        metered("pull one turn", pair.laptop)
    pair.desktop.run("cleanup", "--keep", 1)
    git(pair.repository.path, "prune", "--expire=now")
    metered("sync after a cleanup", pair.laptop)
    figures["cache / harness's files"] = f"{size_of(pair.desktop.own / 'cache') / size_of(pair.desktop.home):.2f}"
    _stock_git(watch, pair, server)
    shutil.rmtree(pair.root)
    results = watch.results()
    stock = {label: f" (git: {results.pop(f'git {label}')})" for label in list(results) if f"git {label}" in results}
    return {label: value + stock.get(label, "") for label, value in results.items()} | figures


class StockGit:
    """The repository's files in a stock checkout, with the scripts that move them."""

    def __init__(self, pair, server):
        remote, one, other = Repository(pair.root / "stock.git"), pair.root / "one", pair.root / "other"
        url = server.url(remote).replace("https://", f"https://user:{server.environment().get('SESSION_SYNC_TOKEN')}@")
        git(pair.root, "init", "-q", one)
        for path, data in pair.repository.files().items():
            (one / path).parent.mkdir(parents=True, exist_ok=True)
            (one / path).write_bytes(data)
        self._growing = max(one.rglob("*.jsonl"), key=lambda path: (path.stem.isdigit() and int(path.stem), path))
        self._chance = random.Random(3)
        commit = "git -c user.name=a -c user.email=a@b commit -qm sync"
        self.push = f"cd {one} && git add -A && {commit} && git push -q {url} main 2>/dev/null"
        self.pull = f"cd {other} && git fetch -q origin 2>/dev/null && git reset -q --hard origin/main"
        self.clone = f"git clone -q {url} {other} 2>/dev/null"

    def add_turn(self):
        with self._growing.open("a") as file:
            file.write(source_text(self._chance.randrange(MB), 20_000))


def _stock_git(watch, pair, server):
    stock = StockGit(pair, server)
    for label, script in [("first push", stock.push), ("first pull", stock.clone)]:
        watch.time(f"git {label}", pair.desktop, script, program=("sh", "-c"))
    for _ in range(5):
        stock.add_turn()
        for label, script in [("idle", stock.pull), ("push one turn", stock.push), ("pull one turn", stock.pull)]:
            watch.time(f"git {label}", pair.desktop, script, program=("sh", "-c"))


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
