"""With the companion installed, every release of the harness starts and completes a turn."""

import shutil

import pytest

from tests.support.earlier import EarlierRelease
from tests.support.releases import CURRENT, FORMAT_3, OLDEST, RELEASES, PythonRelease


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_turn_completes(release, desktop, model):
    desktop.run("companion", "install")
    release.turn(desktop, model, "with the companion")


@pytest.mark.parametrize("release", [OLDEST, PythonRelease("0.1.2rc1")], ids=str)
def test_a_harness_that_is_too_old_serves_its_page_and_gets_no_log(release, desktop, laptop, model):
    session = desktop.share("in format 4")
    laptop.run("companion", "install")
    with release.web_host(laptop, model):
        assert "Upgrade the harness" in laptop.sync(code=3) and not laptop.session(session)
        assert "too old" in laptop.run("doctor", code=1) and "too old" in laptop.run("companion", "install")


def test_upgrades_and_downgrades_after_the_install(desktop, model):
    desktop.run("companion", "install")
    for release, shown in [(OLDEST, "format 0"), (CURRENT, "0.2.1-rc.2, format 4"), (FORMAT_3, "0.1.5-rc.1, format 3")]:
        release.turn(desktop, model, f"on {release}")
        assert shown in desktop.run("doctor", code=None)
    # The oldest release cannot start on a home that has a later one's logs, with or without us.
    shutil.rmtree(desktop.home / "sessions")
    shutil.rmtree(desktop.home / "profiles")
    OLDEST.turn(desktop, model, "back on the oldest")


@pytest.mark.parametrize("release", [OLDEST, FORMAT_3], ids=str)
def test_the_companion_of_0_2_0_is_repaired_by_the_next_run(release, computer, repository, model, tmp_path):
    user, earlier = computer("user"), EarlierRelease("0.2.0", tmp_path)
    for command in (["init", repository], ["companion", "install"], ["sync"]):
        earlier.run(user, *command)
    with pytest.raises(AssertionError):
        release.turn(user, model, "before the repair")
    repository.path.rename(tmp_path / "out of reach")
    user.sync(code=1)
    release.turn(user, model, "after the repair")


def test_a_deleted_companion_or_a_moved_home_stops_nothing(desktop, model):
    desktop.run("companion", "install")
    desktop.environment["DSH_HOME"] = str(moved := desktop.home.rename(desktop.root / "moved 家"))
    FORMAT_3.turn(desktop, model, "in a moved home")
    assert (moved / "session-sync-companion" / "reports" / "sdk.json").exists()
    shutil.rmtree(moved / "session-sync-companion")
    FORMAT_3.turn(desktop, model, "without our folder")
