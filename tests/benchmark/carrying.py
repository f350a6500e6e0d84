"""The suite for carrying unfinished work."""

from random import Random

from tests.benchmark.syncing import TURNS, size_of
from tests.support.checkouts import clones
from tests.support.machines import Computer
from tests.support.repository import Repository
from tests.support.sealed import KEY


def carry(watch, root):
    """Checkouts with 20 uncommitted files, over an encrypted folder."""
    return {f"{count:,} files": _one_checkout(watch, root / str(count), count) for count in (100, 10_000, 50_000)}


def _one_checkout(watch, root, file_count):
    root.mkdir(parents=True)
    repository, random = Repository(root / "sessions.git", key=KEY), Random(file_count)
    there, here = clones(root, *(Computer(root, name).join(repository) for name in ("desktop", "laptop")))
    for number in range(file_count):
        path = there / f"src/{number // 50}/{number}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(random.randbytes(1000).hex("\n", 30))
    there.sh("git add -A; git commit -qm files; git push -q origin main; git repack -qad")
    here.sh("git pull -q")
    for each in (there, here):
        each.sh("sleep 1; git status")  # Until then, git reads every file that is as new as its index.
        each.carry()
    session = there.computer.share("first")
    there.turn(session, "for n in $(seq 20); do echo changed >> src/0/$n.py; done")
    here.take(session)
    watch.reset()
    growth = []
    for number in range(TURNS):
        for step, command in enumerate((["continue", session.id, "--yes"], ["hook", "files", session.id, "take"])):
            there.sh(f"echo {number} >> src/0/1.py")
            session.turn("go on")
            before = size_of(repository.path / "objects")
            watch.time("Push a turn with its files", there.computer, "hook", "after")
            growth.append(size_of(repository.path / "objects") - before)
            if step:
                watch.time("The companion's check", here.computer, "hook", "before")
            watch.time("The companion takes the files" if step else "continue", here.computer, *command)
        assert here.state == there.state
        here.computer.sync(), there.computer.sync()
        watch.time("Idle sync", there.computer, "sync", "--quiet")
        watch.time("status", there.computer, "status")
    return watch.results() | {"Most growth per turn": f"{max(growth) / 1000:.0f} KB"}
