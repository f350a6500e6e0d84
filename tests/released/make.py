"""Has a release write its fixture: python -m tests.released.make PROGRAM NAME

Remotes are reached through a stand-in for ssh, so that no address or link holds a path.
"""

import shutil
import sys
import tarfile
from pathlib import Path
from unittest import mock

from tests.support import machines
from tests.support.harness import png
from tests.support.logs import Session
from tests.support.machines import Computer
from tests.support.repository import Repository
from tests.support.shares import Shared

FOLDER = Path(__file__).parent
ROOT = Path("/tmp/fixture")
_SSH = """sh -c 'cd "$HOME/.."; for last; do :; done; exec sh -c "$last"' ssh"""


def computers(root):
    made = [Computer(root, name) for name in ("desktop", "laptop", "ada")]
    for each in made:
        each.environment["GIT_SSH_COMMAND"] = _SSH
    return made


def unpack(name, root):
    """Only the paths that named the old place change, in our JSON files and in the headers of logs."""
    shutil.unpack_archive(FOLDER / f"{name}.tar.gz", root)
    for project in list(root.glob("*/.dsh/sessions/*")):
        project.rename(project.with_name(project.name.replace("-tmp-fixture", str(root).replace("/", "-"))))
    for path in [*root.glob("*/session-sync/**/*.json"), *root.glob("*/.dsh/storages/*.json")]:
        path.write_text(path.read_text().replace(str(ROOT), str(root)))
    for log in map(Session, root.glob("*/.dsh/sessions/*/*/*.zstd")):
        header, *rows = log.lines()
        header = header.replace(bytes(ROOT), bytes(root))
        log.path.write_bytes(log.frame(header + b"\n") + log.frame(b"\n".join([*rows, b""])))
    return computers(root)


def _use(desktop, laptop, ada):
    for name in ("sessions.git", "relay.git"):
        Repository(ROOT / name)
    for each in (desktop, laptop):
        each.register().join("host:sessions.git")
    whole = desktop.chat("first", id="session-whole")
    whole.turn("look", blocks=[whole.attach(png())]).delegate("errand")
    desktop.run("add", whole.id)
    parted, removed, archived = (desktop.share(id, id=id) for id in ("parted", "session-removed", "session-archived"))
    laptop.sync()
    desktop.archive(archived)
    desktop.run("remove", removed.id)
    parted.turn("desktop's")
    desktop.sync()
    laptop.session(parted).turn("laptop's")
    laptop.sync(code=3)
    desktop.run("add", desktop.chat("unsent", id="session-unsent").id, "--no-sync")
    shared = Shared(desktop, whole, "host:relay.git", "--allow-fork", "--expires", "never")
    shared.by(shared.admit(ada), "fork")
    shared.serve()


if __name__ == "__main__":
    ROOT.mkdir()
    with mock.patch.object(machines, "PROGRAM", sys.argv[1]), mock.patch.object(Computer, "run", Computer.spawn):
        _use(*computers(ROOT))
    for cache in ROOT.glob("*/session-sync/cache"):
        shutil.rmtree(cache)
    with tarfile.open(FOLDER / f"{sys.argv[2]}.tar.gz", "w:gz") as archive:
        archive.add(ROOT, ".")
    shutil.rmtree(ROOT)
