"""A pack in a folder remote holds current files, so damage to it is named, and never made worse."""

import re
import zlib

import pytest

from session_sync.git.folder.packed import Packs
from tests.support.repository import git


@pytest.fixture
def packed(desktop, monkeypatch):
    monkeypatch.setattr("session_sync.git.folder.branch._FEWEST_FOR_A_PACK", 5)
    sessions = [desktop.chat(f"prompt {number}.") for number in range(4)]
    desktop.run("add", "--all")
    return sessions


@pytest.fixture
def pack(packed, repository):
    [path] = repository.path.glob("objects/pack/*.pack")
    for each in (path, path.with_suffix(".idx")):
        each.chmod(0o644)
    return path


def damage(repository, pack, session, after):
    blob = git(repository.path, "rev-parse", f"main:{repository.path_of(session)}").strip()
    [entry] = [line for line in git(repository.path, "verify-pack", "-v", pack).splitlines() if line.startswith(blob)]
    with pack.open("r+b") as file:
        file.seek(int(entry.split()[4]) + after)
        file.write(bytes(8))


def inflatable(repository):
    """All that the packs give up without an index or a header."""
    found = []
    for data in [path.read_bytes() for path in repository.path.glob("objects/pack/*.pack")]:
        for start in re.finditer(b"\x78[\x01\x9c]", data):
            try:
                found.append(zlib.decompressobj().decompress(data[start.start() :]))
            except zlib.error:
                continue
    return b"".join(found)


@pytest.mark.parametrize("kept", [None, 0, 0.5, 0.95], ids=["missing", "empty", "half", "cut short"])
def test_a_lost_index_is_named_and_its_pack_is_kept(packed, pack, desktop, computer, repository, kept):
    for number in range(3):
        desktop.share(f"later {number}")
    listing = (index := pack.with_suffix(".idx")).read_bytes()
    index.unlink() if kept is None else index.write_bytes(listing[: int(len(listing) * kept)])
    assert pack.name in desktop.run("remove", packed[0].id, "--purge", "--yes", code=1)
    assert pack.name in desktop.run("cleanup", "--keep", 1, code=1)
    git(repository.path, "index-pack", pack)
    desktop.sync()
    (new := computer("new").join(repository)).sync()
    assert [new.session(each).prompts for each in packed[1:]] == [each.prompts for each in packed[1:]]
    assert b"prompt 0." not in inflatable(repository) and b"prompt 1." in inflatable(repository)


def test_history_in_a_pack_without_an_index_is_erased_once_it_has_one(packed, pack, desktop, repository):
    desktop.run("remove", *(each.id for each in packed))
    pack.with_suffix(".idx").unlink()
    assert pack.name in desktop.run("cleanup", "--keep", 1, code=1)
    git(repository.path, "index-pack", pack)
    desktop.run("cleanup")
    assert b"prompt 0." not in inflatable(repository)


def test_a_new_repository_is_the_way_out_of_a_lost_pack(packed, pack, desktop, laptop, tmp_path):
    pack.unlink()
    assert "init NEW-FOLDER --create --refill" in laptop.sync(code=1)
    for each in (desktop, laptop):
        each.run("init", tmp_path / "new.git", "--create", "--refill")
        each.sync()
    assert [laptop.session(each).prompts for each in packed] == [each.prompts for each in packed]


@pytest.mark.parametrize("command", [["remove", "prompt 3", "--purge"], ["encrypt"]])
def test_one_damaged_entry_keeps_nothing_else_from_being_erased(packed, pack, desktop, repository, command):
    damage(repository, pack, packed[0], 0)
    desktop.run("remove", packed[0].id)
    desktop.run("add", packed[0].id)
    assert b"prompt 3." in inflatable(repository)
    desktop.run(*command, "--yes")
    assert b"prompt 3." not in inflatable(repository)


@pytest.mark.parametrize("order", [sorted, lambda names: sorted(names, reverse=True)])
def test_packing_keeps_the_copy_that_was_sent_again(packed, pack, desktop, laptop, repository, monkeypatch, order):
    contents = Packs.contents
    monkeypatch.setattr(Packs, "contents", lambda packs: dict(order(contents(packs).items())))
    damage(repository, pack, packed[0], 40)
    desktop.run("remove", packed[0].id)
    desktop.run("add", packed[0].id, *(desktop.chat(name).id for name in "ab"))
    desktop.run("cleanup", "--keep", 1)
    laptop.sync()
    assert laptop.session(packed[0]).prompts == ["prompt 0."]
